"""The CoNLL-2005 test set for semantic role labelling.

A sample is nine lists as long as the sentence: its words, the five words around the predicate (each repeated),
the predicate (repeated), a mark on those five words, and the labels.
"""

from __future__ import annotations

import gzip
import itertools
import tarfile
from collections.abc import Iterator, Sequence
from typing import Any

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["get_dict", "get_embedding", "test"]

_PREFIX = "http://paddlemodels.bj.bcebos.com/conll05st"
DATA_URL, DATA_MD5 = f"{_PREFIX}/conll05st-tests.tar.gz", "387719152ae52d60422c016e92a742fc"
WORDDICT_URL, WORDDICT_MD5 = f"{_PREFIX}%2FwordDict.txt", "ea7fb7d4c75cc6254716f0177a506baa"
VERBDICT_URL, VERBDICT_MD5 = f"{_PREFIX}%2FverbDict.txt", "0d2977293bbb6cbefab5b0f97db1e77c"
TRGDICT_URL, TRGDICT_MD5 = f"{_PREFIX}%2FtargetDict.txt", "d8c7f03ceb5fc2e5a0fa7503a4353751"
EMB_URL, EMB_MD5 = f"{_PREFIX}%2Femb", "bf436eb0faa1f6f9103017f8be57cdb7"
UNK_IDX = 0


def load_dict(filename: str) -> dict[str, int]:
    """The line number of each word in a file."""
    with open(filename, encoding="utf-8") as file:
        return {line.strip(): index for index, line in enumerate(file)}


def load_label_dict(filename: str) -> dict[str, int]:
    """Ids for `B-role` and `I-role` of each role, then for `O`. Sorted: Paddle's order changes from run to run."""
    roles = sorted({label[2:] for label in load_dict(filename) if label.startswith(("B-", "I-"))})
    labels = [f"{position}-{role}" for role in roles for position in "BI"] + ["O"]
    return {label: index for index, label in enumerate(labels)}


def _begin_inside_outside(brackets: Sequence[str]) -> list[str]:
    """Turn `(A0*`, `*`, `*)`, `*` into `B-A0`, `I-A0`, `I-A0`, `O`."""
    labels, role = [], None
    for bracket in brackets:
        if bracket.startswith("("):
            role = bracket[1:].partition("*")[0]
            labels.append(f"B-{role}")
        elif bracket in ("*", "*)"):
            labels.append(f"I-{role}" if role else "O")
        else:
            raise RuntimeError(f"conll05: {bracket!r} is not a role bracket")
        if bracket.endswith(")"):
            role = None
    return labels


def corpus_reader(data_path: str, words_name: str, props_name: str) -> Reader:
    """A reader of (words, predicate, labels), once for each predicate of each sentence."""

    def read() -> Iterator[tuple[list[str], str, list[str]]]:
        with tarfile.open(data_path) as archive:
            words, props = (
                gzip.decompress(common.open_member(archive, name).read()).decode().split("\n")
                for name in (words_name, props_name)
            )
        rows = ((word.strip(), columns.split()) for word, columns in zip(words, props))
        for is_sentence, group in itertools.groupby(rows, lambda row: bool(row[1])):
            if is_sentence:
                sentence, table = zip(*group)
                lemmas, *columns = zip(*table)
                for predicate, column in zip((lemma for lemma in lemmas if lemma != "-"), columns):
                    yield list(sentence), predicate, _begin_inside_outside(column)

    return read


def reader_creator(
    corpus_reader: Reader, word_dict: Any = None, predicate_dict: Any = None, label_dict: Any = None
) -> Reader:
    """A reader of the nine lists of ids."""

    def read() -> Iterator[tuple[list[int], ...]]:
        for sentence, predicate, labels in corpus_reader():
            length, verb = len(sentence), labels.index("B-V")
            padded = [word_dict.get(word, UNK_IDX) for word in ("bos", "bos", *sentence, "eos", "eos")]
            yield (
                padded[2:-2],
                *([word] * length for word in padded[verb : verb + 5]),
                [predicate_dict.get(predicate)] * length,
                [int(abs(position - verb) <= 2) for position in range(length)],
                [label_dict.get(label) for label in labels],
            )

    return read


def get_dict() -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
    """The ids of words, of predicates and of labels."""
    sources = (WORDDICT_URL, WORDDICT_MD5), (VERBDICT_URL, VERBDICT_MD5), (TRGDICT_URL, TRGDICT_MD5)
    words, verbs, labels = (common.download(url, "conll05st", md5) for url, md5 in sources)
    return load_dict(words), load_dict(verbs), load_label_dict(labels)


def get_embedding() -> str:
    """The path of the pretrained word vectors."""
    return common.download(EMB_URL, "conll05st", EMB_MD5)


def test() -> Reader:
    """The Wall Street Journal test section; the training set is not free."""
    dictionaries = get_dict()
    words, props = (f"conll05st-release/test.wsj/{kind}/test.wsj.{kind}.gz" for kind in ("words", "props"))
    return reader_creator(corpus_reader(common.download(DATA_URL, "conll05st", DATA_MD5), words, props), *dictionaries)


def fetch() -> None:
    """Download the files now."""
    test()
    get_embedding()
