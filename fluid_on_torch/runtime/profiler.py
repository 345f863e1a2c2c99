"""`fluid.profiler`: time by fluid op, measured with torch.profiler."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

from fluid_on_torch.framework import Operator
from fluid_on_torch.runtime.lowering import observers

__all__ = ["cuda_profiler", "profiler", "reset_profiler", "start_profiler", "stop_profiler"]

_PREFIX = "fluid::"
_COLUMNS: dict[str, Any] = {"calls": len, "total": sum, "min": min, "max": max, "ave": lambda x: sum(x) / len(x)}


class _Session(observers.Observer):
    """Marks the span of every op in a torch profile."""

    def __init__(self, with_gpu: bool) -> None:
        self.with_gpu = with_gpu
        kinds = torch.profiler.ProfilerActivity
        self.profile = torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * with_gpu])
        self.open: list[Any] = []
        self.profile.start()
        observers.active.append(self)

    def before(self, op: Operator) -> None:
        self.open.append(torch.profiler.record_function(_PREFIX + op.type).__enter__())

    def after(self, op: Operator, outputs: dict[str, Any]) -> None:
        if self.open:
            self.open.pop().__exit__(None, None, None)

    def stop(self) -> None:
        observers.active.remove(self)
        self.profile.stop()

    def milliseconds(self) -> dict[str, list[float]]:
        times = defaultdict(list)
        for event in self.profile.events():
            if event.name.startswith(_PREFIX):
                times[event.name.removeprefix(_PREFIX)].append(max(event.cpu_time_total, event.device_time_total) / 1e3)
        return times


_sessions: list[_Session] = []


def is_profiler_enabled() -> bool:
    return bool(_sessions)


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Begin to profile on "CPU", "GPU" or "All". The trace always has the torch calls inside each op."""
    if state not in ("CPU", "GPU", "All"):
        raise ValueError(f"the profiler's state must be 'CPU', 'GPU' or 'All', got {state!r}")
    if tracer_option not in ("Default", "OpDetail", "AllOpDetail"):
        raise ValueError(f"tracer_option must be 'Default', 'OpDetail' or 'AllOpDetail', got {tracer_option!r}")
    if not _sessions:
        _sessions.append(_Session(state != "CPU" and torch.cuda.is_available()))


def reset_profiler() -> None:
    """Forget what was measured so far."""
    if _sessions:
        _sessions[0].stop()
        _sessions[0] = _Session(_sessions[0].with_gpu)


def stop_profiler(sorted_key: str | None = None, profile_path: str = "/tmp/profile") -> None:
    """Print a table of the ops, and write a trace that chrome://tracing and Perfetto open."""
    if sorted_key not in (None, "default", *_COLUMNS):
        raise ValueError(f"sorted_key must be None or one of {', '.join(_COLUMNS)}, got {sorted_key!r}")
    if not _sessions:
        return
    session = _sessions.pop()
    session.stop()
    rows = list(session.milliseconds().items())
    if sorted_key in _COLUMNS:
        rows.sort(key=lambda row: -_COLUMNS[sorted_key](row[1]))
    print(f"{'Op (times in ms)':36}" + "".join(f"{title.capitalize():>12}" for title in _COLUMNS))
    for name, times in rows:
        print(f"{name:36}" + "".join(f"{column(times):12.5g}" for column in _COLUMNS.values()))
    if profile_path:
        session.profile.export_chrome_trace(str(profile_path))


@contextlib.contextmanager
def profiler(
    state: str, sorted_key: str | None = None, profile_path: str = "/tmp/profile", tracer_option: str = "Default"
) -> Iterator[None]:
    """Profile the block. Ops run one by one meanwhile, unfused, so the steps are slower than usual."""
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)


def cuda_profiler(output_file: str, output_mode: str | None = None, config: Any = None) -> Any:
    """Profile the block on the GPU. `output_file` gets a Chrome trace, since nvprof's formats are gone."""
    if output_mode not in (None, "kvp", "csv") or config:
        raise ValueError(
            f"cuda_profiler has no output_mode {output_mode!r} or nvprof config; use fluid.profiler.profiler"
        )
    return profiler("GPU", "total", output_file)
