"""Ops that change the scale, the range or the type of a tensor's elements. Most take sparse rows too."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.schema import Meta, SparseRows, like, op


@op("scale", view_of=("X",), shape=like("X"), grad=("X",), grad_reads=("ScaleTensor",))
def scale_and_shift(
    X: Any, ScaleTensor: Tensor | None = None, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Any:
    """scale · X + bias, or scale · (X + bias). For an integer X, both numbers are cut to integers first."""
    if isinstance(X, SparseRows):
        value = scale_and_shift(X.value, ScaleTensor, scale=scale, bias=bias, bias_after_scale=bias_after_scale)
        return X._replace(value=value)
    if not (X.is_floating_point() or X.is_complex()):
        scale, bias = int(scale), int(bias)
    if ScaleTensor is None and scale == 1:
        return X + bias
    factor = scale if ScaleTensor is None else ScaleTensor.reshape(()).to(X.dtype)
    if not bias:
        return X * factor
    return X * factor + bias if bias_after_scale else (X + bias) * factor


@op("increment", shape=like("X"), host=("X",), grad=False)
def increment(X: Tensor, *, step: float = 1.0) -> Tensor:
    """X + step, for an X of one element."""
    if X.numel() != 1:
        raise ValueError(f"X must have one element, got the shape {list(X.shape)}")
    return X + (step if X.is_floating_point() else int(step))


@op("cast", view_of=("X",), shape=lambda X, out_dtype: X._replace(dtype=TORCH[out_dtype]), grad_reads=())
def cast(X: Any, *, out_dtype: int, in_dtype: int | None = None) -> Any:
    """X with another element type. `in_dtype` only records the old one."""
    return X._replace(value=X.value.to(TORCH[out_dtype])) if isinstance(X, SparseRows) else X.to(TORCH[out_dtype])


@op("clip", shape=like("X"), grad=("X",))
def clip(X: Any, Min: Tensor | None = None, Max: Tensor | None = None, *, min: float, max: float) -> Any:
    """X limited to [min, max]. Unlike with torch.clamp, an element that lies on a bound gets no gradient."""
    if isinstance(X, SparseRows):
        X = X.merged()
        return X._replace(value=clip(X.value, Min, Max, min=min, max=max))
    if Min is not None or Max is not None:
        low = min if Min is None else Min.reshape(()).to(X.dtype)
        high = max if Max is None else Max.reshape(()).to(X.dtype)
        return torch.where(X.le(low), low, torch.where(X.ge(high), high, X)).to(X.dtype)
    if min > max:
        raise ValueError(f"min must not exceed max, got {min} and {max}")
    # torch refuses bounds that the type can't hold, and "no bound" is written as the largest float.
    limits = torch.finfo(X.dtype) if X.is_floating_point() else torch.iinfo(X.dtype)
    if not X.is_floating_point():
        return X.clamp(int(min) if min > limits.min else limits.min, int(max) if max < limits.max else limits.max)
    return functional.hardtanh(X, min if min >= limits.min else -torch.inf, max if max <= limits.max else torch.inf)


def _clip_by_norm_shape(X: Meta, max_norm: float) -> Meta:
    if max_norm <= 0:
        raise ValueError(f"max_norm must be positive, got {max_norm}")
    return X


@op("clip_by_norm", shape=_clip_by_norm_shape, grad=False)
def clip_by_norm(X: Any, *, max_norm: float) -> Any:
    """X, scaled down if its L2 norm exceeds max_norm."""
    if isinstance(X, SparseRows):
        X = X.merged()
        return X._replace(value=clip_by_norm(X.value, max_norm=max_norm))
    return X * (max_norm / X.square().sum().sqrt()).clamp(max=1.0)
