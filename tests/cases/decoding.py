"""Cells, decoders and beam search."""

import importlib

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints

WORDS = 6
LENGTHS = np.array([4, 1, 3])


def draw(*shape):
    return np.random.uniform(-1, 1, shape).astype("float32")


def run(fluid, results, feed, loss=None):
    """Every tensor in a nest, before and after a step of SGD if there is a loss, and the parameters' names."""
    names = [parameter.name for parameter in fluid.default_main_program().all_parameters()]
    if loss is not None:
        fluid.optimizer.SGD(1.0).minimize(fluid.layers.mean(fluid.layers.square(loss)))
    executor, found = fluid.Executor(fluid.CPUPlace()), {"parameters": sorted(names)}
    executor.run(fluid.default_startup_program())
    for step in range(1 if loss is None else 2):
        values = executor.run(None, feed, fluid.layers.utils.flatten(results), return_numpy=False)
        found.update((f"{step} {index}", value) for index, value in enumerate(values))
        found[f"{step} lod"] = str([value.lod() for value in values])
    return found


def over_a_cell(fluid, cell, **options):
    x, lengths = fluid.data("x", [-1, -1, 2]), fluid.data("lengths", [-1], "int64")
    x.stop_gradient = False
    outputs, states = fluid.layers.rnn(getattr(fluid.layers, cell)(3), x, sequence_length=lengths, **options)
    batch = draw(4, 3, 2) if options.get("time_major") else draw(3, 4, 2)
    return run(fluid, [outputs, states], {"x": batch, "lengths": LENGTHS}, outputs)


def stacked(fluid, kind, named, **options):
    x, lengths, first = fluid.data("x", [-1, 4, 2]), fluid.data("lengths", [-1], "int64"), fluid.data("h", [4, -1, 3])
    weight = fluid.ParamAttr("w" if named else None, fluid.initializer.Uniform(-1, 1))
    initial = [first if named else None] * (1 if kind == "basic_gru" else 2)
    options.update(param_attr=weight, bias_attr=fluid.ParamAttr("b") if named else None, sequence_length=lengths)
    results = getattr(fluid.contrib.layers, kind)(x, *initial, 3, num_layers=2, bidirectional=True, **options)
    return run(fluid, results, {"x": draw(3, 4, 2), "lengths": LENGTHS, "h": draw(4, 3, 3)}, results[0])


def decoding(fluid, how, steps=4, **options):
    layers, wide = fluid.layers, fluid.initializer.Uniform(-2, 2)
    first, cell = fluid.data("first", [-1, 3]), layers.GRUCell(3, fluid.ParamAttr(initializer=wide))
    feed = {"first": draw(3, 3) * 3}

    def embed(ids):
        return fluid.embedding(ids, [WORDS, 2], param_attr=fluid.ParamAttr("table", wide))

    def score(x):
        return layers.fc(x, WORDS, len(x.shape) - 1, fluid.ParamAttr("out", wide), False)

    starts = layers.fill_constant_batch_size_like(first, [-1], "int64", 0)
    if how == "beams":
        decoder = layers.BeamSearchDecoder(cell, 0, 1, 3, embed, score)
    elif how == "teacher":
        helper = layers.TrainingHelper(fluid.data("x", [-1, -1, 2]), fluid.data("lengths", [-1], "int64"))
        decoder, feed = layers.BasicDecoder(cell, helper, score), dict(feed, x=draw(3, 4, 2), lengths=LENGTHS)
    else:
        helper = layers.SampleEmbeddingHelper(embed, starts, 1, 2.0, 3) if how == "sample" else None
        decoder = layers.BasicDecoder(cell, helper or layers.GreedyEmbeddingHelper(embed, starts, 1), score)
    results = layers.dynamic_decode(decoder, first, steps, return_length=True, **options)
    return run(fluid, results, feed, results[0].cell_outputs if how == "teacher" else None)


def state_cell(fluid, search):
    module, layers = importlib.import_module("paddle.fluid.contrib.decoder"), fluid.layers
    place, wide = fluid.CPUPlace(), fluid.ParamAttr(initializer=fluid.initializer.Uniform(-2, 2))
    cell = module.StateCell({"x": None}, {"h": module.InitState(fluid.data("first", [-1, 3]), need_reorder=True)}, "h")

    @cell.state_updater
    def update(own):
        own.set_state("h", layers.fc([own.get_state("h"), own.get_input("x")], 3, param_attr=wide, act="tanh"))

    feed = {"first": draw(2, 3)}
    if search:
        ids, scores = fluid.data("ids", [-1, 1], "int64", 2), fluid.data("scores", [-1, 1], "float32", 2)
        decoder = module.BeamSearchDecoder(cell, ids, scores, WORDS, 2, topk_size=4, max_len=5, beam_size=3)
        decoder.decode()
        for name, dtype in (("ids", "int64"), ("scores", "float32")):
            feed[name] = fluid.create_lod_tensor(np.zeros((2, 1), dtype), [[1, 1], [1, 1]], place)
        return run(fluid, decoder(), feed)
    decoder, x = module.TrainingDecoder(cell), fluid.data("x", [-1, 2], lod_level=1)
    with decoder.block():
        decoder.state_cell.compute_state({"x": decoder.step_input(x)})
        decoder.state_cell.update_states()
        decoder.output(decoder.state_cell.out_state())
    return run(fluid, decoder(), dict(feed, x=fluid.create_lod_tensor(draw(5, 2), [[2, 3]], place)), decoder())


def step(label, pre_ids, **arguments):
    """Three sources, of which the last has no prefix left."""
    scores = Lod(floats(5, 4, low=0), [2, 2, 0], [1, 2, 0, 2])
    outputs = ("selected_ids", "selected_scores", "parent_idx")
    before = {"pre_ids": np.array(pre_ids)[:, None], "pre_scores": floats(5, 1, low=1, high=2)}
    return Case("beam_search", label, outputs, scores=scores, level=0, beam_size=3, end_id=1, **before, **arguments)


CASES = [
    step("with_ids", [2, 1, 3, 4, 0], ids=ints(9, 5, 4)),
    step("one_source_done", [2, 0, 3, 1, 1], is_accumulated=False),
    Case("gather_tree", "plain", Ids=ints(9, 4, 2, 3), Parents=ints(3, 4, 2, 3)),
    Scenario(over_a_cell, "gru", cell="GRUCell", is_reverse=True),
    Scenario(over_a_cell, "lstm", cell="LSTMCell", time_major=True),
    Scenario(stacked, "gru", kind="basic_gru", named=False),
    Scenario(stacked, "named_gru", kind="basic_gru", named=True, dropout_prob=0.3),
    Scenario(stacked, "lstm", kind="basic_lstm", named=False, forget_bias=0.5),
    Scenario(stacked, "named_lstm", kind="basic_lstm", named=True, dropout_prob=0.3),
    Scenario(decoding, "beams", how="beams"),
    Scenario(decoding, "beams_in_place", how="beams", steps=9, is_test=True),
    Scenario(decoding, "beams_imputed", how="beams", is_test=True, impute_finished=True, output_time_major=True),
    Scenario(decoding, "teacher", how="teacher", impute_finished=True),
    Scenario(decoding, "greedy", how="greedy"),
    Scenario(decoding, "sample", how="sample"),
    Scenario(state_cell, "training", search=False),
    Scenario(state_cell, "search", covers=("beam_search_decode",), search=True),
]
