"""`paddle.save` and `paddle.load`: tensors and plain data in Paddle's pickles."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.names import NAME_TABLE
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Program, Value, VarBase, mode
from fluid_on_torch.framework.tensor.v2_operands import scalar_rank
from fluid_on_torch.io import pickles

_TENSORS = (VarBase, LoDTensor)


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
            "save a Layer's state_dict(), and a Program with paddle.static.save"
        )
    return (item.name, item.numpy()) if isinstance(item, VarBase) else np.array(item)


def _is_state_dict(obj: Any) -> bool:
    """Whether it holds only tensors, and dicts with no tensor in them."""
    if not isinstance(obj, dict) or not all(isinstance(item, (dict, *_TENSORS)) for item in obj.values()):
        return False
    nested: list[Any] = []
    _converted([item for item in obj.values() if isinstance(item, dict)], _is_special, nested.append)
    return not nested


def save(obj: Any, path: Any, protocol: int = 4) -> None:
    """Write a state dict, or any nest of tensors and plain data, to a path or a binary file."""
    if _is_state_dict(obj):
        stored = {key: np.array(item) if isinstance(item, _TENSORS) else item for key, item in obj.items()}
        stored[NAME_TABLE] = {key: item.name for key, item in obj.items() if isinstance(item, VarBase)}
    else:
        stored = _converted(obj, _is_special, _stored)
    if hasattr(path, "write"):
        pickles.dump(stored, path, protocol)
    elif os.path.basename(path):
        pickles.write(stored, path, protocol)
    else:
        raise ValueError(f"paddle.save: the path must end in a file name, got {path!r}")


def _is_named_array(item: Any) -> bool:
    return type(item) is tuple and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], np.ndarray)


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
    stored = pickles.load(path) if hasattr(path, "read") else pickles.read(path)
    if isinstance(stored, dict) and NAME_TABLE in stored:
        names = stored[NAME_TABLE] if keep_name_table else stored.pop(NAME_TABLE)
        return {key: restored(names.get(key), x) if isinstance(x, np.ndarray) else x for key, x in stored.items()}
    named: list[Any] = []
    _converted(stored, _is_named_array, named.append)
    if named:  # Then the bare arrays were arrays.
        return _converted(stored, _is_named_array, lambda pair: restored(*pair))
    return _converted(stored, lambda item: isinstance(item, np.ndarray), lambda array: restored(None, array))
