"""Which library reads images, and how the three kinds of image are told apart."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice

_PACKAGES = {"cv2": "opencv-python-headless", "PIL": "Pillow", "scipy": "scipy"}
_backend = "pil"


def library(module: str) -> Any:
    """An optional dependency, or an error that says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"paddle.vision needs {module}: pip install {_PACKAGES[module.split('.')[0]]}") from error


def is_pil_image(img: Any) -> bool:
    """Whether it is a Pillow image."""
    return isinstance(img, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def is_numpy_image(img: Any) -> bool:
    """Whether it is an array [H, W] or [H, W, C]."""
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def is_tensor_image(img: Any) -> bool:
    """Whether it is a tensor, which holds an image as [C, H, W]."""
    return isinstance(img, Value)


def image_size(img: Any) -> tuple[int, int]:
    """Width and height."""
    if is_pil_image(img):
        return img.size
    if is_numpy_image(img):
        return img.shape[1], img.shape[0]
    if is_tensor_image(img):
        return img.shape[-1], img.shape[-2]
    kind = f"an array of shape {list(img.shape)}" if isinstance(img, np.ndarray) else type(img).__name__
    raise TypeError(f"an image is a Pillow image, an array [H, W] or [H, W, C], or a tensor [C, H, W]; got {kind}")


def set_image_backend(backend: str) -> None:
    """Choose what data sets and `image_load` give: Pillow images with "pil", and arrays with "cv2"."""
    global _backend
    check_choice("set_image_backend", "backend", backend, ("pil", "cv2", "tensor"))
    _backend = backend


def get_image_backend() -> str:
    """What `set_image_backend` chose, at first "pil"."""
    return _backend


def image_load(path: Any, backend: str | None = None) -> Any:
    """A file as a Pillow image or, with "cv2", as a BGR array, which is None if the file can't be read."""
    check_choice("image_load", "backend", backend or _backend, ("pil", "cv2"))
    return library("PIL.Image").open(path) if (backend or _backend) == "pil" else library("cv2").imread(str(path))
