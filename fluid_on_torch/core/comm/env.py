"""This process's place in a job, from the variables that Paddle's launcher or torchrun has set. It needs no torch."""

from __future__ import annotations

import os
import socket
from typing import NamedTuple

TIMEOUT_VARIABLE = "FLUID_ON_TORCH_PEER_TIMEOUT"
DEFAULT_TIMEOUT = 300.0


class PeerError(ConnectionError):
    """Another process of the job is missing, has died, or has not answered in time."""


def timeout() -> float:
    """How many seconds to wait for another process."""
    for name, unit in ((TIMEOUT_VARIABLE, 1), ("FLAGS_rpc_deadline", 1e-3)):
        if text := os.environ.get(name):
            if not text.replace(".", "", 1).isdigit() or not float(text):
                raise ValueError(f"the environment variable {name} must be a positive number, got {text!r}")
            return float(text) * unit
    return DEFAULT_TIMEOUT


def waited() -> str:
    """The end of a message about a peer that took too long."""
    return f"within {timeout():g} s (set {TIMEOUT_VARIABLE} to wait longer)"


def address(endpoint: str) -> tuple[str, int]:
    """The host and the port of "host:port"."""
    host, _, port = endpoint.strip().rpartition(":")
    if not host or not port.isdigit() or int(port) > 65535:
        raise ValueError(f"an endpoint must be host:port, got {endpoint!r}")
    return host.strip("[]"), int(port)


def listed(endpoints: str | None) -> list[str]:
    """The items of a list with commas."""
    return [item.strip() for item in (endpoints or "").split(",") if item.strip()]


def free_ports(host: str, count: int) -> list[int]:
    """Ports of this host that nothing listens on now."""
    probes = [socket.create_server((host, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Job(NamedTuple):
    """The ranks that train together. They meet at `master`, which rank 0 serves unless torchrun does."""

    rank: int = 0
    size: int = 1
    endpoints: tuple[str, ...] = ()
    master: str = ""

    @classmethod
    def of(cls, rank: int, endpoints: list[str]) -> Job:
        """The job with these endpoints."""
        if not 0 <= rank < len(endpoints):
            raise ValueError(f"the trainer id must lie in [0, {len(endpoints)}) for {endpoints}, got {rank}")
        return cls(rank, len(endpoints), tuple(endpoints), endpoints[0])


def under_torchrun() -> bool:
    """Whether torchrun's variables describe this process, and no launcher of Paddle's has been there since."""
    described = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))
    return described and os.environ.get("PADDLE_TRAINER_ENDPOINTS") in (None, ",".join(_torchrun_job().endpoints))


def _torchrun_job() -> Job:
    host, size = os.environ["MASTER_ADDR"], int(os.environ["WORLD_SIZE"])
    # torchrun gives ranks no endpoints, but scripts count them. Nothing listens on these.
    names = tuple(f"rank{rank}:0" for rank in range(size))
    return Job(int(os.environ["RANK"]), size, names, f"{host}:{os.environ['MASTER_PORT']}")


def from_environment() -> Job:
    """The job that this process was launched in, or one of a single process."""
    if under_torchrun():
        return _torchrun_job()
    rank, endpoints = int(os.environ.get("PADDLE_TRAINER_ID", "0")), listed(os.environ.get("PADDLE_TRAINER_ENDPOINTS"))
    return Job.of(rank, endpoints) if endpoints else Job(rank, int(os.environ.get("PADDLE_TRAINERS_NUM", "1")))


def adopt_torchrun() -> None:
    """Under torchrun, set the variables that legacy scripts read for themselves."""
    if under_torchrun():
        job = _torchrun_job()
        legacy = {
            "PADDLE_TRAINER_ID": str(job.rank),
            "PADDLE_TRAINERS_NUM": str(job.size),
            "PADDLE_TRAINER_ENDPOINTS": ",".join(job.endpoints),
            "PADDLE_CURRENT_ENDPOINT": job.endpoints[job.rank],
            "FLAGS_selected_gpus": os.environ.get("LOCAL_RANK", "0"),
        }
        os.environ.update({name: value for name, value in legacy.items() if name not in os.environ})
