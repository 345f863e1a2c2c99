"""Beam search: choosing each step's candidates, and tracing the chosen ones back into sentences."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import lod_from_lengths
from fluid_on_torch.ops.schema import Meta, Ragged, like, op
from fluid_on_torch.ops.utils.segments import check_range, host_integers, offsets_from, segments


def _row_offsets(scores: Ragged, level: int) -> tuple[int, ...]:
    """Where each source's prefixes begin, in rows."""
    if not 0 <= level < len(scores.lod):
        raise ValueError(f"scores must have a LoD with a level {level}, got {len(scores.lod)} levels")
    offsets = scores.lod[level]
    for inner in scores.lod[level + 1 :]:
        offsets = tuple(inner[offset] for offset in offsets)
    if offsets[-1] > len(scores.data):
        raise ValueError(f"the LoD of scores covers {offsets[-1]} rows, but it has {len(scores.data)}")
    return offsets


def _selection_shape(pre_scores: Meta) -> dict[str, Meta]:
    return {
        "selected_ids": Meta((-1, 1), torch.int64, 2),
        "selected_scores": Meta((-1, 1), pre_scores.dtype, 2),
        "parent_idx": Meta((-1,), torch.int32),
    }


@op(
    "beam_search",
    outputs=("selected_ids", "selected_scores", "parent_idx?"),
    shape=_selection_shape,
    lod=None,
    grad=False,
)
def beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None = None,
    scores: Ragged | None = None,
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Ragged, Ragged, Tensor]:
    """Each source's best `beam_size` continuations, grouped by source and then by the prefix that they continue.

    `scores` has a row of candidates per prefix. An ended prefix competes with its own score, and a source keeps
    nothing once only ended prefixes are left.
    """
    if scores is None or scores.data is None:
        raise ValueError("the input scores is required")
    sources = segments(_row_offsets(scores, level), scores.data.device)
    if min(pre_ids.numel(), pre_scores.numel()) < sources.rows:
        raise ValueError(f"pre_ids and pre_scores must have a value for each of the {sources.rows} prefixes")
    table = scores.data.detach().unsqueeze(-1).flatten(1)[: sources.rows]
    best, words = table.topk(min(beam_size, table.shape[1]))
    if ids is not None:
        words = ids.unsqueeze(-1).flatten(1).gather(1, words)
    before = pre_scores.detach().reshape(-1, 1)[: sources.rows]
    ended = pre_ids.reshape(-1, 1)[: sources.rows] == end_id
    totals = torch.where(ended, before, best if is_accumulated else before + best.log())
    words = words.masked_fill(ended, end_id)

    host_ended = ended.cpu().numpy()
    prefixes, columns = np.nonzero(~host_ended | (np.arange(best.shape[1]) == 0))
    # Between equal scores, the later prefix wins.
    order = np.lexsort((-prefixes, -totals.double().cpu().numpy()[prefixes, columns], sources.host_ids[prefixes]))
    owners = sources.host_ids[prefixes[order]]
    order = order[np.arange(len(order)) - owners.searchsorted(owners) < beam_size]
    owners = sources.host_ids[prefixes[order]]
    order = order[np.isin(owners, owners[~host_ended[prefixes[order], 0]])]
    order = order[prefixes[order].argsort(kind="stable")]

    lod = (sources.offsets, offsets_from(np.bincount(prefixes[order], minlength=sources.rows)))
    chosen = sources.tensor(prefixes[order]), sources.tensor(columns[order])
    return Ragged(words[chosen].long()[:, None], lod), Ragged(totals[chosen][:, None], lod), chosen[0].int()


def _sentences_shape(Scores: Meta) -> dict[str, Meta]:
    return {"SentenceIds": Meta((-1,), torch.int64, 2), "SentenceScores": Meta((-1,), Scores.dtype, 2)}


@op("beam_search_decode", outputs=("SentenceIds", "SentenceScores"), shape=_sentences_shape, lod=None, grad=False)
def beam_search_decode(Ids: Any, Scores: Any, *, beam_size: int, end_id: int) -> tuple[Ragged, Ragged]:
    """From arrays of each step's selection, every source's `beam_size` sentences, best first, with one `end_id`."""
    if not Ids or len(Ids) != len(Scores) or any(len(step.lod) != 2 for step in Ids):
        raise ValueError("Ids and Scores must hold the same steps, at least one, and each with two levels of LoD")
    all_ids, all_scores = (torch.cat([step.data.reshape(-1) for step in array]) for array in (Ids, Scores))
    words, totals = host_integers(all_ids).tolist(), all_scores.tolist()
    starts = offsets_from(np.array([step.data.numel() for step in Ids]))
    parents = [np.arange(len(step.lod[1]) - 1).repeat(np.diff(step.lod[1])).tolist() for step in Ids]

    def path(last: int, candidate: int) -> list[int]:
        """A sentence, as positions among all the steps' candidates."""
        positions: list[int] = []
        for step in range(last, -1, -1):
            if not positions or words[starts[step] + candidate] != end_id:
                positions.append(starts[step] + candidate)
            candidate = parents[step][candidate] if step else 0
        return positions[::-1]

    # A source's sentences end at the last step that kept anything for it.
    endings: dict[int, tuple[int, range]] = {}
    for index, (_, (sources, prefixes)) in enumerate(Ids):
        spans = (range(prefixes[start], prefixes[end]) for start, end in pairwise(sources))
        endings |= {source: (index, span) for source, span in enumerate(spans) if span or not index}
    sentences: list[list[int]] = []
    for last, span in endings.values():
        if len(span) > beam_size:
            raise ValueError(f"a source has {len(span)} candidates at step {last}, but beam_size is {beam_size}")
        sentences += sorted((path(last, candidate) for candidate in span), key=lambda found: -totals[found[-1]])
        sentences += [[]] * (beam_size - len(span))
    lod = lod_from_lengths([[beam_size] * len(endings), map(len, sentences)])
    positions = all_ids.new_tensor([position for sentence in sentences for position in sentence], dtype=torch.int64)
    return Ragged(all_ids[positions], lod), Ragged(all_scores[positions], lod)


@op("gather_tree", shape=like("Ids"), lod=None, grad=False)
def gather_tree(Ids: Tensor, Parents: Tensor) -> Tensor:
    """The whole sequence of each final beam, from the ids and the parent beams [steps, batch, beams] of each step."""
    if Ids.ndim != 3 or Ids.shape != Parents.shape:
        raise ValueError(f"both inputs must be [steps, batch, beams], got {list(Ids.shape)} and {list(Parents.shape)}")
    check_range(Parents[1:], Ids.shape[2], "Parents")
    beams = [torch.arange(Ids.shape[2], device=Ids.device).expand(Ids.shape[1:])]
    for parents in Parents[1:].long().flip(0):
        beams.append(parents.gather(1, beams[-1]))
    return Ids.gather(2, torch.stack(beams[::-1])[: len(Ids)])
