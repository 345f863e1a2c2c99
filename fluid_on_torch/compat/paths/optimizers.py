"""Optimizers, clips and regularizers."""

ROWS = {
    "paddle.fluid.optimizer": ["optimizer"],
    "paddle.fluid.clip": ["optimizer.clip"],
    "paddle.fluid.regularizer": ["layers.regularizers"],
}
