"""Products and norms."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.manipulation import reshape
from fluid_on_torch.framework.tensor.v2_operands import Axes, apply, as_list
from fluid_on_torch.framework.value import Value

__all__ = [
    "addmm", "bmm", "cholesky", "cross", "det", "diag", "diagonal", "dist", "dot", "einsum", "inverse", "matmul",
    "matrix_power", "mm", "mv", "norm", "outer", "trace",
]  # fmt: skip


def matmul(x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None) -> Value:
    """The matrix product, with NumPy's rules for vectors and batches."""
    return apply("matmul_v2", name=name, X=x, Y=y, trans_x=transpose_x, trans_y=transpose_y)


def mm(input: Value, mat2: Value, name: str | None = None) -> Value:
    """`matmul`."""
    return matmul(input, mat2, name=name)


def bmm(x: Value, y: Value, name: str | None = None) -> Value:
    """The products of two batches of matrices."""
    return emit("bmm", name=name, X=x, Y=y)


def mv(x: Value, vec: Value, name: str | None = None) -> Value:
    """A matrix times a vector."""
    return emit("mv", name=name, X=x, Vec=vec)


def dot(x: Value, y: Value, name: str | None = None) -> Value:
    """The inner product of two vectors, or of each pair of rows."""
    return apply("dot", name=name, X=x, Y=y)


def outer(x: Value, y: Value, name: str | None = None) -> Value:
    """Each element of `x` times each of `y`, as a matrix."""
    return matmul(reshape(x, [-1, 1]), reshape(y, [1, -1]), name=name)


def addmm(input: Value, x: Value, y: Value, beta: float = 1.0, alpha: float = 1.0, name: str | None = None) -> Value:
    """beta · input + alpha · x @ y."""
    return emit("addmm", name=name, Input=input, X=x, Y=y, Alpha=float(alpha), Beta=float(beta))


def cross(x: Value, y: Value, axis: int | None = 9, name: str | None = None) -> Value:
    """The cross product along an axis, by default the first of size 3."""
    return emit("cross", name=name, X=x, Y=y, dim=axis)


def einsum(equation: str, *operands: Value) -> Value:
    """A sum of products in Einstein's notation."""
    return apply("einsum", Operands=list(operands), equation=equation)


def norm(x: Value, p: Any = "fro", axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Value:
    """The p-norm of the elements along one axis, two or all. "fro" is p = 2."""
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"norm: p must be a number or 'fro', got {p!r}")
    axes, order = as_list(axis), 2.0 if p == "fro" else float(p)
    if len(axes) < 2:
        return apply(
            "p_norm", name=name, X=x, porder=order, axis=axes[0] if axes else -1, keepdim=keepdim, asvector=not axes
        )
    if order == 2:
        return apply("frobenius_norm", name=name, X=x, dim=axes, keep_dim=keepdim)
    if order == 0:
        raise ValueError(f"norm: p = 0 takes one axis, got {axes}")
    sizes = emit("abs", X=x)
    if abs(order) == float("inf"):
        return (reduce.max if order > 0 else reduce.min)(sizes, axes, keepdim, name)
    return emit("pow", name=name, X=reduce.sum(sizes**order, axes, None, keepdim), factor=1 / order)


def dist(x: Value, y: Value, p: float = 2, name: str | None = None) -> Value:
    """The p-norm of x - y."""
    return apply("dist", name=name, X=x, Y=y, p=float(p))


def trace(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Value:
    """The sum of a diagonal."""
    return apply("trace", name=name, Input=x, offset=offset, axis1=axis1, axis2=axis2)


def diagonal(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Value:
    """A diagonal, as the last axis."""
    return emit("diagonal", name=name, Input=x, offset=offset, axis1=axis1, axis2=axis2)


def inverse(x: Value, name: str | None = None) -> Value:
    """The inverse of each matrix."""
    return emit("inverse", name=name, Input=x)


def det(x: Value, name: str | None = None) -> Value:
    """The determinant of each matrix."""
    return apply("determinant", name=name, Input=x)


def cholesky(x: Value, upper: bool = False, name: str | None = None) -> Value:
    """The triangular L with L @ Lᵀ = x, or its transpose."""
    return emit("cholesky", name=name, X=x, upper=upper)


def matrix_power(x: Value, n: int, name: str | None = None) -> Value:
    """Each matrix to an integer power."""
    return emit("matrix_power", name=name, X=x, n=n)


def diag(x: Value, offset: int = 0, padding_value: float = 0, name: str | None = None) -> Value:
    """The matrix that has the vector `x` on a diagonal, or that diagonal of the matrix `x`."""
    return emit("diag_v2", name=name, X=x, offset=offset, padding_value=float(padding_value))
