"""Declaring a result as Paddle does, and not as its op computes it. Scripts size and cast by the declaration."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import mode


def declared_with_size(result: Any, axis: int, size: int) -> Any:
    """`result`, with a size declared for an axis that only a run settles."""
    if not mode.eager and result.shape:
        sizes = list(result.shape)
        sizes[axis] = size
        result.shape = tuple(sizes)
    return result


def declared_with_dtype(result: Any, dtype: DTypeLike) -> Any:
    """`result`, declared with another dtype than its values have. Layers' checks go by `_computed_dtype`."""
    if not mode.eager:
        result._computed_dtype, result.dtype = result.dtype, dtype
    return result
