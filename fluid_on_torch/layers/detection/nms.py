"""From scored boxes to detections, which are rows of (class, score, box) with a LoD, and their mean precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, emit, mode, unique_name
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.framework.tensor.operands import unless_ignored
from fluid_on_torch.layers.declared import declared_with_dtype
from fluid_on_torch.layers.detection.arguments import check_tensors, check_types
from fluid_on_torch.layers.detection.boxes import box_coder
from fluid_on_torch.layers.nn.activation import softmax
from fluid_on_torch.layers.tensor.manipulation import transpose
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.attributes import AttrType

__all__ = [
    "detection_map",
    "detection_output",
    "locality_aware_nms",
    "matrix_nms",
    "multiclass_nms",
    "retinanet_detection_output",
]

_PYTHON_TYPES = {AttrType.INT: int, AttrType.FLOAT: float, AttrType.BOOL: bool}


def _checked_nms(op_type: str, bboxes: Value, scores: Value, name: str | None, **attrs: Any) -> Any:
    """The outputs that an NMS op must have. Paddle wants each attribute in exactly its type."""
    definition = registry.lookup(op_type)
    check_tensors(op_type, FLOATS, bboxes=bboxes, scores=scores)
    for key, value in attrs.items():
        check_types(op_type, _PYTHON_TYPES[definition.attributes[key].type], **{key: value})
    if op_type == "locality_aware_nms" and (len(scores.shape) != 3 or scores.shape[1] != 1):
        raise AssertionError(f"{op_type}: scores must be [images, 1, boxes], got {list(scores.shape)}")
    outputs = tuple(key for key, slot in definition.outputs.items() if not slot.optional)
    found = emit(op_type, name=name, outputs=outputs, stop_gradient=True, BBoxes=bboxes, Scores=scores, **attrs)
    return declared_as_in_paddle(found, bboxes, scores)


def declared_as_in_paddle(found: Any, boxes: Value, scores: Value) -> Any:
    """An NMS op's results, with the rows that Paddle declares for them. How many there are is known only at a run."""
    if not mode.eager and dialect.current().nms_declares_box_count and len(scores.shape) == 3:
        for result in found if isinstance(found, tuple) else (found,):
            if len(result.shape) == 2:
                result.shape = (boxes.shape[1], result.shape[1])
    return found


def multiclass_nms(
    bboxes: Value,
    scores: Value,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Value:
    """Suppress each class's `nms_top_k` best boxes, and keep each image's `keep_top_k` best; [[-1]] if none is left.

    Boxes are [n, boxes, 4] with scores [n, classes, boxes], or [boxes, classes, 4] with a LoD and [boxes, classes].

    Args:
        score_threshold: Boxes that score less are dropped first.
        nms_threshold: A box is dropped if its IoU with a better one is above this.
        normalized: Whether coordinates lie in [0, 1]. In pixels, a box includes both of its ends.
        nms_eta: Below 1, it shrinks the threshold after each kept box, while that is above 0.5.
        background_label: The class that is no object. -1 means that there is none.
    """
    return _checked_nms("multiclass_nms", **locals())[0]


def locality_aware_nms(
    bboxes: Value,
    scores: Value,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    name: str | None = None,
) -> Value:
    """`multiclass_nms` for one class of boxes or polygons, after merging runs of overlapping ones.

    Args:
        score_threshold: Boxes that score less are dropped first.
        nms_top_k: How many of the best boxes enter the suppression. -1 means all.
        keep_top_k: How many boxes each image keeps. -1 means all.
        nms_threshold: A box is dropped if its IoU with a better one is above this.
        normalized: Whether coordinates lie in [0, 1]. In pixels, a box includes both of its ends.
        nms_eta: Below 1, it shrinks the threshold after each kept box, while that is above 0.5.
        background_label: The class that is no object. -1 means that there is none.
    """
    return _checked_nms("locality_aware_nms", **locals())[0]


def matrix_nms(
    bboxes: Value,
    scores: Value,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Value | tuple[Value, Value]:
    """Lower the scores [n, classes, boxes] of boxes that overlap better ones, and keep those over `post_threshold`.

    Args:
        score_threshold: Boxes that score less are dropped first.
        nms_top_k: How many of the best boxes enter the suppression. -1 means all.
        keep_top_k: How many boxes each image keeps. -1 means all.
        use_gaussian: Decays scores by a Gaussian of the overlap, and not linearly.
        background_label: The class that is no object. -1 means that there is none.
        normalized: Whether coordinates lie in [0, 1]. In pixels, a box includes both of its ends.
        return_index: Also returns each kept box's position in the input.
    """
    found, index = _checked_nms(
        "matrix_nms",
        bboxes,
        scores,
        name,
        score_threshold=score_threshold,
        post_threshold=post_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
    )
    return (found, index) if return_index else found


def detection_output(
    loc: Value,
    scores: Value,
    prior_box: Value,
    prior_box_var: Value,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Value | tuple[Value, Value]:
    """SSD's detections, from deltas [n, priors, 4] and logits [n, priors, classes].

    Args:
        prior_box_var: The variances [priors, 4] that scale the deltas.
        background_label: The class that is no object. -1 means that there is none.
        nms_threshold: A box is dropped if its IoU with a better one is above this.
        nms_top_k: How many of the best boxes enter the suppression. -1 means all.
        keep_top_k: How many boxes each image keeps. -1 means all.
        score_threshold: Boxes that score less are dropped first.
        nms_eta: Below 1, it shrinks the threshold after each kept box, while that is above 0.5.
        return_index: Also returns each kept box's position in the input.
    """
    boxes = box_coder(prior_box, prior_box_var, loc, "decode_center_size")
    scores = transpose(softmax(scores), [0, 2, 1])
    scores.stop_gradient = True
    found = emit(
        "multiclass_nms2" if return_index else "multiclass_nms",
        name=unique_name.generate("detection_output"),
        outputs=("Out", "Index") if return_index else "Out",
        stop_gradient=True,
        BBoxes=boxes,
        Scores=scores,
        background_label=unless_ignored("detection_output", "background_label", background_label, 0),
        nms_eta=unless_ignored("detection_output", "nms_eta", nms_eta, 1.0),
        nms_threshold=nms_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        score_threshold=score_threshold,
    )
    if return_index:
        declared_with_dtype(found[1], "int64")
    return declared_as_in_paddle(found, boxes, scores)


def retinanet_detection_output(
    bboxes: list[Value],
    scores: list[Value],
    anchors: list[Value],
    im_info: Value,
    score_threshold: float = 0.05,
    nms_top_k: int = 1000,
    keep_top_k: int = 100,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> Value:
    """RetinaNet's detections, from each level's deltas [n, m, 4], scores [n, m, classes] and anchors [m, 4].

    Args:
        im_info: Each image's (height, width, scale) after resizing, [images, 3].
        score_threshold: Boxes that score less are dropped first.
        nms_top_k: How many of the best boxes enter the suppression. -1 means all.
        keep_top_k: How many boxes each image keeps. -1 means all.
        nms_threshold: A box is dropped if its IoU with a better one is above this.
        nms_eta: Below 1, it shrinks the threshold after each kept box, while that is above 0.5.
    """
    layer = "retinanet_detection_output"
    for argument, levels in {"bboxes": bboxes, "scores": scores, "anchors": anchors}.items():
        check_types(layer, list, **{argument: levels})
        check_tensors(layer, FLOATS, **{f"{argument}[{index}]": level for index, level in enumerate(levels)})
    check_tensors(layer, FLOATS, im_info=im_info)
    found = emit(
        layer,
        stop_gradient=True,
        BBoxes=bboxes,
        Scores=scores,
        Anchors=anchors,
        ImInfo=im_info,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        nms_eta=unless_ignored(layer, "nms_eta", nms_eta, 1.0),
    )
    return declared_as_in_paddle(found, bboxes[0], scores[0])


def detection_map(
    detect_res: Value,
    label: Value,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.3,
    evaluate_difficult: bool = True,
    has_state: Value | None = None,
    input_states: Sequence[Value] | None = None,
    out_states: Sequence[Value] | None = None,
    ap_version: str = "integral",
) -> Value:
    """The mean average precision [1] of detections against rows of (class, [difficult,] box).

    The states are three variables that carry it from batch to batch. They are read only where `has_state` is not 0.

    Args:
        background_label: The class that is no object. -1 means that there is none.
        overlap_threshold: The least IoU for a match.
        evaluate_difficult: Whether objects marked as difficult count.
        ap_version: "integral" or "11point".
    """
    states: dict[str, Any] = dict(zip(("PosCount", "TruePos", "FalsePos"), input_states or ()))
    into = dict(zip(("AccumPosCount", "AccumTruePos", "AccumFalsePos"), out_states or ()))
    return emit(
        "detection_map",
        into=into,
        DetectRes=detect_res,
        Label=label,
        HasState=has_state,
        class_num=class_num,
        background_label=unless_ignored("detection_map", "background_label", background_label, 0),
        overlap_threshold=overlap_threshold,
        evaluate_difficult=evaluate_difficult,
        ap_type=ap_version,
        **states,
    )
