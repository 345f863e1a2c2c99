"""Checkpoint pickles (`.pdparams`, `.pdopt`): read without running code, and written so that old Paddle reads them."""

from __future__ import annotations

import codecs
import collections
import dataclasses
import io
import math
import os
import pickle
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, ClassVar

import numpy as np

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.serialization import atomic

_SPLIT_ARRAYS = "UnpackBigParamInfor@@"
# Python 2 has one type for names and for array data. This decoding suits the first and can be undone for the second.
_PYTHON_2 = {"encoding": "utf-8", "errors": "surrogateescape"}
_CHUNK = 1 << 18
"""Arrays are coded as text in pieces of this many bytes, and larger ones are written without a copy."""
MAX_DEPTH = 100
"""How deep a checkpoint's dicts, lists and tuples may be nested."""


def _bytes(data: Any) -> Any:
    return data.encode(**_PYTHON_2) if isinstance(data, str) else data


def _latin_1(text: Any, _: str) -> bytes:
    """Protocol 2 has no bytes, and stores them as `_codecs.encode(text, "latin1")`. A long text arrives coded."""
    return text if isinstance(text, bytes) else str.encode(text, "latin1")


def _dtype(code: str, *_: Any) -> np.dtype:
    dtype = np.dtype(code, False, True) if isinstance(code, str) else None
    if dtype is None or dtype.kind not in "biufcSU":
        raise ValueError(f"it holds an array of {code!r}, and only numbers and strings are loaded")
    return dtype


def _checked(data: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    data = _bytes(data)
    if not isinstance(data, (bytes, bytearray)) or len(data) != math.prod(map(int, shape)) * dtype.itemsize:
        raise ValueError(f"an array of {dtype} {list(shape)} comes with {len(data)} bytes of data")
    return data


def _from_buffer(data: Any, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(_checked(data, dtype, shape), dtype).reshape(shape, order=order).copy()


def _wrapped_array(expression: str, names: Any = None) -> Any:
    """Paddle 2.x pickles a LoDTensor as `eval("data", {"data": array})`."""
    if expression != "data":
        raise ValueError("it calls eval, and a checkpoint may not run code")
    return names["data"]


# Each name gets a stand-in that can do no more than a checkpoint needs: `ndarray` itself can allocate any size, and
# can take bytes for pointers.
_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _latin_1,
    "collections.OrderedDict": collections.OrderedDict,
    "builtins.bytes": lambda: b"",
    "builtins.eval": _wrapped_array,
    **{f"builtins.{kind.__name__}": kind for kind in (complex, dict, frozenset, list, set, slice, tuple)},
}


class _Bounded:
    """A file that refuses to read past its end, so that a wrong length allocates nothing."""

    def __init__(self, file: BinaryIO) -> None:
        start = file.tell()
        self._file, self._end, self.readline = file, file.seek(0, io.SEEK_END), file.readline
        file.seek(start)

    def claim(self, size: int) -> int:
        if size > self._end - self._file.tell():
            raise EOFError
        return size

    def read(self, size: int) -> bytes:
        return self._file.read(self.claim(size))


class _Unpickler(pickle._Unpickler):
    """The pure Python unpickler, because the fast one can't check what is passed to `__setstate__`."""

    stack: list[Any]
    read: Any

    def __init__(self, file: BinaryIO) -> None:
        self._source = _Bounded(file)
        super().__init__(self._source, **_PYTHON_2)  # type: ignore[arg-type]

    def _elements_due(self, depth: int = 0) -> int | None:
        """The size of the array whose elements come next, if its state lies `depth` items down the stack."""
        if len(self.stack) != 4 + depth or not isinstance(self.stack[2], np.dtype):
            return None
        return math.prod(map(int, self.stack[1])) * self.stack[2].itemsize

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if key not in _ALLOWED:
            raise ValueError(f"it names {module}.{name}; only NumPy arrays and plain Python data are loaded")
        return _ALLOWED[key]

    def _build(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
        if isinstance(target, np.dtype):
            dtype: Any = target
            version, _, *rest = dtype.__reduce__()[2]
            dtype.__setstate__((version, state[1], *rest))  # Only the byte order is taken from the file.
        elif isinstance(target, np.ndarray):
            shape, dtype, fortran, data = state[-4:]
            target.__setstate__((1, shape, dtype, fortran, _checked(data, dtype, shape)))
        else:
            raise ValueError(f"it sets attributes of a {type(target).__name__}")

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(*struct.unpack("<Q", self.read(8)))))

    def _text(self) -> None:
        (size,) = struct.unpack("<I", self.read(4))
        if size <= _CHUNK or not self.stack or self.stack[-1] is not _latin_1:
            self.stack.append(str(self.read(size), "utf-8", "surrogatepass"))
            return
        data = io.BytesIO(bytes(min(self._elements_due(1) or 0, self._source.claim(size))))  # Growing would copy.
        chunks = (self.read(min(_CHUNK, size - start)) for start in range(0, size, _CHUNK))
        for text in codecs.iterdecode(chunks, "utf-8"):
            data.write(text.encode("latin1"))
        data.truncate()
        self.stack.append(data.getvalue())

    def _python_2_string(self) -> None:
        data = self.read(*struct.unpack("<I", self.read(4)))
        self.stack.append(data if self._elements_due() else data.decode(**_PYTHON_2))

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {
        pickle.BUILD[0]: _build,
        pickle.BYTEARRAY8[0]: _bytearray,
        pickle.BINUNICODE[0]: _text,
        pickle.BINSTRING[0]: _python_2_string,
    }


@dataclasses.dataclass
class _Elements:
    """An array's memory, to be pickled as bytes."""

    data: np.ndarray

    def chunks(self) -> Iterator[np.ndarray]:
        return (self.data[start : start + _CHUNK] for start in range(0, len(self.data), _CHUNK))


class _Pickler(pickle._Pickler):
    """Calls NumPy's functions by their 1.x names, which every version knows, and writes arrays without copies."""

    proto: int
    write: Any
    save: Any
    _write_large_bytes: Any

    def reducer_override(self, obj: Any) -> Any:
        is_plain = type(obj) is np.ndarray and obj.dtype.kind in "biufc" and obj.flags.c_contiguous
        if not is_plain or obj.nbytes <= _CHUNK:
            return NotImplemented
        elements = _Elements(obj.reshape(-1).view(np.uint8))
        return *np.empty(0).__reduce__()[:2], (1, obj.shape, obj.dtype, False, elements)

    def _save_elements(self, elements: _Elements) -> None:
        size = len(elements.data)
        if self.proto == 2:  # As UTF-8, each byte from 128 on takes two.
            size += sum(int(np.count_nonzero(chunk >= 0x80)) for chunk in elements.chunks())
        if size >= 2**32 and self.proto < 4:
            raise OverflowError(f"an array of {len(elements.data):,} bytes is too large to pickle: pass protocol=4")
        if self.proto == 2:
            self.save(codecs.encode)
            self.write(pickle.BINUNICODE + struct.pack("<I", size))
            for chunk in elements.chunks():
                self.write(str(chunk.data, "latin1").encode())
            self.save("latin1")
            self.write(pickle.TUPLE2 + pickle.REDUCE)
        elif size < 2**32:
            self._write_large_bytes(pickle.BINBYTES + struct.pack("<I", size), elements.data.data)
        else:
            self._write_large_bytes(pickle.BINBYTES8 + struct.pack("<Q", size), elements.data.data)

    dispatch: ClassVar[Any] = pickle._Pickler.dispatch | {_Elements: _save_elements}

    def save_global(self, obj: Any, name: str | None = None) -> None:
        module = getattr(obj, "__module__", None) or ""
        base: Any = super()
        if module.startswith("numpy._core."):
            reference = f"{module.replace('._core.', '.core.')}\n{obj.__name__}\n"
            self.write(pickle.GLOBAL + reference.encode())
            base.memoize(obj)
        else:
            base.save_global(obj, name)


def _join_split_arrays(state: Any) -> Any:
    """Paddle 2.x cuts arrays over 1 GiB into pieces, for the older pickle protocols."""
    if isinstance(state, dict):
        for name, split in state.pop(_SPLIT_ARRAYS, {}).items():
            state[name] = np.concatenate([state.pop(piece) for piece in split["slices"]]).reshape(split["OriginShape"])
    return state


def _check_depth(state: Any) -> None:
    level = [state]
    for _ in range(MAX_DEPTH + 1):
        holders = {id(item): item for item in level if isinstance(item, (dict, list, tuple, set, frozenset))}
        if not holders:
            return
        level = [item for each in holders.values() for item in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep, or holds itself")


def load(file: BinaryIO, name: str = "the pickle") -> Any:
    """Read one pickle of arrays and plain data from a seekable file. `name` is for errors."""
    try:
        unpickler: Any = _Unpickler(file)
        _check_depth(state := unpickler.load())
        unpickler.memo.clear()
        return _join_split_arrays(state)
    except OSError:
        raise
    except Exception as error:
        if isinstance(error, EOFError):
            cause = "it is cut short" if file.tell() else "it is empty"
        else:
            cause = str(error) if type(error) is ValueError else f"it is damaged, or not a pickle ({error!r:.80})"
        raise FileError(f"can't load {name}: {cause}") from None


@atomic.consistent
def read(path: atomic.PathLike) -> Any:
    """Read a pickle that Python 2 or 3 wrote, under any NumPy. Anything but arrays and plain data is refused."""
    with atomic.locate(path).open("rb") as file:
        return load(file, os.fspath(path))


def unshared(array: np.ndarray, taken: set[int]) -> np.ndarray:
    """An array of a pickle, copied only if one that was `taken` before has its memory, as tied weights do."""
    if array.ctypes.data in taken:
        return array.copy()
    taken.add(array.ctypes.data)
    return array


def dump(obj: Any, file: BinaryIO, protocol: int = 2) -> None:
    """Pickle `obj` to an open file. Protocol 2 is what Paddle 1.x writes; an array over 2 GiB may need 4."""
    if not isinstance(protocol, int) or not 2 <= protocol <= 4:
        raise ValueError(f"the pickle protocol must be 2, 3 or 4, got {protocol!r}")
    _Pickler(file, protocol).dump(obj)


def write(obj: Any, path: atomic.PathLike, protocol: int = 2) -> None:
    """Pickle `obj` to `path`, creating its folder. An earlier file stays whole until the new one is."""
    with atomic.replacing(path) as file:
        dump(obj, file, protocol)
