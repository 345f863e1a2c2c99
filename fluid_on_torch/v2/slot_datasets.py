"""`paddle.distributed.QueueDataset` and `InMemoryDataset`: fluid's datasets, set up by keywords."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.io.slots import datasets

__all__ = ["DatasetBase", "InMemoryDataset", "QueueDataset"]

_SETTERS = {
    "batch_size": "set_batch_size",
    "thread_num": "set_thread",
    "use_var": "set_use_var",
    "pipe_command": "set_pipe_command",
    "download_cmd": "set_download_cmd",
    "queue_num": "set_queue_num",
    "parse_ins_id": "set_parse_ins_id",
    "parse_content": "set_parse_content",
    "fleet_send_batch_size": "set_fleet_send_batch_size",
    "fleet_send_sleep_seconds": "set_fleet_send_sleep_seconds",
}


class DatasetBase(datasets.DatasetBase):
    """Paddle 2.x made the `set_*` methods private, and added `init`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_set_") or name == "_desc":
            return getattr(self, name[1:])
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def init(self, **kwargs: Any) -> None:
        """Set up the dataset. Unless given, the batch size and the number of threads are 1."""
        self.update_settings(**{"batch_size": 1, "thread_num": 1, "download_cmd": "cat", **kwargs})

    def update_settings(self, **kwargs: Any) -> None:
        """Change some settings."""
        if (input_type := kwargs.pop("input_type", 0)) != 0:
            raise UnsupportedError(f"only input_type=0, lines of slots, is implemented; got {input_type!r}")
        name, user = self.dataset.get_hdfs_config()
        self.set_hdfs_config(kwargs.pop("fs_name", name), kwargs.pop("fs_ugi", user))
        self.set_fea_eval(kwargs.pop("candidate_size", 0), kwargs.pop("fea_eval", self.fea_eval))
        if (merge_size := kwargs.pop("merge_size", -1)) > 0:
            self.set_merge_by_lineid(merge_size)
        for key, value in kwargs.items():
            if not hasattr(self, _SETTERS.get(key, "")):
                raise TypeError(f"a {type(self).__name__} has no setting {key!r}")
            getattr(self, _SETTERS[key])(value)

    _init_distributed_settings = update_settings


class QueueDataset(DatasetBase, datasets.QueueDataset):
    """Streams its files on every pass, in constant memory."""


class InMemoryDataset(DatasetBase, datasets.InMemoryDataset):
    """Holds its samples in memory between `load_into_memory` and `release_memory`."""

    def load_into_memory(self, is_shuffle: bool = False) -> None:
        """Read the files, and with `is_shuffle` shuffle the samples."""
        super().load_into_memory()
        if is_shuffle:
            self.local_shuffle()
