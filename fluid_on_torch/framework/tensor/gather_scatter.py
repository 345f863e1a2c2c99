"""Functions that read or write a tensor by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor import fluid_functions
from fluid_on_torch.framework.tensor.manipulation import broadcast_tensors, expand
from fluid_on_torch.framework.tensor.v2_operands import axis_in, converted, operand, sizes_of
from fluid_on_torch.framework.value import Value

__all__ = [
    "gather", "gather_nd", "index_add", "index_sample", "index_select", "masked_fill", "masked_select", "nonzero",
    "put_along_axis", "scatter", "scatter_nd", "scatter_nd_add", "slice", "strided_slice", "take_along_axis", "where",
]  # fmt: skip

index_sample, scatter_nd, slice = fluid_functions.index_sample, fluid_functions.scatter_nd, fluid_functions.slice


def strided_slice(
    x: Value, axes: Sequence[int], starts: Any, ends: Any, strides: Any, name: str | None = None
) -> Value:
    """`slice` with steps."""
    return fluid_functions.strided_slice(x, axes, starts, ends, strides)


def gather(x: Value, index: Value, axis: Any = None, name: str | None = None) -> Value:
    """The slices `index` along an axis, by default the first."""
    along = {"Axis": axis} if isinstance(axis, Value) else {"axis": axis or 0}
    return emit("gather", name=name, X=x, Index=index, overwrite=False, **along)


def gather_nd(x: Value, index: Value, name: str | None = None) -> Value:
    """The slices at the coordinates that the last axis of `index` holds."""
    return fluid_functions.gather_nd(x, index, name)


def index_select(x: Value, index: Value, axis: int = 0, name: str | None = None) -> Value:
    """The slices `index` along an axis."""
    return emit("index_select", name=name, X=x, Index=index, dim=axis)


def index_add(x: Value, index: Value, axis: int, value: Value, name: str | None = None) -> Value:
    """`x` with `value` added to its slices `index` along an axis."""
    return emit("index_add", name=name, X=x, Index=index, AddValue=value, axis=axis)


def scatter(x: Value, index: Value, updates: Value, overwrite: bool = True, name: str | None = None) -> Value:
    """`x` with its rows `index` replaced: by the last update of each, or without `overwrite` by their sum."""
    return emit("scatter", name=name, X=x, Ids=index, Updates=updates, overwrite=overwrite, clear_gradient=True)


def scatter_nd_add(x: Value, index: Value, updates: Value, name: str | None = None) -> Value:
    """`x` with `updates` added at the coordinates that the last axis of `index` holds."""
    return fluid_functions.scatter_nd_add(x, index, updates, name)


def _spread(indices: Value, over: Value, axis: int) -> Value:
    """`indices`, with its axes of size 1 as long as those of `over`, apart from `axis`."""
    sizes = [size if own == 1 and n != axis else -1 for n, (own, size) in enumerate(zip(indices.shape, sizes_of(over)))]
    return expand(indices, sizes)


def take_along_axis(arr: Value, indices: Value, axis: int, broadcast: bool = True) -> Value:
    """The elements whose positions along `axis` are `indices`."""
    axis = axis_in(arr, axis, "take_along_axis")
    return emit("take_along_axis", Input=arr, Index=_spread(indices, arr, axis) if broadcast else indices, Axis=axis)


def put_along_axis(
    arr: Value,
    indices: Value,
    values: Any,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Value:
    """`arr` with `values` put, added or multiplied in at the positions `indices` along `axis`."""
    axis = axis_in(arr, axis, "put_along_axis")
    indices = _spread(indices, arr, axis) if broadcast else indices
    if broadcast or not isinstance(values, Value):
        values = expand(operand(values, arr), sizes_of(indices))
    slots: dict[str, Any] = {"Input": arr, "Index": indices, "Value": values}
    return emit("put_along_axis", Axis=axis, Reduce=reduce, Include_self=include_self, **slots)


def masked_select(x: Value, mask: Value, name: str | None = None) -> Value:
    """The elements where `mask` is true, as a vector."""
    return emit("masked_select", name=name, X=x, Mask=mask)


def masked_fill(x: Value, mask: Value, value: Any, name: str | None = None) -> Value:
    """`x` with `value` where `mask` is true."""
    return where(converted(mask, "bool"), operand(value, x), x, name)


def nonzero(x: Value, as_tuple: bool = False) -> Any:
    """The coordinates [count, rank] of the elements that are not zero; or a column [count, 1] for each axis."""
    return fluid_functions.nonzero(x, as_tuple)


def where(condition: Value, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where `condition` holds and `y` elsewhere, with broadcasting. With neither, it is `nonzero` as a tuple."""
    if x is None and y is None:
        return nonzero(condition, True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    if not isinstance(x, Value):
        x = operand(x, y) if isinstance(y, Value) else fluid_functions.fill_constant([1], np.asarray(x).dtype, x)
    y = operand(y, x)
    if not list(condition.shape) == list(x.shape) == list(y.shape):
        flags, x, y = broadcast_tensors([condition.astype(x.dtype), x, y])  # The op wants one dtype.
        condition = flags.astype("bool")
    return emit("where", name=name, Condition=condition, X=x, Y=y)
