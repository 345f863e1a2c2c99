"""The orders in which samples are read. They draw from NumPy's global generator as Paddle's do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.dygraph.parallel import ParallelEnv
from fluid_on_torch.io.loaders import indexed
from fluid_on_torch.io.loaders.indexed import _require
from fluid_on_torch.io.readers.decorators import groups_of
from fluid_on_torch.ops.tensor.random import randperm

__all__ = [
    "BatchSampler", "DistributedBatchSampler", "RandomSampler", "Sampler", "SequenceSampler", "SubsetRandomSampler",
    "WeightedRandomSampler",
]  # fmt: skip


class Sampler:
    """Derive from this, and define `__iter__` to give indices."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequenceSampler(Sampler):
    """Every index, in order."""

    def __init__(self, data_source: Any) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """`num_samples` indices, by default as many as there are: at random, or the next ones from `generator`."""

    def __init__(
        self, data_source: Any, replacement: bool = False, num_samples: int | None = None, generator: Any = None
    ) -> None:
        super().__init__(data_source)
        if num_samples is not None and (num_samples <= 0 or (not replacement and num_samples > len(data_source))):
            raise ValueError(f"RandomSampler can't draw {num_samples} of {len(data_source)} samples")
        self.replacement, self._num_samples, self.generator = replacement, num_samples, generator

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        if self.generator:
            yield from (index for _, index in zip(range(len(self)), self.generator))
        else:
            yield from np.random.choice(len(self.data_source), len(self), self.replacement).tolist()

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler):
    """`num_samples` indices for each row of `weights`, in proportion to them."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        if not isinstance(num_samples, int) or num_samples <= 0:
            raise ValueError(f"WeightedRandomSampler: num_samples must be a positive int, got {num_samples!r}")
        self.weights, self.num_samples, self.replacement = weights, num_samples, replacement

    def __iter__(self) -> Iterator[int]:
        rows = np.atleast_2d(np.asarray(self.weights))
        draws = [np.random.choice(len(row), self.num_samples, self.replacement, row / row.sum()) for row in rows]
        return iter(np.concatenate(draws).tolist())

    def __len__(self) -> int:
        return self.num_samples * len(np.atleast_2d(np.asarray(self.weights)))


class SubsetRandomSampler(Sampler):
    """These indices, in an order that follows `paddle.seed`."""

    def __init__(self, indices: Sequence[int]) -> None:
        if len(indices) == 0:
            raise ValueError("SubsetRandomSampler needs at least one index")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[position] for position in randperm(n=len(self), device=torch.device("cpu")).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler, indexed.BatchSampler):
    """Lists of `batch_size` indices, into `dataset` or from `sampler`."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        _require((dataset is None) != (sampler is None), "BatchSampler needs either a dataset or a sampler", sampler)
        _require(sampler is None or not shuffle, "BatchSampler: shuffle must be False when there is a sampler", shuffle)
        _require(isinstance(batch_size, int) and batch_size > 0, "batch_size must be a positive int", batch_size)
        self.sampler = (RandomSampler if shuffle else SequenceSampler)(dataset) if sampler is None else sampler
        self.shuffle, self.batch_size, self.drop_last = shuffle, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        yield from groups_of(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (math.floor if self.drop_last else math.ceil)(len(self.sampler) / self.batch_size)


class DistributedBatchSampler(BatchSampler):
    """One process's share: the processes take batches in turn, and the first samples repeat to even out the last."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.nranks = ParallelEnv().nranks if num_replicas is None else num_replicas
        self.local_rank = ParallelEnv().local_rank if rank is None else rank
        _require(0 <= self.local_rank < self.nranks, f"the rank must lie in [0, {self.nranks})", self.local_rank)
        self.dataset, self.epoch, self.num_samples = dataset, 0, math.ceil(len(dataset) / self.nranks)
        self.total_size = self.num_samples * self.nranks
        super().__init__(None, range(self.num_samples), False, batch_size, drop_last)
        self.shuffle = shuffle

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for turn in groups_of(order, self.batch_size * self.nranks, self.drop_last):
            yield np.reshape(turn, (self.nranks, -1))[self.local_rank].tolist()

    def set_epoch(self, epoch: int) -> None:
        """Choose the seed of the next shuffle."""
        self.epoch = epoch
