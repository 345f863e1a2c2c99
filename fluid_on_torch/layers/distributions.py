"""Probability distributions whose parameters are tensors, or else floats, lists or arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import FLOATS_32_64, check_type, check_variable_and_dtype
from fluid_on_torch.layers.nn import activation
from fluid_on_torch.layers.tensor import creation, logic, manipulation, random, reduce
from fluid_on_torch.layers.tensor import math as math_layers

__all__ = ["Categorical", "MultivariateNormalDiag", "Normal", "Uniform"]

_LOG_TWO_PI = math.log(2 * math.pi)
_ARRAYS = (np.ndarray, Value, list)


class Distribution:
    """The methods that a distribution may have."""

    def _undefined(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {method}")

    def sample(self, shape: list[int], seed: int = 0) -> Value:
        """Draws of the shape `shape`, followed by that of the parameters unless they are plain floats."""
        raise self._undefined("sample")

    def entropy(self) -> Value:
        """The entropy, in nats."""
        raise self._undefined("entropy")

    def kl_divergence(self, other: Any) -> Value:
        """KL(self || other), for another distribution of the same class."""
        raise self._undefined("kl_divergence")

    def log_prob(self, value: Value) -> Value:
        """The logarithm of the density at `value`."""
        raise self._undefined("log_prob")

    def _tensors(self, kinds: tuple[type, ...], broadcast: bool = True, **parameters: Any) -> list[Value]:
        for name, value in parameters.items():
            check_type(value, name, kinds, type(self).__name__)
        values = list(parameters.values())
        self.all_arg_is_float = all(isinstance(value, float) for value in values)
        if all(isinstance(value, Value) for value in values):
            return values
        if any(isinstance(value, Value) for value in values):
            raise ValueError(f"{type(self).__name__}: either all of {', '.join(parameters)} are Variables, or none")
        arrays = [np.array(value, "float32", ndmin=1) for value in values]
        return [creation.assign(array.copy()) for array in (np.broadcast_arrays(*arrays) if broadcast else arrays)]

    def _drawn(self, noise: Any, shape: list[int], seed: int, scale: Value, shift: Value) -> Value:
        """`noise(shape) * scale + shift`, with a draw of its own for each of the parameters' elements."""
        check_type(shape, "shape", list, "sample")
        check_type(seed, "seed", int, "sample")
        both = scale + shift
        sizes = [size if size >= 0 else creation.shape(both)[axis] for axis, size in enumerate(both.shape)]
        draws = noise([*shape, *sizes], dtype=both.dtype, seed=seed)
        # The operators would line up a parameter of unknown batch size with the first axis.
        draws = math_layers.elementwise_add(math_layers.elementwise_mul(draws, scale), shift)
        return manipulation.reshape(draws, shape) if self.all_arg_is_float else draws


class Uniform(Distribution):
    """Every value between `low` and `high` is as likely."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = self._tensors((float, *_ARRAYS), low=low, high=high)

    def sample(self, shape: list[int], seed: int = 0) -> Value:
        def noise(sizes: list[Any], **options: Any) -> Value:
            return random.uniform_random(sizes, min=0.0, max=1.0, **options)

        return self._drawn(noise, shape, seed, self.high - self.low, self.low)

    def log_prob(self, value: Value) -> Value:
        check_variable_and_dtype(value, "value", FLOATS_32_64, "log_prob")
        inside = logic.logical_and(logic.less_than(self.low, value), logic.less_than(value, self.high))
        return activation.log(math_layers.cast(inside, value.dtype)) - self.entropy()

    def entropy(self) -> Value:
        return activation.log(self.high - self.low)


class Normal(Distribution):
    """The Gaussian with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = self._tensors((float, *_ARRAYS), loc=loc, scale=scale)

    def sample(self, shape: list[int], seed: int = 0) -> Value:
        return self._drawn(random.gaussian_random, shape, seed, self.scale, self.loc)

    def entropy(self) -> Value:
        return activation.log(self.scale + creation.zeros_like(self.loc)) + (1 + _LOG_TWO_PI) / 2

    def log_prob(self, value: Value) -> Value:
        check_variable_and_dtype(value, "value", FLOATS_32_64, "log_prob")
        return activation.square((value - self.loc) / self.scale) * -0.5 - activation.log(self.scale) - _LOG_TWO_PI / 2

    def kl_divergence(self, other: Normal) -> Value:
        check_type(other, "other", Normal, "kl_divergence")
        variances = activation.square(self.scale / other.scale)
        return (
            variances + activation.square((self.loc - other.loc) / other.scale) - 1.0 - activation.log(variances)
        ) * 0.5


def _over_classes(x: Value) -> Value:
    return reduce.reduce_sum(x, dim=-1, keep_dim=True)


class Categorical(Distribution):
    """A choice among the classes on the last axis, with the probabilities softmax(logits)."""

    def __init__(self, logits: Any) -> None:
        (self.logits,) = self._tensors(_ARRAYS, logits=logits)

    def _log_probabilities(self) -> Value:
        shifted = self.logits - reduce.reduce_max(self.logits, dim=-1, keep_dim=True)
        return shifted - activation.log(_over_classes(activation.exp(shifted)))

    def kl_divergence(self, other: Categorical) -> Value:
        check_type(other, "other", Categorical, "kl_divergence")
        own = self._log_probabilities()
        return _over_classes(activation.exp(own) * (own - other._log_probabilities()))

    def entropy(self) -> Value:
        own = self._log_probabilities()
        return _over_classes(activation.exp(own) * own) * -1.0


class MultivariateNormalDiag(Distribution):
    """The Gaussian with the mean `loc` [k] and the diagonal covariance matrix `scale` [k, k]."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = self._tensors(_ARRAYS, broadcast=False, loc=loc, scale=scale)

    def _variances(self) -> Value:
        return reduce.reduce_sum(self.scale * creation.eye(self.scale.shape[0], dtype=self.scale.dtype), dim=1)

    def entropy(self) -> Value:
        return reduce.reduce_sum(activation.log(self._variances()) + (1 + _LOG_TWO_PI)) * 0.5

    def kl_divergence(self, other: MultivariateNormalDiag) -> Value:
        check_type(other, "other", MultivariateNormalDiag, "kl_divergence")
        theirs = other._variances()
        ratios = self._variances() / theirs
        return (
            reduce.reduce_sum(ratios + activation.square(other.loc - self.loc) / theirs - 1.0 - activation.log(ratios))
            * 0.5
        )
