"""Products of matrices and vectors, and the distances and similarities built on them."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.framework import Value, check_type, check_variable_and_dtype, emit, mode
from fluid_on_torch.framework.checks import FLOATS, NUMBERS, require
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.math import emit_named

__all__ = [
    "addmm", "bilinear_tensor_product", "bmm", "cos_sim", "cross", "dist", "dot", "fsp_matrix", "kron", "matmul", "mul",
    "t", "trace",
]  # fmt: skip


def _check_pair(layer: str, x: Value, y: Value, dtypes: tuple[str, ...] = FLOATS) -> None:
    check_variable_and_dtype(x, "x", dtypes, layer)
    check_variable_and_dtype(y, "y", dtypes, layer)


def mul(x: Value, y: Value, x_num_col_dims: int = 1, y_num_col_dims: int = 1, name: str | None = None) -> Value:
    """[a..., k...] by [k..., b...] to [a..., b...], where the two counts say how many leading axes each has."""
    _check_pair("mul", x, y)
    return emit("mul", X=x, Y=y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims, name=name)


def matmul(
    x: Value,
    y: Value,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Value:
    """alpha · x y over the last two axes. Before any transposing, a vector x is a row and a vector y a column.

    Args:
        transpose_x: Transposes the last two axes of `x` first.
        transpose_y: Transposes the last two axes of `y` first.

    Example:
        >>> queries, keys = fluid.data("q", [None, 5, 8]), fluid.data("k", [None, 7, 8])
        >>> fluid.layers.matmul(queries, keys, transpose_y=True).shape
        (-1, 5, 7)
    """
    if not mode.eager:
        _check_pair("matmul", x, y)
        # The op checks all this too, but scripts catch these exception types from the layer.
        shapes = f"got the shapes {list(x.shape)} and {list(y.shape)}"
        width, height = (
            (1, *x.shape)[-2 if transpose_x else -1],
            (*y.shape, 1)[: max(len(y.shape), 2)][-2:][transpose_y],
        )
        require(width == height or -1 in (width, height), f"matmul: x's width must equal y's height, {shapes}")
        if any(a != b and min(a, b) > 1 for a, b in zip(x.shape[-3::-1], y.shape[-3::-1])):
            raise ValueError(f"matmul: the leading axes of x and y must match, {shapes}")
    return emit("matmul", X=x, Y=y, transpose_X=transpose_x, transpose_Y=transpose_y, alpha=float(alpha), name=name)


def bmm(x: Value, y: Value, name: str | None = None) -> Value:
    """[batch, m, k] by [batch, k, n] to [batch, m, n]."""
    return emit("bmm", X=x, Y=y, name=name)


def addmm(input: Value, x: Value, y: Value, alpha: float = 1.0, beta: float = 1.0, name: str | None = None) -> Value:
    """beta · input + alpha · x y, for matrices."""
    _check_pair("addmm", x, y)
    check_variable_and_dtype(input, "input", FLOATS, "addmm")
    return emit("addmm", Input=input, X=x, Y=y, Alpha=alpha, Beta=beta, name=name)


def dot(x: Value, y: Value, name: str | None = None) -> Value:
    """The inner product of two vectors, as [1], or of the rows of two matrices, as [rows, 1]."""
    _check_pair("dot", x, y, ("float32", "float64", "int32", "int64"))
    return emit_named("dot", x, name, Y=y)


def cross(input: Value, other: Value, dim: int | None = None) -> Value:
    """The cross product along an axis of size 3: by default the first such."""
    return emit("cross", X=input, Y=other, dim=dim)


def kron(x: Value, y: Value, out: Value | None = None, name: str | None = None) -> Value:
    """The Kronecker product: a copy of `y` for each element of `x`, scaled by it.

    Args:
        out: An existing variable to write the result to.
    """
    _check_pair("kron", x, y, NUMBERS)
    return emit("kron", X=x, Y=y, name=name, into={"Out": out})


def t(input: Value, name: str | None = None) -> Value:
    """A matrix transposed, or a vector as it is."""
    check_variable_and_dtype(input, "input", NUMBERS, "t")
    if len(input.shape) > 2:
        raise ValueError(f"t: the input must have rank 1 or 2, got the shape {list(input.shape)}; use transpose")
    return input if len(input.shape) < 2 else emit("transpose2", X=input, axis=[1, 0], layer="t", name=name)


def trace(
    input: Value, offset: int = 0, dim1: int = 0, dim2: int = 1, out: Value | None = None, name: str | None = None
) -> Value:
    """The sum of the diagonal of two axes, or of the one that lies `offset` above it.

    Args:
        out: An existing variable to write the result to.
    """
    check_variable_and_dtype(input, "input", NUMBERS, "trace")
    rank = len(input.shape)
    require(
        rank > 1 and -rank <= dim1 < rank and -rank <= dim2 < rank and (dim1 - dim2) % rank,
        f"trace: dim1 and dim2 must be two axes of the shape {list(input.shape)}, got {dim1} and {dim2}",
    )
    return emit("trace", Input=input, offset=offset, dim1=dim1, dim2=dim2, name=name, into={"Out": out})


def dist(x: Value, y: Value, p: float = 2) -> Value:
    """The p-norm of x - y over all elements, with shape [1]."""
    _check_pair("dist", x, y)
    check_type(p, "p", (float, int), "dist")
    return emit("dist", X=x, Y=y, p=float(p))


def cos_sim(X: Value, Y: Value) -> Value:
    """The cosine of the angle between each row of X and Y's row for it, or Y's only row, as [rows, 1]."""
    _check_pair("cos_sim", X, Y)
    return emit("cos_sim", X=X, Y=Y)


def bilinear_tensor_product(
    x: Value,
    y: Value,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Value:
    """x · W[k] · y + b[k] for each row of x [rows, m] and y [rows, n], with a learned W [size, m, n] and b.

    Args:
        act: The name of an activation to apply to the result, such as "relu".
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """
    _check_pair("bilinear_tensor_product", x, y)
    helper = LayerHelper("bilinear_tensor_product", name=name, act=act)
    weight = helper.create_parameter(param_attr, [size, x.shape[1], y.shape[1]], x.dtype)
    bias = helper.create_parameter(bias_attr, [1, size], x.dtype, is_bias=True)
    return helper.append_activation(helper.emit("bilinear_tensor_product", X=x, Y=y, Weight=weight, Bias=bias))


def fsp_matrix(x: Value, y: Value) -> Value:
    """The mean product of each channel of x [n, a, h, w] with each of y [n, b, h, w], as [n, a, b]."""
    _check_pair("fsp_matrix", x, y)
    return emit("fsp", X=x, Y=y, layer="fsp_matrix")
