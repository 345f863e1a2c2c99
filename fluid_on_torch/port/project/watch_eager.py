"""Capturing the first training steps of dygraph code: the ops before a `backward`, and the update after it."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from fluid_on_torch.core.errors import UnsupportedError, format_origin, user_origin
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import VarBase, eager, mode
from fluid_on_torch.optimizer.base import Optimizer, Pairs
from fluid_on_torch.port.exporting import tracing
from fluid_on_torch.port.exporting.outline import Outline
from fluid_on_torch.port.exporting.tracing import Trace, value_of
from fluid_on_torch.port.project import capture, recipe, schedules
from fluid_on_torch.port.project.capture import Capture, Finish, Step, refusal, wrap


class Watcher:
    """Traces the main thread's ops, and calls `finish` after the last wanted step of the first optimizer."""

    def __init__(self, outline: Outline, wanted: int, finish: Finish) -> None:
        self.outline, self.wanted, self.finish = outline, wanted, finish
        self.steps: list[Step] = []
        self._process, self._patches = os.getpid(), contextlib.ExitStack()
        self._trace, self._is_paused = Trace(), False
        self._pending: list[tuple[Trace, str, float]] = []
        self._traces: list[tuple[Trace, str]] = []
        self._optimizer: Optimizer | None = None
        self._rules: dict[str, recipe.Rule] = {}
        self._start: dict[str, Tensor] = {}
        self._last: dict[str, Tensor] = {}
        self._left: dict[str, None] = {}
        self._positions: list[int] = []
        self._is_updated = False
        wrap(self._patches, Layer, "__call__", self._call)
        wrap(self._patches, VarBase, "backward", self._backward)
        wrap(self._patches, VarBase, "detach", self._detach)
        wrap(self._patches, Optimizer, "apply_gradients", self._unseen)
        wrap(self._patches, Optimizer, "_create_optimization_pass", self._optimize)
        mode.set(interceptors=(self._intercept,))
        self._patches.callback(mode.set, interceptors=())

    def stop(self) -> None:
        self._patches.close()

    @property
    def _listens(self) -> bool:
        is_main = os.getpid() == self._process and threading.current_thread() is threading.main_thread()
        return is_main and mode.eager and not self._is_paused and mode.training

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def _unseen(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self._paused():
            return original(*args, **kwargs)

    def value_is_shown(self, tensor: Any) -> None:
        """Printing changes nothing."""

    def convert(self, function: Any) -> Any:
        """The code runs as it is written."""
        return function

    def value_is_read(self, tensor: Any) -> None:
        if self._listens:
            self._trace.value_is_read(tensor)

    def _detach(self, original: Any, tensor: VarBase) -> Any:
        with mode.own(tracer=self) if self._listens else contextlib.nullcontext():  # So that it is an op.
            return original(tensor)

    def _call(self, original: Any, layer: Layer, *args: Any, **kwargs: Any) -> Any:
        if not self._listens:
            return original(layer, *args, **kwargs)
        self._end_step()
        with mode.own(tracer=self):
            return self._trace.call_layer(original, layer, *args, **kwargs)

    def _intercept(self, call: eager.Call, proceed: Any) -> Any:
        if not self._listens:
            return proceed(call)
        for tensor in (x for given in call.inputs.values() for x in given):
            if tensor.persistable and tensor.name not in self._start and isinstance(tensor._data, Tensor):
                self._start[tensor.name] = value_of(tensor).data
        masks = len(self._trace.masks)
        result = self._trace(call, proceed)
        if len(self._trace.masks) > masks and capture.is_replayed(self._trace.block.ops[-1]):
            torch.manual_seed(sum(map(capture.is_replayed, self._trace.block.ops)))
        return result

    def _backward(self, original: Any, loss: VarBase, *args: Any, **kwargs: Any) -> Any:
        if self._listens:
            self._end_step()
            self._trace.name_locals()
            self._pending.append((self._trace, self._trace.find(loss).name, float(loss._data.detach().sum())))
            if len(self.steps) == 0:
                self._reader = capture.loop_around(user_origin(8))
            self._trace = Trace()
        return self._unseen(original, loss, *args, **kwargs)

    def _weights(self) -> dict[str, Tensor]:
        return {name: value_of(tensor).data for name, tensor in self._traces[0][0].weights.items()}

    def _end_step(self) -> None:
        """The next step begins, so all the updates of the last one are done."""
        if self._is_updated:
            self._is_updated, now = False, self._weights()
            if changed := next(
                (name for name in self._rules if name in now and not torch.equal(now[name], self._last[name])), None
            ):
                self._left[capture.CHANGED_BETWEEN_STEPS.format(step=len(self.steps), name=changed)] = None
            if changed or len(self.steps) == self.wanted:
                self.finish(self.capture)
        if not self._trace.returned and not self._trace.is_in_a_call:
            torch.manual_seed(0)

    def _optimize(self, original: Any, optimizer: Optimizer, pairs: Pairs) -> Any:
        if not mode.eager or os.getpid() != self._process:
            return original(optimizer, pairs)
        self._optimizer = self._optimizer or optimizer
        if optimizer is not self._optimizer:
            where = capture.place(*user_origin(1)[0][:2])
            self._left[f"The optimizer that steps at {where}. Only the first that trains is ported."] = None
            self._pending.clear()
            return original(optimizer, pairs)
        if len(self._pending) > 1:
            where = format_origin(user_origin(1))
            self.finish(refusal(f"the script calls backward() several times for the update at:\n{where}"))
        if self._pending:
            self._add_step(optimizer, *self._pending.pop())
        if not self.steps:
            return original(optimizer, pairs)
        create = optimizer._create_global_learning_rate

        def before_the_update() -> None:
            if len(self.steps) == 1:
                self._learn_rules(optimizer, pairs)
            create()

        with mock.patch.object(optimizer, "_create_global_learning_rate", before_the_update), self._paused():
            ops = original(optimizer, pairs)
        self._last, self._is_updated = self._weights(), True
        self.steps[-1].rate = float(optimizer._global_learning_rate()._data)
        self.steps[-1].changes = capture.distances(self._start, self._last)
        return ops

    def _add_step(self, optimizer: Optimizer, trace: Trace, loss: str, value: float) -> None:
        if not self.steps:
            self._schedule = copy.deepcopy(optimizer._learning_rate)
        self._positions.append(schedules.position_of(optimizer._learning_rate))
        self._traces.append((trace, loss))
        self.steps.append(Step({}, value, []))

    def _learn_rules(self, optimizer: Optimizer, pairs: Pairs) -> None:
        try:
            self._rules |= recipe.rules_of(optimizer, pairs)
        except UnsupportedError as error:
            self.finish(refusal(str(error)))
        for table in optimizer._accumulators.values():
            self._start |= {x.name: value_of(x).data for x in table.values() if x.name not in self._start}

    def capture(self) -> Capture:
        traces, (first, loss) = [trace for trace, _ in self._traces], self._traces[0]
        live = [{x for op in trace.ops_for([name]) for x in op._writes()} for trace, name in self._traces]
        # A Layer that the loss needs gives all its results, such as the next state, which the script may hand on.
        outputs = [
            [x for group in trace.results if not needed.isdisjoint(group) for x in group]
            for trace, needed in zip(traces, live)
        ]
        ops = [trace.ops_for([name, *more]) for (trace, name), more in zip(self._traces, outputs)]
        tracing.generalize(traces, ops)
        self._start |= tracing.constants_of(traces, [trace.feeds_of(each) for trace, each in zip(traces, ops)])
        feeds = first.feeds_of(ops[0])
        for step, trace, each in zip(self.steps, traces, ops):
            step.inputs = {name: trace.inputs[own] for name, own in zip(feeds, trace.feeds_of(each))}
            step.masks = [
                (x._identity, trace.masks[y._identity]) for x, y in zip(ops[0], each) if capture.is_replayed(y)
            ]
        left = list(self._left)
        for origin in dict.fromkeys(first.origins[name] for name in feeds if name in first.made_inside):
            left.append(f"A tensor that a Layer makes in Python, now an input: {capture.described(*origin[0][:2])}.")
        for origin in dict.fromkeys(first.read_at.values()):
            left.append(f"Python that reads a tensor's value: {capture.described(*origin[0][:2])}.")
        follows_steps = len(set(self._positions)) == len(self._positions)
        schedule = schedules.of_object(self._schedule, self.steps[0].rate, follows_steps)
        first.outline.initializers = self.outline.initializers
        parts = self._start, self.steps, first.outline, self._rules, schedule, self._reader, left
        inside = {op._identity for op in ops[0] if first.in_a_layer(op)}

        def describe(identities: set[int]) -> dict[str, list[str]]:
            return first.describe_layers([op for op in ops[0] if op._identity in identities])

        return Capture(first.program, loss, outputs[0], *parts, inside, describe)
