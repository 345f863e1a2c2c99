"""`paddle.complex`: arithmetic on ComplexVariables. Of two operands, one may be real."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.complex import ComplexVariable

__all__ = [
    "elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_sub", "kron", "matmul", "reshape", "sum",
    "trace", "transpose",
]  # fmt: skip

Operand = ComplexVariable | Value


def _parts(layer: str, *operands: Any) -> list[tuple[Any, Any]]:
    """Each operand's real and imaginary part."""
    if not any(isinstance(operand, ComplexVariable) for operand in operands):
        raise ValueError(f"paddle.complex.{layer} needs a ComplexVariable: for real tensors, use fluid.layers")
    return [(z.real, z.imag) if isinstance(z, ComplexVariable) else (z, layers.zeros_like(z)) for z in operands]


def _linear(layer: str, function: Callable[..., Value], *operands: Operand, **arguments: Any) -> ComplexVariable:
    return ComplexVariable(*(function(*parts, **arguments) for parts in zip(*_parts(layer, *operands))))


def _bilinear(layer: str, function: Callable[..., Value], x: Operand, y: Operand, **arguments: Any) -> ComplexVariable:
    (a, b), (c, d) = _parts(layer, x, y)
    times = functools.partial(function, **arguments)
    return ComplexVariable(times(a, c) - times(b, d), times(a, d) + times(b, c))


def elementwise_add(x: Operand, y: Operand, axis: int = -1, name: str | None = None) -> ComplexVariable:
    """x + y, broadcast from `axis`."""
    return _linear("elementwise_add", layers.elementwise_add, x, y, axis=axis, name=name)


def elementwise_sub(x: Operand, y: Operand, axis: int = -1, name: str | None = None) -> ComplexVariable:
    """x - y, broadcast from `axis`."""
    return _linear("elementwise_sub", layers.elementwise_sub, x, y, axis=axis, name=name)


def elementwise_mul(x: Operand, y: Operand, axis: int = -1, name: str | None = None) -> ComplexVariable:
    """x · y, broadcast from `axis`."""
    return _bilinear("elementwise_mul", layers.elementwise_mul, x, y, axis=axis, name=name)


def elementwise_div(x: Operand, y: Operand, axis: int = -1, name: str | None = None) -> ComplexVariable:
    """x / y, broadcast from `axis`."""
    _, (real, imag) = _parts("elementwise_div", x, y)
    size = real * real + imag * imag
    return elementwise_mul(x, ComplexVariable(real / size, -imag / size), axis, name)


def matmul(
    x: Operand,
    y: Operand,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> ComplexVariable:
    """alpha · x y over the last two axes. Transposing does not conjugate."""
    options = {"transpose_x": transpose_x, "transpose_y": transpose_y, "alpha": alpha, "name": name}
    return _bilinear("matmul", layers.matmul, x, y, **options)


def kron(x: Operand, y: Operand, name: str | None = None) -> ComplexVariable:
    """The Kronecker product."""
    return _bilinear("kron", layers.kron, x, y, name=name)


def trace(
    input: ComplexVariable, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> ComplexVariable:
    """The sum of the diagonal of two axes, or of the one that lies `offset` above it."""
    return _linear("trace", layers.trace, input, offset=offset, dim1=dim1, dim2=dim2, name=name)


def sum(input: ComplexVariable, dim: Any = None, keep_dim: bool = False, name: str | None = None) -> ComplexVariable:
    """The sum along the axes `dim`, by default all."""
    return _linear("sum", layers.reduce_sum, input, dim=dim, keep_dim=keep_dim, name=name)


def reshape(x: ComplexVariable, shape: Any, inplace: bool = False, name: str | None = None) -> ComplexVariable:
    """The same elements in another shape. With `inplace`, `x` itself changes."""
    result = _linear("reshape", layers.reshape, x, shape=shape, name=name)
    if inplace:
        x.real, x.imag = result.real, result.imag
    return x if inplace else result


def transpose(x: ComplexVariable, perm: Sequence[int], name: str | None = None) -> ComplexVariable:
    """The axes in the order `perm`."""
    return _linear("transpose", layers.transpose, x, perm=perm, name=name)
