"""Reductions over each sequence."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.nn.embedding import look_up
from fluid_on_torch.ops.schema import Long, Meta, Ragged, Shape, like, op, product
from fluid_on_torch.ops.utils.segments import Segments, segments_of

_HALVES = (torch.float16, torch.bfloat16)


def _along_rows(values: Tensor, x: Tensor) -> Tensor:
    """A vector shaped to broadcast over the rows of `x`."""
    return values.reshape(-1, *(1,) * (x.ndim - 1))


def segment_sum(x: Tensor, batch: Segments) -> Tensor:
    if x.dtype in _HALVES:
        return segment_sum(x.float(), batch).to(x.dtype)
    return x.new_zeros((batch.count, *x.shape[1:])).index_add_(0, batch.ids, x)


def _segment_max(x: Tensor, batch: Segments) -> Tensor:
    index = _along_rows(batch.ids, x).expand(x.shape)
    return x.new_zeros((batch.count, *x.shape[1:])).scatter_reduce_(0, index, x, "amax", include_self=False)


def _first_rows_at(peaks: Tensor, x: Tensor, batch: Segments) -> Tensor:
    """The first row of each sequence that holds its peak, or -1."""
    # Floats count the rows, because only they have a vectorized segment maximum.
    exact = torch.float32 if batch.rows < 2**24 else torch.float64
    hits = torch.eq(x, peaks.index_select(0, batch.ids), out=torch.empty_like(x, dtype=exact))
    countdown = torch.arange(batch.rows, 0, -1, dtype=exact, device=x.device)
    left = _segment_max(hits.mul_(_along_rows(countdown, x)), batch).long()
    return torch.where(left > 0, batch.rows - left, -1)


class _Maximum(torch.autograd.Function):
    """The whole gradient goes to the first of equal maxima. Torch would share it among them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, batch: Segments) -> Tensor:
        peaks, ctx.batch = _segment_max(x, batch), batch
        ctx.save_for_backward(x, peaks)
        return peaks

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, peaks = (tensor.detach() for tensor in ctx.saved_tensors)
        rows = _first_rows_at(peaks, x, ctx.batch) + 1
        return x.new_zeros((len(x) + 1, *x.shape[1:])).scatter_(0, rows, gradient)[1:], None


def _pool(x: Tensor, batch: Segments, kind: str) -> Tensor:
    """Empty sequences get any finite value."""
    if kind == "SUM" or (not batch.rows and kind in ("FIRST", "LAST")):
        return segment_sum(x, batch)
    if kind == "MAX":
        return _Maximum.apply(x, batch)
    if kind in ("FIRST", "LAST"):
        rows = batch.host_starts if kind == "FIRST" else batch.host_offsets[1:] - 1
        return batch.take(x, np.clip(rows, 0, batch.rows - 1) if batch.has_empty else rows)
    if kind not in ("AVERAGE", "SQRT"):
        raise ValueError(f"pool_type must be average, sum, sqrt, max, first or last, got {kind!r}")
    sizes = _along_rows(batch.lengths.clamp(min=1), x)
    return segment_sum(x, batch) / (sizes if kind == "AVERAGE" else sizes.to(x.dtype).sqrt())


def _pool_shape(X: Meta) -> dict[str, Meta]:
    shape = (-1, *X.shape[1:])
    return {"Out": Meta(shape, None, max(X.lod_level - 1, 0)), "MaxIndex": Meta(shape, torch.int32)}


@op("sequence_pool", outputs=("Out", "MaxIndex"), shape=_pool_shape, ignore=("is_test",))
def sequence_pool(
    X: Ragged, *, pooltype: str = "AVERAGE", pad_value: float = 0.0, wanted: frozenset[str]
) -> tuple[Ragged, Tensor | None]:
    """A row for each innermost sequence: `pad_value` for an empty one. The outer levels of the LoD remain."""
    batch = segments_of(X, "X", -1)
    pooled, index = _pool(X.data, batch, pooltype), None
    if pooltype == "MAX" and "MaxIndex" in wanted:
        index = _first_rows_at(pooled.detach(), X.data.detach(), batch).int()
    if batch.has_empty and (pad_value or pooltype != "SUM"):
        pooled = pooled.masked_fill(_along_rows(batch.lengths == 0, pooled), pad_value)
    return Ragged(pooled, X.lod[:-1]), index


@op("sequence_softmax", shape=like("X"), grad_reads=("Out", "X"), ignore=("data_format",))
def sequence_softmax(X: Ragged) -> Tensor:
    """The softmax of each innermost sequence of X [rows] or [rows, 1]."""
    x, batch = X.data, segments_of(X, "X", -1)
    if x.numel() != batch.rows:
        raise ValueError(f"X must have one value in each row, got the shape {list(x.shape)}")
    powers = (x - _segment_max(x.detach(), batch).index_select(0, batch.ids)).exp()
    return powers / segment_sum(powers, batch).index_select(0, batch.ids)


def _embedding_pool_shape(W: Meta, Ids: Meta) -> Shape:
    return (-1, product((*Ids.shape[1:], W.shape[1])))


@op(
    "fused_embedding_seq_pool",
    shape=_embedding_pool_shape,
    lod=None,
    sparse_grad=("W", "is_sparse"),
    only={"combiner": "sum"},
    ignore=("grad_inplace", "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@"),
)
def fused_embedding_seq_pool(W: Tensor, Ids: Ragged, *, padding_idx: Long = -1, is_sparse: bool = False) -> Tensor:
    """The sum of the rows of W that each sequence of Ids [rows, ..., 1] names, as [sequences, ... * width]."""
    batch = segments_of(Ids, "Ids")
    ids = Ids.data.reshape(batch.rows, math.prod(Ids.data.shape[1:]))
    return segment_sum(look_up(W, ids, padding_idx, is_sparse).flatten(1), batch)
