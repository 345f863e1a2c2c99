"""Products of matrices."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Meta, Shape, broadcast, op, product
from fluid_on_torch.ops.utils.gemm import affine

# Set only by Paddle's oneDNN passes, for int8 kernels. At these values they do nothing.
_MUL_UNQUANTIZED = {"scale_x": 1.0, "scale_y": [1.0], "scale_out": 1.0, "force_fp32_output": False}
_UNFUSED: dict[str, list[int]] = {
    f"fused_{step}_{slot}": [] for step in ("reshape", "transpose") for slot in ("X", "Y", "Out")
}
_MATMUL_UNQUANTIZED = {"Scale_x": 1.0, "Scale_y": 1.0, "Scale_out": 1.0, "force_fp32_output": False}


def _check_inner(x: Shape, y: Shape, width: int, height: int) -> None:
    if width != height and min(width, height) >= 0:
        raise ValueError(
            f"X's width must equal Y's height, got {width} and {height} from the shapes {list(x)} and {list(y)}"
        )


def _mul_shape(X: Meta, Y: Meta, x_num_col_dims: int, y_num_col_dims: int) -> Shape:
    for name, shape, split in (("x", X.shape, x_num_col_dims), ("y", Y.shape, y_num_col_dims)):
        if not 0 < split < len(shape):
            raise ValueError(f"{name}_num_col_dims must lie in [1, {len(shape)}) for {list(shape)}, got {split}")
    _check_inner(X.shape, Y.shape, product(X.shape[x_num_col_dims:]), product(Y.shape[:y_num_col_dims]))
    return (*X.shape[:x_num_col_dims], *Y.shape[y_num_col_dims:])


@op("mul", shape=_mul_shape, only=_MUL_UNQUANTIZED)
def mul(X: Tensor, Y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """[a..., k...] by [k..., b...] to [a..., b...], where the attributes count the leading axes of each."""
    x = X if X.dim() == x_num_col_dims + 1 else X.flatten(x_num_col_dims)
    if Y.dim() == 2:
        return affine(x, Y)
    return (x @ Y.flatten(y_num_col_dims).flatten(0, -2)).unflatten(-1, Y.shape[y_num_col_dims:])


def _swapped(shape: Shape, swap: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if swap and len(shape) > 1 else shape


def _matmul_shape(X: Meta, Y: Meta, transpose_X: bool, transpose_Y: bool, head_number: int) -> Shape:
    x = _swapped(X.shape if len(X.shape) > 1 else (1, *X.shape), transpose_X)
    y = _swapped(Y.shape if len(Y.shape) > 1 else (*Y.shape, 1), transpose_Y)
    if head_number == 1:
        _check_inner(X.shape, Y.shape, x[-1], y[-2])
    height = () if len(X.shape) == 1 and x[-2] == 1 else (x[-2],)
    width = () if len(Y.shape) == 1 and y[-1] == 1 else (y[-1] * (head_number if x[-1] == y[-2] else 1),)
    return (*broadcast(x[:-2], y[:-2]), *height, *width) or (1,)


def _times(x: Tensor, y: Tensor) -> Tensor:
    return affine(x, y) if y.dim() == 2 and x.dim() > 1 else x @ y


def _by_heads(x: Tensor, y: Tensor, heads: int) -> Tensor:
    """Each head multiplies its columns of x by its rows of y, or by its columns if y is only as high as one head."""
    y = y.unflatten(-2, (heads, -1)) if x.shape[-1] == y.shape[-2] else y.unflatten(-1, (heads, -1)).transpose(-3, -2)
    return (x.unflatten(-1, (heads, -1)).transpose(-3, -2) @ y).transpose(-3, -2).flatten(-2)


@op("matmul", shape=_matmul_shape, only=_UNFUSED | _MATMUL_UNQUANTIZED, ignore=("use_quantizer",))
def matmul(
    X: Tensor,
    Y: Tensor,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Tensor:
    """alpha · X Y over the last two axes. Before any transposing, a vector X is a row and a vector Y a column."""
    x_is_vector, y_is_vector = X.dim() == 1, Y.dim() == 1
    x, y = X.unsqueeze(0) if x_is_vector else X, Y.unsqueeze(1) if y_is_vector else Y
    x, y = x.transpose(-1, -2) if transpose_X else x, y.transpose(-1, -2) if transpose_Y else y
    out = _times(x, y) if head_number == 1 else _by_heads(x, y, head_number)
    if x_is_vector:
        out = out.squeeze(-2)
    if y_is_vector and out.dim() > 1:
        out = out.squeeze(-1)
    return out if alpha == 1 else out * alpha


def _matmul_v2_shape(X: Meta, Y: Meta, trans_x: bool, trans_y: bool, zero_dim: bool) -> Shape:
    x, y = _swapped(X.shape, trans_x), _swapped(Y.shape, trans_y)
    _check_inner(X.shape, Y.shape, x[-1], y[-min(len(y), 2)])
    shape = (*broadcast(x[:-2], y[:-2]), *x[-2:-1], *(y[-1:] if len(y) > 1 else ()))
    return shape if shape or zero_dim else (1,)


@op("matmul_v2", shape=_matmul_v2_shape, only=_UNFUSED)
def matmul_v2(X: Tensor, Y: Tensor, *, trans_x: bool = False, trans_y: bool = False, zero_dim: bool = False) -> Tensor:
    """NumPy's matmul. Vectors are never transposed."""
    x = X.transpose(-1, -2) if trans_x and X.dim() > 1 else X
    out = _times(x, Y.transpose(-1, -2) if trans_y and Y.dim() > 1 else Y)
    return out if zero_dim or out.dim() else out.unsqueeze(0)


def _bmm_shape(X: Meta, Y: Meta) -> Shape:
    if len(X.shape) != 3 or len(Y.shape) != 3:
        raise ValueError(f"X and Y must have rank 3, got the shapes {list(X.shape)} and {list(Y.shape)}")
    _check_inner(X.shape, Y.shape, X.shape[2], Y.shape[1])
    return (*X.shape[:2], Y.shape[2])


@op("bmm", shape=_bmm_shape)
def bmm(X: Tensor, Y: Tensor) -> Tensor:
    """[batch, m, k] by [batch, k, n] to [batch, m, n]."""
    return torch.bmm(X, Y)


@op("mv", shape=lambda X: X.shape[:1])
def mv(X: Tensor, Vec: Tensor) -> Tensor:
    """[m, k] by [k] to [m]."""
    return torch.mv(X, Vec)


@op("addmm", shape=lambda X, Y: _mul_shape(X, Y, 1, 1))
def addmm(Input: Tensor, X: Tensor, Y: Tensor, *, Alpha: float = 1.0, Beta: float = 1.0) -> Tensor:
    """Beta · Input + Alpha · X Y, where Input broadcasts to the product."""
    return torch.addmm(Input, X, Y, beta=Beta, alpha=Alpha)
