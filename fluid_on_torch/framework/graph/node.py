"""`core.Node`: an op, or one value of a variable."""

from __future__ import annotations

import enum
from typing import Any

from fluid_on_torch.framework.ir.operator import Operator
from fluid_on_torch.framework.ir.variable import Variable

CONTROL_PREFIX = "__control_var"


class Node:
    """`content` is the Operator or the Variable. A node that only orders others has none."""

    class Type(enum.IntEnum):
        Operation = 0
        Variable = 1

    def __init__(self, number: int, kind: Type, content: Operator | Variable | None = None, label: str = "") -> None:
        self._number, self._kind, self._label = number, kind, label
        self.content: Any = content
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []

    def __hash__(self) -> int:
        return self._number  # So that a set of nodes has the same order in every run.

    def __repr__(self) -> str:
        return f"<{self._kind.name} {self.name()}>"

    def name(self) -> str:
        return self._label if self.content is None else self.content.type if self.is_op() else self.content.name

    def id(self) -> int:
        return self._number

    def node_type(self) -> Type:
        return self._kind

    def is_op(self) -> bool:
        return self._kind == Node.Type.Operation

    def is_var(self) -> bool:
        return self._kind == Node.Type.Variable

    def is_ctrl_var(self) -> bool:
        return self.is_var() and CONTROL_PREFIX in self._label

    def op(self) -> Any:
        """The OpDesc, if there is one."""
        return self.content.desc if self.is_op() and self.content is not None else None

    def var(self) -> Any:
        """The VarDesc, if there is one."""
        return self.content.desc if self.is_var() and self.content is not None else None

    def clear_inputs(self) -> None:
        self.inputs = []

    def clear_outputs(self) -> None:
        self.outputs = []

    def append_input(self, node: Node) -> None:
        self.inputs.append(node)

    def append_output(self, node: Node) -> None:
        self.outputs.append(node)

    def remove_input(self, node: Node | int) -> None:
        _remove_first(self.inputs, node)

    def remove_output(self, node: Node | int) -> None:
        _remove_first(self.outputs, node)


def _remove_first(nodes: list[Node], wanted: Node | int) -> None:
    if found := next((node for node in nodes if wanted in (node, node.id())), None):
        nodes.remove(found)


def link(source: Node, target: Node) -> None:
    source.outputs.append(target)
    target.inputs.append(source)
