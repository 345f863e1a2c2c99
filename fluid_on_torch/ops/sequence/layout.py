"""Ops that move, repeat or drop the rows of sequences, or that change where sequences begin."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.schema import Ints, LoD, Meta, Ragged, agree, like, op
from fluid_on_torch.ops.utils.segments import (
    Segments,
    check_range,
    host_integers,
    offsets_from,
    ranges,
    segments,
    segments_of,
    segments_with,
)


def _any_rows(X: Meta) -> Meta:
    return Meta((-1, *X.shape[1:]), None, X.lod_level)


def _gather_runs(data: Tensor, batch: Segments, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """New sequences, each a run of rows of `data`."""
    return Ragged(batch.take(data, ranges(starts, lengths)), (offsets_from(lengths),))


def keep_rows(data: Tensor, batch: Segments, keep: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """The rows where `keep` [rows] is true, and the offsets of what is left of each sequence."""
    flags = keep.cpu().numpy()
    before = np.concatenate([[0], np.cumsum(flags)])
    return batch.take(data, np.flatnonzero(flags)), tuple(before[batch.host_offsets].tolist())


def _concat_shape(X: list[Meta]) -> Meta:
    if not all(agree(x.shape[1:], X[0].shape[1:]) for x in X):
        raise ValueError(f"the inputs may differ only in their rows, got the shapes {[list(x.shape) for x in X]}")
    return _any_rows(X[0])


@op("sequence_concat", shape=_concat_shape)
def sequence_concat(X: list[Ragged]) -> Ragged:
    """Join the i-th sequences of all the inputs."""
    batches = [segments_of(x, "each X") for x in X]
    if len({batch.count for batch in batches}) > 1:
        raise ValueError(f"the inputs must have equally many sequences, got {[batch.count for batch in batches]}")
    bases = np.cumsum([0, *(batch.rows for batch in batches)])
    starts = np.stack([batch.host_starts + base for batch, base in zip(batches, bases)], 1)
    lengths = np.stack([batch.host_lengths for batch in batches], 1)
    joined = batches[0].take(torch.cat([x.data for x in X]), ranges(starts.ravel(), lengths.ravel()))
    return Ragged(joined, (offsets_from(lengths.sum(1)),))


def _repeats(Y: Ragged, level: int, count: int, device: torch.device) -> Segments:
    if not Y.lod:
        raise ValueError("Y must have a LoD, whose lengths say how often to repeat")
    if not -1 <= level < len(Y.lod):
        raise ValueError(f"ref_level must be -1 or one of Y's {len(Y.lod)} LoD levels, got {level}")
    repeats = segments(Y.lod[level], device)
    if repeats.count != count:
        raise ValueError(f"Y needs a sequence for each of the {count} items of X, got {repeats.count}")
    return repeats


@op("sequence_expand", shape=_any_rows, grad=("X",))
def sequence_expand(X: Ragged, Y: Ragged, *, ref_level: int = -1) -> Ragged:
    """Repeat each sequence of X (each row, without a LoD) by the length of Y's at `ref_level`."""
    x = X.data
    if not X.lod:
        return Ragged(x.index_select(0, _repeats(Y, ref_level, len(x), x.device).ids))
    batch = segments_of(X, "X")
    sources = _repeats(Y, ref_level, batch.count, x.device).host_ids
    return _gather_runs(x, batch, batch.host_starts[sources], batch.host_lengths[sources])


@op("sequence_expand_as", shape=_any_rows, lod="Y", grad=("X",))
def sequence_expand_as(X: Tensor, Y: Ragged) -> Tensor:
    """Repeat each row of X to the length of Y's sequence."""
    if len(Y.lod) > 1:
        raise ValueError(f"Y must have one level of LoD, got {len(Y.lod)}")
    return X.index_select(0, _repeats(Y, 0, len(X), X.device).ids)


def _pad_shape(X: Meta, padded_length: int) -> dict[str, Meta]:
    return {"Out": Meta((-1, padded_length, *X.shape[1:])), "Length": Meta((-1,), torch.int64)}


@op("sequence_pad", outputs=("Out", "Length"), shape=_pad_shape, lod=None, grad=("X",), grad_reads=("X",))
def sequence_pad(X: Ragged, PadValue: Tensor, *, padded_length: int = -1) -> tuple[Tensor, Tensor]:
    """[rows, ...] as [sequences, padded_length, ...], and the lengths. PadValue is one number or one row."""
    batch, item = segments_of(X, "X"), X.data.shape[1:]
    if PadValue.numel() != 1 and PadValue.shape != item:
        raise ValueError(f"PadValue must have the shape [1] or {list(item)}, got {list(PadValue.shape)}")
    fill = PadValue.reshape(()) if PadValue.numel() == 1 else PadValue
    return batch.pad(X.data, None if padded_length == -1 else padded_length, fill), batch.lengths.clone()


@op("sequence_unpad", shape=lambda X: Meta((-1, *(X.shape[2:] or (1,))), None, 1), host=("Length",), grad_reads=("X",))
def sequence_unpad(X: Tensor, Length: Tensor) -> Ragged:
    """The first Length[i] steps of each X[i], as sequences."""
    batch = segments_with(Length, "Length", X.device)
    return Ragged(batch.unpad(X.unsqueeze(2) if X.ndim == 2 else X), (batch.offsets,))


def _mask_shape(X: Meta, MaxLenTensor: Meta | None, maxlen: int, out_dtype: int) -> Meta:
    if maxlen == 0:
        raise ValueError("maxlen must be positive, or negative for the longest length, got 0")
    return Meta((*X.shape, -1 if MaxLenTensor else maxlen), TORCH[out_dtype])


@op("sequence_mask", outputs="Y", shape=_mask_shape, lod=None, grad=False)
def sequence_mask(X: Tensor, MaxLenTensor: Tensor | None = None, *, maxlen: int = -1, out_dtype: int) -> Tensor:
    """Y[..., j] = j < X[...], for j below `maxlen`, which by default is the largest of X."""
    if MaxLenTensor is not None:
        maxlen = int(MaxLenTensor)
        if maxlen <= 0:
            raise ValueError(f"maxlen must be positive, got {maxlen}")
    elif maxlen < 0:
        maxlen = int(X.max()) if X.numel() else 0
    return (torch.arange(maxlen, device=X.device) < X.unsqueeze(-1)).to(TORCH[out_dtype])


@op("sequence_reshape", view_of=("X",), shape=lambda new_dim: Meta((-1, new_dim), None, 1))
def sequence_reshape(X: Ragged, *, new_dim: int) -> Ragged:
    """Cut each sequence's elements into rows of `new_dim`."""
    batch, width = segments_of(X, "X"), math.prod(X.data.shape[1:])
    sizes = batch.host_lengths * width
    if new_dim < 1 or (sizes % new_dim).any():
        raise ValueError(f"new_dim={new_dim} must divide the size of every sequence, got {sizes[:20].tolist()}")
    return Ragged(X.data.reshape(batch.rows * width // new_dim, new_dim), (offsets_from(sizes // new_dim),))


@op("sequence_reverse", outputs="Y", shape=like("X"), grad_reads=())
def sequence_reverse(X: Ragged) -> Tensor:
    """Each sequence, back to front."""
    batch = segments_of(X, "X")
    return batch.take(X.data, batch.host_offsets[1:][batch.host_ids] - 1 - batch.host_positions)


@op("sequence_scatter", shape=like("X"), lod=None, grad_reads=("Ids", "Updates"))
def sequence_scatter(X: Tensor, Ids: Ragged, Updates: Tensor) -> Tensor:
    """X, with the i-th sequence of Updates added to row i at the columns in the i-th sequence of Ids."""
    batch, width, ids = segments_of(Ids, "Ids"), math.prod(X.shape[1:]), Ids.data.reshape(-1)
    if batch.count > len(X) or not batch.rows == len(ids) == Updates.numel():
        raise ValueError("Ids needs a row of X for each sequence, and one value of Updates for each id")
    check_range(ids, width, "Ids")
    return X.reshape(-1).index_add(0, batch.ids * width + ids, Updates.reshape(-1)).reshape(X.shape)


@op("sequence_slice", shape=_any_rows, host=("Offset", "Length"))
def sequence_slice(X: Ragged, Offset: Tensor, Length: Tensor) -> Ragged:
    """Length[i] rows of sequence i, from Offset[i] on."""
    batch, starts, lengths = segments_of(X, "X"), host_integers(Offset), host_integers(Length)
    if not len(starts) == len(lengths) == batch.count:
        raise ValueError(f"Offset and Length need {batch.count} values each, got {len(starts)} and {len(lengths)}")
    for i in np.flatnonzero((starts < 0) | (lengths < 0) | (starts + lengths > batch.host_lengths)):
        raise ValueError(
            f"offset {starts[i]} and length {lengths[i]} reach outside sequence {i}, of length {batch.host_lengths[i]}"
        )
    return _gather_runs(X.data, batch, batch.host_starts + starts, lengths)


@op("sequence_erase", shape=_any_rows, grad=False)
def sequence_erase(X: Ragged, *, tokens: Ints) -> Ragged:
    """The ids of X [rows, 1] that are not among `tokens`."""
    ids, batch = one_per_row(X.data, "X"), segments_of(X, "X", -1)
    kept, offsets = keep_rows(ids, batch, torch.isin(ids, ids.new_tensor(tokens), invert=True))
    return Ragged(kept.unsqueeze(1), (*X.lod[:-1], offsets))


def one_per_row(data: Tensor, slot: str) -> Tensor:
    """[rows] or [rows, 1] as [rows]."""
    if data.numel() != len(data):
        raise ValueError(f"{slot} must hold one value for each step, got {math.prod(data.shape[1:])}")
    return data.reshape(-1)


def _reset_shape(X: Meta, Y: Meta | None, target_lod: Sequence[int], append: bool) -> Meta:
    if Y is None and not target_lod:
        raise ValueError("either Y or target_lod must be given")
    return Meta(X.shape, None, (Y and Y.lod_level) or (X.lod_level + 1 if append else 1))


@op("lod_reset", view_of=("X",), shape=_reset_shape, host=("Y",), grad=("X",), grad_reads=("X",))
def lod_reset(X: Ragged, Y: Ragged | None = None, *, target_lod: Ints = (), append: bool = False) -> Ragged:
    """X with the LoD of Y. Else Y's values, or `target_lod`, are offsets that replace X's LoD or extend it."""
    lod: LoD
    if Y is not None and Y.lod:
        lod = Y.lod
    else:
        offsets = tuple(target_lod if Y is None else host_integers(Y.data).tolist())
        if len(offsets) < 2 or offsets[0] != 0 or list(offsets) != sorted(offsets):
            raise ValueError(f"the new LoD must be offsets that rise from 0, not lengths, got {list(offsets[:20])}")
        lod = (*X.lod, offsets) if append else (offsets,)
    if lod[-1][-1] != len(X.data):
        raise ValueError(f"the new LoD covers {lod[-1][-1]} rows, but X has {len(X.data)}")
    return Ragged(X.data, lod)
