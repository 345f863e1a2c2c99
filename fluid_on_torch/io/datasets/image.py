"""Image preprocessing with OpenCV. Images are [height, width, 3] in BGR order, or [height, width] if grey."""

from __future__ import annotations

import os
import pickle
import tarfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import groups_of

__all__ = [
    "batch_images_from_tar",
    "center_crop",
    "left_right_flip",
    "load_and_transform",
    "load_image",
    "load_image_bytes",
    "random_crop",
    "resize_short",
    "simple_transform",
    "to_chw",
]


def _opencv() -> Any:
    return common.require("cv2", "opencv-python-headless", "image")


def load_image_bytes(bytes: Any, is_color: bool = True) -> np.ndarray:
    """Decode an image. As with OpenCV, one that can't be decoded gives None."""
    return _opencv().imdecode(np.frombuffer(bytearray(bytes), np.uint8), int(bool(is_color)))


def load_image(file: str, is_color: bool = True) -> np.ndarray:
    """Read an image. As with OpenCV, one that can't be read gives None."""
    return _opencv().imread(os.fspath(file), int(bool(is_color)))


def resize_short(im: np.ndarray, size: int) -> np.ndarray:
    """Scale bicubically, so that the shorter side is `size`."""
    shorter = min(im.shape[:2])
    height, width = (side * size // shorter for side in im.shape[:2])
    return _opencv().resize(im, (width, height), interpolation=_opencv().INTER_CUBIC)


def to_chw(im: np.ndarray, order: Sequence[int] = (2, 0, 1)) -> np.ndarray:
    """Move the channels to the front."""
    if im.ndim != len(order):
        raise AssertionError(f"to_chw: the order {order} does not fit an image of shape {im.shape}")
    return im.transpose(order)


def _margins(im: np.ndarray, size: int, caller: str) -> list[int]:
    if size > min(im.shape[:2]):
        raise ValueError(f"{caller}: can't cut a square of {size} from an image of shape {im.shape}")
    return [side - size for side in im.shape[:2]]


def center_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    """The square of side `size` in the middle. The image's rank already tells `is_color`."""
    top, left = (margin // 2 for margin in _margins(im, size, "center_crop"))
    return im[top : top + size, left : left + size]


def random_crop(im: np.ndarray, size: int, is_color: bool = True) -> np.ndarray:
    """A square of side `size`, placed by NumPy's global generator."""
    top, left = (np.random.randint(0, margin + 1) for margin in _margins(im, size, "random_crop"))
    return im[top : top + size, left : left + size]


def left_right_flip(im: np.ndarray, is_color: bool = True) -> np.ndarray:
    """The mirror image."""
    return im[:, ::-1]


def simple_transform(
    im: np.ndarray, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> np.ndarray:
    """Resize, crop (at random, and flip half the time, when training) and subtract `mean`: float32, channels first."""
    result = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and not np.random.randint(2):
        result = left_right_flip(result)
    result = (to_chw(result) if result.ndim == 3 else result).astype(np.float32)
    if mean is not None:
        offset = np.asarray(mean, np.float32)
        result -= offset.reshape(-1, 1, 1) if offset.ndim == 1 and is_color else offset
    return result


def load_and_transform(
    filename: str, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: Any = None
) -> np.ndarray:
    """`load_image`, then `simple_transform`."""
    if (pixels := load_image(filename, is_color)) is None:
        raise ValueError(f"load_and_transform: {filename} is missing or is not an image")
    return simple_transform(pixels, resize_size, crop_size, is_train, is_color, mean)


def batch_images_from_tar(
    data_file: str, dataset_name: str, img2label: dict[str, Any], num_per_batch: int = 1024
) -> str:
    """Pickle the named images as `{"data": [...], "label": [...]}` batches, once. Returns the file that lists them."""
    folder = os.path.join(f"{data_file}_batch", dataset_name)
    listing = f"{folder}.txt"
    if os.path.exists(listing):
        return listing
    os.makedirs(folder, exist_ok=True)
    # The listing appears last, so that an interrupted run is not taken for a finished one.
    with tarfile.open(data_file) as archive, open(f"{listing}.part", "w") as names:
        wanted = (member for member in archive if member.name in img2label)
        images = ((common.open_member(archive, member).read(), img2label[member.name]) for member in wanted)
        for index, group in enumerate(groups_of(images, num_per_batch)):
            data, labels = map(list, zip(*group))
            path = os.path.abspath(os.path.join(folder, f"batch_{index}"))
            with open(path, "wb") as file:
                pickle.dump({"label": labels, "data": data}, file, protocol=2)
            print(path, file=names)
    os.replace(f"{listing}.part", listing)
    return listing
