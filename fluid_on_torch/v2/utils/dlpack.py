"""`paddle.utils.dlpack`: sharing a tensor's memory with other libraries."""

from __future__ import annotations

from typing import Any

import torch

from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework import VarBase, mode

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(x: VarBase | LoDTensor) -> Any:
    """A capsule that one other library can take the memory from."""
    if not isinstance(x, VarBase):
        return torch.to_dlpack(x.data)
    x._reserve()
    return torch.to_dlpack(x._value().detach())


def from_dlpack(dlpack: Any) -> VarBase | LoDTensor:
    """A tensor in the memory of a capsule. In static mode it is a LoDTensor."""
    values = torch.from_dlpack(dlpack)
    if not mode.eager:
        return LoDTensor.of(values)
    tensor = VarBase(values)
    tensor._shared = True
    return tensor
