"""A set of files and the local modules that they import, with names followed from one file into another."""

from __future__ import annotations

import ast
import dataclasses
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from fluid_on_torch.compat.analysis.sources import Source, Unreadable, find_module, read_source
from fluid_on_torch.compat.analysis.uses import LOCAL, Guard, Usage, Use, find_usage
from fluid_on_torch.compat.importer.table import is_legacy

_MOST_HOPS = 20  # Files may import a name from one another in a circle.


@dataclasses.dataclass(eq=False)
class File:
    """One file, read."""

    source: Source
    usage: Usage
    folders: list[Path]  # Where its absolute imports are looked for.


class Project:
    """Reads each file once, when it is first needed."""

    def __init__(self, search_path: Iterable[Path] = ()) -> None:
        self._search_path = list(search_path)
        self._files: dict[Path, File] = {}
        self._found: dict[tuple[Path, str], list[Path]] = {}

    def file(self, path: Path, importer: File | None = None) -> File:
        """The file at `path`. One that is reached through `importer` looks for imports where that does, too."""
        path = Path(os.path.abspath(path))
        if path not in self._files:
            source = read_source(path)
            try:
                usage = find_usage(source.tree)
            except RecursionError:
                usage = Usage()
                source.unreadable.append(Unreadable(1, "too deeply nested"))
            source.tree = ast.Module([], [])  # A large project's trees take far more memory than its uses.
            top = path.parent
            while (top / "__init__.py").is_file() and top != top.parent:
                top = top.parent
            folders = [*(importer.folders if importer else []), path.parent, top, *_added_to_path(path, usage)]
            self._files[path] = File(source, usage, list(dict.fromkeys([*folders, *self._search_path])))
        return self._files[path]

    def walk(self, roots: Iterable[Path]) -> Iterator[tuple[File, Guard]]:
        """The files at `roots` and all that they import, each with the weakest guard on the way to it."""
        seen: set[Path] = set()
        waiting: list[deque[tuple[Path, File | None]]] = [deque() for _ in Guard]
        waiting[Guard.NONE].extend((Path(os.path.abspath(root)), None) for root in roots)
        for guard in Guard:
            while waiting[guard]:
                path, importer = waiting[guard].popleft()
                if path in seen:
                    continue
                seen.add(path)
                file = self.file(path, importer)
                yield file, guard
                for use in file.usage.uses:
                    found = self.find(file, use.name) if use.is_import else []
                    waiting[max(guard, use.guard)].extend((module, file) for module in found if module.is_file())

    def find(self, file: File, name: str) -> list[Path]:
        """The local modules that lead up to a dotted name in `file`. Empty if it belongs to a library."""
        key = (file.source.path, name)
        if key not in self._found:
            level, parts = _split_relative(name)
            if level:
                package = Path(os.path.normpath(file.source.path.joinpath(*[os.pardir] * level)))
                self._found[key] = find_module([package.name, *parts], [package.parent]) if package.name else []
            else:
                self._found[key] = [] if is_legacy(name) else find_module(parts, file.folders)
        return self._found[key]

    def library_uses(self, file: File) -> Iterator[Use]:
        """The file's uses of libraries and builtins, also those that go through a local module's imports."""
        for use in file.usage.uses:
            root = use.name.partition(".")[0]
            if use.is_free:
                owner = self._owner(file, root)
                if owner is None:
                    yield use
                elif name := self._through(owner, use.name.split("."), 0):
                    yield dataclasses.replace(use, name=name, is_free=False, inherited=_added(use.name, name) + 1)
            elif name := self._follow(file, use.name, 0):
                inherited = _added(use.name, name) + (use.inherited or len(use.name.lstrip(".").split(".")))
                yield use if name == use.name else dataclasses.replace(use, name=name, inherited=inherited)

    def definition(self, file: File, name: str, is_free: bool = False, hops: int = 0) -> tuple[File, list[str]] | None:
        """The file that defines what a dotted name leads into, with the definition's name and the attributes after it.

        The list is empty for a local module as a whole. None stands for anything else.
        """
        if name.startswith(LOCAL):
            return file, name.removeprefix(LOCAL).split(".")
        rest = name.split(".")
        if not is_free:
            (level, parts), found = _split_relative(name), self.find(file, name)
            if not found or found[-1].is_dir():
                return None
            file, rest = self.file(found[-1], file), parts[len(found) - bool(level) :]
            if not rest or rest[0] in ("?", "__dict__"):
                return file, []
        owner = self._owner(file, rest[0])
        alias = owner and owner.usage.bindings[rest[0]]
        return (
            self.definition(owner, ".".join([alias, *rest[1:]]), False, hops + 1)
            if owner and alias and hops < _MOST_HOPS
            else None
        )

    def library_stars(self, file: File) -> list[str]:
        """The libraries whose names reach the file through `import *`."""
        return [star for source in self._starred(file) for star in source.usage.stars if not self.find(source, star)]

    def _follow(self, file: File, name: str, hops: int) -> str | None:
        """The library's name for `name`, or None if the project defines it."""
        if name.startswith(LOCAL):
            return None
        if not self.find(file, name.partition(".")[0] or name):
            return None if name.startswith(".") else name
        found = self.find(file, name)
        level, parts = _split_relative(name)
        rest = parts[len(found) - bool(level) :]
        if found[-1].is_dir():  # A folder of data may have the name of a library.
            return None if level or not rest else name
        owner = self._owner(self.file(found[-1], file), rest[0]) if rest else None
        return self._through(owner, rest, hops + 1) if owner and hops < _MOST_HOPS else None

    def _through(self, owner: File, parts: list[str], hops: int) -> str | None:
        alias = owner.usage.bindings[parts[0]]
        return alias and self._follow(owner, ".".join([alias, *parts[1:]]), hops)

    def _owner(self, file: File, variable: str) -> File | None:
        return next((source for source in self._starred(file) if variable in source.usage.bindings), None)

    def _starred(self, file: File) -> list[File]:
        """The file, and the local modules that it takes all names from."""
        files = [file]
        for source in files:
            for star in source.usage.stars:
                found = self.find(source, star)
                other = self.file(found[-1], source) if found and found[-1].is_file() else source
                if not any(other is known for known in files):
                    files.append(other)
        return files


def _split_relative(name: str) -> tuple[int, list[str]]:
    rest = name.lstrip(".")
    return len(name) - len(rest), rest.split(".") if rest else []


def _added(written: str, followed: str) -> int:
    return followed.count(".") - written.lstrip(".").count(".")


def _added_to_path(path: Path, usage: Usage) -> Iterator[Path]:
    """The folders that a file probably adds to `sys.path`, going by the strings and `dirname` calls that it uses."""
    for use in usage.uses:
        if use.name in ("sys.path", "sys.path.extend"):  # It is assigned to, in part or whole.
            yield from path.parents[1:3]
        if use.name in ("sys.path.append", "sys.path.insert") and use.call and use.call.args:
            nodes = list(ast.walk(use.call.args[-1]))
            texts = [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
            pieces = [str(node.value) for node in sorted(texts, key=lambda node: (node.lineno, node.col_offset))]
            ups = sum(getattr(node, "attr", None) in ("dirname", "parent", "pardir") for node in nodes)
            if not (len(nodes) == 1 and pieces):
                pieces = [piece.lstrip("/") for piece in pieces]
            yield Path(os.path.normpath(path.parent.joinpath(*[os.pardir] * (ups - 1), *pieces)))
            if any(isinstance(node, ast.Name) and node.id not in ("os", "__file__") for node in nodes):
                yield from path.parents[1:3]  # A variable holds it. It is nearly always the project's top.
