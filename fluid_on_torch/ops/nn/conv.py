"""Convolutions and transposed convolutions, in two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Shape, op
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.conv_geometry import Padding, to_channels_first, to_layout

# Paddle's oneDNN passes fold activations, residuals and int8 scales into a convolution. Saved models have none.
_ONEDNN: dict[str, Any] = {
    "only": {
        **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_residual_connection", "use_quantizer"), False),
        "fuse_activation": "",
    },
    "ignore": (
        *("is_test", "fuse_alpha", "fuse_beta", "fuse_brelu_threshold", "force_fp32_output"),
        *("Scale_in", "Scale_out", "Scale_in_eltwise", "Scale_weights"),
    ),
}


class _Geometry(NamedTuple):
    sizes: Shape
    extent: list[int]
    padding: Padding
    dilations: Sequence[int]


def _geometry(
    sizes: Shape, filters: Shape, strides: Ints, paddings: Ints, algorithm: str, dilations: Ints
) -> _Geometry:
    if len(filters) != len(sizes) + 2:
        raise ValueError(f"the filter must have as many axes as the input, {len(sizes) + 2}, got {list(filters)}")
    conv_geometry.check_steps(len(sizes), strides=strides, dilations=dilations)
    if algorithm == "SAME":
        dilations = [1] * len(sizes)  # As in Paddle, SAME turns dilation off.
    padding = conv_geometry.resolve_padding(paddings, algorithm, sizes, filters[2:], strides)
    return _Geometry(sizes, conv_geometry.dilated(filters[2:], dilations), padding, dilations)


def check_groups(channels: int, filters: Sequence[int], groups: int) -> None:
    """Raise unless `filters` [out, in / groups, ...] fit an input with this many channels."""
    if groups < 1 or filters[0] % groups:
        raise ValueError(f"groups must be a positive divisor of the {filters[0]} filters, got {groups}")
    if channels >= 0 and channels != filters[1] * groups:
        raise ValueError(f"the input must have {filters[1] * groups} channels to fit the filter, got {channels}")


def _conv_shape(
    Input: Meta | Tensor,
    Filter: Meta | Tensor,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(Input.shape, data_format, len(strides))
    _, extent, padding, _ = _geometry(sizes, Filter.shape, strides, paddings, padding_algorithm, dilations)
    check_groups(channels, Filter.shape, groups)
    return conv_geometry.join_shape(
        batch, Filter.shape[0], conv_geometry.window_counts(sizes, extent, strides, padding), data_format
    )


def _convolve(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    strides: Ints,
    paddings: Ints,
    algorithm: str,
    dilations: Ints,
    groups: int,
    layout: str,
) -> Tensor:
    if residual is not None:
        raise NotImplementedError("the input ResidualData, which only Paddle's oneDNN passes add, is not supported")
    convolve, image = F.conv2d if len(strides) == 2 else F.conv3d, to_channels_first(x, layout)
    if algorithm == "EXPLICIT" and len(paddings) == len(strides) == x.ndim - 2:
        try:
            return to_layout(convolve(image, filters, bias, strides, paddings, dilations, groups), layout)
        except RuntimeError:
            pass  # The general path either copes, as with a window that overhangs, or says what is wrong.
    shape = _conv_shape(x, filters, strides, paddings, algorithm, dilations, groups, layout)
    sizes, extent, padding, spread = _geometry(image.shape[2:], filters.shape, strides, paddings, algorithm, dilations)
    covering = conv_geometry.covering_padding(
        sizes, extent, strides, padding, conv_geometry.split_shape(shape, layout)[2]
    )
    if all(0 <= before == after >= needed for (before, after), (_, needed) in zip(padding, covering)):
        symmetric = [before for before, _ in padding]
    else:
        image, symmetric = conv_geometry.pad_space(image, covering), [0] * len(sizes)
    return to_layout(convolve(image, filters, bias, strides, symmetric, spread, groups), layout)


@op("conv2d", "depthwise_conv2d", outputs="Output", shape=_conv_shape, grad=("Input", "Filter", "Bias"), **_ONEDNN)
def conv2d(
    Input: Tensor,
    Filter: Tensor,
    Bias: Tensor | None = None,
    ResidualData: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    fuse_relu_before_depthwise_conv: bool = False,
) -> Tensor:
    """Correlate Input [N, C, H, W] with Filter [out, C / groups, kH, kW], whose layout never changes."""
    x = Input.relu() if fuse_relu_before_depthwise_conv else Input
    return _convolve(
        x, Filter, Bias, ResidualData, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


@op("conv3d", outputs="Output", shape=_conv_shape, grad=("Input", "Filter"), **_ONEDNN)
def conv3d(
    Input: Tensor,
    Filter: Tensor,
    ResidualData: Tensor | None = None,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1, 1),
    groups: int = 1,
    data_format: str = "NCDHW",
) -> Tensor:
    """Correlate Input [N, C, D, H, W] with Filter [out, C / groups, kD, kH, kW]."""
    return _convolve(
        Input, Filter, None, ResidualData, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


def _natural_sizes(geometry: _Geometry, strides: Ints) -> list[int]:
    """The smallest sizes that the convolution would bring down to the input's."""
    return [
        -1 if size < 0 else (size - 1) * stride + extent - before - after
        for size, extent, (before, after), stride in zip(geometry.sizes, geometry.extent, geometry.padding, strides)
    ]


def _transposed_shape(
    Input: Meta | Tensor,
    Filter: Meta | Tensor,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
    output_size: Ints,
    output_padding: Ints,
) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(Input.shape, data_format, len(strides))
    natural = _natural_sizes(_geometry(sizes, Filter.shape, strides, paddings, padding_algorithm, dilations), strides)
    if channels not in (-1, Filter.shape[0]):
        raise ValueError(f"the input must have {Filter.shape[0]} channels to fit the filter, got {channels}")
    for name, values in (("output_size", output_size), ("output_padding", output_padding)):
        if len(values) not in (0, len(sizes)):
            raise ValueError(f"{name} must be {len(sizes)} numbers, got {list(values)}")
    padded = [-1 if size < 0 else size + extra for size, extra in zip(natural, output_padding)]
    return conv_geometry.join_shape(batch, Filter.shape[1] * groups, output_size or padded or natural, data_format)


def _convolve_transposed(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    strides: Ints,
    paddings: Ints,
    algorithm: str,
    dilations: Ints,
    groups: int,
    layout: str,
    output_size: Ints,
    output_padding: Ints,
) -> Tensor:
    shape = _transposed_shape(
        x, filters, strides, paddings, algorithm, dilations, groups, layout, output_size, output_padding
    )
    image, target = to_channels_first(x, layout), conv_geometry.split_shape(shape, layout)[2]
    geometry = _geometry(image.shape[2:], filters.shape, strides, paddings, algorithm, dilations)
    natural = _natural_sizes(geometry, strides)
    extra = [size - smallest for size, smallest in zip(target, natural)]
    if not all(0 <= cells < max(steps) for cells, *steps in zip(extra, strides, geometry.dilations)):
        raise ValueError(f"the output size must be {natural} or less than a stride more, got {list(target)}")
    # torch trims both sides alike, so it trims what they have in common and a crop does the rest.
    common = [max(min(sides), 0) for sides in geometry.padding]
    out = torch.convolution(image, filters, bias, strides, common, geometry.dilations, True, extra, groups)
    crop = [(trimmed - before, trimmed - after) for trimmed, (before, after) in zip(common, geometry.padding)]
    return to_layout(conv_geometry.pad_space(out, crop) if any(map(any, crop)) else out, layout)


_TRANSPOSED: dict[str, Any] = {"outputs": "Output", "shape": _transposed_shape, "lod": None, **_ONEDNN}


@op("conv2d_transpose", "depthwise_conv2d_transpose", **_TRANSPOSED)
def conv2d_transpose(
    Input: Tensor,
    Filter: Tensor,
    Bias: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    output_size: Ints = (),
    output_padding: Ints = (),
) -> Tensor:
    """The gradient of conv2d with respect to its input. Filter is [C, out / groups, kH, kW]."""
    settings = (strides, paddings, padding_algorithm, dilations, groups, data_format, output_size, output_padding)
    return _convolve_transposed(Input, Filter, Bias, *settings)


@op("conv3d_transpose", **_TRANSPOSED)
def conv3d_transpose(
    Input: Tensor,
    Filter: Tensor,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Ints = (1, 1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    output_size: Ints = (),
    output_padding: Ints = (),
) -> Tensor:
    """The gradient of conv3d with respect to its input. Filter is [C, out / groups, kD, kH, kW]."""
    settings = (strides, paddings, padding_algorithm, dilations, groups, data_format, output_size, output_padding)
    return _convolve_transposed(Input, Filter, None, *settings)
