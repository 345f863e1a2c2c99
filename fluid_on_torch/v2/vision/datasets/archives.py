"""The standard data sets, from the files that `paddle.dataset` downloads.

All take `transform`, a function of the image; `download`, without which the files must be named; and `backend`:
"pil" for Pillow images, or "cv2" for arrays, which are cast to the default dtype after the transform.
"""

from __future__ import annotations

import io
import os
import tarfile
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fluid_on_torch.framework.checks import check_choice, require
from fluid_on_torch.io.datasets import cifar, common, flowers, mnist, voc2012
from fluid_on_torch.io.loaders.indexed import Dataset
from fluid_on_torch.v2.settings import get_default_dtype
from fluid_on_torch.v2.vision.image import get_image_backend, library

Transform = Callable[[Any], Any] | None


class _Images(Dataset):
    def __init__(
        self, mode: str, modes: Collection[str], transform: Transform, download: bool, backend: str | None
    ) -> None:
        self.mode, self.transform, self._download = mode.lower(), transform, download
        self.backend, self.dtype = backend or get_image_backend(), get_default_dtype()
        require(self.mode in modes, f"{type(self).__name__}: mode must be one of {', '.join(modes)}, got {mode!r}")
        check_choice(type(self).__name__, "backend", self.backend, ("pil", "cv2"))

    def _file(self, given: Any, url: str, folder: str, md5: str) -> str:
        require(given or self._download, f"{type(self).__name__}: with download=False, name the file of {url}")
        return os.fspath(given) if given else common.download(url, folder, md5)

    def _finished(self, image: Any) -> Any:
        if self.backend == "cv2":
            image = np.array(image)
        elif isinstance(image, np.ndarray):
            image = library("PIL.Image").fromarray(image.astype(np.uint8))
        image = self.transform(image) if self.transform else image
        return image if self.backend == "pil" else image.astype(self.dtype)


class _TarIndex:
    """Reads members of an archive by name. It keeps no open file, so a loader's workers can share it."""

    def __init__(self, path: str) -> None:
        self._path, self._unpacked = path, {}
        with tarfile.open(path) as archive:
            is_plain = isinstance(archive.fileobj, io.BufferedReader)
            self._places = {member.name: (member.offset_data, member.size) for member in archive if is_plain}
            if not is_plain:  # A compressed archive can't be read from the middle.
                self._unpacked = {x.name: common.open_member(archive, x).read() for x in archive if x.isfile()}

    def read(self, name: str) -> bytes:
        if name in self._unpacked:
            return self._unpacked[name]
        if name not in self._places:
            raise KeyError(f"{self._path} holds no file {name}")
        start, size = self._places[name]
        return np.fromfile(self._path, np.uint8, size, offset=start).tobytes()

    def image(self, name: str) -> Any:
        return library("PIL.Image").open(io.BytesIO(self.read(name)))


class MNIST(_Images):
    """Handwritten digits, "train" or "test". A sample is (image 28 x 28, int64 label [1])."""

    NAME = "mnist"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = mnist.TRAIN_IMAGE_URL, mnist.TRAIN_IMAGE_MD5
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = mnist.TRAIN_LABEL_URL, mnist.TRAIN_LABEL_MD5
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = mnist.TEST_IMAGE_URL, mnist.TEST_IMAGE_MD5
    TEST_LABEL_URL, TEST_LABEL_MD5 = mnist.TEST_LABEL_URL, mnist.TEST_LABEL_MD5

    def __init__(
        self,
        image_path: str | None = None,
        label_path: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, download, backend)
        self.image_path, self.label_path = (
            self._file(given, getattr(self, f"{part}_URL"), self.NAME, getattr(self, f"{part}_MD5"))
            for given, part in ((image_path, f"{self.mode.upper()}_IMAGE"), (label_path, f"{self.mode.upper()}_LABEL"))
        )
        self.images = list(mnist._read_idx(self.image_path, 3).astype(np.float32))
        self.labels = list(mnist._read_idx(self.label_path, 1).astype(np.int64))

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        return self._finished(np.reshape(self.images[idx], (28, 28))), self.labels[idx].astype(np.int64)

    def __len__(self) -> int:
        return len(self.labels)


def _fashion(url: str) -> str:
    return url.replace("/mnist/", "/fashion_mnist/")


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in MNIST's format."""

    NAME = "fashion-mnist"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = _fashion(mnist.TRAIN_IMAGE_URL), "8d4fb7e6c68d591d4c3dfef9ec88bf0d"
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = _fashion(mnist.TRAIN_LABEL_URL), "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = _fashion(mnist.TEST_IMAGE_URL), "bef4ecab320f06d8554ea6380940ec79"
    TEST_LABEL_URL, TEST_LABEL_MD5 = _fashion(mnist.TEST_LABEL_URL), "bb300cfdad3c16e7a12a480ee83cd310"


class Cifar10(_Images):
    """CIFAR-10, "train" or "test". A sample is (RGB image 32 x 32, int64 label)."""

    data_url, data_md5 = cifar.CIFAR10_URL, cifar.CIFAR10_MD5
    _BATCHES = {"train": "data_batch", "test": "test_batch"}

    def __init__(
        self,
        data_file: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, self._BATCHES, transform, download, backend)
        self.data_file = self._file(data_file, self.data_url, "cifar", self.data_md5)
        batches = dict(cifar.batches(self.data_file, self._BATCHES[self.mode]))
        self.data = [sample for name in sorted(batches) for sample in batches[name]]

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        pixels, label = self.data[idx]
        return self._finished(np.reshape(pixels, (3, 32, 32)).transpose(1, 2, 0)), np.array(label, np.int64)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """CIFAR-100, with its fine labels."""

    data_url, data_md5 = cifar.CIFAR100_URL, cifar.CIFAR100_MD5
    _BATCHES = {"train": "train", "test": "test"}


class Flowers(_Images):
    """Oxford 102 flowers, "train", "test" or "valid". A sample is (RGB image, int64 label [1], counted from 1)."""

    def __init__(
        self,
        data_file: str | None = None,
        label_file: str | None = None,
        setid_file: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        parts = {"train": flowers.TRAIN_FLAG, "test": flowers.TEST_FLAG, "valid": flowers.VALID_FLAG}
        super().__init__(mode, parts, transform, download, backend)
        loadmat = library("scipy.io").loadmat
        self._archive = _TarIndex(self._file(data_file, flowers.DATA_URL, "flowers", flowers.DATA_MD5))
        self.labels = loadmat(self._file(label_file, flowers.LABEL_URL, "flowers", flowers.LABEL_MD5))["labels"][0]
        split = loadmat(self._file(setid_file, flowers.SETID_URL, "flowers", flowers.SETID_MD5))
        self.indexes = split[parts[self.mode]][0]

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        number = int(self.indexes[idx])
        image = self._archive.image(f"jpg/image_{number:05d}.jpg")
        return self._finished(image), np.array([self.labels[number - 1]], np.int64)

    def __len__(self) -> int:
        return len(self.indexes)


class VOC2012(_Images):
    """Pascal VOC 2012 segmentation. A sample is (RGB image, image of classes).

    As in Paddle, "train" is VOC's `trainval`, "test" its `train`, and "valid" its `val`.
    """

    def __init__(
        self,
        data_file: str | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        lists = {"train": "trainval", "test": "train", "valid": "val"}
        super().__init__(mode, lists, transform, download, backend)
        url = "https://dataset.bj.bcebos.com/voc/VOCtrainval_11-May-2012.tar"
        self.data_file = self._file(data_file, url, voc2012.CACHE_DIR, voc2012.VOC_MD5)
        self._archive = _TarIndex(self.data_file)
        names = self._archive.read(voc2012.SET_FILE.format(lists[self.mode])).decode().split()
        self.data, self.labels = ([x.format(name) for name in names] for x in (voc2012.DATA_FILE, voc2012.LABEL_FILE))

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        classes = self._archive.image(self.labels[idx])
        image = self._finished(self._archive.image(self.data[idx]))
        return image, classes if self.backend == "pil" else np.array(classes, self.dtype)

    def __len__(self) -> int:
        return len(self.data)
