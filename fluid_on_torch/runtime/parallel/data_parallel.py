"""One training step over several places, with Paddle's numbers.

Each place runs the forward and backward pass on its own share, so batch norm sees only that share and keeps its own
statistics. The gradients are added up, and whatever depends on them runs once, on the first place.

Places of the CPU take turns. Each GPU gets a copy of the weights before the step, and is given its work while the
others are still at theirs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fluid_on_torch.core import departures
from fluid_on_torch.core.errors import EOFException, InvalidArgumentError, PreconditionError
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.transfers import moved
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Operator, Program
from fluid_on_torch.ops.math.sum import add_all
from fluid_on_torch.runtime import feeding
from fluid_on_torch.runtime.lowering import lowering, primitives
from fluid_on_torch.runtime.lowering.codegen import run_module
from fluid_on_torch.runtime.parallel import scatter_gather

Feed = dict[str, Ragged]
READER_OPS = ("create_py_reader", "create_double_buffer_reader", "read")


def _holds_update(op: Operator) -> bool:
    return op._is_optimize_op() or any(_holds_update(inner) for block in op._sub_blocks() for inner in block.ops)


class DataParallel:
    """A Program divided into what reads batches, what runs on every place, and what runs once."""

    def __init__(self, program: Program, scopes: list[Scope], devices: list[torch.device], trains: bool) -> None:
        self.program, self.scopes, self.devices = program, scopes, devices
        ops = program.global_block().ops
        self.trains = trains and any(op._is_backward_op() for op in ops)
        self.gradients = {name for op in ops if op._is_backward_op() for name in op._attrs.get("op_role_var", [])[1::2]}
        if any(_holds_update(op) and not op._is_optimize_op() for op in ops):
            raise NotImplementedError("an optimizer inside control flow can't train on more than one place")
        self.readers = [op for op in ops if op.type in READER_OPS]
        self.reads = [op for op in ops if op.type == "read"]
        self._after_last_step: dict[str, tuple[int, int]] = {}
        self.each: list[Operator] = []
        self.once: list[Operator] = []
        self.after: list[Operator] = []
        """What needs both a place's own values and the step's outcome, such as a metric built after `minimize`."""
        self._divide([op for op in ops if op.type not in READER_OPS])
        self.written_each, self.written_once, self.written_after = (
            {name for op in part for name in op._writes()} for part in (self.each, self.once, self.after)
        )
        self.read_each, self.read_once, self.read_after = (
            list(dict.fromkeys(name for op in part for name in op._reads()))
            for part in (self.each, self.once, self.after)
        )

    def _divide(self, ops: list[Operator]) -> None:
        variables = self.program.global_block().vars
        written = {name for op in ops for name in op._writes()}
        varying = {name for name, variable in variables.items() if not (variable.persistable or name in written)}
        common: set[str] = set()
        late: set[str] = set()
        held: set[str] = set()
        for op in ops:
            reads, writes = set(op._reads()), set(op._writes())
            if op._is_optimize_op() or (reads & common and not reads & varying):
                if clash := reads & late or writes & held:
                    raise NotImplementedError(
                        f"on more than one place, a step can't go on from {min(clash)} to another update: it involves "
                        "both a place's own data and an earlier update. Give each optimizer a Program, or use one place"
                    )
                self.once.append(op)
                common |= writes
            elif reads & common or reads & late:
                self.after.append(op)
                late |= writes
                varying |= writes
                held |= reads
            else:
                self.each.append(op)
                varying |= writes if reads & varying else set()
                summed = set(op._attrs.get("op_role_var", [])[1::2] if op._is_backward_op() else ())
                common |= summed
                varying -= summed

    def _run(self, part: str, feed: Feed, fetched: Sequence[str], scope: Scope, device: torch.device) -> Feed:
        block, ops = self.program.global_block(), getattr(self, part)

        def lower(observed: bool) -> Any:
            return lowering.lower(block, list(feed), fetched, device, ops=ops, observed=observed)

        compiled = lowering.cached(self.program, (part, tuple(feed), tuple(fetched), device), lower)
        return dict(zip(fetched, run_module(compiled, scope, [feeding.fed_to(x, device) for x in feed.values()])))

    def _split(self, feed: Mapping[str, Any]) -> list[Feed]:
        places, pieces = len(self.scopes), {}
        for name, data in feed.items():
            variable = self.program.global_block().var(name)
            value = feeding.as_value(data, variable)
            feeding.check_feed(variable, value, places)
            pieces[name] = scatter_gather.split(value, places), variable.persistable
        counts = {len(items) for items, persistable in pieces.values() if not persistable} or {places}
        count = min(counts)
        for name, (items, persistable) in pieces.items():
            if persistable and len(items) == 1:
                items *= count
            if len(items) < (places if self.trains else count) or len(counts) > 1:
                raise PreconditionError(
                    f"the feed {name} has samples for {len(items)} of the {places} places: "
                    "drop the last small batch, or use fewer places (CPU_NUM)"
                )
        return [{name: items[place] for name, (items, _) in pieces.items()} for place in range(count)]

    def feeds(self, feed: Any) -> list[Feed]:
        """Each place's feeds: from one dict to split or a dict per place, and from the Program's readers."""
        block, places = self.program.global_block(), len(self.scopes)
        if isinstance(feed, (list, tuple)):
            if not 0 < len(feed) <= places or (self.trains and len(feed) < places):
                raise InvalidArgumentError(f"got {len(feed)} feed dicts for {places} places")
            feeds = [
                {n: feeding.prepare_feed(v, block.var(n), device) for n, v in item.items()}
                for item, device in zip(feed, self.devices)
            ]
        else:
            feeds = self._split(feed or {})
        names = [name for op in self.reads for name in op.output("Out")]
        for place, own in enumerate(feeds if names else ()):
            try:
                own |= self._run("readers", {}, names, self.scopes[0], self.devices[place])
            except EOFException:
                if place == 0 or self.trains or any(op._attrs.get("drop_last", True) for op in self.reads):
                    raise
                return feeds[:place]
        return feeds

    def _give_own_state(self, names: set[str]) -> None:
        """The persistable variables that a place writes are its own. They start as copies of the first place's."""
        block = self.program.global_block()
        for name in names:
            if name in block.vars and block.vars[name].persistable:
                for scope in self.scopes[1:]:
                    if name not in scope._variables:
                        scope.var(name).store(primitives.own(self.scopes[0].value(name)))

    def _run_everywhere(self, part: str, feeds: list[Feed], read: Sequence[str], fetched: Sequence[str]) -> list[Feed]:
        """All the copies come first, since a copy between GPUs waits for the work that its source has been given."""
        scopes = [self._with_replicas(place, [*read, *fetched]) for place in range(len(feeds))]
        return [self._run(part, own, fetched, scope, device) for own, scope, device in zip(feeds, scopes, self.devices)]

    def _with_replicas(self, place: int, names: Sequence[str]) -> Scope:
        """A place's Scope for one step, with its device's copies of the values that the first place keeps."""
        scope, device = self.scopes[place], self.devices[place]
        if device == self.devices[0]:
            return scope
        replicas = Scope(scope)
        for name in names:
            if name not in scope._variables and (value := scope.value(name)) is not None:
                replicas.var(name).store(moved(value, device), primitives.load_lod(name=name, scope=scope))
        return replicas

    def run(self, feed: Any, fetched: Sequence[str]) -> list[list[Ragged]]:
        """One step. Returns each fetched variable's value on every place."""
        feeds = self.feeds(feed)
        is_watched = self.trains and self.devices[0].type == "cpu" and departures.is_watched("data_parallel_set_weight")
        for name, version in self._versions().items() if is_watched else ():
            if self._after_last_step.get(name, version) != version:
                departures.meet("data_parallel_set_weight", name)
        local = self.written_each | set(feeds[0])
        self._give_own_state((local | self.written_after) - self.written_once)
        given = [name for name in self.read_after if name in local or name in self.written_once]
        wanted = [*given, *(name for name in fetched if name not in self.written_after)]
        handed_over = [name for name in self.read_once if name in local]
        asked = list(dict.fromkeys([*handed_over, *(name for name in wanted if name not in self.written_once)]))
        results = self._run_everywhere("each", feeds, self.read_each, asked)
        for name in self.gradients.intersection(asked):
            total = Ragged(add_all([moved(result[name].data, self.devices[0]) for result in results]))
            for result in results:
                result[name] = total
        if self.once:
            late = [name for name in dict.fromkeys(wanted) if name in self.written_once]
            first = {name: results[0][name] for name in handed_over}
            common = self._run("once", first, late, self.scopes[0], self.devices[0])
            results = [result | common for result in results]
        if self.after:
            last = [name for name in dict.fromkeys(fetched) if name in self.written_after]
            feeds = [{name: result[name] for name in given} for result in results]
            for result, more in zip(results, self._run_everywhere("after", feeds, self.read_after, last)):
                result |= more
        self._after_last_step = self._versions() if is_watched else {}
        return [[result[name] for result in results] for name in fetched]

    def _versions(self) -> dict[str, tuple[int, int]]:
        """For each parameter, what changes when it is set."""
        values = {parameter.name: self.scopes[0].value(parameter.name) for parameter in self.program.all_parameters()}
        return {
            name: (value.data_ptr(), value._version)
            for name, value in values.items()
            if isinstance(value, torch.Tensor)
        }
