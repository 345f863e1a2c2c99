"""Averages of the parameters over training, which stand in for them during evaluation."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core import departures
from fluid_on_torch.core.scope import global_scope
from fluid_on_torch.framework import Program, default_main_program, emit, program_guard, unique_name
from fluid_on_torch.framework.ir.labels import name_scope
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.optimizer.base import Optimizer, static_only

_SUMS = ("sum_1", "sum_2", "sum_3")
_COUNTS = ("num_accumulates", "old_num_accumulates", "num_updates")


def _averaged_parameters(name_backup: Callable[[str], str]) -> list[tuple[Any, Any]]:
    """The parameters that take part, each with the variable that keeps it while its average is applied."""
    block = default_main_program().global_block()
    params = [param for param in block.all_parameters() if param.do_model_average in (None, True)]
    names = [unique_name.generate(name_backup(param.name)) for param in params]
    return [(p, block.create_var(name=name, dtype=p.dtype, stop_gradient=True)) for p, name in zip(params, names)]


class _Swap:
    """Two small Programs, which put averages in the parameters' places and the parameters back."""

    def _build_programs(self, pairs: list[tuple[Any, Any]], average: Callable[[Any, Any], Any]) -> None:
        self.apply_program, self.restore_program = Program(), Program()
        with program_guard(self.apply_program):
            block = self.apply_program.global_block()
            for pair in pairs:
                param, backup = map(block._clone_variable, pair)
                emit("assign", X=param, into={"Out": backup})
                emit("assign", X=average(block, param), into={"Out": param})
        with program_guard(self.restore_program):
            for pair in pairs:
                param, backup = map(self.restore_program.global_block()._clone_variable, pair)
                emit("assign", X=backup, into={"Out": param})

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Within the block the parameters hold their averages, and afterwards too unless `need_restore`."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Give the parameters the values that they had before `apply`."""
        executor.run(self.restore_program)


class ModelAverage(_Swap, Optimizer):
    """The mean over the last one to two windows of steps. Build it after `minimize`.

    A window is `average_window_rate` of all the steps so far, held between the two limits.

    Args:
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
    """

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Any = None,
        name: str | None = None,
    ) -> None:
        static_only(self)
        super().__init__(0.0, regularization=regularization, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self.params_grads = _averaged_parameters("{}.tmp".format)
        for pair in self.params_grads:
            with default_main_program()._optimized_guard(pair), name_scope("move_average"):
                self._accumulate(pair[0])
        self._build_programs(self.params_grads, self._average)

    def _accumulate(self, param: Any) -> None:
        self.helper = LayerHelper("average_accumulate")
        state = {name: self._add_accumulator(name, param) for name in _SUMS}
        state |= {name: self._add_accumulator(name, param, "int64", shape=[1]) for name in _COUNTS}
        self.helper.append_op(
            type="average_accumulates",
            inputs={"param": param} | {f"in_{name}": variable for name, variable in state.items()},
            outputs={f"out_{name}": variable for name, variable in state.items()},
            attrs={key: getattr(self, key) for key in ("average_window", "min_average_window", "max_average_window")},
        )

    def _average(self, block: Any, param: Any) -> Any:
        total, count = (
            emit("sum", X=[block._clone_variable(self._get_accumulator(name, param)) for name in names])
            for names in (_SUMS, _COUNTS[:2])
        )
        return emit("elementwise_div", X=total, Y=layers.cast(count, param.dtype))


class ExponentialMovingAverage(_Swap):
    """average = decay * average + (1 - decay) * param at each step, and divided by 1 - decay ** steps when applied.

    With `thres_steps`, a Variable t, the decay is at most (1 + t) / (10 + t). Call `update` after `minimize`.

    Args:
        decay: The share of the old average that each step keeps.
    """

    _step_counter_name = "@EMA_STEP_COUNTER@"
    _was_corrected = False

    def __init__(self, decay: float = 0.999, thres_steps: Any = None, name: str | None = None) -> None:
        static_only(self)
        self._decay, self._thres_steps, self._name = decay, thres_steps, name or ""
        program = default_main_program()
        with program._lr_schedule_guard():
            self._decay_var = layers.create_global_var([1], decay, "float32", True, name="scheduled_ema_decay_rate")
            if thres_steps is not None:
                steps = layers.cast(thres_steps, "float32")
                limit, ramp = layers.fill_constant([1], "float32", decay), (steps + 1.0) / (steps + 10.0)
                emit("elementwise_min", X=limit, Y=ramp, into={"Out": self._decay_var})
        self._params_tmps = _averaged_parameters(lambda param: f"{self._name}{param}.ema_tmp")
        self._ema_vars = {}
        for param, _ in self._params_tmps:
            name = unique_name.generate(f"{self._name}{param.name}_ema")
            self._ema_vars[param.name] = layers.create_global_var(param.shape, 0.0, param.dtype, True, name=name)
        self._weight: Any = None
        self._build_programs(self._params_tmps, self._average)

    def _average(self, block: Any, param: Any) -> Any:
        if self._weight is None:
            steps = layers.cast(
                layers.create_global_var([1], 0, "int64", True, name=self._step_counter_name), "float32"
            )
            unstarted = layers.cast(steps == 0, "float32")  # Before the first step there is nothing to correct.
            self._weight = 1 - emit("elementwise_pow", X=block._clone_variable(self._decay_var), Y=steps) + unstarted
        average = block._clone_variable(self._ema_vars[param.name])
        return emit("elementwise_div", X=average, Y=layers.cast(self._weight, param.dtype))

    def apply(self, executor: Any, need_restore: bool = True) -> Any:
        """Within the block the parameters hold their averages, and afterwards too unless `need_restore`."""
        if self._was_corrected:
            departures.meet("ema_applied_again")
        steps = global_scope().value(self._step_counter_name)
        self._was_corrected |= steps is not None and int(steps) > 0 and self._decay ** int(steps) > 1e-6
        return super().apply(executor, need_restore)

    def update(self) -> None:
        """Append the ops that move the averages."""
        layers.autoincreased_step_counter(self._step_counter_name)
        shares: dict[Any, tuple[Any, Any]] = {}
        for param, backup in self._params_tmps:
            with param.block.program._optimized_guard([param, backup]), name_scope("moving_average"):
                if param.dtype not in shares:
                    decay = layers.cast(self._decay_var, param.dtype)
                    shares[param.dtype] = decay, 1 - decay
                average, (old, new) = self._ema_vars[param.name], shares[param.dtype]
                emit("elementwise_add", X=average * old, Y=param * new, into={"Out": average})
