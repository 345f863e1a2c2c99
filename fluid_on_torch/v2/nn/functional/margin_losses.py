"""Losses that keep examples a margin apart, and the distance that they use. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.gather_scatter import gather, index_sample, where
from fluid_on_torch.framework.tensor.linalg import norm
from fluid_on_torch.framework.tensor.manipulation import reshape
from fluid_on_torch.framework.tensor.v2_operands import converted
from fluid_on_torch.v2.nn.functional.activations import log_sigmoid, relu
from fluid_on_torch.v2.nn.functional.losses import _reduced

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "multi_label_soft_margin_loss", "multi_margin_loss", "npair_loss",
    "pairwise_distance", "soft_margin_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


def pairwise_distance(
    x: Value, y: Value, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
) -> Value:
    """The p-norm of x - y + epsilon along the last axis."""
    return norm(x - y + epsilon, p, -1, keepdim, name)


def _by_label(label: Value, if_alike: Value, if_unlike: Value) -> Value:
    return where(label == 1, if_alike, 0.0) + where(label == -1, if_unlike, 0.0)


def hinge_embedding_loss(
    input: Value, label: Value, margin: float = 1.0, reduction: str = "mean", name: str | None = None
) -> Value:
    """The distance `input` where the label is 1, and max(0, margin - input) where it is -1."""
    return _reduced(_by_label(label, input, relu(margin - input)), reduction, name)


def cosine_embedding_loss(
    input1: Value, input2: Value, label: Value, margin: float = 0, reduction: str = "mean", name: str | None = None
) -> Value:
    """1 - cos for the pairs of rows whose label is 1, and max(0, cos - margin) for those whose label is -1."""
    first, second = (reduce.sum(x * x, -1) + 1e-11 for x in (input1, input2))
    cosines = reduce.sum(input1 * input2, -1) / (first * second).sqrt()
    return _reduced(_by_label(label, 1 - cosines, relu(cosines - margin)), reduction, name)


def soft_margin_loss(input: Value, label: Value, reduction: str = "mean", name: str | None = None) -> Value:
    """log(1 + exp(-label · input)), for labels of ±1."""
    return _reduced(-log_sigmoid(input * converted(label, input.dtype)), reduction, name)


def multi_label_soft_margin_loss(
    input: Value, label: Value, weight: Value | None = None, reduction: str = "mean", name: str | None = None
) -> Value:
    """The mean over the classes of the binary cross entropy of logits [batch, classes]."""
    losses = -(label * log_sigmoid(input) + (1 - label) * log_sigmoid(-input))
    return _reduced(reduce.mean(losses if weight is None else losses * weight, -1), reduction, name)


def multi_margin_loss(
    input: Value,
    label: Value,
    p: int = 1,
    margin: float = 1.0,
    weight: Value | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Value:
    """Σ max(0, weight[label] · (margin - input[label] + input[other])) ** p / classes, over the other classes."""
    column = reshape(label, [-1, 1])
    gaps = margin - index_sample(input, column) + input
    own: Any = margin**p / input.shape[1]
    if weight is not None:
        shares = gather(weight, reshape(label, [-1]))
        gaps, own = gaps * reshape(shares, [-1, 1]), own * shares**p
    return _reduced(reduce.mean(relu(gaps) ** p, 1) - own, reduction, name)


def triplet_margin_with_distance_loss(
    input: Value,
    positive: Value,
    negative: Value,
    distance_function: Callable[[Value, Value], Value] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Value:
    """max(0, d(input, positive) - d(input, negative) + margin). With `swap`, the positive may stand for the input."""
    if margin < 0:
        raise ValueError(f"the margin can't be negative, got {margin}")
    distance = distance_function or pairwise_distance
    near, far = distance(input, positive), distance(input, negative)
    far = emit("elementwise_min", X=far, Y=distance(positive, negative)) if swap else far
    return _reduced(relu(near - far + margin), reduction, name)


def triplet_margin_loss(
    input: Value,
    positive: Value,
    negative: Value,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Value:
    """`triplet_margin_with_distance_loss` with `pairwise_distance`."""

    def distance(x: Value, y: Value) -> Value:
        return pairwise_distance(x, y, p, epsilon)

    return triplet_margin_with_distance_loss(input, positive, negative, distance, margin, swap, reduction, name)


npair_loss = layers.npair_loss
