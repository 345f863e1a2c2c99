"""Layers that select from a tensor, pad it, or write to it by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, check_type, emit, mode
from fluid_on_torch.framework.checks import INTEGERS, NUMBERS, float_or_none, require
from fluid_on_torch.framework.tensor.fluid_functions import (
    gather_nd,
    index_sample,
    scatter_nd,
    scatter_nd_add,
    slice,
    strided_slice,
    tril,
    triu,
)
from fluid_on_torch.framework.tensor.operands import WIDE, called, check_tensor, integer_operands, prefix_for
from fluid_on_torch.layers.tensor.manipulation import reshape

__all__ = [
    "crop",
    "crop_tensor",
    "flip",
    "gather",
    "gather_nd",
    "index_sample",
    "index_select",
    "multiplex",
    "pad",
    "pad2d",
    "pad_constant_like",
    "reverse",
    "roll",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
    "slice",
    "strided_slice",
    "tril",
    "triu",
]

from fluid_on_torch.framework.tensor.operands import INTEGER


def crop(x: Value, shape: Any = None, offsets: Any = None, name: str | None = None) -> Value:
    """The window of `x` at `offsets`. `shape` is a list of sizes, or a tensor that has them as its shape."""
    check_tensor(x, "x", NUMBERS, "crop")
    check_type(shape, "shape", (list, tuple, Value), "crop")
    operands: dict[str, Any] = {"Y" if isinstance(shape, Value) else "shape": shape}
    operands["Offsets" if isinstance(offsets, Value) else "offsets"] = (
        [0] * len(x.shape) if offsets is None else offsets
    )
    return emit("crop", name=name, X=x, **operands)


def crop_tensor(x: Value, shape: Any = None, offsets: Any = None, name: str | None = None) -> Value:
    """The window of `x` at `offsets`, where a size of -1 reaches the end. Both may be, or contain, tensors."""
    check_tensor(x, "x", WIDE, "crop_tensor")
    offsets = [0] * len(x.shape) if offsets is None else offsets
    for key, given in {"shape": shape, "offsets": offsets}.items():
        check_type(given, key, (list, tuple, Value), "crop_tensor")
        for item in [] if isinstance(given, Value) else given:
            check_type(item, f"each item of {key}", (*INTEGER, Value), "crop_tensor")
            if not isinstance(item, Value) and (item < 0 if key == "offsets" else item == 0 or item < -1):
                raise ValueError(f"crop_tensor: a size is positive or -1, and an offset not negative; {key} has {item}")
    name = prefix_for("crop_tensor", name)
    operands = integer_operands(offsets, "offsets", "Offsets", "OffsetsTensor", name)
    operands.setdefault("offsets", [-1] * len(x.shape))
    operands |= integer_operands(shape, "shape", "Shape", "ShapeTensor", name, unknown=0)
    return emit("crop_tensor", name=name, X=x, **operands)


def pad(x: Value, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None) -> Value:
    """`x` with `paddings[2i]` values before axis i and `paddings[2i + 1]` after it.

    Args:
        pad_value: The value of the padding.
    """
    check_tensor(x, "x", NUMBERS, "pad")
    return emit("pad", name=name, X=x, paddings=paddings, pad_value=float(pad_value))


def pad_constant_like(x: Value, y: Value, pad_value: float = 0.0, name: str | None = None) -> Value:
    """`y`, padded at the end of each axis to the shape of `x`.

    Args:
        pad_value: The value of the padding.
    """
    check_type(x, "x", Value, "pad_constant_like")
    check_tensor(y, "y", WIDE, "pad_constant_like")
    return emit("pad_constant_like", name=name, X=x, Y=y, pad_value=float(pad_value))


def pad2d(
    input: Value,
    paddings: Sequence[int] | Value = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Value:
    """Images padded by [top, bottom, left, right], in the mode "constant", "reflect" or "edge".

    Args:
        pad_value: The value of the padding.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.pad2d(images, [1, 1, 2, 2], mode="reflect").shape
        (-1, 3, 34, 36)
    """
    check_tensor(input, "input", NUMBERS, "pad2d")
    require(mode in ("constant", "reflect", "edge"), f"pad2d: mode must be constant, reflect or edge, got {mode!r}")
    if data_format not in ("NCHW", "NHWC"):
        raise ValueError(f"pad2d: data_format must be NCHW or NHWC, got {data_format!r}")
    amounts = {"Paddings": paddings, "paddings": []} if isinstance(paddings, Value) else {"paddings": paddings}
    return emit(
        "pad2d", name=name, X=input, mode=mode, pad_value=float_or_none(pad_value), data_format=data_format, **amounts
    )


def reverse(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` backwards along one axis or several."""
    check_tensor(x, "x", ("uint8", *WIDE), "reverse")
    check_type(axis, "axis", (*INTEGER, list, tuple), "reverse")
    return emit("reverse", X=x, axis=[axis] if isinstance(axis, INTEGER) else axis)


def flip(input: Value, dims: Sequence[int], name: str | None = None) -> Value:
    """`input` backwards along `dims`."""
    check_tensor(input, "input", ("bool", *NUMBERS), "flip")
    check_type(dims, "dims", (list, tuple), "flip")
    require(len(dims) > 0, "flip: dims must name at least one axis")
    return emit("flip", into={"Out": called(name, input.dtype)}, X=input, dims=dims)


def roll(input: Value, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Value:
    """`input` shifted in a circle along `dims`; with none, as if it were flat."""
    shifts = [shifts] if isinstance(shifts, INTEGER) else shifts
    check_type(shifts, "shifts", (list, tuple), "roll")
    if dims is None and not mode.eager and list(input.shape).count(-1) <= 1:  # Paddle 1.8's op needs an axis.
        return reshape(roll(reshape(input, [-1, 1]), shifts, 0), input.shape)
    dims = [dims] if isinstance(dims, INTEGER) else [] if dims is None else dims
    check_type(dims, "dims", (list, tuple), "roll")
    return emit("roll", X=input, shifts=shifts, dims=dims)


def gather(input: Value, index: Value, overwrite: bool = True) -> Value:
    """The rows `index` of `input`. A row taken twice gets its last gradient, or without `overwrite` their sum.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.gather(paddle.to_tensor([[1.0], [2.0], [3.0]]), paddle.to_tensor([2, 0])).tolist()
        [[3.0], [1.0]]
    """
    return emit("gather", X=input, Index=index, overwrite=overwrite)


def index_select(input: Value, index: Value, dim: int = 0) -> Value:
    """The slices `index` of `input` along `dim`."""
    check_tensor(input, "input", WIDE, "index_select")
    check_tensor(index, "index", INTEGERS, "index_select")
    return emit("index_select", X=input, Index=index, dim=dim)


def scatter(input: Value, index: Value, updates: Value, name: str | None = None, overwrite: bool = True) -> Value:
    """`input` with its rows `index` replaced: by the last update of each, or without `overwrite` by their sum."""
    clear = dialect.current().scatter_clears_gradient or None
    return emit("scatter", name=name, X=input, Ids=index, Updates=updates, overwrite=overwrite, clear_gradient=clear)


def multiplex(inputs: list[Value], index: Value) -> Value:
    """Row i is row i of `inputs[index[i]]`, for an index of shape [batch, 1]."""
    check_type(inputs, "inputs", (list, tuple), "multiplex")
    if len(inputs) < 2:
        raise ValueError(f"multiplex chooses among two inputs at least, got {len(inputs)}")
    for position, item in enumerate(inputs):
        check_tensor(item, f"inputs[{position}]", WIDE, "multiplex")
    check_tensor(index, "index", INTEGERS, "multiplex")
    return emit("multiplex", X=list(inputs), Ids=index)
