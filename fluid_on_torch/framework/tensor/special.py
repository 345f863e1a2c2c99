"""The rarer functions of single elements: special functions, angles, and the parts of numbers."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, TORCH, VarType
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor.gather_scatter import where
from fluid_on_torch.framework.tensor.v2_operands import apply, converted, named, operand
from fluid_on_torch.framework.value import Value

__all__ = [
    "deg2rad", "frac", "frexp", "gcd", "hypot", "i0", "i0e", "i1", "i1e", "lcm", "ldexp", "logaddexp", "multigammaln",
    "nan_to_num", "nextafter", "polygamma", "rad2deg",
]  # fmt: skip


def _floating(x: Value) -> Value:
    return x if x.dtype in DIFFERENTIABLE else x.astype("float32")


def _bessel(op_type: str) -> Callable[..., Value]:
    def function(x: Value, name: str | None = None) -> Value:
        return emit(op_type, name=name, x=x)

    scaled = ", times exp(-|x|)" * op_type.endswith("e")
    return named(function, op_type, f"The modified Bessel function of the first kind and order {op_type[1]}{scaled}.")


i0, i0e, i1, i1e = map(_bessel, ("i0", "i0e", "i1", "i1e"))


def polygamma(x: Value, n: int, name: str | None = None) -> Value:
    """The n-th derivative of digamma."""
    return emit("polygamma", name=name, x=x, n=n)


def multigammaln(x: Value, p: int, name: str | None = None) -> Value:
    """The logarithm of the gamma function of dimension `p`."""
    terms = [emit("lgamma", X=x - step / 2) for step in range(p)]
    return emit("sum", name=name, X=terms) + p * (p - 1) / 4 * math.log(math.pi)


def logaddexp(x: Value, y: Value, name: str | None = None) -> Value:
    """log(exp(x) + exp(y)), without overflow."""
    x, y = _floating(x), _floating(y)
    return emit("log1p", X=emit("exp", X=-abs(x - y))) + emit("elementwise_max", name=name, X=x, Y=y)


def hypot(x: Value, y: Value, name: str | None = None) -> Value:
    """√(x² + y²)."""
    return emit("sqrt", name=name, X=_floating(x * x + y * y))


def deg2rad(x: Value, name: str | None = None) -> Value:
    """Degrees as radians."""
    return emit("scale", name=name, X=_floating(x), scale=math.pi / 180)


def rad2deg(x: Value, name: str | None = None) -> Value:
    """Radians as degrees."""
    return emit("scale", name=name, X=_floating(x), scale=180 / math.pi)


def gcd(x: Value, y: Value, name: str | None = None) -> Value:
    """The greatest common divisors of integers."""
    return emit("gcd", name=name, X=x, Y=y)


def lcm(x: Value, y: Value, name: str | None = None) -> Value:
    """The least common multiples of integers."""
    divisors = gcd(x, y)
    return abs(apply("elementwise_floordiv", name=name, X=x, Y=where(divisors == 0, 1, divisors)) * y)


def frac(x: Value, name: str | None = None) -> Value:
    """What is left after the point, with the sign of `x`."""
    return emit("elementwise_sub", name=name, X=x, Y=emit("trunc", X=x))


def frexp(x: Value, name: str | None = None) -> tuple[Value, Value]:
    """The mantissas, whose sizes lie in [0.5, 1), and the exponents with x = mantissa · 2 ** exponent."""
    exponents = where(abs(x) > 0, emit("floor", X=emit("log2", X=abs(x))), 0.0)
    exponents = exponents + (abs(x) >= 2.0**exponents).astype(x.dtype)  # The logarithm may have rounded up.
    return x / 2.0 ** (exponents - 1) / 2, exponents


def ldexp(x: Value, y: Value, name: str | None = None) -> Value:
    """x · 2 ** y."""
    dtype = "float64" if VarType.FP64 in (x.dtype, y.dtype) else "float32"
    return emit("elementwise_mul", name=name, X=converted(x, dtype), Y=2.0 ** converted(y, dtype))


def nextafter(x: Value, y: Value, name: str | None = None) -> Value:
    """The float that follows `x` on the way to `y`."""
    return emit("nextafter", name=name, x=x, y=y)


def nan_to_num(
    x: Value, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, name: str | None = None
) -> Value:
    """`x` with numbers in the place of NaN and the infinities, which by default become the type's limits."""
    largest = torch.finfo(TORCH[x.dtype]).max
    high, low = (limit if given is None else given for given, limit in ((posinf, largest), (neginf, -largest)))
    limits = where(x > 0, operand(high, x), operand(low, x))
    return where(emit("isnan_v2", X=x), nan, where(emit("isinf_v2", X=x), limits, x), name)
