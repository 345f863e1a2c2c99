"""Finding a stretch that repeats itself, back to back, in a list."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_PERIOD = 600


class Repeat(NamedTuple):
    """From `start` on, `length` items have this period. The last round may be incomplete."""

    start: int
    length: int
    period: int

    @property
    def rounds(self) -> int:
        return self.length // self.period

    def cut(self, shift: int) -> list[slice]:
        """The whole rounds, if the first one begins `shift` items later."""
        starts = range(self.start + shift, self.start + self.length - self.period + 1, self.period)
        return [slice(start, start + self.period) for start in starts]


def _runs(codes: np.ndarray, period: int) -> Iterator[Repeat]:
    edges = np.flatnonzero(np.diff(np.concatenate([[False], codes[period:] == codes[:-period], [False]])))
    for start, end in zip(edges[::2].tolist(), edges[1::2].tolist()):
        if end - start >= period:
            yield Repeat(start, end - start + period, period)


def find_repeats(items: Sequence[Hashable]) -> list[Repeat]:
    """Each stretch of two rounds or more, under its shortest period. Those that save the most come first."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(item, len(numbers)) for item in items])
    found: dict[tuple[int, int], Repeat] = {}
    for period in range(1, min(len(items) // 2, _LONGEST_PERIOD) + 1):
        for repeat in _runs(codes, period):
            found.setdefault(repeat[:2], repeat)
    return sorted(found.values(), key=lambda repeat: -(repeat.rounds - 1) * repeat.period)
