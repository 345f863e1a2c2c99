"""Data sets that are made of tensors or of other data sets."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from fluid_on_torch.io.loaders.indexed import Dataset
from fluid_on_torch.ops.tensor.random import randperm

__all__ = [
    "ChainDataset", "ComposeDataset", "ConcatDataset", "Dataset", "IterableDataset", "Subset", "TensorDataset",
    "random_split",
]  # fmt: skip


class IterableDataset(Dataset):
    """Derive from this, and define `__iter__`. Each worker runs all of it, unless it asks `get_worker_info`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __getitem__(self, idx: int) -> Any:
        raise RuntimeError(f"{type(self).__name__} is an IterableDataset, which can't be indexed")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, which has no length")  # `list` passes over this.


def _one_length(owner: object, parts: Sequence[Any]) -> None:
    if len(lengths := {len(part) for part in parts}) != 1:
        raise AssertionError(f"{type(owner).__name__} needs parts of one length, got {sorted(lengths)}")


class TensorDataset(Dataset):
    """Sample i is the i-th row of each tensor."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        _one_length(self, tensors)
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class ComposeDataset(Dataset):
    """Sample i has the fields of the i-th sample of each data set."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        _one_length(self, self.datasets)

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = (dataset[idx] for dataset in self.datasets)
        return tuple(field for x in samples for field in (x if isinstance(x, (list, tuple)) else [x]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset):
    """Iterable data sets, one after the other."""

    def __init__(self, datasets: Iterable[IterableDataset]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset):
    """Indexed data sets, one after the other."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Any:
        position = range(len(self))[idx]
        part = bisect.bisect(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset):
    """The samples at `indices`."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset, lengths: Sequence[Any], generator: Any = None) -> list[Subset]:
    """Disjoint subsets of these sizes, or shares. As in Paddle the order follows `paddle.seed`, not `generator`."""
    total = len(dataset)
    if any(isinstance(length, float) for length in lengths) and abs(sum(lengths) - 1) < 1e-9:
        sizes = [int(total * share) for share in lengths]
        lengths = [size + (part < total - sum(sizes)) for part, size in enumerate(sizes)]
    if sum(lengths) != total:
        raise ValueError(f"random_split: the lengths must add up to {total}, got {list(lengths)}")
    return [
        Subset(dataset, part.tolist()) for part in randperm(n=total, device=torch.device("cpu")).split(list(lengths))
    ]
