"""The attributes that make an op behave as in a later Paddle, which changed some results without changing the op."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from fluid_on_torch.core.dialect import DIALECTS, current
from fluid_on_torch.ops.schema import registry

_SWITCHES = {
    "elementwise_mod": ("floored", "floored_mod"),
    "elementwise_floordiv": ("floored", "floored_division"),
    "pool2d": ("clip_divisor", "pool_clips_divisor"),
    "pool3d": ("clip_divisor", "pool_clips_divisor"),
    "log1p": ("adds_first", "log1p_adds_first"),
    "leaky_relu": ("by_sign", "leaky_relu_by_sign"),
    "yolo_box": ("rectangular", "yolo_box_rectangular"),
}
"""By op type: an attribute, and the row of Dialect that turns it on."""


@functools.cache
def dialect_attributes(op_type: str, dialect: str) -> Mapping[str, bool]:
    """What to add to an op's attributes for it to give this dialect's results. For 1.8 that is nothing."""
    switch, behaviour = _SWITCHES.get(op_type, ("", ""))
    attributes = {switch: True} if switch and getattr(DIALECTS[dialect], behaviour) else {}
    definition = registry.find(op_type)
    if DIALECTS[dialect].zero_dim_scalars and definition and "zero_dim" in definition.attributes:
        attributes["zero_dim"] = True
    return attributes


def in_dialect(op_type: str) -> Mapping[str, Any]:
    """`dialect_attributes` for the dialect in force: what a layer passes on to `emit`."""
    return dialect_attributes(op_type, current().name)
