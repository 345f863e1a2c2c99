"""`run --compile`: a trace as one functional graph, with no value read by the host, compiled by Inductor.

Inductor keeps what it compiles on disk, under the graph's hash, so a later process only loads it.
"""

from __future__ import annotations

import functools
import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private
from fluid_on_torch.runtime.lowering.replay.trace import Call, GuardError, Slot, Trace, leaves, substituted

ENVIRONMENT_VARIABLE = "FLUID_ON_TORCH_COMPILE"

_aten = torch.ops.aten
_OPTIONS = {
    "cpp_wrapper": True,
    "fallback_random": True,  # Draws stay those of torch's generator.
    "layout_optimization": False,  # The trace has chosen its layouts already.
    "size_asserts": False,  # The region has compared the shapes.
}
_ALONG_AN_AXIS = "index_select gather index_add index_add_ scatter scatter_ scatter_add scatter_add_"
_INDEXED: dict[Any, tuple[int, Callable[[list[Any]], int]]] = {
    _aten.embedding: (1, lambda args: args[0].shape[0]),
    _aten.embedding_dense_backward: (1, lambda args: args[2]),
    _aten.nll_loss_forward: (1, lambda args: args[0].shape[-1]),
    _aten.nll_loss_backward: (2, lambda args: args[1].shape[-1]),
    **{getattr(_aten, name): (2, lambda args: args[0].shape[args[1]]) for name in _ALONG_AN_AXIS.split()},
}
"""Which argument holds an op's indices, and the size that bounds them."""
_IGNORED_INDEX = {_aten.nll_loss_forward: 4, _aten.nll_loss_backward: 5}


@functools.cache
def _has_compiler() -> bool:
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
    if not (found := any(map(shutil.which, names))):
        warnings.warn("--compile needs a C++ compiler and found none, so the Program runs without it", stacklevel=2)
    return found


def is_wanted() -> bool:
    return bool(os.environ.get(ENVIRONMENT_VARIABLE)) and _has_compiler()


def can_compile(trace: Trace) -> bool:
    """Inductor takes no weights that oneDNN has packed, and has little to add to the convolutions that use them."""
    return not any(
        slot.constant is not None and slot.constant.is_mkldnn for call in trace.calls for slot in call.reads()
    )


def _checked_indices(op: Any, args: list[Any]) -> Tensor | None:
    """Bring an op's indices into range, and say whether they were. Inductor would let negative ones wrap around."""
    if (rule := _INDEXED.get(op.overloadpacket)) is None:
        return None
    position, size_of = rule
    given, ignored = args[position], _IGNORED_INDEX.get(op.overloadpacket)
    args[position] = given.clamp(0, size_of(args) - 1)
    if ignored is not None:
        args[position] = torch.where(given == args[ignored], given, args[position])
    return (args[position] == given).all()


def _holds(guard: Call, operands: list[Tensor]) -> Tensor:
    if guard.op is _aten.equal.default:
        return (operands[0] == operands[1]).all() == guard.result
    if guard.op not in (Tensor.tolist, _aten._local_scalar_dense.default):
        raise NotImplementedError(f"the host reads the result of {guard.op}")
    return (operands[0] == operands[0].new_tensor(guard.result)).all()


def functional_module(trace: Trace, slots: Sequence[Slot], examples: Sequence[Tensor]) -> torch.fx.GraphModule:
    """A module from the tensors of `slots` to the trace's, and last of all to whether every guard holds."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def run(*tensors: Tensor) -> list[Tensor]:
        values, conditions = dict(zip(slots, tensors)), []
        for call in trace.calls:
            args = list(substituted(call.args, Slot, values.__getitem__))
            if call.is_guard:
                conditions.append(_holds(call, args))
                continue
            if (in_range := _checked_indices(call.op, args)) is not None:
                conditions.append(in_range)
            result = call.op(*args, **{key: substituted(x, Slot, values.__getitem__) for key, x in call.kwargs.items()})
            for slot, tensor in zip(*(x if isinstance(x, (list, tuple)) else [x] for x in (call.result, result))):
                values[slot] = tensor
        verdict = [functools.reduce(torch.logical_and, conditions)] if conditions else []
        return [*(values[slot] for slot in leaves(trace.outputs, Slot)), *verdict]

    return make_fx(run, tracing_mode="fake")(*examples)


def compile_module(module: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
    return torch_private.inductor_compile(module, [*examples], _OPTIONS)


def compile_trace(trace: Trace, values: Sequence[Any]) -> Callable[..., list[Any]]:
    """What `source.write_function` gives, but compiled. `values` are inputs of the trace's shapes."""
    given = [(position, slot) for position, slot in enumerate(trace.inputs) if slot]
    positions, outputs = [position for position, _ in given], list(leaves(trace.outputs, Slot))
    reads = [*(slot for call in trace.calls for slot in call.reads()), *outputs]
    constants = {slot: slot.constant for slot in reads if slot.constant is not None}
    kept = list(constants.values())
    examples = [*(values[position].detach() for position in positions), *kept]
    with torch.no_grad():
        native = compile_module(
            functional_module(trace, [*(slot for _, slot in given), *constants], examples), examples
        )
    is_flat, count = outputs == trace.outputs, len(outputs)

    def replay(*values: Any) -> list[Any]:
        results = native(*[values[position] for position in positions], *kept)
        if len(results) > count and not results[count]:
            raise GuardError
        if is_flat:
            return list(results[:count])
        tensors = iter(results)
        return substituted(trace.outputs, Slot, lambda _: next(tensors))

    return replay
