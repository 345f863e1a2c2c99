"""Learning rates that follow the number of steps taken. In dygraph mode each gives the LearningRateDecay instead."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, check_type, default_main_program, emit, mode
from fluid_on_torch.layers.lr import eager_decay
from fluid_on_torch.layers.tensor.creation import assign, fill_constant
from fluid_on_torch.layers.tensor.math import cast
from fluid_on_torch.layers.tensor.variables import autoincreased_step_counter, create_global_var

__all__ = [
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

Schedule = TypeVar("Schedule", bound=Callable[..., Any])


def _schedule(eager_class: Callable[..., Any], **extra: Any) -> Callable[[Schedule], Schedule]:
    """Mark the function's ops as the learning rate's. In dygraph mode, give its arguments to a class instead."""

    def decorate(build: Schedule) -> Schedule:
        @functools.wraps(build)
        def schedule(*args: Any, **kwargs: Any) -> Any:
            if mode.eager:
                return eager_class(**inspect.signature(build).bind(*args, **kwargs).arguments, **extra)
            with default_main_program()._lr_schedule_guard():
                return build(*args, **kwargs)

        return schedule  # type: ignore[return-value]

    return decorate


def _decay_step_counter(begin: int = 0) -> Any:
    """The step, as float32. A Program has one counter, so the first schedule decides where it begins."""
    return cast(autoincreased_step_counter("@LR_DECAY_COUNTER@", begin, 1), "float32")


def _periods(decay_steps: int, staircase: bool) -> Any:
    periods = _decay_step_counter() / decay_steps
    return emit("floor", X=periods) if staircase else periods


def _constant(value: float, dtype: Any = "float32") -> Any:
    return fill_constant([1], dtype, float(value))


@_schedule(eager_decay.NoamDecay)
def noam_decay(d_model: Any, warmup_steps: Any, learning_rate: Any = 1.0) -> Any:
    """learning_rate / sqrt(d_model) * min(step ** -0.5, step * warmup_steps ** -1.5), from step 1.

    Args:
        d_model: The width of the model.
    """
    step = _decay_step_counter(1)
    falling, rising = step**-0.5, warmup_steps**-1.5 * step
    return learning_rate * d_model**-0.5 * emit("elementwise_min", X=falling, Y=rising)


@_schedule(eager_decay.ExponentialDecay)
def exponential_decay(learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False) -> Any:
    """learning_rate * decay_rate ** (step / decay_steps). `staircase` rounds the quotient down."""
    return learning_rate * decay_rate ** _periods(decay_steps, staircase)


@_schedule(eager_decay.NaturalExpDecay)
def natural_exp_decay(learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False) -> Any:
    """learning_rate * exp(-decay_rate * step / decay_steps). `staircase` rounds the quotient down."""
    return learning_rate * emit("exp", X=-decay_rate * _periods(decay_steps, staircase))


@_schedule(eager_decay.InverseTimeDecay)
def inverse_time_decay(learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False) -> Any:
    """learning_rate / (1 + decay_rate * step / decay_steps). `staircase` rounds the quotient down."""
    return learning_rate / (1 + decay_rate * _periods(decay_steps, staircase))


@_schedule(eager_decay.PolynomialDecay)
def polynomial_decay(
    learning_rate: Any, decay_steps: int, end_learning_rate: float = 0.0001, power: float = 1.0, cycle: bool = False
) -> Any:
    """From learning_rate to end_learning_rate as (1 - step / decay_steps) ** power.

    Afterwards it stays there or, with `cycle`, aims at the next multiple of decay_steps.
    """
    step, span = _decay_step_counter(), decay_steps
    if cycle:
        span = decay_steps * emit("elementwise_max", X=emit("ceil", X=step / decay_steps), Y=_constant(1))
    else:
        step = emit("elementwise_min", X=step, Y=_constant(decay_steps))
    return (learning_rate - end_learning_rate) * (1 - step / span) ** power + end_learning_rate


@_schedule(eager_decay.PiecewiseDecay, begin=0)
def _piecewise(boundaries: Sequence[float], values: Sequence[float]) -> Any:
    step = _decay_step_counter()
    rate = create_global_var([1], 0.0, "float32", persistable=True, name="learning_rate")
    # The first boundary above the step counts. The last one is never reached, and keeps the list from being empty.
    limits = assign(np.array([*accumulate(boundaries, max), np.finfo("float32").max], "float32"))
    passed = cast(emit("less_equal", X=limits, Y=step), "int64")
    index = emit("reduce_sum", X=passed, dim=[0], keep_dim=True)
    return emit("gather", X=assign(np.array(values, "float32")), Index=index, into={"Out": rate})


def piecewise_decay(boundaries: Sequence[float], values: Sequence[float]) -> Any:
    """values[i] until the step boundaries[i], and the last value after that.

    Example:
        >>> optimizer = fluid.optimizer.SGD(fluid.layers.piecewise_decay([1000, 2000], [0.1, 0.01, 0.001]))
    """
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"piecewise_decay: {len(boundaries)} boundaries need {len(boundaries) + 1} values, got {len(values)}"
        )
    return _piecewise(boundaries, values)


@_schedule(eager_decay.CosineDecay)
def cosine_decay(learning_rate: Any, step_each_epoch: int, epochs: int) -> Any:
    """learning_rate * (1 + cos(pi * epoch / epochs)) / 2, which changes once in each epoch.

    Args:
        step_each_epoch: The number of steps in an epoch.
    """
    check_type(learning_rate, "learning_rate", (float, Value), "cosine_decay")
    return learning_rate * 0.5 * (emit("cos", X=_periods(step_each_epoch, True) * math.pi / epochs) + 1)


@_schedule(eager_decay.LinearLrWarmup)
def linear_lr_warmup(learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    """A straight line from start_lr towards end_lr for `warmup_steps` steps, and then `learning_rate`."""
    dtype = learning_rate.dtype if isinstance(learning_rate, Value) else VarType.FP32
    rate = create_global_var([1], 0.0, dtype, persistable=True, name="learning_rate_warmup")
    step = _decay_step_counter()
    rising = float(start_lr) + (float(end_lr) - float(start_lr)) * (step / float(warmup_steps or 1))
    later = learning_rate if isinstance(learning_rate, Value) else _constant(learning_rate)
    warming = emit("less_than", X=step, Y=_constant(warmup_steps))
    rising = rising if dtype == VarType.FP32 else cast(rising, dtype)
    return emit("where", Condition=warming, X=rising, Y=later, into={"Out": rate})
