"""Finding the lines of the user's own code."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

PROBE = os.path.dirname(os.path.abspath(__file__))
COMPARE = os.path.dirname(PROBE) + os.sep
OURS = os.path.dirname(os.path.dirname(PROBE)) + os.sep
_LIBRARIES = (OURS, os.path.dirname(os.__file__) + os.sep, "<")
_START = os.getcwd() + os.sep
_FRAMES = 3


@functools.lru_cache(None)
def is_users(file: str) -> bool:
    """Whether a file is neither Python's, nor an installed package's, nor ours."""
    return not file.startswith(_LIBRARIES) and {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def stack() -> Iterator[tuple[str, int]]:
    """The files and lines now running, innermost first."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def _shown(file: str) -> str:
    """A baseline is committed, so it holds no path from outside the working folder."""
    file = os.path.abspath(file)
    return file[len(_START) :].replace(os.sep, "/") if file.startswith(_START) else os.path.basename(file)


def locate(frames: Iterable[tuple[str, int]]) -> dict[str, Any]:
    """The user's innermost frames as `lines` ("train.py:12"), and the `code` on the first of them."""
    own = [(file, line) for file, line in frames if is_users(file)][:_FRAMES]
    if not own:
        return {}
    return {"lines": [f"{_shown(file)}:{line}" for file, line in own], "code": linecache.getline(*own[0]).strip()[:160]}
