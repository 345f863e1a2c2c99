"""Turns what a reader yields into tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fluid_on_torch.core.dtypes import FROM_TORCH, VarType, dtype_name, from_numpy
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import lod_from_lengths


class Field(NamedTuple):
    """What one position of a sample or batch is fed to. `is_checked` is set for `fluid.data` variables."""

    name: str
    shape: tuple[int, ...]
    dtype: VarType
    lod_level: int = 0
    is_checked: bool = False


def pack(values: Sequence[Any], field: Field, device: torch.device = CPU) -> LoDTensor:
    """One tensor from a field of every sample, cast to its dtype, and reshaped if its rank is not the declared one."""
    lengths = []
    for _ in range(field.lod_level):
        try:
            lengths.append([len(sequence) for sequence in values])
        except TypeError:
            rule = f"{field.name!r} has lod_level={field.lod_level}, so each sample needs sequences nested that deep"
            raise TypeError(f"{rule}, got {values[0]!r:.100}") from None
        values = list(itertools.chain.from_iterable(values))
    array = _stack(values, field)
    if field.shape and array.ndim != len(field.shape) and sum(size < 0 for size in field.shape) < 2:
        try:
            array = array.reshape(field.shape)
        except ValueError:
            raise ValueError(
                f"{field.name!r} is declared with the shape {list(field.shape)}, "
                f"which a batch of shape {list(array.shape)} can't be reshaped to"
            ) from None
    return LoDTensor.of(to_device(from_numpy(array), device), lod_from_lengths(lengths))


def _stack(values: Sequence[Any], field: Field) -> np.ndarray:
    dtype = dtype_name(field.dtype)
    try:
        return np.array(values, dtype)
    except OverflowError:  # NumPy 1 wrapped integers that are out of range, and hashed ids rely on it.
        bits = 8 * np.dtype(dtype).itemsize
        return (np.array(values, object) % 2**bits).astype(f"uint{bits}").astype(dtype)
    except (ValueError, TypeError) as error:
        shapes = list(dict.fromkeys(np.array(value, object).shape for value in values))
        if len(shapes) < 2:
            raise type(error)(f"the values for {field.name!r} can't be read as {dtype}: {error}") from None
    if {int(np.prod(shape)) for shape in shapes} == {1}:  # Older NumPy let 3 stand beside [3].
        return np.array([np.ravel(value)[0] for value in values], dtype)
    raise ValueError(
        f"the samples for {field.name!r} differ in shape ({', '.join(str(list(shape)) for shape in shapes[:4])}): "
        "pad them, or raise the variable's lod_level"
    )


def pack_samples(samples: Iterable[Any], fields: Sequence[Field], device: torch.device = CPU) -> list[LoDTensor]:
    """A tensor for each field, from samples that hold one value for each."""
    rows = list(samples)
    for position, row in enumerate(rows):
        if not hasattr(row, "__len__"):
            raise TypeError(f"a batch must be a list of samples, each a tuple of values, but it holds {row!r:.100}")
        if len(row) != len(fields):
            names = [field.name for field in fields]
            raise AssertionError(f"sample {position} of the batch has {len(row)} values, for the variables {names}")
    return [pack(values, field, device) for values, field in zip(zip(*rows) if rows else [()] * len(fields), fields)]


def as_regular_array(value: Any) -> np.ndarray:
    """A new array from nested lists, which must not be ragged."""
    try:
        array = np.array(value, order="C")
    except ValueError:
        array = np.empty(0, object)
    if array.dtype == object:
        raise TypeError(
            f"a batch holds a {type(value).__name__} that is not a regular array, most often because its rows differ "
            "in length: pad them, or make a tensor of sequences with fluid.create_lod_tensor"
        )
    return array


def as_tensor(value: Any) -> LoDTensor:
    """A tensor of its own for one value of a batch: a reader may write to its arrays again once it has yielded."""
    if isinstance(value, LoDTensor):
        return LoDTensor.of(value.data, value.offsets)
    if isinstance(value, torch.Tensor):
        return LoDTensor.of(value.detach().clone())
    return LoDTensor.of(from_numpy(as_regular_array(value)))


def as_tensors(batch: Any) -> list[LoDTensor]:
    """`as_tensor` for each value of a batch."""
    if isinstance(batch, (str, Mapping)) or not isinstance(batch, Iterable):
        raise TypeError(f"a batch must be a list or tuple with one array for each variable, got {batch!r:.100}")
    return [as_tensor(value) for value in batch]


def on_device(tensor: LoDTensor, device: torch.device) -> LoDTensor:
    """The tensor, or a copy of it on `device`."""
    return tensor if tensor.data.device == device else LoDTensor.of(to_device(tensor.data, device), tensor.offsets)


def check_count(batch: Sequence[Any], names: Sequence[str]) -> None:
    """Refuse a batch that does not hold one value for each variable."""
    if len(batch) != len(names):
        raise InvalidArgumentError(
            f"the reader gave a batch of {len(batch)} values for the {len(names)} variables {list(names)}. "
            "A reader made by paddle.batch needs set_sample_list_generator, not set_batch_generator."
        )


def check_tensor(tensor: LoDTensor, field: Field) -> None:
    """Refuse a tensor that does not have the shape and dtype which `fluid.data` declared."""
    if not field.is_checked:
        return
    shape = tensor.data.shape
    if len(shape) != len(field.shape) or any(0 <= wanted != size for wanted, size in zip(field.shape, shape)):
        raise InvalidArgumentError(
            f"{field.name!r} is declared with the shape {list(field.shape)}, but the reader gave {list(shape)}"
        )
    if (dtype := FROM_TORCH[tensor.data.dtype]) != field.dtype:
        raise InvalidArgumentError(
            f"{field.name!r} is declared as {dtype_name(field.dtype)}, but the reader gave {dtype_name(dtype)}"
        )
