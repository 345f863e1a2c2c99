"""Factoring matrices and solving linear systems. Axes before the last two are a batch."""

from __future__ import annotations

import torch
from torch import Tensor, linalg

from fluid_on_torch.ops.math.complex_numbers import complex_like, real_like
from fluid_on_torch.ops.math.elementwise import scalar
from fluid_on_torch.ops.math.reduce import scalar_shape
from fluid_on_torch.ops.schema import Meta, Shape, broadcast, op

_EIGEN = ("Eigenvalues", "Eigenvectors")


def _sizes(X: Meta) -> tuple[Shape, int, int, int]:
    """The batch, the rows, the columns, and the lesser of those two."""
    if len(X.shape) < 2:
        raise ValueError(f"a matrix or a batch of them is needed, got the shape {list(X.shape)}")
    return X.shape[:-2], *X.shape[-2:], min(X.shape[-2:])  # type: ignore[return-value]


def _per_matrix(values: Tensor, zero_dim: bool) -> Tensor:
    return values if values.ndim else scalar(values, zero_dim)


def _svd_shapes(X: Meta, full_matrices: bool) -> dict[str, Shape | Meta]:
    batch, rows, columns, least = _sizes(X)
    return {
        "U": (*batch, rows, rows if full_matrices else least),
        "S": real_like(X._replace(shape=(*batch, least))),
        "VH": (*batch, columns if full_matrices else least, columns),
    }


@op("svd", outputs=("U", "S", "VH"), shape=_svd_shapes, lod=None)
def svd(X: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """X = U · diag(S) · VH. The vectors' signs are arbitrary, and may not be Paddle's."""
    return tuple(linalg.svd(X, full_matrices))


def _qr_shapes(X: Meta, mode: str) -> dict[str, Shape]:
    batch, rows, columns, least = _sizes(X)
    inner = rows if mode == "complete" else least
    return {"Q": (0,) if mode == "r" else (*batch, rows, inner), "R": (*batch, inner, columns)}


@op("qr", outputs=("Q", "R"), shape=_qr_shapes, lod=None)
def qr(X: Tensor, *, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """X = Q · R, with an orthonormal Q and an upper triangular R."""
    return tuple(linalg.qr(X, mode))


def _eig_shapes(X: Meta) -> dict[str, Meta]:
    return {"Eigenvalues": complex_like(X._replace(shape=X.shape[:-1])), "Eigenvectors": complex_like(X)}


@op("eig", outputs=_EIGEN, shape=_eig_shapes, lod=None)
def eig(X: Tensor) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, and the right eigenvectors as columns."""
    return tuple(linalg.eig(X))


@op("eigvals", shape=lambda X: _eig_shapes(X)["Eigenvalues"], lod=None)
def eigvals(X: Tensor) -> Tensor:
    """The complex eigenvalues."""
    return linalg.eigvals(X)


def _eigh_shapes(X: Meta) -> dict[str, Meta]:
    return {"Eigenvalues": real_like(X._replace(shape=X.shape[:-1])), "Eigenvectors": X}


@op("eigh", "eigvalsh", outputs=_EIGEN, shape=_eigh_shapes, lod=None, ignore=("is_test",))
def eigh(X: Tensor, *, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues and the eigenvectors of the Hermitian matrix that has X's lower or upper triangle."""
    return tuple(linalg.eigh(X, UPLO))


def _lu_shapes(X: Meta) -> dict[str, Meta]:
    batch, _, _, least = _sizes(X)
    infos = Meta(batch or (1,), torch.int32)
    return {"Out": X, "Pivots": Meta((*batch, least), torch.int32), "Infos": infos}


@op("lu", outputs=("Out", "Pivots", "Infos"), shape=_lu_shapes, lod=None)
def lu(X: Tensor, *, pivots: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """L and U in one matrix, the rows that were swapped (counted from 1), and where a factor is singular."""
    factors, swaps, infos = linalg.lu_factor_ex(X, pivot=pivots)
    return factors, swaps, _per_matrix(infos, False)


def _unpacked_shapes(X: Meta) -> dict[str, Shape]:
    batch, rows, columns, least = _sizes(X)
    return {"Pmat": (*batch, rows, rows), "L": (*batch, rows, least), "U": (*batch, least, columns)}


@op("lu_unpack", outputs=("Pmat", "L", "U"), shape=_unpacked_shapes, lod=None, grad=("X",))
def lu_unpack(
    X: Tensor, Pivots: Tensor, *, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """P, L and U from the results of `lu`. Those that weren't asked for are empty."""
    swaps, lower, upper = torch.lu_unpack(X, Pivots.int().contiguous(), unpack_ludata, unpack_pivots)
    return swaps, lower, upper


def _solution_shape(X: Meta, Y: Meta) -> Shape:
    if len(Y.shape) == 1 or (len(Y.shape) == len(X.shape) - 1 and Y.shape == X.shape[:-1]):
        return X.shape[:-1]
    return (*broadcast(X.shape[:-2], Y.shape[:-2]), X.shape[-1], Y.shape[-1])


@op("solve", shape=_solution_shape, lod=None)
def solve(X: Tensor, Y: Tensor) -> Tensor:
    """The Out with X · Out = Y."""
    return linalg.solve(X, Y)


@op("triangular_solve", shape=_solution_shape, lod=None)
def triangular_solve(
    X: Tensor, Y: Tensor, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """The same for one triangle of X, or for its transpose."""
    return linalg.solve_triangular(X.mT if transpose else X, Y, upper=upper != transpose, unitriangular=unitriangular)


@op("cholesky_solve", shape=lambda X, Y: _solution_shape(Y, X), lod=None)
def cholesky_solve(X: Tensor, Y: Tensor, *, upper: bool = False) -> Tensor:
    """The Out with A · Out = X, where Y is the Cholesky factor of A."""
    return torch.cholesky_solve(X, Y.triu() if upper else Y.tril(), upper)


def _lstsq_shapes(X: Meta, Y: Meta) -> dict[str, Shape | Meta]:
    batch, rows, columns, least = _sizes(X)
    return {
        "Solution": (*batch, columns, Y.shape[-1]),
        "Residuals": (*batch, Y.shape[-1]) if rows > columns else (0,),
        "Rank": Meta(batch, torch.int32),
        "SingularValues": (*batch, least),
    }


@op("lstsq", outputs=("Solution", "Residuals?", "Rank", "SingularValues"), shape=_lstsq_shapes, lod=None, grad=False)
def lstsq(X: Tensor, Y: Tensor, *, rcond: float = 0.0, driver: str = "gelsy") -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The Solution that minimizes |X · Solution - Y|, its squared errors if X is tall, and X's rank and spectrum."""
    # torch's "gelsy" reads pivots that it never set, so the same minimum is found through singular values.
    solution, _, rank, values = linalg.lstsq(X.cpu(), Y.cpu(), rcond, driver="gelsd" if driver == "gelsy" else driver)
    solution, rank, values = solution.to(X.device), rank.to(X.device), values.to(X.device)
    residuals = (X @ solution - Y).square().sum(-2) if X.shape[-2] > X.shape[-1] else X.new_empty(0)
    return solution, residuals, rank.int(), values


def _rank_shape(X: Meta, TolTensor: Meta | None, zero_dim: bool) -> Meta:
    return Meta(broadcast(X.shape[:-2], TolTensor.shape if TolTensor else ()) or scalar_shape(zero_dim), torch.int32)


@op("matrix_rank", shape=_rank_shape, lod=None, grad=False)
def matrix_rank(
    X: Tensor,
    TolTensor: Tensor | None = None,
    *,
    tol: float = 0.0,
    use_default_tol: bool = True,
    hermitian: bool = False,
    zero_dim: bool = False,
) -> Tensor:
    """How many singular values exceed the tolerance: by default the greatest · the longer side · epsilon."""
    values = linalg.eigvalsh(X).abs() if hermitian else linalg.svdvals(X)
    if TolTensor is not None:
        least = TolTensor.unsqueeze(-1)
    elif use_default_tol:
        least = values.amax(-1, keepdim=True) * max(X.shape[-2:]) * torch.finfo(values.dtype).eps
    else:
        least = values.new_full((), tol)
    return _per_matrix((values > least).sum(-1, dtype=torch.int32), zero_dim)


def _slogdet_shape(Input: Meta, zero_dim: bool) -> Shape:
    return (2, *(Input.shape[:-2] or scalar_shape(zero_dim)))


@op("slogdeterminant", shape=_slogdet_shape, lod=None)
def slogdeterminant(Input: Tensor, *, zero_dim: bool = False) -> Tensor:
    """The determinants' signs, stacked on the logarithms of their sizes."""
    return torch.stack([_per_matrix(part, zero_dim) for part in linalg.slogdet(Input)])


def _chain_shape(X: list[Meta], zero_dim: bool) -> Shape:
    return (*X[0].shape[:-1], *X[-1].shape[1:]) or scalar_shape(zero_dim)


@op("multi_dot", shape=_chain_shape, lod=None)
def multi_dot(X: list[Tensor], *, zero_dim: bool = False) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors."""
    return _per_matrix(linalg.multi_dot(X), zero_dim)
