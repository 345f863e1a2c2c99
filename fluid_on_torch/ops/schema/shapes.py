"""Shape rules: what an op's outputs will be, known before it runs.

A rule is a function whose parameters name the slots and attributes that it needs. Slots arrive as `Meta` (a list of
them, or None, as the kernel takes them), and -1 is an unknown size. It returns a shape or a `Meta` for the first
output, or a dict of them by output slot. It raises ValueError for operands that can't fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from fluid_on_torch.core.dtypes import VarType

Rule = Callable[..., Any]
Shape = tuple[int, ...]


class Meta(NamedTuple):
    """A variable as it is declared.

    In a rule's result, `dtype=None` means the op's `dtype` attribute, or else its first input's type; `kind=None`
    leaves the variable's kind alone; and `lod_level` counts only for outputs that the kernel returns as Ragged.
    """

    shape: Shape
    dtype: torch.dtype | None = None
    lod_level: int = 0
    kind: VarType | None = None


def like(slot: str, *outputs: str, dtype: torch.dtype | None = None) -> Rule:
    """The rule that `outputs` (by default the first) are declared as the input `slot` is, or with another dtype."""

    def rule(**inputs: Any) -> Any:
        meta = inputs[slot][0] if isinstance(inputs[slot], list) else inputs[slot]
        meta = meta._replace(dtype=dtype or meta.dtype)
        return dict.fromkeys(outputs, meta) if outputs else meta

    rule.needs = (slot,)  # type: ignore[attr-defined]
    return rule


def unchanged() -> dict[str, Meta]:
    """The rule that leaves the outputs as their layer declared them."""
    return {}


def product(sizes: Iterable[int]) -> int:
    """The product of sizes, or -1 if any is unknown."""
    sizes = tuple(sizes)
    return -1 if any(size < 0 for size in sizes) else math.prod(sizes)


def agree(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes can be the same one."""
    return len(first) == len(second) and all(a == b or a < 0 or b < 0 for a, b in zip(first, second))


def broadcast(first: Sequence[int], second: Sequence[int]) -> Shape:
    """NumPy's broadcasting, for shapes that may have unknown sizes."""
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + tuple(first), (1,) * (rank - len(second)) + tuple(second)))
    if any(a != b and min(a, b) > 1 for a, b in pairs):
        raise ValueError(f"the shapes {list(first)} and {list(second)} do not broadcast")
    return tuple(b if a == 1 else a if b == 1 else max(a, b) for a, b in pairs)


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise ValueError(f"the axis must lie in [{-rank}, {rank}) for a tensor of rank {rank}, got {axis}")
    return axis % max(rank, 1)
