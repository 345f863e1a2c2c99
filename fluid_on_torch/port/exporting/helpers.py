"""Functions that exported models get a copy of. Sequences lie end to end in `rows`, with a length for each."""

from __future__ import annotations

from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def to_offsets(*levels: Tensor) -> tuple[tuple[int, ...], ...]:
    """Where each sequence begins, for each level of lengths."""
    return tuple(tuple(accumulate(lengths.tolist(), initial=0)) for lengths in levels)


def to_lengths(offsets: tuple[int, ...]) -> Tensor:
    """The lengths of the sequences that begin at these offsets."""
    return torch.tensor([end - start for start, end in pairwise(offsets)], dtype=torch.int64)


def pad_sequences(rows: Tensor, lengths: Tensor, value: float = 0.0) -> tuple[Tensor, Tensor]:
    """[rows, ...] as [sequences, steps, ...], and the mask with which `padded[mask]` gives the rows again."""
    steps = torch.arange(max(int(lengths.max()), 1), device=rows.device)
    mask = steps < lengths.to(rows.device)[:, None]
    return rows.new_full((*mask.shape, *rows.shape[1:]), value).index_put((mask,), rows), mask


def reverse_sequences(rows: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence backwards."""
    mirrors = (2 * lengths.cumsum(0) - lengths - 1).repeat_interleave(lengths).to(rows.device)
    return rows[mirrors - torch.arange(len(rows), device=rows.device)]


def pool_sequences(rows: Tensor, lengths: Tensor, kind: str, empty: float = 0.0) -> Tensor:
    """The sum, average, sqrt (sum over the root of the length), max, first or last row of each sequence."""
    padded, mask = pad_sequences(rows, lengths, -torch.inf if kind == "max" else 0.0)
    counts = mask.sum(1)
    sizes = counts.reshape(-1, *[1] * (rows.ndim - 1))
    if kind == "max":
        pooled = padded.max(1).values
    elif kind == "first":
        pooled = padded[:, 0]
    elif kind == "last":
        pooled = padded[torch.arange(len(padded), device=rows.device), counts - 1]
    else:
        pooled = padded.sum(1) / sizes.clamp(min=1).to(rows.dtype) ** {"sum": 0, "average": 1, "sqrt": 0.5}[kind]
    return pooled.masked_fill(sizes == 0, empty)


def convolve_sequences(convolution: nn.Module, rows: Tensor, lengths: Tensor, margins: tuple) -> Tensor:
    """A Conv1d along each sequence, with `margins` zeros before it and after it."""
    padded, mask = pad_sequences(rows, lengths)
    return convolution(F.pad(padded.transpose(1, 2), margins)).transpose(1, 2)[mask]


def lstm_sequences(
    rows: Tensor,
    lengths: Tensor,
    weight: Tensor,
    bias: Tensor,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """The hidden states and cells of an LSTM whose input `rows` [rows, 4 * size] is projected already.

    The gates lie as candidate, input, forget, output. Any further values in `bias` are the three gates' peepholes.
    """
    size, bias = len(weight), bias.flatten()
    padded, mask = pad_sequences((reverse_sequences(rows, lengths) if reverse else rows) + bias[: 4 * size], lengths)
    peepholes = bias[4 * size :].chunk(3) if len(bias) > 4 * size else (0, 0, 0)
    hidden = rows.new_zeros(len(padded), size) if hidden is None else hidden
    cell = rows.new_zeros(len(padded), size) if cell is None else cell
    states = []
    for step in padded.unbind(1):
        candidate, enter, keep, leave = (step + hidden @ weight).chunk(4, 1)
        enter, keep = torch.sigmoid(enter + cell * peepholes[0]), torch.sigmoid(keep + cell * peepholes[1])
        cell = keep * cell + enter * candidate.tanh()
        hidden = torch.sigmoid(leave + cell * peepholes[2]) * cell.tanh()
        states.append(torch.cat([hidden, cell], 1))
    both = torch.stack(states, 1)[mask]
    both = reverse_sequences(both, lengths) if reverse else both
    return both[:, :size], both[:, size:]


def gru_step(
    x: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None = None, origin_mode: bool = False
) -> Tensor:
    """One step of a GRU whose input `x` [batch, 3 * size] is projected already, as update, reset, candidate.

    Unlike nn.GRU, it resets the state before the product. `origin_mode` makes the update gate the old state's share.
    """
    size = len(weight)
    x = x if bias is None else x + bias
    for_gates, for_candidate = weight.reshape(3 * size, size).split([2 * size, size])
    update, reset = torch.sigmoid(x[:, : 2 * size] + hidden @ for_gates.reshape(size, 2 * size)).chunk(2, 1)
    candidate = torch.tanh(x[:, 2 * size :] + (reset * hidden) @ for_candidate)
    return candidate.lerp(hidden, update) if origin_mode else hidden.lerp(candidate, update)


def gru_sequences(
    rows: Tensor,
    lengths: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    hidden: Tensor | None = None,
    reverse: bool = False,
    origin_mode: bool = False,
) -> Tensor:
    """The hidden states of `gru_step` along each sequence."""
    padded, mask = pad_sequences(reverse_sequences(rows, lengths) if reverse else rows, lengths)
    states = [rows.new_zeros(len(padded), len(weight)) if hidden is None else hidden]
    for step in padded.unbind(1):
        states.append(gru_step(step, states[-1], weight, bias, origin_mode))
    result = torch.stack(states[1:], 1)[mask]
    return reverse_sequences(result, lengths) if reverse else result


def crf_loss(scores: Tensor, labels: Tensor, lengths: Tensor, transitions: Tensor) -> Tensor:
    """The negative log likelihood [sequences, 1] of `labels` under a linear-chain CRF, for `scores` [rows, tags].

    The first two rows of `transitions` score a tag at the start and at the end, and the rest each pair of tags.
    """
    start, end, pairs = transitions[0], transitions[1], transitions[2:]
    (scores, mask), (tags, _) = pad_sequences(scores, lengths), pad_sequences(labels.flatten(), lengths, 0)
    last = tags.gather(1, (mask.sum(1, keepdim=True) - 1).clamp(min=0)).squeeze(1)
    path = start[tags[:, 0]] + end[last] + (scores.gather(2, tags[..., None]).squeeze(2) * mask).sum(1)
    path = path + (pairs[tags[:, :-1], tags[:, 1:]] * mask[:, 1:]).sum(1)
    totals = start + scores[:, 0]
    for step in range(1, scores.shape[1]):
        longer = (totals[:, :, None] + pairs).logsumexp(1) + scores[:, step]
        totals = torch.where(mask[:, step, None], longer, totals)
    return (((totals + end).logsumexp(1) - path) * mask[:, 0]).unsqueeze(1)
