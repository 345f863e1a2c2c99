"""Moving values between an image's channels, cells and frames."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.tensor.v2_operands import as_list
from fluid_on_torch.v2.nn.functional.common import pad

__all__ = ["affine_grid", "channel_shuffle", "fold", "maxout", "pixel_unshuffle", "temporal_shift", "zeropad2d"]


def pixel_unshuffle(x: Value, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Value:
    """[N, C, H·r, W·r] as [N, C·r², H, W]."""
    return emit("pixel_unshuffle", name=name, X=x, downscale_factor=downscale_factor, data_format=data_format)


def channel_shuffle(x: Value, groups: int, data_format: str = "NCHW", name: str | None = None) -> Value:
    """Interleave the channels of the groups."""
    return emit("channel_shuffle", name=name, X=x, groups=groups, data_format=data_format)


def temporal_shift(
    x: Value, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Value:
    """In clips of `seg_num` frames, move one share of the channels a frame later and another a frame earlier."""
    return emit("temporal_shift", name=name, X=x, seg_num=seg_num, shift_ratio=shift_ratio, data_format=data_format)


def maxout(x: Value, groups: int, axis: int = 1, name: str | None = None) -> Value:
    """The largest of each run of `groups` channels."""
    return emit("maxout", name=name, X=x, groups=groups, axis=axis % len(x.shape))


def zeropad2d(x: Value, padding: Any, data_format: str = "NCHW", name: str | None = None) -> Value:
    """Pad with zeros by [left, right, top, bottom]."""
    return pad(x, padding, data_format=data_format, name=name)


def affine_grid(theta: Value, out_shape: Any, align_corners: bool = True, name: str | None = None) -> Value:
    """The grid for `grid_sample` that applies each matrix of `theta` [N, 2, 3]."""
    is_variable = isinstance(out_shape, Value) and not mode.eager
    size = {"OutputShape": out_shape} if is_variable else {"output_shape": as_list(out_shape)}
    return emit("affine_grid", name=name, Theta=theta, align_corners=align_corners, **size)


def fold(
    x: Value,
    output_sizes: Any,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
    name: str | None = None,
) -> Value:
    """Add the columns that `unfold` gives back onto an image."""
    given = {"output_sizes": output_sizes, "kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    pairs: Any = {key: [value] * 2 if isinstance(value, int) else list(value) for key, value in given.items()}
    sides = as_list(paddings)
    return emit("fold", name=name, X=x, paddings=sides * (4 // len(sides)), **pairs)
