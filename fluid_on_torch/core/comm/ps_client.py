"""The connection between one trainer and one parameter server, and the trainer's side of all of them.

Each link is a gloo group of two, because a time-out closes every connection of its group.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from fluid_on_torch.core.comm import agreement, env, rendezvous, serialization
from fluid_on_torch.core.comm.env import PeerError
from fluid_on_torch.core.comm.waiting import at_most
from fluid_on_torch.core.errors import InvalidArgumentError

SERVER, TRAINER = 0, 1
CALLS = "calls"
"""The key under which a server's store counts the links that were asked for."""
_FIRST_FRAME = 1 << 18

Request = tuple[Any, ...]
"""The name of what a server is to do, and its arguments."""

expected: dict[str, agreement.Parameters] = {}
"""By endpoint, the parameters of the model that this process takes a server to train."""


class Link:
    """Carries what `messages.pack` takes, both ways. A failure is gloo's RuntimeError."""

    def __init__(self, store: Any, number: int, side: int, own_address: str) -> None:
        self._gloo = rendezvous.connect(distributed.PrefixStore(f"link{number}", store), side, 2, own_address)
        self._peer = 1 - side
        self.bytes_moved = 0

    def send(self, packed: Tensor) -> None:
        self.bytes_moved += len(packed)
        for frame in (packed[:_FIRST_FRAME], packed[_FIRST_FRAME:]):
            if len(frame):
                self._gloo.send([frame], self._peer, 0).wait()

    def receive(self, seconds: float) -> Any:
        first, limit = torch.empty(_FIRST_FRAME, dtype=torch.uint8), timedelta(seconds=seconds)
        self._gloo.recv([first], self._peer, 0).wait(limit)  # A shorter message fills only the start.
        packed = torch.empty(serialization.length_of(first), dtype=torch.uint8)
        packed[:_FIRST_FRAME] = first[: len(packed)]
        if len(packed) > _FIRST_FRAME:
            self._gloo.recv([packed[_FIRST_FRAME:]], self._peer, 0).wait(limit)
        self.bytes_moved += len(packed)
        return serialization.unpack(packed)


class Client:
    """One trainer's links. Requests that need no answer wait for the next one that does, and travel with it."""

    def __init__(self, trainer: int) -> None:
        self.trainer, self.process = trainer, os.getpid()
        self.links: dict[str, Link] = {}
        self.fetched: dict[tuple[str, str], Any] = {}
        """Values that were asked for ahead of the op that takes them, by endpoint and name."""
        self._posted: dict[str, list[Request]] = defaultdict(list)
        self._lost: set[str] = set()
        self._greeted: set[str] = set()
        self._asking, self._lock = threading.RLock(), threading.Lock()
        self._is_interrupted = False

    def post(self, endpoint: str, *request: Any) -> None:
        self._posted[endpoint].append(request)

    def _link(self, endpoint: str) -> None:
        if endpoint not in self.links:
            store, own_address = rendezvous.reach(endpoint, f"the parameter server {endpoint}")
            self.links[endpoint] = Link(store, at_most(env.timeout(), store.add, CALLS, 1), TRAINER, own_address)

    def _exchange(self, batches: Mapping[str, Tensor]) -> dict[str, Any]:
        replies = {}
        with self._lock:  # An exchange that Ctrl-C has left behind ends before the next begins.
            for receiving, endpoint in ((phase, endpoint) for phase in (False, True) for endpoint in batches):
                with self._naming(endpoint, batches):
                    if receiving:
                        replies[endpoint] = self.links[endpoint].receive(env.timeout() + rendezvous.MARGIN)
                    else:
                        self.links[endpoint].send(batches[endpoint])
            self._is_interrupted = False
        return replies

    @contextlib.contextmanager
    def _naming(self, endpoint: str, involved: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._lost.update(involved)
            raise PeerError(f"the parameter server {endpoint} has died, or did not answer {env.waited()}") from error

    def ask(self, requests: Mapping[str, Sequence[Request]]) -> dict[str, list[Any]]:
        """Send the posted requests and these, by endpoint, and return the answers to these. Servers work at once."""
        with self._asking:
            posted, self._posted = self._posted, defaultdict(list)
            endpoints = sorted({*posted, *requests})
            for endpoint in (endpoint for endpoint in endpoints if endpoint not in self._greeted):
                with self._naming(endpoint, endpoints):
                    self._link(endpoint)
                posted[endpoint].insert(0, ("greet", expected.get(endpoint)))
            batches = {
                endpoint: serialization.pack((self.trainer, [*posted[endpoint], *requests.get(endpoint, ())]))
                for endpoint in endpoints
            }
            try:
                replies = at_most(None, self._exchange, batches) if batches else {}
            except (KeyboardInterrupt, SystemExit):
                self._is_interrupted = self._lock.locked()
                raise
        self._greeted.update(endpoint for endpoint, (status, _) in replies.items() if status == "done")
        for endpoint, (status, content) in replies.items():
            if status != "done":
                kind = PeerError if status == "peer" else InvalidArgumentError
                raise kind(f"the parameter server {endpoint} reports: {content}")
        return {endpoint: replies[endpoint][1][len(posted[endpoint]) :] for endpoint in requests}

    def finish(self) -> None:
        """Tell the servers that this trainer is done. After Ctrl-C it doesn't wait, and they find it gone."""
        if not self._is_interrupted:
            self.ask({endpoint: [("finish",)] for endpoint in self._greeted - self._lost})


_clients: dict[int, Client] = {}


def client(trainer: int) -> Client:
    """The links of this process, as the trainer of that id."""
    if trainer not in _clients:
        _clients[trainer] = Client(trainer)
    return _clients[trainer]


def finish_all() -> None:
    """End every link of this process."""
    while _clients:
        if (ending := _clients.popitem()[1]).process == os.getpid():
            ending.finish()


@atexit.register
def _leave() -> None:
    """A script that just ends has finished too. One that raised has not, and its servers must know."""
    if not hasattr(sys, "last_value"):
        with contextlib.suppress(PeerError):
            finish_all()
