"""Ops that look at a window of neighbouring steps, which never reaches into another sequence."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Ragged, Shape, agree, like, op, product
from fluid_on_torch.ops.sequence.layout import one_per_row
from fluid_on_torch.ops.utils.gemm import affine
from fluid_on_torch.ops.utils.segments import Segments, host_integers, index_tensor, offsets_from, segments_of


def _margins(start: int, size: int) -> tuple[int, int]:
    """How far a window can reach before a sequence, and past it."""
    return max(0, -start), max(0, start + size - 1)


def _windows(x: Tensor, batch: Segments, start: int, size: int, padding: Tensor) -> Tensor:
    """Steps t + start ... t + start + size - 1 for each step t, as [rows, size, ...].

    `padding` has a row for each step of the two margins.
    """
    shifts = np.arange(start, start + size)
    steps = batch.host_positions[:, None] + shifts
    past = steps - batch.host_lengths[batch.host_ids, None]
    margin = batch.rows + _margins(start, size)[0] + np.where(steps < 0, steps, past)
    rows = np.where((steps < 0) | (past >= 0), margin, np.arange(batch.rows)[:, None] + shifts)
    return batch.take(torch.cat([x, padding]), rows.ravel()).reshape(batch.rows, size, *x.shape[1:])


def _conv_shape(X: Meta, Filter: Meta, contextLength: int, contextStride: int) -> Shape:
    if contextStride != 1:
        raise ValueError(f"the stride must be 1, got {contextStride}")
    if len(X.shape) != 2 or not agree(Filter.shape, (product((contextLength, X.shape[1])), -1)):
        raise ValueError(f"X must be [rows, width] and Filter [{contextLength} * width, filters]")
    return (X.shape[0], Filter.shape[1])


@op("sequence_conv", shape=_conv_shape)
def sequence_conv(
    X: Ragged,
    Filter: Tensor,
    PaddingData: Tensor | None = None,
    *,
    paddingTrainable: bool = False,
    contextLength: int,
    contextStart: int = 0,
    contextStride: int = 1,
) -> Tensor:
    """Each step's window, flattened, times Filter. Beyond a sequence lie zeros, or the rows of PaddingData."""
    x, batch = X.data, segments_of(X, "X")
    margins = (sum(_margins(contextStart, contextLength)), x.shape[1])
    padding = PaddingData if paddingTrainable else x.new_zeros(margins)
    if padding is None or padding.shape != margins:
        raise ValueError(f"trainable padding needs PaddingData of the shape {list(margins)}")
    return affine(_windows(x, batch, contextStart, contextLength, padding).flatten(1), Filter)


@op(
    "sequence_enumerate",
    shape=lambda X, win_size: (X.shape[0], win_size),
    grad=False,
    ignore=("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",),
)
def sequence_enumerate(X: Ragged, *, win_size: int, pad_value: int = 0) -> Tensor:
    """Each id of X [rows, 1] with those that follow it, as [rows, win_size]."""
    ids = one_per_row(X.data, "X")
    return _windows(ids, segments_of(X, "X"), 0, win_size, ids.new_full((win_size - 1,), pad_value))


def _look_ahead(x: Tensor, weights: Tensor) -> Tensor:
    """For x [batch, steps, width], with zeros past the end."""
    padded = F.pad(x.transpose(1, 2), (0, len(weights) - 1))
    return F.conv1d(padded, weights.t().unsqueeze(1), groups=weights.shape[1]).transpose(1, 2)


@op("row_conv", shape=like("X"))
def row_conv(X: Ragged, Filter: Tensor) -> Tensor:
    """Out[t] = sum over k of Filter[k] * X[t + k], for sequences or for [batch, steps, width]."""
    x = X.data
    if not X.lod and x.ndim == 3:
        return _look_ahead(x, Filter)
    # With a gap of zeros after each sequence, the batch is one long sequence.
    batch, gap = segments_of(X, "X"), len(Filter) - 1
    rows = batch.tensor(np.arange(batch.rows) + batch.host_ids * gap)
    spread = x.new_zeros((batch.rows + batch.count * gap + 1, x.shape[1])).index_copy_(0, rows, x)
    return _look_ahead(spread.unsqueeze(0), Filter)[0].index_select(0, rows)


def _patches_shape(X: Meta, kernels: Ints) -> Meta:
    if len(X.shape) != 4:
        raise ValueError(f"X must be [batch, channels, height, width], got {list(X.shape)}")
    return Meta((-1, product((X.shape[1], *kernels))), None, 1)


@op("im2sequence", shape=_patches_shape, grad=("X",), grad_reads=("X",))
def im2sequence(
    X: Tensor,
    Y: Tensor | None = None,
    *,
    kernels: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    out_stride: Ints = (1, 1),
) -> Ragged:
    """Each image as a sequence of flattened patches, line by line. `paddings` are top, left, bottom, right.

    In a batch of several, an image has only the patches of its real size: Y [batch, 2] over `out_stride`.
    """
    top, left, bottom, right = paddings
    count, sizes = X.shape[0], None
    if Y is not None and count > 1:
        real = -(-host_integers(Y).reshape(count, 2) // np.array(out_stride))
        sizes = (real + np.array([top + bottom, left + right]) - np.array(kernels)) // np.array(strides) + 1
        if (sizes < 0).any():
            raise ValueError(f"the real sizes must not be smaller than the kernel, got {real.tolist()}")
        below, beside = np.maximum(real.max(0) - X.shape[2:], 0).tolist()  # What lies outside the images is zero.
        bottom, right = bottom + below, right + beside
    padded = F.pad(X, (left, right, top, bottom))
    patches = padded.unfold(2, kernels[0], strides[0]).unfold(3, kernels[1], strides[1]).permute(0, 2, 3, 1, 4, 5)
    (height, width), flat = patches.shape[1:3], patches.flatten(3).flatten(0, 2)
    if sizes is None:
        return Ragged(flat, (offsets_from(np.full(count, height * width)),))
    inside = (np.arange(height)[:, None] < sizes[:, 0, None, None]) & (np.arange(width) < sizes[:, 1, None, None])
    return Ragged(flat.index_select(0, index_tensor(np.flatnonzero(inside), X.device)), (offsets_from(sizes.prod(1)),))
