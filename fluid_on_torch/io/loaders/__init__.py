"""DataLoader and PyReader, which prepare batches in the background while the model runs."""
