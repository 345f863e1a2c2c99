"""Passes over the steps of a lowered block. They never touch the user's Program."""

from __future__ import annotations

import torch

from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.runtime.lowering.passes import fusions, inference
from fluid_on_torch.runtime.lowering.passes.backward import fuse_backward
from fluid_on_torch.runtime.lowering.passes.constants import fold_constants
from fluid_on_torch.runtime.lowering.passes.dead_code import drop_dead_steps
from fluid_on_torch.runtime.lowering.passes.loads import group_loads
from fluid_on_torch.runtime.lowering.passes.onednn_graph import form_graphs
from fluid_on_torch.runtime.lowering.passes.regions import form_regions
from fluid_on_torch.runtime.lowering.passes.softmax import fuse_softmaxes
from fluid_on_torch.runtime.lowering.passes.updates import group_updates
from fluid_on_torch.runtime.lowering.passes.weight_gradients import defer_weight_gradients, note_uses_in_body
from fluid_on_torch.runtime.lowering.placement import place_steps
from fluid_on_torch.runtime.lowering.steps import Step


def _fuse_forward(steps: list[Step], frozen: Scope | None = None, is_body: bool = False) -> list[Step]:
    steps = fusions.fuse_chains(fold_constants(drop_dead_steps(steps), frozen))
    steps = drop_dead_steps(fuse_softmaxes(drop_dead_steps(steps), is_body))
    if frozen is None:
        return fusions.prefer_channels_last(steps)
    steps = fusions.prefer_channels_last(drop_dead_steps(inference.fold_batch_norms(steps)))
    return form_graphs(drop_dead_steps(inference.prepack_convolutions(steps)))


def optimize(
    steps: list[Step], fuse: bool, observed: bool, frozen: Scope | None = None, device: torch.device = CPU
) -> list[Step]:
    """The passes for a whole Program. `frozen` is a Scope whose values nothing else will change."""
    if fuse:
        steps = drop_dead_steps(steps, keep_forwards=True)
        steps = fuse_backward(steps) if observed else _fuse_forward(fuse_backward(group_updates(steps)), frozen)
    steps = place_steps(drop_dead_steps(steps), device)
    if not fuse or observed:
        return steps
    return group_loads(form_regions(defer_weight_gradients(steps) if device == CPU else steps, device))


def optimize_body(steps: list[Step], fuse: bool, device: torch.device = CPU) -> list[Step]:
    """The passes for a closed graph."""
    return place_steps(drop_dead_steps(_fuse_forward(steps, is_body=True) if fuse else steps), device)


def optimize_sub_block(steps: list[Step], device: torch.device) -> list[Step]:
    """Further passes for a closed graph that only an Executor runs."""
    return form_regions(note_uses_in_body(drop_dead_steps(steps)), device, is_body=True)
