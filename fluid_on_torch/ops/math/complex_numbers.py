"""Ops that build complex tensors and take them apart."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Meta, broadcast, like, op


def real_like(X: Meta) -> Meta:
    """X's declaration, with the type of its real part."""
    return X._replace(dtype=X.dtype.to_real() if X.dtype and X.dtype.is_complex else X.dtype)


def complex_like(X: Meta) -> Meta:
    """X's declaration, with the complex type that holds it."""
    return X._replace(dtype=torch.promote_types(X.dtype or torch.float32, torch.complex64))


@op("real", view_of=("X",), shape=real_like)
def real(X: Tensor) -> Tensor:
    """The real parts."""
    return X.real


@op("imag", view_of=("X",), shape=real_like)
def imag(X: Tensor) -> Tensor:
    """The imaginary parts."""
    return X.imag


@op("conj", view_of=("X",), shape=like("X"))
def conj(X: Tensor) -> Tensor:
    """The complex conjugates."""
    return X.conj_physical()


@op("angle", shape=real_like)
def angle(X: Tensor) -> Tensor:
    """The arguments, in (-π, π]."""
    return X.angle()


@op("complex", shape=lambda X, Y: complex_like(X._replace(shape=broadcast(X.shape, Y.shape))))
def from_parts(X: Tensor, Y: Tensor) -> Tensor:
    """X + iY, with broadcasting."""
    return torch.complex(X, Y)


@op("as_complex", view_of=("X",), shape=lambda X: complex_like(X._replace(shape=X.shape[:-1])), lod=None)
def as_complex(X: Tensor) -> Tensor:
    """Pairs [..., 2] as complex numbers [...]."""
    if X.shape[-1:] != (2,):
        raise ValueError(f"the last axis must hold a real and an imaginary part, got the shape {list(X.shape)}")
    is_aligned = X.is_contiguous() and X.storage_offset() % 2 == 0
    return torch.view_as_complex(X) if is_aligned else torch.complex(*X.unbind(-1))


@op("as_real", view_of=("X",), shape=lambda X: real_like(X._replace(shape=(*X.shape, 2))), lod=None)
def as_real(X: Tensor) -> Tensor:
    """Complex numbers [...] as pairs [..., 2]."""
    return torch.view_as_real(X.resolve_conj())
