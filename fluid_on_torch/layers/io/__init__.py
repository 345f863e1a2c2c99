"""Layers that read batches, and that save and load values."""
