"""What surrounds each run of a Program."""

from __future__ import annotations

import contextlib
from typing import Any

from fluid_on_torch.core import heap, turns
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Program

_AT_ONCE = contextlib.nullcontext()


def _trains(program: Program) -> bool:
    if (found := program._derived.get("trains")) is None:
        ops = program.global_block().ops
        found = program._derived["trains"] = any(op._is_backward_op() or op._is_optimize_op() for op in ops)
    return found


def step(program: Any, scope: Scope) -> contextlib.AbstractContextManager[None]:
    """The context for one run. Threads take turns at Programs that train; those that only predict run side by side."""
    heap.check()
    if isinstance(program, Program) and _trains(program):
        return turns.of(scope)
    return _AT_ONCE
