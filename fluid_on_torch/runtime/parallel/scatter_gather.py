"""Cutting a batch into each place's share, and joining the places' results."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import Ragged, SparseRows, TensorArray, concatenate, cut


def split(value: Ragged, places: int) -> list[Ragged]:
    """Equal shares of the samples, the last perhaps smaller. A small batch gives fewer shares than `places`."""
    samples = len(value.lod[0]) - 1 if value.lod else len(value.data) if value.data.ndim else 1
    if samples == 0:
        return [value] * places
    width = -(-samples // places)
    return [value] if samples == 1 else [cut(value, i, min(i + width, samples)) for i in range(0, samples, width)]


def join(shares: Sequence[Ragged], name: str) -> Ragged:
    """The shares one after another, along the first axis."""
    first = shares[0].data
    if len(shares) == 1 or first is None:
        return shares[0]
    if isinstance(first, TensorArray):
        return Ragged(TensorArray(join(items, name) for items in zip(*(share.data for share in shares))))
    tensors = [torch.atleast_1d(x.dense() if isinstance(x, SparseRows) else x) for x, _ in shares]
    if len({tensor.shape[1:] for tensor in tensors}) > 1:
        shapes = [list(tensor.shape) for tensor in tensors]
        raise InvalidArgumentError(f"{name} has the shapes {shapes} on its places: fetch it with return_merged=False")
    return concatenate(
        [Ragged(to_device(tensor, tensors[0].device), share.lod) for tensor, share in zip(tensors, shares)]
    )
