"""The lists of op types that `quantization_pass` keeps, from which PaddleSlim learns what it may quantize."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.contrib.slim.quantization import freezing, operands
from fluid_on_torch.framework import Operator
from fluid_on_torch.ops.schema import registry

_fake_quant_op_list = list(freezing.QUANTIZE_OPS)
_fake_dequant_op_list = list(freezing.DEQUANTIZE_OPS)
_fake_quant_dequant_op_list = ["fake_quantize_dequantize_moving_average_abs_max"]


def _slots(op_type: str) -> list[list[str]]:
    """The input slots and the output slots that carry an op's data."""
    definition = registry.lookup("arg_max" if op_type == "argmax" else op_type)
    inputs = [slot for slot in operands._DATA_SLOTS if slot in definition.inputs]
    return [inputs, [slot for slot in operands._RESULT_SLOTS if slot in definition.outputs]]


def __getattr__(name: str) -> Any:
    """These two depend on the dialect."""
    if name == "_out_scale_op_list":
        return sorted(operands.measured_ops())
    if name == "_op_real_in_out_name":
        op_types = sorted({*operands.measured_ops(), *operands.unweighted_ops(), "dropout"})
        return {op_type: _slots(op_type) for op_type in op_types if op_type == "argmax" or registry.find(op_type)}
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _names(op: Any, side: int) -> list[str]:
    slots = _slots(op.type if isinstance(op, Operator) else op.name())[side]
    return [name for slot in slots for name in (op.output if side else op.input)(slot)]


def _get_op_input_var_names(op: Any) -> list[str]:
    """The variables that hold the data of an Operator or of a graph's op node."""
    return _names(op, 0)


def _get_op_output_var_names(op: Any) -> list[str]:
    """The variables that hold its result."""
    return _names(op, 1)
