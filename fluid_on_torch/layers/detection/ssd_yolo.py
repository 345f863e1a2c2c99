"""The losses of SSD, YOLOv3 and RetinaNet, and YOLOv3's boxes."""

from __future__ import annotations

from collections.abc import Sequence

from fluid_on_torch.framework import Value, emit, unique_name
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.layers.detection.arguments import SEQUENCE, check_tensors, check_types
from fluid_on_torch.layers.detection.boxes import bipartite_match, box_coder, iou_similarity, target_assign
from fluid_on_torch.layers.loss.cross_entropy import softmax_with_cross_entropy
from fluid_on_torch.layers.loss.regression_ranking import smooth_l1
from fluid_on_torch.layers.tensor import slice_gather
from fluid_on_torch.layers.tensor.creation import shape
from fluid_on_torch.layers.tensor.manipulation import flatten, reshape
from fluid_on_torch.layers.tensor.math import cast
from fluid_on_torch.layers.tensor.reduce import reduce_sum
from fluid_on_torch.ops.schema.dialects import in_dialect

__all__ = ["sigmoid_focal_loss", "ssd_loss", "yolo_box", "yolov3_loss"]


def _constant(value: Value) -> Value:
    value.stop_gradient = True
    return value


def ssd_loss(
    location: Value,
    confidence: Value,
    gt_box: Value,
    gt_label: Value,
    prior_box: Value,
    prior_box_var: Value | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Value:
    """SSD's loss [n, 1] for deltas [n, priors, 4] and logits [n, priors, classes], against objects with a LoD.

    Matched priors pay a smooth L1 loss on their deltas. They and the hardest negatives pay a cross entropy.
    `normalize` divides by the number of matches in the batch.

    Args:
        prior_box_var: The variances [priors, 4] that scale the deltas.
        background_label: The class that is no object. -1 means that there is none.
        overlap_threshold: The least IoU for a match.
        neg_pos_ratio: The most negatives for each matched prior.
        neg_overlap: A negative's IoU is below this.
        match_type: "bipartite", or "per_prediction", which also matches each leftover column that is similar enough.
        mining_type: Paddle supports only "max_negative".
    """
    name = unique_name.generate("ssd_loss")
    if mining_type != "max_negative":
        raise ValueError(f"ssd_loss: mining_type must be 'max_negative', got {mining_type!r}")
    if len(confidence.shape) != 3:
        raise ValueError(f"ssd_loss: confidence must be [batch, priors, classes], got {list(confidence.shape)}")
    sizes = shape(confidence)
    matches, overlaps = bipartite_match(iou_similarity(gt_box, prior_box), match_type, overlap_threshold)
    labels = _constant(reshape(gt_label, [0] * (len(gt_label.shape) - 1) + [-1, 1]))

    classes = target_assign(labels, matches, mismatch_value=background_label)[0]
    logits = flatten(confidence, 2)
    hardness = softmax_with_cross_entropy(logits, _constant(flatten(cast(classes, "int64"), 2)))
    by_prior = _constant(slice_gather.slice(sizes, [0], [0], [2]))
    negatives, matches = emit(
        "mine_hard_examples",
        name=name,
        outputs=("NegIndices", "UpdatedMatchIndices"),
        ClsLoss=_constant(reshape(hardness, [-1, 0], actual_shape=by_prior)),
        MatchIndices=matches,
        MatchDist=overlaps,
        neg_pos_ratio=neg_pos_ratio,
        neg_dist_threshold=neg_overlap,
        mining_type=mining_type,
        sample_size=sample_size,
    )

    encoded = box_coder(prior_box, prior_box_var, gt_box)
    deltas, is_matched = target_assign(encoded, matches, mismatch_value=background_label)
    classes, is_counted = target_assign(labels, matches, negatives, mismatch_value=background_label)
    class_loss = softmax_with_cross_entropy(logits, _constant(cast(flatten(classes, 2), "int64")))
    class_loss = class_loss * _constant(flatten(is_counted, 2))
    box_loss = smooth_l1(flatten(location, 2), _constant(flatten(deltas, 2)))
    is_matched = _constant(flatten(is_matched, 2))
    box_loss = box_loss * is_matched
    loss = reshape(conf_loss_weight * class_loss + loc_loss_weight * box_loss, [-1, 0], actual_shape=by_prior)
    loss = reduce_sum(loss, dim=1, keep_dim=True)
    return loss / reduce_sum(is_matched) if normalize else loss


def yolov3_loss(
    x: Value,
    gt_box: Value,
    gt_label: Value,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Value | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Value:
    """The loss [n] of one head [n, len(anchor_mask) · (5 + classes), h, w], for normalized (center, size) boxes.

    Args:
        anchors: The anchors' widths and heights in pixels, in turn.
        anchor_mask: Which of the anchors this head predicts.
        ignore_thresh: A prediction whose IoU with an object is above this pays no objectness loss as a negative.
        downsample_ratio: The size of the image over that of the head.
        gt_score: A weight for each object, as mixup gives.
        use_label_smooth: Softens the class targets.
        scale_x_y: Stretches the centre's offset about the middle of its cell.
    """
    check_types("yolov3_loss", Value, x=x, gt_box=gt_box, gt_label=gt_label)
    check_types("yolov3_loss", (Value, type(None)), gt_score=gt_score)
    check_types("yolov3_loss", SEQUENCE, anchors=anchors, anchor_mask=anchor_mask)
    check_types("yolov3_loss", int, class_num=class_num)
    check_types("yolov3_loss", float, ignore_thresh=ignore_thresh)
    check_types("yolov3_loss", bool, use_label_smooth=use_label_smooth)
    return emit(
        "yolov3_loss",
        name=name,
        X=x,
        GTBox=gt_box,
        GTLabel=gt_label,
        GTScore=gt_score,
        anchors=anchors,
        anchor_mask=anchor_mask,
        class_num=class_num,
        ignore_thresh=ignore_thresh,
        downsample_ratio=downsample_ratio,
        use_label_smooth=use_label_smooth,
        scale_x_y=scale_x_y,
    )


def yolo_box(
    x: Value,
    img_size: Value,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> tuple[Value, Value]:
    """A head's boxes [n, boxes, 4] in the pixels of `img_size` (height, width), and scores [n, boxes, classes].

    Args:
        anchors: The anchors' widths and heights in pixels, in turn.
        conf_thresh: A box with less objectness is all zeros.
        downsample_ratio: The size of the image over that of the head.
        clip_bbox: Holds the boxes inside the image.
        scale_x_y: Stretches the centre's offset about the middle of its cell.
    """
    check_types("yolo_box", Value, x=x, img_size=img_size)
    check_types("yolo_box", SEQUENCE, anchors=anchors)
    check_types("yolo_box", int, class_num=class_num)
    check_types("yolo_box", float, conf_thresh=conf_thresh)
    return emit(
        "yolo_box",
        name=name,
        outputs=("Boxes", "Scores"),
        X=x,
        ImgSize=img_size,
        anchors=anchors,
        class_num=class_num,
        conf_thresh=conf_thresh,
        downsample_ratio=downsample_ratio,
        clip_bbox=clip_bbox,
        scale_x_y=scale_x_y,
        **in_dialect("yolo_box"),
    )


def sigmoid_focal_loss(x: Value, label: Value, fg_num: Value, gamma: float = 2.0, alpha: float = 0.25) -> Value:
    """The focal loss of logits [n, classes], over `fg_num`. Labels [n, 1] count from 1; 0 is none, -1 is ignored.

    Args:
        gamma: The power that weakens the loss of easy examples.
        alpha: The weight of a positive. A negative's is 1 - alpha.
    """
    check_tensors("sigmoid_focal_loss", FLOATS, x=x)
    check_tensors("sigmoid_focal_loss", ["int32"], label=label, fg_num=fg_num)
    return emit("sigmoid_focal_loss", X=x, Label=label, FgNum=fg_num, gamma=gamma, alpha=alpha)
