"""Samples stored by slot, so that batching and shuffling are array operations."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.transfers import to_device

_SMALLEST_FEATURE = 1e-6


class Slot(NamedTuple):
    """One field of a sample. `shape` is None for a sequence of any length."""

    name: str
    is_float: bool
    shape: tuple[int, ...] | None
    is_used: bool = True

    @property
    def row_width(self) -> int:
        """What each sample's count of values must be a multiple of."""
        return math.prod(self.shape[1:]) if self.shape and self.shape[0] < 0 and min(self.shape[1:] or [1]) > 0 else 1


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """[0, counts[0], counts[0] + counts[1], ...]."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, joined."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


class Column(NamedTuple):
    """One slot of many samples: sample `i` has `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    def take(self, rows: np.ndarray) -> Column:
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        return Column(self.values[ranges(starts, counts)], offsets_of(counts))

    def is_present(self) -> np.ndarray:
        """Which values count as features: those that are not zero."""
        return ~(np.abs(self.values) < _SMALLEST_FEATURE) if self.values.dtype.kind == "f" else self.values != 0

    def has_features(self) -> np.ndarray:
        """Which samples have a value that is not zero."""
        return np.logical_or.reduceat(self.is_present(), self.offsets[:-1])

    def without_zeros(self) -> Column:
        """Drop the zeros. A sample that has nothing else keeps one."""
        keep = self.is_present()
        values = np.where(keep, self.values, self.values.dtype.type(0))
        keep[self.offsets[:-1][~self.has_features()]] = True
        return Column(values[keep], offsets_of(keep)[self.offsets])


@dataclass(frozen=True)
class Samples:
    """A column for each slot in use, and each sample's id if the lines have one."""

    columns: tuple[Column, ...] = ()
    ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.columns[0].offsets) - 1 if self.columns else 0

    def take(self, rows: np.ndarray) -> Samples:
        """The samples at `rows`, in that order."""
        return Samples(tuple(each.take(rows) for each in self.columns), None if self.ids is None else self.ids[rows])

    def part(self, start: int, stop: int) -> Samples:
        """The samples from `start` up to `stop`, sharing their values."""
        columns = []
        for values, offsets in self.columns:
            kept = offsets[start : stop + 1]
            columns.append(Column(values[kept[0] : kept[-1]], kept - kept[0]))
        return Samples(tuple(columns), None if self.ids is None else self.ids[start:stop])

    def to_bytes(self) -> bytes:
        """The arrays, for another trainer of the same job. Nothing is pickled."""
        arrays = [array for column in self.columns for array in column] + ([] if self.ids is None else [self.ids])
        np.savez(buffer := io.BytesIO(), *arrays)
        return buffer.getvalue()

    @staticmethod
    def from_bytes(message: bytes) -> Samples:
        """The reverse of `to_bytes`."""
        arrays = list(np.load(io.BytesIO(message), allow_pickle=False).values())
        ids = arrays.pop() if len(arrays) % 2 else None
        return Samples(tuple(map(Column, arrays[::2], arrays[1::2])), ids)


def join(parts: Iterable[Samples]) -> Samples:
    """The samples of all the parts, in order."""
    filled = [part for part in parts if len(part)]
    if len(filled) < 2:
        return filled[0] if filled else Samples()
    columns = []
    for pieces in zip(*(part.columns for part in filled)):
        counts = np.concatenate([np.diff(piece.offsets) for piece in pieces])
        columns.append(Column(np.concatenate([piece.values for piece in pieces]), offsets_of(counts)))
    ids = [part.ids for part in filled if part.ids is not None]
    return Samples(tuple(columns), np.concatenate(ids) if ids else None)


def in_batches(parts: Iterable[Samples], size: int) -> Iterator[Samples]:
    """Cut a stream into batches of `size`, across the borders of its parts. The last batch may be smaller."""
    waiting: list[Samples] = []
    for part in parts:
        waiting.append(part)
        if sum(map(len, waiting)) >= size:
            pool = join(waiting)
            whole = len(pool) - len(pool) % size
            yield from (pool.part(start, start + size) for start in range(0, whole, size))
            waiting = [pool.part(whole, len(pool))]
    if len(rest := join(waiting)):
        yield rest


def merge_by_id(samples: Samples, slots: Sequence[Slot], group_size: int) -> Samples:
    """Make one sample of those that share an id, taking each slot from the one that has features in it.

    A group is dropped if its size is not `group_size` (when positive), or if two of it fill the same sparse slot.
    For a dense slot the last one wins.
    """
    if not len(samples):
        return samples
    ids, group, sizes = np.unique(
        np.zeros(len(samples), "S1") if samples.ids is None else samples.ids, return_inverse=True, return_counts=True
    )
    keep = sizes == group_size if group_size > 0 else sizes > 0
    first = np.unique(group, return_index=True)[1]
    sources = []
    for slot, column in zip(slots, samples.columns):
        filled = np.flatnonzero(column.has_features())
        if slot.shape is None:
            keep &= np.bincount(group[filled], minlength=len(ids)) < 2
        sources.append(first.copy())
        np.maximum.at(sources[-1], group[filled], filled)
    return Samples(tuple(column.take(rows[keep]) for column, rows in zip(samples.columns, sources)), ids[keep])


def as_feed(batch: Samples, slots: Sequence[Slot], device: torch.device) -> dict[str, LoDTensor]:
    """A sequence slot becomes [values, 1] with a LoD, and a dense one takes its variable's shape."""
    feed = {}
    for slot, (values, offsets) in zip(slots, batch.columns):
        shape = slot.shape or (-1, 1)
        try:
            array = values.reshape(shape if -1 in shape else (-1, *shape[1:]))
        except ValueError:
            message = f"the {len(values)} values of slot {slot.name!r} in a batch don't fit its shape {list(shape)}"
            raise InvalidArgumentError(message) from None
        # Paddle gives dense slots the offsets too. They are a valid LoD only where a row is one value.
        lod = (tuple(offsets.tolist()),) if len(array) == len(values) else ()
        feed[slot.name] = LoDTensor.of(to_device(torch.from_numpy(array.copy()), device), lod)
    return feed
