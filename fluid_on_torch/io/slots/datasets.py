"""QueueDataset, which streams its files, and InMemoryDataset, which loads and shuffles them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf import text_format

from fluid_on_torch.core.dtypes import VarType, dtype_name
from fluid_on_torch.core.errors import EnforceNotMet, UnsupportedError
from fluid_on_torch.core.places import Place, device_of
from fluid_on_torch.core.readers.blocking_queue import Prefetcher
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.io.slots.description import data_feed_pb2
from fluid_on_torch.io.slots.samples import Samples, Slot, as_feed
from fluid_on_torch.io.slots.store import Exchange, SlotStore

__all__ = ["DatasetFactory", "InMemoryDataset", "QueueDataset"]

_SLOT_TYPES = {VarType.FP32: "float", VarType.INT64: "uint64"}


def _needs_paddlebox(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} belongs to PaddleBox's page-view batching, which is not implemented")


class DatasetBase:
    """The settings that all datasets have."""

    _FEED_TYPE = "MultiSlotDataFeed"

    def __init__(self) -> None:
        self.proto_desc = data_feed_pb2.DataFeedDesc(name=self._FEED_TYPE, pipe_command="cat")
        self.dataset = SlotStore()
        self.thread_num = 1
        self.filelist: Sequence[str] = []
        self.fea_eval = False

    def set_pipe_command(self, pipe_command: str) -> None:
        """Set the shell command that gets each file on standard input and prints its slot lines."""
        self.proto_desc.pipe_command = pipe_command

    def set_batch_size(self, batch_size: int) -> None:
        """Set how many samples make a batch."""
        if batch_size < 1 or batch_size != int(batch_size):
            raise ValueError(f"set_batch_size: batch_size must be a positive whole number, got {batch_size!r}")
        self.proto_desc.batch_size = int(batch_size)

    def set_thread(self, thread_num: int) -> None:
        """Set how many files are read at once. Each of these streams forms its own batches."""
        self.thread_num = int(thread_num)
        self.dataset.set_thread_num(self.thread_num)

    def set_filelist(self, filelist: Sequence[str]) -> None:
        """Set the files: local (gzipped if they end in .gz), or starting with `hdfs:` or `afs:`."""
        self.dataset.set_filelist(filelist)
        self.filelist = filelist

    def set_use_var(self, var_list: Iterable[Any]) -> None:
        """Add a slot for each variable, in the order that the lines hold them."""
        for variable in var_list:
            if variable.dtype not in _SLOT_TYPES:
                raise ValueError(
                    f"set_use_var: {variable.name} must be float32 or int64, got {dtype_name(variable.dtype)}"
                )
            dense = {} if variable.lod_level else {"is_dense": True, "shape": variable.shape}
            slots = self.proto_desc.multi_slot_desc.slots
            slots.add(name=variable.name, type=_SLOT_TYPES[variable.dtype], is_used=True, **dense)

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        """Set the file system and the user that `hadoop fs` is given for remote files."""
        self.dataset.set_hdfs_config(fs_name, fs_ugi)

    def set_download_cmd(self, download_cmd: str) -> None:
        """Set a command that prints a remote file, given its path, in place of `hadoop fs -cat`."""
        self.dataset.set_download_cmd(download_cmd)

    def set_fea_eval(self, record_candidate_size: int, fea_eval: bool = True) -> None:
        """Allow `slots_shuffle`. It draws from all the samples, so `record_candidate_size` limits nothing."""
        self.fea_eval = fea_eval

    def slots_shuffle(self, slots: Iterable[str]) -> None:
        """Shuffle these slots between the loaded samples, to measure how much the model relies on them."""
        if self.fea_eval:
            self.dataset.replace_slots(slots)

    def set_rank_offset(self, rank_offset: str) -> None:
        """Name the variable that page-view batches would fill. Without them it is not fed, as in Paddle."""
        self.proto_desc.rank_offset = rank_offset

    def set_pv_batch_size(self, pv_batch_size: int) -> None:
        """Record the size of page-view batches, which only `set_enable_pv_merge` would use."""
        self.proto_desc.pv_batch_size = pv_batch_size

    def desc(self) -> str:
        """The `DataFeedDesc` message as text."""
        return text_format.MessageToString(self.proto_desc)

    def _prepare_to_run(self) -> None:
        """Hand the description, which scripts may edit directly, to the store."""
        self.dataset.access = self.dataset.access._replace(pipe_command=self.proto_desc.pipe_command)
        self.dataset.slots = [
            Slot(slot.name, slot.type == "float", tuple(slot.shape) if slot.is_dense else None, slot.is_used)
            for slot in self.proto_desc.multi_slot_desc.slots
        ]

    def _sample_batches(self, streams: int) -> Generator[Samples]:
        self._prepare_to_run()
        return self.dataset.batches_from_files(self.proto_desc.batch_size, streams)

    def _batches(self, place: Place, streams: int = 0) -> Generator[dict[str, LoDTensor]]:
        """One pass of feeds, from `streams` streams (0: as `set_thread` said). Closing it ends the pipe commands."""
        device = device_of(place)
        with contextlib.closing(self._sample_batches(max(streams or self.thread_num, 1))) as batches:
            slots = self.dataset.used_slots
            for batch in batches:
                yield as_feed(batch, slots, device)


class QueueDataset(DatasetBase):
    """Streams its files on every pass, in constant memory."""

    def local_shuffle(self) -> None:
        """Not possible for a stream."""
        raise NotImplementedError(f"a {type(self).__name__} streams its files: to shuffle, use InMemoryDataset")

    def global_shuffle(self, fleet: Any = None) -> None:
        """Not possible for a stream."""
        self.local_shuffle()


class FileInstantDataset(QueueDataset):
    """Paddle's reader of memory-mapped binary files. It can be configured, but not read."""

    _FEED_TYPE = "MultiSlotFileInstantDataFeed"

    def _sample_batches(self, streams: int) -> Generator[Samples]:
        raise UnsupportedError("FileInstantDataset's binary files can't be read: use QueueDataset with text files")


class InMemoryDataset(DatasetBase):
    """Holds its samples in memory between `load_into_memory` and `release_memory`."""

    _FEED_TYPE = "MultiSlotInMemoryDataFeed"

    def __init__(self) -> None:
        super().__init__()
        self.queue_num: int | None = None
        self.parse_ins_id = self.parse_content = self.parse_logkey = False
        self.merge_by_lineid = self.enable_pv_merge = False
        self._loaded = False
        self._preloading: Prefetcher | None = None

    def set_parse_ins_id(self, parse_ins_id: bool) -> None:
        """Say whether lines start with `1 ID`."""
        self.parse_ins_id = parse_ins_id

    def set_parse_content(self, parse_content: bool) -> None:
        """Say whether `1 CONTENT` comes next."""
        self.parse_content = parse_content

    def set_parse_logkey(self, parse_logkey: bool) -> None:
        """Say whether `1 LOGKEY` comes next."""
        self.parse_logkey = parse_logkey

    def set_merge_by_lineid(self, merge_size: int = 2) -> None:
        """Have `global_shuffle` merge each `merge_size` lines that share an id into one sample."""
        self.dataset.merge_size = merge_size
        self.merge_by_lineid = self.parse_ins_id = True

    def set_feed_type(self, data_feed_type: str) -> None:
        """Only the default, `MultiSlotInMemoryDataFeed`, is implemented."""
        if data_feed_type != self._FEED_TYPE:
            raise UnsupportedError(f"set_feed_type: only {self._FEED_TYPE} is implemented, got {data_feed_type!r}")

    def set_enable_pv_merge(self, enable_pv_merge: bool) -> None:
        """Have `preprocess_instance` group the samples by page view, which is not implemented."""
        self.enable_pv_merge = enable_pv_merge

    def set_merge_by_sid(self, merge_by_sid: bool) -> None:
        """Without page-view batching this changes nothing, as in Paddle."""

    def set_current_phase(self, current_phase: int) -> None:
        """Without page-view batching this changes nothing, as in Paddle."""

    def postprocess_instance(self) -> None:
        """Undoes page-view batching, so there is nothing to do."""

    def preprocess_instance(self) -> None:
        """Without page-view batching this shuffles, as in Paddle."""
        if self.enable_pv_merge:
            raise _needs_paddlebox("set_enable_pv_merge(True)")
        self.local_shuffle()

    def get_pv_data_size(self) -> int:
        """How many page views were merged: none."""
        return 0

    def set_queue_num(self, queue_num: int) -> None:
        """A speed hint for Paddle's threads."""
        self.queue_num = queue_num

    def set_fleet_send_batch_size(self, fleet_send_batch_size: int = 1024) -> None:
        """A speed hint for Paddle's `global_shuffle`."""

    def set_fleet_send_sleep_seconds(self, fleet_send_sleep_seconds: int = 0) -> None:
        """A speed hint for Paddle's `global_shuffle`."""

    def set_generate_unique_feasigns(self, generate_uni_feasigns: bool, shard_num: int) -> None:
        """A speed hint: it switches on `generate_local_tables_unlock`."""

    def generate_local_tables_unlock(
        self, table_id: int, fea_dim: int, read_thread_num: int, consume_thread_num: int, shard_num: int
    ) -> None:
        """A speed hint: Paddle's PSLib builds fetch the embedding rows that the samples use ahead of time."""

    def load_into_memory(self) -> None:
        """Read the files, replacing any samples already held."""
        self.wait_preload_done()
        self._load(self.thread_num)

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        """Start `load_into_memory` in the background, reading `thread_num` files at once."""
        self.wait_preload_done()
        load = functools.partial(self._load, thread_num or self.thread_num)

        def no_items() -> list[Any]:
            load()
            return []

        self._preloading = Prefetcher(no_items, 1)

    def wait_preload_done(self) -> None:
        """Wait for `preload_into_memory`, and raise what it raised."""
        preloading, self._preloading = self._preloading, None
        if preloading is not None:
            next(preloading, None)

    def _load(self, streams: int) -> None:
        self._prepare_to_run()
        wanted = {"ins_id": self.parse_ins_id, "content": self.parse_content, "logkey": self.parse_logkey}
        self.dataset.labels = [label for label, is_present in wanted.items() if is_present]
        self.dataset.load(max(streams, 1))
        self._loaded = True

    def release_memory(self) -> None:
        """Drop the samples."""
        self.wait_preload_done()
        self.dataset.hold(Samples())
        self._loaded = False

    def local_shuffle(self) -> None:
        """Shuffle this trainer's samples."""
        self.wait_preload_done()
        self.dataset.shuffle()

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        """Shuffle the samples between all the trainers of `fleet`, which must all call this. `thread_num` is a hint."""
        self.wait_preload_done()
        if exchange := _exchange_of(fleet):
            self.dataset.set_trainer_num(fleet.worker_num())
            self.dataset.redistribute(exchange)
        self.dataset.merge_by_lineid()
        self.dataset.shuffle()

    def get_memory_data_size(self, fleet: Any = None) -> np.int64:
        """How many samples this trainer holds; with `fleet`, how many they all do."""
        self.wait_preload_done()
        counts: Sequence[Any] = [b"%d" % len(self.dataset.samples)]
        if exchange := _exchange_of(fleet):
            counts = exchange(list(counts) * fleet.worker_num())
        return np.int64(sum(int(bytes(count)) for count in counts))

    def get_shuffle_data_size(self, fleet: Any = None) -> np.int64:
        """The same as `get_memory_data_size`: shuffled samples stay where they were loaded."""
        return self.get_memory_data_size(fleet)

    def _sample_batches(self, streams: int) -> Generator[Samples]:
        self.wait_preload_done()
        if not self._loaded and self.filelist:
            raise EnforceNotMet("this InMemoryDataset holds no samples: call load_into_memory() first")
        return self.dataset.batches_from_memory(self.proto_desc.batch_size, streams)


class BoxPSDataset(InMemoryDataset):
    """An InMemoryDataset that is told of days and passes. As in a Paddle without PaddleBox, no server listens."""

    def set_date(self, date: str) -> None:
        """Say which day the files are of, as YYYYMMDD."""
        self.date = date

    def begin_pass(self) -> None:
        """There are no rows to bring from a server."""

    def end_pass(self, need_save_delta: bool) -> None:
        """There are no rows to give back."""


def _exchange_of(fleet: Any) -> Exchange | None:
    if fleet is None or fleet.worker_num() < 2:
        return None
    if not hasattr(fleet, "_exchange_samples"):
        raise UnsupportedError(f"a {type(fleet).__name__} can't pass samples between its trainers")
    return fleet._exchange_samples


class DatasetFactory:
    """Makes a dataset from the name of its class."""

    def create_dataset(self, datafeed_class: str = "QueueDataset") -> Any:
        """A new `QueueDataset` or `InMemoryDataset`."""
        kinds = {kind.__name__: kind for kind in (QueueDataset, InMemoryDataset, FileInstantDataset, BoxPSDataset)}
        if datafeed_class not in kinds:
            raise ValueError(f"create_dataset: expected one of {', '.join(kinds)}, got {datafeed_class!r}")
        return kinds[datafeed_class]()
