"""Whether layers build a Program or run at once. Read these through the module, since they change."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.places import as_place, device_of

eager = dialect.current().starts_in_dygraph
"""True in dygraph mode."""
training = True
"""False once any Layer's `eval` was called, until a `train`. In 1.8 `no_grad` clears it too, and it stops recording."""
place = as_place(None)
device = device_of(place)
"""Where eager ops create their tensors."""


def in_dygraph_mode() -> bool:
    """Whether layers run at once."""
    return eager


def switch(run_at_once: bool, new_place: Any = None) -> None:
    """Enter dygraph or static mode, and move eager tensors' default place if one is given."""
    global eager, place, device
    if new_place is not None:
        place, device = as_place(new_place), device_of(new_place)
    eager = run_at_once


@contextlib.contextmanager
def guard(run_at_once: bool, new_place: Any = None) -> Iterator[None]:
    """`switch`, for the length of a block."""
    left = eager, place
    switch(run_at_once, new_place)
    try:
        yield
    finally:
        switch(*left)
