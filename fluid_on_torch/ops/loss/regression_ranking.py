"""Losses for regression, ranking and click models. The cross entropies have a file of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Long, Meta, Ragged, Shape, agree, like, op, product
from fluid_on_torch.ops.utils.id_checks import first_outside, needs_check
from fluid_on_torch.ops.utils.segments import check_range, segments_of

_SOFTPLUS_IS_LINEAR = 40.0  # torch's own threshold, 20, shows in float64.


def _softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=_SOFTPLUS_IS_LINEAR)


def _shaped_as(reference: Tensor, value: Tensor, slot: str) -> Tensor:
    """`value` in the shape of `reference`. Paddle pairs values in order, where torch would broadcast."""
    if value.shape == reference.shape:
        return value
    if value.numel() != reference.numel() or value.shape[:1] != reference.shape[:1]:
        raise ValueError(f"{slot} must have the shape {list(reference.shape)}, got {list(value.shape)}")
    return value.reshape(reference.shape)


def _column(x: Meta) -> Shape:
    return (x.shape[0], 1)


def _reduced(shape: Shape, reduction: str, choices: Collection[str], zero_dim: bool) -> Shape:
    if reduction not in choices:
        raise ValueError(f"reduction must be one of {', '.join(choices)}, got {reduction!r}")
    return shape if reduction == "none" else () if zero_dim else (1,)


@op("log_loss", outputs="Loss", shape=like("Predicted"), grad=("Predicted",))
def log_loss(Predicted: Tensor, Labels: Tensor, *, epsilon: float) -> Tensor:
    """-y log(p + epsilon) - (1 - y) log(1 - p + epsilon)."""
    labels = _shaped_as(Predicted, Labels, "Labels")
    return torch.addcmul((labels - 1) * (1 - Predicted + epsilon).log(), labels, (Predicted + epsilon).log(), value=-1)


@op("bce_loss", shape=like("X"), grad=("X",))
def bce_loss(X: Tensor, Label: Tensor) -> Tensor:
    """-y log(x) - (1 - y) log(1 - x), with each logarithm at least -100."""
    labels = _shaped_as(X, Label, "Label").to(X.dtype)
    if not needs_check(X):
        with contextlib.suppress(RuntimeError):
            return F.binary_cross_entropy(X, labels, reduction="none")
    if not ((X >= 0) & (X <= 1)).all():
        raise ValueError(f"X must lie in [0, 1], got values from {X.min():g} to {X.max():g}")
    # Paddle takes any label, and the loss is linear in it.
    at_zero, at_one = (F.binary_cross_entropy(X, torch.full_like(X, y), reduction="none") for y in (0, 1))
    return torch.lerp(at_zero, at_one, labels)


_NLL_REDUCTIONS = ("none", "mean", "sum")


def _nll_shape(X: Meta, Label: Meta, reduction: str, zero_dim: bool) -> dict[str, Shape]:
    kept = (X.shape[0], *X.shape[2:])
    if len(X.shape) < 2 or not (agree(kept, Label.shape) or agree((*kept, 1), Label.shape)):
        raise ValueError(f"X must be [N, classes, ...] and Label [N, ...], got {list(X.shape)} and {list(Label.shape)}")
    return {"Out": _reduced(kept, reduction, _NLL_REDUCTIONS, zero_dim), "Total_weight": () if zero_dim else (1,)}


@op(
    "nll_loss",
    outputs=("Out", "Total_weight"),
    shape=_nll_shape,
    lod=None,
    grad=("X",),
    grad_reads=("Label", "Total_weight", "Weight", "X"),
)
def nll_loss(
    X: Tensor,
    Label: Tensor,
    Weight: Tensor | None = None,
    *,
    ignore_index: Long = -100,
    reduction: str = "mean",
    zero_dim: bool = False,
) -> tuple[Tensor, Tensor]:
    """-Weight[label] * X[label] along axis 1. The mean divides by the labels' total weight, and is 0 without any."""
    shapes = _nll_shape(Meta(X.shape), Meta(Label.shape), reduction, zero_dim)
    labels = Label.reshape(X.shape[0], *X.shape[2:]).long()
    counted = labels != ignore_index
    if needs_check(labels) and first_outside(Label, X.shape[1], ignore_index) is not None:
        check_range(labels[counted], X.shape[1], "Label")
    try:
        kind = reduction.replace("mean", "sum")
        # torch's gradient for images needs contiguous operands.
        loss = F.nll_loss(X.contiguous(), labels.contiguous(), Weight, ignore_index=ignore_index, reduction=kind)
    except IndexError:
        check_range(labels[counted], X.shape[1], "Label")
        raise
    if reduction == "none":
        return loss, X.new_zeros(shapes["Total_weight"])
    total = counted.sum().to(X.dtype) if Weight is None else (Weight[labels * counted] * counted).sum()
    loss = loss / torch.where(total == 0, 1, total) if reduction == "mean" else loss
    return loss.reshape(shapes["Out"]), total.reshape(shapes["Total_weight"])


def _kldiv_shape(X: Meta, Target: Meta, reduction: str, zero_dim: bool) -> Shape:
    if not agree(X.shape, Target.shape):
        raise ValueError(f"Target must have the shape of X, {list(X.shape)}, got {list(Target.shape)}")
    return _reduced(X.shape, reduction, (*_NLL_REDUCTIONS, "batchmean"), zero_dim)


@op("kldiv_loss", outputs="Loss", shape=_kldiv_shape, lod=None, grad=("X",))
def kldiv_loss(X: Tensor, Target: Tensor, *, reduction: str = "mean", zero_dim: bool = False) -> Tensor:
    """Target * (log(Target) - X), or 0 where Target <= 0. "batchmean" divides the sum by the rows."""
    shape = _kldiv_shape(Meta(X.shape), Meta(Target.shape), reduction, zero_dim)
    loss = (Target * (Target.log() - X)).masked_fill(Target <= 0, 0)
    if reduction == "none":
        return loss
    return (loss.sum() / {"sum": 1, "mean": X.numel(), "batchmean": X.shape[0]}[reduction]).reshape(shape)


@op(
    "smooth_l1_loss",
    outputs=("Diff", "Out"),
    shape=lambda X: {"Diff": X.shape, "Out": _column(X)},
    lod=None,
    grad=("X", "Y"),
    grad_reads=("Diff", "InsideWeight", "OutsideWeight"),
)
def smooth_l1_loss(
    X: Tensor, Y: Tensor, InsideWeight: Tensor | None = None, OutsideWeight: Tensor | None = None, *, sigma: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Each row's sum of Outside * f(Inside * (X - Y)): f(d) is (sigma d)² / 2 up to |d| = 1 / sigma², then linear."""
    difference = X - _shaped_as(X, Y, "Y")
    if InsideWeight is not None:
        if OutsideWeight is None:
            raise ValueError("InsideWeight needs OutsideWeight too")
        difference = difference * _shaped_as(X, InsideWeight, "InsideWeight")
    zeros = difference.new_zeros(()).expand_as(difference)
    loss = F.smooth_l1_loss(difference, zeros, reduction="none", beta=sigma**-2)
    if InsideWeight is not None and OutsideWeight is not None:  # Paddle applies both weights or neither.
        loss = loss * _shaped_as(X, OutsideWeight, "OutsideWeight")
    return difference.detach(), loss.unsqueeze(-1).flatten(1).sum(1, keepdim=True)


@op(
    "huber_loss",
    outputs=("Residual", "Out"),
    shape=like("Y", "Residual", "Out"),
    lod={"Out": "X"},
    grad_reads=("Residual",),
)
def huber_loss(X: Tensor, Y: Tensor, *, delta: float, wanted: Collection[str] = ()) -> tuple[Tensor | None, Tensor]:
    """r² / 2 for the residual r = Y - X up to |r| = delta, and delta (|r| - delta / 2) beyond."""
    x = _shaped_as(Y, X, "X")
    return (Y - x).detach() if "Residual" in wanted else None, F.huber_loss(x, Y, reduction="none", delta=delta)


@op("hinge_loss", outputs="Loss", shape=like("Logits"), grad=("Logits",))
def hinge_loss(Logits: Tensor, Labels: Tensor) -> Tensor:
    """max(0, 1 - Logits * (2 Labels - 1)), for labels of 0 or 1."""
    return (1 - Logits * (2 * _shaped_as(Logits, Labels, "Labels") - 1)).relu()


@op(
    "modified_huber_loss",
    outputs=("IntermediateVal", "Out"),
    shape=like("X", "IntermediateVal", "Out"),
    lod=None,
    grad=("X",),
    grad_reads=("IntermediateVal", "Y"),
)
def modified_huber_loss(X: Tensor, Y: Tensor) -> tuple[Tensor, Tensor]:
    """For the margin m = X * (2 Y - 1): max(0, 1 - m)², or -4 m below -1."""
    margin = X * (2 * _shaped_as(X, Y, "Y") - 1)
    return margin.detach(), torch.where(margin < -1, -4 * margin, (1 - margin).relu().square())


@op("rank_loss", shape=like("Label"), lod=None, grad=("Left", "Right"))
def rank_loss(Label: Tensor, Left: Tensor, Right: Tensor) -> Tensor:
    """RankNet's loss: log(1 + e^d) - Label * d, for d = Left - Right."""
    lead = _shaped_as(Label, Left, "Left") - _shaped_as(Label, Right, "Right")
    return _softplus(lead) - Label * lead


@op(
    "margin_rank_loss",
    outputs=("Activated", "Out"),
    shape=lambda Label: dict.fromkeys(("Activated", "Out"), Label.shape),
    lod=None,
    grad=("X1", "X2"),
    grad_reads=("Activated", "Label"),
)
def margin_rank_loss(
    X1: Tensor, X2: Tensor, Label: Tensor, *, margin: float = 0.0, wanted: Collection[str] = ()
) -> tuple[Tensor | None, Tensor]:
    """max(0, margin - Label * (X1 - X2)). Activated is 1 where that is positive."""
    loss = (margin - Label * (_shaped_as(Label, X1, "X1") - _shaped_as(Label, X2, "X2"))).relu()
    return loss.detach().sign() if "Activated" in wanted else None, loss


@op("bpr_loss", outputs="Y", shape=lambda X: (*X.shape[:-1], 1), grad=("X",))
def bpr_loss(X: Tensor, Label: Tensor) -> Tensor:
    """The mean of -log(sigmoid(X[label] - X[other])) over the other classes, on the last axis."""
    labels = _shaped_as(X[..., :1], Label, "Label").long()
    check_range(labels, X.shape[-1], "Label")
    losses = _softplus(X - X.gather(-1, labels)).scatter(-1, labels, 0.0)
    return losses.sum(-1, keepdim=True) / (X.shape[-1] - 1)


@op("teacher_student_sigmoid_loss", outputs="Y", shape=like("X"), grad=("X",))
def teacher_student_sigmoid_loss(
    X: Tensor, Label: Tensor, *, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Tensor:
    """The sigmoid cross entropy against a click, plus that against a teacher's score z in [0, 1).

    Label is -2 (no click) or -1 (a click) without a teacher, and z or 1 + z with one. No gradient reaches logits that
    lie outside the bounds.
    """
    labels = _shaped_as(X, Label, "Label")
    logits = torch.where(X.gt(soft_max_lower_bound) & X.lt(soft_max_up_bound), X, X.detach())
    taught = labels >= 0
    return _softplus(logits) * (1 + taught) - logits * torch.where(taught, labels, labels >= -1)


def _center_loss_shape(X: Meta, Centers: Meta) -> dict[str, Shape]:
    return {"CentersOut": Centers.shape, "SampleCenterDiff": (X.shape[0], product(X.shape[1:])), "Loss": _column(X)}


@op(
    "center_loss",
    view_of=("Centers",),
    outputs=("CentersOut", "SampleCenterDiff", "Loss"),
    shape=_center_loss_shape,
    lod={"Loss": "X"},
    grad=("X",),
    grad_reads=("SampleCenterDiff", "X"),
)
def center_loss(
    X: Tensor, Label: Tensor, Centers: Tensor, CenterUpdateRate: Tensor, *, cluster_num: int, need_update: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """|X - Centers[label]|² / 2. Each centre moves by rate * sum(its differences) / (1 + their count)."""
    labels, centers = Label.reshape(-1).long(), Centers.detach()
    check_range(labels, min(cluster_num, len(centers)), "Label")
    difference = X.flatten(1) - _shaped_as(X.flatten(1), centers.index_select(0, labels), "the labels' centers")
    if need_update:
        shares = CenterUpdateRate.reshape(-1)[0] / (1 + labels.bincount())[labels, None].to(X.dtype)
        centers = centers.index_add(0, labels, difference.detach() * shares)
    return centers, difference.detach(), difference.square().sum(1, keepdim=True) / 2


class _ShowsAndClicks(torch.autograd.Function):
    """The "gradient" of the two counters is the batch's own counts, which the parameter server adds up."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, counts: Tensor, keep: bool) -> Tensor:
        ctx.counts, ctx.skipped = counts, 2 * keep
        if not keep:
            return x[:, 2:].clone()
        shows, clicks = (x[:, :2] + 1).log().split(1, 1)
        return torch.cat([shows, clicks - shows, x[:, 2:]], 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if len(ctx.counts) != len(gradient):
            raise ValueError(f"CVM must have a row for each of the {len(gradient)} rows of X, got {len(ctx.counts)}")
        return torch.cat([ctx.counts, gradient[:, ctx.skipped :]], 1), None, None


def _cvm_shape(X: Meta, use_cvm: bool) -> Shape:
    if len(X.shape) != 2 or X.shape[1] in (0, 1):
        raise ValueError(f"X must be [N, 2 + features], got {list(X.shape)}")
    return X.shape if use_cvm or X.shape[1] < 0 else (X.shape[0], X.shape[1] - 2)


@op("cvm", outputs="Y", shape=_cvm_shape, grad=("X",))
def cvm(X: Ragged, CVM: Tensor, *, use_cvm: bool = True) -> Tensor:
    """Rows (shows, clicks, ...) as (log(shows + 1), log(clicks + 1) - log(shows + 1), ...), or without those two."""
    _cvm_shape(Meta(X.data.shape), use_cvm)
    counts = CVM.detach().reshape(-1, 2).to(X.data.dtype)
    if X.lod and X.data.requires_grad:
        counts = counts.index_select(0, segments_of(X, "X").ids)
    return _ShowsAndClicks.apply(X.data, counts, use_cvm)
