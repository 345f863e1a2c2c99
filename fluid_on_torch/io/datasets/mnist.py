"""MNIST handwritten digits. A sample is (784 float32 pixels in [-1, 1], digit)."""

from __future__ import annotations

import gzip
from collections.abc import Iterator

import numpy as np

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["test", "train"]

URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = f"{URL_PREFIX}train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"
TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = f"{URL_PREFIX}train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"
TEST_IMAGE_URL, TEST_IMAGE_MD5 = f"{URL_PREFIX}t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"
TEST_LABEL_URL, TEST_LABEL_MD5 = f"{URL_PREFIX}t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"


def _read_idx(path: str, rank: int) -> np.ndarray:
    """A gzipped IDX file of bytes, as [count, values]."""
    with gzip.open(path) as file:
        content = file.read()
    header = 4 + 4 * rank
    shape = np.frombuffer(content[4:header], ">u4").tolist()
    if content[:4] != bytes([0, 0, 8, rank]) or len(shape) != rank or len(content) - header < np.prod(shape):
        raise ValueError(f"{path} is not a complete IDX file of rank {rank}")
    return np.frombuffer(content, np.uint8, int(np.prod(shape)), header).reshape(shape[0], -1)


def reader_creator(image_filename: str, label_filename: str, buffer_size: int) -> Reader:
    """A reader of any pair of files in MNIST's format, converted `buffer_size` images at a time."""

    def read() -> Iterator[tuple[np.ndarray, int]]:
        images, labels = _read_idx(image_filename, 3), _read_idx(label_filename, 1).ravel().tolist()
        if len(images) < len(labels):
            raise ValueError(f"{image_filename} has {len(images)} images for {len(labels)} labels")
        for start in range(0, len(labels), buffer_size):
            rows = slice(start, start + buffer_size)
            yield from zip(images[rows].astype(np.float32) / 255 * 2 - 1, labels[rows])

    return read


def train() -> Reader:
    """The 60,000 training samples."""
    images = common.download(TRAIN_IMAGE_URL, "mnist", TRAIN_IMAGE_MD5)
    return reader_creator(images, common.download(TRAIN_LABEL_URL, "mnist", TRAIN_LABEL_MD5), 100)


def test() -> Reader:
    """The 10,000 test samples."""
    images = common.download(TEST_IMAGE_URL, "mnist", TEST_IMAGE_MD5)
    return reader_creator(images, common.download(TEST_LABEL_URL, "mnist", TEST_LABEL_MD5), 100)


def fetch() -> None:
    """Download the files now."""
    train()
    test()
