"""The torch calls of a forward pass, with what each one read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fluid_on_torch.compare.probe.summaries import as_array, summarize
from fluid_on_torch.compare.recording import Summary

_MOST_CALLS = 5000


def summary_of(tensor: Tensor) -> Summary:
    """As the probe makes them."""
    with torch._C.DisableTorchFunction():
        return summarize(as_array(tensor.to_dense() if tensor.is_sparse else tensor))  # type: ignore[arg-type]


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


class Calls(TorchFunctionMode):
    """Keeps a detail for each result that a gradient flows through. `site(name)` says where the script is."""

    def __init__(self, site: Callable[[str], dict[str, Any]]) -> None:
        super().__init__()
        self._site, self.is_on = site, True
        self._details: list[Summary] = []
        self._makers: dict[int, tuple[Tensor, int]] = {}  # Holding a tensor keeps its id from being reused.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.is_on and torch.is_grad_enabled() and len(self._details) < _MOST_CALLS:
            given = list(_tensors([args, kwargs]))
            parents = [self._makers[id(x)][1] for x in given if id(x) in self._makers]
            for tensor in (x for x in _tensors(result) if x.grad_fn is not None and x.numel()):
                data = (x for x in given if not x.requires_grad and x.numel() > 1)
                reads = [{"kind": "input", "name": "", **summary_of(x)} for x in data]
                site = self._site(getattr(func, "__name__", "a call"))
                self._makers[id(tensor)] = tensor, len(self._details)
                detail = {"kind": "op", "name": "", "site": site, "parents": parents, "reads": reads}
                self._details.append(detail | summary_of(tensor))
        return result

    def take(self, loss: Tensor) -> list[Summary]:
        """The details so far, where those that the loss doesn't need are `idle`. `parents` are places in this list."""
        details, needed = self._details, {self._makers[id(loss)][1]} if id(loss) in self._makers else set()
        self._details, self._makers = [], {}
        for position in reversed(range(len(details))):
            if position in needed:
                needed.update(details[position]["parents"])
            else:
                details[position]["idle"] = True
        return details
