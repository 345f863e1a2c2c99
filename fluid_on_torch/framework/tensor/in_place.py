"""The in-place forms of the tensor functions, such as `add_`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.tensor import (
    arranging,
    gather_scatter,
    linalg,
    manipulation,
    math,
    reduce,
    special,
    statistics,
)
from fluid_on_torch.framework.tensor.operands import shape_operands
from fluid_on_torch.framework.tensor.v2_operands import named, operand, sizes_of
from fluid_on_torch.framework.value import Value

_COMPUTING = {
    math: "abs acos acosh add asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil clip cos "
    "cosh digamma divide equal erf erfinv exp expm1 floor floor_divide floor_mod greater_equal greater_than lerp "
    "less_equal less_than lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor logit mod "
    "multiply neg not_equal pow reciprocal remainder round rsqrt scale sigmoid sin sinh sqrt square subtract tan tanh "
    "trunc",
    arranging: "fill_diagonal fill_diagonal_tensor index_fill index_put",
    gather_scatter: "index_add masked_fill put_along_axis scatter",
    linalg: "addmm",
    manipulation: "tril triu",
    reduce: "cumprod cumsum",
    special: "frac gcd hypot i0 lcm ldexp multigammaln nan_to_num polygamma",
    statistics: "renorm",
}
_RESHAPING = "flatten reshape squeeze t transpose unsqueeze"


def in_place(function: Callable[..., Value], reshapes: bool = False) -> Callable[..., Value]:
    """The form of a function that leaves its result in the first argument. Static-mode code only gets it back."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def changing(x: Any, *arguments: Any, **keywords: Any) -> Value:
        if not mode.eager:
            result = function(x, *arguments, **keywords)
            if mode.tracer is None:
                return result
            x.stop_gradient = x.stop_gradient if x.persistable else result.stop_gradient
            return emit("assign", X=result, into={"Out": x})
        with x._changing_in_place(name):
            # The gradient may need the old values, so the function gets a copy of them.
            result = function(x if reshapes else emit("assign", X=x), *arguments, **keywords)
            if not reshapes and result.shape != x.shape:
                raise ValueError(f"{name}: the result is of shape {result.shape}, and can't be written into {x.shape}")
            x._take(result)
        return x

    return named(changing, name, f"`{function.__name__}`, in place.")


_FORMS = [in_place(getattr(module, name)) for module, names in _COMPUTING.items() for name in names.split()]
_FORMS += [in_place(getattr(manipulation, name), reshapes=True) for name in _RESHAPING.split()]
globals().update({form.__name__: form for form in _FORMS})
__all__ = [*(form.__name__ for form in _FORMS), "cauchy_", "exponential_", "geometric_", "where_"]


def _replaced(function: str, x: Value, make: Callable[[Value], Value]) -> Value:
    return in_place(named(make, function.removesuffix("_"), ""))(x)


def where_(condition: Value, x: Value, y: Value, name: str | None = None) -> Value:
    """`where`, with the result in `x`."""
    return _replaced("where_", x, lambda old: gather_scatter.where(condition, old, y, name))


def _uniform_like(x: Value) -> Value:
    sizes = shape_operands(sizes_of(x), "uniform_random")
    return emit("uniform_random", stop_gradient=True, dtype=x.dtype, min=0.0, max=1.0, **sizes)


def exponential_(x: Value, lam: float = 1.0, name: str | None = None) -> Value:
    """Fill with draws from the exponential distribution of the rate `lam`."""
    return _replaced("exponential_", x, lambda old: (1 - _uniform_like(old)).log() * (-1 / lam))


def cauchy_(x: Value, loc: float = 0, scale: float = 1, name: str | None = None) -> Value:
    """Fill with draws from a Cauchy distribution."""
    return _replaced("cauchy_", x, lambda old: ((_uniform_like(old) - 0.5) * np.pi).tan() * scale + loc)


def geometric_(x: Value, probs: Any, name: str | None = None) -> Value:
    """Fill with log(uniform) / log(1 - probs): geometric draws, which as in Paddle are not rounded."""
    return _replaced("geometric_", x, lambda old: _uniform_like(old).clip(1e-37).log() / (-operand(probs, old)).log1p())
