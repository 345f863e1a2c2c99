"""`fluid.multiprocess_utils`: tidying up after a script's own worker processes."""

from __future__ import annotations

import atexit
import contextlib
import functools
import queue
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any

multiprocess_queue_set: set[Any] = set()
"""Queues to empty at exit, so that the processes that fill them can end."""


@atexit.register
def _cleanup() -> None:
    for pending in multiprocess_queue_set:
        with contextlib.suppress(queue.Empty):
            while True:
                pending.get_nowait()


@functools.cache
def _once_by_exit(function: Callable[[], Any]) -> Callable[[], Any]:
    return atexit.register(functools.cache(function))


class CleanupFuncRegistrar:
    """Runs a function once before the process ends."""

    @staticmethod
    def register(function: Callable[[], Any], signals: Iterable[int] = ()) -> None:
        """Run it at exit. Each of `signals` runs it at once, and then ends the process."""
        if not callable(function):
            raise TypeError(f"CleanupFuncRegistrar.register: {function!r} is not callable")
        once = _once_by_exit(function)

        def handle(number: int, frame: Any) -> None:
            once()
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            sys.exit(number)

        for number in signals:
            signal.signal(number, handle)
