"""Threads that train in one Scope, or save or load it, take turns: an update changes weights in place."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator

from fluid_on_torch.core.scope import Scope


class Turn:
    """A reentrant lock that its holder can give up for a while."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.holder, self.depth = 0, 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self.holder, self.depth = threading.get_ident(), self.depth + 1

    def __exit__(self, *_: object) -> None:
        if self.holder == threading.get_ident():  # Ctrl-C may have come before it got its turn back.
            self.depth -= 1
            if not self.depth:
                self.holder = 0
            self._lock.release()


_turns: weakref.WeakKeyDictionary[Scope, Turn] = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_turns.clear)  # The thread whose turn it was isn't there.


def of(scope: Scope) -> Turn:
    """The turn that a Scope shares with its parents and children, since they share variables."""
    while scope._parent is not None:
        scope = scope._parent
    return _turns.get(scope) or _turns.setdefault(scope, Turn())


@contextlib.contextmanager
def given_up() -> Iterator[None]:
    """Let others have this thread's turns while it waits, since what it waits for may need one."""
    turns = (_turns.get(scope) for reference in _turns.keyrefs() if (scope := reference()) is not None)
    held = [turn for turn in turns if turn and turn.holder == threading.get_ident() for _ in range(turn.depth)]
    for turn in held:
        turn.__exit__()
    try:
        yield
    finally:
        for turn in held:
            turn.__enter__()
