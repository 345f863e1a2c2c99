"""Distributions of real numbers. Their parameters are numbers, lists, arrays or tensors, which broadcast."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.manipulation import reshape
from fluid_on_torch.framework.tensor.v2_operands import sizes_of
from fluid_on_torch.v2.distribution.base import Distribution, as_tensors, typed_as
from fluid_on_torch.v2.distribution.transformed import TransformedDistribution
from fluid_on_torch.v2.distribution.transforms import ExpTransform
from fluid_on_torch.v2.tensor.creation import gaussian, uniform

__all__ = ["Cauchy", "Gumbel", "Laplace", "LogNormal", "Normal", "Uniform"]

_TINY, _EPSILON = float(np.finfo("float32").tiny), float(np.finfo("float32").eps)


class _LocationScale(Distribution):
    """The distribution of loc + scale · z, for a standard z."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.loc, self.scale = as_tensors(loc, scale)
        self.name, self.dtype = name or type(self).__name__, self.loc.dtype
        self._is_single = isinstance(loc, numbers.Real) and isinstance(scale, numbers.Real)
        super().__init__(self.loc.shape)

    def _standard(self, value: Any) -> Value:
        return (typed_as(value, self.loc) - self.loc) / self.scale

    def _sizes(self, shape: Sequence[int]) -> list[Any]:
        return [*shape, *sizes_of(self.loc)]

    def _placed(self, draws: Value, shape: Sequence[int]) -> Value:
        out = draws * self.scale + self.loc
        return reshape(out, list(shape)) if self._is_single and shape else out

    def _uniform(self, shape: Sequence[int], low: float = 0.0, high: float = 1.0, seed: int = 0) -> Value:
        return uniform(self._sizes(shape), self.dtype, low, high, seed)


class Normal(_LocationScale):
    """The normal distribution with the mean `loc` and the deviation `scale`. As in Paddle, draws pass gradients."""

    @property
    def mean(self) -> Value:
        return self.loc

    @property
    def variance(self) -> Value:
        return self.scale.square()

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Value:
        return self._placed(gaussian(self._sizes(shape), seed=seed, dtype=self.dtype), shape)

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        return self.sample(shape)

    def entropy(self) -> Value:
        return self.scale.log() + math.log(2 * math.pi * math.e) / 2

    def log_prob(self, value: Any) -> Value:
        return -self._standard(value).square() / 2 - self.scale.log() - math.log(2 * math.pi) / 2

    def kl_divergence(self, other: Normal) -> Value:
        ratio = (self.scale / other.scale).square()
        return (ratio + other._standard(self.loc).square() - 1 - ratio.log()) / 2


class Uniform(_LocationScale):
    """The uniform distribution over (low, high). As in Paddle, draws pass gradients."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        super().__init__(low, high, name)
        self.low, self.high = self.loc, self.scale
        self.scale = self.high - self.low

    @property
    def mean(self) -> Value:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Value:
        return self.scale.square() / 12

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Value:
        return self._placed(self._uniform(shape, seed=seed), shape)

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        return self.sample(shape)

    def entropy(self) -> Value:
        return self.scale.log()

    def _holds(self, value: Any) -> Value:
        value = typed_as(value, self.low)
        return ((self.low < value) & (value < self.high)).astype(self.dtype)

    def prob(self, value: Any) -> Value:
        return self._holds(value) / self.scale

    def log_prob(self, value: Any) -> Value:
        return self._holds(value).log() - self.scale.log()

    def kl_divergence(self, other: Uniform) -> Value:
        is_inside = (other.low <= self.low) & (self.high <= other.high)
        return (other.scale / self.scale).log() - is_inside.astype(self.dtype).log()


class Laplace(_LocationScale):
    """The density exp(-|x - loc| / scale) / (2 · scale)."""

    @property
    def mean(self) -> Value:
        return self.loc

    @property
    def variance(self) -> Value:
        return 2 * self.scale.square()

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        return self.icdf((self._uniform(shape, _EPSILON - 1, 1 - _EPSILON) + 1) / 2)

    def entropy(self) -> Value:
        return 1 + (2 * self.scale).log()

    def log_prob(self, value: Any) -> Value:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Any) -> Value:
        """The share below `value`."""
        z = self._standard(value)
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def icdf(self, value: Any) -> Value:
        """The value below which this share lies."""
        centred = 2 * typed_as(value, self.loc) - 1
        return self.loc - self.scale * centred.sign() * (-centred.abs()).log1p()

    def kl_divergence(self, other: Laplace) -> Value:
        gap, ratio = self._standard(other.loc).abs(), self.scale / other.scale
        return ratio * (gap + (-gap).exp()) - ratio.log() - 1


class Cauchy(_LocationScale):
    """The density 1 / (π · scale · (1 + z²)), for z = (x - loc) / scale. It has no mean and no variance."""

    def sample(self, shape: Sequence[int] = (), name: str | None = None) -> Value:
        with torch.no_grad():
            return self.rsample(shape)

    def rsample(self, shape: Sequence[int] = (), name: str | None = None) -> Value:
        return self._placed((math.pi * (self._uniform(shape) - 0.5)).tan(), shape)

    def entropy(self) -> Value:
        return (4 * math.pi * self.scale).log()

    def log_prob(self, value: Any) -> Value:
        return -self._standard(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Any) -> Value:
        """The share below `value`."""
        return self._standard(value).atan() / math.pi + 0.5

    def kl_divergence(self, other: Cauchy) -> Value:
        spread = (self.scale + other.scale).square() + (self.loc - other.loc).square()
        return (spread / (4 * self.scale * other.scale)).log()


class Gumbel(_LocationScale):
    """The distribution of maxima, with the share exp(-exp(-z)) below x, for z = (x - loc) / scale."""

    @property
    def mean(self) -> Value:
        return self.loc + self.scale * np.euler_gamma

    @property
    def variance(self) -> Value:
        return (math.pi * self.scale).square() / 6

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        return self._placed(-(-self._uniform(shape, _TINY, 1 - _EPSILON).log()).log(), shape)

    def entropy(self) -> Value:
        return self.scale.log() + 1 + np.euler_gamma

    def log_prob(self, value: Any) -> Value:
        z = self._standard(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Any) -> Value:
        """The share below `value`."""
        return (-(-self._standard(value)).exp()).exp()


class LogNormal(TransformedDistribution):
    """The distribution of exp(x), for an x from Normal(loc, scale)."""

    def __init__(self, loc: Any, scale: Any) -> None:
        normal = Normal(loc, scale)
        super().__init__(normal, [ExpTransform()])
        self.loc, self.scale, self._event_shape = normal.loc, normal.scale, ()

    @property
    def mean(self) -> Value:
        return (self.loc + self._base.variance / 2).exp()

    @property
    def variance(self) -> Value:
        return self._base.variance.expm1() * self.mean.square()

    def entropy(self) -> Value:
        return self._base.entropy() + self.loc

    def kl_divergence(self, other: LogNormal) -> Value:
        return self._base.kl_divergence(other._base)
