"""Special functions, and other functions of single elements that only Paddle 2 has."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from fluid_on_torch.ops.schema import broadcast, like, op


def _register_bessel(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @op(name, outputs="out", shape=like("x"))
    def bessel(x: Tensor) -> Tensor:
        """A modified Bessel function of the first kind. The forms that end in `e` are scaled by exp(-|x|)."""
        return function(x)


for _name in ("i0", "i0e", "i1", "i1e"):
    _register_bessel(_name, getattr(torch.special, _name))


@op("polygamma", outputs="out", shape=like("x"))
def polygamma(x: Tensor, *, n: int) -> Tensor:
    """The n-th derivative of digamma."""
    return torch.polygamma(n, x)


@op("nextafter", outputs="out", shape=lambda x, y: broadcast(x.shape, y.shape), grad=False)
def nextafter(x: Tensor, y: Tensor) -> Tensor:
    """The float that follows x on the way to y."""
    return torch.nextafter(x, y)


@op("gcd", shape=lambda X, Y: broadcast(X.shape, Y.shape), grad=False)
def gcd(X: Tensor, Y: Tensor) -> Tensor:
    """The greatest common divisors. Paddle has no such op, and builds a loop."""
    return torch.gcd(X, Y)
