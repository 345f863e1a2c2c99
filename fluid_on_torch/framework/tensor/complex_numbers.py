"""Functions of complex tensors, and questions about a tensor's type."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.dtypes import TORCH, VarType
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor.gather_scatter import where
from fluid_on_torch.framework.tensor.v2_operands import scalar_rank
from fluid_on_torch.framework.value import Value

__all__ = [
    "angle", "as_complex", "as_real", "conj", "imag", "is_complex", "is_empty", "is_floating_point", "is_integer",
    "is_tensor", "polar", "real", "sgn",
]  # fmt: skip


def is_tensor(x: Any) -> bool:
    """Whether `x` is an eager tensor or a Variable."""
    return isinstance(x, Value)


def _dtype_of(x: Value, function: str) -> Any:
    if not isinstance(x, Value):
        raise TypeError(f"{function} takes a tensor, got {type(x).__name__}")
    return TORCH[x.dtype]


def is_complex(x: Value) -> bool:
    """Whether the type is complex64 or complex128."""
    return _dtype_of(x, "is_complex").is_complex


def is_floating_point(x: Value) -> bool:
    """Whether the type is a real floating one."""
    return _dtype_of(x, "is_floating_point").is_floating_point


def is_integer(x: Value) -> bool:
    """Whether the type is an integer one. Bool isn't."""
    return not (_dtype_of(x, "is_integer").is_complex or is_floating_point(x) or x.dtype == VarType.BOOL)


def is_empty(x: Value, name: Any = None, *, cond: Value | None = None) -> Value:
    """Whether `x` has no elements, as a tensor. It is written to `cond` if that is given, which may come second."""
    name, cond = (None, name) if isinstance(name, Value) else (name, cond)
    out = emit("is_empty", name=name, stop_gradient=True, into={"Out": cond}, X=x)
    return out if cond is not None or scalar_rank() else emit("reshape2", X=out, shape=[])


def real(x: Value, name: str | None = None) -> Value:
    """The real parts."""
    return emit("real", name=name, X=x)


def imag(x: Value, name: str | None = None) -> Value:
    """The imaginary parts."""
    return emit("imag", name=name, X=x)


def conj(x: Value, name: str | None = None) -> Value:
    """The complex conjugates."""
    return emit("conj", name=name, X=x)


def angle(x: Value, name: str | None = None) -> Value:
    """The arguments, in (-π, π]."""
    return emit("angle", name=name, X=x)


def complex(real: Value, imag: Value, name: str | None = None) -> Value:
    """real + i · imag, with broadcasting."""
    return emit("complex", name=name, X=real, Y=imag)


def polar(abs: Value, angle: Value, name: str | None = None) -> Value:
    """abs · exp(i · angle)."""
    return complex(abs * emit("cos", X=angle), abs * emit("sin", X=angle), name)


def as_complex(x: Value, name: str | None = None) -> Value:
    """Pairs [..., 2] as complex numbers [...]."""
    return emit("as_complex", name=name, X=x)


def as_real(x: Value, name: str | None = None) -> Value:
    """Complex numbers [...] as pairs [..., 2]."""
    return emit("as_real", name=name, X=x)


def sgn(x: Value, name: str | None = None) -> Value:
    """x / |x|, and 0 at 0."""
    if not is_complex(x):
        return emit("sign", name=name, X=x)
    sizes = emit("abs", X=x)
    sizes = where(sizes > 0, sizes, 1.0)
    return complex(real(x) / sizes, imag(x) / sizes, name)
