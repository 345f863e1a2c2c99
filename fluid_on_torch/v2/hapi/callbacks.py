"""`paddle.callbacks`: objects that `Model` tells of each batch and epoch."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.dygraph.parallel import ParallelEnv
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2.hapi.progress_bar import ProgressBar
from fluid_on_torch.v2.optimizer import lr
from fluid_on_torch.v2.utils.imports import try_import

__all__ = [
    "Callback", "CallbackList", "EarlyStopping", "LRScheduler", "ModelCheckpoint", "ProgBarLogger",
    "ReduceLROnPlateau", "VisualDL", "config_callbacks",
]  # fmt: skip

Logs = Any
"""A dict: the loss as a list, each metric by its name, "step" and "batch_size"."""


def is_first_process() -> bool:
    """Whether this process is the one that prints and saves."""
    return ParallelEnv().local_rank == 0


class Callback:
    """The base class, whose methods do nothing. `model` is the Model, and `params` holds the run's settings."""

    model: Any = None

    def __init__(self) -> None:
        self.params: dict[str, Any] = {}

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def set_model(self, model: Any) -> None:
        self.model = model

    def _told(self, logs: Logs = None) -> None:
        """Called at the start or the end of a run."""

    def _told_of_epoch(self, epoch: int, logs: Logs = None) -> None:
        """Called at the start or the end of an epoch of training."""

    def _told_of_batch(self, step: int, logs: Logs = None) -> None:
        """Called before or after a batch."""

    on_train_begin: Callable[..., None] = _told
    on_train_end: Callable[..., None] = _told
    on_eval_begin: Callable[..., None] = _told
    on_eval_end: Callable[..., None] = _told
    on_predict_begin: Callable[..., None] = _told
    on_predict_end: Callable[..., None] = _told
    on_epoch_begin: Callable[..., None] = _told_of_epoch
    on_epoch_end: Callable[..., None] = _told_of_epoch
    on_train_batch_begin: Callable[..., None] = _told_of_batch
    on_train_batch_end: Callable[..., None] = _told_of_batch
    on_eval_batch_begin: Callable[..., None] = _told_of_batch
    on_eval_batch_end: Callable[..., None] = _told_of_batch
    on_predict_batch_begin: Callable[..., None] = _told_of_batch
    on_predict_batch_end: Callable[..., None] = _told_of_batch


class CallbackList:
    """Tells several callbacks in turn. A `mode` is "train", "eval" or "predict"."""

    def __init__(self, callbacks: Iterable[Callback] | None = None) -> None:
        self.callbacks = list(callbacks or ())

    def __iter__(self) -> Iterator[Callback]:
        return iter(self.callbacks)

    def append(self, callback: Callback) -> None:
        self.callbacks.append(callback)

    def _call(self, name: str, *args: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, name)(*args)

    def set_params(self, params: dict[str, Any]) -> None:
        self._call("set_params", params)

    def set_model(self, model: Any) -> None:
        self._call("set_model", model)

    def on_begin(self, mode: str, logs: Logs = None) -> None:
        self._call(f"on_{mode}_begin", logs)

    def on_end(self, mode: str, logs: Logs = None) -> None:
        self._call(f"on_{mode}_end", logs)

    def on_epoch_begin(self, epoch: int | None = None, logs: Logs = None) -> None:
        self._call("on_epoch_begin", epoch, logs)

    def on_epoch_end(self, epoch: int | None = None, logs: Logs = None) -> None:
        self._call("on_epoch_end", epoch, logs)

    def on_batch_begin(self, mode: str, step: int | None = None, logs: Logs = None) -> None:
        self._call(f"on_{mode}_batch_begin", step, logs)

    def on_batch_end(self, mode: str, step: int | None = None, logs: Logs = None) -> None:
        self._call(f"on_{mode}_batch_end", step, logs)


class _Pass:
    """The progress of one pass over a loader."""

    def __init__(self, steps: int | None, names: Iterable[str], verbose: int, log_freq: int) -> None:
        self.steps, self.names, self.verbose, self.log_freq = steps, names, verbose * is_first_process(), log_freq
        self.bar, self.step, self.samples = ProgressBar(steps or None, verbose=self.verbose), 0, 0
        self.since, self.reading, self.computing, self.shown = time.perf_counter(), 0.0, 0.0, (0, 0)

    def _lap(self) -> float:
        before, self.since = self.since, time.perf_counter()
        return self.since - before

    def begin_batch(self) -> None:
        self.reading += self._lap()

    def end_batch(self, logs: Logs) -> None:
        self.computing += self._lap()
        self.step, self.samples = self.step + 1, self.samples + (logs or {}).get("batch_size", 1)
        if self.step % self.log_freq == 0 and self.step != self.steps:
            self.show(logs)

    def show(self, logs: Logs) -> None:
        steps, samples = self.step - self.shown[0], self.samples - self.shown[1]
        if not steps:
            return
        values = [(name, logs[name]) for name in self.names if name in (logs or ())]
        if self.verbose == 3:
            values.append(("avg_reader_cost", f"{self.reading / steps:.5f} sec"))
            values.append(("avg_batch_cost", f"{self.computing / steps:.5f} sec"))
            values.append(("ips", f"{samples / (self.reading + self.computing):.5f} samples/sec"))
        self.bar.update(self.step, values)
        self.reading, self.computing, self.shown = 0.0, 0.0, (self.step, self.samples)


class ProgBarLogger(Callback):
    """Prints the last batch's loss, and the metrics so far, every `log_freq` batches.

    Args:
        verbose: 0 is silent, 1 draws a bar, 2 prints lines, and 3 adds the time spent in reading and in computing.
    """

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        super().__init__()
        self.log_freq, self.verbose = log_freq, verbose

    def _say(self, text: str) -> None:
        if self.verbose and is_first_process():
            print(text)

    def _begin(self, title: str, settings: Logs) -> None:
        self._say(title)
        self._pass = _Pass(settings.get("steps"), settings.get("metrics", ()), self.verbose, self.log_freq)

    def _begin_batch(self, step: int, logs: Logs = None) -> None:
        self._pass.begin_batch()

    def _end_batch(self, step: int, logs: Logs = None) -> None:
        self._pass.end_batch(logs)

    on_train_batch_begin = on_eval_batch_begin = on_predict_batch_begin = _begin_batch
    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _end_batch

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._pass.show(logs)

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._begin("Eval begin...", logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._pass.show(logs)
        self._say(f"Eval samples: {self._pass.samples}")

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._begin("Predict begin...", logs)

    def on_predict_end(self, logs: Logs = None) -> None:
        self._pass.show(logs)
        self._say(f"Predict samples: {self._pass.samples}")


class ModelCheckpoint(Callback):
    """Saves the model as `<save_dir>/<epoch>` every `save_freq` epochs, and at the end as `<save_dir>/final`."""

    def __init__(self, save_freq: int = 1, save_dir: str | None = None) -> None:
        super().__init__()
        self.save_freq, self.save_dir = save_freq, save_dir

    def _save(self, name: Any) -> None:
        if self.save_dir and is_first_process():
            self.model.save(path := os.path.join(self.save_dir, str(name)))
            print(f"Saved a checkpoint as {os.path.abspath(path)}")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(epoch)

    def on_train_end(self, logs: Logs = None) -> None:
        self._save("final")


class LRScheduler(Callback):
    """Advances the optimizer's schedule after each batch, or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        super().__init__()
        if by_step and by_epoch:
            raise ValueError("LRScheduler: choose by_step or by_epoch, and not both")
        self.by_step, self.by_epoch = by_step, by_epoch

    def _advance_if(self, is_due: bool) -> None:
        if is_due and isinstance(schedule := getattr(self.model._optimizer, "_learning_rate", None), lr.LRScheduler):
            schedule.step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._advance_if(self.by_epoch)

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._advance_if(self.by_step)


def _number(value: Any) -> Any:
    return value[0] if isinstance(value, (list, tuple)) else value


class _Monitor(Callback):
    """Follows one figure from evaluation to evaluation. In the mode "auto", only a name with "acc" should grow."""

    def __init__(self, monitor: str, mode: str, min_delta: float, patience: int, verbose: int) -> None:
        super().__init__()
        if mode not in ("auto", "min", "max"):
            warnings.warn(f"{type(self).__name__}: the mode {mode!r} is unknown, so 'auto' is used", stacklevel=3)
        self.monitor, self.min_delta, self.patience, self.verbose = monitor, min_delta, patience, verbose
        self._sign = 1 if mode == "max" or (mode != "min" and "acc" in monitor) else -1
        self.best_value, self._evaluations = -self._sign * math.inf, 0

    def on_eval_end(self, logs: Logs = None) -> None:
        if self.monitor not in (logs or ()):
            warnings.warn(f"{type(self).__name__} can't follow {self.monitor!r}, which no log has", stacklevel=2)
            return
        current = _number(logs[self.monitor])
        has_improved = self._sign * (current - self.best_value) > self.min_delta
        self.best_value = current if has_improved else self.best_value
        self._evaluations += 1
        self._react(has_improved)

    def _react(self, has_improved: bool) -> None:
        raise NotImplementedError

    def _say(self, text: str) -> None:
        if self.verbose and is_first_process():
            print(f"Evaluation {self._evaluations}: {text}")


class EarlyStopping(_Monitor):
    """Stops training once `patience` evaluations in a row have not beaten the best, or `baseline`, by `min_delta`.

    With `save_best_model`, each new best is saved as `best_model` in the `save_dir` of `fit`.
    """

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, abs(min_delta), patience, verbose)
        self.baseline, self.save_best_model, self.wait_epoch = baseline, save_best_model, 0
        self.save_dir: str | None = None

    @property
    def stopped_epoch(self) -> int:
        """How many evaluations it has seen."""
        return self._evaluations

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait_epoch, self.best_value = 0, -self._sign * math.inf if self.baseline is None else self.baseline

    def _react(self, has_improved: bool) -> None:
        self.wait_epoch = 0 if has_improved else self.wait_epoch + 1
        if has_improved and self.save_best_model and self.save_dir is not None:
            self.model.save(os.path.join(self.save_dir, "best_model"))
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            self._say(f"stopping early, with a best {self.monitor} of {self.best_value}")


class ReduceLROnPlateau(_Monitor):
    """Multiplies a constant learning rate by `factor` after `patience` evaluations that don't improve by `min_delta`.

    Paddle's optimizers never see the change, so here it takes effect only with `FLUID_ON_TORCH_TRUE_RESULTS=1`.

    Args:
        cooldown: How many evaluations after a change don't count.
        min_lr: The least rate.
    """

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        if factor >= 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be below 1, got {factor}")
        self.factor, self.cooldown, self.min_lr, self.wait, self.cooldown_counter = factor, cooldown, min_lr, 0, 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best_value, self.wait, self.cooldown_counter = -self._sign * math.inf, 0, 0

    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _react(self, has_improved: bool) -> None:
        rate = getattr(self.model._optimizer, "_learning_rate", None)
        if not isinstance(rate, float):
            warnings.warn(f"ReduceLROnPlateau changes only a float rate, got {type(rate).__name__}", stacklevel=2)
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        is_waiting = not (has_improved or self.in_cooldown())
        self.wait = self.wait + 1 if is_waiting else 0
        if is_waiting and self.wait >= self.patience and rate > self.min_lr:
            self.wait, self.cooldown_counter = 0, self.cooldown
            if not departures.meet("plateau_callback"):
                self.model._adapter.set_rate(rate := float(max(rate * self.factor, self.min_lr)))
                self._say(f"the learning rate is now {rate}")


class VisualDL(Callback):
    """Writes the loss and the metrics to `log_dir`, through the package `visualdl`."""

    def __init__(self, log_dir: str) -> None:
        super().__init__()
        self.log_dir, self.epoch, self.train_step, self._is_fitting = log_dir, 0, 0, False
        self.writer: Any = None

    def _write(self, mode: str, step: int, logs: Logs) -> None:
        if is_first_process():
            self.writer = self.writer or try_import("visualdl").LogWriter(self.log_dir)
            for name in filter(logs.__contains__, self.params["metrics"]):
                self.writer.add_scalar(tag=f"{mode}/{name}", step=step, value=_number(logs[name]))

    def on_train_begin(self, logs: Logs = None) -> None:
        self.train_step, self._is_fitting = 0, True

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self.train_step += 1
        self._write("train", self.train_step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._write("eval", self.epoch, logs)
        if not self._is_fitting:
            self.on_train_end()

    def on_train_end(self, logs: Logs = None) -> None:
        if self.writer is not None:
            self.writer.close()
        self.writer, self._is_fitting = None, False


def config_callbacks(
    callbacks: Any = None,
    model: Any = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    log_freq: int = 2,
    verbose: int = 2,
    save_freq: int = 1,
    save_dir: str | None = None,
    metrics: list[str] | None = None,
    mode: str = "train",
) -> CallbackList:
    """The given callbacks, with a logger, a checkpointer and a scheduler unless they have such already."""
    check_choice("config_callbacks", "mode", mode, ("train", "eval", "predict", "test"))
    given = list(callbacks) if isinstance(callbacks, (list, tuple)) else [callbacks] if callbacks else []

    def unless_given(callback: Callback) -> list[Callback]:
        return [] if any(isinstance(other, type(callback)) for other in given) else [callback]

    logger = unless_given(ProgBarLogger(log_freq, verbose)) if verbose else []
    chosen = CallbackList(
        logger + given + unless_given(ModelCheckpoint(save_freq, save_dir)) + unless_given(LRScheduler())
    )
    for callback in given:
        if isinstance(callback, EarlyStopping):
            callback.save_dir = save_dir
    chosen.set_model(model)
    names = list(metrics or ()) if mode != "test" else []
    chosen.set_params(
        {"batch_size": batch_size, "epochs": epochs, "steps": steps, "verbose": verbose, "metrics": names}
    )
    return chosen
