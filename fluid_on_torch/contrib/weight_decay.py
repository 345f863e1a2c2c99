"""Weight decay that shrinks the parameters directly, and momentum with its decay built in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from fluid_on_torch.framework import Value, emit, program_guard
from fluid_on_torch.framework.ir.labels import name_scope
from fluid_on_torch.layers.regularizers import L2Decay
from fluid_on_torch.optimizer import MomentumOptimizer, Optimizer

__all__ = ["extend_with_decoupled_weight_decay"]


class DecoupledWeightDecay(Optimizer):
    """Before each update, param -= coeff * param. The learning rate plays no part in that."""

    def __init__(
        self, coeff: Any = 0.0, apply_decay_param_fun: Callable[[str], bool] | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(coeff, (float, Value)):
            raise TypeError(f"the weight decay must be a float or a Variable, got {type(coeff).__name__}")
        self._coeff, self._apply_decay_param_fun = coeff, apply_decay_param_fun
        super().__init__(**kwargs)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> tuple[list[Any], list[Any]]:
        """The backward pass, the decay, and then the update."""
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        program, applies = loss.block.program, self._apply_decay_param_fun
        with program_guard(program, startup_program), torch.no_grad():
            for param, grad in pairs:
                if grad is not None and (applies is None or applies(param.name)):
                    with program._optimized_guard([param, grad]), name_scope("weight decay"):
                        emit("elementwise_sub", X=param, Y=param * self._coeff, into={"Out": param})
        return self.apply_optimize(loss, startup_program, pairs), pairs


def extend_with_decoupled_weight_decay(base_optimizer: Any) -> Any:
    """A subclass of an optimizer class that takes `weight_decay` first, and the base's arguments by keyword.

    Its `apply_decay_param_fun(name)` can exempt parameters.
    """
    if not (isinstance(base_optimizer, type) and issubclass(base_optimizer, Optimizer)):
        raise TypeError(f"base_optimizer must be a subclass of Optimizer, got {base_optimizer!r}")

    class OptimizerWithDecoupledWeightDecay(DecoupledWeightDecay, base_optimizer):  # type: ignore[misc,valid-type]
        def __init__(self, weight_decay: Any, apply_decay_param_fun: Any = None, **kwargs: Any) -> None:
            super().__init__(weight_decay, apply_decay_param_fun, **kwargs)

    return OptimizerWithDecoupledWeightDecay


class Momentum(MomentumOptimizer):
    """Momentum on grad * rescale_grad. An L2Decay is part of the op, and adds to a parameter's own regularizer."""

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        parameter_list: Iterable[Any] | None = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        name: str | None = None,
    ) -> None:
        built_in = isinstance(regularization, L2Decay)
        self._regularization_coeff = regularization._regularization_coeff if built_in else 0.0
        regularization = None if built_in else regularization
        super().__init__(learning_rate, momentum, parameter_list, use_nesterov, regularization, grad_clip, name)
        self._multi_precision, self._rescale_grad = multi_precision, rescale_grad

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "regularization_method": "l2_decay" if self._regularization_coeff else "",
            "regularization_coeff": self._regularization_coeff,
            "rescale_grad": self._rescale_grad,
        }
