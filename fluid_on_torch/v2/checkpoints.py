"""`paddle.save` and `paddle.load`: tensors and plain data in Paddle's pickles."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.names import NAME_TABLE
from fluid_on_torch.core.serialization import atomic, tensor_format
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Program, Value, VarBase, mode
from fluid_on_torch.framework.tensor.v2_operands import scalar_rank
from fluid_on_torch.io import pickles
from fluid_on_torch.v2.model_files import deserialize_program

_TENSORS = (VarBase, LoDTensor)
_PROGRAM_START, _TENSOR_START = b"\n", b"\0"
"""The first bytes of the two formats that aren't pickles."""


def _converted(nest: Any, is_leaf: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    if is_leaf(nest):
        return convert(nest)
    if isinstance(nest, dict):
        converted = nest.copy()
        converted.update((key, _converted(item, is_leaf, convert)) for key, item in nest.items())
        return converted
    return type(nest)(_converted(item, is_leaf, convert) for item in nest) if type(nest) in (list, tuple) else nest


def _is_special(item: Any) -> bool:
    return isinstance(item, (Value, LoDTensor, Layer, Program))


def _stored(item: Any) -> Any:
    if not isinstance(item, _TENSORS):
        raise ValueError(
            f"paddle.save takes tensors and plain data, got a {type(item).__name__}: "
            "save a Layer's state_dict(), and a Program by itself"
        )
    return (item.name, item.numpy()) if isinstance(item, VarBase) else np.array(item)


def _is_state_dict(obj: Any) -> bool:
    """Whether it holds only tensors, and dicts with no tensor in them."""
    if not isinstance(obj, dict) or not all(isinstance(item, (dict, *_TENSORS)) for item in obj.values()):
        return False
    nested: list[Any] = []
    _converted([item for item in obj.values() if isinstance(item, dict)], _is_special, nested.append)
    return not nested


def _opened(path: Any) -> Any:
    if not hasattr(path, "write") and not os.path.basename(path):
        raise ValueError(f"paddle.save: the path must end in a file name, got {path!r}")
    return contextlib.nullcontext(path) if hasattr(path, "write") else atomic.replacing(path)


def save(obj: Any, path: Any, protocol: int = 4, *, use_binary_format: bool = False) -> None:
    """Write a state dict, a Program, or any nest of tensors and plain data, to a path or a binary file.

    With `use_binary_format`, one tensor is written as a Program's `save` op would write it.
    """
    if use_binary_format and not isinstance(obj, _TENSORS):
        raise NotImplementedError(f"paddle.save: use_binary_format takes one tensor, got a {type(obj).__name__}")
    if use_binary_format or isinstance(obj, Program):
        with _opened(path) as file:
            if isinstance(obj, Program):
                file.write(obj.desc.serialize_to_string())
            else:
                held = obj.get_tensor() if isinstance(obj, VarBase) else obj
                tensor_format.write(file, Ragged(held.data, held.offsets))
        return
    if _is_state_dict(obj):
        stored = {key: np.array(item) if isinstance(item, _TENSORS) else item for key, item in obj.items()}
        stored[NAME_TABLE] = {key: item.name for key, item in obj.items() if isinstance(item, VarBase)}
    else:
        stored = _converted(obj, _is_special, _stored)
    with _opened(path) as file:
        pickles.dump(stored, file, protocol)


def _is_named_array(item: Any) -> bool:
    return type(item) is tuple and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], np.ndarray)


def _unless_pickle(path: Any) -> bytes:
    """The rest of a file that holds a Program or a tensor, and for any other nothing."""
    with contextlib.nullcontext(path) if hasattr(path, "read") else atomic.locate(path).open("rb") as file:
        start, first = file.tell(), file.read(1)
        file.seek(start)
        return file.read() if first in (_PROGRAM_START, _TENSOR_START) else b""


def load(path: Any, *, return_numpy: bool = False, keep_name_table: bool = False) -> Any:
    """Read what `save` wrote. Tensors come back eager, in static mode as LoDTensors, or if asked as arrays."""

    def restored(name: str | None, array: np.ndarray) -> Any:
        if return_numpy or array.dtype.kind in "SU":
            return array
        array = np.atleast_1d(array) if scalar_rank() else array
        return VarBase(array, zero_copy=True, name=name) if mode.eager else LoDTensor.of(from_numpy(array))

    if not hasattr(path, "read") and not os.path.isfile(path):
        hint = ": load that model with paddle.jit.load" if os.path.exists(f"{path}.pdmodel") else ""
        raise ValueError(f"paddle.load: there is no file {path}{hint}")
    if (content := _unless_pickle(path)).startswith(_PROGRAM_START):
        return deserialize_program(content)
    if content:
        with tensor_format.reading(content) as reader:
            values, lod = reader.lod_tensor()
            reader.finish()
        tensor = LoDTensor.of(values, lod)
        return np.array(tensor) if return_numpy else VarBase(tensor) if mode.eager else tensor
    stored = pickles.load(path) if hasattr(path, "read") else pickles.read(path)
    if isinstance(stored, dict) and NAME_TABLE in stored:
        names = stored[NAME_TABLE] if keep_name_table else stored.pop(NAME_TABLE)
        return {key: restored(names.get(key), x) if isinstance(x, np.ndarray) else x for key, x in stored.items()}
    named: list[Any] = []
    _converted(stored, _is_named_array, named.append)
    if named:  # Then the bare arrays were arrays.
        return _converted(stored, _is_named_array, lambda pair: restored(*pair))
    return _converted(stored, lambda item: isinstance(item, np.ndarray), lambda array: restored(None, array))
