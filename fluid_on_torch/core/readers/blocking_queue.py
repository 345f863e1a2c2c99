"""The bounded queue between a reader and the training loop, and the thread that fills it."""

from __future__ import annotations

import atexit
import collections
import contextlib
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fluid_on_torch.core.errors import EnforceNotMet

END: Any = object()
"""What `BlockingQueue.pop` returns once the queue is closed and empty."""

_PATIENCE_SECONDS = 30.0
_PATIENCE_ON_LEAVING_SECONDS = 3.0
_PATIENCE_AT_CTRL_C_SECONDS = 0.5
_PATIENCE_AT_EXIT_SECONDS = 2.0
_POLL_SECONDS = 0.5


class BlockingQueue:
    """First in, first out, holding at most `capacity` items; 0 sets no limit."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: collections.deque[Any] = collections.deque()
        self._changed = threading.Condition()
        self._closed = False
        self._failure: BaseException | None = None

    def push(self, item: Any) -> bool:
        """Add an item, waiting for room. False means that the queue is closed and the item was dropped."""
        with self._changed:
            while 0 < self._capacity <= len(self._items) and not self._closed:
                self._changed.wait()
            if self._closed:
                return False
            self._items.append(item)
            self._changed.notify_all()
            return True

    def pop(self) -> Any:
        """The next item, waiting for it. After the last comes the producer's failure, if any, or else `END`."""
        with self._changed:
            while not self._items and not self._closed:
                if threading.active_count() == 1:
                    raise EnforceNotMet("the reader's queue is empty and no thread is left to fill it: call start()")
                check_not_cancelled()
                self._changed.wait(_POLL_SECONDS)
            if self._items:
                self._changed.notify_all()
                return self._items.popleft()
            if self._failure is not None:
                raise self._failure
            return END

    def close(self) -> None:
        """Take no more items. Those already in the queue can still be read."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def kill(self, failure: BaseException | None = None) -> None:
        """Close the queue, and raise `failure` in whoever reads past its last item."""
        with self._changed:
            self._failure = failure or EnforceNotMet("the reader's queue was killed")
            self.close()

    def reset(self) -> None:
        """Empty the queue and open it again."""
        with self._changed:
            self._items.clear()
            self._closed, self._failure = False, None
            self._changed.notify_all()

    def size(self) -> int:
        """How many items are waiting."""
        return len(self._items)

    def capacity(self) -> int:
        """How many items fit."""
        return self._capacity


class _Cancelled(BaseException):
    """Unwinds a producer that is waiting for something which nobody wants any more."""


class Producer(threading.Thread):
    """A started thread that pushes the items of `source()` into `queue`, then closes it or hands on its failure."""

    def __init__(self, source: Callable[[], Iterable[Any]], queue: BlockingQueue) -> None:
        super().__init__(name="reader", daemon=True)
        self._source, self._queue = source, queue
        self.cancelled = False
        self.start()

    def run(self) -> None:
        try:
            for item in self._source():
                with self._queue._changed:  # A cancelled producer must not touch a queue that was since reset.
                    if self.cancelled or not self._queue.push(item):
                        break
            self._unless_cancelled(self._queue.close)
        except BaseException as failure:
            self._unless_cancelled(self._queue.kill, failure)
        finally:
            del self._source

    def _unless_cancelled(self, action: Callable[..., None], *arguments: Any) -> None:
        with self._queue._changed:
            if not self.cancelled:
                action(*arguments)

    def cancel(self) -> None:
        """Close the queue and ask the thread to end, without waiting for it."""
        with self._queue._changed:
            self._unless_cancelled(self._queue.close)
            self.cancelled = True

    def stop(self) -> None:
        """End the thread, so that its reader can run again. One that is stuck in the user's code is left behind."""
        stop_all([self])


def _patience() -> float:
    """How long to wait for a thread, by what is unwinding this one. Ctrl-C in a loop's body closes its generator."""
    error = leaving = sys.exc_info()[1]
    while error is not None:
        if isinstance(error, (KeyboardInterrupt, SystemExit)):
            return _PATIENCE_AT_CTRL_C_SECONDS
        error = error.__context__
    return _PATIENCE_ON_LEAVING_SECONDS if isinstance(leaving, GeneratorExit) else _PATIENCE_SECONDS


def stop_all(producers: Sequence[Producer]) -> None:
    """`Producer.stop` for several threads at once."""
    for producer in producers:
        producer.cancel()
    others = [producer for producer in producers if producer is not threading.current_thread() and not _exiting]
    deadline = time.monotonic() + (patience := _patience())
    for producer in others:
        producer.join(max(0.0, deadline - time.monotonic()))
    if patience > _PATIENCE_AT_CTRL_C_SECONDS and any(producer.is_alive() for producer in others):
        warnings.warn(f"a reader has not returned for {patience:.0f} s; going on without it", stacklevel=3)


def check_not_cancelled() -> None:
    """Call this while waiting: in a producer that was cancelled it raises, which unwinds the readers in between."""
    thread = threading.current_thread()
    if isinstance(thread, Producer) and thread.cancelled:
        raise _Cancelled


class Prefetcher:
    """An iterator over `source()`, which runs in a thread, up to `capacity` items ahead, until closed or dropped."""

    def __init__(self, source: Callable[[], Iterable[Any]], capacity: int) -> None:
        self.queue = BlockingQueue(capacity)
        self._producer = Producer(source, self.queue)
        weakref.finalize(self, self._producer.cancel)

    def __iter__(self) -> Prefetcher:
        return self

    def __next__(self) -> Any:
        if (item := self.queue.pop()) is END:
            raise StopIteration
        return item

    def close(self) -> None:
        """End the thread."""
        self._producer.stop()


_exiting = False


@atexit.register
def _stop_producers() -> None:
    """A daemon thread that is inside torch when the interpreter goes down aborts the process, so end them first."""
    global _exiting
    _exiting = True
    producers = [thread for thread in threading.enumerate() if isinstance(thread, Producer)]
    for producer in producers:
        producer.cancel()
    deadline = time.monotonic() + _PATIENCE_AT_EXIT_SECONDS
    with contextlib.suppress(KeyboardInterrupt):
        for producer in producers:
            producer.join(max(0.0, deadline - time.monotonic()))
