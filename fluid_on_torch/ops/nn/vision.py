"""Moving values between the channels, space and time of images."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.ops.schema import Ints, Long, Meta, Shape, like, op, product
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.conv_geometry import to_channels_first, to_layout


def _divided(size: int, by: int, what: str) -> int:
    if by < 1 or max(size, 0) % by:
        raise ValueError(f"{what} must be a multiple of {by}, got {size}")
    return size // by


def _shuffled_shape(X: Meta, upscale_factor: int, data_format: str) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(X.shape, data_format, 2)
    channels = _divided(channels, upscale_factor**2, "the number of channels")
    return conv_geometry.join_shape(batch, channels, [size * upscale_factor for size in sizes], data_format)


@op("pixel_shuffle", shape=_shuffled_shape, lod=None, grad_reads=())
def pixel_shuffle(X: Tensor, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Tensor:
    """[N, C * r², H, W] to [N, C, H * r, W * r]."""
    return to_layout(F.pixel_shuffle(to_channels_first(X, data_format), upscale_factor), data_format)


def _unshuffled_shape(X: Meta | Tensor, downscale_factor: int, data_format: str) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(X.shape, data_format, 2)
    smaller = [_divided(size, downscale_factor, "the height and the width") for size in sizes]
    return conv_geometry.join_shape(batch, channels * downscale_factor**2, smaller, data_format)


@op("pixel_unshuffle", shape=_unshuffled_shape, lod=None, grad_reads=())
def pixel_unshuffle(X: Tensor, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Tensor:
    """The inverse of pixel_shuffle."""
    return to_layout(F.pixel_unshuffle(to_channels_first(X, data_format), downscale_factor), data_format)


def _depth_shape(X: Meta | Tensor, blocksize: int) -> Shape:
    shape = _unshuffled_shape(X, blocksize, "NCHW")
    _divided(X.shape[1], blocksize**2, "the number of channels")
    return shape


@op("space_to_depth", view_of=("X",), shape=_depth_shape)
def space_to_depth(X: Tensor, *, blocksize: Long = 2) -> Tensor:
    """[N, C, H, W] to [N, C * b², H / b, W / b], in the order of Darknet's reorg layer: not pixel_unshuffle's."""
    shape = _depth_shape(X, blocksize)
    return X.unflatten(1, (blocksize, blocksize, -1)).permute(0, 3, 4, 1, 5, 2).reshape(shape)


@op("channel_shuffle", view_of=("X",), shape=like("X"), lod=None, grad_reads=())
def channel_shuffle(X: Tensor, *, groups: int, data_format: str = "NCHW") -> Tensor:
    """Interleave the groups of channels."""
    x = to_channels_first(X, data_format)
    members = _divided(x.shape[1], groups, "the number of channels")
    return to_layout(x.unflatten(1, (groups, members)).transpose(1, 2).flatten(1, 2), data_format)


@op("shuffle_channel", view_of=("X",), shape=like("X"), lod=None, grad_reads=())
def shuffle_channel(X: Tensor, *, group: int = 1) -> Tensor:
    """channel_shuffle, under its older name."""
    if X.requires_grad and X.shape[1] not in (group, group * group) and group != 1:
        departures.meet("shuffle_channel_gradient")
    return channel_shuffle(X, groups=group)


def _shifted_shape(X: Meta | Tensor, seg_num: int, shift_ratio: float, data_format: str) -> Shape:
    _divided(conv_geometry.split_shape(X.shape, data_format, 2)[0], seg_num, "the number of frames")
    if not 0 < shift_ratio <= 0.5:
        raise ValueError(f"shift_ratio must lie in (0, 0.5], got {shift_ratio}")
    return tuple(X.shape)


@op("temporal_shift", shape=_shifted_shape, grad_reads=())
def temporal_shift(X: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Tensor:
    """In clips of `seg_num` frames, delay a share of the channels by one frame and advance the next share by one."""
    _shifted_shape(X, seg_num, shift_ratio, data_format)
    clips = to_channels_first(X, data_format).unflatten(0, (-1, seg_num))
    bounds = [int(np.float32(shares * clips.shape[2]) * np.float32(shift_ratio)) for shares in (1, 2)]
    delayed, advanced, rest = clips.tensor_split(bounds, 2)
    delayed, advanced = (F.pad(part, (0,) * 6 + frames) for part, frames in ((delayed, (1, -1)), (advanced, (-1, 1))))
    return to_layout(torch.cat([delayed, advanced, rest], 2).flatten(0, 1), data_format)


def _sides(paddings: Ints) -> conv_geometry.Padding:
    if len(paddings) != 4:
        raise ValueError(f"paddings must be [top, left, bottom, right], got {list(paddings)}")
    return list(zip(paddings[:2], paddings[2:]))


def _unfolded_shape(X: Meta, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(X.shape, "NCHW", 2)
    conv_geometry.check_steps(2, kernel_sizes=kernel_sizes, strides=strides, dilations=dilations)
    counts = conv_geometry.window_counts(
        sizes, conv_geometry.dilated(kernel_sizes, dilations), strides, _sides(paddings)
    )
    return batch, product([channels, *kernel_sizes]), product(counts)


@op("unfold", outputs="Y", shape=_unfolded_shape, lod=None)
def unfold(X: Tensor, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    """Each window of X [N, C, H, W] as a column: [N, C * kH * kW, windows]."""
    sizes, extent, sides = X.shape[2:], conv_geometry.dilated(kernel_sizes, dilations), _sides(paddings)
    covering = conv_geometry.covering_padding(
        sizes, extent, strides, sides, conv_geometry.window_counts(sizes, extent, strides, sides)
    )
    return F.unfold(conv_geometry.pad_space(X, covering), tuple(kernel_sizes), tuple(dilations), 0, tuple(strides))


def _folded_shape(X: Meta, output_sizes: Ints, kernel_sizes: Ints) -> Shape:
    return (X.shape[0], _divided(X.shape[1], product(kernel_sizes), "the length of a column"), *output_sizes)


@op("fold", outputs="Y", shape=_folded_shape, lod=None)
def fold(
    X: Tensor, *, output_sizes: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Tensor:
    """Add unfold's columns back into an image of `output_sizes`."""
    sides = _sides(paddings)
    padded = tuple(size + before + after for size, (before, after) in zip(output_sizes, sides))
    image = F.fold(X, padded, tuple(kernel_sizes), tuple(dilations), 0, tuple(strides))
    return conv_geometry.pad_space(image, [(-before, -after) for before, after in sides])
