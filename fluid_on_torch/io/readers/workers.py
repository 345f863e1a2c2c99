"""A forked process that sends items back, reports its failures, and never outlives its parent.

Readers are closures, which don't pickle, so the process is forked, on macOS too. Windows can't.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import os
import pickle
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

from fluid_on_torch.core.errors import require_posix
from fluid_on_torch.core.places import CPUPlace
from fluid_on_torch.core.readers.blocking_queue import check_not_cancelled
from fluid_on_torch.framework import mode

_ITEM, _END, _FAILURE = range(3)
_POLL_SECONDS = 0.2
_EXIT_SECONDS = 2.0


class WorkerError(ValueError):
    """A reader failed or died in another process. A ValueError, as Paddle's `multiprocess_reader` raises."""


class Worker:
    """An iterator over `produce(tasks)`, which runs in a child process, at most `capacity` items ahead.

    `tasks` yields whatever the parent passes to `submit`.
    """

    def __init__(self, produce: Callable[[Iterator[Any]], Iterable[Any]], capacity: int) -> None:
        require_posix("a reader in another process", "use num_workers=0, use_multiprocess=False or xmap_readers")
        context = multiprocessing.get_context("fork")
        self._connection, far_end = context.Pipe()
        # Not a daemon, since a daemon may not start processes of its own, and readers do.
        self._process = context.Process(target=_serve, args=(produce, far_end, capacity, os.getpid()))
        self._process.start()
        far_end.close()
        # This also runs on collection, and at exit before multiprocessing would wait for the child.
        self.stop = multiprocessing.util.Finalize(self, _end_process, (self._process,), exitpriority=10)

    def submit(self, task: Any) -> None:
        """Send the child a task. If the child has died, the next read says so."""
        with contextlib.suppress(OSError):
            self._connection.send(task)

    def __iter__(self) -> Worker:
        return self

    def __next__(self) -> Any:
        try:
            # The child's own children may hold the pipe open, so its death need not show as the end of the pipe.
            while not self._connection.poll(_POLL_SECONDS):
                check_not_cancelled()
                if not self._process.is_alive() and not self._connection.poll():
                    self._report_death()
            kind, payload = self._connection.recv()
        except (EOFError, OSError):
            self._report_death()
        if kind == _ITEM:
            return payload
        self._process.join(_EXIT_SECONDS)
        self.stop()
        if kind == _FAILURE:
            raise WorkerError(f"the reader in process {self._process.pid} failed:\n{payload}")
        raise StopIteration

    def _report_death(self) -> NoReturn:
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode or 0
        self.stop()
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        raise WorkerError(f"the reader process {self._process.pid} {how} before it finished.{hint}") from None


def _end_process(process: BaseProcess) -> None:
    process.terminate()
    process.join(_EXIT_SECONDS)
    if process.is_alive():
        process.kill()
        process.join()


def _serve(produce: Callable[[Iterator[Any]], Iterable[Any]], pipe: Connection, capacity: int, parent: int) -> None:
    """The child's life. Items are pickled as they come, since a reader may reuse its buffers."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the parent's to report.
    signal.signal(signal.SIGTERM, _exit_now)
    mode.switch(mode.eager, CPUPlace())  # A forked process can't use its parent's GPU.
    outbox: queue.Queue[bytes | None] = queue.Queue(capacity)
    sender = threading.Thread(target=_send_all, args=(outbox, pipe), daemon=True)
    sender.start()
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    try:
        for item in produce(iter(pipe.recv, None)):
            outbox.put(pickle.dumps((_ITEM, item), pickle.HIGHEST_PROTOCOL))
        outbox.put(pickle.dumps((_END, None)))
    except BaseException:
        outbox.put(pickle.dumps((_FAILURE, traceback.format_exc().rstrip())))
    outbox.put(None)
    sender.join()


def _send_all(outbox: queue.Queue[bytes | None], pipe: Connection) -> None:
    try:
        for message in iter(outbox.get, None):
            pipe.send_bytes(message)
    except OSError:
        _exit_now()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    _exit_now()


def _exit_now(*_: object) -> NoReturn:
    for child in multiprocessing.active_children():
        child.terminate()
    os._exit(1)
