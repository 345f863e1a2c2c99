"""Convolution layers. `layers/nn/conv_args.py` lists the forms that `padding` takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import FLOATS, FLOATS_32_64, check_type, check_variable_and_dtype, require
from fluid_on_torch.layers.initializers import NormalInitializer
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.nn.conv_args import LAYOUTS, Sizes, channel_axis, check_use_cudnn, padding_attributes
from fluid_on_torch.layers.utils import convert_to_list

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "deformable_conv"]


def _attributes(
    helper: LayerHelper, rank: int, stride: Sizes, padding: Any, dilation: Sizes, groups: int | None, layout: str
) -> dict[str, Any]:
    layer = helper.layer_type
    require(helper.param_attr is not False, f"{layer}: param_attr can't be False, since the filter is required")
    check_use_cudnn(layer, helper.kwargs["use_cudnn"])
    if groups is not None and groups < 1:
        raise ValueError(f"{layer}: groups must be positive, got {groups}")
    return {
        "strides": convert_to_list(stride, rank, f"{layer}: stride"),
        "dilations": convert_to_list(dilation, rank, f"{layer}: dilation"),
        "groups": groups or 1,
        "data_format": layout,
        "use_cudnn": helper.kwargs["use_cudnn"],
        **padding_attributes(layer, padding, rank, layout),
    }


def _apply(helper: LayerHelper, x: Value, filters: Value, axis: int, attributes: dict[str, Any]) -> Value:
    out = helper.emit(helper.layer_type, Input=x, Filter=filters, **attributes)
    return helper.append_activation(helper.append_bias_op(out, axis, axis + 1))


def _filters(helper: LayerHelper, x: Value, axis: int, count: int, window: list[int], groups: int) -> Value:
    channels = x.shape[axis]
    if channels % groups:
        raise ValueError(f"{helper.layer_type}: groups must divide the input's {channels} channels, got {groups}")
    initializer = NormalInitializer(0.0, (2.0 / (channels * math.prod(window))) ** 0.5, 0)
    return helper.create_parameter(helper.param_attr, [count, channels // groups, *window], x.dtype, False, initializer)


def _convolve(
    helper: LayerHelper, x: Value, axis: int, num_filters: int, filter_size: Sizes, attributes: dict[str, Any]
) -> Value:
    window = convert_to_list(filter_size, len(attributes["strides"]), f"{helper.layer_type}: filter_size")
    return _apply(helper, x, _filters(helper, x, axis, num_filters, window, attributes["groups"]), axis, attributes)


def conv2d(
    input: Value,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Value:
    """act(input * W + b) for images [N, C, H, W], with W [num_filters, C / groups, kH, kW].

    Each side of the result is (size + 2 · padding - dilation · (filter_size - 1) - 1) // stride + 1.

    Args:
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the zeros on each side: one number, or one or two for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.conv2d(images, 16, 3, stride=2, padding=1).shape
        (-1, 16, 16, 16)
    """
    check_variable_and_dtype(input, "input", FLOATS, "conv2d")
    axis = channel_axis("conv2d", input, data_format)
    depthwise = input.shape[axis] == groups and num_filters % input.shape[axis] == 0 and not use_cudnn
    layer = "depthwise_conv2d" if depthwise else "conv2d"
    helper = LayerHelper(layer, param_attr=param_attr, bias_attr=bias_attr, use_cudnn=use_cudnn, act=act, name=name)
    attributes = _attributes(helper, 2, stride, padding, dilation, groups, data_format)
    return _convolve(helper, input, axis, num_filters, filter_size, attributes)


def conv3d(
    input: Value,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Value:
    """act(input * W + b) for volumes [N, C, D, H, W], with W [num_filters, C / groups, kD, kH, kW].

    Args:
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the zeros on each side: one number, or one or two for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    check_variable_and_dtype(input, "input", FLOATS, "conv3d")
    axis = channel_axis("conv3d", input, data_format, 3)
    helper = LayerHelper("conv3d", param_attr=param_attr, bias_attr=bias_attr, use_cudnn=use_cudnn, act=act, name=name)
    attributes = _attributes(helper, 3, stride, padding, dilation, groups, data_format)
    return _convolve(helper, input, axis, num_filters, filter_size, attributes)


def _window_that_gives(output_size: list[int], sizes: Sequence[int], attributes: dict[str, Any]) -> list[int]:
    amounts = attributes["paddings"]
    totals = (
        [2 * amount for amount in amounts] if len(amounts) == len(sizes) else map(sum, zip(amounts[::2], amounts[1::2]))
    )
    axes = zip(output_size, sizes, totals, attributes["strides"], attributes["dilations"])
    return [(out - (size - 1) * stride + total - 1) // dilation + 1 for out, size, total, stride, dilation in axes]


def _convolve_transposed(
    helper: LayerHelper,
    x: Value,
    axis: int,
    num_filters: int,
    output_size: Sizes | None,
    filter_size: Sizes | None,
    attributes: dict[str, Any],
) -> Value:
    layer, rank = helper.layer_type, len(attributes["strides"])
    target = [] if output_size is None else convert_to_list(output_size, rank, f"{layer}: output_size")
    sizes = x.shape[2:] if axis == 1 else x.shape[1:-1]
    if filter_size is not None:
        window = convert_to_list(filter_size, rank, f"{layer}: filter_size")
    elif not target or min(sizes) < 0:
        raise ValueError(f"{layer}: give filter_size, or else output_size and an input whose sizes are known")
    else:
        window = _window_that_gives(target, sizes, attributes)
    shape = [x.shape[axis], num_filters // attributes["groups"], *window]
    filters = helper.create_parameter(helper.param_attr, shape, x.dtype)
    # Both ranks of this op name their layouts as in two dimensions.
    return _apply(helper, x, filters, axis, attributes | {"output_size": target, "data_format": LAYOUTS[2][axis != 1]})


def conv2d_transpose(
    input: Value,
    num_filters: int,
    output_size: Sizes | None = None,
    filter_size: Sizes | None = None,
    padding: Any = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Value:
    """Upsample images by a transposed convolution, with W [C, num_filters / groups, kH, kW].

    Either of `output_size` and `filter_size` follows from the other.

    Args:
        num_filters: The number of output channels.
        padding: "SAME", "VALID", or the zeros on each side: one number, or one or two for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.conv2d_transpose(images, 16, filter_size=2, stride=2).shape
        (-1, 16, 64, 64)
    """
    check_type(input, "input", Value, "conv2d_transpose")
    axis = channel_axis("conv2d_transpose", input, data_format)
    depthwise = input.shape[axis] == groups == num_filters and not use_cudnn
    layer = "depthwise_conv2d_transpose" if depthwise else "conv2d_transpose"
    helper = LayerHelper(layer, param_attr=param_attr, bias_attr=bias_attr, use_cudnn=use_cudnn, act=act, name=name)
    attributes = _attributes(helper, 2, stride, padding, dilation, groups, data_format)
    return _convolve_transposed(helper, input, axis, num_filters, output_size, filter_size, attributes)


def conv3d_transpose(
    input: Value,
    num_filters: int,
    output_size: Sizes | None = None,
    filter_size: Sizes | None = None,
    padding: Any = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Value:
    """conv2d_transpose for volumes, with W [C, num_filters / groups, kD, kH, kW].

    Args:
        num_filters: The number of output channels.
        output_size: The spatial size of the result, where the stride leaves it open.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the zeros on each side: one number, or one or two for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    layer = "conv3d_transpose"
    check_type(input, "input", Value, layer)
    axis = channel_axis(layer, input, data_format, 3)
    helper = LayerHelper(layer, param_attr=param_attr, bias_attr=bias_attr, use_cudnn=use_cudnn, act=act, name=name)
    attributes = _attributes(helper, 3, stride, padding, dilation, groups, data_format)
    return _convolve_transposed(helper, input, axis, num_filters, output_size, filter_size, attributes)


def deformable_conv(
    input: Value,
    offset: Value,
    mask: Value | None,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    modulated: bool = True,
    name: str | None = None,
) -> Value:
    """conv2d with each tap moved by a (row, column) of `offset` and, if `modulated`, weighted by `mask`.

    `mask` is [N, deformable_groups * kH * kW, h, w], and `offset` has twice as many channels.

    Args:
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The padding on each side: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        deformable_groups: How many groups of channels have offsets of their own.
        im2col_step: A speed hint, with no effect.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """
    layer = "deformable_conv"
    check_variable_and_dtype(input, "input", FLOATS_32_64, layer)
    check_variable_and_dtype(offset, "offset", FLOATS_32_64, layer)
    check_type(mask, "mask", Value if modulated else (Value, type(None)), layer)
    require(param_attr is not False, f"{layer}: param_attr can't be False, since the filter is required")
    helper = LayerHelper(layer, param_attr=param_attr, bias_attr=bias_attr, name=name)
    steps = {"strides": stride, "paddings": padding, "dilations": dilation}
    out = helper.emit(
        layer if modulated else f"{layer}_v1",
        Input=input,
        Offset=offset,
        Filter=_filters(helper, input, 1, num_filters, convert_to_list(filter_size, 2, "filter_size"), groups or 1),
        groups=groups,
        deformable_groups=deformable_groups,
        im2col_step=im2col_step,
        **{key: convert_to_list(value, 2, f"{layer}: {key}") for key, value in steps.items()},
        **({"Mask": mask} if modulated else {}),
    )
    return helper.append_bias_op(out, 1, 2)
