"""Products other than the matrix product, distances and similarities, and functions of square matrices."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.ops.math.elementwise import scalar
from fluid_on_torch.ops.math.reduce import scalar_shape, vector_norm
from fluid_on_torch.ops.schema import Meta, Shape, agree, axis_of, broadcast, like, op, product

FIRST_OF_SIZE_THREE = 9
"""The `dim` that tells `cross` to choose its axis."""


def _check_same(x: Shape, y: Shape) -> None:
    if not agree(x, y):
        raise ValueError(f"X and Y must have one shape, got {list(x)} and {list(y)}")


def _dot_shape(X: Meta, Y: Meta, zero_dim: bool) -> Shape:
    _check_same(X.shape, Y.shape)
    if len(X.shape) > 2:
        raise ValueError(f"X and Y must be vectors or batches of them, got the shape {list(X.shape)}")
    return X.shape[:-1] if zero_dim else (*X.shape[:-1], 1)


@op("dot", shape=_dot_shape, lod=None)
def dot(X: Tensor, Y: Tensor, *, zero_dim: bool = False) -> Tensor:
    """Σ x · y along the last axis, which stays with size 1 unless `zero_dim`."""
    _check_same(X.shape, Y.shape)
    return (X * Y).sum(-1, keepdim=not zero_dim).to(X.dtype)


@op("cross", shape=like("X"))
def cross(X: Tensor, Y: Tensor, *, dim: int = FIRST_OF_SIZE_THREE) -> Tensor:
    """The cross product along an axis of size 3: by default the first such."""
    _check_same(X.shape, Y.shape)
    if dim == FIRST_OF_SIZE_THREE:
        if 3 not in X.shape:
            raise ValueError(f"X must have an axis of size 3, got the shape {list(X.shape)}")
        dim = X.shape.index(3)
    return torch.linalg.cross(X, Y, dim=dim)


def _kron_shape(X: Meta, Y: Meta) -> Shape:
    gap = len(X.shape) - len(Y.shape)
    return tuple(map(product, zip((1,) * -gap + X.shape, (1,) * gap + Y.shape)))


@op("kron", shape=_kron_shape, lod=None)
def kron(X: Tensor, Y: Tensor) -> Tensor:
    """The Kronecker product: a copy of Y for each element of X, scaled by it."""
    return torch.kron(X.contiguous(), Y.contiguous())


def _trace_shape(Input: Meta, dim1: int, dim2: int, axis1: int | None, axis2: int | None, zero_dim: bool) -> Shape:
    pair = (dim1 if axis1 is None else axis1, dim2 if axis2 is None else axis2)
    axes = {axis_of(axis, len(Input.shape)) for axis in pair}
    if len(axes) != 2:
        raise ValueError(f"the trace needs two different axes, got {pair} for the shape {list(Input.shape)}")
    return tuple(size for axis, size in enumerate(Input.shape) if axis not in axes) or scalar_shape(zero_dim)


@op("trace", shape=_trace_shape, lod=None)
def trace(
    Input: Tensor,
    *,
    offset: int = 0,
    dim1: int = -2,
    dim2: int = -1,
    axis1: int | None = None,
    axis2: int | None = None,
    zero_dim: bool = False,
) -> Tensor:
    """The sum of a diagonal of two axes, which Paddle 2 calls `axis1` and `axis2`."""
    diagonal = Input.diagonal(offset, dim1 if axis1 is None else axis1, dim2 if axis2 is None else axis2)
    out = diagonal.sum(-1, dtype=Input.dtype)
    return out if out.dim() else scalar(out, zero_dim)


def _dist_shape(X: Meta, Y: Meta, zero_dim: bool) -> Shape:
    broadcast(X.shape, Y.shape)
    return scalar_shape(zero_dim)


@op("dist", shape=_dist_shape, lod=None, grad_reads=("X", "Y", "Out"))
def dist(X: Tensor, Y: Tensor, *, p: float = 2.0, zero_dim: bool = False) -> Tensor:
    """The p-norm of X - Y, over all elements."""
    return scalar(vector_norm((X - Y).flatten(), p, [0], False), zero_dim)


def _check_rows(x: Shape, y: Shape) -> None:
    """Y has a row for each of X's, or one for all."""
    if not agree((x[0], product(x[1:])), (x[0] if y[0] == 1 else y[0], product(y[1:]))):
        raise ValueError(f"Y must have X's shape, or be one row of it, got {list(y)} for {list(x)}")


def _distance_shapes(X: Meta, Y: Meta) -> dict[str, Shape]:
    _check_rows(X.shape, Y.shape)
    return {"Out": (X.shape[0], 1), "sub_result": (X.shape[0], product(X.shape[1:]))}


@op("squared_l2_distance", outputs=("Out", "sub_result"), shape=_distance_shapes, grad_reads=("X", "Y", "sub_result"))
def squared_l2_distance(X: Tensor, Y: Tensor) -> tuple[Tensor, Tensor]:
    """Σ (x - y)² for each row, as [rows, 1], and the differences."""
    _check_rows(X.shape, Y.shape)
    difference = X.flatten(1) - Y.flatten(1)
    return difference.square().sum(1, keepdim=True), difference


def _cos_sim_shapes(X: Meta, Y: Meta) -> dict[str, Shape]:
    if len(X.shape) < 2 or len(X.shape) != len(Y.shape):
        raise ValueError(f"X and Y must have one rank, of 2 or more, got {list(X.shape)} and {list(Y.shape)}")
    return {"Out": (X.shape[0], 1), "XNorm": (X.shape[0], 1), "YNorm": (Y.shape[0], 1)}


@op(
    "cos_sim",
    outputs=("Out", "XNorm", "YNorm"),
    shape=_cos_sim_shapes,
    grad_reads=("X", "Y", "Out", "XNorm", "YNorm"),
    ignore=("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",),
)
def cos_sim(X: Tensor, Y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cosine of the angle between each row of X and Y's row for it, or Y's only row; and the rows' norms."""
    x, y = X.flatten(1), Y.flatten(1)
    _check_rows(x.shape, y.shape)
    x_norm, y_norm = (torch.linalg.vector_norm(rows, 2, 1, True).clamp(min=1e-4) for rows in (x, y))  # As in Paddle.
    return (x * y).sum(1, keepdim=True) / (x_norm * y_norm), x_norm, y_norm


def _bilinear_shape(X: Meta, Y: Meta, Weight: Meta) -> Shape:
    if len(Weight.shape) != 3 or not (agree(X.shape, (-1, Weight.shape[1])) and agree(Y.shape, (-1, Weight.shape[2]))):
        shapes = [list(meta.shape) for meta in (X, Y, Weight)]
        raise ValueError(f"X, Y and Weight must be [rows, m], [rows, n] and [size, m, n], got {shapes}")
    return (X.shape[0], Weight.shape[0])


@op("bilinear_tensor_product", shape=_bilinear_shape, grad_reads=("X", "Y", "Weight"))
def bilinear_tensor_product(X: Tensor, Y: Tensor, Weight: Tensor, Bias: Tensor | None = None) -> Tensor:
    """x · Weight[k] · y + Bias[k] for each row and each k."""
    out = (X @ Weight * Y).sum(2).t()
    return out if Bias is None else out + Bias.flatten()


@op("conv_shift", shape=like("X"))
def conv_shift(X: Tensor, Y: Tensor) -> Tensor:
    """The circular correlation of each row of X [rows, m] with the same row of Y [rows, n], for an odd n ≤ m."""
    width = Y.shape[1]
    if width % 2 == 0 or width > X.shape[1] or X.shape[0] != Y.shape[0]:
        raise ValueError(f"Y must have X's rows and an odd width within X's, got {list(Y.shape)} for {list(X.shape)}")
    half = width // 2
    wrapped = torch.cat([X[:, X.shape[1] - half :], X, X[:, :half]], 1)
    return (wrapped.unfold(1, width, 1) @ Y.unsqueeze(2)).squeeze(2)


def _fsp_shape(X: Meta, Y: Meta) -> Shape:
    if len(X.shape) != 4 or not agree(X.shape[2:], Y.shape[2:]):
        raise ValueError(f"X and Y must be NCHW images of one size, got {list(X.shape)} and {list(Y.shape)}")
    return (*X.shape[:2], Y.shape[1])


@op("fsp", shape=_fsp_shape)
def flow_of_solution(X: Tensor, Y: Tensor) -> Tensor:
    """The mean product of each channel of X [n, a, h, w] with each of Y [n, b, h, w], as [n, a, b]."""
    return X.flatten(2) @ Y.flatten(2).transpose(1, 2) / (X.shape[2] * X.shape[3])


def _einsum_shape(Operands: list[Meta], equation: str, zero_dim: bool) -> Shape:
    terms, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Shape] = {".": ()}
    for term, operand in zip(terms.split(","), Operands, strict=True):
        rest = operand.shape
        for letter in term:
            count = len(operand.shape) - len(term) + 1 if letter == "." else 1
            sizes[letter], rest = broadcast(sizes.get(letter, ()), rest[:count]), rest[count:]
    kept = result if arrow else [".", *sorted(name for name in sizes if name != "." and terms.count(name) == 1)]
    return tuple(size for letter in kept for size in sizes[letter]) or scalar_shape(zero_dim)


@op("einsum", view_of=("Operands",), shape=_einsum_shape, unused=("InnerCache?", "XShape?"), lod=None)
def einsum(Operands: list[Tensor], *, equation: str, zero_dim: bool = False) -> Tensor:
    """A sum of products in Einstein's notation."""
    out = torch.einsum(equation, *Operands)
    return out if out.dim() else scalar(out, zero_dim)


@op("inverse", outputs="Output", shape=like("Input"), grad_reads=("Output",))
def inverse(Input: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return torch.linalg.inv(Input)


@op("cholesky", shape=like("X"), grad_reads=("Out",))
def cholesky(X: Tensor, *, upper: bool = False) -> Tensor:
    """The triangular factor of each positive definite matrix."""
    return torch.linalg.cholesky(X, upper=upper)


@op("matrix_power", shape=like("X"))
def matrix_power(X: Tensor, *, n: int) -> Tensor:
    """Each matrix to the power n."""
    return torch.linalg.matrix_power(X, n)


@op("determinant", shape=lambda Input, zero_dim: Input.shape[:-2] or scalar_shape(zero_dim), lod=None)
def determinant(Input: Tensor, *, zero_dim: bool = False) -> Tensor:
    """The determinant of each matrix."""
    out = torch.linalg.det(Input)
    return out if out.dim() else scalar(out, zero_dim)
