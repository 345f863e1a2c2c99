"""`paddle.utils.profiler`: `fluid.profiler` over a range of batches."""

from __future__ import annotations

import sys
from typing import Any

from fluid_on_torch.runtime.profiler import reset_profiler, start_profiler, stop_profiler

__all__ = ["Profiler", "ProfilerOptions", "get_profiler"]

_DEFAULTS: dict[str, Any] = {
    "state": "All",
    "sorted_key": "default",
    "tracer_level": "Default",
    "batch_range": (0, sys.maxsize),
    "profile_path": None,
}


class ProfilerOptions:
    """The arguments of `start_profiler` and `stop_profiler`, and the "batch_range" [first, end)."""

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self.options = _DEFAULTS | {key: value for key, value in (options or {}).items() if value is not None}

    def with_state(self, state: str) -> ProfilerOptions:
        """These options, now for "CPU", "GPU" or "All"."""
        self.options["state"] = state
        return self

    def __getitem__(self, name: str) -> Any:
        if name not in self.options:
            raise ValueError(f"the profiler has no option {name!r}")
        return None if self.options[name] == "none" else self.options[name]


class Profiler:
    """A block that is profiled from one call of `record_step` to another."""

    def __init__(self, enabled: bool = True, options: ProfilerOptions | None = None) -> None:
        self.enabled, self.profiler_options, self.batch_id = enabled, options or ProfilerOptions(), 0

    def __enter__(self) -> Profiler:
        _entered.append(self)
        self._follow_range()
        return self

    def __exit__(self, *failure: Any) -> None:
        _entered.remove(self)
        self.stop()

    def _follow_range(self) -> None:
        first, end = self.profiler_options["batch_range"]
        if self.batch_id == first:
            self.reset()
            self.start()
        elif self.batch_id == end:
            self.stop()

    def start(self) -> None:
        if self.enabled:
            start_profiler(self.profiler_options["state"], self.profiler_options["tracer_level"])

    def stop(self) -> None:
        if self.enabled:
            stop_profiler(self.profiler_options["sorted_key"], self.profiler_options["profile_path"])

    def reset(self) -> None:
        if self.enabled:
            reset_profiler()

    def record_step(self, change_profiler_status: bool = True) -> None:
        """Count a batch, and start or stop at the ends of the range."""
        self.batch_id += 1
        if change_profiler_status:
            self._follow_range()


_entered = [Profiler()]


def get_profiler() -> Profiler:
    """The profiler of the innermost block, or a default one."""
    return _entered[-1]
