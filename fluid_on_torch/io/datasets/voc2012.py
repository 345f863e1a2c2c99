"""Pascal VOC 2012 segmentation. A sample is (RGB image [height, width, 3], classes [height, width]), in uint8."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator

import numpy as np

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["test", "train", "val"]

VOC_URL = "http://host.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
VOC_MD5 = "6cd6e144f989b92b3379bac3b3de84fd"
CACHE_DIR = "voc2012"
_ROOT = "VOCdevkit/VOC2012/"
SET_FILE = _ROOT + "ImageSets/Segmentation/{}.txt"
DATA_FILE = _ROOT + "JPEGImages/{}.jpg"
LABEL_FILE = _ROOT + "SegmentationClass/{}.png"


def reader_creator(filename: str, sub_name: str) -> Reader:
    """A reader of the images that the archive lists under `sub_name`."""
    pillow = common.require("PIL.Image", "Pillow", "voc2012")

    def read() -> Iterator[tuple[np.ndarray, ...]]:
        with tarfile.open(filename) as archive:
            members = {member.name: member for member in archive}
            for name in common.open_member(archive, SET_FILE.format(sub_name)).read().decode().split():
                files = (common.open_member(archive, members[path.format(name)]) for path in (DATA_FILE, LABEL_FILE))
                yield tuple(np.array(pillow.open(file)) for file in files)

    return read


def _part(name: str) -> Reader:
    return reader_creator(common.download(VOC_URL, CACHE_DIR, VOC_MD5), name)


def train() -> Reader:
    """VOC's `trainval` list."""
    return _part("trainval")


def test() -> Reader:
    """VOC's `train` list, as in Paddle: these images are in `train()` too."""
    return _part("train")


def val() -> Reader:
    """VOC's `val` list: these images are in `train()` too."""
    return _part("val")
