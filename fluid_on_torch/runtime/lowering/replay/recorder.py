"""Recording the ATen calls of one run, and refusing a run that a replay of those calls would not stand for.

A replay is right only if the calls are all that the run did. So each value that the host reads becomes a guard, and a
run is refused if data reaches torch by another way: from NumPy, or from a generator that is not torch's own.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from fluid_on_torch.core import seeding, torch_private
from fluid_on_torch.runtime.lowering.replay.trace import Call, Layout, Slot, Trace, leaves, substituted

MOST_CALLS = 20_000
LARGEST_CONSTANT = 1 << 15
"""A larger one is made on each run, so that a trace doesn't hold on to it."""
_LARGEST_READ = 64

_aten = torch.ops.aten
_READS_ONLY_SHAPES = {getattr(_aten, name).default for name in ("new_zeros", "new_ones", "new_full", "new_empty")}
_READS_ONLY_SHAPES |= {getattr(_aten, f"{name}_like").default for name in ("zeros", "ones", "full", "empty")}
_READS_PAST_THE_DISPATCHER = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__}
# These turn a tensor's values into arguments or sizes inside C++, where no mode sees it.
_READS_INSIDE = {torch.ctc_loss, torch.nn.functional.ctc_loss, torch.tensor_split, Tensor.tensor_split}
_READS_INSIDE |= torch_private.sequence_packers
_BUILDS_FROM_DATA = {torch.tensor, Tensor.new_tensor, torch.as_tensor}
_MAKES_SPARSE = _aten._sparse_coo_tensor_with_dims_and_tensors.default
_PLAIN = (Tensor, type(None), int, float, str)


class _UntraceableError(Exception):
    pass


class _Recorder(torch_private.TorchDispatchMode):
    """It never changes the run: after a refusal it only passes calls on."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.refusal: str | None = None
        self._slots: dict[int, Slot] = {}
        self._sparse_parts: dict[Slot, dict[Any, Slot]] = {}
        self._addresses: list[Any] = []
        """Weak references, which let the data go but keep the addresses that name tensors from being used again."""
        self.trace = Trace([self._new_slot(value) if isinstance(value, Tensor) else None for value in inputs])
        self._given = {slot.layout.memory for slot in self.trace.inputs if slot}
        """The memory of the inputs."""
        self._made: set[int] = set()
        """The memory that the recorded calls allocated."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Torch would import its compiler, which takes seconds, only to keep it out of this class.

    def _layout(self, tensor: Tensor) -> Layout:
        if tensor.layout is not torch.strided:
            return Layout(tensor._cdata, 0, tuple(tensor.shape), (), tensor.dtype, tensor.device)
        if type(tensor) is not Tensor or tensor.is_conj() or tensor.is_neg():
            raise _UntraceableError("a tensor is not a plain one")
        self._addresses.append(storage := StorageWeakRef(tensor.untyped_storage()))
        geometry = int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()
        return Layout(storage.cdata, *geometry, tensor.dtype, tensor.device)

    def _name(self, tensor: Tensor, slot: Slot) -> Slot:
        self._addresses.append(torch_private.weak_tensor(tensor))
        self._slots[tensor._cdata] = slot
        return slot

    def _new_slot(self, tensor: Tensor) -> Slot:
        return self._name(tensor, Slot(self._layout(tensor)))

    def slot_of(self, tensor: Tensor) -> Slot:
        """A tensor that no call gave is one that a kernel keeps between runs."""
        if (slot := self._slots.get(tensor._cdata)) is None:
            slot = self._new_slot(tensor)
            if slot.layout.memory in self._given or slot.layout.memory in self._made:
                raise _UntraceableError("a view was made past the dispatcher")
            slot.constant = tensor
        return slot

    def _note_fresh(self, tensor: Tensor) -> None:
        """A tensor from Python's numbers. The run may go on to write to it, so a replay starts from a copy."""
        if not tensor.untyped_storage().resizable():
            raise _UntraceableError("a tensor came from NumPy")
        source, slot = self.slot_of(tensor.clone()), self._new_slot(tensor)
        slot.constant = tensor
        self._made.add(slot.layout.memory)
        self.trace.calls.append(Call(_aten.clone.default, (source,), {}, slot))

    def note_read(self, tensor: Tensor) -> None:
        """The host is about to look at this tensor's values."""
        if tensor.numel() > _LARGEST_READ or tensor.dtype is torch.bfloat16:
            raise _UntraceableError("the host reads a whole tensor")
        self.trace.calls.append(Call(Tensor.tolist, (self.slot_of(tensor),), {}, tensor.tolist(), is_guard=True))

    def _check(self, call: Call, reads: list[Slot]) -> None:
        op = call.op
        if len(self.trace.calls) >= MOST_CALLS:
            raise _UntraceableError("there are too many calls")
        by_position = op is _aten.index.Tensor and all(x.layout.dtype is torch.int64 for x in reads[1:])
        if torch.Tag.dynamic_output_shape in op.tags and not by_position:
            raise _UntraceableError(f"the size of {op} depends on values")
        if call.kwargs.get("generator") is not None or op.overloadpacket is _aten.set_:
            raise _UntraceableError(f"{op} has a state of its own")
        if any(slot.layout.memory not in self._made for slot in call.written):
            raise _UntraceableError(f"{op} writes to a tensor that outlives the run")
        if any(slot in self._sparse_parts for slot in reads):
            raise _UntraceableError(f"{op} takes a sparse tensor")

    def _note(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if op is _aten.is_same_size.default:
            return None
        if op is _aten.lift_fresh.default:
            return self._note_fresh(result)
        args, named = substituted(args, Tensor, self.slot_of), substituted([*kwargs.values()], Tensor, self.slot_of)
        if args and isinstance(args[0], Slot) and (part := self._sparse_parts.get(args[0], {}).get(op)):
            self._name(result, part)
            return None
        call = Call(op, args, dict(zip(kwargs, named)), result, is_random=torch.Tag.nondeterministic_seeded in op.tags)
        for position, argument in enumerate(op._schema.arguments if op._schema.is_mutable else ()):
            if argument.alias_info is not None and argument.alias_info.is_write:
                call.written += (
                    *leaves(args[position] if position < len(args) else call.kwargs.get(argument.name), Slot),
                )
        self._check(call, reads := call.reads())
        call.is_guard = not (call.written or [*leaves(result, Tensor)])  # It gives a number, or only checks.
        is_known = not call.is_random and all(x.constant is not None for x in reads[op in _READS_ONLY_SHAPES :])
        sources = {slot.layout.memory for slot in reads}

        def output(tensor: Tensor) -> Slot:
            if (slot := self._slots.get(tensor._cdata)) and slot in call.written:
                slot.layout = self._layout(tensor)
                return slot
            slot = self._new_slot(tensor)
            is_view = slot.layout.memory in sources
            if not is_view:
                self._made.add(slot.layout.memory)
            if is_known and (is_view or tensor.numel() <= LARGEST_CONSTANT):
                slot.constant = tensor
            return slot

        call.result = substituted(result, Tensor, output)
        if op is _MAKES_SPARSE:
            parts = {_aten._indices.default: reads[0], _aten._values.default: reads[1]}
            self._sparse_parts[call.result] = parts | {_aten.detach.default: call.result}
        self.trace.calls.append(call)
        return None

    def attempt(self, note: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.refusal else note(*arguments)
        except _UntraceableError as error:
            self.refusal = str(error)
            return None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        with torch_private.torch_functions_suspended():
            self.attempt(self._note, op, args, kwargs or {}, result)
        return result

    def finish(self, results: list[Any]) -> None:
        if any(tensor.requires_grad for tensor in leaves(results, Tensor)):
            raise _UntraceableError("the backward pass lies outside")
        if not _is_plain(results):
            raise _UntraceableError("a result is not made of tensors")
        self.trace.outputs = substituted(results, Tensor, self.slot_of)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, (list, tuple)) else isinstance(value, _PLAIN)


class _HostReads(TorchFunctionMode):
    """Tells the recorder of the ways out of a tensor that are no ATen call."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _READS_INSIDE:
            self.recorder.refusal = f"{function.__name__} reads values inside torch"
        elif function in _READS_PAST_THE_DISPATCHER:
            self.recorder.attempt(self.recorder.note_read, args[0])
        elif function in _BUILDS_FROM_DATA:
            for tensor in leaves([data for data in args if not isinstance(data, Tensor)], Tensor):
                self.recorder.attempt(self.recorder.note_read, tensor)
        return function(*args, **(kwargs or {}))


def refuse(reason: str) -> None:
    """If a run is being recorded, say that it does something which no ATen call shows."""
    for mode in torch_private.dispatch_modes():
        if isinstance(mode, _Recorder):
            mode.refusal = reason


def _stream_state() -> bytes:
    stream = seeding.default_generator.stream
    return pickle.dumps(stream and stream.state)


def record(run: Callable[..., list[Any]], values: Sequence[Any]) -> tuple[list[Any], Trace | str]:
    """The results of `run(*values)`; and its trace, or the reason why it has none."""
    values = [value.detach() if isinstance(value, Tensor) else value for value in values]  # One may be given twice.
    recorder, stream = _Recorder(values), _stream_state()
    with _HostReads(recorder), recorder:
        results = run(*values)
    if _stream_state() != stream:
        recorder.refusal = "an op draws from Paddle's stream"
    recorder.attempt(recorder.finish, results)
    return results, recorder.refusal or recorder.trace
