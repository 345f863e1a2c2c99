"""Layers that give truth values: comparisons, logic, and checks for infinities and NaNs."""

from __future__ import annotations

from collections.abc import Callable

from fluid_on_torch.framework import Value, check_type, check_variable_and_dtype, emit, mode
from fluid_on_torch.framework.checks import NUMBERS

__all__ = [
    "allclose", "elementwise_equal", "equal", "greater_equal", "greater_than", "has_inf", "has_nan", "isfinite",
    "less_equal", "less_than", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal",
]  # fmt: skip


def _compare(op_type: str, x: Value, y: Value, cond: Value | None, name: str | None = None) -> Value:
    check_variable_and_dtype(x, "x", NUMBERS, op_type)
    check_variable_and_dtype(y, "y", NUMBERS, op_type)
    if cond is not None:
        check_type(cond, "cond", Value, op_type)
    return emit(op_type, X=x, Y=y, name=name, into={"Out": cond}, stop_gradient=True)


def _comparison(op_type: str, symbol: str) -> Callable[..., Value]:
    def layer(x: Value, y: Value, cond: Value | None = None, name: str | None = None) -> Value:
        return _compare(op_type, x, y, cond, name)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"Where x {symbol} y, written to `cond` if it is given."
    return layer


less_equal = _comparison("less_equal", "≤")
greater_than = _comparison("greater_than", ">")
greater_equal = _comparison("greater_equal", "≥")
equal = _comparison("equal", "=")
not_equal = _comparison("not_equal", "≠")


def less_than(
    x: Value, y: Value, force_cpu: bool | None = None, cond: Value | None = None, name: str | None = None
) -> Value:
    """Where x < y, written to `cond` if it is given.

    Args:
        force_cpu: Asks for the value to stay on the host.
    """
    if force_cpu is not None:
        check_type(force_cpu, "force_cpu", bool, "less_than")
    return _compare("less_than", x, y, cond, name)


def elementwise_equal(x: Value, y: Value, name: str | None = None) -> Value:
    """Where x = y."""
    return emit("equal", X=x, Y=y, layer="elementwise_equal", name=name, stop_gradient=True)


def _logical(op_type: str, out: Value | None, name: str | None, **operands: Value) -> Value:
    for slot, operand in operands.items():
        check_variable_and_dtype(operand, slot.lower(), ["bool"], op_type)
    if out is not None:
        check_type(out, "out", Value, op_type)
    return emit(op_type, name=name, into={"Out": out}, **operands)  # type: ignore[arg-type]


def logical_and(x: Value, y: Value, out: Value | None = None, name: str | None = None) -> Value:
    """Where both are true.

    Args:
        out: An existing variable to write the result to.
    """
    return _logical("logical_and", out, name, X=x, Y=y)


def logical_or(x: Value, y: Value, out: Value | None = None, name: str | None = None) -> Value:
    """Where either is true.

    Args:
        out: An existing variable to write the result to.
    """
    return _logical("logical_or", out, name, X=x, Y=y)


def logical_xor(x: Value, y: Value, out: Value | None = None, name: str | None = None) -> Value:
    """Where exactly one is true.

    Args:
        out: An existing variable to write the result to.
    """
    return _logical("logical_xor", out, name, X=x, Y=y)


def logical_not(x: Value, out: Value | None = None, name: str | None = None) -> Value:
    """Where `x` is false.

    Args:
        out: An existing variable to write the result to.
    """
    return _logical("logical_not", out, name, X=x)


def _declared_like(x: Value, verdict: Value) -> Value:
    """Paddle declares these bools with the dtype of `x`. Layers that want a bool go by `_computed_dtype`."""
    if not mode.eager:
        verdict._computed_dtype, verdict.dtype = verdict.dtype, x.dtype
    return verdict


def has_inf(x: Value) -> Value:
    """Whether any element is infinite, with shape [1]."""
    check_type(x, "x", Value, "has_inf")
    return _declared_like(x, emit("isinf", X=x))


def has_nan(x: Value) -> Value:
    """Whether any element is NaN, with shape [1]."""
    check_type(x, "x", Value, "has_nan")
    return _declared_like(x, emit("isnan", X=x))


def isfinite(x: Value) -> Value:
    """Whether every element is finite, with shape [1]."""
    check_variable_and_dtype(x, "x", ["float32", "float64", "int32", "int64"], "isfinite")
    return emit("isfinite", X=x)


def allclose(
    input: Value,
    other: Value,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Value:
    """Whether |input - other| ≤ atol + rtol · |other| everywhere, with shape [1].

    Args:
        equal_nan: Counts two NaNs as close.
    """
    check_type(rtol, "rtol", float, "allclose")
    check_type(atol, "atol", float, "allclose")
    check_type(equal_nan, "equal_nan", bool, "allclose")
    return emit("allclose", Input=input, Other=other, rtol=rtol, atol=atol, equal_nan=equal_nan, name=name)
