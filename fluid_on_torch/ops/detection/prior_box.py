"""The default boxes at each cell of a feature map. They depend on shapes alone, so they are made once and shared.

The arithmetic rounds where Paddle's does: priors often tie for a small object, and then the last bit picks the match.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.detection.per_image import check_shape
from fluid_on_torch.ops.schema.attributes import Floats, Ints
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta, product
from fluid_on_torch.ops.utils.segments import index_tensor

Pair = tuple[float, float]
_KEPT_GRIDS = 64


def _precision(dtype: torch.dtype | None) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


@functools.lru_cache(_KEPT_GRIDS)
def _kept(
    make: Callable[..., np.ndarray], device: torch.device, dtype: torch.dtype, variances: Floats, *arguments: Any
) -> tuple[Tensor, Tensor]:
    real = np.float64 if dtype is torch.float64 else np.float32
    boxes = make(real, *arguments).astype(real)
    return index_tensor(boxes, device), index_tensor(np.tile(np.array(variances, real), (*boxes.shape[:3], 1)), device)


def _grid(make: Callable[..., np.ndarray], features: Tensor, variances: Floats, *rest: Any) -> tuple[Tensor, Tensor]:
    """`make(float type, (width, height), *rest)` as a tensor [height, width, boxes, 4], and its variances."""
    key = [tuple(item) if isinstance(item, list) else item for item in (variances, _size(features), *rest)]
    return _kept(make, features.device, _precision(features.dtype), *key)


def _size(images: Tensor) -> Pair:
    return images.shape[3], images.shape[2]


def _cells(real: Any, size: Pair) -> np.ndarray:
    """The (x, y) of each cell: [height, width, 1, 2]."""
    return np.stack(np.meshgrid(*(np.arange(side, dtype=real) for side in size)), -1)[:, :, None]


def _steps(real: Any, size: Pair, image: Pair, steps: Pair) -> np.ndarray:
    return np.array(steps, real) if all(steps) else np.array(image, real) / np.array(size, real)


def _corners(centers: np.ndarray, halves: np.ndarray) -> np.ndarray:
    return np.concatenate([centers - halves, centers + halves], -1)


def _declared(features: Meta, count: int, variances: Floats, **positive: Floats) -> Meta:
    check_shape(features, "Input", -1, -1, -1, -1)
    if len(variances) != 4:
        raise ValueError(f"variances must be 4 numbers, got {list(variances)}")
    for name, values in {"variances": variances, **positive}.items():
        if not values or min(values) <= 0:
            raise ValueError(f"{name} must be one or more positive numbers, got {list(values)}")
    return Meta((*features.shape[2:], count, 4), _precision(features.dtype))


def _distinct_ratios(ratios: Floats, flip: bool) -> list[float]:
    found = [1.0]
    for ratio in ratios:
        if all(abs(ratio - other) >= 1e-6 for other in found):
            found += [ratio, float(np.float32(1 / ratio))] if flip else [ratio]
    return found


def _prior_shape(
    Input: Meta, Image: Meta, min_sizes: Floats, max_sizes: Floats, aspect_ratios: Floats, variances: Floats, flip: bool
) -> dict[str, Meta]:
    check_shape(Image, "Image", -1, -1, -1, -1)
    if max_sizes and (len(max_sizes) != len(min_sizes) or any(a >= b for a, b in zip(min_sizes, max_sizes))):
        raise ValueError(f"max_sizes must have a larger size for each of {list(min_sizes)}, got {list(max_sizes)}")
    count = len(_distinct_ratios(aspect_ratios, flip)) * len(min_sizes) + len(max_sizes)
    return dict.fromkeys(("Boxes", "Variances"), _declared(Input, count, variances, min_sizes=min_sizes))


def _priors(
    real: Any, size: Pair, image: Pair, steps: Pair, offset: float, clip: bool, halves: tuple[Pair, ...]
) -> np.ndarray:
    centers = (_cells(real, size) + real(offset)) * _steps(real, size, image, steps)
    boxes = _corners(centers, np.array(halves, real)) / np.array(image * 2, real)
    return boxes.clip(0, 1) if clip else boxes


@functools.lru_cache(_KEPT_GRIDS)
def _half_sizes(smalls: Floats, larges: Floats, ratios: Floats, flip: bool, squares_first: bool) -> tuple[Pair, ...]:
    roots = np.sqrt(np.array(_distinct_ratios(ratios, flip), np.float32), dtype=np.float64)
    sizes: list[Any] = []
    for index, small in enumerate(np.array(smalls, np.float32)):
        own = [(small * root, small / root) for root in roots]
        if larges:
            own.insert(1 if squares_first else len(own), (np.sqrt(small * np.float32(larges[index])),) * 2)
        sizes += own
    return tuple((float(width) / 2, float(height) / 2) for width, height in sizes)


@op("prior_box", outputs=("Boxes", "Variances"), shape=_prior_shape, lod=None, grad=False, ignore=("use_quantizer",))
def prior_box(
    Input: Tensor,
    Image: Tensor,
    *,
    min_sizes: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats,
    variances: Floats,
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """SSD's normalized priors: each min size at each ratio, and a square of side √(min size · max size)."""
    halves = _half_sizes(tuple(min_sizes), tuple(max_sizes), tuple(aspect_ratios), flip, min_max_aspect_ratios_order)
    return _grid(_priors, Input, variances, _size(Image), (step_w, step_h), offset, clip, halves)


def _density_shape(
    Input: Meta,
    Image: Meta,
    variances: Floats,
    flatten_to_2d: bool,
    fixed_sizes: Floats,
    fixed_ratios: Floats,
    densities: Ints,
) -> dict[str, Meta]:
    check_shape(Image, "Image", -1, -1, -1, -1)
    if len(densities) != len(fixed_sizes):
        raise ValueError(f"each of the fixed_sizes {list(fixed_sizes)} needs one density, got {list(densities)}")
    count = len(fixed_ratios) * sum(density**2 for density in densities)
    meta = _declared(Input, count, variances, fixed_sizes=fixed_sizes, fixed_ratios=fixed_ratios, densities=densities)
    shape = (product(meta.shape[:3]), 4) if flatten_to_2d else meta.shape
    return dict.fromkeys(("Boxes", "Variances"), meta._replace(shape=shape))


def _dense_priors(
    real: Any, size: Pair, image: Pair, steps: Pair, offset: float, clip: bool, *kinds: Any
) -> np.ndarray:
    sides, ratios, densities = kinds
    step = _steps(real, size, image, steps)
    centers, span = ((_cells(real, size) + real(offset)) * step).astype(np.float64), int(step.sum() / 2)
    parts = []
    for side, density in zip(np.array(sides, np.float32), densities):
        shift = span // density
        first = (centers - span / 2 + shift / 2).astype(np.float32)
        spread = (first + _cells(np.float32, (density, density)).reshape(-1, 2) * shift).astype(np.float64)
        for root in np.sqrt(np.array(ratios, np.float32)):
            parts.append(_corners(spread, np.array([side * root, side / root]) / 2))
    boxes = np.concatenate(parts, 2) / np.array(image * 2)
    return boxes.clip(0, 1) if clip else boxes.clip([0, 0, -np.inf, -np.inf], [np.inf, np.inf, 1, 1])


@op("density_prior_box", outputs=("Boxes", "Variances"), shape=_density_shape, lod=None, grad=False)
def density_prior_box(
    Input: Tensor,
    Image: Tensor,
    *,
    variances: Floats,
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    fixed_sizes: Floats = (),
    fixed_ratios: Floats = (),
    densities: Ints = (),
) -> tuple[Tensor, Tensor]:
    """Normalized priors, with each size repeated density x density times across its cell."""
    kinds = fixed_sizes, fixed_ratios, densities
    boxes, spreads = _grid(_dense_priors, Input, variances, _size(Image), (step_w, step_h), offset, clip, *kinds)
    return (boxes.reshape(-1, 4), spreads.reshape(-1, 4)) if flatten_to_2d else (boxes, spreads)


def _anchor_shape(
    Input: Meta, anchor_sizes: Floats, aspect_ratios: Floats, variances: Floats, stride: Floats
) -> dict[str, Meta]:
    if len(stride) != 2:
        raise ValueError(f"stride must be a width and a height, got {list(stride)}")
    count = len(anchor_sizes) * len(aspect_ratios)
    meta = _declared(Input, count, variances, anchor_sizes=anchor_sizes, aspect_ratios=aspect_ratios, stride=stride)
    return dict.fromkeys(("Anchors", "Variances"), meta)


def _anchors(real: Any, size: Pair, sides: Floats, ratios: Floats, stride: Pair, offset: float) -> np.ndarray:
    step, ratio = np.array(stride, real), np.array(ratios, real)
    width = np.floor(np.sqrt(step.prod() / ratio) + 0.5)
    bases = np.stack([width, np.floor(width * ratio + 0.5)], -1)
    sizes = (np.array(sides, real)[:, None] / step * bases[:, None]).reshape(-1, 2)
    return _corners(_cells(real, size) * step + real(offset) * (step - 1), (sizes - 1) / 2)


@op("anchor_generator", outputs=("Anchors", "Variances"), shape=_anchor_shape, lod=None, grad=False)
def anchor_generator(
    Input: Tensor,
    *,
    anchor_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    stride: Floats = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Faster R-CNN's anchors in pixels: each ratio of height to width, at each size."""
    return _grid(_anchors, Input, variances, anchor_sizes, aspect_ratios, stride, offset)
