"""Entering dygraph mode, and making tensors there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from fluid_on_torch.framework import Program, Value, VarBase, mode, program_guard, unique_name

no_grad = torch.no_grad
enabled = mode.in_dygraph_mode


@contextlib.contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run layers at once inside the block, with fresh Programs and names."""
    with program_guard(Program(), Program()), unique_name.guard(), mode.guard(True, place):
        yield


def enable_dygraph(place: Any = None) -> None:
    """Run layers at once from now on."""
    mode.switch(True, place)


def disable_dygraph() -> None:
    """Build Programs from now on."""
    mode.switch(False)


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Any:
    """An eager tensor with the values of an array."""
    return value if isinstance(value, Value) else VarBase(value=np.asarray(value), name=name)
