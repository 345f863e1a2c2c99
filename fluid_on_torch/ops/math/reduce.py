"""Ops that sum up a tensor, whole or along some axes: reductions, norms and running totals.

A result without axes has the shape [1], unless the attribute `zero_dim` asks for [], as Paddle does from 2.5.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.math.elementwise import scalar, verdict_shape
from fluid_on_torch.ops.schema import Ints, Meta, Shape, SparseRows, axis_of, like, op, product, rows

Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _axes(rank: int, dim: Sequence[int], everything: bool) -> list[int]:
    return list(range(rank)) if everything or not dim or not rank else sorted({axis_of(axis, rank) for axis in dim})


def _reduced(shape: Shape, dim: Sequence[int], everything: bool, keep: bool, zero_dim: bool) -> Shape:
    axes = _axes(len(shape), dim, everything)
    sizes = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)
    return sizes if sizes or zero_dim else (1,)


def _reduce(function: Reduction, x: Tensor, dim: Sequence[int], everything: bool, keep: bool, zero_dim: bool) -> Tensor:
    if not everything and (x.dim() > 4 or len(dim) == x.dim() > 1):
        departures.meet("reduce_listed_axes")
    out = function(x, _axes(x.dim(), dim, everything), keep)
    return out if out.dim() else scalar(out, zero_dim)


def scalar_shape(zero_dim: bool) -> Shape:
    """The shape rule of ops that give one number."""
    return () if zero_dim else (1,)


class _EveryTie(torch.autograd.Function):
    """A maximum or minimum that gives each tied element the whole gradient, as Paddle does. torch shares it out."""

    @staticmethod
    def forward(context: Any, x: Tensor, function: Reduction, axes: list[int]) -> Tensor:
        out = function(x, axes, True)
        context.save_for_backward(x == out)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * context.saved_tensors[0], None, None


def _extreme(function: Reduction) -> Reduction:
    def reduction(x: Tensor, axes: list[int], keep: bool) -> Tensor:
        if not (torch.is_grad_enabled() and x.requires_grad):
            return function(x, axes, keep)
        out = _EveryTie.apply(x, function, axes)
        return out if keep else out.squeeze(axes)

    return reduction


def _sum(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return x.sum(axes, keep) if x.is_floating_point() or x.dtype is torch.bool else x.sum(axes, keep, dtype=x.dtype)


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    if x.is_floating_point() or x.is_complex():
        return x.mean(axes, keep)
    return x.sum(axes, keep).div(math.prod(x.shape[axis] for axis in axes), rounding_mode="trunc").to(x.dtype)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in reversed(axes):
        x = x.prod(axis, keep, dtype=x.dtype)
    return x


def _reduction_shape(X: Meta, dim: Ints, keep_dim: bool, reduce_all: bool, out_dtype: int, zero_dim: bool) -> Meta:
    return Meta(_reduced(X.shape, dim, reduce_all, keep_dim, zero_dim), TORCH.get(out_dtype))


def _joins_rows(attrs: Mapping[str, Any]) -> bool:
    return bool(attrs.get("reduce_all")) or 0 in (attrs.get("dim") or [0])


def _register(op_type: str, function: Reduction, **options: Any) -> None:
    def kernel(
        X: Tensor,
        *,
        dim: Ints = (0,),
        keep_dim: bool = False,
        reduce_all: bool = False,
        out_dtype: int = -1,
        zero_dim: bool = False,
    ) -> Tensor:
        return _reduce(function, X if out_dtype < 0 else X.to(TORCH[out_dtype]), dim, reduce_all, keep_dim, zero_dim)

    kernel.__name__, lod = op_type, rows("X")._replace(unless=_joins_rows)
    op(op_type, shape=_reduction_shape, lod=lod, ignore=("in_dtype",), **options)(kernel)


_register("reduce_sum", _sum)
_register("reduce_mean", _mean)
_register("reduce_all", torch.all, grad=False)
_register("reduce_any", torch.any, grad=False)
for _type, _function in {
    "reduce_max": _extreme(torch.amax),
    "reduce_min": _extreme(torch.amin),
    "reduce_amax": torch.amax,
    "reduce_amin": torch.amin,
    "reduce_prod": _product,
    "frobenius_norm": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
}.items():
    _register(_type, _function, grad_reads=("X", "Out"))


@op("mean", shape=scalar_shape, lod=None)
def mean(X: Tensor, *, zero_dim: bool = False) -> Tensor:
    """The mean of all elements."""
    return X.mean() if zero_dim else X.mean().unsqueeze(0)


@op(
    "logsumexp",
    shape=lambda X, axis, keepdim, reduce_all, zero_dim: _reduced(X.shape, axis, reduce_all, keepdim, zero_dim),
    lod=None,
)
def logsumexp(
    X: Tensor, *, axis: Ints = (0,), keepdim: bool = False, reduce_all: bool = False, zero_dim: bool = False
) -> Tensor:
    """log Σ exp(x) along some axes."""
    return _reduce(torch.logsumexp, X, axis, reduce_all, keepdim, zero_dim)


@op("squared_l2_norm", shape=lambda: (1,), lod=None)
def squared_l2_norm(X: Tensor) -> Tensor:
    """Σ x², with shape [1]."""
    return X.square().sum().unsqueeze(0)


@op("l1_norm", shape=lambda: (1,), lod=None)
def l1_norm(X: Tensor) -> Tensor:
    """Σ |x|, with shape [1]."""
    return X.abs().sum().unsqueeze(0)


def vector_norm(x: Tensor, order: float, axes: list[int], keep: bool) -> Tensor:
    """(Σ |x|^order)^(1 / order): for 0 the count of nonzeros, and for ±inf the extremes of |x|."""
    if order == 0:  # Its gradient is zero, where torch's own would be missing.
        return x.abs().sign().sum(axes, keep)
    if math.isinf(order):
        return _extreme(torch.amax if order > 0 else torch.amin)(x.abs(), axes, keep)
    return torch.linalg.vector_norm(x, order, axes, keep)


@op(
    "p_norm",
    shape=lambda X, axis, keepdim, asvector, zero_dim: _reduced(X.shape, [axis], asvector, keepdim, zero_dim),
    lod=None,
    grad_reads=("X", "Out"),
    ignore=("epsilon",),  # It keeps Paddle's gradient finite at 0, where torch's is 0 already.
)
def p_norm(
    X: Tensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
    zero_dim: bool = False,
) -> Tensor:
    """The vector norm along an axis or, with `asvector`, of all elements."""
    return _reduce(lambda x, axes, keep: vector_norm(x, porder, axes, keep), X, [axis], asvector, keepdim, zero_dim)


@op(
    "norm",
    outputs=("Out", "Norm"),
    shape=lambda X, axis: {"Out": X.shape, "Norm": _reduced(X.shape, [axis], False, True, False)},
    lod=None,
    grad_reads=("X", "Norm"),
    ignore=("is_test",),
)
def l2_normalize(X: Tensor, *, axis: int, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    """X / Norm, and Norm = √(Σ x² + epsilon) along an axis."""
    norm = (X.square().sum(axis, keepdim=True) + epsilon).sqrt()
    return X / norm, norm


def _running_shape(X: Meta, flatten: bool) -> Shape:
    return (product(X.shape),) if flatten else X.shape


@op("cumsum", shape=_running_shape, grad_reads=())
def cumsum(
    X: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False, flatten: bool = False
) -> Tensor:
    """Running totals along an axis: from its end if `reverse`, and without the element itself if `exclusive`."""
    x = X.flatten() if flatten else X
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    out = x.cumsum(axis, dtype=x.dtype)
    return out.flip(axis) if reverse else out


@op("cumprod", shape=like("X"))
def cumprod(X: Tensor, *, dim: int = -1) -> Tensor:
    """Running products along an axis."""
    return X.cumprod(dim, dtype=X.dtype)


def _register_check(op_type: str, check: Callable[[Tensor], Tensor]) -> None:
    def kernel(X: Any) -> Tensor:
        return check(X.value if isinstance(X, SparseRows) else X).unsqueeze(0)

    kernel.__name__ = op_type
    op(op_type, shape=lambda: verdict_shape(False), lod=None, grad=False)(kernel)


_register_check("isinf", lambda x: x.isinf().any())
_register_check("isnan", lambda x: x.isnan().any())
_register_check("isfinite", lambda x: x.isfinite().all())
