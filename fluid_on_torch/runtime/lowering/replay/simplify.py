"""Taking out of a trace what need not be done again. No pass changes a bit of any result."""

from __future__ import annotations

from typing import Any

import torch

from fluid_on_torch.runtime.lowering.replay.trace import Call, Layout, Slot, Trace, leaves, substituted

_INDICES = (torch.int32, torch.int64)


def _fold_constants(trace: Trace) -> None:
    """The recorder kept what depends on no input. That is constant, unless its memory was written to afterwards."""
    written, stale, kept = trace.written_memory(), set[Slot](), []
    for call in trace.calls:
        reads, gives = call.reads(), call.gives()
        if not stale.isdisjoint(reads) or any(slot.layout.memory in written for slot in gives):
            stale.update(slot for slot in gives if slot.constant is not None)
            for slot in gives:
                slot.constant = None
        for slot in gives:
            if slot.constant is not None and slot.constant.requires_grad:
                slot.constant = slot.constant.detach()
        if call.written or any(slot.constant is None for slot in (reads if call.is_guard else gives)):
            kept.append(call)
    trace.calls = kept


def _merge_repeats(trace: Trace) -> None:
    """Use an earlier tensor for a view that has its layout, and for a call that repeats it."""
    written = trace.written_memory()
    reshaped = {x.layout.memory for call in trace.calls for x in call.written if _may_reshape(call)}
    # Inputs that share memory in one run need not in the next, so each is the root of its own views.
    roots = {slot: slot for slot in trace.inputs if slot}
    by_layout: dict[tuple[Slot | None, Layout], Slot] = {(slot, slot.layout): slot for slot in roots}
    by_call: dict[str, Call] = {}
    same: dict[Slot, Slot] = {}
    moved: dict[int, int] = {}

    def renamed(value: Any) -> Any:
        return substituted(value, Slot, lambda slot: same.get(slot, slot))

    kept = []
    for call in trace.calls:
        call.args, call.written = renamed(call.args), renamed(call.written)
        call.kwargs = {name: renamed(value) for name, value in call.kwargs.items()}
        call.result, reads = renamed(call.result), call.reads()
        gives = call.gives()
        for slot in gives:
            slot.layout = slot.layout._replace(memory=moved.get(slot.layout.memory, slot.layout.memory))
        if not (call.is_random or any(slot.layout.memory in written for slot in (*reads, *gives))):
            text = repr((call.op, substituted((call.args, [*call.kwargs.items()]), Slot, _identity)))
            if (earlier := by_call.setdefault(text, call)) is not call:
                for slot, first in zip(gives, earlier.gives()):
                    same[slot], moved[slot.layout.memory] = same.get(first, first), first.layout.memory
                continue
        for slot in gives:
            viewed = next((x for x in reads if x.layout.memory == slot.layout.memory), None)
            roots[slot] = root = slot if viewed is None else roots.get(viewed, viewed)
            if (
                slot.layout.memory not in reshaped
                and (first := by_layout.setdefault((root, slot.layout), slot)) is not slot
            ):
                same[slot] = first
        kept.append(call)
    trace.calls, trace.outputs = kept, renamed(trace.outputs)


def _may_reshape(call: Call) -> bool:
    return torch.Tag.inplace_view in call.op.tags or any(argument.is_out for argument in call.op._schema.arguments)


def _identity(slot: Slot) -> Any:
    """What makes two operands the same. Loops make the same small constants over and over."""
    value = slot.constant
    if value is not None and value.layout is torch.strided and value.numel() <= 64:
        return value.tolist(), slot.layout[2:]
    return f"<{id(slot)}>"


def _checks_indices(call: Call) -> bool:
    """Its result may be unused, but the gradient's kernels trust the indices that it has accepted."""
    floats = any(slot.layout.dtype.is_floating_point for slot in call.gives())
    return floats and any(slot.constant is None and slot.layout.dtype in _INDICES for slot in call.reads()[1:])


def _drop_dead_calls(trace: Trace) -> None:
    live = set(leaves(trace.outputs, Slot))
    memory, kept = {slot.layout.memory for slot in live}, []
    for call in reversed(trace.calls):
        matters = call.is_guard or call.is_random or any(slot.layout.memory in memory for slot in call.written)
        if matters or _checks_indices(call) or not live.isdisjoint(call.gives()):
            live.update(reads := call.reads())
            memory.update(slot.layout.memory for slot in reads)
            kept.append(call)
    trace.calls = kept[::-1]


def simplify(trace: Trace) -> None:
    _fold_constants(trace)
    _merge_repeats(trace)
    _drop_dead_calls(trace)
