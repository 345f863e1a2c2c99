"""The names that no row gives, but that the release in force has. So `hasattr` finds no more than it would there.

Paddle holds most objects under several names. If a row implements one of them, all give that. Otherwise they share
one placeholder.
"""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable
from types import ModuleType
from typing import Any

from fluid_on_torch.compat.importer import placeholders
from fluid_on_torch.compat.importer.releases import Release
from fluid_on_torch.compat.importer.table import is_legacy, table

MISSING: Any = object()


class Fallback:
    """Answers for one release. `from_rows(path, name)` is what the table gives, and `module(path)` a facade."""

    def __init__(self, release: str, from_rows: Callable[[str, str], Any], module: Callable[[str], Any]) -> None:
        self.release = Release(release, table().canonical)
        self._from_rows, self._module = from_rows, module
        self._placeholders: dict[str, Any] = {}

    def look_up(self, path: str, name: str) -> Any:
        """The value of a module's name, or MISSING if the release has none."""
        description, full_name = self.release.names(path).get(name), f"{path}.{name}"
        if description is None:
            return self._module(full_name) if full_name in self.release.modules else MISSING
        if description[0] == "k":
            return json.loads(description[1:])
        if description[0] == "m":
            return self._imported(description[1:], full_name)
        if description == "v":
            return placeholders.ValuePlaceholder(full_name)
        if (value := self._implemented(description, near=path)) is not MISSING:
            return value
        if description not in self._placeholders:
            self._placeholders[description] = self._placeholder(description, full_name)
        return self._placeholders[description]

    def _imported(self, target: str, full_name: str) -> Any:
        path, _, name = target.partition(":")
        if is_legacy(path):
            return self._module(path)
        try:
            module = importlib.import_module(path)
            return getattr(module, name) if name else module
        except (ImportError, AttributeError):
            return placeholders.ValuePlaceholder(full_name)

    def _implemented(self, description: str, near: str = "") -> Any:
        places = sorted(self.release.places[description], key=lambda at: not f"{near}.".startswith(f"{at[0]}."))
        values = (self._from_rows(path, name) for path, name in places if path in table().rows)
        return next((value for value in values if value is not MISSING and not _is_module(value)), MISSING)

    def _placeholder(self, description: str, full_name: str) -> Any:
        if description[0] == "f":
            return placeholders.function_placeholder(full_name)
        if description[0] == "v":
            return placeholders.ValuePlaceholder(full_name)

        @functools.cache
        def subclasses() -> tuple[type, ...]:
            found = map(self._implemented, self.release.descendants(description))
            return tuple(value for value in found if isinstance(value, type))

        return placeholders.class_placeholder(full_name, subclasses, Exception if description[0] == "e" else object)


def _is_module(value: Any) -> bool:
    """A row may give a child module where Paddle's function of that name hides it."""
    return isinstance(value, ModuleType)
