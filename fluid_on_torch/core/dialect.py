"""Which release of Paddle a program expects: `1.8`, `2.3` or `2.6`.

The dialects differ in numbers as well as in defaults, so one is chosen before the first op and then stays.
"""

from __future__ import annotations

import os
from typing import NamedTuple

ENVIRONMENT_VARIABLE = "FLUID_ON_TORCH_API"


class Dialect(NamedTuple):
    """What differs between the releases."""

    name: str
    version: str
    starts_in_dygraph: bool
    zero_dim_scalars: bool
    accumulates_gradients: bool


DIALECTS = {
    "1.8": Dialect("1.8", "1.8.5", starts_in_dygraph=False, zero_dim_scalars=False, accumulates_gradients=False),
    "2.3": Dialect("2.3", "2.3.2", starts_in_dygraph=True, zero_dim_scalars=False, accumulates_gradients=True),
    "2.6": Dialect("2.6", "2.6.2", starts_in_dygraph=True, zero_dim_scalars=True, accumulates_gradients=True),
}

_chosen: Dialect | None = None


def choose(name: str) -> Dialect:
    """Fix the dialect. Asking for another one afterwards is an error."""
    global _chosen
    if name not in DIALECTS:
        raise ValueError(f"unknown API version {name!r}: choose one of {', '.join(DIALECTS)}")
    if _chosen is not None and _chosen.name != name:
        raise RuntimeError(
            f"this process already runs the {_chosen.name} API and can't change to {name}: "
            f"choose it before the first use of paddle, or set {ENVIRONMENT_VARIABLE}={name}"
        )
    _chosen = DIALECTS[name]
    return _chosen


def current() -> Dialect:
    """The dialect in force. The first call fixes it, from the environment or else as 1.8."""
    return _chosen or choose(os.environ.get(ENVIRONMENT_VARIABLE) or "1.8")


def is_1x() -> bool:
    """Whether the dialect is 1.8."""
    return current().name == "1.8"
