"""Arithmetic on tensors: pairs of elements, sums of several, scaling, clipping and casting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework import Value, check_dtype, check_type, check_variable_and_dtype, emit, mode
from fluid_on_torch.framework.checks import FLOATS, NUMBERS, require
from fluid_on_torch.framework.tensor.fluid_functions import increment, scale
from fluid_on_torch.framework.tensor.operands import emit_activated, frozen
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.ops.schema.dialects import in_dialect

__all__ = [
    "addcmul", "cast", "clamp", "clip", "clip_by_norm", "elementwise_add", "elementwise_div", "elementwise_floordiv",
    "elementwise_max", "elementwise_min", "elementwise_mod", "elementwise_mul", "elementwise_pow", "elementwise_sub",
    "increment", "scale", "sum", "sums",
]  # fmt: skip

_LARGEST = 3.4028234663852886e38


def _elementwise(op_type: str, formula: str) -> Callable[..., Value]:
    def layer(x: Value, y: Value, axis: int = -1, act: str | None = None, name: str | None = None) -> Value:
        if not mode.eager:
            require(x is not None and y is not None, f"{op_type}: x and y must be Variables, got None")
            check_variable_and_dtype(x, "x", NUMBERS, op_type)
            check_variable_and_dtype(y, "y", NUMBERS, op_type)
        return emit_activated(op_type, act, name, X=x, Y=y, axis=axis, **in_dialect(op_type))

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"{formula}. The operand of lower rank starts at `axis` of the other; -1 lines up their ends."
    return layer


elementwise_add = _elementwise("elementwise_add", "x + y")
elementwise_sub = _elementwise("elementwise_sub", "x - y")
elementwise_mul = _elementwise("elementwise_mul", "x · y")
elementwise_div = _elementwise("elementwise_div", "x / y, rounded towards zero for integers")
elementwise_max = _elementwise("elementwise_max", "The greater of x and y")
elementwise_min = _elementwise("elementwise_min", "The lesser of x and y")
elementwise_pow = _elementwise("elementwise_pow", "x to the power y")
elementwise_mod = _elementwise("elementwise_mod", "The remainder of x / y")
elementwise_floordiv = _elementwise("elementwise_floordiv", "x / y, rounded towards zero (down in the 2.6 dialect)")


def addcmul(
    input: Value, tensor1: Value, tensor2: Value, value: float = 1.0, out: Value | None = None, name: str | None = None
) -> Value:
    """input + value · tensor1 · tensor2, with broadcasting.

    Args:
        out: An existing variable to write the result to.
    """
    for argument, operand in (("input", input), ("tensor1", tensor1), ("tensor2", tensor2)):
        check_variable_and_dtype(operand, argument, NUMBERS, "addcmul")
    if not mode.eager:
        floating = var_type(input.dtype).name.startswith(("FP", "BF"))
        check_type(value, "value", float if floating else int, "addcmul")
    result = elementwise_add(input, elementwise_mul(tensor1, tensor2) * value)
    return result if out is None else emit("assign", X=result, into={"Out": out})


def _add_all(layer: str, argument: str, operands: Any, out: Value | None) -> Value:
    check_type(operands, argument, (Value, tuple, list), layer)
    operands = list(operands) if isinstance(operands, (list, tuple)) else [operands]
    for operand in operands if out is None else [*operands, out]:
        check_variable_and_dtype(operand, argument, NUMBERS, layer)
    if out is None and len({operand.dtype for operand in operands}) > 1:
        raise ValueError(f"{layer}: the inputs must have one dtype, got {[operand.dtype for operand in operands]}")
    return emit("sum", X=operands, into={"Out": out})


def sum(x: Value | Sequence[Value]) -> Value:
    """The sum of several tensors of one shape."""
    return _add_all("sum", "x", x, None)


def sums(input: Value | Sequence[Value], out: Value | None = None) -> Value:
    """The sum of several tensors of one shape, written to `out` if it is given."""
    return _add_all("sums", "input", input, out)


def cast(x: Value, dtype: DTypeLike) -> Value:
    """`x` with another element type.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.cast(paddle.to_tensor([1.7, -1.7]), "int32").tolist()
        [1, -1]
    """
    check_variable_and_dtype(x, "x", (*NUMBERS, "bool", "uint8"), "cast")
    check_dtype(dtype, "dtype", (*NUMBERS, "bool", "int8", "uint8"), "cast")
    return emit("cast", X=x, in_dtype=int(x.dtype), out_dtype=int(var_type(dtype)))


def emit_named(op_type: str, x: Value, name: str | None, **attrs: Any) -> Value:
    """For the layers whose `name` is the result's whole name, not its prefix."""
    if name is None or mode.eager:
        return emit(op_type, X=x, **attrs)
    out = LayerHelper(op_type, name=name).create_variable(name=name, type=x.type, dtype=x.dtype)
    return emit(op_type, X=x, name=name, into={"Out": out}, **attrs)


def clip(x: Value, min: float, max: float, name: str | None = None) -> Value:
    """`x` limited to [min, max].

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.clip(paddle.to_tensor([-3.0, 0.5, 3.0]), -1.0, 1.0).tolist()
        [-1.0, 0.5, 1.0]
    """
    check_variable_and_dtype(x, "x", FLOATS, "clip")
    return emit_named("clip", x, name, min=min, max=max)


def clip_by_norm(x: Value, max_norm: float, name: str | None = None) -> Value:
    """`x`, scaled down if its L2 norm exceeds `max_norm`."""
    check_variable_and_dtype(x, "x", ["float32"], "clip_by_norm")
    check_type(max_norm, "max_norm", float, "clip_by_norm")
    return emit_named("clip_by_norm", x, name, max_norm=max_norm)


def clamp(
    input: Value,
    min: float | Value | None = None,
    max: float | Value | None = None,
    output: Value | None = None,
    name: str | None = None,
) -> Value:
    """`input` limited to [min, max]. Each bound is a number or a tensor of one element, and one may be left out.

    Args:
        output: An existing variable to write the result to.
    """
    require(min is not None or max is not None, "clamp: give min, max or both")
    check_variable_and_dtype(input, "input", FLOATS, "clamp")
    bounds: dict[str, Any] = {"min": -_LARGEST, "max": _LARGEST}
    for side, bound in (("min", min), ("max", max)):
        if bound is not None:
            check_type(bound, side, (float, int, Value), "clamp")
            bounds |= {side.title(): frozen(bound)} if isinstance(bound, Value) else {side: bound}
    return emit("clip", X=input, layer="clamp", name=name, into={"Out": output}, **bounds)
