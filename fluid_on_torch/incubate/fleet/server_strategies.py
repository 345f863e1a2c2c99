"""The strategies of the `distribute_transpiler` fleet: named sets of the transpiler's settings."""

from __future__ import annotations

import os
from typing import Any

from fluid_on_torch.core.places import cpu_count
from fluid_on_torch.incubate.transpiler import DistributedMode, DistributeTranspilerConfig, ServerRuntimeConfig
from fluid_on_torch.runtime.parallel.strategies import BuildStrategy, ExecutionStrategy

__all__ = [
    "AsyncStrategy",
    "DistributedStrategy",
    "GeoStrategy",
    "HalfAsyncStrategy",
    "StrategyFactory",
    "SyncStrategy",
    "TrainerRuntimeConfig",
]

_POOL = {"communicator_thread_pool_size": "5", "communicator_send_wait_times": "5"}
_PER_THREAD = ("communicator_max_merge_var_num", "communicator_send_queue_size")
_FREE_RUNNING = {
    "communicator_independent_recv_thread": "1",
    "communicator_min_send_grad_num_before_recv": "1",
    "communicator_is_sgd_optimizer": "1",
    "rpc_deadline": "180000",
    "rpc_retry_times": "3",
}


class TrainerRuntimeConfig:
    """How Paddle's background threads pace their traffic. These are hints: here a trainer exchanges at every step."""

    def __init__(self) -> None:
        self.mode: DistributedMode | None = None
        defaults = _POOL | dict.fromkeys(_PER_THREAD, str(cpu_count())) | _FREE_RUNNING
        self.runtime_configs = {key: os.environ.get(f"FLAGS_{key}", value) for key, value in defaults.items()}

    def get_communicator_flags(self) -> dict[str, str]:
        """The settings that apply in this mode."""
        if self.mode in (None, DistributedMode.ASYNC):
            return {key: str(value) for key, value in self.runtime_configs.items()}
        fixed = {} if self.mode == DistributedMode.GEO else dict.fromkeys(_PER_THREAD, str(cpu_count()))
        return {key: str(self.runtime_configs[key]) for key in _POOL} | fixed


class Communicator:
    """Paddle's background threads. Here a trainer's Program does its own exchanges, so there are none."""

    def __init__(self, program: Any, mode: Any = None, kwargs: Any = None, envs: Any = None) -> None:
        if not getattr(program, "_is_distributed", False):
            raise ValueError("a Communicator needs a trainer's Program: transpile it first")
        self._running = False

    def start(self) -> None:
        self._running = True

    def stop(self) -> None:
        self._running = False

    def is_running(self) -> bool:
        return self._running


def _replaced(current: Any, given: Any, fields: dict[str, Any] | None = None) -> Any:
    """`given` if it is of the kind of `current`; or, for a dict, `current` with those fields set."""
    kind = type(current).__name__
    if isinstance(given, type(current)):
        return given
    if not isinstance(given, dict):
        raise TypeError(f"expected a {kind} or a dict of its fields, got {type(given).__name__}")
    for key, value in given.items():
        if not (hasattr(current, key) if fields is None else key in fields):
            raise ValueError(f"{kind} has no field {key}")
        setattr(current, key, value) if fields is None else fields.update({key: value})
    return current


class DistributedStrategy:
    """The base of the four modes. A mode's own settings survive whatever is set later."""

    _mode = DistributedMode.ASYNC
    _flags: tuple[str, ...] = ()

    def __init__(self) -> None:
        self._program_config, self._trainer_runtime_config = DistributeTranspilerConfig(), TrainerRuntimeConfig()
        self._server_runtime_config, self._build_strategy = ServerRuntimeConfig(), BuildStrategy()
        self._execute_strategy = ExecutionStrategy()
        self._execute_strategy.num_threads = cpu_count()
        self.debug_opt: dict[str, Any] | None = None
        self._keep_mode()

    def _keep_mode(self) -> None:
        self._program_config.sync_mode = False
        for flag in ("runtime_split_send_recv", *self._flags):
            setattr(self._program_config, flag, True)
        self._trainer_runtime_config.mode, self._build_strategy.async_mode = self._mode, True

    def _set(self, field: str, given: Any, fields: dict[str, Any] | None = None) -> None:
        setattr(self, field, _replaced(getattr(self, field), given, fields))
        self._keep_mode()

    def get_program_config(self) -> DistributeTranspilerConfig:
        return self._program_config

    def set_program_config(self, config: Any) -> None:
        self._set("_program_config", config)

    def get_trainer_runtime_config(self) -> TrainerRuntimeConfig:
        return self._trainer_runtime_config

    def set_trainer_runtime_config(self, config: Any) -> None:
        self._set("_trainer_runtime_config", config, self._trainer_runtime_config.runtime_configs)

    def get_server_runtime_config(self) -> ServerRuntimeConfig:
        return self._server_runtime_config

    def set_server_runtime_config(self, config: Any) -> None:
        self._set("_server_runtime_config", config)

    def get_execute_strategy(self) -> ExecutionStrategy:
        return self._execute_strategy

    def set_execute_strategy(self, config: Any) -> None:
        self._set("_execute_strategy", config)

    def get_build_strategy(self) -> BuildStrategy:
        return self._build_strategy

    def set_build_strategy(self, config: Any) -> None:
        self._set("_build_strategy", config)

    def get_debug_opt(self) -> dict[str, Any]:
        return dict(self.debug_opt or {})

    def set_debug_opt(self, opt_info: dict[str, Any]) -> None:
        """Ask for dumps of variables, which `minimize` then refuses: they are not implemented."""
        self.debug_opt = opt_info


class SyncStrategy(DistributedStrategy):
    """The servers average the gradients of all trainers, and update once per step."""

    _mode, _flags = DistributedMode.SYNC, ("half_async", "completely_not_async")


class AsyncStrategy(DistributedStrategy):
    """The servers apply each trainer's gradients as they come."""


class HalfAsyncStrategy(DistributedStrategy):
    """As AsyncStrategy, since a trainer here always waits for its own gradients to be applied."""

    _mode, _flags = DistributedMode.HALF_ASYNC, ("half_async",)


class GeoStrategy(DistributedStrategy):
    """Trainers update their own copies, and every `update_frequency` steps merge their changes on the servers."""

    _mode, _flags = DistributedMode.GEO, ("geo_sgd_mode",)

    def __init__(self, update_frequency: int = 100) -> None:
        super().__init__()
        self._program_config.geo_sgd_need_push_nums = update_frequency


class StrategyFactory:
    """Makes the strategies."""

    create_sync_strategy = SyncStrategy
    create_async_strategy = AsyncStrategy
    create_half_async_strategy = HalfAsyncStrategy
    create_geo_strategy = GeoStrategy
