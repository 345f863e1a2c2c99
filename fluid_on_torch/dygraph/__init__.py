"""The imperative API: Layer, its subclasses, and tracing."""
