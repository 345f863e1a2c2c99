"""Which ops can be quantized, and which of their slots hold the numbers that are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Operator

CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
USUAL_OPS = [*CONVOLUTIONS, "mul"]
_IN_BOTH = "pool2d elementwise_add concat softmax reshape2 relu relu6 leaky_relu tanh swish mul matmul"
_INPUTS_IN_1_8 = """argmax transpose equal gather greater_equal greater_than less_equal less_than mean not_equal reshape
    bilinear_interp nearest_interp trilinear_interp slice squeeze elementwise_sub"""
_OUTPUTS_IN_1_8 = "sigmoid prelu batch_norm transpose2 elementwise_mul"
_INPUTS_IN_2 = """dropout pad2d flatten flatten2 layer_norm matmul_v2 split flatten_contiguous_range squeeze2
    nearest_interp_v2 bilinear_interp_v2 fill_constant_batch_size_like arg_max abs assign cast clip box_coder crop
    cumsum elementwise_pow expand_v2 fill_any_like fill_constant gelu hard_sigmoid hard_swish instance_norm lookup_table
    lookup_table_v2 norm p_norm pad3d pow reduce_mean unsqueeze unsqueeze2 logical_and logical_not meshgrid roi_align
    strided_slice where grid_sampler tile group_norm reduce_sum square softplus shuffle_channel"""
_DATA_SLOTS = ("Input", "Filter", "X", "Y", "W", "PriorBox", "ROIs", "Grid")
_RESULT_SLOTS = ("Output", "Out", "Y", "OutputBox")


def is_legacy() -> bool:
    """Whether to quantize as Paddle 1.8 does. 2.x knows more ops, and names its scales otherwise."""
    return dialect.current().first_quantization_rules


def weighted_ops() -> list[str]:
    """The ops whose weight and input are quantized together."""
    return [*USUAL_OPS, "matmul", *(() if is_legacy() else ("conv2d_transpose", "matmul_v2"))]


def unweighted_ops() -> list[str]:
    """The ops whose inputs can be quantized though they have no weight."""
    return f"{_IN_BOTH} {_INPUTS_IN_1_8} {'' if is_legacy() else f'{_OUTPUTS_IN_1_8} {_INPUTS_IN_2}'}".split()


def measured_ops() -> set[str]:
    """The ops whose results' ranges are recorded for an inference engine."""
    if is_legacy():
        return {*weighted_ops(), "scale", *_IN_BOTH.split(), *_OUTPUTS_IN_1_8.split()}
    return {*weighted_ops(), *unweighted_ops()}


class ByDialect:
    """A class attribute that is the result of a function, since the dialect may be chosen after the import."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __get__(self, instance: Any, owner: type) -> Any:
        return self.function()


def _floats(op: Operator, names: Sequence[str]) -> list[str]:
    variables = (op._variable(name) for name in dict.fromkeys(names))
    return [v.name for v in variables if v is not None and v.dtype.name in ("FP16", "BF16", "FP32", "FP64")]


def data_inputs(op: Operator) -> list[str]:
    """The floating inputs that carry data, rather than sizes, indices or statistics."""
    return _floats(op, [name for slot in _DATA_SLOTS for name in op._inputs.get(slot, ())])


def data_outputs(op: Operator) -> list[str]:
    """The floating outputs that are the op's result."""
    return _floats(op, [name for slot in _RESULT_SLOTS for name in op._outputs.get(slot, ())])


def is_weight(op: Operator, name: str) -> bool:
    return getattr(op._variable(name), "persistable", False)


def has_weight(op: Operator) -> bool:
    return any(is_weight(op, name) for name in data_inputs(op))


def is_in_scope(op: Operator, patterns: str | Sequence[str] | None) -> bool:
    """Whether the op was built under a `name_scope` that contains one of the patterns."""
    patterns = [patterns] if isinstance(patterns, str) else patterns or ()
    return any(pattern in op._attrs.get("op_namescope", "") for pattern in patterns)


def channel_axis(op: Operator, slot_name: str) -> int | None:
    """The axis of the weight in this slot that indexes the result's channels; None if it gets a single scale."""
    if op.type in CONVOLUTIONS:
        return 0
    if is_legacy() or slot_name not in ("Filter", "Y") or op._attrs.get("groups", 1) > 1:
        return None
    if op.type == "conv2d_transpose":
        return 1
    if len(op.block._var_recursive(op.input("Y")[0]).shape) != 2:
        return None
    return 0 if op._attrs.get("transpose_Y") or op._attrs.get("trans_y") else 1


def slot_of(op: Operator, name: str) -> str:
    return next(slot for slot, names in op._inputs.items() if name in names)


def check_choice(argument: str, value: Any, choices: Sequence[Any], error: type[Exception] = AssertionError) -> Any:
    """Return `value` if it is one of `choices`."""
    if value not in choices:
        raise error(f"{argument} must be one of {', '.join(map(str, choices))}; got {value!r}")
    return value


def check_ops(op_types: Sequence[str], supported: Sequence[str]) -> list[str]:
    return [check_choice("each quantizable_op_type", op_type, supported) for op_type in op_types]
