"""What all fleets share."""

from __future__ import annotations

import enum
from typing import Any

from fluid_on_torch.core.comm import env, process_group
from fluid_on_torch.core.places import CPUPlace
from fluid_on_torch.framework import Program
from fluid_on_torch.incubate.fleet.roles import RoleMakerBase
from fluid_on_torch.optimizer.base import Pairs
from fluid_on_torch.runtime.executor import Executor

__all__ = ["DistributedOptimizer", "Fleet", "Mode"]


class Mode(enum.IntEnum):
    """The kinds of fleet."""

    TRANSPILER = 1
    PSLIB = 2
    COLLECTIVE = 3


def check_saving(method: str, executor: Any, program: Any) -> None:
    """Refuse what is not a plain Executor and a plain Program."""
    for value, kind in ((executor, Executor), (program, Program)):
        if not isinstance(value, kind):
            raise TypeError(f"fleet.{method} needs a plain {kind.__name__}, got {type(value).__name__}")


class Fleet:
    """This process's view of a job. A subclass says how it trains and saves."""

    def __init__(self, mode: Mode | None = None) -> None:
        self._mode, self._is_initialized = mode, False
        self._role_maker: Any = None
        self._optimizer: Any = None
        self._executor: Any = None
        self._origin_program: Any = None
        self.main_program: Any = None
        self.startup_program: Any = None

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        """Take this process's role."""
        if not isinstance(role_maker, RoleMakerBase):
            raise TypeError(f"fleet.init needs a role maker, such as PaddleCloudRoleMaker(), got {role_maker!r}")
        role_maker.generate_role()
        if role_maker.get_trainer_endpoints() and not role_maker.get_pserver_endpoints():
            process_group.declare(env.Job.of(role_maker.worker_index(), role_maker.get_trainer_endpoints()))
        self._role_maker, self._executor, self._is_initialized = role_maker, Executor(CPUPlace()), True

    @property
    def _role(self) -> Any:
        if self._role_maker is None:
            raise ValueError("this process has no role yet: call fleet.init first")
        return self._role_maker

    def is_first_worker(self) -> bool:
        return self._role.is_first_worker()

    def is_worker(self) -> bool:
        return self._role.is_worker()

    def is_server(self) -> bool:
        return self._role.is_server()

    def worker_index(self) -> int:
        return self._role.worker_index()

    def server_index(self) -> int:
        return self._role.server_index()

    def worker_num(self) -> int:
        return self._role.worker_num()

    def server_num(self) -> int:
        return len(self._role.get_pserver_endpoints())

    def worker_endpoints(self, to_string: bool = False) -> Any:
        endpoints = self._role.get_trainer_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def server_endpoints(self, to_string: bool = False) -> Any:
        endpoints = self._role.get_pserver_endpoints()
        return ",".join(endpoints) if to_string else endpoints

    def split_files(self, files: list[str]) -> list[str]:
        """This worker's run of the files. The first workers get one more, if they don't divide evenly."""
        if not isinstance(files, list):
            raise TypeError(f"files must be a list of paths, got {type(files).__name__}")
        (share, extra), index = divmod(len(files), self.worker_num()), self.worker_index()
        return files[index * share + min(index, extra) :][: share + (index < extra)]

    def all_reduce_worker(self, input: Any, output: Any) -> None:
        """Fill `output` with the sum of the workers' `input`."""
        self._role.all_reduce_worker(input, output)

    def barrier_worker(self) -> None:
        """Wait for every worker."""
        self._role.barrier_worker()

    def _exchange_samples(self, shares: list[bytes]) -> list[bytes]:
        return self._role._group("worker").exchange(shares)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__}.{method} is not implemented")

    def init_worker(self) -> None:
        """Nothing to do: a worker's connections are made by the first op that needs them."""

    def stop_worker(self) -> None:
        """Tell any servers that this worker has finished."""
        if self._executor is not None:
            self._executor.close()

    def init_server(self, model_dir: str | None = None) -> None:
        raise self._lacks("init_server")

    def run_server(self) -> None:
        raise self._lacks("run_server")

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> Any:
        raise self._lacks("distributed_optimizer")

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any,
        target_vars: Any,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        raise self._lacks("save_inference_model")

    def save_persistables(self, executor: Executor, dirname: str, main_program: Any = None) -> None:
        raise self._lacks("save_persistables")


class DistributedOptimizer:
    """Wraps an optimizer. Its `minimize` also makes the Program a distributed one."""

    def __init__(self, optimizer: Any, strategy: Any = None) -> None:
        if not hasattr(optimizer, "minimize"):
            raise TypeError(f"optimizer must be an Optimizer, got {type(optimizer).__name__}")
        self._optimizer, self._strategy = optimizer, strategy

    def backward(
        self,
        loss: Any,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """The inner optimizer's. Only `minimize` distributes a Program."""
        return self._optimizer.backward(loss, startup_program, parameter_list, no_grad_set, callbacks)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """The inner optimizer's."""
        return self._optimizer.apply_gradients(params_grads)
