"""Base classes for the scripts that a dataset's `pipe_command` runs to turn raw text into slot lines.

One such process starts for every input file, so this module imports neither torch nor NumPy.
"""

from __future__ import annotations

import io
import itertools
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

Sample = Sequence[tuple[str, Sequence[Any]]]
_PLAIN_NUMBERS = frozenset({int, float})


def _lines(stream: Iterable[str]) -> Iterator[str]:
    """Standard input ends lines only at LF, so a file with CR line ends arrives as one last line."""
    for line in stream:
        yield from [line] if line.endswith("\n") else io.StringIO(line, newline=None)


class DataGenerator:
    """Override `generate_sample`, and `generate_batch` if samples must be seen together."""

    # Class attributes, because subclasses often leave out the call of `__init__`.
    batch_size_ = 32
    _slot_names: list[str] | None = None
    _proto_info = None

    def __init__(self) -> None:
        pass

    def set_batch(self, batch_size: int) -> None:
        """Set how many samples `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Callable[[], Iterable[Sample | None]]:
        """Return a reader of the samples in `line`, each `[(slot name, [value, ...]), ...]`. None is skipped."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(self, line)")

    def generate_batch(self, samples: list[Sample]) -> Callable[[], Iterable[Sample]]:
        """Return a reader of what to write for `samples`: by default, themselves."""
        return lambda: iter(samples)

    def run_from_stdin(self) -> None:
        """Write the samples of every line of standard input to standard output."""
        self._write(_lines(sys.stdin))

    def run_from_memory(self) -> None:
        """Write the samples of `generate_sample(None)` to standard output."""
        self._write([None])

    def _samples(self, lines: Iterable[str | None]) -> Iterator[Sample]:
        for number, line in enumerate(lines, 1):
            try:
                for sample in self.generate_sample(line)():
                    if sample is not None:
                        yield sample
            except Exception:
                if line is not None:
                    print(f"generate_sample failed on line {number} of its input: {line[:200]!r}", file=sys.stderr)
                raise

    def _write(self, lines: Iterable[str | None]) -> None:
        samples = self._samples(lines)
        while group := list(itertools.islice(samples, int(self.batch_size_) if self.batch_size_ > 0 else None)):
            for sample in self.generate_batch(group)():
                sys.stdout.write(self._gen_str(sample))

    def _gen_str(self, line: Sample) -> str:
        raise NotImplementedError("derive from MultiSlotDataGenerator or MultiSlotStringDataGenerator")


def _slots_of(sample: Sample) -> Sample:
    if isinstance(sample, zip):  # A list under Python 2, which most generators were written for.
        return list(sample)
    if not isinstance(sample, (list, tuple)):
        raise ValueError(f"a sample must be a list such as [('words', [3, 7]), ('label', [1])], got {sample!r:.200}")
    return sample


class MultiSlotStringDataGenerator(DataGenerator):
    """Writes values that are strings already, without checking them."""

    def _gen_str(self, line: Sample) -> str:
        return " ".join([" ".join([str(len(values)), *values]) for _, values in _slots_of(line)]) + "\n"


class MultiSlotDataGenerator(DataGenerator):
    """Writes numbers, and checks that every sample has the same slots, none of them empty."""

    def _gen_str(self, line: Sample) -> str:
        names, fields = [], []
        for name, values in _slots_of(line):
            if type(values) is not list or not values or not _PLAIN_NUMBERS.issuperset(map(type, values)):
                values = _as_numbers(name, values)
            names.append(name)
            fields.append(len(values))
            fields += values
        if names != self._slot_names:
            if self._slot_names is not None:
                raise ValueError(f"every sample must have the slots of the first, {self._slot_names}, got {names}")
            if not all(isinstance(name, str) for name in names):
                raise ValueError(f"slot names must be strings, got {names}")
            self._slot_names = names
        return " ".join(map(str, fields)) + "\n"


def _as_numbers(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list):
        raise ValueError(f"slot {name!r}: the values must be in a list, got {type(values).__name__}")
    if not values:
        raise ValueError(f"slot {name!r} is empty: pad it with one value")
    for value in values:
        if not isinstance(value, numbers.Real):
            raise ValueError(f"slot {name!r}: every value must be an int or a float, got {value!r}")
    return [int(value) if isinstance(value, numbers.Integral) else float(value) for value in values]
