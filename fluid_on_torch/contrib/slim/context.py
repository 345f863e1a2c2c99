"""What a Compressor's strategies share, and the moments at which they are called."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fluid_on_torch.contrib.slim.graph import GraphWrapper, SlimGraphExecutor
from fluid_on_torch.core.errors import EOFException
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.io import pickles


def batches(reader: Any) -> Iterable[Any]:
    """A reader's batches. One that feeds the Program by itself gives None until the Program meets its end."""
    return itertools.repeat(None) if _feeds_itself(reader) else reader()


def _feeds_itself(reader: Any) -> bool:
    return hasattr(reader, "start") and not getattr(reader, "iterable", False)


def run_through(reader: Any, data: Iterable[Any], step: Any) -> Iterator[Any]:
    """The result of `step` on each of `data`, with the reader started and reset if it needs that."""
    if not _feeds_itself(reader):
        yield from map(step, data)
        return
    reader.start()
    try:
        yield from map(step, data)
    except EOFException:
        return
    finally:
        reader.reset()


class Context:
    """The state of one compression. `optimize_graph` is what trains, and `eval_results` lists each metric by epoch."""

    def __init__(
        self,
        place: Any,
        scope: Scope,
        train_graph: GraphWrapper | None = None,
        train_reader: Any = None,
        eval_graph: GraphWrapper | None = None,
        eval_reader: Any = None,
        teacher_graphs: list[GraphWrapper] | None = None,
        train_optimizer: Any = None,
        distiller_optimizer: Any = None,
        search_space: Any = None,
    ) -> None:
        self.place, self.scope, self.search_space = place, scope, search_space
        self.train_graph, self.eval_graph = train_graph or GraphWrapper(), eval_graph or GraphWrapper()
        self.optimize_graph, self.teacher_graphs = self.train_graph, teacher_graphs or []
        self.train_reader, self.eval_reader = train_reader, eval_reader
        self.train_optimizer, self.distiller_optimizer = train_optimizer, distiller_optimizer
        self.epoch = self.epoch_id = self.batch_id = 0
        self.skip_training = False
        self.eval_results: dict[str, list[Any]] = {}
        self.k_v: dict[Any, Any] = {}
        self._sample: tuple[Any, list[Any]] = None, []

    def put(self, key: Any, value: Any) -> None:
        self.k_v[key] = value

    def get(self, key: Any) -> Any:
        return self.k_v.get(key)

    def _graphs(self) -> list[GraphWrapper]:
        """Every graph of the student, those that strategies have put aside too."""
        graphs = [self.optimize_graph, self.train_graph, self.eval_graph, *self.k_v.values()]
        return list(dict.fromkeys(graph for graph in graphs if isinstance(graph, GraphWrapper)))

    def _fit_graphs(self) -> None:
        for graph in self._graphs():
            graph._fit(self.scope)

    def to_file(self, file_name: Any) -> None:
        """Save the epoch and the metrics so far, as Paddle does."""
        pickles.write({"epoch_id": self.epoch_id, "eval_results": self.eval_results}, file_name)

    def from_file(self, file_name: Any) -> None:
        """Load what `to_file` saved. A file that holds anything but plain data is refused."""
        data = pickles.read(file_name)
        if not isinstance(data, dict) or not {"epoch_id", "eval_results"} <= data.keys():
            raise ValueError(f"{file_name} is not a saved Context: it lacks epoch_id or eval_results")
        self.epoch_id, self.eval_results = data["epoch_id"], data["eval_results"]

    def eval_converged(self, metric_name: str, delta: float = 0.001) -> bool:
        """Whether the last evaluation changed the metric by less than a share `delta`."""
        values = self.eval_results.get(metric_name, [])
        return len(values) > 1 and abs(values[-1] - values[-2]) < delta * abs(values[-2])

    def run_eval_graph(self, sampled_rate: float | None = None, cached_id: int = 0) -> tuple[list[Any], Any]:
        """The mean over batches of each output of `eval_graph`, and their names.

        With `sampled_rate` only that share of the batches runs: the same ones for the same `cached_id`.
        """
        if self.eval_reader is None:
            raise AssertionError("evaluating needs an eval_reader")
        data = batches(self.eval_reader)
        if sampled_rate:
            if _feeds_itself(self.eval_reader):
                raise AssertionError("sampled_rate needs a reader that can be iterated")
            if self._sample[0] != (key := (sampled_rate, cached_id)):
                draw = np.random.RandomState(cached_id).uniform
                self._sample = key, [batch for index, batch in enumerate(data) if not index or draw() < sampled_rate]
            data = self._sample[1]
        graph, executor = self.eval_graph.clone(for_test=True), SlimGraphExecutor(self.place)
        results = run_through(self.eval_reader, data, lambda batch: executor.run(graph, self.scope, batch))
        means = [[np.mean(value) for value in values] for values in results]
        if not means:
            raise ValueError("the eval_reader gave no batch")
        return list(np.mean(means, axis=0)), graph.out_nodes.keys()


class Strategy:
    """One way to compress. Subclasses override the hooks that they need."""

    _progress: tuple[str, ...] = ()
    """The attributes that a checkpoint restores though the constructor sets them. It also restores those it doesn't."""

    def __init__(self, start_epoch: int = 0, end_epoch: int = 0) -> None:
        self.start_epoch, self.end_epoch = start_epoch, end_epoch

    def on_compression_begin(self, context: Context) -> None:
        """Called once, after any checkpoint has been loaded."""

    def on_epoch_begin(self, context: Context) -> None:
        """Called before each epoch."""

    def on_batch_begin(self, context: Context) -> None:
        """Called before each training step."""

    def on_batch_end(self, context: Context) -> None:
        """Called after each training step."""

    def on_epoch_end(self, context: Context) -> None:
        """Called after each epoch has been evaluated and saved."""

    def on_compression_end(self, context: Context) -> None:
        """Called once, after the last epoch."""

    def restore_from_checkpoint(self, context: Context) -> None:
        """Called on resuming, before the values are loaded, to change the graphs as the earlier epochs did."""
