"""Paddle's byte format for one value. A parameter file holds one, and a combined file several in a row.

All numbers are little-endian, and every version is 0::

    tensor:       uint32 version, int32 size of a TensorDesc message (dtype and shape), that message, the elements
    LoDTensor:    uint32 version, uint64 levels, for each (uint64 size in bytes, uint64 offsets...), tensor
    SelectedRows: uint32 version, uint64 count, int64 rows..., int64 height, tensor
"""

from __future__ import annotations

import contextlib
import io
import math
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import FROM_TORCH, TORCH
from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.values import Ragged, SparseRows

_DTYPE_TAG, _SIZE_TAG = 0x08, 0x10


# TensorDesc is two fields of integers. Coding them here spares every checkpoint the import of protobuf.
def _to_varints(numbers: list[int]) -> bytes:
    coded = bytearray()
    for number in numbers:
        while number > 0x7F:
            coded.append(number & 0x7F | 0x80)
            number >>= 7
        coded.append(number)
    return bytes(coded)


def _from_varints(coded: bytes) -> list[int]:
    numbers, number, shift = [], 0, 0
    for byte in coded:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers


def _write_tensor(file: BinaryIO, tensor: Tensor) -> None:
    sizes = [number for size in tensor.shape for number in (_SIZE_TAG, size)]
    description = _to_varints([_DTYPE_TAG, FROM_TORCH[tensor.dtype], *sizes])
    file.write(struct.pack("<Ii", 0, len(description)) + description)
    if tensor.numel():
        # `flatten` alone leaves a single element with whatever stride it had.
        flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
        file.write(flat.view(torch.uint8).numpy().data)


def write(file: BinaryIO, value: Ragged) -> None:
    """Append a tensor with its LoD, or sparse rows."""
    data, lod = value
    if isinstance(data, SparseRows):
        rows = data.rows.cpu().numpy().astype("<i8").tobytes()
        file.write(struct.pack("<IQ", 0, len(data.rows)) + rows + struct.pack("<q", data.height))
        data = data.value
    else:
        file.write(struct.pack("<IQ", 0, len(lod)))
        for level in lod:
            file.write(struct.pack(f"<Q{len(level)}Q", 8 * len(level), *level))
    _write_tensor(file, data)


class Reader:
    """Reads values from a file. Every size is held against what is left of the file before anything is allocated."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self.name = file, name
        self.left = file.seek(0, io.SEEK_END)
        file.seek(0)
        if not self.left:
            raise self.fault("it is empty")

    def fault(self, cause: str) -> FileError:
        """The error to raise for this file."""
        return FileError(f"can't load {self.name}: {cause}")

    def _claim(self, size: int) -> int:
        if not 0 <= size <= self.left:
            raise self.fault(f"it is cut short or damaged: {size} more bytes are called for, and {self.left} are left")
        self.left -= size
        return size

    def _number(self, code: str) -> int:
        return struct.unpack(code, self._file.read(self._claim(struct.calcsize(code))))[0]

    def _version(self) -> None:
        if self._number("<I") != 0:
            raise self.fault("it is damaged, or not a tensor saved by save_vars, save_params or save_persistables")

    def _elements(self, shape: list[int], dtype: torch.dtype) -> Tensor:
        size = self._claim(math.prod(shape) * dtype.itemsize)
        tensor = torch.empty(shape, dtype=dtype)
        if size and self._file.readinto(tensor.view(-1).view(torch.uint8).numpy()) != size:
            raise self.fault("it shrank while it was being read")
        return tensor

    def _tensor(self) -> Tensor:
        self._version()
        length = self._number("<i")
        numbers = _from_varints(self._file.read(self._claim(length))) if length <= 1024 else []
        tags, values = numbers[::2], numbers[1::2]
        if not values or tags != [_DTYPE_TAG] + [_SIZE_TAG] * (len(values) - 1) or values[0] not in TORCH:
            raise self.fault("the description of a tensor is damaged")
        if math.prod(size or 1 for size in values[1:]) >= 2**60:
            raise self.fault(f"a tensor has the impossible shape {values[1:]}")
        return self._elements(values[1:], TORCH[values[0]])

    def lod_tensor(self) -> Ragged:
        """The next tensor, with its LoD."""
        self._version()
        lod = []
        for _ in range(self._number("<Q")):
            size = self._number("<Q")
            if size % 8 or not size:
                raise self.fault("the LoD of a tensor is damaged")
            lod.append(tuple(self._elements([size // 8], torch.int64).tolist()))
        return Ragged(self._tensor(), tuple(lod))

    def selected_rows(self) -> Ragged:
        """The next sparse rows."""
        self._version()
        rows, height = self._elements([self._number("<Q")], torch.int64), self._number("<q")
        value = self._tensor()
        if not value.ndim or len(value) < len(rows):
            raise self.fault(f"it lists {len(rows)} rows for a tensor of shape {list(value.shape)}")
        return Ragged(SparseRows(rows, value[: len(rows)], height))  # A parameter server's table has room to grow.

    def finish(self) -> None:
        """Refuse a file that holds more than was read from it."""
        if self.left:
            raise self.fault(f"{self.left} bytes are left over: it holds other variables than those asked for")


@contextlib.contextmanager
def reading(source: str | os.PathLike[str] | bytes) -> Iterator[Reader]:
    """A Reader for all of a file, or of its contents in memory."""
    in_memory = isinstance(source, bytes)
    name = "the parameters in memory" if in_memory else str(source)
    try:
        file: Any = io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: SIM115
    except OSError as error:
        raise FileError(f"can't load {name}: {error.strerror}") from None
    with file:
        yield (reader := Reader(file, name))
        reader.finish()
