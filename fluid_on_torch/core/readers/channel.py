"""The link between a Python reader and the `read` ops, or the loop, that it feeds."""

from __future__ import annotations

import contextlib
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator

from fluid_on_torch.core import turns
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.core.readers.blocking_queue import END, BlockingQueue, Producer
from fluid_on_torch.core.tensors import LoDTensor

Batch = list[LoDTensor]


class ReaderError(EnforceNotMet):
    """A reader raised an exception, which is this one's `__cause__`."""


@contextlib.contextmanager
def _restating_failures() -> Iterator[None]:
    """Paddle raises EnforceNotMet in the training loop, whatever the reader raised, and scripts catch that."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ReaderError(f"the reader raised {traceback.format_exception_only(error)[0].strip()}") from error


class Channel:
    """A queue of batches, filled between `start` and `reset` by a thread that runs `source`, or else by hand."""

    def __init__(self, capacity: int) -> None:
        if not capacity or capacity < 1:
            raise ValueError(f"capacity, the number of batches to read ahead, must be at least 1, got {capacity!r}")
        self.queue = BlockingQueue(int(capacity))
        self.source: Callable[[], Iterable[Batch]] | None = None
        self.thread: Producer | None = None

    def start(self) -> None:
        """Begin a pass, abandoning any that is under way."""
        if (source := self.source) is None:
            raise AssertionError("the reader has no data yet: give it a generator before starting it")
        if self.thread is not None:
            self.reset()

        def batches() -> Iterator[Batch]:
            with _restating_failures():
                yield from source()

        self.thread = Producer(batches, self.queue)
        self._cancel_when_dropped = weakref.finalize(self, self.thread.cancel)

    def reset(self) -> None:
        """End the pass and drop what was read ahead."""
        thread, self.thread = self.thread, None
        if thread is not None:
            self._cancel_when_dropped.detach()
            thread.stop()
        self.queue.reset()

    def read(self) -> Batch | None:
        """The next batch, or None at the end of the pass."""
        if self.source is not None and self.thread is None and not self.queue.size():
            raise EnforceNotMet("the program reads from a reader that is not running: call its start() for each pass")
        if self.queue.size():
            batch = self.queue.pop()
        else:
            with turns.given_up():
                batch = self.queue.pop()
        return None if batch is END else batch
