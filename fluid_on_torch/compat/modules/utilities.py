"""Small modules of Paddle's that have nothing to do with tensors: decorators, logging, and facts about the build."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def wrap_decorator(decorator_func: Decorator) -> Decorator:
    """Make a decorator keep the name, docstring and signature of what it decorates."""

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(func)(lambda *args, **kwargs: decorator_func(func)(*args, **kwargs))

    return decorate


signature_safe_contextmanager = wrap_decorator(contextlib.contextmanager)


def deprecated(since: str, instead: str, extra_message: str = "") -> Decorator:
    """A decorator that names a function's successor on stderr at every call."""

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def announce(*args: Any, **kwargs: Any) -> Any:
            print(
                f"{func.__name__} is deprecated since {since}: use {instead}. {extra_message}".strip(), file=sys.stderr
            )
            return func(*args, **kwargs)

        return announce

    return decorate


def get_logger(name: str, level: int | str, fmt: str | None = None) -> logging.Logger:
    """A logger that writes to stderr by itself, whatever the root logger does."""
    to_stderr = logging.StreamHandler()
    to_stderr.setFormatter(logging.Formatter(fmt or None))
    named = logging.getLogger(name)
    named.propagate = False
    named.addHandler(to_stderr)
    named.setLevel(level)
    return named


def check_import_scipy(OsName: str) -> None:
    """On Windows (`"nt"`), explain a SciPy that is installed but can't load its libraries."""
    if OsName != "nt":
        return
    try:
        import scipy.io  # noqa: F401
    except ImportError as error:
        if "DLL load failed" in str(error):
            raise ImportError(f"{error}\nSciPy needs the Microsoft Visual C++ Redistributable.") from error


def _native_folder(name: str) -> str:
    warnings.warn(f"there is no folder {name}: C++ operators can't be built against fluid_on_torch", stacklevel=3)
    return str(Path(__file__).parents[2] / name)


def get_include() -> str:
    """Where Paddle would have its C++ headers. Scripts ask for it even when they build nothing, so this only warns."""
    return _native_folder("include")


def get_lib() -> str:
    """Where Paddle would have its shared libraries."""
    return _native_folder("libs")
