"""WMT16 multimodal English and German. A sample is the ids of (<s> source <e>, <s> target, target <e>)."""

from __future__ import annotations

import collections
import functools
import os
import tarfile
from collections.abc import Iterator
from typing import Any

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.datasets.wmt14 import sentence_pairs
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["fetch", "get_dict", "test", "train", "validation"]

DATA_URL, DATA_MD5 = "http://paddlemodels.bj.bcebos.com/wmt/wmt16.tar.gz", "0c38be43600334966403524a40dcd81e"
TOTAL_EN_WORDS, TOTAL_DE_WORDS = 11250, 19220
START_MARK, END_MARK, UNK_MARK = "<s>", "<e>", "<unk>"

_START, _END, _UNKNOWN = range(3)


def _column(lang: str) -> int:
    if lang not in ("en", "de"):
        raise ValueError(f"wmt16: the language must be 'en' or 'de', got {lang!r}")
    return int(lang == "de")


def _pairs(path: str, member: str) -> Iterator[list[list[str]]]:
    with tarfile.open(path) as archive:
        yield from sentence_pairs(common.open_member(archive, member))


@functools.lru_cache(maxsize=2)
def _commonest_first(path: str, column: int) -> list[str]:
    counts = collections.Counter(word for pair in _pairs(path, "wmt16/train") for word in pair[column])
    return [START_MARK, END_MARK, UNK_MARK, *(word for word, _ in counts.most_common())]


def _words(path: str | None, column: int, size: int) -> list[str]:
    """The first `size` words. A list that Paddle left in the cache wins, since old checkpoints follow its order."""
    size = min(int(size), (TOTAL_EN_WORDS, TOTAL_DE_WORDS)[column])
    cached = os.path.join(common.DATA_HOME, "wmt16", f"{('en', 'de')[column]}_{size}.dict")
    if os.path.exists(cached):
        with open(cached, "rb") as file:
            if len(words := [line.strip().decode() for line in file]) == size:
                return words
    return _commonest_first(path or fetch(), column)[: size if size >= 3 else None]


def reader_creator(tar_file: str, file_name: str, src_dict_size: int, trg_dict_size: int, src_lang: str) -> Reader:
    """A reader of one file of the archive, translating from `src_lang`."""
    column = _column(src_lang)

    def read() -> Iterator[tuple[list[int], list[int], list[int]]]:
        source_ids, target_ids = (
            {word: index for index, word in enumerate(_words(tar_file, side, size))}
            for side, size in ((column, src_dict_size), (1 - column, trg_dict_size))
        )
        for pair in _pairs(tar_file, file_name):
            source = [source_ids.get(word, _UNKNOWN) for word in pair[column]]
            target = [target_ids.get(word, _UNKNOWN) for word in pair[1 - column]]
            yield [_START, *source, _END], [_START, *target], [*target, _END]

    return read


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(DATA_URL, "wmt16", DATA_MD5, "wmt16.tar.gz")


def _part(name: str, source_size: int, target_size: int, src_lang: str) -> Reader:
    _column(src_lang)  # A wrong language is reported before the download.
    return reader_creator(fetch(), f"wmt16/{name}", source_size, target_size, src_lang)


def train(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """The training pairs, over the commonest words of each language."""
    return _part("train", src_dict_size, trg_dict_size, src_lang)


def test(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """The test pairs."""
    return _part("test", src_dict_size, trg_dict_size, src_lang)


def validation(src_dict_size: int, trg_dict_size: int, src_lang: str = "en") -> Reader:
    """The validation pairs."""
    return _part("val", src_dict_size, trg_dict_size, src_lang)


def get_dict(lang: str, dict_size: int, reverse: bool = False) -> dict[Any, Any]:
    """One language's vocabulary: word to id, or id to word with `reverse`."""
    words = _words(None, _column(lang), dict_size)
    return dict(enumerate(words)) if reverse else {word: index for index, word in enumerate(words)}
