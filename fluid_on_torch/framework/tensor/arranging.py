"""The rarer ways to pick, place and rearrange elements: diagonals, windows, rotations and flat positions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, VarType, torch_dtype, var_type
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor.fluid_functions import assign, fill_constant
from fluid_on_torch.framework.tensor.gather_scatter import index_add, index_select, where
from fluid_on_torch.framework.tensor.linalg import diag
from fluid_on_torch.framework.tensor.manipulation import flatten, flip, reshape, split, transpose, unsqueeze
from fluid_on_torch.framework.tensor.math import clip
from fluid_on_torch.framework.tensor.search_sort import searchsorted
from fluid_on_torch.framework.tensor.v2_operands import Axes, apply, as_list, axis_in, converted, operand, sizes_of
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.schema import broadcast

__all__ = [
    "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shape", "bucketize", "combinations",
    "diag_embed", "diagflat", "diagonal_scatter", "fill_diagonal", "fill_diagonal_tensor", "index_fill", "index_put",
    "multiplex", "reverse", "rot90", "select_scatter", "shard_index", "take", "unflatten", "unfold",
    "unique_consecutive", "view",
    "view_as", "vsplit",
]  # fmt: skip


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """The shape that two shapes broadcast to."""
    return list(broadcast(x_shape, y_shape))


def reverse(x: Value, axis: Axes, name: str | None = None) -> Value:
    """`flip`."""
    return flip(x, axis, name)


def rot90(x: Value, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None) -> Value:
    """`x` turned by `k` right angles, from the first of two axes towards the second."""
    plane = [axis_in(x, axis, "rot90") for axis in axes]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise ValueError(f"rot90 needs two different axes, got {list(axes)}")
    if k % 2 == 0:
        return flip(x, plane, name) if k % 4 else x
    swapped = [sum(plane) - axis if axis in plane else axis for axis in range(x.ndim)]
    return transpose(flip(x, plane[k % 4 == 1]), swapped, name)


def _at_least(rank: int, inputs: Sequence[Any]) -> Any:
    results = []
    for given in inputs:
        x = given if isinstance(given, Value) else reshape(assign(_as_array(given)), list(np.shape(given)))
        added = [axis for axis in range(rank) if x.ndim < rank and axis not in ((), (1,), (0, 1))[x.ndim]]
        added = added if rank > 1 or not x.ndim else []
        results.append(unsqueeze(x, added) if added else x)
    return results[0] if len(results) == 1 else results


def _as_array(data: Any) -> np.ndarray:
    array = np.array(data, ndmin=1)
    return array.astype("float32") if array.dtype.kind == "f" and not isinstance(data, np.ndarray) else array


def atleast_1d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with one axis at least."""
    return _at_least(1, inputs)


def atleast_2d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with two axes at least. A vector becomes a row."""
    return _at_least(2, inputs)


def atleast_3d(*inputs: Any, name: str | None = None) -> Any:
    """Each input with three axes at least. A vector [n] becomes [1, n, 1], and a matrix gets a last axis."""
    return _at_least(3, inputs)


def unflatten(x: Value, axis: int, shape: Any, name: str | None = None) -> Value:
    """`x` with one axis cut into several."""
    axis, sizes = axis_in(x, axis, "unflatten"), sizes_of(x)
    parts = [shape[index : index + 1] for index in range(shape.shape[0])] if isinstance(shape, Value) else list(shape)
    return reshape(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]], name)


def view(x: Value, shape_or_dtype: Any, name: str | None = None) -> Value:
    """The memory of an eager tensor in another shape, or read as another dtype."""
    if isinstance(shape_or_dtype, (list, tuple)):
        return reshape(x, shape_or_dtype, name)
    x._reserve()
    return x._view(x._value().view(torch_dtype(shape_or_dtype)))


def view_as(x: Value, other: Value, name: str | None = None) -> Value:
    """`x` in the shape of `other`."""
    return reshape(x, sizes_of(other), name)


def vsplit(x: Value, num_or_sections: Any, name: str | None = None) -> list[Value]:
    """`split` along the first of several axes."""
    if x.ndim < 2:
        raise ValueError(f"vsplit needs two axes at least, got the shape {list(x.shape)}")
    return split(x, num_or_sections, 0, name)


def unfold(x: Value, axis: int, size: int, step: int, name: str | None = None) -> Value:
    """The windows of `size` along an axis, as a new last axis."""
    return emit("tensor_unfold", name=name, input=x, axis=axis, size=size, step=step)


def as_strided(
    x: Value, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: str | None = None
) -> Value:
    """The elements at these strides, from `offset` bytes into the flat tensor."""
    return emit("as_strided", name=name, input=x, dims=shape, stride=stride, offset=offset)


def diagflat(x: Value, offset: int = 0, name: str | None = None) -> Value:
    """The matrix that has the elements of `x` on a diagonal."""
    return diag(flatten(x), offset, name=name)


def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    """Lay the last axis along a diagonal of the new axes `dim1` and `dim2`."""
    values = input if isinstance(input, Value) else assign(_as_array(input))
    return emit("diag_embed", Input=values, offset=offset, dim1=dim1, dim2=dim2)


def fill_diagonal(x: Value, value: float, offset: int = 0, wrap: bool = False, name: str | None = None) -> Value:
    """`x` with `value` on a diagonal. With `wrap` the diagonal of a tall matrix starts again."""
    return emit("fill_diagonal", name=name, X=x, value=float(value), offset=offset, wrap=wrap)


def fill_diagonal_tensor(
    x: Value, y: Value, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Value:
    """`x` with `y` in the place of a diagonal of two axes. No gradient reaches `y`."""
    return emit("fill_diagonal_tensor", name=name, X=x, Y=y, offset=offset, dim1=dim1, dim2=dim2)


def diagonal_scatter(
    x: Value, y: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Value:
    """`fill_diagonal_tensor`."""
    return fill_diagonal_tensor(x, y, offset, axis1, axis2, name)


def _marked(x: Value, axis: int, index: Value) -> Value:
    """A mask that broadcasts over `x`, and is true at the slices `index` along an axis."""
    counts = fill_constant([sizes_of(x)[axis]], "float32", 0)
    counts = index_add(counts, index, 0, fill_constant(sizes_of(index), "float32", 1))
    return reshape(counts > 0, [-1] + [1] * (x.ndim - axis - 1))


def index_fill(x: Value, index: Value, axis: int, value: Any, name: str | None = None) -> Value:
    """`x` with `value` in its slices `index` along an axis."""
    return where(_marked(x, axis_in(x, axis, "index_fill"), index), converted(operand(value, x), x.dtype), x, name)


def select_scatter(x: Value, values: Value, axis: int, index: int, name: str | None = None) -> Value:
    """`x` with `values` in the place of one slice along an axis."""
    axis = axis_in(x, axis, "select_scatter")
    mask = _marked(x, axis, fill_constant([1], "int64", index + x.shape[axis] * (index < 0)))
    return where(mask, unsqueeze(converted(values, x.dtype), axis), x, name)


def index_put(
    x: Value, indices: Sequence[Value], value: Value, accumulate: bool = False, name: str | None = None
) -> Value:
    """`x` after `x[indices] = value`, or with `accumulate` after `+=`."""
    return emit("index_put", name=name, x=x, indices=list(indices), value=value, accumulate=accumulate)


def take(x: Value, index: Value, mode: str = "raise", name: str | None = None) -> Value:
    """The elements at positions of the flat tensor. One outside it is an error, wraps around or is clipped."""
    check_choice("take", "mode", mode, ("raise", "wrap", "clip"))
    if index.dtype not in (VarType.INT32, VarType.INT64):
        raise TypeError(f"take: index must be int32 or int64, got {index.dtype}")
    flat, places = flatten(x), flatten(index)
    count = converted(operand(sizes_of(flat)[0], places), places.dtype)
    if mode == "wrap":
        places = apply("elementwise_mod", X=places, Y=count)
    else:
        places = clip(places, 0, count - 1) if mode == "clip" else where(places < 0, places + count, places)
    return reshape(index_select(flat, places), sizes_of(index), name)


def combinations(x: Value, r: int = 2, with_replacement: bool = False, name: str | None = None) -> Value:
    """Every choice of `r` elements of a vector, as rows."""
    if x.ndim != 1 or x.shape[0] < 0 or r < 0:
        raise ValueError(f"combinations takes a vector of known length and r >= 0, got {list(x.shape)} and {r}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.array(list(choose(range(x.shape[0]), r)), "int64")
    if not places.size:
        return fill_constant([0, r] if r else [0], x.dtype, 0)
    return take(x, assign(places), name=name)


def bucketize(
    x: Value, sorted_sequence: Value, out_int32: bool = False, right: bool = False, name: str | None = None
) -> Value:
    """`searchsorted` in one vector, with the arguments swapped."""
    return searchsorted(sorted_sequence, x, out_int32, right, name)


def unique_consecutive(
    x: Value,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """One of each run of equal elements or slices. If asked: which run each is in, and the runs' lengths."""
    slots = ("Out", *["Index"] * return_inverse, *["Counts"] * return_counts)
    attrs: dict[str, Any] = {"return_inverse": return_inverse, "return_counts": return_counts, "axis": as_list(axis)}
    outputs = slots if len(slots) > 1 else "Out"
    return emit("unique_consecutive", name=name, outputs=outputs, X=x, dtype=var_type(dtype), **attrs)


def multiplex(inputs: Sequence[Value], index: Value, name: str | None = None) -> Value:
    """Row i is row i of `inputs[index[i]]`, for an index of shape [batch, 1]."""
    return emit("multiplex", name=name, X=list(inputs), Ids=index)


def shard_index(input: Value, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    """Cut [0, index_num) into `nshards` ranges: each index's offset in range `shard_id`, or else `ignore_value`."""
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_index: shard_id must lie in [0, {nshards}), got {shard_id}")
    attrs: dict[str, Any] = {"nshards": nshards, "shard_id": shard_id, "ignore_value": ignore_value}
    return emit("shard_index", X=input, index_num=index_num, **attrs)
