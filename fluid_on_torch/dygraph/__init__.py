"""Dygraph mode: Layer and its subclasses, checkpoints, and tracing."""
