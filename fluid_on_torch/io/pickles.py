"""Checkpoint pickles (`.pdparams`, `.pdopt`): read without running code, and written so that old Paddle reads them."""

from __future__ import annotations

import collections
import io
import math
import os
import pickle
import struct
from typing import Any, BinaryIO, ClassVar

import numpy as np

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.serialization import atomic

_SPLIT_ARRAYS = "UnpackBigParamInfor@@"
# Python 2 has one type for names and for array data. This decoding suits the first and can be undone for the second.
_PYTHON_2 = {"encoding": "utf-8", "errors": "surrogateescape"}


def _bytes(data: Any) -> Any:
    return data.encode(**_PYTHON_2) if isinstance(data, str) else data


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
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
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

    def read(self, size: int) -> bytes:
        if size > self._end - self._file.tell():
            raise EOFError
        return self._file.read(size)


class _Unpickler(pickle._Unpickler):
    """The pure Python unpickler, because the fast one can't check what is passed to `__setstate__`."""

    stack: list[Any]
    read: Any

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

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {pickle.BUILD[0]: _build, pickle.BYTEARRAY8[0]: _bytearray}


class _Pickler(pickle._Pickler):
    """Calls NumPy's functions by their 1.x names, which every version knows."""

    def save_global(self, obj: Any, name: str | None = None) -> None:
        module = getattr(obj, "__module__", None) or ""
        base: Any = super()
        if module.startswith("numpy._core."):
            reference = f"{module.replace('._core.', '.core.')}\n{obj.__name__}\n"
            self.write(pickle.GLOBAL + reference.encode())  # type: ignore[attr-defined]
            base.memoize(obj)
        else:
            base.save_global(obj, name)


def _join_split_arrays(state: Any) -> Any:
    """Paddle 2.x cuts arrays over 1 GiB into pieces, for the older pickle protocols."""
    if isinstance(state, dict):
        for name, split in state.pop(_SPLIT_ARRAYS, {}).items():
            state[name] = np.concatenate([state.pop(piece) for piece in split["slices"]]).reshape(split["OriginShape"])
    return state


def load(file: BinaryIO, name: str = "the pickle") -> Any:
    """Read one pickle of arrays and plain data from a seekable file. `name` is for errors."""
    try:
        return _join_split_arrays(_Unpickler(_Bounded(file), **_PYTHON_2).load())  # type: ignore[arg-type]
    except OSError:
        raise
    except Exception as error:
        if isinstance(error, EOFError):
            cause = "it is cut short" if file.tell() else "it is empty"
        else:
            cause = str(error) if type(error) is ValueError else f"it is damaged, or not a pickle ({error!r:.80})"
        raise FileError(f"can't load {name}: {cause}") from None


def read(path: atomic.PathLike) -> Any:
    """Read a pickle that Python 2 or 3 wrote, under any NumPy. Anything but arrays and plain data is refused."""
    with atomic.locate(path).open("rb") as file:
        return load(file, os.fspath(path))


def dump(obj: Any, file: BinaryIO, protocol: int = 2) -> None:
    """Pickle `obj` to an open file. Protocol 2 is what Paddle 1.x writes; an array over 2 GiB may need 4."""
    if not isinstance(protocol, int) or not 2 <= protocol <= 4:
        raise ValueError(f"the pickle protocol must be 2, 3 or 4, got {protocol!r}")
    _Pickler(file, protocol).dump(obj)


def write(obj: Any, path: atomic.PathLike, protocol: int = 2) -> None:
    """Pickle `obj` to `path`, creating its folder. An earlier file stays whole until the new one is."""
    with atomic.replacing(path) as file:
        dump(obj, file, protocol)
