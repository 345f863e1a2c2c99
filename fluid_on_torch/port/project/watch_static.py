"""Capturing the first training steps of a static Program."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.compare.probe.places import is_users
from fluid_on_torch.core.errors import UnsupportedError, user_origin
from fluid_on_torch.core.names import GRAD
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Operator, OpRole, Program, Variable, mode
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.optimizer.base import Optimizer, Pairs
from fluid_on_torch.port.exporting.outline import Frame, Outline
from fluid_on_torch.port.project import capture, recipe, schedules
from fluid_on_torch.port.project.capture import Capture, Finish, Step, refusal, wrap
from fluid_on_torch.runtime import dataset_loop, executor
from fluid_on_torch.runtime.lowering import observers
from fluid_on_torch.runtime.parallel import compiled_program, data_parallel

_ANONYMOUS = ("__call__", "__init__", "forward", "call", "net", "ops")
"""Methods that go by their class's name."""
_GENERATED = re.compile(r"_generated_var|reader.*_\d+$|\.tmp_\d+$")


class _Masks(observers.Observer):
    """Keeps the dropout masks of the forward pass."""

    def __init__(self) -> None:
        self.masks: list[tuple[int, Tensor]] = []
        self.is_forward = True

    def before(self, op: Operator) -> None:
        self.is_forward &= not op._is_backward_op()

    def after(self, op: Operator, outputs: dict[str, Any]) -> None:
        if self.is_forward and capture.is_replayed(op):
            self.masks.append((op._identity, outputs[op.output("Mask")[0]].bool().cpu()))
            torch.manual_seed(len(self.masks))


class _Update:
    """One optimizer in one Program."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.origin = optimizer, user_origin(1)
        self.rules: dict[str, recipe.Rule] = {}
        self.rate = optimizer._global_learning_rate().name
        self.refusal = ""


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _copied(value: Ragged) -> Ragged:
    return Ragged(value.data.detach().to("cpu", copy=True), value.lod)


class Watcher:
    """Follows the first Program that trains, and calls `finish` after its last wanted step."""

    def __init__(self, outline: Outline, wanted: int, finish: Finish) -> None:
        self.outline, self.wanted, self.finish = outline, wanted, finish
        self.steps: list[Step] = []
        self._process, self._patches = os.getpid(), contextlib.ExitStack()
        self._calls: dict[FrameType, int] = {}
        self._updates: dict[int, _Update] = {}
        """By the identities of their ops."""
        self._chosen: _Update | None = None
        self._left: dict[str, None] = {}
        self._fetched: dict[str, None] = {}
        self._last: dict[str, Tensor] = {}
        self._positions: list[int] = []
        wrap(self._patches, Operator, "__init__", self._build)
        wrap(self._patches, Optimizer, "_create_optimization_pass", self._optimize)
        for module, name in ((executor, "execute"), (compiled_program, "execute"), (dataset_loop, "_step")):
            wrap(self._patches, module, name, self._execute)
        several = refusal("the script trains on several places: set CPU_NUM=1, or let it see one GPU")
        wrap(self._patches, data_parallel.DataParallel, "run", lambda *args: finish(several))

    def stop(self) -> None:
        self._patches.close()

    def _build(self, original: Any, op: Operator, *args: Any, **kwargs: Any) -> None:
        original(op, *args, **kwargs)
        if not op._type or op._role & (OpRole.Backward | OpRole.Optimize) or mode.eager:
            return
        frames: list[Frame] = []
        inner: dict[str, str] = {}
        for frame in _user_frames():
            code, variables = frame.f_code, frame.f_locals
            named = {x.name: local for local, x in reversed(list(variables.items())) if isinstance(x, Variable)}
            inner = inner | dict(reversed(named.items()))
            if not code.co_flags & inspect.CO_NESTED and not (code.co_name[0] == "<" and code.co_name != "<module>"):
                call = self._calls.setdefault(frame, len(self._calls) + 1)
                known = self.outline.locals.setdefault(call, {})
                known |= {name: local for name, local in inner.items() if name not in known}
                is_anonymous = code.co_name in _ANONYMOUS and "self" in variables
                frames.append(Frame(call, type(variables["self"]).__name__ if is_anonymous else code.co_name))
                inner = {}
        self.outline.frames[op._identity] = tuple(reversed(frames))

    def _optimize(self, original: Any, optimizer: Optimizer, pairs: Pairs) -> Any:
        ops = original(optimizer, pairs)
        if not mode.eager:
            new = _Update(optimizer)
            same = (x for x in self._updates.values() if x.optimizer is optimizer and x.rate == new.rate)
            update = next(same, new)
            try:
                update.rules |= recipe.rules_of(optimizer, pairs)
            except UnsupportedError as error:
                update.refusal = str(error)
            self._updates |= {op._identity: update for op in ops}
        return ops

    def _stored(self, scope: Scope, names: Any) -> dict[str, Tensor]:
        values = ((name, scope.value(name)) for name in names)
        return {name: x.detach().to("cpu", copy=True) for name, x in values if isinstance(x, Tensor)}

    def _begin(self, program: Program, feed: Mapping[str, Any], scope: Scope, update: _Update) -> None:
        block = program.global_block()
        seeds = [op for op in block.ops if op._role == OpRole.Backward | OpRole.Loss]
        if update.refusal or len(seeds) != 1:
            self.finish(refusal(update.refusal or "the Program must minimize one loss, with one optimizer"))
        before = set(block.ops[: block.ops.index(seeds[0])])
        self._chosen, self._program, self._loss = update, program, seeds[0].output_arg_names[0].removesuffix(GRAD)
        reads = [op for op in block.ops if op.type == "read"]
        fed = dict.fromkeys([*feed, *(name for op in reads for name in op.output("Out"))])
        self._forward = prune.copy(program, lambda op: op.block is not block or op in before)
        needed = prune.towards(self._forward, list(fed), [self._loss]).global_block()
        self._feeds = [name for name in block.vars if name in fed and name in needed.vars]
        self._start = self._stored(scope, [x.name for x in program.list_vars() if x.persistable])
        self._weights = [name for name in needed.vars if name in self._start and name not in fed]
        self._reader = capture.loop_around(user_origin(8))
        if reads and reads[0]._origin:
            self._reader += f", from the loader at {capture.place(*reads[0]._origin[0][:2])}"
        self._schedule = (
            copy.deepcopy(source) if hasattr(source := update.optimizer._learning_rate, "last_epoch") else None
        )

    def _execute(self, original: Any, program: Program, feed: Any, fetched: Any, scope: Scope, device: Any) -> Any:
        ops = (op for block in program.blocks for op in block.ops)
        updates = {self._updates[op._identity]: op for op in ops if op._identity in self._updates}
        if not updates or os.getpid() != self._process:
            return original(program, feed, fetched, scope, device)
        if len(updates) > 1 or any(op.block.idx for op in updates.values()):
            self.finish(refusal("the Program has several optimizers, or one under a condition: port those by hand"))
        (update,) = updates
        if self._chosen is None:
            self._begin(program, feed, scope, update)
        elif update is not self._chosen:
            where = capture.place(*update.origin[0][:2]) if update.origin else "another place"
            self._left[f"The optimizer at {where} and its Program. Only the first that trains is ported."] = None
            return original(program, feed, fetched, scope, device)
        now = self._stored(scope, self._last)
        if changed := next((name for name, value in self._last.items() if not torch.equal(value, now[name])), None):
            self._left[capture.CHANGED_BETWEEN_STEPS.format(step=len(self.steps), name=changed)] = None
            self.finish(self.capture)
        extra = [self._loss, update.rate, *self._feeds]
        self._positions.append(schedules.position_of(update.optimizer._learning_rate))
        torch.manual_seed(0)
        with observers.observing(masks := _Masks()):
            results = original(program, feed, (*fetched, *extra), scope, device)
        loss, rate, *inputs = map(_copied, results[len(fetched) :])
        self._last = self._stored(scope, self._weights)
        self._fetched |= dict.fromkeys(fetched)
        step = Step(dict(zip(self._feeds, inputs)), float(loss.data), masks.masks, float(rate.data))
        step.changes = capture.distances(self._start, self._last)
        self.steps.append(step)
        if len(self.steps) == self.wanted:
            self.finish(self.capture)
        return results[: len(fetched)]

    def capture(self) -> Capture:
        assert self._chosen is not None
        update, block, first = self._chosen, self._program.global_block(), self.steps[0].rate
        if self._schedule is not None:
            schedule = schedules.of_object(self._schedule, first, len(set(self._positions)) == len(self._positions))
        else:
            schedule = schedules.of_program(self._program, update.rate, self._start, self.outline.initializers, first)
        constant = schedule.rate if isinstance(schedule.rate, float) else None
        left = list(self._left)
        if others := recipe.find_decoupled_decay(block.ops, update.rules, update.rate, constant):
            left.append(f"Ops other than the optimizer's that change parameters, such as {others[0]}.")
        known = {*self._weights, *(name for rule in update.rules.values() for name in rule.state.values())}
        known |= set(prune.towards(self._program, [], [update.rate]).global_block().vars)
        writers = {name: op for op in block.ops for name in op._writes() if name in self._start and name not in known}
        if places := dict.fromkeys(capture.place(*op._origin[0][:2]) for op in writers.values() if op._origin):
            left.append(f"Stored values that training doesn't need, such as averages or metrics: {', '.join(places)}.")
        self.outline.locals[0] = {
            name: local
            for names in reversed(list(self.outline.locals.values()))
            for name, local in names.items()
            if name == self._loss or (name in self._feeds and _GENERATED.search(name))
        }
        fetched = [name for name in self._fetched if name not in (self._loss, update.rate, *self._feeds)]
        parts = self._start, self.steps, self.outline, update.rules, schedule, self._reader, left
        return Capture(self._forward, self._loss, fetched, *parts)
