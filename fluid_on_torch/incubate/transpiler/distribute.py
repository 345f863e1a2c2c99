"""DistributeTranspiler."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.comm import env, process_group, ps_client
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Program, default_main_program, default_startup_program
from fluid_on_torch.incubate.transpiler import collective, server
from fluid_on_torch.incubate.transpiler.plan import Plan
from fluid_on_torch.incubate.transpiler.served import ServedVariables
from fluid_on_torch.incubate.transpiler.settings import DistributeTranspilerConfig
from fluid_on_torch.incubate.transpiler.trainer import TrainerEdits
from fluid_on_torch.runtime.ps.server import DistributedMode


class DistributeTranspiler:
    """Edits a trained Program into a trainer's, and builds the Programs of its parameter servers."""

    def __init__(self, config: DistributeTranspilerConfig | None = None) -> None:
        self.config = config or DistributeTranspilerConfig()
        self._plan: Plan | None = None
        self._keyed_tables: dict[str, dict[str, Any]] = {}

    def transpile(
        self,
        trainer_id: int,
        program: Program | None = None,
        pservers: str = "127.0.0.1:6174",
        trainers: int | str = 1,
        sync_mode: bool = True,
        startup_program: Program | None = None,
        current_endpoint: str = "127.0.0.1:6174",
    ) -> None:
        """Edit `program` and `startup_program`. `trainers` is a count, or without servers their endpoints."""
        self.origin_program = program or default_main_program()
        self.startup_program = startup_program or default_startup_program()
        self.trainer_id, self.sync_mode = trainer_id, sync_mode
        if self.config.enable_dc_asgd:
            raise UnsupportedError("DistributeTranspilerConfig.enable_dc_asgd is not implemented")
        if self.config.mode == "pserver":
            self._use_servers(env.listed(pservers), trainers)
        elif self.config.mode in ("nccl2", "collective"):
            self._use_collectives(env.listed(trainers) if isinstance(trainers, str) else trainers)
        else:
            raise ValueError(f"config.mode must be 'pserver', 'nccl2' or 'collective', got {self.config.mode!r}")

    def _use_collectives(self, endpoints: Any) -> None:
        main, kind = self.origin_program, self.config.collective_mode if self.config.mode == "collective" else None
        if not isinstance(endpoints, list):
            raise ValueError(f"in {self.config.mode} mode, trainers must list their endpoints, got {endpoints!r}")
        if kind not in (None, "grad_allreduce", "local_sgd"):
            raise UnsupportedError(f"collective_mode must be 'grad_allreduce' or 'local_sgd', got {kind!r}")
        process_group.declare(env.Job.of(self.trainer_id, endpoints))
        main._trainers_endpoints = endpoints
        if len(endpoints) > 1:
            collective.broadcast_parameters(self.startup_program, main)
            if kind == "local_sgd":
                collective.average_parameters(main, self.startup_program)
            else:
                collective.average_gradients(main)

    def _mode(self) -> DistributedMode:
        if self.config.geo_sgd_mode:
            return DistributedMode.GEO
        if self.sync_mode or self.config.completely_not_async:
            return DistributedMode.SYNC
        is_free = self.config.runtime_split_send_recv and not self.config.half_async
        return DistributedMode.ASYNC if is_free else DistributedMode.HALF_ASYNC

    def _use_servers(self, servers: list[str], trainers: Any) -> None:
        main, startup = self.origin_program, self.startup_program
        if not isinstance(trainers, int) or trainers < 1 or not servers:
            raise ValueError(f"a job needs servers and a positive number of trainers, got {servers} and {trainers!r}")
        self.pserver_endpoints, self.trainer_num = servers, trainers
        self._plan = Plan(main, startup, self.config, self._mode(), servers, trainers, self._keyed_tables)
        ps_client.expected.update(dict.fromkeys(servers, self._plan.parameters()))
        edits = TrainerEdits(self._plan, main, startup, self.trainer_id, self.config.runtime_split_send_recv)
        edits.apply()
        main._is_distributed, main._is_chief, main._endpoints = True, self.trainer_id == 0, servers
        main._parameters_on_pservers = ServedVariables(self._plan, self.trainer_id, edits.remote)

    def _planned(self) -> Plan:
        if self._plan is None:
            raise ValueError("there are no servers' Programs yet: call transpile in pserver mode first")
        return self._plan

    def get_trainer_program(self, wait_port: bool = True) -> Program:
        """The edited Program. Its startup program waits for the servers, whatever `wait_port` says."""
        return self.origin_program

    def get_pserver_program(self, endpoint: str) -> Program:
        """The Program that serves at `endpoint` until every trainer has finished."""
        program = server.main_program(self._planned(), endpoint)
        program._copy_dist_param_info_from(self.origin_program)
        program._ps_endpoint = endpoint
        return program

    def get_startup_program(
        self, endpoint: str, pserver_program: Program | None = None, startup_program: Program | None = None
    ) -> Program:
        """The Program that initializes what the server at `endpoint` holds."""
        plan, is_edited = self._planned(), startup_program in (None, self.startup_program)
        return server.startup_program(plan, endpoint, plan.startup if is_edited else startup_program)  # type: ignore[arg-type]

    def get_pserver_programs(self, endpoint: str) -> tuple[Program, Program]:
        """The server's main and startup Programs."""
        return self.get_pserver_program(endpoint), self.get_startup_program(endpoint)
