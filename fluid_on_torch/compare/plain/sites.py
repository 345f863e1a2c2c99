"""Where a script made its modules, optimizers and schedules, which is where their settings are written."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

from fluid_on_torch.compare.probe import places

Site = dict[str, Any]


class Sites:
    """`on_module` is called whenever the script's own code makes a module."""

    def __init__(self, on_module: Callable[[], None]) -> None:
        self._made: weakref.WeakKeyDictionary[Any, Site] = weakref.WeakKeyDictionary()
        self._on_module = on_module
        self.schedule: Site | None = None

    def _noting(self, kind: type) -> Any:
        original = kind.__init__  # type: ignore[misc]

        @functools.wraps(original)
        def create(made: Any, *args: Any, **kwargs: Any) -> None:
            if is_called_by_script():
                site = places.locate(places.stack())
                if isinstance(made, torch.optim.lr_scheduler.LRScheduler):
                    self.schedule = {"op": type(made).__name__, "attrs": {}, **site}
                else:
                    with contextlib.suppress(TypeError, AttributeError):  # It may not be hashable.
                        self._made[made] = site
                    self._on_module()
            original(made, *args, **kwargs)

        return mock.patch.object(kind, "__init__", create)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        kinds = nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler
        with self._noting(kinds[0]), self._noting(kinds[1]), self._noting(kinds[2]):
            yield

    def of(self, made: Any, title: str) -> Site:
        """The line that made it, or else the line that is running."""
        return {"op": title, "attrs": {}, **(self._made.get(made) or places.locate(places.stack()))}


def is_called_by_script() -> bool:
    """Whether no fluid code is on the stack. What fluid does with torch, `from_torch` too, is not the script's."""
    return not any(file.startswith(places.OURS) and not file.startswith(places.COMPARE) for file, _ in places.stack())
