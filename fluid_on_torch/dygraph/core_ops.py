"""The low-level ways in which scripts run an eager op: `_dygraph_tracer().trace_op` and `core.ops`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core import dialect, torch_private
from fluid_on_torch.core.places import Place
from fluid_on_torch.dygraph.jit.translated_layer import run_program
from fluid_on_torch.framework import VarBase, eager, mode
from fluid_on_torch.framework.eager.codegen import keyword
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.dialects import in_dialect

__all__ = ["Tracer"]

_PASSED_OUTPUTS = {
    "accuracy": ("Correct", "Total"),
    "adam": ("ParamOut", "Moment1Out", "Moment2Out", "Beta1PowOut", "Beta2PowOut"),
    "batch_norm": ("MeanOut", "VarianceOut"),
    "fill_constant": ("Out",),
    "matmul": ("Out",),
    "momentum": ("ParamOut", "VelocityOut"),
    "sgd": ("ParamOut",),
}
"""The outputs that `core.ops` takes after the inputs."""
_RETURNED = {
    "gru_unit": ("Gate", "ResetHiddenPrev", "Hidden"),
    "softmax_with_cross_entropy": ("Softmax", "Loss"),
}
"""Paddle's order of the outputs, where a kernel has another."""


class Tracer:
    """Runs ops, and says whether they are recorded. All tracers share the process's one state."""

    _train_mode = property(lambda self: mode.training, lambda self, training: mode.set(training=training))
    _has_grad = property(
        lambda self: torch.is_grad_enabled(), lambda self, record: torch_private.set_grad_enabled(record)
    )
    _expected_place = property(lambda self: mode.place, lambda self, place: mode.switch(mode.eager, place))

    def train_mode(self) -> None:
        mode.set(training=True)

    def eval_mode(self) -> None:
        mode.set(training=False)

    def trace_op(
        self,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
        stop_gradient: bool = False,
    ) -> None:
        """Run an op, and fill the tensors in `outputs`."""
        if type == "run_program":
            run_program(inputs, outputs, attrs)
        else:
            eager.trace_op(type, inputs, outputs, attrs, stop_gradient)


_tracer = Tracer()


def _dygraph_tracer() -> Tracer | None:
    return _tracer if mode.eager else None


def _dygraph_guard(tracer: Tracer | None) -> contextlib.AbstractContextManager[None]:
    return mode.guard(tracer is not None, shared=True)


def _dygraph_place_guard(place: Place) -> contextlib.AbstractContextManager[None]:
    return mode.guard(mode.eager, place, shared=True)


def _test_eager_guard(place: Place | None = None) -> contextlib.AbstractContextManager[None]:
    """Paddle 2.3's way into its newer engine. Here there is only one, so this just enters dygraph mode."""
    return mode.guard(True, place, shared=True)


def _current_expected_place() -> Place:
    return mode.place


def _var_base_to_np(var_base: VarBase) -> np.ndarray:
    return var_base.numpy()


def _varbase_creator(
    type: Any = None, name: Any = None, shape: Any = None, dtype: Any = None, persistable: Any = None, **kwargs: Any
) -> VarBase:
    return eager.declare(type, name, shape, dtype, persistable=persistable)


@functools.cache
def _signatures() -> dict[str, tuple[list[str], tuple[str, ...]]]:
    """By op type, Paddle 2's arguments and results. `tests/record_op_signatures.py` writes the file."""
    rows = (line.split("\t") for line in Path(__file__).with_name("op_signatures.tsv").read_text().splitlines())
    return {op_type: (arguments.split(), tuple(results.split())) for op_type, arguments, results in rows}


def _call(definition: registry.OpDef, in_place: bool, *arguments: Any) -> Any:
    """Paddle 2 passes every input that it knows, or None; the outputs to write; and the length of each list output."""
    slots, results = _signatures().get(definition.type, ((), ()))
    count = next((index for index, item in enumerate(arguments) if isinstance(item, str)), len(arguments))
    if count != len(slots) or (len(arguments) - count) % 2 or not (in_place or dialect.current().passes_every_slot):
        return _call_as_in_1_8(definition, *arguments)
    given = {slot: value for slot, value in zip(slots, arguments) if value is not None and not isinstance(value, int)}
    into = {slot: given.pop(slot) for slot in results if slot in given and slot not in definition.inputs}
    if in_place:
        into[results[0]] = arguments[0]
    given |= in_dialect(definition.type)
    given |= {keyword(definition, name): value for name, value in zip(arguments[count::2], arguments[count + 1 :: 2])}
    known = tuple(slot for slot in results if slot in definition.outputs)
    written = {slot: value for slot, value in into.items() if slot in known}
    values = into | dict(zip(known, eager.run(definition, given, known, written, False)))
    returned = tuple(VarBase() if values.get(slot) is None else values[slot] for slot in results)
    return returned[0] if len(returned) == 1 else returned


def _call_as_in_1_8(definition: registry.OpDef, *arguments: Any) -> Any:
    first_name = next((index for index, item in enumerate(arguments) if isinstance(item, str)), len(arguments))
    # A bare number is the length of a list output, which the kernel knows.
    tensors, pairs = [item for item in arguments[:first_name] if not isinstance(item, int)], arguments[first_name:]
    passed = _PASSED_OUTPUTS.get(definition.type, ())
    slots = [name for name in definition.inputs if name not in definition.carried]
    required = [name for name in slots if not definition.inputs[name].optional]
    count = len(tensors) - len(passed)
    if len(pairs) % 2 or not len(required) <= count <= len(slots):
        raise TypeError(
            f"core.ops.{definition.type} takes {', '.join([*required, *passed])} and then attribute names and values "
            f"in turn, got {len(tensors)} tensors and {len(pairs)} further arguments"
        )
    given = dict(zip(required if count == len(required) else slots, tensors[:count]))
    given |= {keyword(definition, name): value for name, value in zip(pairs[::2], pairs[1::2])}
    returned = _RETURNED.get(definition.type) or tuple(
        name for name, slot in definition.all_outputs.items() if not slot.optional or name in passed
    )
    results = eager.run(definition, given, returned, dict(zip(passed, tensors[count:])), False)
    return results[0] if len(results) == 1 else results


class _Ops:
    """`ops.<type>(input, ..., "attribute", value, ...)` runs an op. `<type>_` writes into the first input."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        definition = registry.find(op_type.removesuffix("_"))
        if definition is None:
            raise AttributeError(f"core.ops has no {op_type}: fluid_on_torch doesn't implement that op")
        return vars(self).setdefault(op_type, functools.partial(_call, definition, op_type.endswith("_")))


ops = _Ops()
