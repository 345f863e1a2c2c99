"""Counts, order statistics and running extremes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.math.elementwise import scalar
from fluid_on_torch.ops.math.reduce import scalar_shape
from fluid_on_torch.ops.schema import Long, Meta, Shape, axis_of, like, op


def _counted_dtype(weights: torch.dtype | None) -> torch.dtype:
    return torch.int64 if weights is None else torch.float32 if weights is torch.float32 else torch.float64


@op("bincount", shape=lambda Weights: Meta((-1,), _counted_dtype(Weights and Weights.dtype)), lod=None, grad=False)
def bincount(X: Tensor, Weights: Tensor | None = None, *, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs, or the sum of its weights."""
    return torch.bincount(X, Weights, minlength).to(_counted_dtype(None if Weights is None else Weights.dtype))


@op("histogram", shape=lambda bins: Meta((bins,), torch.int64), lod=None, grad=False)
def histogram(X: Tensor, *, bins: Long = 100, min: int = 0, max: int = 0) -> Tensor:
    """The counts in equal bins over [min, max]. If those two are equal, the range is that of X."""
    if bins < 1 or min > max:
        raise ValueError(f"at least one bin and min <= max are needed, got {bins} bins over [{min}, {max}]")
    low, high = (X.min().item(), X.max().item()) if min == max else (min, max)
    low, high = (low - 1, high + 1) if low == high else (low, high)
    scaled = (X[(low <= X) & (high >= X)] - low) * bins
    places = scaled / (high - low) if X.is_floating_point() else scaled // (high - low)
    return torch.bincount(places.long().clamp(max=bins - 1), minlength=bins)


def _mode_shapes(X: Meta, axis: int, keepdim: bool, zero_dim: bool) -> dict[str, Shape | Meta]:
    axis = axis_of(axis, len(X.shape))
    shape = (*X.shape[:axis], *(1,) * keepdim, *X.shape[axis + 1 :]) or scalar_shape(zero_dim)
    return {"Out": shape, "Indices": Meta(shape, torch.int64)}


@op("mode", outputs=("Out", "Indices"), shape=_mode_shapes, lod=None)
def mode(X: Tensor, *, axis: int = -1, keepdim: bool = False, zero_dim: bool = False) -> tuple[Tensor, Tensor]:
    """The least of the most frequent values along an axis, and its last position."""
    values, positions = X.mode(axis, keepdim)
    return (values, positions) if values.ndim else (scalar(values, zero_dim), scalar(positions, zero_dim))


def _register_running(name: str, function: Callable[[Tensor, int], Any]) -> None:
    @op(name, outputs=("out", "indices"), shape=lambda x, dtype: {"out": x, "indices": Meta(x.shape, TORCH[dtype])})
    def running_extreme(x: Tensor, *, axis: int = -1, dtype: int = 3) -> tuple[Tensor, Tensor]:
        """The greatest or the least element so far along an axis, and where it was."""
        values, positions = function(x, axis)
        return values, positions.to(TORCH[dtype])


_register_running("cummax", torch.cummax)
_register_running("cummin", torch.cummin)


def _running_shape(X: Meta, flatten: bool) -> Shape:
    return (-1 if -1 in X.shape else torch.Size(X.shape).numel(),) if flatten else X.shape


@op("logcumsumexp", shape=_running_shape, only={"exclusive": False, "reverse": False})
def logcumsumexp(X: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
    """The logarithms of the running totals of exp(X)."""
    return X.flatten().logcumsumexp(0) if flatten else X.logcumsumexp(axis)


@op("renorm", shape=like("X"))
def renorm(X: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    """X, with each slice along `axis` scaled down if its p-norm exceeds `max_norm`."""
    others = [index for index in range(X.ndim) if index != axis_of(axis, X.ndim)]
    norms = torch.linalg.vector_norm(X, p, others, keepdim=True) if others else X.abs()
    return X * torch.where(norms > max_norm, max_norm / norms.clamp(min=torch.finfo(X.dtype).tiny + max_norm), 1)
