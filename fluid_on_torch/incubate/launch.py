"""`python -m paddle.distributed.launch` and `launch_ps`, and `spawn`: start this host's processes and watch them."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fluid_on_torch.core import lifeline
from fluid_on_torch.core.comm.env import address, free_ports, listed
from fluid_on_torch.core.errors import require_posix

FIRST_PORT = 6170
_GRACE = 5.0
_TAIL = 20
_LOOPBACK = "127.0.0.1"


class Member(NamedTuple):
    """A process to start."""

    name: str
    log: str
    environment: dict[str, str]
    serves: bool = False


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m paddle.distributed.{program}", allow_abbrev=False)
    add = parser.add_argument
    add("--cluster_node_ips", "--ips", default=_LOOPBACK, help="the addresses of all hosts, with commas")
    add("--node_ip", "--host", help="this host's, if there are several")
    add(
        "--started_port",
        "--start_port",
        type=int,
        help=f"the first port (default: free ones, or {FIRST_PORT} on many hosts)",
    )
    add("--selected_gpus", "--gpus", "--devices", help="start a rank on each of these GPUs (default: on all)")
    add("--nproc_per_node", type=int, help="how many ranks to start on this host")
    count = 2 if program == "launch_ps" else None
    add("--server_num", type=int, default=count, help="how many parameter servers to start")
    add("--worker_num", type=int, default=count, help="how many of their workers to start")
    add("--servers", "--endpoints", help="the servers' endpoints, on all hosts")
    add("--workers", help="the workers' endpoints, on all hosts")
    add("--log_dir", default="logs" if count else None, help="write each process's output to a file there")
    add("--print_config", "--log_level", dest="hint", help="no effect")
    add("training_script")
    add("training_script_args", nargs=argparse.REMAINDER)
    return parser


def _ports(options: argparse.Namespace, hosts: list[str], count: int) -> list[int]:
    if options.started_port is None and len(hosts) == 1:
        return free_ports(hosts[0], count)
    return [(options.started_port or FIRST_PORT) + index for index in range(count)]


def _rank_environment(rank: int, endpoints: Sequence[str], gpu: str | None = None) -> dict[str, str]:
    return {
        "TRAINING_ROLE": "TRAINER",
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(len(endpoints)),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    } | ({} if gpu is None else {"FLAGS_selected_gpus": gpu})


def _gpus(selected: str | None) -> list[str]:
    """The GPUs to use, numbered among the visible ones."""
    visible = listed(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if selected is None:
        import torch  # Only here, since it is slow to import.

        return [str(index) for index in range(torch.cuda.device_count())]
    if hidden := [gpu for gpu in listed(selected) if visible and gpu not in visible]:
        raise ValueError(f"the GPU {hidden[0]} is not in CUDA_VISIBLE_DEVICES={','.join(visible)}")
    return [str(visible.index(gpu)) if visible else gpu for gpu in listed(selected)]


def _ranks(options: argparse.Namespace, hosts: list[str], own: str) -> list[Member]:
    if options.nproc_per_node is not None and options.selected_gpus is None:
        gpus = [str(index) for index in range(options.nproc_per_node)]
    else:
        gpus = _gpus(options.selected_gpus) or ["0"]
    if not gpus or options.nproc_per_node not in (None, len(gpus)):
        raise ValueError(f"--nproc_per_node must be positive and match the GPUs, got {options.nproc_per_node}")
    ports = _ports(options, hosts, len(gpus))
    endpoints, first = [f"{host}:{port}" for host in hosts for port in ports], hosts.index(own) * len(gpus)
    return [
        Member(f"rank {first + index}", f"workerlog.{index}", _rank_environment(first + index, endpoints, gpu))
        for index, gpu in enumerate(gpus)
    ]


def _servers_and_workers(options: argparse.Namespace, hosts: list[str], own: str) -> list[Member]:
    counts = options.server_num or 0, options.worker_num or 0
    ports = _ports(options, hosts, sum(counts))
    servers = listed(options.servers) or [f"{host}:{port}" for host in hosts for port in ports[: counts[0]]]
    workers = listed(options.workers) or [f"{host}:{port}" for host in hosts for port in ports[counts[0] :]]
    if not servers or not workers:
        raise ValueError("a parameter-server job needs both servers and workers: give --server_num and --worker_num")
    common, members = {"PADDLE_PSERVERS_IP_PORT_LIST": ",".join(servers)}, []
    for index, (host, port) in enumerate(map(address, servers)):
        role = {"TRAINING_ROLE": "PSERVER", "POD_IP": host, "PADDLE_PORT": str(port)}
        environment = _rank_environment(0, workers) | common | role | {"PADDLE_CURRENT_ENDPOINT": servers[index]}
        members += [Member(f"server {index}", f"serverlog.{index}", environment, True)] * (host == own)
    for index, (host, _) in enumerate(map(address, workers)):
        environment = _rank_environment(index, workers) | common
        members += [Member(f"worker {index}", f"workerlog.{index}", environment)] * (host == own)
    if not members:
        raise ValueError(f"no server or worker is on {own}: give this host's address with --node_ip")
    return members


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Ask each process and its children to end, and then make them."""
    deadline = time.monotonic() + _GRACE
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, ending)
        while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
            time.sleep(0.05)


def _report(member: Member, status: int, log: Path | None) -> None:
    ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    print(f"launch: {member.name} {ending}; stopping the others", file=sys.stderr)
    if log is not None:
        tail = log.read_text(errors="replace").splitlines()[-_TAIL:]
        print(f"launch: the end of {log}:", *tail, sep="\n  ", file=sys.stderr)


def run(members: Sequence[Member], command: Sequence[str], log_dir: str | None, alone: bool = True) -> int:
    """Run until the workers have ended or any process fails, and return the exit status.

    If this host is not `alone`, its servers are waited for too, since other hosts' workers may still need them.
    """
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // len(members)))}
    logs = [Path(log_dir, member.log) if log_dir else None for member in members]
    require_posix("the launcher", "start the ranks with torchrun")
    shown = next((log for member, log in zip(members, logs) if not member.serves), None)
    processes: list[subprocess.Popen[bytes]] = []
    with contextlib.ExitStack() as stack:
        for ending in (signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, ending, signal.signal(ending, lambda number, _: sys.exit(128 + number)))
        ties = stack.enter_context(contextlib.ExitStack())  # They outlast `_stop`.
        stack.callback(_stop, processes)
        for member, log in zip(members, logs):
            if log:
                log.parent.mkdir(parents=True, exist_ok=True)
            output = stack.enter_context(log.open("wb")) if log else None
            environment = threads | os.environ | member.environment
            processes.append(ties.enter_context(lifeline.tied(command, env=environment, stdout=output, stderr=output)))
        echo = shown and stack.enter_context(shown.open(errors="replace"))
        while True:
            statuses = [process.poll() for process in processes]
            print(echo.read() if echo else "", end="", flush=True)
            # A process that was killed comes first, since the others fail because of it.
            if failed := sorted((status, index) for index, status in enumerate(statuses) if status):
                status, index = failed[0]
                _report(members[index], status, logs[index])
                return status if status > 0 else 128 - status
            if all(status == 0 or (member.serves and alone) for member, status in zip(members, statuses)):
                return 0
            time.sleep(0.05)


def _launch(program: str) -> int:
    parser = _parser(program)
    options = parser.parse_args()
    hosts = listed(options.cluster_node_ips)
    own = options.node_ip or os.environ.get("POD_IP") if len(hosts) > 1 or options.node_ip else hosts[0]
    has_servers = any((options.server_num, options.worker_num, options.servers, options.workers))
    hosts = [own] if own and has_servers and hosts == [_LOOPBACK] else hosts
    try:
        if own not in hosts:
            raise ValueError(f"--node_ip must be one of {', '.join(hosts)}, got {own}")
        members = (_servers_and_workers if has_servers else _ranks)(options, hosts, own)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    alone = sum(not member.serves for member in members) == int(members[0].environment["PADDLE_TRAINERS_NUM"])
    try:
        return run(
            members,
            [sys.executable, "-u", options.training_script, *options.training_script_args],
            options.log_dir,
            alone,
        )
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def main() -> int:
    """`paddle.distributed.launch`."""
    return _launch("launch")


def main_with_servers() -> int:
    """`paddle.distributed.launch_ps`: by default two servers and two workers."""
    return _launch("launch_ps")


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE)
        os._exit(1)


def _enter(environment: dict[str, str], function: Callable[..., Any], arguments: Sequence[Any]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(environment)
    function(*arguments)


def spawn(
    func: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: Any,
) -> None:
    """Call `func(*args)` in `nprocs` new ranks of this host (by default, one per GPU), and wait for them."""
    selected = options.pop("gpus", None) or options.pop("selected_gpus", None)
    if unknown := [*(options.keys() - {"backend"}), *([] if join else ["join=False"])]:
        raise NotImplementedError(f"spawn: {', '.join(unknown)} is not implemented; use paddle.distributed.launch")
    gpus = (_gpus(selected) or ["0"]) if selected or nprocs < 0 else [str(index) for index in range(nprocs)]
    endpoints, context = (
        [f"{_LOOPBACK}:{port}" for port in free_ports(_LOOPBACK, len(gpus))],
        multiprocessing.get_context("spawn"),
    )
    ranks = [
        context.Process(target=_enter, args=(_rank_environment(rank, endpoints, gpu), func, args), daemon=daemon)
        for rank, gpu in enumerate(gpus)
    ]
    with contextlib.ExitStack() as stack:
        for process in ranks:
            process.start()
            stack.callback(process.kill)
        while not all(process.exitcode == 0 for process in ranks):
            if failed := [(rank, process.exitcode) for rank, process in enumerate(ranks) if process.exitcode]:
                raise RuntimeError("spawn: rank {} ended with status {}, so the others were stopped".format(*failed[0]))
            time.sleep(0.05)
