"""Oxford 102 flowers. By default a sample is (3 x 224 x 224 float32 values, BGR, flattened; class)."""

from __future__ import annotations

import functools
import os
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fluid_on_torch.io.datasets import common, image
from fluid_on_torch.io.readers import map_readers, xmap_readers
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["test", "train", "valid"]

_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
DATA_URL, DATA_MD5 = f"{_PREFIX}102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"
LABEL_URL, LABEL_MD5 = f"{_PREFIX}imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"
SETID_URL, SETID_MD5 = f"{_PREFIX}setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"
# Paddle trains on the official test set, which is the larger one.
TRAIN_FLAG, TEST_FLAG, VALID_FLAG = "tstid", "trnid", "valid"

Mapper = Callable[[tuple[bytes, int]], Any]


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[np.ndarray, int]:
    """Decode, resize to 256, crop to 224 (at random when training) and subtract the ImageNet mean."""
    encoded, label = sample
    pixels = image.simple_transform(image.load_image_bytes(encoded), 256, 224, is_train, mean=[103.94, 116.78, 123.68])
    return pixels.flatten(), label


train_mapper, test_mapper = (functools.partial(default_mapper, is_train) for is_train in (True, False))


def reader_creator(
    data_file: str,
    label_file: str,
    setid_file: str,
    dataset_name: str,
    mapper: Mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """A reader of `mapper((JPEG bytes, class))` for the images of one part, in the archive's order."""
    loadmat = common.require("scipy.io", "scipy", "flowers").loadmat
    labels = loadmat(label_file)["labels"].ravel().tolist()
    numbers = loadmat(setid_file)[dataset_name].ravel().tolist()
    classes = {f"jpg/image_{number:05d}.jpg": int(labels[number - 1]) - 1 for number in numbers}

    def one_pass() -> Iterator[tuple[bytes, int]]:
        with tarfile.open(data_file) as archive:
            for member in archive:
                if member.name in classes:
                    yield common.open_member(archive, member).read(), classes[member.name]

    def read() -> Iterator[tuple[bytes, int]]:
        yield from one_pass()
        while cycle:
            yield from one_pass()

    if use_xmap:
        return xmap_readers(mapper, read, min(4, os.cpu_count() or 1), buffered_size)
    return map_readers(mapper, read)


def fetch() -> tuple[str, str, str]:
    """Download the images, labels and split now, and return their paths."""
    sources = (DATA_URL, DATA_MD5), (LABEL_URL, LABEL_MD5), (SETID_URL, SETID_MD5)
    images, labels, parts = (common.download(url, "flowers", md5) for url, md5 in sources)
    return images, labels, parts


def train(
    mapper: Mapper = train_mapper, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False
) -> Reader:
    """The 6,149 training images."""
    return reader_creator(*fetch(), TRAIN_FLAG, mapper, buffered_size, use_xmap, cycle)


def test(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True, cycle: bool = False) -> Reader:
    """The 1,020 test images."""
    return reader_creator(*fetch(), TEST_FLAG, mapper, buffered_size, use_xmap, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    """The 1,020 validation images."""
    return reader_creator(*fetch(), VALID_FLAG, mapper, buffered_size, use_xmap)
