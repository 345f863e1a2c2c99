"""The ops that own a block, as Python's `if`, `else`, `while` and `for`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from fluid_on_torch.framework import Block, Operator
from fluid_on_torch.framework.backward.grad_ops import READS, WRITES
from fluid_on_torch.port.exporting.draft import Draft, Term
from fluid_on_torch.port.exporting.naming import call
from fluid_on_torch.runtime.control_flow import _written_inside
from fluid_on_torch.runtime.lowering.steps import Node, Step

Bound = tuple[Term, Term]
"""A value and its LoD. A LoD's `numbers` are the source for its lengths at each level."""
Values = dict[str, Bound]

UNSET: Bound = Term("None"), Term("", ())
TESTED = ("while", "conditional_block")


def targets(names: Sequence[str], unpack: bool = False) -> str:
    return f"({', '.join(names)},)" if unpack or len(names) > 1 else names[0]


def _condition(step: Step) -> Node | None:
    """The bool on which a `conditional_block` runs."""
    op = step.op
    if op is None or op.type != "conditional_block" or not op._attrs.get("is_scalar_condition"):
        return None
    return dict(zip(op._reads(), step.inputs[READS]))[op.input("Cond")[0]]


def _source(node: Node) -> Node:
    """The value before the steps that are no op, and only pass it on."""
    while node.producer is not None and node.producer.op is None and isinstance(node.producer.inputs.get("X"), Node):
        node = node.producer.inputs["X"]
    return node


def find_else(step: Step, later: Sequence[Step]) -> Step | None:
    """The next op, if it is a block that runs just when this one doesn't."""
    following = next((other for other in later if other.op is not None), None)
    if following is None or (holds := _condition(step)) is None or (fails := _condition(following)) is None:
        return None
    negation = _source(fails).producer
    is_opposite = negation is not None and negation.type == "logical_not"
    return following if is_opposite and _source(negation.inputs["X"]) is _source(holds) else None  # type: ignore[union-attr]


class BlockWriter:
    """Writes the block ops of one block. `translate` writes a block's own ops, and returns the values of some names."""

    def __init__(
        self,
        draft: Draft,
        bound: Callable[[Node], Bound],
        translate: Callable[[Block, Values, Sequence[str]], Values],
    ) -> None:
        self.draft, self.bound, self.translate = draft, bound, translate
        self._written_early: dict[Step, tuple[dict[str, str], Values]] = {}

    def write(self, step: Step, otherwise: Step | None) -> None:
        """Write one op, and give its outputs their source. An `else` is written with its `if`."""
        carried, inner = self._written_early.pop(step) if step in self._written_early else self._write(step, otherwise)
        if otherwise is not None:
            self._written_early[otherwise] = carried, inner
        for node in step.outputs[WRITES]:
            value, lod = self.bound(node)
            if lod.example:
                raise NotImplementedError("it changes a variable that has a LoD")
            if value is not UNSET[0]:
                value.code = carried.get(node.name, "None")
                is_empty = value.example is None or (isinstance(value.example, tuple) and not value.example)
                if is_empty and node.name in inner:
                    value.example = inner[node.name][0].example

    def _write(self, step: Step, otherwise: Step | None) -> tuple[dict[str, str], Values]:
        steps = [step] if otherwise is None else [step, otherwise]
        ops: list[Operator] = [each.op for each in steps]  # type: ignore[misc]
        if ops[0].type not in (*TESTED, "recurrent"):
            raise NotImplementedError("its blocks have no counterpart")
        given: Values = {}
        for op, each in zip(reversed(ops), reversed(steps)):
            given |= zip(op._reads(), (self.bound(_source(x) if each is otherwise else x) for x in each.inputs[READS]))
        written = [_written_inside(op) for op in ops]
        carried = {name: self.draft.temporary(name) for name in dict.fromkeys(written[0] + written[-1])}
        for name, code in carried.items():
            value, lod = given.get(name, UNSET)
            if lod.example:
                raise NotImplementedError("it changes a variable that has a LoD")
            if otherwise is None or not all(name in names for names in written):
                self.draft.line(f"{code} = {self.draft.code(value)}")
            if ops[0].type != "conditional_block":
                is_float = getattr(value.example, "is_floating_point", lambda: True)()
                given[name] = Term(code, value.example, learned=is_float), lod
        if ops[0].type == "recurrent":
            return carried, self._write_recurrent(ops[0], given, carried)
        inner: Values = {}
        for op, heading, names in zip(ops, (self._heading(ops[0], given), "else:"), written):
            with self.draft.indented(heading):
                self.draft.line("_ = None")  # So that the block is never empty.
                results = self.translate(op.attr("sub_block"), given, names)
                self._update({name: carried[name] for name in names}, results)
            inner |= {name: result for name, result in results.items() if result[0].example is not None}
        return carried, inner

    def _heading(self, op: Operator, given: Values) -> str:
        def codes(slot: str) -> list[str]:
            return [self.draft.code(given[name][0]) for name in op.input(slot)]

        if op.type == "while":
            return f"while {codes('Condition')[0]}:"
        if op._attrs.get("is_scalar_condition"):
            return f"if {codes('Cond')[0]}:"
        return f"if {' and '.join(f'{code}.numel()' for code in codes('Input'))}:"

    def _update(self, variables: Mapping[str, str], values: Mapping[str, Bound]) -> None:
        """Assign them all at once, since one new value may be another variable's old one."""
        if any(values[name][1].example for name in variables):
            raise NotImplementedError("it changes a variable that has a LoD")
        pairs = [(code, self.draft.code(values[name][0])) for name, code in variables.items()]
        if any(old in new for old, _ in pairs for _, new in pairs):
            self.draft.line(f"{targets([old for old, _ in pairs])} = {targets([new for _, new in pairs])}")
        else:
            for old, new in reversed(pairs):
                self.draft.line(f"{old} = {new}")

    def _write_recurrent(self, op: Operator, given: Values, carried: dict[str, str]) -> Values:
        draft, backwards = self.draft, "[::-1]" * bool(op._attrs.get("reverse"))
        inside, states, after = dict(given), {}, op._attrs.get("states", [])
        for old, boot in zip(op._attrs.get("ex_states", []), op._inputs.get("initial_states", [])):
            states[old] = draft.assign("state", draft.code(given[boot][0]))
            inside[old] = Term(states[old], given[boot][0].example, learned=True), UNSET[1]
        collected = {name: draft.assign("steps", "[]") for name in op.output("outputs")}
        for name in op.input("inputs"):
            inside[name] = Term(draft.temporary("step"), given[name][0].example[0], learned=True), UNSET[1]
        sequences = [f"{draft.code(given[name][0])}.unbind(){backwards}" for name in op.input("inputs")]
        steps = targets([inside[name][0].code for name in op.input("inputs")])
        with draft.indented(f"for {steps} in {call('zip', *sequences) if len(sequences) > 1 else sequences[0]}:"):
            inner = self.translate(op.attr("sub_block"), inside, [*collected, *after, *carried])
            for name, code in collected.items():
                draft.line(f"{code}.append({draft.code(inner[name][0])})")
            self._update(states | carried, inner | {old: inner[new] for old, new in zip(states, after)})
        carried |= {name: draft.assign(name, f"torch.stack({code}{backwards})") for name, code in collected.items()}
        return inner
