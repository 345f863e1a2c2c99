"""Loaders that are fed by a generator: `DataLoader.from_generator` and PyReader."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.places import Place
from fluid_on_torch.core.readers.blocking_queue import BlockingQueue
from fluid_on_torch.core.readers.channel import Batch, Channel
from fluid_on_torch.core.readers.collate import as_tensors, pack_samples
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework import Variable, in_dygraph_mode, mode
from fluid_on_torch.io.loaders.base import DataLoaderBase, as_eager, as_feeds, as_lists, as_places, next_step
from fluid_on_torch.io.readers.decorators import Reader, batch, map_readers
from fluid_on_torch.io.readers.workers import Worker
from fluid_on_torch.layers.io.readers import fields_of, read_into

_Loader = TypeVar("_Loader", bound="_GeneratorFed")
_keeps_order = True


def keep_data_loader_order(*setting: bool) -> bool | None:
    """Get or set Paddle's switch that lets places take batches out of turn. Here they never do."""
    global _keeps_order
    if not setting:
        return _keeps_order
    [_keeps_order] = setting
    return None


class _GeneratorFed(DataLoaderBase):
    """Takes a reader of samples, of lists of samples, or of batches."""

    iterable = True

    def __init__(self, capacity: Any) -> None:
        self._channel = Channel(capacity)
        self._places: list[Place] = []

    @property
    def queue(self) -> BlockingQueue:
        """The batches that were read ahead."""
        return self._channel.queue

    def set_sample_generator(
        self: _Loader, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> _Loader:
        """Read single samples, each with one value for each variable, and batch them."""
        if batch_size <= 0:
            raise AssertionError(f"set_sample_generator: batch_size must be at least 1, got {batch_size}")
        return self.set_sample_list_generator(batch(self._trimmed(reader), batch_size, drop_last), places)

    def set_sample_list_generator(self: _Loader, reader: Reader, places: Any = None) -> _Loader:
        """Read lists of samples, as `paddle.batch` gives them."""
        self._set_source(map_readers(self._collator(), reader), places)
        return self

    def set_batch_generator(self: _Loader, reader: Reader, places: Any = None) -> _Loader:
        """Read batches, each with one array or LoDTensor for each variable."""
        self._set_source(map_readers(as_tensors, reader), places)
        return self

    def _trimmed(self, reader: Reader) -> Reader:
        return reader

    def _collator(self) -> Any:
        """A function from samples to a batch. It must not refer to the loader, whose end stops the thread."""
        raise NotImplementedError

    def _set_source(self, source: Reader, places: Any) -> None:
        raise NotImplementedError

    def _reset(self) -> None:
        self._channel.reset()


class GeneratorLoader(_GeneratorFed):
    """Feeds a static graph: by iteration, or if not `iterable` through a `read` op, between `start` and `reset`."""

    def __init__(
        self,
        feed_list: Sequence[Any] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        drop_last: bool = True,
    ) -> None:
        super().__init__(capacity)
        feed_list = [feed_list] if isinstance(feed_list, Variable) else feed_list
        if not feed_list:
            raise ValueError("a loader for a static graph needs feed_list, the variables that it fills")
        self._feed_list, self._fields = feed_list, fields_of(feed_list)
        self.iterable, self._return_list, self._drop_last = iterable, return_list, drop_last
        if not iterable:
            read_into(feed_list, self._channel, use_double_buffer, drop_last)

    def _trimmed(self, reader: Reader) -> Reader:
        # Without sequences, Paddle lets a sample end in values that no variable takes.
        count = len(self._fields)
        has_sequences = any(field.lod_level for field in self._fields)
        return reader if has_sequences else map_readers(lambda sample: tuple(sample)[:count], reader)

    def _collator(self) -> Any:
        return functools.partial(pack_samples, fields=self._fields)

    def _set_source(self, source: Reader, places: Any) -> None:
        if self.iterable:
            if places is None:
                raise AssertionError("an iterable loader needs places, such as places=fluid.cpu_places()")
            self._places = as_places(places)
        self._channel.source = source

    def __iter__(self) -> GeneratorLoader:
        self._require(iterable=True, action="iterating")
        self._channel.start()
        return self

    def __next__(self) -> list[Any]:
        if self._channel.thread is None:
            iter(self)
        batches = next_step(self._channel, self._places, self._drop_last)
        if self._return_list:
            return as_lists(batches, self._places)
        return as_feeds(batches, self._places, [field.name for field in self._fields])

    def start(self) -> None:
        """Begin a pass. `Executor.run` raises EOFException at its end."""
        self._require(iterable=False, action="start()")
        self._channel.start()

    def reset(self) -> None:
        """End a pass, finished or not."""
        self._require(iterable=False, action="reset()")
        self._reset()

    def _require(self, iterable: bool, action: str) -> None:
        if bool(self.iterable) != iterable:
            raise AssertionError(f"{action} needs a loader that was made with iterable={iterable}")


class DygraphGeneratorLoader(_GeneratorFed):
    """Yields lists of dygraph tensors. With `use_multiprocess`, the reader runs in a process of its own."""

    def __init__(self, capacity: int | None = None, use_multiprocess: bool = False) -> None:
        super().__init__(capacity)
        self._use_multiprocess = use_multiprocess
        self._source: Reader | None = None

    def _collator(self) -> Any:
        return _stack_samples

    def _set_source(self, source: Reader, places: Any) -> None:
        self._source, self._places = source, as_places(mode.place if places is None else places)
        if len(self._places) != 1:
            raise AssertionError(f"a dygraph loader takes one place, got {self._places}")

    def __iter__(self) -> DygraphGeneratorLoader:
        self._reset()
        forks = self._use_multiprocess and self._source is not None
        self._channel.source = _in_process(self._source) if forks else self._source
        self._channel.start()
        return self

    def __next__(self) -> list[Any]:
        if self._channel.thread is None:
            iter(self)
        return as_eager(next_step(self._channel, self._places, True)[0], self._places[0])


def _stack_samples(samples: Sequence[Sequence[Any]]) -> Batch:
    return as_tensors(zip(*samples, strict=True))


def _in_process(source: Any) -> Reader:
    """Fork now, in the caller's thread, so that the child starts from the caller's random state."""
    worker = Worker(lambda _: ([(np.array(each), each.offsets) for each in tensors] for tensors in source()), 2)

    def read() -> Iterator[Batch]:
        try:
            for arrays in worker:
                yield [LoDTensor.of(from_numpy(array), lod) for array, lod in arrays]
        finally:
            worker.stop()

    return read


def from_generator(
    feed_list: Sequence[Any] | None = None,
    capacity: int | None = None,
    use_double_buffer: bool = True,
    iterable: bool = True,
    return_list: bool = False,
    use_multiprocess: bool = False,
    drop_last: bool = True,
) -> Any:
    """A loader that reads `capacity` batches ahead from the generator that one of its `set_*` methods is given.

    Under dygraph it is always iterable and yields lists. In a static graph, `drop_last` drops the final batches
    when there are fewer of them than places.
    """
    if in_dygraph_mode():
        return DygraphGeneratorLoader(capacity, use_multiprocess)
    return GeneratorLoader(feed_list, capacity, use_double_buffer, iterable, return_list, drop_last)


class PyReader(DataLoaderBase):
    """The older spelling of `DataLoader.from_generator`."""

    def __init__(
        self,
        feed_list: Sequence[Any] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
    ) -> None:
        self._loader = from_generator(feed_list, capacity, use_double_buffer, iterable, return_list)
        self.queue, self.iterable = self._loader.queue, self._loader.iterable

    def __iter__(self) -> Any:
        return iter(self._loader)

    def __next__(self) -> Any:
        return next(self._loader)

    def start(self) -> None:
        """Begin a pass of a reader that is not iterable."""
        self._loader.start()

    def reset(self) -> None:
        """End a pass of a reader that is not iterable."""
        self._loader.reset()

    def decorate_sample_generator(
        self, sample_generator: Reader, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> None:
        """Read single samples, and batch them."""
        self._loader.set_sample_generator(sample_generator, batch_size, drop_last, places)

    def decorate_sample_list_generator(self, reader: Reader, places: Any = None) -> None:
        """Read lists of samples."""
        self._loader.set_sample_list_generator(reader, places)

    def decorate_batch_generator(self, reader: Reader, places: Any = None) -> None:
        """Read batches."""
        self._loader.set_batch_generator(reader, places)
