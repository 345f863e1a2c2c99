"""Where processes find each other: a TCPStore on a given address, and gloo connections that are arranged through it."""

from __future__ import annotations

import functools
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as distributed

from fluid_on_torch.core.comm.env import PeerError, address, timeout, waited
from fluid_on_torch.core.comm.waiting import at_most

POLL = 0.02
MARGIN = 5.0
"""Added to a time-out, so that whoever knows more about the cause has time to say it."""
_hosted: dict[str, Any] = {}


def until(is_done: Callable[[], Any], seconds: float) -> bool:
    """Wait for a condition, and say whether it came to hold in time."""
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL)
    return True


def host(endpoint: str) -> Any:
    """The store that this process serves at `endpoint`."""
    if endpoint not in _hosted:
        name, port = address(endpoint)
        try:  # Left to itself, a TCPStore would listen on every interface.
            listener = socket.create_server((name, port), family=socket.AF_INET6 if ":" in name else socket.AF_INET)
        except OSError as error:
            raise PeerError(f"can't listen on {endpoint}: {error.strerror}") from None
        options: dict[str, Any] = {"wait_for_workers": False, "use_libuv": False}
        port, limit = listener.getsockname()[1], timedelta(seconds=timeout())
        _hosted[endpoint] = distributed.TCPStore(
            name, port, None, True, limit, master_listen_fd=listener.detach(), **options
        )
    return _hosted[endpoint]


def stop_hosting(endpoint: str) -> None:
    """Free the port, once nothing else refers to its store."""
    _hosted.pop(endpoint, None)


def reach(endpoint: str, who: str) -> tuple[Any, str]:
    """A connection to the store at `endpoint`, and the address of ours that leads there."""
    target, own = address(endpoint), []

    def answers() -> bool:
        try:
            with socket.create_connection(target, timeout()) as probe:
                # A port that is not open yet can connect to itself.
                if probe.getsockname() != probe.getpeername():
                    own.append(probe.getsockname()[0])
        except OSError:
            return False
        return bool(own)

    deadline = time.monotonic() + timeout()
    if not until(answers, timeout()):
        raise PeerError(f"{who} did not start listening {waited()}")
    store = functools.partial(distributed.TCPStore, *target, None, False, timedelta(seconds=timeout()))
    try:
        return at_most(max(deadline - time.monotonic(), MARGIN), lambda: store(wait_for_workers=False)), own[0]
    except RuntimeError as error:
        raise PeerError(f"{who} did not answer {waited()}: another program may hold that port") from error


def connect(store: Any, rank: int, size: int, own_address: str) -> Any:
    """A gloo group that listens on `own_address` alone."""
    gloo: Any = distributed.ProcessGroupGloo  # type: ignore[attr-defined]
    options = gloo._Options()
    options._devices, options._threads = [gloo.create_device(hostname=own_address)], 1
    options._timeout = timedelta(seconds=timeout())
    return at_most(timeout() + MARGIN, gloo, store, rank, size, options)
