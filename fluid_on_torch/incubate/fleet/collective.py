"""`fluid.incubate.fleet.collective`: every rank trains the whole model on its share of each batch."""

from __future__ import annotations

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fluid_on_torch.contrib import mixed_precision
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.framework import default_startup_program
from fluid_on_torch.incubate.fleet.base import DistributedOptimizer, Fleet, Mode, check_saving
from fluid_on_torch.incubate.fleet.file_system import LocalFS
from fluid_on_torch.incubate.transpiler import DistributeTranspiler, DistributeTranspilerConfig
from fluid_on_torch.io import files
from fluid_on_torch.optimizer.wrappers import RecomputeOptimizer
from fluid_on_torch.runtime.executor import Executor
from fluid_on_torch.runtime.parallel.compiled_program import CompiledProgram
from fluid_on_torch.runtime.parallel.multi_rank import synchronize_batch_norms
from fluid_on_torch.runtime.parallel.strategies import BuildStrategy, ExecutionStrategy

# The names that Paddle gives the parts of a checkpoint.
_FOLDER, _VALUES, _STATUS = "__paddle_fleet_checkpoint__", "_paddle_fleet_param__", "fleet_train_status"


@dataclass
class TrainStatus:
    """The last epoch that has been finished."""

    _epoch_no: int

    def __init__(self, epoch_no: int = -1) -> None:
        self._epoch_no = epoch_no

    def next(self) -> int:
        """The epoch to go on with."""
        return self._epoch_no + 1


def _checkpoints(root: str, fs: Any) -> dict[int, Path]:
    """The finished checkpoints by their numbers, oldest first."""
    if fs is not None and not isinstance(fs, LocalFS):
        raise UnsupportedError(f"checkpoints need a mounted file system; {type(fs).__name__} is not supported")
    found = ((re.fullmatch(rf"{_FOLDER}\.(\d+)", path.name), path) for path in Path(root).glob(f"{_FOLDER}.*"))
    return dict(sorted((int(match[1]), path) for match, path in found if match))


class Collective(Fleet):
    """The collective fleet. It has no servers."""

    def __init__(self) -> None:
        super().__init__(Mode.COLLECTIVE)
        self._transpiled_program: Any = None

    def init_server(self, model_dir: str | None = None) -> None:
        """Nothing to do."""

    def run_server(self) -> None:
        """Nothing to do."""

    def run_worker(self, main_programs: Any = None, scopes: Any = None) -> None:
        """Nothing to do: the script runs `fleet.main_program` itself."""

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> CollectiveOptimizer:
        self._optimizer = CollectiveOptimizer(optimizer, strategy)
        self._optimizer._fleet = self
        return self._optimizer

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any = None,
        target_vars: Any = None,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        """`fluid.io.save_inference_model`, by default of the Program as it was before it was distributed."""
        program = main_program or self._origin_program
        check_saving("save_inference_model", executor, program)
        files.save_inference_model(
            dirname, feeded_var_names, target_vars, executor, program, None, None, export_for_deployment
        )

    def save_persistables(
        self, executor: Executor, dirname: str, main_program: Any = None, filename: str | None = None
    ) -> None:
        """`fluid.io.save_persistables`. One rank is enough."""
        check_saving("save_persistables", executor, main_program or self._origin_program)
        files.save_persistables(executor, dirname, main_program or self._origin_program, filename)

    def save_check_point(
        self,
        executor: Executor,
        path: str,
        train_status: TrainStatus,
        main_program: Any = None,
        fs: Any = None,
        local_cache_path: str = ".cache",
        remain_all_checkpoint: bool = True,
    ) -> None:
        """Add a numbered checkpoint under `path`, from one rank. It appears whole or not at all."""
        folder = Path(path, f"{_FOLDER}.{max(_checkpoints(path, fs), default=-1) + 1}")
        unfinished = folder.with_name(f"{folder.name}.tmp")
        self.save_persistables(executor, str(unfinished), main_program or self._transpiled_program, _VALUES)
        with atomic.replacing(unfinished / _STATUS) as file:
            file.write(json.dumps({"epoch_no": train_status._epoch_no}).encode())
        unfinished.rename(folder)
        if not remain_all_checkpoint:
            self.clean_redundant_check_points(path, fs)

    def load_check_point(
        self,
        executor: Executor,
        path: str,
        trainer_id: int,
        main_program: Any = None,
        fs: Any = None,
        local_cache_path: str = ".cache",
        ignore_empty: bool = True,
    ) -> TrainStatus | None:
        """Load the newest checkpoint under `path`, on every rank. Returns None if there is none."""
        if not (found := _checkpoints(path, fs)):
            if ignore_empty:
                return None
            raise AssertionError(f"there is no checkpoint in {path}")
        folder = found[max(found)]
        try:
            status = TrainStatus(json.loads((folder / _STATUS).read_bytes())["epoch_no"])
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise ValueError(f"{folder / _STATUS} is damaged: {error!r}") from None
        files.load_persistables(executor, str(folder), main_program or self._transpiled_program, _VALUES)
        return status

    def clean_redundant_check_points(self, root_path: str, fs: Any = None, checkpoint_num: int = 1) -> None:
        """Delete all but the newest `checkpoint_num` checkpoints. The newest always stays."""
        for folder in list(_checkpoints(root_path, fs).values())[: -max(checkpoint_num, 1)]:
            shutil.rmtree(folder)


fleet = Collective()


class DistributedStrategy(BuildStrategy):
    """A BuildStrategy, and the choices of collective training."""

    mode = "nccl2"
    collective_mode: str | None = None
    use_local_sgd = use_dist_fc = forward_recompute = use_amp = False
    amp_loss_scaling = 2**15
    dist_fc_config: Any = None
    recompute_checkpoints: Any = None
    exec_strategy: Any = None

    def __init__(self) -> None:
        self.recompute_checkpoints, self.exec_strategy = [], ExecutionStrategy()


class CollectiveOptimizer(DistributedOptimizer):
    """After its `minimize`, run `fleet.startup_program` once and then `fleet.main_program`."""

    def __init__(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> None:
        super().__init__(optimizer, strategy or DistributedStrategy())
        if not isinstance(checkpoints := self._strategy.recompute_checkpoints, list):
            raise ValueError(f"DistributedStrategy.recompute_checkpoints must be a list, got {checkpoints!r}")
        self._fleet = fleet

    def raiseOptimizeError(self, strategy_name: str, optimize_name: str) -> None:
        """Refuse a strategy for an optimizer that has it already."""
        raise ValueError(f"DistributedStrategy.{strategy_name} can't be added to a {optimize_name}")

    def _wrap(self) -> None:
        strategy, kind = self._strategy, type(self._optimizer).__name__
        if strategy.use_dist_fc:
            raise UnsupportedError("DistributedStrategy.use_dist_fc is not implemented")
        if strategy.forward_recompute:
            if not strategy.recompute_checkpoints:
                raise ValueError("DistributedStrategy.forward_recompute needs recompute_checkpoints")
            if kind in ("RecomputeOptimizer", "OptimizerWithMixedPrecision"):
                self.raiseOptimizeError("forward_recompute", kind)
            self._optimizer = RecomputeOptimizer(self._optimizer)
            self._optimizer._set_checkpoints(strategy.recompute_checkpoints)
        if strategy.use_amp:
            if kind == "OptimizerWithMixedPrecision":
                self.raiseOptimizeError("use_amp", kind)
            self._optimizer = mixed_precision.decorate(self._optimizer, init_loss_scaling=strategy.amp_loss_scaling)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """The inner optimizer's, with gradients averaged over the ranks."""
        self._wrap()
        own, strategy, config = self._fleet, self._strategy, DistributeTranspilerConfig()
        rank, endpoints = own.worker_index(), own.worker_endpoints() or ["127.0.0.1:0"]
        if len(endpoints) != own.worker_num():
            raise ValueError(
                f"the job has {own.worker_num()} trainers, but PADDLE_TRAINER_ENDPOINTS does not list them"
            )
        main, startup = loss.block.program, startup_program or default_startup_program()
        result = self._optimizer.minimize(loss, startup, parameter_list, no_grad_set)
        own._origin_program, own._transpiled_program, own.startup_program = main.clone(), main, startup
        config.collective_mode = "local_sgd" if strategy.use_local_sgd else strategy.collective_mode
        config.mode = "collective" if config.collective_mode else strategy.mode
        DistributeTranspiler(config).transpile(rank, main, trainers=",".join(endpoints), startup_program=startup)
        if strategy.sync_batch_norm and len(endpoints) > 1:
            synchronize_batch_norms(main)
        own.main_program = main
        if config.mode == "nccl2":
            strategy.num_trainers, strategy.trainer_id, strategy.trainers_endpoints = len(endpoints), rank, endpoints
            own.main_program = CompiledProgram(main).with_data_parallel(loss.name, strategy, strategy.exec_strategy)
        return result
