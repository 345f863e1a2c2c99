"""Functions that sum up a tensor along `axis`: one, several, or for None all of them."""

from __future__ import annotations

from collections.abc import Callable

from fluid_on_torch.core.dtypes import DTypeLike, VarType
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor.v2_operands import Axes, apply, as_list, converted, named
from fluid_on_torch.framework.value import Value

__all__ = [
    "all", "amax", "amin", "any", "count_nonzero", "cumprod", "cumsum", "logsumexp", "max", "mean", "min", "numel",
    "prod", "std", "sum", "var",
]  # fmt: skip


def _reduce(op_type: str, x: Value, axis: Axes, keepdim: bool, name: str | None) -> Value:
    axes = as_list(axis)
    return apply(op_type, name=name, X=x, dim=axes or [0], keep_dim=keepdim, reduce_all=not axes)


def _reduction(kind: str, doc: str) -> Callable[..., Value]:
    def function(x: Value, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Value:
        return _reduce(f"reduce_{kind}", x, axis, keepdim, name)

    return named(function, kind, doc)


mean = _reduction("mean", "The mean.")
max = _reduction("max", "The greatest element. Each of several equal ones gets the whole gradient.")
min = _reduction("min", "The least element. Each of several equal ones gets the whole gradient.")
amax = _reduction("amax", "The greatest element. Equal ones share the gradient.")
amin = _reduction("amin", "The least element. Equal ones share the gradient.")
all = _reduction("all", "Whether every element is true.")
any = _reduction("any", "Whether some element is true.")


def sum(x: Value, axis: Axes = None, dtype: DTypeLike = None, keepdim: bool = False, name: str | None = None) -> Value:
    """The sum, which for bool and int32 is by default int64."""
    if dtype is None and x.dtype in (VarType.BOOL, VarType.INT32):
        dtype = VarType.INT64
    return _reduce("reduce_sum", converted(x, dtype), axis, keepdim, name)


def prod(x: Value, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """The product."""
    return _reduce("reduce_prod", converted(x, dtype), axis, keepdim, name)


def count_nonzero(x: Value, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Value:
    """How many elements are not zero."""
    return sum(converted(x, VarType.BOOL), axis, None, keepdim, name)


def logsumexp(x: Value, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Value:
    """log Σ exp(x), without overflow."""
    axes = as_list(axis)
    return apply("logsumexp", name=name, X=x, axis=axes or [0], keepdim=keepdim, reduce_all=not axes)


def numel(x: Value, name: str | None = None) -> Value:
    """The number of elements, as an int64 tensor."""
    return apply("size", name=name, stop_gradient=True, Input=x)


def var(x: Value, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Value:
    """The variance. If `unbiased` it divides by n - 1, but as in Paddle by no less than 1."""
    squares = sum(emit("square", X=x - mean(x, axis, True)), axis, None, keepdim)
    count = numel(x).astype(x.dtype) / numel(squares).astype(x.dtype)
    divisor = emit("relu", X=count - 2) + 1 if unbiased else count
    return emit("elementwise_div", name=name, X=squares, Y=divisor)


def std(x: Value, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Value:
    """The root of `var`."""
    return emit("sqrt", name=name, X=var(x, axis, unbiased, keepdim))


def cumsum(x: Value, axis: int | None = None, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """Running totals along an axis, or for None over the flattened tensor."""
    return emit("cumsum", name=name, X=converted(x, dtype), axis=axis, flatten=axis is None)


def cumprod(x: Value, dim: int | None = None, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """Running products along an axis."""
    if dim is None:
        raise TypeError("cumprod needs a dim")
    return emit("cumprod", name=name, X=converted(x, dtype), dim=dim)
