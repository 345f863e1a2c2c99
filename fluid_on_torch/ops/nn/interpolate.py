"""Resizing by nearest, linear and cubic interpolation, over one to three spatial axes.

Output cell i reads position i * ratio, where ratio is in / out, or (in - 1) / (out - 1) with `align_corners`. Without
that, cubic interpolation and `align_mode=0` read (i + 0.5) * ratio - 0.5, as torch does. The `_v2` ops take a scale
per axis, and use 1 / scale as the ratio.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Floats, Meta, Shape, op
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.int_args import given_integers

_RANKS = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,), "bicubic": (2,)}
_SHARPNESS = -0.75  # Of the cubic convolution kernel.


def _cubic_weights(distance: Tensor) -> Tensor:
    near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1
    return near.where(distance <= 1, _SHARPNESS * (((distance - 5) * distance + 8) * distance - 4))


def _resize_axis(x: Tensor, axis: int, count: int, ratio: float, method: str, corners: bool, centres: bool) -> Tensor:
    cells, last = torch.arange(count, dtype=torch.float32, device=x.device), x.shape[axis] - 1
    if method == "nearest":  # Paddle multiplies in float32, and the rounding decides which cell is read.
        return x.index_select(axis, ((cells * ratio).double() + 0.5 * corners).long().clamp_(max=last))
    cells = cells.to(torch.promote_types(x.dtype, torch.float32))
    positions = (cells + 0.5) * ratio - 0.5 if centres else cells * ratio
    positions = positions if method == "bicubic" else positions.clamp(min=0)
    floor = positions.floor()
    fraction = (positions - floor).to(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))

    def neighbour(step: int) -> Tensor:
        return x.index_select(axis, (floor.long() + step).clamp_(0, last))

    if method != "bicubic":
        return neighbour(0).lerp(neighbour(1), fraction)
    return functools.reduce(torch.add, (neighbour(i) * _cubic_weights((fraction - i).abs()) for i in range(-1, 3)))


def _resize(x: Tensor, target: Shape, scales: Sequence[float], method: str, corners: bool, align_mode: int) -> Tensor:
    sizes = tuple(x.shape[2:])
    if sizes == target:
        return x
    if not x.is_floating_point() and method != "nearest":
        return _resize(x.float(), target, scales, method, corners, align_mode).to(x.dtype)
    plain = [(size - corners) / max(count - corners, 1) for size, count in zip(sizes, target)]
    ratios = plain if corners or not scales else [1 / scale for scale in scales]
    centres = not corners and (method == "bicubic" or align_mode == 0)
    if ratios == plain and min(target) > 1 and x.is_floating_point():
        if method == "nearest" and not corners:
            return F.interpolate(x, target)
        if method != "nearest" and (corners or centres):
            return F.interpolate(x, target, mode=method, align_corners=corners)
    for axis in reversed(range(len(sizes))):
        x = _resize_axis(x, axis + 2, target[axis], ratios[axis] * (target[axis] > 1), method, corners, centres)
    return x


def _scales(scale: float | Floats, rank: int) -> Sequence[float]:
    """A scale per axis, or none if the attribute is unset."""
    scales = list(scale) if isinstance(scale, Sequence) else [scale]
    if len(scales) not in (0, 1, rank):
        raise ValueError(f"scale must be one number or {rank}, got {scales}")
    return (
        [float(np.float32(s)) for s in scales * (rank if len(scales) == 1 else 1)] if max(scales, default=0) > 0 else []
    )


def _scaled(sizes: Shape, scales: Sequence[float]) -> Shape:
    return tuple(-1 if size < 0 else int(np.float32(size * scale)) for size, scale in zip(sizes, scales))


def _check_method(method: str, shape: Sequence[int]) -> None:
    if method not in _RANKS:
        raise ValueError(f"interp_method must be one of {', '.join(_RANKS)}, got {method!r}")
    if len(shape) - 2 not in _RANKS[method]:
        raise ValueError(f"{method} interpolation can't resize an input of {len(shape)} axes, {list(shape)}")


def _resized_shape(
    X: Meta,
    SizeTensor: list[Meta] | None,
    Scale: Meta | None,
    data_layout: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: float | Floats,
    interp_method: str,
) -> Shape:
    _check_method(interp_method, X.shape)
    batch, channels, sizes = conv_geometry.split_shape(X.shape, data_layout)
    scales = () if SizeTensor else _scales(scale, len(sizes))
    target = _scaled(sizes, scales) or (out_d, out_h, out_w)[-len(sizes) :]
    return conv_geometry.join_shape(
        batch, channels, [-1 if Scale or size < 1 else size for size in target], data_layout
    )


def _interpolate(
    x: Tensor,
    size_tensors: tuple[Tensor | None, list[Tensor] | None],
    stated: Shape,
    scale: float | Floats,
    layout: str,
    method: str,
    corners: bool,
    align_mode: int,
    scale_is_ratio: bool,
) -> Tensor:
    _check_method(method, x.shape)
    image, (whole, items) = conv_geometry.to_channels_first(x, layout), size_tensors
    sizes = tuple(image.shape[2:])
    scales = () if items else _scales(scale, len(sizes))
    target = tuple(given_integers(_scaled(sizes, scales) or stated[-len(sizes) :], None if items else whole, items))
    if len(target) != len(sizes) or min(target) < 1:
        raise ValueError(f"the output size must be {len(sizes)} positive numbers, got {list(target)}")
    return conv_geometry.to_layout(
        _resize(image, target, scales if scale_is_ratio else (), method, corners, align_mode), layout
    )


@op(*(f"{method}_interp" for method in _RANKS), view_of=("X",), shape=_resized_shape, lod=None, grad=("X",))
def interpolate(
    X: Tensor,
    OutSize: Tensor | None = None,
    SizeTensor: list[Tensor] | None = None,
    Scale: Tensor | None = None,
    *,
    data_layout: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: float = 0.0,
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
) -> Tensor:
    """Resize X to the first size that is given of SizeTensor, OutSize, Scale, `scale` and `out_*`."""
    settings = (data_layout, interp_method, align_corners, align_mode)
    factor = scale if Scale is None else Scale.flatten().tolist()[0]
    return _interpolate(X, (OutSize, SizeTensor), (out_d, out_h, out_w), factor, *settings, scale_is_ratio=False)


@op(*(f"{method}_interp_v2" for method in _RANKS), view_of=("X",), shape=_resized_shape, lod=None, grad=("X",))
def interpolate_v2(
    X: Tensor,
    OutSize: Tensor | None = None,
    SizeTensor: list[Tensor] | None = None,
    Scale: Tensor | None = None,
    *,
    data_layout: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Floats = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
) -> Tensor:
    """As `interpolate`, with a scale per axis."""
    settings = (data_layout, interp_method, align_corners, align_mode)
    factors = scale if Scale is None else Scale.flatten().tolist()
    return _interpolate(X, (OutSize, SizeTensor), (out_d, out_h, out_w), factors, *settings, scale_is_ratio=True)
