"""`run --compile`: runs of dense forward steps go through torch.compile, and autograd takes their compiled backward."""

from __future__ import annotations

import functools
import os
import shutil
import warnings
from typing import Any

import torch

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.autograd import VectorJacobianProduct, backpropagate
from fluid_on_torch.runtime.lowering.codegen import Compiled
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads

ENVIRONMENT_VARIABLE = "FLUID_ON_TORCH_COMPILE"
LEAST_STEPS = 3
_OUTSIDE = (primitives.track, primitives.constant, primitives.lod_if_rows_kept, primitives.joined_lod, backpropagate)


@functools.cache
def _has_compiler() -> bool:
    found = any(
        shutil.which(name) for name in ([os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"])
    )
    if not found:
        warnings.warn("--compile needs a C++ compiler and found none, so the Program runs without it", stacklevel=2)
    return found


class _Region:
    """Compiled on its second call, since what runs only once isn't worth it.

    torch.compile makes a size symbolic once it has seen it change, and gives up after eight compilations.
    """

    def __init__(self, plain: Compiled) -> None:
        self.plain = plain
        self.calls = 0
        warnings.filterwarnings("ignore", "Dynamo detected a call to a `functools.lru_cache`")  # Ours are pure.
        self.native: Any = torch.compile(plain.forward)

    def __call__(self, values: list[Any]) -> list[Any]:
        inputs = list(map(Ragged, values))
        self.calls += 1
        if self.native is None or self.calls == 1:
            return self.plain(None, *inputs)
        try:
            return self.native(None, *inputs)
        except Exception as error:
            results, self.native = self.plain(None, *inputs), None  # Bad input raises here, with its usual message.
            warnings.warn(f"--compile failed for part of the Program, which runs without it: {error}", stacklevel=2)
            return results


def _compilable(step: Step) -> bool:
    if step.effect or step.ragged_inputs or step.ragged_outputs or "scope" in step.supplied or step.kernel in _OUTSIDE:
        return False
    if step.op is not None and (step.op._is_optimize_op() or step.op._is_backward_op()):
        return False
    definition = step.definition
    return not (definition and (definition.random or (definition.sparse_grad and step.attr(definition.sparse_grad[1]))))


def _one_plain_backward(steps: list[Step]) -> bool:
    """A compiled region is one node to autograd, so it can be passed only once, and not be looked into."""
    passes = [step for step in steps if step.kernel is backpropagate or isinstance(step.kernel, VectorJacobianProduct)]
    return len(passes) <= 1 and all(
        step.kernel is backpropagate and all(x.producer.kernel is primitives.track for x in step.inputs["inputs"])
        for step in passes
    )


def compile_regions(steps: list[Step]) -> list[Step]:
    if not os.environ.get(ENVIRONMENT_VARIABLE) or not _has_compiler():
        return steps
    if not _one_plain_backward(steps):
        warnings.warn("--compile leaves alone a Program with several backward passes or inner gradients", stacklevel=2)
        return steps
    reads, result = count_reads(steps), list[Step]()
    region: list[Step] = []
    inside: dict[Node, None] = {}
    for step in steps:
        if _compilable(step):
            region.append(step)
            inside |= dict.fromkeys(step.writes())
            continue
        if step.effect or any(node in inside for node in step.reads()):
            if len(region) >= LEAST_STEPS:
                own = count_reads(region)
                inputs, outputs = [n for n in own if n not in inside], [n for n in inside if reads[n] > own[n]]
                plain = Compiled(inputs, [*region, Step(primitives.give, {"X": outputs})])
                region = [Step(_Region(plain), {"X": inputs}, {"Out": outputs}).adopt_outputs()]
            result += region
            region, inside = [], {}
        result.append(step)
    return result
