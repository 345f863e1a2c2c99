"""Functions that rearrange, repeat, join or cut tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.tensor import fluid_functions
from fluid_on_torch.framework.tensor.operands import integer_operands
from fluid_on_torch.framework.tensor.v2_operands import Axes, as_list, axis_in, sizes_of
from fluid_on_torch.framework.value import Value

__all__ = [
    "broadcast_tensors", "broadcast_to", "chunk", "concat", "expand", "expand_as", "flatten", "flip", "moveaxis",
    "rank", "repeat_interleave", "reshape", "roll", "shape", "split", "squeeze", "stack", "t", "tile", "transpose",
    "tril", "triu", "unbind", "unsqueeze", "unstack",
]  # fmt: skip

rank, shape, stack, t, transpose = (
    fluid_functions.rank,
    fluid_functions.shape,
    fluid_functions.stack,
    fluid_functions.t,
    fluid_functions.transpose,
)
unbind, unstack = fluid_functions.unbind, fluid_functions.unstack


def reshape(x: Value, shape: Any, name: str | None = None) -> Value:
    """`x` in another shape, where 0 keeps the size of the same axis and one -1 takes what is left."""
    return fluid_functions.reshape(x, shape, name=name)


def flatten(x: Value, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Value:
    """`x` with the axes from `start_axis` to `stop_axis`, both included, made one."""
    start, stop = axis_in(x, start_axis, "flatten"), axis_in(x, stop_axis, "flatten")
    if start > stop:
        raise ValueError(f"flatten: start_axis must not come after stop_axis, got {start_axis} and {stop_axis}")
    return emit("flatten_contiguous_range", layer="flatten", name=name, X=x, start_axis=start, stop_axis=stop)


def squeeze(x: Value, axis: Axes = None, name: str | None = None) -> Value:
    """`x` less those of these axes, by default of all, that have size 1."""
    axes = [index for index in as_list(axis) if x.shape and x.shape[axis_in(x, index, "squeeze")] in (1, -1)]
    if as_list(axis) and not axes:
        return emit("reshape2", X=x, shape=x.shape) if mode.eager else emit("assign", X=x)
    return fluid_functions.squeeze(x, axes, name)


def unsqueeze(x: Value, axis: Any, name: str | None = None) -> Value:
    """`x` with an axis of size 1 put in at each of `axis`, one after the other."""
    return fluid_functions.unsqueeze(x, axis, name)


def moveaxis(x: Value, source: Axes, destination: Axes, name: str | None = None) -> Value:
    """`x` with some axes moved, and the others in their order."""
    sources, targets = ([axis_in(x, axis, "moveaxis") for axis in as_list(axes)] for axes in (source, destination))
    order = [axis for axis in range(len(x.shape)) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return transpose(x, order, name)


def concat(x: Sequence[Value], axis: Any = 0, name: str | None = None) -> Value:
    """Tensors end to end along an axis."""
    return fluid_functions.concat(x, axis, name)


def split(x: Value, num_or_sections: Any, axis: Any = 0, name: str | None = None) -> list[Value]:
    """`x` cut into a number of equal parts, or by a list of sizes, of which one may be -1."""
    return fluid_functions.split(x, num_or_sections, axis, name)


def chunk(x: Value, chunks: int, axis: Any = 0, name: str | None = None) -> list[Value]:
    """`x` cut into equal parts."""
    return fluid_functions.split(x, chunks, axis, name)


def expand(x: Value, shape: Any, name: str | None = None) -> Value:
    """`x` broadcast to `shape`, where -1 keeps a size."""
    sizes = integer_operands(shape, "shape", "Shape", "expand_shapes_tensor", unknown=-1 if mode.eager else -2)
    return emit("expand_v2", layer="expand", name=name, X=x, **sizes)


broadcast_to = expand


def expand_as(x: Value, y: Value, name: str | None = None) -> Value:
    """`x` broadcast to the shape of `y`."""
    return expand(x, sizes_of(y), name)


def broadcast_tensors(input: Sequence[Value], name: str | None = None) -> list[Value]:
    """The tensors, each broadcast to the shape that they have together."""
    return emit("broadcast_tensors", name=name, count=len(input), X=list(input))


def tile(x: Value, repeat_times: Any, name: str | None = None) -> Value:
    """`x` repeated along its last axes."""
    counts = integer_operands(repeat_times, "repeat_times", "RepeatTimes", "repeat_times_tensor")
    return emit("tile", name=name, X=x, **counts)


def repeat_interleave(x: Value, repeats: Any, axis: int | None = None, name: str | None = None) -> Value:
    """Each slice along an axis, or for None each element, `repeats` times over."""
    counts = {"RepeatsTensor": repeats, "Repeats": 0} if isinstance(repeats, Value) else {"Repeats": repeats}
    return emit("repeat_interleave", name=name, X=flatten(x) if axis is None else x, dim=axis or 0, **counts)


def flip(x: Value, axis: Axes, name: str | None = None) -> Value:
    """`x` backwards along one axis or several."""
    return emit("flip", name=name, X=x, axis=as_list(axis))


def roll(x: Value, shifts: Any, axis: Axes = None, name: str | None = None) -> Value:
    """`x` shifted in a circle along `axis`; with none, as if it were flat."""
    amounts = {"ShiftsTensor": shifts} if isinstance(shifts, Value) else {"shifts": as_list(shifts)}
    return emit("roll", name=name, X=x, axis=as_list(axis), **amounts)


def tril(x: Value, diagonal: int = 0, name: str | None = None) -> Value:
    """Each matrix with zeros above a diagonal."""
    return fluid_functions.tril(x, diagonal, name)


def triu(x: Value, diagonal: int = 0, name: str | None = None) -> Value:
    """Each matrix with zeros below a diagonal."""
    return fluid_functions.triu(x, diagonal, name)
