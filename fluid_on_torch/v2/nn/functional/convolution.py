"""Convolutions over one, two and three axes. `layers/nn/conv_args.py` lists the forms that `padding` takes."""

from __future__ import annotations

from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor.operands import prefix_for
from fluid_on_torch.framework.tensor.v2_operands import as_list, named
from fluid_on_torch.layers.nn.conv_args import LAYOUTS, Sizes, padding_attributes
from fluid_on_torch.layers.utils import convert_to_list

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]

FORMATS = {1: ("NCL", "NLC"), **LAYOUTS}


def window(layer: str, rank: int, data_format: str, padding: Any, **sizes: Any) -> dict[str, Any]:
    """A window's attributes. One over a single axis becomes one over an image of height 1."""
    check_choice(layer, "data_format", data_format, FORMATS[rank])
    attrs = padding_attributes(layer, padding, rank, data_format)
    attrs |= {key: convert_to_list(value, rank, f"{layer}: {key}") for key, value in sizes.items() if value is not None}
    if rank == 1:
        attrs |= {key: [int(key != "output_padding"), *attrs[key]] for key in sizes if key in attrs}
        attrs["paddings"] = [0] * len(attrs["paddings"]) + attrs["paddings"]
    return attrs | {"data_format": LAYOUTS[max(rank, 2)][data_format.endswith("C")]}


def convolve(
    op_type: str, rank: int, x: Value, weight: Value, bias: Value | None, name: str | None, **attrs: Any
) -> Value:
    """Apply a convolution with the attributes from `window`, and add its bias."""
    last, name = attrs["data_format"].endswith("C"), prefix_for(op_type, name)
    if op_type == "conv3d_transpose":  # This op alone has the names of the 2-d layouts.
        attrs["data_format"] = LAYOUTS[2][last]
    if rank == 1:
        x, weight = layers.unsqueeze(x, 2 - last), layers.unsqueeze(weight, 2)
    out = emit(op_type, name=name, Input=x, Filter=weight, **attrs)
    if bias is not None:
        out = emit("elementwise_add", name=name, X=out, Y=bias, axis=-1 if last else 1)
    return layers.squeeze(out, [2 - last]) if rank == 1 else out


def _update_padding_nd(padding: Any, channel_last: bool, num_dims: int) -> tuple[list[int], str]:
    """The op's `paddings` and `padding_algorithm`, as `_conv_nd` takes them."""
    attrs = padding_attributes("conv", padding, num_dims, FORMATS[num_dims][channel_last])
    return attrs["paddings"], attrs["padding_algorithm"]


def _conv_nd(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    padding_algorithm: str | None = None,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    channel_dim: int = 1,
    op_type: str = "conv2d",
    use_cudnn: bool = True,
    use_mkldnn: bool = False,
    name: str | None = None,
) -> Value:
    """What the subclasses of `_ConvNd` call. The weight and `data_format` tell what its further arguments repeat."""
    rank, padding = len(weight.shape) - 2, padding_algorithm if padding_algorithm in ("SAME", "VALID") else padding
    attrs = window(op_type, rank, data_format, padding, strides=stride, dilations=dilation)
    return convolve(f"conv{max(rank, 2)}d", rank, x, weight, bias, name, groups=groups, **attrs)


def _convolution(rank: int) -> Any:
    def function(
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Sizes = 1,
        padding: Any = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        data_format: str = FORMATS[rank][0],
        name: str | None = None,
    ) -> Value:
        attrs = window(f"conv{rank}d", rank, data_format, padding, strides=stride, dilations=dilation)
        return convolve(f"conv{max(rank, 2)}d", rank, x, weight, bias, name, groups=groups, **attrs)

    return named(function, f"conv{rank}d", "Convolve with `weight` [out, in / groups, ...].")


def _transposed(rank: int) -> Any:
    def function(
        x: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Sizes = 1,
        padding: Any = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        output_size: Sizes | None = None,
        data_format: str = FORMATS[rank][0],
        name: str | None = None,
    ) -> Value:
        layer, extra = f"conv{rank}d_transpose", output_padding if any(as_list(output_padding)) else None
        if extra is not None and output_size is not None:
            raise ValueError(f"{layer}: give output_padding or output_size, not both")
        sizes = {"strides": stride, "dilations": dilation, "output_padding": extra, "output_size": output_size}
        attrs = window(layer, rank, data_format, padding, **sizes)
        return convolve(f"conv{max(rank, 2)}d_transpose", rank, x, weight, bias, name, groups=groups, **attrs)

    return named(
        function, f"conv{rank}d_transpose", "The transpose of a convolution, for `weight` [in, out / groups, ...]."
    )


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv1d_transpose, _conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))


def conv2d_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Value:
    """As its relatives, except that `dilation` comes before `groups`."""
    return _conv2d_transpose(
        x, weight, bias, stride, padding, output_padding, groups, dilation, output_size, data_format, name
    )
