"""Trading time for memory: the backward pass computes each segment between two checkpoints again."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from fluid_on_torch.core import departures
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.backward.grad_ops import is_grad_op
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.operator import Operator, OpRole, Slots

_RUNNING_STATISTICS = {"batch_norm", "sync_batch_norm", "inplace_abn"}
"""Ops whose result doesn't depend on the state that they change."""


def _overwritten(ops: Sequence[Operator]) -> set[str]:
    """The names that hold more than one value in the course of `ops`."""
    seen: set[str] = set()
    found: set[str] = set()
    for op in ops:
        seen.update(op._reads())
        found.update(seen.intersection(op._writes()))
        seen.update(op._writes())
    return found


def _is_repeatable(op: Operator, overwritten: set[str]) -> bool:
    """Whether running `op` again after the forward pass gives the same values, and does nothing else."""
    definition = op._definition
    if definition is None or definition.effect or definition.open_schema or is_grad_op(op):
        return False
    if definition.random and "Seed" not in definition.inputs:
        return False
    state = op._inputs["Mean"] + op._inputs["Variance"] if op.type in _RUNNING_STATISTICS else []
    return overwritten.intersection(op._reads() + op._writes()).issubset(state)


def _pin_draws(op: Operator) -> None:
    """Give a random op a seed that is drawn once per step, unless it has one."""
    if "Seed" in getattr(op._definition, "inputs", ()) and not (op._inputs.get("Seed") or op._attrs.get("fix_seed")):
        name = unique_name.generate(f"{unique_name.generate('seed')}.tmp")
        seed = op.block.create_var(name=name, dtype="int32", shape=[1], stop_gradient=True)
        op.block._insert_op(op.idx, type="seed", outputs={"Out": seed}, attrs={"op_role": OpRole.Forward})
        op._set_input("Seed", seed)


def _renamed(slots: Slots, names: dict[str, str]) -> Slots:
    return {slot: [names.get(name, name) for name in arguments] for slot, arguments in slots.items()}


def _copy(op: Operator, names: dict[str, str], suffix: str) -> Operator:
    """A twin of `op` that writes new variables, which are noted in `names`. So it changes no state a second time."""
    block, twin = op.block, Operator(op.block)
    twin._copy_from(op)
    twin._inputs = _renamed(op._inputs, names)
    for name in op._writes():
        like, fresh = block._var_recursive(name), name + suffix
        names[name] = unique_name.generate(fresh) if block.has_var(fresh) else fresh
        block.create_var(like.type, names[name], like._shape, like.dtype, like.lod_level)
    twin._outputs = _renamed(op._outputs, names)
    twin._set_attr("op_role", OpRole.Backward)
    return twin


def recompute_between(block: Block, first_backward_op_index: int, checkpoint_names: Sequence[str]) -> None:
    """Put copies of the ops that lead to each checkpoint just before their grad ops, and have those read the copies.

    What a later segment reads is kept, as is what can't be repeated. So is everything after the last checkpoint.
    """
    forward, backward = block.ops[:first_backward_op_index], block.ops[first_backward_op_index:]
    writers = {name: index for index, op in enumerate(forward) for name in op._writes()}
    readers = {name: index for index, op in enumerate(forward) for name in op._reads()}
    ends = sorted({writers[name] + 1 for name in checkpoint_names if name in writers})
    overwritten = _overwritten(forward)
    for number, (start, end) in enumerate(reversed(list(pairwise([0, *ends])))):
        segment = {op._identity: op for op in forward[start:end] if _is_repeatable(op, overwritten)}
        gradients = [op for op in backward if op._forward_identity in segment]
        if not gradients:
            continue
        names: dict[str, str] = {}
        twins: dict[int | None, Operator] = {}
        for identity, op in segment.items():
            passing = [name for name in op._writes() if name not in checkpoint_names and readers.get(name, 0) < end]
            if any(not block._var_recursive(name).persistable for name in passing):
                _pin_draws(op)
                if op.type in _RUNNING_STATISTICS and not (
                    op._attrs.get("is_test") or op._attrs.get("use_global_stats")
                ):
                    departures.meet("recomputed_batch_norm", origin=op._origin)
                twins[identity] = _copy(op, names, f".subprog_{number}")
        position = gradients[0].idx
        block.ops[position:position] = twins.values()
        for gradient in gradients:
            original = segment[gradient._forward_identity]  # type: ignore[index]
            if twin := twins.get(original._identity):
                slots = twin._outputs | twin._inputs
                gradient._inputs |= {slot: list(slots[slot]) for slot in gradient._inputs if slot in slots}
            else:  # An input that the grad op omits would be taken from the first pass, and so stay in memory.
                slots = _renamed(original._inputs, names)
                gradient._inputs |= {slot: slots[slot] for slot in slots if slots[slot] != original._inputs[slot]}
    block.program._edited()
