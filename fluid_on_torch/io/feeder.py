"""DataFeeder and `create_lod_tensor`: from Python lists to the tensors that `Executor.run` takes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, dtype_name, var_type
from fluid_on_torch.core.places import Place, as_place, cpu_places, cuda_places, device_of
from fluid_on_torch.core.readers.collate import Field, as_regular_array, pack, pack_samples
from fluid_on_torch.core.tensors import LoDTensor, lod_fault
from fluid_on_torch.framework import Program, default_main_program
from fluid_on_torch.io.readers.decorators import Reader, groups_of
from fluid_on_torch.layers.io.readers import fields_of

__all__ = ["DataFeeder"]

Feed = dict[str, LoDTensor]


class DataFeeder:
    """Makes feeds for the variables of `feed_list`, which may be names in `program`."""

    def __init__(self, feed_list: Iterable[Any], place: Place, program: Program | None = None) -> None:
        block = (program or default_main_program()).block(0)
        self._fields = fields_of(block.var(each) if isinstance(each, str) else each for each in feed_list)
        self.feed_names = [field.name for field in self._fields]
        self.feed_shapes = [field.shape for field in self._fields]
        self.feed_dtypes = [field.dtype for field in self._fields]
        self.feed_lod_level = [field.lod_level for field in self._fields]
        self.place = place

    def feed(self, iterable: Iterable[Any]) -> Feed:
        """The feed for a batch of samples, each with one value for each variable."""
        return self._feed_on(self.place, iterable)

    def _feed_on(self, place: Place, samples: Iterable[Any]) -> Feed:
        return dict(zip(self.feed_names, pack_samples(samples, self._fields, device_of(place))))

    def _places(self, count: int | None) -> list[Place]:
        if as_place(self.place).is_gpu_place():
            return cuda_places(None if count is None else range(int(count)))
        return cpu_places(None if count is None else int(count))

    def feed_parallel(self, iterable: Sequence[Any], num_places: int | None = None) -> Iterator[Feed]:
        """A feed for each place, from a batch for each."""
        places = self._places(num_places)
        if len(iterable) != len(places):
            raise ValueError(f"feed_parallel needs a batch for each of {len(places)} places, got {len(iterable)}")
        yield from map(self._feed_on, places, iterable)

    def decorate_reader(
        self, reader: Reader, multi_devices: bool, num_places: int | None = None, drop_last: bool = True
    ) -> Reader:
        """Turn a reader of batches into one of feeds, or with `multi_devices` of lists with a feed for each place."""

        def read() -> Iterator[Feed | list[Feed]]:
            if not multi_devices:
                yield from map(self.feed, reader())
                return
            count = len(self._places(num_places))
            for batches in groups_of(reader(), count, drop_last):
                yield list(self.feed_parallel(batches, num_places))

        return read


class DataToLoDTensorConverter:
    """Collects one variable's values, sample by sample."""

    def __init__(self, place: Place, lod_level: int, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.place, self.data = place, list[Any]()
        self._field = Field("the data", tuple(shape), var_type(dtype), lod_level)

    def feed(self, data: Any) -> None:
        """Add a sample's value."""
        self.data.append(data)

    def done(self) -> LoDTensor:
        """The tensor of the values added since the last call."""
        values, self.data = self.data, []
        return pack(values, self._field, device_of(self.place))


def _as_lodtensor(data: Any, place: Place, dtype: DTypeLike = None) -> LoDTensor:
    """A tensor with a copy of an array, or of shape [1] with a number cast to `dtype`."""
    if isinstance(data, list):
        raise RuntimeError("a list can't be fed: make it an array, or use fluid.create_lod_tensor")
    if np.isscalar(data):
        if dtype is None:
            raise AssertionError(f"the number {data!r} needs a dtype to become a tensor")
        data = np.array([data]).astype(dtype_name(dtype))
    tensor = LoDTensor()
    tensor.set(data, place)
    return tensor


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Place) -> LoDTensor:
    """A tensor of sequences with the given lengths, from their packed rows or from a list of the sequences.

    Values from a list gain a last axis of size 1, as word ids need.
    """
    if isinstance(data, list):
        lengths = [[len(sequence) for sequence in data]]
        if lengths != [list(level) for level in recursive_seq_lens]:
            raise AssertionError(f"create_lod_tensor: the lists have the lengths {lengths}, not {recursive_seq_lens}")
        data = as_regular_array(list(itertools.chain.from_iterable(data)))[..., None]
    elif not isinstance(data, (np.ndarray, LoDTensor)):
        raise TypeError(f"create_lod_tensor: data must be a list, an array or a LoDTensor, got {type(data).__name__}")
    tensor = LoDTensor(recursive_seq_lens)
    tensor.set(data, place)
    if not tensor.has_valid_recursive_sequence_lengths():
        raise AssertionError(f"create_lod_tensor: {lod_fault(tensor.offsets, tensor.shape()[0])}")
    return tensor


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]], base_shape: list[int], place: Place, low: int, high: int
) -> LoDTensor:
    """Sequences of int64 rows of `base_shape`, drawn from `low` to `high` inclusive by NumPy's global generator."""
    if not isinstance(base_shape, list):
        raise AssertionError(f"create_random_int_lodtensor: base_shape must be a list, got {base_shape!r}")
    values = np.random.randint(low, int(high) + 1, [sum(recursive_seq_lens[-1]), *base_shape], np.int64)
    return create_lod_tensor(values, recursive_seq_lens, place)
