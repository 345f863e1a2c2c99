"""`paddle.Model`: loops that train, evaluate and predict with a network."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.dygraph.parallel import ParallelEnv
from fluid_on_torch.framework import mode
from fluid_on_torch.incubate.communication import all_gather_object
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.v2 import checkpoints
from fluid_on_torch.v2.hapi.callbacks import CallbackList, EarlyStopping, config_callbacks, is_first_process
from fluid_on_torch.v2.hapi.steps import Arrays, EagerSteps, Precision, StaticSteps, listed
from fluid_on_torch.v2.hapi.summary import summary
from fluid_on_torch.v2.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from fluid_on_torch.v2.metric import Metric

__all__ = ["Model"]


def _loader(data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False) -> Any:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)
    if not isinstance(data, Dataset):
        return data
    sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
    return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, ValueError, RuntimeError):  # A stream has none.
        return None


def _shape(tensor: Any) -> Sequence[int]:
    return tensor.shape() if callable(tensor.shape) else tensor.shape


class Model:
    """A network with its optimizer, loss and metrics, in the mode that is in force when it is made.

    Args:
        inputs: The InputSpecs of `forward`'s arguments, as a list or by name. Dygraph mode can do without them.
        labels: The InputSpecs of the rest of a batch, which the loss and the metrics get after the outputs.

    Example:
        >>> fluid.enable_dygraph()
        >>> model = paddle.Model(paddle.nn.Linear(3, 1))
        >>> model.prepare(paddle.optimizer.SGD(0.1, model.parameters()), paddle.nn.MSELoss())
        >>> data = paddle.io.TensorDataset([paddle.ones([8, 3]), paddle.ones([8, 1])])
        >>> model.fit(data, batch_size=4, epochs=10, verbose=0)
        >>> bool(model.evaluate(data, verbose=0)["loss"][0] < 1e-3)
        True
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        if inputs is None and not mode.eager:
            raise TypeError("in static mode a Model needs the InputSpecs of its inputs")
        self.network, self.mode, self.stop_training = network, "train", False
        self._inputs, self._labels = self._specs(inputs), self._specs(labels)
        self._optimizer: Any = None
        self._loss: Any = None
        self._metrics: list[Metric] = []
        self._steps_left: int | None = None
        self._samples_left: int | None = None
        self._limits_training = True
        self._adapter = EagerSteps(self) if mode.eager else StaticSteps(self)

    def _argument_names(self) -> list[str]:
        arguments = inspect.signature(self.network.forward).parameters.values()
        return [x.name for x in arguments if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]

    def _specs(self, given: Any) -> list[InputSpec] | None:
        specs = [given[name] for name in self._argument_names()] if isinstance(given, dict) else listed(given)
        for spec in specs:
            if not isinstance(spec, InputSpec) or (spec.name is None and not mode.eager):
                raise ValueError(f"Model: inputs and labels must be InputSpecs with names, got {spec!r}")
        return specs or None

    def prepare(self, optimizer: Any = None, loss: Any = None, metrics: Any = None, amp_configs: Any = None) -> None:
        """Choose how to train and what to measure.

        Args:
            loss: A function of the outputs and then the labels, which gives one loss or a list.
            amp_configs: A level, "O0" to "O2", or a dict with a "level", custom lists and the loss scaler's settings.
        """
        if loss is not None and not callable(loss):
            raise TypeError(f"Model.prepare: loss must be a Layer or a function, got {type(loss).__name__}")
        if strays := [metric for metric in listed(metrics) if not isinstance(metric, Metric)]:
            raise AssertionError(f"Model.prepare: metrics must be Metrics, got {strays[0]!r}")
        self._optimizer, self._loss, self._metrics = optimizer, loss, listed(metrics)
        self._adapter.prepare(Precision.of(amp_configs))

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """The network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """`paddle.summary`, by default for the Model's inputs."""
        return summary(self.network, self._inputs if input_size is None else input_size, dtype)

    # Batches

    def _from_all_processes(self, arrays: Arrays) -> Arrays:
        """Each process's rows in turn, less the repeats that filled the last batch."""
        if ParallelEnv().nranks == 1:
            return arrays
        parts: list[Arrays] = []
        all_gather_object(parts, arrays)
        return [np.concatenate(shares)[: self._samples_left] for shares in zip(*parts)]

    def _run(self, phase: str, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        self.mode, inputs = phase, listed(inputs)
        losses, states, outputs = self._adapter.run(phase, inputs, listed(labels), update)
        if self._inputs is None:
            names = dict(enumerate(self._argument_names()))
            self._inputs = [InputSpec(x.shape, x.dtype, names.get(n)) for n, x in enumerate(inputs)]
        if phase == "test":
            return self._from_all_processes(outputs)
        states = states if phase == "train" else list(map(self._from_all_processes, states))
        figures = [metric.update(*state) for metric, state in zip(self._metrics, states)]
        return (losses, figures) if losses and figures else losses or figures

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """One step: the losses, or a pair of them and the batch's metrics. Without `update`, gradients add up."""
        if self._optimizer is None or self._loss is None:
            raise AssertionError("a Model trains only after prepare(optimizer, loss)")
        return self._run("train", inputs, labels, update)

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """The losses, the batch's metrics, or a pair of both."""
        return self._run("eval", inputs, labels)

    def predict_batch(self, inputs: Any) -> Arrays:
        """The outputs, as arrays."""
        return self._run("test", inputs)

    # Loops

    def _metrics_name(self) -> list[str]:
        return ["loss"] * bool(self._loss) + [name for metric in self._metrics for name in listed(metric.name())]

    def _figures(self, result: Any) -> dict[str, Any]:
        losses = (result[0] if self._metrics else result) if self._loss else None
        figures = [] if losses is None else [[loss[0] if loss.ndim else float(loss) for loss in losses]]
        figures += [figure for metric in self._metrics for figure in listed(metric.accumulate())]
        return dict(zip(self._metrics_name(), figures, strict=True))

    def _run_one_epoch(self, loader: Any, callbacks: CallbackList, phase: str, accumulated: int = 1) -> Any:
        """One pass. It gives the last logs, and each batch's predictions."""
        logs: dict[str, Any] = {}
        outputs, steps, dataset = [], _length(loader), getattr(loader, "dataset", None)
        self._samples_left = _length(dataset) if phase != "train" and isinstance(dataset, Sized) else None
        for step, batch in enumerate(loader):
            batch, count = flatten(batch), len(self._inputs or self._argument_names())
            callbacks.on_batch_begin(phase, step, logs)
            if phase == "predict":
                outputs.append(self.predict_batch(batch[:count]))
            elif phase == "eval":
                logs |= self._figures(self.eval_batch(batch[:count], batch[count:]))
            else:
                is_due = (step + 1) % accumulated == 0 or step + 1 == steps
                logs |= self._figures(self.train_batch(batch[:count], batch[count:], is_due))
            samples = _shape(batch[0])[0] * ParallelEnv().nranks
            if self._samples_left is not None:
                samples = min(samples, self._samples_left)
                self._samples_left -= samples
            logs |= {"step": step, "batch_size": samples}
            callbacks.on_batch_end(phase, step, logs)
            if self._steps_left is not None and (phase == "train") == self._limits_training:
                self._steps_left -= 1
                if self._steps_left == 0:
                    break
        for metric in self._metrics:
            metric.reset()
        self._samples_left = None
        return logs, outputs

    def _limit(self, num_iters: int | None, of_training: bool) -> None:
        if num_iters is not None and num_iters < 1:
            raise AssertionError(f"num_iters must be positive, got {num_iters}")
        self._steps_left, self._limits_training = num_iters, of_training

    def _evaluate(self, loader: Any, callbacks: CallbackList, steps: int | None) -> dict[str, Any]:
        callbacks.on_begin("eval", {"steps": steps, "metrics": self._metrics_name()})
        logs, _ = self._run_one_epoch(loader, callbacks, "eval")
        callbacks.on_end("eval", logs)
        return logs

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: Any = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: str | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Any = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train on a Dataset or a loader, and evaluate every `eval_freq` epochs.

        Args:
            batch_size: For Datasets: one size, or one for training and one for evaluating.
            save_dir: Where to save every `save_freq` epochs, and at the end.
            verbose: As for `ProgBarLogger`.
            accumulate_grad_batches: How many batches' gradients add up to one update.
            num_iters: How many batches to train on, in the place of `epochs`.
        """
        if train_data is None:
            raise AssertionError("Model.fit needs train_data")
        sizes = listed(batch_size)
        training = _loader(train_data, sizes[0], num_workers, shuffle, drop_last)
        held_out, steps = _loader(eval_data, sizes[-1], num_workers), _length(training)
        self._limit(num_iters, True)
        if num_iters is not None and steps:
            epochs, steps = num_iters // steps + 1, min(num_iters, steps)
        settings = epochs, steps, log_freq, verbose, save_freq, save_dir, self._metrics_name()
        told = config_callbacks(callbacks, self, None, *settings)
        if held_out is None and any(isinstance(callback, EarlyStopping) for callback in told):
            warnings.warn("EarlyStopping has no effect without eval_data", stacklevel=2)
        self.stop_training, logs = False, {}
        told.on_begin("train")
        for epoch in range(epochs):
            told.on_epoch_begin(epoch)
            logs, _ = self._run_one_epoch(training, told, "train", accumulate_grad_batches)
            told.on_epoch_end(epoch, logs)
            if held_out is not None and epoch % eval_freq == 0:
                logs = self._evaluate(held_out, told, _length(held_out))
            if self.stop_training or self._steps_left == 0:
                break
        told.on_end("train", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Any = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """The metrics over a Dataset or a loader, by name. As in Paddle, "loss" is that of the last batch alone."""
        loader, names = _loader(eval_data, batch_size, num_workers), self._metrics_name()
        told = config_callbacks(callbacks, self, log_freq=log_freq, verbose=verbose, metrics=names)
        outer = self._steps_left, self._limits_training  # A callback may evaluate during `fit`.
        self._limit(num_iters, False)
        logs = self._evaluate(loader, told, min(filter(None, (_length(loader), num_iters)), default=None))
        self._steps_left, self._limits_training = outer
        return {name: logs[name] for name in names}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Any = None,
    ) -> list[Any]:
        """For each output, its array from every batch, or with `stack_outputs` those stacked into one."""
        loader, told = _loader(test_data, batch_size, num_workers), config_callbacks(callbacks, self, verbose=verbose)
        told.on_begin("predict", {"steps": _length(loader)})
        logs, batches = self._run_one_epoch(loader, told, "predict")
        told.on_end("predict", logs)
        return [np.vstack(output) if stack_outputs else output for output in zip(*batches)]

    # Files

    def save(self, path: str, training: bool = True) -> None:
        """Write `<path>.pdparams` and `<path>.pdopt`, or without `training` a model for inference."""
        if is_first_process() and not training:
            self._adapter.export(path)
        elif is_first_process():
            for suffix, state in self._adapter.states().items():
                if state:
                    checkpoints.save(state, f"{path}{suffix}")

    def load(self, path: str, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what `save` wrote.

        Args:
            skip_mismatch: Only warns of a parameter that is absent or of another shape. The optimizer then starts anew.
            reset_optimizer: Leaves the optimizer's state alone.
        """
        prefix = os.fspath(path).removesuffix(".pdparams").removesuffix(".pdopt").removesuffix(".pdmodel")

        def read(suffix: str) -> Any:
            return checkpoints.load(prefix + suffix, return_numpy=True) if os.path.exists(prefix + suffix) else None

        if (saved := read(".pdparams")) is None:
            raise AssertionError(f"Model.load: there is no file {prefix}.pdparams")
        pairs, faults = [], []
        for key, parameter in self.network.state_dict().items():
            if key not in saved or list(saved[key].shape) != list(parameter.shape):
                found = f"of the shape {list(saved[key].shape)}" if key in saved else "absent"
                faults.append(f"{key} is {list(parameter.shape)}, and {found} in {prefix}.pdparams")
            else:
                pairs.append((parameter, saved[key]))
        if faults and not skip_mismatch:
            raise ValueError("; ".join(faults))
        for fault in faults:
            warnings.warn(f"not loaded: {fault}", stacklevel=2)
        self._adapter.restore(pairs, None if reset_optimizer or faults else read(".pdopt"), read(".pdscaler"))
