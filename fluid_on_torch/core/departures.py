"""The register of the places where Paddle is wrong, and of what we do at each.

We follow Paddle where its result is deterministic and losses depend on it, and correct it where the result is garbage.
Code calls `meet` at the point where a run really reaches a row's condition. `docs/list_ops.py` writes the manual's
tables from the rows.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from fluid_on_torch.core.errors import Origin, user_origin

TRUE_RESULTS_VARIABLE = "FLUID_ON_TORCH_TRUE_RESULTS"
ORIGINS = "__op_origins__"
"""The global under which generated code holds, by line number, where the script built each op."""


class PaddleDifferenceWarning(UserWarning):
    """The run has met a place where Paddle is wrong: our result either follows that fault, or differs from Paddle's."""


class Departure(NamedTuple):
    """One row. Each text is a phrase that starts with a capital and has no full stop."""

    is_followed: bool
    condition: str
    paddle: str
    """What Paddle does there."""
    true: str
    """The right result: ours if the row is corrected, and else what the switch gives."""
    why: str


def followed(condition: str, paddle: str, true: str, why: str = "Trained models depend on it") -> Departure:
    return Departure(True, condition, paddle, true, why)


def corrected(condition: str, paddle: str, true: str, why: str = "Paddle's result is garbage") -> Departure:
    return Departure(False, condition, paddle, true, why)


REGISTER: dict[str, Departure] = {
    # Gradients of ops
    "lstm_cell_gradient": followed(
        "`dynamic_lstm` or `dynamic_lstmp` trains in float32 on a CPU, with a multiple of 8 cells",
        "No gradient enters the cell, so only the output gate learns",
        "The derivative, as on Paddle's GPU. `FLUID_ON_TORCH_TRUE_LSTM_GRADIENT=1` switches this row alone",
    ),
    # Results of ops
    # Programs
    # Optimizers
    # Dygraph
    # Paddle 2
    # Mixed precision and distributed training
}

met: dict[str, Origin] = {}
"""The rows that this process has met, each with where it first did."""
listeners: list[Callable[[str, Origin], None]] = []
"""Each is told of a row when it is first met."""


def follows(name: str) -> bool:
    """Whether to give Paddle's result for this row."""
    return REGISTER[name].is_followed and os.environ.get(TRUE_RESULTS_VARIABLE, "0") in ("", "0")


def describe(name: str) -> str:
    """The row as a message."""
    row = REGISTER[name]
    if follows(name):
        return f"{row.condition}. As in Paddle: {row.paddle}. With {TRUE_RESULTS_VARIABLE}=1: {row.true}. [{name}]"
    return f"{row.condition}. In Paddle: {row.paddle}. Here: {row.true}. [{name}]"


def _origin() -> Origin:
    """Where the script built the op that is running, or else where it is now."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if found := frame.f_globals.get(ORIGINS, {}).get(frame.f_lineno):
            return found
        frame = frame.f_back
    return user_origin()


def meet(name: str, detail: str = "", origin: Origin = ()) -> bool:
    """Warn, once in a process, that the run has met a row. Returns whether to give Paddle's result.

    Args:
        detail: What in this run meets it, such as a variable's name.
        origin: The script's line, if it is neither the running op's nor the current one.
    """
    if name not in met:
        met[name] = origin = origin or _origin()
        for listener in listeners:
            listener(name, origin)
        file, line, _ = origin[0] if origin else ("<script>", 0, "")
        message = f"{detail}: {describe(name)}" if detail else describe(name)
        warnings.warn_explicit(message, PaddleDifferenceWarning, file, line)
    return follows(name)
