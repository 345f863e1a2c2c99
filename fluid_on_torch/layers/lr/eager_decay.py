"""Learning rates for dygraph mode. An optimizer calls its schedule once per step, and gets a tensor of shape [1]."""

from __future__ import annotations

import bisect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, torch_dtype
from fluid_on_torch.framework import VarBase
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.eager import wrap

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LambdaDecay",
    "LinearLrWarmup",
    "MultiStepDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceLROnPlateau",
    "StepDecay",
]


def _require_type(schedule: object, argument: str, value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds):
        allowed = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{type(schedule).__name__}: {argument} must be a {allowed}, got {type(value).__name__}")


def _below_one(decay_rate: float) -> float:
    if decay_rate >= 1:
        raise ValueError(f"decay_rate must be below 1, got {decay_rate}")
    return decay_rate


class LearningRateDecay:
    """Override `step` to give the rate at `step_num`, which starts at `begin` and grows by `step` with each call."""

    def __init__(self, begin: int = 0, step: int = 1, dtype: DTypeLike = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def __call__(self) -> VarBase:
        rate = self.step()
        self.step_num += self.step_size
        return rate if isinstance(rate, VarBase) else self.create_lr_var(rate)

    def create_lr_var(self, lr: Any) -> VarBase:
        """A number as a tensor of the schedule's dtype, on the host, where optimizers read it."""
        return wrap(torch.full([1], float(lr), dtype=torch_dtype(self.dtype)))

    def step(self) -> Any:
        """The present rate. It doesn't move the schedule on."""
        return self.create_lr_var(self._rate())

    def _rate(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def _state_keys(self) -> None:
        """Override this to list in `keys` the attributes that a checkpoint needs."""
        self.keys = ["step_num"]

    def state_dict(self) -> dict[str, Any]:
        self._state_keys()
        state = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: value.numpy().ravel()[0] if isinstance(value, VarBase) else value for key, value in state.items()}

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state of a {type(self).__name__} needs {', '.join(missing)}")
        vars(self).update({key: state_dict[key] for key in self.keys})
        if unused := [key for key in state_dict if key not in self.keys]:
            warnings.warn(f"{type(self).__name__} has no use for {', '.join(unused)}", stacklevel=2)

    set_state_dict = set_dict


class PiecewiseDecay(LearningRateDecay):
    """values[i] until the step boundaries[i], and the last value after the last boundary.

    Args:
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        begin: int,
        step: int = 1,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.boundaries, self.values = boundaries, values

    def _rate(self) -> float:
        pieces = zip(self.boundaries, self.values)
        return next((value for boundary, value in pieces if self.step_num < boundary), self.values[-1])


class _PeriodicDecay(LearningRateDecay):
    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.decay_steps = learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    def _periods(self) -> float:
        return self.step_num // self.decay_steps if self.staircase else self.step_num / self.decay_steps


class NaturalExpDecay(_PeriodicDecay):
    """learning_rate · exp(-decay_rate · t), where t is step / decay_steps, rounded down if `staircase`.

    Args:
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def _rate(self) -> float:
        return self.learning_rate * math.exp(-self.decay_rate * self._periods())


class ExponentialDecay(_PeriodicDecay):
    """learning_rate · decay_rate ^ t, where t is step / decay_steps, rounded down if `staircase`.

    Args:
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def _rate(self) -> float:
        return self.learning_rate * self.decay_rate ** self._periods()


class InverseTimeDecay(_PeriodicDecay):
    """learning_rate / (1 + decay_rate · t), where t is step / decay_steps, rounded down if `staircase`.

    Args:
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def _rate(self) -> float:
        return self.learning_rate / (1 + self.decay_rate * self._periods())


class PolynomialDecay(LearningRateDecay):
    """Falls to `end_learning_rate` as (1 - step / decay_steps) ^ power. With `cycle`, the span grows once passed.

    Args:
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.decay_steps, self.end_learning_rate = learning_rate, decay_steps, end_learning_rate
        self.power, self.cycle = power, cycle

    def _rate(self) -> float:
        span = self.decay_steps * (max(1, math.ceil(self.step_num / self.decay_steps)) if self.cycle else 1)
        left = 1 - min(self.step_num, span) / span
        return (self.learning_rate - self.end_learning_rate) * left**self.power + self.end_learning_rate


class CosineDecay(LearningRateDecay):
    """learning_rate · (1 + cos(π · epoch / epochs)) / 2.

    Args:
        step_each_epoch: The number of steps in an epoch.
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def __init__(
        self,
        learning_rate: float,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.step_each_epoch, self.epochs = learning_rate, step_each_epoch, epochs

    def _rate(self) -> float:
        return self.learning_rate * (1 + math.cos(self.step_num // self.step_each_epoch * math.pi / self.epochs)) / 2


class NoamDecay(LearningRateDecay):
    """learning_rate / √d_model · min(1 / √step, step / warmup_steps ^ 1.5).

    Args:
        d_model: The width of the model.
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        begin: int = 1,
        step: int = 1,
        dtype: DTypeLike = "float32",
        learning_rate: float = 1.0,
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.d_model, self.warmup_steps = learning_rate, d_model, warmup_steps

    def _rate(self) -> float:
        return (
            self.learning_rate * self.d_model**-0.5 * min(self.step_num**-0.5, self.step_num * self.warmup_steps**-1.5)
        )


class LinearLrWarmup(LearningRateDecay):
    """Rises by (end_lr - start_lr) / warmup_steps a step, and then is `learning_rate`, which may be a schedule.

    In 1.8 the rise starts from zero, and in 2.x from `start_lr`.

    Args:
        begin: The number of the first step.
        step: How far each call advances the step.
    """

    def __init__(
        self,
        learning_rate: float | LearningRateDecay,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        _require_type(self, "learning_rate", learning_rate, float, int, LearningRateDecay)
        if end_lr <= start_lr:
            raise AssertionError(f"LinearLrWarmup: end_lr must be above start_lr, got {end_lr} and {start_lr}")
        self.learning_rate, self.warmup_steps, self.start_lr = learning_rate, warmup_steps, start_lr
        self.lr_ratio_before_warmup = (end_lr - start_lr) / warmup_steps

    def _rate(self) -> Any:
        later = self.learning_rate() if isinstance(self.learning_rate, LearningRateDecay) else self.learning_rate
        start = self.start_lr if dialect.current().warmup_adds_start_lr else 0
        return start + self.lr_ratio_before_warmup * self.step_num if self.step_num < self.warmup_steps else later


class _SteeredByScript(LearningRateDecay):
    """A rate that stays until the script moves it."""

    learning_rate: Any

    def __call__(self) -> VarBase:
        if not isinstance(self.learning_rate, VarBase):
            self.learning_rate = self.create_lr_var(self.learning_rate)
        return self.learning_rate

    def _rate(self) -> Any:
        return self.learning_rate


class ReduceLROnPlateau(_SteeredByScript):
    """Multiplies the rate by `decay_rate` once more than `patience` calls of `step(loss)` have shown no gain.

    Args:
        mode: Whether a lower ("min") or a higher ("max") value is better.
        threshold: The least change that counts as a gain.
        threshold_mode: Whether `threshold` is relative to the best value ("rel") or absolute ("abs").
        cooldown: The calls to wait after a decay.
        min_lr: The least rate.
        eps: A change of the rate that is smaller than this is not made.
    """

    def __init__(
        self,
        learning_rate: float | VarBase,
        mode: str = "min",
        decay_rate: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 0.0001,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-08,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self.mode, self.threshold_mode, self.decay_rate = mode.lower(), threshold_mode.lower(), _below_one(decay_rate)
        check_choice("ReduceLROnPlateau", "mode", self.mode, ("min", "max"))
        check_choice("ReduceLROnPlateau", "threshold_mode", self.threshold_mode, ("rel", "abs"))
        _require_type(self, "learning_rate", learning_rate, float, int, VarBase)
        self.learning_rate, self.patience, self.verbose, self.threshold = learning_rate, patience, verbose, threshold
        self.cooldown, self.min_lr, self.eps = cooldown, min_lr, eps
        self.cooldown_counter = self.num_bad_epochs = self.epoch_num = 0
        self.best_loss: Any = None  # A tensor, or the number that `set_dict` restored.

    def _state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best_loss", "num_bad_epochs", "epoch_num", "learning_rate"]

    def _improves(self, loss: float) -> bool:
        if self.best_loss is None:
            return True
        best = float(self.best_loss)
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return loss < best - margin if self.mode == "min" else loss > best + margin

    def step(self, loss: Any = None) -> Any:
        """Take note of an epoch's loss, a tensor of one element. Without one, give the present rate."""
        if loss is None:
            return self()
        _require_type(self, "loss", loss, VarBase)
        value = float(loss)
        self.epoch_num += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(value):
            self.best_loss, self.num_bad_epochs = loss.detach(), 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            old = float(self.learning_rate)
            new = max(old * self.decay_rate, self.min_lr)
            if old - new > self.eps:
                self.learning_rate = self.create_lr_var(new)
                if self.verbose:
                    print(f"Epoch {self.epoch_num}: the learning rate falls from {old:g} to {new:g}.")
        return None


class _LearningRateEpochDecay(_SteeredByScript):
    """Override `get_lr` to give the rate at `epoch_num`."""

    def __init__(self, learning_rate: float, dtype: DTypeLike = None) -> None:
        _require_type(self, "learning_rate", learning_rate, float, int)
        if learning_rate < 0:
            raise ValueError(f"{type(self).__name__}: learning_rate can't be negative, got {learning_rate}")
        # No `step_num`: optimizers would save it as the global step.
        self.base_lr, self.dtype, self.epoch_num = float(learning_rate), dtype or "float32", 0
        self.epoch(0)

    def _state_keys(self) -> None:
        self.keys = ["epoch_num", "learning_rate"]

    def epoch(self, epoch: int | None = None) -> None:
        """Go on to the next epoch, or to the one given."""
        self.epoch_num = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self.get_lr()

    def get_lr(self) -> VarBase:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")


class StepDecay(_LearningRateEpochDecay):
    """learning_rate · decay_rate ^ (epoch // step_size)."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        _require_type(self, "step_size", step_size, int)
        self.step_size, self.decay_rate = step_size, _below_one(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> VarBase:
        return self.create_lr_var(self.base_lr * self.decay_rate ** (self.epoch_num // self.step_size))


class MultiStepDecay(_LearningRateEpochDecay):
    """learning_rate · decay_rate ^ (the number of milestones reached)."""

    def __init__(self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1) -> None:
        _require_type(self, "milestones", milestones, list, tuple)
        if any(earlier >= later for earlier, later in pairwise(milestones)):
            raise ValueError(f"MultiStepDecay: milestones must rise, got {milestones}")
        self.milestones, self.decay_rate = milestones, _below_one(decay_rate)
        super().__init__(learning_rate)

    def get_lr(self) -> VarBase:
        return self.create_lr_var(self.base_lr * self.decay_rate ** bisect.bisect(self.milestones, self.epoch_num))


class LambdaDecay(_LearningRateEpochDecay):
    """learning_rate · lr_lambda(epoch)."""

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"LambdaDecay: lr_lambda must be a function, got {type(lr_lambda).__name__}")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate)

    def get_lr(self) -> VarBase:
        return self.create_lr_var(self.base_lr * self.lr_lambda(self.epoch_num))
