"""Turns slot lines into columns. All the lines of a block advance together, one slot at a time, in NumPy."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator, Sequence
from typing import IO, NoReturn

import numpy as np

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.io.slots.samples import Column, Samples, Slot, offsets_of, ranges

BLOCK_BYTES = 1 << 18
MAX_LINE_BYTES = 1 << 26

_SAFE_DIGITS = 19  # Any number this long fits in 64 bits.
_LONGEST_FLOAT = 64


def parse_stream(stream: IO[bytes], source: str, slots: Sequence[Slot], labels: Sequence[str]) -> Iterator[Samples]:
    """The samples in `stream`, a block at a time. `labels` names the one-word fields that come before the slots."""
    lines = io.TextIOWrapper(stream, "latin-1")  # For its line ends alone: LF, CRLF and CR. Other bytes stay the same.
    try:
        yield from _parse_lines(lines, source, slots, labels)
    finally:
        if not lines.closed:
            lines.detach()


def _parse_lines(lines: IO[str], source: str, slots: Sequence[Slot], labels: Sequence[str]) -> Iterator[Samples]:
    first_line = 1
    while text := lines.read(BLOCK_BYTES).encode("latin-1"):
        if begun := len(text) - text.rfind(b"\n") - 1:
            rest = lines.readline(MAX_LINE_BYTES + 1).encode("latin-1")
            if begun + len(rest.removesuffix(b"\n")) > MAX_LINE_BYTES:
                number = first_line + text.count(b"\n")
                raise InvalidArgumentError(f"{source}, line {number}: it is over the limit of {MAX_LINE_BYTES:,} bytes")
            text += rest
        # Files joined with `cat` can have a byte order mark on any line.
        yield _Block(text.replace(codecs.BOM_UTF8, b""), source, first_line).parse(slots, labels)
        first_line += text.count(b"\n")


class _Block:
    """Whole lines, split into words. `cursor` holds the next word of each line that is not blank."""

    def __init__(self, text: bytes, source: str, first_line: int) -> None:
        self.text, self.source, self.first_line = text, source, first_line
        self.characters = np.frombuffer(text + b"\n" + b" " * _LONGEST_FLOAT, np.uint8)
        in_word = (self.characters != 32) & (self.characters - np.uint8(9) > 4)  # Not a space, nor \t to \r.
        edges = np.flatnonzero(np.diff(in_word, prepend=False))
        self.starts, self.lengths = edges[::2], edges[1::2] - edges[::2]
        line_ends = np.searchsorted(self.starts, np.flatnonzero(self.characters == 10))
        line_starts = np.concatenate([[0], line_ends[:-1]])
        filled = line_ends > line_starts
        self.cursor, self.line_ends = line_starts[filled], line_ends[filled]

    def parse(self, slots: Sequence[Slot], labels: Sequence[str]) -> Samples:
        """Words after the last slot are ignored, as in Paddle: a program may use only the first few slots."""
        if not len(self.cursor):
            return Samples()
        ids = None
        for label in labels:
            words, counts = self._field(label)
            self._require(counts == 1, self.cursor - 1, f"{label} must be a single word")
            if label == "ins_id":
                ids = np.array([self._word(word) for word in words])
        columns = []
        for slot in slots:
            what = f"slot {slot.name!r}"
            words, counts = self._field(what)
            if slot.is_used:
                rule = f"{what} has the shape {list(slot.shape or ())}, so it needs {slot.row_width} values a row"
                self._require(counts % slot.row_width == 0, self.cursor - 1, rule)
                values = self._floats(words, what) if slot.is_float else self._integers(words, what)
                columns.append(Column(values, offsets_of(counts)))
        return Samples(tuple(columns), ids)

    def _field(self, what: str) -> tuple[np.ndarray, np.ndarray]:
        """Read a count on every line and step over that many words. Returns those words and the counts."""
        self._require(self.cursor < self.line_ends, self.line_ends - 1, f"the line ends before {what}")
        counts = self._integers(self.cursor, f"the count of {what}")
        self._require(counts > 0, self.cursor, f"the count of {what} must be at least 1 (pad an empty slot)")
        self._require(counts < self.line_ends - self.cursor, self.cursor, f"{what} has fewer values than its count")
        words = self.cursor + 1 if counts.max() == 1 else ranges(self.cursor + 1, counts)
        self.cursor = self.cursor + 1 + counts
        return words, counts

    def _integers(self, words: np.ndarray, what: str) -> np.ndarray:
        """int64 values. Ids from 2**63 on wrap around, as Paddle's unsigned ones do."""
        starts, lengths = self.starts[words], self.lengths[words]
        values, unusual = np.zeros(len(words), np.uint64), lengths > _SAFE_DIGITS
        for place in range(min(int(lengths.max()), _SAFE_DIGITS)):
            digits, inside = self.characters[starts + place] - np.uint8(48), place < lengths
            unusual |= inside & (digits > 9)
            values = np.where(inside, values * np.uint64(10) + digits, values)
        for position in np.flatnonzero(unusual):
            whole, _, fraction = self._word(words[position]).partition(b".")
            digits_only = whole[whole.startswith((b"+", b"-")) :].isdigit() and not fraction.strip(b"0")
            if not digits_only or len(whole) > _LONGEST_FLOAT or not -(2**63) <= int(whole) < 2**64:
                self._refuse_word(words[position], what, "a 64-bit integer")
            values[position] = int(whole) % 2**64
        return values.view(np.int64)

    def _floats(self, words: np.ndarray, what: str) -> np.ndarray:
        lengths = self.lengths[words]
        width = int(lengths.max())
        with np.errstate(over="ignore"):
            if width <= _LONGEST_FLOAT:
                letters = np.lib.stride_tricks.sliding_window_view(self.characters, width)[self.starts[words]]
                letters[np.arange(width) >= lengths[:, None]] = 0
                try:
                    return letters.view(f"S{width}").ravel().astype(np.float64).astype(np.float32)
                except ValueError:
                    pass  # Find the culprit below.
            return np.array([self._float(word, what) for word in words]).astype(np.float32)

    def _float(self, word: int, what: str) -> float:
        try:
            return float(self._word(word))
        except ValueError:
            self._refuse_word(word, what, "a number")

    def _word(self, word: int) -> bytes:
        return self.text[self.starts[word] : self.starts[word] + self.lengths[word]]

    def _refuse_word(self, word: int, what: str, expected: str) -> NoReturn:
        self._refuse(word, f"{what} needs {expected}, got {self._word(word)[:80].decode(errors='replace')!r}")

    def _require(self, holds: np.ndarray, words: np.ndarray, rule: str) -> None:
        if not holds.all():
            self._refuse(words[holds.argmin()], rule)

    def _refuse(self, word: int, rule: str) -> NoReturn:
        index = self.text.count(b"\n", 0, self.starts[word])
        line = self.text.split(b"\n")[index].strip().decode(errors="replace")
        shown = line if len(line) <= 300 else f"{line[:300]} ..."
        raise InvalidArgumentError(f"{self.source}, line {self.first_line + index}: {rule}\n  {shown}") from None
