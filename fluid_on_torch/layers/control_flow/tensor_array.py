"""Tensor arrays, which are plain lists in dygraph mode, and the layers that regroup sequences through them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, VarType
from fluid_on_torch.framework import Value, Variable, check_type, check_variable_and_dtype, emit, mode, unique_name
from fluid_on_torch.layers.declared import declared_with_size
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.creation import assign

__all__ = [
    "array_length",
    "array_read",
    "array_write",
    "create_array",
    "reorder_lod_tensor_by_rank",
    "tensor_array_to_tensor",
]

ARRAY = VarType.LOD_TENSOR_ARRAY


def _check_array(array: Any, layer: str) -> None:
    if not (isinstance(array, list) if mode.eager else isinstance(array, Variable) and array.type == ARRAY):
        raise TypeError(f"{layer}: array must come from create_array or array_write, got {type(array).__name__}")


def _check_variables(layer: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        for item in value if isinstance(value, list) else [value]:
            check_type(item, name, Variable, layer)


def create_array(dtype: DTypeLike, initialized_list: Any = None) -> Any:
    """An array, empty or with these items."""
    if mode.eager:
        return list(initialized_list or ())
    helper = LayerHelper("array")
    array = helper.create_variable(name=f"{helper.name}.out", type=ARRAY, dtype=dtype)
    for item in initialized_list or ():
        array_write(item, array_length(array), array)
    return array


def array_write(x: Value, i: Value, array: Any = None) -> Any:
    """Put `x` at position `i` of `array`, or of a new one, and return the array."""
    check_variable_and_dtype(i, "i", ["int64"], "array_write")
    check_type(x, "x", Variable, "array_write")
    if array is not None:
        _check_array(array, "array_write")
    if mode.eager:
        array, index = [] if array is None else array, i.numpy().item()
        if not 0 <= index <= len(array):
            raise IndexError(f"array_write: in dygraph mode i must lie in [0, {len(array)}], got {index}")
        array[index : index + 1] = [x]
        return array
    helper = LayerHelper("array_write")
    if array is None:
        array = helper.create_variable(name=f"{helper.name}.out", type=ARRAY, dtype=x.dtype)
    return helper.emit("write_to_array", X=x, I=i, into={"Out": array})


def array_read(array: Any, i: Value) -> Value:
    """The item at position `i`."""
    check_variable_and_dtype(i, "i", ["int64"], "array_read")
    _check_array(array, "array_read")
    return array[i.numpy().item()] if mode.eager else emit("read_from_array", layer="array_read", X=array, I=i)


def array_length(array: Any) -> Any:
    """The number of positions: an int64 tensor [1], or an int in dygraph mode."""
    _check_array(array, "array_length")
    return len(array) if mode.eager else emit("lod_array_length", layer="array_length", X=array, stop_gradient=True)


def tensor_array_to_tensor(input: Any, axis: int = 1, name: str | None = None, use_stack: bool = False) -> Any:
    """The items concatenated or stacked along `axis`, and each one's size on that axis.

    Args:
        use_stack: Stacks the items on a new axis.
    """
    if mode.eager:
        sizes = assign(np.array([item.shape[axis] for item in input], "int32"))
        return emit("stack" if use_stack else "concat", X=input, axis=axis), sizes
    _check_variables("tensor_array_to_tensor", input=input)
    return emit(
        "tensor_array_to_tensor", name=name, outputs=("Out", "OutIndex"), X=input, axis=axis, use_stack=use_stack
    )


def lod_rank_table(x: Value, level: int = 0) -> Value:
    """The sequences of one LoD level of `x`, ranked longest first."""
    _check_variables("lod_rank_table", x=x)
    helper = LayerHelper("lod_rank_table")
    table = helper.create_variable(name=unique_name.generate("lod_rank_table"), type=VarType.LOD_RANK_TABLE)
    return helper.emit("lod_rank_table", X=x, level=level, into={"Out": table})


def max_sequence_len(rank_table: Value) -> Value:
    """The length of the longest sequence, as an int64 tensor [1]."""
    return emit("max_sequence_len", RankTable=rank_table)


def lod_tensor_to_array(x: Value, table: Value) -> Value:
    """An array whose item t holds step t of every sequence of `x` that is that long."""
    _check_variables("lod_tensor_to_array", x=x, table=table)
    helper = LayerHelper("lod_tensor_to_array")
    array = helper.create_variable(name=unique_name.generate("lod_tensor_to_array"), type=ARRAY, dtype=x.dtype)
    return helper.emit("lod_tensor_to_array", X=x, RankTable=table, into={"Out": array})


def array_to_lod_tensor(x: Value, table: Value) -> Value:
    """The reverse of `lod_tensor_to_array`."""
    _check_variables("array_to_lod_tensor", x=x, table=table)
    return emit("array_to_lod_tensor", X=x, RankTable=table)


def shrink_memory(x: Value, i: Value, table: Value) -> Value:
    """The rows of `x` whose sequences are still running at step `i`."""
    _check_variables("shrink_memory", x=x, i=i, table=table)
    return emit("shrink_rnn_memory", layer="shrink_memory", X=x, I=i, RankTable=table)


def reorder_lod_tensor_by_rank(x: Value, rank_table: Value) -> Value:
    """The sequences of `x`, or its rows, in the order of the ranks."""
    _check_variables("reorder_lod_tensor_by_rank", x=x, rank_table=rank_table)
    if rank_table.type != VarType.LOD_RANK_TABLE:
        raise TypeError(f"reorder_lod_tensor_by_rank: rank_table must come from lod_rank_table, got {rank_table.type}")
    return emit("reorder_lod_tensor_by_rank", X=x, RankTable=rank_table)


def split_lod_tensor(input: Value, mask: Value, level: int = 0) -> tuple[Value, Value]:
    """The sequences or rows of `input` where `mask` holds, and the others."""
    _check_variables("split_lod_tensor", input=input, mask=mask)
    check_type(level, "level", int, "split_lod_tensor")
    halves = emit("split_lod_tensor", outputs=("OutTrue", "OutFalse"), X=input, Mask=mask, level=level)
    return tuple(declared_with_size(half, 0, (*input.shape, -1)[0]) for half in halves)


def merge_lod_tensor(in_true: Value, in_false: Value, x: Value, mask: Value, level: int = 0) -> Value:
    """The reverse of `split_lod_tensor(x, mask, level)`."""
    _check_variables("merge_lod_tensor", in_true=in_true, in_false=in_false, x=x, mask=mask)
    helper = LayerHelper("merge_lod_tensor")
    merged = {"Out": helper.create_variable_for_type_inference(in_true.dtype)}
    out = helper.emit("merge_lod_tensor", X=x, Mask=mask, InTrue=in_true, InFalse=in_false, level=level, into=merged)
    return declared_with_size(out, 0, (*in_true.shape, -1)[0])
