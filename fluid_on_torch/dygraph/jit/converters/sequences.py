"""What a `for` loop can go over when the number of turns depends on a tensor, and the builtins that make it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.dygraph.jit.converters import lists, numbers
from fluid_on_torch.dygraph.jit.converters.conversion import is_symbolic, refuse


class Turns:
    """A sequence whose items can be computed from a Number."""

    def __init__(self, count: Callable[[], Any], item: Callable[[Any], Any], known_count: int | None = None) -> None:
        self.count, self.item, self.known_count = count, item, known_count

    def __iter__(self) -> Iterator[Any]:
        if self.known_count is None:
            refuse("the number of items depends on a tensor, so only a `for` statement can go over them")
        return map(self.item, range(self.known_count))


def turns_of(value: Any) -> Turns | None:
    """The turns of a tensor, of a list that has become an array, or of a `range` of a tensor."""
    if (array := lists.array_in(value)) is not None:
        return Turns(array.length, array.read)
    if is_symbolic(value):
        known = value.shape[0] if value.shape[0] >= 0 else None
        return Turns(lambda: numbers.size_of(value, 0), value.__getitem__, known)
    return value if isinstance(value, Turns) else None


def iterable(value: Any) -> Any:
    """`value`, for Python to go over."""
    return turns_of(value) or value


def len_(value: Any) -> Any:
    if (turns := turns_of(value)) is None:
        return len(value)
    return turns.count() if turns.known_count is None else turns.known_count


def range_(*bounds: Any) -> Any:
    if not any(map(is_symbolic, bounds)):
        return range(*bounds)
    given = [numbers.as_scalar(x, _whole(x.dtype)) if is_symbolic(x) else x for x in bounds]
    start, stop, step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]
    if len(given) == 1:
        return Turns(lambda: numbers.extreme("elementwise_max", [stop, 0]), lambda index: index)
    return Turns(
        lambda: numbers.extreme("elementwise_max", [-((start - stop) // step), 0]), lambda index: start + index * step
    )


def _whole(dtype: VarType) -> VarType:
    return dtype if dtype == VarType.INT64 else VarType.INT32


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if (turns := turns_of(iterable)) is None:
        return enumerate(iterable, start)
    return Turns(turns.count, lambda index: (index + start, turns.item(index)), turns.known_count)


def zip_(*values: Any, **options: Any) -> Any:
    every: list[Any] = [turns_of(value) for value in values]
    if options or not every or None in every:
        return zip(*map(iterable, values), **options)
    known = [turns.known_count for turns in every]
    return Turns(
        lambda: numbers.extreme("elementwise_min", [turns.count() for turns in every]),
        lambda index: tuple(turns.item(index) for turns in every),
        None if None in known else min(known),
    )


def reversed_(value: Any) -> Any:
    if (turns := turns_of(value)) is None:
        return reversed(value)
    return Turns(turns.count, lambda index: turns.item(len_(turns) - 1 - index), turns.known_count)
