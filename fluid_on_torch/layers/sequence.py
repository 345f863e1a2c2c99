"""Layers over sequences: tensors whose rows a LoD divides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    check_type,
    check_variable_and_dtype,
    float_or_none,
)
from fluid_on_torch.framework.tensor.operands import WIDE
from fluid_on_torch.layers.declared import declared_with_size
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = [
    "im2sequence",
    "lod_append",
    "lod_reset",
    "row_conv",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]


def _freeze(*variables: Any) -> None:
    """Paddle stops the gradient at the caller's own variables, in static graphs."""
    for variable in () if mode.eager else variables:
        variable.stop_gradient = True


def _pair(size: int | Sequence[int]) -> list[int]:
    return list(size) if isinstance(size, Iterable) else [size, size]


def sequence_conv(
    input: Value,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Value:
    """A dense layer over `filter_size` steps from `padding_start` on (by default centred): [rows, num_filters].

    Sequences are padded with zeros and keep their lengths. As in Paddle, that holds whatever `padding` is.

    Args:
        num_filters: The number of output channels.
        filter_size: How many steps each output row sees.
        filter_stride: The step between windows. Paddle supports only 1.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        act: The name of an activation to apply to the result, such as "relu".
    """
    check_variable_and_dtype(input, "input", FLOATS, "sequence_conv")
    helper = LayerHelper("sequence_conv", name=name, bias_attr=bias_attr, act=act)
    weight = helper.create_parameter(param_attr, [filter_size * input.shape[1], num_filters], input.dtype)
    start = -(filter_size // 2) if padding_start is None else padding_start
    out = helper.emit(
        "sequence_conv",
        X=input,
        Filter=weight,
        contextStride=filter_stride,
        contextStart=start,
        contextLength=filter_size,
    )
    return helper.append_activation(helper.append_bias_op(out))


def sequence_softmax(input: Value, use_cudnn: bool = False, name: str | None = None) -> Value:
    """The softmax of each sequence of `input` [rows, 1].

    Args:
        use_cudnn: A speed hint, with no effect.
    """
    check_variable_and_dtype(input, "input", FLOATS, "sequence_softmax")
    return emit("sequence_softmax", X=input, use_cudnn=use_cudnn, name=name)


def sequence_pool(input: Value, pool_type: str, is_test: bool = False, pad_value: float = 0.0) -> Value:
    """A row for each innermost sequence: its average, sum, sqrt (sum / √length), max, first or last.

    An empty sequence gives `pad_value`.

    Args:
        pool_type: "average", "sum", "sqrt", "max", "first" or "last".
        is_test: A memory hint, with no effect.

    Example:
        >>> fluid.layers.sequence_pool(fluid.data("rows", [None, 8], lod_level=1), "max").shape
        (-1, 8)
    """
    check_variable_and_dtype(input, "input", FLOATS, "sequence_pool")
    return emit(
        "sequence_pool", X=input, pooltype=pool_type.upper(), is_test=is_test, pad_value=float_or_none(pad_value)
    )


def sequence_first_step(input: Value) -> Value:
    """The first row of each sequence."""
    check_variable_and_dtype(input, "input", FLOATS, "sequence_first_step")
    return sequence_pool(input, "first")


def sequence_last_step(input: Value) -> Value:
    """The last row of each sequence."""
    check_variable_and_dtype(input, "input", FLOATS, "sequence_last_step")
    return sequence_pool(input, "last")


def sequence_concat(input: list[Value], name: str | None = None) -> Value:
    """Join the i-th sequences of all the inputs, for each i."""
    check_type(input, "input", list, "sequence_concat")
    for index, item in enumerate(input):
        check_variable_and_dtype(item, f"input[{index}]", (*FLOATS, "int64"), "sequence_concat")
    return emit("sequence_concat", X=input, name=name)


def sequence_slice(input: Value, offset: Value, length: Value, name: str | None = None) -> Value:
    """`length[i]` rows of sequence i, from `offset[i]` on. Both are [sequences, 1]."""
    check_variable_and_dtype(input, "input", NUMBERS, "sequence_slice")
    check_variable_and_dtype(offset, "offset", INTEGERS, "sequence_slice")
    check_variable_and_dtype(length, "length", INTEGERS, "sequence_slice")
    _freeze(offset, length)
    sliced = emit("sequence_slice", X=input, Offset=offset, Length=length, name=name)
    return declared_with_size(sliced, 0, input.shape[0])


def sequence_expand(x: Value, y: Value, ref_level: int = -1, name: str | None = None) -> Value:
    """Repeat each sequence of `x` (each row, without a LoD) by the length of `y`'s at `ref_level`."""
    check_variable_and_dtype(x, "x", NUMBERS, "sequence_expand")
    return emit("sequence_expand", X=x, Y=y, ref_level=ref_level, name=name)


def sequence_expand_as(x: Value, y: Value, name: str | None = None) -> Value:
    """Repeat row i of `x` to the length of `y`'s sequence i. The result has `y`'s LoD."""
    check_variable_and_dtype(x, "x", NUMBERS, "sequence_expand_as")
    check_type(y, "y", Value, "sequence_expand_as")
    return emit("sequence_expand_as", X=x, Y=y, name=name)


def sequence_pad(x: Value, pad_value: Value, maxlen: int | None = None, name: str | None = None) -> tuple[Value, Value]:
    """`x` as [sequences, maxlen, ...] (by default the longest length), and the lengths.

    Args:
        pad_value: The value of the padding.
    """
    check_variable_and_dtype(x, "x", NUMBERS, "sequence_pad")
    check_variable_and_dtype(pad_value, "pad_value", NUMBERS, "sequence_pad")
    width = -1 if maxlen is None else maxlen
    out, length = emit(
        "sequence_pad", X=x, PadValue=pad_value, padded_length=width, outputs=("Out", "Length"), name=name
    )
    _freeze(pad_value, length)
    if not mode.eager and width == -1 and len(out.shape) > 1:
        out.shape = (out.shape[0], 1, *out.shape[2:])  # Paddle declares one step, and scripts size weights by that.
    return out, length


def sequence_unpad(x: Value, length: Value, name: str | None = None) -> Value:
    """The first `length[i]` steps of each `x[i]`, as sequences."""
    check_variable_and_dtype(x, "x", NUMBERS, "sequence_unpad")
    check_variable_and_dtype(length, "length", ("int64",), "sequence_unpad")
    _freeze(length)
    return emit("sequence_unpad", X=x, Length=length, name=name)


def sequence_reshape(input: Value, new_dim: int) -> Value:
    """Cut each sequence's elements into rows of `new_dim`."""
    check_variable_and_dtype(input, "input", NUMBERS, "sequence_reshape")
    return emit("sequence_reshape", X=input, new_dim=new_dim)


def sequence_scatter(input: Value, index: Value, updates: Value, name: str | None = None) -> Value:
    """Add the i-th sequence of `updates` to row i of `input`, at the columns in the i-th sequence of `index`."""
    check_variable_and_dtype(input, "input", NUMBERS, "sequence_scatter")
    check_variable_and_dtype(index, "index", INTEGERS, "sequence_scatter")
    check_variable_and_dtype(updates, "updates", NUMBERS, "sequence_scatter")
    return emit("sequence_scatter", X=input, Ids=index, Updates=updates, name=name)


def sequence_enumerate(input: Value, win_size: int, pad_value: int = 0, name: str | None = None) -> Value:
    """Each id of `input` [rows, 1] with those that follow it in its sequence: [rows, win_size].

    Args:
        pad_value: The value of the padding.
    """
    check_variable_and_dtype(input, "input", INTEGERS, "sequence_enumerate")
    return emit("sequence_enumerate", X=input, win_size=win_size, pad_value=pad_value, name=name, stop_gradient=True)


def sequence_mask(
    x: Value, maxlen: int | Value | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Value:
    """`out[..., j] = j < x[...]` for j below `maxlen`, which by default is the largest of `x`."""
    width: dict[str, Any] = {"MaxLenTensor": maxlen} if isinstance(maxlen, Value) else {"maxlen": maxlen}
    return emit("sequence_mask", X=x, out_dtype=int(var_type(dtype)), **width, name=name, stop_gradient=True)


def sequence_reverse(x: Value, name: str | None = None) -> Value:
    """Each sequence, back to front."""
    check_variable_and_dtype(x, "x", (*WIDE, "int8", "uint8"), "sequence_reverse")
    return emit("sequence_reverse", X=x, name=name)


def lod_reset(x: Value, y: Value | None = None, target_lod: Sequence[int] | None = None) -> Value:
    """`x` with the LoD of `y`; or with one level of offsets: `y`'s values if it has no LoD, or `target_lod`."""
    check_variable_and_dtype(x, "x", WIDE, "lod_reset")
    if y is not None:
        check_type(y, "y", Value, "lod_reset")
        return emit("lod_reset", X=x, Y=y)
    if target_lod is None:
        raise ValueError("lod_reset: either y or target_lod must be given")
    return emit("lod_reset", X=x, target_lod=list(target_lod))


def lod_append(x: Value, level: Value | Iterable[int]) -> Value:
    """`x` with these offsets as a further, innermost level of its LoD."""
    if x is None:
        raise ValueError("lod_append: x must be a Variable, got None")
    if not isinstance(level, (Value, Iterable)):
        raise ValueError(f"lod_append: level must be a list, a tuple or a Variable, got {type(level).__name__}")
    check_variable_and_dtype(x, "x", WIDE, "lod_append")
    offsets: dict[str, Any] = {"Y": level} if isinstance(level, Value) else {"target_lod": list(level)}
    return emit("lod_reset", X=x, append=True, **offsets, layer="lod_append")


def im2sequence(
    input: Value,
    filter_size: int | Sequence[int] = 1,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    input_image_size: Value | None = None,
    out_stride: int | Sequence[int] = 1,
    name: str | None = None,
) -> Value:
    """Each image of `input` [batch, channels, height, width] as a sequence of flattened patches, line by line.

    `input_image_size` [batch, 2], divided by `out_stride`, is the part of each image that is real.

    Args:
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The padding on each side: one number, or one for each spatial axis.
    """
    check_variable_and_dtype(input, "input", FLOATS, "im2sequence")
    paddings = _pair(padding)
    return emit(
        "im2sequence",
        X=input,
        Y=input_image_size,
        kernels=_pair(filter_size),
        strides=_pair(stride),
        paddings=paddings * 2 if len(paddings) == 2 else paddings,
        out_stride=None if input_image_size is None else _pair(out_stride),
        name=name,
    )


def row_conv(input: Value, future_context_size: int, param_attr: Any = None, act: str | None = None) -> Value:
    """Look-ahead convolution: `out[t] = sum(w[k] * input[t + k])` for k up to `future_context_size`.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        act: The name of an activation to apply to the result, such as "relu".
    """
    check_variable_and_dtype(input, "input", FLOATS, "row_conv")
    helper = LayerHelper("row_conv", act=act)
    weight = helper.create_parameter(param_attr, [future_context_size + 1, input.shape[-1]], input.dtype)
    return helper.append_activation(helper.emit("row_conv", X=input, Filter=weight))
