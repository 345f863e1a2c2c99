"""Layers that create, reshape, index and reduce tensors."""
