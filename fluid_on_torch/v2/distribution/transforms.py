"""The built-in transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.manipulation import concat, reshape, stack, unstack
from fluid_on_torch.framework.tensor.v2_operands import scalar_rank, sizes_of
from fluid_on_torch.ops.schema import broadcast
from fluid_on_torch.v2.distribution.base import summed
from fluid_on_torch.v2.distribution.transformed import Domain, Transform, Type
from fluid_on_torch.v2.nn.functional.activations import log_sigmoid, softmax
from fluid_on_torch.v2.tensor.creation import arange, ones_like, zeros

__all__ = [
    "AbsTransform", "AffineTransform", "ExpTransform", "IndependentTransform", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "StackTransform", "StickBreakingTransform", "TanhTransform",
]  # fmt: skip

Shape = Sequence[int]


class AbsTransform(Transform):
    """y = |x|. Its inverse gives both -y and y."""

    _type = Type.SURJECTION

    def _forward(self, x: Value) -> Value:
        return x.abs()

    def _inverse(self, y: Value) -> Any:
        return -y, y

    def _inverse_log_det_jacobian(self, y: Value) -> Any:
        return (zeros([1] * scalar_rank(), y.dtype),) * 2


class AffineTransform(Transform):
    """y = loc + scale · x, for tensors `loc` and `scale`."""

    def __init__(self, loc: Value, scale: Value) -> None:
        self.loc, self.scale = (self._checked(x, Domain()) for x in (loc, scale))

    def _forward(self, x: Value) -> Value:
        return self.loc + self.scale * x

    def _inverse(self, y: Value) -> Value:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return self.scale.abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return broadcast(shape, broadcast(self.loc.shape, self.scale.shape))

    _inverse_shape = _forward_shape


class ExpTransform(Transform):
    """y = exp(x)."""

    def _forward(self, x: Value) -> Value:
        return x.exp()

    def _inverse(self, y: Value) -> Value:
        return y.log()

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return x


class PowerTransform(Transform):
    """y = x ** power, for a tensor `power`."""

    def __init__(self, power: Value) -> None:
        self.power = self._checked(power, Domain())

    def _forward(self, x: Value) -> Value:
        return x**self.power

    def _inverse(self, y: Value) -> Value:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return (self.power * x ** (self.power - 1)).abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return broadcast(shape, self.power.shape)

    _inverse_shape = _forward_shape


class SigmoidTransform(Transform):
    """y = 1 / (1 + exp(-x))."""

    def _forward(self, x: Value) -> Value:
        return x.sigmoid()

    def _inverse(self, y: Value) -> Value:
        return y.log() - (-y).log1p()

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return log_sigmoid(x) + log_sigmoid(-x)


class TanhTransform(Transform):
    """y = tanh(x)."""

    def _forward(self, x: Value) -> Value:
        return x.tanh()

    def _inverse(self, y: Value) -> Value:
        return y.atanh()

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return log_sigmoid(2 * x) + log_sigmoid(-2 * x) + math.log(4)


class SoftmaxTransform(Transform):
    """y = softmax(x) along the last axis. Its inverse gives one of the x that fit."""

    _type, _domain, _codomain = Type.OTHER, Domain(1), Domain(1)

    def _forward(self, x: Value) -> Value:
        return softmax(x)

    def _inverse(self, y: Value) -> Value:
        return y.log()


class StickBreakingTransform(Transform):
    """n numbers as n + 1 shares: each in turn says how much of what is left to take, and zeros give equal shares."""

    _domain, _codomain = Domain(1), Domain(1)

    def _offsets(self, x: Value) -> Value:
        return arange(x.shape[-1], 0, -1, x.dtype).log()

    def _forward(self, x: Value) -> Value:
        taken, whole = (x - self._offsets(x)).sigmoid(), ones_like(x[..., :1])
        return concat([taken, whole], -1) * concat([whole, (1 - taken).cumprod(-1)], -1)

    def _inverse(self, y: Value) -> Value:
        shares = y[..., :-1]
        return (shares / (1 - shares.cumsum(-1))).log() + self._offsets(shares)

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return (log_sigmoid(self._offsets(x) - x) + self._forward(x)[..., :-1].log()).sum(-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class ReshapeTransform(Transform):
    """Gives the last axes another shape."""

    def __init__(self, in_event_shape: Shape, out_event_shape: Shape) -> None:
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"ReshapeTransform can't turn {in_event_shape} into {out_event_shape}")
        self.in_event_shape, self.out_event_shape = tuple(in_event_shape), tuple(out_event_shape)
        self._domain, self._codomain = Domain(len(in_event_shape)), Domain(len(out_event_shape))

    def _batch(self, shape: Shape, event: Shape) -> tuple[int, ...]:
        kept = len(shape) - len(event)
        if kept < 0 or tuple(shape[kept:]) != event:
            raise ValueError(f"ReshapeTransform: the shape {list(shape)} must end in {list(event)}")
        return tuple(shape[:kept])

    def _forward_shape(self, shape: Shape) -> Shape:
        return self._batch(shape, self.in_event_shape) + self.out_event_shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._batch(shape, self.out_event_shape) + self.in_event_shape

    def _forward(self, x: Value) -> Value:
        return reshape(x, [*sizes_of(x)[: x.ndim - len(self.in_event_shape)], *self.out_event_shape])

    def _inverse(self, y: Value) -> Value:
        return reshape(y, [*sizes_of(y)[: y.ndim - len(self.out_event_shape)], *self.in_event_shape])

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return zeros(sizes_of(x)[: x.ndim - len(self.in_event_shape)] or [1] * scalar_rank(), x.dtype)


class IndependentTransform(Transform):
    """`base`, with `reinterpreted_batch_rank` more axes taken as part of one point."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        if reinterpreted_batch_rank < 1:
            raise ValueError(f"IndependentTransform: the rank must be positive, got {reinterpreted_batch_rank}")
        self._base, self._reinterpreted_batch_rank = base, reinterpreted_batch_rank
        self._domain, self._codomain = (
            Domain(side.event_rank + reinterpreted_batch_rank) for side in (base._domain, base._codomain)
        )

    def _is_injective(self) -> bool:
        return self._base._is_injective()

    def _forward(self, x: Value) -> Value:
        return self._base.forward(x)

    def _inverse(self, y: Value) -> Any:
        return self._base.inverse(y)

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return summed(self._base.forward_log_det_jacobian(x), self._reinterpreted_batch_rank)

    def _forward_shape(self, shape: Shape) -> Shape:
        return self._base.forward_shape(shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._base.inverse_shape(shape)


class StackTransform(Transform):
    """A transform for each slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = transforms, axis

    def _is_injective(self) -> bool:
        return all(transform._is_injective() for transform in self.transforms)

    def _each(self, method: str, x: Value) -> Value:
        if x.shape[self.axis] != len(self.transforms):
            raise ValueError(f"axis {self.axis} of {list(x.shape)} must have the size {len(self.transforms)}")
        return stack([getattr(t, method)(part) for t, part in zip(self.transforms, unstack(x, self.axis))], self.axis)

    def _forward(self, x: Value) -> Value:
        return self._each("forward", x)

    def _inverse(self, y: Value) -> Value:
        return self._each("inverse", y)

    def _forward_log_det_jacobian(self, x: Value) -> Value:
        return self._each("forward_log_det_jacobian", x)
