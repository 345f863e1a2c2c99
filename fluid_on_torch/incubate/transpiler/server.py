"""A parameter server's Programs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Block, Operator, OpRole, Program, Variable
from fluid_on_torch.incubate.transpiler.plan import Declared, Piece, Plan, Update, producers
from fluid_on_torch.ops.schema.attributes import AttrType
from fluid_on_torch.runtime.ps.server import DistributedMode, share_of


def declare(block: Block, declared: Declared, persistable: bool = False, kind: Any = VarType.LOD_TENSOR) -> Any:
    """The variable of that name, which is made if the block lacks it."""
    name, shape, dtype = declared
    return block.vars.get(name) or block.create_var(kind, name, shape, dtype, persistable=persistable)


def _whole(variable: Variable) -> Declared:
    return Declared(variable.name, variable.shape, variable.dtype)


def _copy_op(op: Operator, block: Block, names: Mapping[str, str] = {}) -> Operator:
    """Append an op of another Program, with its blocks, under other variable names."""
    twin, program = block._place_op(len(block.ops), Operator(block)), block.program
    twin._copy_from(op)
    for slots in (twin._inputs, twin._outputs):
        slots.update({slot: [names.get(name, name) for name in own] for slot, own in slots.items()})
    for key in [key for key, kind in op._attr_types.items() if kind == AttrType.BLOCK]:
        inner = twin._attrs[key] = program._create_block(block.idx)
        for variable in op._attrs[key].vars.values():
            variable._copy_to(inner)
        for member in op._attrs[key].ops:
            _copy_op(member, inner, names)
    return twin


def _append_update(plan: Plan, update: Update, piece: Piece, block: Block) -> None:
    outer, names = block.program.global_block(), {}
    for name in sorted({name for op in update.ops for name in (*op._reads(), *op._writes())} - plan.shared):
        variable = plan.variables[name]
        names[name] = declare(outer, piece.of(variable, update.parameter), variable.persistable, variable.type).name
    if plan.mode == DistributedMode.SYNC and plan.trainers > 1:
        total = outer.var(names[update.gradient])
        terms = [_whole(total)._replace(name=share_of(total.name, trainer)) for trainer in range(plan.trainers)]
        block.append_op(
            "sum", inputs={"X": [declare(outer, x, kind=total.type) for x in terms]}, outputs={"Out": total}
        )
        block.append_op("scale", inputs={"X": total}, outputs={"Out": total}, attrs={"scale": 1 / plan.trainers})
    for op in update.ops:
        _copy_op(op, block, names)


def main_program(plan: Plan, endpoint: str) -> Program:
    """One `listen_and_serv` op, with a block for the learning rate and one for each piece that the server updates."""
    program, pieces = Program(), plan.pieces_at(endpoint)
    outer, blocks, routes = program.global_block(), [], []
    for name in sorted(plan.shared.union(*({*op._reads(), *op._writes()} for op in plan.schedule))):
        variable = plan.variables[name]._copy_to(outer)
        variable.persistable |= name in plan.shared  # That is how it passes from one block to the next.
    if plan.schedule:
        blocks.append(program._create_block(0))
        for op in plan.schedule:
            _copy_op(op, blocks[0])
    for update, piece in pieces:
        declare(outer, piece.of(update.parameter, update.parameter), persistable=True)
        if update.ops:
            blocks.append(program._create_block(0))
            _append_update(plan, update, piece, blocks[-1])
            routes.append(f"{update.gradient}{piece.suffix}:{blocks[-1].idx}")
    attrs = {
        "optimize_blocks": blocks or [program._create_block(0)],
        "endpoint": endpoint,
        "pserver_id": plan.servers.index(endpoint),
        "Fanin": plan.trainers,
        "distributed_mode": int(plan.mode),
        "lr_decay_block_id": blocks[0].idx if plan.schedule else -1,
        "keyed_tables": json.dumps(plan.keyed_tables),
        "parameters": json.dumps(plan.parameters()),
        "op_role": int(OpRole.RPC),
    }
    program.current_block_idx = 0
    op = outer.append_op("listen_and_serv", inputs={"X": []}, outputs={}, attrs=attrs)
    op._set_attr("grad_to_block_id", routes, AttrType.STRINGS)
    return program


def startup_program(plan: Plan, endpoint: str, source: Program) -> Program:
    """The ops of `source` that give the server's variables their first values."""
    program, ops = Program(), source.global_block().ops
    block, program.random_seed = program.global_block(), source.random_seed
    wanted = [(_whole(plan.variables[name]), plan.variables[name], 0) for name in sorted(plan.shared)]
    for update, piece in plan.pieces_at(endpoint):
        own = [update.parameter, *(plan.variables[name] for name in sorted(update.state))]
        wanted += [(piece.of(variable, update.parameter), variable, piece.start) for variable in own]
    for declared, variable, start in wanted:
        if not (needed := producers(ops, [variable.name])):
            continue
        part, last = declare(block, declared, persistable=True), needed[-1]
        # A filler makes only the piece, so no process holds a whole table. As in Paddle, each piece restarts the seed.
        if len(needed) == 1 and last.type != "assign_value" and tuple(last._attrs.get("shape", [-1])) == variable.shape:
            _copy_op(last, block, {variable.name: part.name})._set_attr("shape", list(part.shape))
            continue
        names = {name: f"{name}@WHOLE@{part.name}" for op in needed for name in op._writes()}
        for name, whole in names.items():
            declare(block, _whole(source.global_block().var(name))._replace(name=whole))
        for op in needed:
            _copy_op(op, block, names)
        if part.shape == variable.shape:
            block.append_op("assign", inputs={"X": names[variable.name]}, outputs={"Out": part})
        else:
            cut = {"axes": [0], "starts": [start], "ends": [start + part.shape[0]]}
            block.append_op("slice", inputs={"Input": names[variable.name]}, outputs={"Out": part}, attrs=cut)
    return program
