"""Neural network layers that live outside `fluid.layers`, or that it does not list."""

_EMBEDDING = "layers.nn.fc_embedding_dropout:embedding_v2 as embedding"

ROWS = {
    "paddle.fluid": [_EMBEDDING],
    "paddle.fluid.input": [_EMBEDDING],
    "paddle.fluid.layers.loss": ["layers.loss.cross_entropy:cross_entropy2,kIgnoreIndex"],
    "paddle.fluid.nets": ["layers.nets"],
}
