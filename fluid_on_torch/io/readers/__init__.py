"""`paddle.reader`. A reader is a function of no arguments that returns a fresh iterable of samples."""

from fluid_on_torch.io.readers.decorators import (
    ComposeNotAligned,
    batch,
    cache,
    chain,
    compose,
    distributed_batch_reader,
    firstn,
    map_readers,
    shuffle,
)
from fluid_on_torch.io.readers.parallel import buffered, multiprocess_reader, xmap_readers

__all__ = [
    "ComposeNotAligned",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]
