"""Functions that make one reader out of others, all in the calling thread."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Reader = Callable[[], Iterable[Any]]

_ENDED = object()


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def check_readers(caller: str, *readers: Any) -> None:
    """Refuse anything that can't be called: most often a generator, passed in place of its function."""
    for reader in readers:
        if not callable(reader):
            raise TypeError(
                f"{caller}: a reader must be a function that returns an iterable, got {type(reader).__name__}. "
                "Pass the generator function itself, without calling it."
            )


def groups_of(items: Iterable[Any], size: int, drop_last: bool = False) -> Iterator[list[Any]]:
    """Consecutive lists of `size` items. The last may be shorter, unless `drop_last`."""
    remaining = iter(items)
    while len(group := list(itertools.islice(remaining, size))) == size:
        yield group
    if group and not drop_last:
        yield group


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Read lists of `batch_size` samples."""
    size = int(batch_size)
    if size < 1:
        raise ValueError(f"batch: batch_size must be at least 1, got {batch_size!r}")

    def read() -> Iterator[list[Any]]:
        check_readers("batch", reader)
        yield from groups_of(reader(), size, drop_last)

    return read


def cache(reader: Reader) -> Reader:
    """Read everything now, and replay it from memory on each pass."""
    check_readers("cache", reader)
    samples = list(reader())

    def read() -> Iterator[Any]:
        yield from samples

    return read


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Read `func(a, b, ...)`, taking one argument from each reader, until the shortest ends."""

    def read() -> Iterator[Any]:
        check_readers("map_readers", *readers)
        yield from map(func, *(reader() for reader in readers))

    return read


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffle each run of `buf_size` samples, with one call of `random.shuffle` for the run."""

    def read() -> Iterator[Any]:
        check_readers("shuffle", reader)
        # Scripts pass sizes such as 1e5 and infinity, so the size is only ever compared.
        pool: list[Any] = []
        for sample in reader():
            pool.append(sample)
            if len(pool) >= buf_size:
                yield from _drain_shuffled(pool)
        yield from _drain_shuffled(pool)

    return read


def _drain_shuffled(pool: list[Any]) -> Iterator[Any]:
    random.shuffle(pool)
    yield from pool
    pool.clear()


def chain(*readers: Reader) -> Reader:
    """Read each reader to its end, one after another."""

    def read() -> Iterator[Any]:
        check_readers("chain", *readers)
        # All are called first: a reader that shuffles when called draws its numbers in Paddle's order.
        for samples in [reader() for reader in readers]:
            yield from samples

    return read


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Read side by side, joining the samples into one flat tuple: (1, 2) and 3 give (1, 2, 3)."""

    def read() -> Iterator[tuple[Any, ...]]:
        check_readers("compose", *readers)
        passes = [reader() for reader in readers]
        rows = itertools.zip_longest(*passes, fillvalue=_ENDED) if check_alignment else zip(*passes)
        for count, row in enumerate(rows):
            fields: list[Any] = []
            for position, part in enumerate(row):
                if part is _ENDED:
                    raise ComposeNotAligned(f"compose: reader {position} ended after {count} samples, before the rest")
                fields += part if isinstance(part, tuple) else [part]
            yield tuple(fields)

    return read


def firstn(reader: Reader, n: int) -> Reader:
    """Read the first `n` samples. A negative `n`, or None, reads them all."""

    def read() -> Iterator[Any]:
        check_readers("firstn", reader)
        # Paddle reads one sample more than it yields, which shows in the state of a shuffling reader's generator.
        for _, sample in itertools.takewhile(lambda numbered: numbered[0] != n, enumerate(reader())):
            yield sample

    return read


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Read this trainer's share: batch `PADDLE_TRAINER_ID` of each whole round of `PADDLE_TRAINERS_NUM` batches."""
    trainers = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
    rank = int(os.environ.get("PADDLE_TRAINER_ID", "0"))
    if not 0 <= rank < trainers:
        raise AssertionError(
            f"distributed_batch_reader: PADDLE_TRAINER_ID must lie below PADDLE_TRAINERS_NUM ({trainers}), got {rank}"
        )

    def read() -> Iterator[Any]:
        check_readers("distributed_batch_reader", batch_reader)
        for batches in groups_of(batch_reader(), trainers, drop_last=True):
            yield batches[rank]

    return read


def take_turns(streams: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """One item from each stream in turn, passing over those that have ended."""
    running = [iter(stream) for stream in streams]
    while running:
        for stream in list(running):
            if (item := next(stream, _ENDED)) is _ENDED:
                running.remove(stream)
            else:
                yield item
