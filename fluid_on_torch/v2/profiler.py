"""`paddle.profiler`, measured with torch.profiler. Its traces and tables name torch's kernels."""

from __future__ import annotations

import collections
import contextlib
import enum
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from fluid_on_torch.framework.checks import check_choice

__all__ = [
    "Profiler", "ProfilerState", "ProfilerTarget", "RecordEvent", "SortedKeys", "TracerEventType",
    "export_chrome_tracing", "make_scheduler",
]  # fmt: skip

_PER_MICROSECOND = {"s": 1e-6, "ms": 1e-3, "us": 1, "ns": 1e3}


class ProfilerState(enum.Enum):
    """What the profiler does in one step. The last of a run of recorded steps hands the trace over."""

    CLOSED, READY, RECORD, RECORD_AND_RETURN = range(4)


class ProfilerTarget(enum.Enum):
    """Where to measure."""

    CPU, GPU = range(2)


class SortedKeys(enum.Enum):
    """The column by which a summary is ordered."""

    CPUTotal, CPUAvg, CPUMax, CPUMin, GPUTotal, GPUAvg, GPUMax, GPUMin = range(8)


class TracerEventType(enum.Enum):
    """Labels for a RecordEvent. All kinds are recorded alike."""

    Operator, Dataloader, ProfileStep, UserDefined, Forward, Backward, Optimization, Communication = range(8)
    PythonOp, PythonUserDefined = 8, 9


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerState]:
    """After `skip_first` steps, `repeat` cycles (0 for no end) of so many closed, ready and recorded steps."""
    if record < 1 or min(closed, ready, repeat, skip_first) < 0:
        raise AssertionError("make_scheduler: record must be positive, and no count negative")
    cycle = [state for state, count in zip(ProfilerState, (closed, ready, record - 1, 1)) for _ in range(count)]

    def state_at(step: int) -> ProfilerState:
        cycles, place = divmod(step - skip_first, len(cycle))
        return ProfilerState.CLOSED if cycles < 0 or 0 < repeat <= cycles else cycle[place]

    return state_at


def export_chrome_tracing(dir_name: str, worker_name: str | None = None) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes each trace to a new file in a folder."""

    def write(profiler: Profiler) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'pid_{os.getpid()}'}_time_{time.time_ns()}.paddle_trace.json"
        profiler.export(os.path.join(dir_name, name))

    return write


class RecordEvent(contextlib.ContextDecorator):
    """A named span in the trace: a block, a decorated function, or from `begin` to `end`."""

    def __init__(self, name: str, event_type: Any = None) -> None:
        self.name, self._open = name, list[Any]()

    def begin(self) -> None:
        self._open.append(torch.profiler.record_function(self.name).__enter__())

    def end(self) -> None:
        if self._open:
            self._open.pop().__exit__(None, None, None)

    def __enter__(self) -> RecordEvent:
        self.begin()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.end()


class Profiler:
    """Records the steps that a schedule chooses. Call `step` after each.

    Args:
        scheduler: A function from a step to its ProfilerState, or the range (start, end). By default all are recorded.
        on_trace_ready: Gets the profiler after each run of recorded steps. By default it writes to `profiler_log`.
        timer_only: Records nothing, and only times the steps for `step_info`.
    """

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Any = None,
        on_trace_ready: Callable[[Profiler], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
    ) -> None:
        if isinstance(scheduler, (list, tuple)):
            first = max(scheduler[0], 0)
            scheduler = make_scheduler(closed=first, ready=0, record=scheduler[1] - first, repeat=1)
        self.targets, self.scheduler = set(targets or ProfilerTarget), scheduler or (lambda _: ProfilerState.RECORD)
        self.on_trace_ready, self.timer_only = on_trace_ready or export_chrome_tracing("profiler_log"), timer_only
        self._options: dict[str, Any] = {"record_shapes": record_shapes, "profile_memory": profile_memory}
        self.step_num, self.current_state = 0, ProfilerState.CLOSED
        self._running: Any = None
        self._finished: Any = None
        self._trace: bytes | None = None
        self._since, self._timed, self._samples = time.perf_counter(), 0, 0

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.stop()

    def _enter_step(self) -> None:
        self.current_state = ProfilerState.CLOSED if self.timer_only else self.scheduler(self.step_num)
        if self.current_state in (ProfilerState.CLOSED, ProfilerState.READY):
            self.stop()
        elif self._running is None:
            kinds, with_gpu = torch.profiler.ProfilerActivity, ProfilerTarget.GPU in self.targets
            activities = [kinds.CPU, *[kinds.CUDA] * (with_gpu and torch.cuda.is_available())]
            self._running = torch.profiler.profile(activities=activities, **self._options)
            self._running.start()

    def start(self) -> None:
        """Begin the first step."""
        self._since = time.perf_counter()
        self._enter_step()

    def stop(self) -> None:
        """End the recording, if there is one, and hand it over."""
        if self._running is not None:
            self._running.stop()
            self._finished, self._running, self._trace = self._running, None, None
            self.on_trace_ready(self)

    def step(self, num_samples: int | None = None) -> None:
        """End one step, of so many samples, and begin the next."""
        self.step_num, self._timed, self._samples = (
            self.step_num + 1,
            self._timed + 1,
            self._samples + (num_samples or 0),
        )
        if self.current_state is ProfilerState.RECORD_AND_RETURN:
            self.stop()
        self._enter_step()

    def step_info(self, unit: str | None = None) -> str:
        """The mean time of a step, and the pace, since the last call."""
        elapsed, steps, samples = time.perf_counter() - self._since, self._timed, self._samples
        self._since, self._timed, self._samples = time.perf_counter(), 0, 0
        pace = f"{samples / elapsed:.3f} {unit or 'samples'}/s" if samples else f"{steps / elapsed:.3f} steps/s"
        return f" batch_cost: {elapsed / steps:.5f} s ips: {pace}" if steps else ""

    def export(self, path: str = "", format: str = "json") -> None:
        """Write the last recording as a trace that chrome://tracing and Perfetto open."""
        check_choice("Profiler.export", "format", format, ("json",))
        if self._trace is not None:  # torch writes each trace only once.
            Path(path).write_bytes(self._trace)
        elif self._finished is not None:
            self._finished.export_chrome_trace(os.fspath(path))
            self._trace = Path(path).read_bytes()

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
    ) -> None:
        """Print the last recording by kernel and span. Without `op_detail`, kernels inside others are left out."""
        check_choice("Profiler.summary", "time_unit", time_unit, _PER_MICROSECOND)
        times = collections.defaultdict(list)
        for event in self._finished.events() if self._finished else ():
            if op_detail or event.cpu_parent is None or not event.cpu_parent.name.startswith("aten::"):
                elapsed = event.device_time_total if sorted_by.name.startswith("GPU") else event.cpu_time_total
                times[event.name + f" (thread {event.thread})" * thread_sep].append(
                    elapsed * _PER_MICROSECOND[time_unit]
                )
        rows = [(name, len(x), sum(x), sum(x) / len(x), max(x), min(x)) for name, x in times.items()]
        print(f"{f'Name (times in {time_unit})':48}", *(f"{x:>11}" for x in ("Calls", "Total", "Avg", "Max", "Min")))
        for name, *figures in sorted(rows, key=lambda row: row[2 + sorted_by.value % 4], reverse=True):
            print(f"{name:48.48}", *(f"{figure:11.5g}" for figure in figures))
