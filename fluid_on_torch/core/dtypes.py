"""Paddle's variable types, and their NumPy and torch counterparts."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core import dialect

DTypeLike = Any
"""A VarType or its number, a torch or NumPy dtype, a Python type, or a name such as "float32"."""


class VarType(enum.IntEnum):
    """Element types and kinds of variable, numbered as in Paddle's model files."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    LOD_RANK_TABLE = 12
    LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17
    TUPLE = 18
    SIZE_T = 19
    UINT8 = 20
    INT8 = 21
    BF16 = 22
    COMPLEX64 = 23
    COMPLEX128 = 24

    def __repr__(self) -> str:
        if self in NAMES and dialect.current().prints_as_tensor:
            return f"paddle.{NAMES[self]}"
        return f"VarType.{self.name}"

    __str__ = __repr__

    def __format__(self, specification: str) -> str:
        return format(repr(self), specification)


NAMES = {
    VarType.BOOL: "bool",
    VarType.INT8: "int8",
    VarType.UINT8: "uint8",
    VarType.INT16: "int16",
    VarType.INT32: "int32",
    VarType.INT64: "int64",
    VarType.FP16: "float16",
    VarType.BF16: "bfloat16",
    VarType.FP32: "float32",
    VarType.FP64: "float64",
    VarType.COMPLEX64: "complex64",
    VarType.COMPLEX128: "complex128",
}
TORCH: dict[int, torch.dtype] = {kind: getattr(torch, name) for kind, name in NAMES.items()}
FROM_TORCH: dict[torch.dtype, VarType] = {TORCH[kind]: kind for kind in NAMES}
DIFFERENTIABLE = frozenset(kind for kind in NAMES if TORCH[kind].is_floating_point or TORCH[kind].is_complex)
# NumPy has no bfloat16, so Paddle carries its bits in uint16 arrays.
_BY_NAME = {name: kind for kind, name in NAMES.items()} | {"uint16": VarType.BF16}
_NUMPY_DTYPES = frozenset(np.dtype(name) for name in _BY_NAME if name != "bfloat16")


def var_type(dtype: DTypeLike) -> VarType:
    """The VarType for any spelling of an element type."""
    if isinstance(dtype, (int, np.integer)):
        return VarType(int(dtype))
    if isinstance(dtype, torch.dtype):
        found = FROM_TORCH.get(dtype)
    elif isinstance(dtype, str) and dtype in _BY_NAME:
        found = _BY_NAME[dtype]
    else:
        found = _BY_NAME.get(np.dtype(dtype).name)
    if found is None:
        raise ValueError(f"the data type {dtype!r} is not supported: use one of {', '.join(NAMES.values())}")
    return found


def torch_dtype(dtype: DTypeLike) -> torch.dtype:
    """The torch dtype for any spelling of an element type."""
    return TORCH[dtype if isinstance(dtype, int) else var_type(dtype)]


def dtype_name(dtype: DTypeLike) -> str:
    """The name, such as "float32", for any spelling of an element type."""
    return NAMES[var_type(dtype)]


def from_numpy(array: np.ndarray) -> torch.Tensor:
    """A CPU tensor that shares the array's memory where torch allows it."""
    if array.dtype not in _NUMPY_DTYPES and array.dtype.name not in _BY_NAME:
        raise TypeError(f"an array of {array.dtype} can't become a tensor: use one of {', '.join(NAMES.values())}")
    if not (array.flags.carray and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    if array.dtype.char == "H":  # uint16
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """The tensor as an array, which shares its memory if it is on the CPU."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(np.uint16)
    return tensor.numpy(force=True)
