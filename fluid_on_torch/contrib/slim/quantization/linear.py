"""Paddle 2.3's passes for ONNX's form of quantization: pairs of `quantize_linear` and `dequantize_linear`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.contrib.slim.quantization import operands
from fluid_on_torch.contrib.slim.quantization.editor import FIRST_SCALE, Editor, GraphPass, abs_max, to_levels
from fluid_on_torch.contrib.slim.quantization.freezing import corrected
from fluid_on_torch.contrib.slim.quantization.training import (
    WITHOUT_WEIGHT,
    AddQuantDequantPass,
    QuantizationTransformPass,
    mark,
)
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Operator, Variable
from fluid_on_torch.framework.graph import IrGraph


def _insert_pair(editor: Editor, source: Variable, scale: Variable, result: Variable, bits: int, axis: int) -> None:
    levels = editor.temporary(f"{source.name}.quantized", source)
    zeros = [editor.state(f"{v.name}@zero_point", VarType.INT32, 0, scale.shape[0]) for v in (levels, result)]
    inputs = {"X": source, "Scale": scale, "ZeroPoint": zeros[0]}
    outputs = {"Y": levels} | ({} if editor.is_test else {"OutScale": scale})
    attrs: dict[str, Any] = {"quant_axis": axis, "bit_length": bits}
    editor.insert("quantize_linear", inputs, outputs, is_test=editor.is_test, **attrs)
    editor.insert("dequantize_linear", inputs | {"X": levels, "ZeroPoint": zeros[1]}, {"Y": result}, **attrs)


def _simulate(editor: Editor, source: Variable, bits: int, axis: int | None) -> Variable:
    first, size = (FIRST_SCALE, 1) if axis is None else (0, source.shape[axis])
    scale = editor.state(f"{source.name}@scale", source.dtype, first, size)
    result = editor.temporary(f"{source.name}.quantized.dequantized", source)
    _insert_pair(editor, source, scale, result, bits, -1 if axis is None else axis)
    return result


class QuantizationTransformPassV2(QuantizationTransformPass):
    """QuantizationTransformPass in ONNX's form. As in Paddle 2.3, every scale is the last batch's largest magnitude."""

    def _simulate(self, editor: Editor, variable: Variable, name: str, is_weight: bool, axis: int | None) -> Variable:
        return _simulate(editor, variable, self._bits[is_weight], axis)


class AddQuantDequantPassV2(AddQuantDequantPass):
    """AddQuantDequantPass in ONNX's form."""

    def _chosen(self, op: Operator) -> list[str]:
        if not self._is_eligible(op):
            return []
        mark(op, quantization_type=WITHOUT_WEIGHT)
        return [name for name in operands.data_inputs(op) if not operands.is_weight(op, name)]

    def _simulate(self, editor: Editor, variable: Variable) -> Variable:
        return _simulate(editor, variable, self._quant_bits, None)


class ReplaceFakeQuantDequantPass(GraphPass):
    """Turn each op that both quantizes and dequantizes into ONNX's pair, at the scale that it has learned."""

    def __init__(self, scope: Scope, place: Any) -> None:
        self._keep(scope, place)

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        editor.is_test = True
        types = "fake_quantize_dequantize_moving_average_abs_max", "fake_channel_wise_quantize_dequantize_abs_max"
        for op in [op for op in editor.block.ops if op.type in types]:
            editor.anchor = op
            names = op.input("X") + op.output("OutScale") + op.output("Out")
            source, scale, result = map(editor.block._var_recursive, names)
            _insert_pair(editor, source, scale, result, op.attr("bit_length"), op._attrs.get("quant_axis", -1))
            editor.block._remove_op(op.idx)


class QuantWeightPass(GraphPass):
    """Replace each weight of a `quantize_linear` op by its levels, and drop that op."""

    def __init__(
        self,
        scope: Scope,
        place: Any,
        bias_correction: bool = False,
        quant_bits: int = 8,
        save_int_weight: bool = True,
    ) -> None:
        self._keep(scope, place)
        self._to_levels = corrected if bias_correction else to_levels
        self._integers = (np.int8 if quant_bits <= 8 else np.int16) if save_int_weight else None

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        for op in list(editor.block.ops):
            if op.type != "quantize_linear" or not operands.is_weight(op, name := op.input("X")[0]):
                continue
            value, bits = editor.load(name), op.attr("bit_length")
            if self._integers is np.int8 and bits > 8:
                raise ValueError(f"quant_bits is at most 8, but {name} is quantized with {bits}")
            scale = abs_max(value, op.attr("quant_axis"))
            editor.store(op.input("Scale")[0], scale.ravel())
            levels = self._to_levels(value, scale, bits).astype(self._integers or value.dtype)
            home = editor.constant(name if editor.readers(name) == [op] else f"{name}.levels", levels)
            for reader in editor.readers(op.output("Y")[0]):
                reader._rename_input(op.output("Y")[0], home.name)
            editor.block._remove_op(op.idx)
        editor.drop_unused_variables()
