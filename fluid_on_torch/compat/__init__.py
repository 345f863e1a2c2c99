"""The `paddle` import hook, and shims for old Python and NumPy."""
