"""The form that passes work on: a list of kernel calls in which every value is assigned once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fluid_on_torch.framework import Operator, Variable
from fluid_on_torch.ops.schema.registry import OpDef


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One value. Its LoD is another Node, so a LoD that nothing reads costs nothing."""

    name: str
    producer: Step | None = None
    lod: Node | None = None
    variable: Variable | None = None
    home: str | None = None
    """The name under which the Scope holds this very tensor."""


Operand = Any
"""What a slot holds: a Node, None, or a list of those."""


def nodes_in(operand: Operand) -> list[Node]:
    if isinstance(operand, list):
        return [node for node in operand if node is not None]
    return [] if operand is None else [operand]


def listed(operand: Operand) -> list[Node | None]:
    return operand if isinstance(operand, list) else [operand]


def mapped(function: Callable[[Node], Any], operand: Operand) -> Operand:
    if isinstance(operand, list):
        return [None if node is None else function(node) for node in operand]
    return None if operand is None else function(operand)


@dataclass(eq=False, slots=True, repr=False)
class Step:
    """`outputs = kernel(*inputs, **keywords)`, with one output bare and several as a tuple."""

    kernel: Callable[..., Any]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)
    supplied: tuple[str, ...] = ()
    """Which of `scope` and `wanted` the kernel takes besides."""
    ragged_inputs: frozenset[str] = frozenset()
    ragged_outputs: frozenset[str] = frozenset()
    effect: bool = False
    """It must run, and no step may move across it."""
    op: Operator | None = None
    definition: OpDef | None = None
    forward: Step | None = None
    """For a gradient, the step that it differentiates."""

    @property
    def type(self) -> str:
        """The op type, while the step is still that op's own kernel."""
        return self.definition.type if self.definition else ""

    def attr(self, name: str) -> Any:
        """The value of one of the kernel's attributes."""
        assert self.definition is not None
        parameter, _, default = self.definition.attributes[name]
        return self.keywords.get(parameter, default)

    def reads(self) -> Iterator[Node]:
        for slot, operand in self.inputs.items():
            for node in nodes_in(operand):
                yield node
                if node.lod is not None and slot in self.ragged_inputs:
                    yield node.lod

    def writes(self) -> Iterator[Node]:
        for slot, operand in self.outputs.items():
            for node in nodes_in(operand):
                yield node
                if node.lod is not None and slot in self.ragged_outputs:
                    yield node.lod

    def adopt_outputs(self) -> Step:
        """Become the producer of the Nodes in `outputs`."""
        for node in self.writes():
            node.producer = self
        return self

    def rewire(self, replace: Callable[[Node], Node]) -> None:
        self.inputs = {slot: mapped(replace, operand) for slot, operand in self.inputs.items()}


def derive(kernel: Callable[..., Any], source: Node, **keywords: Any) -> Step:
    """A step that gives `kernel(source)` as `outputs["Out"]`, with the LoD of `source`."""
    result = Node(source.name, lod=source.lod, variable=source.variable)
    return Step(kernel, {"X": source}, {"Out": result}, keywords).adopt_outputs()


def count_reads(steps: Iterable[Step]) -> Counter[Node]:
    return Counter(node for step in steps for node in step.reads())
