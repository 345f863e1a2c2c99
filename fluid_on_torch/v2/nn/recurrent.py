"""Recurrent cells, loops over them, and stacks that run as one `rnn` op. The equations are cuDNN's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.containers import LayerList
from fluid_on_torch.dygraph.jit.converters import control_flow, lists, numbers
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor import gather_scatter, manipulation
from fluid_on_torch.framework.tensor.v2_operands import sizes_of
from fluid_on_torch.layers.initializers import Uniform
from fluid_on_torch.layers.utils import flatten, map_structure, pack_sequence_as
from fluid_on_torch.v2.nn.functional.activations import sigmoid, tanh
from fluid_on_torch.v2.tensor import creation

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNN", "SimpleRNNCell"]

_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class RNNCellBase(Layer):
    """One step: `forward(inputs, states)` gives the output and the new states, which `state_shape` describes."""

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: DTypeLike = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States of one value, for a batch as large as that of `batch_ref`."""
        reference = flatten(batch_ref)[0]
        batch, shape = sizes_of(reference)[batch_dim_idx], self.state_shape if shape is None else shape
        if not all(isinstance(size, int) for size in shape):
            return tuple(self.get_initial_states(reference, x, dtype, init_value, batch_dim_idx) for x in shape)
        return creation.full([batch, *(shape[1:] if shape[0] == -1 else shape)], init_value, dtype)


class _Cell(RNNCellBase):
    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"{type(self).__name__}: hidden_size must be positive, got {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size
        rows, initializer = self._gates * hidden_size, Uniform(-(hidden_size**-0.5), hidden_size**-0.5)
        shapes = [rows, input_size], [rows, hidden_size], [rows], [rows]
        for part, shape, attr in zip(_PARTS, shapes, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)):
            setattr(self, part, self.create_parameter(shape, attr, None, len(shape) == 1, initializer))

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    def _projected(self, inputs: Value, hidden: Value) -> list[Value]:
        projections = []
        for x, weight, bias in ((inputs, self.weight_ih, self.bias_ih), (hidden, self.weight_hh, self.bias_hh)):
            product = emit("matmul_v2", X=x, Y=weight, trans_y=True)
            projections.append(product if bias is None else product + bias)
        return projections

    def _given(self, inputs: Value, states: Any) -> Any:
        return self.get_initial_states(inputs, dtype=inputs.dtype) if states is None else states


class SimpleRNNCell(_Cell):
    """h = activation(W x + U h + biases).

    Args:
        input_size: The width of each step of the input.
        hidden_size: The width of the state.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        check_choice("SimpleRNNCell", "activation", activation, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr, name)
        self.activation = activation

    def forward(self, inputs: Value, states: Value | None = None) -> tuple[Value, Value]:
        new, old = self._projected(inputs, self._given(inputs, states))
        hidden = emit(self.activation, X=new + old)
        return hidden, hidden


class LSTMCell(_Cell):
    """The gates are in the order input, forget, candidate, output, and the states are (h, c).

    Args:
        input_size: The width of each step of the input.
        hidden_size: The width of the state.
        weight_ih_attr: The ParamAttr of the input weights. The other three are for the state's weights and the two
            biases.
    """

    _gates = 4

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,), (self.hidden_size,)

    def forward(self, inputs: Value, states: Any = None) -> tuple[Value, tuple[Value, Value]]:
        hidden, cell = self._given(inputs, states)
        new, old = self._projected(inputs, hidden)
        admit, keep, candidate, show = manipulation.split(new + old, 4, -1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * tanh(candidate)
        hidden = sigmoid(show) * tanh(cell)
        return hidden, (hidden, cell)


class GRUCell(_Cell):
    """The gates are in the order reset, update, candidate. The reset applies after the product with h.

    Args:
        input_size: The width of each step of the input.
        hidden_size: The width of the state.
        weight_ih_attr: The ParamAttr of the input weights. The other three are for the state's weights and the two
            biases.
    """

    _gates = 3

    def forward(self, inputs: Value, states: Value | None = None) -> tuple[Value, Value]:
        hidden = self._given(inputs, states)
        new, old = (manipulation.split(x, 3, -1) for x in self._projected(inputs, hidden))
        candidate = tanh(new[2] + sigmoid(new[0] + old[0]) * old[2])
        hidden = (hidden - candidate) * sigmoid(new[1] + old[1]) + candidate
        return hidden, hidden


class RNN(Layer):
    """Runs a cell over [batch, steps, ...]. Past its `sequence_length`, a sequence keeps its states.

    Args:
        is_reverse: Runs from each sequence's end to its start.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
    """

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:
        axis, first = int(not self.time_major), flatten(inputs)[0]
        states, outputs = initial_states, []
        if states is None:
            states = self.cell.get_initial_states(first, dtype=first.dtype, batch_dim_idx=1 - axis)
        if first.shape[axis] < 0:
            return self._loop(inputs, states, sequence_length, kwargs)
        steps = [layers.unstack(x, axis) for x in flatten(inputs)]
        for step in range(first.shape[axis])[:: -1 if self.is_reverse else 1]:
            now = pack_sequence_as(inputs, [slices[step] for slices in steps])
            output, new = self.cell(now, states, **kwargs)
            states = new if sequence_length is None else _where_alive(sequence_length > step, new, states)
            outputs.append(output)
        outputs = outputs[::-1] if self.is_reverse else outputs
        return map_structure(lambda *items: layers.stack(list(items), axis), *outputs), states

    def _loop(self, inputs: Any, states: Any, sequence_length: Any, keywords: dict[str, Any]) -> Any:
        """`forward` as a `while` block, for a Program in which the number of steps is unknown."""
        axis = int(not self.time_major)
        count = numbers.size_of(flatten(inputs)[0], axis)
        carried: dict[Any, Any] = {"states": states}
        nesting = []

        def turn(index: Any) -> None:
            step, old = count - 1 - index if self.is_reverse else index, carried["states"]
            now = map_structure(lambda x: x[:, step] if axis else x[step], inputs)
            output, new = self.cell(now, old, **keywords)
            carried["states"] = new if sequence_length is None else _where_alive(step < sequence_length, new, old)
            nesting.append(output)
            for position, item in enumerate(flatten(output)):
                lists.items(carried.setdefault(position, [])).append(item)

        control_flow.repeat(count, turn, carried)
        stacked = [layers.stack(carried[position], axis) for position in range(len(flatten(nesting[0])))]
        ordered = [manipulation.flip(x, [axis]) for x in stacked] if self.is_reverse else stacked
        return pack_sequence_as(nesting[0], ordered), carried["states"]


def _where_alive(alive: Value, new: Any, old: Any) -> Any:
    chosen = [
        gather_scatter.where(manipulation.reshape(alive, [-1] + [1] * (len(x.shape) - 1)), x, y)
        for x, y in zip(flatten(new), flatten(old))
    ]
    return pack_sequence_as(new, chosen)


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs.

    Args:
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
    """

    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:
        (ahead, ahead_states), (back, back_states) = (
            RNN(cell, is_reverse, self.time_major)(inputs, states, sequence_length, **kwargs)
            for cell, is_reverse, states in zip(
                (self.cell_fw, self.cell_bw), (False, True), initial_states or (None, None)
            )
        )
        return map_structure(lambda x, y: layers.concat([x, y], -1), ahead, back), (ahead_states, back_states)


class RNNBase(LayerList):
    """A stack. As in Paddle's checkpoints, each parameter has two names, such as `weight_ih_l0` and `0.cell.weight_ih`.

    The states are [layers · directions, batch, hidden_size].
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
    ) -> None:
        super().__init__()
        check_choice(type(self).__name__, "direction", direction, ("forward", "bidirect", "bidirectional"))
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.time_major, self.dropout, self.num_directions = time_major, dropout, 1 if direction == "forward" else 2
        kind: Any = {"LSTM": LSTMCell, "GRU": GRUCell}.get(mode, SimpleRNNCell)
        settings = [mode[4:].lower()] * (kind is SimpleRNNCell) + [
            weight_ih_attr,
            weight_hh_attr,
            bias_ih_attr,
            bias_hh_attr,
        ]
        for depth in range(num_layers):
            width = hidden_size * self.num_directions if depth else input_size
            cells = [kind(width, hidden_size, *settings) for _ in range(self.num_directions)]
            self.append(BiRNN(cells[0], cells[1], time_major) if cells[1:] else RNN(cells[0], False, time_major))
            for cell, suffix in zip(cells, ("", "_reverse")):
                for part, parameter in cell._parameters.items():
                    self.add_parameter(f"{part}_l{depth}{suffix}", parameter)

    def flatten_parameters(self) -> None:
        """Paddle's hint to lay the weights end to end."""

    def _weights(self) -> Sequence[Value]:
        cells = [cell for layer in self for cell in layer.children()]
        biases = [(cell, bias) for cell in cells for bias in (cell.bias_ih, cell.bias_hh)]
        return [weight for cell in cells for weight in (cell.weight_ih, cell.weight_hh)] + [
            creation.zeros(cell.weight_hh.shape[:1], cell.weight_hh.dtype) if bias is None else bias
            for cell, bias in biases
        ]

    def forward(self, inputs: Value, initial_states: Any = None, sequence_length: Value | None = None) -> Any:
        steps, count = inputs if self.time_major else layers.transpose(inputs, [1, 0, 2]), 1 + (self.mode == "LSTM")
        if initial_states is None:
            shape = [self.num_layers * self.num_directions, -1, self.hidden_size]
            initial_states = [layers.fill_constant_batch_size_like(steps, shape, inputs.dtype, 0, 1, 1)] * count
        out, states = emit(
            "rnn",
            name=self._full_name,
            outputs=("Out", "State"),
            count=count,
            Input=steps,
            PreState=flatten(initial_states),
            WeightList=self._weights(),
            SequenceLength=sequence_length,
            dropout_prob=float(self.dropout),
            is_bidirec=self.num_directions == 2,
            input_size=self.input_size,
            hidden_size=self.hidden_size,
            num_layers=self.num_layers,
            mode=self.mode,
            is_test=not self.training,
        )
        return out if self.time_major else layers.transpose(out, [1, 0, 2]), tuple(states) if count > 1 else states[0]


class _Gated(RNNBase):
    _mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(self._mode, input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs)


class LSTM(_Gated):
    """A stack of LSTMs. It returns the top one's outputs, and (h, c).

    Args:
        input_size: The width of each step of the input.
        hidden_size: The width of the state.
        num_layers: How many layers are stacked.
        direction: "forward", or "bidirect" to run both ways and join the outputs.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
        dropout: The dropout between layers.
        weight_ih_attr: The ParamAttr of the input weights. The other three are for the state's weights and the two
            biases.

    Example:
        >>> fluid.enable_dygraph()
        >>> outputs, (h, c) = paddle.nn.LSTM(4, 6, num_layers=2)(paddle.zeros([5, 7, 4]))
        >>> outputs.shape, h.shape
        ([5, 7, 6], [2, 5, 6])
    """

    _mode = "LSTM"


class GRU(_Gated):
    """A stack of GRUs. It returns the top one's outputs, and h.

    Args:
        input_size: The width of each step of the input.
        hidden_size: The width of the state.
        num_layers: How many layers are stacked.
        direction: "forward", or "bidirect" to run both ways and join the outputs.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
        dropout: The dropout between layers.
        weight_ih_attr: The ParamAttr of the input weights. The other three are for the state's weights and the two
            biases.
    """

    _mode = "GRU"


class SimpleRNN(_Gated):
    """A stack of plain recurrent layers, with "tanh" or "relu".

    Args:
        input_size: The width of each step of the input.
        hidden_size: The width of the state.
        num_layers: How many layers are stacked.
        direction: "forward", or "bidirect" to run both ways and join the outputs.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
        dropout: The dropout between layers.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        self._mode = f"RNN_{activation.upper()}"
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs, name)
