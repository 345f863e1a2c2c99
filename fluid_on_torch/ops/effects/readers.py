"""The ops through which a program takes its batches from a Python reader."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.errors import EOFException
from fluid_on_torch.core.readers.channel import Channel
from fluid_on_torch.core.readers.collate import Field, check_count, check_tensor
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.schema.attributes import Ints
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import unchanged

_DECLARED_BY_LAYER: dict[str, Any] = {"shape": unchanged, "lod": None, "grad": False}


class ReaderState:
    """The value of a reader variable: where its batches come from, and what they must be like."""

    def __init__(self, channel: Channel, fields: list[Field]) -> None:
        self.channel, self.fields = channel, fields

    def reset(self) -> None:
        """End the pass."""
        self.channel.reset()


@op("create_py_reader", ignore=("use_data_config", "device_index", "device_count"), **_DECLARED_BY_LAYER)
def create_py_reader(
    blocking_queue: Any,
    *,
    shape_concat: Ints = (),
    ranks: Ints = (),
    lod_levels: Ints = (),
    dtypes: Ints = (),
    need_check_feed: Ints = (),
) -> list[Any]:
    """A reader of the Channel that the layer put in the Scope. `ranks` cuts `shape_concat` into shapes."""
    sizes = iter(shape_concat)
    fields = [
        Field("", tuple(itertools.islice(sizes, rank)), VarType(dtype), lod_level, bool(is_checked))
        for rank, dtype, lod_level, is_checked in zip(ranks, dtypes, lod_levels, need_check_feed)
    ]
    return [ReaderState(blocking_queue, fields)]


@op("create_double_buffer_reader", view_of=("UnderlyingReader",), **_DECLARED_BY_LAYER)
def create_double_buffer_reader(UnderlyingReader: Any, *, place: str = "AUTO") -> Any:
    """The same reader: it reads ahead already, and `read` moves each batch to the executor's place."""
    return UnderlyingReader


@op("read", effect=True, ignore=("infer_out", "throw_eof_exp"), **_DECLARED_BY_LAYER)
def read(Reader: Any, *, drop_last: bool = True, device: torch.device, operator: Any) -> list[Ragged]:
    """The next batch, or EOFException. `drop_last` is for data-parallel runs, where each place reads in turn."""
    batch = Reader.channel.read()
    if batch is None:
        raise EOFException("the reader has no more batches: call its reset(), and start() for another pass")
    names = operator.output("Out")
    check_count(batch, names)
    for tensor, field, name in zip(batch, Reader.fields, names):
        check_tensor(tensor, field._replace(name=name))
    return [Ragged(to_device(tensor.data, device), tensor.offsets) for tensor in batch]
