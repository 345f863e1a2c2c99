"""Checks of a Program that converted code has built, for what would make it differ from the code."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.names import EMPTY
from fluid_on_torch.dygraph.jit.converters.conversion import Conversion, refuse
from fluid_on_torch.dygraph.jit.state import Snapshot, leaves
from fluid_on_torch.dygraph.jit.trace import Trace
from fluid_on_torch.framework import Operator, Value, Variable

_TAKE_ARRAYS = ("assign", "slice", "strided_slice", "select_input", "sum", "beam_search_decode", "print")


def _check_inputs(op: Operator) -> None:
    for name in op.input_arg_names:
        variable = op._variable(name)
        if variable is None and name != EMPTY:
            refuse("it uses a tensor that only another branch, turn or call has computed", op._origin)
        takes_arrays = op.type in _TAKE_ARRAYS or "array" in op.type or op._sub_blocks() or op.type.endswith("_grad")
        if variable is not None and variable.type == VarType.LOD_TENSOR_ARRAY and not takes_arrays:
            refuse(f"{op.type} is given a list whose length depends on a tensor: stack or concat it first", op._origin)


def _check_writes(ops: list[Operator], trace: Trace, results: set[str], conversion: Conversion) -> None:
    """A Program's variables share no memory, so a write in place reaches neither the caller nor a view."""
    given, views = {variable.name for variable in trace.inputs}, dialect.current().view_ops
    sharing: dict[str, set[str]] = {}
    for index, op in enumerate(ops):
        if op.type in views and (sources := op._inputs.get("X") or op._inputs.get("Input")):
            group = sharing.setdefault(sources[0], {sources[0]})
            group.update(op._outputs.get("Out", ()))
            sharing.update(dict.fromkeys(group, group))
        elif not op._sub_blocks():
            for name in op.output_arg_names:
                others = sharing.get(name, set()) - {name}
                stored = any(getattr(op._variable(other), "persistable", False) for other in others)
                if stored or given & {name, *others}:
                    conversion.differs("it writes in place to an argument, or to a view of a stored tensor", op._origin)
                elif others and others & results.union(*(later.input_arg_names for later in ops[index + 1 :])):
                    conversion.differs("it writes in place to a tensor whose memory another one shares", op._origin)


def _in_order(ops: list[Operator]) -> list[Operator]:
    return [found for op in ops for found in (*(x for block in op._sub_blocks() for x in _in_order(block.ops)), op)]


def _hides_variables(leaf: Any) -> bool:
    inside = leaves([getattr(leaf, "__dict__", None), *Snapshot([leaf]).objects()])
    return not isinstance(leaf, Value) and any(isinstance(item, Variable) for item in inside)


def check(trace: Trace, results: list[Any], conversion: Conversion) -> None:
    """Refuse a Program that is wrong, and tell the conversion of one that would do less than the code."""
    ops = _in_order(trace.main_program.global_block().ops)
    for op in ops:
        _check_inputs(op)
    _check_writes(ops, trace, {leaf.name for leaf in leaves(results) if isinstance(leaf, Variable)}, conversion)
    for op in trace.startup_program.global_block().ops:
        conversion.differs("it creates parameters", op._origin)
    for leaf in filter(_hides_variables, leaves(results)):
        conversion.differs(f"it leaves tensors in a new {type(leaf).__name__}, and not in a list or a dict", ())
