"""`paddle.Model`, its callbacks, and reports on a network's size."""
