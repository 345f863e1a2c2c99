"""`core.Graph`: a copy of a Program, with a node for each op and for each value that a variable takes."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterable, Iterator
from typing import Any

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.names import EMPTY
from fluid_on_torch.framework.graph.analysis import topology_sort
from fluid_on_torch.framework.graph.node import CONTROL_PREFIX, Node, link
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.descs import OpDesc, ProgramDesc, VarDesc
from fluid_on_torch.framework.ir.operator import Operator
from fluid_on_torch.framework.ir.program import Program


class Graph:
    """The graph of a Program's first block. Editing it leaves that Program alone.

    Paddle adds control variables to keep a write after the reads of the old value. Here the sort sees to that.
    """

    def __init__(self, program: ProgramDesc) -> None:
        if not isinstance(program, ProgramDesc):
            raise TypeError(f"Graph takes a Program's desc, got {type(program).__name__}")
        self._begin(program.program.clone().global_block(), program)

    def _begin(self, block: Block, origin: ProgramDesc) -> None:
        self._block, self._origin = block, origin
        self._nodes: dict[int, Node] = {}
        self._numbers = itertools.count()
        self._attributes: dict[str, Any] = {}
        self._sub_graphs: dict[int, Graph] = {}
        self._read_block()

    def _add(self, kind: Node.Type, content: Any, label: str = "") -> Node:
        number = next(self._numbers)
        self._nodes[number] = Node(number, kind, content, label)
        return self._nodes[number]

    def _read_block(self) -> None:
        """Link the nodes as the block has them. Ops that already have a node keep it."""
        earlier = {node.content: node for node in self._nodes.values() if node.is_op()}
        self._nodes, self._placed = {}, []
        latest: dict[str, Node] = {}

        def new_value(name: str) -> Node:
            latest[name] = self._add(Node.Type.Variable, self._block._find_var_recursive(name), name)
            return latest[name]

        for op in self._block.ops:
            node = earlier.get(op) or self._add(Node.Type.Operation, op)
            self._nodes[node.id()], node.inputs, node.outputs = node, [], []
            self._placed.append(node)
            reads, writes = (op._reads(), op._writes()) if op._sub_blocks() else (op.input_arg_names, op._writes())
            for name in (name for name in reads if name != EMPTY):
                link(latest.get(name) or new_value(name), node)
            for name in writes:
                link(node, new_value(name))
        for name in [name for name in self._block.vars if name not in latest]:
            new_value(name)

    def _order_of(self, present: Container[Node]) -> list[Node]:
        """The ops that came from the block, in its order."""
        return [node for node in self._placed if node in present]

    def _write_block(self) -> None:
        """Make the block say what the nodes do."""
        block = self._block
        block.ops = [node.content for node in topology_sort(self) if node.content is not None]
        declared, block.vars = block.vars, {}
        for node in self._nodes.values():
            variable = node.content if node.is_var() else None
            is_outer = variable is not None and variable.block is not block and variable.block in block._lineage()
            if variable is not None and not is_outer and variable.name not in block.vars:
                if variable.block is not block:
                    node.content = variable._copy_to(block)
                block.vars[variable.name] = node.content
        # State that a pass gave to a sub-graph lives in the first block, which has no node for it.
        inner_ops = [op for other in block.program.blocks[block.idx + 1 :] for op in other.ops]
        inner = {name for op in inner_ops for name in (*op.input_arg_names, *op.output_arg_names)}
        block.vars |= {name: declared[name] for name in declared if name in inner and name not in block.vars}
        for graph in self._sub_graphs.values():
            graph._write_block()
        block.program._edited()

    @contextlib.contextmanager
    def _as_block(self) -> Iterator[Block]:
        """Edit the graph as a list of ops. The variables' nodes are made anew afterwards."""
        self._write_block()
        try:
            yield self._block
        finally:
            self._read_block()

    def _as_program(self) -> Program:
        self._write_block()
        return self._block.program.clone()

    def origin_program_desc(self) -> ProgramDesc:
        return self._origin

    def sub_graph_size(self) -> int:
        return self._block.program.num_blocks

    def get_sub_graph(self, index: int) -> Graph:
        """The graph of another block. Edits to it show in this graph's Program."""
        if index != self._block.idx and index not in self._sub_graphs:
            self._sub_graphs[index] = object.__new__(Graph)
            self._sub_graphs[index]._begin(self._block.program.blocks[index], self._origin)
        return self._sub_graphs.get(index, self)

    def clone(self) -> Graph:
        twin = object.__new__(Graph)
        twin._begin(self._as_program().blocks[self._block.idx], self._origin)
        return twin

    def nodes(self) -> set[Node]:
        return set(self._nodes.values())

    def create_var_node(self, var_desc: VarDesc) -> Node:
        return self._add(Node.Type.Variable, var_desc.variable._copy_to(Block(self._block.program, 0)))

    def create_op_node(self, op_desc: OpDesc) -> Node:
        op = Operator(self._block)
        op._copy_from(op_desc.op)
        return self._add(Node.Type.Operation, op)

    def create_control_dep_var(self) -> Node:
        """A variable without a value, to link between two ops that must run in order."""
        node = self._add(Node.Type.Variable, None)
        node._label = f"{CONTROL_PREFIX}@{node.id()}"
        return node

    def create_empty_node(self, name: str, node_type: Node.Type) -> Node:
        return self._add(node_type, None, name)

    def retrieve_node(self, node_id: int) -> Node | None:
        return self._nodes.get(node_id)

    def remove_node(self, node: Node) -> Node:
        if self._nodes.get(node.id()) is not node:
            raise InvalidArgumentError(f"the node {node.name()} is not in this graph")
        return self._nodes.pop(node.id())

    def release_nodes(self) -> list[Node]:
        released, self._nodes = list(self._nodes.values()), {}
        return released

    def resolve_hazard(self, var_nodes: Any = None) -> None:
        """Check that the ops have an order in which each reads the value that it is linked to."""
        topology_sort(self)

    def has(self, name: str) -> bool:
        return name in self._attributes

    def set(self, name: str, value: Any) -> None:
        if self.has(name):
            raise InvalidArgumentError(f"the graph already has the attribute {name}: erase it first")
        self._attributes[name] = value

    def _get(self, name: str) -> Any:
        if not self.has(name):
            raise InvalidArgumentError(f"the graph has no attribute {name}")
        return self._attributes[name]

    def erase(self, name: str) -> None:
        self._get(name)
        del self._attributes[name]

    set_not_owned = set
    get_bool = get_int = get_float = get_double = get_string = get_marked_nodes = _get


def graph_safe_remove_nodes(graph: Graph, nodes: Iterable[Node]) -> None:
    """Remove nodes, and every link to them."""
    removed = set(nodes)
    for node in removed:
        graph.remove_node(node)
    for node in graph._nodes.values():
        node.inputs = [other for other in node.inputs if other not in removed]
        node.outputs = [other for other in node.outputs if other not in removed]
