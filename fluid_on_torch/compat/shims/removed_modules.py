"""Replacements for the parts of `distutils`, `imp`, `imghdr` and `pipes` that training scripts use."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import re
import shlex
import shutil
import sys
from types import ModuleType
from typing import IO, Any

new_module, quote, reload = ModuleType, shlex.quote, importlib.reload

_TRUTH = dict.fromkeys(["y", "yes", "t", "true", "on", "1"], 1)
_TRUTH |= dict.fromkeys(["n", "no", "f", "false", "off", "0"], 0)

# How a file of each format begins.
_IMAGE_SIGNATURES = {
    "jpeg": rb".{6}(JFIF|Exif)|\xff\xd8\xff\xdb",
    "png": rb"\x89PNG\r\n\x1a\n",
    "gif": rb"GIF8[79]a",
    "tiff": rb"MM|II",
    "rgb": rb"\x01\xda",
    "pbm": rb"P[14][ \t\n\r]",
    "pgm": rb"P[25][ \t\n\r]",
    "ppm": rb"P[36][ \t\n\r]",
    "rast": rb"\x59\xa6\x6a\x95",
    "xbm": rb"#define ",
    "bmp": rb"BM",
    "webp": rb"RIFF.{4}WEBP",
    "exr": rb"\x76\x2f\x31\x01",
}


def strtobool(val: str) -> int:
    """1 for a word such as "yes" or "True", 0 for one such as "no"."""
    if val.lower() not in _TRUTH:
        raise ValueError(f"{val!r} is neither true nor false")
    return _TRUTH[val.lower()]


def mkpath(name: str, mode: int = 0o777) -> None:
    """Make a folder and its missing parents."""
    os.makedirs(name or os.curdir, mode, exist_ok=True)


def find_executable(executable: str, path: str | None = None) -> str | None:
    """The file that a shell would run for this name."""
    return shutil.which(executable, path=path)


@functools.total_ordering
class LooseVersion:
    """A version that compares by its runs of digits and of letters."""

    def __init__(self, vstring: str) -> None:
        self.vstring = vstring
        self.version = [int(part) if part.isdigit() else part for part in re.findall(r"\d+|[a-z]+|[^\da-z.]+", vstring)]

    def __str__(self) -> str:
        return self.vstring

    def __eq__(self, other: object) -> bool:
        return self.version == LooseVersion(str(other)).version

    def __lt__(self, other: object) -> bool:
        return self.version < LooseVersion(str(other)).version


def load_source(name: str, pathname: str, file: object = None) -> ModuleType:
    """Import the file at `pathname` as the module `name`."""
    loader = importlib.machinery.SourceFileLoader(name, pathname)
    spec: Any = importlib.util.spec_from_file_location(name, pathname, loader=loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def what(file: str | os.PathLike[str] | IO[bytes], h: bytes | None = None) -> str | None:
    """The format of an image file, or of the leading bytes `h`."""
    if h is not None:
        return next((name for name, start in _IMAGE_SIGNATURES.items() if re.match(start, h, re.DOTALL)), None)
    if isinstance(file, (str, os.PathLike)):
        with open(file, "rb") as stream:
            return what(stream)
    position, head = file.tell(), file.read(32)
    file.seek(position)
    return what(file, head)
