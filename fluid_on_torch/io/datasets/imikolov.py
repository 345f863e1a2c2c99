"""Penn Treebank sentences as prepared by Mikolov, as n-grams or as (input, target) sequences of word ids."""

from __future__ import annotations

import collections
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["build_dict", "test", "train"]

URL, MD5 = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz", "30177ea32e27c525793142b6bf2c8e2d"

_TRAIN, _VALID = (f"./simple-examples/data/ptb.{part}.txt" for part in ("train", "valid"))


class DataType:
    """The two layouts of a sample."""

    NGRAM, SEQ = 1, 2


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(URL, "imikolov", MD5)


def _lines(member: str) -> list[bytes]:
    with tarfile.open(fetch()) as archive:
        return common.open_member(archive, member).readlines()


def word_count(f: Iterable[Any], word_freq: dict[Any, int] | None = None) -> dict[Any, int]:
    """Add the words of the lines `f` to `word_freq`, with a start and an end mark for each line."""
    counts = collections.Counter() if word_freq is None else word_freq
    for line in f:
        for word in (*line.split(), "<s>", "<e>"):
            counts[word] = counts.get(word, 0) + 1
    return counts


def build_dict(min_word_freq: int = 50) -> dict[Any, int]:
    """Ids for the words seen more than `min_word_freq` times, commonest first, and then for `"<unk>"`."""
    return common.rank_words(word_count(_lines(_TRAIN) + _lines(_VALID)), min_word_freq)


def reader_creator(filename: str, word_idx: dict[Any, int], n: int, data_type: int) -> Reader:
    """A reader of one file of the archive. `n` is the n-gram's length, or the longest sequence if positive."""
    if data_type not in (DataType.NGRAM, DataType.SEQ):
        raise AssertionError(f"imikolov: data_type must be DataType.NGRAM or DataType.SEQ, got {data_type!r}")
    if data_type == DataType.NGRAM and n < 0:
        raise AssertionError(f"imikolov: the n-gram's length must not be negative, got {n}")

    def read() -> Iterator[tuple[Any, ...]]:
        unknown = word_idx["<unk>"]
        for line in _lines(filename):
            ids = [word_idx.get(word, unknown) for word in ("<s>", *line.split(), "<e>")]
            if data_type == DataType.NGRAM:
                yield from (tuple(ids[start : start + n]) for start in range(len(ids) - n + 1))
            elif n <= 0 or len(ids) - 1 <= n:
                yield ids[:-1], ids[1:]

    return read


def train(word_idx: dict[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """The training sentences."""
    return reader_creator(_TRAIN, word_idx, n, data_type)


def test(word_idx: dict[Any, int], n: int, data_type: int = DataType.NGRAM) -> Reader:
    """The validation sentences."""
    return reader_creator(_VALID, word_idx, n, data_type)
