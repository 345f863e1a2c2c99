"""Moving tensors between the host and a device, with as few waits as possible.

A GPU works through a queue while Python runs ahead. Reading a value back, or copying from ordinary memory, makes the
host wait until that queue is empty.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged, SparseRows, TensorArray

MOST_AXES = 9
"""Paddle's limit on a tensor's rank, and so the length of the longest shape."""
_ID_TYPES = (torch.int32, torch.int64)


def is_small(shape: Any) -> bool:
    """Whether a tensor of this shape could be a counter, a condition, a rate or another tensor's shape."""
    return len(shape) == 0 or (len(shape) == 1 and 0 <= shape[0] <= MOST_AXES)


@functools.cache
def has_float64(device: torch.device) -> bool:
    """Apple's MPS has none."""
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    holds_ids = tensor.dtype in _ID_TYPES
    if device.type == "cuda":
        # A copy of our own, since the script may write to its array while the transfer is still in the queue.
        source = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    else:
        source = tensor.clone() if holds_ids else tensor
    result = source.to(device, non_blocking=device.type == "cuda")
    if holds_ids:
        result.untyped_storage().uploaded_from = source  # type: ignore[attr-defined]
    return result


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on `device`, or where it is if the device lacks its type. Gradients flow back through the move."""
    if tensor.device == device or tensor.is_meta:
        return tensor
    if tensor.dtype in (torch.float64, torch.complex128) and not has_float64(device):
        return tensor
    if not tensor.is_cpu or tensor.requires_grad:
        return tensor.to(device)
    if tensor.numel() == 1 and tensor.is_floating_point():  # The number travels as the argument of a kernel.
        return torch.full(tensor.shape, tensor.item(), dtype=tensor.dtype, device=device)
    return _upload(tensor, device)


def moved(value: Any, device: torch.device) -> Any:
    """`to_device` for every tensor in a kernel's value."""
    if isinstance(value, Tensor):
        return to_device(value, device)
    if isinstance(value, Ragged):
        return Ragged(moved(value.data, device), value.lod)
    if isinstance(value, SparseRows):
        held = to_device(value.value, device)
        return SparseRows(to_device(value.rows, held.device), held, value.height)
    if isinstance(value, TensorArray) or type(value) is list:
        return type(value)([moved(item, device) for item in value])
    return value


def as_uploaded(ids: Tensor) -> Tensor | None:
    """The host's copy of integers that were uploaded and not written since, or of a view of them.

    It serves to check ids without a wait. Don't compute from it: a write through `.data` goes unnoticed.
    """
    source = getattr(ids.untyped_storage(), "uploaded_from", None)
    if source is None or source.dtype is not ids.dtype or (not ids.is_inference() and ids._version):
        return None
    return source.as_strided(ids.shape, ids.stride(), ids.storage_offset())
