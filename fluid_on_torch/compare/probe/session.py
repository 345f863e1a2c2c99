"""One recording in progress. It writes a line of JSON per event, so a script that dies leaves what it had done."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import platform
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import places
from .pinning import Pins

_WITHOUT_ARITHMETIC = re.compile(r"op_|use_(cudnn|mkldnn|quant)|fuse_|force_|Scale_|workspace|exhaustive|mkldnn")


def settings_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a person would want to see, in a form that is the same on both sides."""
    from .summaries import number

    def plain(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            items = [plain(item) for item in value] if len(value) <= 8 else [None]
            return None if None in items else items
        if isinstance(value, float):
            return number(value, 6)
        return value if type(value) in (bool, int, str) else None

    kept = {name: plain(attrs[name]) for name in sorted(attrs) if not _WITHOUT_ARITHMETIC.match(name)}
    return {name: value for name, value in kept.items() if value is not None}


class Session:
    """Counts the steps, and ends the process after the last one wanted."""

    def __init__(
        self,
        log: str,
        seed: int,
        limit: int | None,
        deep_steps: int,
        weights: str | None,
        nudge: float = 0.0,
        nudge_seed: int | None = None,
        plain: dict[str, Any] | None = None,
    ) -> None:
        """`nudge` is the noise on the first weights in a run for an envelope. `plain` is for a script without fluid."""
        self.nudge, self.nudge_seed, self.plain = nudge, nudge_seed, plain or {}
        self.at_end: list[Callable[[], None]] = []
        self.hooks = contextlib.ExitStack()
        atexit.register(self._end)
        self.seed, self.limit, self.deep_steps, self.weights_path = seed, limit, deep_steps, weights
        self.pins = Pins(seed, self.unpinned)
        self.steps = 0
        self._log, self._process = log, os.getpid()
        self._said: set[str] = set()
        self._thread = threading.local()
        self.write("about", python=platform.python_version())

    def write(self, event: str, **fields: Any) -> None:
        with open(self._log, "a", encoding="utf-8") as file:
            file.write(json.dumps([event, fields]) + "\n")

    def note(self, text: str) -> None:
        """Tell the user something about the recording, once."""
        if text not in self._said:
            self._said.add(text)
            self.write("note", text=text)

    def unpinned(self, name: str, reason: str) -> None:
        self.note(f"{name} can't be pinned: {reason}")

    @property
    def listening(self) -> bool:
        """False in a forked child, and inside a call that is being recorded already."""
        return os.getpid() == self._process and not getattr(self._thread, "busy", False)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        before, self._thread.busy = getattr(self._thread, "busy", False), True
        try:
            yield
        finally:
            self._thread.busy = before

    def wrap(self, owner: Any, name: str, handler: Callable[..., Any]) -> None:
        """Send the outermost calls of a method to `handler(original, *args, **kwargs)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            if not self.listening:
                return original(*args, **kwargs)
            with self.busy():
                return handler(original, *args, **kwargs)

        setattr(owner, name, method)

    def named(self, values: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
        """The summaries of named tensors. A list of tensors gives one for each."""
        from .summaries import as_array, summarize

        found = []
        for name, value in values:
            if isinstance(value, (list, tuple)) or type(value).__name__.endswith("TensorArray"):
                found += self.named((f"{name}[{index}]", item) for index, item in enumerate(value))
            else:
                array = as_array(value)
                found.append({"name": name, **({"shape": [0], "values": []} if array is None else summarize(array))})
        return found

    def step(self, values: Iterable[tuple[str, Any]], event: str = "step", **fields: Any) -> None:
        """Record a step. Call `stop_if_done` once all that belongs to it is written."""
        self.stop_if_done()
        at = places.locate(places.stack()).get("lines", [""])[0]
        self.write(event, at=at, values=self.named(values), **fields)
        self.steps += event == "step"

    def _end(self) -> None:
        while self.at_end and os.getpid() == self._process:
            self.at_end.pop()()

    def stop_if_done(self) -> None:
        if self.limit is None or self.steps < self.limit:
            return
        self._end()
        sys.stdout.flush()
        sys.stderr.flush()
        if "multiprocessing" in sys.modules:
            for child in sys.modules["multiprocessing"].active_children():
                child.terminate()
        os._exit(0)  # An exception could be caught, or wait for reader threads.

    def keep_weights(self, arrays: Mapping[str, Any]) -> None:
        """Store weights as they are before their first use."""
        import numpy as np

        for name, array in arrays.items():
            if self.weights_path and array is not None and f"weight {name}" not in self._said:
                file = os.path.join(self.weights_path, f"{len(self._said)}.npy")
                self._said.add(f"weight {name}")
                np.save(file, array)
                self.write("weight", name=name, file=file)
