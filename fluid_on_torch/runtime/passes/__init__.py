"""Passes over the steps of a lowered block. They never touch the user's Program."""

from __future__ import annotations

from fluid_on_torch.runtime.passes.backward import fuse_backward
from fluid_on_torch.runtime.passes.dead_code import drop_dead_steps
from fluid_on_torch.runtime.passes.updates import group_updates
from fluid_on_torch.runtime.steps import Step


def optimize(steps: list[Step], fuse: bool, observed: bool) -> list[Step]:
    """The passes for a whole Program."""
    if fuse:
        steps = drop_dead_steps(steps, keep_forwards=True)
        steps = fuse_backward(steps if observed else group_updates(steps))
    return drop_dead_steps(steps)


def optimize_body(steps: list[Step], fuse: bool) -> list[Step]:
    """The passes for a closed graph."""
    return drop_dead_steps(steps)
