"""Distributions of classes and of counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import dtype_name
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.framework.tensor.gather_scatter import gather, take_along_axis, where
from fluid_on_torch.framework.tensor.manipulation import expand, reshape, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import scalar_rank, sizes_of
from fluid_on_torch.v2.distribution.base import Distribution, ExponentialFamily, as_tensors, typed_as
from fluid_on_torch.v2.nn.functional.activations import log_sigmoid, log_softmax, softmax
from fluid_on_torch.v2.nn.functional.common import one_hot
from fluid_on_torch.v2.tensor.creation import arange, bernoulli, multinomial, rand, uniform

__all__ = ["Bernoulli", "Categorical", "Geometric", "Multinomial"]


def _probabilities(probs: Any, kind: str) -> Value:
    (probs,) = as_tensors(probs)
    if mode.eager and not ((probs >= 0) & (probs <= 1)).all():
        raise ValueError(f"{kind}: probs must lie in [0, 1]")
    return probs


def _bernoulli_divergence(p: Value, q: Value) -> Value:
    return p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()


class Categorical(Distribution):
    """A class from softmax(logits) along the last axis. As in Paddle, `probs` reads the logits as weights instead."""

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,), self.name = as_tensors(logits), name or "Categorical"
        super().__init__(self.logits.shape[:-1])

    def sample(self, shape: Sequence[int] = ()) -> Value:
        rows = softmax(reshape(self.logits, [-1, self.logits.shape[-1]]))
        sizes = [*shape, *sizes_of(self.logits)[:-1]]
        return reshape(multinomial(rows, math.prod(shape), True).T, sizes or [1] * scalar_rank())

    def entropy(self) -> Value:
        return -(softmax(self.logits) * log_softmax(self.logits)).sum(-1)

    def kl_divergence(self, other: Categorical) -> Value:
        return (softmax(self.logits) * (log_softmax(self.logits) - log_softmax(other.logits))).sum(-1, keepdim=True)

    def prob(self, value: Value) -> Value:
        """The probabilities of the classes `value` [..., count]. A vector of classes is looked up in every row."""
        as_weights = departures.meet("categorical_weights")
        shares = self.logits / self.logits.sum(-1, keepdim=True) if as_weights else softmax(self.logits)
        if shares.ndim == 1:
            return reshape(gather(shares, reshape(value, [-1])), sizes_of(value))
        return take_along_axis(shares, unsqueeze(value, [0] * (shares.ndim - 1)) if value.ndim == 1 else value, -1)

    def log_prob(self, value: Value) -> Value:
        return self.probs(value).log()


class Multinomial(Distribution):
    """How often each class comes up in `total_count` draws with the weights `probs` [..., classes]."""

    def __init__(self, total_count: int, probs: Value) -> None:
        if not isinstance(total_count, int) or total_count < 1 or probs.ndim < 1:
            raise ValueError(f"Multinomial needs a positive count and classes, got {total_count} and {probs.shape}")
        super().__init__(probs.shape[:-1], probs.shape[-1:])
        self.total_count, self._categorical = total_count, Categorical(probs.log())
        self.probs: Any = probs / probs.sum(-1, keepdim=True)

    @property
    def mean(self) -> Value:
        return self.probs * self.total_count

    @property
    def variance(self) -> Value:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Value:
        classes = self._categorical.sample([self.total_count, *shape])
        return one_hot(classes, self.probs.shape[-1]).astype(self.probs.dtype).sum(0)

    def log_prob(self, value: Any) -> Value:
        counts = typed_as(value, self.probs)
        terms = counts * where(counts == 0, 1.0, self.probs).log() - (counts + 1).lgamma()
        return (counts.sum(-1) + 1).lgamma() + terms.sum(-1)

    def entropy(self) -> Value:
        total = self.total_count
        counts = reshape(arange(1, total + 1, dtype=self.probs.dtype), [-1] + [1] * self.probs.ndim)
        ways = math.lgamma(total + 1) - (counts + 1).lgamma() - (total - counts + 1).lgamma()
        chances = (ways + counts * self.probs.log() + (total - counts) * (-self.probs).log1p()).exp()
        orderings = math.lgamma(total + 1) - (chances * (counts + 1).lgamma()).sum([0, -1])
        return total * self._categorical.entropy() - orderings


class Bernoulli(ExponentialFamily):
    """1 with the probability `probs`, and otherwise 0."""

    def __init__(self, probs: Any, name: str | None = None) -> None:
        probs = _probabilities(probs, "Bernoulli")
        margin = float(np.finfo(dtype_name(probs.dtype)).eps)
        self.probs: Any = probs.clip(margin, 1 - margin)
        self.logits, self.name = self.probs.log() - (-self.probs).log1p(), name or "Bernoulli"
        super().__init__(probs.shape)

    @property
    def mean(self) -> Value:
        return self.probs

    @property
    def variance(self) -> Value:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Value:
        return bernoulli(expand(self.probs, [*shape, *sizes_of(self.probs)]))

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Value:
        """The logits of relaxed draws, which come nearer to 0 and 1 as the temperature falls."""
        return (rand([*shape, *sizes_of(self.probs)], self.probs.dtype).logit() + self.logits) / temperature

    def cdf(self, value: Any) -> Value:
        """The share up to `value`."""
        value = typed_as(value, self.probs)
        return where(value < 0, 0.0, where(value < 1, 1 - self.probs, 1.0))

    def log_prob(self, value: Any) -> Value:
        value = typed_as(value, self.probs)
        return value * log_sigmoid(self.logits) + (1 - value) * log_sigmoid(-self.logits)

    def entropy(self) -> Value:
        return -self.log_prob(self.probs)

    def kl_divergence(self, other: Bernoulli) -> Value:
        return _bernoulli_divergence(self.probs, other.probs)


class Geometric(Distribution):
    """The number of failures before the first success, which has the probability `probs`."""

    def __init__(self, probs: Any) -> None:
        self.probs: Any = _probabilities(probs, "Geometric")
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Value:
        return 1 / self.probs - 1

    @property
    def variance(self) -> Value:
        return self.mean / self.probs

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        draws = uniform([*shape, *sizes_of(self.probs)], self.probs.dtype, float(np.finfo("float32").tiny), 1.0)
        return (draws.log() / (-self.probs).log1p()).floor()

    def pmf(self, k: Any) -> Value:
        """The probability of `k` failures."""
        return (1 - self.probs) ** typed_as(k, self.probs) * self.probs

    def log_pmf(self, k: Any) -> Value:
        """The logarithm of `pmf`."""
        return self.pmf(k).log()

    def log_prob(self, value: Any) -> Value:
        return self.log_pmf(value)

    def cdf(self, k: Any) -> Value:
        """The probability of `k` failures at most."""
        return 1 - (1 - self.probs) ** (typed_as(k, self.probs) + 1)

    def entropy(self) -> Value:
        return -self.mean * (-self.probs).log1p() - self.probs.log()

    def kl_divergence(self, other: Geometric) -> Value:
        of_one_trial = _bernoulli_divergence(self.probs, other.probs)
        return of_one_trial if departures.meet("geometric_divergence") else of_one_trial / self.probs
