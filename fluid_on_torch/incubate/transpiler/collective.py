"""Edits that make every rank of a job train one model: the same start, averaged gradients, and shared-out state."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.comm.process_group import BUCKET_BYTES
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Block, Operator, OpRole, Program, program_guard, unique_name
from fluid_on_torch.ops.schema.shapes import product

ALL_REDUCE = "c_allreduce_buckets"


def rewrite_in_place(block: Block, index: int, op_type: str, names: Sequence[Any], role: int, **attrs: Any) -> None:
    """Insert an op that gives each of `names` a new value."""
    attrs |= {"op_role": int(role), "op_role_var": []}
    block._insert_op(index, type=op_type, inputs={"X": list(names)}, outputs={"Out": list(names)}, attrs=attrs)


def broadcast_parameters(startup: Program, main: Program) -> None:
    """Give every rank the first one's initial weights, before anything (a master weight, an average) copies them."""
    block, parameters = startup.global_block(), {parameter.name for parameter in main.all_parameters()}
    written = {name: index for index, op in enumerate(block.ops) for name in op._writes() if name in parameters}
    if written:
        rewrite_in_place(block, max(written.values()) + 1, "c_broadcast_buckets", sorted(written), OpRole.Forward)


def average_gradients(program: Program, average: bool = True, bucket_bytes: int = BUCKET_BYTES) -> None:
    """All-reduce the parameters' gradients, after each backward pass and before anything else reads them."""
    for block in program.blocks:
        done = {name for op in block.ops if op.type == ALL_REDUCE for name in op.input("X")}
        pending: dict[str, None] = {}
        for op in [*block.ops, None]:
            if op is not None and op._is_backward_op():
                pending |= dict.fromkeys(name for name in op._attrs.get("op_role_var", [])[1::2] if name not in done)
            elif pending and (op is None or not pending.keys().isdisjoint(op._reads())):
                index, attrs = len(block.ops) if op is None else op.idx, {"bucket_bytes": bucket_bytes}
                rewrite_in_place(block, index, ALL_REDUCE, list(pending), OpRole.Backward, average=average, **attrs)
                pending = {}


def step_counter(prefix: str) -> Any:
    """A Variable that holds how many times the default Program has run, this time included."""
    return layers.increment(layers.create_global_var([1], 0, "int64", True, name=unique_name.generate(prefix)))


def average_parameters(main: Program, startup: Program, period: int = 1, begin: int = 1) -> None:
    """Local SGD: average the trained parameters at each of the first `begin` steps, and then every `period` steps."""
    if period < 1:
        raise ValueError(f"local SGD: k_steps must be at least 1, got {period}")
    names = list(dict.fromkeys(op.input("Param")[0] for op in updates_of(main)))
    with program_guard(main, startup), main._optimized_guard([]):
        if period == 1:
            return rewrite_in_place(main.global_block(), len(main.global_block().ops), ALL_REDUCE, names, main._op_role)
        step = step_counter("local_sgd_step")
        is_due = layers.logical_or(step <= begin, (step - begin) % period == 0)
        with layers.Switch() as switch, switch.case(is_due):
            rewrite_in_place(main.current_block(), 0, ALL_REDUCE, names, main._op_role)


def updates_of(program: Program) -> list[Operator]:
    """The ops that apply a gradient to a parameter."""
    ops = (op for block in program.blocks for op in block.ops)
    return [op for op in ops if op._is_optimize_op() and op._inputs.get("Param") and op._inputs.get("Grad")]


def state_of(update: Operator) -> set[str]:
    """What an update keeps for its parameter, besides the parameter itself."""
    return set(update.output_arg_names) - {*update.input("Param"), *update.input("Grad")}


def forget(program: Program, names: Collection[str]) -> None:
    """Remove variables, and the ops that write them."""
    for block in program.blocks:
        for op in list(block.ops):
            if op._sub_blocks():
                for slots in (op._inputs, op._outputs):
                    slots.update({slot: [item for item in own if item not in names] for slot, own in slots.items()})
            elif any(name in names for name in op.output_arg_names):
                block._remove_op(op.idx)
        for name in [name for name in block.vars if name in names]:
            block._remove_var(name)


def shard_updates(main: Program, startup: Program, rank: int, size: int) -> list[str]:
    """Give each parameter an owner, who alone keeps its optimizer state and updates it. Returns this rank's state."""
    updates, loads, owners = updates_of(main), [0] * size, {}
    if len({op.block for op in updates}) != 1:
        raise UnsupportedError("sharding needs all the updates of a Program in one block")
    block = updates[0].block
    sizes = {op.input("Param")[0]: product(block._var_recursive(op.input("Param")[0]).shape) for op in updates}
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += sizes[name]
    names, roots = list(owners), list(owners.values())
    rewrite_in_place(block, updates[-1].idx + 1, "c_broadcast_buckets", names, OpRole.Optimize, roots=roots)
    others = [op for op in updates if owners[op.input("Param")[0]] != rank]
    own = {name for op in updates if op not in others for name in state_of(op)}
    for op in others:
        block._remove_op(op.idx)
    for program in (main, startup):
        forget(program, {name for op in others for name in state_of(op)} - own)
    return sorted(own)
