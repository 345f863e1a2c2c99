"""Trading time for memory in dygraph mode: a part of the model runs again in the backward pass."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import checkpoint

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import mode
from fluid_on_torch.runtime.lowering.primitives import random_state, set_random_state


@contextlib.contextmanager
def _drawing_from(state: Any, device: torch.device) -> Iterator[None]:
    present = random_state(device=device)
    set_random_state(state, device)
    try:
        yield
    finally:
        set_random_state(present, device)


def recompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, keeping none of its activations: the backward pass calls it again for them.

    The second call has the first one's mixed precision and, unless `preserve_rng_state=False`, its random draws.
    `use_reentrant` is a hint.
    """
    kwargs.pop("use_reentrant", None)
    state = random_state(device=mode.device) if kwargs.pop("preserve_rng_state", True) else None
    if not (mode.eager and torch.is_grad_enabled()):
        return function(*args, **kwargs)
    settings = {name: getattr(mode, name) for name in ("eager", "training", "place", "device", "interceptors")}
    calls: list[None] = []
    context = contextvars.copy_context()  # Mixed precision keeps its policy in a context variable.

    def run() -> Any:
        if not calls:
            calls.append(None)
            return function(*args, **kwargs)
        draws = contextlib.nullcontext() if state is None else _drawing_from(state, settings["device"])
        with mode.own(**settings), draws:
            return context.copy().run(function, *args, **kwargs)

    with checkpoint.set_checkpoint_early_stop(False):  # As in Paddle, running statistics are updated twice.
        return checkpoint.checkpoint(run, use_reentrant=False, preserve_rng_state=False)


def _in_turn(functions: Sequence[Callable[..., Any]], *args: Any) -> Any:
    result = functions[0](*args)
    for function in functions[1:]:
        result = function(result)
    return result


def recompute_sequential(ctx: Mapping[str, Any], functions: Any, *args: Any, **kwargs: Any) -> Any:
    """Apply `functions` in turn, as `ctx["segments"]` runs of equal length. All but the last are recomputed."""
    steps = list(functions.children() if isinstance(functions, Layer) else functions)
    segments = ctx.get("segments", 1)
    length = len(steps) // segments
    for _ in range(segments - 1 if length else 0):
        run, steps = functools.partial(_in_turn, steps[:length]), steps[length:]
        args = (recompute(run, *args, preserve_rng_state=ctx.get("preserve_rng_state", True), **kwargs),)
    return _in_turn(steps, *args)


class Recomputed(Layer):
    """A Sequential whose first half is recomputed: what `DistributedStrategy.recompute` makes of a dygraph model."""

    def __init__(self, model: Layer) -> None:
        super().__init__()
        self._model = model

    def forward(self, input: Any) -> Any:
        return recompute_sequential({"segments": 2}, self._model, input)
