"""`fluid.incubate.fleet.parameter_server.distribute_transpiler`: servers hold the parameters, and workers train."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Program, default_startup_program
from fluid_on_torch.incubate.fleet.base import DistributedOptimizer, Fleet, Mode, check_saving
from fluid_on_torch.incubate.fleet.server_strategies import DistributedStrategy, SyncStrategy
from fluid_on_torch.incubate.transpiler import DistributeTranspiler, DistributeTranspilerConfig
from fluid_on_torch.io import files
from fluid_on_torch.runtime.executor import Executor


class DistributedTranspiler(Fleet):
    """After `minimize`, `main_program` and `startup_program` are this process's own: a worker's or a server's."""

    def __init__(self, mode: Mode = Mode.TRANSPILER) -> None:
        super().__init__(mode)
        self._server_is_ready = False

    def _transpile(self, transpiler: DistributeTranspiler, main: Program, startup: Program) -> None:
        self._origin_program, self._transpiler, self._server_is_ready = main.clone(), transpiler, False
        servers, trainer = self.server_endpoints(to_string=True), self.worker_index() if self.is_worker() else 0
        transpiler.transpile(trainer, main, servers, self.worker_num(), transpiler.config.sync_mode, startup)
        self.main_program, self.startup_program = main, startup
        if self.is_server():
            endpoint = self.server_endpoints()[self.server_index()]
            self.main_program, self.startup_program = transpiler.get_pserver_programs(endpoint)

    def _own_program(self) -> Program:
        if self.main_program is None:
            raise ValueError("there is no Program yet: call the distributed optimizer's minimize first")
        return self.main_program

    def init_server(self, model_dir: str | None = None) -> None:
        """Initialize what this server holds, or take it from what `save_persistables` wrote to `model_dir`."""
        program = self._own_program()
        if not self.is_server():
            raise ValueError("this process is a worker: only a server calls init_server and run_server")
        self._executor.run(self.startup_program)
        if model_dir:
            files.load_persistables(self._executor, model_dir, program)
        self._server_is_ready = True

    def run_server(self) -> None:
        """Serve until every worker has finished."""
        self._executor.run(self._own_program())

    def distributed_optimizer(self, optimizer: Any, strategy: Any = None) -> Any:
        if not self._is_initialized:
            raise ValueError("this process has no role yet: call fleet.init before fleet.distributed_optimizer")
        self._optimizer = TranspilerOptimizer(optimizer, strategy)
        self._optimizer._fleet = self
        return self._optimizer

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any,
        target_vars: Any,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        """Save a model that runs without servers, with their present values."""
        program = self._origin_program if main_program in (None, self.main_program) else main_program
        check_saving("save_inference_model", executor, program)
        with self._own_program()._parameters_on_pservers.gathered({item.name for item in program.all_parameters()}):
            files.save_inference_model(
                dirname, feeded_var_names, target_vars, executor, program, None, None, export_for_deployment
            )

    def save_persistables(self, executor: Executor, dirname: str, main_program: Any = None) -> None:
        """On the first worker, save all that training needs to resume, as one process would."""
        program = main_program or self.main_program
        check_saving("save_persistables", executor, program)
        self._own_program()._parameters_on_pservers.save_persistables(executor, dirname, program, None)


fleet = DistributedTranspiler()


class TranspilerOptimizer(DistributedOptimizer):
    """Its strategy is a DistributeTranspilerConfig or one of StrategyFactory's; by default, the synchronous one."""

    def __init__(self, optimizer: Any, strategy: Any = None) -> None:
        super().__init__(optimizer, strategy or SyncStrategy())
        if not isinstance(self._strategy, (DistributeTranspilerConfig, DistributedStrategy)):
            raise TypeError(f"strategy must be a DistributeTranspilerConfig or from StrategyFactory, got {strategy!r}")
        self._fleet = fleet

    def minimize(
        self,
        loss: Any,
        scopes: Any = None,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        """The inner optimizer's, with the updates moved to the servers."""
        if isinstance(loss, list) or isinstance(startup_program, list):
            raise TypeError("this fleet's minimize takes one loss and one startup program, not lists")
        config = self._strategy
        if isinstance(config, DistributedStrategy):
            if config.get_debug_opt():
                raise UnsupportedError("set_debug_opt: dumping variables is not implemented; fetch them instead")
            config = config.get_program_config()
        # Other optimizers take the startup program in second place, and scripts pass it there.
        startup = startup_program or (scopes if isinstance(scopes, Program) else default_startup_program())
        result = self._optimizer.minimize(loss, startup, parameter_list, no_grad_set)
        self._fleet._transpile(DistributeTranspiler(config), loss.block.program, startup)
        return result
