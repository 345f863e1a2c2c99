"""Training targets for anchors and regions: which are objects, which are background, and where each should move."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import encode, pixel_overlaps
from fluid_on_torch.ops.detection.per_image import by_image, check_shape, host, joined, rows_of
from fluid_on_torch.ops.schema.attributes import Floats
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta

_TIE = 1e-5
_ANCHOR_TARGETS = {
    "LocationIndex": rows_of(dtype=torch.int32),
    "ScoreIndex": rows_of(dtype=torch.int32),
    "TargetLabel": rows_of(1, dtype=torch.int32),
    "TargetBBox": rows_of(4),
    "BBoxInsideWeight": rows_of(4),
}
_RETINANET_TARGETS = _ANCHOR_TARGETS | {"ForegroundNumber": rows_of(1, dtype=torch.int32)}


def _sample(items: np.ndarray, count: int, at_random: bool, open_slots: int | None = None) -> np.ndarray:
    """The first `count` items. With `at_random` they are a reservoir, whose first `open_slots` later items may take."""
    chosen = items[:count].copy()
    if at_random and len(items) > count:
        slots = (torch.rand(len(items) - count, dtype=torch.float64).numpy() * np.arange(count, len(items))).astype(int)
        taken = slots < (count if open_slots is None else min(open_slots, count))
        chosen[slots[taken]] = items[count:][taken]
    return chosen


def _deltas(anchors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return encode(torch.from_numpy(anchors), torch.from_numpy(boxes)).numpy()


def annotated_images(image_info: Tensor, **slots: Ragged) -> Iterator[tuple[np.ndarray, ...]]:
    """Each image's (height, width, scale), and its rows of each slot."""
    check_shape(image_info, "ImInfo", -1, 3)
    return zip(host(image_info), *(by_image(value, slot, len(image_info)) for slot, value in slots.items()))


def _classify(shares: np.ndarray, positive: float, negative: float) -> tuple[np.ndarray, np.ndarray]:
    """The foreground and background anchors, from overlaps [objects, anchors]. An object's best may be in both."""
    best = shares.max(0, initial=0)
    closest = (shares.max(1, initial=0, keepdims=True) - shares < _TIE).any(0)
    return np.flatnonzero(closest | ((best >= positive) & (len(shares) > 0))), np.flatnonzero(best < negative)


def _anchor_targets(
    anchors: np.ndarray,
    objects: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    front: np.ndarray,
    back: np.ndarray,
) -> list[np.ndarray]:
    """One image's part of each of `_ANCHOR_TARGETS`.

    An anchor chosen for both sides is background. It leaves a stand-in of weight 0 among the locations.
    """
    real = np.setdiff1d(front, back, assume_unique=True)
    real.sort()
    stand_ins = len(front) - len(real)
    located = np.concatenate([front[:1].repeat(stand_ins), real])
    nearest = shares[:, located].argmax(0) if len(located) else located
    classes = np.concatenate([labels[nearest[stand_ins:]], np.zeros(len(back), int)])
    weights = np.ones((len(located), 4), anchors.dtype)
    weights[:stand_ins] = 0
    scored = np.concatenate([real, np.sort(back)])
    return [located, scored, classes[:, None], _deltas(anchors[located], objects[nearest]), weights]


@op("rpn_target_assign", outputs=tuple(_ANCHOR_TARGETS), shape=lambda: _ANCHOR_TARGETS, grad=False, random=True)
def rpn_target_assign(
    Anchor: Tensor,
    GtBoxes: Ragged,
    IsCrowd: Ragged,
    ImInfo: Tensor,
    *,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    rpn_fg_fraction: float = 0.25,
    use_random: bool = True,
) -> tuple[Ragged, ...]:
    """Sample anchors [m, 4] inside each image for an RPN to learn from. Indices count through the whole batch."""
    check_shape(Anchor, "Anchor", -1, 4)
    check_shape(GtBoxes.data, "GtBoxes", len(IsCrowd.data), 4)
    anchors, margin, images = host(Anchor), rpn_straddle_thresh, []
    for image, (info, boxes, crowd) in enumerate(annotated_images(ImInfo, GtBoxes=GtBoxes, IsCrowd=IsCrowd)):
        fits = (anchors[:, :2] >= -margin).all(1) & (anchors[:, 2:] < info[1::-1] + margin).all(1)
        inside, objects = np.flatnonzero(fits | (margin < 0)), boxes[crowd.ravel() == 0] * info[2]
        shares = pixel_overlaps(objects, anchors[inside])
        front, back = _classify(shares, rpn_positive_overlap, rpn_negative_overlap)
        if rpn_fg_fraction > 0 and rpn_batch_size_per_im > 0:
            front = _sample(front, int(np.float32(rpn_fg_fraction * rpn_batch_size_per_im)), use_random)
            back = _sample(back, rpn_batch_size_per_im - len(front), use_random)
        targets = _anchor_targets(anchors[inside], objects, np.ones(len(objects), int), shares, front, back)
        images.append([inside[indices] + image * len(anchors) for indices in targets[:2]] + targets[2:])
    return tuple(joined(Anchor, parts) for parts in zip(*images))


@op("retinanet_target_assign", outputs=tuple(_RETINANET_TARGETS), shape=lambda: _RETINANET_TARGETS, grad=False)
def retinanet_target_assign(
    Anchor: Tensor,
    GtBoxes: Ragged,
    GtLabels: Ragged,
    IsCrowd: Ragged,
    ImInfo: Tensor,
    *,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Ragged, ...]:
    """Label all anchors [m, 4] with a class or as background. ForegroundNumber is one more than the locations."""
    check_shape(Anchor, "Anchor", -1, 4)
    check_shape(GtBoxes.data, "GtBoxes", len(IsCrowd.data), 4)
    anchors, images = host(Anchor), []
    batch = annotated_images(ImInfo, GtBoxes=GtBoxes, GtLabels=GtLabels, IsCrowd=IsCrowd)
    for image, (info, boxes, labels, crowd) in enumerate(batch):
        objects, labels = boxes[crowd.ravel() == 0] * info[2], labels.ravel()[crowd.ravel() == 0]
        shares = pixel_overlaps(objects, anchors)
        front, back = _classify(shares, positive_overlap, negative_overlap)
        targets = _anchor_targets(anchors, objects, labels, shares, front, back)
        indices = [own + image * len(anchors) for own in targets[:2]]
        images.append([*indices, *targets[2:], np.array([[len(front) + 1]])])
    return tuple(joined(Anchor, parts) for parts in zip(*images))


def _region_shape(class_nums: int, bbox_reg_weights: Floats) -> dict[str, Meta]:
    if len(bbox_reg_weights) != 4:
        raise ValueError(f"bbox_reg_weights must be 4 numbers, got {list(bbox_reg_weights)}")
    by_class = dict.fromkeys(("BboxTargets", "BboxInsideWeights", "BboxOutsideWeights"), rows_of(4 * class_nums))
    return {"Rois": rows_of(4), "LabelsInt32": rows_of(1, dtype=torch.int32), **by_class}


def spread_by_class(values: np.ndarray, labels: np.ndarray, rows: int, classes: int, fill: Any = 0) -> np.ndarray:
    """[rows, classes · k], where the first rows hold their `values` [n, k] at their label, unless it is 0."""
    if labels.max(initial=0) >= classes:
        raise ValueError(f"labels must be below the number of classes, {classes}, got {labels.max()}")
    spread = np.full((rows, classes, values.shape[1]), fill, values.dtype)
    own = np.flatnonzero(labels > 0)
    spread[own, labels[own]] = values[own]
    return spread.reshape(rows, classes * values.shape[1])


@op(
    "generate_proposal_labels",
    outputs=("Rois", "LabelsInt32", "BboxTargets", "BboxInsideWeights", "BboxOutsideWeights"),
    shape=_region_shape,
    grad=False,
    random=True,
)
def generate_proposal_labels(
    RpnRois: Ragged,
    GtClasses: Ragged,
    IsCrowd: Ragged,
    GtBoxes: Ragged,
    ImInfo: Tensor,
    *,
    batch_size_per_im: int,
    fg_fraction: float,
    fg_thresh: float,
    bg_thresh_hi: float,
    bg_thresh_lo: float,
    bbox_reg_weights: Floats,
    class_nums: int,
    use_random: bool = True,
    is_cascade_rcnn: bool = False,
    is_cls_agnostic: bool = False,
) -> tuple[Ragged, ...]:
    """Sample regions, the objects themselves among them, for Fast R-CNN's head: foreground first, then background.

    A cascade's regions already begin with the objects, and it keeps all that qualify.
    """
    check_shape(RpnRois.data, "RpnRois", -1, 4)
    check_shape(GtBoxes.data, "GtBoxes", len(IsCrowd.data), 4)
    batch = annotated_images(ImInfo, RpnRois=RpnRois, GtClasses=GtClasses, IsCrowd=IsCrowd, GtBoxes=GtBoxes)
    images = []
    for info, regions, classes, crowd, objects in batch:
        boxes = regions / info[2]
        if is_cascade_rcnn:
            boxes[: len(objects)] = regions[: len(objects)]
        elif len(regions):
            boxes = np.concatenate([objects, boxes])
        shares = pixel_overlaps(objects, boxes)
        best = shares.max(0, initial=0)
        best[np.flatnonzero(crowd.ravel()[: len(boxes)])] = -1
        usable = (boxes[:, 2:] - boxes[:, :2] + 1 > 0).all(1) | (not is_cascade_rcnn)
        is_front = (best >= fg_thresh) & (len(objects) > 0)
        front = np.flatnonzero(usable & is_front)
        back = np.flatnonzero(usable & ~is_front & (best >= bg_thresh_lo) & (best < bg_thresh_hi))
        if not is_cascade_rcnn:
            front = _sample(front, int(np.float32(batch_size_per_im * fg_fraction)), use_random)
            # Paddle redraws only as many background regions as it has foreground ones; the rest are the best scored.
            back = _sample(back, batch_size_per_im - len(front), use_random, open_slots=len(front))
        nearest = (best[front] - shares[:, front] < _TIE).argmax(0) if len(front) else front
        labels, count = classes.ravel()[nearest], len(front) + len(back)
        deltas = _deltas(boxes[front], objects[nearest]) / np.array(bbox_reg_weights, boxes.dtype)
        columns = np.minimum(labels, 1) if is_cls_agnostic else labels
        targets, weights = (spread_by_class(own, columns, count, class_nums) for own in (deltas, np.ones_like(deltas)))
        chosen = boxes[np.concatenate([front, back])] * info[2]
        images.append([chosen, np.pad(labels, (0, len(back)))[:, None], targets, weights, weights])
    return tuple(joined(RpnRois.data, parts) for parts in zip(*images))
