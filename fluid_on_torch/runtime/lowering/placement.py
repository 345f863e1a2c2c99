"""What `ops/schema/placement.py` can't tell from one op: where constants are made and the Scope's values live."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.transfers import is_small
from fluid_on_torch.framework import Operator, Variable
from fluid_on_torch.ops.schema.placement import Placed, placed
from fluid_on_torch.ops.schema.registry import OpDef
from fluid_on_torch.ops.schema.shapes import product
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.autograd import VectorJacobianProduct, backpropagate
from fluid_on_torch.runtime.lowering.steps import Node, Step, nodes_in

_CONSTANTS = ("fill_constant", "assign_value")


def _may_live_on_host(variable: Variable | None) -> bool:
    if variable is None or variable.is_parameter:
        return False
    return variable._shape is not None and is_small(variable._shape)


def kernel_on(definition: OpDef, device: torch.device) -> Callable[..., Any]:
    """An op's kernel. On the CPU it is the bare one, since feeds and loads have brought everything there."""
    return definition.kernel if device == CPU else placed(definition, lambda: device)


def device_for_outputs(op: Operator, device: torch.device) -> torch.device:
    """Where an op that has no operand to follow makes its result. Small constants start on the host."""
    if device == CPU:
        return device
    is_constant = op.type in _CONSTANTS and not op.input_arg_names and not op._is_backward_op()
    if is_constant and all(_may_live_on_host(op._variable(name)) for name in op.output_arg_names):
        return CPU
    return CPU if op._attrs.get("force_cpu") else device


def _settle_loads(steps: list[Step]) -> None:
    """A small value lives where it was last written, or on the host if it is read there or is a constant number."""
    stored = {step.keywords["name"] for step in steps if step.kernel is primitives.store}
    uses: dict[Node, set[str]] = defaultdict(set)
    for step in steps:
        if step.op is not None and (definition := step.op._definition) is not None:
            for slot, operand in step.inputs.items():
                use = "read on the host" if slot in definition.host_slots else "updated" * (slot in definition.state)
                for node in nodes_in(operand):
                    uses[node].add(use)
    for step in steps:
        if step.kernel is primitives.load:
            node = step.outputs["Out"]
            if _may_live_on_host(node.variable) and "updated" not in uses[node]:
                is_constant = node.name not in stored and product(node.variable.shape) == 1
                on_host = is_constant or "read on the host" in uses[node]
                step.keywords = step.keywords | {"device": CPU if on_host else None}


def _is_fused(step: Step) -> bool:
    """Whether a pass has put this step in the place of ops, whose kernels would have moved their own operands."""
    kernel = step.kernel
    if step.effect or "scope" in step.supplied or getattr(kernel, "__module__", "") == primitives.__name__:
        return False
    return kernel is not backpropagate and not isinstance(kernel, (Placed, VectorJacobianProduct))


def place_steps(steps: list[Step], device: torch.device) -> list[Step]:
    """It comes after the fusions, and changes nothing on the CPU."""
    if device != CPU:
        _settle_loads(steps)
        for step in filter(_is_fused, steps):
            step.kernel = Placed(step.kernel, lambda: device, may_run_on_host="device" not in step.keywords)
    return steps
