"""From a block's steps to lines of `forward`. Each step also runs on an example, which shows ranks, types and LoD."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH, VarType
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import Ragged, TensorArray
from fluid_on_torch.framework import Block
from fluid_on_torch.port.exporting import functions, helpers, layers, losses  # noqa: F401  The writers register.
from fluid_on_torch.port.exporting.blocks import TESTED, UNSET, BlockWriter, Bound, find_else, targets
from fluid_on_torch.port.exporting.draft import WRITERS, Draft, Site, Term
from fluid_on_torch.port.exporting.lists import LIST_WRITERS, arrays_are_lists
from fluid_on_torch.port.exporting.naming import call, literal, result_hint
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.builder import Builder
from fluid_on_torch.runtime.lowering.lowering import Body
from fluid_on_torch.runtime.lowering.passes.dead_code import drop_dead_steps
from fluid_on_torch.runtime.lowering.steps import Node, Step, listed, mapped, nodes_in

_FAILURES = (EnforceNotMet, RuntimeError, ValueError, IndexError, AttributeError, TypeError)


def _blank(node: Node) -> Any:
    """An example from a variable's declaration."""
    variable: Any = node.variable
    tensor = torch.ones([2 if size < 0 else size for size in variable.shape], dtype=TORCH[variable.dtype])
    return TensorArray([Ragged(tensor)]) if variable.type == VarType.LOD_TENSOR_ARRAY else tensor


class Translation:
    """Writes one block, for the values that its names have on entry."""

    def __init__(self, draft: Draft, block: Block, given: Mapping[str, Bound], outputs: Sequence[str]) -> None:
        builder = Builder(block, CPU, (), Body, closed=True)
        builder.add_ops(block.ops)
        *steps, last = drop_dead_steps(builder.finish(outputs))
        self.draft, self.steps, self.is_inner = draft, steps, block.idx > 0
        self.has_lists = arrays_are_lists(block.program)
        self.blocks = BlockWriter(draft, self._bound, lambda *inner: Translation(draft, *inner).results)
        self.terms: dict[Node, Term] = {}
        self.readers: dict[Node, list[Step]] = defaultdict(list)
        self.absorbed: set[Step] = set()
        for name, node in builder.inputs.items():
            self.terms[node], self.terms[node.lod] = given.get(name, UNSET)  # type: ignore[index]
        for step in (*steps, last):
            for node in step.reads():
                self.readers[node].append(step)
        for step in steps:
            self._run(step)
            if step.op is not None:
                draft.begin(step.op)
            try:
                self._write(step)
            except NotImplementedError as error:
                draft.refused.setdefault(step.op.type if step.op else step.kernel.__name__, str(error))
        self.results = dict(zip(outputs, map(self._bound, last.inputs["X"])))

    def _bound(self, node: Node) -> Bound:
        return self.terms.get(node, UNSET[0]), self.terms.get(node.lod, UNSET[1])  # type: ignore[arg-type]

    def _needed(self, step: Step) -> list[str]:
        """The output slots that something reads."""
        read = {node for node in step.writes() if self.readers[node]}
        return [slot for slot, nodes in step.outputs.items() if any({x, x.lod} & read for x in nodes_in(nodes))]

    def _run(self, step: Step) -> None:
        """Give each output a Term with its example, and no code yet."""

        def example(node: Node, ragged: bool) -> Any:
            value, lod = self._bound(node)
            return Ragged(value.example, lod.example) if ragged else value.example

        arguments = [
            mapped(lambda node: example(node, slot in step.ragged_inputs), operand)  # noqa: B023
            for slot, operand in step.inputs.items()
        ]
        needed = self._needed(step)
        supplied = {name: frozenset(needed) if name == "wanted" else Scope() for name in step.supplied}
        learned = any(self._bound(node)[0].learned for node in step.reads())
        if self.is_inner and step.op is not None and step.op.type in TESTED:
            # The example may not reach this block, and a loop need not end on it.
            return self._make_up(step, learned)
        try:
            results = step.kernel(*arguments, **step.keywords, **supplied)
        except _FAILURES:
            if not self.is_inner:
                raise
            return self._make_up(step, learned)
        for slot, result in zip(step.outputs, [results] if len(step.outputs) == 1 else results):
            operand = step.outputs[slot]
            found = result if isinstance(operand, list) else [result]
            for node, value in zip(listed(operand), found) if slot in needed else ():
                if node is not None and slot in step.ragged_outputs:
                    value, lod = value
                    self.terms[node.lod] = Term("", lod)  # type: ignore[index]
                if node is not None:
                    is_float = not isinstance(value, Tensor) or value.is_floating_point()
                    self.terms[node] = Term("None", value, learned=learned and is_float)

    def _make_up(self, step: Step, learned: bool) -> None:
        for node in (node for slot in self._needed(step) for node in nodes_in(step.outputs[slot])):
            example = None if node.variable is None or node.variable.type == VarType.STEP_SCOPES else _blank(node)
            is_float = not isinstance(example, Tensor) or example.is_floating_point()
            self.terms[node] = Term("None", example, learned=learned and is_float)

    def _write(self, step: Step) -> None:
        if step in self.absorbed:
            code = self.terms[step.outputs["Out"]].code = self.terms[step.inputs["X"]].code
            self.draft.sources[code] = step.outputs["Out"].name
        elif step.kernel is primitives.untrack:
            self._write_detach(step.inputs["X"], step.outputs["Out"])
        elif step.kernel is primitives.lod_if_rows_kept:
            if self.terms[step.outputs["Out"]].example:
                self.terms[step.outputs["Out"]] = self.terms[step.inputs["L"]]
        elif step.kernel is primitives.joined_lod:
            levels = zip(*(self.terms[node].numbers or () for node in step.inputs["L"]))
            joined = [self.draft.assign("lengths", f"torch.cat([{', '.join(level)}])") for level in levels]
            self.terms[step.outputs["Out"]].numbers = joined if self.terms[step.outputs["Out"]].example else []
        elif step.op is not None and step.op._sub_blocks():
            self._write_block_op(step)
        elif self.has_lists and self._write_list(step):
            pass
        elif step.kernel is not primitives.random_state and not self._write_by_table(step):
            self._write_kernel(step)

    def _write_detach(self, source: Node, result: Node) -> None:
        term = self._bound(source)[0]
        if term.learned and term.weight is None and isinstance(term.example, Tensor):
            term = Term(self.draft.assign(source.name, f"{term.code}.detach()"), term.example)
            self.draft.tensors.add(term.code)
        self.terms[result] = term

    def _name_outputs(self, step: Step, slot: str) -> str:
        """New variables for an output slot, as the target of an assignment."""
        names = []
        for node in listed(step.outputs[slot]):
            names.append(self.draft.temporary(node.name if node else ""))
            if node in self.terms:
                self.terms[node].code = names[-1]  # type: ignore[index]
                if isinstance(self.terms[node].example, Tensor):  # type: ignore[index]
                    self.draft.tensors.add(names[-1])
        return targets(names or [self.draft.temporary("")], unpack=isinstance(step.outputs[slot], list) and bool(names))

    def _write_by_table(self, step: Step) -> bool:
        writer = WRITERS.get(step.type)
        if writer is None:
            return False
        slots = writer.outputs or tuple(step.outputs)[:1]
        given = {slot: nodes for slot, operand in step.inputs.items() if (nodes := nodes_in(operand))}
        dense = all(isinstance(self._bound(node)[0].example, Tensor) for nodes in given.values() for node in nodes)
        if not (dense and given.keys() <= writer.inputs and set(self._needed(step)) <= set(slots)):
            return False
        site = Site(self.draft, step, self.terms, self.readers)
        if (expression := writer.write(site)) is None:
            return False
        if site.absorbed:
            self.absorbed.add(site.absorbed)
        if expression.isidentifier():
            self.terms[site.result].code = expression
        else:
            self.draft.line(f"{targets([self._name_outputs(step, slot) for slot in slots])} = {expression}")
            if site.is_random:
                self.draft.ordered.add(self.terms[site.result].code)
        if site.numbers:
            self.terms[site.result].numbers = site.numbers
        return True

    def _argument(self, node: Node | None, ragged: bool) -> str:
        value, lod = UNSET if node is None else self._bound(node)
        if node is None or not ragged:
            return self.draft.code(value)
        offsets = [call(self.draft.bundle.add(helpers.to_offsets), *lod.numbers)] if lod.numbers else []
        return call(self.draft.bundle.add(Ragged), self.draft.code(value), *offsets)

    def _write_kernel(self, step: Step) -> None:
        """Call a copy of the op's own kernel."""
        draft, needed = self.draft, self._needed(step)
        if step.effect or "scope" in step.supplied or "operator" in step.keywords or step.type == "torch_module":
            raise NotImplementedError("it needs fluid or the script at run time")
        function, arguments = draft.bundle.add(step.kernel, step.type), []
        for slot, operand in step.inputs.items():
            items = [self._argument(node, slot in step.ragged_inputs) for node in listed(operand)]
            arguments.append(f"[{', '.join(items)}]" if isinstance(operand, list) else items[0])
        slots = list(step.definition.inputs.values()) if step.definition else []
        while slots and slots.pop().optional and arguments[-1] == "None":
            arguments.pop()
        keywords = {key: "device" if key == "device" else literal(value) for key, value in step.keywords.items()}
        if "wanted" in step.supplied:
            keywords["wanted"] = literal(frozenset(needed))
        names = [self._name_outputs(step, slot) if slot in needed else draft.temporary("") for slot in step.outputs]
        draft.line(f"{targets(names)} = {call(function, *arguments, **keywords)}")
        if step.definition and step.definition.random:
            draft.ordered.update(re.findall(r"\w+", " ".join(names)))
        for node in (node for slot in needed if slot in step.ragged_outputs for node in nodes_in(step.outputs[slot])):
            value, lod = self._bound(node)
            levels = [f"{value.code}.lod[{level}]" for level in range(len(lod.example))]
            lod.numbers = [draft.assign("lengths", call(draft.bundle.add(helpers.to_lengths), x)) for x in levels]
            value.code = draft.assign(node.name, f"{value.code}.data")
        if step.type:
            draft.bundled[step.type] = None

    def _write_block_op(self, step: Step) -> None:
        try:
            self.blocks.write(step, find_else(step, self.steps[self.steps.index(step) + 1 :]))
        except _FAILURES as error:
            raise NotImplementedError(f"its block doesn't run on the example: {error}") from error

    def _write_list(self, step: Step) -> bool:
        if step.kernel is primitives.array_or_empty:
            code, result = self._bound(step.inputs["X"])[0].code, self.terms[step.outputs["Out"]]
            result.code = "[]" if code == "None" else code
            return True
        is_array = any(isinstance(self._bound(node)[0].example, TensorArray) for node in step.reads())
        if step.type not in LIST_WRITERS or not is_array:
            return False
        site = Site(self.draft, step, self.terms, self.readers)
        expression, result = LIST_WRITERS[step.type](site), self.terms[step.outputs["Out"]]
        is_simple = expression.isidentifier() or expression == "[]"
        result.code = expression if is_simple else self.draft.assign(step.outputs["Out"].name, expression)
        result.numbers = site.numbers
        return True


def translate(draft: Draft, inputs: Mapping[str, Ragged], weights: Mapping[str, Tensor]) -> str:
    """The source of `forward`, with a temporary for each value."""
    forward, parameters = draft.forward, []
    given = {
        name: (Term("", value, weight=name, learned=forward.is_trainable(name)), UNSET[1])
        for name, value in weights.items()
    }
    for name, (data, lod) in inputs.items():
        code = draft.names.after(draft.wished.get(name) or result_hint(name), "input")
        lengths = [draft.names.after(f"{code}_lengths") for _ in lod]
        draft.inputs.update([code, *lengths])
        draft.tensors.add(code)
        draft.sources[code] = name
        parameters.append(f"{code}: tuple[{', '.join(['Tensor'] * (1 + len(lod)))}]" if lod else f"{code}: Tensor")
        if lod:
            draft.line(f"{', '.join([code, *lengths])} = {code}")
        given[name] = (
            Term(code, data, learned=data.is_floating_point() and not (weights and forward.is_for_training)),
            Term("", lod, lengths),
        )
    source = given[forward.feeds[0]][0].code if inputs else "next(iter(self.state_dict().values()), torch.zeros(0))"
    draft.line(f"device = {source}.device")
    changed = [name for name in weights if name in forward.written]
    with torch.no_grad():
        results = Translation(draft, forward.test.global_block(), given, [*forward.fetches, *changed]).results
    for name in changed:
        if not torch.equal(results[name][0].example, weights[name]):
            writer = next(op for op in forward.test.global_block().ops if name in op._writes())
            draft.refused.setdefault(writer.type, "it changes a stored variable on every run")
    for name in forward.fetches:
        if not isinstance(results[name][0].example, Tensor):
            draft.refused.setdefault("fetch", "an output is not a dense tensor")
    draft.begin(None)
    outputs = [[draft.code(value), *(lod.numbers or ())] for value, lod in map(results.__getitem__, forward.fetches)]
    draft.line(f"return {', '.join(targets(parts) for parts in outputs)}")
    kinds = ["Tensor" if len(parts) == 1 else f"tuple[{', '.join(['Tensor'] * len(parts))}]" for parts in outputs]
    returned = kinds[0] if len(kinds) == 1 else "tuple[Tensor, ...]" if set(kinds) == {"Tensor"} else "tuple"
    return "\n".join([f"def forward({', '.join(['self', *parameters])}) -> {returned}:", *draft.lines])
