"""Watching a run op by op: for the profiler, for comparing runs, and for FLAGS_check_nan_inf.

While anything watches, Programs are lowered a second time, with every op kept and none fused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fluid_on_torch.core.errors import op_failure
from fluid_on_torch.core.flags import FLAGS
from fluid_on_torch.core.values import tensors_in
from fluid_on_torch.framework import Operator


class Observer:
    """Override either method."""

    def before(self, op: Operator) -> None:
        """`op` is about to run."""

    def after(self, op: Operator, outputs: dict[str, Any]) -> None:
        """`op` gave these values, by variable name. They must not be changed."""


active: list[Observer] = []


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    active.append(observer)
    try:
        yield
    finally:
        active.remove(observer)


def any_active() -> bool:
    return bool(active or FLAGS["FLAGS_check_nan_inf"])


def before(*, op: Operator) -> None:
    for observer in active:
        observer.before(op)


def after(values: Sequence[Any], *, op: Operator, names: Sequence[str]) -> None:
    outputs = dict(zip(names, values))
    for observer in active:
        observer.after(op, outputs)
    for name, value in outputs.items() if FLAGS["FLAGS_check_nan_inf"] else ():
        if not all(torch.isfinite(tensor).all() for tensor in tensors_in(value)):
            raise op_failure(op.type, ValueError(f"the output {name} holds `nan` or `inf`"), [], op._origin)
