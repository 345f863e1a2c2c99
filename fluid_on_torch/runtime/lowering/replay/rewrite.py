"""Cheaper calls that give the very same bits. At a few microseconds a call, each that goes counts in a small step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import torch

from fluid_on_torch.runtime.lowering.replay.trace import Call, Layout, Slot, Trace, leaves

_aten = torch.ops.aten
_ARITHMETIC = {_aten.add.Tensor, _aten.sub.Tensor, _aten.mul.Tensor, _aten.div.Tensor}
_ARITHMETIC |= {_aten.add_.Tensor, _aten.mul_.Tensor, _aten.div_.Tensor}
_WITH_SCALAR = {_aten.mul.Scalar: _aten.mul.Tensor, _aten.div.Scalar: _aten.div.Tensor}
_RESHAPES = {_aten.view.default, _aten._unsafe_view.default, _aten.unsqueeze.default, _aten.squeeze.dim}
_IN_PLACE = {
    getattr(getattr(_aten, name), overload): getattr(getattr(_aten, f"{name}_"), overload)
    for overload, names in (
        ("default", "relu sigmoid tanh exp log neg sqrt index_add scatter_add put"),
        ("Tensor", "add sub mul div"),
        ("Scalar", "masked_fill"),
    )
    for name in names.split()
}
_UNREDUCED = 0


def _number(value: float, dtype: torch.dtype) -> Slot:
    number = torch.tensor(value, dtype=dtype, device="cpu")
    return Slot(Layout(id(number), 0, (), (), dtype, number.device), number)


def _spelled_out(call: Call) -> Iterator[Call]:
    """On the CPU a mean is a sum and a division, and the division by a Python number is its larger half."""
    result, source = call.result, call.args[0] if call.args else None
    is_squared_error = call.op is _aten.mse_loss.default and len(call.args) == 2
    is_mean = call.op in (_aten.mean.default, _aten.mean.dim) and not call.kwargs
    if not (is_mean or is_squared_error) or result.layout[-2:] != (torch.float32, torch.device("cpu")):
        yield call
        return
    assert isinstance(source, Slot)
    count = source.layout.size / max(result.layout.size, 1)
    if is_squared_error:
        source = Slot(source.layout._replace(memory=id(call)))
        yield Call(call.op, (*call.args, _UNREDUCED), {}, source)
    axes = (list(range(len(source.layout.shape))),) if call.op is not _aten.mean.dim else call.args[1:]
    yield Call(_aten.sum.dim_IntList, (source, *axes), {}, result)
    yield Call(_aten.div_.Tensor, (result, _number(count, torch.float32)), {}, result, written=(result,))


def _wrap_number(call: Call) -> None:
    """Torch would make a tensor of a Python number on each call, and then convert that to the other operand's type."""
    op = _WITH_SCALAR.get(call.op, call.op)
    if op in _ARITHMETIC and type(call.args[1]) in (int, float) and isinstance(call.args[0], Slot):
        dtype = call.args[0].layout.dtype
        if dtype is call.result.layout.dtype and dtype in (torch.float32, torch.int64):
            call.op, call.args = op, (call.args[0], _number(call.args[1], dtype), *call.args[2:])


def _join_reshapes(trace: Trace) -> None:
    """A reshape of a reshape is one, and a sum that keeps its axes only to lose them need not keep them."""
    reads = Counter([*(slot for call in trace.calls for slot in call.reads()), *leaves(trace.outputs, Slot)])
    sources = {call.result: call for call in trace.calls if isinstance(call.result, Slot) and not call.written}
    written, dropped = trace.written_memory(), set()
    for call in trace.calls:
        first = sources.get(call.args[0]) if call.op in _RESHAPES and reads[call.args[0]] == 1 else None
        if first is None or not call.result.layout.is_contiguous or call.result.layout.memory in written:
            continue
        shape = call.result.layout.shape
        if first.op in _RESHAPES and first.args[0].layout.is_contiguous:
            call.op, call.args = _aten.view.default, (first.args[0], list(shape))
            dropped.add(first)
        elif first.op is _aten.sum.dim_IntList and first.args[1] and first.args[2:] == (True,):
            sizes = first.args[0].layout.shape
            summed = {axis % len(sizes) for axis in first.args[1]}
            if shape == tuple(size for axis, size in enumerate(sizes) if axis not in summed):
                first.args, first.result, sources[call.result] = first.args[:2], call.result, first
                dropped.add(call)
    trace.calls = [call for call in trace.calls if call not in dropped]


def _reuse_memory(trace: Trace) -> None:
    """Let a call overwrite its operand, if nothing else sees that memory. It is still in the cache."""
    last: dict[int, Call | None] = {slot.layout.memory: call for call in trace.calls for slot in call.reads()}
    last |= {slot.layout.memory: None for slot in leaves([trace.inputs, trace.outputs], Slot)}
    whole = set(trace.allocations().values())  # A result that took over a view would hold all of the viewed memory.
    for call in trace.calls:
        if call.op in _IN_PLACE and isinstance(operand := call.args[0], Slot) and operand in whole:
            is_alone = sum(slot.layout.memory == operand.layout.memory for slot in call.reads()) == 1
            if is_alone and last[operand.layout.memory] is call and operand.layout[1:] == call.result.layout[1:]:
                call.op = _IN_PLACE[call.op]


def rewrite(trace: Trace) -> None:
    _join_reshapes(trace)
    trace.calls = [part for call in trace.calls for part in _spelled_out(call)]
    for call in trace.calls:
        _wrap_number(call)
    _reuse_memory(trace)
