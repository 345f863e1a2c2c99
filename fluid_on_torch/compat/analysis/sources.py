"""Reads Python files and notebooks into syntax trees, and finds the files that they import. Runs none of them."""

from __future__ import annotations

import ast
import io
import json
import re
import tokenize
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

# Python 2 syntax, as it shows in the line that Python 3 stops at.
_PYTHON_2 = re.compile(
    r"""\b(print|exec)\s+[^\s(=]|\bprint\s*["'>]|\bexcept\b[^:]*,\s*\w+\s*:|\braise\s+[\w.]+\s*,|<>|`.+`"""
    r"""|\b\d+[lL]\b|\b0\d+\b|\b[uU][rR]["']|\blambda\s*\(|\bdef\s+\w+\(.*\(\w+\s*,"""
)
_CELL_MAGICS_AROUND_PYTHON = ("%%time", "%%capture", "%%prun", "%%writefile", "%%file")
_MAGIC_LINE = re.compile(r"^([ \t]*)(?:(\w+[ \t]*=[ \t]*)?[!%](?:.*\\\n)*.*|\?.*|[\w.]+\?+)$", re.MULTILINE)


@dataclass(frozen=True)
class Unreadable:
    """A file or a cell that gave no syntax tree."""

    line: int
    reason: str
    is_python_2: bool = False


@dataclass
class Source:
    """A file's code. A notebook's cells follow one another in one tree, with lines counted through all of them."""

    path: Path
    tree: ast.Module = field(default_factory=lambda: ast.Module([], []))
    unreadable: list[Unreadable] = field(default_factory=list)
    cells: list[tuple[int, int]] = field(default_factory=list)  # (lines before it, its number in the notebook)

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell that holds a line of the tree, if this is a notebook, and the line's number there."""
        return next(((cell, line - before) for before, cell in reversed(self.cells) if before < line), (None, line))

    def _add(self, code: str, lines_before: int = 0) -> None:
        try:
            self.tree.body += _parse("\n" * lines_before + code).body
        except SyntaxError as error:
            is_python_2 = isinstance(error, TabError) or bool(_PYTHON_2.search(error.text or ""))
            self.unreadable.append(Unreadable(error.lineno or lines_before + 1, error.msg, is_python_2))
        except (ValueError, RecursionError, MemoryError) as error:
            self.unreadable.append(Unreadable(lines_before + 1, str(error) or "too deeply nested"))


def read_source(path: Path) -> Source:
    """Read a script or a notebook. What can't be read is listed in the result, not raised."""
    source = Source(path)
    try:
        text = _decode(path.read_bytes())
        cells = _code_cells(text) if path.suffix.lower() == ".ipynb" else None
    except (OSError, ValueError) as error:
        source.unreadable.append(Unreadable(1, getattr(error, "strerror", None) or str(error)))
        return source
    if cells is None:
        source._add(text)
    lines_before = 0
    for number, code in cells or ():
        source.cells.append((lines_before, number))
        source._add(_without_magics(code), lines_before)
        lines_before += code.count("\n") + 1
    return source


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as bad escapes in strings, which Python reports when it runs the file.
        return ast.parse(code)


def _decode(data: bytes) -> str:
    try:
        declared = [tokenize.detect_encoding(io.BytesIO(data).readline)[0]]
    except SyntaxError:
        declared = []
    for encoding in [*declared, "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "gb18030"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("latin-1")


def _code_cells(text: str) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(text)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        return [
            (number, "".join(cell.get("source", cell.get("input", ""))))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("not a Jupyter notebook") from None


def _without_magics(code: str) -> str:
    """A cell with IPython's own syntax replaced, line for line, by Python that does nothing."""
    if code.lstrip().startswith("%%") and not code.lstrip().startswith(_CELL_MAGICS_AROUND_PYTHON):
        return ""
    for _ in range(code.count("\n") + 1):
        try:
            _parse(code)
            break
        except SyntaxError as error:
            # Only the line that Python stops at is replaced: a line of a formula may start with `%` too.
            start = sum(map(len, code.splitlines(keepends=True)[: (error.lineno or 1) - 1]))
            if not (magic := _MAGIC_LINE.match(code, start)):
                break
            filler = f"{magic[1]}{magic[2] or ''}None" + "\n" * magic[0].count("\n")
            code = code[:start] + filler + code[magic.end() :]
        except (ValueError, RecursionError, MemoryError):
            break
    return code


def find_module(parts: list[str], folders: Iterable[Path]) -> list[Path]:
    """What `import a.b.c` would load from the first of `folders` that has it, as far as `parts` name modules.

    The result has a file for each leading part, or a folder for a package with no `__init__.py`.
    """
    namespace: list[Path] = []
    for folder in folders:
        found = []
        for part in parts:
            folder = folder / part
            candidates = (folder / "__init__.py", folder.with_name(f"{part}.py"))
            file = next((candidate for candidate in candidates if candidate.is_file()), None)
            if file is None and not folder.is_dir():
                break
            found.append(file or folder)
            if file == candidates[1]:
                break
        if found and not found[-1].is_dir():
            return found
        namespace = max(namespace, found, key=len)
    return namespace
