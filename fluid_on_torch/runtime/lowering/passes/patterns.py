"""What the forward fusions share: finding chains of steps, and putting one step in their place.

They run after the backward pass is fused, so a chain that autograd records is recorded just as well once it is fused,
and one that a remaining grad op reads from is left alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.codegen import Compiled
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads


class Chains:
    """Looks from a step back to the steps that exist only to feed it."""

    def __init__(self, steps: list[Step]) -> None:
        self.reads = count_reads(steps)
        self.span: dict[Step, int] = {}
        """Which segment between two effects each step lies in. Nothing may move out of its own."""
        span = 0
        for step in steps:
            span += step.effect
            self.span[step] = span

    def feeding(self, reader: Step, node: Node | None, *types: str) -> Step | None:
        """The step that gives `node`, if it is of one of these types and only `reader` reads anything from it."""
        step = node and node.producer
        if not node or not step or step.type not in types or self.span.get(step) != self.span.get(reader):
            return None
        return step if self.reads[node] == 1 == sum(self.reads[output] for output in step.writes()) else None


def rank(node: Node | None) -> int | None:
    """The declared rank, if there is one."""
    shape = node.variable._shape if node and node.variable else None
    return None if shape is None else len(shape)


def replace(last: Step, first: Step, kernel: Callable[..., Any], inputs: dict[str, Any], **keywords: Any) -> None:
    """Make the last step of a chain do the whole chain's work. The others are then dead."""
    last.kernel, last.inputs, last.keywords = kernel, inputs, keywords
    last.op, last.definition, last.supplied, last.ragged_inputs = first.op, None, (), frozenset()


def as_module(steps: list[Step], reads: Counter[Node]) -> tuple[list[Node], list[Node], Compiled]:
    """What a run of steps takes from the others, what it gives them, and the module from the one to the other."""
    own, written = count_reads(steps), dict.fromkeys(node for step in steps for node in step.writes())
    # LoDs come first, since any that is not empty ends a region's look at its inputs.
    inputs = sorted((node for node in own if node not in written), key=lambda node: node.variable is not None)
    outputs = [node for node in written if reads[node] > own[node]]
    return inputs, outputs, Compiled(inputs, [*steps, Step(primitives.give, {"X": outputs})], ragged=False)
