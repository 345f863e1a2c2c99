"""GRUs and LSTMs made of ordinary ops: one step as a Layer or as a cell, and stacks over a padded batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.layer import Layer, LayerObjectHelper
from fluid_on_torch.framework import Value, unique_name
from fluid_on_torch.framework.checks import FLOATS_32_64, check_dtype, check_type, check_variable_and_dtype
from fluid_on_torch.framework.tensor.operands import unless_ignored
from fluid_on_torch.layers.rnn.cells import RNNCell, blend, running_mask, scan, swap_batch_and_time
from fluid_on_torch.layers.utils import flatten

__all__ = ["BasicGRUUnit", "BasicLSTMUnit", "basic_gru", "basic_lstm"]

Activation = Callable[[Value], Value] | None


def _is_named(attr: Any) -> bool:
    return getattr(attr, "name", None) is not None


def _suffixed(attr: Any, suffix: str) -> Any:
    """A ParamAttr for one of several parameters: if it has a name, that gets the suffix."""
    if _is_named(attr):
        attr = copy.copy(attr)
        attr.name += suffix
    return attr


def _affine(x: Value, hidden: Value, weight: Value, bias: Value | None) -> Value:
    product = layers.matmul(layers.concat([x, hidden], 1), weight)
    return product if bias is None else layers.elementwise_add(product, bias)


class _Unit(Layer):
    """Makes its parameters at the first call, when the input's width is known."""

    def __init__(self, name_scope: str, hidden_size: int, param_attr: Any, bias_attr: Any, dtype: DTypeLike) -> None:
        super().__init__(name_scope, dtype)
        self._full_name = unique_name.generate(f"{name_scope}/{type(self).__name__}")
        self._helper = LayerObjectHelper(self._full_name)
        self._hidden_size, self._param_attr, self._bias_attr = hidden_size, param_attr, bias_attr

    def _new_weight(self, x: Value, gates: int, suffix: str = "") -> Any:
        if x.shape[-1] <= 0:
            raise ValueError(f"{type(self).__name__}: the input's width must be known, got the shape {list(x.shape)}")
        shape = [x.shape[-1] + self._hidden_size, gates * self._hidden_size]
        return self._helper.create_parameter(_suffixed(self._param_attr, suffix), shape, self._dtype)

    def _new_bias(self, gates: int, suffix: str = "") -> Any:
        attr = _suffixed(self._bias_attr, suffix)
        return self._helper.create_parameter(attr, [gates * self._hidden_size], self._dtype, is_bias=True)


class BasicGRUUnit(_Unit):
    """h' = u h + (1 - u) act([x, r h] W + b), where the gates r and u come from [x, h]."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype)
        self._gate_activation, self._activation = gate_activation or layers.sigmoid, activation or layers.tanh

    def _build_once(self, input: Value, pre_hidden: Value) -> None:  # type: ignore[override]
        self._gate_weight = self._new_weight(input, 2, "_gate")
        self._candidate_weight = self._new_weight(input, 1, "_candidate")
        self._gate_bias, self._candidate_bias = self._new_bias(2, "_gate"), self._new_bias(1, "_candidate")

    def forward(self, input: Value, pre_hidden: Value) -> Value:
        gates = self._gate_activation(_affine(input, pre_hidden, self._gate_weight, self._gate_bias))
        reset, update = layers.split(gates, 2, dim=1)
        candidate = self._activation(_affine(input, reset * pre_hidden, self._candidate_weight, self._candidate_bias))
        return update * pre_hidden + (1 - update) * candidate


class BasicLSTMUnit(_Unit):
    """An LSTM step whose gates lie in the order input, candidate, forget, output. Returns (hidden, cell)."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(name_scope, hidden_size, param_attr, bias_attr, dtype)
        self._gate = unless_ignored(
            "BasicLSTMUnit", "gate_activation", gate_activation or layers.sigmoid, layers.sigmoid
        )
        self._squash = unless_ignored("BasicLSTMUnit", "activation", activation or layers.tanh, layers.tanh)
        self._forget_bias = float(forget_bias)

    def _build_once(self, input: Value, pre_hidden: Value, pre_cell: Value) -> None:  # type: ignore[override]
        self._weight, self._bias = self._new_weight(input, 4), self._new_bias(4)

    def forward(self, input: Value, pre_hidden: Value, pre_cell: Value) -> tuple[Value, Value]:
        admit, candidate, forget, show = layers.split(_affine(input, pre_hidden, self._weight, self._bias), 4)
        gate, squash = (
            getattr(self, "_gate", layers.sigmoid),
            getattr(self, "_squash", layers.tanh),
        )  # Old pickles lack them.
        cell = pre_cell * gate(forget + self._forget_bias) + gate(admit) * squash(candidate)
        return squash(cell) * gate(show), cell


class _UnitCell(RNNCell):
    def __init__(self, hidden_size: int, dtype: DTypeLike) -> None:
        check_type(hidden_size, "hidden_size", int, type(self).__name__)
        check_dtype(dtype, "dtype", FLOATS_32_64, type(self).__name__)
        self.hidden_size = hidden_size

    def _check(self, inputs: Value, *states: Value) -> None:
        for argument, value in [("inputs", inputs), *(("states", state) for state in states)]:
            check_variable_and_dtype(value, argument, FLOATS_32_64, type(self).__name__)


class GRUCell(_UnitCell):
    """`BasicGRUUnit` as a cell. Its output is its state, [batch, hidden_size]."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        dtype: DTypeLike = "float32",
        name: str = "GRUCell",
    ) -> None:
        super().__init__(hidden_size, dtype)
        self.gru_unit = BasicGRUUnit(name, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype)

    def call(self, inputs: Value, states: Value) -> tuple[Value, Value]:  # type: ignore[override]
        self._check(inputs, states)
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> list[int]:
        return [self.hidden_size]


class LSTMCell(_UnitCell):
    """`BasicLSTMUnit` as a cell. Its states are the list [hidden, cell], and its output is the hidden one."""

    def __init__(
        self,
        hidden_size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        gate_activation: Activation = None,
        activation: Activation = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
        name: str = "LSTMCell",
    ) -> None:
        super().__init__(hidden_size, dtype)
        activations = gate_activation, activation
        self.lstm_unit = BasicLSTMUnit(name, hidden_size, param_attr, bias_attr, *activations, forget_bias, dtype)

    def call(self, inputs: Value, states: list[Value]) -> tuple[Value, list[Value]]:  # type: ignore[override]
        check_type(states, "states", (list, tuple), "LSTMCell")
        self._check(inputs, *states)
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> list[list[int]]:
        return [[self.hidden_size], [self.hidden_size]]


def _stacks(
    unit: Callable[[str, Any, Any], _Unit], name: str, depth: int, param_attr: Any, bias_attrs: Sequence[Any]
) -> list[list[_Unit]]:
    """A stack of units for each direction, that is, for each of `bias_attrs`."""
    return [
        [
            unit(
                f"{name}{scope}_layers_{index}",
                _suffixed(param_attr, f"_{side}_w_{index}"),
                _suffixed(bias_attr, f"_{side}_b_{index}") if _is_named(bias_attrs[0]) else bias_attr,
            )
            for index in range(depth)
        ]
        for (scope, side), bias_attr in zip((("", "fw"), ("_reverse", "bw")), bias_attrs)
    ]


def _run_stacks(
    stacks: list[list[_Unit]],
    input: Value,
    initial: Sequence[Value | None],
    sequence_length: Value | None,
    batch_first: bool,
    dropout: tuple[float | None, str],
) -> tuple[Value, ...]:
    """The top layers' outputs side by side, and then each kind of last state as [layers * directions, batch, size]."""
    depth, size = len(stacks[0]), stacks[0][0]._hidden_size
    steps = swap_batch_and_time(input) if batch_first else input
    masks = [] if sequence_length is None else [running_mask(sequence_length, steps, steps.dtype)]
    grids = [x if x is None else layers.reshape(x, [depth, len(stacks), -1, size]) for x in initial]

    def first_state(grid: Value | None, index: int, direction: int) -> Value:
        if grid is None:
            return layers.fill_constant_batch_size_like(steps, [-1, size], steps.dtype, 0.0, input_dim_idx=1)
        return grid[index, direction]

    def run(direction: int) -> tuple[Value, list[list[Value]]]:
        def step(sliced: Sequence[Value], states: list[list[Value]]) -> tuple[Value, list[list[Value]]]:
            x, following = sliced[0], []
            for unit, before in zip(stacks[direction], states):
                after = flatten(unit(x, *before))
                following.append([blend(sliced[1], new, old) for new, old in zip(after, before)] if masks else after)
                x = following[-1][0]
                if dropout[0]:
                    x = layers.dropout(x, dropout[0], dropout_implementation=dropout[1])
            return x, following

        first = [[first_state(grid, index, direction) for grid in grids] for index in range(depth)]
        return scan(step, [steps, *masks], first, reverse=bool(direction))

    outputs, last = zip(*map(run, range(len(stacks))))
    output = layers.concat(list(outputs), axis=2) if len(outputs) > 1 else outputs[0]
    by_kind = zip(*(side[index] for index in range(depth) for side in last))
    return swap_batch_and_time(output) if batch_first else output, *(layers.stack(list(kind)) for kind in by_kind)


def basic_gru(
    input: Value,
    init_hidden: Value | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Value | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    dtype: DTypeLike = "float32",
    name: str = "basic_gru",
) -> tuple[Value, ...]:
    """Stacked GRUs over [batch, steps, width]. Returns the outputs and the last hidden states.

    States are [layers * directions, batch, hidden_size]. The directions meet only in the output, and dropout follows
    every layer. Past its `sequence_length`, a sequence repeats its last state.
    """

    def unit(scope: str, weight: Any, bias: Any) -> _Unit:
        return BasicGRUUnit(scope, hidden_size, weight, bias, gate_activation, activation, dtype)

    stacks = _stacks(unit, name, num_layers, param_attr, [bias_attr] * (1 + bidirectional))
    return _run_stacks(stacks, input, [init_hidden], sequence_length, batch_first, (dropout_prob, "downgrade_in_infer"))


def basic_lstm(
    input: Value,
    init_hidden: Value | None,
    init_cell: Value | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Value | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: Any = None,
    bias_attr: Any = None,
    gate_activation: Activation = None,
    activation: Activation = None,
    forget_bias: float = 1.0,
    dtype: DTypeLike = "float32",
    name: str = "basic_lstm",
) -> tuple[Value, ...]:
    """As `basic_gru`, with LSTMs. Returns the outputs, the last hidden states and the last cells."""

    def unit(scope: str, weight: Any, bias: Any) -> _Unit:
        return BasicLSTMUnit(scope, hidden_size, weight, bias, gate_activation, activation, forget_bias, dtype)

    # Unless `bias_attr` has a name, Paddle makes the backward biases from `param_attr`, and checkpoints follow that.
    biases = [bias_attr, bias_attr if _is_named(bias_attr) else param_attr][: 1 + bidirectional]
    stacks = _stacks(unit, name, num_layers, param_attr, biases)
    initial = [init_hidden, None if init_hidden is None else init_cell]
    return _run_stacks(stacks, input, initial, sequence_length, batch_first, (dropout_prob, "upscale_in_train"))
