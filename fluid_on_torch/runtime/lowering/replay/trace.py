"""A trace: ATen calls on tensors of fixed shapes, and the values that the host read along the way."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fluid_on_torch.core.values import TensorArray


class GuardError(Exception):
    """The host would now read another value than when the trace was recorded, so it might take another path."""


class Layout(NamedTuple):
    """Which memory a tensor lies in, and how. Tensors with one layout have the same values at all times."""

    memory: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1]):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return len(self.shape) == len(self.strides)


@dataclass(eq=False, slots=True)
class Slot:
    """One tensor of a trace."""

    layout: Layout
    constant: Tensor | None = None
    """Its value, if that doesn't depend on the inputs."""


@dataclass(eq=False, slots=True)
class Call:
    """`result = op(*args, **kwargs)`, with a Slot for each tensor."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    written: tuple[Slot, ...] = ()
    is_guard: bool = False
    """The result is a Python value, and the rest of the trace holds only while it stays the same."""
    is_random: bool = False

    def reads(self) -> list[Slot]:
        return [*leaves(self.args, Slot), *leaves(tuple(self.kwargs.values()), Slot)]

    def gives(self) -> list[Slot]:
        return [slot for slot in leaves(self.result, Slot) if slot not in self.written]


@dataclass(eq=False)
class Trace:
    """`inputs` has None where a value is no tensor. `outputs` are a region's values, with Slots for their tensors."""

    inputs: list[Slot | None]
    calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)

    @property
    def is_random(self) -> bool:
        return any(call.is_random for call in self.calls)

    def written_memory(self) -> set[int]:
        return {slot.layout.memory for call in self.calls for slot in call.written}

    def allocations(self) -> dict[int, Slot]:
        """By memory, the result for which a call allocates it on every run."""
        found: dict[int, Slot] = {}
        for call in self.calls:
            viewed = {slot.layout.memory for slot in call.reads()}
            found |= {x.layout.memory: x for x in call.gives() if x.constant is None and x.layout.memory not in viewed}
        return found

    def fresh_outputs(self) -> set[int]:
        """The positions of the outputs that are as good as copies: contiguous, and alone in memory of their own."""
        allocations, sharing = self.allocations(), Counter(slot.layout.memory for slot in leaves(self.outputs, Slot))
        return {
            position
            for position, slot in enumerate(self.outputs)
            if isinstance(slot, Slot) and slot.layout.is_contiguous and sharing[slot.layout.memory] == 1
            if (whole := allocations.get(slot.layout.memory)) and whole.layout.size == slot.layout.size
        }


def leaves(value: Any, kind: type) -> Iterator[Any]:
    """The items of this kind in nested lists and tuples."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from leaves(item, kind)


def substituted(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Nested lists and tuples, with `replace` applied to the items of this kind."""
    if isinstance(value, kind):
        return replace(value)
    if not isinstance(value, (list, tuple)):
        return value
    items = [substituted(item, kind, replace) for item in value]
    if hasattr(value, "_fields"):
        return type(value)(*items)
    return TensorArray(items) if isinstance(value, TensorArray) else items if isinstance(value, list) else tuple(items)
