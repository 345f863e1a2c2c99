"""Questions about a graph: what depends on what, and in which order its ops can run."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.framework.graph.node import Node

if TYPE_CHECKING:
    from fluid_on_torch.framework.graph.graph import Graph

Needs = dict[Node, set[Node]]


def build_adjacency_list(graph: Graph) -> Needs:
    """For each op, the ops that write its inputs."""
    ops = [node for node in graph._nodes.values() if node.is_op()]
    known = set(ops)
    return {op: {writer for value in op.inputs for writer in value.inputs if writer in known} for op in ops}


def _after_their_needs(roots: Iterable[Node], needs: Needs) -> Iterator[Node]:
    """Each root in turn, preceded by whatever it needs that has not come yet."""
    finished: dict[Node | None, bool] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        op, waiting = stack[-1]
        need = next(waiting, None)
        if need is None:
            stack.pop()
            finished[op] = True
            yield from filter(None, [op])
        elif need not in finished:
            finished[need] = False
            stack.append((need, iter(sorted(needs[need], key=Node.id))))
        elif not finished[need]:
            raise InvalidArgumentError(f"the graph has a cycle through the op {need.name()}, so it can't be run")


def _add_hazards(graph: Graph, order: list[Node], needs: Needs) -> None:
    """An op that overwrites a name must wait for those that write and read its previous value."""
    versions: dict[str, list[Node]] = defaultdict(list)
    for value in (node for node in graph._nodes.values() if node.is_var() and not node.inputs):
        versions[value.name()].append(value)
    for value in (value for op in order for value in op.outputs):
        versions[value.name()].append(value)
    for values in versions.values():
        users: list[Node] = []
        for old, new in itertools.pairwise(values):
            users += [*old.inputs, *old.outputs]
            if new.inputs and new is not old:
                for writer in needs.keys() & set(new.inputs):
                    needs[writer].update(user for user in users if user is not writer and user in needs)
                users = []


def topology_sort(graph: Graph) -> list[Node]:
    """The ops in their Program's order. An added op comes just before its first reader, or else just after its
    inputs, so that it stays in its own part of a training step. An added update comes last."""
    needs = build_adjacency_list(graph)
    _add_hazards(graph, list(_after_their_needs(needs, needs)), needs)
    settled = _after_their_needs(graph._order_of(needs), needs)
    rank = {op: (index, 0) for index, op in enumerate(settled)}
    last = len(rank)
    for index, op in enumerate(_after_their_needs(needs, needs), 1):
        if op not in rank:
            follows = needs[op] and not (op.content and op.content._is_optimize_op())
            rank[op] = max(rank[need][0] for need in needs[op]) if follows else last, index
    return sorted(rank, key=rank.__getitem__)


def has_circle(graph: Graph) -> bool:
    """Whether some op depends on its own result."""
    needs = build_adjacency_list(graph)
    try:
        list(_after_their_needs(needs, needs))
    except InvalidArgumentError:
        return True
    return False


def graph_num(graph: Graph) -> int:
    """The number of connected parts."""
    unseen, count = graph.nodes(), 0
    while unseen:
        count, frontier = count + 1, {unseen.pop()}
        while frontier:
            frontier = unseen & {other for node in frontier for other in (*node.inputs, *node.outputs)}
            unseen -= frontier
    return count
