"""Role makers: whether this process is a worker or a server, and which. Their groups meet at first use."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core.comm import env, process_group
from fluid_on_torch.core.comm.process_group import Group
from fluid_on_torch.core.errors import UnsupportedError

__all__ = [
    "GeneralRoleMaker",
    "MPISymetricRoleMaker",
    "PaddleCloudRoleMaker",
    "Role",
    "RoleMakerBase",
    "UserDefinedCollectiveRoleMaker",
    "UserDefinedRoleMaker",
]

_groups: dict[tuple[str, str, int], Group] = {}


class Role:
    """What a process does."""

    WORKER = 1
    SERVER = 2


def _variable(name: str) -> str:
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set: start the job with a launcher, or set it")
    return os.environ[name]


def _checked_endpoints(endpoints: Any, argument: str) -> list[str]:
    if not isinstance(endpoints, list) or not all(isinstance(endpoint, str) for endpoint in endpoints):
        raise TypeError(f"{argument} must be a list of strings, got {endpoints!r}")
    if not endpoints or len(set(endpoints)) != len(endpoints):
        raise ValueError(f"{argument} must name one endpoint or more, each once, got {endpoints}")
    return endpoints


def _checked_count(value: Any, argument: str, least: int, limit: float = float("inf")) -> int:
    if not isinstance(value, int):
        raise TypeError(f"{argument} must be an integer, got {value!r}")
    if not least <= value < limit:
        raise ValueError(f"{argument} must lie in [{least}, {limit}), got {value}")
    return value


class RoleMakerBase:
    """A subclass sets the fields below, in `__init__` or in `_read_role`. By itself it is one worker, alone."""

    def __init__(self) -> None:
        self._role, self._current_id, self._trainers_num = Role.WORKER, 0, 1
        self._worker_endpoints: list[str] = []
        self._server_endpoints: list[str] = []
        self._role_is_generated = False

    def _read_role(self) -> None:
        """Set the fields that depend on the environment."""

    def generate_role(self) -> None:
        """Find out this process's role. Every other method does so when it needs to."""
        if not self._role_is_generated:
            self._read_role()
            self._role_is_generated = True

    def _known(self) -> RoleMakerBase:
        self.generate_role()
        return self

    def is_worker(self) -> bool:
        return self._known()._role == Role.WORKER

    def is_server(self) -> bool:
        return self._known()._role == Role.SERVER

    def is_first_worker(self) -> bool:
        return self.is_worker() and self.worker_index() == 0

    def worker_index(self) -> int:
        return self._known()._current_id

    def server_index(self) -> int:
        return self._known()._current_id

    def worker_num(self) -> int:
        return self._known()._trainers_num

    def server_num(self) -> int:
        return len(self.get_pserver_endpoints())

    def get_trainer_endpoints(self) -> list[str]:
        return self._known()._worker_endpoints

    def get_pserver_endpoints(self) -> list[str]:
        return self._known()._server_endpoints

    def get_local_endpoint(self) -> str:
        endpoints = self.get_trainer_endpoints() if self.is_worker() else self.get_pserver_endpoints()
        return endpoints[self._current_id]

    def to_string(self) -> str:
        kind = "worker" if self.is_worker() else "server"
        return f"{kind} {self._current_id}; workers {self._worker_endpoints}; servers {self._server_endpoints}"

    # The names of 2.x, and those that 1.8's own code calls.
    _is_worker, _is_server, _is_first_worker = is_worker, is_server, is_first_worker
    _worker_index, _server_index, _worker_num, _server_num = worker_index, server_index, worker_num, server_num
    _get_trainer_endpoints, _get_pserver_endpoints = get_trainer_endpoints, get_pserver_endpoints

    def _generate_role(self) -> None:
        self.generate_role()

    def _get_rank(self) -> int:
        """The place among all processes, workers first."""
        return self._known()._current_id + (0 if self.is_worker() else self.worker_num())

    def _get_size(self) -> int:
        return self.worker_num() + self.server_num()

    def _group(self, who: str) -> Group:
        """The "worker"s, the "server"s or "all". They meet at the first worker, or else at the first server."""
        workers, servers = self.get_trainer_endpoints(), self.get_pserver_endpoints()
        if who not in ("all", own := "worker" if self.is_worker() else "server"):
            raise ValueError(f"a {own} is in the groups {own!r} and 'all', not in {who!r}")
        if not servers:
            return process_group.world() if workers or self.worker_num() > 1 else Group(0, ["worker 0"])
        names = [f"worker {index}" for index in range(self.worker_num() if who != "server" else 0)]
        names += [f"server {endpoint}" for endpoint in servers if who != "worker"]
        at_worker = bool(workers) and who != "server"
        master, rank = (workers if at_worker else servers)[0], self._get_rank() if who == "all" else self._current_id
        if (who, master, rank) not in _groups:
            hosts = self._current_id == 0 and self.is_worker() == at_worker
            _groups[who, master, rank] = Group.meet(who, rank, names, master, hosts)
        return _groups[who, master, rank]

    def all_gather(self, input: Any) -> list[Any]:
        """What every process gave, workers and servers: numbers, text, arrays, or containers of them."""
        return self._group("all").gather_items(input)

    def _worker_gather(self, obj: Any) -> list[Any] | None:
        return self._group("worker").gather_items(obj) if self.is_worker() else None

    def _all_reduce(self, input: Any, output: Any, mode: str = "sum") -> None:
        group = self._group("worker" if self.is_worker() else "server")
        total = group.all_reduce(torch.tensor(np.asarray(input)), mode)
        output[: len(total)] = total.tolist()

    def all_reduce_worker(self, input: Any, output: Any, mode: str = "sum") -> None:
        """Fill the list or array `output` with the sum, max or min of the workers' `input`."""
        if self.is_worker():
            self._all_reduce(input, output, mode)

    def barrier_worker(self) -> None:
        """Wait for every worker."""
        if self.is_worker():
            self._group("worker").barrier()

    def _barrier_server(self) -> None:
        if self.is_server():
            self._group("server").barrier()

    def barrier_all(self) -> None:
        """Wait for every worker and server."""
        self._group("all").barrier()

    _all_gather, _barrier_worker, _barrier_all = all_gather, barrier_worker, barrier_all

    def _finalize(self) -> None:
        """Nothing to do: the groups end with the process."""


class PaddleCloudRoleMaker(RoleMakerBase):
    """From the variables that the launchers set."""

    def __init__(self, is_collective: bool = False, *, init_gloo: bool = True, path: str = "") -> None:
        """Groups are made when they are needed and meet over TCP, so `init_gloo` and `path` have nothing to choose."""
        super().__init__()
        self._is_collective = is_collective

    def _count_workers(self) -> int:
        return int(_variable("PADDLE_TRAINERS_NUM"))

    def _read_role(self) -> None:
        if self._is_collective:
            self._current_id, self._trainers_num, endpoints, _ = env.from_environment()
            self._worker_endpoints = list(endpoints)
            return
        role = _variable("TRAINING_ROLE")
        if role not in ("TRAINER", "PSERVER"):
            raise ValueError(f"the environment variable TRAINING_ROLE must be TRAINER or PSERVER, got {role!r}")
        servers = self._server_endpoints = env.listed(_variable("PADDLE_PSERVERS_IP_PORT_LIST"))
        self._worker_endpoints = env.listed(os.environ.get("PADDLE_TRAINER_ENDPOINTS"))
        self._trainers_num, self._role = self._count_workers(), Role.WORKER if role == "TRAINER" else Role.SERVER
        if role == "TRAINER" or "PADDLE_PSERVER_ID" in os.environ:
            self._current_id = int(_variable("PADDLE_TRAINER_ID" if role == "TRAINER" else "PADDLE_PSERVER_ID"))
        elif (own := f"{_variable('POD_IP')}:{_variable('PADDLE_PORT')}") in servers:
            self._current_id = servers.index(own)
        else:
            raise ValueError(f"POD_IP and PADDLE_PORT give {own}, which is not one of the servers {servers}")


class GeneralRoleMaker(PaddleCloudRoleMaker):
    """From the launchers' variables, with PADDLE_TRAINER_ENDPOINTS listing the workers.

    Its arguments tell Paddle where processes should meet (`path`, `hdfs_name`, `http_ip_port`) and have no effect.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__()

    def _count_workers(self) -> int:
        return len(env.listed(_variable("PADDLE_TRAINER_ENDPOINTS")))


class MPISymetricRoleMaker(RoleMakerBase):
    """Of the ranks that a launcher or torchrun has started, even ones serve and odd ones work. It uses no MPI."""

    def _read_role(self) -> None:
        if env.from_environment().size % 2:
            raise UnsupportedError(
                "MPISymetricRoleMaker needs an even number of ranks, started by paddle.distributed.launch or torchrun"
            )
        world = process_group.world()
        endpoints = world.gather_items(f"{world.own_address}:{env.free_ports(world.own_address, 1)[0]}")
        self._server_endpoints, self._worker_endpoints = endpoints[::2], endpoints[1::2]
        self._role = Role.WORKER if world.rank % 2 else Role.SERVER
        self._current_id, self._trainers_num = world.rank // 2, world.size // 2

    def _get_rank(self) -> int:
        return 2 * self.worker_index() + self.is_worker()

    def _group(self, who: str) -> Group:
        self.generate_role()
        return process_group.world() if who == "all" else super()._group(who)


class UserDefinedRoleMaker(RoleMakerBase):
    """A worker or a server of a parameter-server job, as the arguments say. The last three are 2.x's."""

    def __init__(
        self,
        current_id: int = 0,
        role: int = Role.WORKER,
        worker_num: int = 0,
        server_endpoints: list[str] | None = None,
        *,
        worker_endpoints: list[str] | None = None,
        is_collective: bool = False,
        init_gloo: bool = False,
    ) -> None:
        super().__init__()
        if role not in (Role.WORKER, Role.SERVER):
            raise TypeError(f"role must be Role.WORKER or Role.SERVER, got {role!r}")
        self._role, self._is_collective = role, is_collective
        self._server_endpoints = [] if is_collective else _checked_endpoints(server_endpoints, "server_endpoints")
        self._worker_endpoints = _checked_endpoints(worker_endpoints, "worker_endpoints") if worker_endpoints else []
        self._trainers_num = _checked_count(worker_num or len(self._worker_endpoints), "worker_num", 1)
        count = len(self._server_endpoints) if role == Role.SERVER else self._trainers_num
        self._current_id = _checked_count(current_id, "current_id", 0, count)


class UserDefinedCollectiveRoleMaker(RoleMakerBase):
    """A rank of a collective job, as the arguments say."""

    _is_collective = True

    def __init__(self, current_id: int = 0, worker_endpoints: list[str] | None = None) -> None:
        super().__init__()
        self._worker_endpoints = _checked_endpoints(worker_endpoints, "worker_endpoints")
        self._trainers_num = len(self._worker_endpoints)
        self._current_id = _checked_count(current_id, "current_id", 0, self._trainers_num)
