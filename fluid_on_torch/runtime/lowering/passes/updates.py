"""Grouping optimizer ops: those with the same type and attributes become one call that works in place."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from fluid_on_torch.ops.schema.placement import placed_update
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.steps import Node, Step, derive, nodes_in


def _in_place(members: list[Step]) -> Step:
    first = members[0]
    assert first.definition is not None and first.definition.update_group is not None
    group = placed_update(first.definition)
    state = first.definition.state
    positions = [list(first.inputs).index(slot) for slot in state]

    def update(*slots: Any, **attrs: Any) -> Any:
        group(*slots, **attrs)
        return [slots[position] for position in positions] if len(positions) > 1 else slots[positions[0]]

    update.__name__ = f"{first.type}_in_place"
    inputs = {slot: node and [member.inputs[slot] for member in members] for slot, node in first.inputs.items()}
    outputs = {slot: [member.outputs[slot] for member in members] for slot in state.values()}
    return Step(update, inputs, outputs, first.keywords, effect=True, op=first.op).adopt_outputs()


def _state(step: Step) -> list[tuple[Node, Node | None]]:
    assert step.definition is not None
    return [(step.inputs[a], step.outputs[b]) for a, b in step.definition.state.items() if step.inputs[a] is not None]


def _may_give_a_view(step: Step, of: Node) -> bool:
    definition = step.definition
    if definition is None or definition.open_schema or step.forward is not None:  # Lowering's own calls, and blocks.
        return step.kernel is not primitives.own and step.forward is None
    return any(of in nodes_in(step.inputs.get(slot)) for slot in definition.view_of)


class _Grouping:
    """Updates sink past the steps that don't depend on them, until a step with an effect or the end."""

    def __init__(self, steps: list[Step]) -> None:
        self.done: list[Step] = []
        self.groups: dict[str, list[Step]] = defaultdict(list)
        self.waiting: list[Step] = []
        self.late: set[Node] = set()
        self.readers: dict[Node, list[Step]] = defaultdict(list)
        for step in steps:
            for node in step.reads():
                self.readers[node].append(step)
        self.ran: set[Step] = set()

    def can_overwrite(self, step: Step) -> bool:
        """Whether each state is the Scope's own tensor, goes back there, and has no later reader."""
        if step.definition is None or step.definition.update_group is None:
            return False
        return all(
            new is not None and old.home == new.name and all(r is step or r in self.ran for r in self.readers[old])
            for old, new in _state(step)
        )

    def protect_views(self, members: list[Step]) -> None:
        """Copy each state, and each view of one, that is still to be read after the update."""
        pending = [old for member in members for old, _ in _state(member)]
        seen, states, inside = set(pending), set(pending), set(members)
        while pending:
            node = pending.pop()
            later = [r for r in self.readers[node] if r not in self.ran and not (node in states and r in inside)]
            if later:
                self.done.append(copy := derive(primitives.own, node))
                for step in later:
                    step.rewire(lambda read: copy.outputs["Out"] if read is node else read)  # noqa: B023
            for step in self.readers[node]:
                if step in self.ran and _may_give_a_view(step, node):
                    fresh = [new for operand in step.outputs.values() for new in nodes_in(operand) if new not in seen]
                    seen.update(fresh)
                    pending += fresh

    def run(self, step: Step) -> None:
        self.done.append(step)
        self.ran.add(step)

    def close(self) -> None:
        if self.groups:
            members = [member for group in self.groups.values() for member in group]
            self.protect_views(members)
            self.done += map(_in_place, self.groups.values())
            self.ran.update(members)
            for step in self.waiting:
                self.run(step)
        self.groups, self.waiting, self.late = defaultdict(list), [], set()

    def add(self, step: Step) -> None:
        depends = not self.late.isdisjoint(step.reads())
        if step.effect or (depends and step.definition and step.definition.update_group):
            self.close()
            depends = False
        if self.can_overwrite(step):
            self.groups[repr((step.type, step.keywords, [node is None for node in step.inputs.values()]))].append(step)
            self.late.update(step.writes())
            for old, new in _state(step):
                new.home = old.home  # type: ignore[union-attr]
        elif depends:
            self.waiting.append(step)
            self.late.update(step.writes())
        else:
            self.run(step)


def _is_stored_already(step: Step) -> bool:
    if step.kernel is not primitives.store:
        return False
    copy = step.inputs["X"].producer
    return copy.inputs["X"].home == step.keywords["name"]


def group_updates(steps: list[Step]) -> list[Step]:
    grouping = _Grouping(steps)
    for step in steps:
        grouping.add(step)
    return [step for step in grouping.done if not _is_stored_already(step)]
