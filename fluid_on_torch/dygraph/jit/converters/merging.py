"""Bringing together what two branches, or the turns of a loop, leave in Python's variables.

A *pattern* is a nest of lists, tuples and dicts. A leaf that is alike on all paths is the value itself, and one that
differs is a kind, for which a variable is declared outside the block and written inside it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from fluid_on_torch.dygraph.jit.converters.conversion import refuse
from fluid_on_torch.dygraph.jit.converters.kinds import Mismatch, TensorKind, common_kind, kind_of
from fluid_on_torch.dygraph.jit.converters.lists import TensorList, kind_of_items
from fluid_on_torch.dygraph.jit.rewriting.jumps import RESULT
from fluid_on_torch.dygraph.jit.state import UNSET, Place, leaves, map_nest, rebuilt, same
from fluid_on_torch.framework import Value, default_main_program, emit
from fluid_on_torch.layers.control_flow.tensor_array import ARRAY

ByPlace = Mapping[Place, Any]


@dataclasses.dataclass(frozen=True)
class ArrayKind:
    """Stands where a TensorList does: as the one item of a list."""

    kind: TensorKind
    name: str | None = None
    """The array that all the paths write in place, if there is one."""


def _array_kind(value: Any) -> ArrayKind | None:
    item = value[0] if isinstance(value, list) and len(value) == 1 else None
    if isinstance(item, TensorList):
        return ArrayKind(item.kind, item.name)
    return item if isinstance(item, ArrayKind) else None


def _loosened(leaf: Any) -> Any:
    """The pattern of a value that only one path has. It may be a variable of that path's block."""
    if isinstance(leaf, TensorList):
        return ArrayKind(leaf.kind)
    return kind_of(leaf) if isinstance(leaf, Value) else leaf


def _join_lists(first: list[Any], second: list[Any]) -> list[Any]:
    arrays = _array_kind(first), _array_kind(second)
    members = [item for array, values in zip(arrays, (first, second)) for item in ([array.kind] if array else values)]
    names = {array.name if array else None for array in arrays}
    return [ArrayKind(kind_of_items(members), names.pop() if len(names) == 1 else None)]


def _join(first: Any, second: Any) -> Any:
    if first is UNSET or second is UNSET:
        return map_nest(_loosened, second if first is UNSET else first)
    if same(first, second):
        return first
    both_lists = isinstance(first, list) and isinstance(second, list)
    if both_lists and (len(first) != len(second) or _array_kind(first) or _array_kind(second)):
        return _join_lists(first, second)
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return rebuilt(first, [_join(first[key], second[key]) for key in first])
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)) and len(first) == len(second):
        return rebuilt(first, list(map(_join, first, second)))
    if any(isinstance(value, Value) and value.type == ARRAY for value in (first, second)):
        raise Mismatch(first, second)
    return common_kind(first, second)


def join(place: Place, first: Any, second: Any) -> Any:
    """The pattern that covers two values or patterns of one place."""
    try:
        return _join(first, second)
    except Mismatch as mismatch:
        name = "the result" if place.key == RESULT else "a list's item" if place.key is None else f"`{place.key}`"
        refuse(f"which path is taken depends on a tensor, and {name} is {mismatch}")


def alike(first: ByPlace, second: ByPlace) -> bool:
    """Whether joining has left patterns as they were."""
    if first.keys() != second.keys():
        return False
    old, new = (leaves([patterns[place] for place in first]) for patterns in (first, second))
    kinds = (TensorKind, ArrayKind)
    return len(old) == len(new) and all(
        same(x, y) or (isinstance(x, kinds) and isinstance(y, kinds) and x == y) for x, y in zip(old, new)
    )


def _hint(place: Place) -> str:
    """The user's own name, for the variable."""
    is_name = isinstance(place.key, str) and place.key.isascii() and place.key.isidentifier()
    return place.key.removeprefix("_jit_") if is_name else "item"


def _declare(hint: str, leaf: Any) -> Any:
    if isinstance(leaf, ArrayKind) and leaf.name is not None:
        return TensorList.of(default_main_program().current_block()._var_recursive(leaf.name), leaf.kind)
    if isinstance(leaf, ArrayKind):
        return TensorList.holding([], leaf.kind)
    return leaf.declare(hint) if isinstance(leaf, TensorKind) else leaf


def declare(patterns: ByPlace) -> dict[Place, Any]:
    """The values that the places have once the paths have met, with new variables in the current block."""
    return {place: map_nest(functools.partial(_declare, _hint(place)), pattern) for place, pattern in patterns.items()}


def _copies(pattern: Any, target: Any, value: Any) -> Iterator[tuple[Any, Any, TensorKind]]:
    """What to copy where. A path that gave no value gives zeros, which only code that Python would fail on can read."""
    if isinstance(pattern, TensorKind):
        yield pattern.tensor(0 if value is UNSET else value), target, pattern
    elif array := _array_kind(pattern):
        yield value[0] if _array_kind(value) else [] if value is UNSET else value, target[0], array.kind
    elif isinstance(pattern, (dict, list, tuple)):
        for key in pattern if isinstance(pattern, dict) else range(len(pattern)):
            yield from _copies(pattern[key], target[key], UNSET if value is UNSET else value[key])


def _changes(patterns: ByPlace, targets: ByPlace, values: ByPlace) -> list[tuple[Any, Any, TensorKind]]:
    every = (copy for place in patterns for copy in _copies(patterns[place], targets[place], values[place]))
    return [copy for copy in every if isinstance(copy[0], list) or copy[0].name != copy[1].name]


def fill(patterns: ByPlace, targets: ByPlace, values: ByPlace) -> None:
    """Give the declared variables their first values. Arrays are copied by item: 1.8 can't assign an empty one."""
    for source, target, kind in _changes(patterns, targets, values):
        if isinstance(source, list):
            for index, item in enumerate(source):
                target.write(index, item)
        elif isinstance(source, TensorList):
            target.add_span(source, 0, source.length())
        else:
            kind.describe(emit("assign", X=source, into={"Out": target}))


def overwrite(patterns: ByPlace, targets: ByPlace, values: ByPlace) -> None:
    """Give the declared variables new values, as if all at once."""
    copies = _changes(patterns, targets, values)
    overwritten = {target.name for _, target, _ in copies}
    sources = [TensorList.holding(source, kind) if isinstance(source, list) else source for source, _, kind in copies]
    sources = [_held(source) if source.name in overwritten else source for source in sources]
    for source, (_, target, kind) in zip(sources, copies):
        kind.describe(emit("assign", X=source, into={"Out": target}))


def _held(source: Any) -> Any:
    return emit("assign", X=source, into={"Out": _declare("held", _loosened(source))})
