"""Ops that read or write a tensor at the positions that another one holds."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.core.transfers import as_uploaded
from fluid_on_torch.ops.schema import Meta, Shape, agree, broadcast, like, op, rows
from fluid_on_torch.ops.tensor.slice import fitted
from fluid_on_torch.ops.utils.id_checks import first_outside, needs_check
from fluid_on_torch.ops.utils.int_args import resized
from fluid_on_torch.ops.utils.segments import check_range


def _as_vector(index: Tensor) -> Tensor:
    if index.is_floating_point() or index.ndim > 2 or (index.ndim == 2 and index.shape[1] != 1):
        raise ValueError(f"the index must hold integers, in the shape [n] or [n, 1], got {list(index.shape)}")
    return index.reshape(-1)


def _select(X: Tensor, axis: int, index: Tensor) -> Tensor:
    # An index that the device has computed goes unchecked, as in Paddle: models gather too often to wait each time.
    if needs_check(index) and as_uploaded(index) is not None:
        check_range(index, X.shape[axis] if X.ndim else 1, "Index")
    return X.index_select(axis, index)


def _last_repeat(index: Tensor) -> Tensor:
    """For each entry of a vector, the position of the last entry that equals it."""
    ordered, order = index.sort(stable=True)
    return order[torch.searchsorted(ordered, index.contiguous(), right=True) - 1]


def _gather_shape(X: Meta, Index: Meta, Axis: Meta | None, axis: int | None) -> Shape:
    if len(Index.shape) > 1 and not agree(Index.shape, (-1, 1)):
        raise ValueError(f"the index must have the shape [n] or [n, 1], got {list(Index.shape)}")
    return (-1,) * len(X.shape) if Axis else resized(X.shape, axis or 0, Index.shape[:1])


@op("gather", shape=_gather_shape, lod=None, grad=("X",))
def gather(
    X: Tensor, Index: Tensor, Axis: Tensor | None = None, *, overwrite: bool = True, axis: int | None = None
) -> Tensor:
    """The rows Index of X, or its slices along an axis.

    With `overwrite`, a row that is taken several times gets only its last gradient, and not their sum. Paddle 2's
    form of the op, which names its axis, always sums.
    """
    index, along = _as_vector(Index), (axis or 0) if Axis is None else int(Axis)
    out = _select(X, along, index)
    if overwrite and axis is None and Axis is None and out.requires_grad:
        is_last = _last_repeat(index) == torch.arange(len(index), device=index.device)
        out = torch.where(is_last.reshape(-1, *[1] * (out.ndim - 1)), out, out.detach())
    return out if Index.ndim else out.squeeze(along)


@op("index_select", shape=lambda X, Index, dim: resized(X.shape, dim, Index.shape[:1]), lod=rows("X"), grad=("X",))
def index_select(X: Tensor, Index: Tensor, *, dim: int = 0) -> Tensor:
    """The slices Index of X along `dim`."""
    return _select(X, dim, _as_vector(Index))


@op("index_sample", shape=lambda Index: Index.shape, lod="Index", grad=("X",))
def index_sample(X: Tensor, Index: Tensor) -> Tensor:
    """Out[i, j] = X[i, Index[i, j]]."""
    if X.ndim != 2 or Index.shape[:-1] != X.shape[:1]:
        raise ValueError(f"X and Index must be matrices of one height, got {list(X.shape)} and {list(Index.shape)}")
    return X.gather(1, Index.long())


def _gather_nd_shape(X: Meta, Index: Meta, zero_dim: bool) -> Shape:
    if Index.shape[-1] > len(X.shape):
        raise ValueError(f"the index has {Index.shape[-1]} coordinates, but X is only {list(X.shape)}")
    return (*Index.shape[:-1], *X.shape[Index.shape[-1] :]) or (() if zero_dim else (1,))


@op("gather_nd", view_of=("X",), shape=_gather_nd_shape, lod=rows("X"), grad=("X",))
def gather_nd(X: Tensor, Index: Tensor, *, zero_dim: bool = False) -> Tensor:
    """The slices of X at the coordinates that the last axis of Index holds."""
    out = X[Index.unbind(-1)] if Index.shape[-1] else X.expand(*Index.shape[:-1], *X.shape)
    return out if zero_dim or out.ndim else out.reshape(1)


class _Scatter(torch.autograd.Function):
    """Paddle gives every update its row's gradient, even one that was overwritten; and 1.8 gives it to X as well."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, updates: Tensor, overwrite: bool, clear_gradient: bool) -> Tensor:
        ctx.save_for_backward(index)
        ctx.clear_gradient = clear_gradient
        if index.numel() and index.min() < 0:
            raise ValueError(f"the index must not be negative, got {int(index.min())}")
        if overwrite:  # Torch does not say which of several updates to a row wins, so make them all the last.
            return x.index_copy(0, index, updates[_last_repeat(index)])
        return x.index_fill(0, index, 0).index_add_(0, index, updates)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (index,) = ctx.saved_tensors
        to_x = gradient.index_fill(0, index, 0) if ctx.clear_gradient else gradient
        return to_x, None, gradient.index_select(0, index), None, None


@op("scatter", shape=like("X"), lod=None, grad=("X", "Updates"), grad_reads=("Ids", "Updates"))
def scatter(
    X: Tensor, Ids: Tensor, Updates: Tensor, *, overwrite: bool = True, clear_gradient: bool | None = None
) -> Tensor:
    """X with its rows Ids replaced by Updates: by the last one for each row, or without `overwrite` by their sum.

    With `clear_gradient`, as in Paddle 2, the rows that were replaced pass no gradient to X.
    """
    index = _as_vector(Ids).long()
    updates = Updates[: len(index)] if Ids.ndim else Updates.reshape(1, *X.shape[1:])
    return _Scatter.apply(X, index, updates, overwrite, clear_gradient)


def _scatter_nd_shape(X: Meta, Index: Meta, Updates: Meta) -> Meta:
    expected = _gather_nd_shape(X, Index, zero_dim=not Updates.shape)
    if not agree(expected, Updates.shape):
        raise ValueError(f"Updates must have the shape {list(expected)} for this index, got {list(Updates.shape)}")
    return X


@op("scatter_nd_add", shape=_scatter_nd_shape, grad=("X", "Updates"), grad_reads=("Index", "Updates"))
def scatter_nd_add(X: Tensor, Index: Tensor, Updates: Tensor) -> Tensor:
    """X with Updates added at the coordinates that the last axis of Index holds."""
    if Index.shape[-1] == 0:
        return X + Updates.reshape(-1, *X.shape).sum(0, dtype=X.dtype)
    return X.index_put(Index.unbind(-1), Updates, accumulate=True)


@op("index_add", shape=like("X"), grad=("X", "AddValue"))
def index_add(X: Tensor, Index: Tensor, AddValue: Tensor, *, axis: int = 0) -> Tensor:
    """X with AddValue added to its slices Index along an axis."""
    return X.index_add(axis, Index, AddValue)


@op("index_put", outputs="out", shape=like("x"), grad=("x", "value"))
def index_put(x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool = False) -> Tensor:
    """x after `x[indices] = value`, or `+=`, with an integer or boolean tensor for each leading axis."""
    return x.index_put(tuple(indices), value.reshape(()) if value.numel() == 1 else value, accumulate)


@op("take_along_axis", outputs="Result", shape=lambda Index: Index.shape, lod=None, grad=("Input",))
def take_along_axis(Input: Tensor, Index: Tensor, *, Axis: int) -> Tensor:
    """For each position of Index, the element of Input whose coordinate on `Axis` it holds."""
    return Input.gather(Axis, Index.long())


_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}


@op("put_along_axis", outputs="Result", shape=like("Input"), grad=("Input", "Value"))
def put_along_axis(
    Input: Tensor, Index: Tensor, Value: Tensor, *, Axis: int, Reduce: str = "assign", Include_self: bool = True
) -> Tensor:
    """Input with Value written to, or combined with, the elements that `take_along_axis` would read."""
    values = Value if Value.ndim == Index.ndim and Value.numel() > 1 else fitted(Value, Index.shape)
    if Reduce == "assign":
        return Input.scatter(Axis, Index.long(), values)
    return Input.scatter_reduce(Axis, Index.long(), values, _REDUCTIONS.get(Reduce, Reduce), include_self=Include_self)


def _repeated_shape(X: Meta, RepeatsTensor: Meta | None, Repeats: int, dim: int) -> Shape:
    return resized(X.shape, dim, (-1 if RepeatsTensor else X.shape[dim] * Repeats,))


@op("repeat_interleave", shape=_repeated_shape, lod=None, grad=("X",))
def repeat_interleave(X: Tensor, RepeatsTensor: Tensor | None = None, *, Repeats: int = 0, dim: int = 0) -> Tensor:
    """X with each slice along `dim` repeated."""
    return X.repeat_interleave(Repeats if RepeatsTensor is None else RepeatsTensor, dim)


@op("multiplex", shape=like("X"), lod=None, grad=("X",), grad_reads=("Ids",))
def multiplex(Ids: Tensor, X: list[Tensor]) -> Tensor:
    """Row i is row i of X[Ids[i]]."""
    candidates = torch.stack(X)
    choice = _as_vector(Ids).long().reshape(1, -1, *[1] * (candidates.ndim - 2))
    return candidates.gather(0, choice.expand(1, *candidates.shape[1:]))[0]


def _where_shape(Condition: Meta, X: Meta, Y: Meta) -> Meta:
    return Meta(functools.reduce(broadcast, (Condition.shape, X.shape, Y.shape)), X.dtype)


@op("where", shape=_where_shape, lod="X", grad=("X", "Y"))
def where(Condition: Tensor, X: Tensor, Y: Tensor) -> Tensor:
    """X where Condition holds, and Y elsewhere."""
    return torch.where(Condition, X, Y)


@op("masked_select", outputs="Y", shape=lambda: (-1,), lod=None, grad=("X",))
def masked_select(X: Tensor, Mask: Tensor) -> Tensor:
    """The elements of X where Mask holds, as a vector."""
    return X.masked_select(Mask)


def _one_hot_shape(X: Meta, depth_tensor: Meta | None, depth: int, dtype: int) -> Meta:
    return Meta((*X.shape, -1 if depth_tensor else depth), TORCH[dtype])


@op("one_hot_v2", shape=_one_hot_shape, grad=False)
def one_hot_v2(
    X: Tensor, depth_tensor: Tensor | None = None, *, depth: int = -1, dtype: int = 5, allow_out_of_range: bool = False
) -> Tensor:
    """Classes X [...] as vectors [..., depth]. A class out of range is an error, or if allowed a vector of zeros."""
    depth, classes = depth if depth_tensor is None else int(depth_tensor), X.unsqueeze(-1)
    if allow_out_of_range:
        return (classes == torch.arange(depth, device=X.device)).to(TORCH[dtype])
    zeros = X.new_zeros((*X.shape, depth), dtype=TORCH[dtype])
    if not needs_check(X) or first_outside(X, depth) is None:
        with contextlib.suppress(RuntimeError):
            return zeros.scatter_(-1, classes.long(), 1)
    raise ValueError(f"the classes must lie in [0, {depth}), got {int(X.min())} to {int(X.max())}")


def _one_hot_column_shape(X: Meta, depth_tensor: Meta | None, depth: int, dtype: int) -> Meta:
    if len(X.shape) < 2:
        raise ValueError(f"X must have the shape [batch, ..., 1], got {list(X.shape)}; fluid.one_hot takes any shape")
    return _one_hot_shape(Meta(X.shape[:-1]), depth_tensor, depth, dtype)


@op("one_hot", shape=_one_hot_column_shape, grad=False)
def one_hot(
    X: Tensor, depth_tensor: Tensor | None = None, *, depth: int = -1, dtype: int = 5, allow_out_of_range: bool = False
) -> Tensor:
    """`one_hot_v2`, for classes X [..., 1]."""
    if X.shape[-1] != 1:
        raise ValueError(f"the last size of X must be 1, got the shape {list(X.shape)}")
    return one_hot_v2(X.squeeze(-1), depth_tensor, depth=depth, dtype=dtype, allow_out_of_range=allow_out_of_range)


@op("shard_index", shape=like("X"), grad=False)
def shard_index(X: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    """Each index's offset within one of `nshards` equal ranges, or `ignore_value` if it lies in another."""
    if X.numel() and not 0 <= X.min() <= X.max() < index_num:
        raise ValueError(f"the indices must lie in [0, {index_num}), got {int(X.min())} to {int(X.max())}")
    size = -(-index_num // nshards)
    return torch.where(X // size == shard_id, X % size, ignore_value)
