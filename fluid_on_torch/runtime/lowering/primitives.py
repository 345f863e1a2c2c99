"""The calls that lowering adds around the kernels: to and from the Scope, and in and out of autograd."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import seeding
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import LoD, TensorArray, map_tensors
from fluid_on_torch.core.values import joined_lod as joined_lod
from fluid_on_torch.runtime.lowering.replay import recorder


def load(*, name: str, missing: str | None, device: torch.device | None = None, scope: Scope) -> Any:
    """A variable's value. If it has none, raise `missing`, or else give None. With `device`, move it there."""
    variable = scope._variables.get(name) or scope.find_var(name)
    holder = None if variable is None else variable.holder
    value = holder.data if isinstance(holder, LoDTensor) else scope.value(name)
    if value is None and missing:
        fail(message=missing)
    if device is not None and isinstance(value, Tensor) and value.device != device:
        value = holder.data = to_device(value, device)  # type: ignore[union-attr]
    return value


def load_lod(*, name: str, scope: Scope) -> LoD:
    return getattr(getattr(scope.find_var(name), "holder", None), "offsets", ())


def store(value: Any, *, name: str, scope: Scope) -> None:
    scope.store(name, *value)


def write_into(memory: Tensor, value: Tensor) -> Tensor:
    memory.data.copy_(value.reshape(memory.shape))
    return memory


def fail(*, message: str) -> None:
    error = InvalidArgumentError(message)
    error.failed_op = None  # type: ignore[attr-defined]
    raise error


def give(values: list[Any]) -> list[Any]:
    """The last step of a graph: what the module returns."""
    return values


def constant(*, value: Any) -> Any:
    return value


def array_or_empty(value: Any) -> Any:
    return TensorArray() if value is None else value


def lod_if_rows_kept(lod: LoD, value: Any) -> LoD:
    return lod if lod and isinstance(value, Tensor) and value.shape[:1] == (lod[-1][-1],) else ()


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def own(value: Any) -> Any:
    """A copy that shares no memory. Kernels may return their inputs, so whatever leaves a graph is copied."""
    return _copy(value) if isinstance(value, Tensor) else map_tensors(_copy, value)


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.is_floating_point() or tensor.is_complex())


def track(value: Any) -> Any:
    """The value as a new leaf of autograd."""
    return _leaf(value) if isinstance(value, Tensor) else map_tensors(_leaf, value)


def untrack(value: Any) -> Any:
    """The value cut off from autograd."""
    if isinstance(value, Tensor):
        return value.detach() if value.requires_grad else value
    return map_tensors(untrack, value)


def clip_gradient(value: Any, *, bounds: tuple[float, float]) -> Any:
    """The same value, whose gradient is held within `bounds` on its way back."""
    if isinstance(value, Tensor) and value.requires_grad:
        value = value.view_as(value)
        value.register_hook(lambda gradient: None if gradient is None else gradient.clamp(*bounds))
    return value


def random_state(*after: Any, device: torch.device) -> Any:
    """The state of the generator. It takes a random op's inputs only so that it stays beside that op."""
    recorder.refuse("a draw is repeated from the generator's state")
    return (
        seeding.default_generator.get_state()
        if device.type == "cpu"
        else torch.get_device_module(device).get_rng_state(device)
    )


def set_random_state(state: Any, device: torch.device) -> None:
    if device.type == "cpu":
        seeding.default_generator.set_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)
