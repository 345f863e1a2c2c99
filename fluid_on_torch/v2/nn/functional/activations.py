"""Activations. Several have other defaults than the `fluid.layers` function over the same op."""

from __future__ import annotations

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor.in_place import in_place
from fluid_on_torch.framework.tensor.math import unary
from fluid_on_torch.framework.tensor.v2_operands import apply, converted

__all__ = [
    "celu",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_",
    "softplus",
    "softshrink",
    "softsign",
    "swish",
    "tanh",
    "tanh_",
    "tanhshrink",
    "thresholded_relu",
    "thresholded_relu_",
]  # fmt: skip

relu, relu6, sigmoid, silu, swish, tanh = map(unary, ("relu", "relu6", "sigmoid", "silu", "swish", "tanh"))
hardswish, log_sigmoid, mish = map(unary, ("hard_swish", "logsigmoid", "mish"))
softsign, tanhshrink = map(unary, ("softsign", "tanh_shrink"))
relu_ = in_place(relu)


def leaky_relu(x: Value, negative_slope: float = 0.01, name: str | None = None) -> Value:
    """x where it is positive, and elsewhere negative_slope · x."""
    return apply("leaky_relu", name=name, X=x, alpha=negative_slope)


def prelu(x: Value, weight: Value, data_format: str = "NCHW", name: str | None = None) -> Value:
    """`leaky_relu` with the slopes `weight`: one, or one for each channel."""
    mode, layout = "channel" if weight.shape[0] > 1 else "all", "NCHW" if data_format[1] == "C" else "NHWC"
    return emit("prelu", name=name, X=x, Alpha=weight, mode=mode, data_format=layout)


def elu(x: Value, alpha: float = 1.0, name: str | None = None) -> Value:
    """x where it is positive, and elsewhere alpha · (eˣ - 1)."""
    return emit("elu", name=name, X=x, alpha=alpha)


def celu(x: Value, alpha: float = 1.0, name: str | None = None) -> Value:
    """x where it is positive, and elsewhere alpha · (exp(x / alpha) - 1)."""
    return emit("celu", name=name, X=x, alpha=alpha)


def selu(
    x: Value, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
) -> Value:
    """scale · elu(x, alpha)."""
    return emit("selu", name=name, X=x, scale=scale, alpha=alpha)


def gelu(x: Value, approximate: bool = False, name: str | None = None) -> Value:
    """x times the normal distribution's share below x."""
    return emit("gelu", name=name, X=x, approximate=approximate)


def glu(x: Value, axis: int = -1, name: str | None = None) -> Value:
    """The first half of `x` times the sigmoid of the second."""
    values, gates = emit("split", count=2, X=x, num=2, axis=axis % len(x.shape))
    return emit("elementwise_mul", name=name, X=values, Y=sigmoid(gates))


def hardsigmoid(x: Value, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Value:
    """slope · x + offset, limited to [0, 1]."""
    return emit("hard_sigmoid", name=name, X=x, slope=slope, offset=offset)


def hardtanh(x: Value, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Value:
    """`x` limited to [min, max]."""
    return emit("brelu", name=name, X=x, t_min=min, t_max=max)


def hardshrink(x: Value, threshold: float = 0.5, name: str | None = None) -> Value:
    """x, or 0 where |x| is within `threshold`."""
    return emit("hard_shrink", name=name, X=x, threshold=threshold)


def softshrink(x: Value, threshold: float = 0.5, name: str | None = None) -> Value:
    """x moved towards 0 by up to `threshold`."""
    return emit("softshrink", name=name, X=x, lambda_=threshold)


def thresholded_relu(x: Value, threshold: float = 1.0, name: str | None = None) -> Value:
    """x above `threshold`, and elsewhere 0."""
    return emit("thresholded_relu", name=name, X=x, threshold=threshold)


def softplus(x: Value, beta: float = 1, threshold: float = 20, name: str | None = None) -> Value:
    """log(1 + exp(beta · x)) / beta."""
    return emit("softplus", name=name, X=x, beta=float(beta), threshold=float(threshold))


def softmax(x: Value, axis: int = -1, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """exp(x) / Σ exp(x) along an axis."""
    return emit("softmax", name=name, X=converted(x, dtype), axis=axis)


def log_softmax(x: Value, axis: int = -1, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """The logarithm of `softmax`."""
    return emit("log_softmax", name=name, X=converted(x, dtype), axis=axis)


elu_, hardtanh_, leaky_relu_, softmax_ = in_place(elu), in_place(hardtanh), in_place(leaky_relu), in_place(softmax)
tanh_, thresholded_relu_ = in_place(tanh), in_place(thresholded_relu)
