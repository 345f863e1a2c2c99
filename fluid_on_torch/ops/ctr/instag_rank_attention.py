"""Odd ops of click and matching models: filters by tag, focus masks, quantized tables, attention by rank."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Long, Meta, Ragged, Shape, like, op
from fluid_on_torch.ops.utils.segments import check_range, host_integers, offsets_from, ranges, segments, segments_of


def _filtered_shape(Ins: Meta) -> dict[str, Meta]:
    return {
        "Out": Meta((-1, *Ins.shape[1:]), Ins.dtype, 1),
        "LossWeight": Meta((-1, 1), torch.float32, 1),
        "IndexMap": Meta((-1, 3), torch.int64, 1),
    }


@op("filter_by_instag", outputs=("Out", "LossWeight", "IndexMap"), shape=_filtered_shape, grad=("Ins",))
def filter_by_instag(
    Ins: Ragged, Ins_tag: Ragged, Filter_tag: Tensor, *, is_lod: bool, out_val_if_empty: Long = 0
) -> tuple[Ragged, Ragged, Ragged]:
    """The instances (sequences, or rows) that have a tag in Filter_tag, each with the weight 1.

    If there are none, one row of `out_val_if_empty` with the weight 0. IndexMap has (new start, old start, rows).
    """
    data, tags = Ins.data, segments_of(Ins_tag, "Ins_tag")
    batch = segments_of(Ins, "Ins") if is_lod else segments(tuple(range(len(data) + 1)), data.device)
    if tags.count > batch.count:
        raise ValueError(f"Ins_tag has tags for {tags.count} instances, but Ins has {batch.count}")
    kept = np.unique(tags.host_ids[np.isin(host_integers(Ins_tag.data), host_integers(Filter_tag))])
    starts, lengths = batch.host_starts[kept], batch.host_lengths[kept]
    out = batch.take(data, ranges(starts, lengths))
    if not len(kept):
        out = torch.cat([out, data.new_full((1, *data.shape[1:]), out_val_if_empty)])
        starts = lengths = np.ones(1, np.int64)
    offsets, singly = offsets_from(lengths), (tuple(range(len(lengths) + 1)),)
    weights = torch.full((len(lengths), 1), float(len(kept) > 0), dtype=torch.float32, device=data.device)
    moves = batch.tensor(np.stack([np.array(offsets[:-1]), starts, lengths], 1))
    return Ragged(out, (offsets,)), Ragged(weights, singly), Ragged(moves, singly)


@op("similarity_focus", shape=like("X"), grad=False)
def similarity_focus(X: Tensor, *, axis: int, indexes: Ints) -> Tensor:
    """A mask of the largest values, no two in a row or a column, in the chosen slices along `axis`, joined by or."""
    if X.ndim != 4 or axis not in (1, 2, 3):
        raise ValueError(f"X must have four axes and axis be 1, 2 or 3, got {list(X.shape)} and {axis}")
    if not indexes or not all(0 <= index < X.shape[axis] for index in indexes):
        raise ValueError(f"indexes must hold some positions in [0, {X.shape[axis]}), got {list(indexes)}")
    values = X.detach().movedim(axis, 1)[:, list(indexes)]
    # Ranks are never negative, so -1 can strike out a row and a column.
    ranks = values.flatten(2).flip(2).argsort(stable=True).argsort().flip(2).reshape(values.shape)
    focus = torch.zeros_like(values, dtype=torch.bool)
    for _ in range(min(values.shape[2:])):
        best = ranks == ranks.amax((2, 3), keepdim=True)
        focus |= best
        ranks = ranks.masked_fill(best.any(2, keepdim=True) | best.any(3, keepdim=True), -1)
    return focus.any(1).unsqueeze(axis).expand_as(X).to(X.dtype)


def _dequantized_shape(W: Meta, Ids: Meta) -> Shape:
    if len(W.shape) != 2 or W.shape[1] < 2 or Ids.shape[-1] not in (1, -1):
        raise ValueError(f"W must be [rows, 2 + width / 4] and Ids [..., 1], got {list(W.shape)} and {list(Ids.shape)}")
    return (*Ids.shape[:-1], (W.shape[1] - 2) * 4)


@op("lookup_table_dequant", shape=_dequantized_shape, lod="Ids", grad=False)
def lookup_table_dequant(W: Tensor, Ids: Tensor, *, padding_idx: Long = -1) -> Tensor:
    """Embeddings from float32 rows that hold a minimum, a maximum, and then a byte for each value."""
    shape = _dequantized_shape(Meta(W.shape), Meta(Ids.shape))
    padding = (Ids.reshape(-1) == padding_idx) & (padding_idx != -1)
    ids = Ids.reshape(-1).masked_fill(padding, 0)
    check_range(ids, len(W), "Ids")
    found = W.detach().index_select(0, ids)
    low, high, levels = found[:, :1], found[:, 1:2], found.view(torch.uint8)[:, 8:]
    return ((high - low) / 256 * levels + low).masked_fill(padding[:, None], 0).reshape(shape)


def _attention_shape(X: Meta, RankOffset: Meta, RankParam: Meta, MaxRank: int) -> Shape:
    if (RankOffset.shape[1] - 1) // 2 != MaxRank:
        raise ValueError(f"RankOffset must be [N, 1 + 2 * {MaxRank}], got {list(RankOffset.shape)}")
    return X.shape[0], RankParam.shape[1]


@op("rank_attention", view_of=("RankParam",), shape=_attention_shape, grad=("RankParam",))
def rank_attention(X: Tensor, RankOffset: Tensor, RankParam: Tensor, *, MaxRank: int = 3) -> Tensor:
    """The sum, over the instances shown with each one, of their features times the matrix for that pair of ranks.

    A row of RankOffset is the instance's own rank, and then (rank, row of X) for the others. Ranks start at 1.
    """
    _attention_shape(Meta(X.shape), Meta(RankOffset.shape), Meta(RankParam.shape), MaxRank)
    table = RankOffset[:, : 1 + 2 * MaxRank].long()
    own, ranks, others = table[:, :1] - 1, table[:, 1::2] - 1, table[:, 2::2]
    present = (own >= 0) & (ranks >= 0)
    check_range(torch.maximum(own, ranks) * present, MaxRank, "the ranks in RankOffset, less 1,")
    check_range(others * present, len(X), "the rows in RankOffset")
    matrices = RankParam.reshape(MaxRank**2, X.shape[1], -1)[(own * MaxRank + ranks) * present]
    return torch.einsum("nkf,nkfo->no", X[others * present] * present[..., None], matrices)
