"""What layers take and return: a Variable of a Program, or an eager tensor. Both get their Python operators here."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import DIFFERENTIABLE, FROM_TORCH, TORCH, DTypeLike, VarType, var_type
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.ops.schema.dialects import in_dialect

Method = Callable[[Any, Any], Any]
_EXACT_IN_FLOAT32 = 2**24
_EXACT = ("elementwise_mul", "elementwise_div")
"""The operators that `exact_scalars` is about. A sum and a power round their number in every release."""


def _apply(owner: Value, op_type: str, inputs: dict[str, Any], **attrs: Any) -> Any:
    """Run an op, or append it to the owner's Program, where operators name their results `tmp_<n>`."""
    if mode.eager:
        return emit(op_type, **inputs, **attrs)
    block = owner.block.program.current_block()
    out = block.create_var(name=unique_name.generate("tmp"), dtype=owner.dtype)
    block.append_op(type=op_type, inputs=inputs, outputs={"Out": out}, attrs=attrs)
    return out


def _constant(owner: Value, number: Any, whole_shape: bool, exact: bool = False) -> Any:
    """A number as an operand of the owner's dtype. A Program's left operand has the owner's shape too."""
    shape = list(owner.shape) if whole_shape and not mode.eager else [1][: len(owner.shape)]
    attrs: dict[str, Any] = {"value": float(number), "dtype": int(owner.dtype)}
    if -1 in shape:
        batch = shape.index(-1)
        attrs |= {"input_dim_idx": batch, "output_dim_idx": batch}
        shape = [1 if size < 0 and axis != batch else size for axis, size in enumerate(shape)]
        out = _apply(owner, "fill_constant_batch_size_like", {"Input": owner}, shape=shape, **attrs)
    else:
        if owner.dtype not in DIFFERENTIABLE and abs(number) > _EXACT_IN_FLOAT32:
            attrs["str_value"] = str(int(number))
        elif exact:
            attrs["str_value"] = repr(float(number))
        out = _apply(owner, "fill_constant", {}, shape=shape, **attrs)
    out.stop_gradient = True
    return out


def _complex_constant(owner: Value, number: complex) -> Any:
    dtype = VarType.FP64 if owner.dtype in (VarType.FP64, VarType.COMPLEX128) else VarType.FP32
    attrs = {"shape": [1][: len(owner.shape)], "dtype": int(dtype)}
    real, imag = (_apply(owner, "fill_constant", {}, str_value=repr(x), **attrs) for x in (number.real, number.imag))
    return _apply(owner, "complex", {"X": real, "Y": imag})


def _as_float32(number: int) -> int:
    """Paddle hands this number to its `scale` op, which keeps 24 bits of it."""
    rounded = int(np.float32(number))
    return (
        rounded if rounded != number and departures.meet("integer_scalar_rounded", f"{number} is rounded") else number
    )


def _common_dtype(left: VarType, right: VarType) -> VarType:
    """The left operand's type wins, until Paddle 2.6 lets a wider float do so. A complex type always wins."""
    is_complex = TORCH[left].is_complex or TORCH[right].is_complex
    if is_complex or (dialect.current().promotes_floats and left in DIFFERENTIABLE and right in DIFFERENTIABLE):
        return FROM_TORCH[torch.promote_types(TORCH[left], TORCH[right])]
    return left


def _binary(
    op_type: str, affine: Callable[[float], tuple[float, float]] | None = None, reverse: bool = False
) -> Method:
    """An operator. With a Python number it is one `scale` op, if `affine` gives the scale and the bias for it."""
    divides = op_type == "elementwise_div"

    def method(self: Any, other: Any) -> Any:
        dtype = self.dtype
        whole, rules = dtype not in DIFFERENTIABLE, dialect.current()
        if whole and rules.integers_divide_to_float and (isinstance(other, float) or divides):
            self, dtype, whole = self.astype(VarType.FP32), VarType.FP32, False
        if whole and type(other) is int and op_type in rules.rounds_integer_scalars and mode.eager:
            other = _as_float32(other)
        elif whole and type(other) is int and affine and not divides and int(np.float32(other)) != other:
            departures.meet("integer_scalar_exact", str(other))
        if isinstance(other, (complex, np.complexfloating)):
            other = _complex_constant(self, complex(other))
        if isinstance(other, Value):
            if other.dtype != dtype:
                dtype = _common_dtype(dtype, other.dtype)
                self, other = (x if x.dtype == dtype else x.astype(dtype) for x in (self, other))
        elif (
            op_type in _EXACT
            and dtype == VarType.FP64
            and rules.exact_scalars
            and mode.eager
            and isinstance(other, (int, float))
        ):
            other = _constant(self, other, reverse, exact=True)
        elif affine and isinstance(other, (int, float)) and not (whole and (divides or abs(other) > _EXACT_IN_FLOAT32)):
            if whole and other != int(other):
                raise AssertionError(f"{op_type}: an integer tensor can't be combined with {other}: cast it to a float")
            scale, bias = affine(float(other))
            return _apply(self, "scale", {"X": self}, scale=scale, bias=bias)
        elif isinstance(other, np.ndarray) and other.size != 1:
            if not mode.eager:
                raise TypeError(f"{op_type}: an array can't be an operand in a Program: pass it to layers.assign first")
            other = self._from_array(other).astype(dtype)
        elif isinstance(other, (numbers.Real, np.bool_, np.ndarray)):
            other = _constant(self, np.asarray(other).item(), reverse)
        elif (
            isinstance(other, str) and not mode.eager and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", other)
        ):
            other = _constant(self, float(other), reverse)  # YAML reads 1e-3 as text, which Paddle takes too.
        else:
            return NotImplemented
        x, y = (other, self) if reverse else (self, other)
        attrs: dict[str, Any] = {**in_dialect(op_type)}
        if not mode.eager:
            # Paddle 1.8 lines up a right operand that begins with the batch axis at the front. Dygraph code doesn't.
            attrs["axis"] = 0 if rules.aligns_batch_operand and y.shape[:1] == (-1,) and not mode.tracer else -1
        return _apply(self, op_type, {"X": x, "Y": y}, **attrs)

    return method


def _between_values(op_type: str) -> Method:
    def method(self: Any, other: Any) -> Any:
        return _apply(self, op_type, {"X": self, "Y": other}) if isinstance(other, Value) else NotImplemented

    return method


class Value:
    """The base of Variable and VarBase, which gives both their Python operators."""

    __slots__ = ()
    __array_priority__ = 100  # So that NumPy leaves `number * value` to us.

    if TYPE_CHECKING:
        # Each subclass provides name, shape, dtype, type, lod_level, persistable and stop_gradient in its own way.
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, other: Any) -> None: ...

    __add__ = __radd__ = _binary("elementwise_add", lambda number: (1.0, number))
    __sub__ = _binary("elementwise_sub", lambda number: (1.0, -number))
    __rsub__ = _binary("elementwise_sub", lambda number: (-1.0, number), reverse=True)
    __mul__ = __rmul__ = _binary("elementwise_mul", lambda number: (number, 0.0))
    __truediv__ = __div__ = _binary("elementwise_div", lambda number: (1.0 / number, 0.0))
    __rtruediv__ = __rdiv__ = _binary("elementwise_div", reverse=True)
    __pow__, __rpow__ = _binary("elementwise_pow"), _binary("elementwise_pow", reverse=True)
    __mod__, __rmod__ = _binary("elementwise_mod"), _binary("elementwise_mod", reverse=True)
    __floordiv__, __rfloordiv__ = _binary("elementwise_floordiv"), _binary("elementwise_floordiv", reverse=True)
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater_than"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __and__, __or__, __xor__ = map(_between_values, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __hash__ = object.__hash__

    def __matmul__(self, other: Value) -> Any:
        return _apply(self, "matmul_v2", {"X": self, "Y": other}, **in_dialect("matmul_v2"))

    def __neg__(self) -> Any:
        return _apply(self, "scale", {"X": self}, scale=-1.0, bias=0.0)

    def __invert__(self) -> Any:
        return _apply(self, "bitwise_not", {"X": self})

    def astype(self, dtype: DTypeLike) -> Any:
        """The same values with another element type."""
        return _apply(self, "cast", {"X": self}, in_dtype=int(self.dtype), out_dtype=int(var_type(dtype)))


def monkey_patch_variable() -> None:
    """Paddle's way to give variables their operators, which scripts call again. Here they always have them."""
