"""The linear-chain conditional random field.

Transition is [tags + 2, tags]: the scores of starting with a tag, of ending with it, and then of each tag's successors.
Emission is [rows, tags] with a LoD, or [batch, steps, tags] with a Length.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fluid_on_torch.ops.schema import Meta, Ragged, Shape, agree, op
from fluid_on_torch.ops.sequence.layout import one_per_row
from fluid_on_torch.ops.sequence.pooling import segment_sum
from fluid_on_torch.ops.utils.segments import Segments, check_range, packed_rows


def _ends(batch: Segments) -> tuple[Tensor, Tensor]:
    """The first and the last row of each sequence that has any."""
    filled = np.flatnonzero(batch.host_lengths)
    return batch.tensor(batch.host_offsets[filled]), batch.tensor(batch.host_offsets[filled + 1] - 1)


def _shifted_exp(emission: Tensor) -> tuple[Tensor, Tensor]:
    peaks = emission.amax(-1, keepdim=True)
    return (emission - peaks).exp(), peaks


class _LogPartition(torch.autograd.Function):
    """The forward-backward algorithm, on probabilities that are rescaled at every step.

    Returns a term for each row, which add up to the log of the sum over its sequence's paths; and the rows' alphas.
    Its gradient holds only if a sequence's terms are weighted alike.
    """

    @staticmethod
    def forward(ctx: Any, emission: Tensor, transition: Tensor, batch: Segments) -> tuple[Tensor, Tensor]:
        plan, weights, moves = batch.time_major(), transition.exp(), transition[2:].exp()
        first, last = (plan.unpacked[rows] for rows in _ends(batch))
        likelihoods, peaks = _shifted_exp(emission.index_select(0, plan.packed))
        buffer = torch.cat([emission.new_zeros((batch.count, emission.shape[1])), likelihoods])
        alphas, scales = buffer[batch.count :], torch.empty_like(peaks)
        for step, (old, alpha, scale) in enumerate(zip(plan.before(buffer), plan.steps(alphas), plan.steps(scales))):
            alpha *= old @ moves if step else weights[0]
            alpha /= torch.sum(alpha, 1, keepdim=True, out=scale)
        endings = alphas[last] @ weights[1]
        terms = (scales.log() + peaks).squeeze(1).index_add_(0, last, endings.log())
        ctx.save_for_backward(weights, buffer, likelihoods / scales, endings, first, last)
        ctx.plan, alpha_rows = plan, alphas.index_select(0, plan.unpacked)
        ctx.mark_non_differentiable(alpha_rows)
        return terms.index_select(0, plan.unpacked), alpha_rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, unused: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, buffer, scaled, endings, first, last = ctx.saved_tensors
        plan, moves, backwards = ctx.plan, weights[2:], weights[2:].t()
        beta_buffer, messages = torch.empty_like(buffer), scaled.clone()
        betas = beta_buffer[plan.count :]
        betas[last] = torch.outer(gradient[plan.packed[last]] / endings, weights[1])
        for old, beta, message in reversed(
            list(zip(plan.before(beta_buffer), plan.steps(betas), plan.steps(messages)))
        ):
            torch.mm(message.mul_(beta), backwards, out=old)
        marginals = buffer[plan.count :] * betas
        d_moves = moves * (buffer.index_select(0, plan.previous).t() @ messages)
        d_transition = torch.vstack([marginals[first].sum(0), marginals[last].sum(0), d_moves])
        return marginals.index_select(0, plan.unpacked), d_transition, None


def _check_shapes(emission: Shape, transition: Shape, padded: bool) -> None:
    if len(emission) != (3 if padded else 2):
        raise ValueError(f"Emission must be [rows, tags], or [batch, steps, tags] with a Length, got {list(emission)}")
    tags = max(emission[-1], transition[-1])
    if not agree((emission[-1], *transition), (tags, tags + 2, tags)):
        raise ValueError(f"for {emission[-1]} tags, Transition must be [tags + 2, tags], got {list(transition)}")


def _crf_shape(Emission: Meta, Transition: Meta, Length: Meta | None) -> dict[str, Shape]:
    _check_shapes(Emission.shape, Transition.shape, Length is not None)
    rows = dict.fromkeys(("Alpha", "EmissionExps"), Emission.shape)
    return rows | {"TransitionExps": Transition.shape, "LogLikelihood": (Emission.shape[0] if Length else -1, 1)}


@op(
    "linear_chain_crf",
    outputs=("Alpha", "EmissionExps", "TransitionExps", "LogLikelihood"),
    shape=_crf_shape,
    lod=None,
)
def linear_chain_crf(
    Emission: Tensor, Transition: Tensor, Label: Ragged, Length: Tensor | None = None, *, wanted: frozenset[str]
) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor]:
    """Despite its name, LogLikelihood [sequences, 1] is the negative one. The sequences are those of Label."""
    _check_shapes(Emission.shape, Transition.shape, Length is not None)
    tags, batch = packed_rows(Label, "Label", Length, "Length")
    emission = (Emission if Length is None else batch.unpad(Emission)).to(Transition.dtype)
    if len(emission) != batch.rows:
        raise ValueError(f"Emission needs a row for each of the {batch.rows} labels, got {len(emission)}")
    tags, (first, last), count = one_per_row(tags, "Label").long(), _ends(batch), emission.shape[1]
    check_range(tags, count, "Label")
    with torch.autocast(emission.device.type, enabled=False):
        terms, alphas = _LogPartition.apply(emission, Transition, batch)
    sources = (tags.roll(1) + 2).index_fill_(0, first, 0)
    scores = emission.gather(1, tags.unsqueeze(1)).squeeze(1) + Transition.take(sources * count + tags)
    scores = scores.index_add(0, last, Transition.take(count + tags[last]))
    return (
        alphas if Length is None else batch.pad(alphas, Emission.shape[1]) if "Alpha" in wanted else None,
        _shifted_exp(Emission.detach())[0] if "EmissionExps" in wanted else None,
        Transition.detach().exp() if "TransitionExps" in wanted else None,
        segment_sum(terms - scores, batch).unsqueeze(1),
    )


def _best_paths(emission: Tensor, transition: Tensor, batch: Segments) -> Tensor:
    """Viterbi's algorithm. Of equally good tags, the lowest wins."""
    plan, count, moves = batch.time_major(), batch.count, transition[2:].t().contiguous()
    scores = torch.cat([emission.new_zeros((count, emission.shape[1])), emission.index_select(0, plan.packed)])
    links: list[Tensor] = []
    for old, score in zip(plan.before(scores), plan.steps(scores[count:])):
        best, link = (old.unsqueeze(1) + moves).max(2)
        score += best if links else transition[0]
        links.append(link)
    # Each row starts as if its sequence ended there. Those that go on are overwritten, from the back.
    tags = (scores + transition[1]).argmax(1, keepdim=True)
    for old, tag, link in reversed(list(zip(plan.before(tags), plan.steps(tags[count:]), links))):
        old.copy_(link.gather(1, tag))
    return tags[count:].index_select(0, plan.unpacked)


def _decoding_shape(Emission: Meta, Transition: Meta, Length: Meta | None) -> Meta:
    _check_shapes(Emission.shape, Transition.shape, Length is not None)
    return Meta(Emission.shape[:2] if Length else (Emission.shape[0], 1), torch.int64)


@op("crf_decoding", outputs="ViterbiPath", shape=_decoding_shape, grad=False)
def crf_decoding(
    Emission: Ragged, Transition: Tensor, Label: Tensor | None = None, Length: Tensor | None = None
) -> Tensor:
    """The likeliest tags or, given Label, 1 where they are right. Padding is 0."""
    _check_shapes(Emission.data.shape, Transition.shape, Length is not None)
    emission, batch = packed_rows(Emission, "Emission", Length, "Length")
    path = _best_paths(emission.to(Transition.dtype), Transition, batch)
    if Label is not None:
        path = (path == (Label if Length is None else batch.unpad(Label)).reshape(path.shape)).long()
    return path if Length is None else batch.pad(path.squeeze(1), Emission.data.shape[1])
