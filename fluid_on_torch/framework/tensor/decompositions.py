"""Factoring matrices, solving linear systems, and covariances. Axes before the last two are a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.complex_numbers import complex, conj, imag, is_complex, real
from fluid_on_torch.framework.tensor.fluid_functions import fill_constant
from fluid_on_torch.framework.tensor.gather_scatter import where
from fluid_on_torch.framework.tensor.linalg import diagonal, inverse, matmul, norm
from fluid_on_torch.framework.tensor.manipulation import moveaxis, reshape, squeeze, tril, unsqueeze
from fluid_on_torch.framework.tensor.math import clip
from fluid_on_torch.framework.tensor.v2_operands import apply, converted, sizes_of
from fluid_on_torch.framework.value import Value

__all__ = [
    "cholesky_solve", "cond", "corrcoef", "cov", "eig", "eigh", "eigvals", "eigvalsh", "householder_product", "lstsq",
    "lu", "lu_unpack", "matrix_rank", "multi_dot", "pca_lowrank", "pinv", "qr", "slogdet", "solve", "svd",
    "triangular_solve",
]  # fmt: skip

_EIGEN = ("Eigenvalues", "Eigenvectors")


def _adjoint(x: Value) -> Value:
    return moveaxis(conj(x) if is_complex(x) else x, -1, -2)


def svd(x: Value, full_matrices: bool = False, name: str | None = None) -> tuple[Value, Value, Value]:
    """U, S and VH with x = U · diag(S) · VH."""
    return emit("svd", name=name, outputs=("U", "S", "VH"), X=x, full_matrices=full_matrices)


def qr(x: Value, mode: str = "reduced", name: str | None = None) -> Any:
    """An orthonormal Q and an upper triangular R with x = Q · R. The mode "r" gives R alone."""
    check_choice("qr", "mode", mode, ("reduced", "complete", "r"))
    q, r = emit("qr", name=name, outputs=("Q", "R"), X=x, mode=mode)
    return r if mode == "r" else (q, r)


def eig(x: Value, name: str | None = None) -> tuple[Value, Value]:
    """The complex eigenvalues, and the right eigenvectors as columns."""
    return emit("eig", name=name, outputs=_EIGEN, X=x)


def eigvals(x: Value, name: str | None = None) -> Value:
    """The complex eigenvalues."""
    return emit("eigvals", name=name, X=x)


def eigh(x: Value, UPLO: str = "L", name: str | None = None) -> tuple[Value, Value]:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, of which only one triangle is read."""
    return emit("eigh", name=name, outputs=_EIGEN, X=x, UPLO=UPLO)


def eigvalsh(x: Value, UPLO: str = "L", name: str | None = None) -> Value:
    """The eigenvalues of `eigh`."""
    return emit("eigvalsh", name=name, X=x, UPLO=UPLO)


def lu(x: Value, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> tuple[Value, ...]:
    """L and U in one matrix, and the swapped rows counted from 1. With `get_infos`, also where a factor is singular."""
    return emit("lu", name=name, outputs=("Out", "Pivots", "Infos"), X=x, pivots=pivot)[: 2 + bool(get_infos)]


def lu_unpack(
    x: Value, y: Value, unpack_ludata: bool = True, unpack_pivots: bool = True, name: str | None = None
) -> tuple[Value, Value, Value]:
    """P, L and U from the two results of `lu`."""
    wanted: dict[str, Any] = {"unpack_ludata": unpack_ludata, "unpack_pivots": unpack_pivots}
    return emit("lu_unpack", name=name, outputs=("Pmat", "L", "U"), X=x, Pivots=y, **wanted)


def solve(x: Value, y: Value, name: str | None = None) -> Value:
    """The `out` with x · out = y."""
    return emit("solve", name=name, X=x, Y=y)


def triangular_solve(
    x: Value,
    y: Value,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Value:
    """`solve` for one triangle of `x`, or for its transpose. A `unitriangular` one has ones on its diagonal."""
    return emit("triangular_solve", name=name, X=x, Y=y, upper=upper, transpose=transpose, unitriangular=unitriangular)


def cholesky_solve(x: Value, y: Value, upper: bool = False, name: str | None = None) -> Value:
    """The `out` with A · out = x, where `y` is the Cholesky factor of A."""
    return emit("cholesky_solve", name=name, X=x, Y=y, upper=upper)


def lstsq(
    x: Value, y: Value, rcond: float | None = None, driver: str | None = None, name: str | None = None
) -> tuple[Value, Value, Value, Value]:
    """The least-squares solution of x · out = y, its squared errors, and the rank and the singular values of `x`.

    The errors are empty unless `x` is tall. Only the drivers "gelsd" and "gelss" give singular values, and "gels" gives
    no rank. Singular values below `rcond` times the greatest count as zero.
    """
    driver = driver or "gelsy"
    check_choice("lstsq", "driver", driver, ("gels", "gelsy", "gelsd", "gelss"))
    if rcond is None:
        rcond = (1e-15 if x.dtype == VarType.FP64 else 1e-7) * max(x.shape[-2:])
    slots = ("Solution", "Residuals", "Rank", "SingularValues")
    solution, errors, rank, values = apply("lstsq", name=name, outputs=slots, X=x, Y=y, rcond=rcond, driver=driver)
    rank = fill_constant([0], "int32", 0) if driver == "gels" else rank
    return solution, errors, rank, values if driver in ("gelsd", "gelss") else fill_constant([0], x.dtype, 0)


def matrix_rank(x: Value, tol: Any = None, hermitian: bool = False, name: str | None = None) -> Value:
    """How many singular values exceed `tol`: by default the greatest · the longer side · the type's epsilon."""
    least: dict[str, Any] = {"TolTensor": converted(tol, x.dtype)} if isinstance(tol, Value) else {"tol": tol}
    return apply("matrix_rank", name=name, X=x, use_default_tol=tol is None, hermitian=hermitian, **least)


def slogdet(x: Value, name: str | None = None) -> Value:
    """The determinants' signs, stacked on the logarithms of their sizes."""
    return apply("slogdeterminant", name=name, Input=x)


def multi_dot(x: Sequence[Value], name: str | None = None) -> Value:
    """The product of a chain of matrices, in the cheapest order."""
    return apply("multi_dot", name=name, X=list(x))


def pinv(x: Value, rcond: Any = 1e-15, hermitian: bool = False, name: str | None = None) -> Value:
    """The pseudo-inverse. Singular values up to `rcond` times the greatest count as zero."""
    if hermitian:
        values, left = eigh(x)
        right = left
    else:
        left, values, adjoint = svd(x)
        right = _adjoint(adjoint)
    is_kept = abs(values) > reduce.max(abs(values), -1, True) * rcond
    inverses = where(is_kept, 1 / where(is_kept, values, 1.0), 0.0)
    return matmul(right * unsqueeze(inverses, -2), _adjoint(left), name=name)


def _matrix_norm(x: Value, p: Any) -> Value:
    if p == "fro":
        return norm(x, p, [-2, -1])
    if p == "nuc":
        return reduce.sum(svd(x)[1], -1)
    return (reduce.max if p > 0 else reduce.min)(reduce.sum(abs(x), -2 if abs(p) == 1 else -1), -1)


def cond(x: Value, p: Any = None, name: str | None = None) -> Value:
    """The condition number |x| · |x⁻¹| in a matrix norm: 2 by default, or -2, ±1, ±inf, "fro" or "nuc"."""
    check_choice("cond", "p", p, (None, 2, -2, 1, -1, math.inf, -math.inf, "fro", "nuc"))
    if p not in (None, 2, -2):
        return _matrix_norm(x, p) * _matrix_norm(inverse(x), p)
    values = svd(x)[1]
    greatest, least = reduce.max(values, -1), reduce.min(values, -1)
    return least / greatest if p == -2 else greatest / least


def cov(
    x: Value,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Value | None = None,
    aweights: Value | None = None,
    name: str | None = None,
) -> Value:
    """The covariances of the rows of `x`, or without `rowvar` of its columns.

    Args:
        ddof: Makes the estimate unbiased.
        fweights: How often each observation was made.
        aweights: How much each observation counts.
    """
    if x.ndim not in (1, 2):
        raise ValueError(f"cov takes a vector or a matrix, got the shape {list(x.shape)}")
    rows = reshape(x, [1, -1]) if x.ndim == 1 else x if rowvar or x.shape[0] == 1 else x.T
    weights = fill_constant(sizes_of(rows)[1:], x.dtype, 1)
    for given in (fweights, aweights):
        weights = weights if given is None else weights * converted(given, x.dtype)
    total = reduce.sum(weights)
    lost = int(ddof) if aweights is None or not ddof else reduce.sum(weights * aweights) / total
    centred = rows - reduce.sum(rows * weights, 1, keepdim=True) / total
    out = matmul(centred, _adjoint(centred * weights), name=name) / (total - lost)
    return squeeze(out) if out.shape[0] == 1 else out


def corrcoef(x: Value, rowvar: bool = True, name: str | None = None) -> Value:
    """Pearson's correlations of the rows of `x`, or without `rowvar` of its columns."""
    covariances = cov(x, rowvar)
    if covariances.ndim < 2:
        return covariances / covariances
    deviations = emit("sqrt", X=abs(diagonal(covariances)))
    out = covariances / unsqueeze(deviations, 1) / deviations
    return complex(clip(real(out), -1, 1), clip(imag(out), -1, 1)) if is_complex(out) else clip(out, -1, 1, name)


def householder_product(x: Value, tau: Value, name: str | None = None) -> Value:
    """The first columns of Π (I - tauᵢ vᵢ vᵢᴴ), where vᵢ is column i of `x` below the diagonal, after a 1."""
    out = converted(emit("eye", num_rows=x.shape[-2], num_columns=x.shape[-1]), x.dtype)
    vectors = tril(x, -1) + out
    for column in reversed(range(tau.shape[-1])):
        vector = vectors[..., column : column + 1]
        out = out - unsqueeze(tau[..., column : column + 1], -1) * matmul(vector, matmul(_adjoint(vector), out))
    return out


def pca_lowrank(
    x: Value, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Value, Value, Value]:
    """U, S and V of the first `q` principal components, by default 6. They are exact, so `niter` is only a hint."""
    q = min(6, *x.shape[-2:]) if q is None else q
    if not 0 <= q <= min(x.shape[-2:]):
        raise ValueError(f"pca_lowrank: q must lie in [0, {min(x.shape[-2:])}], got {q}")
    left, values, right = svd(x - reduce.mean(x, -2, True) if center else x)
    return left[..., :q], values[..., :q], _adjoint(right)[..., :q]
