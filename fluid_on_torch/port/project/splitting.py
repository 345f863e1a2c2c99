"""Dividing a forward pass into the model, which has the weights, and the loss, which has the labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Operator
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.port.forward import Forward
from fluid_on_torch.port.project.capture import Capture


class Split(NamedTuple):
    """`loss` is None if the model gives the loss itself."""

    model: Forward
    loss: Forward | None
    extras: list[str]
    """The model's outputs that the script takes for itself."""
    left: list[str]
    """What the script fetches and the port doesn't compute."""


def _loss_ops(ops: Sequence[Operator], feeds: Sequence[str], capture: Capture) -> set[Operator]:
    """The ops after the last weights that depend on a label, with what only they need."""
    makers: dict[Operator, set[Operator]] = {}
    users: dict[Operator, set[Operator]] = defaultdict(set)
    writers: dict[str, Operator] = {}
    for op in ops:
        makers[op] = {writers[name] for name in op._reads() if name in writers}
        for maker in makers[op]:
            users[maker].add(op)
        writers |= dict.fromkeys(op._writes(), op)
    tail: set[Operator] = set()
    for op in reversed(ops):
        variables = [op.block.vars.get(name) for name in op._reads()]
        is_plain = all(x is not None and not x.persistable and x.type == VarType.LOD_TENSOR for x in variables)
        stays = op._identity in capture.in_model or op._sub_blocks() or op.type.startswith("dropout")
        if is_plain and not stays and users[op] <= tail:
            tail.add(op)
    labels = set(feeds).difference(name for op in ops if op not in tail for name in op._reads())
    chosen: set[Operator] = set()
    learned: set[Operator] = set()
    for op in ops:
        if op not in tail or makers[op] & learned:
            learned.add(op)
        if op in tail and (labels.intersection(op._reads()) or op._inputs.get("Label") or makers[op] & chosen):
            chosen.add(op)
    for op in reversed(ops):
        is_part = op.type == "softmax" and all(user.type.startswith("cross_entropy") for user in users[op])
        if op in tail and users[op] and users[op] <= chosen and (op not in learned or is_part):
            chosen.add(op)
    return chosen if len(chosen) < len(ops) else set()


def split(capture: Capture) -> Split:
    """The model gives what the loss needs, and then whatever else the script takes from it."""
    program, feeds = capture.program, list(capture.steps[0].inputs)
    seen: set[str] = set()
    for op in program.global_block().ops:  # Scripts make results persistable, so that they can be fetched.
        seen.update(op._reads())
        for name in (name for name in op._writes() if name not in seen and name in op.block.vars):
            op.block.vars[name].persistable = False
    for variable in program.list_vars():
        if variable.persistable and variable.name not in capture.rules:
            variable.stop_gradient = True
    ops = prune.towards(program, feeds, [capture.loss]).global_block().ops
    chosen = _loss_ops(ops, feeds, capture)
    identities = {op._identity for op in chosen}
    needed: dict[str, None] = {}
    written: set[str] = set()
    for op in filter(chosen.__contains__, ops):
        needed |= dict.fromkeys(name for name in op._reads() if name not in written)
        written.update(op._writes())
    cut = [name for name in needed if name not in feeds] if chosen else [capture.loss]
    rest = prune.copy(program, lambda op: op._identity not in identities)
    own = {op._identity for op in ops} - identities

    def is_extra(name: str) -> bool:
        """Whether the model can give it at little cost, and it is more than a number for the log."""
        variable = rest.global_block().vars.get(name)
        if variable is None or variable.persistable or variable.type != VarType.LOD_TENSOR or name in written:
            return False
        if not any(name in op._writes() for op in rest.global_block().ops):
            return False
        more = [op for op in prune.towards(rest, feeds, [name]).global_block().ops if op._identity not in own]
        inputs = {x for op in more for x in op._reads()} - {x for op in rest.global_block().ops for x in op._writes()}
        return len(variable.shape) > 1 and not inputs - set(feeds) and not inputs & needed.keys()

    extras = [name for name in dict.fromkeys(capture.outputs) if name not in cut and is_extra(name)]
    outputs = sorted(
        [*cut, *extras],
        key=lambda name: capture.outputs.index(name) if name in capture.outputs and capture.in_model else -1,
    )
    used = prune.towards(rest, feeds, outputs).global_block().vars
    model = Forward(rest, [name for name in feeds if name in used], outputs)
    model.is_for_training = True
    left = [name for name in capture.outputs if name not in outputs]
    if not chosen:
        return Split(model, None, extras, left)
    arguments = [*cut, *(name for name in feeds if name in needed)]
    loss = Forward(prune.copy(program, lambda op: op._identity in identities), arguments, [capture.loss])
    loss.is_for_training = True
    return Split(model, loss, extras, left)
