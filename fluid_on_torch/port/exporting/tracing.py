"""Dygraph code as a Program, with an Outline of the Layers that ran its ops."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.errors import EnforceNotMet, Origin, UnsupportedError, format_origin, user_origin
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Operator, Program, VarBase, Variable, eager, mode
from fluid_on_torch.framework.eager.codegen import listed
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.port.exporting import naming
from fluid_on_torch.port.exporting.examples import Example, doubled, repeatable
from fluid_on_torch.port.exporting.outline import Frame, Home, Outline, Path
from fluid_on_torch.port.forward import Forward, as_ragged

_PACKAGE = __name__.partition(".")[0]
_SIZED = {"reshape2": "X", "reshape": "X"}
"""The ops whose `shape` can say "as the input" or "the rest" in place of a size that Python worked out."""


def value_of(tensor: VarBase) -> Ragged:
    """A copy on the CPU."""
    return Ragged(tensor._data.detach().to("cpu", copy=True), tensor._lod or ())


def _is_leaf(layer: Layer) -> bool:
    """Whether it is one of the library's simple Layers, such as Linear, which torch has a module for."""
    return type(layer).forward.__module__.partition(".")[0] == _PACKAGE and not layer._sub_layers


class Trace:
    """An interceptor that appends each op to a Program. A tensor that no op made is an input, or else a weight."""

    def __init__(self) -> None:
        self.program, self.outline = Program(), Outline()
        self.block = self.program.global_block()
        self.inputs: dict[str, Ragged] = {}
        self.made_inside: set[str] = set()
        """The inputs that were given to no Layer, and first used inside one."""
        self.origins: dict[str, Origin] = {}
        self.weights: dict[str, VarBase] = {}
        self.results: list[list[str]] = []
        """What each outermost call of a Layer gave."""
        self.masks: dict[int, Tensor] = {}
        self.read_at: dict[str, Origin] = {}
        """Where Python read the value of a variable."""
        self.input_shapes: dict[int, tuple[int, ...]] = {}
        self._known: dict[int, tuple[VarBase, Variable]] = {}  # Holding a tensor keeps its id from being reused.
        self._stack: list[tuple[int, Layer]] = []
        self._stacks: dict[int, tuple[tuple[int, Layer], ...]] = {}
        self._calls = itertools.count(1)

    @property
    def returned(self) -> list[str]:
        return [name for group in self.results for name in group]

    @property
    def is_in_a_call(self) -> bool:
        return bool(self._stack)

    def _declare(self, tensor: VarBase, hint: str) -> Variable:
        name = f"{hint}_{len(self.block.vars)}.tmp_0"
        variable = Variable(self.block, tensor.type, name, tensor.shape, tensor.dtype, tensor.lod_level)
        self._known[id(tensor)] = tensor, variable
        return variable

    def find(self, tensor: VarBase, is_given: bool = False) -> Any:
        """The variable for a tensor. A weight stands for itself."""
        if id(tensor) not in self._known:
            if tensor.persistable:
                return self.weights.setdefault(tensor.name, tensor)
            name = self._declare(tensor, "input").name
            self.inputs[name], self.origins[name] = value_of(tensor), user_origin(1)
            self.made_inside |= {name} if self._stack and not is_given else set()
        return self._known[id(tensor)][1]

    def _name(self, call: int, named: Any) -> None:
        names = self.outline.locals.setdefault(call, {})
        for local, value in named:
            if isinstance(value, VarBase) and id(value) in self._known:
                names.setdefault(self._known[id(value)][1].name, local)

    def name_locals(self) -> None:
        """Note what the script's innermost function calls its tensors."""
        frame: Any = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
            frame = frame.f_back
        if frame:
            self._name(self._stack[-1][0] if self._stack else 0, list(frame.f_locals.items()))

    def call_layer(self, original: Callable[..., Any], layer: Layer, *arguments: Any, **keywords: Any) -> Any:
        """What `Layer.__call__` does meanwhile."""
        for tensor in flatten([list(arguments), keywords]):
            if isinstance(tensor, VarBase) and isinstance(tensor._data, Tensor):
                self.find(tensor, is_given=not self._stack)
        call = self._stack[-1][0] if _is_leaf(layer) and self._stack else next(self._calls)
        if not _is_leaf(layer):
            self._name(call, [*zip(inspect.signature(layer.forward).parameters, arguments), *keywords.items()])
        self.name_locals()
        self._stack.append((call, layer))
        try:
            result = original(layer, *arguments, **keywords)
        finally:
            self._stack.pop()
        if not self._stack:
            tensors = [x for x in flatten(result) if isinstance(x, VarBase) and not x.persistable]
            self.results.append([self.find(x).name for x in tensors])
        return result

    def __call__(self, call: eager.Call, proceed: Callable[[eager.Call], Any]) -> Any:
        inputs = {slot: [self.find(x) for x in tensors] for slot, tensors in call.inputs.items()}
        for slot, tensors in call.inputs.items():
            for tensor, variable in zip(tensors, inputs[slot]):
                if variable is not tensor and tensor.stop_gradient:
                    variable.stop_gradient = True
        self.name_locals()
        is_dropout = call.definition.type.startswith("dropout")
        written = proceed(call._replace(outputs={**call.outputs, "Mask": None}) if is_dropout else call)
        if any(x.is_parameter and not inputs for given in written.values() for x in listed(given)):
            return written  # An initializer.
        hint = call.definition.type.removesuffix("_v2").rstrip("2").removeprefix("elementwise_")
        outputs = {
            slot: [self.find(x) if x.persistable else self._declare(x, hint) for x in listed(given)]
            for slot, given in written.items()
        }
        with mode.guard(False), mode.own(tracer=None):
            op = self.block.append_op(type=call.definition.type, inputs=inputs, outputs=outputs, attrs=call.attrs)
        self._stacks[op._identity] = tuple(self._stack)
        if op.type in _SIZED:
            self.input_shapes[op._identity] = tuple(call.inputs[_SIZED[op.type]][0].shape)
        if is_dropout:
            self.masks[op._identity] = written["Mask"]._data.bool().cpu()
        return written

    def value_is_shown(self, tensor: Any) -> None:
        """Printing changes nothing."""

    def convert(self, function: Any) -> Any:
        """The code runs as it is written."""
        return function

    def value_is_read(self, tensor: Any) -> None:
        if id(tensor) in self._known and self._stack:
            self.read_at.setdefault(self._known[id(tensor)][1].name, user_origin(1))

    def ops_for(self, targets: Sequence[str]) -> list[Operator]:
        """The ops that the targets need."""
        kept = {op._identity for op in prune.towards(self.program, list(self.inputs), targets).global_block().ops}
        return [op for op in self.block.ops if op._identity in kept]

    def in_a_layer(self, op: Operator) -> bool:
        """Whether a Layer of the script's ran the op."""
        return any(not _is_leaf(layer) for _, layer in self._stacks[op._identity])

    def feeds_of(self, ops: Sequence[Operator]) -> list[str]:
        read = {name for op in ops for name in op._reads()}
        return [name for name in self.inputs if name in read]

    def describe_layers(self, ops: Sequence[Operator]) -> dict[str, list[str]]:
        """Complete the Outline for a model of these ops. Returns each weight's keys in the Layers' state dicts."""
        stacks = [self._stacks[op._identity] for op in ops]
        called = {id(layer) for stack in stacks for _, layer in stack}
        outermost = dict.fromkeys(stack[0] if stack else None for stack in stacks)
        only = next(iter(outermost)) if len(outermost) == 1 else None
        is_one = only is not None and not _is_leaf(only[1])
        paths: dict[int, Path] = {}
        outline, keys = self.outline, dict[str, list[str]]()
        outline.titles[()] = "Model"

        def visit(layer: Layer, owner: Path, name: str) -> None:
            """A container that is never called has no module, and its name goes before its members'."""
            is_module = not _is_leaf(layer) and (id(layer) in called or bool(layer._parameters))
            here = paths[id(layer)] = (*owner, name) if is_module and name else owner
            if is_module:
                outline.titles[here] = type(layer).__name__
            for key, tensor in (*layer._parameters.items(), *layer._buffers.items()):
                if tensor is not None:
                    outline.homes.setdefault(tensor.name, Home(here, "" if is_module else name, key))
            for key, child in layer.named_children():
                if id(child) not in paths:
                    visit(child, here, key if is_module else f"{name}_{key}")

        names = naming.Names(())
        for stack in stacks:
            for depth, (_, layer) in enumerate(stack):
                if id(layer) not in paths:
                    name = "" if is_one and not depth else names.exactly(naming.snake_case(type(layer).__name__))
                    visit(layer, paths[id(stack[depth - 1][1])] if depth else (), name)
                    for key, tensor in layer.state_dict().items():
                        keys.setdefault(tensor.name, []).append(key)
        for op, stack in zip(ops, stacks):
            frames = [Frame(call, type(x).__name__, paths[id(x)]) for call, x in stack if not _is_leaf(x)]
            outline.frames[op._identity] = tuple(frames[is_one:])
        if only and is_one:
            outline.locals[0] = outline.locals.get(0, {}) | outline.locals.get(only[0], {})
        return keys

    def freeze(self, names: Sequence[str]) -> dict[str, Tensor]:
        """Turn inputs into stored constants, and return their values."""
        for name in names:
            self.block.var(name).persistable = self.block.var(name).stop_gradient = True
        return {name: self.inputs.pop(name).data for name in names}


def _differs(op: Operator, how: str) -> UnsupportedError:
    return UnsupportedError(
        f"the dygraph code {how} from one batch to the next, so no trace of it holds for all. Give its batches one "
        f"shape, or write this part in PyTorch and use from_torch. "
        f"It is the {op.type} op at:\n{format_origin(op._origin)}"
    )


def generalize(traces: Sequence[Trace], ops: Sequence[Sequence[Operator]]) -> None:
    """Free the sizes in the first trace's ops that differ in the other traces, or raise if that can't be done."""
    for same in itertools.zip_longest(*ops):
        first = next(op for op in same if op is not None)
        if any(op is None or op.type != first.type for op in same):
            raise _differs(first, "runs other ops")
        changed = [name for name in first._attrs if any(op._attrs.get(name) != first._attrs[name] for op in same)]
        changed = [name for name in changed if name != "seed"]
        if first.type in _SIZED and len({len(op.attr("shape")) for op in same}) == 1 and changed in ([], ["shape"]):
            shapes, sizes = [trace.input_shapes[op._identity] for trace, op in zip(traces, same)], list[int]()
            for axis, column in enumerate(zip(*(op.attr("shape") for op in same))):
                is_kept = all(shape[axis : axis + 1] == (size,) for shape, size in zip(shapes, column))
                is_fixed = len(set(column)) == 1 and (any(sizes) or not is_kept)
                sizes.append(column[0] if is_fixed else 0 if is_kept else -1)
            if sizes.count(-1) > 1:
                raise _differs(first, "changes several sizes")
            first._set_attr("shape", sizes)
        elif changed:
            raise _differs(first, f"changes the attribute {changed[0]}")
    feeds = [trace.feeds_of(each) for trace, each in zip(traces, ops)]
    if len(set(map(len, feeds))) > 1:
        raise _differs(ops[0][0], "takes other inputs")
    for names in zip(*feeds):
        shapes = [tuple(trace.inputs[name].data.shape) for trace, name in zip(traces, names)]
        traces[0].block.var(names[0])._shape = tuple(x[0] if len(set(x)) == 1 else -1 for x in zip(*shapes))


def constants_of(traces: Sequence[Trace], feeds: Sequence[Sequence[str]]) -> dict[str, Tensor]:
    """Take out of every trace's inputs those that a Layer makes itself, the same each time. Returns the first's."""
    fixed = []
    for names in zip(*feeds):
        values = [trace.inputs[name].data for trace, name in zip(traces, names)]
        if names[0] in traces[0].made_inside and all(torch.equal(values[0], value) for value in values):
            fixed.append(names)
    return [trace.freeze([names[index] for names in fixed]) for index, trace in enumerate(traces)][0]  # noqa: RUF015


@contextlib.contextmanager
def _tracing(trace: Trace) -> Iterator[None]:
    original = Layer.__call__
    calling = mock.patch.object(Layer, "__call__", lambda *args, **kwargs: trace.call_layer(original, *args, **kwargs))
    with calling, eager.intercepting(trace), mode.own(tracer=trace):
        yield


def _tensor(value: Ragged) -> VarBase:
    tensor = VarBase(value.data.to(mode.device))
    tensor._lod, tensor.stop_gradient = value.lod, not value.data.is_floating_point()
    return tensor


def _traced(layer: Layer, batch: Sequence[Ragged]) -> tuple[Trace, Example]:
    trace, modes = Trace(), {each: each.training for each in (layer, *layer.sublayers())}
    stored = [(x, x._data.detach().clone()) for x in layer.state_dict().values() if x.stop_gradient]
    with mode.own(training=True), torch.random.fork_rng(devices=[]):
        try:
            with repeatable():
                layer.eval()
                outputs = [value_of(x) for x in flatten(layer(*map(_tensor, batch))) if isinstance(x, VarBase)]
            layer.train()
            with _tracing(trace), torch.enable_grad():
                layer(*map(_tensor, batch))
        finally:
            for each, training in modes.items():
                each.training = training
            for tensor, before in stored:  # Running statistics moved.
                tensor._data.data.copy_(before)
    return trace, Example(dict(zip(trace.inputs, batch)), outputs)


def trace_layer(
    layer: Layer, examples: Sequence[Sequence[Any]]
) -> tuple[Forward, dict[str, Tensor], Outline, list[Example]]:
    """A Layer's training pass, its weights, its Outline, and what it gives for the examples in evaluation mode."""

    def ragged(position: int, value: Any) -> Ragged:
        if not isinstance(value, (VarBase, Tensor, np.ndarray, tuple)):
            raise TypeError(f"an example holds tensors, got {type(value).__name__}: bind other arguments in a Layer")
        return value_of(value) if isinstance(value, VarBase) else as_ragged(f"argument {position}", value)

    batches = [list(itertools.starmap(ragged, enumerate(batch, 1))) for batch in examples]
    with mode.guard(True):
        runs = [_traced(layer, batch) for batch in batches]
        if len({example.batch_size for _, example in runs}) == 1:
            with contextlib.suppress(EnforceNotMet, ValueError):  # Then it takes only one batch size.
                runs.append(_traced(layer, list(doubled(runs[0][1].inputs).values())))
    traces = [trace for trace, _ in runs]
    if origin := next(iter(traces[0].read_at.values()), None):
        raise UnsupportedError(
            f"the Layer reads a tensor's value, which a trace can't follow:\n{format_origin(origin)}"
        )
    ops = [trace.ops_for(trace.returned) for trace in traces]
    generalize(traces, ops)
    weights = constants_of(traces, [trace.feeds_of(each) for trace, each in zip(traces, ops)])
    first, feeds = traces[0], list(runs[0][1].inputs)
    if strays := [name for name in first.feeds_of(ops[0]) if name not in feeds]:
        where = format_origin(first.origins[strays[0]])
        raise UnsupportedError(
            f"the Layer makes a tensor in Python that changes with the batch, and uses it at:\n{where}"
        )
    first.describe_layers(ops[0])
    weights |= {name: value_of(tensor).data for name, tensor in first.weights.items()}
    checked = [Example(dict(zip(feeds, example.inputs.values())), example.outputs) for _, example in runs]
    with mode.guard(False):
        forward = Forward(first.program, feeds, first.returned)
    return forward, {name: weights[name] for name in forward.state}, first.outline, checked
