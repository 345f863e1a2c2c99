"""Resizing images and volumes. `ops/nn/interpolate.py` gives the positions that each setting reads."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice, require
from fluid_on_torch.framework.tensor.operands import frozen, integer_operands
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.nn.conv_args import LAYOUTS

__all__ = [
    "image_resize",
    "image_resize_short",
    "interpolate",
    "resize_bilinear",
    "resize_linear",
    "resize_nearest",
    "resize_trilinear",
]

Size = Value | Sequence[int | Value] | None
Scale = Value | float | None

_RANKS = {"BILINEAR": 2, "NEAREST": 2, "BICUBIC": 2, "TRILINEAR": 3, "LINEAR": 1}
_LAYOUTS = {1: ("NCW", "NWC"), **LAYOUTS}


def _size_operands(helper: LayerHelper, out_shape: Any, rank: int) -> dict[str, Any]:
    if isinstance(out_shape, Value):
        return {"OutSize": frozen(out_shape)}
    if not isinstance(out_shape, (list, tuple)):
        raise TypeError(f"image_resize: out_shape must be a list or a Variable, got {out_shape!r}")
    sizes = [size if isinstance(size, Value) else int(size) for size in out_shape]
    require(all(isinstance(n, Value) or n > 0 for n in sizes), f"image_resize: out_shape must be positive: {out_shape}")
    if len(sizes) != rank:
        raise ValueError(f"image_resize: out_shape must have {rank} sizes, got {len(sizes)}")
    operands = integer_operands(sizes, "sizes", "OutSize", "SizeTensor", helper.name)
    stated = dict(zip(("out_d", "out_h", "out_w")[-rank:], operands.pop("sizes")))
    return operands | stated


def _scale_operand(scale: Any) -> dict[str, Any]:
    if isinstance(scale, Value):
        return {"Scale": frozen(scale)}
    if not isinstance(scale, numbers.Real):
        raise TypeError(f"image_resize: scale must be a number or a Variable, got {scale!r}")
    if scale <= 0:
        raise ValueError(f"image_resize: scale must be positive, got {scale}")
    return {"scale": float(scale)}


def image_resize(
    input: Value,
    out_shape: Size = None,
    scale: Scale = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Value | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Value:
    """Resize to `actual_shape`, or else to `out_shape`, or else by `scale`.

    Without `align_corners`, `align_mode=0` aligns the cells' centres, as torch does, and 1 aligns their starts.

    Args:
        scale: The factor for every spatial axis, if no size is given.
        resample: "BILINEAR", "NEAREST", "BICUBIC", "LINEAR" or "TRILINEAR".
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    check_choice("image_resize", "resample", resample.upper(), _RANKS)
    rank, method = _RANKS[resample.upper()], resample.lower()
    if len(input.shape) != rank + 2:
        raise ValueError(f"image_resize: {resample} takes {rank + 2} axes, got the shape {list(input.shape)}")
    if not isinstance(align_corners, bool):
        raise TypeError(f"image_resize: align_corners must be True or False, got {align_corners!r}")
    check_choice("image_resize", "align_mode", align_mode, (0, 1))
    check_choice("image_resize", "data_format", data_format, _LAYOUTS[rank])
    if out_shape is None and scale is None:
        raise ValueError("image_resize: give out_shape or scale")
    helper = LayerHelper(f"{method}_interp", name=name)
    target = _scale_operand(scale) if out_shape is None else _size_operands(helper, out_shape, rank)
    if actual_shape is not None:
        if not isinstance(actual_shape, Value):
            raise TypeError(f"image_resize: actual_shape must be a Variable, got {actual_shape!r}")
        target["OutSize"] = frozen(actual_shape)
    return helper.emit(
        helper.layer_type,
        X=input,
        interp_method=method,
        align_corners=align_corners,
        align_mode=align_mode,
        data_layout="NHWC" if data_format.endswith("C") else "NCHW",
        **({"out_d": -1, "out_h": -1, "out_w": -1} | target),
    )


interpolate = image_resize


def resize_linear(
    input: Value,
    out_shape: Size = None,
    scale: Scale = None,
    name: str | None = None,
    actual_shape: Value | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCW",
) -> Value:
    """image_resize for signals [N, C, W].

    Args:
        out_shape: The spatial size of the result: a tensor, or a list of numbers and tensors.
        scale: The factor for every spatial axis, if no size is given.
        actual_shape: A tensor that gives the size when the Program runs.
        align_corners: Makes the first and last cells of the input and the result coincide.
        align_mode: Without `align_corners`: 0 aligns the cells' centres, and 1 their starts.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    return image_resize(input, out_shape, scale, name, "LINEAR", actual_shape, align_corners, align_mode, data_format)


def resize_bilinear(
    input: Value,
    out_shape: Size = None,
    scale: Scale = None,
    name: str | None = None,
    actual_shape: Value | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Value:
    """image_resize by bilinear interpolation.

    Args:
        out_shape: The spatial size of the result: a tensor, or a list of numbers and tensors.
        scale: The factor for every spatial axis, if no size is given.
        actual_shape: A tensor that gives the size when the Program runs.
        align_corners: Makes the first and last cells of the input and the result coincide.
        align_mode: Without `align_corners`: 0 aligns the cells' centres, and 1 their starts.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.resize_bilinear(images, out_shape=[64, 48]).shape
        (-1, 3, 64, 48)
    """
    return image_resize(input, out_shape, scale, name, "BILINEAR", actual_shape, align_corners, align_mode, data_format)


def resize_trilinear(
    input: Value,
    out_shape: Size = None,
    scale: Scale = None,
    name: str | None = None,
    actual_shape: Value | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCDHW",
) -> Value:
    """image_resize for volumes [N, C, D, H, W].

    Args:
        out_shape: The spatial size of the result: a tensor, or a list of numbers and tensors.
        scale: The factor for every spatial axis, if no size is given.
        actual_shape: A tensor that gives the size when the Program runs.
        align_corners: Makes the first and last cells of the input and the result coincide.
        align_mode: Without `align_corners`: 0 aligns the cells' centres, and 1 their starts.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    return image_resize(
        input, out_shape, scale, name, "TRILINEAR", actual_shape, align_corners, align_mode, data_format
    )


def resize_nearest(
    input: Value,
    out_shape: Size = None,
    scale: Scale = None,
    name: str | None = None,
    actual_shape: Value | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Value:
    """image_resize by copying the nearest cell with `align_corners`, and the one before the position without.

    Args:
        out_shape: The spatial size of the result: a tensor, or a list of numbers and tensors.
        scale: The factor for every spatial axis, if no size is given.
        actual_shape: A tensor that gives the size when the Program runs.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.resize_nearest(images, scale=2.0).shape
        (-1, 3, 64, 64)
    """
    return image_resize(input, out_shape, scale, name, "NEAREST", actual_shape, align_corners, 1, data_format)


def image_resize_short(input: Value, out_short_len: int, resample: str = "BILINEAR") -> Value:
    """Resize images [N, C, H, W] so that their shorter side is `out_short_len`, keeping their proportions.

    Args:
        resample: "BILINEAR", "NEAREST", "BICUBIC", "LINEAR" or "TRILINEAR".
    """
    sizes = input.shape[2:]
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"image_resize_short: the input must be [N, C, H, W] with H and W known: {list(input.shape)}")
    return image_resize(input, [int(size * (out_short_len / min(sizes)) + 0.5) for size in sizes], resample=resample)
