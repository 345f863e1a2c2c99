"""LETOR MQ2007, for learning to rank: documents with 46 features and a relevance, grouped by query.

As in Paddle, `train` and `test` are readers themselves: calling one gives the samples.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fluid_on_torch.io.datasets import common

URL = "http://www.bigdatalab.ac.cn/benchmark/upload/download_source/7b6dbbe2-842c-11e4-a536-bcaec51b9163_MQ2007.rar"
MD5 = "7be1640ae95c6408dab0ae7207bdc706"

_FEATURES = 46


class Query:
    """One document's features, and its relevance to one query."""

    def __init__(
        self,
        query_id: int = -1,
        relevance_score: int = -1,
        feature_vector: list[float] | None = None,
        description: str = "",
    ) -> None:
        self.query_id, self.relevance_score = query_id, relevance_score
        self.feature_vector, self.description = [] if feature_vector is None else feature_vector, description

    def __str__(self) -> str:
        return " ".join(map(str, [self.relevance_score, self.query_id, *self.feature_vector]))


class QueryList(list[Query]):
    """The documents of one query."""

    def __init__(self, querylist: Iterable[Query] | None = None) -> None:
        super().__init__(querylist or ())
        if len(ids := {query.query_id for query in self}) > 1:
            raise ValueError(f"a QueryList holds the documents of one query, got the ids {sorted(ids)}")
        self.query_id = ids.pop() if ids else -1

    @property
    def querylist(self) -> list[Query]:
        """The documents."""
        return self


def _ranked(querylist: Iterable[Query]) -> list[Query]:
    return sorted(QueryList(querylist), key=lambda query: -query.relevance_score)


def gen_plain_txt(querylist: Iterable[Query]) -> Iterator[tuple[int, int, np.ndarray]]:
    """(query id, relevance, features) of each document, most relevant first."""
    return ((query.query_id, query.relevance_score, np.array(query.feature_vector)) for query in _ranked(querylist))


def gen_point(querylist: Iterable[Query]) -> Iterator[tuple[int, np.ndarray]]:
    """(relevance, features) of each document, most relevant first."""
    return (row[1:] for row in gen_plain_txt(querylist))


def gen_pair(querylist: Iterable[Query], partial_order: str = "full") -> Iterator[tuple[np.ndarray, ...]]:
    """([1], better features, worse features) for every two documents of different relevance."""
    if partial_order != "full":
        raise NotImplementedError(f"gen_pair: only partial_order='full' is implemented, got {partial_order!r}")
    for better, worse in itertools.combinations(_ranked(querylist), 2):
        if better.relevance_score != worse.relevance_score:
            yield np.array([1]), np.array(better.feature_vector), np.array(worse.feature_vector)


def gen_list(querylist: Iterable[Query]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One sample: (relevances [documents, 1], features [documents, 46])."""
    ranked = _ranked(querylist)
    yield np.array([[each.relevance_score] for each in ranked]), np.array([each.feature_vector for each in ranked])


def query_filter(querylists: Iterable[QueryList]) -> list[QueryList]:
    """The queries that have a relevant document."""
    return [documents for documents in querylists if sum(query.relevance_score for query in documents)]


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(URL, "MQ2007", MD5)


def _documents(path: str) -> Iterator[Query]:
    with open(path) as file:
        for number, line in enumerate(file, 1):
            data, _, comment = line.partition("#")
            if not (fields := [field.rpartition(":")[2] for field in data.split()]):
                continue
            if len(fields) != _FEATURES + 2:
                raise ValueError(f"{path}, line {number}: expected {_FEATURES + 2} fields, got {len(fields)}")
            yield Query(int(fields[1]), int(fields[0]), [float(field) for field in fields[2:]], comment.strip())


def load_from_text(filepath: str, shuffle: bool = False, fill_missing: float = -1) -> list[QueryList]:
    """The queries in one file of the archive. As in Paddle, `shuffle` and `fill_missing` change nothing."""
    path = os.path.join(common.DATA_HOME, "MQ2007", filepath)
    if not os.path.exists(path):
        archive = fetch()
        common.require("rarfile", "rarfile", "mq2007").RarFile(archive).extractall(os.path.dirname(archive))
    return [QueryList(group) for _, group in itertools.groupby(_documents(path), lambda query: query.query_id)]


def _samples(filepath: str, format: str = "pairwise", shuffle: bool = False, fill_missing: float = -1) -> Iterator[Any]:
    layouts = {"plain_txt": gen_plain_txt, "pointwise": gen_point, "pairwise": gen_pair, "listwise": gen_list}
    if format not in layouts:
        raise ValueError(f"mq2007: format must be one of {', '.join(layouts)}, got {format!r}")
    layout: Any = layouts[format]
    for documents in query_filter(load_from_text(filepath, shuffle, fill_missing)):
        # Except for pairs, Paddle yields only the first sample of each query.
        yield from itertools.islice(layout(documents), None if format == "pairwise" else 1)


train, test = (functools.partial(_samples, filepath=f"MQ2007/MQ2007/Fold1/{part}.txt") for part in ("train", "test"))
