"""Proposing regions, and the training targets of anchors, regions and masks.

`im_info` [images, 3] is each image's (height, width, scale) after resizing. Objects are given before resizing.
"""

from __future__ import annotations

from collections.abc import Sequence

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.layers.declared import declared_with_dtype, declared_with_size
from fluid_on_torch.layers.detection.arguments import check_tensors
from fluid_on_torch.layers.detection.prior_box import VARIANCE
from fluid_on_torch.layers.tensor.manipulation import reshape
from fluid_on_torch.layers.tensor.slice_gather import gather

__all__ = [
    "collect_fpn_proposals",
    "distribute_fpn_proposals",
    "generate_mask_labels",
    "generate_proposal_labels",
    "generate_proposals",
    "retinanet_target_assign",
    "rpn_target_assign",
]

_TARGETS = ("LocationIndex", "ScoreIndex", "TargetLabel", "TargetBBox", "BBoxInsideWeight")


def _with_predictions(targets: Sequence[Value], deltas: Value, logits: Value, classes: int) -> tuple[Value, ...]:
    """The targets, with the predictions that the two indices choose in place of those indices."""
    logits, deltas = reshape(logits, [-1, classes]), reshape(deltas, [-1, 4])
    return gather(logits, targets[1]), gather(deltas, targets[0]), *targets[2:]


def rpn_target_assign(
    bbox_pred: Value,
    cls_logits: Value,
    anchor_box: Value,
    anchor_var: Value,
    gt_boxes: Value,
    is_crowd: Value,
    im_info: Value,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Value, ...]:
    """Sample anchors [m, 4]: their logits and deltas, the labels and deltas to learn, and the deltas' weights.

    Args:
        gt_boxes: The objects [objects, 4], with a LoD by image.
        is_crowd: Marks the objects that are crowds, which are never matched.
        im_info: Each image's (height, width, scale) after resizing, [images, 3].
        rpn_batch_size_per_im: How many anchors each image samples.
        rpn_straddle_thresh: Anchors that reach further than this outside the image are dropped.
        rpn_fg_fraction: The largest share of the samples that is foreground.
        rpn_positive_overlap: The least IoU of a foreground anchor.
        rpn_negative_overlap: A background anchor's IoU is below this.
        use_random: Samples at random, or else takes the first.
    """
    layer = "rpn_target_assign"
    check_tensors(layer, FLOATS, bbox_pred=bbox_pred, cls_logits=cls_logits, anchor_box=anchor_box)
    check_tensors(layer, FLOATS, anchor_var=anchor_var, gt_boxes=gt_boxes, im_info=im_info)
    check_tensors(layer, ["int32"], is_crowd=is_crowd)
    targets = emit(
        layer,
        outputs=_TARGETS,
        stop_gradient=True,
        Anchor=anchor_box,
        GtBoxes=gt_boxes,
        IsCrowd=is_crowd,
        ImInfo=im_info,
        rpn_batch_size_per_im=rpn_batch_size_per_im,
        rpn_straddle_thresh=rpn_straddle_thresh,
        rpn_fg_fraction=rpn_fg_fraction,
        rpn_positive_overlap=rpn_positive_overlap,
        rpn_negative_overlap=rpn_negative_overlap,
        use_random=use_random,
    )
    return _with_predictions(targets, bbox_pred, cls_logits, 1)


def retinanet_target_assign(
    bbox_pred: Value,
    cls_logits: Value,
    anchor_box: Value,
    anchor_var: Value,
    gt_boxes: Value,
    gt_labels: Value,
    is_crowd: Value,
    im_info: Value,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Value, ...]:
    """What `rpn_target_assign` gives, for all anchors and with classes, and each image's foreground count plus 1.

    Args:
        gt_boxes: The objects [objects, 4], with a LoD by image.
        is_crowd: Marks the objects that are crowds, which are never matched.
        im_info: Each image's (height, width, scale) after resizing, [images, 3].
        positive_overlap: The least IoU of a foreground anchor.
        negative_overlap: A background anchor's IoU is below this.
    """
    layer = "retinanet_target_assign"
    check_tensors(layer, FLOATS, bbox_pred=bbox_pred, cls_logits=cls_logits, anchor_box=anchor_box)
    check_tensors(layer, FLOATS, anchor_var=anchor_var, gt_boxes=gt_boxes, im_info=im_info)
    check_tensors(layer, ["int32"], gt_labels=gt_labels, is_crowd=is_crowd)
    targets = emit(
        layer,
        outputs=(*_TARGETS, "ForegroundNumber"),
        stop_gradient=True,
        Anchor=anchor_box,
        GtBoxes=gt_boxes,
        GtLabels=gt_labels,
        IsCrowd=is_crowd,
        ImInfo=im_info,
        positive_overlap=positive_overlap,
        negative_overlap=negative_overlap,
    )
    return _with_predictions(targets, bbox_pred, cls_logits, num_classes)


def generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    im_info: Value,
    anchors: Value,
    variances: Value,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Value, ...]:
    """An RPN's regions [r, 4] and their scores [r, 1]; with `return_rois_num`, also where each image's end.

    Args:
        im_info: Each image's (height, width, scale) after resizing, [images, 3].
        pre_nms_top_n: How many of each image's best boxes enter the suppression.
        post_nms_top_n: How many regions are kept.
        nms_thresh: A box is dropped if its IoU with a better one is above this.
        min_size: Regions with a shorter side are dropped.
        eta: Below 1, it shrinks the threshold after each kept box, while that is above 0.5.
    """
    layer = "generate_proposals"
    check_tensors(layer, ["float32"], scores=scores, bbox_deltas=bbox_deltas, anchors=anchors, variances=variances)
    check_tensors(layer, FLOATS, im_info=im_info)
    results = emit(
        layer,
        name=name,
        outputs=("RpnRois", "RpnRoiProbs", "RpnRoisLod"),
        stop_gradient=True,
        Scores=scores,
        BboxDeltas=bbox_deltas,
        ImInfo=im_info,
        Anchors=anchors,
        Variances=variances,
        pre_nms_topN=pre_nms_top_n,
        post_nms_topN=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
    )
    return results if return_rois_num else results[:2]


def generate_proposal_labels(
    rpn_rois: Value,
    gt_classes: Value,
    is_crowd: Value,
    gt_boxes: Value,
    im_info: Value,
    batch_size_per_im: int = 256,
    fg_fraction: float = 0.25,
    fg_thresh: float = 0.25,
    bg_thresh_hi: float = 0.5,
    bg_thresh_lo: float = 0.0,
    bbox_reg_weights: Sequence[float] = VARIANCE,
    class_nums: int | None = None,
    use_random: bool = True,
    is_cls_agnostic: bool = False,
    is_cascade_rcnn: bool = False,
) -> tuple[Value, ...]:
    """Sample regions [r, 4], with labels [r, 1], deltas [r, 4 · classes] and the deltas' inside and outside weights.

    Args:
        is_crowd: Marks the objects that are crowds, which are never matched.
        gt_boxes: The objects [objects, 4], with a LoD by image.
        im_info: Each image's (height, width, scale) after resizing, [images, 3].
        batch_size_per_im: How many regions each image samples.
        fg_fraction: The largest share of the samples that is foreground.
        fg_thresh: The least IoU of a foreground region.
        bg_thresh_hi: A background region's IoU lies from `bg_thresh_lo` up to this.
        bbox_reg_weights: The four numbers that divide the deltas.
        use_random: Samples at random, or else takes the first.
        is_cls_agnostic: Learns one box for all classes.
    """
    check_tensors("generate_proposal_labels", FLOATS, rpn_rois=rpn_rois)
    check_tensors("generate_proposal_labels", ["int32"], gt_classes=gt_classes, is_crowd=is_crowd)
    outputs = ("Rois", "LabelsInt32", "BboxTargets", "BboxInsideWeights", "BboxOutsideWeights")
    return emit(
        "generate_proposal_labels",
        outputs=outputs,
        stop_gradient=True,
        RpnRois=rpn_rois,
        GtClasses=gt_classes,
        IsCrowd=is_crowd,
        GtBoxes=gt_boxes,
        ImInfo=im_info,
        batch_size_per_im=batch_size_per_im,
        fg_fraction=fg_fraction,
        fg_thresh=fg_thresh,
        bg_thresh_hi=bg_thresh_hi,
        bg_thresh_lo=bg_thresh_lo,
        bbox_reg_weights=bbox_reg_weights,
        class_nums=class_nums,
        use_random=use_random,
        is_cls_agnostic=is_cls_agnostic,
        is_cascade_rcnn=is_cascade_rcnn,
    )


def generate_mask_labels(
    im_info: Value,
    gt_classes: Value,
    is_crowd: Value,
    gt_segms: Value,
    rois: Value,
    labels_int32: Value,
    num_classes: int,
    resolution: int,
) -> tuple[Value, Value, Value]:
    """The foreground regions, their numbers in their image, and their masks [r, classes · resolution²].

    Args:
        im_info: Each image's (height, width, scale) after resizing, [images, 3].
        is_crowd: Marks the objects that are crowds, which are never matched.
        rois: Regions [r, 4] as (x1, y1, x2, y2) in the image's pixels, with a LoD by image.
    """
    mask_rois, *integers = emit(
        "generate_mask_labels",
        outputs=("MaskRois", "RoiHasMaskInt32", "MaskInt32"),
        stop_gradient=True,
        ImInfo=im_info,
        GtClasses=gt_classes,
        IsCrowd=is_crowd,
        GtSegms=gt_segms,
        Rois=rois,
        LabelsInt32=labels_int32,
        num_classes=num_classes,
        resolution=resolution,
    )
    return mask_rois, *(declared_with_dtype(result, gt_classes.dtype) for result in integers)


def distribute_fpn_proposals(
    fpn_rois: Value, min_level: int, max_level: int, refer_level: int, refer_scale: int, name: str | None = None
) -> tuple[list[Value], Value]:
    """The regions of each pyramid level, by their size, and the index that gathers them back into their order.

    Args:
        refer_scale: The size of a region that belongs on `refer_level`.
    """
    return emit(
        "distribute_fpn_proposals",
        name=name,
        outputs=("MultiFpnRois", "RestoreIndex"),
        count=max_level - min_level + 1,
        FpnRois=fpn_rois,
        min_level=min_level,
        max_level=max_level,
        refer_level=refer_level,
        refer_scale=refer_scale,
    )


def collect_fpn_proposals(
    multi_rois: Sequence[Value],
    multi_scores: Sequence[Value],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Value:
    """The `post_nms_top_n` best regions of all levels and of the whole batch."""
    levels = max_level - min_level + 1
    rois = emit(
        "collect_fpn_proposals",
        name=name,
        stop_gradient=True,
        MultiLevelRois=list(multi_rois[:levels]),
        MultiLevelScores=list(multi_scores[:levels]),
        post_nms_topN=post_nms_top_n,
    )
    return declared_with_size(rois, 0, post_nms_top_n)
