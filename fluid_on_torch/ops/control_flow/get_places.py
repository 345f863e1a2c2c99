"""The op that lists devices, which programs from before ParallelExecutor contain."""

from __future__ import annotations

import os
from typing import Any

import torch

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.places import CPUPlace, CUDAPlace, get_cuda_device_count
from fluid_on_torch.ops.schema import Meta, op


@op("get_places", shape=lambda: Meta((), torch.float32, kind=VarType.PLACE_LIST), grad=False)
def get_places(*, device_count: int = 0, device_type: str = "AUTO", device: torch.device) -> Any:
    """A list of `device_count` places, or of all, of the type "CPU" or "CUDA", or for "AUTO" the executor's."""
    if device_type == "CUDA" or (device_type == "AUTO" and device.type != "cpu"):
        return [CUDAPlace(index) for index in range(device_count or get_cuda_device_count())]
    return [CPUPlace() for _ in range(device_count or os.cpu_count() or 1)]
