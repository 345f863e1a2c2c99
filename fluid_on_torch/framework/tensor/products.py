"""Products and distances that are built from the matrix product and from broadcasting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.fluid_functions import fill_constant
from fluid_on_torch.framework.tensor.linalg import matmul, norm
from fluid_on_torch.framework.tensor.manipulation import reshape, stack, transpose, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import as_list, axis_in, scalar_rank, sizes_of
from fluid_on_torch.framework.value import Value

__all__ = ["cdist", "inner", "tensordot", "vander"]


def _paired_axes(x: Value, axes: Any) -> tuple[list[int], list[int]]:
    if isinstance(axes, (int, np.integer)):
        if axes < 0:
            raise ValueError(f"tensordot: the number of axes can't be negative, got {axes}")
        return list(range(x.ndim - axes, x.ndim)), list(range(axes))
    axes = axes.tolist() if isinstance(axes, Value) else list(axes)
    if all(isinstance(axis, (int, np.integer)) for axis in axes):
        return axes, axes
    first, second = as_list(axes[0]), as_list(axes[1] if len(axes) > 1 else None)
    return first + second[len(first) :], second + first[len(second) :]


def tensordot(x: Value, y: Value, axes: Any = 2, name: str | None = None) -> Value:
    """The sum of products over pairs of axes, where an axis of size 1 broadcasts.

    `axes` is a number of last axes of `x` and first of `y`, one list for both, or a list for each.
    """
    of_x, of_y = ([axis_in(z, axis, "tensordot") for axis in own] for z, own in zip((x, y), _paired_axes(x, axes)))
    for in_x, in_y in zip(of_x, of_y):
        if x.shape[in_x] == 1:
            y = reduce.sum(y, in_y, y.dtype, True)
        elif y.shape[in_y] == 1:
            x = reduce.sum(x, in_x, x.dtype, True)
        elif x.shape[in_x] != y.shape[in_y] and min(x.shape[in_x], y.shape[in_y]) > 0:
            raise ValueError(f"tensordot: axis {in_x} of {list(x.shape)} must match axis {in_y} of {list(y.shape)}")
    rest_x, rest_y = ([axis for axis in range(z.ndim) if axis not in own] for z, own in ((x, of_x), (y, of_y)))
    sizes_x, sizes_y = sizes_of(x), sizes_of(y)
    summed = math.prod(sizes_x[axis] for axis in of_x)
    rows, columns = (
        reshape(transpose(x, rest_x + of_x), [-1, summed]),
        reshape(transpose(y, of_y + rest_y), [summed, -1]),
    )
    shape = [sizes_x[axis] for axis in rest_x] + [sizes_y[axis] for axis in rest_y]
    return reshape(matmul(rows, columns), shape or [1] * scalar_rank(), name)


def inner(x: Value, y: Value, name: str | None = None) -> Value:
    """The sums of products over the last axes of both. A tensor of one element just multiplies."""
    if any(all(size == 1 for size in z.shape) for z in (x, y)):
        return x * y
    if x.shape[-1] != y.shape[-1] and min(x.shape[-1], y.shape[-1]) > 0:
        raise ValueError(f"inner: the last axes must match, got the shapes {list(x.shape)} and {list(y.shape)}")
    return tensordot(x, y, [[-1], [-1]], name)


def cdist(
    x: Value,
    y: Value,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Value:
    """The p-norm distance [..., m, n] of each row of `x` [..., m, d] from each of `y` [..., n, d].

    Args:
        compute_mode: Whether a Euclidean distance comes from a matrix product, which is quick and less exact.
    """
    modes = ("use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary", "donot_use_mm_for_euclid_dist")
    check_choice("cdist", "compute_mode", compute_mode, modes)
    is_large = max(x.shape[-2], y.shape[-2]) > 25
    if p != 2 or compute_mode not in modes[: 1 + is_large]:
        return norm(unsqueeze(x, -2) - unsqueeze(y, -3), p, -1, name=name)
    squares = reduce.sum(x * x, -1, keepdim=True) + unsqueeze(reduce.sum(y * y, -1), -2)
    return (squares - 2 * matmul(x, y, transpose_y=True)).clip(0).sqrt()


def vander(x: Value, n: int | None = None, increasing: bool = False, name: str | None = None) -> Value:
    """The powers n - 1, ..., 1, 0 of a vector as columns, or the reverse. By default the matrix is square."""
    n = x.shape[0] if n is None else n
    if x.ndim != 1 or n < 0:
        raise ValueError(f"vander takes a vector and a number of columns, got the shape {list(x.shape)} and {n}")
    powers = [fill_constant(sizes_of(x), x.dtype, 1)]
    for _ in range(n - 1):
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1, name)[:, :n]
