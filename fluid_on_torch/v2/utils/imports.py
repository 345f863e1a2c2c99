"""Optional imports, and marking functions as deprecated."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

__all__ = ["deprecated", "try_import"]

_PACKAGES = {"cv2": "opencv-python", "PIL": "Pillow", "sklearn": "scikit-learn", "yaml": "PyYAML"}


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise an ImportError that says what to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        top = module_name.partition(".")[0]
        raise ImportError(err_msg or f"{module_name} is needed: pip install {_PACKAGES.get(top, top)}") from error


def deprecated(update_to: str = "", since: str = "", reason: str = "", level: int = 0) -> Callable[[Any], Any]:
    """A decorator. At level 0 it leaves the function alone, at 1 each call warns, and at 2 each call raises."""

    def decorate(function: Any) -> Any:
        notes = [since and f" since {since}", update_to and f": use {update_to}", reason and f" ({reason})"]
        message = f"{function.__module__}.{function.__name__} is deprecated{''.join(notes)}"

        @functools.wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            if level > 1:
                raise RuntimeError(message)
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*arguments, **keywords)

        return guarded if level else function

    return decorate
