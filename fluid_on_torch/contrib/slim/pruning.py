"""Filter pruning: which filters go, and how many from each convolution."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.contrib.slim.channels import Channels, Cuts
from fluid_on_torch.contrib.slim.context import Context, Strategy
from fluid_on_torch.io import pickles

__all__ = [
    "AutoPruneStrategy",
    "PruneStrategy",
    "Pruner",
    "SensitivePruneStrategy",
    "StructurePruner",
    "UniformPruneStrategy",
]

Ratios = Mapping[str, float]
"""The share of its filters that each weight loses."""
Values = dict[str, np.ndarray]
_HALVINGS = 30


class Pruner:
    """The base of pruners."""

    def prune(self, param: Any) -> None:
        """A hook for subclasses. The strategies call `cal_pruned_idx` and `prune_tensor`."""


class StructurePruner(Pruner):
    """Removes the slices of least `l1_norm`. Both tables are by parameter name, with "*" for the rest."""

    def __init__(self, pruning_axis: Mapping[str, int], criterions: Mapping[str, str]) -> None:
        if unknown := set(criterions.values()) - {"l1_norm"}:
            raise ValueError(f"the only criterion is l1_norm, got {unknown.pop()!r}")
        self.pruning_axis, self.criterions = pruning_axis, criterions

    def cal_pruned_idx(self, name: str, param: np.ndarray, ratio: float, axis: int | None = None) -> np.ndarray:
        """The indices of the weakest share `ratio` of the slices along `axis`, weakest first."""
        if axis is None:
            axis = self.pruning_axis[name if name in self.pruning_axis else "*"]
        norms = np.abs(param).sum(tuple(other for other in range(param.ndim) if other != axis))
        return np.argsort(norms, kind="stable")[: round(len(norms) * ratio)]

    def prune_tensor(self, tensor: np.ndarray, pruned_idx: Any, pruned_axis: int, lazy: bool = False) -> np.ndarray:
        """A copy without those slices or, if `lazy`, with zeros in them."""
        if not lazy:
            return np.delete(tensor, np.asarray(pruned_idx, int), pruned_axis)
        zeroed = np.array(tensor)
        np.moveaxis(zeroed, pruned_axis, 0)[np.asarray(pruned_idx, int)] = 0
        return zeroed


def _load(context: Context, name: str) -> np.ndarray:
    return np.array(context.scope.persistent(name).get_tensor())


def _store(context: Context, values: Values) -> None:
    for name, value in values.items():
        context.scope.persistent(name).get_tensor().set(value, context.place)
    context._fit_graphs()


class PruneStrategy(Strategy):
    """The base of strategies that prune the weights whose names match the regular expression `pruned_params`."""

    def __init__(
        self,
        pruner: Any = None,
        start_epoch: int = 0,
        end_epoch: int = 0,
        target_ratio: float = 0.5,
        metric_name: str | None = None,
        pruned_params: str = "conv.*_weights",
    ) -> None:
        super().__init__(start_epoch, end_epoch)
        self.pruner = pruner or StructurePruner({"*": 0}, {"*": "l1_norm"})
        self.target_ratio, self.metric_name, self.pruned_params = target_ratio, metric_name, pruned_params

    def _names(self, context: Context) -> list[str]:
        names = [parameter.name() for parameter in context.train_graph.all_parameters()]
        if not (names := [name for name in names if re.match(self.pruned_params, name)]):
            raise ValueError(f"no parameter's name matches pruned_params={self.pruned_params!r}")
        return names

    def _cuts(self, context: Context, ratios: Ratios) -> Cuts:
        """A weight that has already lost filters along with an earlier one loses no more. Each keeps at least one."""
        channels = Channels(context.train_graph.program)
        for name, ratio in ratios.items():
            if not channels.cuts[name, 0]:
                value = _load(context, name)
                if inputs := channels.cuts[name, 1]:
                    value = np.delete(value, sorted(inputs), 1)
                channels.cut(name, self.pruner.cal_pruned_idx(name, value, ratio, axis=0)[: len(value) - 1])
        return channels.stored_cuts()

    def _saving(self, context: Context, ratios: Ratios) -> float:
        """The share of the FLOPs that pruning would save. As in Paddle, only the weights' shapes count."""
        graph = context.eval_graph.clone()
        before, variables = graph.flops(), graph.persistables
        if not before:
            raise ValueError("pruning measures the FLOPs of the eval_program, and it has none")
        for (name, axis), indices in self._cuts(context, ratios).items():
            if name in variables:
                variables[name].shape = [n - len(indices) * (k == axis) for k, n in enumerate(variables[name].shape)]
        return 1 - graph.flops() / before

    def _bisect(
        self, context: Context, ratios_at: Callable[[float], Ratios], high: float, target: float, tolerance: float
    ) -> Ratios:
        """The ratios, at a point of [0, high], whose saving is nearest to `target`."""
        low, tried = 0.0, []
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            excess = self._saving(context, ratios := ratios_at(middle)) - target
            tried.append((abs(excess), ratios))
            if abs(excess) < tolerance:
                break
            low, high = (low, middle) if excess > 0 else (middle, high)
        return min(tried, key=lambda pair: pair[0])[1]

    def _uniform(self, context: Context, target: float) -> Ratios:
        names = self._names(context)
        return self._bisect(context, lambda ratio: dict.fromkeys(names, ratio), 1.0, target, 0.01)

    def _prune(self, context: Context, cuts: Cuts, lazy: bool = False) -> Values:
        """Cut the values, their optimizers' state and the graphs. Return the values that undo it."""
        companions: dict[str, set[str]] = {name: {name} for name, _ in cuts}
        for weight, state in (pair for graph in context._graphs() for pair in graph._optimizer_state()):
            companions.get(weight, set()).add(state)
        before = {name: _load(context, name) for names in companions.values() for name in names}
        after = dict(before)
        for (weight_name, axis), indices in cuts.items():
            for name in companions[weight_name]:
                after[name] = self.pruner.prune_tensor(after[name], sorted(indices), axis, lazy=lazy)
        _store(context, after)
        return before

    def _metric(self, context: Context, sampled_rate: float | None = None, cached_id: int = 0) -> float:
        results, names = context.run_eval_graph(sampled_rate, cached_id)
        if self.metric_name not in names:
            raise ValueError(f"metric_name must be one of {list(names)}, got {self.metric_name!r}")
        return float(dict(zip(names, results))[self.metric_name])


class UniformPruneStrategy(PruneStrategy):
    """At `start_epoch`, remove the same share of every weight's filters, so as to save `target_ratio` of the FLOPs."""

    def on_epoch_begin(self, context: Context) -> None:
        if context.epoch_id == self.start_epoch:
            ratios = self._uniform(context, self.target_ratio)
            self.params, self.ratios = list(ratios), list(ratios.values())
            self._prune(context, self._cuts(context, ratios))


class SensitivePruneStrategy(PruneStrategy):
    """Prune each weight as far as costs the same drop in the metric, in `num_steps` steps.

    The drops are measured at multiples of `delta_rate`, on a share `eval_rate` of the batches, and are kept in
    `sensitivities_file`. A later step waits until the metric has settled.
    """

    _progress = ("num_steps",)

    def __init__(
        self,
        pruner: Any = None,
        start_epoch: int = 0,
        end_epoch: int = 0,
        delta_rate: float = 0.2,
        target_ratio: float = 0.5,
        metric_name: str = "top1_acc",
        pruned_params: str = "conv.*_weights",
        sensitivities_file: str | None = "./sensitivities.data",
        sensitivities: Mapping[str, Any] = {},
        num_steps: int = 1,
        eval_rate: float | None = None,
    ) -> None:
        super().__init__(pruner, start_epoch, end_epoch, target_ratio, metric_name, pruned_params)
        if not 0.01 <= delta_rate < 1:
            raise ValueError(f"delta_rate must lie in [0.01, 1), got {delta_rate}")
        self.delta_rate, self.eval_rate, self.num_steps = delta_rate, eval_rate, num_steps
        self.sensitivities, self.sensitivities_file = sensitivities, sensitivities_file
        self.pruning_step = 1 - (1 - target_ratio) ** (1 / num_steps)

    def _measure(self, context: Context) -> dict[str, Any]:
        is_first, path = context.epoch_id == self.start_epoch, self.sensitivities_file
        path = path if is_first or not path else f"{path}.epoch{context.epoch_id}"
        found = copy.deepcopy(dict(self.sensitivities)) if is_first else {}
        found |= pickles.read(path) if path and os.path.exists(path) else {}
        names, baseline = self._names(context), None
        for name in names:
            blank = {"pruned_percent": [], "loss": [], "size": context.train_graph.var(name).shape()[0]}
            curve = found.setdefault(name, blank)
            for ratio in np.arange(self.delta_rate, 0.995, self.delta_rate).round(2).tolist():
                if ratio in [round(known, 2) for known in curve["pruned_percent"]]:
                    continue
                if baseline is None:
                    baseline = self._metric(context, self.eval_rate, context.epoch_id)
                before = self._prune(context, self._cuts(context, {name: ratio}), lazy=True)
                try:
                    curve["loss"].append(baseline - self._metric(context, self.eval_rate, context.epoch_id))
                finally:
                    _store(context, before)
                curve["pruned_percent"].append(ratio)
                if path:
                    pickles.write(found, path)
        return {name: found[name] for name in names}

    def on_epoch_begin(self, context: Context) -> None:
        settled = context.epoch_id > self.start_epoch and context.eval_converged(str(self.metric_name), 0.005)
        if self.num_steps <= 0 or not (context.epoch_id == self.start_epoch or settled):
            return
        grid, costs = np.linspace(0, 0.99, 100), {}
        for name, curve in self._measure(context).items():
            # A cubic through the origin and the measurements, made to never fall.
            powers = np.vander(curve["pruned_percent"], 4)[:, :3]
            cubic = np.append(np.linalg.lstsq(powers, curve["loss"], rcond=None)[0], 0)
            costs[name] = np.maximum.accumulate(np.polyval(cubic, grid)) + 1e-6 * grid

        def ratios_at(drop: float) -> Ratios:
            return {name: float(np.interp(drop, cost, grid)) for name, cost in costs.items()}

        worst = max(cost[-1] for cost in costs.values())
        self._prune(context, self._cuts(context, self._bisect(context, ratios_at, worst, self.pruning_step, 0.015)))
        self.num_steps -= 1


class AutoPruneStrategy(PruneStrategy):
    """Let a controller search for the ratios, in percent, that save `min_ratio` to `max_ratio` of the FLOPs.

    Each try is pruned, trained for `retrain_epoch` epochs, evaluated and undone. At `end_epoch` the best one stays.
    """

    def __init__(
        self,
        pruner: Any = None,
        controller: Any = None,
        start_epoch: int = 0,
        end_epoch: int = 10,
        min_ratio: float = 0.5,
        max_ratio: float = 0.7,
        metric_name: str = "top1_acc",
        pruned_params: str = "conv.*_weights",
        retrain_epoch: int = 0,
        uniform_range: float | None = None,
        init_tokens: Sequence[int] | None = None,
    ) -> None:
        super().__init__(pruner, start_epoch, end_epoch, (min_ratio + max_ratio) / 2, metric_name, pruned_params)
        if controller is None:
            raise ValueError("AutoPruneStrategy needs a controller, such as SAController")
        self._controller, self._bounds, self._retrain_epoch = controller, (min_ratio, max_ratio), retrain_epoch
        self._uniform_range, self._tokens = uniform_range, list(init_tokens or ())
        self._best: tuple[float, list[int]] | None = None
        self._unpruned: Values = {}

    def _ratios(self, context: Context, tokens: Sequence[int]) -> Ratios:
        return {name: token / 100 for name, token in zip(self._names(context), tokens, strict=True)}

    def restore_from_checkpoint(self, context: Context) -> None:
        if self.start_epoch < context.epoch_id <= self.end_epoch:
            raise NotImplementedError("AutoPruneStrategy can't resume a search: its checkpoints hold one pruned try")

    def on_compression_begin(self, context: Context) -> None:
        if context.epoch_id > self.end_epoch:
            return

        def allows(tokens: Sequence[int]) -> bool:
            return self._bounds[0] <= self._saving(context, self._ratios(context, tokens)) <= self._bounds[1]

        self._tokens = self._tokens or [
            int(ratio * 100) for ratio in self._uniform(context, self.target_ratio).values()
        ]
        limits = [round(self._uniform_range * 100)] * len(self._tokens) if self._uniform_range else list(self._tokens)
        self._controller.reset(limits, self._tokens, allows)

    def on_epoch_begin(self, context: Context) -> None:
        if self.start_epoch <= context.epoch_id <= self.end_epoch and not self._unpruned:
            final = context.epoch_id == self.end_epoch
            self._unpruned = {name: _load(context, name) for name in context.optimize_graph.persistables}
            tokens = self._best[1] if final and self._best else self._tokens
            self._prune(context, self._cuts(context, self._ratios(context, tokens)))
            context.skip_training = not self._retrain_epoch

    def on_epoch_end(self, context: Context) -> None:
        done = context.epoch_id + 1
        if done > self.end_epoch:
            context.skip_training = False
        elif self._unpruned and (done == self.end_epoch or (done - self.start_epoch) % (self._retrain_epoch or 1) == 0):
            reward = float(context.eval_results[str(self.metric_name)][-1])
            self._best = max(self._best or (reward, self._tokens), (reward, self._tokens))
            _store(context, self._unpruned)
            self._controller.update(self._tokens, reward)
            self._unpruned, self._tokens = {}, self._controller.next_tokens()
