"""Indexing of eager tensors by torch's own, without the ops that a Program needs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.framework.tensor.indexing import Plan, number_of, parse, span_of
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.tensor.slice import fitted, mirrored


def _basic(data: torch.Tensor, plan: Plan) -> torch.Tensor:
    index: list[Any] = [slice(None)] * data.ndim
    for axis, given in plan.windows.items():
        window = slice(*map(number_of, (given.start, given.stop, given.step)))
        if (window.step or 1) < 0:
            data, window = data.flip(axis), mirrored(window, data.shape[axis])
        index[axis] = window.start if axis in plan.dropped else window
    data = data[tuple(index)]
    for position in plan.new_axes:
        data = data.unsqueeze(position)
    return data


def _arrays(plan: Plan, device: torch.device) -> tuple[Any, ...]:
    index: list[Any] = []
    reached = 0
    for position, item in plan.arrays.items():
        index += [slice(None)] * (position - reached)
        index.append(to_device(item._data if isinstance(item, Value) else torch.as_tensor(item.copy()), device))
        reached = position + span_of(item)
    return tuple(index)


def _is_plain(item: Any) -> bool:
    if type(item) is slice:
        return item.step is None and not isinstance(item.start, Value) and not isinstance(item.stop, Value)
    return type(item) is int


def _runs_backwards(plan: Plan) -> bool:
    return any((number_of(window.step) or 1) < 0 for window in plan.windows.values())


def read(data: Tensor, index: Any) -> tuple[Tensor, bool]:
    """`data[index]`, and whether it is a copy only because a torch view can't have a negative step."""
    if all(map(_is_plain, index)) if type(index) is tuple else _is_plain(index):
        return data[index], False
    plan = parse(tuple(data.shape), index)
    if plan.arrays:
        return _basic(data, plan)[_arrays(plan, data.device)], False
    return _basic(data, plan), _runs_backwards(plan)


def only_slices(index: Any) -> bool:
    """Whether the index is made of `...` and of slices without a step."""
    items = index if type(index) is tuple else (index,)
    return all(item is ... or (type(item) is slice and item.step is None) for item in items)


def write(data: Tensor, index: Any, source: Tensor) -> None:
    """`data[index] = source`, in place."""
    plan = parse(tuple(data.shape), index)
    if _runs_backwards(plan):  # Flipping copies, so these elements are written by their flat positions instead.
        everywhere = torch.arange(data.numel(), device=data.device).reshape(data.shape)
        positions = _basic(everywhere, plan)[_arrays(plan, data.device)]
        data[torch.unravel_index(positions, data.shape)] = fitted(source, positions.shape)
    else:
        _basic(data, plan)[_arrays(plan, data.device) or ...] = source
