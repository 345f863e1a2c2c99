"""What all loaders share: places, and the forms in which a step's batches are handed over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import heap
from fluid_on_torch.core.places import Place, as_place, device_of
from fluid_on_torch.core.readers.channel import Batch, Channel
from fluid_on_torch.core.readers.collate import as_regular_array, check_count, on_device
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework import VarBase


class DataLoaderBase:
    """A loader is its own reader and its own iterator: `for step in loader()` and `for step in loader` both work."""

    _check_input_array = staticmethod(as_regular_array)

    def __call__(self) -> Any:
        return self

    def __iter__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __next__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __next__")

    def next(self) -> Any:
        """Python 2's name for `__next__`."""
        return next(self)


def as_places(places: Any) -> list[Place]:
    """A list of places, from one or several."""
    found = [as_place(place) for place in (places if isinstance(places, (list, tuple)) else [places])]
    if not found:
        raise ValueError("a loader needs at least one place, got an empty list")
    return found


def next_step(channel: Channel, places: Sequence[Place], drop_last: bool) -> list[Any]:
    """A batch for each place. At the end of the pass there may be fewer, or with `drop_last` none."""
    batches: list[Any] = []
    while len(batches) < len(places) and (batch := channel.read()) is not None:
        batches.append(batch)
    if not batches or (drop_last and len(batches) < len(places)):
        raise StopIteration
    return batches


def as_lists(batches: Sequence[Batch], places: Sequence[Place]) -> list[Batch]:
    """Each batch on its place."""
    return [[on_device(tensor, device) for tensor in batch] for batch, device in zip(batches, map(device_of, places))]


def as_feeds(batches: Sequence[Batch], places: Sequence[Place], names: Sequence[str]) -> list[dict[str, LoDTensor]]:
    """A feed for each place."""
    for batch in batches:
        check_count(batch, names)
    return [dict(zip(names, batch)) for batch in as_lists(batches, places)]


def as_eager(batch: Batch, place: Place) -> list[VarBase]:
    """The batch as dygraph tensors, which need no gradient."""
    heap.check()
    values = [VarBase(tensor.data) for tensor in as_lists([batch], [place])[0]]
    for value, tensor in zip(values, batch):
        value._lod = tensor.offsets
    return values
