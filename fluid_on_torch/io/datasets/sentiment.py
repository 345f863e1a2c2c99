"""NLTK's 2,000 film reviews. A sample is ([word id, ...], 0 for negative or 1 for positive).

As in Paddle, `train` and `test` are readers themselves: calling one gives the samples.
"""

from __future__ import annotations

import collections
import itertools
import re
import zipfile
from collections.abc import Iterator

from fluid_on_torch.io.datasets import common

__all__ = ["get_word_dict", "test", "train"]

URL, MD5 = "https://corpora.bj.bcebos.com/movie_reviews%2Fmovie_reviews.zip", "155de2b77c6834dd8eea7cbe88e93acb"
NUM_TRAINING_INSTANCES, NUM_TOTAL_INSTANCES = 1600, 2000

_TOKEN = re.compile(r"\w+|[^\w\s]+")  # NLTK's split into words and runs of punctuation.


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(URL, "corpora", MD5, "movie_reviews.zip")


def _reviews() -> list[list[list[str]]]:
    """The words of the negative reviews and of the positive ones, each in order of file name."""
    with zipfile.ZipFile(fetch()) as archive:
        return [
            [
                _TOKEN.findall(archive.read(name).decode())
                for name in sorted(archive.namelist())
                if name.startswith(f"movie_reviews/{mood}/") and name.endswith(".txt")
            ]
            for mood in ("neg", "pos")
        ]


def _vocabulary(reviews: list[list[list[str]]]) -> dict[str, int]:
    counts = collections.Counter(word for review in itertools.chain(*reviews) for word in review)
    return {word: index for index, (word, _) in enumerate(counts.most_common())}


def get_word_dict() -> list[tuple[str, int]]:
    """(word, id) pairs, commonest first."""
    return list(_vocabulary(_reviews()).items())


def load_sentiment_data() -> list[tuple[list[int], int]]:
    """All the samples, negative and positive in turn."""
    reviews = _reviews()
    ids = _vocabulary(reviews)
    return [([ids[word.lower()] for word in text], label) for pair in zip(*reviews) for label, text in enumerate(pair)]


def train() -> Iterator[tuple[list[int], int]]:
    """The first 1,600 samples."""
    return iter(load_sentiment_data()[:NUM_TRAINING_INSTANCES])


def test() -> Iterator[tuple[list[int], int]]:
    """The last 400 samples."""
    return iter(load_sentiment_data()[NUM_TRAINING_INSTANCES:])
