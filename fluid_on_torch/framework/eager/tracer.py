"""The switches that scripts reach through `_dygraph_tracer()`."""

from __future__ import annotations

import torch

from fluid_on_torch.core import dialect


class State:
    """Whether gradients are recorded is torch's grad mode, but for one more switch of Paddle 1.8's."""

    __slots__ = ("evaluating", "frozen")

    def __init__(self) -> None:
        self.evaluating = False
        """Whether the last call of any Layer's `train` or `eval` was of `eval`."""
        self.frozen = False
        """In 1.8 that also stops all recording."""

    def evaluate(self, evaluating: bool) -> None:
        self.evaluating, self.frozen = evaluating, evaluating and dialect.current().name == "1.8"

    @property
    def training(self) -> bool:
        """What `layers.dropout` follows. In 1.8, `no_grad` turns it off too."""
        return not self.evaluating and (torch.is_grad_enabled() or dialect.current().name != "1.8")


state = State()
