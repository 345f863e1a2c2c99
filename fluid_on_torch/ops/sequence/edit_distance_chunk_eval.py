"""Scores of predicted sequences against the right ones. They are counted on the host, for the whole batch at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Ragged, op
from fluid_on_torch.ops.sequence.layout import one_per_row
from fluid_on_torch.ops.utils.segments import Segments, check_range, host_integers, packed_rows


def _tokens(value: Ragged, slot: str, lengths: Tensor | None, lengths_slot: str) -> tuple[Tensor, Segments]:
    if lengths is None and value.lod and value.lod[0][-1] == 0:
        value = value._replace(data=value.data[:0])  # `ctc_align` gives one row even when its sequences are all empty.
    tokens, batch = packed_rows(value, slot, lengths, lengths_slot)
    return one_per_row(tokens, slot), batch


def _distances(guesses: np.ndarray, truths: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Levenshtein's table for every padded pair, a row at a time."""
    columns = np.arange(truths.shape[1] + 1)
    row, found = np.tile(columns, (len(truths), 1)), widths.copy()
    for done, guess in enumerate(guesses.T, 1):
        row[:, 1:] = np.minimum(row[:, 1:] + 1, row[:, :-1] + (guess[:, None] != truths))
        row[:, 0] = done
        row = np.minimum.accumulate(row - columns, 1) + columns  # Insertions cost 1 for each column that they cross.
        ended = heights == done
        found[ended] = row[ended, widths[ended]]
    return found


@op(
    "edit_distance",
    outputs=("SequenceNum", "Out"),
    shape=lambda: {"SequenceNum": Meta((1,), torch.int64), "Out": Meta((-1, 1), torch.float32)},
    lod=None,
    grad=False,
)
def edit_distance(
    Hyps: Ragged,
    Refs: Ragged,
    HypsLength: Tensor | None = None,
    RefsLength: Tensor | None = None,
    *,
    normalized: bool = False,
) -> tuple[Tensor, Tensor]:
    """The number of sequences, and the edits that make each of Hyps that of Refs; over its length if normalized."""
    guesses, guessed = _tokens(Hyps, "Hyps", HypsLength, "HypsLength")
    truths, true = _tokens(Refs, "Refs", RefsLength, "RefsLength")
    if guessed.count != true.count:
        raise ValueError(f"Hyps and Refs must have equally many sequences, got {guessed.count} and {true.count}")
    if normalized and true.has_empty:
        raise ValueError(
            f"normalizing divides by the length of each of Refs, but {true.host_lengths.argmin()} is empty"
        )
    padded = guessed.pad(guesses).cpu().numpy(), true.pad(truths).cpu().numpy()
    edits = true.tensor(_distances(*padded, guessed.host_lengths, true.host_lengths)).float()
    return true.lengths.new_tensor([true.count]), (edits / true.lengths if normalized else edits).unsqueeze(1)


class _Scheme(NamedTuple):
    """A label is its chunk's type times `tags`, plus its tag. Some tags open a chunk, and some close one."""

    tags: int
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()


_SCHEMES = {
    "IOB": _Scheme(2, (0,)),
    "IOE": _Scheme(2, (), (1,)),
    "IOBES": _Scheme(4, (0, 3), (2, 3)),
    "plain": _Scheme(1),
}


def _chunks(labels: Tensor, batch: Segments, scheme: _Scheme, types: int, excluded: Ints) -> np.ndarray:
    """One number for each chunk, from its first row, its length and its type."""
    kinds, tags = np.divmod(host_integers(labels), scheme.tags)
    opens = (batch.host_positions == 0) | (kinds != np.roll(kinds, 1)) | np.isin(tags, scheme.opening)
    starts = np.flatnonzero(opens | np.isin(np.roll(tags, 1), scheme.closing))
    keys = (starts * (batch.longest + 1) + np.diff(starts, append=batch.rows)) * types + kinds[starts]
    return keys[np.isin(kinds[starts], [types, *excluded], invert=True)]


_RATES, _COUNTS = ("Precision", "Recall", "F1-Score"), ("NumInferChunks", "NumLabelChunks", "NumCorrectChunks")


@op(
    "chunk_eval",
    outputs=_RATES + _COUNTS,
    shape=lambda: dict.fromkeys(_RATES, Meta((1,), torch.float32)) | dict.fromkeys(_COUNTS, Meta((1,), torch.int64)),
    lod=None,
    grad=False,
)
def chunk_eval(
    Inference: Ragged,
    Label: Ragged,
    SeqLength: Tensor | None = None,
    *,
    num_chunk_types: int,
    chunk_scheme: str = "IOB",
    excluded_chunk_types: Ints = (),
) -> tuple[Tensor, ...]:
    """Precision, recall and F1 over chunks, and then how many were predicted, were labelled, and were both."""
    if chunk_scheme not in _SCHEMES:
        raise ValueError(f"chunk_scheme must be one of {', '.join(_SCHEMES)}, got {chunk_scheme!r}")
    if Label.lod and Label.lod != Inference.lod:
        raise ValueError("Inference and Label must have the same LoD")
    scheme, chunks = _SCHEMES[chunk_scheme], []
    for slot, value in ("Inference", Inference), ("Label", Label):
        labels, batch = _tokens(value, slot, None if Label.lod else SeqLength, "SeqLength")
        check_range(labels, num_chunk_types * scheme.tags + 1, slot)
        chunks.append(_chunks(labels, batch, scheme, num_chunk_types, excluded_chunk_types))
    guessed, true, right = len(chunks[0]), len(chunks[1]), len(np.intersect1d(chunks[0], chunks[1], assume_unique=True))
    rates = [right / max(guessed, 1), right / max(true, 1), 2 * right / max(guessed + true, 1)]
    device = Label.data.device
    counts = torch.tensor([guessed, true, right], device=device)
    return (*torch.tensor(rates, dtype=torch.float32, device=device).split(1), *counts.split(1))
