"""Convolution Layers."""

from __future__ import annotations

import math
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.layers.initializers import Normal
from fluid_on_torch.layers.nn.conv_args import Sizes, padding_attributes
from fluid_on_torch.layers.utils import convert_to_list
from fluid_on_torch.v2.nn.functional import convolution
from fluid_on_torch.v2.nn.functional.common import pad

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


def _last_axis_first(amounts: list[int], rank: int) -> list[int]:
    """Paddings, one or two for each axis, in the order in which `pad` takes them."""
    each = len(amounts) // rank
    return [amounts[axis * each + side % each] for axis in reversed(range(rank)) for side in (0, 1)]


class _ConvNd(Layer):
    """A convolution's settings and parameters. Projects subclass it under this name, and write their own `forward`."""

    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        transposed: bool,
        dims: int,
        stride: Sizes = 1,
        padding: Any = 0,
        padding_mode: str = "zeros",
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        self._rank, self._is_transposed = dims, transposed
        rank = dims
        layer = type(self).__name__
        check_choice(layer, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        if weight_attr is False:
            raise AssertionError(f"{layer}: weight_attr can't be False")
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{layer}: groups must divide {in_channels} and {out_channels} channels, got {groups}")
        if padding_mode != "zeros" and isinstance(padding, str):
            raise TypeError(f"{layer}: the padding_mode {padding_mode!r} needs numbers for padding, got {padding!r}")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = convert_to_list(kernel_size, rank, f"{layer}: kernel_size")
        self._stride = convert_to_list(stride, rank, f"{layer}: stride")
        self._dilation = convert_to_list(dilation, rank, f"{layer}: dilation")
        self._padding, self._padding_mode = padding, padding_mode
        self._data_format = data_format or convolution.FORMATS[rank][0]
        self._attrs = self._window(padding if padding_mode == "zeros" else 0)
        self._param_attr, self._bias_attr, self.output_padding = weight_attr, bias_attr, output_padding
        self._updated_padding, self._padding_algorithm = self._attrs["paddings"], self._attrs["padding_algorithm"]
        self._channel_dim = self._data_format.index("C")
        self._op_type, self._use_cudnn = f"conv{rank}d", False
        if padding_mode != "zeros":
            amounts = padding_attributes(layer, padding, rank, self._data_format)["paddings"]
            self._reversed_padding_repeated_twice = _last_axis_first(amounts, rank)
        first, second = (in_channels, out_channels) if self._is_transposed else (out_channels, in_channels)
        initializer = (
            None if self._is_transposed else Normal(0.0, (2 / in_channels / math.prod(self._kernel_size)) ** 0.5)
        )
        shape = [first, second // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=initializer)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def _window(self, padding: Any, **sizes: Any) -> dict[str, Any]:
        sizes |= {"strides": self._stride, "dilations": self._dilation}
        attrs = convolution.window(type(self).__name__, self._rank, self._data_format, padding, **sizes)
        return attrs | {"groups": self._groups}

    def extra_repr(self) -> str:
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}, stride={self._stride}"


class _Convolution(_ConvNd):
    """`data_format` is by default channels first."""

    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        window = kernel_size, self._is_transposed, self._rank, stride, padding, padding_mode, 0, dilation
        super().__init__(in_channels, out_channels, *window, groups, weight_attr, bias_attr, data_format)

    def forward(self, x: Value) -> Value:
        if self._padding_mode != "zeros":
            amounts = padding_attributes(type(self).__name__, self._padding, self._rank, self._data_format)["paddings"]
            x = pad(x, _last_axis_first(amounts, self._rank), self._padding_mode, data_format=self._data_format)
        op_type = f"conv{max(self._rank, 2)}d"
        return convolution.convolve(op_type, self._rank, x, self.weight, self.bias, None, **self._attrs)


class Conv1D(_Convolution):
    """A convolution over signals [N, C, L].

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the zeros on each side: one number, or one or two for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        padding_mode: What the padding holds: "zeros", "reflect", "replicate" or "circular".
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _rank = 1


class Conv2D(_Convolution):
    """Convolves images [N, in_channels, H, W], and adds a bias.

    The weight is [out_channels, in_channels / groups, kH, kW].
    Each side of the result is (size + 2 · padding - dilation · (kernel_size - 1) - 1) // stride + 1.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the padding on each side: one number, or one or two for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        padding_mode: What the padding holds: "zeros", "reflect", "replicate" or "circular".
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> fluid.enable_dygraph()
        >>> paddle.nn.Conv2D(3, 16, 3, padding="SAME")(paddle.zeros([1, 3, 8, 8])).shape
        [1, 16, 8, 8]
    """

    _rank = 2


class Conv3D(_Convolution):
    """A convolution over volumes [N, C, D, H, W].

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the padding on each side: one number, or one or two for each spatial axis.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        padding_mode: What the padding holds: "zeros", "reflect", "replicate" or "circular".
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _rank = 3


class _Transposed(_Convolution):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, "zeros", weight_attr, bias_attr, data_format)
        self.output_padding = output_padding

    def forward(self, x: Value, output_size: Sizes | None = None) -> Value:
        extra = self.output_padding or None if output_size is None else None
        attrs = self._window(self._padding, output_padding=extra, output_size=output_size)
        op_type = f"conv{max(self._rank, 2)}d_transpose"
        return convolution.convolve(op_type, self._rank, x, self.weight, self.bias, None, **attrs)


class Conv1DTranspose(_Transposed):
    """The transpose of Conv1D. Unlike its relatives, it takes `groups` before `dilation`.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the zeros on each side: one number, or one or two for each spatial axis.
        output_padding: Extra size at the end of each spatial axis of the result.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        window = kernel_size, stride, padding, output_padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_Transposed):
    """The transpose of Conv2D.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the padding on each side: one number, or one or two for each spatial axis.
        output_padding: Extra size at the end of each spatial axis of the result.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _rank = 2


class Conv3DTranspose(_Transposed):
    """The transpose of Conv3D.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: "SAME", "VALID", or the padding on each side: one number, or one or two for each spatial axis.
        output_padding: Extra size at the end of each spatial axis of the result.
        dilation: The distance between the kernel's taps.
        groups: Cuts the channels into this many groups, each with filters of its own.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _rank = 3
