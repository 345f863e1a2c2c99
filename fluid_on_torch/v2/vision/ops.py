"""`paddle.vision.ops`. Where fluid passes a LoD, these take and give the number of boxes in each image."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch import layers
from fluid_on_torch.core import departures, dialect
from fluid_on_torch.dygraph.containers import Sequential
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import check_choice, require
from fluid_on_torch.layers.initializers import Normal
from fluid_on_torch.layers.utils import convert_to_list
from fluid_on_torch.ops.schema.dialects import in_dialect
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.vision.image import library

__all__ = [
    "ConvNormActivation", "DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool", "box_coder", "decode_jpeg",
    "deform_conv2d", "distribute_fpn_proposals", "generate_proposals", "matrix_nms", "nms", "prior_box", "psroi_pool",
    "read_file", "roi_align", "roi_pool", "yolo_box", "yolo_loss",
]  # fmt: skip


def yolo_loss(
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
    """`fluid.layers.yolov3_loss`: each image's loss for one head."""
    head = anchors, anchor_mask, class_num, ignore_thresh, downsample_ratio
    return layers.yolov3_loss(x, gt_box, gt_label, *head, gt_score, use_label_smooth, name, scale_x_y)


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
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """A head's output as boxes [N, M, 4] in pixels and scores [N, M, classes], which are zero below `conf_thresh`."""
    return emit(
        "yolo_box", name=name, outputs=("Boxes", "Scores"), X=x, ImgSize=img_size, anchors=list(anchors),
        class_num=class_num, conf_thresh=conf_thresh, downsample_ratio=downsample_ratio, clip_bbox=clip_bbox,
        scale_x_y=scale_x_y, iou_aware=iou_aware, iou_aware_factor=iou_aware_factor, **in_dialect("yolo_box"),
    )  # fmt: skip


def prior_box(
    input: Value,
    image: Value,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Any = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> Any:
    """`fluid.layers.prior_box`: SSD's boxes for each cell, and their variances."""
    shapes = min_sizes, max_sizes, aspect_ratios, variance, flip, clip, steps, offset
    return layers.prior_box(input, image, *shapes, name, min_max_aspect_ratios_order)


def box_coder(
    prior_box: Value,
    prior_box_var: Any,
    target_box: Value,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Value:
    """`fluid.layers.box_coder`: boxes as offsets from priors, or back."""
    return layers.box_coder(prior_box, prior_box_var, target_box, code_type, box_normalized, name, axis)


def deform_conv2d(
    x: Value,
    offset: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Value | None = None,
    name: str | None = None,
) -> Value:
    """A convolution whose taps move by `offset` [N, 2 · deformable_groups · kH · kW, H', W'], weighted by `mask`."""
    given = {"strides": stride, "paddings": padding, "dilations": dilation}
    attrs: dict[str, Any] = {key: convert_to_list(value, 2, key) for key, value in given.items()}
    attrs |= {"groups": groups, "deformable_groups": deformable_groups, "im2col_step": 1}
    op_type = "deformable_conv_v1" if mask is None else "deformable_conv"
    out = emit(op_type, layer="deformable_conv", name=name, Input=x, Offset=offset, Mask=mask, Filter=weight, **attrs)
    return out if bias is None else emit("elementwise_add", X=out, Y=bias, axis=1)


class DeformConv2D(Layer):
    """`deform_conv2d` with a weight [out_channels, in_channels / groups, kH, kW] and a bias.

    Args:
        deformable_groups: How many sets of offsets there are, each for a part of the input's channels.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        require(weight_attr is not False, "DeformConv2D: weight_attr can't be False")
        if in_channels % groups:
            raise ValueError(f"DeformConv2D: groups must divide {in_channels} channels, got {groups}")
        self._in_channels, self._out_channels = in_channels, out_channels
        self._groups, self._deformable_groups = groups, deformable_groups
        self._kernel_size, self._stride, self._padding, self._dilation = (
            convert_to_list(sizes, 2, "DeformConv2D: a size") for sizes in (kernel_size, stride, padding, dilation)
        )
        initializer = Normal(0.0, math.sqrt(2 / in_channels / math.prod(self._kernel_size)))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=initializer)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Value, offset: Value, mask: Value | None = None) -> Value:
        window = self._stride, self._padding, self._dilation, self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *window, mask)


def _pooled(op_type: str, x: Value, boxes: Value, counts: Any, size: Any, scale: float, **attrs: Any) -> Value:
    rows, columns = convert_to_list(size, 2, f"{op_type}: output_size")
    sizes = {"pooled_height": rows, "pooled_width": columns, "spatial_scale": float(scale)}
    return emit(op_type, X=x, ROIs=boxes, RoisNum=counts, **sizes, **attrs)


def roi_pool(
    x: Value, boxes: Value, boxes_num: Value, output_size: Any, spatial_scale: float = 1.0, name: str | None = None
) -> Value:
    """The maximum of each bin of `boxes` [R, 4], times `spatial_scale`, in x [N, C, H, W]: [R, C, *output_size]."""
    return _pooled("roi_pool", x, boxes, boxes_num, output_size, spatial_scale, name=name)


def roi_align(
    x: Value,
    boxes: Value,
    boxes_num: Value,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Value:
    """`roi_pool` by the mean of `sampling_ratio`² bilinear samples. `aligned` first moves boxes by half a pixel."""
    attrs = {"sampling_ratio": sampling_ratio, "aligned": aligned, "name": name}
    return _pooled("roi_align", x, boxes, boxes_num, output_size, spatial_scale, **attrs)


def psroi_pool(
    x: Value, boxes: Value, boxes_num: Value, output_size: Any, spatial_scale: float = 1.0, name: str | None = None
) -> Value:
    """The mean of each bin, in channels of that bin's own: x has C · rows · columns of them, and the result C."""
    channels = x.shape[1] // math.prod(convert_to_list(output_size, 2, "psroi_pool: output_size"))
    return _pooled("psroi_pool", x, boxes, boxes_num, output_size, spatial_scale, output_channels=channels, name=name)


class _RegionPool(Layer):
    def __init__(self, output_size: Any, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIPool(_RegionPool):
    """`roi_pool` as a Layer."""

    def forward(self, x: Value, boxes: Value, boxes_num: Value) -> Value:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class RoIAlign(_RegionPool):
    """`roi_align` as a Layer."""

    def forward(self, x: Value, boxes: Value, boxes_num: Value, aligned: bool = True) -> Value:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class PSRoIPool(_RegionPool):
    """`psroi_pool` as a Layer."""

    def forward(self, x: Value, boxes: Value, boxes_num: Value) -> Value:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class ConvNormActivation(Sequential):
    """A Conv2D, a norm and an activation.

    Args:
        padding: By default it keeps the size.
        norm_layer: Makes the norm from the number of channels. None leaves it out.
        activation_layer: Makes the activation. None leaves it out.
        bias: By default the convolution has one only if there is no norm.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Any = nn.BatchNorm2D,
        activation_layer: Any = nn.ReLU,
        dilation: int = 1,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            padding = [(size - 1) // 2 * dilation for size in convert_to_list(kernel_size, 2, "kernel_size")]
        bias_attr = norm_layer is None if bias is None else bias
        conv = nn.Conv2D(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias_attr=bias_attr)
        norm = [norm_layer(out_channels)] if norm_layer else []
        super().__init__(conv, *norm, *([activation_layer()] if activation_layer else []))


def nms(
    boxes: Value,
    iou_threshold: float = 0.3,
    scores: Value | None = None,
    category_idxs: Value | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Value:
    """The indices of the boxes [M, 4] that overlap no better one by more than `iou_threshold`, best first.

    Args:
        scores: Without them, earlier boxes are better.
        category_idxs: Each box's class [M]. Only boxes of one class suppress each other.
        categories: The classes to keep.
        top_k: With classes, the most indices to return.
    """

    def survivors(order: Value) -> Value:
        return emit("nms", Boxes=T.gather(boxes, order), iou_threshold=float(iou_threshold))

    if category_idxs is None or scores is None:
        order = T.arange(T.shape(boxes)[0]) if scores is None else T.argsort(scores, descending=True)
        if dialect.current().nms_gives_ranks and departures.meet("nms_ranks"):
            return T.concat([survivors(order), T.zeros_like(order)])[: T.shape(order)[0]]
        return T.gather(order, survivors(order))
    order = T.argsort(scores, descending=True)
    require(categories is not None, "nms: category_idxs need categories, the list of the classes to keep")
    classes = T.gather(category_idxs, order)
    ranks = [T.reshape(T.nonzero(classes == category), [-1]) for category in categories or ()]
    kept = T.concat([T.gather(own, survivors(T.gather(order, own))) for own in ranks])
    return T.gather(order, T.sort(kept))[:top_k]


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
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Value, Value | None, Value | None]:
    """Soft suppression: rows of (class, score, box), how many each image has, and their indices."""
    out, index, counts = emit(
        "matrix_nms", name=name, outputs=("Out", "Index", "RoisNum"), stop_gradient=True, BBoxes=bboxes, Scores=scores,
        score_threshold=score_threshold, post_threshold=post_threshold, nms_top_k=nms_top_k, keep_top_k=keep_top_k,
        use_gaussian=use_gaussian, gaussian_sigma=gaussian_sigma, background_label=background_label,
        normalized=normalized,
    )  # fmt: skip
    return out, counts if return_rois_num else None, index if return_index else None


def generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    img_size: Value,
    anchors: Value,
    variances: Value,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Value, Value, Value | None]:
    """The best decoded anchors after suppression, their scores, and how many each image has."""
    regions, probabilities, counts = emit(
        "generate_proposals_v2", name=name, outputs=("RpnRois", "RpnRoiProbs", "RpnRoisNum"), stop_gradient=True,
        Scores=scores, BboxDeltas=bbox_deltas, ImShape=img_size, Anchors=anchors, Variances=variances,
        pre_nms_topN=pre_nms_top_n, post_nms_topN=post_nms_top_n, nms_thresh=nms_thresh, min_size=min_size, eta=eta,
        pixel_offset=pixel_offset,
    )  # fmt: skip
    return regions, probabilities, counts if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Value,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Value | None = None,
    name: str | None = None,
) -> tuple[list[Value], Value, list[Value] | None]:
    """The regions of each level by size, the indices that restore their order, and each level's counts."""
    regions, restore, counts = emit(
        "distribute_fpn_proposals", name=name, outputs=("MultiFpnRois", "RestoreIndex", "MultiLevelRoIsNum"),
        count=max_level - min_level + 1, FpnRois=fpn_rois, RoisNum=rois_num, min_level=min_level, max_level=max_level,
        refer_level=refer_level, refer_scale=refer_scale, pixel_offset=pixel_offset,
    )  # fmt: skip
    return regions, restore, None if rois_num is None else counts


def read_file(filename: str, name: str | None = None) -> Value:
    """A file's bytes, as a uint8 vector."""
    return T.to_tensor(np.fromfile(filename, np.uint8))


def decode_jpeg(x: Any, mode: str = "unchanged", name: str | None = None) -> Value:
    """The image [C, H, W] in an eager vector of bytes: "unchanged", "gray" or "rgb"."""
    check_choice("decode_jpeg", "mode", mode, ("unchanged", "gray", "rgb"))
    image = library("PIL.Image").open(io.BytesIO(x.numpy().tobytes()), formats=["JPEG"])
    array = np.array(image if mode == "unchanged" else image.convert("L" if mode == "gray" else "RGB"))
    return T.to_tensor(np.atleast_3d(array).transpose(2, 0, 1))
