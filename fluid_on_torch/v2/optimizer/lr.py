"""`paddle.optimizer.lr`: schedules in plain Python. The attributes are Paddle's, since checkpoints store them."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import departures
from fluid_on_torch.framework.checks import check_choice


class LRScheduler:
    """Override `get_lr`, which gives the rate at `last_epoch`. Only the script's calls of `step` move it on."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        if not isinstance(learning_rate, (float, int)):
            raise TypeError(f"learning_rate must be a float, got {type(learning_rate).__name__}")
        self._require(learning_rate >= 0, "learning_rate must not be negative", learning_rate)
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def _require(self, holds: bool, rule: str, received: Any, error: type[Exception] = ValueError) -> None:
        if not holds:
            raise error(f"{type(self).__name__}: {rule}, got {received!r}")

    def _count(self, name: str, value: Any) -> int:
        self._require(isinstance(value, int) and value > 0, f"{name} must be a positive int", value, AssertionError)
        return value

    def _report(self) -> None:
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """The rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: Any = None) -> None:
        """Move to the next epoch, or to the given one."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr() if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)()
        self._report()

    def state_keys(self) -> None:
        """Set `keys` to the attributes that a checkpoint holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """What `set_state_dict` needs to go on from here."""
        self.state_keys()
        return {key: vars(self)[key] for key in self.keys if key in vars(self)}

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a `state_dict`."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"{type(self).__name__}: the state has no {', '.join(missing)}")
        vars(self).update({key: state_dict[key] for key in self.keys})

    def set_dict(self, state_dict: dict[str, Any]) -> None:
        """Another name for `set_state_dict`."""
        self.set_state_dict(state_dict)


class _Gamma(LRScheduler):
    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class ExponentialDecay(_Gamma):
    """rate · gamma^epoch."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(_Gamma):
    """rate · exp(-gamma · epoch)."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_Gamma):
    """rate / (1 + gamma · epoch)."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class StepDecay(_Gamma):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(gamma < 1, "gamma must be less than 1", gamma)
        self.step_size = self._count("step_size", step_size)
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(_Gamma):
    """Multiplies by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(gamma < 1, "gamma must be less than 1", gamma)
        self._require(list(milestones) == sorted(set(milestones)), "the milestones must increase", milestones)
        self.milestones = milestones
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    """`values[i]` until `boundaries[i]`, and the last value after them."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(len(values) > len(boundaries), "there must be more values than boundaries", values)
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        return next((x for end, x in zip(self.boundaries, self.values) if self.last_epoch < end), self.values[-1])


class NoamDecay(LRScheduler):
    """rate / √d_model · min(epoch^-0.5, epoch · warmup_steps^-1.5)."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        return self.base_lr * self.d_model**-0.5 * min(max(epoch, 1) ** -0.5, epoch * self.warmup_steps**-1.5)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` as (1 - epoch / decay_steps)^power. With `cycle` it then starts a longer fall."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps = self._count("decay_steps", decay_steps)
        self.end_lr, self.power, self.cycle = end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        span = self.decay_steps * (max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1)
        return self.end_lr + (self.base_lr - self.end_lr) * (1 - min(self.last_epoch / span, 1)) ** self.power


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` to `end_lr`, and then is `learning_rate`: a number, or a schedule that starts there."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        fits = isinstance(learning_rate, (float, int, LRScheduler))
        self._require(fits, "learning_rate must be a float or an LRScheduler", learning_rate, TypeError)
        self._require(end_lr > start_lr, "end_lr must exceed start_lr", end_lr, AssertionError)
        self.learning_rate, self.warmup_steps = learning_rate, self._count("warmup_steps", warmup_steps)
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        later = self.learning_rate
        return super().state_dict() | (
            {"LinearWarmup_LR": later.state_dict()} if isinstance(later, LRScheduler) else {}
        )

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().set_state_dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict["LinearWarmup_LR"])


class _ByFunction(LRScheduler):
    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(callable(lr_lambda), "lr_lambda must be a function", lr_lambda, TypeError)
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_ByFunction):
    """rate · lr_lambda(epoch)."""

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_ByFunction):
    """Multiplies by lr_lambda(epoch) at each epoch."""

    def get_lr(self) -> float:
        return math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)), start=self.base_lr)


class LinearLR(LRScheduler):
    """The rate times a factor that moves evenly from `start_factor` to `end_factor`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        factors = start_factor, end_factor
        self._require(0 < start_factor <= 1 and 0 <= end_factor <= 1, "the factors must lie in (0, 1]", factors)
        self._require(total_steps > 0, "total_steps must be positive", total_steps)
        self.total_steps, self.start_factor, self.end_factor = total_steps, start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * done)


def _along_cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine down to `eta_min` in `T_max` epochs, and up again."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = self._count("T_max", T_max), float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)
        if last_epoch > 0 and not departures.meet("resumed_cosine"):
            self.last_lr = self._get_closed_form_lr()

    def _get_closed_form_lr(self) -> float:
        return _along_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)

    def get_lr(self) -> float:
        """It goes on from the last rate, so one that the script has changed keeps its share."""
        if self.last_epoch == 0:
            return self.base_lr
        before, now = (_along_cosine(1.0, 0.0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # At the bottom no share is left to keep.
            return self.last_lr + (self.base_lr - self.eta_min) * now
        return self.eta_min + (self.last_lr - self.eta_min) * now / before


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows a cosine down in `T_0` epochs and jumps back. Each fall is `T_mult` times as long as the last."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = self._count("T_0", T_0), self._count("T_mult", T_mult), eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        self.T_cur, self.T_i = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        return _along_cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)


class CyclicLR(LRScheduler):
    """A zigzag between two rates, whose height halves each cycle ("triangular2") or decays each step ("exp_range")."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_choice("CyclicLR", "scale_mode", scale_mode, ("cycle", "iterations"))
        if scale_fn is None:
            check_choice("CyclicLR", "mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.step_size_up = self._count("step_size_up", step_size_up)
        self.step_size_down = step_size_up if step_size_down is None else self._count("step_size_down", step_size_down)
        self.max_lr, self.mode, self.gamma = max_learning_rate, mode, exp_gamma
        self.scale_fn, self.scale_mode = scale_fn or self._scale, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def _scale(self, count: float) -> float:
        return (
            self.gamma**count if self.mode == "exp_range" else 0.5 ** (count - 1) if self.mode == "triangular2" else 1
        )

    def get_lr(self) -> float:
        up, down = self.step_size_up, self.step_size_down
        cycles, position = divmod(self.last_epoch, up + down)
        height = position / up if position <= up else (up + down - position) / down
        scale = self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        return self.base_lr + (self.max_lr - self.base_lr) * height * scale


class OneCycleLR(LRScheduler):
    """Rises to the maximum in the first `phase_pct` of the steps, and then falls to `end_learning_rate`."""

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_choice("OneCycleLR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self._require(0 <= phase_pct <= 1, "phase_pct must lie in [0, 1]", phase_pct)
        self._require(phase_pct < 0.5 or not three_phase, "three phases need a phase_pct under 0.5", phase_pct)
        self.total_steps, self.anneal_strategy = self._count("total_steps", total_steps), anneal_strategy
        first, rise = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        self._corners = [(0.0, first), (rise, max_learning_rate), *[(2 * rise, first)] * three_phase]
        self._corners.append((total_steps - 1, end_learning_rate))
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        self._require(self.last_epoch <= self.total_steps, f"it ends at step {self.total_steps}", self.last_epoch)
        phases = list(zip(self._corners, self._corners[1:]))
        (begin, start), (finish, end) = next((x for x in phases if self.last_epoch <= x[1][0]), phases[-1])
        done = (self.last_epoch - begin) / (finish - begin)
        return _along_cosine(start, end, done) if self.anneal_strategy == "cos" else start + (end - start) * done


class ReduceOnPlateau(LRScheduler):
    """Multiplies by `factor` when the metric given to `step` has not improved for more than `patience` epochs."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        check_choice("ReduceOnPlateau", "mode", self.mode, ("min", "max"))
        check_choice("ReduceOnPlateau", "threshold_mode", self.threshold_mode, ("rel", "abs"))
        self._require(factor < 1, "factor must be less than 1", factor)
        self.factor, self.patience, self.threshold, self.cooldown = factor, patience, threshold, cooldown
        self.min_lr, self.epsilon, self.verbose = min_lr, epsilon, verbose
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def _improves(self, metric: float, best: float) -> bool:
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return metric < best - margin if self.mode == "min" else metric > best + margin

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take in this epoch's metric: a number, or a tensor of one element."""
        metric = float(np.asarray(metrics).item())
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        self.num_bad_epochs += 1
        if self.best is None or self._improves(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if self.last_lr - (lower := max(self.last_lr * self.factor, self.min_lr)) > self.epsilon:
                self.last_lr = lower
                self._report()
