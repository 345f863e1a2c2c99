"""The contributed layers for sequences."""

ROWS = {f"paddle.fluid.contrib{below}": ["contrib.layers.matching"] for below in ("", ".layers", ".layers.nn")}
