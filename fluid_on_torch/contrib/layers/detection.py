"""The contributed layer for object detection."""

from __future__ import annotations

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.layers.detection.nms import declared_as_in_paddle

__all__ = ["multiclass_nms2"]


def multiclass_nms2(
    bboxes: Value,
    scores: Value,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    name: str | None = None,
) -> Value | tuple[Value, Value]:
    """`multiclass_nms`, with no rows if it finds nothing, and on request each row's place among the flattened boxes."""
    found, index = emit(
        "multiclass_nms2",
        name=name,
        outputs=("Out", "Index"),
        stop_gradient=True,
        BBoxes=bboxes,
        Scores=scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    declared_as_in_paddle((found, index), bboxes, scores)
    return (found, index) if return_index else found
