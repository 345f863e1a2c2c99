"""A Program inside dygraph mode: a saved model as a Layer that can be trained further."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core.dtypes import DIFFERENTIABLE
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import ParamBase, Program, VarBase, mode, unique_name
from fluid_on_torch.framework.eager import recording
from fluid_on_torch.framework.eager.codegen import finish, listed
from fluid_on_torch.io.files import models
from fluid_on_torch.runtime.executor import Executor
from fluid_on_torch.runtime.lowering import lowering


def _lower(program: Program, span: tuple[int, int], outputs: Sequence[str], is_test: bool | None) -> lowering.Body:
    """Some of the ops, as a function towards `outputs` and the persistable variables that they write."""

    def make(observed: bool) -> lowering.Body:
        copy = program.clone()
        block = copy.global_block()
        block.ops = [op for op in block.ops[span[0] : span[1]] if op.type not in ("feed", "fetch")]
        for op in (op for each in copy.blocks for op in each.ops) if is_test is not None else ():
            if op.has_attr("is_test") or "is_test" in getattr(op._definition, "attributes", ()):
                op._set_attr("is_test", is_test)
        written = dict.fromkeys(name for op in block.ops for name in op._writes())
        for name, variable in block.vars.items():
            if name not in written:
                variable.stop_gradient = False  # The eager tensor decides.
        state = [name for name in written if getattr(block.vars.get(name), "persistable", False)]
        return lowering.Body(block, [*outputs, *state], mode.device, observed)

    return lowering.cached(program, ("eager", span, tuple(outputs), is_test, mode.device), make)


def _call(body: lowering.Body, given: Mapping[str, VarBase], outputs: Sequence[str]) -> list[Any]:
    if mode.interceptors:
        raise UnsupportedError("a loaded model runs as a whole, so it can't be traced or autocast op by op")
    with torch.set_grad_enabled(recording()):
        found = body({name: Ragged(tensor._data, tensor._lod) for name, tensor in given.items()}, Scope())
        results = [finish(*found[name], list(given.values())) for name in outputs]
    for name in body.outputs[len(outputs) :]:
        if name in given:
            given[name]._assign(found[name].data)
    return results


def run_program(inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
    """The op `run_program`: a segment of a block's ops, on tensors that are named after its variables."""
    given = {tensor.name: tensor for slot in ("X", "Params") for tensor in listed(inputs.get(slot))}
    targets = listed(outputs["Out"])
    names = [target.name for target in targets]
    span = attrs["start_op_index"], attrs["end_op_index"]
    body = _lower(attrs["global_block"].block.program, span, names, None)
    for target, result in zip(targets, _call(body, given, names)):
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
        scope = Scope()
        with mode.guard(False), scope_guard(scope):
            loaded = models.load_inference_model(model_dir, Executor(mode.place), model_filename, params_filename)
        self._program, self._input_names, fetched = loaded
        self._output_names = [variable.name for variable in fetched]
        ops = [op for block in self._program.blocks for op in block.ops]
        written = {name for op in ops for name in op.output_arg_names}
        self._members: dict[str, str] = {}
        for variable in self._program.list_vars():
            value = scope.value(variable.name) if variable.persistable else None
            if isinstance(value, torch.Tensor):
                trainable = variable.dtype in DIFFERENTIABLE and variable.name not in written
                self._adopt(variable.name, value, trainable)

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

    def forward(self, *args: Any) -> Any:
        layer = type(self).__name__
        if not mode.eager:
            raise UnsupportedError(f"a {layer} runs only in dygraph mode, and can't be saved again inside a model")
        if len(args) != len(self._input_names):
            raise TypeError(f"this {layer} takes {', '.join(self._input_names)}, got {len(args)} inputs")
        given = {name: self._parameters[key] for name, key in self._members.items()}
        for name, value in zip(self._input_names, args):
            if not isinstance(value, (np.ndarray, VarBase)):
                raise TypeError(f"{layer}: {name} must be an array or an eager tensor, got {type(value).__name__}")
            given[name] = value if isinstance(value, VarBase) else VarBase(value)
        span = 0, len(self._program.global_block().ops)
        results = _call(_lower(self._program, span, self._output_names, not self.training), given, self._output_names)
        return results[0] if len(results) == 1 else results


class TranslatedLayer(StaticModelRunner):
    """What `jit.load` gives. It starts in evaluation mode, and its state dict has the saved Layer's keys."""

    def __init__(
        self, model_dir: str, model_filename: str | None, params_filename: str | None, notes: Mapping[str, Any]
    ) -> None:
        self._notes = notes
        super().__init__(model_dir, model_filename, params_filename)
        self.eval()

    def _describe(self, name: str) -> tuple[str, str, bool]:
        note = self._notes.get(name, {})
        trainable = note.get("trainable", True) and not note.get("stop_gradient")
        return note.get("structured_name", name), unique_name.generate(name), trainable
