"""DataLoader over a data set that is read by index, in worker processes if asked."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.readers.channel import Channel
from fluid_on_torch.core.readers.collate import as_tensors
from fluid_on_torch.framework import in_dygraph_mode, mode
from fluid_on_torch.io.loaders import generators
from fluid_on_torch.io.loaders.base import DataLoaderBase, as_eager, as_feeds, as_lists, as_places, next_step
from fluid_on_torch.io.loaders.slots import DatasetLoader
from fluid_on_torch.io.readers.decorators import groups_of
from fluid_on_torch.io.readers.workers import Worker


def _require(holds: object, rule: str, received: object) -> None:
    if not holds:
        raise AssertionError(f"{rule}, got {received!r:.100}")


class Dataset:
    """Derive from this, and define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class BatchSampler:
    """Lists of `batch_size` indices into `dataset`, or out of `indices`. NumPy's global generator shuffles them."""

    def __init__(
        self,
        dataset: Dataset | None = None,
        indices: Sequence[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if dataset is None:
            _require(isinstance(indices, (list, tuple)), "BatchSampler needs a dataset or a list of indices", indices)
        else:
            _require(isinstance(dataset, Dataset), "BatchSampler: dataset must be a Dataset", dataset)
            _require(indices is None, "BatchSampler: indices must be None when there is a dataset", indices)
        _require(isinstance(batch_size, int) and batch_size > 0, "batch_size must be a positive int", batch_size)
        _require(isinstance(shuffle, bool), "BatchSampler: shuffle must be a bool", shuffle)
        _require(isinstance(drop_last, bool), "BatchSampler: drop_last must be a bool", drop_last)
        self.indices = list(indices or () if dataset is None else range(len(dataset)))
        self.shuffle, self.batch_size, self.drop_last = shuffle, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        if self.shuffle:
            np.random.shuffle(self.indices)  # In place: as in Paddle, each pass shuffles the last one's order.
        yield from groups_of(self.indices, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.indices), self.batch_size)
        return whole + bool(rest and not self.drop_last)


def default_collate_fn(batch: Sequence[Any]) -> list[np.ndarray]:
    """Stack each field of the samples along a new first axis. A bare array is a sample of one field."""
    columns = [batch] if isinstance(batch[0], np.ndarray) else zip(*batch, strict=True)
    return [np.stack(column) for column in columns]


class DataLoader:
    """Batches of `dataset`, collated by `collate_fn` in a thread or in `num_workers` processes, in the sampler's order.

    A step is a list of tensors under dygraph. In a static graph it is a feed, or a list, for each place.
    `use_buffer_reader`, `use_shared_memory` and `timeout` are Paddle's speed hints.

    A batch passes through four methods that a subclass may replace: `_tasks` says what to load, `_load` does it
    (in a worker), `_prepare` makes tensors (in the thread), and `_present` hands them to the caller.
    """

    prefetch_factor = 2

    def __init__(
        self,
        dataset: Dataset,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = False,
        batch_sampler: BatchSampler | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
    ) -> None:
        _require(isinstance(dataset, Dataset), "DataLoader: dataset must be a Dataset", dataset)
        _require(return_list or in_dygraph_mode() or feed_list, "DataLoader needs feed_list to make feeds", feed_list)
        _require(places is not None or not dialect.current().strict_arguments, "DataLoader needs places", places)
        _require(num_workers >= 0, "DataLoader: num_workers must not be negative", num_workers)
        _require(timeout >= 0, "DataLoader: timeout must not be negative", timeout)
        self.places = as_places(mode.place if places is None else places)
        _require(len(self.places) == 1 or not in_dygraph_mode(), "a dygraph loader takes one place", places)
        if batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        else:
            _require(isinstance(batch_sampler, BatchSampler), "batch_sampler must be a BatchSampler", batch_sampler)
            given = (batch_size, shuffle, drop_last)
            _require(given == (1, False, False), "batch_sampler replaces batch_size, shuffle and drop_last", given)
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.feed_list, self.return_list = feed_list, return_list
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.use_buffer_reader, self.use_shared_memory = use_buffer_reader, use_shared_memory

    from_generator = staticmethod(generators.from_generator)

    @staticmethod
    def from_dataset(dataset: Any, places: Any, drop_last: bool = True) -> DatasetLoader:
        """A loader of feeds from a QueueDataset or an InMemoryDataset."""
        return DatasetLoader(dataset, places, drop_last)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> _Pass:
        return _Pass(self)

    def __call__(self) -> _Pass:
        return iter(self)

    def _tasks(self) -> Iterator[Any]:
        return iter(self.batch_sampler)

    def _load(self, task: Any) -> Any:
        return (self.collate_fn or default_collate_fn)([self.dataset[index] for index in task])

    def _prepare(self, loaded: Any) -> Any:
        return as_tensors(loaded)

    def _present(self, batches: list[Any]) -> Any:
        if in_dygraph_mode():
            return as_eager(batches[0], self.places[0])
        if not self.return_list:
            return as_feeds(batches, self.places, [variable.name for variable in self.feed_list or ()])
        lists = as_lists(batches, self.places)
        # Paddle 1.8 leaves out the list of places when there is one, but only if it has workers.
        return lists[0] if self.num_workers and len(lists) == 1 else lists

    def _work(self, worker_id: int, tasks: Iterator[Any]) -> Iterator[Any]:
        """A worker process's life."""
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker_id)
        for task in tasks:
            yield self._load(task)

    def _loaded(self) -> Iterator[Any]:
        """One pass. Workers fork and the sampler shuffles now, in the caller's thread, so that seeded runs repeat."""
        ahead = self.prefetch_factor
        workers = [Worker(functools.partial(self._work, index), ahead + 1) for index in range(self.num_workers)]
        tasks = self._tasks()
        tasks = itertools.chain(list(itertools.islice(tasks, 1)), tasks)
        return _shared_out(tasks, workers, ahead) if workers else (self._load(task) for task in tasks)


def _shared_out(tasks: Iterable[Any], workers: Sequence[Worker], ahead: int) -> Iterator[Any]:
    """The results of the tasks in order, from workers that take turns and have up to `ahead` tasks each."""
    with contextlib.ExitStack() as cleanup:
        for worker in workers:
            cleanup.callback(worker.stop)
        busy: collections.deque[Worker] = collections.deque()
        for task, worker in zip(tasks, itertools.cycle(workers)):
            worker.submit(task)
            busy.append(worker)
            if len(busy) >= ahead * len(workers):
                yield next(busy.popleft())
        yield from map(next, busy)
        for worker in workers:  # Let them end by themselves, so that what they printed is flushed.
            worker.submit(None)
        for worker in workers:
            next(worker, None)


class _Pass(DataLoaderBase):
    """One pass over a DataLoader. Dropping it ends its thread and workers."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader, self._channel = loader, Channel(loader.prefetch_factor * len(loader.places))
        self._channel.source = functools.partial(map, loader._prepare, loader._loaded())
        self._channel.start()

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        return self._loader._present(next_step(self._channel, self._loader.places, drop_last=True))

    def __len__(self) -> int:
        return len(self._loader)
