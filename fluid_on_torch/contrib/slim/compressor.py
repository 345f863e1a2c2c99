"""The Compressor: a training loop that calls strategies, with a checkpoint after each epoch."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluid_on_torch.contrib.slim.config import ConfigFactory
from fluid_on_torch.contrib.slim.context import Context, Strategy, batches, run_through
from fluid_on_torch.contrib.slim.graph import GraphWrapper, SlimGraphExecutor
from fluid_on_torch.core.places import CPUPlace
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.framework import Program

Names = list[tuple[str, str]] | None
PROGRESS_FILE, PROGRESS_VERSION = "strategies.json", 1
"""Paddle pickles the strategies themselves, in a file that is never read here, since that would run its code."""

_log = logging.getLogger(__name__)
_log.addHandler(logging.StreamHandler())
_log.setLevel(logging.INFO)
_log.propagate = False


class Compressor:
    """Trains `train_program` under the strategies of a configuration, and evaluates `eval_program`.

    The feed and fetch lists pair a name to show with a variable's name. Training needs one shown as "loss".
    `eval_func` maps names to functions of a Program and a Scope, which then replace the evaluation.
    """

    def __init__(
        self,
        place: Any,
        scope: Scope,
        train_program: Program,
        train_reader: Any = None,
        train_feed_list: Names = None,
        train_fetch_list: Names = None,
        eval_program: Program | None = None,
        eval_reader: Any = None,
        eval_feed_list: Names = None,
        eval_fetch_list: Names = None,
        eval_func: Mapping[str, Callable[[Program, Scope], Any]] | None = None,
        save_eval_model: bool = True,
        prune_infer_model: Any = None,
        teacher_programs: Sequence[Program] = [],
        checkpoint_path: Any = None,
        train_optimizer: Any = None,
        distiller_optimizer: Any = None,
        search_space: Any = None,
        log_period: int = 20,
    ) -> None:
        for name, given in (("train_feed_list", train_feed_list), ("eval_feed_list", eval_feed_list)):
            if not isinstance(given or [], list):
                raise AssertionError(f"{name} must be a list of (label, variable name), got {type(given).__name__}")
        if log_period <= 0:
            raise AssertionError(f"log_period must be positive, got {log_period}")
        self.place, self.scope = place or CPUPlace(), scope
        self.train_graph = GraphWrapper(train_program, train_feed_list, train_fetch_list)
        self.eval_graph = GraphWrapper(eval_program, eval_feed_list, eval_fetch_list)
        self.teacher_graphs = [GraphWrapper(teacher) for teacher in teacher_programs]
        self.train_reader, self.eval_reader, self.eval_func = train_reader, eval_reader, eval_func
        self.train_optimizer, self.distiller_optimizer = train_optimizer, distiller_optimizer
        self.save_eval_model, self.prune_infer_model = save_eval_model, prune_infer_model
        self.checkpoint_path, self.search_space, self.log_period = checkpoint_path, search_space, log_period
        self.strategies: list[Strategy] = []
        self.epoch, self.eval_epoch = 0, 1
        self.init_model: Any = None

    def _add_strategy(self, strategy: Strategy) -> None:
        self.strategies.append(strategy)
        self.epoch = max(self.epoch, strategy.end_epoch)

    def config(self, config_file: Any) -> None:
        """Take the number of epochs, the strategies and the paths from a YAML file."""
        settings = ConfigFactory(config_file).compressor
        if not settings:
            raise ValueError(f"{config_file} has no compressor section")
        for name in ("epoch", "checkpoint_path", "init_model", "eval_epoch"):
            setattr(self, name, settings.get(name, getattr(self, name)))
        if self.eval_epoch <= 0:
            raise AssertionError(f"{config_file}: eval_epoch must be positive, got {self.eval_epoch}")
        for strategy in settings["strategies"]:
            self._add_strategy(strategy)

    def _call(self, hook: str) -> None:
        for strategy in self.strategies:
            getattr(strategy, hook)(self.context)

    def _load(self, graph: GraphWrapper, folder: Any) -> None:
        with scope_guard(self.scope):
            graph.load_persistables(folder, SlimGraphExecutor(self.place))
        self.context._fit_graphs()

    def _resume(self) -> None:
        """Continue from the latest epoch whose `context`, which is written last, exists."""
        saved = [path.parent for path in Path(self.checkpoint_path).glob("*/context") if path.parent.name.isdigit()]
        if not saved:
            return
        folder = max(saved, key=lambda path: int(path.name))
        self.context.from_file(folder / "context")
        self.context.epoch_id += 1
        if (folder / PROGRESS_FILE).exists():
            try:
                progress = dict(json.loads((folder / PROGRESS_FILE).read_bytes()))
            except (ValueError, TypeError, RecursionError) as error:
                raise ValueError(f"{folder / PROGRESS_FILE} is damaged: {error}") from None
            if progress.get("version") != PROGRESS_VERSION:
                raise ValueError(f"{folder / PROGRESS_FILE} has the unknown version {progress.get('version')}")
            theirs, ours = (
                [item["class"] for item in progress["strategies"]],
                [type(s).__name__ for s in self.strategies],
            )
            if theirs != ours:
                raise AssertionError(f"the checkpoint {folder} was made with the strategies {theirs}, not {ours}")
            for strategy, item in zip(self.strategies, progress["strategies"]):
                for name, value in item["state"].items():
                    if name in strategy._progress or not hasattr(strategy, name):
                        setattr(strategy, name, value)
        self._call("restore_from_checkpoint")
        self._load(self.context.optimize_graph, folder / "model")
        _log.info("Resuming after the checkpoint %s", folder)

    def _progress_of(self, strategy: Strategy, configured: set[str]) -> dict[str, Any]:
        state = {}
        for name in (vars(strategy).keys() - configured) | set(strategy._progress):
            try:
                state[name] = json.loads(json.dumps(getattr(strategy, name), default=lambda array: array.tolist()))
            except (AttributeError, TypeError, ValueError):
                warnings.warn(
                    f"checkpoints leave out {type(strategy).__name__}.{name}: it is not plain data", stacklevel=2
                )
        return {"class": type(strategy).__name__, "state": state}

    def _save(self, configured: list[set[str]]) -> None:
        context, executor = self.context, SlimGraphExecutor(self.place)
        folder = Path(self.checkpoint_path, str(context.epoch_id))
        with scope_guard(self.scope):
            context.optimize_graph.save_persistables(folder / "model", executor)
            if self.save_eval_model and context.eval_graph.ops():
                context.eval_graph.save_model(folder / "eval_model", executor)
            if self.prune_infer_model:
                in_out = self.prune_infer_model
                context.eval_graph.save_infer_model(folder / "eval_model", executor, in_out, self.save_eval_model)
        states = list(map(self._progress_of, self.strategies, configured))
        with atomic.replacing(folder / PROGRESS_FILE) as file:
            file.write(json.dumps({"version": PROGRESS_VERSION, "strategies": states}, sort_keys=True).encode())
        context.to_file(folder / "context")

    def _train(self) -> None:
        context, executor = self.context, SlimGraphExecutor(self.place)

        def step(batch: Any) -> dict[str, Any]:
            self._call("on_batch_begin")
            graph = context.optimize_graph
            if graph.compiled_graph is None:
                graph.compile()
            return dict(zip(graph.out_nodes, executor.run(graph, self.scope, batch)))

        for results in run_through(context.train_reader, batches(context.train_reader), step):
            if context.batch_id % self.log_period == 0:
                shown = ", ".join(f"{name} {np.mean(value):.6g}" for name, value in results.items())
                _log.info("Epoch %d, batch %d: %s", context.epoch_id, context.batch_id, shown)
            self._call("on_batch_end")
            context.batch_id += 1
        context.batch_id = 0

    def _evaluate(self) -> None:
        context, results = self.context, {}
        if self.eval_func is not None:
            results = {name: score(context.eval_graph.program, self.scope) for name, score in self.eval_func.items()}
        elif context.eval_reader is not None:
            values, names = context.run_eval_graph()
            results = dict(zip(names, values))
        for name, value in results.items():
            context.eval_results.setdefault(name, []).append(value)
            _log.info("Epoch %d, evaluation: %s %s", context.epoch_id, name, value)

    def run(self) -> GraphWrapper:
        """Run the epochs that `checkpoint_path` does not hold yet, and return the evaluation graph."""
        graphs = self.train_graph, self.train_reader, self.eval_graph, self.eval_reader, self.teacher_graphs
        optimizers = self.train_optimizer, self.distiller_optimizer
        self.context = context = Context(self.place, self.scope, *graphs, *optimizers, self.search_space)
        context.epoch, configured = self.epoch, [set(vars(strategy)) for strategy in self.strategies]
        if self.teacher_graphs:
            context.put("teachers", self.teacher_graphs)
        if self.init_model:
            if not Path(self.init_model).is_dir():
                raise FileNotFoundError(f"the init_model {self.init_model} is not a folder")
            self._load(self.train_graph, self.init_model)
        if self.train_optimizer is not None:
            self.train_optimizer._name = "train_opt"
            graph = self.train_graph.get_optimize_graph(self.train_optimizer, self.place, self.scope)
            if graph is None:
                raise ValueError(f'train_fetch_list must name a "loss", got {list(self.train_graph.out_nodes)}')
            context.optimize_graph = graph
        if self.checkpoint_path:
            self._resume()
        self._call("on_compression_begin")
        for epoch in range(context.epoch_id, self.epoch):
            context.epoch_id = epoch
            self._call("on_epoch_begin")
            if not context.skip_training:
                self._train()
            if epoch % self.eval_epoch == 0:
                self._evaluate()
            if self.checkpoint_path:
                self._save(configured)
            self._call("on_epoch_end")
        self._call("on_compression_end")
        return context.eval_graph
