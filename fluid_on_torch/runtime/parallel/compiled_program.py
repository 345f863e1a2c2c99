"""CompiledProgram and ParallelExecutor."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core.errors import InvalidArgumentError, UnsupportedError
from fluid_on_torch.core.places import Place, as_place, cpu_places, cuda_places, device_of
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.framework import Operator, OpRole, Program, default_main_program
from fluid_on_torch.runtime import feeding
from fluid_on_torch.runtime.executor import Executor, execute, pruned
from fluid_on_torch.runtime.parallel import multi_rank, scatter_gather
from fluid_on_torch.runtime.parallel.data_parallel import READER_OPS, DataParallel
from fluid_on_torch.runtime.parallel.strategies import BuildStrategy, ExecutionStrategy

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]


class CompiledProgram:
    """A Program as it stands now, or a `core.Graph`, to run on one place or on several."""

    def __init__(self, program_or_graph: Any, build_strategy: BuildStrategy | None = None) -> None:
        is_program = isinstance(program_or_graph, Program)
        if not is_program and not hasattr(program_or_graph, "_as_program"):
            raise TypeError(f"CompiledProgram takes a Program or a Graph, got {type(program_or_graph).__name__}")
        self._program: Any = program_or_graph if is_program else None
        self._graph: Any = None if is_program else program_or_graph
        self._snapshot: Any = program_or_graph.clone() if is_program else None
        self._build_strategy = build_strategy or BuildStrategy()
        self._exec_strategy = ExecutionStrategy()
        self._is_data_parallel = self._is_inference = self._compiled = False
        self._loss_name: str | None = None
        self._share_vars_from: CompiledProgram | None = None
        self._place: Place | None = None
        self._places: Any = None
        self._scopes: list[Scope] = []

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: CompiledProgram | None = None,
        places: Any = None,
    ) -> CompiledProgram:
        """Split each batch over `places`: by default CPU_NUM places of the CPU, or all the GPUs."""
        if self._is_data_parallel:
            raise AssertionError("with_data_parallel was already called on this CompiledProgram")
        if (
            loss_name is None
            and self._snapshot
            and any(op.type.endswith("_grad") for op in self._snapshot.blocks[0].ops)
        ):
            raise AssertionError("with_data_parallel needs the loss_name of a Program that has a backward pass")
        self._is_data_parallel, self._loss_name, self._share_vars_from = True, loss_name, share_vars_from
        self._build_strategy = build_strategy or self._build_strategy
        self._exec_strategy = exec_strategy or self._exec_strategy
        self._places = places if places is None or isinstance(places, (list, tuple)) else [places]
        return self

    def _get_places(self, place: Place, place_list: Sequence[Any] | None) -> list[Place]:
        if place_list is None:
            return cuda_places() if place.is_gpu_place() else cpu_places()
        places = [as_place(item) for item in place_list]
        if not places or any(item._type() != place._type() for item in places):
            raise AssertionError(f"the places {places} must be of the same kind as the Executor's {place}")
        return places

    def _compile(self, scope: Scope, place: Place) -> CompiledProgram:
        """Settle the places and their Scopes. This happens at the first run."""
        if self._compiled:
            if (scope is not self._scopes[0] and not self._share_vars_from) or place != self._place:
                raise ValueError("a CompiledProgram keeps the Scope and the place of its first run")
            return self
        self._places = self._get_places(place, self._places) if self._is_data_parallel else [place]
        if self._share_vars_from is None:
            self._scopes = [scope, *(Scope(scope) for _ in self._places[1:])]
        elif not (self._share_vars_from._is_data_parallel and self._share_vars_from._compiled):
            raise ValueError("share_vars_from must be a data-parallel CompiledProgram that has already run")
        elif len(self._share_vars_from._scopes) != len(self._places):
            raise InvalidArgumentError(
                f"share_vars_from has {len(self._share_vars_from._scopes)} places, not {len(self._places)}"
            )
        else:
            self._scopes = self._share_vars_from._scopes
        self._devices = list(map(device_of, self._places))
        self._snapshot = self._snapshot or self._graph._as_program()
        self._apply_strategy(self._snapshot)
        self._place, self._compiled = place, True
        return self

    def _apply_strategy(self, program: Program) -> None:
        block, strategy, scales = program.global_block(), self._build_strategy, BuildStrategy.GradientScaleStrategy
        types = {op.type for op in block.ops}
        if strategy.sync_batch_norm and len(self._places) > 1 and "batch_norm" in types:
            raise UnsupportedError("sync_batch_norm works across processes only: launch one process per place")
        if strategy.async_mode and len(self._places) > 1 and self._loss_name:
            warnings.warn("async_mode: the places update together, not each at its own pace", stacklevel=5)
        if self._loss_name:
            multi_rank.apply_strategy(program, strategy, self._scopes[0])
        # As in Paddle, a compiled step reads first, so the end of the data leaves even the step counter alone.
        block.ops.sort(key=lambda op: op.type not in READER_OPS)
        for op in list(block.ops):
            starts_backward = op._role == OpRole.Backward | OpRole.Loss and self._loss_name
            if op.type == "feed" or (starts_backward and strategy.gradient_scale_strategy == scales.Customized):
                block._remove_op(op.idx)
            elif starts_backward and strategy.gradient_scale_strategy == scales.CoeffNumDevice:
                op._set_attr("value", op.attr("value") / len(self._places))

    def _known(self, feed: Any) -> Any:
        """A feed dict without the names that the Program lacks."""
        if not isinstance(feed, dict):
            raise TypeError(f"feed must be a dict, or a list with a dict per place; got {type(feed).__name__}")
        block = self._snapshot.global_block()
        for name in feed.keys() - block.vars.keys():
            warnings.warn(f"the feed {name} is dropped: the Program has no such variable", stacklevel=5)
        return {name: value for name, value in feed.items() if name in block.vars}

    def _run(
        self,
        executor: Executor,
        scope: Scope,
        feed: Any,
        fetched: tuple[str, ...],
        return_numpy: bool,
        return_merged: bool,
        prune_to: Sequence[Operator] | None,
    ) -> list[Any]:
        self._compile(scope, executor.place)
        if self._exec_strategy._dry_run:
            return []
        per_place = isinstance(feed, (list, tuple))
        feed = [self._known(item) for item in feed] if per_place else self._known(feed or {})
        program, devices = self._snapshot, self._devices
        if prune_to is not None:
            chosen = {op._identity for op in prune_to}
            updates = [op for block in program.blocks for op in block.ops if op._identity in chosen]
            program = pruned(program, list(feed[0] if per_place else feed), fetched, updates)
        if len(self._scopes) == 1 and per_place and len(feed) != 1:
            raise InvalidArgumentError(f"got {len(feed)} feed dicts for 1 place")
        for _ in range(self._exec_strategy.num_iteration_per_run):
            if len(self._scopes) == 1:
                results = execute(program, feed[0] if per_place else feed, fetched, self._scopes[0], devices[0])
                values = [[value] for value in results]
            else:
                if "data parallel" not in program._derived:
                    program._derived["data parallel"] = DataParallel(
                        program, self._scopes, devices, bool(self._loss_name)
                    )
                values = program._derived["data parallel"].run(feed, fetched)
        if return_merged:
            return feeding.deliver(list(map(scatter_gather.join, values, fetched)), fetched, return_numpy)
        return [feeding.deliver(own, [name] * len(own), return_numpy) for own, name in zip(values, fetched)]


class ParallelExecutor:
    """An Executor bound to one data-parallel Program."""

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        build_strategy = build_strategy or BuildStrategy()
        if num_trainers != 1:
            build_strategy.num_trainers, build_strategy.trainer_id = num_trainers, trainer_id
        self._places = cuda_places() if use_cuda else cpu_places()
        self._scope = scope or global_scope()
        self._exe = Executor(self._places[0])
        shared = share_vars_from._compiled_program if share_vars_from else None
        self._compiled_program: CompiledProgram = CompiledProgram(main_program or default_main_program())
        self._compiled_program.with_data_parallel(loss_name, build_strategy, exec_strategy, shared)

    @property
    def device_count(self) -> int:
        return len(self._places)

    def run(self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True) -> list[Any]:
        """`Executor.run`. `feed_dict` is the older name of `feed`."""
        feed = feed_dict if feed is None else feed
        return self._exe.run(self._compiled_program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy)

    def drop_local_exe_scopes(self) -> None:
        """Nothing to do: temporaries are freed during each run."""
