"""Losses for counts, for predicted variances, for overlaps and for trees of classes."""

from __future__ import annotations

import math
from typing import Any

from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.gather_scatter import where
from fluid_on_torch.framework.tensor.manipulation import squeeze, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import converted
from fluid_on_torch.v2.nn.functional.common import one_hot
from fluid_on_torch.v2.nn.functional.losses import _reduced

__all__ = ["dice_loss", "gaussian_nll_loss", "hsigmoid_loss", "poisson_nll_loss"]


def poisson_nll_loss(
    input: Value,
    label: Value,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
    name: str | None = None,
) -> Value:
    """rate - label · log(rate), where `input` is the rate or its logarithm. `full` adds Stirling's log(label!)."""
    label = converted(label, input.dtype)
    losses = input.exp() - label * input if log_input else input - label * (input + epsilon).log()
    if full:
        counts = where(label > 1, label, 1.0)
        losses = losses + where(label > 1, counts * counts.log() - counts + (2 * math.pi * counts).log() / 2, 0.0)
    return _reduced(losses, reduction, name)


def gaussian_nll_loss(
    input: Value,
    label: Value,
    variance: Value,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
    name: str | None = None,
) -> Value:
    """(log(variance) + (input - label)² / variance) / 2, with a variance of `epsilon` at least. `full` adds log √2π."""
    if mode.eager and reduce.any(variance < 0):
        raise ValueError("gaussian_nll_loss: a variance is negative")
    variance = (unsqueeze(variance, -1) if variance.ndim < input.ndim else variance).clip(epsilon)
    losses = (variance.log() + (input - label).square() / variance) / 2
    return _reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction, name)


def dice_loss(input: Value, label: Value, epsilon: float = 1e-5, name: str | None = None) -> Value:
    """The batch's mean of 1 - 2 |A ∩ B| / (|A| + |B|), for probabilities [N, ..., classes] and labels [N, ..., 1]."""
    truth, axes = converted(one_hot(squeeze(label, -1), input.shape[-1]), input.dtype), list(range(1, input.ndim))
    sizes = reduce.sum(input, axes) + reduce.sum(truth, axes)
    return reduce.mean(1 - reduce.sum(input * truth, axes) * 2 / (sizes + epsilon), name=name)


def hsigmoid_loss(
    input: Value,
    label: Value,
    num_classes: int,
    weight: Value,
    bias: Value | None = None,
    path_table: Value | None = None,
    path_code: Value | None = None,
    is_sparse: bool = False,
    name: str | None = None,
) -> Value:
    """The cross entropy [batch, 1] of the choices on the way to each label, in a binary tree with a row per node.

    The tree is complete, unless `path_table` and `path_code` give each example's nodes and turns.
    """
    slots: dict[str, Any] = {"W": weight, "Label": label, "Bias": bias, "PathTable": path_table, "PathCode": path_code}
    return emit("hierarchical_sigmoid", name=name, X=input, num_classes=num_classes, is_sparse=is_sparse, **slots)
