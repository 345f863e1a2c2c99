"""A subset of WMT14 French to English. A sample is the ids of (<s> source <e>, <s> target, target <e>)."""

from __future__ import annotations

import itertools
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["get_dict", "test", "train"]

URL_TRAIN, MD5_TRAIN = "http://paddlemodels.bj.bcebos.com/wmt/wmt14.tgz", "0791583d57d5beb693b9414c5b36798c"
START, END, UNK = "<s>", "<e>", "<unk>"
UNK_IDX = 2

_LONGEST = 80


def sentence_pairs(lines: Iterable[bytes]) -> Iterator[list[list[str]]]:
    """The words on either side of each line's tab. Other lines are passed over."""
    for line in lines:
        if len(sides := line.decode().strip().split("\t")) == 2:
            yield [side.split() for side in sides]


def _vocabularies(archive: tarfile.TarFile, size: int) -> Iterator[dict[str, int]]:
    for ending in ("src.dict", "trg.dict"):
        member = next((name for name in archive.getnames() if name.endswith(ending)), ending)
        lines = itertools.islice(common.open_member(archive, member), int(size))
        yield {line.strip().decode(): index for index, line in enumerate(lines)}


def reader_creator(tar_file: str, file_name: str, dict_size: int) -> Reader:
    """A reader of the archive's files that end in `file_name`, without the pairs longer than 80 words."""

    def read() -> Iterator[tuple[list[int], list[int], list[int]]]:
        with tarfile.open(tar_file) as archive:
            source_ids, target_ids = _vocabularies(archive, dict_size)
            for name in archive.getnames():
                if name.endswith(file_name):
                    for source_words, target_words in sentence_pairs(common.open_member(archive, name)):
                        source = [source_ids.get(word, UNK_IDX) for word in (START, *source_words, END)]
                        target = [target_ids.get(word, UNK_IDX) for word in target_words]
                        if max(len(source), len(target)) <= _LONGEST:
                            yield source, [target_ids[START], *target], [*target, target_ids[END]]

    return read


def fetch() -> str:
    """Download the archive now, and return its path."""
    return common.download(URL_TRAIN, "wmt14", MD5_TRAIN)


def train(dict_size: int) -> Reader:
    """The training pairs, over the first `dict_size` words of each language."""
    return reader_creator(fetch(), "train/train", dict_size)


def test(dict_size: int) -> Reader:
    """The test pairs."""
    return reader_creator(fetch(), "test/test", dict_size)


def gen(dict_size: int) -> Reader:
    """The pairs for generation."""
    return reader_creator(fetch(), "gen/gen", dict_size)


def get_dict(dict_size: int, reverse: bool = True) -> tuple[dict[Any, Any], ...]:
    """The source and target vocabularies: id to word, or word to id without `reverse`."""
    with tarfile.open(fetch()) as archive:
        return tuple(
            {index: word for word, index in ids.items()} if reverse else ids
            for ids in _vocabularies(archive, dict_size)
        )
