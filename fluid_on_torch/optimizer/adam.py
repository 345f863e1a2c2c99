"""Adam and its relatives. The formulas are with their ops, in `ops/updates`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.framework.ir.labels import name_scope
from fluid_on_torch.optimizer.base import Accumulator, Optimizer, Pairs, require


class AdamOptimizer(Optimizer):
    """Steps by the moving mean of the gradient over its moving root mean square.

    The betas and epsilon may be tensors. `lazy_mode` updates only the rows that a sparse gradient has.
    `use_global_beta_pow` keeps one pair of beta powers for all parameters. The last two arguments are speed hints.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.

    Example:
        >>> loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 4]), 1))
        >>> _, gradients = fluid.optimizer.Adam(0.001).minimize(loss)
        >>> [gradient.name for _, gradient in gradients]
        ['fc_0.w_0@GRAD', 'fc_0.b_0@GRAD']
    """

    type = "adam"
    _moment1_acc_str = "moment1"
    _moment2_acc_str = "moment2"
    _beta1_pow_acc_str = "beta1_pow_acc"
    _beta2_pow_acc_str = "beta2_pow_acc"
    _flatten_param_grads = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        lazy_mode: bool = False,
        use_global_beta_pow: bool = False,
        flatten_param_grads: bool = False,
        align_size: int = -1,
    ) -> None:
        require(learning_rate=learning_rate, beta1=beta1, beta2=beta2, epsilon=epsilon)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon
        self._lazy_mode, self._use_global_beta_pow = lazy_mode, use_global_beta_pow

    def _state(self) -> dict[str, Accumulator]:
        # A beta that is a tensor has no value yet, so its power starts at the default.
        first, second = self._beta1, self._beta2
        return {
            "Moment1": Accumulator(self._moment1_acc_str),
            "Moment2": Accumulator(self._moment2_acc_str),
            "Beta1Pow": Accumulator(self._beta1_pow_acc_str, 0.9 if isinstance(first, Value) else first, True),
            "Beta2Pow": Accumulator(self._beta2_pow_acc_str, 0.999 if isinstance(second, Value) else second, True),
        }

    def _coefficients(self) -> dict[str, Any]:
        return {
            "Beta1Tensor" if isinstance(self._beta1, Value) else "beta1": self._beta1,
            "Beta2Tensor" if isinstance(self._beta2, Value) else "beta2": self._beta2,
            "EpsilonTensor" if isinstance(self._epsilon, Value) else "epsilon": self._epsilon,
        }

    def _settings(self) -> dict[str, Any]:
        settings = self._coefficients()
        settings |= {"lazy_mode": self._lazy_mode, "use_global_beta_pow": self._use_global_beta_pow}
        if self.type == "adam":
            settings["epsilon_after_correction"] = dialect.current().adam_epsilon_after_correction
        return settings

    def _is_global(self, name: str) -> bool:
        return self._use_global_beta_pow and name in (self._beta1_pow_acc_str, self._beta2_pow_acc_str)

    def _add_accumulator(
        self, name: str, param: Any, dtype: Any = None, fill_value: float = 0.0, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._is_global(name):
            return super()._add_accumulator(name, param, dtype, fill_value, *args, **kwargs)
        table = self._accumulators[self._table_name(name)]
        return table[""] if table else self._add_global_accumulator(name, None, fill_value)

    def _add_global_accumulator(
        self, name: str, dtype: Any = None, fill_value: float = 0.0, shape: Any = None, **hints: Any
    ) -> Any:
        """An accumulator that belongs to no parameter."""
        table = self._accumulators[self._table_name(name)]
        if table:
            raise ValueError(f"the optimizer already has the accumulator {name}")
        if dtype is None:
            dtype = VarType.FP64 if self._dtype == VarType.FP64 else VarType.FP32
        table[""] = self._new_state(self._table_name(name), shape or [1], dtype, fill_value)
        return table[""]

    def _get_global_accumulator(self, name: str) -> Any:
        found = self._accumulators.get(self._table_name(name), {}).get("")
        if found is None:
            raise ValueError(f"the optimizer has no global accumulator {name}")
        return found

    def _get_accumulator(self, name: str, param: Any) -> Any:
        return self._get_global_accumulator(name) if self._is_global(name) else super()._get_accumulator(name, param)

    def _state_tensors(self, name: str, owners: list[Any]) -> list[torch.Tensor]:
        if self._is_global(name):
            return [self._get_global_accumulator(name)._data] * len(owners)
        return super()._state_tensors(name, owners)

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        if self._use_global_beta_pow and self._prepared:
            with block.program._optimized_guard([]):
                self._multiply_state(self._get_global_accumulator(self._beta1_pow_acc_str), self._beta1)
                self._multiply_state(self._get_global_accumulator(self._beta2_pow_acc_str), self._beta2)


class LambOptimizer(AdamOptimizer):
    """Adam's step plus weight decay, scaled for each parameter to its own norm.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        lamb_weight_decay: The share of the parameter that is added to Adam's step.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        exclude_from_weight_decay_fn: Gets a parameter, and says whether it gets no decay.
    """

    type = "lamb"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Any], bool] | None = None,
        name: str | None = None,
    ) -> None:
        require(lamb_weight_decay=lamb_weight_decay)
        super().__init__(learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip, name)
        self._weight_decay, self._exclude_from_weight_decay_fn = lamb_weight_decay, exclude_from_weight_decay_fn

    def _settings(self) -> dict[str, Any]:
        coefficients = {"beta1": self._beta1, "beta2": self._beta2, "epsilon": self._epsilon}
        return coefficients | {"correct_bias": dialect.current().lamb_corrects_bias}

    def _settings_for(self, param: Any) -> dict[str, Any]:
        excluded = self._exclude_from_weight_decay_fn is not None and self._exclude_from_weight_decay_fn(param)
        return {"weight_decay": 0.0 if excluded else self._weight_decay}

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        block.program._use_lamb = True


class AdamaxOptimizer(Optimizer):
    """Adam, with a decaying maximum of the gradient's size for its root mean square.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    type = "adamax"
    _moment_acc_str = "moment"
    _inf_norm_acc_str = "inf_norm"
    _beta1_pow_acc_str = "beta1_pow_acc"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        require(learning_rate=learning_rate, beta1=beta1, beta2=beta2, epsilon=epsilon)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _state(self) -> dict[str, Accumulator]:
        return {
            "Moment": Accumulator(self._moment_acc_str),
            "InfNorm": Accumulator(self._inf_norm_acc_str),
            "Beta1Pow": Accumulator(self._beta1_pow_acc_str, self._beta1, scalar=True),
        }

    def _settings(self) -> dict[str, Any]:
        return {"beta1": self._beta1, "beta2": self._beta2, "epsilon": self._epsilon}

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        for param, grad in parameters_and_grads:
            if grad is not None and param.trainable:
                with block.program._optimized_guard([] if mode.eager else [param, grad]), name_scope("adamx"):
                    self._multiply_state(self._get_accumulator(self._beta1_pow_acc_str, param), self._beta1)
