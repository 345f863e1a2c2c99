"""LSTM and GRU layers that are one op each: over sequences, over a padded batch, or for a single step."""

from __future__ import annotations

import math
import os
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike, VarType
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import FLOATS, check_type, check_variable_and_dtype, float_or_none, require
from fluid_on_torch.framework.tensor.operands import unless_ignored
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.nn.fc_embedding_dropout import fc
from fluid_on_torch.ops.schema import agree
from fluid_on_torch.ops.sequence.cudnn_rnn import flat_lstm_shapes
from fluid_on_torch.ops.sequence.lstm import TRUE_GRADIENT_VARIABLE
from fluid_on_torch.ops.sequence.rnn_steps import find_activation

__all__ = ["dynamic_gru", "dynamic_lstm", "dynamic_lstmp", "gru_unit", "lstm", "lstm_unit"]


def _check_floats(layer: str, **values: Any) -> None:
    for name, value in values.items():
        check_variable_and_dtype(value, name, FLOATS, layer)


def _check_inputs(layer: str, input: Value, **states: tuple[Value | None, int]) -> None:
    """The input, and each optional initial state with its width."""
    _check_floats(layer, input=input, **{name: state for name, (state, _) in states.items() if state is not None})
    for name, (state, width) in states.items():
        if state is not None:
            require(agree(state.shape, (-1, width)), f"{layer}: {name} must be [sequences, {width}], got {state.shape}")


def _lstm_bias(helper: LayerHelper, attr: Any, size: int, peepholes: bool, dtype: DTypeLike) -> Value:
    require(attr is not False, f"dynamic_{helper.layer_type}: bias_attr can't be False")
    return helper.create_parameter(attr, [1, (7 if peepholes else 4) * size], dtype, is_bias=True)


def _true_gradient() -> bool | None:
    """The attribute that turns Paddle's faulty CPU gradient off. It is left out unless the user asks for it."""
    return os.environ.get(TRUE_GRADIENT_VARIABLE, "0") not in ("", "0") or None


def dynamic_lstm(
    input: Value,
    size: int,
    h_0: Value | None = None,
    c_0: Value | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> tuple[Value, Value]:
    """An LSTM of `size // 4` cells over sequences. Returns the hidden rows and the cells; these take no gradient.

    `input` [rows, size] is the input's share of the candidate and of the input, forget and output gates.
    On a CPU, with float32 and a multiple of 8 cells, Paddle trains only the output gate, and so does this. Set
    FLUID_ON_TORCH_TRUE_LSTM_GRADIENT=1 before building the model for the true gradient.

    Args:
        h_0: The first hidden states [sequences, width]. By default they are zeros.
        c_0: The first cells [sequences, width]. Give both or neither.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        use_peepholes: Lets the gates see the cell, through weights kept at the end of the bias.
        is_reverse: Runs from each sequence's end to its start.
        gate_activation: The activation of the gates: "sigmoid", "tanh", "relu" or "identity".
        cell_activation: The activation of the cell on its way out.
        candidate_activation: The activation of the candidate.

    Example:
        >>> rows = fluid.data("rows", [None, 8], lod_level=1)
        >>> fluid.layers.dynamic_lstm(fluid.layers.fc(rows, 4 * 6), 4 * 6)[0].shape
        (-1, 6)
    """
    cells = size // 4
    _check_inputs("dynamic_lstm", input, h_0=(h_0, cells), c_0=(c_0, cells))
    helper = LayerHelper("lstm", name=name)
    return helper.emit(
        "lstm",
        Input=input,
        Weight=helper.create_parameter(param_attr, [cells, 4 * cells], dtype),
        Bias=_lstm_bias(helper, bias_attr, cells, use_peepholes, dtype),
        H0=h_0,
        C0=c_0,
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
        true_gradient=_true_gradient(),
        outputs=("Hidden", "Cell"),
    )


def dynamic_lstmp(
    input: Value,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
    h_0: Value | None = None,
    c_0: Value | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Value, Value]:
    """`dynamic_lstm`, with each hidden row projected to `proj_size`. Returns the projections and the cells.

    As in Paddle, any `proj_activation` but "identity" means `cell_activation`.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        use_peepholes: Lets the gates see the cell, through weights kept at the end of the bias.
        is_reverse: Runs from each sequence's end to its start.
        gate_activation: The activation of the gates: "sigmoid", "tanh", "relu" or "identity".
        candidate_activation: The activation of the candidate.
        h_0: The first hidden states [sequences, width]. By default they are zeros.
        c_0: The first cells [sequences, width]. Give both or neither.
        cell_clip: Holds the cell within plus or minus this.
        proj_clip: Holds the projection within plus or minus this.
    """
    cells = size // 4
    _check_inputs("dynamic_lstmp", input, h_0=(h_0, proj_size), c_0=(c_0, cells))
    clips = {"cell_clip": float(cell_clip or 0), "proj_clip": float(proj_clip or 0)}
    require(min(clips.values()) >= 0, f"dynamic_lstmp: a clip can't be negative, got {clips}")
    helper = LayerHelper("lstmp", name=name)
    return helper.emit(
        "lstmp",
        Input=input,
        Weight=helper.create_parameter(param_attr, [proj_size, 4 * cells], dtype),
        ProjWeight=helper.create_parameter(param_attr, [cells, proj_size], dtype),
        Bias=_lstm_bias(helper, bias_attr, cells, use_peepholes, dtype),
        H0=h_0,
        C0=c_0,
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
        true_gradient=_true_gradient(),
        proj_activation=proj_activation,
        **clips,
        outputs=("Projection", "Cell"),
    )


def _gru_parameters(helper: LayerHelper, param_attr: Any, bias_attr: Any, size: int, dtype: Any) -> dict[str, Any]:
    weight = helper.create_parameter(param_attr, [size, 3 * size], dtype)
    return {"Weight": weight, "Bias": helper.create_parameter(bias_attr, [1, 3 * size], dtype, is_bias=True)}


def dynamic_gru(
    input: Value,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Value | None = None,
    origin_mode: bool = False,
) -> Value:
    """A GRU of `size` units over sequences. `input` [rows, 3 * size] is its share of update, reset and candidate.

    The new state is (1 - update) * old + update * candidate; `origin_mode` swaps the two shares.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        is_reverse: Runs from each sequence's end to its start.
        gate_activation: The activation of the gates: "sigmoid", "tanh", "relu" or "identity".
        candidate_activation: The activation of the candidate.
        h_0: The first hidden states [sequences, width]. By default they are zeros.

    Example:
        >>> rows = fluid.data("rows", [None, 8], lod_level=1)
        >>> fluid.layers.dynamic_gru(fluid.layers.fc(rows, 3 * 6), 6).shape
        (-1, 6)
    """
    _check_inputs("dynamic_gru", input, h_0=(h_0, size))
    helper = LayerHelper("gru")
    return helper.emit(
        "gru",
        Input=input,
        **_gru_parameters(helper, param_attr, bias_attr, size, input.dtype),
        H0=h_0,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        activation=candidate_activation,
        origin_mode=origin_mode,
        outputs="Hidden",
    )


_UNIT_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")


def gru_unit(
    input: Value,
    hidden: Value,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Value, Value, Value]:
    """One step of a GRU of `size // 3` units. Returns the new state, the reset old state and the three gates.

    As in Paddle, it uses tanh and sigmoid whatever is asked for, since weights were trained so. It warns about that.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        origin_mode: Makes the new state update · old + (1 - update) · candidate.
    """
    _check_floats("gru_unit", input=input, hidden=hidden)
    check_type(size, "size", int, "gru_unit")
    asked = {"activation": (activation, "tanh"), "gate_activation": (gate_activation, "sigmoid")}
    for given, _ in asked.values():
        find_activation(given)
    codes = {key: _UNIT_ACTIVATIONS.index(unless_ignored("gru_unit", key, *pair)) for key, pair in asked.items()}
    helper = LayerHelper("gru_unit")
    return helper.emit(
        "gru_unit",
        Input=input,
        HiddenPrev=hidden,
        **_gru_parameters(helper, param_attr, bias_attr, size // 3, input.dtype),
        **codes,
        origin_mode=origin_mode,
        outputs=("Gate", "ResetHiddenPrev", "Hidden"),
    )[::-1]


def lstm_unit(
    x_t: Value,
    hidden_t_prev: Value,
    cell_t_prev: Value,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Value, Value]:
    """One step of an LSTM, with its dense layer. Returns the hidden state and the cell, both [batch, size].

    Args:
        forget_bias: Added to the forget gate before its sigmoid.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """
    helper = LayerHelper("lstm_unit", name=name)
    _check_floats("lstm_unit", x_t=x_t, hidden_t_prev=hidden_t_prev, cell_t_prev=cell_t_prev)
    shapes = [list(value.shape) for value in (x_t, hidden_t_prev, cell_t_prev)]
    if len(shapes[0]) != 2 or not (agree(shapes[1], (shapes[0][0], -1)) and agree(shapes[1], shapes[2])):
        raise ValueError(f"lstm_unit: x_t must be [batch, width] and both states [batch, size], got {shapes}")
    joined = emit("concat", X=[x_t, hidden_t_prev], axis=1)
    gates = fc(joined, 4 * cell_t_prev.shape[1], param_attr=param_attr, bias_attr=bias_attr)
    return helper.emit(
        "lstm_unit", X=gates, C_prev=cell_t_prev, forget_bias=float_or_none(forget_bias), outputs=("C", "H")
    )[::-1]


def lstm(
    input: Value,
    init_h: Value,
    init_c: Value,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Any = None,
    seed: int = -1,
) -> tuple[Value, Value, Value]:
    """A stack of LSTMs over `input` [steps, batch, width]. Returns the top outputs, the last states and the last cells.

    States are [layers * directions, batch, hidden_size]. The one weight has cuDNN's layout.

    Args:
        max_len: A memory hint, with no effect.
        hidden_size: The width of the state.
        num_layers: How many layers are stacked.
        dropout_prob: The chance that an element is zeroed.
        is_bidirec: Runs each layer in both directions, and joins the outputs.
        is_test: Builds the op for inference. `Program.clone(for_test=True)` sets it too.
        default_initializer: Gives the first value, unless the attr has an initializer.
        seed: The seed of the dropout between layers.
    """
    helper = LayerHelper("cudnn_lstm", name=name)
    _check_floats("lstm", input=input, init_h=init_h, init_c=init_c)
    sizes = {"max_len": max_len, "hidden_size": hidden_size, "num_layers": num_layers}
    for argument, size in sizes.items():
        check_type(size, argument, int, "lstm")
    total = sum(map(math.prod, flat_lstm_shapes(input.shape[-1], hidden_size, num_layers, is_bidirec)))
    return helper.emit(
        "cudnn_lstm",
        Input=input,
        InitH=init_h,
        InitC=init_c,
        W=helper.create_parameter(None, [total], input.dtype, default_initializer=default_initializer),
        Cache=None if mode.eager else helper.create_variable(persistable=True, type=VarType.RAW, stop_gradient=True),
        **sizes,
        input_size=input.shape[-1],
        is_bidirec=is_bidirec,
        is_test=is_test,
        dropout_prob=float_or_none(dropout_prob),
        seed=seed,
        outputs=("Out", "last_h", "last_c"),
    )
