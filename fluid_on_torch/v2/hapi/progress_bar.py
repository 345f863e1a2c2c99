"""The line that shows how far an epoch has got."""

from __future__ import annotations

import datetime
import sys
import time
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

__all__ = ["ProgressBar"]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    if np.size(value) != 1 or np.asarray(value).dtype.kind != "f":
        return str(value)
    number = np.asarray(value).item()
    return f"{number:.4f}" if abs(number) > 1e-3 else f"{number:.4e}"


class ProgressBar:
    """Shows a count out of `num`, some values and the pace. `verbose` 1 redraws a bar, and 2 or 3 adds a line."""

    def __init__(
        self,
        num: int | None = None,
        width: int = 30,
        verbose: int = 1,
        start: bool = True,
        file: IO[str] | None = None,
        name: str = "step",
    ) -> None:
        if isinstance(num, int) and num <= 0:
            raise TypeError(f"ProgressBar: num must be None or positive, got {num}")
        self._num, self._width, self._verbose, self.file, self.name = num, width, verbose, file, name
        self._drawn = 0
        self.start()

    def start(self) -> None:
        """Measure the pace from now."""
        self._start = time.perf_counter()

    def update(self, current_num: int, values: Iterable[tuple[str, Any]] = ()) -> None:
        """Show the count, and (name, value) pairs."""
        total, pace = self._num, (time.perf_counter() - self._start) / max(current_num, 1)
        head = f"{self.name} {current_num:{len(str(total))}}/{total}" if total else f"{self.name} {current_num:3}"
        parts = [f"{key}: {_shown(value)}" for key, value in values]
        is_running = self._verbose == 1 and total is not None and current_num < total
        if self._verbose == 1 and total:
            filled = "=" * (self._width * current_num // total)
            head += f" [{filled[:-1] + '>' if filled and is_running else filled:.<{self._width}}]"
            parts += [f"ETA: {datetime.timedelta(seconds=round(pace * (total - current_num)))}"] * is_running
        scale, unit = (1, "s") if pace >= 1 else (1e3, "ms") if pace >= 1e-3 else (1e6, "us")
        line = " - ".join([head, *parts, f"{pace * scale:.0f}{unit}/{self.name}"])
        if self._verbose:
            padded = line.ljust(self._drawn)
            print(
                "\r" * bool(self._drawn) + padded,
                end="" if is_running else "\n",
                file=self.file or sys.stdout,
                flush=True,
            )
        self._drawn = len(line) * is_running
