"""TracedLayer: the ops of one real call of a Layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.dygraph.base import dygraph_only
from fluid_on_torch.dygraph.jit import trace as tracing
from fluid_on_torch.dygraph.jit.trace import Trace
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Program, VarBase, mode
from fluid_on_torch.runtime.executor import Executor


class TracedLayer:
    """The ops of one call of a Layer, as a Program that shares the Layer's parameters. Make it with `trace`."""

    def __init__(
        self, program: Program, parameters: Sequence[VarBase], feed_names: Sequence[str], fetch_names: Sequence[str]
    ) -> None:
        block = program.global_block()
        for parameter in parameters:
            block.var(parameter.name)._captured = parameter
        self._feed_names, self._fetch_names = list(feed_names), list(fetch_names)
        self._trace = Trace(program, Program(), [*map(block.var, feed_names)], [*map(block.var, fetch_names)])
        self._executor, self._has_run = Executor(mode.place), False

    @property
    def program(self) -> Program:
        return self._trace.main_program

    @staticmethod
    @dygraph_only
    def trace(layer: Layer, inputs: Any) -> tuple[Any, TracedLayer]:
        """Call `layer` on a tensor or a list of them, and return its result and the TracedLayer."""
        if not isinstance(layer, Layer):
            raise AssertionError(f"TracedLayer.trace takes a Layer, got {type(layer).__name__}")
        result, trace = tracing.record(layer, inputs if isinstance(inputs, (list, tuple)) else [inputs])
        names = ([variable.name for variable in variables] for variables in (trace.inputs, trace.outputs))
        traced = TracedLayer(trace.main_program, trace.parameters, *names)
        traced._trace.fault = trace.fault
        return result, traced

    def set_strategy(self, build_strategy: Any = None, exec_strategy: Any = None) -> None:
        """On one place, strategies are only hints about speed."""
        if self._has_run:
            raise AssertionError("set_strategy must come before the TracedLayer's first call")

    def _switch(self, is_test: bool = True) -> None:
        for op in self.program.global_block().ops:
            if op.has_attr("is_test"):
                op._set_attr("is_test", is_test)

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        if not isinstance(inputs, (list, tuple)) or len(inputs) != len(self._feed_names):
            raise AssertionError(f"this TracedLayer takes a list of {len(self._feed_names)} inputs")
        self._has_run, scope = True, tracing.scope_with(self._trace.parameters)
        with mode.guard(False):
            return self._executor.run(self.program, dict(zip(self._feed_names, inputs)), self._fetch_names, scope=scope)

    def save_inference_model(
        self, dirname: str, feed: Sequence[int] | None = None, fetch: Sequence[int] | None = None
    ) -> None:
        """Save for `io.load_inference_model`. `feed` and `fetch` choose among the inputs and outputs by position."""
        self._trace.save(dirname, feed, fetch)
