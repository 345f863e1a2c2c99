"""What goes into a predictor and comes out of it."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core.dtypes import DTypeLike, dtype_name, from_numpy, to_numpy
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.tensors import LoDTensor, lod_fault
from fluid_on_torch.core.values import LoD
from fluid_on_torch.framework import VarBase, Variable

Offsets = Iterable[Iterable[int]]


class PaddleDType(enum.IntEnum):
    """The element types of a predictor's tensors."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7


class PaddlePlace(enum.IntEnum):
    """The kinds of device."""

    UNK = -1
    CPU = 0
    GPU = 1


def _numpy_dtype(dtype: PaddleDType) -> np.dtype:
    return np.dtype(PaddleDType(dtype).name.lower())


def _paddle_dtype(dtype: DTypeLike) -> PaddleDType:
    if (name := dtype_name(dtype).upper()) not in PaddleDType.__members__:
        raise TypeError(f"a predictor's tensor can't hold {name.lower()}")
    return PaddleDType[name]


def paddle_dtype_size(dtype: PaddleDType) -> int:
    """How many bytes an element takes."""
    return _numpy_dtype(dtype).itemsize


def _checked_lod(name: str, lod: Offsets, data: torch.Tensor) -> LoD:
    offsets = tuple(tuple(map(int, level)) for level in lod)
    if fault := lod_fault(offsets, len(data) if data.ndim else 0):
        raise InvalidArgumentError(f"the LoD of the input {name} is invalid: {fault}")
    return offsets


class PaddleBuf:
    """A flat buffer: this many zero bytes, a copy of an array's bytes, or a list of numbers."""

    def __init__(self, data: Any = 0) -> None:
        self.reset(np.zeros(data, np.uint8) if isinstance(data, int) else data)

    def reset(self, data: Any) -> None:
        self._items = np.array(data, order="C").reshape(-1)
        self._is_untyped = not isinstance(data, np.ndarray)

    def _as(self, dtype: Any) -> np.ndarray:
        """The elements, as a type. A list has no bytes of its own, so its numbers are converted."""
        if self._is_untyped:
            return self._items.astype(dtype)
        if self._items.dtype not in (np.dtype(dtype), np.dtype(np.uint8)):
            raise InvalidArgumentError(f"this buffer holds {self._items.dtype}, and is read as {np.dtype(dtype)}")
        return self._items.view(dtype)

    def resize(self, length: int) -> None:
        if length > self.length():
            self.reset(np.zeros(length, np.uint8))

    def length(self) -> int:
        return self._items.size * (4 if self._is_untyped else self._items.itemsize)

    def empty(self) -> bool:
        return not self._items.size

    def tolist(self, dtype: str) -> list[Any]:
        return self._as(dtype).tolist()

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")


class PaddleTensor:
    """An input or an output of `predictor.run`. Make it from an array, or else set its five fields."""

    def __init__(self, data: Any = None, name: str = "", lod: Offsets = (), copy: bool = True) -> None:
        self.name, self.lod = name, [list(level) for level in lod]
        self.data, self.dtype = PaddleBuf(), PaddleDType.FLOAT32
        self.shape: Sequence[int] = []
        if data is not None:
            array = np.array(data, order="C") if copy else np.asarray(data, order="C")
            if array.dtype == np.float64 and not isinstance(data, np.ndarray):
                array = array.astype(np.float32)
            self.shape, self.dtype, self.data._items = list(array.shape), _paddle_dtype(array.dtype), array.reshape(-1)

    def _array(self) -> np.ndarray:
        items = self.data._as(_numpy_dtype(self.dtype))
        if items.size != math.prod(self.shape):
            raise InvalidArgumentError(f"the tensor {self.name!r} has the shape {self.shape} and {items.size} elements")
        return items.reshape(self.shape)

    def as_ndarray(self) -> np.ndarray:
        """A copy of the elements, in their shape."""
        return self._array().copy()

    def _as_feed(self, name: str) -> LoDTensor:
        data = from_numpy(self._array())
        return LoDTensor.of(data, _checked_lod(name, self.lod, data))


class ZeroCopyTensor:
    """A handle on one input or output of a predictor, which stays good from run to run."""

    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self._data: torch.Tensor | None = None
        self._lod: Offsets = ()
        self._shape: Sequence[int] = ()

    def name(self) -> str:
        return self._variable.name

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce the next array's shape. The array's own shape is what counts."""
        self._shape = shape
        if self._data is not None:
            self._data = self._data.reshape(shape) if self._data.numel() == math.prod(shape) else None

    def copy_from_cpu(self, data: np.ndarray) -> None:
        if not isinstance(data, (np.ndarray, list)):
            raise TypeError(f"copy_from_cpu takes an array, got {type(data).__name__}")
        dtype = dtype_name(self._variable.dtype) if isinstance(data, list) else None
        self._data = from_numpy(np.array(data, dtype, order="C"))

    def share_external_data(self, data: Any) -> None:
        """Use a tensor's memory as the input, without a copy."""
        holder = data.value().get_tensor() if isinstance(data, VarBase) else data
        if not isinstance(holder, LoDTensor):
            raise TypeError(f"share_external_data takes a Tensor or a LoDTensor, got {type(data).__name__}")
        self._data = holder._initialized_data().detach()

    def _value(self) -> torch.Tensor:
        if self._data is None:
            raise InvalidArgumentError(f"{self.name()} has no value yet: set every input, then run the predictor")
        return self._data

    def copy_to_cpu(self) -> np.ndarray:
        return to_numpy(self._value()).copy()

    def shape(self) -> list[int]:
        return list(self._shape if self._data is None else self._data.shape)

    def set_lod(self, lod: Offsets) -> None:
        self._lod = [list(level) for level in lod]

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._lod]

    def type(self) -> PaddleDType:
        return _paddle_dtype(self._variable.dtype if self._data is None else self._data.dtype)

    def _as_feed(self) -> LoDTensor:
        return LoDTensor.of(self._value(), _checked_lod(self.name(), self._lod, self._value()))
