"""What is known of a script after its first training steps."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.errors import Origin, UnsupportedError
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Operator, Program
from fluid_on_torch.layers.initializers import Initializer
from fluid_on_torch.port.exporting.outline import Outline
from fluid_on_torch.port.project.recipe import Rule
from fluid_on_torch.port.project.schedules import Schedule

Finish = Callable[[Callable[[], "Capture"]], None]
"""Writes the project from what its argument gives, and ends the process."""
CHANGED_BETWEEN_STEPS = (
    "After step {step}, something other than this optimizer changed {name}: another optimizer, as in a GAN, or the "
    "script itself. That is not ported, and the test ends there."
)


@dataclass
class Step:
    """One training step of the script."""

    inputs: dict[str, Ragged]
    loss: float
    masks: list[tuple[int, Tensor]]
    """What each dropout kept, in order, with the op's identity."""
    rate: float = 0.0
    changes: dict[str, float] = field(default_factory=dict)
    """How far each weight has moved since the start, as a norm."""


@dataclass
class Capture:
    """`program` holds the forward ops, and `start` every stored value before the first step."""

    program: Program
    loss: str
    outputs: list[str]
    """What else the script takes from the model."""
    start: dict[str, Tensor]
    steps: list[Step]
    outline: Outline
    rules: dict[str, Rule]
    schedule: Schedule
    reader: str
    left: list[str]
    """What the script does besides, as sentences."""
    in_model: set[int] = field(default_factory=set)
    """The ops that stay in the model even if they belong to the loss."""
    describe: Callable[[set[int]], dict[str, list[str]]] = lambda ops: {}
    """Completes the Outline for a model of these ops, and gives the weights' other names in checkpoints."""

    def __post_init__(self) -> None:
        if not any(rule.takes_rate for rule in self.rules.values()):
            self.schedule = Schedule(1.0)
            for step in self.steps:
                step.rate = 1.0


def refusal(reason: str) -> Callable[[], Capture]:
    """What to `finish` with when the script can't be ported."""

    def refuse() -> Capture:
        raise UnsupportedError(reason)

    return refuse


def is_replayed(op: Operator) -> bool:
    """Whether the op is a dropout that the port has PyTorch draw, and whose mask the test therefore needs."""
    is_plain = op.type == "dropout" and not (op._attrs.get("is_test") or op._attrs.get("axis"))
    return is_plain and 0 < op.attr("dropout_prob") < 1


def distances(start: Mapping[str, Tensor], now: Mapping[str, Tensor]) -> dict[str, float]:
    """The norm of each float tensor's change."""
    floats = [name for name, tensor in now.items() if tensor.is_floating_point()]
    return {name: float(torch.dist(start[name].double(), now[name].double())) for name in floats}


def wrap(patches: contextlib.ExitStack, owner: Any, name: str, handler: Callable[..., Any]) -> None:
    """Send the calls of a function to `handler(original, ...)`, until `patches` is closed."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: handler(original, *args, **kwargs)))
    patches.callback(setattr, owner, name, original)


def watch_initializers(outline: Outline) -> None:
    """Note how each weight is first filled, in either mode."""

    def fill(original: Any, initializer: Any, var: Any, block: Any, op_type: str, *args: Any, **attrs: Any) -> Any:
        outline.initializers[var.name] = op_type, {} if op_type == "assign_value" else attrs
        return original(initializer, var, block, op_type, *args, **attrs)

    wrap(contextlib.ExitStack(), Initializer, "_fill", fill)


def place(file: str, line: int) -> str:
    """`train.py:12`, with no path from outside the working folder."""
    relative = os.path.relpath(file)
    return f"{os.path.basename(file) if relative.startswith(os.pardir) else relative}:{line}"


def loop_around(origin: Origin) -> str:
    """The innermost loop that is running, which is where the batches come from, with its line."""
    for file, line, _ in origin:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
        loops = [x for x in nodes if isinstance(x, (ast.For, ast.While)) and x.lineno <= line <= (x.end_lineno or 0)]
        if loops:
            return described(file, max(loop.lineno for loop in loops))
    return described(*origin[0][:2]) if origin else "the script"


def described(file: str, line: int) -> str:
    """A line's place and its code."""
    return f"{place(file, line)}, `{linecache.getline(file, line).strip().replace('`', '')[:120]}`"
