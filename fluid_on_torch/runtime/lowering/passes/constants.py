"""Working out once, at lowering, the values that are the same on every run."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from fluid_on_torch.core.scope import Scope
from fluid_on_torch.ops.schema.shapes import product
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.steps import Node, Step, mapped, nodes_in

LARGEST = 4096
"""A larger constant is made on each run, so that a cached module doesn't hold on to it."""
_CHEAP_OPS = ("fill_constant", "assign_value", "scale", "cast")


def constant_step(node: Node, value: Any) -> Step:
    return Step(primitives.constant, {}, {"Out": node}, {"value": value}).adopt_outputs()


def value_of(node: Node | None) -> Any:
    """The Node's value if it is a constant, else None."""
    step = node and node.producer
    return step.keywords["value"] if step and step.kernel is primitives.constant else None


def _evaluate(step: Step, frozen: Scope | None, stored: set[str]) -> Any:
    if step.kernel is primitives.load and frozen is not None and step.keywords["name"] not in stored:
        return step.kernel(**step.keywords | {"missing": None}, scope=frozen)
    out = step.outputs.get("Out")
    if step.type not in _CHEAP_OPS or step.supplied or out is None or out.variable is None:
        return None
    size = out.variable._shape
    if size is None or not 0 <= product(size) <= LARGEST or any(value_of(node) is None for node in step.reads()):
        return None
    try:
        return step.kernel(*(mapped(value_of, operand) for operand in step.inputs.values()), **step.keywords)
    except (ValueError, RuntimeError):
        return None  # It fails again when it runs, and is reported there.


def fold_constants(steps: list[Step], frozen: Scope | None = None) -> list[Step]:
    """With `frozen`, a Scope that nothing but this module will change, the weights are constants too."""
    stored = {step.keywords["name"] for step in steps if step.kernel is primitives.store}
    folded = []
    for step in steps:
        value = _evaluate(step, frozen, stored)
        folded.append(constant_step(nodes_in(step.outputs["Out"])[0], value) if isinstance(value, Tensor) else step)
    return folded
