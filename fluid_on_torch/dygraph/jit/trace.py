"""Programs that are made from dygraph code, and the way to one that notes the ops of a real call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, VarType, var_type
from fluid_on_torch.core.errors import UnsupportedError, format_origin, user_origin
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.framework import Program, Value, VarBase, Variable, eager, emit, mode
from fluid_on_torch.framework.eager.codegen import listed
from fluid_on_torch.io.files import models
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.runtime.executor import Executor


class InputSpec:
    """The shape (None or -1 where any size goes), dtype and name of an input."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"InputSpec: shape must be a list or a tuple, got {type(shape).__name__}")
        self.shape = tuple(-1 if size is None or size < 0 else int(size) for size in shape)
        self.dtype, self.name, self.stop_gradient = var_type(dtype), name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Value, name: str | None = None) -> InputSpec:
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray, name: str | None = None) -> InputSpec:
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> InputSpec:
        """Put an axis in front, in place."""
        (size,) = batch_size if isinstance(batch_size, Sequence) else (batch_size,)
        self.shape = (int(size), *self.shape)
        return self

    def unbatch(self) -> InputSpec:
        """Take the first axis away, in place."""
        if not self.shape:
            raise ValueError("InputSpec.unbatch: there is no axis to take away")
        self.shape = self.shape[1:]
        return self

    def fits(self, tensor: Value) -> bool:
        """Whether a tensor has this dtype and these sizes."""
        sizes = zip(self.shape, tensor.shape)
        alike = len(self.shape) == len(tensor.shape) and all(mine in (-1, theirs) for mine, theirs in sizes)
        return alike and self.dtype == tensor.dtype

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"


def spec_of(value: Any) -> Any:
    """The InputSpec of a tensor or an array. Anything else stays as it is."""
    return InputSpec(value.shape, value.dtype) if isinstance(value, (Value, np.ndarray)) else value


@dataclasses.dataclass
class Trace:
    """A Program made from dygraph code, with the eager tensors that are its persistable variables."""

    main_program: Program
    startup_program: Program
    inputs: list[Variable]
    outputs: list[Variable]
    fault: str | None = None
    """Why the Program may be right only for the inputs that it was recorded with."""

    @property
    def parameters(self) -> list[VarBase]:
        variables = self.main_program.global_block().vars.values()
        return [variable._captured for variable in variables if hasattr(variable, "_captured")]

    def save(
        self, dirname: str, feed: Sequence[int] | None = None, fetch: Sequence[int] | None = None, **files: Any
    ) -> None:
        """Write an inference model. `feed` and `fetch` choose among the inputs and outputs by position."""
        if self.fault:
            raise UnsupportedError(self.fault)
        inputs = self.inputs if feed is None else [self.inputs[index] for index in feed]
        outputs = self.outputs if fetch is None else [self.outputs[index] for index in fetch]
        program, executor = self.main_program.clone(), Executor(mode.place)
        if any(output.type == VarType.LOD_TENSOR_ARRAY for output in outputs):
            raise UnsupportedError("a saved model can't return a list whose length depends on a tensor: stack it")
        for block in program.blocks:  # As in Paddle, a saved model checks no `assert`.
            block.ops = [op for op in block.ops if op.type != "assert"]
        targets = [program.global_block().var(output.name) for output in outputs]
        with mode.guard(False), scope_guard(scope_with(self.parameters)):
            executor.run(self.startup_program)
            models.save_inference_model(
                dirname, [variable.name for variable in inputs], targets, executor, program, **files
            )


def extract_vars(inputs: Any) -> list[Any]:
    """The tensors in a nest."""
    return [item for item in flatten(inputs) if isinstance(item, Value)]


def scope_with(tensors: Sequence[VarBase]) -> Scope:
    """A Scope that shares the memory of eager tensors."""
    scope = Scope()
    for tensor in tensors:
        scope.var(tensor.name).get_tensor()._share_data_with(tensor.get_tensor())
    return scope


def _value_is_read() -> str:
    return (
        "this code can't be saved, since it reads a tensor's value and a saved model holds only ops. "
        f"Use @declarative or paddle.jit.save, which keep control flow. The line is:\n{format_origin(user_origin(1))}"
    )


class _Recorder:
    """An interceptor that appends each eager op to a Program. Every result gets a new variable."""

    def __init__(self) -> None:
        self.trace = Trace(Program(), Program(), [], [])
        self.block = self.trace.main_program.global_block()
        self.known: dict[int, tuple[VarBase, Variable]] = {}  # Holding a tensor keeps its id from being reused.
        self.dependent: set[str] = set()

    def declare(self, tensor: VarBase, name: str | None = None) -> Variable:
        name = name or f"t_{len(self.block.vars)}"
        variable = Variable(self.block, tensor.type, name, tensor.shape, tensor.dtype, tensor.lod_level)
        self.known[id(tensor)] = tensor, variable
        return variable

    def find(self, tensor: VarBase) -> Any:
        return self.known[id(tensor)][1] if id(tensor) in self.known else tensor

    def __call__(self, call: eager.Call, proceed: Callable[[eager.Call], Any]) -> Any:
        inputs = {slot: [self.find(x) for x in tensors] for slot, tensors in call.inputs.items()}
        written = proceed(call)
        if any(x.is_parameter and not inputs for given in written.values() for x in listed(given)):
            return written  # An initializer.
        outputs = {
            slot: [self.find(x) if x.persistable else self.declare(x) for x in listed(given)]
            for slot, given in written.items()
        }
        for slot, declared in call.definition.all_outputs.items():  # Paddle loads no op that lacks one.
            if not outputs.get(slot) and not declared.optional:
                outputs[slot] = [Variable(self.block, name=f"t_{len(self.block.vars)}")]
        with mode.guard(False):
            self.block.append_op(type=call.definition.type, inputs=inputs, outputs=outputs, attrs=call.attrs)
        if any(x.name in self.dependent for given in inputs.values() for x in given):
            self.dependent.update(x.name for given in outputs.values() for x in given)
        return written

    def convert(self, function: Any) -> Any:
        return function

    def value_is_shown(self, tensor: Value) -> None:
        """Printing changes no op."""

    def value_is_read(self, tensor: VarBase) -> None:
        if self.find(tensor).name in self.dependent:
            self.trace.fault = self.trace.fault or _value_is_read()


def _detach(value: Value) -> Any:
    return emit("assign", X=value, stop_gradient=True)


def record(function: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Any, Trace]:
    """Call `function(*inputs)`, and return its result and its ops. Inputs are `feed_<n>` and outputs `fetch_<n>`."""
    recorder = _Recorder()
    trace = recorder.trace
    for tensor in extract_vars(inputs):
        if id(tensor) in recorder.known:
            raise ValueError("one tensor is given as two inputs, so the trace can't tell them apart: pass a copy")
        trace.inputs.append(recorder.declare(tensor, f"feed_{len(trace.inputs)}"))
        recorder.dependent.add(trace.inputs[-1].name)
    with eager.intercepting(recorder), mode.own(tracer=recorder):
        result = function(*inputs)
        for output in flatten(result):
            if not isinstance(output, VarBase):
                raise TypeError(f"a traced Layer must return tensors, got {type(output).__name__}")
            if not recorder.find(output).name.startswith("t_") or output.persistable:
                output = _detach(output)  # It keeps the name that it has.
            name = recorder.find(output).name
            trace.outputs.append(recorder.block._rename_var(name, f"fetch_{len(trace.outputs)}"))
    return result, trace
