"""`fluid.layers.utils`: nests of lists, tuples and dicts, and arguments that may be one number or several.

The leaves of a nest are ordered depth first, and a dict's by its sorted keys.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.framework import Value


def convert_to_list(value: Any, n: int, name: str, dtype: Any = int) -> list[Any]:
    """`n` numbers, from one number or from a sequence of `n`."""
    if isinstance(value, (dtype, np.integer)):
        return [dtype(value)] * n
    try:
        items = list(value)
        if len([item if isinstance(item, Value) else dtype(item) for item in items]) == n:
            return items
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be one {dtype.__name__} or a list of {n}, got {value!r}")


def is_sequence(seq: Any) -> bool:
    """Whether this is a branch of a nest, and not a leaf."""
    return isinstance(seq, (dict, Sequence)) and not isinstance(seq, str)


def _children(branch: Any) -> list[Any]:
    return [branch[key] for key in sorted(branch)] if isinstance(branch, dict) else list(branch)


def _sequence_like(instance: Any, args: Any) -> Any:
    """A branch of the same type as `instance`, with these children."""
    if isinstance(instance, dict):
        by_key = dict(zip(sorted(instance), args))
        return type(instance)((key, by_key[key]) for key in instance)
    return type(instance)(*args) if hasattr(instance, "_fields") else type(instance)(args)


def flatten(nest: Any) -> list[Any]:
    """The leaves of a nest."""
    return [leaf for child in _children(nest) for leaf in flatten(child)] if is_sequence(nest) else [nest]


def _rebuilt(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    return _sequence_like(nest, [_rebuilt(child, leaves) for child in _children(nest)])


def pack_sequence_as(structure: Any, flat_sequence: Any) -> Any:
    """A nest like `structure`, with these leaves."""
    if not is_sequence(flat_sequence):
        raise TypeError(f"the leaves must come as a list, got {type(flat_sequence).__name__}")
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the nest has {count} leaves, but {len(flat_sequence)} were given")
    return _rebuilt(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """A nest like the first, whose leaves are `func` of the nests' matching leaves."""
    return pack_sequence_as(structure[0], list(map(func, *map(flatten, structure))))


def hold_mutable_vars(structure: Any) -> bool:
    """Whether a nest has more than one level."""
    return any(map(is_sequence, structure))


def copy_mutable_vars(structure: Any) -> Any:
    """A nest with new branches and the same leaves."""
    return pack_sequence_as(structure, flatten(structure))


def _compare_branches(first: Any, second: Any, check_types: bool) -> None:
    if not is_sequence(first) and not is_sequence(second):
        return
    if is_sequence(first) and is_sequence(second) and check_types and type(first) is not type(second):
        raise TypeError(f"one nest has a {type(first).__name__} where the other has a {type(second).__name__}")
    if not (is_sequence(first) and is_sequence(second) and len(first) == len(second)):
        raise ValueError(f"the nests branch differently: one has {first!r} where the other has {second!r}")
    if check_types and isinstance(first, dict) and first.keys() != second.keys():
        raise ValueError(f"one nest has the keys {list(first)} where the other has {list(second)}")
    for pair in zip(_children(first), _children(second)):
        _compare_branches(pair[0], pair[1], check_types)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise ValueError unless two nests branch alike, and TypeError if their branches differ in type."""
    if len(flatten(nest1)) != len(flatten(nest2)):
        raise ValueError(f"one nest has {len(flatten(nest1))} leaves and the other {len(flatten(nest2))}")
    _compare_branches(nest1, nest2, check_types)


def _is_symmetric_padding(padding: Sequence[int], data_dim: int) -> bool:
    """Whether each of `data_dim` axes is padded alike on both sides."""
    return len(padding) == data_dim or list(padding[::2]) == list(padding[1::2])


def _contain_var(list_or_tuple: Sequence[Any]) -> bool:
    """Whether any item is a tensor."""
    return any(isinstance(item, Value) for item in list_or_tuple)
