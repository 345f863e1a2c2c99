"""Fetching neighbouring values from the Scope in one call. Adam alone has five for each parameter."""

from __future__ import annotations

import itertools
from typing import Any

from torch import Tensor

from fluid_on_torch.core.scope import Scope
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.steps import Step

_TENSORS = {Tensor}


def load_all(*, names: tuple[str, ...], requests: list[dict[str, Any]], scope: Scope) -> list[Any]:
    """`load` for each request. As a rule all are tensors of this very Scope, and that takes one pass."""
    variables = scope._variables
    try:
        values = [variables[name].holder.data for name in names]
        if {*map(type, values)} == _TENSORS:
            return values
    except (KeyError, AttributeError):
        pass
    return [primitives.load(**request, scope=scope) for request in requests]


def _is_plain_load(step: Step) -> bool:
    return step.kernel is primitives.load and step.keywords["missing"] is not None and "device" not in step.keywords


def group_loads(steps: list[Step]) -> list[Step]:
    """The loads between two effects rise to the first of them."""
    result: list[Step] = []
    for is_effect, span in itertools.groupby(steps, lambda step: step.effect):
        members = list(span)
        loads = [] if is_effect else list(filter(_is_plain_load, members))
        if len(loads) > 1:
            requests = [step.keywords for step in loads]
            keywords = {"names": tuple(request["name"] for request in requests), "requests": requests}
            together = Step(load_all, {}, {"Out": [step.outputs["Out"] for step in loads]}, keywords, ("scope",))
            members = [together.adopt_outputs(), *itertools.filterfalse(_is_plain_load, members)]
        result += members
    return result
