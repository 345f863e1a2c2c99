"""From a LoD's host-side offsets to the index tensors that make a sequence op one gather or one scatter.

Several ops in a step, and their gradients, meet the same offsets, so the indices are built on first use and kept for
the most recent batches. They are shared: never write to one.
"""

from __future__ import annotations

import functools
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.utils.id_checks import first_outside, needs_check

_KEPT_BATCHES = 64


def index_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on `device`, as a tensor that autograd may save even if it was first needed for inference."""
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return index_tensor(array, device)
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else to_device(tensor, device)


def offsets_from(lengths: np.ndarray) -> tuple[int, ...]:
    """One LoD level from its sequences' lengths."""
    return (0, *np.cumsum(lengths).tolist())


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, end to end."""
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


class Segments:
    """`count` sequences that lie end to end in `rows` rows. Get one from `segments` or `segments_of`.

    Attributes that begin with `host_` are NumPy arrays, and the other indices are int64 tensors on `device`.
    """

    def __init__(self, offsets: tuple[int, ...], device: torch.device) -> None:
        self.offsets, self.device = offsets, device
        self.count, self.rows = len(offsets) - 1, offsets[-1]
        self.host_offsets = np.fromiter(offsets, np.int64, len(offsets))
        self.host_starts = self.host_offsets[:-1]
        self.host_lengths = self.host_offsets[1:] - self.host_starts
        self._time_major: dict[bool, TimeMajor] = {}

    def tensor(self, array: np.ndarray) -> Tensor:
        return index_tensor(array, self.device)

    def take(self, data: Tensor, rows: np.ndarray) -> Tensor:
        """These rows of `data`."""
        return data.index_select(0, self.tensor(rows))

    @cached_property
    def host_ids(self) -> np.ndarray:
        return np.arange(self.count).repeat(self.host_lengths)

    @cached_property
    def host_positions(self) -> np.ndarray:
        """Each row's place in its sequence."""
        return np.arange(self.rows) - self.host_starts.repeat(self.host_lengths)

    @cached_property
    def ids(self) -> Tensor:
        """Each row's sequence."""
        return self.tensor(self.host_ids)

    @cached_property
    def starts(self) -> Tensor:
        return self.tensor(self.host_starts)

    @cached_property
    def lengths(self) -> Tensor:
        return self.tensor(self.host_lengths)

    @cached_property
    def longest(self) -> int:
        return int(self.host_lengths.max(initial=0))

    @cached_property
    def has_empty(self) -> bool:
        return int(np.count_nonzero(self.host_lengths)) < self.count

    def time_major(self, reverse: bool = False) -> TimeMajor:
        """The order in which a recurrence visits the rows: from each sequence's end, with `reverse`."""
        if reverse not in self._time_major:
            self._time_major[reverse] = TimeMajor(self, reverse)
        return self._time_major[reverse]

    def padded_rows(self, width: int) -> Tensor:
        """Where each row lies in a flattened [count, width] batch."""
        if width < self.longest:
            raise ValueError(f"a sequence of length {self.longest} does not fit the padded length {width}")
        return self.tensor(self.host_ids * width + self.host_positions)

    def pad(self, data: Tensor, width: int | None = None, fill: Tensor | float = 0) -> Tensor:
        """[rows, ...] as [count, width, ...], by default as wide as the longest sequence."""
        width, item = self.longest if width is None else width, data.shape[1:]
        rows = self.padded_rows(width)
        blank = torch.as_tensor(fill, dtype=data.dtype, device=data.device).expand(self.count * width, *item)
        return blank.index_copy(0, rows, data).reshape(self.count, width, *item)

    def unpad(self, padded: Tensor) -> Tensor:
        """[count, width, ...] as [rows, ...]."""
        if padded.ndim < 2 or len(padded) != self.count:
            raise ValueError(f"{self.count} lengths need a batch [{self.count}, steps, ...], got {list(padded.shape)}")
        return padded.flatten(0, 1).index_select(0, self.padded_rows(padded.shape[1]))


class TimeMajor:
    """The rows step by step. Sequences are ranked longest first, so those still running are a prefix of the ranks.

    sizes:    how many sequences each step has, as a list.
    order:    the sequence of each rank. Ties keep their order.
    rank:     the rank of each sequence.
    packed:   `data[packed]` is time-major,
    unpacked: and `time_major[unpacked]` is back in the LoD's order.
    previous: for each time-major row, its predecessor among `count` initial states (by rank) followed by the rows.
    """

    def __init__(self, batch: Segments, reverse: bool) -> None:
        lengths, ids = batch.host_lengths, batch.host_ids
        order = np.argsort(-lengths, kind="stable")
        rank = _inverse(order)
        steps = lengths[ids] - 1 - batch.host_positions if reverse else batch.host_positions
        sizes = np.bincount(steps)
        unpacked = (np.cumsum(sizes) - sizes)[steps] + rank[ids]
        gaps = np.concatenate([[batch.count], sizes])[:-1]
        previous = np.arange(batch.count, batch.count + batch.rows) - gaps.repeat(sizes)
        self.count, self.sizes = batch.count, sizes.tolist()
        self.order, self.rank, self.previous = batch.tensor(order), batch.tensor(rank), batch.tensor(previous)
        self.packed, self.unpacked = batch.tensor(_inverse(unpacked)), batch.tensor(unpacked)
        # Each step's block of states, cut into those that go on and those that end there.
        self._cuts = np.stack([sizes, gaps - sizes], 1).ravel().tolist()

    def steps(self, rows: Tensor) -> tuple[Tensor, ...]:
        """A view of time-major `rows` for each step."""
        return rows.split_with_sizes(self.sizes) if self.sizes else ()

    def before(self, states: Tensor) -> tuple[Tensor, ...]:
        """For each step, a view of the states that it starts from. `states` has `count` initial rows, then the rest."""
        return states.split_with_sizes([*self._cuts, self.sizes[-1]])[:-1:2] if self.sizes else ()


def _inverse(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


@functools.lru_cache(_KEPT_BATCHES)
def segments(offsets: tuple[int, ...], device: torch.device) -> Segments:
    """The sequences of one LoD level."""
    return Segments(offsets, device)


def segments_of(value: Ragged, slot: str, level: int = 0) -> Segments:
    """The sequences of an op's input `slot`, at a level whose offsets must count its rows."""
    data, lod = value
    if not lod:
        raise ValueError(f"{slot} must have a LoD: feed it as a LoDTensor, or give it one with lod_reset")
    if lod[level][-1] != data.shape[0]:
        if lod[-1][-1] == data.shape[0]:
            raise ValueError(f"{slot} must have one level of LoD, got {len(lod)}")
        raise ValueError(f"the LoD of {slot} covers {lod[-1][-1]} rows, but it has {data.shape[0]}")
    return segments(lod[level], data.device)


def host_integers(values: Tensor) -> np.ndarray:
    """A tensor's elements as a flat int64 array."""
    return values.detach().reshape(-1).to("cpu", torch.int64).numpy()


def segments_with(lengths: Tensor, slot: str, device: torch.device) -> Segments:
    """The sequences whose lengths an op's input `slot` holds."""
    sizes = host_integers(lengths)
    if sizes.min(initial=0) < 0:
        raise ValueError(f"the lengths in {slot} can't be negative, got {sizes.min()}")
    return segments(offsets_from(sizes), device)


def packed_rows(value: Ragged, slot: str, lengths: Tensor | None, lengths_slot: str) -> tuple[Tensor, Segments]:
    """The rows and the sequences of an input that comes either with a LoD, or padded and with `lengths`."""
    if lengths is None:
        return value.data, segments_of(value, slot)
    batch = segments_with(lengths, lengths_slot, value.data.device)
    return batch.unpad(value.data), batch


def check_range(ids: Tensor, size: int, slot: str) -> None:
    """Raise unless every id lies in [0, size)."""
    # The host reads only a yes or a no, which stays the same from one step to the next.
    if not (first_outside(ids, size) is None if needs_check(ids) else torch.equal(ids.clamp(0, size - 1), ids)):
        low, high = map(int, torch.aminmax(ids))
        if low < 0 or high >= size:
            raise ValueError(f"the values of {slot} must lie in [0, {size}), got {low if low < 0 else high}")
