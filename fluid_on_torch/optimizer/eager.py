"""An optimizer in dygraph mode: grouped updates, and state that is saved and loaded by name."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.errors import op_failure
from fluid_on_torch.core.values import describe
from fluid_on_torch.framework import Value, VarBase
from fluid_on_torch.ops.schema import attributes, registry
from fluid_on_torch.ops.schema.placement import placed_update


@functools.lru_cache(maxsize=256)
def _keywords(op_type: str, attrs: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    """The attributes, rounded as a Program would store them."""
    definition = registry.lookup(op_type)
    return definition.keywords({key: attributes.coerce(value, definition.attributes[key].type) for key, value in attrs})


def update_now(op_type: str, params: list[Any], slots: dict[str, list[Any]], settings: dict[str, Any]) -> None:
    """Run one update op on a group of parameters. `settings` are attributes, and inputs that the group shares."""
    attrs = []
    for key, value in settings.items():
        if isinstance(value, Value):
            slots[key] = [value._data] * len(params)  # type: ignore[attr-defined]
        elif value is not None:
            attrs.append((key, value))
    for param in params:
        param._reserve()
    update = placed_update(registry.lookup(op_type))
    try:
        # Through `.data`, a graph that was built before the step can still be differentiated after it, as in Paddle.
        update(Param=[param._data.data for param in params], **slots, **_keywords(op_type, tuple(attrs)))
    except Exception as error:
        raise op_failure(op_type, error, [], ()) from error


def stored_value(state_dict: dict[str, Any], name: str, like: Tensor) -> Tensor:
    """A copy of the entry `name`, which must have the shape and dtype of `like`."""
    if name not in state_dict:
        raise AssertionError(
            f"the optimizer's state has no {name}. Its entries are named after the parameters, "
            "so build the model as it was built when the state was saved"
        )
    entry = state_dict[name]
    if not isinstance(entry, (VarBase, np.ndarray)):
        raise RuntimeError(f"{name} in the optimizer's state must be a tensor or an array, got {type(entry).__name__}")
    value = entry._data.detach() if isinstance(entry, VarBase) else from_numpy(np.array(entry))
    if value.dtype != like.dtype or (value.shape != like.shape and not value.numel() == like.numel() == 1):
        raise AssertionError(f"{name} in the optimizer's state is {describe(value)}, but must be {describe(like)}")
    return value.reshape(like.shape).to(like.device, copy=True, memory_format=torch.contiguous_format)
