"""From a trace to straight-line Python, which calls each ATen op directly and frees each tensor at its last use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from fluid_on_torch.core.values import Ragged, SparseRows, TensorArray
from fluid_on_torch.runtime.lowering.replay.trace import Call, GuardError, Slot, Trace, leaves

_aten = torch.ops.aten
_BY_OVERLOAD = {
    "default": "view t permute expand unsqueeze mm gather index_select",
    "Tensor": "add add_ sub sub_ mul mul_ div div_",
}
_METHODS = {
    **{
        getattr(getattr(_aten, name), overload): name
        for overload, names in _BY_OVERLOAD.items()
        for name in names.split()
    },
    _aten._unsafe_view.default: "view",
    _aten.transpose.int: "transpose",
    _aten.select.int: "select",
    _aten.squeeze.dim: "squeeze",
}
"""Common ops whose method takes the same arguments, and is reached sooner than the op by its schema."""


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"GuardError": GuardError, "TensorArray": TensorArray}
        self.namespace |= {"Ragged": Ragged, "SparseRows": SparseRows}
        self.locals: dict[Slot, str] = {}

    def local(self, slot: Slot) -> str:
        return self.locals.setdefault(slot, f"t{len(self.locals)}")

    def constant(self, value: Any) -> str:
        self.namespace[name := f"c{id(value)}"] = value
        return name

    def expression(self, value: Any) -> str:
        if isinstance(value, Slot):
            return self.locals.get(value) or self.constant(value.constant)
        if isinstance(value, (list, tuple)):
            items = "".join(f"{self.expression(item)}, " for item in value)
            if isinstance(value, (Ragged, SparseRows)):
                return f"{type(value).__name__}({items})"
            return (
                f"[{items}]"
                if isinstance(value, list)
                else f"{'TensorArray' * isinstance(value, TensorArray)}(({items}))"
            )
        return repr(value) if value is None or type(value) in (bool, int) else self.constant(value)

    def target(self, result: Any, needed: dict[Slot, Any]) -> str:
        if isinstance(result, (list, tuple)):
            return "[" + ", ".join(self.target(item, needed) for item in result) + "]"
        return self.local(result) if result in needed and result.constant is None else "_"

    def statement(self, call: Call, needed: dict[Slot, Any]) -> str:
        arguments = [*map(self.expression, call.args)]
        arguments += [f"{name}={self.expression(value)}" for name, value in call.kwargs.items()]
        if call.op in _METHODS and isinstance(call.args[0], Slot):
            text = f"{arguments[0]}.{_METHODS[call.op]}({', '.join(arguments[1:])})"
        else:
            text = f"{self.constant(getattr(call.op, '_op', call.op))}({', '.join(arguments)})"
        if call.is_guard:
            return f"if {text} != {self.constant(call.result)}: raise GuardError"
        return f"{self.target(call.result, needed)} = {text}" if call.gives() else text


def write_function(trace: Trace) -> Callable[..., list[Any]]:
    """The trace as a function of the region's inputs. It raises GuardError where it no longer holds."""
    last_reader: dict[Slot, Call | None] = {slot: call for call in trace.calls for slot in call.reads()}
    last_reader |= dict.fromkeys(leaves(trace.outputs, Slot))
    writer = _Writer()
    parameters = [writer.local(slot) if slot else f"_{position}" for position, slot in enumerate(trace.inputs)]
    lines = []
    for call in trace.calls:
        line = writer.statement(call, last_reader)
        ended = {writer.locals[x] for x in call.reads() if last_reader[x] is call and x in writer.locals}
        lines += [line, f"del {', '.join(sorted(ended))}"] if ended else [line]
    lines.append(f"return {writer.expression(trace.outputs)}")
    source = f"def replay({', '.join(parameters)}):\n    " + "\n    ".join(lines)
    exec(compile(source, "<replay>", "exec"), writer.namespace)
    writer.namespace["replay"].source = source
    return writer.namespace["replay"]
