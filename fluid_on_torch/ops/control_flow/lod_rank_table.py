"""Regrouping sequences: by time step for DynamicRNN, and by a mask for IfElse."""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.values import concatenate, cut
from fluid_on_torch.ops.control_flow.tensor_array import ARRAY, COUNT, position
from fluid_on_torch.ops.schema import LoD, Meta, Ragged, TensorArray, op, unchanged
from fluid_on_torch.ops.utils.segments import host_integers, index_tensor, offsets_from, ranges


class RankTable:
    """The sequences of one LoD level, longest first. `sizes` says how many are still running at each step."""

    def __init__(self, lod: LoD, level: int) -> None:
        self.level, self.lod = level, lod[: level + 1]
        self.lengths = np.diff(lod[level])
        self.order = np.argsort(-self.lengths, kind="stable")
        self.sizes: list[int] = np.bincount(self.lengths)[::-1].cumsum()[-2::-1].tolist()

    def items(self) -> list[tuple[int, int]]:
        """Each rank's sequence and its length."""
        return list(zip(self.order.tolist(), self.lengths[self.order].tolist()))

    @cached_property
    def visits(self) -> tuple[np.ndarray, np.ndarray]:
        """The rank and the step of every item, in the order in which a recurrence visits them."""
        sizes = np.array(self.sizes, np.int64)
        return ranges(np.zeros_like(sizes), sizes), np.arange(len(sizes)).repeat(sizes)


def _count(value: Ragged, level: int = 0) -> int:
    return len(value.lod[level]) - 1 if level < len(value.lod) else value.data.shape[0]


def _take(value: Ragged, level: int, items: np.ndarray) -> Ragged:
    """These sequences of a level, with the levels below it; past the last level, these rows."""
    lod = []
    for offsets in map(np.array, value.lod[level:]):
        lengths = offsets[items + 1] - offsets[items]
        lod.append(offsets_from(lengths))
        items = ranges(offsets[items], lengths)
    return Ragged(value.data.index_select(0, index_tensor(items, value.data.device)), tuple(lod))


def _any_rows(X: Meta, levels: int = 0, kind: VarType = VarType.LOD_TENSOR) -> Any:
    return Meta((-1, *X.shape[1:]), X.dtype, max(X.lod_level + levels, 0), kind) if X.shape else {}


@op("lod_rank_table", shape=unchanged, host=("X",), lod=None, grad=False)
def lod_rank_table(X: Ragged, *, level: int = 0) -> Any:
    """The ranking of X's sequences at `level`."""
    if not 0 <= level < len(X.lod):
        raise ValueError(f"X must have a LoD with a level {level}, got {len(X.lod)} levels: feed it as a LoDTensor")
    return RankTable(X.lod, level)


@op("max_sequence_len", shape=lambda: COUNT, lod=None, grad=False)
def max_sequence_len(RankTable: Any) -> Tensor:
    """The length of the longest sequence."""
    return torch.tensor([len(RankTable.sizes)])


@op("lod_tensor_to_array", shape=lambda X: _any_rows(X, -1, ARRAY), grad=("X",), grad_reads=())
def lod_tensor_to_array(X: Ragged, RankTable: Any) -> Ragged:
    """An array whose item t holds step t of every sequence that is still running, by rank."""
    offsets = np.array(X.lod[RankTable.level] if RankTable.level < len(X.lod) else ())
    if len(offsets) != len(RankTable.lengths) + 1 or (np.diff(offsets) < RankTable.lengths).any():
        raise ValueError(f"X must have the rank table's sequence lengths, {RankTable.lengths.tolist()}")
    ranks, steps = RankTable.visits
    whole = _take(X, RankTable.level + 1, offsets[RankTable.order[ranks]] + steps)
    if whole.lod:
        return Ragged(TensorArray(cut(whole, *ends) for ends in pairwise(accumulate(RankTable.sizes, initial=0))))
    return Ragged(TensorArray(map(Ragged, whole.data.split_with_sizes(RankTable.sizes) if RankTable.sizes else ())))


@op("array_to_lod_tensor", shape=lambda X: _any_rows(X, 1), grad=("X",), grad_reads=())
def array_to_lod_tensor(X: Any, RankTable: Any) -> Ragged:
    """The reverse of lod_tensor_to_array."""
    counts = [0 if item.data is None else _count(item) for item in X[: len(RankTable.sizes)]]
    if not counts or len(counts) < len(RankTable.sizes) or any(a < b for a, b in zip(counts, RankTable.sizes)):
        raise ValueError(f"the array's items must hold {RankTable.sizes} sequences or rows, got {counts}")
    ranks, steps = RankTable.visits
    items = np.empty_like(ranks)
    items[np.array(RankTable.lod[-1])[RankTable.order[ranks]] + steps] = np.cumsum([0, *counts])[steps] + ranks
    data, inner = _take(concatenate(X[: len(counts)]), 0, items)
    return Ragged(data, RankTable.lod + inner)


@op("shrink_rnn_memory", view_of=("X",), shape=lambda X: _any_rows(X), grad=("X",), grad_reads=())
def shrink_rnn_memory(X: Ragged, RankTable: Any, I: Tensor) -> Ragged:
    """The sequences of X, or its rows, that belong to the ranks still running at step I."""
    step = position(I)
    running, count = RankTable.sizes[step] if step < len(RankTable.sizes) else 0, _count(X)
    if running > count:
        raise ValueError(f"the memory has {count} rows or sequences, but {running} sequences run at step {step}")
    return X if running == count else cut(X, 0, running)


@op("reorder_lod_tensor_by_rank", shape=lambda X: X, grad=("X",), grad_reads=())
def reorder_lod_tensor_by_rank(X: Ragged, RankTable: Any) -> Ragged:
    """X's outermost sequences, or its rows, in the order of the ranks."""
    if _count(X) != len(RankTable.order):
        raise ValueError(f"X must have one row or sequence for each of {len(RankTable.order)} ranks, got {_count(X)}")
    return _take(X, 0, RankTable.order)


def _split_shape(X: Meta) -> dict[str, Any]:
    return dict.fromkeys(("OutTrue", "OutFalse"), _any_rows(X)) if X.shape else {}


@op("split_lod_tensor", outputs=("OutTrue", "OutFalse"), shape=_split_shape, host=("Mask",), grad=("X",), grad_reads=())
def split_lod_tensor(X: Ragged, Mask: Tensor, *, level: int = 0) -> tuple[Ragged, Ragged]:
    """The sequences at `level`, or the rows, where Mask holds; and the others."""
    chosen = host_integers(Mask) != 0
    if len(chosen) != _count(X, level):
        raise ValueError(
            f"Mask must have one value for each of {_count(X, level)} rows or sequences, got {len(chosen)}"
        )
    return _take(X, level, np.flatnonzero(chosen)), _take(X, level, np.flatnonzero(~chosen))


@op(
    "merge_lod_tensor",
    "merge_lod_tensor_infer",
    shape=lambda InTrue: _any_rows(InTrue),
    host=("X", "Mask"),
    grad=("InTrue", "InFalse"),
    grad_reads=(),
)
def merge_lod_tensor(X: Ragged, Mask: Tensor, InTrue: Ragged, InFalse: Ragged, *, level: int = 0) -> Ragged:
    """The reverse of split_lod_tensor. X gives the levels above `level`. A side with no rows may have no value."""
    chosen, sides = host_integers(Mask) != 0, []
    for side, needed in ((InTrue, chosen.sum()), (InFalse, len(chosen) - chosen.sum())):
        if needed and (side.data is None or _count(side) < needed):
            raise ValueError(f"Mask takes {needed} rows or sequences from a side that has fewer")
        sides += [cut(side, 0, int(needed))] if needed else []
    data, inner = _take(concatenate(sides), 0, np.argsort(np.argsort(~chosen, kind="stable")))
    return Ragged(data, X.lod[:level] + inner)
