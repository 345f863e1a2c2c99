"""Copies of a Program, whole or with some ops left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.operator import Operator, OpRole
from fluid_on_torch.framework.ir.variable import Variable
from fluid_on_torch.ops.schema.attributes import AttrType

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.program import Program

_TRAINING = OpRole.Backward | OpRole.Optimize | OpRole.LRSched


def _reachable(block: Block, keep: Callable[[Operator], bool]) -> list[Block]:
    inner = [child for op in block.ops if keep(op) for sub in op._sub_blocks() for child in _reachable(sub, keep)]
    return [block, *inner]


def copy(source: Program, keep: Callable[[Operator], bool] | None = None, names: Iterable[str] = ()) -> Program:
    """Copy a Program. With `keep`, copy only those ops, the blocks and variables that they use, and `names`."""
    blocks, used = source.blocks, set(names)
    if keep:
        reached = {outer for block in _reachable(source.global_block(), keep) for outer in block._lineage()}
        blocks = [block for block in blocks if block in reached]
        used.update(n for b in blocks for op in b.ops if keep(op) for n in (*op.input_arg_names, *op.output_arg_names))
    program = type(source)()
    position = {block.idx: index for index, block in enumerate(blocks)}
    program.blocks = [Block(program, position[block.idx], position.get(block.parent_idx, -1)) for block in blocks]
    for block, twin in zip(blocks, program.blocks):
        twin.forward_block_idx = position.get(block.forward_block_idx, -1)
        for name, variable in block.vars.items():
            if not keep or name in used:
                variable._copy_to(twin)
        for op in filter(keep, block.ops):
            twin.ops.append(duplicate := Operator(twin))
            duplicate._copy_from(op)
            for name, value in op._attrs.items():
                if op._attr_types[name] == AttrType.BLOCK:
                    duplicate._attrs[name] = program.blocks[position[value.idx]]
                elif op._attr_types[name] == AttrType.BLOCKS:
                    duplicate._attrs[name] = [program.blocks[position[item.idx]] for item in value]
            for name in op.output_arg_names:
                if (written := twin._find_var_recursive(name)) is not None:
                    written.op = duplicate
    program._copy_dist_param_info_from(source)
    return program


def without_training(source: Program) -> Program:
    """A copy without the backward pass, the updates and the schedule, if the Program has a loss to minimize."""
    trains = any(op._role == OpRole.Backward | OpRole.Loss for block in source.blocks for op in block.ops)
    return copy(source, (lambda op: not op._role & _TRAINING) if trains else None)


def without_reader(source: Program) -> Program:
    """A copy without the first `read` op and those before it, whose outputs are then fed."""
    program = copy(source)
    block = program.global_block()
    del block.ops[: next((index + 1 for index, op in enumerate(block.ops) if op.type == "read"), 0)]
    block.vars = {name: variable for name, variable in block.vars.items() if variable.type != VarType.READER}
    return program


def set_test_mode(program: Program) -> Program:
    """Turn on `is_test` in every op that has it."""
    for block in program.blocks:
        for op in block.ops:
            if op.has_attr("is_test") or (op._definition and "is_test" in op._definition.attributes):
                op._set_attr("is_test", True)
    return program


def towards(source: Program, fed: Sequence[str], targets: Sequence[Any]) -> Program:
    """A copy with only the ops that `targets` need. An update is kept only when it is a target itself."""
    if not all(isinstance(name, str) for name in fed):
        raise ValueError(f"the fed variables must be given by name, got {fed!r}")
    if strays := [target for target in targets if not isinstance(target, (Operator, Variable, str))]:
        raise ValueError(f"a target must be a Variable, a name or an Operator, got {type(strays[0]).__name__}")
    chosen = {target for target in targets if isinstance(target, Operator)}
    names = {getattr(target, "name", target) for target in targets if not isinstance(target, Operator)}
    block, needed, kept = source.global_block(), names - set(fed), set()
    written = {name for op in block.ops for name in op._writes()}
    if orphans := [name for name in needed - written if not (block.has_var(name) and block.var(name).persistable)]:
        raise ValueError(f"no op computes the target {orphans[0]}, and it is not fed")

    def holds_target(op: Operator) -> bool:
        return op in chosen or any(holds_target(inner) for sub in op._sub_blocks() for inner in sub.ops)

    def allowed(op: Operator) -> bool:
        return op in chosen or not (op._is_optimize_op() and "Param" in op._inputs)

    for op in reversed(block.ops):
        if holds_target(op) or (allowed(op) and not needed.isdisjoint(op._writes())):
            kept.add(op)
            needed.update(name for name in op._reads() if name not in fed)
    return copy(source, lambda op: op in kept if op.block is block else allowed(op), names)
