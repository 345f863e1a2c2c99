"""Overlaps and offsets of boxes. Arguments broadcast, with the coordinates on the last axis."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def rounded(values: Tensor) -> Tensor:
    """C's `round`: halves go away from zero, where torch's go to the even side."""
    whole = values.trunc()
    return whole + (2 * (values - whole)).trunc()


def centers_and_sizes(boxes: Tensor, pixel: int = 1) -> tuple[Tensor, Tensor]:
    sizes = boxes[..., 2:] - boxes[..., :2] + pixel
    return boxes[..., :2] + sizes / 2, sizes


def encode(anchors: Tensor, boxes: Tensor) -> Tensor:
    """The deltas that take anchors to boxes, in pixels: the shift in anchor sizes, and the log of the growth."""
    (start, size), (end, grown) = centers_and_sizes(anchors), centers_and_sizes(boxes)
    return torch.cat([(end - start) / size, (grown / size).log()], -1)


def decode(anchors: Tensor, deltas: Tensor, pixel: int = 1, max_log_growth: float | None = None) -> Tensor:
    """The inverse of `encode`."""
    center, size = centers_and_sizes(anchors, pixel)
    growth = deltas[..., 2:] if max_log_growth is None else deltas[..., 2:].clamp(max=max_log_growth)
    center, half = deltas[..., :2] * size + center, growth.exp() * size / 2
    return torch.cat([center - half, center + half - pixel], -1)


def clip_to(boxes: Tensor, height_and_width: Tensor) -> Tensor:
    """The boxes, moved inside an image's pixels."""
    return torch.minimum(boxes, height_and_width[..., [1, 0, 1, 0]].to(boxes.dtype) - 1).clamp(min=0)


def original_size(image_info: Tensor) -> Tensor:
    """(height, width) before resizing, from (height, width, scale)."""
    return rounded(image_info[..., :2] / image_info[..., 2:])


def area(boxes: np.ndarray, pixel: int) -> np.ndarray:
    """A box that is inside out has none."""
    width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return (width + pixel) * (height + pixel) * ((width >= 0) & (height >= 0))


def _shared_sides(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    columns = [np.ascontiguousarray(np.moveaxis(boxes, -1, 0)) for boxes in (first, second)]
    return [
        np.minimum(columns[0][axis + 2], columns[1][axis + 2]) - np.maximum(columns[0][axis], columns[1][axis])
        for axis in (0, 1)
    ]


def overlap(first: np.ndarray, second: np.ndarray, pixel: int) -> np.ndarray:
    """Intersection over union as suppression sees it, of boxes or of polygons. Boxes with any gap share nothing."""
    if first.shape[-1] != 4:
        return _polygon_overlap(*np.broadcast_arrays(first, second))
    width, height = _shared_sides(first, second)
    shared = (width + pixel) * (height + pixel)
    # Not the sign of the shared sides: a box that is inside out still overlaps one around it.
    apart = (second[..., 0] > first[..., 2]) | (second[..., 2] < first[..., 0])
    apart |= (second[..., 1] > first[..., 3]) | (second[..., 3] < first[..., 1])
    with np.errstate(all="ignore"):
        return np.where(apart, 0, shared / (area(first, pixel) + area(second, pixel) - shared))


def pixel_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union [m, n] of boxes [m, 4] and [n, 4] as labelling sees it: part of a pixel counts."""
    first, second = first[:, None], second[None]
    width, height = _shared_sides(first, second)
    shared = np.maximum(width + 1, 0) * np.maximum(height + 1, 0)
    areas = [(boxes[..., 2] - boxes[..., 0] + 1) * (boxes[..., 3] - boxes[..., 1] + 1) for boxes in (first, second)]
    return np.divide(shared, areas[0] + areas[1] - shared, out=np.zeros_like(shared), where=shared != 0)


def _polygon_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    result = np.zeros(first.shape[:-1], first.dtype)
    near = np.ones(result.shape, bool)
    for a, b in ((first[..., axis::2], second[..., axis::2]) for axis in (0, 1)):
        near &= (a.min(-1) < b.max(-1)) & (b.min(-1) < a.max(-1))
    first, second = first[near].astype(np.float64), second[near].astype(np.float64)
    shared, areas = _shared_area(first, second), (_polygon_area(first), _polygon_area(second))
    result[near] = np.divide(shared, sum(areas) - shared, out=np.zeros_like(shared), where=areas[0] * areas[1] > 0)
    return result


def _edges(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Where each edge starts, and how far it goes: x, y, run and rise."""
    x, y = polygons[:, 0::2], polygons[:, 1::2]
    return x, y, np.roll(x, -1, 1) - x, np.roll(y, -1, 1) - y


def _polygon_area(polygons: np.ndarray) -> np.ndarray:
    _, y, run, rise = _edges(polygons)
    return np.abs((run * (y + rise / 2)).sum(1))


def _shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that simple polygons [n, 2k] share, convex or not.

    A polygon is a signed sum of the regions under its edges, so this is a signed sum over pairs of edges of the area
    under the lower one. Of min(a, b) = (a + b - |a - b|) / 2, only the last term survives that sum.
    """
    sides = [part[:, :, None] for part in _edges(first)], [part[:, None] for part in _edges(second)]
    left = np.maximum(*(np.minimum(x, x + run) for x, _, run, _ in sides))
    right = np.minimum(*(np.maximum(x, x + run) for x, _, run, _ in sides))
    ends = np.stack([left, right])
    start, end = np.subtract(*(y + (ends - x) * rise / np.where(run == 0, 1, run) for x, y, run, rise in sides))
    total = np.abs(start) + np.abs(end)
    mean_gap = np.divide(start**2 + end**2, total, out=total.copy(), where=start * end < 0) / 2
    signs = np.sign(sides[0][2]) * np.sign(sides[1][2])
    return np.abs((signs * np.maximum(right - left, 0) * mean_gap).sum((1, 2))) / 2
