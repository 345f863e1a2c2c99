"""A two-stage detector's regions: proposing them, and moving them between the levels of a feature pyramid."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import area, clip_to, decode
from fluid_on_torch.ops.detection.nms import best_first, suppress
from fluid_on_torch.ops.detection.per_image import beside, check_shape, counts_of, host, images_of, joined, rows_of
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta

_MAX_LOG_GROWTH = math.log(1000 / 16)
_COUNTS = Meta((-1,), torch.int32)
_PROPOSALS = {
    "RpnRois": rows_of(4),
    "RpnRoiProbs": rows_of(1),
    "RpnRoisLod": Meta((-1,), torch.int64),
    "RpnRoisNum": _COUNTS,
}


def _anchor_rows(scores: Tensor, deltas: Tensor, anchors: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    check_shape(scores, "Scores", -1, -1, -1, -1)
    check_shape(deltas, "BboxDeltas", len(scores), 4 * scores.shape[1], *scores.shape[2:])
    anchors, variances = anchors.reshape(-1, 4), variances.reshape(-1, 4)
    for slot, value in (("Anchors", anchors), ("Variances", variances)):
        check_shape(value, f"{slot}, as rows,", math.prod(scores.shape[1:]), 4)
    return anchors, variances


@op(
    "generate_proposals",
    outputs=("RpnRois", "RpnRoiProbs", "RpnRoisLod?", "RpnRoisNum?"),
    shape=lambda: _PROPOSALS,
    grad=False,
)
def generate_proposals(
    Scores: Tensor,
    BboxDeltas: Tensor,
    ImInfo: Tensor,
    Anchors: Tensor,
    Variances: Tensor,
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
) -> tuple[Ragged, Ragged, Tensor, Tensor]:
    """Decode the anchors with the best Scores [n, anchors, h, w], drop the small ones, and suppress overlaps."""
    anchors, variances = _anchor_rows(Scores, BboxDeltas, Anchors, Variances)
    check_shape(ImInfo, "ImInfo", len(Scores), 3)
    regions, probabilities = [], []
    for scores, deltas, info in zip(host(Scores.permute(0, 2, 3, 1).flatten(1)), BboxDeltas, ImInfo):
        best = best_first(scores, pre_nms_topN or -1)
        deltas = deltas.permute(1, 2, 0).reshape(-1, 4)[best] * variances[best]
        boxes = host(clip_to(decode(anchors[best], deltas, max_log_growth=_MAX_LOG_GROWTH), info))
        sides = (boxes[:, 2:] - boxes[:, :2]) / host(info).astype(boxes.dtype)[2] + 1
        kept = np.flatnonzero((sides >= max(min_size, 1)).all(1))
        if nms_thresh > 0:
            kept = kept[suppress(boxes[kept], nms_thresh, eta, 1, post_nms_topN or -1)]
        regions.append(boxes[kept])
        probabilities.append(scores[best[kept], None])
    result = joined(Scores, regions)
    return result, joined(Scores, probabilities), counts_of(result).cumsum(0), counts_of(result)


@op(
    "generate_proposals_v2",
    outputs=("RpnRois", "RpnRoiProbs", "RpnRoisNum?"),
    shape=lambda: {name: meta for name, meta in _PROPOSALS.items() if name != "RpnRoisLod"},
    grad=False,
)
def generate_proposals_v2(
    Scores: Tensor,
    BboxDeltas: Tensor,
    ImShape: Tensor,
    Anchors: Tensor,
    Variances: Tensor,
    *,
    pre_nms_topN: int,
    post_nms_topN: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Ragged, Ragged, Tensor]:
    """`generate_proposals` for images of (height, width) that have no scale. One without a region gets a zero box."""
    anchors, variances = _anchor_rows(Scores, BboxDeltas, Anchors, Variances)
    check_shape(ImShape, "ImShape", len(Scores), -1)
    regions, probabilities, pixel = [], [], int(pixel_offset)
    for scores, deltas, size in zip(host(Scores.permute(0, 2, 3, 1).flatten(1)), BboxDeltas, ImShape):
        best = best_first(scores, pre_nms_topN or -1)
        deltas = deltas.permute(1, 2, 0).reshape(-1, 4)[best] * variances[best]
        boxes = host(clip_to(decode(anchors[best], deltas, pixel, _MAX_LOG_GROWTH), size + (1 - pixel)))
        kept = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + pixel >= max(min_size, 1)).all(1))
        if nms_thresh > 0:
            kept = kept[suppress(boxes[kept], nms_thresh, eta, pixel, post_nms_topN or -1)]
        regions.append(boxes[kept] if len(kept) else np.zeros((1, 4), boxes.dtype))
        probabilities.append(scores[best[kept], None] if len(kept) else np.zeros((1, 1), scores.dtype))
    result = joined(Scores, regions)
    return result, joined(Scores, probabilities), counts_of(result)


def _distribute_shape(min_level: int, max_level: int) -> dict[str, Meta | list[Meta]]:
    if max_level < min_level:
        raise ValueError(f"max_level can't be below min_level {min_level}, got {max_level}")
    levels = max_level - min_level + 1
    restore = Meta((-1, 1), torch.int32)
    return {"MultiFpnRois": [rows_of(4)] * levels, "RestoreIndex": restore, "MultiLevelRoIsNum": [_COUNTS] * levels}


@op(
    "distribute_fpn_proposals",
    outputs=("MultiFpnRois", "RestoreIndex", "MultiLevelRoIsNum?"),
    shape=_distribute_shape,
    grad=False,
)
def distribute_fpn_proposals(
    FpnRois: Ragged,
    RoisNum: Tensor | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Ragged], Tensor, list[Tensor]]:
    """Send each region to the level refer_level + log2(√area / refer_scale). RestoreIndex gathers them back."""
    check_shape(FpnRois.data, "FpnRois", -1, 4)
    batch, boxes = images_of(FpnRois, "FpnRois", counts=RoisNum), host(FpnRois.data)
    octaves = np.log2(np.sqrt(area(boxes, pixel_offset)) / refer_scale + 1e-6)
    levels = np.floor(octaves + refer_level).clip(min_level, max_level)
    images = list(zip(np.split(boxes, batch.offsets[1:-1]), np.split(levels, batch.offsets[1:-1])))
    parts = [
        joined(FpnRois.data, [own[chosen == level] for own, chosen in images])
        for level in range(min_level, max_level + 1)
    ]
    restore = np.argsort(np.argsort(levels, kind="stable"))[:, None]
    return parts, beside(FpnRois.data, restore), [counts_of(part) for part in parts]


@op(
    "collect_fpn_proposals",
    outputs=("FpnRois", "RoisNum?"),
    shape=lambda: {"FpnRois": rows_of(4), "RoisNum": _COUNTS},
    grad=False,
)
def collect_fpn_proposals(
    MultiLevelRois: list[Ragged],
    MultiLevelScores: list[Tensor],
    MultiLevelRoIsNum: list[Tensor] | None = None,
    *,
    post_nms_topN: int,
) -> tuple[Ragged, Tensor]:
    """The best regions of all levels and of the whole batch, by image and then best first."""
    if post_nms_topN < 0:
        raise ValueError(f"post_nms_topN can't be negative, got {post_nms_topN}")
    sizes = [[len(rois.data) for rois in MultiLevelRois], [scores.numel() for scores in MultiLevelScores]]
    if sizes[0] != sizes[1]:
        raise ValueError(f"each region needs one score, but the levels have {sizes[0]} regions and {sizes[1]} scores")
    counts: Any = MultiLevelRoIsNum or [None for _ in MultiLevelRois]
    levels = [images_of(rois, "MultiLevelRois", counts=own) for rois, own in zip(MultiLevelRois, counts)]
    scores = np.concatenate([host(own).ravel() for own in MultiLevelScores])
    best = len(scores) - 1 - best_first(scores[::-1], post_nms_topN)  # In Paddle, the later of equal scores wins.
    boxes = np.concatenate([host(rois.data) for rois in MultiLevelRois])[best]
    images = np.concatenate([level.host_ids for level in levels])[best]
    count = max(level.count for level in levels)
    result = joined(MultiLevelRois[0].data, [boxes[images == image] for image in range(count)])
    return result, counts_of(result)
