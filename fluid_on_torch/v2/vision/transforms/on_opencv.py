"""Transforms of arrays [H, W] or [H, W, C], through OpenCV."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluid_on_torch.core import departures
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2.vision.image import library
from fluid_on_torch.v2.vision.transforms import geometry

_FILTERS = {"nearest": "NEAREST", "bilinear": "LINEAR", "area": "AREA", "bicubic": "CUBIC", "lanczos": "LANCZOS4"}
_BORDERS = {"constant": "CONSTANT", "edge": "REPLICATE", "reflect": "REFLECT_101", "symmetric": "REFLECT"}
_MID_GREY = 74  # The level that Paddle's contrast keeps, whatever the image's own mean.


def _filter(interpolation: str) -> int:
    check_choice("an array", "interpolation", interpolation, tuple(_FILTERS))
    return getattr(library("cv2"), f"INTER_{_FILTERS[interpolation]}")


def _with_axes_of(img: np.ndarray, result: np.ndarray) -> np.ndarray:
    """OpenCV drops an axis of one channel."""
    return result[..., None] if result.ndim < img.ndim else result


def pixels(img: np.ndarray) -> np.ndarray:
    return img


def resize(img: np.ndarray, width: int, height: int, interpolation: str) -> np.ndarray:
    return _with_axes_of(img, library("cv2").resize(img, (width, height), interpolation=_filter(interpolation)))


def pad(img: np.ndarray, sides: tuple[int, int, int, int], fill: Any, mode: str) -> np.ndarray:
    cv2 = library("cv2")
    border = getattr(cv2, f"BORDER_{_BORDERS[mode]}")
    return _with_axes_of(img, cv2.copyMakeBorder(img, *sides[1::2], *sides[::2], border, value=fill))


def crop(img: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    return img[top : top + height, left : left + width]


def flip(img: np.ndarray, horizontally: bool) -> np.ndarray:
    flipped = library("cv2").flip(img, int(horizontally))
    return flipped if horizontally else _with_axes_of(img, flipped)  # As in Paddle, `hflip` loses a single channel.


def _stretched(img: np.ndarray, factor: float, fixed_level: int) -> np.ndarray:
    levels = ((np.arange(256) - fixed_level) * factor + fixed_level).clip(0, 255).astype(np.uint8)
    return _with_axes_of(img, library("cv2").LUT(img, levels))


def adjust_brightness(img: np.ndarray, factor: float) -> np.ndarray:
    return _stretched(img, factor, 0)


def adjust_contrast(img: np.ndarray, factor: float) -> np.ndarray:
    return _stretched(img, factor, _MID_GREY)


def adjust_saturation(img: np.ndarray, factor: float) -> np.ndarray:
    cv2, colour = library("cv2"), img.astype(np.float32)
    if departures.meet("array_saturation"):
        factor = np.random.uniform(max(1 - factor, 0), 1 + factor)
    grey = cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)[..., None]
    return (colour * factor + grey * (1 - factor)).clip(0, 255).astype(img.dtype)


def adjust_hue(img: np.ndarray, turns: float) -> np.ndarray:
    cv2 = library("cv2")
    np.random.random()  # Paddle spends a draw here, so the draws that follow are the same.
    hsv = cv2.cvtColor(img.astype(np.uint8), cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] += np.uint8(int(turns * 255) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)


def to_grayscale(img: np.ndarray, channels: int) -> np.ndarray:
    cv2 = library("cv2")
    return cv2.cvtColor(img, cv2.COLOR_RGB2GRAY)[..., None].repeat(channels, 2)


def _warped(img: np.ndarray, matrix: np.ndarray, size: Any, interpolation: str, fill: Any) -> np.ndarray:
    warp = library("cv2").warpAffine if len(matrix) == 2 else library("cv2").warpPerspective
    return _with_axes_of(img, warp(img, matrix, size, flags=_filter(interpolation), borderValue=fill))


def rotate(img: np.ndarray, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> np.ndarray:
    size = width, height = img.shape[1], img.shape[0]
    center = center or (width / 2, height / 2)
    matrix = library("cv2").getRotationMatrix2D(center, angle, 1)
    if expand:
        size = geometry.extent(geometry.affine_matrix(center, -angle).round(12), (0, width), (0, height))
        matrix[:, 2] += np.subtract(size, (width, height)) / 2
    return _warped(img, matrix, size, interpolation, fill)


def affine(img: np.ndarray, motion: tuple[Any, ...], interpolation: str, fill: Any, center: Any) -> np.ndarray:
    (angle, translate, scale, shear), size = motion, img.shape[1::-1]
    across, down = (math.tan(math.radians(degrees)) for degrees in shear)
    turn = library("cv2").getRotationMatrix2D(center or (size[0] / 2, size[1] / 2), angle, scale)
    matrix = np.array([[1, down], [across, 1]]) @ turn
    matrix[:, 2] = translate
    return _warped(img, matrix, size, interpolation, (fill,) * 3 if isinstance(fill, int) else fill)


def perspective(img: np.ndarray, startpoints: Any, endpoints: Any, interpolation: str, fill: Any) -> np.ndarray:
    matrix = library("cv2").getPerspectiveTransform(np.float32(startpoints), np.float32(endpoints))
    return _warped(img, matrix, img.shape[1::-1], interpolation, fill)


def erase(img: np.ndarray, rows: slice, columns: slice, value: Any, inplace: bool) -> np.ndarray:
    erased = img if inplace else img.copy()
    erased[rows, columns] = value
    return erased
