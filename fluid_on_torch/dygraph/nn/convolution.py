"""Convolution and pooling Layers. Inputs are [batch, channels, ...]."""

from __future__ import annotations

import math
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.nn.base import OpLayer
from fluid_on_torch.framework import Value, check_type, emit, mode
from fluid_on_torch.framework.checks import FLOATS, check_choice
from fluid_on_torch.layers.initializers import Normal
from fluid_on_torch.layers.nn.conv_args import LAYOUTS, Sizes, check_use_cudnn
from fluid_on_torch.layers.utils import convert_to_list

__all__ = ["Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Pool2D", "TreeConv"]


class _Convolution(OpLayer):
    _rank: int
    _op_type: str
    _output_size: list[int] | None = None

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, act)
        layer, transposed = type(self).__name__, self._op_type.endswith("transpose")
        self._require("param_attr", param_attr)
        if layer == "Conv2D":  # Paddle checks it in no other.
            check_use_cudnn(layer, use_cudnn)
        self._num_channels, self._num_filters, self._groups = num_channels, num_filters, groups or 1
        self._param_attr, self._bias_attr, self._use_cudnn = param_attr, bias_attr, use_cudnn
        self._filter_size = convert_to_list(filter_size, self._rank, f"{layer}: filter_size")
        self._stride = convert_to_list(stride, self._rank, f"{layer}: stride")
        self._padding = convert_to_list(padding, self._rank, f"{layer}: padding")
        self._dilation = convert_to_list(dilation, self._rank, f"{layer}: dilation")
        if num_channels % self._groups:
            raise ValueError(f"{layer}: groups must divide the {num_channels} channels, got {groups}")
        one_filter_each = num_filters == num_channels if transposed else num_filters % num_channels == 0
        if self._rank == 2 and num_channels == groups and one_filter_each and not use_cudnn:
            self._op_type = f"depthwise_{self._op_type}"
        first, second = (num_channels, num_filters) if transposed else (num_filters, num_channels)
        initializer = None if transposed else Normal(0.0, (2.0 / (num_channels * math.prod(self._filter_size))) ** 0.5)
        shape = [first, second // self._groups, *self._filter_size]
        self.weight = self.create_parameter(shape, param_attr, dtype, default_initializer=initializer)
        self.bias = self.create_parameter([num_filters], bias_attr, dtype, is_bias=True)

    def _convolve(self, input: Value, bias: Value | None = None) -> Value:
        self._check(input)
        return emit(
            self._op_type,
            name=self._full_name,
            Input=input,
            Filter=self.weight,
            Bias=bias,
            strides=self._stride,
            paddings=self._padding,
            dilations=self._dilation,
            groups=self._groups,
            output_size=self._output_size,
            use_cudnn=self._use_cudnn,
        )

    def forward(self, input: Value) -> Value:
        return self._finish(self._convolve(input), self.bias)


class Conv2D(_Convolution):
    """2-D convolution. The weight is [num_filters, num_channels / groups, height, width].

    Args:
        num_channels: The number of input channels.
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The padding on each side: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.dygraph.Conv2D(3, 16, 3)(fluid.layers.zeros([1, 3, 8, 8], "float32")).shape
        [1, 16, 6, 6]
    """

    _rank, _op_type = 2, "conv2d"

    def forward(self, input: Value) -> Value:
        # The kernel adds the bias for free, but a Program must keep it apart: Paddle's CPU kernel ignores that slot.
        if mode.eager and not mode.interceptors:
            return self._finish(self._convolve(input, self.bias))
        return super().forward(input)


class Conv3D(_Convolution):
    """3-D convolution. The weight is [num_filters, num_channels / groups, depth, height, width].

    Args:
        num_channels: The number of input channels.
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The padding on each side: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
    """

    _rank, _op_type = 3, "conv3d"


class Conv2DTranspose(_Convolution):
    """Transposed 2-D convolution. The weight is [num_channels, num_filters / groups, height, width].

    Args:
        num_channels: The number of input channels.
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        output_size: The spatial size of the result, where the stride leaves it open.
        padding: The padding on each side: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
    """

    _rank, _op_type = 2, "conv2d_transpose"

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        output_size: Sizes | None = None,
        padding: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        window = filter_size, stride, padding, dilation
        super().__init__(num_channels, num_filters, *window, groups, param_attr, bias_attr, use_cudnn, act, dtype)
        if output_size is not None:
            self._output_size = convert_to_list(output_size, 2, "Conv2DTranspose: output_size")


class Conv3DTranspose(_Convolution):
    """Transposed 3-D convolution. As in Paddle, the bias always exists but is added only if `bias_attr` is given.

    Args:
        num_channels: The number of input channels.
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        padding: The padding on each side: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        use_cudnn: A speed hint, with no effect.
        act: The name of an activation to apply to the result, such as "relu".
    """

    _rank, _op_type = 3, "conv3d_transpose"

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        padding: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        window = filter_size, stride, padding, dilation
        super().__init__(num_channels, num_filters, *window, groups, param_attr, bias_attr, use_cudnn, act, dtype)

    def forward(self, input: Value) -> Value:
        return self._finish(self._convolve(input), self.bias if self._bias_attr else None)


class Pool2D(OpLayer):
    """The maximum or the average over each window.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        pool_type: "max" or "avg".
        pool_stride: The step between windows.
        pool_padding: The padding on each side of the input.
        global_pooling: Makes the window the whole of each channel.
        use_cudnn: A speed hint, with no effect.
        ceil_mode: Keeps a last window that reaches past the end.
        exclusive: Whether a mean leaves the padding out of its count.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    def __init__(
        self,
        pool_size: Sizes = -1,
        pool_type: str = "max",
        pool_stride: Sizes = 1,
        pool_padding: Sizes = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        check_choice("Pool2D", "pool_type", pool_type.lower(), ("max", "avg"))
        check_choice("Pool2D", "data_format", data_format.upper(), LAYOUTS[2])
        check_use_cudnn("Pool2D", use_cudnn)
        if not global_pooling and pool_size == -1:
            raise ValueError("Pool2D: give pool_size, or set global_pooling")
        self._pool_size = convert_to_list(pool_size, 2, "Pool2D: pool_size")
        self._pool_stride = convert_to_list(pool_stride, 2, "Pool2D: pool_stride")
        self._pool_padding = convert_to_list(pool_padding, 2, "Pool2D: pool_padding")
        self._pool_type, self._global_pooling, self._ceil_mode = pool_type.lower(), global_pooling, ceil_mode
        self._exclusive, self._data_format, self._use_cudnn = exclusive, data_format.upper(), use_cudnn
        self._clip_divisor = dialect.current().pool_clips_divisor

    def forward(self, input: Value) -> Value:
        self._check(input, ("int8", "uint8", *FLOATS))
        return emit(
            "pool2d",
            name=self._full_name,
            X=input,
            pooling_type=self._pool_type,
            ksize=self._pool_size,
            strides=self._pool_stride,
            paddings=self._pool_padding,
            global_pooling=self._global_pooling,
            ceil_mode=self._ceil_mode,
            exclusive=self._exclusive,
            data_format=self._data_format,
            use_cudnn=self._use_cudnn,
            clip_divisor=self._clip_divisor,
        )


class TreeConv(OpLayer):
    """Convolves nodes [batch, n, feature_size] along edges [batch, e, 2], to [batch, n, output_size, num_filters].

    Args:
        num_filters: The number of output channels.
        max_depth: How many levels below a node its window reaches.
        act: The name of an activation to apply to the result, such as "relu".
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """

    def __init__(
        self,
        feature_size: int,
        output_size: int,
        num_filters: int = 1,
        max_depth: int = 2,
        act: str | None = "tanh",
        param_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self._max_depth = max_depth
        self.bias = self.create_parameter([num_filters], bias_attr or False, dtype, is_bias=True)
        self.weight = self.create_parameter([feature_size, 3, output_size, num_filters], param_attr, dtype)

    def forward(self, nodes_vector: Value, edge_set: Value) -> Value:
        check_type(nodes_vector, "nodes_vector", Value, "TreeConv")
        check_type(edge_set, "edge_set", Value, "TreeConv")
        slots = {"NodesVector": nodes_vector, "EdgeSet": edge_set, "Filter": self.weight}
        return self._finish(self._helper.emit("tree_conv", max_depth=self._max_depth, **slots), self.bias)
