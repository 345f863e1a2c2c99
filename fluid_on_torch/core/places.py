"""Places, and the torch devices that they stand for."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from fluid_on_torch.core import flags
from fluid_on_torch.core.comm import env

GPU_AS_VARIABLE = "FLUID_ON_TORCH_GPU_AS"
CPU = torch.device("cpu")

# Readers fork. Torch's thread pool does not survive that, and a child that tried to use it would hang.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Place:
    """Where tensors live. A bare Place is a box that `set_place` fills."""

    _kind = "cpu"
    _index = 0

    def set_place(self, place: Place) -> None:
        self._kind, self._index = place._kind, place._index

    def is_cpu_place(self) -> bool:
        return self._kind == "cpu"

    def is_gpu_place(self) -> bool:
        return self._kind == "gpu"

    def is_cuda_pinned_place(self) -> bool:
        return self._kind == "pinned"

    def gpu_device_id(self) -> int:
        return self._index

    get_device_id = gpu_device_id

    def _type(self) -> int:
        return ("gpu", "cpu", "pinned").index(self._kind)

    def _equals(self, other: object) -> bool:
        return isinstance(other, Place) and (self._kind, self._index) == (other._kind, other._index)

    __eq__ = _equals

    def __hash__(self) -> int:
        return hash((self._kind, self._index))

    def __repr__(self) -> str:
        return {"cpu": "CPUPlace", "gpu": f"CUDAPlace({self._index})", "pinned": "CUDAPinnedPlace"}[self._kind]


class CPUPlace(Place):
    """Host memory."""


class CUDAPlace(Place):
    """A GPU. Without one it is the CPU, or the device that `--gpu-as` names."""

    _kind = "gpu"

    def __init__(self, device_id: int) -> None:
        if int(device_id) < 0:
            raise ValueError(f"CUDAPlace needs a device number of 0 or more, got {device_id}")
        self._index = int(device_id)


class CUDAPinnedPlace(Place):
    """Host memory on its way to a GPU."""

    _kind = "pinned"


def is_compiled_with_cuda() -> bool:
    """Whether CUDAPlace has a device of its own, or one given by `--gpu-as`."""
    return bool(os.environ.get(GPU_AS_VARIABLE)) or torch.cuda.is_available()


def has_accelerator() -> bool:
    """Whether any place stands for something other than the CPU."""
    return is_compiled_with_cuda() and not os.environ.get(GPU_AS_VARIABLE, "").startswith("cpu")


def _stand_in() -> torch.device | None:
    name = os.environ.get(GPU_AS_VARIABLE)
    return torch.device(name) if name else None


def get_cuda_device_count() -> int:
    """How many CUDAPlaces there are."""
    if (stand_in := _stand_in()) is None:
        return torch.cuda.device_count()
    module = getattr(torch, stand_in.type, None)
    return module.device_count() if stand_in.index is None and module is not None else 1


def selected_gpus() -> list[int]:
    """The GPUs that a launcher has given this process, by FLAGS_selected_gpus or LOCAL_RANK. It may be none."""
    text = os.environ.get("FLAGS_selected_gpus") or flags.FLAGS["FLAGS_selected_gpus"]  # noqa: SIM112
    items = env.listed(str(text) or os.environ.get("LOCAL_RANK"))
    if not all(item.isdigit() for item in items):
        raise ValueError(f"FLAGS_selected_gpus and LOCAL_RANK must hold GPU numbers, such as 0,1; got {items}")
    if len(items) == 1 and torch.cuda.device_count() == 1:  # Schedulers such as Slurm show each rank only its own.
        return [0]
    return list(map(int, items))


def own_gpu() -> int:
    """The number of this process's GPU, where a script names none."""
    return next(iter(selected_gpus()), 0)


@functools.cache
def _warn_of_fallback() -> None:
    warnings.warn("no GPU is available, so CUDAPlace runs on the CPU; pass --gpu-as cpu to ask for that", stacklevel=4)


def as_place(place: Any) -> Place:
    """A Place from a Place, a name such as "gpu:0", or None for the best one available."""
    if isinstance(place, Place):
        return place
    if place is None:
        return CUDAPlace(own_gpu()) if is_compiled_with_cuda() else CPUPlace()
    kind, _, index = str(place).lower().partition(":")
    if kind in ("gpu", "cuda"):
        return CUDAPlace(int(index) if index else own_gpu())
    if kind in ("cpu", "gpu_pinned"):
        return CPUPlace() if kind == "cpu" else CUDAPinnedPlace()
    raise TypeError(f"expected a CPUPlace, a CUDAPlace or a name such as 'gpu:0', got {place!r}")


def device_of(place: Any) -> torch.device:
    """The torch device that a place stands for."""
    place = as_place(place)
    if not place.is_gpu_place():
        return CPU
    stand_in, count = _stand_in(), get_cuda_device_count()
    if stand_in is not None and count <= 1:
        return _as_tensors_name_it(stand_in)
    if stand_in is None and not torch.cuda.is_available():
        _warn_of_fallback()
        return CPU
    if place._index >= count:
        raise ValueError(f"{place} does not exist: this machine has {count} GPU(s)")
    return torch.device("cuda" if stand_in is None else stand_in.type, place._index)


@functools.cache
def _as_tensors_name_it(device: torch.device) -> torch.device:
    """A tensor that is made on "mps" says "mps:0", and the two don't compare equal."""
    return torch.empty(0, device=device).device


def make_current(device: torch.device) -> None:
    """Make `device` the one that NCCL and a bare "cuda" use. Otherwise every rank would also take memory on GPU 0."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def place_of(device: torch.device) -> Place:
    """The place that holds tensors of a device."""
    return CPUPlace() if device.type == "cpu" else CUDAPlace(device.index or 0)


def cpu_count() -> int:
    """How many CPU places data-parallel programs use: the CPU_NUM variable, or 1."""
    return int(os.environ.get("CPU_NUM") or 1)


def cpu_places(device_count: int | None = None) -> list[Place]:
    """`device_count` CPU places, CPU_NUM of them by default."""
    return [CPUPlace()] * (cpu_count() if device_count is None else device_count)


def cuda_places(device_ids: int | Sequence[int] | None = None) -> list[Place]:
    """The GPUs given, else those that a launcher selected, else all."""
    if device_ids is None:
        device_ids = selected_gpus() or range(get_cuda_device_count() or 1)
    return [CUDAPlace(index) for index in ([device_ids] if isinstance(device_ids, int) else device_ids)]


def cuda_pinned_places(device_count: int | None = None) -> list[Place]:
    """`device_count` pinned places, one per GPU by default."""
    return [CUDAPinnedPlace()] * (len(cuda_places()) if device_count is None else device_count)
