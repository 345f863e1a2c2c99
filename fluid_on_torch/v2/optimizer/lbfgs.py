"""L-BFGS, through torch.optim's, whose arguments and steps Paddle's shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.eager import wrap
from fluid_on_torch.layers.utils import map_structure
from fluid_on_torch.v2.optimizer.base import Optimizer

__all__ = ["LBFGS"]

_LONGEST_SEARCH = 25


class LBFGS(Optimizer):
    """A quasi-Newton method for dygraph mode. Each `step` evaluates the loss several times.

    Args:
        max_iter: The most iterations in one step.
        max_eval: The most evaluations in one step, by default 1.25 · max_iter.
        tolerance_grad: A step ends once no gradient is larger.
        tolerance_change: A step ends once the loss or the parameters change by less.
        history_size: How many past updates make up the estimate of the curvature.
        line_search_fn: None, or "strong_wolfe".
    """

    def __init__(
        self,
        learning_rate: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Iterable[Any] | None = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        if weight_decay or grad_clip:
            raise NotImplementedError("LBFGS has no weight_decay and no grad_clip: add a penalty to the loss")
        super().__init__(float(learning_rate), parameters, name=name)
        self._twins = [parameter._value().data for parameter in self._parameter_list]
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_change, self.line_search_fn = tolerance_change, line_search_fn
        # torch would cut a line search short at `max_eval`, so then it runs one iteration at a time.
        counts: Any = (1, 1 + _LONGEST_SEARCH) if line_search_fn else (max_iter, max_eval)
        settings: Any = tolerance_grad, tolerance_change, history_size, line_search_fn
        self._solver = torch.optim.LBFGS(self._twins, learning_rate, *counts, *settings)

    def step(self, closure: Callable[[], Value]) -> Value:  # type: ignore[override]
        """Update the parameters, and return the first loss. `closure` clears, computes and differentiates it."""
        losses = []

        def evaluate() -> torch.Tensor:
            losses.append(closure())
            for parameter, twin in zip(self._parameter_list, self._twins):
                twin.grad = None if parameter.grad is None else parameter.grad._value().contiguous()
            return losses[-1]._value().detach()

        for parameter, twin in zip(self._parameter_list, self._twins):
            twin.data = parameter._value().data  # It may have moved since the last step.
        self._solver.param_groups[0]["lr"] = self.get_lr()
        for done in range(self.max_iter if self.line_search_fn else 1):
            before, state = len(losses), self._solver.state[self._twins[0]]
            self._solver.step(evaluate)
            state["func_evals"] -= bool(done)  # A later iteration begins by repeating the last evaluation.
            has_stalled = len(losses) == before + 1 or (state["d"] * state["t"]).abs().max() <= self.tolerance_change
            if has_stalled or len(losses) - done >= self.max_eval:
                break
        return losses[0]

    def minimize(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError("LBFGS has no minimize: call step(closure)")

    def state_dict(self) -> dict[str, Any]:
        """The counts and the history, under "state"."""
        return {"state": _converted(dict(self._solver.state[self._twins[0]]), torch.Tensor, lambda x: wrap(x.clone()))}

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        self._solver.state[self._twins[0]] = _converted(state_dict["state"], Value, lambda x: x._value().clone())


def _converted(nest: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    return map_structure(lambda item: convert(item) if isinstance(item, kind) else item, nest)
