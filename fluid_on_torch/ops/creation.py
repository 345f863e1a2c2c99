"""Ops that make a tensor from attributes."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops import Longs, op


@op("fill_constant", shape=lambda shape: shape, lod=None, grad=False)
def fill_constant(*, dtype: int = 5, shape: Longs = (), value: float = 0.0, device: torch.device) -> Tensor:
    """A tensor of one value."""
    return torch.full(shape, value, dtype=TORCH[dtype], device=device)
