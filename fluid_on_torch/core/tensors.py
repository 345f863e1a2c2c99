"""The mutable holders that scripts see: LoDTensor, SelectedRows and LoDTensorArray."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import FROM_TORCH, DTypeLike, VarType, from_numpy, to_numpy, torch_dtype
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.places import CPUPlace, Place, device_of, place_of
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import LoD, Ragged, SparseRows, TensorArray, lengths_of, lod_from_lengths


def lod_fault(lod: LoD, rows: int | None = None) -> str | None:
    """Why `lod` can't describe `rows` rows, or None if it can."""
    for depth, level in enumerate(lod):
        if len(level) < 2 or level[0] != 0 or any(start > end for start, end in pairwise(level)):
            return f"level {depth} must rise from 0 and hold a sequence, got the offsets {list(level)}"
        below = len(lod[depth + 1]) - 1 if depth + 1 < len(lod) else rows
        if below is not None and level[-1] != below:
            return f"level {depth} covers {level[-1]} items, but there are {below}"
    return None


class LoDTensor:
    """A torch tensor (`data`, None until it is set) and its LoD (`offsets`).

    When `shared` is set, someone else holds the same memory, so new values are written into it.
    """

    __slots__ = ("__weakref__", "_dims", "data", "offsets", "shared")

    def __init__(self, recursive_sequence_lengths: Iterable[Iterable[int]] = ()) -> None:
        self.data: Any = None
        self.offsets: LoD = ()
        self.shared = False
        self._dims: Sequence[int] = (0,)
        if lengths := list(recursive_sequence_lengths):
            self.set_recursive_sequence_lengths(lengths)

    @staticmethod
    def of(data: Tensor | None, lod: LoD = ()) -> LoDTensor:
        """Wrap a torch tensor without copying it."""
        tensor = LoDTensor()
        tensor.data, tensor.offsets = data, lod
        return tensor

    def assign(self, value: Tensor) -> None:
        """Take `value`, which nobody else may write to, as the data."""
        old = self.data
        if self.shared and old is not None and old.shape == value.shape and old.dtype == value.dtype:
            old.detach().copy_(value)
        else:
            self.data = value

    def set(self, array: Any, place: Place | None = None, zero_copy: bool = False) -> None:
        """Copy an array into the tensor."""
        try:
            value = array.detach() if isinstance(array, Tensor) else from_numpy(np.asarray(array))
        except TypeError as error:
            raise InvalidArgumentError(f"LoDTensor.set: {error}") from None
        placed = to_device(value, device_of(place or CPUPlace()))
        self.assign(value.clone() if placed is value and not zero_copy else placed)

    def _initialized_data(self) -> Tensor:
        if self.data is None:
            raise InvalidArgumentError("this tensor holds no value yet: run the startup program, or set it first")
        return self.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array([] if self.data is None else to_numpy(self.data), dtype=dtype, order="C")

    def __getitem__(self, index: Any) -> LoDTensor:
        """Slice as NumPy does, except that an integer index keeps its axis."""
        parts = index if isinstance(index, tuple) else (index,)
        kept = tuple(slice(part, part + 1 or None) if isinstance(part, int) else part for part in parts)
        for part, size in zip(parts, self.shape()):
            if isinstance(part, int) and not -size <= part < size:
                raise IndexError(f"index {part} is outside an axis of size {size}")
        return LoDTensor.of(from_numpy(np.array(self)[kept]))

    def shape(self) -> list[int]:
        return list(self._dims if self.data is None else self.data.shape)

    _get_dims = shape

    def _set_dims(self, dims: Sequence[int]) -> None:
        self._dims = tuple(dims)
        if self.data is not None:
            self.data = self.data.reshape(self._dims) if self.data.numel() == math.prod(dims) else None

    def _dtype(self) -> VarType:
        return FROM_TORCH[self._initialized_data().dtype]

    def _place(self) -> Place:
        return place_of(self._initialized_data().device)

    def _is_initialized(self) -> bool:
        return self.data is not None

    def _clear(self) -> None:
        self.data = None

    def _mutable_data(self, place: Place, dtype: DTypeLike) -> int:
        """Allocate zeros of the current shape, and return their address."""
        self.data = torch.zeros(self.shape(), dtype=torch_dtype(dtype), device=device_of(place))
        return self.data.data_ptr()

    def _alloc_float(self, place: Place) -> None:
        self._mutable_data(place, "float32")

    def _alloc_double(self, place: Place) -> None:
        self._mutable_data(place, "float64")

    def _alloc_int(self, place: Place) -> None:
        self._mutable_data(place, "int32")

    def _get_float_element(self, index: int) -> float:
        return self._initialized_data().reshape(-1)[index].item()

    def _set_float_element(self, index: int, value: float) -> None:
        self.data = self._initialized_data().contiguous()
        self.data.detach().view(-1)[index] = float(value)

    _get_double_element = _get_float_element
    _set_double_element = _set_float_element

    def _copy(self, place: Place) -> LoDTensor:
        return LoDTensor.of(None if self.data is None else self.data.to(device_of(place), copy=True), self.offsets)

    def _share_data_with(self, other: LoDTensor) -> LoDTensor:
        self.data, self.shared, other.shared = other.data, True, True
        return self

    def _to_dlpack(self) -> Any:
        self.shared = True
        return torch.utils.dlpack.to_dlpack(self._initialized_data().detach())

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self.offsets]

    def set_lod(self, lod: Iterable[Iterable[int]]) -> None:
        """Set the LoD from offsets, which must cover the rows."""
        rows = self.shape()[0] if self.shape() else 0
        self._set_offsets(tuple(tuple(map(int, level)) for level in lod), rows or None)

    def recursive_sequence_lengths(self) -> list[list[int]]:
        return [lengths_of(level) for level in self.offsets]

    def set_recursive_sequence_lengths(self, recursive_sequence_lengths: Iterable[Iterable[int]]) -> None:
        """Set the LoD from each level's sequence lengths."""
        self._set_offsets(lod_from_lengths(recursive_sequence_lengths), None)

    def _set_offsets(self, lod: LoD, rows: int | None) -> None:
        if fault := lod_fault(lod, rows):
            raise InvalidArgumentError(f"invalid LoD: {fault}")
        self.offsets = lod

    def has_valid_recursive_sequence_lengths(self) -> bool:
        return not self.offsets or lod_fault(self.offsets, self.shape()[0] or None) is None

    def __str__(self) -> str:
        levels = "".join("{" + ", ".join(map(str, level)) + "}" for level in self.offsets)
        lines = [f"\tlod: {{{levels}}}", f"\tdim: {', '.join(map(str, self.shape()))}", "\tlayout: NCHW"]
        if self.data is not None:
            name = str(self.data.dtype).removeprefix("torch.")
            name = {"float32": "float", "float64": "double", "int32": "int", "int64": "int64_t"}.get(name, name)
            items = " ".join(f"{x:g}" if isinstance(x, float) else f"{x:d}" for x in self.data.reshape(-1).tolist())
            lines += [f"\tdtype: {name}", f"\tdata: [{items}]"]
        return "\n".join(lines) + "\n"


class SelectedRows:
    """Some rows of a tensor with `height` rows."""

    def __init__(self, rows: Iterable[int] = (), height: int = 0) -> None:
        self.set_rows(rows)
        self._height = height
        self._tensor = LoDTensor()

    def rows(self) -> list[int]:
        return self._rows.tolist()

    def set_rows(self, rows: Iterable[int]) -> None:
        self._rows = torch.tensor([int(row) for row in rows], dtype=torch.int64)

    def height(self) -> int:
        return self._height

    def numel(self) -> int:
        """How many values its rows hold."""
        data = self.get_tensor().data
        return 0 if data is None else data.numel()

    def set_height(self, height: int) -> None:
        self._height = int(height)

    def get_tensor(self) -> LoDTensor:
        return self._tensor

    def sync_index(self) -> None:
        """Nothing to do: rows are looked up directly, with no index to refresh."""

    def value(self) -> SparseRows | None:
        """The rows as kernels take them, or None before the tensor is set."""
        data = self._tensor.data
        return None if data is None else SparseRows(self._rows.to(data.device), data, self._height)

    def assign(self, value: SparseRows) -> None:
        self._rows, self._tensor.data, self._height = value


class LoDTensorArray(list[LoDTensor]):
    """A list of LoDTensors."""

    def value(self) -> TensorArray:
        """The items as kernels take them."""
        return TensorArray(Ragged(item.data, item.offsets) for item in self)

    def assign(self, value: TensorArray) -> None:
        self[:] = [LoDTensor.of(*item) for item in value]

    def _move_to_list(self) -> list[LoDTensor]:
        return list(self)


def holder_of(value: Any, lod: LoD = ()) -> Any:
    """Wrap a kernel's value, without a copy, as scripts expect to see it."""
    if value is None or isinstance(value, Tensor):
        return LoDTensor.of(value, lod)
    if isinstance(value, (SparseRows, TensorArray)):
        holder: Any = SelectedRows() if isinstance(value, SparseRows) else LoDTensorArray()
        holder.assign(value)
        return holder
    return value


def value_of(holder: Any) -> Any:
    """The reverse of `holder_of`, less the LoD."""
    if isinstance(holder, LoDTensor):
        return holder.data
    return holder.value() if isinstance(holder, (SelectedRows, LoDTensorArray)) else holder
