"""`paddle.nn`."""

ROWS = {
    "paddle.nn": [
        "v2.nn",
        "dygraph.containers: LayerList, ParameterList, Sequential",
        "dygraph.layer: Layer",
        "dygraph.nn: BatchNorm, SpectralNorm",
        "optimizer.clip: GradientClipByNorm as ClipGradByNorm, GradientClipByValue as ClipGradByValue",
        "v2.optimizer.base: ClipGradByGlobalNorm",
    ],
    "paddle.nn.functional": ["v2.nn.functional"],
    "paddle.nn.initializer": ["v2.nn.initializer"],
    "paddle.nn.layer.conv": ["paddle.nn"],
    "paddle.nn.layer.loss": ["paddle.nn"],
}

ALIASES = {"paddle.nn.loss": "paddle.nn.layer.loss"}
