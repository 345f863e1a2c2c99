"""A Program inside dygraph mode: a saved model as a Layer that can be trained further."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core.dtypes import DIFFERENTIABLE
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.dygraph.base import to_variable
from fluid_on_torch.dygraph.jit import execution
from fluid_on_torch.dygraph.jit.inlining import inline
from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import ParamBase, Program, Value, VarBase, mode, unique_name
from fluid_on_torch.framework.eager.codegen import listed
from fluid_on_torch.io.files import models
from fluid_on_torch.runtime.executor import Executor


def run_program(inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
    """The op `run_program`: a segment of a block's ops, on tensors that are named after its variables."""
    given = {tensor.name: tensor for slot in ("X", "Params") for tensor in listed(inputs.get(slot))}
    targets = listed(outputs["Out"])
    names = [target.name for target in targets]
    span = attrs["start_op_index"], attrs["end_op_index"]
    body = execution.lower(attrs["global_block"].block.program, names, span)
    for target, result in zip(targets, execution.run_whole(body, given, names)):
        target._assign(result._data)
        target._lod = result._lod


def loaded_var_suffix() -> str:
    """What a StaticModelRunner adds to the names of the parameters that it loads."""
    return "@LOADED"


class StaticModelRunner(Layer):
    """A model that `save_inference_model` wrote, as a Layer. Call it with its feeds, in order."""

    def __init__(self, model_dir: str, model_filename: str | None = None, params_filename: str | None = None) -> None:
        super().__init__()
        if not mode.eager:
            raise AssertionError(f"{type(self).__name__} works only in dygraph mode: use io.load_inference_model")
        if not os.path.isdir(model_dir):
            raise ValueError(f"there is no folder {model_dir}")
        self._members: dict[str, str] = {}
        self._program, self._input_names, self._output_names = self._read(model_dir, model_filename, params_filename)

    def _read(self, folder: str, model_filename: str | None, params_filename: str | None) -> tuple[Any, ...]:
        """Take a model's weights, and return its Program and the names of its inputs and outputs."""
        scope = Scope()
        with mode.guard(False), scope_guard(scope):
            loaded = models.load_inference_model(folder, Executor(mode.place), model_filename, params_filename)
        program, input_names, fetched = loaded
        written = {name for block in program.blocks for op in block.ops for name in op.output_arg_names}
        for variable in program.list_vars():
            value = scope.value(variable.name) if variable.persistable else None
            if isinstance(value, torch.Tensor) and variable.name not in self._members:
                self._adopt(variable.name, value, variable.dtype in DIFFERENTIABLE and variable.name not in written)
        return program, input_names, [variable.name for variable in fetched]

    def _describe(self, name: str) -> tuple[str, str, bool]:
        """A variable's key in the state dict, its tensor's name, and whether it may be trained."""
        return name + loaded_var_suffix(), name + loaded_var_suffix(), True

    def _adopt(self, name: str, value: torch.Tensor, trainable: bool) -> None:
        key, own_name, allowed = self._describe(name)
        parameter = ParamBase(value.shape, value.dtype, name=own_name, trainable=trainable and allowed)
        parameter._assign(value)
        self._members[name] = key
        self.add_parameter(key, parameter)

    def _set_training(self, training: bool) -> None:
        self.training = training  # Unlike other Layers, it leaves the rest of the process as it is.

    def program(self) -> Program:
        """The model's Program."""
        return self._program

    def _input_spec(self) -> list[InputSpec]:
        feeds = map(self._program.global_block().var, self._input_names)
        return [InputSpec(feed.shape, feed.dtype, feed.name) for feed in feeds]

    def forward(self, *args: Any) -> Any:
        return self._run(self._program, self._input_names, self._output_names, *args)

    def _run(self, program: Program, inputs: Sequence[str], outputs: Sequence[str], *args: Any) -> Any:
        layer, is_test = type(self).__name__, not self.training
        if len(args) != len(inputs):
            raise TypeError(f"this {layer} takes {', '.join(inputs)}, got {len(args)} inputs")
        for name, value in zip(inputs, args):
            if not isinstance(value, (np.ndarray, VarBase if mode.eager else Value)):
                raise TypeError(f"{layer}: {name} must be an array or a tensor, got {type(value).__name__}")
        weights = {name: self._parameters[key] for name, key in self._members.items()}
        feeds = {name: to_variable(value, zero_copy=False) for name, value in zip(inputs, args)}
        if not mode.eager:
            results = inline(program, weights, feeds, outputs, is_test)
        elif mode.interceptors:
            execution.run_op_by_op(program.global_block(), values := weights | feeds, is_test)
            results = [values[name] for name in outputs]
        else:
            results = execution.run_whole(execution.lower(program, outputs, is_test=is_test), weights | feeds, outputs)
        return results[0] if len(results) == 1 else results


class TranslatedLayer(StaticModelRunner):
    """What `jit.load` gives. It starts in evaluation mode, and its state dict has the saved Layer's keys."""

    def __init__(
        self, model_dir: str, model_filename: str | None, params_filename: str | None, notes: Mapping[str, Any]
    ) -> None:
        self._notes = notes
        super().__init__(model_dir, model_filename, params_filename)
        self.eval()

    def _add_method(self, name: str, folder: str, model_filename: str, params_filename: str) -> None:
        """Another decorated method of the saved Layer, which shares the weights."""
        setattr(self, name, functools.partial(self._run, *self._read(folder, model_filename, params_filename)))

    def _describe(self, name: str) -> tuple[str, str, bool]:
        note = self._notes.get(name, {})
        trainable = note.get("trainable", True) and not note.get("stop_gradient")
        return note.get("structured_name", name), unique_name.generate(name), trainable
