"""Cross entropies, label smoothing and accuracy: what a classifier ends with."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.ops.schema import Meta, Shape, agree, axis_of, like, op
from fluid_on_torch.ops.utils.id_checks import first_outside, needs_check

_INFINITE_LOSS = 1e20  # What Paddle reports for -log(0).
_LOGIT_RANGE = 64.0  # Paddle's CPU softmax raises any logit that lies further than this below the largest.
_MANY_LOGITS = 1 << 18  # From here on, memory traffic costs more than a Function written in Python.


def _loss_shape(scores: Shape, labels: Shape, soft_label: bool, axis: int = -1) -> Shape:
    axis = axis_of(axis, len(scores))
    kept, dropped = (*scores[:axis], 1, *scores[axis + 1 :]), (*scores[:axis], *scores[axis + 1 :])
    if soft_label and not agree(scores, labels):
        raise ValueError(f"soft labels must have the input's shape {list(scores)}, got {list(labels)}")
    if soft_label or agree(kept, labels):
        return kept
    if agree(dropped, labels):
        return dropped
    raise ValueError(f"the labels must have the shape {list(kept)} for an input of {list(scores)}, got {list(labels)}")


def _declared_loss_shape(scores: Shape, labels: Shape, soft_label: bool, axis: int = -1) -> Shape:
    """As in Paddle, sizes are compared only when all are known: scripts declare them loosely."""
    if -1 in scores or -1 in labels:
        if len(labels) not in (len(scores), len(scores) - (not soft_label)):
            raise ValueError(f"the labels must have the input's rank, got {list(labels)} for {list(scores)}")
        labels = (-1,) * len(labels)
    return _loss_shape(scores, labels, soft_label, axis)


def _check_labels(labels: Tensor, classes: int, ignore_index: int) -> None:
    if labels.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"the labels must be int64 unless soft_label is set, got {labels.dtype}") from None
    if (outside := first_outside(labels, classes, ignore_index)) is not None:
        rule = f"lie in [0, {classes}) or be ignore_index ({ignore_index})"
        raise ValueError(f"every label must {rule}, got {outside}") from None


def _negated_at_labels(scores: Tensor, labels: Tensor, ignore_index: int, axis: int = -1) -> Tensor:
    """Minus the score of each label's class, or 0 for an ignored one, in the labels' shape."""
    rows = scores
    if scores.ndim != 2 or axis not in (1, -1):
        _loss_shape(scores.shape, labels.shape, False, axis)
        rows = scores.movedim(axis, -1).reshape(-1, scores.shape[axis])
    flat = labels.reshape(-1).long() if labels.dtype is torch.int32 else labels.reshape(-1)
    if needs_check(labels):
        _check_labels(labels, rows.shape[1], ignore_index)
    try:
        return F.nll_loss(rows, flat, ignore_index=ignore_index, reduction="none").reshape(labels.shape)
    except (IndexError, ValueError, RuntimeError):
        _loss_shape(scores.shape, labels.shape, False, axis)
        _check_labels(labels, rows.shape[1], ignore_index)
        raise


def _surprise(probabilities: Tensor) -> Tensor:
    """-log(p), with a finite value for p = 0 that the gradient knows nothing of."""
    surprise = 0 - probabilities.log()
    surprise.detach().clamp_(max=min(_INFINITE_LOSS, torch.finfo(surprise.dtype).max))
    return surprise


def _cross_entropy2_shape(X: Meta, Label: Meta) -> dict[str, Shape]:
    return {
        "Y": _declared_loss_shape(X.shape, Label.shape, False),
        "MatchX": (*X.shape[:-1], 1),
        "XShape": (*X.shape, 0),
    }


@op(
    "cross_entropy2",
    outputs=("Y", "MatchX"),
    unused=("XShape",),
    shape=_cross_entropy2_shape,
    grad=("X",),
    grad_reads=("Label", "MatchX", "XShape"),
)
def cross_entropy2(
    X: Tensor, Label: Tensor, *, ignore_index: int = -100, wanted: Collection[str] = ()
) -> tuple[Tensor, Tensor | None]:
    """-log(X[label]) for probabilities X [..., classes], or 0 at `ignore_index`. MatchX is X[label]."""
    negated = _negated_at_labels(X, Label, ignore_index)
    loss = _surprise(torch.where(Label == ignore_index, 1, -negated))
    return loss, -negated.detach().reshape(*X.shape[:-1], 1) if "MatchX" in wanted else None


@op(
    "cross_entropy",
    outputs="Y",
    shape=lambda X, Label, soft_label: _declared_loss_shape(X.shape, Label.shape, soft_label),
    grad=("X",),
)
def cross_entropy(X: Tensor, Label: Tensor, *, soft_label: bool = False, ignore_index: int = -100) -> Tensor:
    """-sum(Label * log(X)) over the last axis for soft labels; otherwise as cross_entropy2."""
    if not soft_label:
        return cross_entropy2(X, Label, ignore_index=ignore_index)[0]
    _loss_shape(X.shape, Label.shape, True)
    return (Label * _surprise(X)).sum(-1, keepdim=True)


class _SoftLabelLoss(torch.autograd.Function):
    """Paddle's gradient is softmax - labels, which is the derivative only for labels that sum to one."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, axis: int) -> Tensor:
        ctx.save_for_backward(logits, labels)
        ctx.axis, log_softmax = axis, logits.log_softmax(axis)
        log_softmax.clamp_(min=log_softmax.amax(axis, keepdim=True) - _LOGIT_RANGE)
        return log_softmax.mul_(labels).sum(axis, keepdim=True).neg_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        logits, labels = ctx.saved_tensors
        softmax = logits.softmax(ctx.axis)
        if torch.is_grad_enabled():
            return (softmax - labels) * gradient, None, None
        return softmax.sub_(labels).mul_(gradient), None, None


class _HardLabelLoss(torch.autograd.Function):
    """The loss along the last axis. Its gradient takes one tensor of the logits' size, where autograd's takes two."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
        log_softmax = logits.log_softmax(-1)
        loss = _hard_label_loss(log_softmax, labels, ignore_index, -1)
        ctx.save_for_backward(logits, labels)
        ctx.ignore_index = ignore_index
        return loss

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        logits, labels = ctx.saved_tensors
        ignored = labels == ctx.ignore_index
        gradient, classes = gradient.masked_fill(ignored, 0), labels.masked_fill(ignored, 0).long()
        softmax = logits.softmax(-1)
        scaled = softmax * gradient if torch.is_grad_enabled() else softmax.mul_(gradient)
        return scaled.scatter_add_(-1, classes, -gradient), None, None


def _is_eager_on_cpu(x: Tensor) -> bool:
    return type(x) is Tensor and x.is_cpu and not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def _hard_label_loss(log_softmax: Tensor, labels: Tensor, ignore_index: int, axis: int) -> Tensor:
    loss = _negated_at_labels(log_softmax, labels, ignore_index, axis)
    values = loss.detach()
    # No bound is below the range itself, and on the CPU it costs less to look than to find each row's largest.
    if not _is_eager_on_cpu(values) or not torch.equal(values.clamp(max=_LOGIT_RANGE), values):
        values.clamp_(max=_LOGIT_RANGE - log_softmax.detach().amax(axis, keepdim=True))
    return loss


def _has_many_logits(logits: Tensor, axis: int) -> bool:
    plain = type(logits) is Tensor and logits.dtype is torch.float32 and not torch.compiler.is_compiling()
    return plain and logits.requires_grad and axis in (-1, logits.ndim - 1) and logits.numel() >= _MANY_LOGITS


def _softmax_loss_shape(Logits: Meta, Label: Meta, soft_label: bool, axis: int) -> dict[str, Shape]:
    return {"Softmax": Logits.shape, "Loss": _declared_loss_shape(Logits.shape, Label.shape, soft_label, axis)}


def _trains_ignored_rows(labels: Tensor, ignore_index: int, classes: int) -> bool:
    if 0 <= ignore_index < classes:
        matters = departures.follows("ignored_class_gradient") or departures.is_watched("ignored_class_gradient")
        return matters and ignore_index in labels and departures.meet("ignored_class_gradient")
    if departures.is_watched("ignored_label_gradient") and ignore_index in labels:
        departures.meet("ignored_label_gradient")
    return False


@op(
    "softmax_with_cross_entropy",
    view_of=("Logits",),
    outputs=("Softmax", "Loss"),
    shape=_softmax_loss_shape,
    lod={"Softmax": "Logits", "Loss": "Logits"},
    grad=("Logits",),
    grad_reads=("Label", "Softmax"),
    ignore=("numeric_stable_mode",),
)
def softmax_with_cross_entropy(
    Logits: Tensor,
    Label: Tensor,
    *,
    soft_label: bool = False,
    ignore_index: int = -100,
    axis: int = -1,
    use_softmax: bool = True,
    wanted: Collection[str] = (),
) -> tuple[Tensor | None, Tensor]:
    """The cross entropy of softmax(Logits) along `axis`. As in Paddle, no gradient flows through Softmax."""
    if not use_softmax:
        labels = Label.movedim(axis, -1) if Label.ndim == Logits.ndim else Label.unsqueeze(-1)
        loss = cross_entropy(Logits.movedim(axis, -1), labels, soft_label=soft_label, ignore_index=ignore_index)
        return Logits.detach(), loss.movedim(-1, axis)
    if soft_label:
        if Label.shape != Logits.shape:
            _loss_shape(Logits.shape, Label.shape, True, axis)
        loss = _SoftLabelLoss.apply(Logits, Label, axis)
    else:
        labels = Label if Label.ndim == Logits.ndim else Label.unsqueeze(axis)
        if _has_many_logits(Logits, axis):
            loss = _HardLabelLoss.apply(Logits, labels, ignore_index)
        else:
            loss = _hard_label_loss(Logits.log_softmax(axis), labels, ignore_index, axis)
        if Logits.requires_grad and Logits.is_cpu and _trains_ignored_rows(labels, ignore_index, Logits.shape[axis]):
            unwanted = -Logits.log_softmax(axis).narrow(axis, ignore_index, 1) * (labels == ignore_index)
            loss = loss + (unwanted - unwanted.detach())
    return Logits.detach().softmax(axis) if "Softmax" in wanted else None, loss


@op("sigmoid_cross_entropy_with_logits", shape=like("X"), grad=("X",))
def sigmoid_cross_entropy_with_logits(
    X: Tensor, Label: Tensor, pos_weight: Tensor | None = None, *, normalize: bool = False, ignore_index: int = -100
) -> Tensor:
    """log(1 + e^X) - X * Label, or 0 at `ignore_index`. `normalize` divides by the count of the other labels."""
    if X.shape != Label.shape:
        raise ValueError(f"the labels must have the input's shape {list(X.shape)}, got {list(Label.shape)}")
    loss = F.binary_cross_entropy_with_logits(X, Label, reduction="none")
    if pos_weight is not None:  # Paddle weighs only the term log(1 + e^-|X|).
        loss = loss + (pos_weight - 1) * F.softplus(-X.abs())
    loss = loss.masked_fill(Label.int() == ignore_index, 0)
    return loss / (Label != ignore_index).sum().clamp(min=1) if normalize else loss


@op("label_smooth", shape=like("X"), grad=("X",), grad_reads=())
def label_smooth(X: Tensor, PriorDist: Tensor | None = None, *, epsilon: float = 0.0) -> Tensor:
    """Move a share `epsilon` of each row of X [..., classes] onto a prior, uniform if absent."""
    prior = X.new_full((), 1 / X.shape[-1]) if PriorDist is None else PriorDist.flatten()
    return torch.add(epsilon * prior, X, alpha=1 - epsilon)


def _accuracy_shape(Indices: Meta, Label: Meta, zero_dim: bool) -> dict[str, Meta]:
    if len(Label.shape) not in (1, 2) or Label.shape[1:] not in ((), (1,), (-1,)):
        raise ValueError(f"the labels must be [batch, 1], got the shape {list(Label.shape)}")
    shape = () if zero_dim else (1,)
    return {"Accuracy": Meta(shape, torch.float32), **dict.fromkeys(("Correct", "Total"), Meta(shape, torch.int32))}


@op("accuracy", outputs=("Accuracy", "Correct", "Total"), shape=_accuracy_shape, grad=False)
def accuracy(
    Out: Tensor, Indices: Tensor, Label: Tensor, *, zero_dim: bool = False, wanted: Collection[str] = ()
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The share of rows of Indices [batch, k], from top_k, that hold their Label [batch, 1]."""
    count = Indices.shape[0]
    if Label.numel() != count:
        raise ValueError(f"there must be one label for each of the {count} rows, got the shape {list(Label.shape)}")
    hits = Indices.flatten(1) == Label.reshape(count, 1)
    correct = hits.any(1).sum(0, keepdim=not zero_dim, dtype=torch.int32)
    return correct / max(count, 1), correct, torch.full_like(correct, count) if "Total" in wanted else None
