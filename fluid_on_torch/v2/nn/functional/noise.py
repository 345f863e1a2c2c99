"""Functions that add noise while a model trains, apart from plain dropout."""

from __future__ import annotations

import math

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor.gather_scatter import where
from fluid_on_torch.framework.tensor.v2_operands import converted, sizes_of
from fluid_on_torch.v2.nn.functional.activations import leaky_relu
from fluid_on_torch.v2.tensor.creation import uniform

__all__ = ["alpha_dropout", "gumbel_softmax", "rrelu"]

_SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772


def alpha_dropout(x: Value, p: float = 0.5, training: bool = True, name: str | None = None) -> Value:
    """Set a share `p` of the values to SELU's lower limit, and restore the mean 0 and the variance 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"alpha_dropout: p must lie in [0, 1], got {p}")
    if not training or p == 1:
        return x * 0.0 if training else x
    dropped = where(uniform(sizes_of(x), "float32", 0.0, 1.0) >= p, x, _SELU_FLOOR, name)
    return (dropped - p * _SELU_FLOOR) / math.sqrt((1 - p) * (1 + p * _SELU_FLOOR**2))


def rrelu(
    x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: str | None = None
) -> Value:
    """`leaky_relu` with slopes drawn from [lower, upper), or outside training with their mean."""
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu: 0 <= lower <= upper <= 1 must hold, got {lower} and {upper}")
    if not training:
        return leaky_relu(x, (lower + upper) / 2, name)
    return where(x >= 0, x, x * converted(uniform(sizes_of(x), "float32", lower, upper), x.dtype), name)


def gumbel_softmax(
    x: Value, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Value:
    """softmax((x + Gumbel noise) / temperature): a relaxed draw from the classes. A `hard` one is one-hot."""
    return emit("gumbel_softmax", name=name, X=x, temperature=float(temperature), hard=hard, axis=axis)
