"""The rarer draws. Each is made from uniform ones in the order that Paddle takes them, so seeded runs agree."""

from __future__ import annotations

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor.v2_operands import converted, sizes_of
from fluid_on_torch.v2.tensor.creation import randint

__all__ = ["poisson", "randint_like"]


def poisson(x: Value, name: str | None = None) -> Value:
    """Draws from Poisson distributions with the means `x`."""
    return emit("poisson", name=name, stop_gradient=True, X=x)


def randint_like(
    x: Value, low: int = 0, high: int | None = None, dtype: DTypeLike = None, name: str | None = None
) -> Value:
    """Integers from [low, high), or from [0, low), shaped as `x` and by default of its dtype."""
    return converted(randint(low, high, sizes_of(x), "int64", name), x.dtype if dtype is None else dtype)
