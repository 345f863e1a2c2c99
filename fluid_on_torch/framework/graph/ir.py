"""IrGraph and its nodes: the face that Python passes see of `core.Graph`."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fluid_on_torch.framework.graph import analysis
from fluid_on_torch.framework.graph.graph import Graph, graph_safe_remove_nodes
from fluid_on_torch.framework.graph.node import Node, link
from fluid_on_torch.framework.ir.descs import OpDesc, VarDesc
from fluid_on_torch.framework.ir.program import Program


def _of_node(name: str) -> Any:
    """A method that is the Node's method `name`."""
    return lambda self: getattr(self.node, name)()


def _of_desc(name: str) -> Any:
    """A method that is the method `name` of the node's OpDesc or VarDesc."""
    return lambda self: getattr(self._desc(), name)()


class IrNode:
    """A handle on `node`. Two handles on one node are equal."""

    _kinds: tuple[Node.Type, ...] = tuple(Node.Type)

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node) or node.node_type() not in self._kinds:
            raise AssertionError(f"{type(self).__name__} can't wrap {node!r}")
        self.node = node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IrNode) and other.node is self.node

    def __hash__(self) -> int:
        return hash(self.node)

    def __repr__(self) -> str:
        return repr(self.node)

    name, node_type, id = _of_node("name"), _of_node("node_type"), _of_node("id")
    var, op = _of_node("var"), _of_node("op")
    is_op, is_var, is_ctrl_var = _of_node("is_op"), _of_node("is_var"), _of_node("is_ctrl_var")
    clear_inputs, clear_outputs = _of_node("clear_inputs"), _of_node("clear_outputs")

    def _desc(self) -> Any:
        if self.node.content is None:
            raise AssertionError(f"the node {self.node.name()} only orders others, and has no description")
        return self.node.content.desc

    def append_input(self, node: IrNode) -> None:
        self.node.append_input(node.node)

    def append_output(self, node: IrNode) -> None:
        self.node.append_output(node.node)

    def remove_input(self, node: IrNode) -> None:
        self.node.remove_input(node.node)

    def remove_output(self, node: IrNode) -> None:
        self.node.remove_output(node.node)

    def remove_input_by_id(self, node_id: int) -> None:
        self.node.remove_input(node_id)

    def remove_output_by_id(self, node_id: int) -> None:
        self.node.remove_output(node_id)

    @property
    def inputs(self) -> list[Any]:
        return [_wrap(node) for node in self.node.inputs]

    @property
    def outputs(self) -> list[Any]:
        return [_wrap(node) for node in self.node.outputs]


class IrVarNode(IrNode):
    """One value of a variable."""

    _kinds = (Node.Type.Variable,)
    shape, persistable, type, dtype = _of_desc("shape"), _of_desc("persistable"), _of_desc("type"), _of_desc("dtype")

    def set_shape(self, shape: Sequence[int]) -> None:
        self._desc().set_shape(shape)


class IrOpNode(IrNode):
    """An op."""

    _kinds = (Node.Type.Operation,)
    input_arg_names, output_arg_names = _of_desc("input_arg_names"), _of_desc("output_arg_names")

    def input(self, name: str) -> list[str]:
        return self._desc().input(name)

    def output(self, name: str) -> list[str]:
        return self._desc().output(name)

    def rename_input(self, old_input_name: str, new_input_name: str) -> None:
        self._desc()._rename_input(old_input_name, new_input_name)

    def rename_output(self, old_output_name: str, new_output_name: str) -> None:
        self._desc()._rename_output(old_output_name, new_output_name)

    def set_type(self, new_type: str) -> None:
        self._desc().set_type(new_type)

    def set_attr(self, name: str, val: Any) -> None:
        self._desc()._set_attr(name, val)


def _wrap(node: Node) -> Any:
    return IrOpNode(node) if node.is_op() else IrVarNode(node)


def _unwrap(nodes: IrNode | Iterable[IrNode] | None) -> list[Node]:
    return [handle.node for handle in ([nodes] if isinstance(nodes, IrNode) else nodes or ())]


class IrGraph:
    """A `core.Graph`, and whether it is for testing or for training."""

    def __init__(self, graph: Graph, for_test: bool = False) -> None:
        if not isinstance(graph, Graph):
            raise AssertionError(f"IrGraph takes core.Graph(program.desc), got {type(graph).__name__}")
        self.graph, self._for_test = graph, for_test
        self.out_node_mapping_table: dict[str, str] = {}
        """For each result of a user's quantization function, the variable that the function was given."""

    def clone(self) -> IrGraph:
        twin = IrGraph(self.graph.clone(), self._for_test)
        twin.out_node_mapping_table = dict(self.out_node_mapping_table)
        return twin

    def is_test(self) -> bool:
        return self._for_test

    def to_program(self) -> Program:
        """A new Program that runs the graph as it is now."""
        return self.graph._as_program()

    def all_nodes(self) -> set[IrNode]:
        return set(map(_wrap, self.graph.nodes()))

    def all_var_nodes(self) -> set[IrVarNode]:
        return {IrVarNode(node) for node in self.graph.nodes() if node.is_var()}

    def all_persistable_nodes(self) -> set[IrVarNode]:
        return {node for node in self.all_var_nodes() if node.var() is not None and node.persistable()}

    def all_op_nodes(self) -> set[IrOpNode]:
        return {IrOpNode(node) for node in self.graph.nodes() if node.is_op()}

    def all_sub_graphs(self, for_test: bool = False) -> list[IrGraph]:
        return [self.get_sub_graph(index, for_test) for index in range(self.graph.sub_graph_size())]

    def get_sub_graph(self, i: int, for_test: bool = False) -> IrGraph:
        return IrGraph(self.graph.get_sub_graph(i), for_test)

    def create_var_node(self, name: str, var_type: Any, shape: Sequence[int], var_dtype: Any) -> IrVarNode:
        desc = VarDesc(name)
        desc.variable.type, desc.variable.shape, desc.variable.dtype = var_type, shape, var_dtype
        return self.create_var_node_from_desc(desc)

    def create_persistable_node(self, name: str, var_type: Any, shape: Sequence[int], var_dtype: Any) -> IrVarNode:
        node = self.create_var_node(name, var_type, shape, var_dtype)
        node.var().set_persistable(True)
        return node

    def create_control_dep_var(self) -> IrVarNode:
        return IrVarNode(self.graph.create_control_dep_var())

    def create_var_node_from_desc(self, var_desc: VarDesc) -> IrVarNode:
        return IrVarNode(self.graph.create_var_node(var_desc))

    def create_op_node(
        self, op_type: str, attrs: Mapping[str, Any], inputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> IrOpNode:
        """An op that names the nodes in its slots. Link it to them with `link_to`."""
        desc = OpDesc()
        desc.set_type(op_type)
        for name, value in attrs.items():
            desc._set_attr(name, value)
        for fill, slots in ((desc.set_input, inputs), (desc.set_output, outputs)):
            for slot, nodes in slots.items():
                fill(slot, [node.name() for node in _unwrap(nodes)])
        return self.create_op_node_from_desc(desc)

    def create_op_node_from_desc(self, op_desc: OpDesc) -> IrOpNode:
        return IrOpNode(self.graph.create_op_node(op_desc))

    def _check_own(self, *nodes: IrNode) -> None:
        for node in nodes:
            if self.graph.retrieve_node(node.id()) is not node.node:
                raise AssertionError(f"the node {node.name()} is not in this graph; after a pass, look it up again")

    def link_to(self, node_in: IrNode, node_out: IrNode) -> None:
        self._check_own(node_in, node_out)
        link(node_in.node, node_out.node)

    def update_input_link(self, old_input_node: IrNode, new_input_node: IrNode, op_node: IrOpNode) -> None:
        """Make an op read another variable."""
        self._check_own(old_input_node)
        self.link_to(new_input_node, op_node)
        old_input_node.remove_output(op_node)
        op_node.remove_input(old_input_node)
        op_node.rename_input(old_input_node.name(), new_input_node.name())

    def update_output_link(self, old_output_node: IrNode, new_output_node: IrNode, op_node: IrOpNode) -> None:
        """Make an op write another variable."""
        self._check_own(old_output_node)
        self.link_to(op_node, new_output_node)
        old_output_node.remove_input(op_node)
        op_node.remove_output(old_output_node)
        op_node.rename_output(old_output_node.name(), new_output_node.name())

    def safe_remove_nodes(self, remove_nodes: IrNode | Iterable[IrNode]) -> None:
        graph_safe_remove_nodes(self.graph, _unwrap(remove_nodes))

    def resolve_hazard(self) -> None:
        self.graph.resolve_hazard()

    def has_circle(self) -> bool:
        return analysis.has_circle(self.graph)

    def graph_num(self) -> int:
        return analysis.graph_num(self.graph)

    def topology_sort(self) -> list[IrOpNode]:
        return list(map(IrOpNode, analysis.topology_sort(self.graph)))

    def build_adjacency_list(self) -> dict[IrOpNode, set[IrOpNode]]:
        needs = analysis.build_adjacency_list(self.graph)
        return {IrOpNode(op): set(map(IrOpNode, earlier)) for op, earlier in needs.items()}

    def draw(self, save_path: Any, name: str, marked_nodes: Any = None, remove_ctr_var: bool = True) -> None:
        """Write `name.dot` in the folder `save_path`, and `name.pdf` too if Graphviz is installed."""
        marked = set(_unwrap(marked_nodes))
        shown = {node for node in self.graph.nodes() if not (remove_ctr_var and node.is_ctrl_var())}
        lines = []
        for node in sorted(shown, key=Node.id):
            kept = node.is_var() and node.content is not None and node.content.persistable
            colour = "gold" if node in marked else "lightblue" if kept else "white"
            label, shape = json.dumps(node.name(), ensure_ascii=False), "box" if node.is_op() else "ellipse"
            lines.append(f"  n{node.id()} [label={label}, shape={shape}, style=filled, fillcolor={colour}];")
            lines += [f"  n{node.id()} -> n{other.id()};" for other in node.outputs if other in shown]
        stem = os.path.abspath(os.path.join(save_path, name))
        os.makedirs(save_path, exist_ok=True)
        Path(f"{stem}.dot").write_text("\n".join(["digraph G {", *lines, "}\n"]), encoding="utf-8")
        dot = shutil.which("dot")
        if dot is None or subprocess.call([dot, "-Tpdf", f"{stem}.dot", "-o", f"{stem}.pdf"]):
            print(f"Wrote {stem}.dot. Making a PDF of it takes Graphviz's dot.")

    def _find_node_by_name(self, nodes: Iterable[Any], node_name: str) -> Any:
        found = [node for node in nodes if node.name() == node_name]
        if not found:
            raise AssertionError(f"none of these nodes is named {node_name}")
        return found[-1]
