"""What carries batches from a Python reader to a Program."""
