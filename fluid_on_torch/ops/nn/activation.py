"""Functions of one tensor, element by element, and the activations that work along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fluid_on_torch.core import departures
from fluid_on_torch.ops.math.complex_numbers import real_like
from fluid_on_torch.ops.schema import Meta, Shape, SparseRows, axis_of, like, op

Unary = Callable[[Tensor], Tensor]
SAME = like("X")
SOFTMAX_FLOOR = math.exp(-64)
"""Paddle's softmax keeps every probability above this share of the greatest, so its logarithm stays finite."""


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero; torch.round sends them to the even neighbour."""
    even = x.round()
    away = torch.where(x.frac().abs() == 0.5, x.trunc() + x.sign(), even)
    if x.is_cpu and (departures.follows("round_half_to_even") or departures.is_watched("round_half_to_even")):
        vectorized = x.numel() - x.numel() % (32 // x.element_size())
        mixed = torch.cat([even.flatten()[:vectorized], away.flatten()[vectorized:]]).view(x.shape)
        if ((mixed - away).abs() == 1).any() and departures.meet("round_half_to_even"):
            return mixed
    return away


def _also_sparse(function: Unary) -> Callable[[Any], Any]:
    return lambda x: x._replace(value=function(x.value)) if isinstance(x, SparseRows) else function(x)


def _register(functions: dict[str, Unary], shape: Any = SAME, **options: Any) -> None:
    def kernel_of(op_type: str, function: Unary) -> Unary:
        def kernel(X: Tensor) -> Tensor:
            return function(X)

        kernel.__name__ = op_type
        return kernel

    for op_type, function in functions.items():
        op(op_type, shape=shape, **options)(kernel_of(op_type, function))


def _in_torch(names: str) -> dict[str, Unary]:
    return {name: getattr(torch, name) for name in names.split()}


_register(_in_torch("relu sigmoid tanh exp expm1 rsqrt reciprocal"), grad_reads=("Out",))
_register({"sqrt": _also_sparse(torch.sqrt)}, grad_reads=("Out",))
_register(_in_torch("ceil floor sign trunc") | {"round": _round}, grad_reads=())
_register(_in_torch("sin cos tan asin acos atan sinh cosh asinh acosh atanh"))
_register(_in_torch("log log2 log10 erf erfinv lgamma digamma"))
_register(
    {
        "square": _also_sparse(torch.square),
        "logsigmoid": functional.logsigmoid,
        "silu": functional.silu,
        "softsign": functional.softsign,
        "tanh_shrink": functional.tanhshrink,
    }
)
_register({"abs": _also_sparse(torch.abs)}, real_like)
_register(_in_torch("bitwise_not"), grad=False)
_register(
    {"logical_not": torch.logical_not, "isnan_v2": torch.isnan, "isinf_v2": torch.isinf, "isfinite_v2": torch.isfinite},
    like("X", dtype=torch.bool),
    grad=False,
)


@op("gelu", shape=SAME)
def gelu(X: Tensor, *, approximate: bool = False) -> Tensor:
    """x · Φ(x), or its tanh approximation."""
    return functional.gelu(X, approximate="tanh" if approximate else "none")


@op("log1p", shape=SAME)
def log1p(X: Tensor, *, adds_first: bool = False) -> Tensor:
    """log(1 + x). With `adds_first` the sum is rounded, as in Paddle 2.3, where losses can depend on that."""
    return torch.log(1 + X) if adds_first else torch.log1p(X)


class _LeakyRelu(torch.autograd.Function):
    """From Paddle 2.0 the slope at 0 is 1, where torch's is alpha."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.alpha = alpha
        return functional.leaky_relu(x, alpha)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        of_negatives = torch.ops.aten.threshold_backward(gradient, -ctx.saved_tensors[0], 0)
        return (gradient - of_negatives).add(of_negatives, alpha=ctx.alpha), None


@op("leaky_relu", shape=SAME, grad_reads=("Out",))
def leaky_relu(X: Tensor, *, alpha: float = 0.02, by_sign: bool = False) -> Tensor:
    """max(x, alpha · x). With `by_sign` (as from Paddle 2.0) an alpha above 1 also applies to the negative side."""
    if by_sign and X.requires_grad:
        return _LeakyRelu.apply(X, alpha)
    return functional.leaky_relu(X, alpha) if alpha <= 1 or by_sign else torch.where(X > 0, alpha * X, X)


@op("relu6", shape=SAME, grad_reads=("Out",))
def relu6(X: Tensor, *, threshold: float = 6.0) -> Tensor:
    """x limited to [0, threshold]."""
    return functional.hardtanh(X, 0.0, threshold)


@op("brelu", shape=SAME)
def brelu(X: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    """x limited to [t_min, t_max]."""
    return functional.hardtanh(X, t_min, t_max)


@op("thresholded_relu", shape=SAME)
def thresholded_relu(X: Tensor, *, threshold: float = 1.0) -> Tensor:
    """x where it exceeds the threshold, else 0."""
    return functional.threshold(X, threshold, 0.0)


@op("softplus", shape=SAME)
def softplus(X: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta · x)) / beta, and x itself where beta · x exceeds the threshold."""
    return functional.softplus(X, beta, threshold)


@op("soft_relu", shape=SAME, grad_reads=("Out",))
def soft_relu(X: Tensor, *, threshold: float = 40.0) -> Tensor:
    """log(1 + exp(x)), with x limited to ±threshold first."""
    return functional.softplus(functional.hardtanh(X, -threshold, threshold))


@op("elu", shape=SAME)
def elu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha · (exp(x) - 1)."""
    return functional.elu(X, alpha)


@op("celu", shape=SAME)
def celu(X: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha · (exp(x / alpha) - 1)."""
    return functional.celu(X, alpha)


@op("selu", shape=SAME, grad_reads=("Out",))
def selu(X: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    """scale · elu(x, alpha)."""
    return scale * functional.elu(X, alpha)


@op("softshrink", shape=SAME)
def softshrink(X: Tensor, *, lambda_: float = 0.5) -> Tensor:
    """x moved towards 0 by lambda, stopping there."""
    return functional.softshrink(X, lambda_)


@op("hard_shrink", shape=SAME)
def hard_shrink(X: Tensor, *, threshold: float = 0.5) -> Tensor:
    """x where |x| exceeds the threshold, else 0."""
    return functional.hardshrink(X, threshold)


@op("stanh", shape=SAME)
def stanh(X: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    """scale_b · tanh(scale_a · x)."""
    return scale_b * torch.tanh(scale_a * X)


@op("hard_sigmoid", shape=SAME, grad_reads=("Out",))
def hard_sigmoid(X: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    """slope · x + offset, limited to [0, 1]."""
    return functional.hardtanh(X * slope + offset, 0.0, 1.0)


@op("swish", shape=SAME)
def swish(X: Tensor, *, beta: float = 1.0) -> Tensor:
    """x · sigmoid(beta · x)."""
    return functional.silu(X) if beta == 1 else X * torch.sigmoid(beta * X)


_HARDSWISH_BENDS_AS_IN_PADDLE = torch.__version__ >= "2.8"  # Earlier ones have other gradients at -3 and 3.


@op("hard_swish", shape=SAME)
def hard_swish(X: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Tensor:
    """x · min(max(x + offset, 0), threshold) / scale."""
    if (threshold, scale, offset) == (6, 6, 3) and _HARDSWISH_BENDS_AS_IN_PADDLE:
        return functional.hardswish(X)
    return functional.hardtanh(X + offset, 0.0, threshold) * X / scale


@op("mish", shape=SAME)
def mish(X: Tensor, *, threshold: float = 20.0) -> Tensor:
    """x · tanh(softplus(x)). Beyond a positive ±threshold, softplus is taken to be x above and exp(x) below."""
    if threshold <= 0 or threshold >= 20:  # From 20 on, the shortcuts are within rounding of the formula.
        return functional.mish(X)
    return X * torch.where(X.lt(-threshold), X.clamp(max=0).exp(), functional.softplus(X, 1.0, threshold)).tanh()


@op("logit", shape=SAME)
def logit(X: Tensor, *, eps: float = 1e-6) -> Tensor:
    """log(x / (1 - x)), with x limited to [eps, 1 - eps] first unless eps is 0."""
    return torch.logit(X, eps or None)


@op("pow", shape=SAME, grad=("X",))
def power(X: Tensor, FactorTensor: Tensor | None = None, *, factor: float = 1.0) -> Tensor:
    """x to the power of the factor, which is cut to an integer if x is one."""
    if FactorTensor is not None:
        return X ** FactorTensor.reshape(()).to(X.dtype)
    return X ** (factor if X.is_floating_point() else int(factor))


@op("prelu", shape=SAME)
def prelu(X: Tensor, Alpha: Tensor, *, mode: str = "all", data_format: str = "NCHW") -> Tensor:
    """x where it is positive, else Alpha · x: with one Alpha for `all`, for each `channel` or for each `element`."""
    if mode not in ("all", "channel", "element"):
        raise ValueError(f"mode must be all, channel or element, got {mode!r}")
    slopes = Alpha.flatten().to(X.dtype)
    if mode == "element":
        return torch.where(X > 0, X, X * slopes.reshape(X.shape[1:]))
    if mode == "channel" and not data_format.startswith("NC"):
        return torch.where(X > 0, X, X * slopes)
    return torch.prelu(X, slopes)


def _maxout_shape(X: Meta, groups: int, axis: int) -> Shape:
    axis = axis_of(axis, len(X.shape))
    size = X.shape[axis]
    if groups < 2 or (size > 0 and size % groups):
        raise ValueError(f"groups must exceed 1 and divide the {size} channels, got {groups}")
    return (*X.shape[:axis], size // groups, *X.shape[axis + 1 :])


@op("maxout", shape=_maxout_shape, lod=None, grad_reads=("X", "Out"))
def maxout(X: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    """The greatest of each run of `groups` channels. The first of a tie gets the gradient."""
    axis = axis_of(axis, X.dim())
    return X.unflatten(axis, (-1, groups)).max(axis + 1).values


def _along_axis(X: Meta, axis: int) -> Meta:
    axis_of(axis, len(X.shape))
    return X


@op("softmax", shape=_along_axis, grad_reads=("Out",), ignore=("data_format", "is_test"))
def softmax(X: Tensor, *, axis: int = -1) -> Tensor:
    """exp(x) / Σ exp(x) along an axis."""
    out = torch.softmax(X, axis)
    # Written behind autograd's back so that the gradient uses the raised values, as Paddle's does. A clamp that it saw
    # would stop the gradient of exactly the predictions that are most wrong.
    values = out.data
    values.clamp_(min=values.amax(axis, keepdim=True).mul_(SOFTMAX_FLOOR))
    return out


@op("log_softmax", shape=_along_axis, grad_reads=("Out",))
def log_softmax(X: Tensor, *, axis: int = -1) -> Tensor:
    """x - log Σ exp(x) along an axis."""
    return torch.log_softmax(X, axis)
