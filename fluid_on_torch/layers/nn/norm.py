"""Normalization layers."""

from __future__ import annotations

import math
import warnings
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.framework.checks import (
    FLOATS,
    FLOATS_32_64,
    check_choice,
    check_type,
    check_variable_and_dtype,
    require,
)
from fluid_on_torch.framework.tensor.operands import frozen
from fluid_on_torch.layers.initializers import ConstantInitializer, NormalInitializer
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.nn.conv_args import LAYOUTS, channel_axis
from fluid_on_torch.layers.param_attr import ParamAttr

__all__ = [
    "batch_norm",
    "data_norm",
    "group_norm",
    "inplace_abn",
    "instance_norm",
    "layer_norm",
    "lrn",
    "spectral_norm",
]


def _parameter_dtype(x: Value) -> VarType:
    return VarType.FP64 if x.dtype == VarType.FP64 else VarType.FP32


def _scale_and_bias(helper: LayerHelper, x: Value, size: int, scale: bool = True, shift: bool = True) -> dict[str, Any]:
    """The slots Scale and Bias: new parameters that start as ones and zeros."""
    dtype, ones = _parameter_dtype(x), ConstantInitializer(1.0)
    return {
        "Scale": helper.create_parameter(scale and helper.param_attr, [size], dtype, default_initializer=ones),
        "Bias": helper.create_parameter(shift and helper.bias_attr, [size], dtype, is_bias=True),
    }


def _statistics(helper: LayerHelper, x: Value, *slots: str) -> dict[str, Any]:
    """Variables for an op's side outputs, which Paddle names before the result. Dygraph mode does without."""
    new = helper.create_variable_for_type_inference
    return {} if mode.eager else {slot: new(_parameter_dtype(x), stop_gradient=True) for slot in slots}


def _unnamed(helper: LayerHelper, x: Value, result: str, *statistics: str) -> dict[str, Any]:
    """Output variables for the layers whose outputs Paddle does not name after them."""
    slots = () if mode.eager else (*statistics, result)
    return {slot: helper.create_variable(dtype=x.dtype, stop_gradient=slot != result) for slot in slots}


def _batch_norm(
    helper: LayerHelper,
    x: Value,
    out: Value | None,
    moving_names: tuple[str | None, str | None],
    averaged: bool,
    momentum: float | Value,
    **attributes: Any,
) -> Value:
    layer = helper.layer_type
    require(helper.param_attr and helper.bias_attr, f"{layer}: param_attr and bias_attr can't be False")
    channels = x.shape[channel_axis(layer, x, attributes["data_layout"])]
    slots = _scale_and_bias(helper, x, channels)
    for slot, name, start in zip(("Mean", "Variance"), moving_names, (0.0, 1.0)):
        attr = ParamAttr(name, ConstantInitializer(start), trainable=False, do_model_average=averaged)
        slots[slot] = frozen(helper.create_parameter(attr, [channels], _parameter_dtype(x)))
    slots["MomentumTensor" if isinstance(momentum, Value) else "momentum"] = momentum
    into = {"Y": out, "MeanOut": slots["Mean"], "VarianceOut": slots["Variance"]}
    return helper.emit(
        layer, into=into | _statistics(helper, x, "SavedMean", "SavedVariance"), X=x, **slots, **attributes
    )


def batch_norm(
    input: Value,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Value = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Value:
    """Standardize each channel over the batch, then scale and shift it.

    Running statistics, which testing and `use_global_stats` use, keep a share `momentum` of their old value.

    Args:
        act: The name of an activation to apply to the result, such as "relu".
        is_test: Builds the op for inference. `Program.clone(for_test=True)` sets it too.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
        in_place: A memory hint, with no effect.
        moving_mean_name: The name of the running mean, for loading a checkpoint.
        moving_variance_name: The name of the running variance.
        do_model_average_for_mean_and_var: Whether ModelAverage covers the running statistics too.

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.batch_norm(images, act="relu").shape
        (-1, 3, 32, 32)
    """
    helper = LayerHelper("batch_norm", param_attr=param_attr, bias_attr=bias_attr, act=act, name=name)
    check_variable_and_dtype(input, "input", FLOATS, "batch_norm")
    out = _batch_norm(
        helper,
        input,
        input if in_place and not mode.eager else None,
        (moving_mean_name, moving_variance_name),
        do_model_average_for_mean_and_var,
        momentum,
        epsilon=epsilon,
        is_test=is_test,
        data_layout=data_layout,
        use_global_stats=use_global_stats,
    )
    return helper.append_activation(out)


def inplace_abn(
    input: Value,
    act: str | None = None,
    is_test: bool = False,
    momentum: float | Value = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
    act_alpha: float = 1.0,
) -> Value:
    """batch_norm and an activation as one op, whose result replaces `input`.

    Args:
        act: The name of an activation to apply to the result, such as "relu".
        is_test: Builds the op for inference. `Program.clone(for_test=True)` sets it too.
        momentum: The share of the old running value that each step keeps.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
        moving_mean_name: The name of the running mean, for loading a checkpoint.
        moving_variance_name: The name of the running variance.
        do_model_average_for_mean_and_var: Whether ModelAverage covers the running statistics too.
        use_global_stats: Uses the running statistics in training too, and leaves them unchanged.
        act_alpha: The slope of "leaky_relu", or the alpha of "elu".
    """
    require(act in (None, "identity", "leaky_relu", "elu"), f"inplace_abn: act can't be {act!r}; use leaky_relu or elu")
    helper = LayerHelper("inplace_abn", param_attr=param_attr, bias_attr=bias_attr, name=name)
    check_variable_and_dtype(input, "input", FLOATS_32_64, "inplace_abn")
    return _batch_norm(
        helper,
        input,
        None if mode.eager else input,
        (moving_mean_name, moving_variance_name),
        do_model_average_for_mean_and_var,
        momentum,
        epsilon=epsilon,
        is_test=is_test,
        data_layout=data_layout,
        use_global_stats=use_global_stats,
        activation=act,
        alpha=act_alpha,
    )


def instance_norm(
    input: Value, epsilon: float = 1e-05, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> Value:
    """Standardize each channel of each sample of [N, C, ...], then scale and shift it.

    Args:
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
    """
    check_variable_and_dtype(input, "input", FLOATS_32_64, "instance_norm")
    helper = LayerHelper("instance_norm", param_attr=param_attr, bias_attr=bias_attr, name=name)
    affine = _scale_and_bias(helper, input, input.shape[channel_axis("instance_norm", input, "NCHW")])
    into = _statistics(helper, input, "SavedMean", "SavedVariance")
    return helper.emit("instance_norm", into=into, X=input, epsilon=epsilon, **affine)


def layer_norm(
    input: Value,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Value:
    """Standardize over the axes from `begin_norm_axis` on, then scale and shift each position.

    Args:
        scale: Whether it learns a scale.
        shift: Whether it learns a shift.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
        act: The name of an activation to apply to the result, such as "relu".

    Example:
        >>> fluid.layers.layer_norm(fluid.data("x", [None, 20, 8]), begin_norm_axis=2).shape
        (-1, 20, 8)
    """
    helper = LayerHelper("layer_norm", param_attr=param_attr, bias_attr=bias_attr, act=act, name=name)
    check_variable_and_dtype(input, "input", FLOATS_32_64, "layer_norm")
    for switch, enabled, argument, attr in (
        ("scale", scale, "param_attr", param_attr),
        ("shift", shift, "bias_attr", bias_attr),
    ):
        require(not enabled or attr is not False, f"layer_norm: {argument} can't be False while {switch} is True")
        if attr and not enabled:
            warnings.warn(f"layer_norm: {argument} has no effect, since {switch} is False", stacklevel=2)
    affine = _scale_and_bias(helper, input, math.prod(input.shape[begin_norm_axis:]), bool(scale), bool(shift))
    into = _statistics(helper, input, "Mean", "Variance")
    out = helper.emit("layer_norm", into=into, X=input, epsilon=epsilon, begin_norm_axis=begin_norm_axis, **affine)
    return helper.append_activation(out)


def group_norm(
    input: Value,
    groups: int,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Value:
    """Standardize each sample over groups of channels. As in Paddle, it scales and shifts only if given the attrs.

    Args:
        groups: The number of groups. It must divide the number of channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
        act: The name of an activation to apply to the result, such as "relu".
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
    """
    helper = LayerHelper("group_norm", param_attr=param_attr, bias_attr=bias_attr, act=act, name=name)
    check_variable_and_dtype(input, "input", FLOATS_32_64, "group_norm")
    channels = input.shape[channel_axis("group_norm", input, data_layout)]
    affine = _scale_and_bias(helper, input, channels, bool(param_attr), bool(bias_attr))
    into = _unnamed(helper, input, "Y", "Mean", "Variance")
    out = helper.emit(
        "group_norm", into=into, X=input, epsilon=epsilon, groups=groups, data_layout=data_layout, **affine
    )
    return helper.append_activation(out)


def data_norm(
    input: Value,
    act: str | None = None,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    slot_dim: int = -1,
    sync_stats: bool = False,
    summary_decay_rate: float = 0.9999999,
    enable_scale_and_shift: bool = False,
) -> Value:
    """Standardize features [N, C] by a count, a sum and a sum of squares that accumulate over training.

    `param_attr` is a dict of starting values: batch_size, batch_sum, batch_square, scale_w and bias. The parameters
    are named after `name` alone. Paddle reads neither the moving names nor the averaging flag.

    Args:
        act: The name of an activation to apply to the result, such as "relu".
        epsilon: A small number that keeps a division or a logarithm finite.
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
        in_place: A memory hint, with no effect.
        do_model_average_for_mean_and_var: Whether ModelAverage covers the running statistics too.
        slot_dim: The width of each slot, whose first column counts shows. A slot with none gives zeros.
        sync_stats: Sums the statistics over all ranks.
        summary_decay_rate: The share of the old statistics that each step keeps.
        enable_scale_and_shift: Whether it learns a scale and a shift too.
    """
    if in_place and not (mode.eager or input.stop_gradient):
        departures.meet("data_norm_in_place")
    helper = LayerHelper("data_norm", act=act, name=name)
    check_type(input, "input", Value, "data_norm")
    channels = input.shape[channel_axis("data_norm", input, data_layout)]
    given = param_attr if isinstance(param_attr, dict) else {}

    def parameter(suffix: str, start: float) -> Value:
        attr = ParamAttr(f"{name or 'dn'}.{suffix}", ConstantInitializer(float(start)))
        return helper.create_parameter(attr, [channels], input.dtype)

    starts = {"scale_w": 1.0, "bias": 0.0} if enable_scale_and_shift else {}
    slots = {key: parameter(key, given.get(key, start)) for key, start in starts.items()}
    out = helper.emit(
        "data_norm",
        into=_unnamed(helper, input, "Y", "Means", "Scales") | ({"Y": input} if in_place and not mode.eager else {}),
        X=input,
        BatchSize=parameter("batch_size", given.get("batch_size", 1e4)),
        BatchSum=parameter("batch_sum", given.get("batch_sum", 0.0)),
        BatchSquareSum=parameter("batch_square_sum", given.get("batch_square", 1e4)),
        epsilon=epsilon,
        slot_dim=slot_dim,
        sync_stats=sync_stats,
        summary_decay_rate=summary_decay_rate,
        enable_scale_and_shift=enable_scale_and_shift,
        **slots,
    )
    return helper.append_activation(out)


def spectral_norm(
    weight: Value, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Value:
    """Divide `weight`, as a matrix with the axis `dim` for its rows, by an estimate of its largest singular value.

    Args:
        power_iters: The steps of power iteration in each call.
        eps: A small number that keeps a division finite.
    """
    helper = LayerHelper("spectral_norm", name=name)
    check_variable_and_dtype(weight, "weight", FLOATS_32_64, "spectral_norm")
    for argument, value, kind in (("dim", dim, int), ("power_iters", power_iters, int), ("eps", eps, float)):
        check_type(value, argument, kind, "spectral_norm")
    u, v = (
        frozen(helper.create_parameter(None, [size], weight.dtype, default_initializer=NormalInitializer(0.0, 1.0)))
        for size in (weight.shape[dim], math.prod(weight.shape) // weight.shape[dim])
    )
    into = _unnamed(helper, weight, "Out")
    return helper.emit("spectral_norm", into=into, Weight=weight, U=u, V=v, dim=dim, power_iters=power_iters, eps=eps)


def lrn(
    input: Value,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 0.0001,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Value:
    """Local response normalization: x / (k + alpha * the sum of x² over n neighbouring channels)^beta.

    Args:
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    helper = LayerHelper("lrn", name=name)
    check_variable_and_dtype(input, "input", ("float32",), "lrn")
    if len(input.shape) != 4:
        raise ValueError(f"lrn: the input must have 4 axes, got the shape {list(input.shape)}")
    check_choice("lrn", "data_format", data_format, LAYOUTS[2])
    into = _statistics(helper, input, "MidOut")
    return helper.emit("lrn", into=into, X=input, n=n, k=k, alpha=alpha, beta=beta, data_format=data_format)
