"""`paddle.utils` and `paddle.hub`."""
