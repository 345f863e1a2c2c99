"""`fluid.incubate.fleet.parameter_server.pslib`: asynchronous training with tables that take any int64 key."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Operator, Program, default_main_program, default_startup_program, program_guard
from fluid_on_torch.incubate.fleet.base import DistributedOptimizer, Mode
from fluid_on_torch.incubate.fleet.parameter_server import DistributedTranspiler
from fluid_on_torch.incubate.fleet.roles import MPISymetricRoleMaker, RoleMakerBase
from fluid_on_torch.incubate.fleet.server_strategies import AsyncStrategy
from fluid_on_torch.incubate.transpiler import DistributeTranspiler
from fluid_on_torch.incubate.transpiler.served import ServedVariables
from fluid_on_torch.incubate.transpiler.trainer import LOOKUPS
from fluid_on_torch.optimizer.base import Pairs
from fluid_on_torch.runtime.executor import Executor
from fluid_on_torch.runtime.ps.sparse_table import KeyedTable

__all__ = ["DownpourOptimizer", "PSLib", "fleet", "fleet_embedding"]

_SUMMARIES = ("BatchSize", "BatchSum", "BatchSquareSum")
_STORAGE_HINTS = ("sparse_shard_num", "sparse_compress_in_save", "sparse_table_class")
_ACCESSORS = ("DownpourCtrAccessor", "DownpourCtrDoubleAccessor", "DownpourFeatureValueAccessor")


class PSLib(DistributedTranspiler):
    """Its tables are numbered in the order of their first embeddings. Every worker makes each table call."""

    def __init__(self) -> None:
        super().__init__(Mode.PSLIB)

    def init(self, role_maker: RoleMakerBase | None = None) -> None:
        super().init(role_maker or MPISymetricRoleMaker())

    def init_server(self, model_dir: str | None = None, **kwargs: Any) -> None:
        """Initialize this server. Saved tables are loaded from the workers, with `load_model`."""
        if model_dir:
            raise UnsupportedError("pslib's init_server loads nothing: call fleet.load_model on the workers")
        super().init_server()

    def run_server(self) -> None:
        if not self._server_is_ready:
            self.init_server()
        super().run_server()

    def distributed_optimizer(self, optimizer: Any, strategy: Any = {}) -> DownpourOptimizer:
        self._optimizer = DownpourOptimizer(optimizer, strategy)
        self._optimizer._fleet = self
        return self._optimizer

    @property
    def _served(self) -> ServedVariables:
        return self._own_program()._parameters_on_pservers

    def _table(self, table_id: int) -> str:
        tables = self._served.keyed_tables
        if not 0 <= table_id < len(tables):
            raise ValueError(f"table_id must be the index of one of the sparse tables {tables}, got {table_id}")
        return tables[table_id]

    def _once(self, action: Callable[[], Any], options: dict[str, Any] = {}) -> None:
        """Have the first worker act while the others wait."""
        if asked := {key: value for key, value in options.items() if value}:
            raise UnsupportedError(f"pslib saves and loads whole checkpoints only (mode=0), got {asked}")
        self.barrier_worker()
        if self.is_first_worker():
            action()
        self.barrier_worker()

    def _on_tables(self, call: str, tables: list[str] | None = None) -> None:
        self._once(lambda: [self._served.call_table(table, call) for table in tables or self._served.keyed_tables])

    def save_model(self, model_dir: str | None = None, **kwargs: Any) -> None:
        """Save the tables, the dense parameters and the optimizer's state."""
        self._once(lambda: self._served.save_persistables(self._executor, model_dir, self.main_program, None), kwargs)

    def save_persistables(self, executor: Executor, dirname: str, main_program: Any = None, **kwargs: Any) -> None:
        """`save_model`."""
        self.save_model(dirname, **kwargs)

    def save_inference_model(
        self,
        executor: Executor,
        dirname: str,
        feeded_var_names: Any = None,
        target_vars: Any = None,
        main_program: Any = None,
        export_for_deployment: bool = True,
    ) -> None:
        """As in Paddle, this saves the values and no Program, and the other workers need not call it."""
        self._served.save(self._served._persistables(self.main_program), dirname, self.main_program)

    def load_model(self, model_dir: str | None = None, **kwargs: Any) -> None:
        """Load what `save_model` saved, for any number of servers."""
        self._once(lambda: self._served.load_persistables(self._executor, model_dir, self.main_program, None), kwargs)
        self._served.refresh(self.main_program)

    def save_one_table(self, table_id: int, model_dir: str, **kwargs: Any) -> None:
        self._once(lambda: self._served.save([self._table(table_id)], model_dir, self.main_program), kwargs)

    def load_one_table(self, table_id: int, model_path: str, **kwargs: Any) -> None:
        names = [self._table(table_id)]
        self._once(lambda: self._served.load(names, self._executor, model_path, self.main_program), kwargs)

    def clear_one_table(self, table_id: int) -> None:
        self._on_tables("clear", [self._table(table_id)])

    def clear_model(self) -> None:
        """Empty every sparse table."""
        self._on_tables("clear")

    def shrink_sparse_table(self) -> None:
        """Decay the keys' counts of shows and clicks, and drop the keys that have become rare."""
        self._on_tables("shrink")

    def shrink_dense_table(self, decay: float, emb_dim: int = 11, scope: Any = None, table_id: Any = None) -> None:
        """Move `data_norm`'s mean of each slot's log of shows, as if the shows had been multiplied by `decay`."""

        def shrink() -> None:
            for op in (op for op in self.main_program.global_block().ops if op.type == "data_norm"):
                size, total = op.input("BatchSize")[0], op.input("BatchSum")[0]
                values = self._served.pull([size, total])
                values[total][::emb_dim] += values[size][::emb_dim] * math.log(decay)
                self._served.push({total: values[total]})

        self._once(shrink)
        self._served.refresh(self.main_program)

    def confirm(self) -> None:
        """Make the sparse tables' present state the one that `revert` goes back to."""
        self._on_tables("confirm")

    def revert(self) -> None:
        self._on_tables("revert")

    def print_table_stat(self, table_id: int) -> None:
        """Print how many keys a table holds."""
        table = self._table(table_id)
        self._once(lambda: print(f"table {table_id} ({table}): {sum(self._served.call_table(table, 'size'))} keys"))

    def set_pull_local_thread_num(self, thread_num: int) -> None:
        """A hint."""

    def save_cache_model(self, executor: Executor, dirname: str, main_program: Any = None, **kwargs: Any) -> None:
        raise self._lacks("save_cache_model")

    def save_model_with_whitelist(
        self, executor: Executor, dirname: str, whitelist_path: str, main_program: Any = None, **kwargs: Any
    ) -> None:
        raise self._lacks("save_model_with_whitelist")

    def load_pslib_whitelist(self, table_id: int, model_path: str, **kwargs: Any) -> None:
        raise self._lacks("load_pslib_whitelist")


fleet = PSLib()


class fleet_embedding:
    """Embeddings built inside the block are the servers' tables. Clicks are counted from the `cvm` op's input."""

    def __init__(self, click_name: str | None, scale_sparse_grad: bool = True) -> None:
        self.click_name, self.scale_sparse_grad = click_name, scale_sparse_grad

    def __enter__(self) -> None:
        self._block = default_main_program().current_block()
        self._start = len(self._block.ops)

    def __exit__(self, kind: Any, *rest: Any) -> None:
        for op in (op for op in self._block.ops[self._start :] if op.type in LOOKUPS and kind is None):
            if not (op.attr("is_sparse") and op.attr("is_distributed")):
                raise ValueError("inside fleet_embedding, an embedding needs is_sparse=True and is_distributed=True")
            self._block._var_recursive(op.input("W")[0]).optimize_attr["scale_sparse_grad"] = self.scale_sparse_grad


def _counts_clicks(lookups: list[Operator]) -> bool:
    """Whether the rows reach a `cvm` op, at most pooled."""
    names, ops = {op.output("Out")[0] for op in lookups}, lookups[0].block.ops
    names.update(op.output("Out")[0] for op in ops if op.type == "sequence_pool" and op.input("X")[0] in names)
    return any(op.type == "cvm" and op.input("X")[0] in names for op in ops)


def _table_settings(name: str, given: dict[str, Any]) -> dict[str, Any]:
    settings = {}
    for key, value in given.items():
        if (field := key.removeprefix("sparse_")) != key and field in KeyedTable.__dataclass_fields__:
            settings[field] = value
        elif key not in _STORAGE_HINTS and not (key == "sparse_accessor_class" and value in _ACCESSORS):
            raise UnsupportedError(f"pslib: the setting {key}={value!r} of the table {name} is not implemented")
    return settings


def _accumulate_summaries(program: Program, pairs: Pairs) -> Pairs:
    """`data_norm`'s summaries decay and add their "gradients". Returns the other pairs."""
    block = program.global_block()
    norms = [op for op in block.ops if op.type == "data_norm"]
    decays = {op.input(slot)[0]: op._attrs.get("summary_decay_rate", 1.0) for op in norms for slot in _SUMMARIES}
    for summary, share in (pair for pair in pairs if pair[0].name in decays):
        with program._optimized_guard([summary, share]):
            block.append_op(
                "scale", inputs={"X": summary}, outputs={"Out": summary}, attrs={"scale": decays[summary.name]}
            )
            inputs = {"Param": summary, "Grad": share, "LearningRate": layers.fill_constant([1], summary.dtype, -1.0)}
            block.append_op("sgd", inputs=inputs, outputs={"ParamOut": summary})
    return [pair for pair in pairs if pair[0].name not in decays]


class DownpourOptimizer(DistributedOptimizer):
    """The wrapped optimizer updates the dense parameters. `strategy` maps a table's name to its `sparse_*` settings."""

    _fleet = fleet

    def minimize(
        self,
        losses: Any,
        scopes: Any = None,
        startup_programs: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> list[Any]:
        """Make the Program of the one loss a worker's, and the distributed embeddings' tables the servers'."""
        loss, *others = losses if isinstance(losses, list) else [losses]
        if others:
            raise UnsupportedError(f"pslib: training {len(losses)} Programs on one set of tables is not implemented")
        main, strategy = loss.block.program, dict(self._strategy or {})
        startup = startup_programs[0] if isinstance(startup_programs, list) else startup_programs
        startup, block = startup or default_startup_program(), main.global_block()
        transpiler, lookups = DistributeTranspiler(AsyncStrategy().get_program_config()), {}  # type: ignore[var-annotated]
        for op in (op for op in block.ops if op.type in LOOKUPS and op.attr("is_distributed")):
            lookups.setdefault(op.input("W")[0], []).append(op)
        for name, ops in lookups.items():
            shape = {"width": block.var(name).shape[1], "counters": 2 * _counts_clicks(ops)}
            transpiler._keyed_tables[name] = _table_settings(name, strategy.pop(name, {})) | shape
        if unknown := [key for key, value in strategy.items() if value and key != "use_cvm"]:
            raise UnsupportedError(f"pslib: these settings of the strategy are not implemented: {', '.join(unknown)}")
        with program_guard(main, startup):
            pairs = self._optimizer.backward(loss, startup, parameter_list, no_grad_set)
            dense = _accumulate_summaries(main, [pair for pair in pairs if pair[0].name not in lookups])
            updates = self._optimizer.apply_gradients(dense)
        self._fleet._transpile(transpiler, main, startup)
        return [updates, [pairs]]
