"""Ops on pairs of elements: arithmetic, comparisons and logic, with Paddle's broadcasting from an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.ops.schema import Meta, Shape, SparseRows, Strings, agree, broadcast, like, op

Binary = Callable[[Tensor, Tensor], Tensor]
EQUAL_WITHIN = 1e-8
"""Paddle takes floats that are closer than this to be equal."""


def _placed(shape: Shape, rank: int, axis: int) -> Shape:
    """The trailing sizes of an operand that starts at `axis` of a result of this rank."""
    room = rank - axis
    if not 0 <= axis <= rank or any(size != 1 for size in shape[room:]):
        raise ValueError(f"an operand of shape {list(shape)} can't start at axis {axis} of one of rank {rank}")
    return (*shape[:room], *(1,) * (room - len(shape)))


def aligned(X: Tensor, Y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """X and Y, viewed so that torch's broadcasting starts the one of lower rank at `axis` of the other."""
    if axis == -1:
        return X, Y
    gap = X.dim() - Y.dim()
    if axis == abs(gap) or (gap == 0 and X.shape == Y.shape):
        return X, Y
    if gap < 0:
        return X.reshape(_placed(X.shape, Y.dim(), axis)), Y
    return X, Y.reshape(_placed(Y.shape, X.dim(), axis))


def _aligned_shapes(x: Shape, y: Shape, axis: int) -> tuple[Shape, Shape]:
    if axis == -1 or agree(x, y):
        return x, y
    return (_placed(x, len(y), axis), y) if len(x) < len(y) else (x, _placed(y, len(x), axis))


def broadcast_from_axis(X: Meta, Y: Meta, axis: int) -> Meta:
    """The shape rule of the arithmetic ops."""
    if X.kind == VarType.SELECTED_ROWS:
        return X
    return Meta(broadcast(*_aligned_shapes(X.shape, Y.shape, axis)))


def _arithmetic(op_type: str, *, shape: Any = broadcast_from_axis, **options: Any) -> Any:
    return op(op_type, shape=shape, ignore=("x_data_format", "y_data_format"), **options)


@_arithmetic("elementwise_add")
def elementwise_add(X: Tensor, Y: Tensor, *, axis: int = -1) -> Tensor:
    """X + Y."""
    return torch.add(*aligned(X, Y, axis))


_arithmetic("grad_add", grad=False)(elementwise_add)


@_arithmetic("elementwise_sub")
def elementwise_sub(X: Tensor, Y: Tensor, *, axis: int = -1) -> Tensor:
    """X - Y."""
    return torch.sub(*aligned(X, Y, axis))


def _on_sparse_rows(function: Binary, X: SparseRows, Y: Tensor) -> SparseRows:
    if Y.numel() != 1:
        raise ValueError(f"X holds sparse rows, so Y must be one number, got the shape {list(Y.shape)}")
    return X._replace(value=function(X.value, Y.reshape(())))


@_arithmetic("elementwise_mul")
def elementwise_mul(X: Any, Y: Tensor, *, axis: int = -1) -> Any:
    """X · Y. X may be sparse rows if Y is one number."""
    if isinstance(X, SparseRows):
        return _on_sparse_rows(torch.mul, X, Y)
    return torch.mul(*aligned(X, Y, axis))


@_arithmetic("elementwise_div", grad_reads=("X", "Y", "Out"))
def elementwise_div(X: Any, Y: Tensor, *, axis: int = -1) -> Any:
    """X / Y, rounded towards zero for integers. X may be sparse rows if Y is one number."""
    if isinstance(X, SparseRows):
        return _on_sparse_rows(torch.div, X, Y)
    X, Y = aligned(X, Y, axis)
    if X.is_floating_point() or Y.is_floating_point() or X.is_complex():
        return X / Y
    return torch.div(X, Y, rounding_mode="trunc")


@_arithmetic("elementwise_max")
def elementwise_max(X: Tensor, Y: Tensor, *, axis: int = -1) -> Tensor:
    """The greater of X and Y. A tie gives Y the whole gradient, where torch.maximum would halve it."""
    X, Y = aligned(X, Y, axis)
    return torch.where(X > Y, X, Y)


@_arithmetic("elementwise_min")
def elementwise_min(X: Tensor, Y: Tensor, *, axis: int = -1) -> Tensor:
    """The lesser of X and Y. A tie gives Y the whole gradient."""
    X, Y = aligned(X, Y, axis)
    return torch.where(X < Y, X, Y)


@_arithmetic("elementwise_mod", grad=False)
def elementwise_mod(X: Tensor, Y: Tensor, *, axis: int = -1, floored: bool = False) -> Tensor:
    """The remainder, with Y's sign. Integers take X's sign, as in C, unless `floored` (as from Paddle 2.0)."""
    X, Y = aligned(X, Y, axis)
    return torch.remainder(X, Y) if floored or X.is_floating_point() else torch.fmod(X, Y)


@_arithmetic("elementwise_floordiv", grad=False)
def elementwise_floordiv(X: Tensor, Y: Tensor, *, axis: int = -1, floored: bool = False) -> Tensor:
    """X / Y rounded towards zero, despite the name, unless `floored` (as in Paddle 2.6)."""
    return torch.div(*aligned(X, Y, axis), rounding_mode="floor" if floored else "trunc")


def _with_axis(op_type: str, function: Any) -> Any:
    def kernel(X: Tensor, Y: Tensor, *, axis: int = -1) -> Tensor:
        return function(*aligned(X, Y, axis))

    kernel.__name__ = op_type
    return kernel


def _heaviside(x: Tensor, y: Tensor) -> Tensor:
    return torch.where(x == 0, y, x.sign().relu())


for _type, _function in {
    "elementwise_pow": torch.pow,
    "elementwise_fmax": torch.fmax,
    "elementwise_fmin": torch.fmin,
    "elementwise_heaviside": _heaviside,
}.items():
    _arithmetic(_type)(_with_axis(_type, _function))


@op("minus", shape=like("X"), grad_reads=())
def minus(X: Tensor, Y: Tensor) -> Tensor:
    """X - Y, for operands of one shape."""
    if X.shape != Y.shape:
        raise ValueError(f"X and Y must have one shape, got {list(X.shape)} and {list(Y.shape)}")
    return X - Y


def _equal(x: Tensor, y: Tensor) -> Tensor:
    return (x == y) | ((x - y).abs() < EQUAL_WITHIN) if x.is_floating_point() else x == y


def _comparison_shape(X: Meta, Y: Meta, axis: int) -> Meta:
    # Paddle declares X's shape unchecked, and While relies on a known size of 1 staying known.
    x, y = _aligned_shapes(X.shape, Y.shape, axis)
    x, y = (1,) * (len(y) - len(x)) + x, (1,) * (len(x) - len(y)) + y
    return Meta(tuple(b if a == 1 and b > 1 else a for a, b in zip(x, y)), torch.bool)


for _type, _function in {
    "less_than": torch.lt,
    "less_equal": torch.le,
    "greater_than": torch.gt,
    "greater_equal": torch.ge,
    "equal": _equal,
    "not_equal": lambda x, y: ~_equal(x, y),
}.items():
    op(_type, shape=_comparison_shape, grad=False)(_with_axis(_type, _function))


def verdict_shape(zero_dim: bool) -> Meta:
    """The shape rule of ops that give one truth value."""
    return Meta(() if zero_dim else (1,), torch.bool)


def scalar(value: Tensor, zero_dim: bool) -> Tensor:
    """A 0-d result as Paddle gives it: with shape [1], unless `zero_dim` (as from Paddle 2.5)."""
    return value if zero_dim else value.unsqueeze(0)


@op("equal_reduce", shape=lambda: verdict_shape(False), grad=False, lod=None)
def equal_reduce(X: Tensor, Y: Tensor, *, axis: int = -1) -> Tensor:
    """Whether X equals Y everywhere, after broadcasting."""
    return _equal(*aligned(X, Y, axis)).all().unsqueeze(0)


@op("equal_all", shape=verdict_shape, grad=False, lod=None)
def equal_all(X: Tensor, Y: Tensor, *, zero_dim: bool = False) -> Tensor:
    """Whether X and Y have one shape and equal elements."""
    return scalar(_equal(X, Y).all() if X.shape == Y.shape else X.new_zeros((), dtype=torch.bool), zero_dim)


def _close(x: Tensor, y: Tensor, rtol: Any, atol: Any, equal_nan: bool) -> Tensor:
    if x.shape != y.shape:
        raise ValueError(f"Input and Other must have one shape, got {list(x.shape)} and {list(y.shape)}")
    return torch.isclose(x, y, float(rtol), float(atol), equal_nan)


@op("allclose", shape=verdict_shape, grad=False, lod=None)
def allclose(
    Input: Tensor,
    Other: Tensor,
    Rtol: Tensor | None = None,
    Atol: Tensor | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    zero_dim: bool = False,
) -> Tensor:
    """Whether |Input - Other| ≤ atol + rtol · |Other| everywhere."""
    close = _close(Input, Other, rtol if Rtol is None else Rtol, atol if Atol is None else Atol, equal_nan)
    return scalar(close.all(), zero_dim)


@op("isclose", shape=like("Input", dtype=torch.bool), grad=False)
def isclose(
    Input: Tensor,
    Other: Tensor,
    Rtol: Tensor | None = None,
    Atol: Tensor | None = None,
    *,
    rtol: str = "1e-5",
    atol: str = "1e-8",
    equal_nan: bool = False,
) -> Tensor:
    """Where |Input - Other| ≤ atol + rtol · |Other|."""
    return _close(Input, Other, rtol if Rtol is None else Rtol, atol if Atol is None else Atol, equal_nan)


def _register_pairwise(op_type: str, function: Binary, dtype: torch.dtype | None = None, grad: bool = False) -> None:
    def kernel(X: Tensor, Y: Tensor) -> Tensor:
        return function(X, Y)

    kernel.__name__ = op_type
    op(op_type, shape=lambda X, Y: Meta(broadcast(X.shape, Y.shape), dtype), grad=grad)(kernel)


for _name in ("and", "or", "xor"):
    _register_pairwise(f"logical_{_name}", getattr(torch, f"logical_{_name}"), torch.bool)
    _register_pairwise(f"bitwise_{_name}", getattr(torch, f"bitwise_{_name}"))


@op("atan2", shape=lambda X1, X2: broadcast(X1.shape, X2.shape))
def atan2(X1: Tensor, X2: Tensor) -> Tensor:
    """The angle of the point (X2, X1)."""
    return torch.atan2(X1, X2)


@op("lerp", shape=lambda X, Y, Weight: broadcast(broadcast(X.shape, Y.shape), Weight.shape), grad=("X", "Y"))
def lerp(X: Tensor, Y: Tensor, Weight: Tensor) -> Tensor:
    """X + Weight · (Y - X)."""
    return torch.lerp(X, Y, Weight)


_FUSABLE_BINARY: dict[str, Binary] = {"elementwise_add": torch.add, "elementwise_mul": torch.mul}
_FUSABLE_UNARY = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid, "gelu": torch.nn.functional.gelu}


def _fused_parts(functor_list: Strings) -> tuple[str, str, bool]:
    """The op of two operands, the op of one, and whether the latter comes last."""
    unary_last = len(functor_list) == 2 and functor_list[1] in _FUSABLE_BINARY
    binary, *unary = functor_list[::-1] if unary_last else functor_list
    if binary not in _FUSABLE_BINARY or len(unary) != 1 or unary[0] not in (*_FUSABLE_UNARY, "scale"):
        raise ValueError(
            f"functor_list must pair one of {', '.join(_FUSABLE_BINARY)} "
            f"with one of scale, {', '.join(_FUSABLE_UNARY)}, got {list(functor_list)}"
        )
    return binary, unary[0], unary_last


def _fused_shapes(X: Meta, Y: Meta, axis: int, functor_list: Strings) -> dict[str, Meta]:
    out = broadcast_from_axis(X, Y, axis)
    return {"Out": out, "IntermediateOut": out if _fused_parts(functor_list)[2] else Y}


@op(
    "fused_elemwise_activation",
    outputs=("Out", "IntermediateOut"),
    shape=_fused_shapes,
    ignore=("save_intermediate_out",),
)
def fused_elemwise_activation(
    X: Tensor, Y: Tensor, *, functor_list: Strings, axis: int = -1, scale: float = 0.0
) -> tuple[Tensor, Tensor]:
    """unary(binary(X, Y)) or binary(X, unary(Y)), as `functor_list` orders them; and the inner result."""
    binary, unary, unary_last = _fused_parts(functor_list)
    combine, activate = _FUSABLE_BINARY[binary], _FUSABLE_UNARY.get(unary, lambda x: x * scale)
    inner = combine(*aligned(X, Y, axis)) if unary_last else activate(Y)
    return activate(inner) if unary_last else combine(*aligned(X, inner, axis)), inner
