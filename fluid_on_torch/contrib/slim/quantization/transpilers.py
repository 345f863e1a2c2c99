"""Quantization that edits a Program itself, and keeps its state in the startup program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.contrib.slim.quantization import operands
from fluid_on_torch.contrib.slim.quantization.editor import Editor
from fluid_on_torch.contrib.slim.quantization.freezing import QuantizationFreezePass, convert_weights_to_int8
from fluid_on_torch.contrib.slim.quantization.operands import USUAL_OPS, check_choice
from fluid_on_torch.contrib.slim.quantization.training import (
    BY_CHANNEL,
    WHOLE_TENSOR,
    WITH_WEIGHT,
    Patterns,
    QuantizationTransformPass,
)
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.framework import Operator, Program, Variable, default_main_program, default_startup_program
from fluid_on_torch.framework.backward.grad_ops import is_grad_op

_OBSERVER = "moving_average_abs_max_scale"


def _original_var_name(var_name: str) -> str:
    """The name of the variable from which quantization derived this one."""
    return var_name.removesuffix(".scale").removesuffix(".dequantized").removesuffix(".quantized")


class _EveryProduct(QuantizationTransformPass):
    def _chosen(self, op: Operator) -> list[str]:
        return op.input_arg_names[::-1] if op.type in USUAL_OPS else []


class QuantizeTranspiler:
    """QuantizationTransformPass, QuantizationFreezePass and ConvertToInt8Pass, for every conv2d and mul op."""

    def __init__(
        self,
        weight_bits: int = 8,
        activation_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        window_size: int = 10000,
        moving_rate: float = 0.9,
    ) -> None:
        self.weight_bits, self.activation_bits = weight_bits, activation_bits
        self.weight_quantize_type = check_choice("weight_quantize_type", weight_quantize_type, WHOLE_TENSOR, ValueError)
        check_choice("activation_quantize_type", activation_quantize_type, WHOLE_TENSOR, ValueError)
        methods = activation_quantize_type, weight_quantize_type
        self._pass = _EveryProduct(None, None, weight_bits, activation_bits, *methods, window_size, moving_rate)

    def training_transpile(self, program: Program | None = None, startup_program: Program | None = None) -> None:
        """Insert the quantize and dequantize ops. Call it after `minimize`, and before running the startup program."""
        for block in (program or default_main_program()).blocks:
            self._pass._transform(Editor(block, None, None, False, startup_program or default_startup_program()), {})

    def freeze_program(self, program: Program | None, place: Any, scope: Scope | None = None) -> None:
        """Replace a test Program's weights by their levels."""
        scope = scope or global_scope()
        freeze = QuantizationFreezePass(scope, place, self.weight_bits, self.activation_bits, self.weight_quantize_type)
        for block in (program or default_main_program()).blocks:
            freeze._freeze(Editor(block, scope, place, True), {})

    def convert_to_int8(self, program: Program | None, place: Any, scope: Scope | None = None) -> None:
        """Store a frozen Program's weights as int8."""
        for block in (program or default_main_program()).blocks:
            editor = Editor(block, scope or global_scope(), place, True)
            convert_weights_to_int8(editor, [op for op in block.ops if op.type in USUAL_OPS])


class QuantizeTranspilerV2:
    """Round the inputs of conv2d and mul ops with one op each, and measure the range of their results."""

    def __init__(
        self,
        weight_bits: int = 8,
        activation_bits: int = 8,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "moving_average_abs_max",
        quantizable_op_type: Sequence[str] = USUAL_OPS,
        skip_pattern: Patterns = ["skip_quant"],
    ) -> None:
        self._bits = activation_bits, weight_bits
        self._methods = (
            check_choice("activation_quantize_type", activation_quantize_type, ("abs_max", "moving_average_abs_max")),
            check_choice("weight_quantize_type", weight_quantize_type, ("abs_max", BY_CHANNEL)),
        )
        self._quantizable_ops, self._skip_pattern = operands.check_ops(quantizable_op_type, USUAL_OPS), skip_pattern

    def _chosen(self, op: Operator) -> list[str]:
        if op.type not in self._quantizable_ops or operands.is_in_scope(op, self._skip_pattern):
            return []
        op._set_attr("quantization_type", WITH_WEIGHT)
        return operands.data_inputs(op)

    @staticmethod
    def _insert(editor: Editor, op_type: str, source: Variable, result: str, stem: str, size: int, **attrs: Any) -> Any:
        """Insert an op from `source` to `result`, with parameters named after `stem` for its scale."""

        def state(suffix: str) -> Variable:
            return editor.state(f"{stem}.{suffix}", source.dtype, 0, size, parameter=True)

        inputs, outputs = {"X": source}, {"Out": editor.temporary(result, source), "OutScale": state("scale")}
        if "moving_average" in op_type:
            attrs["is_test"] = editor.is_test
            inputs |= {} if op_type == _OBSERVER else {"InScale": outputs["OutScale"]}
            for slot in () if editor.is_test else ("State", "Accum"):
                inputs[f"In{slot}"] = outputs[f"Out{slot}"] = state(slot.lower())
        editor.insert(op_type, inputs, outputs, **attrs)
        return outputs["Out"]

    def _transpile(self, editor: Editor) -> None:
        def replace(op: Operator, source: Variable) -> Variable:
            method, name = self._methods[source.persistable], f"{source.name}.quant_dequant"
            op_type, size, attrs = f"fake_quantize_dequantize_{method}", 1, {}
            if method == BY_CHANNEL:
                axis = int(op.type == "mul")
                op_type, size = "fake_channel_wise_quantize_dequantize_abs_max", source.shape[axis]
                attrs = {"quant_axis": axis}
            return self._insert(
                editor, op_type, source, name, name, size, bit_length=self._bits[source.persistable], **attrs
            )

        editor.replace_inputs(self._chosen, replace)
        for op in [op for op in editor.block.ops if op._attrs.get("quantization_type") == WITH_WEIGHT]:
            name = op.output_arg_names[0]
            readers = [reader for reader in editor.readers(name) if not is_grad_op(reader)]
            editor.move_after(op)
            self._insert(editor, _OBSERVER, editor.block._var_recursive(name), f"{name}.tmp", f"{name}.outscale", 1)
            for reader in readers:
                editor.redirect(reader, name, f"{name}.tmp")

    def apply(self, program: Program, startup_program: Program, is_test: bool = False) -> None:
        """Insert the ops. Call it after `minimize`, and before running the startup program."""
        if not isinstance(program, Program) or not isinstance(startup_program, Program):
            kinds = f"{type(program).__name__} and {type(startup_program).__name__}"
            raise AssertionError(f"QuantizeTranspilerV2.apply takes two Programs, got {kinds}")
        for block in program.blocks:
            self._transpile(Editor(block, None, None, is_test, startup_program))

    def convert(self, test_program: Program, scope: Scope | None = None) -> None:
        """Move each measured range into its op's attribute `out_threshold`, and drop the op that measured it."""
        for block in test_program.blocks:
            editor = Editor(block, scope or global_scope(), None, True)
            writers = {name: op for op in block.ops for name in op.output_arg_names}
            for observer in [op for op in block.ops if op.type == _OBSERVER]:
                name, result = observer.input("X")[0], observer.output("Out")
                if name in writers and writers[name]._attrs.get("quantization_type") == WITH_WEIGHT:
                    writers[name]._set_attr("out_threshold", editor.load(observer.output("OutScale")[0]).item())
                    block._remove_op(observer.idx)
                    for reader in editor.readers(result[0]):
                        reader._rename_input(result[0], name)
