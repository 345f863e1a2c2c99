"""Torch's switches that change how a device rounds, set as the dialect and Paddle's flags ask."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

import torch

from fluid_on_torch.core import dialect, torch_private

TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"
"""NVIDIA's own switch: at 0 its libraries keep all 24 bits, for Paddle and for torch alike."""


def configure() -> None:
    """Choose TF32 or float32 for products and convolutions. A later choice by the script stands."""
    _allow_tf32(dialect.current().allows_tf32 and os.environ.get(TF32_VARIABLE) != "0")


@functools.lru_cache(maxsize=1)
def _allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def autocasting(device: torch.device, dtype: torch.dtype | None) -> contextlib.AbstractContextManager[Any]:
    """`torch.autocast` to a 16-bit type, or with None off. It does nothing on a device that has no rules for it."""
    if not torch_private.has_autocast_rules(device):
        return contextlib.nullcontext()
    # Weights may be updated inside a region, and a cached copy would then be stale.
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)


def choose_cudnn_algorithms(deterministic: bool, exhaustive_search: bool) -> None:
    """A search by timing may pick another algorithm on each run, so determinism rules it out."""
    torch.backends.cudnn.deterministic = deterministic
    torch.backends.cudnn.benchmark = exhaustive_search and not deterministic
