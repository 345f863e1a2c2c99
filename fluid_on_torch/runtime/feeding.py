"""What goes into a run and what comes out: checking feeds, and converting fetches."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import FROM_TORCH, TORCH, dtype_name, from_numpy, to_numpy
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.names import as_text
from fluid_on_torch.core.tensors import LoDTensor, LoDTensorArray, SelectedRows, holder_of, lod_fault, value_of
from fluid_on_torch.core.transfers import is_small, moved
from fluid_on_torch.core.values import Ragged, SparseRows, TensorArray
from fluid_on_torch.framework import Operator, Value, VarBase, Variable

_written_feeds: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
"""The values of the LoDTensors that were fed to a variable which an op writes."""


def _note_written_feed(holder: Any, variable: Variable) -> None:
    if _written_feeds.get(id(holder)) is holder.data:
        departures.meet("fed_tensor_is_written", variable.name)
    _written_feeds[id(holder)] = holder.data


def as_value(data: Any, variable: Variable) -> Ragged:
    """Anything that can be fed, as a kernel's value. It may share the memory of `data`."""
    if isinstance(data, np.ndarray):
        try:
            tensor = from_numpy(data)
        except TypeError as error:
            raise InvalidArgumentError(f"the feed {variable.name}: {error}") from None
        return Ragged(tensor if data.ndim or dialect.current().zero_dim_scalars else tensor.reshape(1))
    if isinstance(data, VarBase):
        data = data.value().get_tensor()
    if isinstance(data, LoDTensor):
        if data.data is None:
            raise InvalidArgumentError(f"the feed {variable.name} is a tensor that holds no value")
        if data.offsets and data.offsets[-1][-1] != data.data.shape[0]:
            raise InvalidArgumentError(f"the feed {variable.name}: {lod_fault(data.offsets, len(data.data))}")
        if variable.op is not None and variable.op.type not in ("feed", "read"):
            _note_written_feed(data, variable)
        return Ragged(data.data.detach(), data.offsets)
    if isinstance(data, Tensor):
        return Ragged(data.detach())
    if isinstance(data, (LoDTensorArray, SelectedRows)):
        return Ragged(value_of(data))
    if np.isscalar(data):
        return Ragged(
            torch.tensor(np.asarray(data).item()).to(TORCH[variable.dtype]).reshape([1] * min(variable.ndim, 1))
        )
    if isinstance(data, list) and dialect.current().strict_arguments:
        raise RuntimeError(f"the feed {variable.name} is a list: make it an array, or use fluid.create_lod_tensor")
    return as_value(np.asarray(data, dtype=dtype_name(variable.dtype) if isinstance(data, list) else None), variable)


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    """As in Paddle, a feed may lack trailing axes. It may have more only if they have size one."""
    for size, expected in zip(shape, declared):
        if size != expected and expected >= 0:
            return False
    return len(shape) <= len(declared) or all(size == 1 for size in shape[len(declared) :])


def check_feed(variable: Variable, value: Ragged, places: int = 1) -> None:
    """Hold a feed to its declared shape and dtype, if the variable asks for that. `places` will share its rows."""
    tensor = value.data
    if not variable.need_check_feed or not isinstance(tensor, Tensor):
        return
    declared: Any = variable.shape
    shape: Any = tensor.shape
    if value.lod:
        declared = (-1, *declared[1:])
    elif places > 1 and shape:
        share = -(-shape[0] // places)
        last = share and shape[0] % share
        shape = (last if last and declared[:1] == (share,) else share, *shape[1:])
    if not _fits(shape, declared):
        raise ValueError(f"the feed {variable.name!r} must have the shape {declared}, got {list(shape)} on each place")
    if tensor.dtype is not TORCH[variable.dtype]:
        expected, got = dtype_name(variable.dtype), dtype_name(FROM_TORCH[tensor.dtype])
        raise ValueError(f"the feed {variable.name!r} must have the dtype {expected}, got {got}")


def fed_to(value: Ragged, device: torch.device) -> Ragged:
    """A feed on the device. A small one may be a rate or a loop's bound, so it waits on the host."""
    data = value.data
    if isinstance(data, Tensor) and (data.device == device or (data.is_cpu and is_small(data.shape))):
        return value
    return moved(value, device)


def prepare_feed(data: Any, variable: Variable, device: torch.device) -> Ragged:
    value = as_value(data, variable)
    check_feed(variable, value)
    return fed_to(value, device)


class Feeder:
    """`prepare_feed` for one variable. It doesn't check again an array of the shape and dtype that it last accepted."""

    def __init__(self, variable: Variable, device: torch.device) -> None:
        self.variable, self.device = variable, device
        self._accepted: Any = None

    def __call__(self, data: Any) -> Ragged:
        if type(data) is not np.ndarray or not data.flags.carray:
            return prepare_feed(data, self.variable, self.device)
        kind = data.shape, data.strides, data.dtype
        if kind == self._accepted:
            return Ragged(torch.from_numpy(data))
        value = prepare_feed(data, self.variable, self.device)
        if data.ndim and value.data.data_ptr() == data.ctypes.data and value.data.dtype is not torch.bfloat16:
            self._accepted = kind
        return value


def split_fetch_list(fetch_list: Any) -> tuple[tuple[str, ...], list[Operator]]:
    """The names to fetch, and the optimizer ops that the list holds (as `minimize` returns them)."""
    names: list[str] = []
    updates: list[Operator] = []
    for item in fetch_list if isinstance(fetch_list, (list, tuple)) else [] if fetch_list is None else [fetch_list]:
        if isinstance(item, Value):
            names.append(item.name)
        elif isinstance(item, (str, bytes)):
            names.append(as_text(item))
        elif isinstance(item, Operator) and item._is_optimize_op():
            updates.append(item)
        elif isinstance(item, (list, tuple)):
            from_minimize = isinstance(item, tuple) and item and isinstance(item[0], list)
            more_names, more_updates = split_fetch_list(item[0] if from_minimize else item)
            names += more_names
            updates += more_updates
        else:
            raise TypeError(f"fetch_list takes Variables, their names and optimizer ops, got {type(item).__name__}")
    return tuple(names), updates


def _as_array(value: Ragged, name: str) -> Any:
    data, lod = value
    if lod:
        raise RuntimeError(f"{name} has a LoD, which an array can't hold: fetch it with return_numpy=False")
    if isinstance(data, Tensor):
        return to_numpy(data)
    if isinstance(data, TensorArray):
        return [_as_array(item, name) for item in data]
    return to_numpy(data.dense()) if isinstance(data, SparseRows) else data


def _flat_if_empty(value: Ragged) -> Ragged:
    """Before 2.6, Paddle fetches every empty tensor with the shape [0]."""
    if isinstance(value.data, Tensor) and not value.data.numel() and not dialect.current().zero_dim_scalars:
        return Ragged(value.data.reshape(0), value.lod)
    return value


def deliver(values: Sequence[Ragged], names: Sequence[str], return_numpy: bool) -> list[Any]:
    """Fetched values as `Executor.run` returns them."""
    if return_numpy:
        return [*map(_as_array, map(_flat_if_empty, values), names)]
    return [holder_of(*_flat_if_empty(value)) for value in values]


def as_numpy(tensor: Any) -> Any:
    """A copy of a LoDTensor that has no LoD, or of each in a list."""
    if isinstance(tensor, list):
        return [as_numpy(item) for item in tensor]
    array = _as_array(Ragged(tensor.data, tensor.offsets), "this tensor")
    return None if array is None else np.array(array)
