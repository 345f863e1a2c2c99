"""Mean average precision, as PASCAL VOC defines it, over one batch or accumulated over many."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import overlap
from fluid_on_torch.ops.detection.per_image import beside, by_image, check_shape, host, joined, rows_of
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta


def _judge(found: np.ndarray, objects: np.ndarray, counted: np.ndarray, threshold: float) -> np.ndarray:
    """Rows of (class, score, whether it is a hit) for one image, less the detections of objects that don't count."""
    found = found[np.argsort(-found[:, 1], kind="stable")]
    hits = np.zeros(len(found), found.dtype)
    if not len(objects):
        return np.column_stack([found[:, :2], hits])
    shares = overlap(found[:, None, 2:].clip(0, 1), objects[None, :, -4:], 0)
    shares = np.where((found[:, :1] == objects[:, 0]) & ~np.isnan(shares), shares, -1)
    nearest, close = shares.argmax(1), shares.max(1) > threshold
    hits[np.flatnonzero(close)[np.unique(nearest[close], return_index=True)[1]]] = 1
    return np.column_stack([found[:, :2], hits])[~close | counted[nearest]]


def _average_precision(hits: np.ndarray, misses: np.ndarray, objects: int, eleven_points: bool) -> float:
    """From rows of (score, flag)."""
    if not objects:
        return 0.0
    true, false = (rows[np.argsort(-rows[:, 0], kind="stable"), 1].cumsum() for rows in (hits, misses))
    precision, recall = true / (true + false), (true / true.dtype.type(objects)).astype(np.float64)
    if eleven_points:
        return sum(float(precision[recall >= tenths / 10].max(initial=0)) for tenths in range(11)) / 11
    return float(precision @ np.diff(recall, prepend=0))


def _map_shape(class_num: int, ap_type: str) -> dict[str, Meta]:
    if ap_type not in ("integral", "11point"):
        raise ValueError(f"ap_type must be 'integral' or '11point', got {ap_type!r}")
    counts = Meta((class_num, 1), torch.int32)
    return {"AccumPosCount": counts, "AccumTruePos": rows_of(2), "AccumFalsePos": rows_of(2), "MAP": Meta((1,))}


@op(
    "detection_map",
    outputs=("MAP", "AccumPosCount", "AccumTruePos", "AccumFalsePos"),
    shape=_map_shape,
    lod=None,
    grad=False,
    may_be_unset=("PosCount", "TruePos", "FalsePos"),
)
def detection_map(
    DetectRes: Ragged,
    Label: Ragged,
    HasState: Tensor | None = None,
    PosCount: Tensor | None = None,
    TruePos: Ragged | None = None,
    FalsePos: Ragged | None = None,
    *,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: str = "integral",
) -> tuple[Tensor, Tensor, Ragged, Ragged]:
    """Score rows of (class, score, box) against rows of (class, [difficult,] box), all normalized.

    The state is each class's number of objects, and its detections as (score, hit) and as (score, miss).
    """
    like = DetectRes.data
    if Label.data.ndim != 2 or Label.data.shape[1] not in (5, 6):
        raise ValueError(f"Label must have rows of 5 or 6 numbers, got the shape {list(Label.data.shape)}")
    truths = by_image(Label, "Label")
    if like.shape == (1, 1):  # How multiclass_nms says that it found nothing.
        detections = [host(like.new_empty(0, 6))] * len(truths)
    else:
        check_shape(like, "DetectRes", -1, 6)
        detections = by_image(DetectRes, "DetectRes", len(truths))
    judged, labels = [], []
    for found, objects in zip(detections, truths):
        counted = (np.abs(objects[:, 1]) < 1e-6) | (evaluate_difficult or objects.shape[1] == 5)
        judged.append(_judge(found, objects, counted, overlap_threshold))
        labels.append(objects[counted, 0].astype(int))
    rows, seen = np.concatenate(judged), np.concatenate(labels)
    counts = dict(zip(*(part.tolist() for part in np.unique(seen, return_counts=True))))
    hits = {label: rows[rows[:, 0] == label, 1:] for label in {*range(class_num), *counts}}
    misses = {label: np.column_stack([own[:, 0], 1 - own[:, 1]]) for label, own in hits.items()}
    if HasState is not None and PosCount is not None and HasState.flatten()[0]:
        check_shape(PosCount.flatten(), "PosCount, flattened,", class_num)
        counts |= {label: count + counts.get(label, 0) for label, count in enumerate(PosCount.flatten().tolist())}
        for slot, state, flags in (("TruePos", TruePos, hits), ("FalsePos", FalsePos, misses)):
            if state is None or state.data is None:
                raise ValueError(f"PosCount holds a state, so {slot} must too")
            for label, earlier in zip(range(class_num), by_image(state, slot)):
                flags[label] = np.concatenate([earlier, flags[label]])
    # Paddle compares background_label with the number of objects. So the default, 0, skips the absent classes.
    precisions = [
        _average_precision(hits[label], misses[label], count, ap_type == "11point")
        for label, count in counts.items()
        if count != background_label
    ]
    return (
        like.new_full((1,), sum(precisions) / max(len(precisions), 1)),
        beside(like, np.array([[counts.get(label, 0)] for label in range(class_num)])),
        joined(like, [hits[label] for label in range(class_num)]),
        joined(like, [misses[label] for label in range(class_num)]),
    )
