"""Saving and loading values that parameter servers hold. The files are those that one process would write."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.scope import Scope, global_scope, scope_guard
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Program, Variable
from fluid_on_torch.incubate.transpiler.plan import Declared, Piece, Plan
from fluid_on_torch.incubate.transpiler.server import declare
from fluid_on_torch.io.files import variables as files
from fluid_on_torch.ops.effects.send_recv import GEO_SUFFIX, ask_each

KEYS, ROWS = "@KEYS", "@ROWS"


class Holding(NamedTuple):
    """A server's variable `slice`: the rows of `origin` from `start`, or a copy of all of it."""

    origin: Declared
    slice: Declared
    endpoint: str
    start: int

    @property
    def is_slice(self) -> bool:
        return self.origin.shape != self.slice.shape

    def cut(self, whole: Tensor) -> Tensor:
        return whole[self.start : self.start + self.slice.shape[0]] if self.is_slice else whole


class ServedVariables:
    """Where a job's persistable variables are. A Program has it as `_parameters_on_pservers`."""

    def __init__(self, plan: Plan, trainer: int, remote: Collection[str]) -> None:
        self.servers, self.trainer, self.remote = plan.servers, trainer, remote
        self.keyed_tables = list(plan.keyed_tables)
        self.holdings: list[Holding] = []
        for update in plan.updates:
            for variable in (update.parameter, *(plan.variables[name] for name in sorted(update.state))):
                self._add(variable, update.parameter, update.pieces)
        # A server that is sent no gradients does not advance its schedule, so it comes last.
        busy = sorted(plan.servers, key=lambda endpoint: not plan.pieces_at(endpoint))
        for variable in (plan.variables[name] for name in sorted(plan.shared) if plan.variables[name].persistable):
            self._add(variable, variable, [Piece(endpoint, "", 0, 0) for endpoint in busy])

    def _add(self, variable: Variable, parameter: Variable, pieces: Iterable[Piece]) -> None:
        origin = Declared(variable.name, variable.shape, variable.dtype)
        self.holdings += [Holding(origin, p.of(variable, parameter), p.endpoint, p.start) for p in pieces]

    def get_distributed_vars_by_ep(self, endpoint: str) -> list[Holding]:
        """What one server holds."""
        return [holding for holding in self.holdings if holding.endpoint == endpoint]

    def call_table(self, table: str, call: str) -> list[Any]:
        """Each server's answer to a call on its share of a keyed table."""
        return ask_each(self.trainer, ((endpoint, ("table", table, call)) for endpoint in self.servers))

    def pull(self, names: Collection[str]) -> dict[str, Tensor]:
        """The whole values of those variables that servers hold. A keyed table gives its keys and its rows."""
        holdings, parts = [holding for holding in self.holdings if holding.origin.name in names], {}  # type: ignore[var-annotated]
        for holding, value in zip(
            holdings, ask_each(self.trainer, ((h.endpoint, ("get", h.slice.name)) for h in holdings))
        ):
            if holding.is_slice or holding.origin.name not in parts:
                parts.setdefault(holding.origin.name, []).append(value)
        for table in (table for table in self.keyed_tables if table in names):
            parts[table + KEYS], parts[table + ROWS] = zip(*self.call_table(table, "dump"))
        return {name: torch.cat(list(own)) if len(own) > 1 else own[0] for name, own in parts.items()}

    def push(self, values: Mapping[str, Tensor]) -> None:
        """Give the servers what `pull` returns."""
        holdings = [holding for holding in self.holdings if holding.origin.name in values]
        requests: list[Any] = [(h.endpoint, ("set", h.slice.name, h.cut(values[h.origin.name]))) for h in holdings]
        for table in (table for table in self.keyed_tables if table + KEYS in values):
            keys, rows = values[table + KEYS], values[table + ROWS]
            for index, endpoint in enumerate(self.servers):
                own = keys % len(self.servers) == index
                requests.append((endpoint, ("table", table, "restore", keys[own], rows[own])))
        ask_each(self.trainer, requests)

    @contextlib.contextmanager
    def gathered(self, names: Collection[str]) -> Iterator[None]:
        """Inside the block, the global Scope has the servers' values of these variables."""
        scope = Scope(global_scope())
        for name, value in self.pull(names).items():
            scope.var(name).store(value)
        with scope_guard(scope):
            yield

    def refresh(self, program: Program) -> None:
        """Give a trainer the servers' values of its parameters."""
        names = [parameter.name for parameter in program.all_parameters() if parameter.name not in self.remote]
        for name, value in self.pull(names).items():
            if (own := global_scope().value(name)) is not None:
                own.copy_(value)

    def _stored_as(self, names: Iterable[str], program: Program) -> list[Variable]:
        """The variables that stand for `names` in files."""
        block, origins, found = Program().global_block(), {h.origin.name: h.origin for h in self.holdings}, []
        for name in names:
            if name in self.keyed_tables:
                parts = Declared(name + KEYS, (-1,), VarType.INT64), Declared(name + ROWS, (-1, -1), VarType.FP32)
                found += [declare(block, part, persistable=True) for part in parts]
            elif name in origins:  # As a Parameter, it is held to its shape when it is loaded.
                found.append(block.create_parameter(name=name, shape=origins[name].shape, dtype=origins[name].dtype))
            else:
                found.append(next(variable for variable in program.list_vars() if variable.name == name))
        return files.chosen(found)

    def _persistables(self, program: Program) -> set[str]:
        own = {variable.name for variable in program.list_vars() if files.is_persistable(variable)}
        trains = any(op._is_backward_op() for op in program.global_block().ops)
        return own.union(holding.origin.name for holding in self.holdings if trains)

    def save(self, names: Collection[str], dirname: Any, program: Program, filename: str | None = None) -> Any:
        """Write some variables, wherever they are."""
        with self.gathered(names):
            return files.save_vars(None, dirname, program, self._stored_as(names, program), filename=filename)

    def _read(self, names: Iterable[str], dirname: Any, program: Program, filename: Any) -> dict[str, Tensor]:
        variables, scope = self._stored_as(names, program), Scope()
        with scope_guard(scope):
            files.load_vars(None, dirname, program, variables, filename=filename)
        return {variable.name: scope.value(variable.name) for variable in variables}

    def load(self, names: Collection[str], executor: Any, dirname: Any, program: Program, filename: Any = None) -> None:
        """Read some variables, for the servers and for this trainer."""
        values, declared = self._read(names, dirname, program, filename), {v.name for v in program.list_vars()}
        self.push(values)
        own = {name: value for name, value in values.items() if name in declared and name not in self.remote}
        own |= {n + GEO_SUFFIX: value.clone() for n, value in own.items() if global_scope().find_var(n + GEO_SUFFIX)}
        files.store({name: Ragged(value) for name, value in own.items()}, files.device_for(executor))

    def save_persistables(self, executor: Any, dirname: Any, program: Program, filename: str | None) -> Any:
        """The first trainer saves everything, and the others nothing. A server saves its own pieces."""
        if program._ps_endpoint:
            return files.save_vars(executor, dirname, program, predicate=files.is_persistable, filename=filename)
        return self.save(self._persistables(program), dirname, program, filename) if self.trainer == 0 else None

    def load_persistables(self, executor: Any, dirname: Any, program: Program, filename: Any) -> None:
        """A server takes its own pieces of the whole values. A trainer loads for itself and for all servers."""
        if not program._ps_endpoint:
            return self.load(self._persistables(program), executor, dirname, program, filename)
        if filename is not None:
            raise NotImplementedError("a parameter server can't load from one combined file: load it on a trainer")
        holdings = self.get_distributed_vars_by_ep(program._ps_endpoint)
        for name in dict.fromkeys(holding.origin.name for holding in holdings):
            whole = self._read([name], dirname, program, None)[name]
            own = {h.slice.name: Ragged(h.cut(whole).clone()) for h in holdings if h.origin.name == name}
            files.store(own, files.device_for(executor))
