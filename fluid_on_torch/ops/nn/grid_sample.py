"""Reading images at computed positions: spatial transformers and deformable convolution."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.ops.nn.conv import check_groups
from fluid_on_torch.ops.schema import Ints, Meta, Shape, agree, op
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.int_args import given_integers


def _grid_shape(Theta: Meta, OutputShape: Meta | None, output_shape: Ints) -> Shape:
    if Theta.shape[1:] not in ((2, 3), (3, 4)):
        raise ValueError(f"Theta must be [batch, 2, 3], or [batch, 3, 4] for volumes, got {list(Theta.shape)}")
    rank = Theta.shape[1]
    if OutputShape is None and len(output_shape) != rank + 2:
        raise ValueError(f"output_shape must be {rank + 2} sizes, batch and channels first, got {list(output_shape)}")
    return (Theta.shape[0], *(output_shape[2:] if OutputShape is None else (-1,) * rank), rank)


@op("affine_grid", outputs="Output", shape=_grid_shape, grad=("Theta",), grad_reads=("OutputShape",))
def affine_grid(
    Theta: Tensor, OutputShape: Tensor | None = None, *, output_shape: Ints = (), align_corners: bool = True
) -> Tensor:
    """Theta [N, 2, 3] applied to the (x, y, 1) of each cell of an image that spans [-1, 1]: [N, H, W, 2]."""
    sizes = given_integers(output_shape, OutputShape)[2:]
    ends = [1 if align_corners else 1 - 1 / size for size in sizes]
    axes = [torch.linspace(-end, end, size, dtype=Theta.dtype, device=Theta.device) for end, size in zip(ends, sizes)]
    cells = torch.stack([*reversed(torch.meshgrid(axes, indexing="ij")), Theta.new_ones(sizes)], -1)
    return (cells.flatten(0, -2) @ Theta.mT).unflatten(1, sizes)


def _sampled_shape(X: Meta, Grid: Meta) -> Shape:
    if len(X.shape) not in (4, 5) or not agree(Grid.shape, (X.shape[0], *[-1] * len(X.shape[2:]), len(X.shape[2:]))):
        raise ValueError(f"X must be [N, C, H, W] and Grid [N, h, w, 2], got {list(X.shape)} and {list(Grid.shape)}")
    return (*X.shape[:2], *Grid.shape[1:-1])


@op("grid_sampler", outputs="Output", shape=_sampled_shape)
def grid_sampler(
    X: Tensor, Grid: Tensor, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Tensor:
    """Read X [N, C, H, W] at the (x, y) of Grid [N, h, w, 2], in which the image spans [-1, 1]."""
    if mode == "nearest":  # Paddle rounds a position between two cells away from zero, and torch to the even one.
        Grid = Grid + (Grid + 1).sign() * 4 * torch.finfo(Grid.dtype).eps
    return F.grid_sample(X, Grid, mode, padding_mode, align_corners)


def _deformed_shape(
    Input: Meta | Tensor,
    Offset: Meta | Tensor,
    Filter: Meta | Tensor,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    groups: int,
    deformable_groups: int,
) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(Input.shape, "NCHW", 2)
    window = conv_geometry.split_shape(Filter.shape, "NCHW", 2)[2]
    conv_geometry.check_steps(2, strides=strides, dilations=dilations)
    check_groups(channels, Filter.shape, groups)
    if deformable_groups < 1 or max(channels, 0) % deformable_groups:
        raise ValueError(f"deformable_groups must divide the input's {channels} channels, got {deformable_groups}")
    padding = conv_geometry.resolve_padding(paddings, "EXPLICIT", sizes, window, strides)
    counts = conv_geometry.window_counts(sizes, conv_geometry.dilated(window, dilations), strides, padding)
    expected = [batch, 2 * deformable_groups * window[0] * window[1], *counts]
    if isinstance(Offset, Tensor) and not agree(Offset.shape, expected):
        raise ValueError(f"Offset must have the shape {expected}, got {list(Offset.shape)}")
    return (batch, Filter.shape[0], *counts)


def _read_bilinearly(images: Tensor, rows: Tensor, columns: Tensor, mask: Tensor | None) -> Tensor:
    """images [B, H, W, C] at positions [B, ...], zero outside, times the mask: [B, ..., C].

    This works in cells rather than through grid_sample, whose rescaling would move whole positions, where offsets
    start, to either side of a kink in the gradient.
    """
    count, height, width, channels = images.shape
    inside = (rows > -1) & (rows < height) & (columns > -1) & (columns < width)
    top, left = rows.detach().floor(), columns.detach().floor()
    down, right = rows - top, columns - left
    weights = torch.stack([(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right], -1)
    weights = weights * (inside if mask is None else inside * mask).unsqueeze(-1)
    # In a frame of zeros, every position that is inside has all four of its neighbours.
    table, pitch = F.pad(images, (0, 0, 1, 1, 1, 1)).reshape(-1, channels), width + 2
    starts = torch.arange(count, device=images.device).reshape(-1, *[1] * (rows.ndim - 1)) * (height + 2) * pitch
    corner = starts + ((top.long() + 1) * pitch + left.long() + 1) * inside
    neighbours = corner.reshape(-1, 1) + corner.new_tensor([0, 1, pitch, pitch + 1])
    values = F.embedding_bag(neighbours, table, mode="sum", per_sample_weights=weights.reshape(-1, 4).to(table.dtype))
    return values.reshape(*rows.shape, channels)


_DEFORMABLE: dict[str, Any] = {"outputs": "Output", "shape": _deformed_shape, "lod": None}


@op("deformable_conv", **_DEFORMABLE)
def deformable_conv(
    Input: Tensor,
    Offset: Tensor,
    Mask: Tensor | None,
    Filter: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    """A convolution whose taps are each moved by a (row, column) of Offset, and weighted by Mask.

    Mask is [N, deformable_groups * kH * kW, h, w], and Offset has twice as many channels.
    """
    shape = _deformed_shape(Input, Offset, Filter, strides, paddings, dilations, groups, deformable_groups)
    batch, window, counts = shape[0], Filter.shape[2:], shape[2:]
    if batch < im2col_step and Input.is_cpu:
        departures.meet("deformable_conv_small_batch")
    if Mask is not None and Mask.shape != (expected := (batch, Offset.shape[1] // 2, *counts)):
        raise ValueError(f"Mask must have the shape {list(expected)}, got {list(Mask.shape)}")
    rows, columns = (
        torch.arange(k, device=Input.device)[:, None] * dilation + torch.arange(n, device=Input.device) * stride - pad
        for k, n, dilation, stride, pad in zip(window, counts, dilations, strides, paddings)
    )
    moves = Offset.reshape(-1, *window, 2, *counts).to(torch.promote_types(Offset.dtype, torch.float32))
    taps = _read_bilinearly(
        Input.reshape(batch * deformable_groups, -1, *Input.shape[2:]).movedim(1, -1),
        rows[:, None, :, None] + moves[:, :, :, 0],
        columns[None, :, None, :] + moves[:, :, :, 1],
        None if Mask is None else Mask.reshape(-1, *window, *counts),
    )
    patches = taps.movedim(-1, 1).reshape(batch, groups, -1, counts[0] * counts[1])
    return (Filter.reshape(groups, Filter.shape[0] // groups, -1) @ patches).reshape(shape)


@op("deformable_conv_v1", **_DEFORMABLE)
def deformable_conv_v1(
    Input: Tensor,
    Offset: Tensor,
    Filter: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    """deformable_conv without a mask."""
    return deformable_conv(
        *(Input, Offset, None, Filter),
        strides=strides,
        paddings=paddings,
        dilations=dilations,
        groups=groups,
        deformable_groups=deformable_groups,
        im2col_step=im2col_step,
    )
