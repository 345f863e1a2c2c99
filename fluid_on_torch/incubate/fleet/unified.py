"""`paddle.distributed.fleet`: 2.x's one fleet for collective and parameter-server jobs."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch

from fluid_on_torch.contrib.mixed_precision import autocast
from fluid_on_torch.core import departures
from fluid_on_torch.core.comm import process_group
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.scope import Scope, global_scope, scope_guard
from fluid_on_torch.dygraph.containers import Sequential
from fluid_on_torch.dygraph.parallel import DataParallel
from fluid_on_torch.framework import default_main_program, default_startup_program, mode
from fluid_on_torch.framework.checks import require
from fluid_on_torch.incubate.fleet import strategy as strategies
from fluid_on_torch.incubate.fleet.base import check_saving
from fluid_on_torch.incubate.fleet.parameter_server import DistributedTranspiler
from fluid_on_torch.incubate.fleet.recompute import Recomputed
from fluid_on_torch.incubate.fleet.roles import PaddleCloudRoleMaker, RoleMakerBase
from fluid_on_torch.incubate.fleet.server_strategies import AsyncStrategy, GeoStrategy, SyncStrategy
from fluid_on_torch.incubate.fleet.strategy import DistributedStrategy
from fluid_on_torch.incubate.fleet.topology import HybridCommunicateGroup
from fluid_on_torch.incubate.transpiler import DistributeTranspiler
from fluid_on_torch.io import files
from fluid_on_torch.runtime.executor import Executor

_STATIC_ONLY = (
    "gradient_merge", "localsgd", "lars", "lamb", "sharding", "asp", "dgc", "pipeline", "sync_batch_norm",
)  # fmt: skip


class UtilBase:
    """`fleet.util`. `comm_world` is "worker", "server" or "all"."""

    def __init__(self, owner: Fleet) -> None:
        self._fleet = owner

    def all_reduce(self, input: Any, mode: str = "sum", comm_world: str = "worker") -> np.ndarray:
        """The sum, max or min of every process's array."""
        return self._fleet._role._group(comm_world).all_reduce(torch.tensor(np.asarray(input)), mode).numpy()

    def all_gather(self, input: Any, comm_world: str = "worker") -> list[Any]:
        """Every process's value."""
        return self._fleet._role._group(comm_world).gather_items(input)

    def barrier(self, comm_world: str = "worker") -> None:
        """Wait for every process."""
        self._fleet._role._group(comm_world).barrier()

    def get_file_shard(self, files: list[str]) -> list[str]:
        """This worker's run of the files."""
        return self._fleet.split_files(files)

    def print_on_rank(self, message: str, rank_id: int) -> None:
        """Print on one worker."""
        if self._fleet.worker_index() == rank_id:
            print(message)


class FleetOptimizer:
    """Applies the strategy at `minimize`. Everything else, such as `amp_init`, is the inner optimizer's."""

    def __init__(self, owner: Fleet, optimizer: Any, strategy: DistributedStrategy) -> None:
        self._fleet, self._optimizer, self._strategy = owner, optimizer, strategy

    def __getattr__(self, name: str) -> Any:
        if name == "_optimizer":
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """Edit the Program of `loss`, and the startup program, into this process's own."""
        own, strategy = self._fleet, self._strategy
        main, startup = loss.block.program, startup_program or default_startup_program()
        ranks = own.worker_num() if own._is_collective else 1
        if not own._is_collective and (strategy.sharding or strategy.localsgd or strategy.sync_batch_norm):
            raise UnsupportedError("sharding, localsgd and sync_batch_norm need fleet.init(is_collective=True)")
        self._optimizer = strategies.wrap(self._optimizer, strategy, ranks)
        result = self._optimizer.minimize(loss, startup, parameter_list, no_grad_set)
        if own._is_collective:
            own._origin_program, own.main_program, own.startup_program = main.clone(), main, startup
            own._shard = (
                strategies.distribute(main, startup, strategy, own.worker_index(), ranks) if ranks > 1 else None
            )
        else:
            period = strategy.a_sync_configs["k_steps"]
            kind = SyncStrategy() if not strategy.a_sync else GeoStrategy(period) if period > 0 else AsyncStrategy()
            own._transpile(DistributeTranspiler(kind.get_program_config()), main, startup)
        return result


class Fleet(DistributedTranspiler):
    """The module's functions are the methods of its one instance."""

    def __init__(self) -> None:
        super().__init__()
        self.util, self._strategy, self._is_collective = UtilBase(self), DistributedStrategy(), True
        self._shard: list[str] | None = None
        self._layout: HybridCommunicateGroup | None = None

    def init(
        self,
        role_maker: RoleMakerBase | None = None,
        is_collective: bool = False,
        strategy: DistributedStrategy | None = None,
        log_level: Any = "INFO",
    ) -> None:
        """Take this process's role, by default from the launcher's variables. Without servers, it is collective."""
        has_servers = bool(os.environ.get("PADDLE_PSERVERS_IP_PORT_LIST"))
        super().init(role_maker or PaddleCloudRoleMaker(is_collective or not has_servers))
        self._is_collective, self._strategy = not self.server_num(), strategy or DistributedStrategy()
        self._layout = None
        if mode.eager and self._is_collective and self.worker_num() == 1:
            process_group.world()

    def distributed_optimizer(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> Any:
        """The optimizer to call `minimize` on. In dygraph mode, the model does the averaging, so it is `optimizer`."""
        strategy = self._strategy = strategy or self._strategy
        if not isinstance(strategy, DistributedStrategy):
            raise TypeError(f"strategy must be a fleet.DistributedStrategy, got {type(strategy).__name__}")
        if mode.eager:
            self._check_dygraph_strategy()
        self._optimizer = optimizer if mode.eager else FleetOptimizer(self, optimizer, strategy)
        return self._optimizer

    def _check_dygraph_strategy(self) -> None:
        asked = [name for name in _STATIC_ONLY if getattr(self._strategy, name)]
        if asked and not departures.meet("dygraph_strategy", asked[0]):
            raise UnsupportedError(f"DistributedStrategy.{asked[0]} works on static Programs only")

    def distributed_model(self, model: Any) -> Any:
        """The dygraph model, with its gradients averaged over the ranks. A lone rank gets `model` itself.

        With `amp` and its `use_pure_fp16`, the weights become float16. With `recompute`, `model` is a Sequential.
        """
        self._check_dygraph_strategy()
        strategy = self._strategy
        if self.worker_num() == 1:
            return model
        if strategy.amp and strategy.amp_configs["use_pure_fp16"]:
            model = autocast.decorate(model, level="O2")
        if strategy.recompute:
            require(isinstance(model, Sequential), "DistributedStrategy.recompute needs a Sequential in dygraph mode")
            model = Recomputed(model)
        return DataParallel(model, comm_buffer_size=strategy.fuse_grad_size_in_MB)

    def distributed_scaler(self, scaler: Any) -> Any:
        """`scaler` itself: every rank has all the gradients, so they agree on an overflow."""
        return scaler

    def get_hybrid_communicate_group(self) -> HybridCommunicateGroup:
        """The layout of `hybrid_configs`. Every rank must make the first call."""
        if self._layout is None:
            self._layout = HybridCommunicateGroup(self._strategy.hybrid_configs)
        return self._layout

    def minimize(self, *args: Any, **kwargs: Any) -> Any:
        """That of the last distributed optimizer."""
        return self._optimizer.minimize(*args, **kwargs)

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any,
        target_vars: Any,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        """Save a model that runs in one process."""
        if not self._is_collective:
            return super().save_inference_model(executor, dirname, feeded_var_names, target_vars, main_program)
        program = main_program or self._origin_program or default_main_program()
        check_saving("save_inference_model", executor, program)
        files.save_inference_model(dirname, feeded_var_names, target_vars, executor, program)

    def save_persistables(self, executor: Executor, dirname: str, main_program: Any = None, mode: int = 0) -> None:
        """Save all that training needs to resume. With sharding every rank calls this, and the first one writes."""
        if mode:
            raise UnsupportedError(f"fleet.save_persistables saves whole checkpoints only (mode=0), got mode={mode}")
        if not self._is_collective:
            return super().save_persistables(executor, dirname, main_program)
        program = main_program or self.main_program or default_main_program()
        check_saving("save_persistables", executor, program)
        if self._shard is None or program is not self.main_program:
            files.save_persistables(executor, dirname, program)
        else:
            self._save_shards(executor, dirname)

    def _save_shards(self, executor: Executor, dirname: str) -> None:
        world, scope = process_group.world(), Scope(global_scope())
        own = {name: scope.value(name) for name in self._shard or ()}
        for shard in world.exchange([own if rank == 0 else {} for rank in range(world.size)]):
            for name, value in shard.items():
                scope.var(name).store(value)
        if world.rank == 0:
            with scope_guard(scope):
                files.save_persistables(executor, dirname, self._origin_program)
        world.barrier()


fleet = Fleet()
util = fleet.util
init, distributed_optimizer, distributed_model = fleet.init, fleet.distributed_optimizer, fleet.distributed_model
is_first_worker, is_worker, is_server = fleet.is_first_worker, fleet.is_worker, fleet.is_server
worker_index, worker_num, worker_endpoints = fleet.worker_index, fleet.worker_num, fleet.worker_endpoints
server_index, server_num, server_endpoints = fleet.server_index, fleet.server_num, fleet.server_endpoints
init_worker, stop_worker, barrier_worker = fleet.init_worker, fleet.stop_worker, fleet.barrier_worker
init_server, run_server, minimize = fleet.init_server, fleet.run_server, fleet.minimize
save_inference_model, save_persistables = fleet.save_inference_model, fleet.save_persistables
distributed_scaler, get_hybrid_communicate_group = fleet.distributed_scaler, fleet.get_hybrid_communicate_group
rank, nranks, world_size = worker_index, worker_num, worker_num
