"""The `sum` op, which also adds up the parts of a gradient, whatever their kind."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.values import NOTHING
from fluid_on_torch.ops.schema import Meta, Ragged, SparseRows, TensorArray, agree, op


def _sum_shape(X: list[Meta]) -> Meta:
    dense = [meta for meta in X if meta.kind != VarType.SELECTED_ROWS] or X[:1]
    filled = [meta for meta in dense if 0 not in meta.shape] or dense
    for meta in filled:
        if meta.kind != VarType.LOD_TENSOR_ARRAY and not agree(meta.shape, filled[0].shape):
            raise ValueError(f"all inputs must have one shape, got {list(filled[0].shape)} and {list(meta.shape)}")
    return filled[0]


@op("sum", view_of=("X",), shape=_sum_shape, grad_reads=())
def add_all(X: list[Any]) -> Any:
    """The sum of tensors, of sparse rows (sparse if all are), or item by item of arrays. Empty inputs are skipped."""
    dense = [x for x in X if isinstance(x, Tensor) and x.numel()]
    sparse = [x for x in X if isinstance(x, SparseRows) and len(x.rows)]
    if dense:
        if any(x.shape != dense[0].shape for x in dense):
            raise ValueError(f"all inputs must have one shape, got {[list(x.shape) for x in dense]}")
        total = sum(dense[1:], dense[0])
        for part in sparse:
            total = total.index_add(0, part.rows, part.value)
        return total.clone() if total is dense[0] and len(X) > 1 else total  # Lowering counts on a new tensor.
    if sparse:
        rows, values, heights = zip(*sparse)
        joined = SparseRows(torch.cat(rows), torch.cat(values), heights[0])
        merged = joined.merged()
        return (
            joined if len(merged.rows) == len(joined.rows) else merged
        )  # As in Paddle, distinct rows keep their order.
    if arrays := [x for x in X if isinstance(x, TensorArray)]:
        columns = zip_longest(*arrays, fillvalue=NOTHING)
        return TensorArray(Ragged(add_all([x.data for x in items]), max(x.lod for x in items)) for items in columns)
    return next((x for x in X if x is not None), None)
