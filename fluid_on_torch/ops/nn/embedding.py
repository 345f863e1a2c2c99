"""Embedding look-ups, and the fully connected op of optimized inference models."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Long, Longs, Meta, Shape, SparseRows, Strings, op, product
from fluid_on_torch.ops.utils.id_checks import first_outside, needs_check


def _positions(table: SparseRows, ids: Tensor) -> Tensor:
    """Where a table that holds only some of its rows keeps these."""
    missing = ids[~torch.isin(ids, table.rows)]
    if missing.numel():
        raise ValueError(f"the table has no row for the id {int(missing[0])}")
    rows, order = table.rows.sort()
    return order[torch.searchsorted(rows, ids.contiguous())]


def _check_ids(ids: Tensor, rows: int, padding_idx: int | None = None) -> None:
    if (outside := first_outside(ids, rows, padding_idx)) is not None:
        raise ValueError(f"every id must lie in [0, {rows}), the table's rows, got {outside}") from None


def look_up(table: Any, ids: Tensor, padding_idx: int = -1, is_sparse: bool = False) -> Tensor:
    """The rows of `table` [vocabulary, width] at `ids`, as [*ids.shape, width]; zeros for `padding_idx`."""
    if needs_check(ids) and isinstance(table, Tensor):
        _check_ids(ids, len(table), None if padding_idx == -1 else padding_idx)
    padded = None if padding_idx == -1 else ids == padding_idx
    if isinstance(table, SparseRows):
        table, ids = table.value, _positions(table, ids if padded is None else ids.where(~padded, table.rows[0]))
    elif padded is not None and not 0 <= padding_idx < table.shape[0]:
        ids = ids.masked_fill(padded, 0)
    try:
        found = F.embedding(ids, table, sparse=is_sparse and table.is_leaf)
    except IndexError:
        _check_ids(ids, len(table))
        raise
    if padded is None:
        return found
    if is_sparse and found.requires_grad:
        # Paddle's sparse gradient includes the padding row, which shows in clipped norms and in tied weights.
        found.detach().masked_fill_(padded.unsqueeze(-1), 0)
        return found
    return found.masked_fill(padded.unsqueeze(-1), 0)


def _rows_shape(W: Meta, Ids: Meta) -> Shape:
    if len(W.shape) != 2:
        raise ValueError(f"the table must be [vocabulary, width], got the shape {list(W.shape)}")
    return (*Ids.shape, W.shape[1])


def _column_rows_shape(W: Meta, Ids: Meta | Tensor) -> Shape:
    if Ids.shape[-1:] != (1,):
        raise ValueError(f"the ids' last axis must have size 1, got {list(Ids.shape)}; fluid.embedding takes any shape")
    return _rows_shape(W, Meta(Ids.shape[:-1]))


def _register_lookup(op_type: str, ids_are_a_column: bool) -> None:
    @op(
        op_type,
        shape=_column_rows_shape if ids_are_a_column else _rows_shape,
        lod="Ids",
        grad=("W",),
        sparse_grad=("W", "is_sparse"),
        ignore=("grad_inplace", "is_test"),
    )
    def lookup_table(
        W: Any,
        Ids: Tensor,
        *,
        padding_idx: Long = -1,
        is_sparse: bool = False,
        is_distributed: bool = False,
        remote_prefetch: bool = False,
        trainer_id: int = 0,
        height_sections: Longs = (),
        epmap: Strings = (),
        table_names: Strings = (),
    ) -> Tensor:
        """The rows of W at Ids. The attributes after `is_sparse` tell a distributed transpiler how to split W."""
        if epmap and remote_prefetch:
            raise NotImplementedError("a table on the servers of `epmap` needs the distributed_lookup_table op")
        if ids_are_a_column and Ids.shape[-1] != 1:
            _column_rows_shape(W, Ids)
        return look_up(W, Ids.squeeze(-1) if ids_are_a_column else Ids, padding_idx, is_sparse)


_register_lookup("lookup_table", ids_are_a_column=True)
_register_lookup("lookup_table_v2", ids_are_a_column=False)

_WEIGHT_PADDING = 4  # What `padding_weights` adds to both axes of W.


def _fc_shape(Input: Meta, W: Meta, in_num_col_dims: int, padding_weights: bool) -> Shape:
    features, size = (size - _WEIGHT_PADDING * padding_weights for size in W.shape)
    if product(Input.shape[in_num_col_dims:]) not in (features, -1):
        raise ValueError(f"the input's axes from {in_num_col_dims} on must hold {features} values: {list(Input.shape)}")
    return (*Input.shape[:in_num_col_dims], size)


@op(
    "fc",
    shape=_fc_shape,
    grad=False,
    only={"use_quantizer": False},
    ignore=("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "Scale_in", "Scale_weights", "Scale_out", "force_fp32_output"),
)
def fc(
    Input: Tensor,
    W: Tensor,
    Bias: Tensor | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Tensor:
    """Input, flattened from `in_num_col_dims` on, times W [in, out], plus Bias; then relu if asked."""
    if activation_type not in ("", "relu"):
        raise NotImplementedError(f"activation_type must be 'relu' or empty, got {activation_type!r}")
    weight = W[:-_WEIGHT_PADDING, :-_WEIGHT_PADDING] if padding_weights else W
    out = F.linear(Input.flatten(in_num_col_dims), weight.T, None if Bias is None else Bias.flatten())
    return out.relu() if activation_type else out
