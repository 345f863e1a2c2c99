"""The Python state that code can reach and change: closures, globals, attributes, lists and dicts.

A branch is built from the state before the `if`, and a Program is valid for the state that it was built from.
"""

from __future__ import annotations

import argparse
import dis
import functools
import operator
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fluid_on_torch.dygraph.layer import Layer

PLAIN = (bool, int, float, complex, str, bytes, np.generic, type(None))
LIBRARIES = {"fluid_on_torch", "paddle", "torch", "numpy", "scipy", "six", "pandas", "PIL", "cv2", "matplotlib"}
"""The packages that are called as they are. `ignore_module` adds to them."""

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_LARGEST_WATCHED = 10_000
"""A container with more items than this is taken for data, and isn't watched."""


class _Unset:
    def __repr__(self) -> str:
        return "no value"


UNSET: Any = _Unset()


def is_library(module_name: str | None) -> bool:
    """Whether a module is Python's, ours or a numerical library's, and so holds no dygraph code."""
    name = module_name or ""
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:  # A script may have a module of its own under such a name.
        return (getattr(sys.modules.get(name), "__file__", None) or _STANDARD_LIBRARY).startswith(_STANDARD_LIBRARY)
    return package in LIBRARIES or name in LIBRARIES


def is_users(function: Any) -> bool:
    return isinstance(function, FunctionType) and not is_library(function.__globals__.get("__name__"))


def same(first: Any, second: Any) -> bool:
    """Whether two values are one object, or equal numbers or strings."""
    return first is second or (type(first) is type(second) and isinstance(first, PLAIN) and bool(first == second))


def map_nest(function: Callable[[Any], Any], nest: Any) -> Any:
    """A copy of nested lists, tuples and dicts, with `function` of each leaf."""
    if isinstance(nest, dict):
        return rebuilt(nest, [map_nest(function, item) for item in nest.values()])
    if isinstance(nest, (list, tuple)):
        return rebuilt(nest, [map_nest(function, item) for item in nest])
    return function(nest)


def rebuilt(like: Any, children: list[Any]) -> Any:
    """A list, tuple or dict of the same type, with other children."""
    if isinstance(like, dict):
        new = like.copy() if hasattr(like, "default_factory") else type(like)()
        new.update(zip(like, children))
        return new
    return type(like)(*children) if hasattr(like, "_fields") else type(like)(children)


def leaves(nest: Any) -> list[Any]:
    """The leaves, in the order in which `map_nest` meets them."""
    if not isinstance(nest, (dict, list, tuple)):
        return [nest]
    return [leaf for child in (nest.values() if isinstance(nest, dict) else nest) for leaf in leaves(child)]


def copy_nest(nest: Any) -> Any:
    return map_nest(lambda leaf: leaf, nest)


class Place:
    """Where a value is kept: a closure's cell, a key of a dict, or all the items of a list or a set."""

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key

    def __hash__(self) -> int:
        return id(self.holder)

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and (isinstance(self.holder, CellType) or same(self.key, other.key))

    def read(self) -> Any:
        if isinstance(self.holder, dict):
            return dict.get(self.holder, self.key, UNSET)
        if not isinstance(self.holder, CellType):
            return list(self.holder)
        try:
            return self.holder.cell_contents
        except ValueError:
            return UNSET

    def write(self, value: Any) -> None:
        holder = self.holder
        if isinstance(holder, dict) and value is UNSET:
            holder.pop(self.key, None)
        elif isinstance(holder, dict):
            holder[self.key] = value
        elif isinstance(holder, CellType) and value is UNSET:
            del holder.cell_contents
        elif isinstance(holder, CellType):
            holder.cell_contents = value
        else:
            holder.clear()
            (holder.update if isinstance(holder, set) else holder.extend)(value)


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType, kind: str) -> frozenset[str]:
    """The names that instructions of a kind use, in inner functions too."""
    own = frozenset(step.argval for step in dis.get_instructions(code) if step.opname.endswith(kind))
    return own.union(*(_names_in(item, kind) for item in code.co_consts if isinstance(item, CodeType)))


def _differ(now: Any, before: tuple[Any, ...]) -> bool:
    return len(now) != len(before) or not all(map(operator.is_, now, before))


class Snapshot:
    """The values in all the places that can be reached from some objects."""

    def __init__(self, roots: Iterable[Any] = ()) -> None:
        self._single: dict[Place, Any] = {}
        self._dicts: list[tuple[dict[Any, Any], tuple[Any, ...], tuple[Any, ...]]] = []
        self._lists: list[tuple[Any, tuple[Any, ...]]] = []
        self._seen: dict[int, Any] = {}
        self.add(*roots)

    def add(self, *roots: Any) -> None:
        waiting = list(roots)
        while waiting:
            item = waiting.pop()
            if not isinstance(item, PLAIN) and id(item) not in self._seen:
                self._seen[id(item)] = item
                waiting += self._note(item)

    def objects(self) -> list[Any]:
        """All that was reached, apart from the containers."""
        return [item for item in self._seen.values() if not isinstance(item, (dict, list, tuple))]

    def close(self) -> None:
        """Let go of the objects themselves, so that a snapshot doesn't keep a Layer alive."""
        self._seen.clear()

    def _note(self, item: Any) -> Iterable[Any]:
        """Keep what an object holds, and return the objects to go on to."""
        if isinstance(item, (dict, list, set, deque, tuple)) and len(item) > _LARGEST_WATCHED:
            return ()
        if isinstance(item, dict):
            self._dicts.append((item, tuple(item), tuple(item.values())))
            return item.values()
        if isinstance(item, (list, set, deque)):
            self._lists.append((item, tuple(item)))
            return item
        if isinstance(item, tuple):
            return item
        if isinstance(item, MethodType):
            return (item.__self__,)
        if isinstance(item, FunctionType):
            return list(self._note_function(item)) if is_users(item) else ()
        has_state = isinstance(item, (Layer, argparse.Namespace, SimpleNamespace))
        if has_state or not (isinstance(item, type) or is_library(type(item).__module__)):
            return (getattr(item, "__dict__", None),)
        return ()

    def _note_function(self, function: FunctionType) -> Iterator[Any]:
        code, names = function.__code__, _names_in(function.__code__, "_GLOBAL")
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            yield self._single.setdefault(place := Place(cell, name), place.read())
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [vars(item) for item in used if isinstance(item, ModuleType) and not is_library(item.__name__)]
        attributes = _names_in(code, "_ATTR") if modules else frozenset()
        for namespace, wanted in ((function.__globals__, names), *((module, attributes) for module in modules)):
            for name in wanted & namespace.keys():
                value = self._single.setdefault(Place(namespace, name), namespace[name])
                if not isinstance(value, FunctionType):  # A global function is added if it is called.
                    yield value
        yield function.__defaults__

    def changes(self) -> dict[Place, Any]:
        """The places that hold something else now, each with its old value."""
        found = {place: old for place, old in self._single.items() if not same(place.read(), old)}
        for holder, keys, values in self._dicts:
            if (holder or keys) and (_differ(holder.values(), values) or _differ(holder, keys)):
                before = dict.fromkeys(holder, UNSET) | dict(zip(keys, values))
                places = ((Place(holder, key), old) for key, old in before.items())
                found |= {place: old for place, old in places if not same(place.read(), old)}
        for items, old in self._lists:
            if _differ(items, old) and not (len(items) == len(old) and all(map(same, items, old))):
                found[Place(items)] = list(old)
        return found

    def restore(self) -> dict[Place, Any]:
        """Put the old values back, and return copies of those that had taken their places."""
        changes = self.changes()
        new = {place: copy_nest(place.read()) for place in changes}
        for place, old in changes.items():
            place.write(old)
        return new
