"""Child processes that end, with all that they started, when this process does, even if it is killed."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator
from typing import Any

# A shell waits on a pipe that only this process holds open. It is told the child's process group, and nothing more:
# the second `read` returns when this process has died.
_WATCH = """
read group || exit
read nothing
kill -s TERM -- "-$group" || exit
for second in 1 2 3 4 5; do sleep 1; kill -s 0 -- "-$group" || exit; done
kill -s KILL -- "-$group"
"""
_held: set[int] = set()


def _let_go() -> None:
    """A forked process must not keep its parent's children alive."""
    while _held:
        os.close(_held.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)


@contextlib.contextmanager
def tied(command: Any, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start `command` as the leader of a new session, which is ended if this process dies inside the block."""
    if os.name != "posix":
        yield subprocess.Popen(command, **options)
        return
    (far_end, line), owner = os.pipe(), os.getpid()
    _held.add(line)
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    watcher = None
    try:
        with open(far_end, "rb") as listening:
            watcher = subprocess.Popen(["/bin/sh", "-c", _WATCH], stdin=listening, start_new_session=True, **quiet)
        process = subprocess.Popen(command, start_new_session=True, **options)
        os.write(line, b"%d\n" % process.pid)
        yield process
    finally:
        if os.getpid() == owner:
            if watcher is not None:
                watcher.kill()
                watcher.wait()
            _held.discard(line)
            os.close(line)
