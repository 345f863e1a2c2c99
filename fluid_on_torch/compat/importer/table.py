"""Reads the files of `paths` into one table of legacy modules. Imports none of their sources."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Iterable, Mapping

from fluid_on_torch.compat.importer import releases

ITSELF = "."


def is_legacy(path: str) -> bool:
    """Whether a dotted path lies under `paddle`."""
    return path.partition(".")[0] == "paddle"


class Row:
    """Where one legacy module gets its names."""

    def __init__(self) -> None:
        self.listed: dict[str, tuple[str, str]] = {}  # name -> (source, its name there)
        self.whole: list[str] = []
        self.children: set[str] = set()
        self.imports: list[str] = []

    def add(self, entry: str) -> None:
        """Take in one source, written as `paths` describes."""
        source, colon, names = (part.strip() for part in entry.partition(":"))
        if not colon and source not in self.whole:
            self.whole.append(source)
        for item in filter(str.strip, names.split(",")):
            match item.split():
                case [name] if name != ITSELF:
                    self._list(name, source, name)
                case [original, "as", name]:
                    self._list(name, source, original)
                case _:
                    raise ValueError(f"in the source {entry!r}, {item!r} is neither `name` nor `name as other`")

    def _list(self, name: str, source: str, original: str) -> None:
        if name in self.listed:
            raise ValueError(f"{name} is listed twice in one row: from {self.listed[name][0]} and from {source}")
        self.listed[name] = source, original


class Table:
    """Every legacy module, by its canonical path."""

    def __init__(self, areas: Iterable[Mapping[str, Mapping]]) -> None:
        areas = list(areas)
        self.aliases: dict[str, str] = {old: new for area in areas for old, new in area.get("ALIASES", {}).items()}
        self.rows: dict[str, Row] = {}
        self.mains: dict[str, str] = {}
        self._paddle_names: dict[str, frozenset[str] | None] = {}
        self._add("paddle.fluid")
        for alias in self.aliases:
            parent, _, child = alias.rpartition(".")
            self._add(self.canonical(parent)).children.add(child)
            self._add(self.canonical(alias))
        for area in areas:
            for path, entries in area.get("ROWS", {}).items():
                row = self._add(self.canonical(path))
                if row.listed or row.whole:
                    raise ValueError(f"the module {path} has two rows")
                for entry in entries:
                    row.add(entry)
            for path, others in area.get("IMPORTS", {}).items():
                self._add(self.canonical(path)).imports += others
            for path, function in area.get("MAINS", {}).items():
                self._add(self.canonical(path))
                self.mains[self.canonical(path)] = function

    def _add(self, path: str) -> Row:
        if path not in self.rows:
            self.rows[path] = Row()
            parent, _, child = path.rpartition(".")
            if parent:
                self._add(parent).children.add(child)
        return self.rows[path]

    def canonical(self, path: str) -> str:
        """`path` with its aliases followed: `paddle.base.core` is `paddle.fluid.core`."""
        parent, _, child = path.rpartition(".")
        resolved = f"{self.canonical(parent)}.{child}" if parent else path
        target = self.aliases.get(path) or self.aliases.get(resolved)
        return self.canonical(target) if target else resolved

    def paddle_names(self, path: str) -> frozenset[str] | None:
        """The names that the real releases have in a module, or None if none of them has the module."""
        if path not in self._paddle_names:
            lists = self._recorded.get(path)
            self._paddle_names[path] = None if lists is None else frozenset(" ".join(lists).split())
        return self._paddle_names[path]

    @functools.cached_property
    def _recorded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for line in releases.lines():
            if line.how == "imported":
                found.setdefault(self.canonical(line.path), []).append(line.names)
        return found

    def __contains__(self, path: str) -> bool:
        return self.canonical(path) in self.rows


@functools.cache
def table() -> Table:
    """The merged table."""
    paths = importlib.import_module(f"{__package__}.paths")
    names = sorted(module.name for module in pkgutil.iter_modules(paths.__path__))
    return Table(vars(importlib.import_module(f"{paths.__name__}.{name}")) for name in names)
