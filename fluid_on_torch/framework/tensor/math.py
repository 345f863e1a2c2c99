"""Functions of each element, or of each pair under NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DIFFERENTIABLE, DTypeLike, dtype_name, var_type
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.tensor import fluid_functions
from fluid_on_torch.framework.tensor.v2_operands import apply, converted, named, operand
from fluid_on_torch.framework.value import Value

_PLAIN = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfinv exp expm1 floor lgamma log "
    "log10 log2 reciprocal round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc"
)
_UNARY = {name: name for name in _PLAIN.split()} | {name: f"{name}_v2" for name in ("isfinite", "isinf", "isnan")}
_SAME_NAME = "equal not_equal less_than less_equal greater_than greater_equal equal_all kron"
_BINARY = {name: name for name in _SAME_NAME.split()} | {
    "add": "elementwise_add",
    "subtract": "elementwise_sub",
    "multiply": "elementwise_mul",
    "divide": "elementwise_div",
    "floor_divide": "elementwise_floordiv",
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
    "fmax": "elementwise_fmax",
    "fmin": "elementwise_fmin",
    "heaviside": "elementwise_heaviside",
    **dict.fromkeys(("remainder", "mod", "floor_mod"), "elementwise_mod"),
}
_FORMULAS = {
    "equal": "Where x = y", "not_equal": "Where x ≠ y", "less_than": "Where x < y", "less_equal": "Where x ≤ y",
    "greater_than": "Where x > y", "greater_equal": "Where x ≥ y", "equal_all": "Whether x = y everywhere",
    "kron": "A copy of y for each element of x, scaled by it", "elementwise_add": "x + y", "elementwise_sub": "x - y",
    "elementwise_mul": "x · y", "elementwise_div": "x / y", "elementwise_mod": "x modulo y, with the sign of y",
    "elementwise_floordiv": "x / y, rounded towards zero (down in the 2.6 dialect)",
    "elementwise_max": "The greater of x and y", "elementwise_min": "The lesser of x and y",
    "elementwise_fmax": "The greater of x and y, ignoring NaN",
    "elementwise_fmin": "The lesser of x and y, ignoring NaN",
    "elementwise_heaviside": "0 where x < 0, y where x = 0, and 1 where x > 0",
}  # fmt: skip
_LOGICAL = [f"{family}_{kind}" for family in ("logical", "bitwise") for kind in ("and", "or", "xor")]

__all__ = [
    *_UNARY, *_BINARY, *_LOGICAL, "add_n", "allclose", "atan2", "log1p",
    "bitwise_not", "cast", "clip", "clone", "increment", "isclose", "lerp",
    "logical_not", "logit", "multinomial", "neg", "pow", "scale", "stanh",
]  # fmt: skip


def unary(op_type: str) -> Callable[..., Value]:
    """The function that applies an op which has no attributes."""

    def function(x: Value, name: str | None = None) -> Value:
        return emit(op_type, name=name, X=x)

    return named(
        function,
        op_type.removesuffix("_v2"),
        f"{op_type.removesuffix('_v2')}(x) for each element, in the shape of `x`.",
    )


def _binary(function_name: str, op_type: str) -> Callable[..., Value]:
    def function(x: Value, y: Value, name: str | None = None) -> Value:
        return apply(op_type, name=name, X=x, Y=operand(y, x))

    return named(
        function,
        function_name,
        _FORMULAS[op_type] + (". The shapes broadcast as in NumPy." if op_type not in ("kron", "equal_all") else "."),
    )


def _logical(op_type: str) -> Callable[..., Value]:
    def function(x: Value, y: Value, out: Value | None = None, name: str | None = None) -> Value:
        return emit(op_type, name=name, into=None if out is None else {"Out": out}, X=x, Y=y)

    return named(function, op_type, f"The {op_type.replace('_', ' ')} of each pair of elements, which broadcast.")


globals().update({name: unary(op_type) for name, op_type in _UNARY.items()})
globals().update({name: _binary(name, op_type) for name, op_type in _BINARY.items()})
globals().update({name: _logical(name) for name in _LOGICAL})
scale = fluid_functions.scale


def bitwise_not(x: Value, out: Any = None, name: str | None = None) -> Value:
    """`x` with each bit turned over. A name may come second too."""
    out, name = (None, out) if isinstance(out, str) else (out, name)
    return emit("bitwise_not", name=name, into=None if out is None else {"Out": out}, X=x)


def logical_not(x: Value, out: Value | None = None, name: str | None = None) -> Value:
    """Where `x` is false."""
    return emit("logical_not", name=name, into={"Out": out}, X=x)


def neg(x: Value, name: str | None = None) -> Value:
    """-x."""
    return emit("scale", name=name, X=x, scale=-1.0)


def pow(x: Value, y: Any, name: str | None = None) -> Value:
    """x to the power of a number or a tensor."""
    if isinstance(y, Value):
        return emit("elementwise_pow", name=name, X=x, Y=y)
    return emit("pow", name=name, X=x, factor=float(y))


def atan2(x: Value, y: Value, name: str | None = None) -> Value:
    """The angle of the point (y, x)."""
    return emit("atan2", name=name, X1=x, X2=y)


def logit(x: Value, eps: float | None = None, name: str | None = None) -> Value:
    """log(x / (1 - x)), with x kept within `eps` of the ends."""
    return emit("logit", name=name, X=x, eps=eps or 0.0)


def stanh(x: Value, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Value:
    """scale_b · tanh(scale_a · x)."""
    return emit("stanh", name=name, X=x, scale_a=scale_a, scale_b=scale_b)


def lerp(x: Value, y: Value, weight: Any, name: str | None = None) -> Value:
    """x + weight · (y - x)."""
    return emit("lerp", name=name, X=x, Y=y, Weight=operand(weight, x))


def cast(x: Value, dtype: DTypeLike) -> Value:
    """`x` with another element type."""
    return emit("cast", X=x, in_dtype=int(x.dtype), out_dtype=int(var_type(dtype)))


def clip(x: Value, min: Any = None, max: Any = None, name: str | None = None) -> Value:
    """`x` limited to [min, max]. Each bound is a number, a tensor of one element, or None."""
    if x.dtype not in DIFFERENTIABLE:  # The op's bounds are 32-bit floats.
        x = x if min is None else emit("elementwise_max", X=x, Y=converted(operand(min, x), x.dtype))
        return x if max is None else emit("elementwise_min", X=x, Y=converted(operand(max, x), x.dtype))
    largest = float(np.finfo("float16" if dtype_name(x.dtype) == "float16" else "float32").max)
    bounds: dict[str, Any] = {"min": -largest, "max": largest}
    for side, bound in (("min", min), ("max", max)):
        if bound is not None:
            bounds |= {side.title(): bound} if isinstance(bound, Value) else {side: float(bound)}
    return emit("clip", name=name, X=x, **bounds)


def log1p(x: Value, name: str | None = None) -> Value:
    """log(1 + x)."""
    return apply("log1p", name=name, X=x)


def add_n(inputs: Any, name: str | None = None) -> Value:
    """The sum of several tensors of one shape."""
    return emit("sum", name=name, X=[inputs] if isinstance(inputs, Value) else list(inputs))


def increment(x: Value, value: float = 1.0, name: str | None = None) -> Value:
    """Add to a tensor of one element, in place. Paddle 2.3's dygraph mode gives a new tensor instead."""
    return fluid_functions.increment(x, value, not mode.eager or dialect.current().increments_in_place)


def allclose(
    x: Value, y: Value, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Value:
    """Whether |x - y| <= atol + rtol · |y| everywhere."""
    return apply("reduce_all", name=name, X=isclose(x, y, rtol, atol, equal_nan), reduce_all=True)


def isclose(
    x: Value, y: Value, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, name: str | None = None
) -> Value:
    """Where |x - y| <= atol + rtol · |y|."""
    return emit("isclose", name=name, Input=x, Other=y, rtol=str(rtol), atol=str(atol), equal_nan=equal_nan)


def clone(x: Value, name: str | None = None) -> Value:
    """A copy that passes gradients back."""
    return emit("assign", name=name, X=x)


def multinomial(x: Value, num_samples: int = 1, replacement: bool = False, name: str | None = None) -> Value:
    """Positions drawn from each row of weights."""
    return emit("multinomial", name=name, stop_gradient=True, X=x, num_samples=num_samples, replacement=replacement)
