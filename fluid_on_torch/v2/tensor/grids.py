"""Evenly spaced values and positions, and questions about shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, VarType, dtype_name
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.v2_operands import converted
from fluid_on_torch.v2.settings import dtype_or_default
from fluid_on_torch.v2.tensor.creation import linspace, to_tensor

__all__ = ["check_shape", "logspace", "tolist", "tril_indices", "triu_indices"]


def logspace(
    start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: DTypeLike = None, name: str | None = None
) -> Value:
    """`base` to `num` evenly spaced powers from `start` to `stop`."""
    ends = [converted(end, "float64") if isinstance(end, Value) else end for end in (start, stop, base)]
    return converted(ends[2] ** linspace(ends[0], ends[1], num, "float64", name), dtype_or_default(dtype))


def tril_indices(row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64") -> Value:
    """The rows and the columns [2, count] of a matrix's elements on and below a diagonal."""
    return to_tensor(np.array(np.tril_indices(row, offset, col), dtype_name(dtype)))


def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64") -> Value:
    """The same on and above a diagonal."""
    return to_tensor(np.array(np.triu_indices(row, offset, col), dtype_name(dtype)))


def tolist(x: Value) -> Any:
    """An eager tensor's values as nested lists."""
    return x.tolist()


def check_shape(shape: Any) -> None:
    """Raise unless `shape` is an integer tensor, or a list of tensors and integers that aren't negative."""
    if isinstance(shape, Value):
        if shape.dtype not in (VarType.INT32, VarType.INT64):
            raise TypeError(f"a shape must be int32 or int64, got {shape.dtype}")
        return
    for size in shape:
        if not isinstance(size, (Value, int, np.integer)):
            raise TypeError(f"a shape's sizes must be integers, got {size!r}")
        if not isinstance(size, Value) and size < 0:
            raise ValueError(f"a shape's sizes can't be negative, got {size}")
