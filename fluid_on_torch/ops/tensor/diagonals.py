"""Ops that write along a diagonal, or read with strides."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Long, Longs, Meta, Shape, axis_of, like, op


@op("fill_diagonal", shape=like("X"))
def fill_diagonal(X: Tensor, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Tensor:
    """X with `value` where all coordinates are equal, the last less `offset`. A tall matrix may `wrap` around."""
    width = X.shape[-1]
    if X.ndim < 2 or (X.ndim > 2 and len(set(X.shape)) > 1):
        raise ValueError(f"X must be a matrix, or have one size on all axes, got the shape {list(X.shape)}")
    end = X.numel() if wrap or X.ndim > 2 else min(X.numel(), width * width)
    places = torch.arange(0, end, sum(width**power for power in range(X.ndim)), device=X.device)
    columns = places % width + offset
    return X.flatten().index_fill(0, places[(columns >= 0) & (columns < width)] + offset, value).reshape(X.shape)


@op("fill_diagonal_tensor", shape=like("X"), grad=("X",))
def fill_diagonal_tensor(X: Tensor, Y: Tensor, *, offset: Long = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """X with Y in the place of a diagonal of two axes."""
    diagonal = X.diagonal(offset, dim1, dim2).shape
    if Y.shape != diagonal and Y.shape != (1, *diagonal):
        raise ValueError(f"Y must have the diagonal's shape {list(diagonal)}, got {list(Y.shape)}")
    return X.contiguous().diagonal_scatter(Y.reshape(diagonal), offset, dim1, dim2)


@op("as_strided", outputs="out", view_of=("input",), shape=lambda dims: tuple(dims), lod=None)
def as_strided(input: Tensor, *, dims: Longs, stride: Longs, offset: Long = 0) -> Tensor:
    """The elements at these strides, counted in elements, from `offset` bytes into the flat tensor."""
    flat, first = input.contiguous(), offset // input.element_size()
    if first < 0 or (all(dims) and first + sum((size - 1) * step for size, step in zip(dims, stride)) >= flat.numel()):
        raise ValueError(f"the shape {list(dims)} at the strides {list(stride)} reaches past {flat.numel()} elements")
    return flat.as_strided(dims, stride, flat.storage_offset() + first)


def _windows_shape(input: Meta, axis: int, size: int, step: int) -> Shape:
    axis = axis_of(axis, len(input.shape))
    count = -1 if input.shape[axis] < 0 else (input.shape[axis] - size) // step + 1
    return (*input.shape[:axis], count, *input.shape[axis + 1 :], size)


@op("tensor_unfold", outputs="out", view_of=("input",), shape=_windows_shape, lod=None)
def tensor_unfold(input: Tensor, *, axis: Long, size: Long, step: Long) -> Tensor:
    """The windows of `size` along an axis, as a new last axis."""
    return input.unfold(axis, size, step)
