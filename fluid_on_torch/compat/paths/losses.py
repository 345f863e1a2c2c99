"""Running measures, cells, decoders, distributions and the odd contributed layers."""

# These two hold a dygraph Layer, so they can't live in `layers`.
_CELLS = ["contrib.layers.cells:GRUCell,LSTMCell"]

ROWS = {
    "paddle.fluid.average": ["layers.metrics:WeightedAverage"],
    "paddle.fluid.evaluator": ["layers.evaluators"],
    "paddle.fluid.metrics": ["layers.metrics"],
    "paddle.fluid.layers": _CELLS,
    "paddle.fluid.layers.rnn": _CELLS,
    "paddle.fluid.layers.distributions": ["layers.distributions"],
    **{f"paddle.fluid.contrib{below}": ["contrib.layers.cells"] for below in ("", ".layers", ".layers.rnn_impl")},
}
