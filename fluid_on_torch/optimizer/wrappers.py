"""Optimizers that are built around another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core import dialect
from fluid_on_torch.framework import default_startup_program, emit, program_guard
from fluid_on_torch.framework.backward.append import append_backward
from fluid_on_torch.optimizer.base import Optimizer, Pairs, require, static_only
from fluid_on_torch.optimizer.clip import error_clip_callback
from fluid_on_torch.optimizer.pipeline import PipelineOptimizer as PipelineOptimizer  # Its path in 0.1.0.


class RecomputeOptimizer(Optimizer):
    """Keeps only the checkpoints from the forward pass, and computes what lies between them again when it is needed."""

    def __init__(self, optimizer: Any) -> None:
        static_only(self)
        self._optimizer = optimizer
        self._checkpoints: Sequence[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_optimizer":
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def _set_checkpoints(self, checkpoints: Sequence[Any]) -> None:
        """The variables to keep, or their names."""
        self._checkpoints = checkpoints

    def load(self, stat_dict: Any) -> None:
        """Not implemented, as in Paddle."""
        raise NotImplementedError(
            "RecomputeOptimizer.load is not implemented: load the Program's state with fluid.load"
        )

    def backward(
        self,
        loss: Any,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: list[Any] | None = None,
    ) -> Pairs:
        """Append the backward pass, with the ops that recompute."""
        static_only(self)
        if self._checkpoints is None:
            raise AssertionError("RecomputeOptimizer has no checkpoints: call _set_checkpoints first")
        self._optimizer._dtype = loss.dtype
        params = parameter_list or getattr(self._optimizer, "_parameter_list", None)
        with program_guard(loss.block.program, startup_program):
            return append_backward(loss, params, no_grad_set, callbacks or [error_clip_callback], self._checkpoints)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """As the inner optimizer does."""
        return self._optimizer.apply_gradients(params_grads=params_grads)

    def apply_optimize(self, loss: Any, startup_program: Any, params_grads: Pairs) -> list[Any]:
        """As the inner optimizer does."""
        return self._optimizer.apply_optimize(loss, startup_program=startup_program, params_grads=params_grads)


class LookaheadOptimizer:
    """Every `k` steps, slow += alpha * (param - slow), and the parameter goes on from there."""

    type = "lookahead"

    def __init__(self, inner_optimizer: Any, alpha: float = 0.5, k: int = 5) -> None:
        static_only(self)
        require(inner_optimizer=inner_optimizer)
        if not 0 <= alpha <= 1:
            raise AssertionError(f"LookaheadOptimizer: alpha must lie in [0, 1], got {alpha}")
        if not isinstance(k, int) or k < 1:
            raise AssertionError(f"LookaheadOptimizer: k must be a positive integer, got {k!r}")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    def minimize(self, loss: Any, startup_program: Any = None) -> Any:
        """The inner optimizer's `minimize`, followed by the slow step."""
        result = self.inner_optimizer.minimize(loss, startup_program=startup_program)
        program = loss.block.program
        with program_guard(program, startup_program), program._optimized_guard([]):
            pairs = [(param, _slow_copy(param)) for param in program.global_block().all_parameters()]
            period = layers.create_global_var([1], self.k, "int32", True, name="lookahead_k")
            alpha = layers.create_global_var([1], self.alpha, "float32", True, name="lookahead_alpha")
            step = layers.increment(layers.create_global_var([1], 0, "int32", True, name="lookahead_step"))
            is_first, is_due = step == 1, emit("elementwise_mod", X=step, Y=period) == 0
            with layers.Switch() as switch:
                if dialect.current().lookahead_copies_at_first_step:
                    with switch.case(is_first):
                        for fast, slow in pairs:
                            layers.assign(fast, slow)
                with switch.case(is_due):
                    for fast, slow in pairs:
                        share = layers.cast(alpha, fast.dtype)
                        layers.assign(layers.assign(fast * share + slow * (1 - share), slow), fast)
        return result


def _slow_copy(param: Any) -> Any:
    declared = {"name": f"{param.name}@SLOW", "shape": param.shape, "dtype": param.dtype, "persistable": True}
    startup = default_startup_program().global_block()
    startup.append_op(type="assign", inputs={"X": param.name}, outputs={"Out": startup.create_var(**declared)})
    return param.block.create_var(**declared)
