"""Layers that rearrange, repeat, join or cut tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, check_type, emit, mode
from fluid_on_torch.framework.checks import NUMBERS, require
from fluid_on_torch.framework.tensor.operands import (
    WIDE,
    check_tensor,
    frozen,
    integer_operand,
    integer_operands,
    prefix_for,
    zero_dim,
)
from fluid_on_torch.layers.layer_helper import activate

__all__ = [
    "concat",
    "expand",
    "expand_as",
    "flatten",
    "get_tensor_from_selected_rows",
    "merge_selected_rows",
    "meshgrid",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "t",
    "transpose",
    "unbind",
    "unsqueeze",
    "unstack",
]

_INTEGER = (int, np.integer)


def reshape(
    x: Value,
    shape: Any,
    actual_shape: Value | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Value:
    """`x` in another shape, where 0 keeps the size of the same axis and one -1 takes what is left.

    `shape` is a tensor, or a list of numbers and tensors. The tensor `actual_shape` overrides a list of numbers.
    """
    if not mode.eager:
        check_tensor(x, "x", NUMBERS, "reshape")
        check_type(shape, "shape", (list, tuple, Value), "reshape")
        check_type(actual_shape, "actual_shape", (Value, type(None)), "reshape")
        if not isinstance(shape, Value):
            _check_target(x, shape)
        name = prefix_for("reshape2", name)
    operands = integer_operands(shape, "shape", "Shape", "ShapeTensor", name)
    if actual_shape is not None and list(operands) == ["shape"]:
        operands["Shape"] = frozen(actual_shape)
    if inplace and not mode.eager:
        operands["into"] = {"Out": x}
    return activate(emit("reshape2", name=name, X=x, **operands), act, name)


def _check_target(x: Value, shape: Sequence[Any]) -> None:
    sizes = [1 if isinstance(size, Value) else size for size in shape]
    require(sizes or zero_dim(), "reshape: the shape must have at least one axis")
    require(sizes.count(-1) <= 1, f"reshape: the shape may have only one -1, got {sizes}")
    require(min(sizes, default=0) >= -1, f"reshape: the only negative size is -1, got {sizes}")
    require(0 not in sizes[len(x.shape) :], f"reshape: 0 keeps an axis, and {sizes} has one beyond {list(x.shape)}")


def transpose(x: Value, perm: Sequence[int], name: str | None = None) -> Value:
    """`x` with its axes in the order `perm`."""
    if not mode.eager:
        check_tensor(x, "x", NUMBERS, "transpose")
        check_type(perm, "perm", (list, tuple), "transpose")
        if len(perm) != len(x.shape) or max(perm, default=-1) >= len(x.shape):
            raise ValueError(f"transpose: perm must name each axis of x {list(x.shape)} once, got {list(perm)}")
    return emit("transpose2", layer="transpose", name=name, X=x, axis=perm)


def t(input: Value, name: str | None = None) -> Value:
    """The transpose of a matrix. A vector stays as it is."""
    if len(input.shape) > 2:
        raise ValueError(f"t: input may have two axes at most, got the shape {list(input.shape)}")
    check_tensor(input, "input", NUMBERS, "t")
    return input if len(input.shape) < 2 else emit("transpose2", layer="t", name=name, X=input, axis=[1, 0])


def squeeze(input: Value, axes: Sequence[int], name: str | None = None) -> Value:
    """`input` less these axes of size 1; or less all of them, if `axes` is empty."""
    check_tensor(input, "input", ("int8", *NUMBERS), "squeeze")
    check_type(axes, "axes", (list, tuple), "squeeze")
    return emit("squeeze2", layer="squeeze", name=name, X=input, axes=axes)


def unsqueeze(input: Value, axes: Any, name: str | None = None) -> Value:
    """`input` with an axis of size 1 put in at each of `axes`, one after the other."""
    if not isinstance(axes, (*_INTEGER, list, tuple, Value)):
        raise TypeError(f"unsqueeze: axes must be an int, a list or a Variable, got {type(axes).__name__}")
    name = prefix_for("unsqueeze2", name)
    operands = integer_operands(
        [axes] if isinstance(axes, _INTEGER) else axes, "axes", "AxesTensor", "AxesTensorList", name
    )
    if "AxesTensorList" in operands:
        del operands["axes"]  # Paddle would read the attribute first.
    return emit("unsqueeze2", name=name, X=input, **operands)


def flatten(x: Value, axis: int = 1, name: str | None = None) -> Value:
    """`x` as a matrix, whose rows are the axes before `axis`."""
    check_tensor(x, "x", ("int8", *WIDE), "flatten")
    if not isinstance(axis, _INTEGER) or not 0 <= axis <= len(x.shape):
        raise ValueError(f"flatten: axis must be an integer from 0 to {len(x.shape)}, got {axis!r}")
    return emit("flatten2", layer="flatten", name=name, X=x, axis=axis)


def expand(x: Value, expand_times: Any, name: str | None = None) -> Value:
    """`x` repeated `expand_times[i]` times along each axis i."""
    if not mode.eager:
        check_tensor(x, "x", ("bool", *WIDE), "expand")
        check_type(expand_times, "expand_times", (list, tuple, Value), "expand")
        if x.dtype == VarType.BOOL and x.stop_gradient and dialect.current().name == "1.8":
            raise ValueError("expand: Paddle 1.8 takes a bool tensor only if its stop_gradient is False")
        if not isinstance(expand_times, Value):
            positive = all(isinstance(count, Value) or count > 0 for count in expand_times)
            require(positive, f"expand: expand_times must be positive, got {expand_times}")
    name = prefix_for("expand", name)
    operands = integer_operands(expand_times, "expand_times", "ExpandTimes", "expand_times_tensor", name)
    return emit("expand", name=name, X=x, **operands)


def expand_as(x: Value, target_tensor: Value, name: str | None = None) -> Value:
    """`x` repeated until it has the shape of `target_tensor`."""
    check_tensor(x, "x", ("bool", *WIDE), "expand_as")
    check_tensor(target_tensor, "target_tensor", ("bool", *WIDE), "expand_as")
    return emit("expand_as", name=name, X=x, target_tensor=target_tensor)


def _is_array(inputs: Sequence[Value], layer: str) -> bool:
    found = not mode.eager and inputs[0].type == VarType.LOD_TENSOR_ARRAY
    require(not found or len(inputs) == 1, f"{layer} takes one tensor array at a time, got {len(inputs)}")
    return found


def concat(input: Sequence[Value] | Value, axis: int | Value = 0, name: str | None = None) -> Value:
    """Tensors, or the items of one tensor array, end to end along an axis."""
    inputs: list[Any] = list(input) if isinstance(input, (list, tuple)) else [input]
    if not inputs:
        raise ValueError("concat needs at least one tensor")
    if not mode.eager:
        for index, item in enumerate(inputs):
            check_tensor(item, f"input[{index}]", NUMBERS, "concat")
        check_type(axis, "axis", (*_INTEGER, Value), "concat")
        if len(dtypes := {item.dtype for item in inputs}) > 1:
            raise ValueError(f"concat: the inputs must have one dtype, got {sorted(dtypes)}")
        if _is_array(inputs, "concat"):
            return emit("tensor_array_to_tensor", layer="concat", name=name, X=inputs[0], axis=axis, use_stack=False)
    return emit("concat", name=name, X=inputs, **integer_operand(axis, "axis", "AxisTensor"))


def stack(x: Sequence[Value] | Value, axis: int | None = 0, name: str | None = None) -> Value:
    """Tensors of one shape, or the items of one tensor array, side by side along a new axis."""
    inputs: list[Any] = list(x) if isinstance(x, (list, tuple)) else [x]
    if not inputs:
        raise ValueError("stack needs at least one tensor")
    for index, item in enumerate(inputs):
        check_type(item, f"x[{index}]", Value, "stack")
    if _is_array(inputs, "stack"):
        return emit("tensor_array_to_tensor", layer="stack", name=name, X=inputs[0], axis=axis or 0, use_stack=True)
    return emit("stack", name=name, X=inputs, axis=axis or 0)


def split(input: Value, num_or_sections: Any, dim: int | Value = -1, name: str | None = None) -> list[Value]:
    """`input` cut along `dim`: into a number of equal parts, or by a list of sizes, of which one may be -1."""
    if not isinstance(num_or_sections, (*_INTEGER, list, tuple)):
        raise TypeError(f"split: num_or_sections must be an int or a list, got {type(num_or_sections).__name__}")
    check_type(dim, "dim", (*_INTEGER, Value), "split")
    name = prefix_for("split", name)
    if not mode.eager and not isinstance(dim, Value) and dim < 0:
        dim += len(input.shape)
    operands = integer_operand(dim, "axis", "AxisTensor")
    if isinstance(num_or_sections, _INTEGER):
        count = int(num_or_sections)
        require(count > 0, f"split: the number of parts must be positive, got {count}")
        if not mode.eager and not isinstance(dim, Value):
            size = input.shape[dim]
            require(size < 0 or size % count == 0, f"split: a size of {size} does not divide into {count} equal parts")
        return emit("split", name=name, count=count, X=input, num=count, **operands)
    operands |= integer_operands(num_or_sections, "sections", "", "SectionsTensorList", name)
    return emit("split", name=name, count=len(num_or_sections), X=input, num=0, **operands)


def unstack(x: Value, axis: int = 0, num: int | None = None) -> list[Value]:
    """The slices of `x` along an axis, which they lose. Give their number if that size is unknown."""
    num = x.shape[axis] if num is None else num
    if num <= 0:
        raise ValueError(f"unstack: the size of axis {axis} of {list(x.shape)} is not known, so give num")
    return emit("unstack", count=num, X=x, axis=axis, num=num)


def unbind(input: Value, axis: int = 0) -> list[Value]:
    """The slices of `input` along an axis of known size, which they lose."""
    check_tensor(input, "input", WIDE, "unbind")
    if not isinstance(axis, _INTEGER):
        raise TypeError(f"unbind: axis must be an int, got {type(axis).__name__}")
    if input.shape[axis] < 0:
        raise ValueError(f"unbind: the size of axis {axis} of {list(input.shape)} must be known")
    return emit("unbind", count=input.shape[axis], X=input, axis=axis)


def meshgrid(input: list[Value], name: str | None = None) -> list[Value]:
    """For n vectors, n grids: in the i-th, the i-th vector runs along axis i."""
    check_type(input, "input", (list, tuple), "meshgrid")
    for index, item in enumerate(input):
        check_tensor(item, f"input[{index}]", NUMBERS, "meshgrid")
    return emit("meshgrid", name=name, count=len(input), X=list(input))


def merge_selected_rows(x: Value, name: str | None = None) -> Value:
    """A SelectedRows with its repeated rows added up."""
    return emit("merge_selected_rows", name=name, X=x)


def get_tensor_from_selected_rows(x: Value, name: str | None = None) -> Value:
    """The rows that a SelectedRows holds, as a dense tensor."""
    if not isinstance(x, Value) or (not mode.eager and x.type != VarType.SELECTED_ROWS):
        raise TypeError(f"get_tensor_from_selected_rows: x must be a SelectedRows, got {getattr(x, 'type', type(x))}")
    return emit("get_tensor_from_selected_rows", name=name, X=x)
