"""Paddle 2's global switches: the mode, the device, the seed and the default dtype."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from fluid_on_torch.core import seeding
from fluid_on_torch.core.dtypes import DTypeLike, VarType, dtype_name, var_type
from fluid_on_torch.core.places import Place, as_place
from fluid_on_torch.dygraph.base import disable_dygraph, enable_dygraph
from fluid_on_torch.framework import default_main_program, default_startup_program, mode
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.layers.layer_helper import LayerHelperBase


def enable_static() -> None:
    """Build Programs from now on."""
    disable_dygraph()


def disable_static(place: Any = None) -> None:
    """Run layers at once from now on."""
    enable_dygraph(place)


def set_device(device: str) -> Place:
    """Create eager tensors on "cpu", "gpu" or "gpu:<n>" from now on."""
    if not isinstance(device, Place) and str(device).lower().partition(":")[0] not in ("cpu", "gpu"):
        raise ValueError(f"set_device takes 'cpu', 'gpu' or 'gpu:<n>', got {device!r}")
    mode.switch(mode.eager, as_place(device))
    return mode.place


def get_device() -> str:
    """The name of the device that `set_device` chose."""
    return f"gpu:{mode.place.gpu_device_id()}" if mode.place.is_gpu_place() else "cpu"


class OtherPlace(Place):
    """Stands for XPUPlace, NPUPlace and the like, so that scripts can test for them. None can be made."""

    def __init__(self, *device: Any) -> None:
        raise NotImplementedError("only CPUPlace and CUDAPlace are supported: for another torch device, use --gpu-as")


def is_compiled_with_other_device(device_type: str | None = None) -> bool:
    """False: there are only CPUs and CUDA devices here."""
    return False


def seed(seed: int) -> seeding.Generator:
    """Seed the generator that ops with no seed of their own draw from. On a CPU, the draws are then Paddle 2's."""
    return seeding.default_generator.manual_seed(seed)


def disable_signal_handler() -> None:
    """Leave signals to Python and to other libraries. That always holds, since no handler is installed here."""


def _manual_program_seed(seed: int) -> None:
    """Seed the default Programs, and every one that is made later."""
    default_main_program().random_seed = default_startup_program().random_seed = seeding.program_seed = seed


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the floating type of new parameters, and of tensors made from Python numbers."""
    name = d if isinstance(d, str) else dtype_name(d)
    if name not in FLOATS:
        raise TypeError(f"the default dtype must be one of {', '.join(FLOATS)}, got {d!r}")
    LayerHelperBase.default_dtype = name


def get_default_dtype() -> str:
    """The name of the type that `set_default_dtype` chose, at first "float32"."""
    return LayerHelperBase.default_dtype


def dtype_or_default(dtype: DTypeLike) -> VarType:
    """`dtype`, or for None the default one."""
    return var_type(LayerHelperBase.default_dtype if dtype is None else dtype)


def finfo(dtype: DTypeLike) -> torch.finfo:
    """The limits of a floating type."""
    return torch.finfo(getattr(torch, dtype_name(dtype)))


def iinfo(dtype: DTypeLike) -> Any:
    """The limits of an integer type."""
    return np.iinfo(dtype_name(dtype))


set_grad_enabled, enable_grad, is_grad_enabled = torch.set_grad_enabled, torch.enable_grad, torch.is_grad_enabled
