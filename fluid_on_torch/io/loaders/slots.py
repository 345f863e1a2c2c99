"""`DataLoader.from_dataset`: feeds from a QueueDataset or an InMemoryDataset."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence
from typing import Any

from fluid_on_torch.core.places import Place, device_of
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework import in_dygraph_mode
from fluid_on_torch.io.loaders.base import DataLoaderBase, as_places
from fluid_on_torch.io.readers.decorators import groups_of
from fluid_on_torch.io.slots.datasets import DatasetBase, InMemoryDataset
from fluid_on_torch.io.slots.samples import as_feed

Step = list[dict[str, LoDTensor]]


class DatasetLoader(DataLoaderBase):
    """Yields a feed for each place. `drop_last` drops short batches; too few for the places are always dropped."""

    def __init__(self, dataset: DatasetBase, places: Any, drop_last: bool) -> None:
        if not isinstance(dataset, DatasetBase):
            raise AssertionError(f"from_dataset needs a QueueDataset or InMemoryDataset, got {type(dataset).__name__}")
        if in_dygraph_mode():
            raise AssertionError("from_dataset feeds static graphs only")
        self._dataset, self._places, self._drop_last = dataset, as_places(places), drop_last
        self._steps: Generator[Step] | None = None

    def __iter__(self) -> DatasetLoader:
        if self._steps is not None:
            self._steps.close()
        self._steps = _steps(self._dataset, self._places, self._drop_last)
        return self

    def __next__(self) -> Step:
        if self._steps is None:
            self._steps = _steps(self._dataset, self._places, self._drop_last)
        return next(self._steps)


def _steps(dataset: DatasetBase, places: Sequence[Place], drop_last: bool) -> Generator[Step]:
    # Paddle reads files with a stream for each place, but keeps loaded samples split as they were at loading.
    streams = min(max(dataset.thread_num, 1), len(places)) if isinstance(dataset, InMemoryDataset) else len(places)
    with contextlib.closing(dataset._sample_batches(streams)) as batches:
        kept = (batch for batch in batches if not drop_last or len(batch) == dataset.proto_desc.batch_size)
        for step in groups_of(kept, len(places), drop_last=True):
            yield [as_feed(batch, dataset.dataset.used_slots, device_of(place)) for batch, place in zip(step, places)]
