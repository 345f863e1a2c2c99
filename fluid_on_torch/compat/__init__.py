"""The `paddle` import hook, and the habits of old Python and NumPy."""
