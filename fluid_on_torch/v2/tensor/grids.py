"""Evenly spaced values and positions, and questions about shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, dtype_name
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import INTEGERS, check_dtype, check_type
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


def check_shape(
    shape: Any,
    op_name: str = "check_shape",
    expected_shape_type: Any = (list, tuple, Value),
    expected_element_type: Any = (int, np.integer, Value),
    expected_tensor_dtype: Any = INTEGERS,
) -> None:
    """In static mode, raise TypeError unless `shape` is an integer tensor, or a list of those and of integers."""
    check_type(shape, "shape", expected_shape_type, op_name)
    for size in [shape] if isinstance(shape, Value) else shape:
        if size is not shape and expected_element_type is not None:
            check_type(size, "each size", expected_element_type, op_name)
        if isinstance(size, Value) and expected_tensor_dtype is not None:
            check_dtype(size.dtype, "shape", expected_tensor_dtype, op_name)
