"""Running a Program on eager tensors, so that gradients flow through it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Block, Operator, Program, VarBase, mode
from fluid_on_torch.framework.eager import recording, trace_op
from fluid_on_torch.framework.eager.codegen import finish
from fluid_on_torch.runtime.lowering import lowering

MARKERS = ("feed", "fetch")


def has_test_mode(op: Operator) -> bool:
    return op.has_attr("is_test") or "is_test" in getattr(op._definition, "attributes", ())


def lower(
    program: Program,
    outputs: Sequence[str],
    span: tuple[int, int | None] = (0, None),
    is_test: bool | None = None,
    settled: Collection[str] = (),
) -> lowering.Body:
    """Some of the ops, as a function towards `outputs` and the persistable variables that they write.

    Whether an input gets a gradient is its eager tensor's choice, unless it is `settled` by its variable.
    """

    def make(observed: bool) -> lowering.Body:
        copy = program.clone()
        block = copy.global_block()
        block.ops = [op for op in block.ops[span[0] : span[1]] if op.type not in MARKERS]
        for op in (op for each in copy.blocks for op in each.ops) if is_test is not None else ():
            if has_test_mode(op):
                op._set_attr("is_test", is_test)
        written = dict.fromkeys(name for op in block.ops for name in op._writes())
        for name, variable in block.vars.items():
            if name not in written and name not in settled:
                variable.stop_gradient = False
        state = [name for name in written if getattr(block.vars.get(name), "persistable", False)]
        return lowering.Body(block, [*outputs, *state], mode.device, observed)

    return lowering.cached(program, ("eager", span, tuple(outputs), is_test, mode.device), make)


def run_whole(body: lowering.Body, given: Mapping[str, VarBase], outputs: Sequence[str]) -> list[Any]:
    """The outputs, each a tensor or a list of them. The stored tensors change only once all the ops have run."""
    if mode.interceptors:
        raise UnsupportedError("run_program runs as a whole, so it can't be traced or autocast op by op")
    inputs = list(given.values())

    def result(value: Any, lod: Any) -> Any:
        is_array = isinstance(value, tuple) and all(isinstance(item, Ragged) for item in value)
        return [result(*item) for item in value] if is_array else finish(value, lod, inputs)

    with torch.set_grad_enabled(recording()):
        found = body({name: Ragged(tensor._data, tensor._lod) for name, tensor in given.items()}, Scope())
        results = [result(*found[name]) for name in outputs]
    for name in body.outputs[len(outputs) :]:
        if name in given:
            given[name]._assign(found[name].data)
    return results


def run_op_by_op(block: Block, values: dict[str, Any], is_test: bool) -> None:
    """Run each op as dygraph code would, so that autocast, tracing and comparing see it. Results go into `values`."""
    for op in block.ops:
        if op.type == "while":
            while values[op.input("Condition")[0]]:
                _run_inner(op, values, is_test)
        elif op.type == "conditional_block" and op._attrs.get("is_scalar_condition"):
            if values[op.input("Cond")[0]]:
                _run_inner(op, values, is_test)
        elif op._sub_blocks():
            raise UnsupportedError(f"a loaded model with a {op.type} op can't be traced or autocast op by op")
        elif op.type == "select_input":
            values[op.output("Out")[0]] = values[op.input("X")[int(values[op.input("Mask")[0]])]]
        elif op.type not in MARKERS:
            _run_op(op, values, is_test)


def _run_inner(op: Operator, values: dict[str, Any], is_test: bool) -> None:
    block = op.attr("sub_block")
    inside = {name: value for name, value in values.items() if name not in block.vars}
    run_op_by_op(block, inside, is_test)
    values.update({name: value for name, value in inside.items() if name not in block.vars})


def _run_op(op: Operator, values: dict[str, Any], is_test: bool) -> None:
    def read(name: str) -> Any:
        is_new_array = name not in values and op.block._var_recursive(name).type == VarType.LOD_TENSOR_ARRAY
        return VarBase(()) if is_new_array else values[name]

    def target(name: str) -> Any:
        return values[name] if name in values and op.block._var_recursive(name).persistable else VarBase()

    definition: Any = op._definition
    slots = op._inputs | {slot: op._outputs[slot] for slot in definition.carried}
    inputs = {slot: [*map(read, names)] for slot, names in slots.items() if names}
    outputs = {slot: [*map(target, names)] for slot, names in op._outputs.items()}
    attrs = {name: value for name, value in op._attrs.items() if name in definition.attributes}
    trace_op(op.type, inputs, outputs, attrs | ({"is_test": is_test} if "is_test" in definition.attributes else {}))
    for slot, names in op._outputs.items():
        for name, tensor in zip(names, outputs[slot]):
            values[name] = tensor
            if op.block._var_recursive(name).stop_gradient and not tensor.stop_gradient and not tensor.persistable:
                values[name] = tensor.detach()
