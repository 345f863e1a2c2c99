"""Python numbers whose values are known only when the Program runs: sizes, counters, flags and casts."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DIFFERENTIABLE, VarType
from fluid_on_torch.dygraph.jit.converters.conversion import is_symbolic
from fluid_on_torch.framework import Value, Variable, emit
from fluid_on_torch.framework.ir.variable import TracedVariable

PYTHON_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
_WIDTHS = (VarType.BOOL, VarType.INT32, VarType.INT64, VarType.FP32, VarType.FP64)


def scalar_shape() -> tuple[int, ...]:
    return () if dialect.current().zero_dim_scalars else (1,)


def is_single(value: Value) -> bool:
    return all(size == 1 for size in value.shape)


def dtype_of(value: Any) -> VarType:
    if isinstance(value, Value):
        return value.dtype
    if isinstance(value, (bool, np.bool_)):
        return VarType.BOOL
    return VarType.INT64 if isinstance(value, (int, np.integer)) else VarType.FP32


def wider(*dtypes: VarType) -> VarType:
    """The type in which Python would combine numbers of these types."""
    usual = (x if x in _WIDTHS else VarType.FP32 if x in DIFFERENTIABLE else VarType.INT32 for x in dtypes)
    return max(usual, key=_WIDTHS.index)


def as_tensor(value: Any, dtype: VarType, shape: tuple[int, ...] | None = None) -> Any:
    """A number or a tensor, as a plain variable of this type."""
    if isinstance(value, Value):
        value = TracedVariable.of(value) if isinstance(value, Number) else value
        return value if value.dtype == dtype else emit("cast", X=value, in_dtype=value.dtype, out_dtype=dtype)
    text = repr(float(value)) if dtype in DIFFERENTIABLE else str(int(value))
    sizes = list(scalar_shape() if shape is None else shape)
    return emit("fill_constant", shape=sizes, dtype=dtype, value=float(value), str_value=text, stop_gradient=True)


def as_number(value: Any, dtype: VarType | None = None) -> Number:
    """A number or a tensor as a Number, which has no gradient."""
    tensor = as_tensor(value, dtype_of(value) if dtype is None else dtype)
    if not isinstance(tensor, Variable) or (tensor.dtype in DIFFERENTIABLE and not tensor.stop_gradient):
        tensor = emit("assign", X=tensor, stop_gradient=True)
    return Number.of(tensor)


def as_scalar(value: Value, dtype: VarType) -> Number:
    """`int(value)` and the like. As in Paddle, a tensor of several elements is cast whole."""
    if is_single(value) and len(value.shape) > 1:
        value = emit("reshape2", X=value, shape=[1])
    return as_number(value, dtype)


def _op(op_type: str) -> Callable[[Value, Value], Any]:
    return lambda x, y: emit(op_type, X=x, Y=y)


def _modulo(x: Value, y: Value) -> Any:
    """With the divisor's sign, whichever way the release's op rounds."""
    remainder = emit("elementwise_mod", X=x, Y=y)
    return emit("elementwise_mod", X=emit("elementwise_add", X=remainder, Y=y), Y=y)


def _floor_divide(x: Value, y: Value) -> Any:
    if x.dtype in DIFFERENTIABLE:
        return emit("floor", X=emit("elementwise_div", X=x, Y=y))
    return emit("elementwise_floordiv", X=emit("elementwise_sub", X=x, Y=_modulo(x, y)), Y=y)


def _operator(name: str, compute: Callable[[Value, Value], Any], reverse: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, Value) and not isinstance(other, Number):
            # As beside a Python number, the tensor's type wins, unless that would drop a fraction.
            drops = other.dtype not in DIFFERENTIABLE and self.dtype in DIFFERENTIABLE
            pair = [as_tensor(x, self.dtype if drops else other.dtype) for x in (self, other)]
            return getattr(operator, name)(*(reversed(pair) if reverse else pair))
        if not isinstance(other, (Number, *PYTHON_NUMBERS)):
            return NotImplemented
        is_small = isinstance(other, (int, np.integer)) and abs(int(other)) < 2**20
        fractional = name == "truediv" or (name == "pow" and not reverse and isinstance(other, int) and other < 0)
        least = VarType.FP32 if fractional else VarType.INT32
        pair = [as_tensor(x, wider(least, self.dtype, least if is_small else dtype_of(other))) for x in (self, other)]
        return Number.of(compute(*(reversed(pair) if reverse else pair)))

    return method


def _arithmetic(name: str, compute: Callable[[Value, Value], Any]) -> tuple[Any, Any]:
    return _operator(name, compute), _operator(name, compute, reverse=True)


class Number(TracedVariable):
    """A variable that stands for a Python number or a NumPy array, and so has Python's arithmetic.

    A tensor's would be wrong for it: in `i * x`, Paddle casts `x` to the integer type of `i`.
    """

    __add__, __radd__ = _arithmetic("add", _op("elementwise_add"))
    __sub__, __rsub__ = _arithmetic("sub", _op("elementwise_sub"))
    __mul__, __rmul__ = _arithmetic("mul", _op("elementwise_mul"))
    __truediv__, __rtruediv__ = _arithmetic("truediv", _op("elementwise_div"))
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", _floor_divide)
    __mod__, __rmod__ = _arithmetic("mod", _modulo)
    __pow__, __rpow__ = _arithmetic("pow", _op("elementwise_pow"))
    __lt__, __le__ = _operator("lt", _op("less_than")), _operator("le", _op("less_equal"))
    __gt__, __ge__ = _operator("gt", _op("greater_than")), _operator("ge", _op("greater_equal"))
    __eq__, __ne__ = _operator("eq", _op("equal")), _operator("ne", _op("not_equal"))  # type: ignore[assignment]
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        @classmethod
        def of(cls, variable: Variable) -> Number: ...

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return extreme("elementwise_max", [self, -self])

    def __floor__(self) -> Number:
        return as_number(emit("floor", X=self), VarType.INT32) if self.dtype in DIFFERENTIABLE else self

    def __ceil__(self) -> Number:
        return as_number(emit("ceil", X=self), VarType.INT32) if self.dtype in DIFFERENTIABLE else self

    def __getitem__(self, index: Any) -> Number:
        return Number.of(super().__getitem__(index))


def extreme(op_type: str, numbers: list[Any]) -> Number:
    """The greatest or the least of some numbers."""
    dtype = wider(VarType.INT32, *(dtype_of(x) for x in numbers if not isinstance(x, int)))
    return Number.of(functools.reduce(_op(op_type), (as_tensor(number, dtype) for number in numbers)))


def truth(value: Any) -> Any:
    """`bool(value)`, as a Number if it is a tensor's. As in dygraph mode, a negative tensor is false."""
    if not is_symbolic(value):
        return bool(value)
    if value.dtype == VarType.BOOL:
        return as_number(value)
    return value != 0 if isinstance(value, Number) else as_number(value) > 0


def logical(op_type: str, *operands: Any) -> Number:
    return Number.of(emit(op_type, **{slot: as_tensor(x, VarType.BOOL) for slot, x in zip("XY", operands)}))


def size_of(tensor: Value, axis: int) -> Number:
    """The size that an axis has when the Program runs."""
    return Number.of(emit("shape", Input=tensor, stop_gradient=True)[axis])


class Shape(list):  # type: ignore[type-arg]
    """The sizes of a variable, with a Number for each that is unknown."""

    def __getitem__(self, index: Any) -> Any:
        return Shape(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, (list, tuple)) or len(other) != len(self):
            return False
        matches = [mine == theirs for mine, theirs in zip(self, other)]
        unknown = [match for match in matches if is_symbolic(match)]
        if not all(match for match in matches if not is_symbolic(match)):
            return False
        return functools.reduce(functools.partial(logical, "logical_and"), unknown) if unknown else True

    def __ne__(self, other: Any) -> Any:
        equal = self == other
        return logical("logical_not", equal) if is_symbolic(equal) else not equal


def size(value: Any) -> Any:
    """`value.size`, which is a method of a variable, and the number of elements of an eager tensor."""
    return math.prod(shape(value)) if isinstance(value, Variable) and is_symbolic(value) else value.size


def shape(value: Any) -> Any:
    """`value.shape`. A variable's is a list, as an eager tensor's is."""
    if not isinstance(value, Variable) or not is_symbolic(value):
        return value.shape
    if -1 not in value.shape or value.type == VarType.LOD_TENSOR_ARRAY:
        return list(value.shape)
    sizes = emit("shape", Input=value, stop_gradient=True)
    return Shape(Number.of(sizes[axis]) if size < 0 else size for axis, size in enumerate(value.shape))
