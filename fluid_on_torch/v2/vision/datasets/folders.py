"""Data sets of the image files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.io.loaders.indexed import Dataset
from fluid_on_torch.v2.settings import get_default_dtype
from fluid_on_torch.v2.vision.image import get_image_backend, library

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
Function = Callable[[Any], Any] | None


def has_valid_extension(filename: str, extensions: Sequence[str]) -> bool:
    """Whether the name ends in one of these, in any case."""
    return any(filename.lower().endswith(extension.lower()) for extension in extensions)


def pil_loader(path: str) -> Any:
    """A file as an RGB Pillow image."""
    with library("PIL.Image").open(path) as image:
        return image.convert("RGB")


def cv2_loader(path: str) -> Any:
    """A file as an RGB array."""
    if (pixels := library("cv2").imread(path)) is None:
        raise OSError(f"OpenCV can't read {path} as an image")
    return pixels[..., ::-1].copy()


def default_loader(path: str) -> Any:
    """The loader of the chosen image backend."""
    return cv2_loader(path) if get_image_backend() == "cv2" else pil_loader(path)


def _files(folder: str, extensions: Sequence[str] | None, is_valid_file: Function) -> list[str]:
    found = sorted(os.walk(os.path.expanduser(folder), followlinks=True))
    paths = [os.path.join(parent, name) for parent, _, names in found for name in sorted(names)]
    if extensions is None:
        return list(filter(is_valid_file, paths))
    named = [path for path in paths if has_valid_extension(path, extensions)]
    if is_valid_file and not all(map(is_valid_file, named)) and not departures.meet("folder_filter"):
        return list(filter(is_valid_file, named))
    return named


def make_dataset(
    dir: str, class_to_idx: Mapping[str, int], extensions: Sequence[str] | None, is_valid_file: Function = None
) -> list[tuple[str, int]]:
    """The path and the class of each file in the classes' folders."""
    folders = [(os.path.join(dir, name), class_to_idx[name]) for name in sorted(class_to_idx)]
    return [(path, label) for folder, label in folders for path in _files(folder, extensions, is_valid_file)]


class _Folder(Dataset):
    def __init__(
        self,
        root: str,
        loader: Function = None,
        extensions: Sequence[str] | None = None,
        transform: Function = None,
        is_valid_file: Function = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        self.extensions, self.dtype = extensions or IMG_EXTENSIONS, get_default_dtype()
        self.samples = self._find_samples(is_valid_file)
        if not self.samples:
            raise RuntimeError(f"{type(self).__name__} found no file ending in {', '.join(self.extensions)} in {root}")

    def _find_samples(self, is_valid_file: Function) -> list[Any]:
        return _files(self.root, self.extensions, is_valid_file)

    def _read(self, path: str) -> Any:
        return self.transform(self.loader(path)) if self.transform else self.loader(path)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """Every image under `root`, in the order of the paths. A sample is `[transform(loader(path))]`."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._read(self.samples[index])]


class DatasetFolder(_Folder):
    """`root` has a folder for each class, numbered by name. A sample is `(transform(loader(path)), class)`."""

    def _find_classes(self, dir: str) -> tuple[list[str], dict[str, int]]:
        names = sorted(entry.name for entry in os.scandir(os.path.expanduser(dir)) if entry.is_dir())
        return names, {name: index for index, name in enumerate(names)}

    def _find_samples(self, is_valid_file: Function) -> list[Any]:
        self.classes, self.class_to_idx = self._find_classes(self.root)
        samples = make_dataset(self.root, self.class_to_idx, self.extensions, is_valid_file)
        self.targets = [label for _, label in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self._read(path), label
