"""Transforms of tensors [C, H, W] or [N, C, H, W]. They are made of ops, so gradients pass through."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import dtype_name
from fluid_on_torch.framework import emit
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.nn import functional as F
from fluid_on_torch.v2.vision.transforms import geometry

_GREY = (0.2989, 0.587, 0.114)


def _as_batch(function: Callable[[Any], Any], img: Any) -> Any:
    if len(img.shape) not in (3, 4):
        raise ValueError(f"a tensor holds an image as [C, H, W], got the shape {list(img.shape)}")
    return function(img) if len(img.shape) == 4 else T.squeeze(function(T.unsqueeze(img, 0)), 0)


def _by_channel(values: Any, like: Any) -> Any:
    return T.to_tensor(np.reshape(values, (-1, 1, 1)), like.dtype)


def _is_float(img: Any) -> bool:
    return "float" in dtype_name(img.dtype)


def resize(img: Any, width: int, height: int, interpolation: str) -> Any:
    return _as_batch(lambda batch: F.interpolate(batch, [height, width], mode=interpolation.lower()), img)


def pad(img: Any, sides: tuple[int, int, int, int], fill: Any, mode: str) -> Any:
    if mode == "symmetric":
        raise ValueError("a tensor can't be padded in the mode 'symmetric': pass an array or a Pillow image")
    amounts, mode = [*sides[::2], *sides[1::2]], mode.replace("edge", "replicate")
    return _as_batch(lambda batch: F.pad(batch, amounts, mode, float(fill)), img)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    return img[..., top : top + height, left : left + width]


def flip(img: Any, horizontally: bool) -> Any:
    return T.flip(img, [-1 if horizontally else -2])


def to_grayscale(img: Any, channels: int) -> Any:
    grey = T.sum(img * _by_channel(_GREY, img), -3, keepdim=True)
    return T.concat([grey] * channels, -3)


def _blended(img: Any, target: Callable[[Any], Any], factor: float) -> Any:
    values = img if _is_float(img) else img.astype("float32")
    blend = values * float(factor) + target(values) * (1 - float(factor))
    return T.clip(blend, 0, 1 if _is_float(img) else 255).astype(img.dtype)


def _grey(img: Any) -> Any:
    return img if img.shape[-3] == 1 else to_grayscale(img, 1)


def adjust_brightness(img: Any, factor: float) -> Any:
    return _blended(img, T.zeros_like, factor)


def adjust_contrast(img: Any, factor: float) -> Any:
    return _blended(img, lambda values: T.mean(_grey(values), [-3, -2, -1], keepdim=True), factor)


def adjust_saturation(img: Any, factor: float) -> Any:
    return _blended(img, _grey, factor)


def adjust_hue(img: Any, turns: float) -> Any:
    if img.shape[-3] == 1:
        return img
    values = img if _is_float(img) else img.astype("float32")
    red, green, blue = T.split(values, 3, -3)
    top = T.max(values, -3, keepdim=True)
    chroma = top - T.min(values, -3, keepdim=True)
    divisor = T.where(chroma > 0, chroma, T.ones_like(chroma))
    beyond_red = T.where(top == green, (blue - red) / divisor + 2, (red - green) / divisor + 4)
    sixths = T.where(top == red, (green - blue) / divisor, beyond_red) + 6 * turns + _by_channel([5, 3, 1], values)
    sixths = sixths - 6 * emit("floor", X=sixths / 6)
    return (top - chroma * T.clip(2 - emit("abs", X=sixths - 2), 0, 1)).astype(img.dtype)


def _warped(img: Any, matrix: np.ndarray, size: Any, interpolation: str, fill: Any) -> Any:
    """`matrix` works on places that are measured from the middle of each image."""
    x, y = np.meshgrid(*(np.arange(length, dtype=np.float32) - (length - 1) / 2 for length in size))
    halves = np.array([img.shape[-1] / 2, img.shape[-2] / 2, 1], np.float32)
    places = np.stack([x, y, np.ones_like(x)], -1) @ (matrix.T.astype(np.float32) / halves)

    def sample(batch: Any) -> Any:
        grid = T.to_tensor(np.tile(places[..., :2] / places[..., 2:], (batch.shape[0], 1, 1, 1)), batch.dtype)
        sampled = F.grid_sample(batch, grid, interpolation, align_corners=False)
        if fill is None:
            return sampled
        inside = F.grid_sample(T.ones_like(batch[:, :1]), grid, interpolation, align_corners=False)
        return sampled * inside + (1 - inside) * _by_channel(fill, batch)

    return _as_batch(sample, img)


def _from_middle(img: Any, center: Any) -> tuple[float, float]:
    return (center[0] - img.shape[-1] / 2, center[1] - img.shape[-2] / 2) if center else (0, 0)


def rotate(img: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Any:
    size = width, height = img.shape[-1], img.shape[-2]
    matrix = geometry.affine_matrix(_from_middle(img, center), -angle % 360)
    if expand:
        size = geometry.extent(matrix.astype(np.float32), (-width / 2, width / 2), (-height / 2, height / 2))
    return _warped(img, matrix, size, interpolation, fill)


def affine(img: Any, motion: tuple[Any, ...], interpolation: str, fill: Any, center: Any) -> Any:
    matrix = geometry.affine_matrix(_from_middle(img, center), *motion)
    return _warped(img, matrix, img.shape[:-3:-1], interpolation, fill)


def perspective(img: Any, startpoints: Any, endpoints: Any, interpolation: str, fill: Any) -> Any:
    points = ([_from_middle(img, list(point)) for point in corners] for corners in (startpoints, endpoints))
    return _warped(img, geometry.perspective_matrix(*points), img.shape[:-3:-1], interpolation, fill)


def erase(img: Any, rows: slice, columns: slice, value: Any, inplace: bool) -> Any:
    erased = img if inplace else T.clone(img)
    erased[..., rows, columns] = value
    return erased
