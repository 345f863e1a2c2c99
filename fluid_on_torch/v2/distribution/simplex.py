"""Distributions of shares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor.manipulation import expand, squeeze, stack
from fluid_on_torch.framework.tensor.v2_operands import sizes_of
from fluid_on_torch.v2.distribution.base import ExponentialFamily, as_tensors, typed_as

__all__ = ["Beta", "Dirichlet"]


class Dirichlet(ExponentialFamily):
    """Shares x that add up to 1 along the last axis, with a density in proportion to Π x ** (concentration - 1)."""

    def __init__(self, concentration: Value) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: the concentrations need an axis")
        super().__init__(concentration.shape[:-1], concentration.shape[-1:])
        self.concentration = concentration

    @property
    def _total(self) -> Value:
        return self.concentration.sum(-1, keepdim=True)

    @property
    def mean(self) -> Value:
        return self.concentration / self._total

    @property
    def variance(self) -> Value:
        return self.mean * (1 - self.mean) / (self._total + 1)

    @property
    def _natural_parameters(self) -> Sequence[Value]:
        return (self.concentration,)

    def _log_normalizer(self, *parameters: Any) -> Value:
        return parameters[0].lgamma().sum(-1) - parameters[0].sum(-1).lgamma()

    def _weighted_mean_logs(self, weights: Value) -> Value:
        return (weights * (self.concentration.digamma() - self._total.digamma())).sum(-1)

    def sample(self, shape: Sequence[int] = ()) -> Value:
        concentrations = expand(self.concentration, [*shape, *sizes_of(self.concentration)])
        return emit("dirichlet", stop_gradient=True, Alpha=concentrations)

    def log_prob(self, value: Any) -> Value:
        return (value.log() * (self.concentration - 1)).sum(-1) - self._log_normalizer(self.concentration)

    def entropy(self) -> Value:
        return self._log_normalizer(self.concentration) - self._weighted_mean_logs(self.concentration - 1)

    def kl_divergence(self, other: Dirichlet) -> Value:
        own, theirs = self.concentration, other.concentration
        return self._log_normalizer(theirs) - self._log_normalizer(own) + self._weighted_mean_logs(own - theirs)


class Beta(ExponentialFamily):
    """A share x in (0, 1), with a density in proportion to x ** (alpha - 1) · (1 - x) ** (beta - 1)."""

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = as_tensors(alpha, beta)
        super().__init__(self.alpha.shape)
        self._dirichlet = Dirichlet(stack([self.alpha, self.beta], -1))

    @property
    def mean(self) -> Value:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Value:
        return self.mean * (1 - self.mean) / (self.alpha + self.beta + 1)

    @property
    def _natural_parameters(self) -> Sequence[Value]:
        return self.alpha, self.beta

    def _log_normalizer(self, *parameters: Any) -> Value:
        return self._dirichlet._log_normalizer(stack(list(parameters), -1))

    def sample(self, shape: Sequence[int] = ()) -> Value:
        """Draws. As in Paddle, a last axis of size 1 is dropped."""
        return squeeze(self._dirichlet.sample(shape)[..., 0], -1)

    def log_prob(self, value: Any) -> Value:
        value = typed_as(value, self.alpha)
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Value:
        return self._dirichlet.entropy()

    def kl_divergence(self, other: Beta) -> Value:
        return self._dirichlet.kl_divergence(other._dirichlet)
