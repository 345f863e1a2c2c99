"""`paddle.vision.datasets`."""
