"""Lowering: a block, its feeds and its fetches become a module, once."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import NOTHING, Ragged
from fluid_on_torch.framework import Block, Operator, Program
from fluid_on_torch.runtime.lowering import observers, passes
from fluid_on_torch.runtime.lowering.builder import BLOCK_OPS, Builder
from fluid_on_torch.runtime.lowering.codegen import Compiled
from fluid_on_torch.runtime.lowering.passes.loop_invariants import lift_invariants
from fluid_on_torch.runtime.lowering.steps import Node, Step, nodes_in

NO_FUSION_VARIABLE = "FLUID_ON_TORCH_NO_FUSION"
_LIFTED = "@LIFTED@"
CACHED_MODULES = 32
"""How many combinations of feeds and fetches each Program keeps a module for."""

fusion = not os.environ.get(NO_FUSION_VARIABLE)
"""The one switch for every pass that only makes things faster."""


class Body:
    """A block as a function of named values, which autograd can see through. It leaves the Scope alone.

    A loop names in `changing` the values that differ from turn to turn, and calls `start` before its first turn.
    """

    replays = False

    def __init__(
        self,
        block: Block,
        outputs: Sequence[str],
        device: torch.device,
        observed: bool = False,
        changing: Collection[str] | None = None,
    ) -> None:
        builder, fuse = Builder(block, device, (), type(self), closed=True, observed=observed), fusion and not observed
        builder.add_ops(block.ops)
        steps = passes.optimize_body(builder.finish(outputs), fuse, device)
        self.outputs, self.random = list(outputs), builder.random
        self.effect = any(step.effect for step in steps[:-1])
        self._lifted: tuple[list[str], Compiled] | None = None
        if fuse and self.replays:
            if changing is not None and not self.effect:
                steps = self._lift(steps, builder.inputs, changing)
            steps = passes.optimize_sub_block(steps, device)
        self.inputs, self.compiled = _compiled(builder.inputs, steps)

    def _lift(self, steps: list[Step], inputs: dict[str, Node], changing: Collection[str]) -> list[Step]:
        unchanging = nodes_in([x for name, node in inputs.items() if name not in changing for x in (node, node.lod)])
        lifted, steps = lift_invariants(steps, unchanging, inputs.setdefault(_LIFTED, Node(_LIFTED)))
        self._lifted = _compiled(inputs, lifted) if lifted else None
        return steps

    def start(self, values: dict[str, Ragged]) -> None:
        """Add to `values` what all the turns of a loop share."""
        if self._lifted is not None:
            names, compiled = self._lifted
            values[_LIFTED] = Ragged(compiled(None, *[values.get(name, NOTHING) for name in names]))

    def __call__(self, values: Mapping[str, Ragged], scope: Scope | None) -> dict[str, Ragged]:
        return dict(zip(self.outputs, self.compiled(scope, *[values.get(name, NOTHING) for name in self.inputs])))


def _compiled(inputs: Mapping[str, Node], steps: list[Step]) -> tuple[list[str], Compiled]:
    """The names of the inputs that the steps read, and the module of those."""
    read = {node for step in steps for node in step.reads()}
    used = {name: node for name, node in inputs.items() if node in read or node.lod in read}
    return list(used), Compiled(list(used.values()), steps)


class _ProgramBody(Body):
    """A sub-block that only an Executor runs. Other Bodies are PyTorch's to trace, so they keep to their kernels."""

    replays = True


LowerBody = Callable[..., Body]
"""Takes a block, the names to give, and for a loop `changing`."""
RunBlockOp = Callable[[dict[str, Ragged], Scope], None]


def block_op(op_type: str) -> Callable[[Callable[[Operator, LowerBody], RunBlockOp]], Any]:
    """Say how an op that owns blocks is lowered.

    The decorated function is called at lowering, with the op and a function that lowers a block towards some names.
    It returns what runs the op: a function that updates a dict of the op's `_reads()` so that it holds its `_writes()`.
    """

    def decorate(prepare: Callable[[Operator, LowerBody], RunBlockOp]) -> Any:
        BLOCK_OPS[op_type] = prepare
        return prepare

    return decorate


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Lowering makes many objects that all stay alive, and the collector would walk them over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def lower(
    block: Block,
    fed: Sequence[str],
    fetched: Sequence[str],
    device: torch.device,
    *,
    ops: Sequence[Operator] | None = None,
    observed: bool = False,
    frozen: Scope | None = None,
) -> Compiled:
    """The module that runs `ops` (by default all of the block's) on a Scope.

    With `frozen`, it serves only that Scope, whose weights become constants of the module.
    """
    with _collector_paused():
        builder = Builder(block, device, fed, _ProgramBody, observed=observed)
        builder.add_ops(block.ops if ops is None else ops)
        steps = passes.optimize(builder.finish(fetched), fusion, observed, frozen, device)
        return Compiled(list(builder.inputs.values()), steps)


def cached(program: Program, key: tuple[Any, ...], make: Callable[[bool], Any]) -> Any:
    """`make(observed)`, kept until the Program changes or CACHED_MODULES newer ones have pushed it out."""
    observed = observers.any_active()
    key = (*key, len(program.blocks[0].ops), fusion, observed)
    found = program._derived.get(key)
    if found is None:
        found = make(observed)
        for stale in list(program._derived)[: max(0, len(program._derived) + 1 - CACHED_MODULES)]:
            program._derived.pop(stale, None)
        program._derived[key] = found
    return found
