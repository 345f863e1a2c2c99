"""The attributes that make an op behave as in a later Paddle, which changed some results without changing the op."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from fluid_on_torch.core.dialect import DIALECTS, current
from fluid_on_torch.ops.schema import registry

_SWITCHES = {
    "elementwise_mod": ("floored", ("2.3", "2.6")),
    "elementwise_floordiv": ("floored", ("2.6",)),
    "pool2d": ("clip_divisor", ("2.3", "2.6")),
    "pool3d": ("clip_divisor", ("2.3", "2.6")),
    "leaky_relu": ("by_sign", ("2.3", "2.6")),
    "yolo_box": ("rectangular", ("2.3", "2.6")),
}


@functools.cache
def dialect_attributes(op_type: str, dialect: str) -> Mapping[str, bool]:
    """What to add to an op's attributes for it to give this dialect's results. For 1.8 that is nothing."""
    switch, dialects = _SWITCHES.get(op_type, ("", ()))
    attributes = {switch: True} if dialect in dialects else {}
    definition = registry.find(op_type)
    if DIALECTS[dialect].zero_dim_scalars and definition and "zero_dim" in definition.attributes:
        attributes["zero_dim"] = True
    return attributes


def in_dialect(op_type: str) -> Mapping[str, Any]:
    """`dialect_attributes` for the dialect in force: what a layer passes on to `emit`."""
    return dialect_attributes(op_type, current().name)
