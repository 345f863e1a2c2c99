"""Layers that make a tensor from numbers, from an array or from another tensor's shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework import Value, check_dtype, check_type, check_variable_and_dtype, emit, in_dygraph_mode
from fluid_on_torch.framework.checks import FLOATS, NUMBERS
from fluid_on_torch.framework.ir.labels import device_guard
from fluid_on_torch.framework.tensor.fluid_functions import assign, fill_constant, rank, shape, zeros
from fluid_on_torch.framework.tensor.operands import (
    FILLABLE,
    WIDE,
    check_tensor,
    constant_attributes,
    frozen,
    prefix_for,
    zero_dim,
)

__all__ = [
    "arange",
    "assign",
    "diag",
    "diag_embed",
    "eye",
    "fill_constant",
    "fill_constant_batch_size_like",
    "full",
    "full_like",
    "is_empty",
    "linspace",
    "ones",
    "ones_like",
    "range",
    "rank",
    "shape",
    "size",
    "zeros",
    "zeros_like",
]


def fill_constant_batch_size_like(
    input: Value,
    shape: Sequence[int],
    dtype: DTypeLike,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Value:
    """A tensor of one value, whose size on the axis `output_dim_idx` is that of `input` on `input_dim_idx`.

    Args:
        force_cpu: Asks for the value to stay on the host.
    """
    return emit(
        "fill_constant_batch_size_like",
        stop_gradient=True,
        Input=input,
        shape=shape,
        dtype=var_type(dtype),
        input_dim_idx=input_dim_idx,
        output_dim_idx=output_dim_idx,
        force_cpu=force_cpu,
        **constant_attributes(value, dtype),
    )


def ones(shape: Any, dtype: DTypeLike, force_cpu: bool = False) -> Value:
    """A tensor of ones.

    Args:
        force_cpu: Asks for the value to stay on the host.
    """
    return fill_constant(shape, dtype, 1.0, force_cpu)


def full(
    shape: Any,
    fill_value: float | Value,
    out: Value | None = None,
    dtype: DTypeLike = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Value:
    """`fill_constant`, in float32 by default.

    Args:
        out: An existing variable to write the result to.
        device: A label for the op, "cpu" or "gpu". It runs on its Executor's place.
        stop_gradient: Whether no gradient flows into the result.
    """
    with device_guard(device):
        out = fill_constant(
            shape, "float32" if dtype is None else dtype, fill_value, out=out, name=prefix_for("full", name)
        )
    out.stop_gradient = stop_gradient
    return out


def full_like(
    input: Value,
    fill_value: float,
    out: Value | None = None,
    dtype: DTypeLike = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Value:
    """A tensor of one value, shaped as `input` and by default of its dtype.

    Args:
        out: An existing variable to write the result to.
        device: A label for the op, "cpu" or "gpu". It runs on its Executor's place.
        stop_gradient: Whether no gradient flows into the result.
    """
    dtype = input.dtype if dtype is None else dtype
    check_dtype(dtype, "dtype", FILLABLE, "full_like")
    with device_guard(device):
        attrs: dict[str, Any] = {"value": fill_value, "dtype": var_type(dtype)}
        result = emit("fill_any_like", layer="full_like", name=name, into={"Out": out}, X=input, **attrs)
    result.stop_gradient = stop_gradient
    return result


def _check_like(x: Value, out: Value | None, layer: str) -> None:
    check_tensor(x, "x", ("bool", *WIDE), layer)
    if out is not None:
        check_tensor(out, "out", ("bool", *WIDE), layer)


def zeros_like(x: Value, out: Value | None = None) -> Value:
    """Zeros with the shape and dtype of `x`.

    Args:
        out: An existing variable to write the result to.
    """
    _check_like(x, out, "zeros_like")
    return frozen(emit("fill_zeros_like", layer="zeros_like", into={"Out": out}, X=x))


def ones_like(x: Value, out: Value | None = None) -> Value:
    """Ones with the shape and dtype of `x`.

    Args:
        out: An existing variable to write the result to.
    """
    _check_like(x, out, "ones_like")
    return emit("fill_any_like", layer="ones_like", into={"Out": out}, X=x, value=1.0)


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: list[int] | None = None,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Value:
    """Identity matrices, of the shape [*batch_shape, num_rows, num_columns]."""
    num_columns = num_rows if num_columns is None else num_columns
    if not all(isinstance(count, (int, np.integer)) and count >= 0 for count in (num_rows, num_columns)):
        raise TypeError(f"eye: num_rows and num_columns must be integers from 0, got {num_rows!r} and {num_columns!r}")
    if batch_shape is not None and not (isinstance(batch_shape, list) and min(batch_shape, default=1) > 0):
        raise TypeError(f"eye: batch_shape must be a list of positive integers, got {batch_shape!r}")
    out = emit("eye", name=name, stop_gradient=True, num_rows=num_rows, num_columns=num_columns, dtype=var_type(dtype))
    for copies in reversed(batch_shape or []):
        out = emit("stack", X=[out] * copies, axis=0)
    return out


def diag(diagonal: Value | np.ndarray) -> Value:
    """The [n, n] matrix that has `diagonal` [n] on its diagonal."""
    check_type(diagonal, "diagonal", (Value, np.ndarray), "diag")
    check_dtype(diagonal.dtype, "diagonal", WIDE, "diag")
    return emit("diag", stop_gradient=True, Diagonal=diagonal if isinstance(diagonal, Value) else assign(diagonal))


def diag_embed(input: Value | np.ndarray, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    """Lay the last axis of `input` along a diagonal of the new axes `dim1` and `dim2`."""
    input = input if isinstance(input, Value) else assign(input)
    check_tensor(input, "input", NUMBERS, "diag_embed")
    return emit("diag_embed", stop_gradient=True, Input=input, offset=offset, dim1=dim1, dim2=dim2)


def _one_number(value: float | Value, name: str, dtype: DTypeLike, layer: str) -> Value:
    check_type(value, name, (Value, int, float, np.number), layer)
    if not isinstance(value, Value):
        return fill_constant([1], dtype, value, force_cpu=in_dygraph_mode())  # A Program's are on the host anyway.
    if value.dtype == var_type(dtype):
        return value
    return emit("cast", X=value, in_dtype=value.dtype, out_dtype=var_type(dtype))


def range(
    start: float | Value, end: float | Value, step: float | Value, dtype: DTypeLike, name: str | None = None
) -> Value:
    """The vector start, start + step, ... up to `end`, which is left out."""
    check_dtype(dtype, "dtype", WIDE, "range")
    bounds = {"Start": start, "End": end, "Step": step}
    slots: dict[str, Any] = {slot: _one_number(value, slot.lower(), dtype, "range") for slot, value in bounds.items()}
    return emit("range", name=name, stop_gradient=True, **slots)


def arange(
    start: float | Value, end: float | Value, step: float | Value = 1, dtype: DTypeLike = None, name: str | None = None
) -> Value:
    """`range`, in float32 by default."""
    return range(start, end, step, "float32" if dtype is None else dtype, name)


def linspace(
    start: float | Value, stop: float | Value, num: int | Value, dtype: DTypeLike, name: str | None = None
) -> Value:
    """`num` evenly spaced values from `start` to `stop`, both included."""
    slots: dict[str, Any] = {}
    for slot, value in {"Start": start, "Stop": stop, "Num": num}.items():
        if isinstance(value, Value):
            check_tensor(value, slot.lower(), ["int32"] if slot == "Num" else FLOATS, "linspace")
            slots[slot] = value
        else:
            slots[slot] = _one_number(value, slot.lower(), "int32" if slot == "Num" else dtype, "linspace")
    converts = dialect.current().linspace_converts and dtype is not None
    return emit("linspace", name=name, dtype=var_type(dtype) if converts else None, **slots)


def size(input: Value) -> Value:
    """The number of elements of `input`, as an int64 tensor."""
    check_type(input, "input", Value, "size")
    return emit("size", Input=input, zero_dim=zero_dim())


def is_empty(x: Value, cond: Value | None = None) -> Value:
    """Whether `x` has no elements, in `cond` or in a new variable."""
    check_tensor(x, "x", WIDE, "is_empty")
    if cond is not None:
        check_variable_and_dtype(cond, "cond", ["bool"], "is_empty")
    return emit("is_empty", stop_gradient=True, into={"Out": cond}, X=x)
