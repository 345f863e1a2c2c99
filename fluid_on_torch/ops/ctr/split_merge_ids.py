"""Cutting values and ids into the shares of several parameter servers, and putting their answers together."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.ops.nn.embedding import look_up
from fluid_on_torch.ops.schema import Ints, Long, Longs, Ragged, SparseRows, op
from fluid_on_torch.ops.schema.shapes import unchanged

_DECLARED: dict[str, Any] = {"shape": unchanged, "lod": None, "grad": False}


def split_rows(value: Any, heights: Sequence[int]) -> list[Any]:
    """A tensor or sparse rows, as consecutive runs of rows that are each counted from zero."""
    if isinstance(value, Tensor):
        return list(value.split(list(heights)))
    pieces = []
    for start, end in pairwise(accumulate(heights, initial=0)):
        inside = (value.rows >= start) & (value.rows < end)
        pieces.append(SparseRows(value.rows[inside] - start, value.value[inside], end - start))
    return pieces


@op("split_byref", view_of=("X",), shape=unchanged, lod=None, grad_reads=())
def split_byref(X: Tensor, *, sections: Ints = (), num: int = 0) -> list[Tensor]:
    """X as runs of `sections` rows, or as `num` equal ones."""
    return split_rows(X, sections or [len(X) // max(num, 1)] * num)


@op("split_selected_rows", view_of=("X",), **_DECLARED)
def split_selected_rows(X: Any, *, height_sections: Longs = ()) -> list[Any]:
    """Sparse rows, as runs of these heights."""
    return split_rows(X, height_sections)


@op("split_ids", view_of=("Ids",), **_DECLARED)
def split_ids(Ids: list[Any], *, output_count: int | None = None, operator: Any) -> list[Any]:
    """For each of the n outputs, the distinct ids [k, 1] or the sparse rows whose remainder by n is its index."""
    if operator is None and not output_count:
        raise NotImplementedError("in dygraph mode it needs append_op, where its outputs can be counted")
    count, first = output_count or len(operator.output("Out")), Ids[0]
    if isinstance(first, SparseRows):
        masks = (first.rows % count == index for index in range(count))
        return [SparseRows(first.rows[mask], first.value[mask], first.height) for mask in masks]
    ids = torch.cat([item.flatten() for item in Ids]).unique()
    return [ids[ids % count == index].unsqueeze(1) for index in range(count)]


@op("merge_ids", view_of=("Ids",), **_DECLARED)
def merge_ids(Ids: list[Ragged], Rows: list[Tensor], X: list[Tensor]) -> list[Ragged]:
    """For each of Ids, its rows of the table that holds X at Rows."""
    table = SparseRows(torch.cat([rows.flatten() for rows in Rows]), torch.cat(X), -1)
    return [Ragged(look_up(table, ids.flatten()), lod) for ids, lod in Ids]


@op("ref_by_trainer_id", view_of=("X",), **_DECLARED)
def ref_by_trainer_id(X: list[Tensor], TrainerId: Tensor) -> Tensor:
    """X[TrainerId]."""
    if not 0 <= int(TrainerId) < len(X):
        raise ValueError(f"the trainer id must lie in [0, {len(X)}), got {int(TrainerId)}")
    return X[int(TrainerId)]


@op("fake_init", **_DECLARED)
def fake_init(*, shape: Longs) -> Tensor:
    """A shape without values, for a table that only parameter servers hold."""
    return torch.empty(list(shape), device="meta")


@op("rows_of_gradient", view_of=("Ids", "X"), **_DECLARED)
def rows_of_gradient(Ids: Tensor, X: Tensor, *, height: Long = 0) -> Any:
    """The gradient of a table that is elsewhere, from that of its rows at Ids, X [..., width]."""
    return SparseRows(Ids.flatten().long(), X.reshape(-1, X.shape[-1]), height)
