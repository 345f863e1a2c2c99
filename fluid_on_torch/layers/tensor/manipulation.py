"""Layers that rearrange, repeat, join or cut tensors."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, check_type, emit, mode
from fluid_on_torch.framework.checks import NUMBERS, require
from fluid_on_torch.framework.tensor.fluid_functions import (
    concat,
    reshape,
    split,
    squeeze,
    stack,
    t,
    transpose,
    unbind,
    unsqueeze,
    unstack,
)
from fluid_on_torch.framework.tensor.operands import (
    WIDE,
    check_tensor,
    integer_operands,
    prefix_for,
)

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

from fluid_on_torch.framework.tensor.operands import INTEGER


def flatten(x: Value, axis: int = 1, name: str | None = None) -> Value:
    """`x` as a matrix, whose rows are the axes before `axis`.

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.flatten(images).shape
        (-1, 3072)
    """
    check_tensor(x, "x", ("int8", *WIDE), "flatten")
    if not isinstance(axis, INTEGER) or not 0 <= axis <= len(x.shape):
        raise ValueError(f"flatten: axis must be an integer from 0 to {len(x.shape)}, got {axis!r}")
    return emit("flatten2", layer="flatten", name=name, X=x, axis=axis)


def expand(x: Value, expand_times: Any, name: str | None = None) -> Value:
    """`x` repeated `expand_times[i]` times along each axis i.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.expand(paddle.to_tensor([[1, 2]]), [2, 2]).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    if not mode.eager:
        check_tensor(x, "x", ("bool", *WIDE), "expand")
        check_type(expand_times, "expand_times", (list, tuple, Value), "expand")
        if x.dtype == VarType.BOOL and x.stop_gradient and dialect.current().strict_arguments:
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
