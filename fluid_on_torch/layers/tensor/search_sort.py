"""Layers that find positions in a tensor, or turn positions into vectors."""

from __future__ import annotations

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework import Value, check_type, check_variable_and_dtype, convert_dtype, emit, mode
from fluid_on_torch.framework.checks import INTEGERS
from fluid_on_torch.framework.tensor.fluid_functions import nonzero, where
from fluid_on_torch.framework.tensor.operands import WIDE, check_tensor, integer_operand
from fluid_on_torch.layers.declared import declared_with_size

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "nonzero",
    "one_hot",
    "shard_index",
    "topk",
    "unique",
    "unique_with_counts",
    "where",
]

_ORDERED = ("uint8", "int16", *WIDE)


def argmax(x: Value, axis: int = 0) -> Value:
    """The first position of the largest element along an axis, as int64.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.argmax(paddle.to_tensor([[1.0, 4.0], [3.0, 2.0]]), axis=1).tolist()
        [1, 0]
    """
    check_tensor(x, "x", _ORDERED, "argmax")
    return emit("arg_max", stop_gradient=True, X=x, axis=axis, zero_dim=dialect.current().fluid_argmax_drops_axis)


def argmin(x: Value, axis: int = 0) -> Value:
    """The first position of the smallest element along an axis, as int64."""
    check_tensor(x, "x", _ORDERED, "argmin")
    return emit("arg_min", stop_gradient=True, X=x, axis=axis, zero_dim=dialect.current().fluid_argmax_drops_axis)


def argsort(input: Value, axis: int = -1, descending: bool = False, name: str | None = None) -> tuple[Value, Value]:
    """`input` sorted along an axis, and where each element came from.

    Args:
        descending: Puts the largest first.
    """
    check_tensor(input, "input", _ORDERED, "argsort")
    both, static = ("Out", "Indices"), not mode.eager
    return emit("argsort", name=name, outputs=both, stop_gradient=static, X=input, axis=axis, descending=descending)


def topk(input: Value, k: int | Value, name: str | None = None) -> tuple[Value, Value]:
    """The k largest elements along the last axis, in order, and their positions. Neither passes a gradient.

    Example:
        >>> fluid.enable_dygraph()
        >>> [x.tolist() for x in fluid.layers.topk(paddle.to_tensor([1.0, 4.0, 3.0]), 2)]
        [[4.0, 3.0], [1, 2]]
    """
    count = integer_operand(k, "k", "K")
    found = emit("top_k", name=name, outputs=("Out", "Indices"), stop_gradient=True, X=input, **count)
    return tuple(declared_with_size(part, -1, 1) for part in found) if "K" in count else found


def _check_unique(x: Value, dtype: DTypeLike, layer: str) -> None:
    check_tensor(x, "x", WIDE, layer)
    if convert_dtype(dtype) not in INTEGERS:
        raise TypeError(f"{layer}: dtype must be int32 or int64, got {convert_dtype(dtype)}")
    if len(x.shape) != 1:
        raise ValueError(f"{layer}: x must have one axis, got the shape {list(x.shape)}")


def unique(x: Value, dtype: DTypeLike = "int32") -> tuple[Value, Value]:
    """The distinct elements of a vector, in order of appearance, and which of them each element is."""
    _check_unique(x, dtype, "unique")
    return emit("unique", outputs=("Out", "Index"), X=x, dtype=var_type(dtype))


def unique_with_counts(x: Value, dtype: DTypeLike = "int32") -> tuple[Value, Value, Value]:
    """`unique`, and how often each distinct element occurs."""
    _check_unique(x, dtype, "unique_with_counts")
    return emit("unique_with_counts", outputs=("Out", "Index", "Count"), X=x, dtype=var_type(dtype))


def _one_hot(op_type: str, input: Value, depth: int | Value, allow_out_of_range: bool) -> Value:
    check_variable_and_dtype(input, "input", INTEGERS, "one_hot")
    check_type(depth, "depth", (int, np.integer, Value), "one_hot")
    size = integer_operand(depth, "depth", "depth_tensor")
    return emit(op_type, stop_gradient=op_type == "one_hot", X=input, allow_out_of_range=allow_out_of_range, **size)


def one_hot(input: Value, depth: int | Value, allow_out_of_range: bool = False) -> Value:
    """Classes [..., 1] as float32 vectors [..., depth]. A class out of range is an error, or if allowed all zeros.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.one_hot(paddle.to_tensor([[2]]), 3).tolist()
        [[0.0, 0.0, 1.0]]
    """
    return _one_hot("one_hot", input, depth, allow_out_of_range)


def one_hot_v2(input: Value, depth: int | Value, allow_out_of_range: bool = False) -> Value:
    """`fluid.one_hot`: classes [...] as float32 vectors [..., depth]."""
    return _one_hot("one_hot_v2", input, depth, allow_out_of_range)


def shard_index(input: Value, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Value:
    """Cut [0, index_num) into `nshards` ranges: each index's offset in range `shard_id`, or else `ignore_value`."""
    check_tensor(input, "input", ["int64"], "shard_index")
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_index: shard_id must lie in [0, {nshards}), got {shard_id}")
    return emit(
        "shard_index", X=input, index_num=index_num, nshards=nshards, shard_id=shard_id, ignore_value=ignore_value
    )
