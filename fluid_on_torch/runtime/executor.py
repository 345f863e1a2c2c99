"""The Executor, which runs Programs on a place."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from fluid_on_torch.core.comm import ps_client
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.places import as_place, device_of, make_current
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Operator, Program, default_main_program, default_startup_program
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.framework.ir.variable import TENSOR_KINDS
from fluid_on_torch.runtime import feeding, stepping
from fluid_on_torch.runtime.dataset_loop import run_dataset
from fluid_on_torch.runtime.lowering import lowering
from fluid_on_torch.runtime.lowering.codegen import Compiled, run_module

__all__ = ["Executor"]


class _Plan(NamedTuple):
    compiled: Compiled
    fed: dict[str, feeding.Feeder]
    scopes: weakref.WeakSet[Scope]
    """Those that it has run in."""


def _plan(program: Program, fed: Sequence[str], fetched: Sequence[str], device: torch.device, **options: Any) -> _Plan:
    block = program.global_block()
    for name in fed:
        if not block.has_var(name):
            warnings.warn(f"the feed {name} is dropped: the Program has no such variable", stacklevel=6)
    for op in block.ops:
        if op.type == "feed" and op.output("Out")[0] not in fed:
            raise InvalidArgumentError(f"the Program needs the feed {op.output('Out')[0]}, and got {list(fed)}")
    feeders = {name: feeding.Feeder(block.vars[name], device) for name in fed if block.has_var(name)}
    return _Plan(lowering.lower(block, list(feeders), fetched, device, **options), feeders, weakref.WeakSet())


def execute(
    program: Program, feed: Mapping[str, Any], fetched: tuple[str, ...], scope: Scope, device: torch.device
) -> list[Ragged]:
    """Run a Program once, lowering it first if these feeds and fetches are new."""
    fed, frozen = tuple(feed), scope if scope._frozen else None
    plan = lowering.cached(
        program,
        (fed, fetched, device, frozen),
        lambda observed: _plan(program, fed, fetched, device, observed=observed, frozen=frozen),
    )
    if scope not in plan.scopes:  # Scripts expect to find every persistable variable there, with a value or not.
        plan.scopes.add(scope)
        for name, variable in program.blocks[0].vars.items():
            if variable.persistable and variable.type in TENSOR_KINDS:
                scope.persistent(name)
    return run_module(plan.compiled, scope, [prepare(feed[name]) for name, prepare in plan.fed.items()])


def pruned(program: Program, fed: Sequence[str], fetched: Sequence[str], updates: Sequence[Operator]) -> Program:
    """The part of a Program that the fetches and `updates` need. Without `updates`, all of them are meant."""

    def prune(_: bool) -> Program:
        chosen = updates or [op for block in program.blocks for op in block.ops if op._is_optimize_op()]
        return program._prune_with_input(list(fed), [*fetched, *chosen])

    return lowering.cached(program, ("pruned", tuple(fed), tuple(fetched), tuple(updates)), prune)


def _write_rates(program: Any, scope: Scope) -> None:
    for name, schedule in getattr(program, "_scheduled", {}).items():
        if variable := program.global_block().vars.get(name):
            rate = torch.full([1], float(schedule()), dtype=variable._meta.dtype)
            scope.store(name, rate)


def _run_early_microbatches(program: Program, feed: Any, scope: Scope, device: torch.device) -> None:
    """Run all but the last batch of a PipelineOptimizer's update. Batches that a reader's end left over are dropped."""
    count = program._pipeline_opt["num_microbatches"]
    if feed:
        raise ValueError(f"this Program takes {count} micro-batches from its reader in each run, and so takes no feed")
    scope.store(program._pipeline_opt["counter"], torch.zeros(1, dtype=torch.int64, device=device))
    for _ in range(count - 1):
        execute(program, {}, (), scope, device)


class Executor:
    """Runs Programs. Each is lowered on its first run, and again only after it changes."""

    def __init__(self, place: Any = None) -> None:
        self.place = as_place(place)
        self._device = device_of(self.place)
        make_current(self._device)
        self._closed = False
        self._on_close: list[Any] = []

    def close(self) -> None:
        """End this Executor's use, and tell any parameter servers that it is done."""
        self._closed = True
        while self._on_close:
            self._on_close.pop()()
        ps_client.finish_all()

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a Program (by default the main one) or a CompiledProgram, and return the values in `fetch_list`.

        Feeds are never written to, and what is returned never changes afterwards. Modules are always cached, and feeds
        and fetches need no holder variables, so `use_program_cache` and the two `*_var_name`s have nothing to choose.
        """
        if self._closed:
            raise RuntimeError("this Executor is closed")
        if program is None:
            program = default_main_program()
            if not program.blocks[0].ops and default_startup_program().blocks[0].ops:
                warnings.warn("the default main program is empty; pass the Program to run", stacklevel=2)
        scope = global_scope() if scope is None else scope
        fetched, updates = feeding.split_fetch_list(fetch_list)
        source, updates_kept = getattr(program, "_program", program), updates if use_prune or updates else None
        with stepping.step(source, scope):
            _write_rates(source, scope)
            return self._run_step(program, scope, feed, fetched, return_numpy, return_merged, updates_kept)

    def _run_step(
        self,
        program: Any,
        scope: Scope,
        feed: Any,
        fetched: tuple[str, ...],
        return_numpy: bool,
        return_merged: bool,
        updates: Sequence[Operator] | None,
    ) -> list[Any]:
        """With `updates`, the Program is pruned to them and the fetches."""
        if not isinstance(program, Program):
            if not hasattr(program, "_run"):
                raise TypeError(f"Executor.run takes a Program or a CompiledProgram, got {type(program).__name__}")
            return program._run(self, scope, feed, fetched, return_numpy, return_merged, updates)
        if isinstance(feed, (list, tuple)):
            if len(feed) != 1:
                raise ValueError(f"a plain Program runs on one place, so it takes one feed dict, got {len(feed)}")
            feed = feed[0]
        if feed is not None and not isinstance(feed, dict):
            raise TypeError(f"feed must be a dict of values by variable name, got {type(feed).__name__}")
        if updates is not None:
            program = pruned(program, list(feed or ()), fetched, updates)
        if program._pipeline_opt:
            _run_early_microbatches(program, feed, scope, self._device)
        return feeding.deliver(execute(program, feed or {}, fetched, scope, self._device), fetched, return_numpy)

    def train_from_dataset(
        self,
        program: Any = None,
        dataset: Any = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Any = None,
        print_period: int = 100,
        fetch_handler: Any = None,
    ) -> None:
        """Run a Program on every batch of a data set, printing the fetches every `print_period` batches."""
        run_dataset(self, program, dataset, scope, thread, debug, fetch_list, fetch_info, print_period, fetch_handler)

    def infer_from_dataset(
        self,
        program: Any = None,
        dataset: Any = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Any = None,
        fetch_info: Any = None,
        print_period: int = 100,
        fetch_handler: Any = None,
    ) -> None:
        """`train_from_dataset`, for a Program that only predicts. Parameter servers are sent no gradients."""
        if getattr(whole := program or default_main_program(), "_is_distributed", False):
            program = lowering.cached(whole, ("forward only",), lambda _: prune.without_training(whole))
        run_dataset(self, program, dataset, scope, thread, debug, fetch_list, fetch_info, print_period, fetch_handler)


def _fetch_var(name: str, scope: Scope | None = None, return_numpy: bool = True) -> Any:
    """The value of a persistable variable."""
    variable = (scope or global_scope()).find_var(name)
    if variable is None:
        raise AssertionError(f"the Scope has no variable {name}: only persistable variables stay there after a run")
    return feeding.as_numpy(variable.get_tensor()) if return_numpy else variable.get_tensor()
