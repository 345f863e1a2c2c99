"""`paddle._C_ops`, through which a project's own wrappers run ops in dygraph mode.

Up to Paddle 2.3 its functions are those of `core.ops`: tensors, and then attribute names and values in turn. Later
releases moved those to `_legacy_C_ops`, and take every argument by position. 2.3 has that form as `final_state_<op>`.
Both forms work here under the plain name, and a call's own shape tells which it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fluid_on_torch.core.dtypes import var_type
from fluid_on_torch.dygraph.core_ops import ops
from fluid_on_torch.framework import emit
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.dialects import in_dialect
from fluid_on_torch.v2 import tensor
from fluid_on_torch.v2.nn import functional

_POOLING = "X ROIs RoisNum pooled_height pooled_width"
_BY_POSITION = {
    "argsort": "argsort: X axis descending -> Out Indices",
    "batch_norm": "batch_norm: X Mean Variance Scale Bias is_test momentum epsilon data_layout use_global_stats "
    "trainable_statistics -> Y MeanOut VarianceOut SavedMean SavedVariance ReserveSpace",
    "box_coder": "box_coder: PriorBox PriorBoxVar TargetBox code_type box_normalized axis variance",
    "conv2d": "conv2d: Input Filter strides paddings padding_algorithm dilations groups data_format",
    "conv2d_transpose": "conv2d_transpose: Input Filter strides paddings output_padding output_size padding_algorithm "
    "groups dilations data_format",
    "cross_entropy_with_softmax": "softmax_with_cross_entropy: Logits Label soft_label use_softmax "
    "numeric_stable_mode ignore_index axis -> Softmax Loss",
    "deformable_conv": "deformable_conv: Input Offset Filter Mask strides paddings dilations deformable_groups groups "
    "im2col_step",
    "depthwise_conv2d": "conv2d: Input Filter strides paddings padding_algorithm groups dilations data_format",
    "distribute_fpn_proposals": "distribute_fpn_proposals: FpnRois RoisNum min_level max_level refer_level "
    "refer_scale pixel_offset -> MultiFpnRois MultiLevelRoIsNum RestoreIndex",
    "dropout": "dropout: X Seed dropout_prob is_test dropout_implementation seed fix_seed -> Out Mask",
    "embedding": "lookup_table_v2: Ids W padding_idx is_sparse",
    "generate_proposals": "generate_proposals_v2: Scores BboxDeltas ImShape Anchors Variances pre_nms_topN "
    "post_nms_topN nms_thresh min_size eta pixel_offset -> RpnRois RpnRoiProbs RpnRoisNum",
    "grid_sample": "grid_sampler: X Grid mode padding_mode align_corners",
    "layer_norm": "layer_norm: X Scale Bias epsilon begin_norm_axis",
    "matrix_nms": "matrix_nms: BBoxes Scores score_threshold nms_top_k keep_top_k post_threshold use_gaussian "
    "gaussian_sigma background_label normalized -> Out Index RoisNum",
    "multiclass_nms3": "multiclass_nms3: BBoxes Scores RoisNum score_threshold nms_top_k keep_top_k nms_threshold "
    "normalized nms_eta background_label -> Out Index NmsRoisNum",
    "nms": "nms: Boxes iou_threshold",
    "pool2d": "pool2d: X ksize strides paddings ceil_mode exclusive data_format pooling_type global_pooling adaptive "
    "padding_algorithm",
    "prior_box": "prior_box: Input Image min_sizes max_sizes aspect_ratios variances flip clip step_w step_h offset "
    "min_max_aspect_ratios_order -> Boxes Variances",
    "psroi_pool": f"psroi_pool: {_POOLING} output_channels spatial_scale",
    "roi_align": f"roi_align: {_POOLING} spatial_scale sampling_ratio aligned",
    "roi_pool": f"roi_pool: {_POOLING} spatial_scale",
    "warpctc": "warpctc: Logits Label LogitsLength LabelLength blank norm_by_times -> Loss",
    "yolo_box": "yolo_box: X ImgSize anchors class_num conf_thresh downsample_ratio clip_bbox scale_x_y iou_aware "
    "iou_aware_factor -> Boxes Scores",
    "yolo_loss": "yolov3_loss: X GTBox GTLabel GTScore anchors anchor_mask class_num ignore_thresh downsample_ratio "
    "use_label_smooth scale_x_y",
}
"""The later form of a call: the op, its slots and attributes in order, and the outputs unless that is the first."""
_AS_PUBLIC = frozenset({
    "add", "add_n", "all", "any", "atan2", "bmm", "cast", "clip", "concat", "divide", "dot", "elu", "equal", "expand",
    "flatten", "flip", "gather", "gather_nd", "gelu", "greater_equal", "greater_than", "index_select", "leaky_relu",
    "less_equal", "less_than", "log_softmax", "logical_and", "logical_or", "logical_xor", "masked_select", "matmul",
    "max", "maximum", "mean", "min", "minimum", "multiply", "mv", "not_equal", "one_hot", "pixel_shuffle", "pow",
    "reshape", "roll", "scale", "scatter", "softmax", "softplus", "split", "squeeze", "stack", "strided_slice",
    "subtract", "sum", "tile", "topk", "transpose", "tril", "triu", "unbind", "unsqueeze", "where",
})  # fmt: skip
"""The ops whose later form has the arguments of the public function of that name."""
_OTHERS: dict[str, Callable[..., Any]] = {
    "full": lambda shape, value, dtype, place: tensor.full(shape, value, var_type(dtype)),
    "gaussian": lambda shape, mean, std, seed, dtype, place: tensor.creation.gaussian(shape, mean, std, seed, dtype),
    "uniform": lambda shape, dtype, low, high, seed, place: tensor.uniform(shape, dtype, low, high, seed),
}


def _emit_row(name: str, row: str, *arguments: Any) -> Any:
    (op_type, *parameters), outputs = (part.split() for part in row.replace(":", "").partition("->")[::2])
    if len(arguments) != len(parameters):
        raise TypeError(f"_C_ops.{name} takes {', '.join(parameters)}, got {len(arguments)} arguments")
    given = dict(zip(parameters, arguments))
    into = {"MeanOut": given["Mean"], "VarianceOut": given["Variance"]} if op_type == "batch_norm" else None
    asked = tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
    return emit(op_type, outputs=asked, into=into, **given, **in_dialect(op_type))


def _by_position(name: str) -> Callable[..., Any] | None:
    if name in _BY_POSITION:
        return functools.partial(_emit_row, name, _BY_POSITION[name])
    if name.removesuffix("_") in _AS_PUBLIC:
        return getattr(tensor, name, None) or getattr(functional, name, None)
    return _OTHERS.get(name)


def _either_form(name: str, by_position: Callable[..., Any], definition: registry.OpDef, *arguments: Any) -> Any:
    names = {*definition.attributes, *definition.ignore, *definition.only, "use_cudnn", "use_mkldnn"}
    has_pairs = any(isinstance(item, str) and item in names for item in arguments)
    is_bare_list = name == "sum" and isinstance(arguments[0], (list, tuple))
    return (getattr(ops, name) if has_pairs or is_bare_list else by_position)(*arguments)


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    plain = name.removeprefix("final_state_")
    by_position, definition = _by_position(plain), registry.find(plain.removesuffix("_"))
    if by_position is None:  # An op of tensors alone is the same in both forms.
        return getattr(ops, plain)
    if definition is None or plain != name:
        return by_position
    return functools.partial(_either_form, name, by_position, definition)
