"""Ops that add a border to a tensor."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Shape, op, rows
from fluid_on_torch.ops.utils.int_args import given_integers


def _grown(shape: Shape, paddings: Ints) -> Shape:
    if len(paddings) != 2 * len(shape):
        raise ValueError(f"paddings needs two numbers for each of the axes {list(shape)}, got {list(paddings)}")
    return tuple(-1 if size < 0 else size + sum(paddings[2 * axis : 2 * axis + 2]) for axis, size in enumerate(shape))


def _swap_order(paddings: Ints) -> list[int]:
    """The same (before, after) pairs from the other end. Torch lists the last axis first."""
    return [paddings[pair + side] for pair in range(len(paddings) - 2, -1, -2) for side in (0, 1)]


def _pad_shape(X: Meta, paddings: Ints) -> Shape:
    if min(paddings, default=0) < 0:
        raise ValueError(f"paddings must not be negative, got {list(paddings)}")
    return _grown(X.shape, paddings)


@op("pad", shape=_pad_shape, lod=rows("X"), grad_reads=())
def pad(X: Tensor, *, paddings: Ints, pad_value: float = 0.0) -> Tensor:
    """X with `paddings[2i]` values before axis i and `paddings[2i + 1]` after it."""
    if len(paddings) != 2 * X.ndim:
        raise ValueError(f"paddings needs two numbers for each of the axes {list(X.shape)}, got {list(paddings)}")
    return F.pad(X, _swap_order(paddings), value=pad_value)


@op("pad_constant_like", shape=lambda X, Y: Meta(X.shape, Y.dtype), grad=("Y",), grad_reads=("Y",))
def pad_constant_like(X: Tensor, Y: Tensor, *, pad_value: float = 0.0) -> Tensor:
    """Y, padded at the end of each axis to the shape of X."""
    paddings = [amount for full, size in zip(X.shape, Y.shape) for amount in (0, full - size)]
    if X.ndim != Y.ndim or min(paddings) < 0:
        raise ValueError(f"Y {list(Y.shape)} must fit inside X {list(X.shape)}")
    return F.pad(Y, _swap_order(paddings), value=pad_value)


def _spatial_shape(X: Meta, paddings: Ints | None, data_format: str, rank: int) -> Shape:
    if len(X.shape) != rank + 2:
        raise ValueError(f"X must have {rank + 2} axes, got the shape {list(X.shape)}")
    first = 1 if data_format.endswith("C") else 2
    sizes = (-1,) * rank if paddings is None else _grown(X.shape[first : first + rank], paddings)
    return (*X.shape[:first], *sizes, *X.shape[first + rank :])


def _pad_spatial(X: Tensor, last_first: list[int], mode: str, value: float, data_format: str) -> Tensor:
    if len(last_first) != 2 * (X.ndim - 2):
        raise ValueError(
            f"paddings needs two numbers for each spatial axis of X {list(X.shape)}, got {len(last_first)}"
        )
    if data_format.endswith("C"):
        return _pad_spatial(X.movedim(-1, 1), last_first, mode, value, "").movedim(1, -1)
    return F.pad(X, last_first, value=value) if mode == "constant" else F.pad(X, last_first, mode)


def _pad2d_shape(X: Meta, Paddings: Meta | None, paddings: Ints, data_format: str) -> Shape:
    # Paddle declares the unpadded sizes when the paddings are a tensor. They would be wrong.
    return _spatial_shape(X, None if Paddings else paddings, data_format, 2)


@op("pad2d", shape=_pad2d_shape, grad=("X",))
def pad2d(
    X: Tensor,
    Paddings: Tensor | None = None,
    *,
    paddings: Ints = (),
    pad_value: float = 0.0,
    mode: str = "constant",
    data_format: str = "NCHW",
) -> Tensor:
    """Images padded by [top, bottom, left, right]: with a constant, by reflection, or by repeating the edge."""
    amounts = _swap_order(given_integers(paddings, Paddings))
    return _pad_spatial(X, amounts, "replicate" if mode == "edge" else mode, pad_value, data_format)


def _pad3d_shape(X: Meta, Paddings: Meta | None, paddings: Ints, data_format: str) -> Shape:
    return _spatial_shape(X, None if Paddings else _swap_order(paddings), data_format, 3)


@op("pad3d", shape=_pad3d_shape, grad=("X",))
def pad3d(
    X: Tensor,
    Paddings: Tensor | None = None,
    *,
    paddings: Ints = (),
    value: float = 0.0,
    mode: str = "constant",
    data_format: str = "NCDHW",
) -> Tensor:
    """Volumes padded by [left, right, top, bottom, front, back], in one of torch's modes."""
    return _pad_spatial(X, list(given_integers(paddings, Paddings)), mode, value, data_format)
