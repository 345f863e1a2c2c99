"""`py_reader` and its relatives: readers that live in the Program, so that `Executor.run` needs no feed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike, VarType, var_type
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.readers.channel import Channel
from fluid_on_torch.core.readers.collate import Field, as_tensors, pack_samples
from fluid_on_torch.core.scope import global_scope
from fluid_on_torch.framework import Block, Variable, default_main_program, default_startup_program, unique_name

__all__ = ["create_py_reader_by_data", "double_buffer", "py_reader", "read_file"]

_NAME_KEYS = {"queue": "lod_tensor_blocking_queue", "reader": "create_py_reader", "double_buffer": "double_buffer"}
# Loaders count their names apart, so that those built under separate `unique_name.guard`s can share a Scope.
_loader_names = unique_name.UniqueNameGenerator()


def fields_of(variables: Iterable[Any]) -> list[Field]:
    """What feeding needs to know of each variable."""
    fields = []
    for variable in variables:
        if not isinstance(variable, Variable):
            raise TypeError(f"feed_list must hold Variables, got {type(variable).__name__}")
        is_checked = bool(getattr(variable, "need_check_feed", False))
        lod_level = getattr(variable, "lod_level", 0)
        fields.append(Field(variable.name, tuple(variable.shape), variable.dtype, lod_level, is_checked))
    return fields


def _declare(block: Block, name: str, fields: Sequence[Field]) -> Any:
    reader: Any = block.create_var(name=name, type=VarType.READER, persistable=True, stop_gradient=True)
    reader._reader_fields = fields
    return reader


def _create(block: Block, queue_name: str, reader_name: str, channel: Channel, fields: Sequence[Field]) -> Any:
    holder = global_scope().var(queue_name)
    if holder.holder is not None:
        raise InvalidArgumentError(f"this Scope already has the reader queue {queue_name}: give each reader a name")
    holder.holder = channel
    reader = _declare(block, reader_name, fields)
    attrs = {
        "shape_concat": [size for field in fields for size in field.shape],
        "ranks": [len(field.shape) for field in fields],
        "lod_levels": [field.lod_level for field in fields],
        "dtypes": [int(field.dtype) for field in fields],
        "need_check_feed": [int(field.is_checked) for field in fields],
    }
    block.append_op(
        type="create_py_reader", inputs={"blocking_queue": queue_name}, outputs={"Out": reader}, attrs=attrs
    )
    return reader


def read_into(variables: Sequence[Variable], channel: Channel, use_double_buffer: bool, drop_last: bool) -> None:
    """Append the ops that fill `variables` from a loader's channel."""
    block = default_main_program().current_block()
    while True:
        queue_name, reader_name, buffer_name = map(_loader_names, _NAME_KEYS.values())
        if global_scope().find_var(queue_name) is None:  # A `py_reader` may have taken the name.
            break
    reader = _create(block, queue_name, reader_name, channel, fields_of(variables))
    if use_double_buffer:
        reader = double_buffer(reader, name=buffer_name)
    block.append_op(
        type="read", inputs={"Reader": reader}, outputs={"Out": list(variables)}, attrs={"drop_last": drop_last}
    )


def _py_reader(
    capacity: int, fields: Sequence[Field], sample_fields: Sequence[Field], name: str | None, use_double_buffer: bool
) -> Any:
    channel = Channel(capacity)
    queue_name, reader_name, buffer_name = (
        unique_name.generate(key) if name is None else f"{name}_{suffix}" for suffix, key in _NAME_KEYS.items()
    )
    _create(default_startup_program().current_block(), queue_name, reader_name, channel, fields)
    reader = _declare(default_main_program().current_block(), reader_name, fields)
    if use_double_buffer:
        reader = double_buffer(reader, name=buffer_name)

    def take_batches(source: Callable[[], Iterable[Any]]) -> None:
        channel.source = lambda: map(as_tensors, source())

    def take_sample_lists(source: Callable[[], Iterable[Any]]) -> None:
        channel.source = lambda: (pack_samples(samples, sample_fields) for samples in source())

    def start() -> None:
        channel.start()
        reader.thread = channel.thread

    reader.queue, reader.thread, reader.start, reader.reset = channel.queue, None, start, channel.reset
    reader.decorate_batch_generator = reader.decorate_tensor_provider = take_batches
    reader.decorate_sample_list_generator = reader.decorate_paddle_reader = take_sample_lists
    return reader


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int | None]],
    dtypes: Sequence[DTypeLike],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> Any:
    """A reader variable for `read_file`, which reads up to `capacity` batches of these shapes ahead.

    Give it data with `decorate_paddle_reader` (lists of samples) or `decorate_tensor_provider` (batches), and
    call `start` before each pass and `reset` after it.

    Args:
        lod_levels: The LoD level of each tensor.
        use_double_buffer: A speed hint, with no effect.
    """
    lod_levels = [0] * len(shapes) if lod_levels is None else lod_levels
    if not len(shapes) == len(dtypes) == len(lod_levels):
        counts = f"{len(shapes)} shapes, {len(dtypes)} dtypes and {len(lod_levels)} lod_levels"
        raise InvalidArgumentError(f"py_reader: each value of a batch needs a shape, dtype and LoD level, got {counts}")
    fields = [
        Field(f"value {index}", tuple(-1 if size is None else int(size) for size in shape), var_type(dtype), level)
        for index, (shape, dtype, level) in enumerate(zip(shapes, dtypes, lod_levels))
    ]
    # For samples, a shape that has no unknown size gains a batch axis, as in `layers.data`.
    batched = [each if min(each.shape, default=0) < 0 else each._replace(shape=(-1, *each.shape)) for each in fields]
    return _py_reader(capacity, fields, batched, name, use_double_buffer)


def create_py_reader_by_data(
    capacity: int, feed_list: list[Variable], name: str | None = None, use_double_buffer: bool = True
) -> Any:
    """`py_reader`, with the shapes, dtypes and LoD levels of the variables in `feed_list`.

    Args:
        use_double_buffer: A speed hint, with no effect.
    """
    if not isinstance(feed_list, (list, tuple)):
        raise TypeError(f"create_py_reader_by_data: feed_list must be a list, got {type(feed_list).__name__}")
    fields = fields_of(feed_list)
    return _py_reader(capacity, fields, fields, name, use_double_buffer)


def _fields_read_by(reader: Any, caller: str) -> Sequence[Field]:
    if not hasattr(reader, "_reader_fields"):
        raise TypeError(f"{caller}: reader must come from py_reader, got {type(reader).__name__}")
    return reader._reader_fields


def double_buffer(reader: Variable, place: Any = None, name: str | None = None) -> Any:
    """A reader of the same batches. Every reader works ahead already, so this and `place` are speed hints."""
    block, op_type = default_main_program().current_block(), "create_double_buffer_reader"
    buffered = _declare(block, name or unique_name.generate(op_type), _fields_read_by(reader, "double_buffer"))
    attrs = {} if place is None else {"place": str(place).upper()}
    block.append_op(type=op_type, inputs={"UnderlyingReader": reader}, outputs={"Out": buffered}, attrs=attrs)
    buffered.reset = getattr(reader, "reset", None)
    return buffered


def read_file(reader: Variable) -> Any:
    """The variables that hold the reader's next batch on each run: a list, or the only one."""
    block, prefix = default_main_program().current_block(), unique_name.generate("read_file")
    values = [
        block.create_var(
            name=unique_name.generate(f"{prefix}.tmp"),
            shape=field.shape,
            dtype=field.dtype,
            lod_level=field.lod_level,
            stop_gradient=True,
        )
        for field in _fields_read_by(reader, "read_file")
    ]
    block.append_op(type="read", inputs={"Reader": reader}, outputs={"Out": values})
    return values[0] if len(values) == 1 else values
