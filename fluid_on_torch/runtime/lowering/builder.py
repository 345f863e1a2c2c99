"""From a block's ops to steps: names become Nodes, attributes become keywords."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.errors import UnsupportedError, format_origin, op_failure
from fluid_on_torch.core.names import EMPTY, GRAD
from fluid_on_torch.core.places import has_accelerator
from fluid_on_torch.core.values import NOTHING, Ragged
from fluid_on_torch.framework import Block, Operator, Variable
from fluid_on_torch.framework.backward.grad_ops import READS, WRITES, ForwardOps, is_grad_op
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.registry import OpDef
from fluid_on_torch.runtime.lowering import observers, placement, primitives
from fluid_on_torch.runtime.lowering.autograd import VectorJacobianProduct
from fluid_on_torch.runtime.lowering.steps import Node, Operand, Step, derive, listed, nodes_in

RANDOM_STATE = "@RANDOM"
_MARKERS = ("feed", "fetch")


def check_supported(ops: Iterable[Operator]) -> None:
    """Refuse, all at once, the ops that have no kernel."""
    missing = {op.type: op for op in ops if op.type not in _MARKERS and not registry.is_supported(op.type)}
    if missing:
        where = format_origin(next(iter(missing.values()))._origin)
        raise UnsupportedError(f"these ops are not implemented: {', '.join(missing)}. The first came from:\n{where}")


BLOCK_OPS: dict[str, Callable[..., Any]] = {}
"""How each op that owns blocks is lowered. See `lowering.block_op`."""


class Builder:
    """Builds the steps of one block.

    At the top level, what is read before it is written comes from the Scope, and persistable variables go back there.
    In a `closed` graph (a sub-block, or a module for PyTorch) it becomes a further entry of `inputs` instead.
    """

    def __init__(
        self,
        block: Block,
        device: torch.device,
        fed: Sequence[str],
        lower_body: Callable[..., Any],
        *,
        closed: bool = False,
        observed: bool = False,
    ) -> None:
        self.block, self.device, self.lower_body = block, device, lower_body
        self.closed, self.observed = closed, observed
        self.steps: list[Step] = []
        self.inputs: dict[str, Node] = {}
        self.current: dict[str, Node] = {}
        self.unsaved: dict[str, None] = {}
        self.coalesced: dict[str, Node] = {}
        """The variables that are parts of one buffer, or that buffer. A new value is written into their memory."""
        self.forward_ops = ForwardOps()
        self.built: dict[Operator, tuple[Step, Node | None]] = {}
        self.random = False
        self.reader: Operator | None = None
        for outer in reversed(block._lineage()[1:]):
            for op in outer.ops:
                self.forward_ops.add(op)
        for name in fed:
            self.write(name, self.new_input(name))

    def new_input(self, name: str) -> Node:
        self.inputs[name] = Node(name, lod=Node(name), variable=self.block._find_var_recursive(name))
        return self.inputs[name]

    def add(self, step: Step) -> Any:
        self.steps.append(step.adopt_outputs())
        return step.outputs.get("Out")

    def read(self, name: str, optional: bool = False) -> Node | None:
        if name == EMPTY:
            return None
        if name not in self.current:
            node = self.new_input(name) if self.closed else self.load(name, optional)
            if node.variable is not None and node.variable.type == VarType.LOD_TENSOR_ARRAY:
                node = self.add(derive(primitives.array_or_empty, node))
            # Whether an outer variable gets a gradient was settled when the grad op was built, whatever it says now.
            self.current[name] = self.guard_gradient(node) if name in self.block.vars else node
        return self.current[name]

    def declaration(self, name: str) -> Variable | None:
        """A persistable variable lives in the Scope even if an inner block declares it."""
        found = self.block._find_var_recursive(name)
        if found is None:
            inner = (block.vars.get(name) for block in self.block.program.blocks)
            return next((variable for variable in inner if variable is not None and variable.persistable), None)
        return found

    def load(self, name: str, optional: bool) -> Node:
        variable = self.declaration(name)
        missing = None
        if not optional and (variable is None or variable.type not in (VarType.LOD_TENSOR_ARRAY, VarType.RAW)):
            stored = variable is not None and variable.persistable
            advice = "run the startup program or load it first, in this Scope" if stored else "feed it"
            missing = f"the variable {name} is not initialized: {advice}"
            if self.reader is not None:
                missing += f". The {self.reader.type} op reads it, which was built at:\n"
                missing += format_origin(self.reader._origin)
        keywords = {"name": name, "missing": missing} | ({"device": self.device} if has_accelerator() else {})
        lod = self.add(Step(primitives.load_lod, {}, {"Out": Node(name)}, {"name": name}, ("scope",)))
        node = Node(name, lod=lod, variable=variable, home=name)
        return self.add(Step(primitives.load, {}, {"Out": node}, keywords, ("scope",)))

    def guard_gradient(self, node: Node) -> Node:
        """A closed graph is differentiated whole, so it must honour `stop_gradient` and error clips itself."""
        if self.closed and node.variable is not None:
            if node.variable.stop_gradient:
                return self.add(derive(primitives.untrack, node))
            if node.variable._gradient_bounds:
                return self.add(derive(primitives.clip_gradient, node, bounds=node.variable._gradient_bounds))
        return node

    def write(self, name: str, node: Node) -> None:
        if name in self.coalesced:
            operands = {"Into": self.coalesced[name], "X": node}
            result = Node(name, lod=node.lod, variable=node.variable)
            node = self.add(Step(primitives.write_into, operands, {"Out": result}, effect=True, op=self.reader))
        self.current[name] = self.guard_gradient(node)
        if not self.closed and node.variable is not None and node.variable.persistable:
            self.unsaved[name] = None

    def save(self) -> None:
        """Store what has changed. All the copies come first, so that a store can't alter another's value."""
        copies = {name: self.add(derive(primitives.own, self.current[name])) for name in self.unsaved}
        for name, copy in copies.items():
            step = Step(primitives.store, {"X": copy}, {}, {"name": name}, ("scope",), frozenset("X"), effect=True)
            self.add(step)
        self.unsaved.clear()

    def finish(self, fetched: Sequence[str]) -> list[Step]:
        self.reader = None
        results = [self.read(name) for name in fetched]
        if not self.closed:
            results = [self.add(derive(primitives.own, node)) for node in nodes_in(results)]
            self.save()
        self.add(Step(primitives.give, {"X": results}, ragged_inputs=frozenset("X"), effect=True))
        return self.steps

    def add_ops(self, ops: Sequence[Operator]) -> None:
        check_supported(ops)
        for op in ops:
            if op.type not in _MARKERS:
                try:
                    self.add_op(op)
                except (ValueError, NotImplementedError) as error:
                    raise op_failure(op.type, error, [], op._origin) from error

    def add_op(self, op: Operator) -> None:
        self.reader, definition = op, op._definition
        forward = self.forward_ops.of(op) if is_grad_op(op) else None
        if definition is None or forward in self.built:
            step, random = self.gradient_step(op, forward), False
        elif op._sub_blocks():
            step, random = self.block_step(op, definition)
        else:
            step, random = self.kernel_step(op, definition, op._inputs, op._outputs), definition.random
        if step.effect:
            self.save()
        state = None
        if random:
            self.random, keywords = True, {"device": self.device}
            state = self.add(Step(primitives.random_state, dict(step.inputs), {"Out": Node("state")}, keywords))
        if self.observed:
            self.add(Step(observers.before, {}, {}, {"op": op}, effect=True))
        self.add(step)
        self.share_lods(step)
        written = [node for operand in step.outputs.values() for node in nodes_in(operand)]
        if self.observed:
            names = [node.name for node in written]
            self.add(Step(observers.after, {"X": written}, {}, {"op": op, "names": names}, effect=True))
        for node in written:
            self.write(node.name, node)
        if op.type == "coalesce_tensor":
            self.coalesced |= {node.name: node for node in written}
        self.forward_ops.add(op)
        self.built[op] = step, state

    def new_node(self, name: str, ragged: bool = False) -> Node | None:
        if name == EMPTY:
            return None
        return Node(name, lod=Node(name) if ragged else None, variable=self.declaration(name))

    def kernel_step(self, op: Operator, definition: OpDef, inputs: dict[str, Any], outputs: dict[str, Any]) -> Step:
        step = Step(
            placement.kernel_on(definition, self.device),
            {},
            {},
            definition.keywords(op._attrs),
            op=op,
            definition=definition,
        )
        for name, slot in definition.inputs.items():
            carried = name in definition.carried
            optional = carried or name in definition.may_be_unset
            nodes = [self.read(item, optional) for item in (outputs if carried else inputs).get(name, ())]
            if not (nodes or slot.optional or slot.many):
                raise ValueError(f"the input {name} is required")
            step.inputs[name] = nodes if slot.many and (nodes or not slot.optional) else nodes[0] if nodes else None
        if strays := [name for name, names in inputs.items() if names and name not in definition.inputs]:
            raise NotImplementedError(f"the input {strays[0]} is not supported")
        repeats = definition.untouched(op._attrs) if definition.untouched else {}
        for name, slot in definition.outputs.items():
            rewrites_itself = name in repeats and outputs.get(name) == inputs.get(repeats[name])
            nodes = [] if rewrites_itself else [self.new_node(item, slot.ragged) for item in outputs.get(name, ())]
            step.outputs[name] = nodes if slot.many else nodes[0] if nodes else None
        for name in definition.all_outputs.keys() - definition.outputs.keys():
            for item in outputs.get(name, ()):
                self.current[item] = Node(item)  # No step produces it, so it reads as None.
        constants = {"device": placement.device_for_outputs(op, self.device), "operator": op}
        step.keywords |= {name: constants[name] for name in definition.supplied if name in constants}
        step.supplied = tuple(name for name in definition.supplied if name not in constants)
        step.ragged_inputs = frozenset(name for name, slot in definition.inputs.items() if slot.ragged)
        step.ragged_outputs = frozenset(name for name, slot in definition.outputs.items() if slot.ragged)
        step.effect = definition.effect
        return step

    def share_lods(self, step: Step) -> None:
        for output, source in step.definition.lod_sources.items() if step.definition else ():
            if source.unless and source.unless(step.keywords):
                continue
            lod = next((node.lod for node in nodes_in(step.inputs[source.slot])), None)
            if lod is not None and source.joins_rows and not (step.keywords.get("axis") or step.inputs["AxisTensor"]):
                lods = [node.lod for node in nodes_in(step.inputs[source.slot])]
                lod = None if None in lods else self.add(Step(primitives.joined_lod, {"L": lods}, {"Out": Node("lod")}))
            for node in nodes_in(step.outputs[output]):
                node.lod = lod
                if lod is not None and source.if_rows_kept:
                    node.lod = self.add(Step(primitives.lod_if_rows_kept, {"L": lod, "X": node}, {"Out": Node("lod")}))

    def block_step(self, op: Operator, definition: OpDef) -> tuple[Step, bool]:
        """An op with blocks is one step, from all that it reads to all that it writes."""
        bodies = []

        def lower(block: Block, outputs: Sequence[str], **options: Any) -> Any:
            bodies.append(self.lower_body(block, outputs, self.device, self.observed, **options))
            return bodies[-1]

        run, reads, writes = BLOCK_OPS[op.type](op, lower), op._reads(), op._writes()

        def kernel(values: list[Ragged], *, scope: Any) -> list[Ragged]:
            names = dict(zip(reads, values))
            run(names, scope)
            return [names.get(name, NOTHING) for name in writes]

        kernel.__name__ = f"{op.type}_op"
        step = Step(
            kernel,
            {READS: [self.read(name, name in writes or not _is_persistable(op, name)) for name in reads]},
            {WRITES: [self.new_node(name, ragged=True) for name in writes]},
            supplied=("scope",),
            ragged_inputs=frozenset([READS]),
            ragged_outputs=frozenset([WRITES]),
            effect=definition.effect or any(body.effect for body in bodies),
            op=op,
        )
        return step, any(body.random for body in bodies)

    def absent_forward_step(self, op: Operator, forward: Operator | None) -> Step:
        """The forward step for a grad op whose forward op is in an outer block, or nowhere."""
        if forward is not None and forward._sub_blocks():
            step, random = self.block_step(forward, registry.lookup(forward.type))
        else:
            definition = registry.lookup(op.type.removesuffix(registry.GRAD_SUFFIX))
            named = {slot: names for slot, names in op._inputs.items() if slot in definition.inputs}
            outputs = {slot: op._inputs.get(slot + GRAD, []) for slot in definition.outputs}
            step = self.kernel_step(op, definition, (forward._inputs if forward else {}) | named, outputs)
            random = definition.random and not op._attrs.get("is_test")
        if random:
            raise NotImplementedError("the gradient of a random op needs that op in the same block")
        return step

    def read_cotangent(self, name: str) -> Node | None:
        """A gradient may be its cotangent's very memory, so one from the script, perhaps a weight, is copied."""
        node = self.read(name)
        return node if node is None or GRAD in name else self.add(derive(primitives.own, node))

    def differentiated_instead(self, op: Operator, forward: Step) -> Step | None:
        """As in Paddle, a grad op goes by its own attributes, and by the latest value of a result that it names."""
        definition = forward.definition
        if definition is None or definition.random or forward.op is None or is_grad_op(forward.op):
            return None
        for slot, result in forward.outputs.items() if not self.closed else ():
            if isinstance(result, Node) and op._inputs.get(slot) == [result.name] and slot not in forward.inputs:
                writer = self.current[result.name].producer
                if writer is not forward and writer is not None:
                    if writer.definition is definition and departures.follows("overwritten_variable"):
                        return writer
                    departures.meet("overwritten_output", result.name, op._origin)
        own = {name: op._attrs[name] for name in definition.attributes if name in op._attrs}
        if all(forward.op._attrs.get(name) == value for name, value in own.items()):
            return None
        supplied = {name: forward.keywords[name] for name in definition.supplied if name in forward.keywords}
        return dataclasses.replace(forward, keywords=definition.keywords(forward.op._attrs | own) | supplied)

    def gradient_step(self, op: Operator, forward_op: Operator | None) -> Step:
        """The forward step's vector-Jacobian product, at the values that the grad op names now."""
        linked = forward_op in self.built
        forward, state = (
            self.built[forward_op] if forward_op and linked else (self.absent_forward_step(op, forward_op), None)
        )

        def like(operand: Operand, nodes: list[Any]) -> Operand:
            return nodes if isinstance(operand, list) else nodes[0] if nodes else None

        if linked and (other := self.differentiated_instead(op, forward)) is not None:
            forward, linked = other, False
        inputs = dict(forward.inputs)
        for slot, operand in inputs.items():
            if op._inputs.get(slot):
                inputs[slot] = like(operand, [self.read(name) for name in op._inputs[slot]])
        targets: list[tuple[int, int | None]] = []
        outputs, sparse = {}, []
        for index, (slot, operand) in enumerate(inputs.items()):
            nodes = [self.new_node(name) for name in op._outputs.get(slot + GRAD, ())]
            outputs[slot + GRAD] = like(operand, nodes)
            for position, (node, source) in enumerate(zip(nodes, listed(operand))):
                if node is not None and source is not None:
                    node.lod = source.lod
                    if is_sparse(node):
                        sparse.append(len(targets))
                    targets.append((index, position if isinstance(operand, list) else None))
        cotangents = {
            slot: like(operand, [self.read_cotangent(name) for name in op._inputs.get(slot + GRAD, ())])
            for slot, operand in forward.outputs.items()
        }
        wanted = {"wanted": frozenset(slot for slot, operand in cotangents.items() if nodes_in(operand))}
        bound = functools.partial(
            forward.kernel, **forward.keywords, **(wanted if "wanted" in forward.supplied else {})
        )
        # Marked, since the output gradients of a gradient step can have the same names as its inputs.
        extra = {f"{slot}{GRAD}{'' if slot + GRAD not in inputs else '@'}": value for slot, value in cotangents.items()}
        return Step(
            VectorJacobianProduct(bound, len(inputs), targets, sparse, self.device),
            inputs | extra | {RANDOM_STATE * (1 + op.type.count(registry.GRAD_SUFFIX)): state},
            outputs,
            supplied=tuple(name for name in forward.supplied if name != "wanted"),
            ragged_inputs=forward.ragged_inputs,
            op=op,
            forward=forward if linked else None,
        )


def _is_persistable(op: Operator, name: str) -> bool:
    return getattr(op._variable(name), "persistable", False)


def is_sparse(gradient: Node) -> bool:
    return gradient.variable is not None and gradient.variable.type == VarType.SELECTED_ROWS
