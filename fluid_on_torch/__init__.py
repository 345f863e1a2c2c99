"""Paddle's fluid API, reimplemented on PyTorch."""
