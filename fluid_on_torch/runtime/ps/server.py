"""The parameter server: a thread for each trainer, over one Scope and one lock."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.comm import agreement, env, ps_client, rendezvous, serialization
from fluid_on_torch.core.comm.env import PeerError
from fluid_on_torch.core.comm.waiting import at_most
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Operator
from fluid_on_torch.ops.nn.embedding import look_up
from fluid_on_torch.runtime.lowering import lowering
from fluid_on_torch.runtime.lowering.codegen import run_module
from fluid_on_torch.runtime.ps.sparse_table import KeyedTable

_IDLE = 365 * 86400.0  # A trainer may be busy for any time between requests; if it dies, its connection closes.
_FAREWELL = 10.0
_TABLE_CALLS = ("pull", "push", "size", "dump", "restore", "clear", "shrink", "confirm", "revert")


class DistributedMode(enum.IntEnum):
    """When a server applies gradients: once every trainer has sent them (SYNC), or as they come. GEO takes changes."""

    SYNC = 0
    ASYNC = 1
    HALF_ASYNC = 2
    GEO = 3


def share_of(gradient: str, trainer: int) -> str:
    """The name of one trainer's term of a gradient."""
    return f"{gradient}.trainer_{trainer}"


@contextlib.contextmanager
def _announcing(port: int) -> Iterator[None]:
    """Publish a port that the system chose, where Paddle does."""
    path = Path(f"/tmp/paddle.{os.getpid()}.port")
    path.unlink(missing_ok=True)
    with path.open("x") as file:
        file.write(str(port))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


class Server:
    """Serves what a `listen_and_serv` op describes. A request `(name, *arguments)` runs the method `_on_<name>`."""

    def __init__(self, op: Operator, scope: Scope) -> None:
        attrs, blocks = op._attrs, op.block.program.blocks
        if attrs.get("dc_asgd"):
            raise NotImplementedError("dc_asgd is not implemented")
        self.scope, self.endpoint, self.trainers = scope, attrs["endpoint"], set(range(attrs.get("Fanin", 1)))
        self.in_step = attrs.get("distributed_mode", 0) == DistributedMode.SYNC
        pairs = (item.rpartition(":") for item in attrs.get("grad_to_block_id", ()))
        self.updates = {gradient: blocks[int(index)] for gradient, _, index in pairs}
        self.received = set(attrs.get("received", ()))
        self.work = attrs["optimize_blocks"] if self.received else []
        """What a server that was written by hand takes, and the blocks that it runs in every round."""
        self.schedule = blocks[attrs["lr_decay_block_id"]] if attrs.get("lr_decay_block_id", -1) >= 0 else None
        self.tables = {name: KeyedTable(**own) for name, own in json.loads(attrs.get("keyed_tables", "{}")).items()}
        self.parameters = json.loads(attrs.get("parameters", "null"))
        self.modules: dict[int, Any] = {}
        self.terms: dict[str, Any] = {}
        self.unseen: dict[str, Tensor] = {}
        """For geo: which rows of a parameter have changed since each trainer last took them, [trainers, rows]."""
        self.changed = threading.Condition()
        self.round = self.open_links = 0
        self.arrived: set[int] = set()
        self.finished: set[int] = set()
        self.lost: set[int] = set()
        self.failure: Exception | None = None
        self.refusal: Exception | None = None
        """Why a trainer was turned away."""

    def serve(self) -> None:
        """Return when every trainer has finished. Raise if one was lost, or never came."""
        store, (host, port) = rendezvous.host(self.endpoint), env.address(self.endpoint)
        calls, busy, healthy = 0, time.monotonic(), time.monotonic()
        with contextlib.ExitStack() as stack:
            stack.callback(rendezvous.stop_hosting, self.endpoint)
            if not port:
                stack.enter_context(_announcing(store.port))
            while self.open_links or not (self.failure or self.trainers <= self.finished | self.lost):
                time.sleep(rendezvous.POLL)
                while calls < at_most(env.timeout(), store.add, ps_client.CALLS, 0):
                    calls += 1
                    with self.changed:
                        self.open_links += 1
                    threading.Thread(target=self._attend, args=(store.clone(), calls, host), daemon=True).start()
                now = time.monotonic()
                busy, healthy = now if self.open_links or not calls else busy, healthy if self.failure else now
                if now - busy > env.timeout():
                    raise PeerError(f"{_named(self.trainers - self.finished - self.lost)} did not come {env.waited()}")
                if now - healthy > _FAREWELL:  # The other trainers have had time to learn why.
                    break
        if self.failure or self.lost:
            raise self.failure or self.refusal or PeerError(f"{_named(self.lost)} died before finishing")

    def _attend(self, store: Any, number: int, host: str) -> None:
        trainer, done = None, False
        with contextlib.suppress(Exception):  # A closed connection and a garbled message both end the link.
            link = ps_client.Link(store, number, ps_client.SERVER, host)
            while not done:
                trainer, requests = link.receive(_IDLE)
                done = any(request[0] == "finish" for request in requests)
                link.send(self._answer(trainer, requests))
        with self.changed:
            if not done and trainer in self.trainers:
                self.lost.add(trainer)
                if self.in_step:
                    self.failure = self.failure or PeerError(f"trainer {trainer} has died")
            self.open_links -= 1
            self.changed.notify_all()

    def _answer(self, trainer: int, requests: list[ps_client.Request]) -> Tensor:
        with self.changed:
            try:
                if trainer not in self.trainers:
                    raise ValueError(f"the trainer id must lie in [0, {len(self.trainers)}), got {trainer}")
                if self.failure:
                    raise self.failure
                self.lost.discard(trainer)
                self.finished.discard(trainer)
                if not self.in_step and any(request[0] == "gradient" for request in requests):
                    self._run(self.schedule, {})
                return serialization.pack(
                    ("done", [getattr(self, f"_on_{name}")(trainer, *own) for name, *own in requests])
                )
            except Exception as error:
                return serialization.pack(("peer" if isinstance(error, PeerError) else "error", str(error)))

    def _run(self, block: Any, feed: dict[str, Any]) -> None:
        if block is not None:
            if block.idx not in self.modules:
                self.modules[block.idx] = lowering.lower(block, list(feed), (), torch.device("cpu"))
            run_module(self.modules[block.idx], self.scope, [Ragged(value) for value in feed.values()])

    def _end_round_if_complete(self) -> None:
        if not self.arrived or not self.trainers <= self.arrived | self.finished:
            return
        try:
            self._run(self.schedule, {})
            for gradient, block in self.updates.items():
                names = [share_of(gradient, trainer) for trainer in sorted(self.trainers)]
                terms = [self.terms.pop(name, None) for name in names]
                if any(term is not None for term in terms):
                    self._run(block, dict(zip(names if len(names) > 1 else [gradient], terms)))
            for block in self.work:
                self._run(block, {})
            self.round, self.arrived = self.round + 1, set()
        except Exception as error:
            self.failure = error
        self.changed.notify_all()

    def _on_greet(self, trainer: int, parameters: agreement.Parameters | None) -> None:
        """Hold a trainer's model against this one. Programs that no transpiler made have no description."""
        try:
            if parameters is not None and self.parameters is not None:
                agreement.require_same(parameters, self.parameters, f"trainer {trainer}", "the server")
        except ValueError as error:
            self.refusal = error
            if self.in_step:
                self.failure = error
                self.changed.notify_all()
            raise

    def _on_gradient(self, trainer: int, name: str, value: Any) -> None:
        if name in self.received:
            return self.scope.store(name, value)
        if name not in self.updates:
            raise ValueError(f"no update here takes {name}: trainers and servers must build the same Program")
        if self.in_step:
            self.terms[share_of(name, trainer)] = value
        else:
            self._run(self.updates[name], {name: value})

    def _on_barrier(self, trainer: int) -> None:
        if self.in_step:
            entered = self.round
            self.arrived.add(trainer)
            self._end_round_if_complete()
            if not self.changed.wait_for(lambda: self.round != entered or self.failure, env.timeout()):
                absent = _named(self.trainers - self.arrived - self.finished)
                self.failure = PeerError(f"{absent} sent no gradients {env.waited()}")
                self.changed.notify_all()
            if self.round == entered and self.failure:
                raise self.failure

    def _on_finish(self, trainer: int) -> None:
        self.finished.add(trainer)
        self._end_round_if_complete()

    def _on_get(self, trainer: int, name: str) -> Any:
        if (value := self.scope.value(name)) is None:
            raise ValueError(f"{name} is not here: trainers and servers must build the same Program")
        return value

    def _on_set(self, trainer: int, name: str, value: Tensor) -> None:
        own = self._on_get(trainer, name)
        own.copy_(value.reshape(own.shape))
        if name in self.unseen:
            self.unseen[name].fill_(True)

    def _on_rows(self, trainer: int, name: str, ids: Tensor) -> Tensor:
        return look_up(self._on_get(trainer, name), ids)

    def _on_change(self, trainer: int, name: str, rows: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        """Add a geo trainer's change to some rows. Gives every row that anyone has changed since its last call."""
        value = self._on_get(trainer, name).index_add_(0, rows, change)
        if name not in self.unseen:
            self.unseen[name] = torch.zeros(len(self.trainers), len(value), dtype=torch.bool)
        self.unseen[name][:, rows] = True
        news = self.unseen[name][trainer].nonzero().flatten()
        self.unseen[name][trainer] = False
        return news, value[news]

    def _on_table(self, trainer: int, name: str, call: str, *arguments: Any) -> Any:
        if name not in self.tables or call not in _TABLE_CALLS:
            raise ValueError(f"there is no table {name} here that can {call}")
        return getattr(self.tables[name], call)(*arguments)


def _named(trainers: set[int]) -> str:
    return ", ".join(f"trainer {trainer}" for trainer in sorted(trainers))
