"""Turning layers' arguments into slots and attributes, where either numbers or tensors may be given."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import DTypeLike, VarType, dtype_name, var_type
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.checks import INTEGERS, NUMBERS, check_dtype, check_type
from fluid_on_torch.framework.defaults import default_main_program
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.value import Value

INTEGER = (int, np.integer)
WIDE = ("float32", "float64", *INTEGERS)
"""The dtypes of 32 and 64 bits."""


def check_tensor(value: Any, name: str, dtypes: Collection[str], layer: str) -> None:
    """`check_variable_and_dtype` for layers that only move elements, whose limits on dtypes Paddle 2 lifted."""
    if not mode.eager:
        check_type(value, name, Value, layer)
        if dialect.current().strict_arguments:
            check_dtype(value.dtype, name, dtypes, layer)


def prefix_for(layer: str, name: str | None = None) -> str | None:
    """The `name` for a layer that emits more than once. Eager tensors need none."""
    return name if name or mode.eager else unique_name.generate(layer)


def called(name: str | None, dtype: DTypeLike) -> Value | None:
    """The output for those layers whose `name` is the variable's own, and not a prefix."""
    return default_main_program().current_block().create_var(name=name, dtype=dtype) if name else None


def zero_dim() -> bool | None:
    """The attribute that makes an op's scalar result have no axes, in the dialect that has such tensors."""
    return dialect.current().zero_dim_scalars or None


def constant_attributes(value: Any, dtype: DTypeLike) -> dict[str, Any]:
    """A number as the attributes of a filling op. The text keeps the digits that the 32-bit `value` loses."""
    if isinstance(value, np.ndarray):
        value = value.item()
    exact = int(value) if dtype_name(dtype) in INTEGERS else float(value)
    return {"value": float(value), "str_value": str(exact)}


def int32_constant(value: int, name: str | None = None) -> Value:
    """A tensor of shape [1] that holds `value`."""
    attrs, own_name = (
        constant_attributes(value, "int32"),
        prefix_for("fill_constant"),
    )  # Paddle uses the name up anyway.
    name = name or own_name
    return emit("fill_constant", name=name, stop_gradient=True, shape=[1], dtype=VarType.INT32, force_cpu=True, **attrs)


def frozen(value: Value) -> Value:
    """`value`, which stops its gradient from now on."""
    value.stop_gradient = True
    return value


def integer_operands(
    values: Any,
    attribute: str,
    whole: str,
    items: str,
    name: str | None = None,
    unknown: int = -1,
    prepare: Callable[[Value], Value] = frozen,
) -> dict[str, Any]:
    """The arguments of `emit` for integers given as one tensor, or as a list of numbers and tensors.

    One tensor goes to the slot `whole`. A list goes to `attribute`, with `unknown` for each tensor in it; if it has
    any, it goes to the slot `items` too, its numbers as constants named after `name`. Eager tensors are simply read.
    """
    if isinstance(values, Value):
        return {attribute: values.numpy().ravel().tolist()} if mode.eager else {whole: prepare(values)}
    if mode.eager:
        return {attribute: [int(item.numpy().item() if isinstance(item, Value) else item) for item in values]}
    operands: dict[str, Any] = {attribute: [unknown if isinstance(item, Value) else item for item in values]}
    if any(isinstance(item, Value) for item in values):
        operands[items] = [prepare(item) if isinstance(item, Value) else int32_constant(item, name) for item in values]
    return operands


def integer_operand(value: Any, attribute: str, slot: str) -> dict[str, Any]:
    """The argument of `emit` for one integer, given as a number or as a tensor."""
    if not isinstance(value, Value):
        return {attribute: value}
    return {attribute: int(value.numpy().item())} if mode.eager else {slot: frozen(value)}


def shape_operands(shape: Any, layer: str) -> dict[str, Any]:
    """`integer_operands` for the ops that make a tensor of a given shape, which Paddle wants in int32."""

    def as_int32(sizes: Value) -> Value:
        check_dtype(frozen(sizes).dtype, "shape", INTEGERS, layer)
        if var_type(sizes.dtype) == VarType.INT32:
            return sizes
        return emit("cast", X=sizes, in_dtype=VarType.INT64, out_dtype=VarType.INT32)

    return integer_operands(shape, "shape", "ShapeTensor", "ShapeTensorList", prepare=as_int32)


def unless_ignored(layer: str, name: str, given: Any, used: Any) -> Any:
    """The value for an argument that Paddle's layer takes and never passes on, so that its op has `used`."""
    return (
        used
        if given != used and departures.meet("ignored_argument", f"{layer}: {name}={given!r} has no effect")
        else given
    )


def activate(x: Any, act: str | None, name: str | None = None) -> Any:
    """`x` through the op of type `act`, or `x` itself for None."""
    if act is not None and not isinstance(act, str):
        raise TypeError(f"act must be the name of an activation, got {act!r}")
    return x if act is None else emit(act, X=x, name=name)


def emit_activated(op_type: str, act: str | None, name: str | None, **arguments: Any) -> Value:
    if act is None:
        return emit(op_type, name=name, **arguments)
    name = name or unique_name.generate(op_type)
    return activate(emit(op_type, name=name, **arguments), act, name)


FILLABLE = ("bool", *NUMBERS)
