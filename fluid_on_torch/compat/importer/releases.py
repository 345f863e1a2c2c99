"""What the real releases of Paddle hold: every module, and what each of its names stands for.

`tests/record_names.py` writes `paddle_names.tsv.gz`, with a line for each module of each release. Its columns are the
path; the release; `imported`, or `read` if only the source could be read; the names; a description of each name; and
the names that `import *` gives. A description is a letter, and then:

=========  ============================================================================================================
`f12`      A function. The number is the same under every name that the release has for that object.
`c12:3,4`  A class, and its ancestors. `e` in place of `c` is an exception.
`v12`      Any other value. A number, a string or the like is just `v`.
`k"@TMP"`  A named constant, in JSON.
`mos`      A module. `mfunctools:reduce` is another library's object.
=========  ============================================================================================================
"""

from __future__ import annotations

import functools
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PADDLE_NAMES = Path(__file__).with_name("paddle_names.tsv.gz")


class Line(NamedTuple):
    """One module of one release."""

    path: str
    release: str
    how: str
    names: str
    descriptions: str
    starred: str


@functools.cache
def lines() -> list[Line]:
    """The whole list."""
    return [Line(*line.split("\t")) for line in gzip.decompress(PADDLE_NAMES.read_bytes()).decode().splitlines()]


class Release:
    """One release's modules, under the paths that `canonical` gives them."""

    def __init__(self, name: str, canonical: Callable[[str], str]) -> None:
        self.modules: dict[str, list[Line]] = {}
        self._names: dict[str, dict[str, str]] = {}
        for line in lines():
            if line.release == name:
                self.modules.setdefault(canonical(line.path), []).append(line)
        for path in list(self.modules):  # Some packages have no `__init__.py`.
            while path := path.rpartition(".")[0]:
                self.modules.setdefault(path, [])

    def names(self, path: str) -> dict[str, str]:
        """The description of each name of a module."""
        if path not in self._names:
            found = self.modules.get(path, ())
            self._names[path] = {n: d for line in found for n, d in zip(line.names.split(), line.descriptions.split())}
        return self._names[path]

    def starred(self, path: str) -> list[str]:
        """The names that `from path import *` gives."""
        return [name for line in self.modules.get(path, ()) for name in line.starred.split()]

    @functools.cached_property
    def places(self) -> dict[str, list[tuple[str, str]]]:
        """For each description, the modules and names that have it."""
        found: dict[str, list[tuple[str, str]]] = {}
        for path in self.modules:
            for name, description in self.names(path).items():
                found.setdefault(description, []).append((path, name))
        return found

    def descendants(self, description: str) -> list[str]:
        """The descriptions of the classes that derive from a class."""
        number = description[1:].partition(":")[0]
        return [other for other in self.places if other[0] in "ce" and number in other.partition(":")[2].split(",")]
