"""`paddle.vision.transforms`. Each function hands its image to `on_pillow`, `on_opencv` or `on_tensor`."""
