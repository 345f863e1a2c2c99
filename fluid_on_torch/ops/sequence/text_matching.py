"""Text matching: ops on a grid of its own size for each pair of sequences.

The grids, each [channels, height, width], lie flattened and end to end in a [total, 1] tensor. The LoDs of two other
inputs, ROW and COLUMN, give their heights and widths. The ops pad them to one size, work densely, and unpad.
"""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Ragged, op
from fluid_on_torch.ops.utils.segments import Segments, index_tensor, offsets_from, segments, segments_of

_GRIDS = Meta((-1, 1), None, 1)


def _inside(heights: np.ndarray, widths: np.ndarray, padded: Tensor) -> Tensor:
    """Which elements of [pairs, channels, height, width] are no padding, as a mask that broadcasts."""
    height, width = padded.shape[2:]
    mask = (np.arange(height)[:, None] < heights[:, None, None]) & (np.arange(width) < widths[:, None, None])
    return index_tensor(mask[:, None], padded.device)


def _unpad(padded: Tensor, heights: np.ndarray, widths: np.ndarray) -> Ragged:
    flat = padded.masked_select(_inside(heights, widths, padded)).unsqueeze(1)
    return Ragged(flat, (offsets_from(padded.shape[1] * heights * widths),))


def _pad(X: Ragged, ROW: Ragged, COLUMN: Ragged, channels: int, fill: float) -> tuple[Tensor, Segments, Segments]:
    if not (ROW.lod and COLUMN.lod):
        raise ValueError("ROW and COLUMN must have LoDs, which give the grids' heights and widths")
    x, sizes = X.data, segments_of(X, "X").host_lengths
    lines, columns = segments(ROW.lod[0], x.device), segments(COLUMN.lod[0], x.device)
    if lines.count != columns.count or not np.array_equal(sizes, channels * lines.host_lengths * columns.host_lengths):
        raise ValueError(f"each sequence of X must be {channels} times as long as those of ROW and COLUMN multiplied")
    blank = x.new_full((lines.count, channels, max(lines.longest, 1), max(columns.longest, 1)), fill)
    return blank.masked_scatter(_inside(lines.host_lengths, columns.host_lengths, blank), x), lines, columns


@op("match_matrix_tensor", outputs=("Out", "Tmp"), shape=lambda: {"Out": _GRIDS, "Tmp": (-1, 1)})
def match_matrix_tensor(X: Ragged, Y: Ragged, W: Tensor, *, dim_t: int = 1) -> tuple[Ragged, Tensor]:
    """The grids x @ W[:, t] @ y.T for each of `dim_t` channels; and X @ W, flattened."""
    left, right = segments_of(X, "X"), segments_of(Y, "Y")
    if left.count != right.count:
        raise ValueError(f"X and Y must have equally many sequences, got {left.count} and {right.count}")
    if W.shape != (expected := (X.data.shape[1], dim_t, Y.data.shape[1])):
        raise ValueError(f"W must have the shape {list(expected)}, got {list(W.shape)}")
    projected = torch.tensordot(X.data, W, 1)
    grids = torch.einsum("bitd,bjd->btij", left.pad(projected), right.pad(Y.data))
    return _unpad(grids, left.host_lengths, right.host_lengths), projected.detach().reshape(-1, 1)


@op("var_conv_2d", outputs=("Out", "Col"), shape=lambda: {"Out": _GRIDS, "Col": _GRIDS}, grad=("X", "W"))
def var_conv_2d(
    X: Ragged,
    ROW: Ragged,
    COLUMN: Ragged,
    W: Tensor,
    *,
    InputChannel: int = 1,
    OutputChannel: int = 1,
    StrideH: int = 1,
    StrideW: int = 1,
    KernelH: int = 1,
    KernelW: int = 1,
    wanted: frozenset[str],
) -> tuple[Ragged, Ragged]:
    """Convolve each grid with centred kernels and zeros around it. Col holds the patches."""
    grids, lines, columns = _pad(X, ROW, COLUMN, InputChannel, 0)
    grids = F.pad(grids, (KernelW // 2, (KernelW - 1) // 2, KernelH // 2, (KernelH - 1) // 2))
    sizes = -(-lines.host_lengths // StrideH), -(-columns.host_lengths // StrideW)
    out = F.conv2d(grids, W.reshape(OutputChannel, InputChannel, KernelH, KernelW), stride=(StrideH, StrideW))
    if "Col" not in wanted:
        return _unpad(out, *sizes), Ragged(None)
    patches = F.unfold(grids.detach(), (KernelH, KernelW), stride=(StrideH, StrideW)).unflatten(2, out.shape[2:])
    return _unpad(out, *sizes), _unpad(patches, *sizes)


def _topk_shape(ROW: Meta, topks: Ints, channel_num: int) -> dict[str, Meta]:
    if min(topks, default=0) < 1:
        raise ValueError(f"topks must hold positive numbers, got {list(topks)}")
    return {"Out": Meta((ROW.shape[0], channel_num * len(topks)), None, 1), "pos": Meta((-1,), torch.int32)}


@op("sequence_topk_avg_pooling", outputs=("Out", "pos"), shape=_topk_shape, grad=("X",))
def sequence_topk_avg_pooling(
    X: Ragged, ROW: Ragged, COLUMN: Ragged, *, topks: Ints, channel_num: int
) -> tuple[Ragged, Tensor]:
    """For each line of a grid, each channel and each k: the sum of the k largest values, over k.

    `pos` holds their columns, and -1 where a line is shorter than k.
    """
    grids, lines, columns = _pad(X, ROW, COLUMN, channel_num, -torch.inf)
    most, values = max(topks), lines.unpad(grids.transpose(1, 2))
    values = F.pad(values, (0, max(most - values.shape[2], 0)), value=-torch.inf)
    order = values.detach().argsort(dim=2, descending=True, stable=True)[..., :most]
    missing = lines.tensor(np.arange(most) >= columns.host_lengths[lines.host_ids, None, None])
    counts = order.new_tensor(topks)
    means = values.gather(2, order).masked_fill(missing, 0).cumsum(2).index_select(2, counts - 1) / counts
    return Ragged(means.flatten(1), ROW.lod[:1]), order.masked_fill(missing, -1).int().reshape(-1)
