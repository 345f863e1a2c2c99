"""Recording runs and comparing them."""
