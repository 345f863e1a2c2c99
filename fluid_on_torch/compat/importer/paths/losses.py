"""Running measures, cells, decoders, distributions and the odd contributed layers."""

# These two hold a dygraph Layer, so they can't live in `layers`.
_CELLS = ["contrib.layers.cells:GRUCell,LSTMCell"]
_ODD = ["contrib.layers.clicks", "contrib.layers.trees"]

ROWS = {
    "paddle.fluid.average": ["layers.metrics:WeightedAverage"],
    "paddle.fluid.dygraph.nn": ["dygraph.nn.sequence:RowConv,SequenceConv"],
    "paddle.fluid.evaluator": ["layers.evaluators"],
    "paddle.fluid.metrics": ["layers.metrics"],
    "paddle.fluid.layers": _CELLS,
    "paddle.fluid.layers.rnn": _CELLS,
    "paddle.fluid.layers.distributions": ["layers.distributions"],
    "paddle.fluid.layers.device": ["layers.nn.ctr:get_places"],
    "paddle.fluid.contrib": [
        "contrib.layers.cells",
        *_ODD,
        "contrib.decoder:BeamSearchDecoder,InitState,StateCell,TrainingDecoder",
        "contrib.statistics:memory_usage,op_freq_statistic",
    ],
    "paddle.fluid.contrib.decoder": ["contrib.decoder"],
    "paddle.fluid.contrib.decoder.beam_search_decoder": ["contrib.decoder"],
    "paddle.fluid.contrib.layers": ["contrib.layers.cells", *_ODD],
    "paddle.fluid.contrib.layers.metric_op": ["contrib.layers.clicks:ctr_metric_bundle"],
    "paddle.fluid.contrib.layers.nn": _ODD,
    "paddle.fluid.contrib.layers.rnn_impl": ["contrib.layers.cells"],
    "paddle.fluid.contrib.memory_usage_calc": ["contrib.statistics:memory_usage"],
    "paddle.fluid.contrib.model_stat": ["contrib.statistics:summary"],
    "paddle.fluid.contrib.op_frequence": ["contrib.statistics:op_freq_statistic"],
}
