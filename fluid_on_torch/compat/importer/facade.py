"""Legacy modules: each is a lazy view of the sources that the table gives it."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from fluid_on_torch.compat.importer.fallback import MISSING, Fallback
from fluid_on_torch.compat.importer.placeholders import OUTSIDE
from fluid_on_torch.compat.importer.table import ITSELF, Row, is_legacy, table
from fluid_on_torch.core import dialect

PACKAGE = "fluid_on_torch"
_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

_names = vars(ModuleType)["__dict__"].__get__
"""What a module holds now, without looking anything up."""
_facades: dict[str, Facade] = {}


def facade(path: str) -> Facade:
    """The one module for a legacy path, whether or not the import hook is installed."""
    path = table().canonical(path)
    if not exists(path):
        raise ModuleNotFoundError(f"No module named {path!r}: {OUTSIDE}")
    return _facades.get(path) or _facades.setdefault(path, Facade(path))


def exists(path: str) -> bool:
    """Whether a legacy module can be imported: it has a row, or the release in force has it."""
    return path in table() or table().canonical(path) in _fallback().release.modules


def _fallback() -> Fallback:
    """The fallback of the dialect in force. Looking a name up must not fix the dialect."""
    return _fallback_of(
        dialect._chosen.name if dialect._chosen else os.environ.get(dialect.ENVIRONMENT_VARIABLE) or "1.8"
    )


@functools.cache
def _fallback_of(release: str) -> Fallback:
    return Fallback(release, _look_up, facade)


class Facade(ModuleType):
    """A module such as `paddle.fluid.layers`.

    Public functions and classes are kept once found. Private names and plain values are the sources' state, so they
    are read afresh each time, and assigning to a plain value (`dataset.common.DATA_HOME`) changes it in its source.
    So does replacing a function of a module that mirrors one file of ours: scripts swap `layers.utils.is_sequence`.
    What no row gives is left to `fallback`, and shows in neither `dir` nor `vars`.
    """

    __slots__ = ("_being_bound", "_overwritten", "_replaced")

    def __init__(self, path: str) -> None:
        super().__init__(path, f"`{path}`, provided by {PACKAGE}.")
        self._being_bound: set[str] = set()
        self._overwritten: dict[str, list[Any]] = {}
        self._replaced: dict[str, Any] = {}
        _names(self).update(__file__=os.path.join(_HOME, "__init__.py"), __path__=[_HOME], __package__=path)
        if path not in table():
            _names(self)["__unsupported__"] = True

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """Scripts look layers up in `vars(fluid.layers)`, so this finds every public name first."""
        for name in _exported(self.__name__, set()):
            getattr(self, name)
        return _names(self)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return list(dict.fromkeys([*_exported(self.__name__, set()), *_fallback().release.starred(self.__name__)]))
        value = _look_up(self.__name__, name)
        if value is MISSING:
            if not _is_dunder(name) and (value := _fallback().look_up(self.__name__, name)) is not MISSING:
                return value
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}: {OUTSIDE}", name=name, obj=self)
        if not name.startswith("_") and not _is_state(value):
            _names(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Facade.__slots__ or _is_dunder(name):
            super().__setattr__(name, value)
        elif name in self._being_bound:  # Python binds a child that it has just imported, which would hide a function.
            self._being_bound.discard(name)
        elif name not in _names(self) and (home := self._home(name)) and _is_state(old := _own(*home)):
            self._overwritten.setdefault(name, []).append(old)
            setattr(*home, value)
        else:
            if (file := self._mirrored()) and (name in self._replaced or _offers(file, name)):
                self._replaced.setdefault(name, getattr(file, name))
                setattr(file, name, value)
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        # `mock.patch` undoes its change to a name that it did not see in `__dict__` by deleting it.
        if self._overwritten.get(name) and (home := self._home(name)):
            setattr(*home, self._overwritten[name].pop())
        else:
            if name in self._replaced:
                setattr(self._mirrored(), name, self._replaced.pop(name))
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        row = _row(self.__name__)
        return sorted({*_names(self), *_exported(self.__name__, set()), *row.listed, *row.children})

    def _mirrored(self) -> ModuleType | None:
        """The file of ours that is this whole module, if there is one."""
        row = _row(self.__name__)
        if row.listed or len(row.whole) != 1 or is_legacy(row.whole[0]):
            return None
        return None if hasattr(source := _source(row.whole[0]), "__path__") else source

    def _home(self, name: str) -> tuple[ModuleType, str] | None:
        return _home_of(self.__name__, name, set())


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_state(value: Any) -> bool:
    return not (callable(value) or isinstance(value, ModuleType))


def _row(path: str) -> Row:
    path = table().canonical(path)
    return table().rows.get(path) or Row()


def _source(name: str) -> ModuleType:
    if is_legacy(name):
        if name not in table():
            raise ImportError(f"the table of legacy modules uses {name!r} as a source, but has no row for it")
        return facade(name)
    try:
        module = importlib.import_module(f"{PACKAGE}.{name}")
        return module
    except AttributeError as error:  # Out of a `__getattr__`, this would read as "no such name".
        raise ImportError(f"importing {PACKAGE}.{name} failed: {error}") from error


def _own(module: ModuleType, name: str) -> Any:
    """An attribute of one of our modules, without the fallback to a facade that our top packages have."""
    if name == ITSELF:
        return module
    try:
        return ModuleType.__getattribute__(module, name)
    except AttributeError:
        return MISSING


def _offers(module: ModuleType, name: str) -> bool:
    """Whether a whole source gives `name`: it has it, and not merely because it imports it for its own use."""
    value = _own(module, name)
    if value is MISSING or isinstance(value, ModuleType) or name == "TYPE_CHECKING":
        return False
    origin = getattr(value, "__module__", None) or PACKAGE
    if not isinstance(origin, str) or origin.startswith(PACKAGE) or name in vars(module).get("__all__", ()):
        return True
    return getattr(sys.modules.get(origin), name, MISSING) is not value


def _may_have(path: str, name: str) -> bool:
    real = table().paddle_names(table().canonical(path))
    return real is None or name in real


def _public(module: ModuleType) -> list[str]:
    names = vars(module)
    return names.get("__all__", [name for name in names if not name.startswith("_")])


def _gives(path: str, module: ModuleType, name: str) -> bool:
    """Whether a row takes a name from a whole source. Where no real module is on record, only public names count."""
    return _offers(module, name) and (
        table().paddle_names(table().canonical(path)) is not None or name in _public(module)
    )


def _is_package_here(path: str, name: str) -> bool:
    """Whether the release in force has a package where another has a function, as 1.8 has for `paddle.complex`."""
    if not _row(child := f"{path}.{name}").children:
        return False
    release = _fallback().release
    return child in release.modules and release.names(path).get(name, "m").startswith("m")


def _home_of(path: str, name: str, seen: set[tuple[str, str]]) -> tuple[ModuleType, str] | None:
    """The module that holds the legacy module's `name`, and its name there. Children are not considered."""
    if (path, name) in seen:
        return None
    seen.add((path, name))
    row = _row(path)
    if name in row.listed and not _is_package_here(path, name):
        source, original = row.listed[name]
        module = _source(source)
        if original != ITSELF and is_legacy(source):
            if home := _home_of(source, original, seen):
                return home
            if original in _row(source).children:
                return facade(f"{source}.{original}"), ITSELF
        elif _own(module, original) is not MISSING:
            return module, original
        raise ImportError(f"the table takes {path}.{name} from {module.__name__}, which has no {original!r}")
    if _is_dunder(name) or (name in row.children and _row(f"{path}.{name}").children):
        return None
    for source in row.whole if _may_have(path, name) else ():
        if is_legacy(source):
            if home := _home_of(source, name, seen):
                return home
        elif _gives(path, module := _source(source), name):
            return module, name
    return None


def _look_up(path: str, name: str) -> Any:
    for asked in (path, *(_row(path).imports if _may_have(path, name) else ())):
        if home := _home_of(asked, name, set()):
            return _own(*home)
        if name in _row(asked).children:
            return facade(f"{asked}.{name}")
    return MISSING


def _exported(path: str, seen: set[str]) -> Iterator[str]:
    """The names that `from path import *` gives."""
    if path in seen:
        return
    seen.add(path)
    row = _row(path)
    yield from (name for name in row.listed if not name.startswith("_"))
    for source in row.whole:
        if is_legacy(source):
            yield from (name for name in _exported(source, seen) if _may_have(path, name))
        else:
            module = _source(source)
            yield from (name for name in _public(module) if _may_have(path, name) and _offers(module, name))
