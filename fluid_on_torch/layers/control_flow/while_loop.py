"""Loops on a condition: `While` and `while_loop`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.layers import utils
from fluid_on_torch.layers.control_flow.sub_blocks import crossings, step_scopes, sub_block
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.creation import assign

__all__ = ["While", "while_loop"]


def _checked_condition(condition: Any, layer: str) -> Value:
    if (
        not isinstance(condition, Value)
        or getattr(condition, "_computed_dtype", condition.dtype) != VarType.BOOL
        or math.prod(condition.shape) != 1
    ):
        got = f"{condition.dtype.name} {list(condition.shape)}" if isinstance(condition, Value) else repr(condition)
        raise TypeError(f"{layer}: the condition must be a Variable that holds one bool, got {got}")
    return condition


class While:
    """Repeats the ops built under `with loop.block():` while `cond` holds. They must update `cond`.

    Args:
        is_test: A memory hint, with no effect.
    """

    def __init__(self, cond: Value, is_test: bool = False, name: str | None = None) -> None:
        self.helper = LayerHelper("while", name=name)
        self.cond_var, self.is_test = _checked_condition(cond, "While"), is_test

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        with sub_block("While") as body:
            yield
        (reads, writes), condition = crossings(body), self.cond_var.name
        self.helper.append_op(
            type="while",
            inputs={"X": [name for name in reads if name != condition], "Condition": condition},
            outputs={"Out": list(dict.fromkeys([*writes, condition])), "StepScopes": step_scopes()},
            attrs={"sub_block": body, "is_test": self.is_test},
        )


def _next_values(body: Callable[..., Any], current: Sequence[Any]) -> Sequence[Any]:
    following = body(*utils.copy_mutable_vars(current))
    following = following if isinstance(following, (list, tuple)) else [following]
    try:
        # In dygraph mode an array is a list, which may grow, so only the number of values is held.
        new, old = ([None] * len(values) if mode.eager else values for values in (following, current))
        utils.assert_same_structure(new, old, check_types=False)
    except ValueError as error:
        raise ValueError(f"while_loop: body must return what is nested as loop_vars is: {error}") from None
    return following


def while_loop(
    cond: Callable[..., Value],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)`. A static graph does so in place.

    Args:
        is_test: A memory hint, with no effect.
    """
    if not (callable(cond) and callable(body) and isinstance(loop_vars, (list, tuple))):
        raise TypeError("while_loop takes two functions, and the loop variables in a list or a tuple")
    if not loop_vars:
        raise ValueError("while_loop: loop_vars is empty")
    condition = _checked_condition(cond(*loop_vars), "while_loop")
    if mode.eager:
        while condition:
            loop_vars = _next_values(body, loop_vars)
            condition = cond(*loop_vars)
        return loop_vars
    with While(condition, is_test, name).block():
        following = _next_values(body, loop_vars)
        again, targets = cond(*following), utils.flatten(loop_vars)
        for position, new in enumerate(utils.flatten(following)):
            if any(
                new is earlier and earlier is not kept
                for earlier, kept in zip(targets[:position], utils.flatten(following))
            ):
                departures.meet("while_loop_order", new.name)
        # A result that is another loop variable is copied first, or swapping two would lose one.
        results = [
            assign(new) if new is not old and any(new is other for other in targets) else new
            for new, old in zip(utils.flatten(following), targets)
        ]
        for new, old in zip([*results, again], [*targets, condition]):
            if new is not old:
                assign(new, old)
    return loop_vars
