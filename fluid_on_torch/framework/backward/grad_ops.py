"""How a grad op relates to its forward op: what the two take and give, by slot."""

from __future__ import annotations

from fluid_on_torch.core.names import GRAD
from fluid_on_torch.framework.ir.operator import Operator, Slots
from fluid_on_torch.ops.schema.registry import GRAD_SUFFIX

READS, WRITES = "Reads", "Writes"
"""The slots under which an op with blocks is differentiated whole."""


def is_grad_op(op: Operator) -> bool:
    return op.type.endswith(GRAD_SUFFIX)


class ForwardOps:
    """The ops seen so far, among which a grad op finds its forward op."""

    def __init__(self) -> None:
        self._by_identity: dict[int, Operator] = {}
        self._by_output: dict[tuple[str, str], Operator] = {}

    def add(self, op: Operator) -> None:
        self._by_identity[op._identity] = op
        for name in op.output_arg_names:
            self._by_output[op.type, name] = op

    def of(self, grad_op: Operator) -> Operator | None:
        """By identity, or else (for a Program read from a file) by the outputs whose gradients the grad op takes."""
        if grad_op._forward_identity in self._by_identity:
            return self._by_identity[grad_op._forward_identity]
        forward_type = grad_op.type.removesuffix(GRAD_SUFFIX)
        cotangents = (name for slot, names in grad_op._inputs.items() if slot.endswith(GRAD) for name in names)
        keys = ((forward_type, name.rpartition(GRAD)[0]) for name in cotangents)
        return next((self._by_output[key] for key in keys if key in self._by_output), None)

    def operands(self, op: Operator) -> Slots:
        """What `op` is a function of. For a grad op that is its forward op's operands, and the output gradients."""
        if op._sub_blocks():
            return {READS: op._reads()}
        if is_grad_op(op) and (forward := self.of(op)):
            operands = {slot: op._inputs.get(slot, names) for slot, names in self.operands(forward).items()}
            return operands | {s + GRAD: op._inputs[s + GRAD] for s in results(forward) if s + GRAD in op._inputs}
        return op._inputs | {slot: op._outputs.get(slot, []) for slot in getattr(op._definition, "carried", ())}

    def differentiates(self, op: Operator, slot: str) -> bool:
        """Whether gradients flow to one of `operands(op)`."""
        if is_grad_op(op):
            forward = self.of(op)
            return forward is not None and (slot.endswith(GRAD) or self.differentiates(forward, slot))
        if op._definition is None:
            raise NotImplementedError(f"the op {op.type} is not implemented, so it can't be differentiated")
        return op._definition.differentiates(slot)


def results(op: Operator) -> Slots:
    """What `op` computes."""
    return {WRITES: op._writes()} if op._sub_blocks() else op._outputs


def named_by_grad_op(op: Operator, operands: Slots) -> Slots:
    """The forward variables that the grad op of `op` lists. Lowering takes the others from `op` itself."""
    if op._sub_blocks():
        return {}
    overwritten, listed = set(op.output_arg_names), getattr(op._definition, "grad_reads", None)
    named = {slot: list(names) for slot, names in operands.items() if names and overwritten.isdisjoint(names)}
    if listed is None:
        return named
    named |= {slot: list(names) for slot, names in op._outputs.items() if slot not in operands}
    return {slot: names for slot, names in named.items() if slot in listed}


def has_sparse_gradient(op: Operator, name: str) -> bool:
    """Whether the gradient that `op` gives the variable `name` is a few rows of it."""
    if op._sub_blocks():
        users = [inner for block in op._sub_blocks() for inner in block.ops if name in inner._reads()]
        return bool(users) and all(has_sparse_gradient(user, name) for user in users)
    sparse = getattr(op._definition, "sparse_grad", None)
    return bool(sparse and name in op._inputs.get(sparse[0], ()) and op._attrs.get(sparse[1]))
