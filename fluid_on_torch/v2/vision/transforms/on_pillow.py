"""Transforms of Pillow images."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.core import departures
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2.vision.image import library
from fluid_on_torch.v2.vision.transforms import geometry


def _filter(interpolation: str) -> Any:
    check_choice("a Pillow image", "interpolation", interpolation, _FILTERS)
    return library("PIL.Image").Resampling[interpolation.upper()]


_FILTERS = ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")


def _colour(img: Any, fill: Any) -> Any:
    return (fill,) * min(len(img.getbands()), 3) if isinstance(fill, int) else fill


def pixels(img: Any) -> np.ndarray:
    array = np.array(img)
    return array.astype(np.uint8) * 255 if img.mode == "1" else array.astype(np.int32) if img.mode == "I;16" else array


def resize(img: Any, width: int, height: int, interpolation: str) -> Any:
    return img.resize((width, height), _filter(interpolation))


def pad(img: Any, sides: tuple[int, int, int, int], fill: Any, mode: str) -> Any:
    if mode == "constant":
        padded = library("PIL.ImageOps").expand(img, sides, fill)
    else:
        array = np.asarray(img)
        padded = library("PIL.Image").fromarray(np.pad(array, [sides[1::2], sides[::2], (0, 0)][: array.ndim], mode))  # type: ignore[call-overload]
    if img.mode == "P":
        padded.putpalette(img.getpalette())
    return padded


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    return img.crop((left, top, left + width, top + height))


def flip(img: Any, horizontally: bool) -> Any:
    return (library("PIL.ImageOps").mirror if horizontally else library("PIL.ImageOps").flip)(img)


def adjust_brightness(img: Any, factor: float) -> Any:
    return library("PIL.ImageEnhance").Brightness(img).enhance(factor)


def adjust_contrast(img: Any, factor: float) -> Any:
    return library("PIL.ImageEnhance").Contrast(img).enhance(factor)


def adjust_saturation(img: Any, factor: float) -> Any:
    return library("PIL.ImageEnhance").Color(img).enhance(factor)


def adjust_hue(img: Any, turns: float) -> Any:
    if img.mode in ("1", "L", "I", "F"):
        return img
    hue, *others = img.convert("HSV").split()
    turned = hue.point([(level + int(turns * 255)) % 256 for level in range(256)])
    return library("PIL.Image").merge("HSV", (turned, *others)).convert(img.mode)


def to_grayscale(img: Any, channels: int) -> Any:
    return img.convert("L") if channels == 1 else img.convert("L").convert("RGB")


def rotate(img: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Any:
    return img.rotate(angle, _filter(interpolation), expand, center, fillcolor=_colour(img, fill))


def _warp(img: Any, kind: str, coefficients: np.ndarray, interpolation: str, fill: Any) -> Any:
    if np.any(fill):
        departures.meet("pillow_warp_fill")
    method = library("PIL.Image").Transform[kind]
    return img.transform(img.size, method, coefficients.tolist(), _filter(interpolation), fillcolor=_colour(img, fill))


def affine(img: Any, motion: tuple[Any, ...], interpolation: str, fill: Any, center: Any) -> Any:
    matrix = geometry.affine_matrix(center or (img.width / 2, img.height / 2), *motion)
    return _warp(img, "AFFINE", matrix.ravel()[:6], interpolation, fill)


def perspective(img: Any, startpoints: Any, endpoints: Any, interpolation: str, fill: Any) -> Any:
    matrix = geometry.perspective_matrix(startpoints, endpoints)
    return _warp(img, "PERSPECTIVE", matrix.ravel()[:8], interpolation, fill)


def erase(img: Any, rows: slice, columns: slice, value: Any, inplace: bool) -> Any:
    array = np.array(img, np.uint8)
    array[rows, columns] = value
    return library("PIL.Image").fromarray(array)
