"""The contributed layer for object detection."""

ROWS = {f"paddle.fluid.contrib{below}": ["contrib.layers.detection"] for below in ("", ".layers", ".layers.nn")}
