"""How a Model runs one batch, and where its state lives: in dygraph mode, or through three Programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fluid_on_torch import layers
from fluid_on_torch.contrib.mixed_precision import autocast, decorator, lists, scaler
from fluid_on_torch.core.scope import global_scope
from fluid_on_torch.dygraph.base import to_variable
from fluid_on_torch.dygraph.jit import saving
from fluid_on_torch.dygraph.parallel import DataParallel, ParallelEnv
from fluid_on_torch.framework import Program, Value, default_main_program, default_startup_program, mode, program_guard
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.incubate import communication
from fluid_on_torch.io.files.variables import is_belong_to_optimizer
from fluid_on_torch.runtime.executor import Executor
from fluid_on_torch.v2 import model_files, static

Arrays = list[np.ndarray]
_LISTS = ("custom_white_list", "custom_black_list", "custom_black_varnames")
_SCALING = (
    "init_loss_scaling", "incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
)  # fmt: skip


def listed(value: Any) -> list[Any]:
    """None, one item or several, as a list."""
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


class Precision(NamedTuple):
    """`amp_configs`, sorted by who takes each setting."""

    level: str
    lists: dict[str, Any]
    scaling: dict[str, Any]

    @classmethod
    def of(cls, amp_configs: Any) -> Precision:
        given = {"level": amp_configs or "O0"} if not amp_configs or isinstance(amp_configs, str) else dict(amp_configs)
        level = given.pop("level", "O1")
        check_choice("amp_configs", "level", level, ("O0", "O1", "O2"))
        known = (*_LISTS[:2], *_SCALING) if mode.eager else (*_LISTS, *_SCALING, "use_fp16_guard")
        for key in given:
            check_choice("amp_configs", "a key", key, known)
        return cls(level, {key: given.pop(key) for key in _LISTS if key in given}, given)


class Results(NamedTuple):
    """What one batch gave."""

    losses: Arrays
    metric_states: list[Arrays]
    outputs: Arrays


def _arrays(values: Any) -> Arrays:
    return [np.array(value) for value in listed(values)]


class EagerSteps:
    """Calls the network. With several processes it trains through DataParallel."""

    def __init__(self, model: Any) -> None:
        self.model, self.trained, self.precision = model, model.network, Precision.of(None)
        self.scaler: Any = None
        if ParallelEnv().nranks > 1:
            communication.init_parallel_env()
            self.trained = DataParallel(model.network)

    def prepare(self, precision: Precision) -> None:
        self.precision = precision
        self.scaler = None if precision.level == "O0" else scaler.GradScaler(**precision.scaling)
        if precision.level == "O2":
            autocast.decorate(self.model.network, self.model._optimizer, "O2")

    def _forward(self, network: Any, inputs: Sequence[Any]) -> list[Value]:
        if self.precision.level == "O0":
            return listed(network(*map(to_variable, inputs)))
        with autocast.auto_cast(level=self.precision.level, **self.precision.lists):
            return listed(network(*map(to_variable, inputs)))

    def _update(self, loss: Value, update: bool) -> None:
        loss = loss if self.scaler is None else self.scaler.scale(loss)
        loss.backward()
        if update:
            optimizer = self.model._optimizer
            optimizer.minimize(loss) if self.scaler is None else self.scaler.minimize(optimizer, loss)
            self.model.network.clear_gradients()

    def run(self, phase: str, inputs: Sequence[Any], labels: Sequence[Any], update: bool) -> Results:
        model, is_training = self.model, phase == "train"
        model.network.train() if is_training else model.network.eval()
        with torch.set_grad_enabled(is_training and torch.is_grad_enabled()):
            outputs = self._forward(self.trained if is_training else model.network, inputs)
            if phase == "test":
                return Results([], [], _arrays(outputs))
            both = [*outputs, *map(to_variable, labels)]
            losses = listed(model._loss(*both)) if model._loss else []
            if is_training:
                self._update(layers.sums(losses), update)
            return Results(_arrays(losses), [_arrays(metric.compute(*both)) for metric in model._metrics], [])

    def set_rate(self, rate: float) -> None:
        self.model._optimizer.set_lr(rate)

    def states(self) -> dict[str, Any]:
        """What a checkpoint holds, by the suffix of its file."""
        owners = {".pdparams": self.model.network, ".pdopt": self.model._optimizer, ".pdscaler": self.scaler}
        return {suffix: owner.state_dict() for suffix, owner in owners.items() if owner is not None}

    def restore(self, pairs: list[tuple[Value, np.ndarray]], of_optimizer: Any, of_scaler: Any) -> None:
        for parameter, values in pairs:
            parameter.set_value(values)
        if of_optimizer and self.model._optimizer is not None:
            self.model._optimizer.set_state_dict(of_optimizer)
        if of_scaler and self.scaler is not None:
            self.scaler.load_state_dict(of_scaler)

    def export(self, path: str) -> None:
        if self.model._inputs is None:
            raise RuntimeError("saving for inference needs the inputs: give Model their InputSpecs, or run a batch")
        saving.save(self.model.network, path, self.model._inputs)


class _Phase(NamedTuple):
    program: Program
    feeds: list[Value]
    fetched: list[list[Value]]
    """The outputs, or the losses and then each metric's states."""


class StaticSteps:
    """Builds a Program each for training, evaluating and predicting. They share the parameters in the Scope."""

    def __init__(self, model: Any) -> None:
        if ParallelEnv().nranks > 1:
            raise NotImplementedError("in static mode a Model runs in one process: for several, use dygraph mode")
        self.model, self.main, self.startup = model, default_main_program(), default_startup_program()
        self.executor, self.phases = Executor(mode.place), dict[str, _Phase]()

    def _build(self, phase: str, precision: Precision) -> _Phase:
        model, program, optimizer = self.model, self.main.clone(), self.model._optimizer
        if phase != "train":  # What came before, such as a schedule, belongs to training.
            while program.global_block().ops:
                program.global_block()._remove_op(0)
        elif optimizer is not None and self.main in optimizer._learning_rate_map:
            rate = optimizer._learning_rate_map[self.main]
            optimizer._learning_rate_map[program] = program.global_block().var(rate.name)
        with program_guard(program, self.startup):
            specs = [*model._inputs, *listed(model._labels if phase != "test" else None)]
            feeds = [static.data(spec.name, spec.shape, spec.dtype) for spec in specs]
            outputs = listed(model.network(*feeds[: len(model._inputs)]))
            both, fetched = outputs + feeds[len(model._inputs) :], [outputs]
            if phase != "test":
                fetched = [listed(model._loss(*both)) if model._loss else []]
                fetched += [listed(metric.compute(*both)) for metric in model._metrics]
            if phase == "train" and optimizer is not None:
                if precision.level != "O0":
                    chosen = lists.AutoMixedPrecisionLists(**precision.lists)
                    settings = {"use_pure_fp16": precision.level == "O2", **precision.scaling}
                    optimizer = decorator.decorate(optimizer, chosen, **settings)
                optimizer.minimize(layers.sums(fetched[0]))
                self.minimizer = optimizer
        return _Phase(program if phase == "train" else program.clone(for_test=True), feeds, fetched)

    def _is_set(self, variable: Value) -> bool:
        held = global_scope().find_var(variable.name)
        return held is not None and held.get_tensor()._is_initialized()

    def prepare(self, precision: Precision) -> None:
        self.phases = {phase: self._build(phase, precision) for phase in ("train", "eval", "test")}
        if unset := [variable for variable in self.startup.list_vars() if not self._is_set(variable)]:
            self.executor.run(self.startup._prune(unset))
        if precision.level == "O2" and self.model._optimizer is not None:
            self.minimizer.amp_init(self.executor.place)

    def _phase(self, phase: str) -> _Phase:
        if not self.phases:
            raise AssertionError("in static mode a Model needs prepare() first")
        return self.phases[phase]

    def run(self, phase: str, inputs: Sequence[Any], labels: Sequence[Any], update: bool) -> Results:
        program, feeds, fetched = self._phase(phase)
        if not update or len(inputs) != len(self.model._inputs):
            raise AssertionError(f"in static mode each batch updates, and has {len(self.model._inputs)} inputs")
        feed = {variable.name: x for variable, x in zip(feeds, [*inputs, *labels]) if x is not None}
        values = iter(self.executor.run(program, feed, [x for group in fetched for x in group], return_numpy=False))
        first, *others = ([np.array(next(values)) for _ in group] for group in fetched)
        return Results([], [], first) if phase == "test" else Results(first, others, [])

    def set_rate(self, rate: float) -> None:
        optimizer = self.model._optimizer
        optimizer._learning_rate, variable = rate, optimizer._learning_rate_map[self._phase("train").program]
        held = global_scope().var(variable.name).get_tensor()
        held.set(np.full_like(np.array(held), rate), self.executor.place)

    def _of_optimizer(self) -> list[Value]:
        return [x for x in self._phase("train").program.list_vars() if is_belong_to_optimizer(x)] if self.phases else []

    def states(self) -> dict[str, Any]:
        """What a checkpoint holds, by the suffix of its file."""
        held = {".pdparams": self.model.network.state_dict(), ".pdopt": {x.name: x for x in self._of_optimizer()}}
        find: Any = global_scope().find_var
        return {end: {key: np.array(find(x.name).get_tensor()) for key, x in own.items()} for end, own in held.items()}

    def restore(self, pairs: list[tuple[Value, np.ndarray]], of_optimizer: Any, of_scaler: Any) -> None:
        for variable in self._of_optimizer() if of_optimizer and self.model._optimizer is not None else ():
            if variable.name in of_optimizer:
                pairs = [*pairs, (variable, of_optimizer[variable.name])]
            elif not variable.name.startswith("learning_rate_"):
                raise AssertionError(f"the checkpoint lacks the optimizer's {variable.name}: pass reset_optimizer=True")
        for variable, values in pairs:
            global_scope().var(variable.name).get_tensor().set(np.asarray(values), self.executor.place)

    def export(self, path: str) -> None:
        program, feeds, fetched = self._phase("test")
        model_files.save_inference_model(path, feeds, fetched[0], self.executor, program=program)
