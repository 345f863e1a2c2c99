"""Activations, and the other layers that apply a function to each element."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import var_type
from fluid_on_torch.framework import Value, check_type, check_variable_and_dtype, emit, mode
from fluid_on_torch.framework.checks import FLOATS, NUMBERS, require
from fluid_on_torch.framework.dispatch import direct_caller
from fluid_on_torch.framework.tensor.operands import frozen, unless_ignored
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.ops.schema.dialects import in_dialect
from fluid_on_torch.ops.tensor.creation import literal_attributes

__all__ = [
    "abs", "acos", "asin", "atan", "brelu", "ceil", "cos", "elu", "erf", "exp", "floor", "gelu", "hard_shrink",
    "hard_sigmoid", "hard_swish", "leaky_relu", "log", "log1p", "log_softmax", "logsigmoid", "maxout", "mish", "pow",
    "prelu", "reciprocal", "relu", "relu6", "round", "rsqrt", "selu", "sigmoid", "sign", "sin", "soft_relu", "softmax",
    "softplus", "softshrink", "softsign", "sqrt", "square", "stanh", "swish", "tanh", "tanh_shrink", "thresholded_relu",
]  # fmt: skip


def _activation(op_type: str, x: Value, name: str | None = None, dtypes: Collection[str] = FLOATS, **attrs: Any) -> Any:
    check_variable_and_dtype(x, "x", dtypes, op_type)
    return emit(op_type, X=x, name=name, **attrs)


def _plain(op_type: str, formula: str, dtypes: Collection[str] = FLOATS) -> Callable[..., Value]:
    def layer(x: Value, name: str | None = None) -> Value:
        if call := direct_caller(op_type):
            return call(x)
        return emit(op_type, X=x) if mode.eager else _activation(op_type, x, name, dtypes)

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"{formula}, for each element of `x`."
    return layer


abs = _plain("abs", "|x|", NUMBERS)
acos = _plain("acos", "The arc cosine")
asin = _plain("asin", "The arc sine")
atan = _plain("atan", "The arc tangent")
ceil = _plain("ceil", "The least integer that is not below x")
cos = _plain("cos", "The cosine")
erf = _plain("erf", "The error function")
exp = _plain("exp", "e to the power x", NUMBERS)
floor = _plain("floor", "The greatest integer that is not above x")
log = _plain("log", "The natural logarithm")
logsigmoid = _plain("logsigmoid", "log(sigmoid(x))")
reciprocal = _plain("reciprocal", "1 / x")
relu = _plain("relu", "max(x, 0)")
round = _plain("round", "The nearest integer, halves going away from zero")
rsqrt = _plain("rsqrt", "1 / √x")
sigmoid = _plain("sigmoid", "1 / (1 + exp(-x))")
sin = _plain("sin", "The sine")
softplus = _plain("softplus", "log(1 + exp(x))")
softsign = _plain("softsign", "x / (1 + |x|)")
sqrt = _plain("sqrt", "√x")
square = _plain("square", "x²", NUMBERS)
tanh = _plain("tanh", "The hyperbolic tangent")
tanh_shrink = _plain("tanh_shrink", "x - tanh(x)")


def log1p(x: Value, out: Value | None = None, name: str | None = None) -> Value:
    """log(1 + x).

    Args:
        out: An existing variable to write the result to.
    """
    return _activation("log1p", x, name, into={"Out": out})


def sign(x: Value | np.ndarray) -> Value:
    """-1, 0 or 1."""
    if isinstance(x, np.ndarray):
        x = emit("assign_value", layer="assign", dtype=var_type(x.dtype), **literal_attributes(x, x.dtype.name))
    return _activation("sign", x)


def pow(x: Value, factor: float | Value = 1.0, name: str | None = None) -> Value:
    """x to the power of `factor`, which gets no gradient."""
    if not isinstance(factor, Value):
        return _activation("pow", x, name, NUMBERS, factor=factor)
    check_variable_and_dtype(factor, "factor", ["float32"], "pow")
    return _activation("pow", x, name, NUMBERS, FactorTensor=frozen(factor))


def gelu(x: Value, approximate: bool = False) -> Value:
    """x · Φ(x), or its tanh approximation."""
    return _activation("gelu", x, approximate=approximate)


def leaky_relu(x: Value, alpha: float = 0.02, name: str | None = None) -> Value:
    """x where it is positive, else alpha · x.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.leaky_relu(paddle.to_tensor([-2.0, 3.0]), alpha=0.5).tolist()
        [-1.0, 3.0]
    """
    return _activation("leaky_relu", x, name, alpha=alpha, **in_dialect("leaky_relu"))


def relu6(x: Value, threshold: float = 6.0, name: str | None = None) -> Value:
    """x limited to [0, threshold]."""
    return _activation("relu6", x, name, threshold=threshold)


def brelu(x: Value, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None) -> Value:
    """x limited to [t_min, t_max]."""
    return _activation("brelu", x, name, t_min=t_min, t_max=t_max)


def thresholded_relu(x: Value, threshold: float | None = None) -> Value:
    """x where it exceeds the threshold (by default 1), else 0."""
    return _activation("thresholded_relu", x, threshold=threshold)


def soft_relu(x: Value, threshold: float = 40.0, name: str | None = None) -> Value:
    """log(1 + exp(x)), with x limited to ±threshold first."""
    return _activation("soft_relu", x, name, threshold=threshold)


def elu(x: Value, alpha: float = 1.0, name: str | None = None) -> Value:
    """x where it is positive, else alpha · (exp(x) - 1)."""
    return _activation("elu", x, name, alpha=alpha)


def selu(x: Value, scale: float | None = None, alpha: float | None = None, name: str | None = None) -> Value:
    """scale · elu(x, alpha), by default with the constants that make it self-normalizing."""
    return _activation("selu", x, name, scale=scale, alpha=alpha)


def softshrink(x: Value, alpha: float | None = None) -> Value:
    """x moved towards 0 by alpha (by default 0.5), stopping there."""
    return _activation("softshrink", x, lambda_=alpha)


def hard_shrink(x: Value, threshold: float | None = None) -> Value:
    """x where |x| exceeds the threshold (by default 0.5), else 0."""
    return _activation("hard_shrink", x, threshold=threshold)


def stanh(x: Value, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None) -> Value:
    """scale_b · tanh(scale_a · x)."""
    return _activation("stanh", x, name, scale_a=scale_a, scale_b=scale_b)


def hard_sigmoid(x: Value, slope: float = 0.2, offset: float = 0.5, name: str | None = None) -> Value:
    """slope · x + offset, limited to [0, 1]."""
    return _activation("hard_sigmoid", x, name, slope=slope, offset=offset)


def swish(x: Value, beta: float = 1.0, name: str | None = None) -> Value:
    """x · sigmoid(x). Paddle's layer never passes `beta` on."""
    return _activation("swish", x, name, beta=float(unless_ignored("swish", "beta", beta, 1.0)))


def hard_swish(
    x: Value, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0, name: str | None = None
) -> Value:
    """x · min(max(x + offset, 0), threshold) / scale."""
    return _activation("hard_swish", x, name, threshold=threshold, scale=scale, offset=offset)


def mish(x: Value, threshold: float = 20, name: str | None = None) -> Value:
    """x · tanh(softplus(x)), with softplus approximated beyond ±threshold."""
    check_type(threshold, "threshold", (float, int), "mish")
    require(threshold > 0, f"mish: threshold must be positive, got {threshold}")
    return _activation("mish", x, name, threshold=threshold)


def prelu(x: Value, mode: str, param_attr: Any = None, name: str | None = None) -> Value:
    """A leaky relu that learns its slope: one for `all`, one per `channel` (axis 1), or one per `element`.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
    """
    check_variable_and_dtype(x, "x", FLOATS, "prelu")
    shapes = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}
    if mode not in shapes:
        raise ValueError(f"prelu: mode must be one of {', '.join(shapes)}, got {mode!r}")
    require(mode != "channel" or len(x.shape) > 1, f"prelu: an input of shape {list(x.shape)} has no channels")
    helper = LayerHelper("prelu", name=name)
    alpha = helper.create_parameter(param_attr, shapes[mode], "float32", default_initializer=Constant(0.25))
    return helper.emit("prelu", X=x, Alpha=alpha, mode=mode)


def maxout(x: Value, groups: int, name: str | None = None, axis: int = 1) -> Value:
    """The greatest of each run of `groups` channels, for NCHW (`axis` 1) or NHWC (3 or -1)."""
    if axis not in (1, -1, 3):
        raise ValueError(f"maxout: axis must be 1 for NCHW, or 3 or -1 for NHWC, got {axis}")
    return _activation("maxout", x, name, groups=groups, axis=axis % 4)


def softmax(input: Value, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Value:
    """exp(x) / Σ exp(x) along an axis.

    Args:
        use_cudnn: A speed hint, with no effect.

    Example:
        >>> fluid.layers.softmax(fluid.data("logits", [None, 10])).shape
        (-1, 10)
    """
    return _activation("softmax", input, name, axis=axis)


def log_softmax(input: Value, axis: int | None = None, dtype: Any = None, name: str | None = None) -> Value:
    """The logarithm of softmax along an axis (by default the last), after a cast to `dtype` if one is given."""
    # Two ops, because Paddle 1.8 has no log_softmax op and must be able to run the models saved here.
    name = LayerHelper("log_softmax", name=name).name
    if dtype is not None:
        input = emit("cast", X=input, in_dtype=input.dtype, out_dtype=var_type(dtype), name=name)
    return log(softmax(input, name=name, axis=-1 if axis is None else axis), name)
