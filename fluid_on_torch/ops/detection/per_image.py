"""Taking a batch of boxes apart by image, on the host, and putting the results together again."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged, lengths_of, lod_from_lengths
from fluid_on_torch.ops.schema.shapes import Meta, agree
from fluid_on_torch.ops.utils.segments import Segments, segments_of, segments_with


def host(tensor: Tensor) -> np.ndarray:
    """The tensor as an array that must not be written to. Half precision becomes float32."""
    return widened(tensor.detach()).cpu().numpy()


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def beside(like: Tensor, array: np.ndarray) -> Tensor:
    """The array on the device of `like`: floats in its dtype, and integers as int32."""
    dtype = like.dtype if array.dtype.kind == "f" else torch.int32
    return torch.from_numpy(np.ascontiguousarray(array)).to(like.device, dtype)


def joined(like: Tensor, images: Sequence[np.ndarray]) -> Ragged:
    """Each image's rows, end to end, with their LoD."""
    return Ragged(beside(like, np.concatenate(images)), lod_from_lengths([map(len, images)]))


def counts_of(value: Ragged) -> Tensor:
    """How many rows each image has, which is how Paddle 2.x passes a LoD on."""
    return torch.tensor(lengths_of(value.lod[-1]), dtype=torch.int32, device=value.data.device)


def images_of(value: Ragged, slot: str, count: int | None = None, counts: Tensor | None = None) -> Segments:
    """Which rows are which image's, by `counts` or else by the LoD. There must be `count` images."""
    batch = segments_of(value, slot, -1) if counts is None else segments_with(counts, slot, value.data.device)
    if batch.rows != len(value.data):
        raise ValueError(f"{slot} has {len(value.data)} rows, but its images' counts add up to {batch.rows}")
    if count is not None and batch.count != count:
        raise ValueError(f"{slot} must describe the batch's {count} images, got {batch.count}")
    return batch


def by_image(value: Ragged, slot: str, count: int | None = None, counts: Tensor | None = None) -> list[np.ndarray]:
    """Each image's rows."""
    rows = host(value.data)
    return [rows[start:end] for start, end in pairwise(images_of(value, slot, count, counts).offsets)]


def check_shape(value: Tensor | Meta, slot: str, *sizes: int) -> None:
    """Raise unless the shape is `sizes`, where -1 stands for any size."""
    if not agree(value.shape, sizes):
        wanted = ", ".join("*" if size < 0 else str(size) for size in sizes)
        raise ValueError(f"{slot} must have the shape [{wanted}], got {list(value.shape)}")


def rows_of(*item: int, dtype: torch.dtype | None = None) -> Meta:
    """The declaration of an output that has some rows for each image."""
    return Meta((-1, *item), dtype, lod_level=1)
