"""Watching plain PyTorch code train, and finding where it leaves a baseline."""
