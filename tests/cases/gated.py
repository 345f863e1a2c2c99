"""LSTMs and GRUs."""

import numpy as np
from casebook import Case, Scenario, floats

from cases.sequence import LENGTHS, ragged, rows, train

TIED = [2, 4, 2, 1, 4]
EIGHT = {"Input": rows(32), "Bias": floats(1, 56)}
OTHERS = {"gate_activation": "tanh", "cell_activation": "sigmoid", "candidate_activation": "relu"}


def lstm(label, peepholes=True, lengths=TIED, **arguments):
    weights = {"Weight": floats(3, 12), "Bias": floats(1, 21 if peepholes else 12), "use_peepholes": peepholes}
    outputs = ("Hidden", "Cell")
    return Case("lstm", label, outputs, grad_of=outputs, Input=rows(12, lengths=lengths), **weights, **arguments)


def lstmp(label, **arguments):
    weights = {"Weight": floats(2, 12), "ProjWeight": floats(3, 2, low=-2, high=2), "Bias": floats(1, 21)}
    return Case("lstmp", label, ("Projection", "Cell"), Input=rows(12, lengths=TIED), **weights, **arguments)


def gru(label, lengths=TIED, **arguments):
    return Case("gru", label, "Hidden", Input=rows(9, lengths=lengths), Weight=floats(3, 9), **arguments)


def gru_unit(label, **arguments):
    inputs = {"Input": floats(2, 9), "HiddenPrev": floats(2, 3), "Weight": floats(3, 9)}
    return Case("gru_unit", label, ("Hidden", "Gate", "ResetHiddenPrev"), **inputs, **arguments)


def stack(fluid, mode, gates, layers=1, both_ways=False, lengths=()):
    """The `rnn` op of 2.x. Paddle's kernel needs its optional DropoutState, which a Case would leave out."""
    block, feed = fluid.default_main_program().global_block(), {}

    def given(*shape, values=None):
        name = f"input{len(feed)}"
        feed[name] = np.random.uniform(-1, 1, shape).astype("float32") if values is None else values
        return block.create_var(name=name, shape=shape, dtype=feed[name].dtype, stop_gradient=False)

    directions = 2 if both_ways else 1
    widths = [3] * directions + [2 * directions] * directions * (layers - 1)
    matrices = [given(2 * gates, columns) for width in widths for columns in (width, 2)]
    x, weights = given(4, 3, 3), matrices + [given(2 * gates) for _ in matrices]
    states = [given(len(widths), 3, 2) for _ in range(2 if mode == "LSTM" else 1)]
    inputs = {"Input": x, "PreState": states, "WeightList": weights}
    if lengths:
        inputs["SequenceLength"] = given(3, values=np.array(lengths, "int32"))
    results = [block.create_var(dtype="float32") for _ in [x, *states]]
    outputs = {slot: block.create_var(dtype="uint8", stop_gradient=True) for slot in ("Reserve", "DropoutState")}
    attrs = {"mode": mode, "input_size": 3, "hidden_size": 2, "num_layers": layers, "is_bidirec": both_ways}
    block.append_op(type="rnn", inputs=inputs, outputs=dict(outputs, Out=results[0], State=results[1:]), attrs=attrs)
    gradients = fluid.gradients(results, [x, *states, *weights], [given(*result.shape) for result in results])
    if lengths and both_ways:  # Paddle's gradients for the backward direction disregard the lengths in part.
        gradients = []
    values = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=results + gradients)
    return {str(index): value for index, value in enumerate(values)}


def rnn(mode, label, gates, **options):
    return Scenario(stack, mode + label, api="2.6", covers=("rnn",), mode=mode, gates=gates, **options)


def encoder(fluid):
    layers = fluid.layers
    x = fluid.data("x", [None, 3], lod_level=1)
    hidden, cell = layers.dynamic_lstm(layers.fc(x, 12), 12)
    start = layers.fc(layers.sequence_last_step(cell), 4, act="tanh")  # No gradient comes back through the cells.
    back = layers.dynamic_gru(layers.fc(hidden, 12), 4, is_reverse=True, h_0=start)
    projected, _ = layers.dynamic_lstmp(layers.fc(back, 12), 12, 2, cell_clip=0.4, use_peepholes=False)
    pooled = layers.sequence_pool(projected, "max")
    state, _, gates = layers.gru_unit(layers.fc(pooled, 6), pooled, 6, origin_mode=True)
    last, last_cell = layers.lstm_unit(start, state, pooled, forget_bias=1.0)
    feed = {"x": ragged(fluid, np.random.uniform(-2, 2, (8, 3)).astype("float32"), LENGTHS)}
    return train(fluid, layers.mean(last + last_cell), feed, [hidden, cell, back, projected, state, gates, last])


CASES = [
    lstm("peepholes"),
    lstm("plain_reversed", peepholes=False, is_reverse=True),
    lstm("initial_states", H0=floats(5, 3), C0=floats(5, 3), is_reverse=True),
    lstm("activations", **OTHERS),
    lstm("identity", gate_activation="identity", cell_activation="identity", candidate_activation="identity"),
    lstm("empty_sequences", lengths=[0, 3, 0, 2]),
    lstmp("initial_states", H0=floats(5, 2), C0=floats(5, 3)),
    lstmp("clipped", cell_clip=0.5, proj_clip=0.2, is_reverse=True),
    lstmp("linear", proj_activation="identity"),
    lstmp("activations", proj_activation="relu", **OTHERS),
    # With a multiple of 8 cells, Paddle takes its vectorized kernels.
    Case("lstm", "eight_cells", "Hidden", C0=floats(3, 8), H0=floats(3, 8), Weight=floats(8, 32), **EIGHT),
    Case("lstmp", "eight_cells", "Projection", Weight=floats(2, 32), ProjWeight=floats(8, 2), cell_clip=0.4, **EIGHT),
    Case("gru", "eight_units", "Hidden", Input=rows(24), Weight=floats(8, 24), H0=floats(3, 8), origin_mode=True),
    Case("gru", "eleven_units", "Hidden", Input=rows(33), Weight=floats(11, 33)),
    Case("lstm_unit", "step", ("H", "C"), grad_of=("H", "C"), X=floats(2, 12), C_prev=floats(2, 3), forget_bias=0.5),
    gru("plain"),
    gru("origin_reversed", Bias=floats(1, 9), H0=floats(5, 3), origin_mode=True, is_reverse=True),
    gru("activations", Bias=floats(1, 9), H0=floats(5, 3), activation="relu", gate_activation="tanh"),
    gru("empty_sequences", lengths=[0, 3, 0, 2]),
    gru_unit("plain"),
    gru_unit("origin", Bias=floats(1, 9), origin_mode=True, activation=3, gate_activation=2),
    rnn("LSTM", "", 4, layers=2, both_ways=True),
    rnn("LSTM", "_lengths", 4, lengths=[2, 4, 1]),
    rnn("GRU", "_lengths", 3, lengths=[2, 4, 1]),
    rnn("LSTM", "_stacked", 4, layers=2, both_ways=True, lengths=[2, 4, 1]),
    rnn("GRU", "_stacked", 3, layers=2, both_ways=True, lengths=[3, 0, 4]),
    rnn("RNN_TANH", "", 1, layers=2),
    rnn("RNN_RELU", "", 1, both_ways=True),
    Scenario(encoder),
]
