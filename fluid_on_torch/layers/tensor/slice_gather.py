"""Layers that select from a tensor, pad it, or write to it by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, check_dtype, check_type, emit, mode
from fluid_on_torch.framework.checks import INTEGERS, NUMBERS, require
from fluid_on_torch.framework.tensor.operands import WIDE, called, check_tensor, integer_operands, prefix_for, zero_dim
from fluid_on_torch.layers.tensor.creation import zeros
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

_INTEGER = (int, np.integer)


def _window(op_type: str, input: Value, axes: Sequence[int], **bounds: Any) -> Value:
    name, flags = prefix_for(op_type), [1] * len(axes)
    operands: dict[str, Any] = {}
    for key, given in bounds.items():
        operands |= integer_operands(given, key, f"{key.capitalize()}Tensor", f"{key.capitalize()}TensorList", name)
        items = [given] * len(axes) if isinstance(given, Value) else given
        flags = [-1 if isinstance(item, Value) else flag for item, flag in zip(items, flags)]
    return emit(op_type, name=name, Input=input, axes=axes, infer_flags=flags, **operands)


def slice(input: Value, axes: Sequence[int], starts: Any, ends: Any) -> Value:
    """`input[start:end]` along each of `axes`. The bounds are a tensor, or a list of numbers and tensors."""
    for name, given in {"starts": starts, "ends": ends}.items():
        if not isinstance(given, (list, tuple, Value)):
            raise ValueError(f"slice: {name} must be a list or a Variable, got {type(given).__name__}")
    return _window("slice", input, axes, starts=starts, ends=ends)


def strided_slice(input: Value, axes: Sequence[int], starts: Any, ends: Any, strides: Any) -> Value:
    """`slice` with steps. Under a negative step, the end -1 takes in the first element."""
    check_tensor(input, "input", WIDE, "strided_slice")
    check_type(axes, "axes", (list, tuple), "strided_slice")
    bounds = {"starts": starts, "ends": ends, "strides": strides}
    for name, given in bounds.items():
        check_type(given, name, (list, tuple, Value), "strided_slice")
        for item in [given] if isinstance(given, Value) else given:
            if isinstance(item, Value):
                check_dtype(item.dtype, name, INTEGERS, "strided_slice")
    return _window("strided_slice", input, axes, **bounds)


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
            check_type(item, f"each item of {key}", (*_INTEGER, Value), "crop_tensor")
            if not isinstance(item, Value) and (item < 0 if key == "offsets" else item == 0 or item < -1):
                raise ValueError(f"crop_tensor: a size is positive or -1, and an offset not negative; {key} has {item}")
    name = prefix_for("crop_tensor", name)
    operands = integer_operands(offsets, "offsets", "Offsets", "OffsetsTensor", name)
    operands.setdefault("offsets", [-1] * len(x.shape))
    operands |= integer_operands(shape, "shape", "Shape", "ShapeTensor", name, unknown=0)
    return emit("crop_tensor", name=name, X=x, **operands)


def pad(x: Value, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None) -> Value:
    """`x` with `paddings[2i]` values before axis i and `paddings[2i + 1]` after it."""
    check_tensor(x, "x", NUMBERS, "pad")
    return emit("pad", name=name, X=x, paddings=paddings, pad_value=float(pad_value))


def pad_constant_like(x: Value, y: Value, pad_value: float = 0.0, name: str | None = None) -> Value:
    """`y`, padded at the end of each axis to the shape of `x`."""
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
    """Images padded by [top, bottom, left, right], in the mode "constant", "reflect" or "edge"."""
    check_tensor(input, "input", NUMBERS, "pad2d")
    require(mode in ("constant", "reflect", "edge"), f"pad2d: mode must be constant, reflect or edge, got {mode!r}")
    if data_format not in ("NCHW", "NHWC"):
        raise ValueError(f"pad2d: data_format must be NCHW or NHWC, got {data_format!r}")
    amounts = {"Paddings": paddings, "paddings": []} if isinstance(paddings, Value) else {"paddings": paddings}
    return emit("pad2d", name=name, X=input, mode=mode, pad_value=float(pad_value), data_format=data_format, **amounts)


def reverse(x: Value, axis: int | Sequence[int]) -> Value:
    """`x` backwards along one axis or several."""
    check_tensor(x, "x", ("uint8", *WIDE), "reverse")
    check_type(axis, "axis", (*_INTEGER, list, tuple), "reverse")
    return emit("reverse", X=x, axis=[axis] if isinstance(axis, _INTEGER) else axis)


def flip(input: Value, dims: Sequence[int], name: str | None = None) -> Value:
    """`input` backwards along `dims`."""
    check_tensor(input, "input", ("bool", *NUMBERS), "flip")
    check_type(dims, "dims", (list, tuple), "flip")
    require(len(dims) > 0, "flip: dims must name at least one axis")
    return emit("flip", into={"Out": called(name, input.dtype)}, X=input, dims=dims)


def roll(input: Value, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Value:
    """`input` shifted in a circle along `dims`; with none, as if it were flat."""
    shifts = [shifts] if isinstance(shifts, _INTEGER) else shifts
    check_type(shifts, "shifts", (list, tuple), "roll")
    if dims is None and not mode.eager and list(input.shape).count(-1) <= 1:  # Paddle 1.8's op needs an axis.
        return reshape(roll(reshape(input, [-1, 1]), shifts, 0), input.shape)
    dims = [dims] if isinstance(dims, _INTEGER) else [] if dims is None else dims
    check_type(dims, "dims", (list, tuple), "roll")
    return emit("roll", X=input, shifts=shifts, dims=dims)


def _triangle(layer: str, input: Value, diagonal: int, name: str | None) -> Value:
    check_tensor(input, "input", WIDE, layer)
    if len(input.shape) < 2:
        raise ValueError(f"{layer}: input must have two axes at least, got the shape {list(input.shape)}")
    if not isinstance(diagonal, _INTEGER):
        raise TypeError(f"{layer}: diagonal must be an int, got {type(diagonal).__name__}")
    into = {"Out": called(name, input.dtype)}
    return emit("tril_triu", layer=layer, into=into, X=input, diagonal=diagonal, lower=layer == "tril")


def tril(input: Value, diagonal: int = 0, name: str | None = None) -> Value:
    """Each matrix of `input` with zeros above a diagonal, counted upwards from the main one."""
    return _triangle("tril", input, diagonal, name)


def triu(input: Value, diagonal: int = 0, name: str | None = None) -> Value:
    """Each matrix of `input` with zeros below a diagonal, counted upwards from the main one."""
    return _triangle("triu", input, diagonal, name)


def gather(input: Value, index: Value, overwrite: bool = True) -> Value:
    """The rows `index` of `input`. A row taken twice gets its last gradient, or without `overwrite` their sum."""
    return emit("gather", X=input, Index=index, overwrite=overwrite)


def gather_nd(input: Value, index: Value, name: str | None = None) -> Value:
    """The slices of `input` at the coordinates that the last axis of `index` holds."""
    return emit("gather_nd", name=name, X=input, Index=index, zero_dim=zero_dim())


def index_select(input: Value, index: Value, dim: int = 0) -> Value:
    """The slices `index` of `input` along `dim`."""
    check_tensor(input, "input", WIDE, "index_select")
    check_tensor(index, "index", INTEGERS, "index_select")
    return emit("index_select", X=input, Index=index, dim=dim)


def index_sample(x: Value, index: Value) -> Value:
    """out[i, j] = x[i, index[i, j]]."""
    check_tensor(x, "x", WIDE, "index_sample")
    check_tensor(index, "index", INTEGERS, "index_sample")
    return emit("index_sample", X=x, Index=index)


def scatter(input: Value, index: Value, updates: Value, name: str | None = None, overwrite: bool = True) -> Value:
    """`input` with its rows `index` replaced: by the last update of each, or without `overwrite` by their sum."""
    clear = dialect.current().name != "1.8" or None
    return emit("scatter", name=name, X=input, Ids=index, Updates=updates, overwrite=overwrite, clear_gradient=clear)


def scatter_nd_add(ref: Value, index: Value, updates: Value, name: str | None = None) -> Value:
    """`ref` with `updates` added at the coordinates that the last axis of `index` holds."""
    if ref.dtype != updates.dtype:
        raise ValueError(f"scatter_nd_add: ref and updates must have one dtype, got {ref.dtype} and {updates.dtype}")
    return emit("scatter_nd_add", name=name, X=ref, Index=index, Updates=updates)


def scatter_nd(index: Value, updates: Value, shape: Any, name: str | None = None) -> Value:
    """`scatter_nd_add` into zeros of this shape."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


def multiplex(inputs: list[Value], index: Value) -> Value:
    """Row i is row i of `inputs[index[i]]`, for an index of shape [batch, 1]."""
    check_type(inputs, "inputs", (list, tuple), "multiplex")
    if len(inputs) < 2:
        raise ValueError(f"multiplex chooses among two inputs at least, got {len(inputs)}")
    for position, item in enumerate(inputs):
        check_tensor(item, f"inputs[{position}]", WIDE, "multiplex")
    check_tensor(index, "index", INTEGERS, "multiplex")
    return emit("multiplex", X=list(inputs), Ids=index)
