"""What a dataset reads and holds. Scripts reach it as `dataset.dataset`, and as `core.Dataset`."""

from __future__ import annotations

import contextlib
import os
import random
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.readers.blocking_queue import check_not_cancelled
from fluid_on_torch.io.readers.decorators import take_turns
from fluid_on_torch.io.slots.parsing import parse_stream
from fluid_on_torch.io.slots.samples import Samples, Slot, in_batches, join, merge_by_id
from fluid_on_torch.io.slots.sources import Access, check_exists, open_lines

Exchange = Callable[[list[bytes]], Sequence[Any]]
"""Sends message `i` to trainer `i`, and returns the message that each trainer sent to this one."""


class SlotStore:
    """The files and their layout, and the samples that were loaded from them."""

    def __init__(self, name: str = "MultiSlotDataset") -> None:
        if name != "MultiSlotDataset":
            raise InvalidArgumentError(f"the only kind of dataset is 'MultiSlotDataset', got {name!r}")
        self.access = Access()
        self.slots: list[Slot] = []
        self.labels: list[str] = []
        self.merge_size: int | None = None
        self.samples = Samples()
        self._files: list[str] = []
        self._threads = self._trainers = 1
        self._unreplaced: Samples | None = None
        self._generator: np.random.Generator | None = None

    def set_filelist(self, filelist: Iterable[str]) -> None:
        if isinstance(filelist, (str, bytes)):
            raise TypeError(f"set_filelist takes a list of paths, got the single path {filelist!r}")
        self._files = [os.fsdecode(path) for path in filelist]

    def get_filelist(self) -> list[str]:
        return list(self._files)

    def set_thread_num(self, thread_num: int) -> None:
        self._threads = thread_num

    def get_thread_num(self) -> int:
        return self._threads

    def set_trainer_num(self, trainer_num: int) -> None:
        self._trainers = trainer_num

    def get_trainer_num(self) -> int:
        return self._trainers

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        self.access = self.access._replace(hdfs_name=fs_name, hdfs_user=fs_ugi)

    def get_hdfs_config(self) -> tuple[str, str]:
        return self.access.hdfs_name, self.access.hdfs_user

    def set_download_cmd(self, download_cmd: str) -> None:
        self.access = self.access._replace(download_command=download_cmd)

    def get_download_cmd(self) -> str:
        return self.access.download_command

    @property
    def used_slots(self) -> list[Slot]:
        """The slots that have a column."""
        return [slot for slot in self.slots if slot.is_used]

    def _blocks(self, files: Iterable[tuple[int, str]]) -> Generator[tuple[int, Samples]]:
        """Each block with its file's number. An empty one comes as soon as a file's commands have started."""
        for number, path in files:
            with open_lines(path, self.access) as stream:
                yield number, Samples()
                for block in parse_stream(stream, self.access.describe(path), self.slots, self.labels):
                    check_not_cancelled()
                    yield number, block

    @contextlib.contextmanager
    def _file_streams(self, count: int) -> Iterator[list[Generator[tuple[int, Samples]]]]:
        """The files dealt out to `count` streams, whose commands all run at once."""
        if self._files and not self.used_slots:
            raise InvalidArgumentError("the dataset has no slots to read: call set_use_var first")
        for path in self._files:
            check_exists(path)
        files = list(enumerate(self._files))
        with contextlib.ExitStack() as cleanup:
            shares = [files[first::count] for first in range(min(count, len(files)))]
            streams = [cleanup.enter_context(contextlib.closing(self._blocks(share))) for share in shares]
            for stream in streams:
                next(stream)
            yield streams

    def batches_from_files(self, size: int, streams: int) -> Generator[Samples]:
        """Each stream batches its own files, as each of Paddle's threads does, and the streams take turns."""
        with self._file_streams(streams) as opened:
            yield from take_turns(in_batches((block for _, block in stream), size) for stream in opened)

    def batches_from_memory(self, size: int, streams: int) -> Generator[Samples]:
        """Each stream batches a stretch of the samples, as long as Paddle makes it, and the streams take turns."""
        share = len(self.samples) // streams + 1
        stretches = [self.samples.part(start, start + share) for start in range(0, len(self.samples), share)]
        yield from take_turns(in_batches([stretch], size) for stretch in stretches)

    def load(self, streams: int) -> None:
        """Replace the samples with those of the files, in order. Sequence slots lose their zeros, as in Paddle."""
        blocks = []
        with self._file_streams(streams) as opened:
            for number, block in take_turns(opened):
                pairs = zip(self.used_slots, block.columns)
                columns = tuple(column.without_zeros() if slot.shape is None else column for slot, column in pairs)
                blocks.append((number, Samples(columns, block.ids)))
        self.hold(join(block for _, block in sorted(blocks, key=lambda entry: entry[0])))

    def hold(self, samples: Samples) -> None:
        """Take these as the samples."""
        self.samples, self._unreplaced = samples, None

    @property
    def generator(self) -> np.random.Generator:
        """Follows `random.seed` without drawing from it: Paddle's shuffles leave Python's generator alone."""
        if self._generator is None:
            self._generator = np.random.default_rng(random.getstate()[1])
        return self._generator

    def shuffle(self) -> None:
        """Put the samples in a random order."""
        self.samples = self.samples.take(self.generator.permutation(len(self.samples)))

    def redistribute(self, exchange: Exchange) -> None:
        """Send each sample to a random trainer, or by its id if samples will be merged, and keep what arrives."""
        if self.merge_size is not None and self.samples.ids is not None:
            owners = np.array([zlib.crc32(name) for name in self.samples.ids], np.int64) % self._trainers
        else:
            owners = self.generator.permutation(len(self.samples)) % self._trainers
        shares = [self.samples.take(np.flatnonzero(owners == rank)).to_bytes() for rank in range(self._trainers)]
        self.hold(join(Samples.from_bytes(bytes(message)) for message in exchange(shares)))

    def merge_by_lineid(self) -> None:
        """Merge the samples that share an id, if `set_merge_by_lineid` asked for that."""
        if self.merge_size is not None:
            merged = merge_by_id(self.samples, self.used_slots, self.merge_size)
            if self.merge_size > 0 and (dropped := len(self.samples) - self.merge_size * len(merged)):
                rule = f"groups of {self.merge_size} lines with one id, of which no two fill the same sparse slot"
                warnings.warn(f"merging dropped {dropped} of {len(self.samples)} lines: it keeps {rule}", stacklevel=3)
            self.hold(merged)

    def replace_slots(self, names: Iterable[str]) -> None:
        """Give each sample the named slots of a random sample, starting each time from the samples as loaded."""
        wanted, known = set(names), [slot.name for slot in self.used_slots]
        if unknown := wanted.difference(known):
            raise InvalidArgumentError(f"slots_shuffle: there is no slot {sorted(unknown)} among {known}")
        original = self._unreplaced = self.samples if self._unreplaced is None else self._unreplaced
        donors = self.generator.permutation(len(original))
        columns = (column.take(donors) if name in wanted else column for name, column in zip(known, original.columns))
        self.samples = Samples(tuple(columns), original.ids)
