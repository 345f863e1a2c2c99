"""Recurrences over padded batches, written as a cell: `RNNCell`, `rnn` and `birnn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import FLOATS, NUMBERS, check_dtype, check_type, check_variable_and_dtype
from fluid_on_torch.layers.rnn.static_dynamic_rnn import StaticRNN
from fluid_on_torch.layers.sequence import sequence_mask
from fluid_on_torch.layers.tensor.creation import fill_constant_batch_size_like
from fluid_on_torch.layers.tensor.manipulation import transpose
from fluid_on_torch.layers.utils import (
    _children,
    _sequence_like,
    assert_same_structure,
    copy_mutable_vars,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)

__all__ = ["RNNCell", "birnn", "rnn"]


def _batched(shapes: Any) -> Any:
    """A nest of shapes as a nest of leaves. Each leaf is a function that gives its shape, with the batch's axis."""
    if not is_sequence(shapes):
        raise TypeError(f"RNNCell: a state's shape must be a list of ints, got {shapes!r}")
    if not isinstance(shapes, dict) and all(isinstance(size, int) for size in shapes):
        return lambda: list(shapes) if shapes[0] == -1 else [-1, *shapes]
    return _sequence_like(shapes, [_batched(child) for child in _children(shapes)])


class RNNCell:
    """One step of a recurrence. Override `call`, and `state_shape` if the states may start as zeros."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """The step's outputs, and new states that are nested as `states` is."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    def get_initial_states(
        self, batch_ref: Any, shape: Any = None, dtype: Any = "float32", init_value: float = 0, batch_dim_idx: int = 0
    ) -> Any:
        """States filled with `init_value`, with the batch size that `batch_ref` has on the axis `batch_dim_idx`."""
        reference = flatten(batch_ref)[0]
        check_variable_and_dtype(reference, "batch_ref", NUMBERS, "RNNCell")
        shapes = _batched(self.state_shape if shape is None else shape)
        try:
            dtypes = flatten(self.state_dtype if dtype is None else dtype)
        except NotImplementedError:
            dtypes = ["float32"]

        def filled(sizes: Callable[[], list[int]], kind: DTypeLike) -> Value:
            check_dtype(kind, "dtype", FLOATS, "RNNCell")
            return fill_constant_batch_size_like(reference, sizes(), kind, init_value, batch_dim_idx)

        return map_structure(filled, shapes, dtypes * len(flatten(shapes)) if len(dtypes) == 1 else dtypes)

    @property
    def state_shape(self) -> Any:
        """The states' shapes without the batch, nested as the states are."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape, or be given its initial states")

    @property
    def state_dtype(self) -> Any:
        """The states' dtype, or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_dtype")


def swap_batch_and_time(nest: Any) -> Any:
    """Every tensor with its first two axes exchanged."""
    return map_structure(lambda x: transpose(x, [1, 0, *range(2, len(x.shape))]), nest)


def blend(mask: Value, chosen: Value, other: Value) -> Value:
    """The rows of `chosen` where `mask` is 1, and of `other` where it is 0."""
    return emit("elementwise_mul", X=chosen, Y=mask, axis=0) - emit("elementwise_mul", X=other, Y=mask - 1, axis=0)


def running_mask(sequence_length: Value, inputs: Value, dtype: DTypeLike) -> Value:
    """[steps, batch]: 1 while a sequence of the time-major `inputs` lasts."""
    steps = inputs.shape[0] if mode.eager else emit("shape", Input=inputs, stop_gradient=True)[0]
    mask = transpose(sequence_mask(sequence_length, steps, dtype), [1, 0])
    mask.stop_gradient = True
    return mask


def scan(step: Callable[[Any, Any], tuple[Any, Any]], inputs: Any, states: Any, reverse: bool) -> tuple[Any, Any]:
    """The outputs of `step(slice, states)` along the first axis of `inputs`, stacked, and the last states."""

    def in_visiting_order(nest: Any) -> Any:
        return map_structure(lambda x: emit("reverse", X=x, axis=[0]), nest) if reverse else nest

    inputs = in_visiting_order(inputs)
    if mode.eager:
        collected = []
        for slices in zip(*(emit("unstack", X=x, num=x.shape[0], count=x.shape[0]) for x in flatten(inputs))):
            outputs, states = step(pack_sequence_as(inputs, slices), states)
            collected.append(outputs)
        return in_visiting_order(map_structure(lambda *items: emit("stack", X=list(items)), *collected)), states
    loop = StaticRNN()
    with loop.step():
        sliced, memories = map_structure(loop.step_input, inputs), map_structure(loop.memory, states)
        outputs, states = step(sliced, copy_mutable_vars(memories))
        assert_same_structure(memories, states, check_types=False)
        map_structure(loop.update_memory, memories, states)
        loop.output(*flatten([outputs, states]))
    outputs, states = pack_sequence_as([outputs, states], flatten(loop()))
    return in_visiting_order(outputs), map_structure(lambda x: x[-1], states)


def rnn(
    cell: Any,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Value | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run `cell` over `inputs` [batch, steps, ...], a tensor or a nest. Returns all the outputs, and the last states.

    Past its `sequence_length`, a sequence's states stay as they are; its outputs are still the cell's.

    Args:
        initial_states: The states before the first step. By default they are zeros.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
        is_reverse: Runs from each sequence's end to its start.
    """
    for x in flatten(inputs):
        check_variable_and_dtype(x, "inputs", FLOATS if is_sequence(inputs) else NUMBERS, "rnn")
    check_type(sequence_length, "sequence_length", (Value, type(None)), "rnn")
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1 if time_major else 0)
    for state in () if mode.eager else flatten(initial_states):
        check_variable_and_dtype(state, "initial_states", FLOATS, "rnn")
        state.stop_gradient = False  # Paddle does this to the caller's variables.
    inputs = inputs if time_major else swap_batch_and_time(inputs)
    masks = []
    if sequence_length is not None:
        masks = [running_mask(sequence_length, flatten(inputs)[0], flatten(initial_states)[0].dtype)]

    def step(sliced: Sequence[Any], states: Any) -> tuple[Any, Any]:
        outputs, following = getattr(cell, "call", cell)(sliced[0], copy_mutable_vars(states), **kwargs)
        if masks:
            following = map_structure(lambda old, new: blend(sliced[1], new, old), states, following)
        return outputs, following

    outputs, states = scan(step, [inputs, *masks], initial_states, is_reverse)
    return outputs if time_major else swap_batch_and_time(outputs), states


def birnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Value | None = None,
    time_major: bool = False,
    **kwargs: Any,
) -> tuple[Any, tuple[Any, Any]]:
    """`rnn` in both directions. The outputs are joined on their last axis, and the states come as a pair.

    Args:
        initial_states: The states before the first step. By default they are zeros.
        sequence_length: The length [batch] of each sequence. Steps past it are padding.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
    """
    (forward, forward_states), (backward, backward_states) = (
        rnn(cell, inputs, states, sequence_length, time_major, reverse, **kwargs)
        for cell, states, reverse in zip((cell_fw, cell_bw), initial_states or (None, None), (False, True))
    )
    outputs = map_structure(lambda *sides: emit("concat", X=list(sides), axis=-1), forward, backward)
    return outputs, (forward_states, backward_states)
