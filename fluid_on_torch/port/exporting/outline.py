"""What a script's own structure says about its ops: the calls that built them, and the names that it used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fluid_on_torch.framework import Program

Path = tuple[str, ...]
Initializer = tuple[str, dict[str, Any]]
"""The type and the attributes of the op that first fills a weight."""


class Frame(NamedTuple):
    """One call of a function or of a Layer."""

    call: int
    title: str
    """The name for its class."""
    path: Path | None = None
    """For a Layer, the attributes that lead to it from the model."""


class Home(NamedTuple):
    """Where a dygraph model keeps a weight."""

    owner: Path
    leaf: str
    """The attribute that holds the library's Layer, such as a Linear, if the weight is inside one."""
    name: str


@dataclass
class Outline:
    """All of it is optional. A saved model has none, and its repeated blocks are then found by their ops."""

    frames: dict[int, tuple[Frame, ...]] = field(default_factory=dict)
    """By an op's identity, outermost first."""
    locals: dict[int, dict[str, str]] = field(default_factory=dict)
    """For each call, what the script called each variable, with the arguments first. The model's own is call 0."""
    homes: dict[str, Home] = field(default_factory=dict)
    titles: dict[Path, str] = field(default_factory=dict)
    """The class of each Layer. It is empty for a static Program."""
    initializers: dict[str, Initializer] = field(default_factory=dict)


def initializers_in(startup: Program) -> dict[str, Initializer]:
    """What a startup Program fills each variable with."""
    return {name: (op.type, dict(op._attrs)) for op in startup.global_block().ops for name in op.output_arg_names}
