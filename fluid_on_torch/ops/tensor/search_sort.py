"""Ops that find positions: of extremes, of an order, of distinct or of nonzero elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.schema import Ints, Long, Meta, Shape, op, product
from fluid_on_torch.ops.tensor.creation import SOURCE
from fluid_on_torch.ops.utils.int_args import resized

_RANKED: dict[str, Any] = {"outputs": ("Out", "Indices"), "lod": {"Out": "X", "Indices": "X"}, "grad": ("X",)}


def _position_shape(X: Meta, axis: int, keepdims: bool, dtype: int, flatten: bool, zero_dim: bool) -> Meta:
    shape = (1,) * len(X.shape) * keepdims if flatten else resized(X.shape, axis, (1,) * keepdims)
    return Meta(shape or (() if zero_dim else (1,)), TORCH.get(dtype, torch.int64))


def _register_extreme(op_type: str, find: Callable[..., Tensor]) -> None:
    def kernel(
        X: Tensor, *, axis: Long, keepdims: bool = False, dtype: int = -1, flatten: bool = False, zero_dim: bool = True
    ) -> Tensor:
        """The first position of the extreme along an axis, or in the whole tensor. Paddle 2.3 turns `zero_dim` off."""
        out = find(X, None if flatten else axis, keepdims).to(TORCH.get(dtype, torch.int64))
        return out if zero_dim or out.ndim else out.reshape(1)

    kernel.__name__ = op_type
    op(op_type, shape=_position_shape, **SOURCE)(kernel)


_register_extreme("arg_max", torch.argmax)
_register_extreme("arg_min", torch.argmin)


def _with_indices(shape: Shape) -> dict[str, Shape | Meta]:
    return {"Out": shape, "Indices": Meta(shape, torch.int64)}


@op("argsort", shape=lambda X, axis: _with_indices(resized(X.shape, axis, X.shape[axis:][:1])), **_RANKED)
def argsort(X: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """X sorted along an axis, and where each element came from. Equal elements keep their order."""
    return X.sort(dim=axis, descending=descending, stable=True)


def _top_shapes(X: Meta, K: Meta | None, k: int, axis: int = -1) -> dict[str, Shape | Meta]:
    if k < 1 and not K:
        raise ValueError(f"k must be positive, got {k}")
    return _with_indices(resized(X.shape, axis, (-1 if K else k,)))


@op("top_k_v2", shape=_top_shapes, ignore=("sorted",), **_RANKED)
def top_k_v2(
    X: Tensor, K: Tensor | None = None, *, k: int = 1, axis: int = -1, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest elements along an axis, in order, and their positions."""
    k = k if K is None else int(K)
    if k == 1:  # Faster than topk, and it takes the first of equals, as Paddle does.
        return X.max(axis, keepdim=True) if largest else X.min(axis, keepdim=True)
    if k > X.shape[axis]:
        raise ValueError(f"k must not exceed the axis's size {X.shape[axis]}, got {k}")
    return X.topk(k, axis, largest)


_HEAP_RATIO = 64
"""torch.topk calls partial_sort on an axis that is this many times longer than k."""


@op("top_k", shape=lambda X, K, k: _top_shapes(X, K, k), **_RANKED)
def top_k(X: Tensor, K: Tensor | None = None, *, k: int = 1) -> tuple[Tensor, Tensor]:
    """The k largest elements along the last axis, in order, and their positions."""
    k = k if K is None else int(K)
    values, positions = top_k_v2(X, k=k)
    if not X.is_cpu or k == 1 or not X.numel() or _HEAP_RATIO * k <= X.shape[-1]:
        return values, positions
    # Which of equal elements are taken, and in what order, is decided by C++'s partial_sort, as in Paddle.
    scores, kept = X.detach(), values.detach()
    is_tied = (kept[..., 1:] == kept[..., :-1]).any(-1) | ((scores >= kept[..., -1:]).sum(-1) > k)
    if not is_tied.any():
        return values, positions
    least = -math.inf if X.is_floating_point() else torch.iinfo(X.dtype).min
    parts = scores[is_tied].split(max(1, 2**22 // (_HEAP_RATIO * k)))
    padded = (torch.nn.functional.pad(part, (0, _HEAP_RATIO * k - X.shape[-1]), value=least) for part in parts)
    positions = positions.clone()
    positions[is_tied] = torch.cat([part.topk(k).indices for part in padded])
    return X.gather(-1, positions), positions


def _kthvalue_shapes(X: Meta, axis: int, keepdim: bool, zero_dim: bool) -> dict[str, Shape | Meta]:
    return _with_indices(resized(X.shape, axis, (1,) * keepdim) or (() if zero_dim else (1,)))


@op("kthvalue", shape=_kthvalue_shapes, **_RANKED)
def kthvalue(
    X: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False, zero_dim: bool = False
) -> tuple[Tensor, Tensor]:
    """The k-th smallest element along an axis, and its position."""
    return X.kthvalue(k, axis, keepdim or (X.ndim == 1 and not zero_dim))


def _searchsorted_shape(Values: Meta, out_int32: bool) -> Meta:
    return Meta(Values.shape, torch.int32 if out_int32 else torch.int64)


@op("searchsorted", shape=_searchsorted_shape, **SOURCE)
def searchsorted(SortedSequence: Tensor, Values: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Where each value would go in the sorted last axis."""
    return torch.searchsorted(SortedSequence.contiguous(), Values.contiguous(), out_int32=out_int32, right=right)


@op("where_index", shape=lambda Condition: Meta((-1, len(Condition.shape)), torch.int64), **SOURCE)
def where_index(Condition: Tensor) -> Tensor:
    """The coordinates [count, rank] of the elements that are not zero."""
    return Condition.nonzero()


def _distinct(X: Tensor, axis: int | None, by_value: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct items; which of them each item is; where each first occurs; and how often."""
    values, inverse, counts = torch.unique(X, return_inverse=True, return_counts=True, dim=axis)
    inverse = inverse.reshape(-1)
    first = inverse.argsort(stable=True)[counts.cumsum(0) - counts]
    if by_value:
        return values, inverse, first, counts
    first, order = first.sort()
    return values[order], order.argsort()[inverse], first, counts[order]


def _unique_shapes(X: Meta, dtype: int, axis: Ints | None, *per_item: str) -> dict[str, Meta]:
    length = X.shape[axis[0]] if axis else product(X.shape)
    return {
        "Out": Meta(resized(X.shape, axis[0], (-1,)) if axis else (-1,), X.dtype),
        "Index": Meta((length,), TORCH[dtype]),
        **dict.fromkeys(per_item, Meta((-1,), TORCH[dtype])),
    }


@op(
    "unique",
    outputs=("Out", "Index", "Indices?", "Counts?"),
    shape=lambda X, dtype, axis: _unique_shapes(X, dtype, axis, "Indices", "Counts"),
    ignore=("return_index", "return_inverse", "return_counts"),
    **SOURCE,
)
def unique(
    X: Tensor, *, dtype: int = 3, axis: Ints | None = None, is_sorted: bool | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct elements, in order of appearance; which each element is; where each first occurs; and how often.

    With `is_sorted` they are in order of value, and may be whole slices along an axis.
    """
    values, *found = _distinct(X, axis[0] if axis and is_sorted else None, bool(is_sorted))
    inverse, first, counts = (tensor.to(TORCH[dtype]) for tensor in found)
    return values, inverse, first, counts


@op(
    "unique_with_counts",
    outputs=("Out", "Index", "Count"),
    shape=lambda X, dtype: _unique_shapes(X, dtype, None, "Count"),
    **SOURCE,
)
def unique_with_counts(X: Tensor, *, dtype: int) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct elements, in order of appearance; which each element is; and how often each occurs."""
    values, inverse, _, counts = unique(X, dtype=dtype)
    return values, inverse, counts


@op(
    "unique_consecutive",
    outputs=("Out", "Index?", "Counts?"),
    shape=lambda X, dtype, axis: _unique_shapes(X, dtype, axis, "Counts"),
    ignore=("return_inverse", "return_counts"),
    **SOURCE,
)
def unique_consecutive(X: Tensor, *, dtype: int = 3, axis: Ints = ()) -> tuple[Tensor, Tensor, Tensor]:
    """One of each run of equal elements, or slices along an axis; the run that each is in; and the runs' lengths."""
    values, inverse, counts = torch.unique_consecutive(X, True, True, axis[0] if axis else None)
    return values, inverse.reshape(-1).to(TORCH[dtype]), counts.to(TORCH[dtype])
