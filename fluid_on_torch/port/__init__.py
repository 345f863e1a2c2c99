"""Moving models to and from plain PyTorch."""
