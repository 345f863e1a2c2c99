"""A region of steps, which runs them as usual until a replay has proved to give the same results.

For each set of input shapes it goes through three stages: it counts runs, it records one, and on the next it runs
both ways and compares. Regions are pure, so whenever a replay fails, the usual run can start over.
"""

from __future__ import annotations

import contextlib
import logging
import math
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import seeding
from fluid_on_torch.core.torch_private import autograd_skipped, has_modes
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.codegen import Compiled
from fluid_on_torch.runtime.lowering.replay import inductor, recorder
from fluid_on_torch.runtime.lowering.replay.rewrite import rewrite
from fluid_on_torch.runtime.lowering.replay.simplify import simplify
from fluid_on_torch.runtime.lowering.replay.source import write_function
from fluid_on_torch.runtime.lowering.replay.trace import Trace, leaves, substituted

RUNS_BEFORE_RECORDING = 8
"""Recording costs as much as some dozens of small steps, so what runs only a few times isn't worth it."""
MOST_REPLAYS, MOST_SHAPES = 16, 256
MOST_GUARDS = 8
"""More than this is a loop whose length depends on values. Its body is a region of its own."""
LARGEST_MEAN_SIZE = 1 << 16
"""Where the calls give more elements than this in the mean, the kernels take all the time."""
_BACK_OFF, _RUNS_THAT_PAY = 8, 200
_COMPILED_TOLERANCE = 1e-3

logger = logging.getLogger(__name__)
Replay = Callable[..., list[Any]]


@dataclass(slots=True)
class _Stage:
    """How far one set of shapes has come. A replay that fails early makes it wait longer for the next recording."""

    patience: int
    runs: int = 0
    trace: Trace | None = None
    replay: Replay | None = None
    is_random: bool = False
    copies: Sequence[int] = ()
    """Which of the replay's results must still be copied."""

    def start_over(self) -> None:
        if self.runs < self.patience + _RUNS_THAT_PAY:
            self.patience *= _BACK_OFF
        self.runs, self.trace, self.replay = 0, None, None


def _signature(values: Sequence[Any]) -> Hashable | None:
    """All that a trace depends on. None if there is a LoD or the like, or if autograd is recording the inputs."""
    parts: list[Any] = [seeding.default_generator._is_seeded, torch.is_autocast_enabled("cpu")]
    for value in values:
        if type(value) is Tensor and not value.requires_grad:
            parts += value.shape, value.stride(), value.dtype, value.is_cpu
        elif value is None or (isinstance(value, tuple) and not value):
            parts.append(type(value))
        else:
            return None
    return tuple(parts)


@contextlib.contextmanager
def _draws_undone(trace: Trace) -> Iterator[None]:
    with torch.random.fork_rng(devices=[], enabled=trace.is_random):
        yield


def _holds(trace: Trace, values: Sequence[Any]) -> bool:
    """Whether the guards hold for other inputs than the recorded ones. If not, compiling would be wasted."""
    with _draws_undone(trace), autograd_skipped(), contextlib.suppress(Exception):
        write_function(trace)(*values)
        return True
    return False


def _agree(ours: list[Any], expected: list[Any], tolerance: float) -> bool:
    """With no tolerance, bit for bit. Else within that share of each tensor's largest value, or of a small one."""
    if substituted(ours, Tensor, lambda x: (x.shape, x.dtype)) != substituted(
        expected, Tensor, lambda x: (x.shape, x.dtype)
    ):
        return False
    for a, b in zip(leaves(ours, Tensor), leaves(expected, Tensor)):
        margin = tolerance * max(float(b.abs().max()), 0.01) if tolerance and b.is_floating_point() and b.numel() else 0
        if not (torch.equal(a, b) or (math.isfinite(margin) and torch.allclose(a, b, 0, margin, equal_nan=True))):
            return False
    return True


def _fastest(candidates: Sequence[Replay], values: Sequence[Any]) -> Replay:
    """They take turns, at least three, and small ones for about a twentieth of a second."""
    best, turns, end = dict.fromkeys(candidates, math.inf), 0, time.perf_counter() + 0.05
    while turns < 3 or time.perf_counter() < end:
        turns += 1
        for candidate in candidates:
            began = time.perf_counter()
            candidate(*values)
            best[candidate] = min(best[candidate], time.perf_counter() - began)
    logger.debug("compiled, and replayed from Python: %s seconds", list(best.values()))
    return min(best, key=best.__getitem__)


class Region:
    """Called with the values of its input Nodes, it returns those of its output Nodes.

    The results at the positions in `owned` share their memory with nothing, as if they had been through `own`.
    """

    def __init__(self, plain: Compiled, compiles: bool, owned: Sequence[int] = ()) -> None:
        self.plain, self.compiles, self.owned = plain, compiles, owned
        self.__name__ = "region"
        self.stages: dict[Hashable, _Stage] = {}
        self.refusal: str | None = None
        """Why it will never be replayed, if that is known."""

    def run_plain(self, *values: Any) -> list[Any]:
        return self.plain(None, *values)

    def __call__(self, values: list[Any]) -> list[Any]:
        signature = None if self.refusal else _signature(values)
        stage = (self.stages.get(signature) or self._new_stage(signature)) if signature else None
        # Compiled code runs past the dispatcher, so the recording of an outer region would miss it.
        if not stage or ((self.compiles or not stage.replay) and has_modes()):
            results, copies = self.plain(None, *values), self.owned
        elif (replay := stage.replay) is None:
            results, copies = self._advance(stage, values), self.owned
        else:
            stage.runs += 1
            state, has_failed = torch.get_rng_state() if stage.is_random else None, False
            try:
                with autograd_skipped():
                    results, copies = replay(*values), stage.copies
            except Exception:  # A guard has failed; or the input is bad, and the usual run will say how.
                stage.start_over()
                has_failed = True
            if has_failed:
                if state is not None:
                    torch.set_rng_state(state)
                results, copies = self.plain(None, *values), self.owned
        for position in copies:
            results[position] = primitives.own(results[position])
        return results

    def _new_stage(self, signature: Hashable) -> _Stage:
        if len(self.stages) >= MOST_SHAPES:
            self.stages = {key: stage for key, stage in list(self.stages.items()) if stage.replay}
        return self.stages.setdefault(signature, _Stage(1 if self.compiles else RUNS_BEFORE_RECORDING))

    def _advance(self, stage: _Stage, values: list[Any]) -> list[Any]:
        trace, stage.trace = stage.trace, None
        if trace is not None:
            return self._prove(stage, trace, values)
        stage.runs += 1
        if stage.runs < stage.patience or sum(bool(x.replay) for x in list(self.stages.values())) >= MOST_REPLAYS:
            return self.plain(None, *values)
        results, recorded = recorder.record(self.run_plain, values)
        if not isinstance(recorded, str):
            stage.trace = recorded
        elif stage.runs > 1:  # A first run also fills the kernels' caches, so it may do what no later one does.
            self._refuse(recorded)
        return results

    def _refuse(self, reason: str) -> None:
        logger.debug("a region is not replayed: %s", reason)
        self.refusal, self.stages = reason, {}

    def _objection(self, trace: Trace) -> str | None:
        if sum(call.is_guard for call in trace.calls) > MOST_GUARDS:
            return "the host reads too many values"
        slots = [slot for call in trace.calls for slot in call.gives()]
        if trace.is_random and any(slot.layout.device.type != "cpu" for slot in slots):
            return "the device's draws could not be taken back"
        given = {slot.layout.memory for slot in trace.inputs if slot}
        size = sum(slot.layout.size for slot in slots if slot.layout.memory not in given)
        return "its tensors are large" if not self.compiles and size > LARGEST_MEAN_SIZE * len(trace.calls) else None

    def _prove(self, stage: _Stage, trace: Trace, values: list[Any]) -> list[Any]:
        """Run as usual, and from now on use the replay if it gives the same. The inputs are not the recorded ones."""
        simplify(trace)
        if objection := self._objection(trace):
            self._refuse(objection)
            return self.plain(None, *values)
        candidates: list[tuple[Replay, float]] = []
        if self.compiles and inductor.can_compile(trace) and _holds(trace, values):
            try:
                candidates.append((inductor.compile_trace(trace, values), _COMPILED_TOLERANCE))
            except Exception as error:
                warnings.warn(f"--compile failed for part of the Program, which runs without it: {error}", stacklevel=2)
                self.compiles = False
        rewrite(trace)
        candidates.append((in_python := write_function(trace), 0.0))
        found = {}
        for replay, tolerance in candidates:
            with _draws_undone(trace), autograd_skipped(), contextlib.suppress(Exception):
                found[replay] = replay(*values), tolerance
        expected = self.plain(None, *values)
        proved = [replay for replay, (results, tolerance) in found.items() if _agree(results, expected, tolerance)]
        if not proved:
            logger.debug("a replay %s", "gave other results" if found else "failed a guard")
            stage.start_over()
            return expected
        with _draws_undone(trace), autograd_skipped():
            chosen = _fastest(proved, values) if proved[1:] else proved[0]
        fresh = trace.fresh_outputs() if chosen is in_python else ()
        stage.copies = [position for position in self.owned if position not in fresh]
        stage.is_random, stage.replay = trace.is_random, chosen
        return expected
