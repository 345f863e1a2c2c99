"""Checks and conversions that the detection layers share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fluid_on_torch.framework.checks import check_type, check_variable_and_dtype

SEQUENCE = (list, tuple)


def check_tensors(layer: str, dtypes: Collection[str], **tensors: Any) -> None:
    for name, tensor in tensors.items():
        check_variable_and_dtype(tensor, name, dtypes, layer)


def check_types(layer: str, kind: Any, **values: Any) -> None:
    for name, value in values.items():
        check_type(value, name, kind, layer)


def as_floats(values: Any) -> list[float]:
    """One number or several, as a list."""
    return [float(value) for value in (values if isinstance(values, SEQUENCE) else [values])]


def width_and_height(layer: str, name: str, pair: Any) -> list[float]:
    if not isinstance(pair, SEQUENCE) or len(pair) != 2:
        raise ValueError(f"{layer}: {name} must be a list or tuple of a width and a height, got {pair!r}")
    return as_floats(pair)
