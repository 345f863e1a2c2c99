"""Paddle's `DataFeedDesc` message, which lists the slots, and the class that reads one from a text file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

MAX_BYTES = 1 << 22

# A field is "label type name [default]". Fields are numbered from 1.
_MESSAGES = {
    "Slot": [
        "required string name",
        "required string type",
        "optional bool is_dense",
        "optional bool is_used",
        "repeated int32 shape",
    ],
    "MultiSlotDesc": ["repeated Slot slots"],
    "DataFeedDesc": [
        "optional string name",
        "optional int32 batch_size 32",
        "optional MultiSlotDesc multi_slot_desc",
        "optional string pipe_command",
        "optional int32 thread_num",
        "optional string rank_offset",
        "optional int32 pv_batch_size 32",
    ],
}


def _message_classes() -> SimpleNamespace:
    file = descriptor_pb2.FileDescriptorProto(name="data_feed.proto", package="paddle.framework")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, row in enumerate(fields, 1):
            label, kind, field_name, *default = row.split()
            field = message.field.add(name=field_name, number=number, label=f"LABEL_{label.upper()}")
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{file.package}.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if default:
                field.default_value = default[0]
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return SimpleNamespace(**{name: classes[f"{file.package}.{name}"] for name in _MESSAGES})


data_feed_pb2 = _message_classes()


class DataFeedDesc:
    """The slots and batch size in `proto_file`, a `DataFeedDesc` message in protobuf's text format."""

    def __init__(self, proto_file: str) -> None:
        if os.path.getsize(proto_file) > MAX_BYTES:
            raise ValueError(f"{proto_file} is over the limit of {MAX_BYTES:,} bytes for a description")
        try:
            with open(proto_file, encoding="utf-8-sig") as file:
                self.proto_desc = text_format.Merge(file.read(), data_feed_pb2.DataFeedDesc(pipe_command="cat"))
        except UnicodeDecodeError as error:
            raise ValueError(f"{proto_file} is not text in UTF-8, so save it as that: {error}") from None
        except text_format.ParseError as error:
            raise text_format.ParseError(f"{proto_file}:{error}") from None

    def set_batch_size(self, batch_size: int) -> None:
        """Set how many samples make a batch."""
        self.proto_desc.batch_size = batch_size

    def set_dense_slots(self, dense_slots_name: Iterable[str]) -> None:
        """Feed these slots as plain tensors, not as sequences."""
        for slot in self._slots_named(dense_slots_name):
            slot.is_dense = True

    def set_use_slots(self, use_slots_name: Iterable[str]) -> None:
        """Feed these slots. The rest are read past."""
        for slot in self._slots_named(use_slots_name):
            slot.is_used = True

    def desc(self) -> str:
        """The message as text."""
        return text_format.MessageToString(self.proto_desc)

    def _slots_named(self, names: Iterable[str]) -> list[Any]:
        if self.proto_desc.name != "MultiSlotDataFeed":
            raise ValueError(f"only a MultiSlotDataFeed has slots to set, but this is a {self.proto_desc.name!r}")
        slots = {slot.name: slot for slot in self.proto_desc.multi_slot_desc.slots}
        try:
            return [slots[name] for name in names]
        except KeyError as error:
            raise KeyError(f"there is no slot {error}: the description has {list(slots)}") from None
