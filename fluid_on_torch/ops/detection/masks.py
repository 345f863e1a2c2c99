"""Mask R-CNN's targets: each foreground region's object, drawn from its polygons on a small grid."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import pixel_overlaps
from fluid_on_torch.ops.detection.per_image import check_shape, host, joined, rows_of
from fluid_on_torch.ops.detection.target_assign import annotated_images, spread_by_class
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta
from fluid_on_torch.ops.utils.segments import ranges

_FINENESS = 5  # COCO's masks trace an outline on a grid this many times finer than the pixels.


def _outline(corners: np.ndarray) -> np.ndarray:
    """The grid points [n, 2] along a closed polygon, a step at a time on each edge's longer axis."""
    following = np.roll(corners, -1, 0)
    moves = following - corners
    steps, major = np.abs(moves).max(1), np.abs(moves).argmax(1)
    backwards = moves[np.arange(len(moves)), major] < 0
    # An edge is always interpolated from its lower end, so that it rounds alike in both directions.
    origin = np.where(backwards[:, None], following, corners)
    slope = np.where(backwards[:, None], -moves, moves) / np.maximum(steps, 1)[:, None]
    edge, step = np.arange(len(moves)).repeat(steps + 1), ranges(np.zeros_like(steps), steps + 1)
    exact = origin[edge] + slope[edge] * np.where(backwards[edge], steps[edge] - step, step)[:, None]
    return np.where(major[edge, None] == (0, 1), exact, exact + 0.5).astype(int)


def _fill(polygon: np.ndarray, size: int) -> np.ndarray:
    """Which pixels [size, size] lie inside: going down a column, each crossing of the outline flips the answer."""
    points = _outline((polygon.astype(np.float64) * _FINENESS + 0.5).astype(int))
    before, after = points[:-1], points[1:]
    x = np.where(after[:, 0] < before[:, 0], after[:, 0], after[:, 0] - 1)
    column, within = np.divmod(x, _FINENESS)
    crosses = (before[:, 0] != after[:, 0]) & (within == _FINENESS // 2) & (column >= 0) & (column < size)
    row = np.ceil((np.minimum(before, after)[crosses, 1] - _FINENESS // 2) / _FINENESS).clip(0, size).astype(int)
    flips = np.bincount(column[crosses] * size + row, minlength=size * size)[: size * size]
    return (flips.cumsum() % 2 == 1).reshape(size, size).T


def _mask(polygons: list[np.ndarray], region: np.ndarray, size: int) -> np.ndarray:
    sides = np.maximum(region[2:] - region[:2], 1)
    return np.any([_fill((polygon - region[:2]) * size / sides, size) for polygon in polygons], 0).ravel()


def _mask_shape(num_classes: int, resolution: int) -> dict[str, Meta]:
    masks = rows_of(num_classes * resolution**2, dtype=torch.int32)
    return {"MaskRois": rows_of(4), "RoiHasMaskInt32": rows_of(1, dtype=torch.int32), "MaskInt32": masks}


@op("generate_mask_labels", outputs=("MaskRois", "RoiHasMaskInt32", "MaskInt32"), shape=_mask_shape, grad=False)
def generate_mask_labels(
    ImInfo: Tensor,
    GtClasses: Ragged,
    IsCrowd: Ragged,
    GtSegms: Ragged,
    Rois: Ragged,
    LabelsInt32: Ragged,
    *,
    num_classes: int,
    resolution: int,
) -> tuple[Ragged, ...]:
    """The foreground regions, their numbers in their image, and their masks by class, with -1 for the other classes.

    GtSegms are points [n, 2], with a LoD of images, objects and polygons. An image without foreground gets one
    region whose mask is all -1.
    """
    check_shape(GtSegms.data, "GtSegms", -1, 2)
    if len(GtSegms.lod) != 3:
        raise ValueError(f"GtSegms must have 3 levels of LoD (images, objects, polygons), got {len(GtSegms.lod)}")
    points = host(GtSegms.data)
    polygons = [points[start:end] for start, end in pairwise(GtSegms.lod[2])]
    shapes = [polygons[start:end] for start, end in pairwise(GtSegms.lod[1])]
    batch = annotated_images(ImInfo, GtClasses=GtClasses, IsCrowd=IsCrowd, Rois=Rois, LabelsInt32=LabelsInt32)
    images: list[list[np.ndarray]] = []
    for first, (info, classes, crowd, regions, labels) in zip(GtSegms.lod[0], batch):
        labels, regions = labels.ravel(), regions / info[2]
        chosen = np.flatnonzero(labels > 0)
        masks = np.zeros((len(chosen), resolution**2), np.int32)
        if len(chosen):
            objects = [shapes[first + index] for index in np.flatnonzero((classes.ravel() > 0) & (crowd.ravel() == 0))]
            if not objects:
                raise ValueError(f"image {len(images)} has foreground regions, but no object that is not a crowd")
            bounds = np.array([[*own.min(0), *own.max(0)] for own in map(np.concatenate, objects)])
            for mask, region, nearest in zip(masks, regions[chosen], pixel_overlaps(bounds, regions[chosen]).argmax(0)):
                mask[:] = _mask(objects[nearest], region, resolution)
            regions = regions[chosen]
        else:
            chosen, regions = np.flatnonzero(labels == 0)[:1], regions[:1]
        targets = spread_by_class(masks, labels[chosen], len(chosen), num_classes, fill=-1)
        images.append([regions[: len(chosen)] * info[2], chosen[:, None], targets])
    return tuple(joined(Rois.data, parts) for parts in zip(*images))
