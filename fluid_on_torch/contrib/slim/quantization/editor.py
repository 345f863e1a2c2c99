"""The edits that all the quantization passes make to a block."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.places import as_place
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Block, Operator, OpRole, Parameter, Program, Variable, convert_dtype, unique_name
from fluid_on_torch.framework.backward.grad_ops import ForwardOps, is_grad_op
from fluid_on_torch.framework.graph import IrGraph
from fluid_on_torch.ops.quantization import top_level

STEP_COUNTER = "@STEP_COUNTER@"
FIRST_SCALE = 0.001


class Editor:
    """Inserts ops before `anchor`. Their state starts in `scope` at once, or else when `startup` is run."""

    def __init__(
        self, block: Block, scope: Scope | None, place: Any, is_test: bool, startup: Program | None = None
    ) -> None:
        self.block, self.scope, self.place, self.is_test, self.startup = block, scope, place, is_test, startup
        self.anchor: Operator | None = None
        """None stands for the end of the block."""
        self.gradient_ops: dict[Operator | None, list[Operator]] = {}
        forward_ops = ForwardOps()
        for op in block.ops:
            if is_grad_op(op):
                self.gradient_ops.setdefault(forward_ops.of(op), []).append(op)
            forward_ops.add(op)

    def _scope(self) -> Scope:
        if self.scope is None:
            raise AssertionError("this pass keeps values in a Scope: give it `scope` and `place`")
        return self.scope

    def load(self, name: str) -> np.ndarray:
        if self._scope().value(name) is None:
            raise AssertionError(f"{name} has no value in the pass's Scope: initialize, train or load it there first")
        return np.array(self._scope().persistent(name).get_tensor())

    def store(self, name: str, value: np.ndarray) -> None:
        holder = self._scope().find_var(name) or self._scope().var(name)
        holder.get_tensor().set(value, None if self.place is None else as_place(self.place))

    def move_after(self, op: Operator) -> None:
        self.anchor = next(iter(self.block.ops[op.idx + 1 : op.idx + 2]), None)

    def place_op(self, op: Operator) -> Operator:
        return self.block._place_op(len(self.block.ops) if self.anchor is None else self.anchor.idx, op)

    def insert(self, op_type: str, inputs: dict[str, Any], outputs: dict[str, Any], **attrs: Any) -> Operator:
        return self.place_op(Operator(self.block, None, op_type, inputs, outputs, {"op_role": OpRole.Forward} | attrs))

    def temporary(self, name: str, like: Variable, shape: Sequence[int] | None = None) -> Variable:
        shape, lod_level = (like._shape, like.lod_level) if shape is None else (shape, 0)
        return Variable(self.block, like.type, name, shape, like.dtype, lod_level)

    def constant(self, name: str, value: np.ndarray) -> Variable:
        """A persistable variable that holds `value`."""
        self.store(name, value)
        home = self.block.program.global_block()
        home.vars.pop(name, None)
        return Variable(home, name=name, shape=value.shape, dtype=value.dtype, persistable=True, stop_gradient=True)

    def state(self, name: str, dtype: Any, value: float, size: int = 1, parameter: bool = False) -> Variable:
        """A persistable vector that starts as `value`. In a transpiled Program it may be a frozen `parameter`."""
        if self.startup is None:
            return self.constant(name, np.full(size, value, convert_dtype(dtype)))
        declared: Any = {"name": name, "shape": [size], "dtype": dtype, "persistable": True, "stop_gradient": True}
        start, home = self.startup.global_block(), self.block.program.global_block()
        if name not in start.vars:
            fill = {"shape": [size], "dtype": dtype, "value": float(value)}
            start.append_op(type="fill_constant", outputs={"Out": Variable(start, **declared)}, attrs=fill)
        return Parameter(home, **declared, trainable=False) if parameter else Variable(home, **declared)

    def average(self, prefix: str, dtype: Any, suffix: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
        """The input and output slots of a new moving average. A test graph keeps none."""
        if self.is_test:
            return {}, {}
        count, total = (self.state(unique_name.generate(prefix + n + suffix), dtype, 1) for n in ("state", "accum"))
        return {"InState": count, "InAccum": total}, {"OutState": count, "OutAccum": total}

    def step_counter(self) -> Variable:
        """The number of the current step, counted here unless a schedule already does so."""
        home = self.block.program.global_block()
        writer = next((op for op in home.ops if STEP_COUNTER in op.output_arg_names), None)
        if writer is None:
            counter = self.state(STEP_COUNTER, VarType.INT64, 0)
            attrs = {"step": 1.0, "op_role": OpRole.Forward}
            writer = Operator(home, None, "increment", {"X": counter}, {"Out": counter}, attrs)
        else:
            home._remove_op(writer.idx)
        home._place_op(sum(op.type == "feed" for op in home.ops), writer)
        return home.var(STEP_COUNTER)

    def redirect(self, op: Operator, old: str, new: str) -> None:
        """Make `op` read another variable. Its gradient is taken there, and still flows to the old one."""
        slots = [slot for slot, names in op._inputs.items() if old in names]
        for reader in (op, *self.gradient_ops.get(op, ())):
            for slot in reader._inputs.keys() & slots:
                reader._set_input(slot, [new if name == old else name for name in reader._inputs[slot]])

    def replace_inputs(
        self, chosen: Callable[[Operator], Sequence[str]], replace: Callable[[Operator, Variable], Variable]
    ) -> None:
        """Give each op a replacement for its `chosen` inputs, made by `replace` before a value's first reader."""
        stand_ins: dict[str, str] = {}
        for op in list(self.block.ops):
            self.anchor = op
            for name in chosen(op):
                if name not in stand_ins:
                    stand_ins[name] = replace(op, self.block._var_recursive(name)).name
                self.redirect(op, name, stand_ins[name])
            for name in op._writes():
                stand_ins.pop(name, None)

    def readers(self, name: str) -> list[Operator]:
        return [op for block in self.block.program.blocks for op in block.ops if name in op.input_arg_names]

    def drop_unused_variables(self) -> None:
        ops = [op for block in self.block.program.blocks for op in block.ops]
        used = {name for op in ops for name in (*op.input_arg_names, *op.output_arg_names)}
        for name in self.block.vars.keys() - used:
            self.block._remove_var(name)

    def dequantize(self, levels: Variable, scale: Variable, max_range: float) -> Variable:
        result = self.temporary(f"{levels.name}.dequantized", levels)
        inputs = {"X": levels, "Scale": scale}
        self.insert("fake_dequantize_max_abs", inputs, {"Out": result}, max_range=float(max_range))
        return result

    def dequantize_channels(self, levels: Variable, scales: list[Variable], bits: list[int], **attrs: int) -> Variable:
        result = self.temporary(f"{levels.name}.dequantized", levels)
        inputs = {"X": levels, "Scales": scales}
        self.insert("fake_channel_wise_dequantize_max_abs", inputs, {"Out": result}, quant_bits=bits, **attrs)
        return result


class GraphPass:
    """A rewrite of an IrGraph, in place."""

    _scope: Scope | None = None
    _place: Any = None

    def _rewrite(self, editor: Editor, graph: IrGraph) -> None:
        raise NotImplementedError

    def apply(self, graph: IrGraph) -> IrGraph:
        """Rewrite `graph`, and return it."""
        if not isinstance(graph, IrGraph):
            raise AssertionError(f"{type(self).__name__} applies to an IrGraph, got {type(graph).__name__}")
        with editing(graph, self._scope, self._place) as editor:
            self._rewrite(editor, graph)
        return graph

    def _keep(self, scope: Scope | None, place: Any) -> None:
        if scope is None or place is None:
            raise AssertionError(f"{type(self).__name__} needs a scope and a place, got {scope} and {place}")
        self._scope, self._place = scope, place


@contextlib.contextmanager
def editing(graph: IrGraph, scope: Scope | None, place: Any) -> Iterator[Editor]:
    with graph.graph._as_block() as block:
        yield Editor(block, scope, place, graph.is_test())


def abs_max(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The largest magnitude, overall or for each index of `axis`, shaped to divide `values`."""
    return np.abs(values).max(axis=tuple(other for other in range(values.ndim) if other != axis), keepdims=True)


def to_levels(values: np.ndarray, scale: np.ndarray, bits: int) -> np.ndarray:
    """The integers that stand for `values`, in their own dtype. A channel of zeros stays zeros."""
    scale = np.where(scale == 0, 1e-8, scale).astype(values.dtype)
    return np.round(np.clip(values, -scale, scale) / scale * top_level(bits))
