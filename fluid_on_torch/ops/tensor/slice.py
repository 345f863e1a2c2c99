"""Ops that read or replace a window of a tensor, or reorder it along its axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.ops.schema import Floats, Ints, Longs, Meta, Shape, TensorArray, axis_of, like, op, rows
from fluid_on_torch.ops.schema.attributes import Doubles
from fluid_on_torch.ops.utils.int_args import declared_integers, given_integers

_ALL = slice(None)
_UNLESS_ROWS_ARE_CUT = rows("Input")._replace(unless=lambda attrs: 0 in attrs["axes"])


def ascending(window: slice, size: int) -> slice:
    """The elements of a slice with a negative step, in ascending order, since torch takes no other."""
    positions = range(size)[window][::-1]
    return slice(positions.start, positions.stop, positions.step) if positions else slice(0, 0)


def _windows(axes: Ints, starts: Ints, ends: Ints, steps: Ints) -> dict[int, slice]:
    if not len(axes) == len(starts) == len(ends) == len(steps) or 0 in steps:
        raise ValueError(
            f"each of the axes {list(axes)} needs a start, an end and a step that is not 0, "
            f"got {list(starts)}, {list(ends)} and {list(steps)}"
        )
    # Going backwards, the end -1 lies before the first element, and is not the last one.
    return {
        axis: slice(start, None if step < 0 and end == -1 else end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps)
    }


def _cut(X: Any, windows: Mapping[int, slice], dropped: Ints, zero_dim: bool) -> Any:
    if isinstance(X, TensorArray):
        return X[windows[0].start].data if dropped else TensorArray(X[windows[0]])
    index: list[Any] = [_ALL] * X.ndim
    for axis, window in windows.items():
        if axis in dropped:
            window = window.start
        elif window.step < 0:
            X, window = X.flip(axis), mirrored(window, X.shape[axis])
        index[axis] = window
    out = X[tuple(index)]
    return out if zero_dim or len(dropped) < len(index) else out.reshape(1)


def mirrored(window: slice, size: int) -> slice:
    """The slice that gives the same elements as `window`, from the reversed axis."""
    start, stop, step = window.indices(size)
    return slice(size - 1 - start, size - 1 - stop, -step)


def _cut_shape(X: Meta, windows: Mapping[int, slice], unknown: Ints, dropped: Ints, zero_dim: bool) -> Meta:
    if X.kind == VarType.LOD_TENSOR_ARRAY:
        return X._replace(kind=VarType.LOD_TENSOR if dropped else X.kind)
    shape = list(X.shape)
    for axis, window in windows.items():
        size = shape[axis_of(axis, len(shape))]
        shape[axis] = -1 if size < 0 or axis in unknown else len(range(size)[window])
    lost = {axis % len(shape) for axis in dropped}
    return Meta(tuple(size for axis, size in enumerate(shape) if axis not in lost) or (() if zero_dim else (1,)))


def _declared_windows(
    axes: Ints, infer_flags: Ints, *bounds: tuple[Ints, Meta | None, list[Meta] | None]
) -> tuple[dict[int, slice], list[int]]:
    """The windows as far as they are known, and the axes where a tensor decides. `bounds` are starts, ends, steps."""
    unknown = [axis for axis, flag in zip(axes, infer_flags) if flag == -1]
    if any(whole or (items and not unknown) for _, whole, items in bounds):
        unknown = list(axes)
    known = [(-1,) * len(axes) if whole else declared_integers(given, None, items) for given, whole, items in bounds]
    return _windows(axes, *known), unknown


def _slice_shape(
    Input: Meta,
    StartsTensor: Meta | None,
    EndsTensor: Meta | None,
    StartsTensorList: list[Meta] | None,
    EndsTensorList: list[Meta] | None,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    infer_flags: Ints,
    decrease_axis: Ints,
    zero_dim: bool,
) -> Meta:
    bounds = (starts, StartsTensor, StartsTensorList), (ends, EndsTensor, EndsTensorList), ([1] * len(axes), None, None)
    return _cut_shape(Input, *_declared_windows(axes, infer_flags, *bounds), decrease_axis, zero_dim)


@op("slice", view_of=("Input",), shape=_slice_shape, lod=_UNLESS_ROWS_ARE_CUT, grad=("Input",))
def slice_(
    Input: Tensor,
    StartsTensor: Tensor | None = None,
    EndsTensor: Tensor | None = None,
    StartsTensorList: list[Tensor] | None = None,
    EndsTensorList: list[Tensor] | None = None,
    *,
    axes: Ints,
    starts: Ints = (),
    ends: Ints = (),
    infer_flags: Ints = (),
    decrease_axis: Ints = (),
    zero_dim: bool = False,
) -> Tensor:
    """Input[start:end] along each of `axes`, or Input[start] along those in `decrease_axis`.

    `infer_flags` only tells the shape rule which bounds come from tensors.
    """
    starts, ends = (
        given_integers(starts, StartsTensor, StartsTensorList),
        given_integers(ends, EndsTensor, EndsTensorList),
    )
    return _cut(Input, _windows(axes, starts, ends, [1] * len(axes)), decrease_axis, zero_dim)


def _strided_slice_shape(
    Input: Meta,
    StartsTensor: Meta | None,
    EndsTensor: Meta | None,
    StridesTensor: Meta | None,
    StartsTensorList: list[Meta] | None,
    EndsTensorList: list[Meta] | None,
    StridesTensorList: list[Meta] | None,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    strides: Ints,
    infer_flags: Ints,
    decrease_axis: Ints,
    zero_dim: bool,
) -> Meta:
    bounds = (starts, StartsTensor, StartsTensorList), (ends, EndsTensor, EndsTensorList)
    windows, unknown = _declared_windows(axes, infer_flags, *bounds, (strides, StridesTensor, StridesTensorList))
    return _cut_shape(Input, windows, unknown, decrease_axis, zero_dim)


@op("strided_slice", view_of=("Input",), shape=_strided_slice_shape, lod=rows("Input"), grad=("Input",))
def strided_slice(
    Input: Tensor,
    StartsTensor: Tensor | None = None,
    EndsTensor: Tensor | None = None,
    StridesTensor: Tensor | None = None,
    StartsTensorList: list[Tensor] | None = None,
    EndsTensorList: list[Tensor] | None = None,
    StridesTensorList: list[Tensor] | None = None,
    *,
    axes: Ints,
    starts: Ints = (),
    ends: Ints = (),
    strides: Ints = (),
    infer_flags: Ints = (),
    decrease_axis: Ints = (),
    zero_dim: bool = False,
) -> Tensor:
    """`slice`, with a step along each axis, which may be negative."""
    starts, ends = (
        given_integers(starts, StartsTensor, StartsTensorList),
        given_integers(ends, EndsTensor, EndsTensorList),
    )
    windows = _windows(axes, starts, ends, given_integers(strides, StridesTensor, StridesTensorList))
    if any(window.step < -1 for window in windows.values()):
        departures.meet("strided_slice_backwards")
    return _cut(Input, windows, decrease_axis, zero_dim)


def fitted(value: Tensor, shape: Sequence[int]) -> Tensor:
    """`value` broadcast to `shape`, as the right side of an assignment is: it may have more axes of size 1."""
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0]
    return value.expand(shape)


@op("set_value", shape=like("Input"), grad=("Input", "ValueTensor"), ignore=("dtype",))
def set_value(
    Input: Tensor,
    ValueTensor: Tensor | None = None,
    StartsTensorList: list[Tensor] | None = None,
    EndsTensorList: list[Tensor] | None = None,
    StepsTensorList: list[Tensor] | None = None,
    *,
    axes: Longs,
    starts: Longs = (),
    ends: Longs = (),
    steps: Longs = (),
    decrease_axes: Longs = (),
    none_axes: Longs = (),
    shape: Longs = (),
    values: Doubles | None = None,
    bool_values: Ints = (),
    fp32_values: Floats = (),
    fp64_values: Doubles = (),
    int32_values: Ints = (),
    int64_values: Longs = (),
) -> Tensor:
    """Input with a strided window replaced by ValueTensor, or else by the listed values of this `shape`.

    The value is broadcast to the window less its `decrease_axes`, and with a new axis before each of `none_axes`.
    """
    if ValueTensor is None:
        listed = max(values or (), bool_values, fp32_values, fp64_values, int32_values, int64_values, key=len)
        ValueTensor = Input.new_tensor(listed).reshape(shape)
    bounds = (starts, StartsTensorList), (ends, EndsTensorList), (steps, StepsTensorList)
    index, backwards = [_ALL] * Input.ndim, []
    for axis, start, end, step in zip(axes, *(given_integers(given, None, items) for given, items in bounds)):
        window = slice(start, end, step)
        if axis in decrease_axes:
            window = slice(position := range(Input.shape[axis])[start], position + 1)
        elif step < 0:
            window = ascending(window, Input.shape[axis])
            backwards.append(axis)
        index[axis] = window
    out = Input.clone()
    target, seen = out[tuple(index)], []
    for axis, size in enumerate(target.shape):
        seen += [1] * list(none_axes).count(axis) + ([] if axis in decrease_axes else [size])
    seen += [1] * sum(axis >= target.ndim for axis in none_axes)
    target.copy_(fitted(ValueTensor, seen).reshape(target.shape).flip(backwards))
    return out


def _cropped(X: Tensor, shape: Sequence[int], offsets: Sequence[int]) -> Tensor:
    offsets = offsets or [0] * X.ndim
    if len(shape) != X.ndim or len(offsets) != X.ndim or min(offsets) < 0:
        raise ValueError(
            f"each axis of X {list(X.shape)} needs a size and an offset from 0, got {list(shape)} and {list(offsets)}"
        )
    for axis, (size, offset) in enumerate(zip(shape, offsets)):
        X = X.narrow(axis, offset, X.shape[axis] - offset if size == -1 else size)
    return X


@op(
    "crop",
    view_of=("X",),
    shape=lambda Y, shape: Y.shape if Y else shape,
    lod=None,
    grad=("X",),
    grad_reads=("X", "Offsets"),
)
def crop(
    X: Tensor, Y: Tensor | None = None, Offsets: Tensor | None = None, *, offsets: Ints = (), shape: Ints = ()
) -> Tensor:
    """The window of X at `offsets` that has the shape of Y, or else `shape`."""
    return _cropped(X, shape if Y is None else Y.shape, given_integers(offsets, Offsets))


def _crop_tensor_shape(
    X: Meta, Shape: Meta | None, Offsets: Meta | None, ShapeTensor: list[Meta] | None, offsets: Ints, shape: Ints
) -> Shape:
    if (Shape and not ShapeTensor) or len(shape) != len(X.shape):
        return (-1,) * len(X.shape)
    offsets = (-1,) * len(X.shape) if Offsets or not offsets else offsets
    return tuple(
        size if size > 0 else full - offset if size == -1 and min(full, offset) >= 0 else -1
        for size, offset, full in zip(shape, offsets, X.shape)
    )


@op(
    "crop_tensor",
    view_of=("X",),
    shape=_crop_tensor_shape,
    lod=None,
    grad=("X",),
    grad_reads=("X", "Offsets", "OffsetsTensor"),
)
def crop_tensor(
    X: Tensor,
    Shape: Tensor | None = None,
    Offsets: Tensor | None = None,
    ShapeTensor: list[Tensor] | None = None,
    OffsetsTensor: list[Tensor] | None = None,
    *,
    offsets: Ints = (),
    shape: Ints = (),
) -> Tensor:
    """The window of X at `offsets` that has this shape, in which -1 reaches the end of an axis."""
    return _cropped(X, given_integers(shape, Shape, ShapeTensor), given_integers(offsets, Offsets, OffsetsTensor))


@op("reverse", view_of=("X",), shape=like("X"), lod=None, grad_reads=())
def reverse(X: Tensor, *, axis: Ints) -> Tensor:
    """X backwards along these axes."""
    return TensorArray(X[::-1]) if isinstance(X, TensorArray) else X.flip(list(axis))


@op("flip", shape=like("X"), grad_reads=())
def flip(X: Tensor, *, dims: Ints = (), axis: Ints | None = None) -> Tensor:
    """X backwards along `dims`, which Paddle 2 calls `axis`."""
    return X.flip(list(axis or dims))


@op("roll", shape=like("X"), grad=("X",))
def roll(
    X: Tensor, ShiftsTensor: Tensor | None = None, *, shifts: Longs = (), dims: Longs = (), axis: Longs | None = None
) -> Tensor:
    """X shifted in a circle along `dims`, which Paddle 2 calls `axis`; with none, as if it were flat."""
    return X.roll(list(given_integers(shifts, ShiftsTensor)), list(axis or dims))


@op("tril_triu", shape=like("X"), grad_reads=())
def tril_triu(X: Tensor, *, diagonal: int = 0, lower: bool = False) -> Tensor:
    """Each matrix with zeros above a diagonal, if `lower`, or else below it."""
    return torch.tril(X, diagonal) if lower else torch.triu(X, diagonal)


def _diagonal_shape(Input: Meta, offset: int, axis1: int, axis2: int) -> Shape:
    first, second = axis_of(axis1, len(Input.shape)), axis_of(axis2, len(Input.shape))
    height, width = Input.shape[first], Input.shape[second]
    length = -1 if min(height, width) < 0 else max(min(height + min(offset, 0), width - max(offset, 0)), 0)
    return (*(size for axis, size in enumerate(Input.shape) if axis not in (first, second)), length)


@op("diagonal", view_of=("Input",), shape=_diagonal_shape, lod=None)
def diagonal(Input: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of two axes, as the last axis."""
    return Input.diagonal(offset, axis1, axis2)
