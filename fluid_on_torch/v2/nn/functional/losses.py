"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.gather_scatter import gather_nd
from fluid_on_torch.framework.tensor.manipulation import reshape, squeeze, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import apply, converted
from fluid_on_torch.v2.nn.functional.common import label_smooth, one_hot

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "ctc_loss", "kl_div", "l1_loss",
    "log_loss", "margin_ranking_loss", "mse_loss", "nll_loss", "sigmoid_focal_loss", "smooth_l1_loss",
    "softmax_with_cross_entropy", "square_error_cost",
]  # fmt: skip

_REDUCTIONS = ("mean", "sum", "none")
softmax_with_cross_entropy, square_error_cost = layers.softmax_with_cross_entropy, layers.square_error_cost


def _reduced(losses: Value, reduction: str, name: str | None, weight: Value | None = None) -> Value:
    check_choice("the loss", "reduction", reduction, _REDUCTIONS)
    losses = losses if weight is None else losses * weight
    if reduction == "none":
        return losses
    return reduce.sum(losses, name=name) if reduction == "sum" else reduce.mean(losses, name=name)


def _mean_skips(ignore_index: int) -> bool:
    rules = dialect.current()
    if rules.mean_loss_counts_only_default_ignored:
        return ignore_index != -100
    return ignore_index >= 0 or (mode.eager and rules.mean_loss_skips_negative_ignored)


def cross_entropy(
    input: Value,
    label: Value,
    weight: Value | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Value:
    """The cross entropy of softmax(input) along `axis`. The mean is weighted by each label's class's `weight`.

    Ignored labels are left out of the mean. As in Paddle, without a `weight` they still count in it if `ignore_index`
    is -100 in 2.3, or is negative in 2.6's static mode.
    """
    bare = len(label.shape) == len(input.shape) - 1
    if not bare and len(label.shape) != len(input.shape):
        raise ValueError(f"cross_entropy: labels for {list(input.shape)} can't have the shape {list(label.shape)}")
    if (label_smoothing or (soft_label and weight is not None)) and axis not in (-1, len(input.shape) - 1):
        raise ValueError(f"cross_entropy: weighted or smoothed soft labels need the classes last, got the axis {axis}")
    if label_smoothing:
        if bare or label.shape[-1] == 1:
            label = one_hot(label if bare else squeeze(label, -1), input.shape[-1])
        label, soft_label = label_smooth(converted(label, input.dtype), epsilon=label_smoothing), True
    elif bare:
        label = unsqueeze(label, axis)
    attrs: dict[str, Any] = {"soft_label": soft_label, "ignore_index": ignore_index, "use_softmax": use_softmax}
    losses = emit("softmax_with_cross_entropy", outputs="Loss", Logits=input, Label=label, axis=axis, **attrs)
    shares = None
    if soft_label and weight is not None:
        shares = reduce.sum(converted(label, weight.dtype) * weight, -1, keepdim=True)
    elif weight is not None:
        if input.shape[axis] not in (weight.shape[-1], -1):
            raise ValueError(f"cross_entropy: got {weight.shape[-1]} weights for {input.shape[axis]} classes")
        counted = label != ignore_index
        shares = gather_nd(weight, unsqueeze(label * counted.astype(label.dtype), -1)) * counted.astype(weight.dtype)
    elif not soft_label and reduction == "mean" and _mean_skips(ignore_index):
        shares = (label != ignore_index).astype(losses.dtype)
    if shares is not None and weight is not None:
        losses = converted(losses, shares.dtype) * shares
    if shares is None or reduction != "mean":
        return _reduced(squeeze(losses, axis) if bare and reduction == "none" else losses, reduction, name)
    total = reduce.sum(shares)
    return emit("elementwise_div", name=name, X=reduce.sum(losses), Y=total + (total == 0).astype(total.dtype))


def nll_loss(
    input: Value,
    label: Value,
    weight: Value | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Value:
    """-weight[label] · input[label], for log-probabilities [batch, classes, ...] and labels [batch, ...]."""
    check_choice("nll_loss", "reduction", reduction, _REDUCTIONS)
    shape = list(input.shape)
    if folded := len(shape) not in (2, 4):  # The op takes only those two ranks.
        input, label = reshape(input, [0, 0, 1, -1]), reshape(label, [0, 1, -1])
    out = apply(
        "nll_loss", name=name, X=input, Label=label, Weight=weight, ignore_index=ignore_index, reduction=reduction
    )
    return reshape(out, [0, *shape[2:]]) if folded and reduction == "none" else out


def mse_loss(input: Value, label: Value, reduction: str = "mean", name: str | None = None) -> Value:
    """(input - label)²."""
    return _reduced(emit("square", X=emit("elementwise_sub", X=input, Y=label)), reduction, name)


def l1_loss(input: Value, label: Value, reduction: str = "mean", name: str | None = None) -> Value:
    """|input - label|."""
    return _reduced(emit("abs", X=emit("elementwise_sub", X=input, Y=label)), reduction, name)


def smooth_l1_loss(
    input: Value, label: Value, reduction: str = "mean", delta: float = 1.0, name: str | None = None
) -> Value:
    """Huber's loss: d² / 2 for a difference d within `delta`, and delta · (|d| - delta / 2) beyond."""
    return _reduced(emit("huber_loss", outputs="Out", X=input, Y=label, delta=float(delta)), reduction, name)


def binary_cross_entropy(
    input: Value, label: Value, weight: Value | None = None, reduction: str = "mean", name: str | None = None
) -> Value:
    """-weight · (label · log(input) + (1 - label) · log(1 - input)), for probabilities."""
    return _reduced(emit("bce_loss", X=input, Label=label), reduction, name, weight)


def binary_cross_entropy_with_logits(
    logit: Value,
    label: Value,
    weight: Value | None = None,
    reduction: str = "mean",
    pos_weight: Value | None = None,
    name: str | None = None,
) -> Value:
    """`binary_cross_entropy` of sigmoid(logit), times 1 + (pos_weight - 1) · label."""
    losses = emit("sigmoid_cross_entropy_with_logits", X=logit, Label=label)
    return _reduced(losses if pos_weight is None else losses * (label * (pos_weight - 1) + 1), reduction, name, weight)


def log_loss(input: Value, label: Value, epsilon: float = 1e-4, name: str | None = None) -> Value:
    """The binary cross entropy, with `epsilon` added inside the logarithms."""
    return emit("log_loss", name=name, Predicted=input, Labels=label, epsilon=epsilon)


def kl_div(input: Value, label: Value, reduction: str = "mean", name: str | None = None) -> Value:
    """label · (log(label) - input). The reduction "batchmean" divides the sum by the batch's size."""
    return apply("kldiv_loss", name=name, X=input, Target=converted(label, input.dtype), reduction=reduction)


def margin_ranking_loss(
    input: Value, other: Value, label: Value, margin: float = 0.0, reduction: str = "mean", name: str | None = None
) -> Value:
    """max(0, margin - label · (input - other))."""
    return _reduced(emit("relu", X=(other - input) * label + margin), reduction, name)


def ctc_loss(
    log_probs: Value,
    labels: Value,
    input_lengths: Value,
    label_lengths: Value,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
) -> Value:
    """The CTC loss of logits [steps, batch, classes]. Before a mean, each loss is divided by its label's length."""
    losses = squeeze(layers.warpctc(log_probs, labels, blank, norm_by_times, input_lengths, label_lengths), -1)
    return _reduced(losses / label_lengths.astype(losses.dtype) if reduction == "mean" else losses, reduction, None)


def sigmoid_focal_loss(
    logit: Value,
    label: Value,
    normalizer: Value | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Value:
    """The binary cross entropy, weighted by `alpha` for positives and by the error to the power `gamma`."""
    positive = layers.sigmoid(logit)
    error = positive + label - 2 * positive * label
    weight = (alpha * label + (1 - alpha) * (1 - label)) * error**gamma
    losses = binary_cross_entropy_with_logits(logit, label, reduction="none")
    return _reduced(losses, reduction, name, weight if normalizer is None else weight / normalizer)
