"""Functions of one image: a Pillow image, an array [H, W] or [H, W, C], or a tensor [C, H, W].

The result is of the same kind. The three kinds round and interpolate differently, each as it does in Paddle.
"""

from __future__ import annotations

import numbers
from collections.abc import Sized
from typing import Any

import numpy as np

from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.vision.image import image_size, is_pil_image, is_tensor_image
from fluid_on_torch.v2.vision.transforms import geometry, on_opencv, on_pillow, on_tensor

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "affine", "center_crop", "crop",
    "erase", "hflip", "normalize", "pad", "perspective", "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip


def _kind(img: Any) -> Any:
    image_size(img)  # It refuses what is no image.
    return on_pillow if is_pil_image(img) else on_tensor if is_tensor_image(img) else on_opencv


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def to_tensor(pic: Any, data_format: str = "CHW") -> Any:
    """The image as a tensor in the layout "CHW" or "HWC". Bytes become float32 values in [0, 1]."""
    if is_tensor_image(pic):
        return pic if data_format.upper() == "CHW" else T.transpose(pic, [1, 2, 0])
    check_choice("to_tensor", "data_format", data_format, ("CHW", "HWC"))
    array = np.atleast_3d(_kind(pic).pixels(pic))
    array = np.ascontiguousarray(array.transpose(2, 0, 1) if data_format == "CHW" else array)
    return T.to_tensor(array * np.float32(1 / 255) if array.dtype == np.uint8 else array)


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """(img - mean) / std, with a value of each for every channel. A Pillow image becomes an array.

    Args:
        to_rgb: First reverses the last axis of an array.
    """
    shape = (-1, 1, 1) if data_format.upper() == "CHW" else (1, 1, -1)
    mean, std = (np.array(values, np.float32).reshape(shape) for values in (mean, std))
    if is_tensor_image(img):
        return (img - T.to_tensor(mean)) / T.to_tensor(std)
    array = np.array(img, np.float32) if is_pil_image(img) else img
    return ((array[..., ::-1] if to_rgb else array) - mean) / std


def resize(img: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """Resize to (height, width), or with one number so that the shorter side has that length."""
    width, height = image_size(img)
    if isinstance(size, numbers.Integral):
        if size == (shorter := min(width, height)):
            return img
        size = [int(int(size) * length / shorter) for length in (height, width)]
    if not isinstance(size, Sized) or len(size) != 2:
        raise TypeError(f"resize: size must be an integer or (height, width), got {size!r}")
    height, width = size  # type: ignore[misc]
    return _kind(img).resize(img, width, height, interpolation)


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """Add a border.

    Args:
        padding: One width; (left and right, top and bottom); or (left, top, right, bottom).
        padding_mode: "constant" for `fill`, "edge", "reflect", or "symmetric", which repeats the edge too.
    """
    check_choice("pad", "padding_mode", padding_mode, ("constant", "edge", "reflect", "symmetric"))
    return _kind(img).pad(img, geometry.sides(padding), _tupled(fill), padding_mode)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """The window that starts at (top, left)."""
    return _kind(img).crop(img, top, left, height, width)


def center_crop(img: Any, output_size: Any) -> Any:
    """The window of this (height, width) in the middle."""
    (width, height), (rows, columns) = image_size(img), geometry.pair(output_size)
    return crop(img, round((height - rows) / 2), round((width - columns) / 2), rows, columns)


def hflip(img: Any) -> Any:
    """Swap left and right."""
    return _kind(img).flip(img, True)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return _kind(img).flip(img, False)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """A factor of 0 gives black, and 1 the image."""
    return _kind(img).adjust_brightness(img, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """A factor of 0 gives an even grey, and 1 the image."""
    return _kind(img).adjust_contrast(img, contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """A factor of 0 gives shades of grey, and 1 the image. For an array, Paddle draws the factor from 1 ± this one."""
    return _kind(img).adjust_saturation(img, saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Move each hue by this share of the colour circle."""
    if abs(hue_factor) > 0.5:
        raise ValueError(f"adjust_hue: hue_factor must lie in [-0.5, 0.5], got {hue_factor}")
    return _kind(img).adjust_hue(img, hue_factor)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The luminance of an RGB image, in 1 or 3 channels."""
    check_choice("to_grayscale", "num_output_channels", num_output_channels, (1, 3))
    return _kind(img).to_grayscale(img, num_output_channels)


def rotate(
    img: Any, angle: float, interpolation: str = "nearest", expand: bool = False, center: Any = None, fill: Any = 0
) -> Any:
    """Turn anticlockwise by `angle` degrees about `center` (x, y). With `expand`, the result holds the whole image."""
    return _kind(img).rotate(img, angle, interpolation, expand, _tupled(center), _tupled(fill))


def affine(
    img: Any,
    angle: float,
    translate: Any,
    scale: float,
    shear: Any,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Any = None,
) -> Any:
    """Shear along x or (x, y), turn and scale about `center`, and shift by `translate` (x, y). Angles are degrees."""
    shear = [shear, 0] if isinstance(shear, numbers.Real) else [shear[0], shear[-1]]
    if scale <= 0 or len(translate) != 2:
        raise ValueError(f"affine: scale must be positive and translate a pair, got {scale} and {translate}")
    return _kind(img).affine(img, (angle, translate, scale, shear), interpolation, _tupled(fill), _tupled(center))


def perspective(img: Any, startpoints: Any, endpoints: Any, interpolation: str = "nearest", fill: Any = 0) -> Any:
    """Project so that four points (x, y) move to four others."""
    return _kind(img).perspective(img, startpoints, endpoints, interpolation, _tupled(fill))


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Write `v` into the window of height `h` and width `w` that starts at row `i` and column `j`."""
    return _kind(img).erase(img, slice(i, i + h), slice(j, j + w), v, inplace)
