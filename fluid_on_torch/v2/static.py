"""The layers of `paddle.static` and `paddle.static.nn` whose arguments are not those of `fluid.layers`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.variables import checked_data
from fluid_on_torch.v2.settings import dtype_or_default


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike = None, lod_level: int = 0) -> Value:
    """An input of a Program, where None or -1 in `shape` is any size."""
    if mode.eager:
        raise AssertionError("paddle.static.data declares an input of a Program: call paddle.enable_static() first")
    return checked_data(name, shape, dtype_or_default(dtype), lod_level)


def fc(
    x: Value | Sequence[Value],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Value:
    """`fluid.layers.fc`."""
    return layers.fc(x, size, num_flatten_dims, weight_attr, bias_attr, activation, name)


def prelu(x: Value, mode: str, param_attr: Any = None, data_format: str = "NCHW", name: str | None = None) -> Value:
    """x where it is positive, and elsewhere x times a slope that is learnt for "all", a "channel" or an "element"."""
    channels = x.shape[1 if data_format[1] == "C" else -1] if mode == "channel" else 1
    shapes = {"all": [1], "channel": [channels], "element": [1, *x.shape[1:]]}
    check_choice("prelu", "mode", mode, shapes)
    helper = LayerHelper("prelu", name=name)
    slope = helper.create_parameter(param_attr, shapes[mode], x.dtype, default_initializer=Constant(0.25))
    return helper.emit("prelu", X=x, Alpha=slope, mode=mode, data_format="NCHW" if data_format[1] == "C" else "NHWC")


def cond(
    pred: Value,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: Any = None,
) -> Any:
    """`fluid.layers.cond`. Paddle uses `return_names` only to word its errors."""
    return layers.cond(pred, true_fn, false_fn, name)


def deform_conv2d(
    x: Value,
    offset: Value,
    mask: Value | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Value:
    """`fluid.layers.deformable_conv`, modulated if there is a `mask`."""
    window = (filter_size, stride, padding, dilation, groups, deformable_groups, im2col_step)
    return layers.deformable_conv(x, offset, mask, num_filters, *window, weight_attr, bias_attr, mask is not None, name)


def sparse_embedding(
    input: Value,
    size: Sequence[int],
    padding_idx: int | None = None,
    is_test: bool = False,
    entry: Any = None,
    table_class: str = "MemorySparseTable",
    param_attr: Any = None,
    dtype: DTypeLike = "float32",
    slot: Any = None,
) -> Value:
    """The rows of a table `size` for ids [..., 1], with a sparse gradient. A parameter server serves it by the row.

    The table has all of its rows from the start, so ids must lie below `size[0]`, and `is_test`, `table_class` and
    `slot`, which say when and where Paddle stores a row, are hints.
    """
    check_choice(
        "sparse_embedding", "table_class", table_class, ("CommonSparseTable", "MemorySparseTable", "SSDSparseTable")
    )
    if entry is not None:
        raise UnsupportedError("sparse_embedding: `entry` is not implemented, since every id has a row from the start")
    return layers.embedding(input, size, True, False, padding_idx, param_attr, dtype)


def Print(
    input: Value,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Value:
    """`fluid.layers.Print`, with the arguments in 2.x's order."""
    shown = print_tensor_name, print_tensor_type, print_tensor_shape, print_tensor_lod
    return layers.Print(input, first_n, message, summarize, *shown, print_phase, print_tensor_layout)
