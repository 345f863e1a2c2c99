"""Comparing, matching, encoding and clipping boxes."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.layers.detection.arguments import SEQUENCE, check_tensors

__all__ = [
    "bipartite_match",
    "box_clip",
    "box_coder",
    "box_decoder_and_assign",
    "iou_similarity",
    "polygon_box_transform",
    "target_assign",
]


def iou_similarity(x: Value, y: Value, box_normalized: bool = True, name: str | None = None) -> Value:
    """Intersection over union [m, n] of boxes [m, 4] and [n, 4].

    Args:
        box_normalized: Whether coordinates lie in [0, 1]. In pixels, a box includes both of its ends.
    """
    return emit("iou_similarity", name=name, X=x, Y=y, box_normalized=box_normalized)


def box_coder(
    prior_box: Value,
    prior_box_var: Any,
    target_box: Value,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Value:
    """Encode boxes [n, 4] as deltas [n, m, 4] from priors [m, 4], or decode those. Variances are [m, 4] or a list.

    Args:
        prior_box_var: The variances [priors, 4] that scale the deltas.
        code_type: "encode_center_size" or "decode_center_size".
        box_normalized: Whether coordinates lie in [0, 1]. In pixels, a box includes both of its ends.
        axis: In decoding, which axis of `target_box` the priors are repeated along.
    """
    if prior_box_var is not None and not isinstance(prior_box_var, (Value, *SEQUENCE)):
        raise TypeError(f"box_coder: prior_box_var must be a Variable or a list, got {type(prior_box_var).__name__}")
    variances: dict[str, Any] = {"variance" if isinstance(prior_box_var, SEQUENCE) else "PriorBoxVar": prior_box_var}
    return emit(
        "box_coder",
        name=name,
        PriorBox=prior_box,
        TargetBox=target_box,
        code_type=code_type,
        box_normalized=box_normalized,
        axis=axis,
        **variances,
    )


def box_clip(input: Value, im_info: Value, name: str | None = None) -> Value:
    """Move boxes inside their images, whose (height, width, scale) after resizing are `im_info` [images, 3]."""
    check_tensors("box_clip", FLOATS, input=input, im_info=im_info)
    return emit("box_clip", name=name, Input=input, ImInfo=im_info)


def box_decoder_and_assign(
    prior_box: Value,
    prior_box_var: Value,
    target_box: Value,
    box_score: Value,
    box_clip: float,
    name: str | None = None,
) -> tuple[Value, Value]:
    """Every class's decoded box [n, 4 · classes], and the best foreground class's [n, 4].

    Args:
        prior_box_var: The variances [priors, 4] that scale the deltas.
    """
    return emit(
        "box_decoder_and_assign",
        name=name,
        outputs=("DecodeBox", "OutputAssignBox"),
        PriorBox=prior_box,
        PriorBoxVar=prior_box_var,
        TargetBox=target_box,
        BoxScore=box_score,
        box_clip=box_clip,
    )


def polygon_box_transform(input: Value, name: str | None = None) -> Value:
    """EAST's corner offsets [n, 2k, height, width] as coordinates in the image."""
    check_tensors("polygon_box_transform", FLOATS, input=input)
    return emit("polygon_box_transform", name=name, Input=input)


def bipartite_match(
    dist_matrix: Value, match_type: str | None = None, dist_threshold: float | None = None, name: str | None = None
) -> tuple[Value, Value]:
    """For each image and column of similarities [rows, columns], the matching row or -1, and their similarity.

    Args:
        match_type: "bipartite", or "per_prediction", which also matches each leftover column that is similar enough.
        dist_threshold: The least similarity for "per_prediction".
    """
    outputs = ("ColToRowMatchIndices", "ColToRowMatchDist")
    return emit(
        "bipartite_match",
        name=name,
        outputs=outputs,
        DistMat=dist_matrix,
        match_type=match_type,
        dist_threshold=dist_threshold,
    )


def target_assign(
    input: Value,
    matched_indices: Value,
    negative_indices: Value | None = None,
    mismatch_value: int | None = None,
    name: str | None = None,
) -> tuple[Value, Value]:
    """Each prior's matching row of `input` [rows, p, k], as [images, priors, k], and a weight of 1 where it counts.

    Args:
        negative_indices: The priors that count as negatives, with a LoD by image.
        mismatch_value: The target of a prior that has no match.
    """
    return emit(
        "target_assign",
        name=name,
        outputs=("Out", "OutWeight"),
        X=input,
        MatchIndices=matched_indices,
        NegIndices=negative_indices,
        mismatch_value=mismatch_value,
    )
