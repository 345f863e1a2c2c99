"""Gathering the pure steps between two effects into a region that can be replayed. See `lowering.replay`."""

from __future__ import annotations

from collections import Counter

import torch

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.builder import is_sparse
from fluid_on_torch.runtime.lowering.passes.loop_invariants import unpacked
from fluid_on_torch.runtime.lowering.passes.patterns import as_module
from fluid_on_torch.runtime.lowering.replay import inductor
from fluid_on_torch.runtime.lowering.replay.region import Region
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads

LEAST_STEPS = 3
_LOADS = (primitives.load, primitives.load_lod)


def _is_array(node: Node) -> bool:
    return node.variable is not None and node.variable.type == VarType.LOD_TENSOR_ARRAY


def _stays_outside(step: Step, is_body: bool) -> bool:
    """A copy must be new on every run, the size of merged sparse rows depends on values, and a loop's arrays grow."""
    if step.kernel in (primitives.own, unpacked) or any(map(is_sparse, step.reads())):
        return True
    return is_body and any(map(_is_array, step.reads()))


def _as_region(steps: list[Step], below: list[Step], reads: Counter[Node], compiles: bool) -> list[Step]:
    """The region and the steps below it. It takes over the copies of its results, most of which a replay can skip."""
    if len(steps) < LEAST_STEPS:
        return [*steps, *below]
    inputs, outputs, plain = as_module(steps, reads)
    inside, copies = count_reads(steps), {step.inputs["X"]: step for step in below if step.kernel is primitives.own}
    taken = {k: copies[node] for k, node in enumerate(outputs) if node in copies and reads[node] == inside[node] + 1}
    outputs = [taken[k].outputs["Out"] if k in taken else node for k, node in enumerate(outputs)]
    gone = set(taken.values())
    region = Step(Region(plain, compiles, list(taken)), {"X": inputs}, {"Out": outputs}).adopt_outputs()
    return [region, *(step for step in below if step not in gone)]


def form_regions(steps: list[Step], device: torch.device, is_body: bool = False) -> list[Step]:
    """Loads rise above a region, and what stays outside sinks below it."""
    compiles = inductor.is_wanted()
    if device.type != "cpu" and not compiles:
        return steps
    reads, done = count_reads(steps), list[Step]()
    region: list[Step] = []
    below: list[Step] = []
    inside: set[Node] = set()
    late: set[Node] = set()
    for step in steps:
        is_outside = step.kernel in _LOADS or _stays_outside(step, is_body)
        if step.effect or not (is_outside or late.isdisjoint(step.reads())):
            done += _as_region(region, below, reads, compiles)
            region, below, inside, late = [], [], set(), set()
        if not (step.effect or is_outside):
            region.append(step)
            inside.update(step.writes())
        elif inside.isdisjoint(step.reads()) and late.isdisjoint(step.reads()):
            done.append(step)
        else:
            below.append(step)
            late.update(step.writes())
    return done
