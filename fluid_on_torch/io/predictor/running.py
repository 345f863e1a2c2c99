"""The predictor."""

from __future__ import annotations

import copy
import math
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fluid_on_torch.core.dtypes import to_numpy
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.places import CPUPlace, CUDAPlace, device_of
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import Ragged, describe
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.io.files import variables
from fluid_on_torch.io.files.models import MODEL_FILE, Model
from fluid_on_torch.io.predictor.configuration import AnalysisConfig, NativeConfig
from fluid_on_torch.io.predictor.tensors import PaddleTensor, ZeroCopyTensor
from fluid_on_torch.runtime.executor import execute


def _read_model(config: NativeConfig) -> Model:
    allowed = config.allow_outside_files
    if config.model_dir:
        return Model.read(os.path.join(config.model_dir, MODEL_FILE), allow_outside_files=allowed)
    if not config.prog_file:
        raise InvalidArgumentError("the configuration names no model: give it a folder, or a Program and parameters")
    return Model.read(config.prog_file, config.param_file or None, allow_outside_files=allowed)


class PaddlePredictor:
    """Runs one model. `run` may be called from several threads; for zero-copy tensors, give each thread a `clone`."""

    def __init__(self, config: AnalysisConfig | NativeConfig) -> None:
        if not isinstance(config, (AnalysisConfig, NativeConfig)):
            raise TypeError(f"a predictor takes an AnalysisConfig or a NativeConfig, got {type(config).__name__}")
        settings = config.to_native_config() if isinstance(config, AnalysisConfig) else config
        self._by_name = settings.specify_input_name
        self._device = device_of(CUDAPlace(settings.device) if settings.use_gpu else CPUPlace())
        self._program, values = _read_model(settings)
        if isinstance(config, AnalysisConfig) and config.ir_optim():
            prune.set_test_mode(self._program)
        for variable in self._program.global_block().vars.values():
            variable.need_check_feed = False  # Paddle's predictor takes any shape that the ops can handle.
        variables.store(values, self._device, scope := Scope())
        self._plain_scope = scope.new_scope()
        weights = (scope.value(name) for name in values)
        scope._frozen = all(weight.isfinite().all() for weight in weights if isinstance(weight, torch.Tensor))
        self._scope, self._lowering, self._lowered = scope, threading.Lock(), threading.Event()
        self._fed = self._program.desc.get_feed_target_names()
        self._fetched = tuple(self._program.desc.get_fetch_target_names())
        self._new_handles()
        if settings._threads and settings._threads != torch.get_num_threads():
            torch.set_num_threads(settings._threads)

    def _new_handles(self) -> None:
        block = self._program.global_block()
        self._inputs = {name: ZeroCopyTensor(block.var(name)) for name in self._fed}
        self._outputs = {name: ZeroCopyTensor(block.var(name)) for name in self._fetched}

    def _execute(self, feed: Mapping[str, LoDTensor]) -> list[Ragged]:
        """Obtain the lowered module and call it. `feed` is always in the model's own order, so there is one module."""
        # The frozen module's fused activations would turn a NaN into 0, so such a batch takes the Executor's module.
        is_finite = all(x.data is None or not x.data.is_cpu or math.isfinite(x.data.sum()) for x in feed.values())
        return execute(
            self._program, feed, self._fetched, self._scope if is_finite else self._plain_scope, self._device
        )

    def _predict(self, feed: Mapping[str, LoDTensor]) -> list[Ragged]:
        if self._lowered.is_set():
            results = self._execute(feed)
        else:
            with self._lowering:  # Threads that start together wait for one of them to lower the model.
                results = self._execute(feed)
                self._lowered.set()
        for name, result in zip(self._fetched, results):
            if not isinstance(result.data, torch.Tensor):
                raise InvalidArgumentError(f"a predictor returns tensors, and {name} is {describe(result)}")
        return results

    def clone(self) -> PaddlePredictor:
        """A predictor that shares this one's weights and module, and has its own zero-copy tensors."""
        twin = copy.copy(self)
        twin._new_handles()
        return twin

    def run(self, inputs: Sequence[PaddleTensor]) -> Any:
        """The model's outputs for its inputs, which are in the model's order unless the configuration says by name."""
        if not all(isinstance(tensor, PaddleTensor) for tensor in inputs):
            raise TypeError(f"run takes a list of PaddleTensors, got {[type(item).__name__ for item in inputs]}")
        given = {tensor.name: tensor for tensor in inputs} if self._by_name else dict(zip(self._fed, inputs))
        if len(inputs) != len(self._fed) or given.keys() != set(self._fed):
            raise InvalidArgumentError(f"the model takes {self._fed}, got {[tensor.name for tensor in inputs]}")
        results = self._predict({name: given[name]._as_feed(name) for name in self._fed})
        return [PaddleTensor(to_numpy(data), name, lod, False) for name, (data, lod) in zip(self._fetched, results)]

    def zero_copy_run(self) -> bool:
        """Run on the input handles' values, and fill the output handles."""
        results = self._predict({name: handle._as_feed() for name, handle in self._inputs.items()})
        for name, result in zip(self._fetched, results):
            self._outputs[name]._data, self._outputs[name]._lod = result
        return True

    def get_input_names(self) -> list[str]:
        return list(self._fed)

    def get_output_names(self) -> list[str]:
        return list(self._fetched)

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        return {name: list(handle._variable.shape) for name, handle in self._inputs.items()}

    @staticmethod
    def _handle(handles: Mapping[str, ZeroCopyTensor], name: str, side: str) -> ZeroCopyTensor:
        if name not in handles:
            raise InvalidArgumentError(f"the model has no {side} {name!r}; it has {list(handles)}")
        return handles[name]

    def get_input_tensor(self, name: str) -> ZeroCopyTensor:
        return self._handle(self._inputs, name, "input")

    def get_output_tensor(self, name: str) -> ZeroCopyTensor:
        return self._handle(self._outputs, name, "output")

    def scope(self) -> Scope:
        """The weights. The caller may change them, so from now on they are no longer folded into the model."""
        self._scope._frozen = False
        return self._scope

    def program(self) -> Any:
        return self._program.desc

    def get_serialized_program(self) -> bytes:
        return self._program.desc.serialize_to_string()

    def clear_intermediate_tensor(self) -> None:
        """Nothing to do: a run frees each value at its last use."""

    try_shrink_memory = clear_intermediate_tensor


def create_paddle_predictor(config: AnalysisConfig | NativeConfig) -> PaddlePredictor:
    """Load the model that `config` names."""
    return PaddlePredictor(config)
