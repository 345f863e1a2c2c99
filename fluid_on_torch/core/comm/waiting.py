"""Time-outs and Ctrl-C for torch.distributed's blocking calls, which hear no signals and may wait for ever."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_GLANCE = 0.2


class Overdue(RuntimeError):
    """A call did not return in time. A RuntimeError, as torch's own failures to reach a peer are."""


def at_most(seconds: float | None, call: Callable[..., _Result], *arguments: Any) -> _Result:
    """`call(*arguments)` in a thread, which is left behind at Ctrl-C or after `seconds`."""
    results: list[_Result] = []
    failures: list[BaseException] = []
    done = threading.Lock()

    def run() -> None:
        try:
            results.append(call(*arguments))
        except BaseException as failure:
            failures.append(failure)
        finally:
            done.release()

    done.acquire()
    threading.Thread(target=run, name="peer", daemon=True).start()
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while not done.acquire(timeout=_GLANCE):  # A signal that another thread received is noticed only between waits.
        if time.monotonic() > deadline:
            raise Overdue(f"no answer in {seconds:g} s")
    if failures:
        raise failures.pop()
    return results.pop()
