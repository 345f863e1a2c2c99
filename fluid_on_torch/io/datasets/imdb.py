"""IMDB film reviews. A sample is ([word id, ...], 0 for positive or 1 for negative)."""

from __future__ import annotations

import collections
import itertools
import re
import string
import tarfile
from collections.abc import Iterator
from typing import Any

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["build_dict", "test", "train"]

URL, MD5 = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a"

_PUNCTUATION = string.punctuation.encode()


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(URL, "imdb", MD5)


def tokenize(pattern: re.Pattern[str]) -> Iterator[list[bytes]]:
    """The lower-case words, without punctuation, of each review whose path matches."""
    with tarfile.open(fetch()) as archive:
        for member in archive:
            if member.isfile() and pattern.match(member.name):
                yield common.open_member(archive, member).read().translate(None, _PUNCTUATION).lower().split()


def build_dict(pattern: re.Pattern[str], cutoff: int) -> dict[Any, int]:
    """Ids for the words (bytes) seen more than `cutoff` times, commonest first, and then for `"<unk>"`."""
    return common.rank_words(collections.Counter(itertools.chain.from_iterable(tokenize(pattern))), cutoff)


def word_dict() -> dict[Any, int]:
    """The usual vocabulary: words seen more than 150 times in the labelled reviews."""
    return build_dict(re.compile(r"aclImdb/(train|test)/(pos|neg)/.*\.txt$"), 150)


def reader_creator(pos_pattern: re.Pattern[str], neg_pattern: re.Pattern[str], word_idx: dict[Any, int]) -> Reader:
    """A reader of the positive reviews and then the negative ones, held in memory."""
    unknown = word_idx["<unk>"]
    samples = [
        ([word_idx.get(word, unknown) for word in review], label)
        for label, pattern in enumerate([pos_pattern, neg_pattern])
        for review in tokenize(pattern)
    ]
    return lambda: (sample for sample in samples)


def _part(name: str, word_idx: dict[Any, int]) -> Reader:
    positive, negative = (re.compile(rf"aclImdb/{name}/{mood}/.*\.txt$") for mood in ("pos", "neg"))
    return reader_creator(positive, negative, word_idx)


def train(word_idx: dict[Any, int]) -> Reader:
    """The 25,000 training reviews."""
    return _part("train", word_idx)


def test(word_idx: dict[Any, int]) -> Reader:
    """The 25,000 test reviews."""
    return _part("test", word_idx)
