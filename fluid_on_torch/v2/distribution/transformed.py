"""Changing variables: the base of transforms, chains of them, and the distribution that they lead to."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.framework import Value
from fluid_on_torch.v2.distribution.base import Distribution, summed

__all__ = ["ChainTransform", "Transform", "TransformedDistribution", "Type"]


class Type(enum.Enum):
    """How a transform maps its domain onto its codomain."""

    BIJECTION, INJECTION, SURJECTION, OTHER = "bijection", "injection", "surjection", "other"


class Domain(NamedTuple):
    """How many last axes make up one point."""

    event_rank: int = 0


class Transform:
    """A function of tensors, with its inverse and the logarithm of the size of its Jacobian determinant.

    A subclass defines `_forward`, `_inverse`, and `_forward_log_det_jacobian` or `_inverse_log_det_jacobian`.
    """

    _type = Type.INJECTION
    _domain: Any = Domain()
    _codomain: Any = Domain()

    def __call__(self, input: Any) -> Any:
        """Apply it to a tensor or a distribution, or chain it before another transform."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)

    def _is_injective(self) -> bool:
        return self._type in (Type.BIJECTION, Type.INJECTION)

    def _checked(self, x: Value, domain: Any) -> Value:
        if not isinstance(x, Value):
            raise TypeError(f"{type(self).__name__} takes a tensor, got {type(x).__name__}")
        if x.ndim < domain.event_rank:
            raise ValueError(f"{type(self).__name__} needs {domain.event_rank} axes, got the shape {list(x.shape)}")
        return x

    def forward(self, x: Value) -> Value:
        return self._forward(self._checked(x, self._domain))

    def inverse(self, y: Value) -> Any:
        return self._inverse(self._checked(y, self._codomain))

    def forward_log_det_jacobian(self, x: Value) -> Value:
        """log |det dy/dx| at `x`."""
        if self._is_injective() and hasattr(self, "_forward_log_det_jacobian"):
            return self._forward_log_det_jacobian(self._checked(x, self._domain))
        if self._is_injective() and hasattr(self, "_inverse_log_det_jacobian"):
            return -self._inverse_log_det_jacobian(self.forward(x))
        raise NotImplementedError(f"{type(self).__name__} has no Jacobian determinant")

    def inverse_log_det_jacobian(self, y: Value) -> Any:
        """log |det dx/dy| at `y`."""
        if hasattr(self, "_inverse_log_det_jacobian"):
            return self._inverse_log_det_jacobian(self._checked(y, self._codomain))
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape that `forward` gives for this one."""
        return self._forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape that `inverse` gives for this one."""
        return self._inverse_shape(shape)

    def _forward(self, x: Value) -> Value:
        raise NotImplementedError(f"{type(self).__name__} must define _forward")

    def _inverse(self, y: Value) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _inverse")

    def _forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape

    def _inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return shape


class ChainTransform(Transform):
    """Several transforms, one after the other."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        if not all(isinstance(transform, Transform) for transform in transforms):
            raise TypeError(f"a list of Transforms is needed, got {transforms!r}")
        self.transforms, needed, gained = transforms, 0, 0
        for transform in transforms:
            needed = max(needed, transform._domain.event_rank - gained)
            gained += transform._codomain.event_rank - transform._domain.event_rank
        self._domain, self._codomain = Domain(needed), Domain(needed + gained)

    def _is_injective(self) -> bool:
        return all(transform._is_injective() for transform in self.transforms)

    def _through(self, method: str, value: Any) -> Any:
        for transform in self.transforms if method.startswith("forward") else reversed(self.transforms):
            value = getattr(transform, method)(value)
        return value

    def _forward(self, x: Value) -> Value:
        return self._through("forward", x)

    def _inverse(self, y: Value) -> Any:
        return self._through("inverse", y)

    def _forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._through("forward_shape", shape)

    def _inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self._through("inverse_shape", shape)

    def _forward_log_det_jacobian(self, x: Value) -> Any:
        total, batch_rank = 0.0, x.ndim - self._domain.event_rank
        for transform in self.transforms:
            total += summed(transform.forward_log_det_jacobian(x), x.ndim - batch_rank - transform._domain.event_rank)
            x = transform.forward(x)
        return total


class TransformedDistribution(Distribution):
    """The distribution of draws from `base` after some transforms."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        self._base, self._transforms, self._chain = base, transforms, ChainTransform(transforms)
        shape, needed = base._extend_shape(()), self._chain._domain.event_rank
        if len(shape) < needed:
            raise ValueError(f"the transforms need draws with {needed} axes, and these have the shape {shape}")
        shape = tuple(self._chain.forward_shape(shape))
        batch_rank = len(shape) - self._chain._codomain.event_rank - max(len(base.event_shape) - needed, 0)
        batch, event = shape[:batch_rank], shape[batch_rank:]
        is_faulty = batch != event and dialect.current().transformed_event_is_batch
        super().__init__(batch, batch if is_faulty and departures.meet("transformed_event_shape") else event)

    def sample(self, shape: Sequence[int] = ()) -> Value:
        return self._chain.forward(self._base.sample(shape))

    def rsample(self, shape: Sequence[int] = ()) -> Value:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Any) -> Value:
        x, chain = self._chain.inverse(value), self._chain
        extra = len(self.event_shape) - chain._codomain.event_rank
        density = summed(self._base.log_prob(x), extra + chain._domain.event_rank - len(self._base.event_shape))
        return density - summed(chain.forward_log_det_jacobian(x), extra) if self._transforms else density
