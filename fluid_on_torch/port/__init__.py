"""Moving models to and from plain PyTorch. Each name is imported on first use, so that `check` needs no torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fluid_on_torch.port.exporting import export
    from fluid_on_torch.port.modules import load_module, to_torch
    from fluid_on_torch.port.torch_layer import from_torch

_HOMES = {"export": "exporting", "from_torch": "torch_layer", "load_module": "modules", "to_torch": "modules"}
__all__ = ["export", "from_torch", "load_module", "to_torch"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
