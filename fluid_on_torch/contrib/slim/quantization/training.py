"""The passes that make a graph train, or test, with the rounding errors that it will have once quantized."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch.contrib.slim.quantization import operands
from fluid_on_torch.contrib.slim.quantization.editor import FIRST_SCALE, Editor, GraphPass
from fluid_on_torch.contrib.slim.quantization.operands import USUAL_OPS, ByDialect, check_choice, check_ops
from fluid_on_torch.contrib.slim.quantization.user_functions import Splice
from fluid_on_torch.core.names import GRAD
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Operator, Variable, unique_name
from fluid_on_torch.framework.graph import IrGraph
from fluid_on_torch.ops.quantization import top_level

BY_CHANNEL = "channel_wise_abs_max"
WHOLE_TENSOR = ("abs_max", "range_abs_max", "moving_average_abs_max")
WITH_WEIGHT, WITHOUT_WEIGHT = "qat_with_weight", "qat_without_weight"
Patterns = str | Sequence[str] | None
Function = Callable[..., Any] | None


def scale_name(name: str) -> str:
    return name + (".scale" if operands.is_legacy() else "@scale")


def mark(op: Operator, **attrs: Any) -> None:
    """Note on an op what later passes and inference engines need to know."""
    for name, value in (attrs if operands.is_legacy() else attrs | {"with_quant_attr": True}).items():
        op._set_attr(name, value)


class QuantizationTransformPass(GraphPass):
    """Quantize and dequantize the weight and the input of each op of `quantizable_op_type`.

    A `*_preprocess_func` of one Variable comes before that, and a `*_quantize_func` takes its place. Their parameters
    are initialized by `executor`, and trained by the optimizer that `optimizer_func` makes.
    """

    _supported_quantizable_op_type = ByDialect(operands.weighted_ops)

    def __init__(
        self,
        scope: Scope | None = None,
        place: Any = None,
        weight_bits: int = 8,
        activation_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        window_size: int = 10000,
        moving_rate: float = 0.9,
        skip_pattern: Patterns = ["skip_quant"],
        quantizable_op_type: Sequence[str] = USUAL_OPS,
        weight_quantize_func: Function = None,
        act_quantize_func: Function = None,
        weight_preprocess_func: Function = None,
        act_preprocess_func: Function = None,
        optimizer_func: Function = None,
        executor: Any = None,
    ) -> None:
        error = AssertionError if activation_quantize_type == BY_CHANNEL else ValueError
        # Each pair is indexed by whether the variable is a weight.
        self._methods = (
            check_choice("activation_quantize_type", activation_quantize_type, WHOLE_TENSOR, error),
            check_choice("weight_quantize_type", weight_quantize_type, (*WHOLE_TENSOR, BY_CHANNEL), ValueError),
        )
        self._bits = activation_bits, weight_bits
        self._preprocessors = act_preprocess_func, weight_preprocess_func
        self._quantizers = act_quantize_func, weight_quantize_func
        for bits in self._bits:
            top_level(bits)
        self._scope, self._place, self._optimizer, self._executor = scope, place, optimizer_func, executor
        self._window_size, self._moving_rate, self._skip_pattern = window_size, moving_rate, skip_pattern
        self._quantizable_ops = check_ops(quantizable_op_type, operands.weighted_ops())

    def _chosen(self, op: Operator) -> list[str]:
        if op.type not in self._quantizable_ops:
            return []
        if operands.is_in_scope(op, self._skip_pattern):
            mark(op, skip_quant=True)
        needs_weight = op.type not in operands.CONVOLUTIONS or not operands.is_legacy()
        if (
            op._attrs.get("skip_quant")
            or op.has_attr("quantization_type")
            or (needs_weight and not operands.has_weight(op))
        ):
            return []
        mark(op, quantization_type=WITH_WEIGHT)
        return operands.data_inputs(op)

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        self._transform(editor, graph.out_node_mapping_table)

    def _transform(self, editor: Editor, sources: dict[str, str]) -> None:
        splices: dict[str, list[Splice]] = {}

        def replace(op: Operator, variable: Variable) -> Variable:
            name, is_weight, own = variable.name, variable.persistable, []
            for function in filter(None, (self._preprocessors[is_weight], self._quantizers[is_weight])):
                own.append(Splice(editor, function, variable, self._optimizer))
                own[-1].initialize(self._executor)
                variable = own[-1].result
                sources[variable.name] = name
            if self._quantizers[is_weight] is None:
                by_channel = self._methods[is_weight] == BY_CHANNEL
                axis = operands.channel_axis(op, operands.slot_of(op, name)) if by_channel else None
                variable = self._simulate(editor, variable, name, is_weight, axis)
            splices[variable.name] = own
            return variable

        editor.replace_inputs(self._chosen, replace)
        for name, own in splices.items():
            ends = [
                (gradient, operands.slot_of(op, name) + GRAD)
                for op in (editor.readers(name) if own else ())
                for gradient in editor.gradient_ops.get(op, ())
            ]
            for splice in reversed(own):
                ends = splice.train(ends)

    def _simulate(self, editor: Editor, variable: Variable, name: str, is_weight: bool, axis: int | None) -> Variable:
        """Insert the two ops for `variable`, naming their results after `name`, and return the second's."""
        method, bits, dtype = self._methods[is_weight], self._bits[is_weight], variable.dtype
        levels = editor.temporary(f"{name}.quantized", variable)
        inputs: dict[str, Any] = {"X": variable}
        outputs: dict[str, Any] = {"Out": levels}
        attrs: dict[str, Any] = {"bit_length": bits}
        if method in ("abs_max", BY_CHANNEL):
            size = 1 if axis is None else variable.shape[axis]
            op_type = "fake_quantize_abs_max" if axis is None else "fake_channel_wise_quantize_abs_max"
            attrs |= {} if axis is None else {"quant_axis": axis}
            if operands.is_legacy() or editor.startup is not None:
                scale = editor.temporary(scale_name(name), variable, [size])
            else:
                scale = editor.state(scale_name(name), dtype, 0, size)
        else:
            op_type, attrs["is_test"] = f"fake_quantize_{method}", editor.is_test
            inputs["InScale"] = scale = editor.state(scale_name(name), dtype, FIRST_SCALE, parameter=True)
            if method == "moving_average_abs_max":
                reads, writes = editor.average("", dtype)
                inputs, outputs, attrs["moving_rate"] = inputs | reads, outputs | writes, self._moving_rate
            else:
                attrs["window_size"] = self._window_size
                if not editor.is_test:
                    inputs["Iter"] = editor.step_counter()
                    outputs["OutScales"] = editor.state(unique_name.generate("scales"), dtype, 0, self._window_size)
        editor.insert(op_type, inputs, outputs | {"OutScale": scale}, **attrs)
        if axis is None:
            return editor.dequantize(levels, scale, top_level(bits))
        return editor.dequantize_channels(levels, [scale], [bits], quant_axis=axis)


class AddQuantDequantPass(GraphPass):
    """Round the inputs of ops that have no weight, at a scale that is a moving average."""

    _supported_quantizable_op_type = ByDialect(operands.unweighted_ops)
    _activation_type = ["relu", "relu6", "leaky_relu", "tanh", "swish"]

    def __init__(
        self,
        scope: Scope | None = None,
        place: Any = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        skip_pattern: Patterns = ["skip_quant"],
        quantizable_op_type: Sequence[str] = ["elementwise_add", "pool2d"],
        is_full_quantized: bool = False,
    ) -> None:
        self._keep(scope, place)
        self._moving_rate, self._quant_bits, self._skip_pattern = moving_rate, quant_bits, skip_pattern
        supported = operands.unweighted_ops()
        self._quantizable_op_type = supported if is_full_quantized else check_ops(quantizable_op_type, supported)

    def _is_eligible(self, op: Operator) -> bool:
        taken = op.has_attr("quantization_type") or op._is_backward_op() or op._is_optimize_op()
        return op.type in self._quantizable_op_type and not taken and not operands.is_in_scope(op, self._skip_pattern)

    def _chosen(self, op: Operator) -> list[str]:
        if not self._is_eligible(op) or operands.has_weight(op):
            return []
        mark(op, quantization_type=WITHOUT_WEIGHT, activation_bits=self._quant_bits)
        return operands.data_inputs(op)

    def _simulate(self, editor: Editor, variable: Variable) -> Variable:
        result = editor.temporary(f"{variable.name}.quant_dequant", variable)
        scale = editor.state(scale_name(result.name), variable.dtype, FIRST_SCALE)
        reads, writes = editor.average("quant_dequant.", variable.dtype)
        editor.insert(
            "fake_quantize_dequantize_moving_average_abs_max",
            {"X": variable, "InScale": scale} | reads,
            {"Out": result, "OutScale": scale} | writes,
            bit_length=self._quant_bits,
            moving_rate=self._moving_rate,
            is_test=editor.is_test,
        )
        return result

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        editor.replace_inputs(self._chosen, lambda op, variable: self._simulate(editor, variable))


def _measured(editor: Editor) -> list[tuple[Operator, str]]:
    types = operands.measured_ops()
    ops = [op for op in editor.block.ops if op.type in types and not (op._is_backward_op() or op._is_optimize_op())]
    return [(op, name) for op in ops for name in operands.data_outputs(op)]


def set_threshold(op: Operator, name: str, threshold: float) -> None:
    """Record the largest magnitude of the op's output `name`."""
    mark(op, out_threshold=threshold)
    for slot, names in () if operands.is_legacy() else op._outputs.items():
        if name in names:
            op._set_attr(f"{slot}{names.index(name)}_threshold", threshold)


class OutScaleForTrainingPass(GraphPass):
    """Keep in `NAME@scale` a moving average of the largest magnitude of the main ops' results."""

    def __init__(self, scope: Scope | None = None, place: Any = None, moving_rate: float = 0.9) -> None:
        self._scope, self._place, self._moving_rate = scope, place, moving_rate

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        for op, name in _measured(editor):
            if editor.block.has_var(f"{name}@scale"):  # In 2.x, a quantize op keeps its scale under this name.
                continue
            dtype = editor.block._var_recursive(name).dtype
            outputs = {"Out": name, "OutScale": editor.state(f"{name}@scale", dtype, 1)}
            reads, writes = editor.average("scale_", dtype, "@")
            editor.move_after(op)
            attrs: dict[str, Any] = {"moving_rate": self._moving_rate, "is_test": editor.is_test}
            editor.insert("moving_average_abs_max_scale", {"X": name} | reads, outputs | writes, **attrs)


class OutScaleForInferencePass(GraphPass):
    """Write what OutScaleForTrainingPass measured into each op's attribute `out_threshold`."""

    def __init__(self, scope: Scope | None = None) -> None:
        self._scope = scope

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        for op, name in _measured(editor):
            set_threshold(op, name, editor.load(f"{name}@scale").item(0))
