"""`paddle.device` and `paddle.device.cuda`: streams, memory and facts about the GPUs.

Where a CPU stands in for the GPU, its work is always finished and it holds no device memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fluid_on_torch.core import seeding
from fluid_on_torch.core.places import CUDAPlace, as_place, device_of, get_cuda_device_count, own_gpu
from fluid_on_torch.framework import mode
from fluid_on_torch.framework.tensor.v2_operands import named


def _cuda(device: Any = None) -> torch.device | None:
    """The CUDA device for a place, an index or a name, by default the current GPU. None if it is no such device."""
    if device is None or device == -1:
        device = mode.place if mode.place.is_gpu_place() else own_gpu() if get_cuda_device_count() else "cpu"
    found = device_of(CUDAPlace(device) if isinstance(device, int) else as_place(device))
    return found if found.type == "cuda" else None


def get_all_device_type() -> list[str]:
    """The kinds of device that there are."""
    return ["cpu"] + ["gpu"] * bool(get_cuda_device_count())


def get_available_device() -> list[str]:
    """The names that `set_device` takes."""
    return ["cpu", *(f"gpu:{index}" for index in range(get_cuda_device_count()))]


def get_all_custom_device_type() -> list[str]:
    """Empty: there are only CPUs and CUDA devices here."""
    return []


get_available_custom_device = get_all_custom_device_type


def get_cudnn_version() -> int | None:
    """cuDNN's version as one number, or None without it."""
    return torch.backends.cudnn.version() if torch.cuda.is_available() else None


def synchronize(device: Any = None) -> None:
    """Wait until the device has done all its work."""
    if found := _cuda(device):
        torch.cuda.synchronize(found)


def empty_cache() -> None:
    """Hand unused device memory back to the driver."""
    torch.cuda.empty_cache()


def _memory(name: str, doc: str) -> Callable[..., int]:
    def function(device: Any = None) -> int:
        return getattr(torch.cuda, name)(found) if (found := _cuda(device)) else 0

    return named(function, name, doc)


memory_allocated = _memory("memory_allocated", "The bytes of the device's memory that tensors hold.")
max_memory_allocated = _memory("max_memory_allocated", "The most that `memory_allocated` has been.")
memory_reserved = _memory("memory_reserved", "The bytes of the device's memory that the allocator holds.")
max_memory_reserved = _memory("max_memory_reserved", "The most that `memory_reserved` has been.")


def get_device_properties(device: Any = None) -> Any:
    """A GPU's `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    if (found := _cuda(device)) is None:
        raise ValueError("there is no CUDA device to describe")
    return torch.cuda.get_device_properties(found)


def get_device_name(device: Any = None) -> str:
    """A GPU's model."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """A GPU's compute capability."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


class Event:
    """A mark in a stream, which is reached once the work before it is done."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._event = torch.cuda.Event(enable_timing, blocking, interprocess) if _cuda() else None

    def record(self, stream: Stream | None = None) -> None:
        """Put the mark at the end of a stream, by default the current one."""
        if self._event is not None:
            self._event.record(stream._stream if stream else None)

    def query(self) -> bool:
        """Whether it has been reached."""
        return self._event is None or self._event.query()

    def synchronize(self) -> None:
        """Wait until it is reached."""
        if self._event is not None:
            self._event.synchronize()


class Stream:
    """A queue of work on a device. `priority` is 1 for high, or 2."""

    def __init__(self, device: Any = None, priority: int = 2) -> None:
        if priority not in (1, 2):
            raise ValueError(f"Stream: priority must be 1 or 2, got {priority}")
        self._stream = torch.cuda.Stream(found, priority - 2) if (found := _cuda(device)) else None

    def record_event(self, event: Event | None = None) -> Event:
        """Put a mark, by default a new one, at the end of the queue."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold later work back until a mark is reached."""
        if self._stream is not None and event._event is not None:
            self._stream.wait_event(event._event)

    def wait_stream(self, stream: Stream) -> None:
        """Hold later work back until what another stream has now is done."""
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        """Whether all its work is done."""
        return self.record_event().query()

    def synchronize(self) -> None:
        """Wait until all its work is done."""
        self.record_event().synchronize()


def current_stream(device: Any = None) -> Stream:
    """The stream that ops on a device now go to."""
    stream = object.__new__(Stream)
    stream._stream = torch.cuda.current_stream(found) if (found := _cuda(device)) else None
    return stream


def set_stream(stream: Stream) -> Stream:
    """Send ops to a stream from now on, and return the one before."""
    before = current_stream()
    if stream._stream is not None:
        torch.cuda.set_stream(stream._stream)
    return before


@contextlib.contextmanager
def stream_guard(stream: Stream | None) -> Iterator[None]:
    """Send the block's ops to a stream."""
    with torch.cuda.stream(stream._stream) if stream and stream._stream else contextlib.nullcontext():
        yield


def get_cuda_rng_state() -> list[Any]:
    """The state of each GPU's generator."""
    return torch.cuda.get_rng_state_all() if torch.cuda.is_available() else []


def set_cuda_rng_state(state_list: list[Any]) -> None:
    """Go back to what `get_cuda_rng_state` gave."""
    if len(state_list) != len(get_cuda_rng_state()):
        raise ValueError(f"a state for each of {len(get_cuda_rng_state())} GPUs is needed, got {len(state_list)}")
    torch.cuda.set_rng_state_all(state_list)


def get_rng_state(device: Any = None) -> list[Any]:
    """The states of the generators on a kind of device, by default the current one."""
    return get_cuda_rng_state() if _cuda(device or mode.place) else [seeding.default_generator.get_state()]


def set_rng_state(state_list: list[Any], device: Any = None) -> None:
    """Go back to what `get_rng_state` gave."""
    if _cuda(device or mode.place):
        set_cuda_rng_state(state_list)
    else:
        seeding.default_generator.set_state(*state_list)
