"""The 2.x DataLoader: its samples may be nests, and its data set may be a stream."""

from __future__ import annotations

import contextlib
import functools
import numbers
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fluid_on_torch.core import seeding
from fluid_on_torch.core.readers.collate import as_tensor
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework import VarBase, mode
from fluid_on_torch.io.loaders import indexed
from fluid_on_torch.io.loaders.base import as_eager, as_feeds, as_lists, as_places
from fluid_on_torch.io.loaders.indexed import _require
from fluid_on_torch.io.readers.decorators import groups_of
from fluid_on_torch.io.readers.workers import Worker
from fluid_on_torch.v2.io.datasets import IterableDataset
from fluid_on_torch.v2.io.samplers import BatchSampler

__all__ = ["DataLoader", "default_collate_fn", "get_worker_info"]


class WorkerInfo(NamedTuple):
    """Which worker this process is."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker process, which one it is. Elsewhere None."""
    return _worker


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack the arrays, tensors and numbers at each position of the samples' nest. Strings stay in lists."""
    first = batch[0]
    if isinstance(first, VarBase):
        return VarBase(torch.stack([sample._value().detach() for sample in batch]))
    if isinstance(first, (np.ndarray, np.generic, numbers.Number)) and not isinstance(first, (str, bytes)):
        return np.stack(batch)
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(
            f"a sample may hold arrays, tensors, numbers, strings, lists and dicts, got {type(first).__name__}"
        )
    if len(counts := {len(sample) for sample in batch}) > 1:
        raise RuntimeError(f"the samples of a batch must have the same number of fields, got {sorted(counts)}")
    return [default_collate_fn(column) for column in zip(*batch)]


def _map_tensors(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, (np.ndarray, VarBase, LoDTensor)):
        return function(nest)
    if isinstance(nest, Mapping):
        return {key: _map_tensors(function, item) for key, item in nest.items()}
    return [_map_tensors(function, item) for item in nest] if isinstance(nest, (list, tuple)) else nest


def _tensors_of(nest: Any) -> list[LoDTensor]:
    found: list[LoDTensor] = []
    _map_tensors(found.append, nest)
    return found


class DataLoader(indexed.DataLoader):
    """Batches of `dataset` in the shape of its samples, or with `batch_size=None` the samples themselves.

    `persistent_workers` is one more speed hint.
    """

    batch_sampler: Any

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self._is_stream = isinstance(dataset, IterableDataset)
        if self._is_stream and (shuffle or batch_sampler is not None):
            raise ValueError("an IterableDataset has its own order, so it takes neither shuffle nor a batch_sampler")
        _require(return_list or mode.eager or feed_list, "DataLoader needs feed_list to make feeds", feed_list)
        _require(num_workers >= 0, "DataLoader: num_workers must not be negative", num_workers)
        _require(prefetch_factor > 0, "DataLoader: prefetch_factor must be positive", prefetch_factor)
        _require(batch_size is None or batch_size > 0, "DataLoader: batch_size must be positive or None", batch_size)
        if batch_sampler is not None:
            given = (batch_size, shuffle, drop_last)
            _require(given == (1, False, False), "batch_sampler replaces batch_size, shuffle and drop_last", given)
        elif batch_size is not None and not self._is_stream:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size, self.drop_last, self.prefetch_factor = batch_size, drop_last, prefetch_factor
        self.feed_list, self.return_list = feed_list, return_list
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.places = as_places(mode.place if places is None else places)
        _require(len(self.places) == 1 or not mode.eager, "a dygraph loader takes one place", places)

    def __len__(self) -> int:
        if self._is_stream:
            raise TypeError("a loader over an IterableDataset has no length")
        return len(self.dataset if self.batch_sampler is None else self.batch_sampler)

    def _tasks(self) -> Iterator[Any]:
        return iter(range(len(self.dataset)) if self.batch_sampler is None else self.batch_sampler)

    def _collated(self, samples: Any) -> Any:
        if self.collate_fn is not None:
            return self.collate_fn(samples)
        return samples if self.batch_size is None else default_collate_fn(samples)

    def _load(self, task: Any) -> Any:
        return self._collated(self.dataset[task] if self.batch_size is None else [self.dataset[i] for i in task])

    def _streamed(self) -> Iterator[Any]:
        samples = iter(self.dataset)
        return map(self._collated, groups_of(samples, self.batch_size, self.drop_last) if self.batch_size else samples)

    def _work(self, worker_id: int, tasks: Iterator[Any]) -> Iterator[Any]:
        global _worker
        _worker = WorkerInfo(worker_id, self.num_workers, self.dataset, self._seed + worker_id)
        random.seed(_worker.seed)  # Forks would otherwise all draw alike.
        if seeding.has_global_stream():
            seeding.default_generator.manual_seed(_worker.seed)
            np.random.seed(np.random.SeedSequence([worker_id, self._seed % 2**32, self._seed >> 32]).generate_state(4))
        else:
            torch.manual_seed(_worker.seed)
            np.random.seed(_worker.seed)
        yield from super()._work(worker_id, iter(()) if self._is_stream else tasks)
        yield from self._streamed() if self._is_stream else ()

    def _loaded(self) -> Iterator[Any]:
        if self.num_workers:  # Paddle makes this draw too, so the shuffles that follow are the same.
            self._seed = int(np.random.randint(0, 2**63 - 1, dtype=np.int64))
            self._seed %= 2**63 if seeding.has_global_stream() else 2**31
        if not self._is_stream:
            return super()._loaded()
        workers = [
            Worker(functools.partial(self._work, index), self.prefetch_factor) for index in range(self.num_workers)
        ]
        return _in_turn(workers) if workers else self._streamed()

    def _prepare(self, loaded: Any) -> Any:
        return [_map_tensors(as_tensor, loaded)]  # In a list, since None ends a pass.

    def _present(self, batches: list[Any]) -> Any:
        nests = [nest for (nest,) in batches]
        if mode.eager:
            return _map_tensors(lambda tensor: as_eager([tensor], self.places[0])[0], nests[0])
        if not self.return_list:
            return as_feeds(
                list(map(_tensors_of, nests)), self.places, [variable.name for variable in self.feed_list or ()]
            )
        placed = [_on_place(nest, place) for nest, place in zip(nests, self.places)]
        return placed[0] if len(placed) == 1 else placed


def _on_place(nest: Any, place: Any) -> Any:
    return _map_tensors(lambda tensor: as_lists([[tensor]], [place])[0][0], nest)


def _in_turn(workers: list[Worker]) -> Iterator[Any]:
    """An item from each worker that has one left, round and round."""
    with contextlib.ExitStack() as cleanup:
        for worker in workers:
            cleanup.callback(worker.stop)
        while workers:
            for worker in list(workers):
                try:
                    yield next(worker)
                except StopIteration:
                    workers.remove(worker)
