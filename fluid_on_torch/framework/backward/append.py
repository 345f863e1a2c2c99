"""Appending the backward pass: the `*_grad` ops and `@GRAD` variables that Paddle would write."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.names import EMPTY, GRAD
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.backward.grad_ops import (
    ForwardOps,
    has_sparse_gradient,
    is_grad_op,
    named_by_grad_op,
    results,
)
from fluid_on_torch.framework.backward.recompute import recompute_between
from fluid_on_torch.framework.checks import check_type
from fluid_on_torch.framework.ir import labels
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.operator import Operator, OpRole, Slots
from fluid_on_torch.framework.ir.variable import Parameter, Variable
from fluid_on_torch.ops.schema.attributes import AttrType
from fluid_on_torch.ops.schema.registry import GRAD_SUFFIX

__all__ = ["append_backward", "gradients"]

Callback = Callable[..., None]
_TWICE_DIFFERENTIABLE_IN_1_8 = {
    "assign", "cast", "conv2d", "conv3d", "elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_sub",
    "elu", "instance_norm", "leaky_relu", "mul", "reduce_mean", "relu", "reshape2", "scale", "split", "sqrt", "square",
    "sum",
}  # fmt: skip


def _names(items: Any, argument: str) -> list[str]:
    if not isinstance(items, (list, tuple, set)) or not all(isinstance(item, (Variable, str)) for item in items):
        raise TypeError(f"{argument} must be a list, tuple or set of Variables or their names, got {items!r}")
    return [item if isinstance(item, str) else item.name for item in items]


class _Part:
    """One term of a variable's gradient. It is named once it is known whether it is the only one."""

    def __init__(self, name: str = "", sparse: bool = False) -> None:
        self.name, self.sparse = name, sparse


class _Sweep:
    """One backward pass, planned from the last op to the first and then appended to `block`.

    As in Paddle, a gradient belongs to a name rather than to a value. An op that overwrites a variable replaces its
    gradient only if it also differentiates that variable as an input; otherwise earlier ops see it, and add to it.
    """

    def __init__(self, block: Block, blocked: Iterable[str], sources: Iterable[str] | None = None) -> None:
        self.block, self.blocked = block, set(blocked)
        self.ops = [op for outer in reversed(block._lineage()) for op in outer.ops]
        self.forward_ops = ForwardOps()
        for op in self.ops:
            self.forward_ops.add(op)
        self.writers = Counter(name for op in self.ops for name in op._writes())
        stopped = [name for name in self.writers if name.endswith(GRAD) and self._is_stopped(name)]
        for name in (name.partition(GRAD)[0] for name in stopped):
            if self.wants(name) and departures.meet("stopped_gradient_variable", name):
                self.blocked.add(name)
        self.reached = None if sources is None else self._downstream(set(sources))
        self.parts: dict[str, list[_Part]] = defaultdict(list)
        self.plan: list[tuple[Operator | None, Slots, dict[str, list[_Part]]]] = []
        self.gradient_names: dict[str, str] = {}
        self.variables: dict[str, Variable] = {}
        self.renames: Counter[str] = Counter()
        self.overwritten: set[str] = set()
        """The names whose gradient has passed the op that wrote them."""
        self.incremented: set[str] = set()

    def _is_stopped(self, name: str) -> bool:
        variable = self.block._find_var_recursive(name)
        return variable is not None and variable.stop_gradient

    def _downstream(self, names: set[str]) -> set[str]:
        for op in self.ops:
            if any(name in names for operands in self.forward_ops.operands(op).values() for name in operands):
                names.update(op._writes())
        return names

    def wants(self, name: str) -> bool:
        variable = self.block._find_var_recursive(name)
        return variable is not None and variable._differentiable and name not in self.blocked

    def declare(self, name: str, gradient_name: str, sparse: bool = False) -> Variable:
        like = self.block._var_recursive(name)
        kind = VarType.SELECTED_ROWS if sparse else like.type
        if gradient_name not in self.block.vars:
            self.block.create_var(kind, gradient_name, like._shape, like.dtype, like.lod_level)
        return self.block.vars[gradient_name]

    def gradient_name(self, name: str) -> str:
        if name not in self.gradient_names:
            candidate = name + GRAD
            while self.block._find_var_recursive(candidate) is not None:
                candidate = unique_name.generate(name + GRAD)
            self.gradient_names[name] = candidate
        return self.gradient_names[name]

    def seed(self, name: str) -> Variable:
        """Declare the variable in which the gradient of a target starts."""
        self.start(name, self.gradient_name(name))
        return self.declare(name, self.gradient_name(name))

    def start(self, name: str, gradient_name: str) -> None:
        if name in self.blocked or self.block._var_recursive(name).stop_gradient:
            warnings.warn(
                f"no gradient flows back from {name}: it has stop_gradient or is in no_grad_set", stacklevel=4
            )
        else:
            self.parts[name].append(_Part(gradient_name))

    def finish(self, name: str) -> str:
        """Name the terms of a variable's gradient, plan their sum, and return the name that holds it."""
        parts = self.parts.pop(name, None)
        if not parts:
            return EMPTY
        total = parts[0].name if len(parts) == 1 and parts[0].name else self.gradient_name(name)
        for part in parts:
            if not part.name and len(parts) > 1:
                part.name = f"{total}@RENAME@block{self.block.idx}@{self.renames[name]}"
                self.renames[name] += 1
                self.declare(name, part.name, part.sparse)
            part.name = part.name or total
        if len(parts) > 1:
            self.plan.append((None, {"X": [part.name for part in parts]}, {"Out": [_Part(total)]}))
        known = self.block._find_var_recursive(total)
        self.variables[name] = self.declare(name, total, all(part.sparse for part in parts)) if known is None else known
        return total

    def differentiate(self, op: Operator) -> None:
        written = dict.fromkeys(name for names in results(op).values() for name in names if name in self.parts)
        if not written:
            return
        operands = self.forward_ops.operands(op)
        if op.type == "increment":
            self.incremented.update(written)
        if self.reached is not None and self.reached.isdisjoint(name for names in operands.values() for name in names):
            return
        sources = {
            slot: names
            for slot, names in sorted(operands.items())
            if any(map(self.wants, names)) and self.forward_ops.differentiates(op, slot)
        }
        if not sources:
            return
        receivers = {name for names in sources.values() for name in names}
        self.note_departures(op, written.keys(), receivers)
        for name in sorted(self.overwritten & (receivers | written.keys())):
            departures.meet("overwritten_variable", f"{name} is overwritten", op._origin)
        totals = {name: self.finish(name) for name in written}
        cotangents = {slot + GRAD: [totals.get(name, EMPTY) for name in names] for slot, names in results(op).items()}
        cotangents = {slot: names for slot, names in cotangents.items() if set(names) - {EMPTY}}
        if not cotangents.keys().isdisjoint(operands):
            raise NotImplementedError(f"{op.type}: derivatives beyond the second are not supported")
        for name in written.keys() - receivers:
            if departures.follows("overwritten_variable"):
                self.parts[name].append(_Part(totals[name]))
            self.overwritten.add(name)
        outputs = {slot + GRAD: [self.new_part(op, name) for name in names] for slot, names in sources.items()}
        # Paddle's backward pass undoes an increment, so the value from before it is the one to use.
        named = {slot: ns for slot, ns in named_by_grad_op(op, operands).items() if self.incremented.isdisjoint(ns)}
        if not departures.follows("overwritten_variable"):
            named = {slot: names for slot, names in named.items() if all(self.writers[name] < 2 for name in names)}
        if op.block is not self.block:  # Only what it names reaches a grad op from outside its block.
            named |= {slot: list(names) for slot, names in operands.items() if names}
        self.plan.append((op, named | cotangents, outputs))

    def note_departures(self, op: Operator, written: Iterable[str], receivers: set[str]) -> None:
        if op.type == "while" and any(
            self.block._var_recursive(name).type == VarType.LOD_TENSOR for name in receivers.intersection(written)
        ):
            departures.meet("while_gradient", origin=op._origin)
        if is_grad_op(op) and op.type.removesuffix(GRAD_SUFFIX) not in _TWICE_DIFFERENTIABLE_IN_1_8:
            departures.meet("missing_second_derivative", op.type, op._origin)

    def new_part(self, op: Operator, name: str) -> _Part:
        if not self.wants(name):
            return _Part(EMPTY)
        self.parts[name].append(_Part(sparse=has_sparse_gradient(op, name)))
        return self.parts[name][-1]

    def run(self, callbacks: Sequence[Callback] = ()) -> dict[str, Variable]:
        """Append the pass, and return each variable's gradient by the variable's name."""
        for op in reversed(self.ops):
            self.differentiate(op)
        for name in list(self.parts):
            self.finish(name)
        context = {gradient.name: name for name, gradient in self.variables.items()}
        with self.block.program._role_guard(OpRole.Backward, []):
            for forward, inputs, parts in self.plan:
                self.append(forward, inputs, {slot: [part.name for part in items] for slot, items in parts.items()})
                for callback in callbacks:
                    callback(block=self.block, context=context)
        return self.variables

    def append(self, forward: Operator | None, inputs: Slots, outputs: Slots) -> None:
        op = Operator(self.block)
        op._type, op._inputs, op._outputs = forward.type + GRAD_SUFFIX if forward else "sum", inputs, outputs
        if forward:
            op._forward_identity, op._origin = forward._identity, forward._origin
            op._attr_types = {name: kind for name, kind in forward._attr_types.items() if kind != AttrType.BLOCK}
            op._attrs = {name: value for name, value in forward._attrs.items() if name in op._attr_types}
        for name, value in labels.current(self.block.program).items():
            if name.startswith("op_role") or name not in op._attrs:
                op._set_attr(name, value)
        self.block._place_op(len(self.block.ops), op)
        for name in op.output_arg_names:
            if name != EMPTY:
                self.block._var_recursive(name).op = op


def append_backward(
    loss: Variable,
    parameter_list: Any = None,
    no_grad_set: Any = None,
    callbacks: list[Callback] | None = None,
    checkpoints: Sequence[Variable] | None = None,
) -> list[tuple[Parameter, Variable]]:
    """Append the ops that differentiate `loss`, and return each trainable parameter with its gradient.

    A parameter that `loss` does not depend on is left out. With `checkpoints`, only those activations are kept for
    the backward pass, and the others are computed again.
    """
    check_type(loss, "loss", Variable, "append_backward")
    check_type(callbacks or [], "callbacks", list, "append_backward")
    program = loss.block.program
    block = program.current_block()
    if parameter_list is None:
        names = [parameter.name for parameter in program.global_block().iter_parameters() if parameter.trainable]
    else:
        names = _names(parameter_list, "parameter_list")
    sweep = _Sweep(block, () if no_grad_set is None else _names(no_grad_set, "no_grad_set"))
    producer = next((op for op in reversed(sweep.ops) if loss.name in op._writes()), None)
    if producer is None:
        raise ValueError(f"append_backward: no op computes the loss {loss.name}")
    producer._set_attr("op_role", OpRole.Forward | OpRole.Loss)
    start = len(block.ops)
    seed = {"shape": [1], "value": 1.0, "dtype": loss.dtype, "op_role": OpRole.Backward | OpRole.Loss}
    block.append_op(type="fill_constant", outputs={"Out": sweep.seed(loss.name)}, attrs=seed)
    found = sweep.run(callbacks or ())
    pairs: list[Any] = [(program.global_block().var(name), found[name]) for name in names if name in found]
    for parameter, gradient in pairs:
        gradient.op._set_attr("op_role_var", [parameter.name, gradient.name, *gradient.op.attr("op_role_var")])
    if checkpoints:
        recompute_between(block, start, _names(checkpoints, "checkpoints"))
    return pairs


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [] if value is None else [value]


def calc_gradient(targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None) -> Any:
    """`gradients`, except that the result for a single input comes bare."""
    found = gradients(targets, inputs, target_gradients, no_grad_set)
    return found[0] if len(found) == 1 else found


def gradients(targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None) -> list[Any]:
    """The gradient of the sum of `targets`, weighted by `target_gradients`, for each input; None if it has none."""
    targets, inputs = _listed(targets), _listed(inputs)
    weights = _listed(target_gradients) or [None] * len(targets)
    for variable in (*targets, *inputs, *(weight for weight in weights if weight is not None)):
        check_type(variable, "each target, input and target gradient", Variable, "gradients")
        if variable.block.program is not targets[0].block.program:
            raise ValueError(f"gradients: {variable.name} belongs to another Program than {targets[0].name}")
    if len(weights) != len(targets):
        raise ValueError(f"gradients: got {len(weights)} target gradients for {len(targets)} targets")
    block = max((target.block for target in targets), key=lambda inner: len(inner._lineage()))
    blocked = () if no_grad_set is None else _names(no_grad_set, "no_grad_set")
    sweep = _Sweep(block, blocked, [variable.name for variable in inputs] or None)
    for target, weight in zip(targets, weights):
        if weight is None:
            ones = {"value": 1.0, "op_role": OpRole.Backward}
            block.append_op("fill_any_like", inputs={"X": target}, outputs={"Out": sweep.seed(target.name)}, attrs=ones)
        elif weight.shape != target.shape:
            raise ValueError(f"gradients: {weight.name} is {weight.shape}, but {target.name} is {target.shape}")
        else:
            sweep.start(target.name, weight.name)
    found = sweep.run()
    return [found.get(variable.name) for variable in inputs]
