"""Fusing grad ops: each unedited segment of them becomes one call of autograd, with no forward step run again.

A grad op is unedited if it names the very values that its forward step took. The forward steps of a segment then run
under autograd. An edge between two of them stays connected only where the Program passes that gradient straight on,
through `sum` ops at most. Every other edge is cut, and its gradient is handed over as a value. So the fused call
computes what the grad ops would have, however a script or a pass has rewired them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from fluid_on_torch.core.values import map_tensors
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.autograd import backpropagate
from fluid_on_torch.runtime.lowering.builder import is_sparse
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads, derive, listed, nodes_in


class Edge(NamedTuple):
    """One operand of a forward step."""

    step: Step
    slot: str
    position: int

    @property
    def value(self) -> Node:
        return listed(self.step.inputs[self.slot])[self.position]  # type: ignore[return-value]


def _cotangents(gradient: Step, forward: Step) -> Iterator[tuple[Node, Node]]:
    """Each output of the forward step, with the gradient that arrives for it."""
    arriving = list(gradient.inputs.values())[len(forward.inputs) :]
    for outputs, cotangents in zip(forward.outputs.values(), arriving):
        yield from ((a, b) for a, b in zip(listed(outputs), listed(cotangents)) if a is not None and b is not None)


def _view(value: Any) -> Any:
    return map_tensors(lambda tensor: tensor.view_as(tensor), value)


class _Fusion:
    def __init__(self, steps: list[Step]) -> None:
        self.reads: Counter[Node] = count_reads(steps)
        # A gradient that is differentiated in turn has to stay a step of its own.
        self.differentiated = {step.forward for step in steps if step.forward is not None}
        self.tracked: set[Step] = set()
        self.connected: set[Edge] = set()
        self.leaves: dict[Edge, Step] = {}
        self.done: list[Step] = []
        self.inner: set[Node] = set()
        """The forward values inside a segment whose gradients are read."""
        self.begin()

    def begin(self) -> None:
        self.edges: dict[Node, Edge] = {}
        """The open segment: each partial gradient that it gives, and the edge that it is for."""
        self.totals: dict[Node, Node] = {}
        """Gradients that pass along connected edges, each with the forward value that it belongs to."""
        self.seeds: list[tuple[Node, Node]] = []
        self.waiting: dict[Step, None] = {}
        """Other steps that read the segment's results, and so come after it."""
        self.late: set[Node] = set()

    def is_fusable(self, step: Step) -> bool:
        forward = step.forward
        if forward is None or forward in self.tracked or step in self.differentiated:
            return False
        return all(listed(step.inputs[slot]) == listed(operand) for slot, operand in forward.inputs.items())

    def is_recomputed(self, step: Step) -> bool:
        """A forward step in the backward pass is there to save memory, so it must not run before its time."""
        return step in self.differentiated and step.forward is None and bool(step.op and step.op._is_backward_op())

    def terms(self, gradient: Node, sums: list[Step]) -> list[Node]:
        """The terms that waiting `sum` steps add up to `gradient`. Those steps are noted in `sums`."""
        step = gradient.producer
        if step is None or step.type != "sum" or step not in self.waiting or step in self.differentiated:
            return [gradient]
        if any(self.reads[term] > 1 for term in step.inputs["X"] if term in self.late):
            return [gradient]
        sums.append(step)
        return [term for part in step.inputs["X"] for term in self.terms(part, sums)]

    def join(self, step: Step, forward: Step) -> bool:
        """Add a gradient step to the open segment, unless something that it reads is not ready until after it."""
        sums: list[Step] = []
        arriving = [(value, total, self.terms(total, sums)) for value, total in _cotangents(step, forward)]
        inner = [(value, term) for value, _, terms in arriving for term in terms if term in self.late]
        if any(term not in self.edges or self.edges[term].value is not value for value, term in inner):
            return False
        for value, total, terms in arriving:
            self.seeds += [(value, term) for term in terms if term not in self.late]
            self.reads[total] -= 1
            if total in self.late:
                self.totals[total] = value
        for _, term in inner:
            self.connected.add(self.edges.pop(term))
        for absorbed in sums:
            del self.waiting[absorbed]
        for slot, operand in zip(forward.inputs, step.outputs.values()):
            for position, node in enumerate(listed(operand)):
                if node is not None:
                    self.edges[node] = Edge(forward, slot, position)
                    self.late.add(node)
        self.tracked.add(forward)
        self.op = step.op
        return True

    def gradients_of_leaves(self) -> Iterator[tuple[Node, list[Edge]]]:
        """Each gradient that leaves the segment, with its edges. Autograd adds dense ones up itself."""
        for step in list(self.waiting):
            parts = step.inputs["X"] if step.type == "sum" and step not in self.differentiated else []
            if parts and all(part in self.edges and self.reads[part] == 1 and not is_sparse(part) for part in parts):
                edges = [self.edges[part] for part in parts]
                if all(edge.value is edges[0].value for edge in edges):
                    del self.waiting[step]
                    yield step.outputs["Out"], [self.edges.pop(part) for part in parts]
        yield from ((gradient, [edge]) for gradient, edge in self.edges.items())

    def close(self) -> None:
        if self.late:
            asked = {total: value for total, value in self.totals.items() if self.reads[total]}
            self.inner.update(asked.values())
            for gradient, edges in self.gradients_of_leaves():
                leaf = derive(primitives.track, edges[0].value)
                self.leaves.update(dict.fromkeys(edges, leaf))
                asked[gradient] = leaf.outputs["Out"]
            inputs = {
                "outputs": [value for value, _ in self.seeds],
                "cotangents": [seed for _, seed in self.seeds],
                "inputs": list(asked.values()),
            }
            sparse = frozenset(index for index, gradient in enumerate(asked) if is_sparse(gradient))
            fused = Step(backpropagate, inputs, {"Out": list(asked)}, {"sparse": sparse}, op=self.op)
            self.done += [fused.adopt_outputs(), *self.waiting]
        self.begin()

    def add(self, step: Step) -> None:
        if step.forward is not None and self.is_fusable(step):
            if step.forward in self.waiting or not self.join(step, step.forward):
                self.close()
                self.join(step, step.forward)
        elif step.effect or self.is_recomputed(step):
            self.close()
            self.done.append(step)
        elif self.late.isdisjoint(step.reads()):
            self.done.append(step)
        else:
            self.waiting[step] = None
            self.late.update(step.writes())

    def wire(self) -> list[Step]:
        """Give the tracked steps their leaves, and every other reader of a tracked value a detached one."""
        steps: list[Step] = []
        placed: set[Step] = set()
        detached: dict[Node, Node] = {}

        def cut(node: Any) -> Any:
            if node is None or node.producer not in self.tracked:
                return node
            if node not in detached:
                steps.append(derive(primitives.untrack, node))
                detached[node] = steps[-1].outputs["Out"]
            return detached[node]

        def operand_for(edge: Edge, node: Node | None) -> Node | None:
            if edge not in self.leaves:
                return node if edge in self.connected else cut(node)
            if self.leaves[edge] not in placed:
                placed.add(self.leaves[edge])
                steps.append(self.leaves[edge])
            return self.leaves[edge].outputs["Out"]

        for step in self.done:
            if step.kernel is backpropagate:
                step.inputs["cotangents"] = [cut(node) for node in nodes_in(step.inputs["cotangents"])]
            else:
                for slot, operand in step.inputs.items():
                    nodes = [operand_for(Edge(step, slot, k), node) for k, node in enumerate(listed(operand))]
                    step.inputs[slot] = nodes if isinstance(operand, list) else nodes[0]
            steps.append(step)
            steps += self.set_apart(step)
        return steps

    def set_apart(self, step: Step) -> list[Step]:
        """A kernel may return its very input, whose gradient includes that of its other uses. A view has its own."""
        views = []
        for slot, operand in step.outputs.items() if step in self.tracked else ():
            nodes = list(listed(operand))
            for position, node in enumerate(nodes):
                if node in self.inner:
                    nodes[position] = raw = Node(node.name, step, node.lod, node.variable)
                    views.append(Step(_view, {"X": raw}, {"Out": node}, op=step.op).adopt_outputs())
                    self.tracked.add(views[-1])
            step.outputs[slot] = nodes if isinstance(operand, list) else nodes[0]
        return views


def fuse_backward(steps: list[Step]) -> list[Step]:
    if all(step.forward is None for step in steps):
        return steps
    fusion = _Fusion(steps)
    for step in steps:
        fusion.add(step)
    return fusion.wire()
