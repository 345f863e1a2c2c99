"""What all distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.dygraph.base import grad
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.framework.backward.append import gradients
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.manipulation import broadcast_tensors
from fluid_on_torch.v2.tensor.creation import to_tensor

__all__ = ["Distribution", "ExponentialFamily", "Independent"]


def as_tensors(*given: Any) -> list[Value]:
    """Parameters as tensors of one shape. Numbers, lists and arrays are float32, unless an array or a tensor isn't."""
    wide = any(isinstance(x, np.ndarray) and x.dtype == np.float64 for x in given)
    dtype = next((x.dtype for x in given if isinstance(x, Value)), "float64" if wide else "float32")
    tensors = [x if isinstance(x, Value) else to_tensor(x, dtype) for x in given]
    return tensors if len({tuple(x.shape) for x in tensors}) == 1 else broadcast_tensors(tensors)


def typed_as(value: Any, parameter: Value) -> Value:
    """A tensor or a number, in the parameter's dtype."""
    if not isinstance(value, Value):
        return to_tensor(value, parameter.dtype)
    return value if value.dtype == parameter.dtype else value.astype(parameter.dtype)


def summed(value: Any, count: int) -> Any:
    """The sum over the last `count` axes."""
    return reduce.sum(value, list(range(-min(count, value.ndim), 0))) if count > 0 else value


class Distribution:
    """The base class. A batch of distributions has `batch_shape`, and one draw from one of them `event_shape`."""

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self._event_shape

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    @property
    def mean(self) -> Value:
        raise self._lacks("mean")

    @property
    def variance(self) -> Value:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Value:
        return self.variance.sqrt()

    def sample(self, shape: Sequence[int] = ()) -> Value:
        """Draws, in the shape [*shape, *batch_shape, *event_shape]."""
        with torch.no_grad():
            return self.rsample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        """Draws that pass gradients on to the parameters."""
        raise self._lacks("rsample")

    def entropy(self) -> Value:
        """The mean of -log_prob."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: Any) -> Value:
        """The mean of log_prob - other.log_prob."""
        raise self._lacks("kl_divergence")

    def log_prob(self, value: Any) -> Value:
        """The logarithm of the density, or of the probability."""
        raise self._lacks("log_prob")

    def prob(self, value: Any) -> Value:
        """The density, or the probability."""
        return self.log_prob(value).exp()

    def probs(self, value: Any) -> Value:
        """The earlier name of `prob`."""
        return self.prob(value)

    def _extend_shape(self, sample_shape: Sequence[int]) -> tuple[int, ...]:
        return (*sample_shape, *self._batch_shape, *self._event_shape)


class ExponentialFamily(Distribution):
    """A density exp(θ · t(x) - F(θ) + k(x)). Given θ, F and the mean of k, its entropy follows by differentiation."""

    @property
    def _natural_parameters(self) -> Sequence[Value]:
        raise self._lacks("_natural_parameters")

    def _log_normalizer(self, *parameters: Any) -> Value:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise self._lacks("_mean_carrier_measure")

    def _tangent(self, at: Sequence[Any]) -> Value:
        """The tangent to F at this distribution's θ, evaluated `at` another."""
        own = [parameter.detach() for parameter in self._natural_parameters]
        for parameter in own:
            parameter.stop_gradient = False
        height = self._log_normalizer(*own)
        slopes: Any = grad(height.sum(), own, create_graph=True) if mode.eager else gradients(height.sum(), own)
        for start, end, slope in zip(own, at, slopes):
            height = height + summed((end - start) * slope, len(self.event_shape))
        return height

    def entropy(self) -> Value:
        return self._tangent([0.0] * len(self._natural_parameters)) - self._mean_carrier_measure


class Independent(Distribution):
    """`base`, with its last `reinterpreted_batch_rank` batch axes taken as part of one event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        kept = len(base.batch_shape) - reinterpreted_batch_rank
        if not 0 <= kept < len(base.batch_shape):
            raise ValueError(f"Independent can't take {reinterpreted_batch_rank} axes of the batch {base.batch_shape}")
        super().__init__(base.batch_shape[:kept], base.batch_shape[kept:] + base.event_shape)
        self._base, self._reinterpreted_batch_rank = base, reinterpreted_batch_rank

    @property
    def mean(self) -> Value:
        return self._base.mean

    @property
    def variance(self) -> Value:
        return self._base.variance

    def sample(self, shape: Sequence[int] = ()) -> Value:
        return self._base.sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        return self._base.rsample(shape)

    def log_prob(self, value: Any) -> Value:
        return summed(self._base.log_prob(value), self._reinterpreted_batch_rank)

    def entropy(self) -> Value:
        return summed(self._base.entropy(), self._reinterpreted_batch_rank)
