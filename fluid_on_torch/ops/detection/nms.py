"""Non-maximum suppression, and the ops that turn scored boxes into rows of (class, score, coordinates)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import clip_to, decode, original_size, overlap
from fluid_on_torch.ops.detection.per_image import by_image, check_shape, counts_of, host, joined, rows_of
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta, Rule

_BLOCK = 128
_COORDINATES = (4, 8, 16, 24, 32)


def best_first(scores: np.ndarray, limit: int = -1) -> np.ndarray:
    """The indices of the `limit` best scores, or of all if it is negative. Equal scores keep their order."""
    if 0 < limit < len(scores):
        near = np.flatnonzero(~(scores < np.partition(scores, -limit)[-limit]))
        return near[np.argsort(-scores[near], kind="stable")[:limit]]
    return np.argsort(-scores, kind="stable")[: limit if limit >= 0 else None]


def _above(scores: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    found = np.flatnonzero(scores > threshold)
    return found[best_first(scores[found], limit)]


def suppress(
    boxes: np.ndarray, threshold: float, eta: float, pixel: int, limit: int = -1, labels: np.ndarray | None = None
) -> np.ndarray:
    """The first `limit` boxes, of those given best first, that overlap no kept box of their label by over `threshold`.

    With `eta` below 1, a label's threshold shrinks by that factor with each box kept, for as long as it exceeds 0.5.
    """
    if labels is not None and not 0 <= limit < len(boxes):  # Nothing would stop early, so each label goes alone.
        groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
        parts = [own[suppress(boxes[own], threshold, eta, pixel)] for own in groups]
        return np.sort(np.concatenate([np.arange(0), *parts]))

    def overlaps(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        shares = overlap(boxes[rows, None], boxes[None, columns], pixel)
        return shares if labels is None else np.where(labels[rows, None] == labels[columns], shares, -np.inf)

    kept, initial = np.arange(0), boxes.dtype.type(threshold)
    thresholds: dict[int, Any] = {}
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        worst = overlaps(block, kept).max(1, initial=-np.inf)
        block, worst = block[worst <= initial], worst[worst <= initial]
        within, alive = overlaps(block, block), np.ones(len(block), bool)
        if eta < 1 and threshold > 0.5:
            for row, label in enumerate([0] * len(block) if labels is None else labels[block].tolist()):
                current = thresholds.get(label, initial)
                alive[row] = within[row, :row][alive[:row]].max(initial=worst[row]) <= current
                if alive[row] and current > 0.5:
                    thresholds[label] = current * boxes.dtype.type(eta)
        else:
            # Each round settles at least one more box, and chains of overlaps are short.
            beats = np.triu(~(within <= initial), 1)
            while not np.array_equal(alive, survivors := ~beats[alive].any(0)):
                alive = survivors
        kept = np.concatenate([kept, block[alive]])
        if 0 <= limit <= len(kept):
            return kept[:limit]
    return kept


@op("nms", outputs="KeepBoxesIdxs", shape=lambda: Meta((-1,), torch.int64), lod=None, grad=False)
def nms(Boxes: Tensor, *, iou_threshold: float = 1.0) -> Tensor:
    """The indices of the Boxes [n, 4], given best first, that overlap no kept one by over `iou_threshold`."""
    check_shape(Boxes, "Boxes", -1, 4)
    return torch.from_numpy(suppress(host(Boxes), iou_threshold, 1.0, 0)).to(Boxes.device)


def _candidates(scores: np.ndarray, background: int, threshold: float, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels and box numbers of each class's best scores [classes, boxes], class by class."""
    found = [_above(row, threshold, 0 if label == background else limit) for label, row in enumerate(scores)]
    return np.arange(len(found)).repeat([len(own) for own in found]), np.concatenate(found)


def _detections(labels: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return np.column_stack([labels.astype(boxes.dtype), scores, boxes])


def _nms_shape(*outputs: str) -> Rule:
    """The rule for Out, and for these of Index and the counts."""
    others = {name: rows_of(1, dtype=torch.int32) if name == "Index" else Meta((-1,), torch.int32) for name in outputs}

    def rule(BBoxes: Meta) -> dict[str, Meta]:
        check_shape(BBoxes, "BBoxes", -1, -1, -1)
        return {"Out": rows_of(BBoxes.shape[2] + 2 if BBoxes.shape[2] > 0 else -1), **others}

    return rule


def _check_batch(boxes: Tensor, scores: Tensor, widths: Sequence[int] = _COORDINATES) -> None:
    if boxes.ndim != 3 or boxes.shape[2] not in widths:
        raise ValueError(f"BBoxes must be [images, boxes, one of {list(widths)}], got {list(boxes.shape)}")
    check_shape(scores, "Scores", boxes.shape[0], -1, boxes.shape[1])


def _or_marker(found: Ragged) -> Ragged:
    """Paddle's first NMS ops mark a batch that has no detection with a single -1."""
    return found if len(found.data) else Ragged(found.data.new_full((1, 1), -1), ((0, 1),))


@op("multiclass_nms3", outputs=("Out", "Index?", "NmsRoisNum?"), shape=_nms_shape("Index", "NmsRoisNum"), grad=False)
def multiclass_nms3(
    BBoxes: Ragged,
    Scores: Tensor,
    RoisNum: Tensor | None = None,
    *,
    background_label: int = 0,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> tuple[Ragged, Ragged, Tensor]:
    """Each image's detections by class, their places among the flattened boxes, and how many each image has.

    Either BBoxes [images, boxes, 4 or a polygon] are shared by the classes of Scores [images, classes, boxes], or
    BBoxes [boxes, classes, 4] have a LoD and Scores are [boxes, classes].
    """
    images: Any
    if shared := Scores.ndim == 3:
        _check_batch(BBoxes.data, Scores)
        images = zip(host(BBoxes.data), host(Scores))
    else:
        check_shape(Scores, "Scores", len(BBoxes.data), -1)
        check_shape(BBoxes.data, "BBoxes", *Scores.shape, 4)
        all_boxes = by_image(BBoxes, "BBoxes", counts=RoisNum)
        all_scores = by_image(Ragged(Scores, BBoxes.lod), "Scores", counts=RoisNum)
        images = ((boxes.reshape(-1, 4), scores.T) for boxes, scores in zip(all_boxes, all_scores))
    found, places, offset = [], [], 0
    for boxes, scores in images:
        label, number = _candidates(scores, background_label, score_threshold, nms_top_k)
        score, place = scores[label, number], number if shared else number * len(scores) + label
        order = best_first(score)
        kept = order[suppress(boxes[place[order]], nms_threshold, nms_eta, not normalized, keep_top_k, label[order])]
        kept = np.sort(kept) if shared else kept[np.lexsort((number[kept], label[kept]))]
        found.append(_detections(label[kept], score[kept], boxes[place[kept]]))
        places.append(offset + place[kept, None])
        offset += len(boxes)
    result = joined(Scores, found)
    return result, joined(Scores, places), counts_of(result)


@op("multiclass_nms2", outputs=("Out", "Index"), shape=_nms_shape("Index"), grad=False)
def multiclass_nms2(
    BBoxes: Ragged,
    Scores: Tensor,
    *,
    background_label: int = 0,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> tuple[Ragged, Ragged]:
    """`multiclass_nms3` without the counts."""
    return multiclass_nms3(**locals())[:2]


@op("multiclass_nms", shape=_nms_shape(), grad=False)
def multiclass_nms(
    BBoxes: Ragged,
    Scores: Tensor,
    *,
    background_label: int = 0,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> Ragged:
    """The detections of `multiclass_nms3`, or [[-1]] if the batch has none."""
    return _or_marker(multiclass_nms3(**locals())[0])


def _merge_neighbours(boxes: np.ndarray, scores: np.ndarray, threshold: float, pixel: int) -> None:
    """Fold each box into the one before it if they overlap, as a mean weighted by score. Their scores add up."""
    head = 0
    for index in range(1, len(boxes)):
        if overlap(boxes[index, None], boxes[head, None], pixel)[0] > threshold:
            total = scores[index] + scores[head]
            boxes[head] = (boxes[index] * scores[index] + boxes[head] * scores[head]) / total
            scores[head], scores[index] = total, -np.inf
        else:
            head = index


@op("locality_aware_nms", shape=_nms_shape(), grad=False)
def locality_aware_nms(
    BBoxes: Tensor,
    Scores: Tensor,
    *,
    background_label: int = -1,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    keep_top_k: int,
    normalized: bool = True,
) -> Ragged:
    """EAST's suppression, for one class: merge runs of overlapping boxes, then go on as `multiclass_nms` does."""
    _check_batch(BBoxes, Scores)
    check_shape(Scores, "Scores", -1, 1, -1)
    found = []
    for boxes, (scores,) in zip(host(BBoxes).copy(), host(Scores).copy()):
        _merge_neighbours(boxes, scores, nms_threshold, not normalized)
        label, order = _candidates(scores[None], background_label, score_threshold, nms_top_k)
        kept = suppress(boxes[order], nms_threshold, nms_eta, not normalized, keep_top_k)
        found.append(_detections(label[kept], scores[order[kept]], boxes[order[kept]]))
    return _or_marker(joined(Scores, found))


def _decays(boxes: np.ndarray, pixel: int, gaussian: bool, sigma: float) -> np.ndarray:
    """The factor on each score, for boxes given best first."""
    shares = np.triu(overlap(boxes[:, None], boxes[None], pixel), 1)
    worst = np.fmax.reduce(shares, 0, initial=0)[:, None]
    with np.errstate(all="ignore"):
        factors = np.exp((worst**2 - shares**2) * sigma) if gaussian else (1 - shares) / (1 - worst)
    return np.fmin.reduce(factors, 0, initial=1, where=np.triu(np.ones(factors.shape, bool), 1))


@op("matrix_nms", outputs=("Out", "Index", "RoisNum?"), shape=_nms_shape("Index", "RoisNum"), grad=False)
def matrix_nms(
    BBoxes: Tensor,
    Scores: Tensor,
    *,
    background_label: int = 0,
    score_threshold: float,
    post_threshold: float = 0.0,
    nms_top_k: int,
    keep_top_k: int,
    normalized: bool = True,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
) -> tuple[Ragged, Ragged, Tensor]:
    """SOLOv2's soft suppression: a score decays with the box's overlap with better ones. Rows come best first."""
    _check_batch(BBoxes, Scores, [4])
    decays = functools.partial(_decays, pixel=not normalized, gaussian=use_gaussian, sigma=gaussian_sigma)
    found, places = [], []
    for image, (boxes, scores) in enumerate(zip(host(BBoxes), host(Scores))):
        label, number = _candidates(scores, background_label, score_threshold, nms_top_k)
        classes = np.split(boxes[number], np.flatnonzero(np.diff(label)) + 1)
        score = scores[label, number] * np.concatenate([decays(own) for own in classes])
        kept = _above(score, post_threshold, keep_top_k)
        found.append(_detections(label[kept], score[kept], boxes[number[kept]]))
        places.append(image * len(boxes) + number[kept, None])
    result = joined(Scores, found)
    return result, joined(Scores, places), counts_of(result)


@op("retinanet_detection_output", shape=lambda: rows_of(6), grad=False)
def retinanet_detection_output(
    BBoxes: list[Tensor],
    Scores: list[Tensor],
    Anchors: list[Tensor],
    ImInfo: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> Ragged:
    """Decode the best of each level's Scores [images, anchors, classes], and suppress. Classes count from 1."""
    if not len(BBoxes) == len(Scores) == len(Anchors):
        counts = [len(BBoxes), len(Scores), len(Anchors)]
        raise ValueError(f"BBoxes, Scores and Anchors must have one tensor for each level, got {counts}")
    check_shape(ImInfo, "ImInfo", -1, 3)
    for deltas, scores, anchors in zip(BBoxes, Scores, Anchors):
        check_shape(anchors, "Anchors", -1, 4)
        check_shape(deltas, "BBoxes", len(ImInfo), *anchors.shape)
        check_shape(scores, "Scores", len(ImInfo), len(anchors), -1)
    thresholds = [score_threshold] * (len(Scores) - 1) + [0.0]  # So that the coarsest level always proposes some.
    found = []
    for image, info in enumerate(ImInfo):
        levels = []
        for deltas, scores, anchors, threshold in zip(BBoxes, Scores, Anchors, thresholds):
            flat = host(scores[image]).ravel()
            best = _above(flat, threshold, nms_top_k)
            number, label = np.divmod(best, scores.shape[2])
            boxes = clip_to(decode(anchors[number], deltas[image][number]) / info[2], original_size(info))
            levels.append(_detections(label + 1, flat[best], host(boxes)))
        rows = np.concatenate(levels)
        rows = rows[np.lexsort((rows[:, 0], -rows[:, 1]))]
        found.append(rows[suppress(rows[:, 2:], nms_threshold, nms_eta, 1, keep_top_k, rows[:, 0])])
    return joined(Scores[0], found)
