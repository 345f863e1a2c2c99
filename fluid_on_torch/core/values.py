"""What flows between kernels besides plain tensors. None of it is ever changed in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

LoD = tuple[tuple[int, ...], ...]
"""Where sequences begin and end: one tuple of offsets per level, outermost first. `()` is no LoD."""


class Ragged(NamedTuple):
    """A value with its LoD. The last level's offsets index the rows of `data`."""

    data: Any
    lod: LoD = ()


class SparseRows(NamedTuple):
    """A [height, ...] tensor that is zero except at `rows` (int64; repeats add up), which hold `value`."""

    rows: Tensor
    value: Tensor
    height: int

    def merged(self) -> SparseRows:
        """The same tensor, with each row once and in ascending order."""
        if self.rows.is_cpu and bool((self.rows[1:] > self.rows[:-1]).all()):
            return self._replace(value=self.value.clone(memory_format=torch.contiguous_format))
        rows, position = torch.unique(self.rows, return_inverse=True)
        value = self.value.new_zeros((len(rows), *self.value.shape[1:])).index_add_(0, position, self.value)
        return SparseRows(rows, value, self.height)

    def dense(self) -> Tensor:
        return self.value.new_zeros((self.height, *self.value.shape[1:])).index_add_(0, self.rows, self.value)


class TensorArray(tuple[Ragged, ...]):
    """A LoDTensorArray's items. One that was never written has None for its data."""

    __slots__ = ()


NOTHING = Ragged(None)


def lod_from_lengths(lengths: Iterable[Iterable[int]]) -> LoD:
    """Offsets from the sequence lengths of each level."""
    return tuple(tuple(accumulate(map(int, level), initial=0)) for level in lengths)


def lengths_of(offsets: Sequence[int]) -> list[int]:
    """The sequence lengths of one level."""
    return [end - start for start, end in pairwise(offsets)]


def cut(value: Ragged, start: int, end: int) -> Ragged:
    """The outermost sequences from `start` to `end`, or those rows if there is no LoD. It is a view."""
    levels = []
    for level in value.lod:
        levels.append(tuple(offset - level[start] for offset in level[start : end + 1]))
        start, end = level[start], level[end]
    return Ragged(value.data[start:end], tuple(levels))


def joined_lod(lods: Sequence[LoD]) -> LoD:
    """The sequences of several tensors one after the other, or no LoD unless all of them have as many levels."""
    if any(len(lod) != len(lods[0]) for lod in lods):
        return ()
    return lod_from_lengths([size for offsets in level for size in lengths_of(offsets)] for level in zip(*lods))


def concatenate(values: Sequence[Ragged]) -> Ragged:
    """The values' rows, and their sequences, one after another."""
    return Ragged(torch.cat([value.data for value in values]), joined_lod([value.lod for value in values]))


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Rebuild `value` with `function` applied to the data of every tensor in it, in a fixed order."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Ragged):
        return Ragged(map_tensors(function, value.data), value.lod)
    if isinstance(value, SparseRows):
        return SparseRows(value.rows, function(value.value), value.height)
    if isinstance(value, TensorArray) or type(value) in (list, tuple):
        return type(value)([map_tensors(function, item) for item in value])
    return [map_tensors(function, item) for item in value] if isinstance(value, list) else value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors that `map_tensors` visits."""
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found


def describe(value: Any) -> str:
    """A value's dtype, shape and LoD, for error messages."""
    if isinstance(value, Tensor):
        elsewhere = " (its values are on parameter servers, not in this process)" if value.is_meta else ""
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}{elsewhere}"
    if isinstance(value, Ragged):
        sizes = ", ".join(str(len(level) - 1) for level in value.lod)
        return describe(value.data) + (f" in {sizes} sequences" if sizes else "")
    if isinstance(value, SparseRows):
        return f"{describe(value.value)} of {value.height} sparse rows"
    if isinstance(value, TensorArray):
        return f"an array of {len(value)} tensors"
    return "no value" if value is None else type(value).__name__
