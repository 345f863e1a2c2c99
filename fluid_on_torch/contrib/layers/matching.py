"""Text matching. A grid [channels, height, width] for each pair of sequences lies flattened in a [total, 1] tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import require
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.utils import convert_to_list

__all__ = ["fused_embedding_seq_pool", "match_matrix_tensor", "sequence_topk_avg_pooling", "var_conv_2d"]


def match_matrix_tensor(
    x: Value,
    y: Value,
    channel_num: int,
    act: str | None = None,
    param_attr: Any = None,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> tuple[Value, Value]:
    """For each pair of sequences and each channel, the grid x @ w @ y.T; and also x @ w, flattened."""
    require(
        len(x.shape) == len(y.shape) == 2 and x.shape[1] == y.shape[1],
        f"match_matrix_tensor: x and y must be [rows, width] with one width, got {x.shape} and {y.shape}",
    )
    helper = LayerHelper("match_matrix_tensor", name=name, act=act)
    weight = helper.create_parameter(param_attr, [x.shape[1], channel_num, y.shape[1]], dtype)
    grids, projected = helper.emit("match_matrix_tensor", X=x, Y=y, W=weight, dim_t=channel_num, outputs=("Out", "Tmp"))
    projected.stop_gradient = True
    return helper.append_activation(grids), projected


def var_conv_2d(
    input: Value,
    row: Value,
    col: Value,
    input_channel: int,
    output_channel: int,
    filter_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    param_attr: Any = None,
    act: str | None = None,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Value:
    """Convolve grids whose heights and widths are the sequence lengths of `row` and `col`, padding them with zeros."""
    require(len(input.shape) == 2, f"var_conv_2d: input must be [total, 1], got {input.shape}")
    helper = LayerHelper("var_conv_2d", name=name, act=act)
    (height, width), (down, across) = (
        convert_to_list(filter_size, 2, "filter_size"),
        convert_to_list(stride, 2, "stride"),
    )
    out = helper.emit(
        "var_conv_2d",
        X=input,
        ROW=row,
        COLUMN=col,
        W=helper.create_parameter(param_attr, [int(output_channel), int(input_channel) * height * width], dtype),
        InputChannel=input_channel,
        OutputChannel=output_channel,
        StrideH=down,
        StrideW=across,
        KernelH=height,
        KernelW=width,
    )
    return helper.append_activation(out)


def sequence_topk_avg_pooling(input: Value, row: Value, col: Value, topks: Sequence[int], channel_num: int) -> Value:
    """For each line of each grid, channel and k in `topks`: the sum of the k largest over k. It has `row`'s LoD."""
    return emit("sequence_topk_avg_pooling", X=input, ROW=row, COLUMN=col, topks=list(topks), channel_num=channel_num)


def fused_embedding_seq_pool(
    input: Value,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: Any = None,
    dtype: DTypeLike = "float32",
) -> Value:
    """The sum of the embeddings of each sequence of ids, from a table of the shape `size`."""
    helper = LayerHelper("fused_embedding_seq_pool")
    return helper.emit(
        "fused_embedding_seq_pool",
        W=helper.create_parameter(param_attr, size, dtype),
        Ids=input,
        is_sparse=is_sparse,
        combiner=combiner,
        padding_idx=-1 if padding_idx is None else padding_idx + (size[0] if padding_idx < 0 else 0),
    )
