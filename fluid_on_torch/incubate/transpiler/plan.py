"""Which ops of a trained Program belong on parameter servers, and where each parameter's rows go."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from fluid_on_torch.core import departures
from fluid_on_torch.core.comm.env import listed
from fluid_on_torch.core.dtypes import dtype_name
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Operator, Program, Variable
from fluid_on_torch.incubate.transpiler.collective import state_of, updates_of
from fluid_on_torch.incubate.transpiler.settings import DistributeTranspilerConfig, RoundRobin, heights_of
from fluid_on_torch.runtime.ps.server import DistributedMode

_NEED_WHOLE_NORMS = ("lamb", "lars_momentum", "dpsgd")


class Declared(NamedTuple):
    """A variable's name, shape and dtype."""

    name: str
    shape: tuple[int, ...]
    dtype: Any


class Piece(NamedTuple):
    """The rows of a parameter that one server holds. `suffix` is empty if they are all of them."""

    endpoint: str
    suffix: str
    start: int
    height: int

    def of(self, variable: Variable, parameter: Variable) -> Declared:
        """The variable as the server declares it: cut like the parameter if it has that shape."""
        is_cut = self.suffix and variable.shape == parameter.shape
        shape = (self.height, *variable.shape[1:]) if is_cut else variable.shape
        return Declared(variable.name + self.suffix, shape, variable.dtype)


@dataclass(eq=False)
class Update:
    """The ops that take one parameter's gradient, as trainers send it, to its new value."""

    parameter: Variable
    gradient: str = ""
    ops: list[Operator] = field(default_factory=list)
    state: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)
    """What the ops read that is not this parameter's, such as the learning rate."""
    pieces: list[Piece] = field(default_factory=list)


def producers(ops: Sequence[Operator], names: Iterable[str]) -> list[Operator]:
    """Those of `ops` that the last values of `names` depend on."""
    needed, found = set(names), []
    for op in reversed(ops):
        if not needed.isdisjoint(op._writes()):
            found.append(op)
            needed.update(op._reads())
    return found[::-1]


def dependents(ops: Iterable[Operator], names: set[str]) -> list[Operator]:
    """Those of `ops` that depend on `names`, to which what they write is added."""
    found = []
    for op in ops:
        if not names.isdisjoint(op._reads()):
            found.append(op)
            names.update(op._writes())
    return found


def _isolate(op: Operator, optimizing: list[Operator], from_backward: set[str]) -> Update:
    """What needs the parameter or its state (decay, the update) goes to servers. The rest (clipping) stays."""
    update = Update(op.block.var(op.input("Param")[0]), state=state_of(op))
    name = update.parameter.name
    touching = dependents(optimizing, {name, *update.state})
    before, after = touching[: touching.index(op)], touching[touching.index(op) + 1 :]
    if rival := next((other for other in after if name in other._writes()), None):
        raise UnsupportedError(f"a parameter server can't train {name}, which {rival.type} changes after its update")
    update.ops = [*producers(before, op._reads()), op, *(other for other in after if update.state & {*other._writes()})]
    known = {name, *update.state}
    for member in update.ops:
        update.shared.update(set(member._reads()) - known)
        known.update(member._writes())
    gradients = sorted(update.shared & from_backward)
    if len(gradients) != 1:
        raise UnsupportedError(f"a parameter server takes one gradient for {name}, but its update needs {gradients}")
    update.gradient = gradients[0]
    update.shared.remove(update.gradient)
    return update


class Plan:
    """The same in every process of a job. It keeps what it needs of the Programs, which the trainer's side edits."""

    def __init__(
        self,
        main: Program,
        startup: Program,
        config: DistributeTranspilerConfig,
        mode: DistributedMode,
        servers: list[str],
        trainers: int,
        keyed_tables: dict[str, dict[str, Any]],
    ) -> None:
        block, ops = main.global_block(), updates_of(main)
        self.mode, self.servers, self.trainers, self.keyed_tables = mode, servers, trainers, keyed_tables
        self.variables, self.startup, self.period = dict(block.vars), startup.clone(), config.geo_sgd_need_push_nums
        # These tables change in the op that reads them, not in an update.
        hashed = [name for op in block.ops for name in listed(op._attrs.get("distribute_update_vars"))]
        if hashed and mode != DistributedMode.GEO:
            raise UnsupportedError(f"distribute_update_vars={hashed} needs the geo mode")
        if not (ops or keyed_tables or hashed):
            raise ValueError("the Program updates no parameter: call minimize before transpiling it")
        if any(op.block is not block for op in ops):
            raise UnsupportedError("a parameter server can't run an optimizer that is inside control flow")
        if main._scheduled and mode != DistributedMode.GEO:
            raise UnsupportedError("a parameter server can't follow an LRScheduler: use a schedule of fluid.layers")
        if mode == DistributedMode.GEO:
            self.updates = [
                Update(block.var(name)) for name in dict.fromkeys([*(op.input("Param")[0] for op in ops), *hashed])
            ]
        else:
            optimizing = [op for op in block.ops if op._is_optimize_op()]
            from_backward = {name for op in block.ops if op._is_backward_op() for name in op._writes()}
            dependents((op for op in optimizing if op not in ops), from_backward)
            from_backward -= {name for name, variable in block.vars.items() if variable.persistable}
            self.updates = [_isolate(op, optimizing, from_backward) for op in ops]
        self.shared = {name for update in self.updates for name in update.shared}
        self.schedule = producers(block.ops, self.shared)
        if mode == DistributedMode.SYNC and any(op.type == "increment" for op in self.schedule):
            departures.meet("server_schedule")
        self._check_schedule({update.parameter.name for update in self.updates})
        self._deal(config, {op.input("Param")[0] for op in ops if op.type in _NEED_WHOLE_NORMS})

    def _check_schedule(self, trained: Collection[str]) -> None:
        written = {name for op in self.schedule for name in op._writes()}
        for name in sorted(self.shared.union(*(op._reads() for op in self.schedule))):
            if name in trained or not (name in written or self.variables[name].persistable):
                raise UnsupportedError(f"an update depends on {name}, which its parameter server does not have")
            if self.variables[name].persistable:
                self.shared.add(name)

    def _deal(self, config: DistributeTranspilerConfig, whole: Collection[str]) -> None:
        dispatcher = (config.split_method or RoundRobin)(self.servers)
        for update in self.updates:
            parameter = update.parameter
            count = len(self.servers) if config.slice_var_up and parameter.name not in whole else 1
            heights = heights_of(parameter.shape, count, config.min_block_size)
            suffixes = [f".block{index}" for index in range(len(heights))] if len(heights) > 1 else [""]
            pieces = list(map(Piece, [""] * len(heights), suffixes, accumulate(heights, initial=0), heights))
            endpoints = dispatcher.dispatch([piece.of(parameter, parameter) for piece in pieces])
            update.pieces = [piece._replace(endpoint=endpoint) for piece, endpoint in zip(pieces, endpoints)]

    def parameters(self) -> dict[str, str]:
        """Each trained parameter in words, for trainers and servers to compare."""
        found = {name: f"a table of width {own['width']}" for name, own in self.keyed_tables.items()}
        for update in self.updates:
            parameter = update.parameter
            found[parameter.name] = f"{dtype_name(parameter.dtype)} {list(parameter.shape)}"
            if len(update.pieces) > 1:
                found[parameter.name] += f" in pieces of {[piece.height for piece in update.pieces]} rows"
        return found

    def pieces_at(self, endpoint: str) -> list[tuple[Update, Piece]]:
        """What one server holds."""
        if endpoint not in self.servers:
            raise ValueError(f"the endpoint must be one of the servers {self.servers}, got {endpoint!r}")
        return [(update, piece) for update in self.updates for piece in update.pieces if piece.endpoint == endpoint]
