"""Layers that resample or rearrange images, and position encoding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS_32_64, NUMBERS, check_type, check_variable_and_dtype, require
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.nn.conv_args import Sizes

__all__ = [
    "add_position_encoding",
    "affine_channel",
    "affine_grid",
    "grid_sampler",
    "pixel_shuffle",
    "shuffle_channel",
    "space_to_depth",
    "temporal_shift",
    "unfold",
]


def affine_channel(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Value:
    """act(x * scale + bias), with one of each per channel: a frozen batch norm.

    Args:
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
        act: The name of an activation to apply to the result, such as "relu".
    """
    helper = LayerHelper("affine_channel", act=act, name=name)
    check_variable_and_dtype(x, "x", FLOATS_32_64, "affine_channel")
    check_type(scale, "scale", (Value, type(None)), "affine_channel")
    check_type(bias, "bias", (Value, type(None)), "affine_channel")
    return helper.append_activation(helper.emit("affine_channel", X=x, Scale=scale, Bias=bias, data_layout=data_layout))


def affine_grid(theta: Value, out_shape: Value | Sequence[int], name: str | None = None) -> Value:
    """The grid [N, H, W, 2] that makes grid_sampler apply the maps `theta` [N, 2, 3]. `out_shape` is [N, C, H, W]."""
    check_variable_and_dtype(theta, "theta", FLOATS_32_64, "affine_grid")
    if isinstance(out_shape, Value):
        check_variable_and_dtype(out_shape, "out_shape", ("int32",), "affine_grid")
        return emit("affine_grid", Theta=theta, OutputShape=out_shape)  # Paddle does not use `name` here.
    if not isinstance(out_shape, (list, tuple)):
        raise ValueError(f"affine_grid: out_shape must be a list or a Variable, got {out_shape!r}")
    return emit("affine_grid", Theta=theta, output_shape=out_shape)


def grid_sampler(x: Value, grid: Value, name: str | None = None) -> Value:
    """Read images at the (x, y) of `grid` [N, H, W, 2], where -1 and 1 are the corner cells; zero outside."""
    check_variable_and_dtype(x, "x", FLOATS_32_64, "grid_sampler")
    check_variable_and_dtype(grid, "grid", FLOATS_32_64, "grid_sampler")
    return emit("grid_sampler", name=name, X=x, Grid=grid)


def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    """[N, C * r², H, W] to [N, C, H * r, W * r]."""
    check_variable_and_dtype(x, "x", FLOATS_32_64, "pixel_shuffle")
    check_type(upscale_factor, "upscale_factor", int, "pixel_shuffle")
    return emit("pixel_shuffle", X=x, upscale_factor=upscale_factor)


def shuffle_channel(x: Value, group: int, name: str | None = None) -> Value:
    """Interleave `group` groups of channels, as ShuffleNet does."""
    check_type(group, "group", int, "shuffle_channel")
    return emit("shuffle_channel", name=name, X=x, group=group)


def space_to_depth(x: Value, blocksize: int, name: str | None = None) -> Value:
    """[N, C, H, W] to [N, C * b², H / b, W / b], in the order of Darknet's reorg layer. b² must divide C."""
    if not isinstance(blocksize, int):
        raise ValueError(f"space_to_depth: blocksize must be an int, got {blocksize!r}")
    check_variable_and_dtype(x, "x", NUMBERS, "space_to_depth")
    return emit("space_to_depth", name=name, X=x, blocksize=blocksize)


def temporal_shift(
    x: Value, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Value:
    """In clips of `seg_num` frames, delay a share of the channels by one frame and advance the next share by one.

    Args:
        shift_ratio: The share of the channels that moves each way.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    check_variable_and_dtype(x, "x", FLOATS_32_64, "temporal_shift")
    check_type(seg_num, "seg_num", int, "temporal_shift")
    check_type(shift_ratio, "shift_ratio", float, "temporal_shift")
    return emit("temporal_shift", name=name, X=x, seg_num=seg_num, shift_ratio=shift_ratio, data_format=data_format)


def unfold(
    x: Value,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Value:
    """Each window of images as a column: [N, C * kH * kW, windows]. Four paddings are top, left, bottom and right.

    Args:
        strides: The step between windows.
        dilations: The distance between a window's taps.
    """
    check_variable_and_dtype(x, "x", FLOATS_32_64, "unfold")
    require(len(x.shape) == 4, f"unfold: x must be [N, C, H, W], got the shape {list(x.shape)}")
    pairs: dict[str, Any] = {"kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    for key, given in pairs.items():
        pairs[key] = [given] * 2 if isinstance(given, int) else given
        require(isinstance(pairs[key], (list, tuple)) and len(pairs[key]) == 2, f"unfold: {key} must be 1 or 2 ints")
    if not isinstance(paddings, int) and not (isinstance(paddings, (list, tuple)) and len(paddings) in (2, 4)):
        raise ValueError(f"unfold: paddings must be 1, 2 or 4 ints, got {paddings!r}")
    sides = [paddings] if isinstance(paddings, int) else list(paddings)
    return emit("unfold", name=name, X=x, paddings=sides * (4 // len(sides)), **pairs)


def add_position_encoding(input: Value, alpha: float, beta: float, name: str | None = None) -> Value:
    """alpha * input + beta * the Transformer's sines and cosines, for [N, T, width] or for sequences."""
    check_variable_and_dtype(input, "input", FLOATS_32_64, "add_position_encoding")
    return emit("add_position_encoding", name=name, X=input, alpha=alpha, beta=beta)
