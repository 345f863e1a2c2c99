"""The passes that turn a graph trained with simulated quantization into one to deploy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.contrib.slim.quantization import operands
from fluid_on_torch.contrib.slim.quantization.editor import Editor, GraphPass, abs_max, to_levels
from fluid_on_torch.contrib.slim.quantization.training import BY_CHANNEL, WHOLE_TENSOR, WITH_WEIGHT
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Operator, Variable, unique_name
from fluid_on_torch.framework.graph import IrGraph
from fluid_on_torch.ops.quantization import top_level
from fluid_on_torch.runtime.executor import Executor

QUANTIZE_OPS = (*(f"fake_quantize_{method}" for method in WHOLE_TENSOR), "fake_channel_wise_quantize_abs_max")
DEQUANTIZE_OPS = ("fake_dequantize_max_abs", "fake_channel_wise_dequantize_max_abs")


def corrected(values: np.ndarray, scale: np.ndarray, bits: int) -> np.ndarray:
    """The levels of `values`, after giving each channel back the mean and the spread that rounding changed."""
    within = {"axis": tuple(axis for axis, size in enumerate(scale.shape) if size == 1), "keepdims": True}
    rounded = to_levels(values, scale, bits) * scale / top_level(bits)
    spread = values.std(**within) / (rounded.std(**within) + 1e-8)  # type: ignore[call-overload]
    return to_levels((rounded + (values - rounded).mean(**within)) * spread, scale, bits)


class QuantizationFreezePass(GraphPass):
    """Replace each quantized weight, in the Scope too, by its integer levels, and dequantize after its op instead.

    The ops are found by their inputs, so `quantizable_op_type` has no say, as in Paddle.
    """

    def __init__(
        self,
        scope: Scope,
        place: Any,
        weight_bits: int = 8,
        activation_bits: int = 8,
        weight_quantize_type: str = "abs_max",
        quantizable_op_type: Any = None,
        *,
        bias_correction: bool = False,
        round_type: str = "round",
    ) -> None:
        self._keep(scope, place)
        if isinstance(weight_bits, bool):
            raise TypeError("QuantizationFreezePass: give bias_correction and the arguments after it by name")
        operands.check_choice("round_type", round_type, ["round"], NotImplementedError)
        self._method = operands.check_choice("weight_quantize_type", weight_quantize_type, (*WHOLE_TENSOR, BY_CHANNEL))
        self._weight_bits, self._activation_bits = weight_bits, activation_bits
        self._to_levels = corrected if bias_correction else to_levels

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        self._freeze(editor, graph.out_node_mapping_table)

    def _freeze(self, editor: Editor, sources: Mapping[str, str]) -> None:
        block = editor.block
        writers = {name: op for op in block.ops for name in op.output_arg_names}
        pairs = {
            op.output("Out")[0]: (writers[op.input("X")[0]], op)
            for op in block.ops
            if op.type in DEQUANTIZE_OPS and getattr(writers.get(op.input("X")[0]), "type", "") in QUANTIZE_OPS
        }
        origins = {name: sources.get(x := first.input("X")[0], x) for name, (first, _) in pairs.items()}
        plan = []
        for op in block.ops:
            names = [name for name in operands.data_inputs(op) if name in pairs]
            weights = [name for name in names if operands.is_weight(op, origins[name])]
            if op.type in operands.weighted_ops() and len(names) == 2 and len(weights) == 1:
                plan.append((op, weights[0], next(name for name in names if name not in weights)))
                if (bits := pairs[plan[-1][2]][0].attr("bit_length")) != self._activation_bits:
                    raise ValueError(f"activation_bits is {self._activation_bits}, but the graph was given {bits}")
        # Everything is read before anything is stored, so that a failure leaves the Scope as it was.
        found = {(w, self._axis(op, w)): pairs[w][0] for op, w, _ in plan}
        values = {key: self._values_and_scale(editor, quantize, key[1]) for key, quantize in found.items()}
        homes = {}
        for (weight, axis), (value, scale) in values.items():
            name, quantize = origins[weight], pairs[weight][0]
            frozen = [op for op, other, _ in plan if other == weight and self._axis(op, weight) == axis]
            levels = self._to_levels(value, scale, self._weight_bits)
            if editor.readers(name) == [quantize] and editor.readers(weight) == frozen:
                editor.store(name, levels)
            else:  # Another op, such as a tied embedding, still needs the real values.
                name = editor.constant(unique_name.generate(f"{name}.levels"), levels).name
            homes[weight, axis] = name
        for op, weight, activation in plan:
            key, quantize = (weight, self._axis(op, weight)), pairs[activation][0]
            op._rename_input(weight, homes[key])
            op._rename_input(activation, quantize.output("Out")[0])
            self._dequantize_after(
                editor, op, values[key][1], key[1], block._var_recursive(*quantize.output("OutScale"))
            )
        for name, (quantize, dequantize) in pairs.items():
            if not editor.readers(name):
                block._remove_op(dequantize.idx)
                if not editor.readers(quantize.output("Out")[0]):
                    block._remove_op(quantize.idx)
        editor.drop_unused_variables()

    def _axis(self, op: Operator, weight: str) -> int | None:
        return operands.channel_axis(op, operands.slot_of(op, weight)) if self._method == BY_CHANNEL else None

    def _values_and_scale(self, editor: Editor, quantize: Operator, axis: int | None) -> tuple[np.ndarray, np.ndarray]:
        name = quantize.input("X")[0]
        if operands.is_weight(quantize, name):
            value = editor.load(name)
        else:  # A user's function comes between the weight and its quantization.
            value = Executor(self._place).run(editor.block.program._prune([name]), {}, [name], scope=self._scope)[0]
        if self._method in ("abs_max", BY_CHANNEL):
            return value, abs_max(value, axis)
        return value, editor.load(quantize.output("OutScale")[0]).reshape([1] * value.ndim)

    def _dequantize_after(
        self, editor: Editor, op: Operator, weight_scale: np.ndarray, axis: int | None, input_scale: Variable
    ) -> None:
        product, bits = editor.block._var_recursive(op.output_arg_names[0]), [self._weight_bits, self._activation_bits]
        later = editor.block.ops[op.idx + 1 :]
        editor.move_after(op)
        if axis is None:
            max_range = top_level(bits[0]) * top_level(bits[1]) / (weight_scale.item() or 1e-8)
            result = editor.dequantize(product, input_scale, max_range)
        else:
            scales = [editor.constant(unique_name.generate("channel_scale"), weight_scale.ravel()), input_scale]
            channels_last = "conv" not in op.type or op._attrs.get("data_format") == "NHWC"
            attrs = {"quant_axis": axis, "x_num_col_dims": product.ndim - 1 if channels_last else 1}
            result = editor.dequantize_channels(product, scales, bits, **attrs)
        _rename_reads(later, product.name, result.name)


def _rename_reads(ops: Sequence[Operator], old: str, new: str) -> None:
    """Rename what the ops and their blocks read, until one overwrites it."""
    for op in ops:
        op._rename_input(old, new)
        for block in op._sub_blocks():
            if old in op._writes():
                raise NotImplementedError(f"{old} can't be quantized, since the {op.type} op overwrites it")
            _rename_reads(block.ops, old, new)
        if old in op.output_arg_names:
            return


def convert_weights_to_int8(editor: Editor, ops: Sequence[Operator]) -> None:
    """Give the ops int8 copies of their frozen weights, named `NAME.int8`."""
    for op in ops:
        for name in (name for name in operands.data_inputs(op) if operands.is_weight(op, name)):
            value = editor.load(name)
            if not np.array_equal(value, np.clip(np.round(value), -128, 127)):
                raise ValueError(f"{name} does not hold 8-bit levels: freeze the graph first, with at most 8 bits")
            op._rename_input(name, editor.constant(f"{name}.int8", value.astype(np.int8)).name)
    editor.drop_unused_variables()


class ConvertToInt8Pass(GraphPass):
    """Store a frozen graph's weights as int8. The result is for saving: an Executor can't run it."""

    def __init__(self, scope: Scope, place: Any, quantizable_op_type: Any = None) -> None:
        self._keep(scope, place)

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        ops = [op for op in editor.block.ops if op._attrs.get("quantization_type") == WITH_WEIGHT]
        convert_weights_to_int8(editor, ops)


class TransformForMobilePass(GraphPass):
    """Give the quantize and dequantize ops the names that Paddle-Mobile knows. The result is for saving."""

    def __init__(self) -> None:
        self._types = dict.fromkeys(QUANTIZE_OPS, "quantize") | dict.fromkeys(DEQUANTIZE_OPS, "dequantize")

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        for op in editor.block.ops:
            op._set_type(self._types.get(op.type, op.type))


class QatInt8MkldnnPass(GraphPass):
    """Turn a frozen graph into one for Paddle's MKL-DNN int8 kernels, which take float weights and their scales."""

    _SCALE_NAMES = {"mul": ("scale_x", "scale_y", "scale_out"), "conv2d": ("Scale_in", "Scale_weights", "Scale_out")}

    def __init__(self, _scope: Scope | None = None, _place: Any = None) -> None:
        self._scope, self._place = _scope, _place

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        block, top = editor.block, top_level(8)
        allowed = ("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max", "fake_dequantize_max_abs")
        for op in block.ops:
            if op.type in (*QUANTIZE_OPS, *DEQUANTIZE_OPS):
                operands.check_choice("for MKL-DNN, each quantization op", op.type, allowed, ValueError)
        writers = {name: op for op in block.ops for name in op.output_arg_names}
        products = {op: writers[op.input("X")[0]] for op in block.ops if op.type == "fake_dequantize_max_abs"}
        for op in products.values():
            operands.check_choice("in a frozen graph, each dequantized op", op.type, operands.USUAL_OPS, ValueError)
        restored = set()
        for dequantize, op in products.items():
            weight, gain = op.input("Y" if op.type == "mul" else "Filter")[0], dequantize.attr("max_range") / top
            if weight not in restored:
                editor.store(weight, editor.load(weight) / np.float32(gain))
                restored.add(weight)
            op._set_type("mul" if op.type == "mul" else "conv2d")
            scales = top / editor.load(dequantize.input("Scale")[0]).item(), [gain], 1.0
            for name, value in (*zip(self._SCALE_NAMES[op.type], scales), ("use_mkldnn", True)):
                op._set_attr(name, value)
            op._set_attr("force_fp32_output", True)
            op._rename_output(dequantize.input("X")[0], dequantize.output("Out")[0])
            block._remove_op(dequantize.idx)
        for op in [op for op in block.ops if op.type in QUANTIZE_OPS]:
            editor.anchor, gain = op, top / editor.load(op.input("InScale")[0]).item()
            attrs: dict[str, Any] = {"Scale": gain, "is_negative_input": True, "use_mkldnn": True}
            editor.insert("quantize", {"Input": op.input("X")}, {"Output": op.output("Out")}, **attrs)
            block._remove_op(op.idx)
        editor.drop_unused_variables()
