"""From steps to a torch.fx.GraphModule: straight-line Python that frees each value at its last use."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

import torch
from torch import fx

from fluid_on_torch.core import departures, torch_private
from fluid_on_torch.core.errors import Origin, op_failure
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import Ragged, describe
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads, listed, mapped, nodes_in


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple):
        return len(value) <= 16 and all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float) or (type(value) is str and len(value) < 80)


def _bind(kernel: Callable[..., Any], constants: dict[str, Any], name: str) -> Callable[..., Any]:
    """`kernel` under a name that fx can call, holding the keywords that can't be written as source."""
    call: Any = functools.partial(kernel, **constants)
    call.__name__, call.__qualname__, call.__module__ = name, name, __name__
    return call


def _identifier(text: str) -> str:
    """Names come from model files too, so nothing but word characters may reach the source."""
    return "v_" + re.sub(r"\W+", "_", text, flags=re.ASCII)[:60]


class Compiled:
    """A module called as `module(scope, *inputs)`, which returns a list. With `ragged`, inputs come with their LoD."""

    def __init__(self, inputs: Sequence[Node], steps: Sequence[Step], ragged: bool = True) -> None:
        self._graph, self._used = fx.Graph(), count_reads(steps)
        self._sources: dict[Node, fx.Node] = {}
        self._steps: dict[str, tuple[Any, list[tuple[str, str]]]] = {}
        self._scope = self._graph.placeholder("scope")
        for index, node in enumerate(inputs):
            self._unpack(self._graph.placeholder(f"input_{index}"), node, ragged)
        for step in steps:
            self._add(step)
        self.module = fx.GraphModule(torch.nn.Module(), self._graph, "LoweredProgram")
        self.forward = self.module.forward
        del self._used, self._sources
        self.regions: list[Any] = [step.kernel for step in steps if hasattr(step.kernel, "plain")]
        self.forward.__globals__[departures.ORIGINS] = _Origins(self)

    @property
    def source(self) -> str:
        """The module's Python, followed by that of its regions."""
        return "".join([self.module.code, *(region.plain.source for region in self.regions)])

    def _call(
        self, target: Callable[..., Any], arguments: Sequence[Any], keywords: Any = None, name: str = ""
    ) -> fx.Node:
        # The number keeps fx from searching for a free name, which would make this quadratic.
        unique = f"{_identifier(name or 'item')}_n{len(self._steps)}"
        node = self._graph.create_node("call_function", target, tuple(arguments), keywords or {}, unique)
        self._steps[node.name] = (None, [])
        return node

    def _needed(self, node: Node | None, ragged: bool) -> bool:
        return node is not None and (node in self._used or (ragged and node.lod in self._used))

    def _unpack(self, result: fx.Node, node: Node, ragged: bool) -> None:
        if not ragged:
            self._sources[node] = result
            return
        for index, part in enumerate((node, node.lod)):
            if part is not None and part in self._used:
                self._sources[part] = self._call(operator.getitem, (result, index), name=node.name)

    def _argument(self, node: Node, ragged: bool) -> Any:
        value = self._sources.get(node)
        return self._call(Ragged, (value, self._sources.get(node.lod, ()))) if ragged else value  # type: ignore[arg-type]

    def _add(self, step: Step) -> None:
        arguments = [
            mapped(lambda node: self._argument(node, slot in step.ragged_inputs), operand)  # noqa: B023
            for slot, operand in step.inputs.items()
        ]
        if step.kernel is primitives.give:
            self._graph.output(arguments[0])
            return
        needed = {
            slot: operand
            for slot, operand in step.outputs.items()
            if any(self._needed(node, slot in step.ragged_outputs) for node in nodes_in(operand))
        }
        keywords = step.keywords | ({"wanted": frozenset(needed)} if "wanted" in step.supplied else {})
        literals = {key: value for key, value in keywords.items() if _is_literal(value)}
        target, name = step.kernel, getattr(step.kernel, "__name__", "")
        if len(literals) < len(keywords) or not name.isidentifier() or target.__module__.startswith("torch"):
            constants = {key: value for key, value in keywords.items() if key not in literals}
            target = _bind(
                target, constants, f"{_identifier(name or getattr(step.op, 'type', ''))[2:]}_{len(self._steps)}"
            )
        if "scope" in step.supplied:
            literals["scope"] = self._scope
        first = next((node.name for operand in needed.values() for node in nodes_in(operand)), name)
        result = self._call(target, arguments, literals, first)
        operands = [
            (f"{slot} = {node.name}", self._sources[node].name)
            for slot, operand in step.inputs.items()
            for node in nodes_in(operand)
            if node in self._sources and not slot.startswith("@")
        ]
        self._steps[result.name] = (step.op, operands)
        for index, (slot, operand) in enumerate(step.outputs.items()):
            if slot in needed:
                value = result if len(step.outputs) == 1 else self._call(operator.getitem, (result, index), name=slot)
                for position, node in enumerate(listed(operand)):
                    if node is not None and self._needed(node, slot in step.ragged_outputs):
                        many = isinstance(operand, list)
                        item = self._call(operator.getitem, (value, position), name=node.name) if many else value
                        self._unpack(item, node, slot in step.ragged_outputs)

    def explain(self, error: Exception) -> Exception:
        """`error`, restated for the op at which the module stopped."""
        trace: TracebackType | None = error.__traceback__
        code = type(self.module).forward.__code__
        while trace is not None and trace.tb_frame.f_code is not code:
            trace = trace.tb_next
        if trace is None:
            return error
        op, operands = self._steps.get(self.module.code.split("\n")[trace.tb_lineno - 1].split()[0], (None, []))
        if op is None:
            return error
        values = trace.tb_frame.f_locals
        shown = [f"{label}: {describe(values.get(local))}" for label, local in operands[:12]]
        return op_failure(op.type, error, shown, op._origin)

    def __call__(self, scope: Any, *inputs: Any) -> list[Any]:
        try:
            return self.forward(scope, *inputs)
        except Exception as error:
            explained = self.explain(error)
            if explained is error:
                raise
            raise explained from error


class _Origins:
    """By line of a module's code, where the script built the op that runs there."""

    def __init__(self, compiled: Compiled) -> None:
        self._lines, self._steps = compiled.module.code, compiled._steps

    def get(self, line: int) -> Origin:
        op, _ = self._steps.get(self._lines.split("\n")[line - 1].split()[0], (None, []))
        return () if op is None else op._origin


def run_module(compiled: Compiled, scope: Scope, inputs: Sequence[Ragged]) -> list[Ragged]:
    """Call a lowered module. Whatever the caller has set, it needs autograd and keeps the Program's types."""
    if torch.is_grad_enabled() and not torch_private.is_autocasting():
        return compiled(scope, *inputs)
    with torch.enable_grad(), torch_private.autocast_suspended():
        return compiled(scope, *inputs)
