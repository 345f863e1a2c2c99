"""What is known of a tensor that may come from either branch, or from any turn of a loop."""

from __future__ import annotations

import dataclasses
from typing import Any

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, VarType, dtype_name
from fluid_on_torch.dygraph.jit.converters import numbers
from fluid_on_torch.dygraph.jit.converters.numbers import Number
from fluid_on_torch.framework import Value, default_main_program, unique_name
from fluid_on_torch.framework.ir.variable import TracedVariable


class Mismatch(Exception):
    """Two values can't share one variable."""

    def __init__(self, first: Any, second: Any) -> None:
        super().__init__(f"{_describe(first)} on one path and {_describe(second)} on another")


def _describe(value: Any) -> str:
    if isinstance(value, (Value, TensorKind)):
        return f"a tensor of {dtype_name(value.dtype)}"
    if isinstance(value, (list, tuple, dict)):
        return f"a {type(value).__name__} of {len(value)}"
    return f"{value!r:.40}"


@dataclasses.dataclass(frozen=True)
class TensorKind:
    dtype: VarType
    shape: tuple[int, ...]
    is_number: bool = False
    lod_level: int = 0

    def describe(self, variable: Any) -> Any:
        """Declare a variable to be of this kind, whatever was last written to it, and return it as such."""
        variable.shape, variable.dtype, variable.lod_level = self.shape, self.dtype, self.lod_level
        return (Number if self.is_number else TracedVariable).of(variable)

    def declare(self, hint: str) -> Any:
        """A new variable. It only passes a value on, and so its gradient, under `no_grad` too."""
        variable = default_main_program().current_block().create_var(name=f"{unique_name.generate(hint)}.tmp_0")
        variable.stop_gradient = False
        return self.describe(variable)

    def tensor(self, value: Any) -> Any:
        """A number or a tensor, ready to be written to a variable of this kind."""
        return numbers.as_tensor(value, self.dtype, tuple(1 if size < 0 else size for size in self.shape))


def kind_of(value: Any) -> TensorKind | None:
    if isinstance(value, Value):
        return TensorKind(value.dtype, tuple(value.shape), isinstance(value, Number), value.lod_level)
    if isinstance(value, numbers.PYTHON_NUMBERS):
        return TensorKind(numbers.dtype_of(value), numbers.scalar_shape(), is_number=True)
    return value if isinstance(value, TensorKind) else None


def common_kind(first: Any, second: Any) -> TensorKind:
    """The kind that covers two tensors, numbers or kinds."""
    one, other = kind_of(first), kind_of(second)
    if one is None or other is None:
        raise Mismatch(first, second)
    if one.is_number != other.is_number:
        number, tensor = (one, other) if one.is_number else (other, one)
        if number.dtype in DIFFERENTIABLE and tensor.dtype not in DIFFERENTIABLE:
            raise Mismatch(first, second)
        dtype = tensor.dtype
        if (number is one and not isinstance(first, Value)) or (number is other and not isinstance(second, Value)):
            return tensor  # A Python number is filled to the tensor's shape.
    elif one.is_number:
        dtype = numbers.wider(one.dtype, other.dtype)
    elif (dtype := one.dtype) != other.dtype:
        raise Mismatch(first, second)
    if len(one.shape) == len(other.shape):
        shape = tuple(size if size == rival else -1 for size, rival in zip(one.shape, other.shape))
    else:
        short, long = sorted((one.shape, other.shape), key=len)
        shape = tuple(size if size == 1 and set(short) <= {1} else -1 for size in long)
    return TensorKind(dtype, shape, one.is_number and other.is_number, max(one.lod_level, other.lod_level))
