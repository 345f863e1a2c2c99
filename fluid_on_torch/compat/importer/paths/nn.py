"""`paddle.nn`."""

ROWS = {
    "paddle.nn": [
        "v2.nn",
        "layers: BeamSearchDecoder, dynamic_decode",
        "dygraph.containers: LayerList, ParameterList, Sequential",
        "dygraph.layer: Layer",
        "dygraph.nn: BatchNorm, SpectralNorm",
        "optimizer.clip: GradientClipByNorm as ClipGradByNorm, GradientClipByValue as ClipGradByValue",
        "v2.optimizer.base: ClipGradByGlobalNorm",
    ],
    "paddle.nn.functional": ["v2.nn.functional", "framework.tensor.arranging: diag_embed", "layers: gather_tree"],
    "paddle.nn.quant": ["v2.nn.quant"],
    "paddle.nn.quant.quant_layers": ["v2.nn.quant"],
    "paddle.nn.utils": ["v2.nn.utils"],
    "paddle.nn.utils.spectral_norm_hook": ["v2.nn.utils"],
    "paddle.nn.utils.weight_norm_hook": ["v2.nn.utils"],
    "paddle.nn.initializer": ["v2.nn.initializer"],
    "paddle.nn.layer.conv": ["paddle.nn", "v2.nn.convolution: _ConvNd"],
    "paddle.nn.layer.loss": ["paddle.nn"],
}

ALIASES = {"paddle.nn.loss": "paddle.nn.layer.loss"}
