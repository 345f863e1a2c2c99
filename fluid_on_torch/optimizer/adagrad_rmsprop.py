"""Optimizers that scale each weight's step by the history of its gradients. The formulas are in `ops/updates`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.optimizer.base import Accumulator, Optimizer, require


class AdagradOptimizer(Optimizer):
    """Divides the step by the root of the sum of squared gradients.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        initial_accumulator_value: Where the sum of squared gradients starts.
    """

    type = "adagrad"
    _moment_acc_str = "moment"

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1.0e-6,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        require(learning_rate=learning_rate, epsilon=epsilon)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self.initial_accumulator_value = epsilon, initial_accumulator_value

    def _state(self) -> dict[str, Accumulator]:
        return {"Moment": Accumulator(self._moment_acc_str, self.initial_accumulator_value)}

    def _settings(self) -> dict[str, Any]:
        return {"epsilon": self._epsilon}


class DecayedAdagradOptimizer(Optimizer):
    """Divides the step by the root of a moving average of squared gradients.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        decay: The share of the old average that each step keeps.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    type = "decayed_adagrad"
    _moment_acc_str = "moment"

    def __init__(
        self,
        learning_rate: Any,
        decay: float = 0.95,
        epsilon: float = 1.0e-6,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        require(learning_rate=learning_rate, decay=decay, epsilon=epsilon)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._decay, self._epsilon = decay, epsilon

    def _state(self) -> dict[str, Accumulator]:
        return {"Moment": Accumulator(self._moment_acc_str)}

    def _settings(self) -> dict[str, Any]:
        return {"decay": self._decay, "epsilon": self._epsilon}


class AdadeltaOptimizer(Optimizer):
    """Scales the gradient by recent steps over recent gradients. Before 2.6, Paddle's takes no learning rate.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        epsilon: A small number that keeps a division or a logarithm finite.
        rho: The decay of the moving averages.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    type = "adadelta"
    _avg_squared_grad_acc_str = "_avg_squared_grad"
    _avg_squared_update_acc_str = "_avg_squared_update"

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1.0e-6,
        rho: float = 0.95,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        require(ValueError, learning_rate=learning_rate, epsilon=epsilon, rho=rho)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._epsilon, self._rho = epsilon, rho

    def _uses_learning_rate(self) -> bool:
        return dialect.current().adadelta_uses_learning_rate

    def _state(self) -> dict[str, Accumulator]:
        return {
            "AvgSquaredGrad": Accumulator(self._avg_squared_grad_acc_str),
            "AvgSquaredUpdate": Accumulator(self._avg_squared_update_acc_str),
        }

    def _settings(self) -> dict[str, Any]:
        return {
            "epsilon": self._epsilon,
            "rho": self._rho,
            "step_from_new_mean": dialect.current().adadelta_steps_from_new_mean,
        }


class RMSPropOptimizer(Optimizer):
    """Divides the step by the recent root mean square of the gradient, or by its deviation if `centered`.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        rho: The decay of the moving averages.
        epsilon: A small number that keeps a division or a logarithm finite.
        momentum: The share of the last step that the next one keeps.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    type = "rmsprop"
    _momentum_acc_str = "momentum"
    _mean_square_acc_str = "mean_square"
    _mean_grad_acc_str = "mean_grad"

    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1.0e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        require(ValueError, rho=rho, epsilon=epsilon, momentum=momentum)
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered

    def _state(self) -> dict[str, Accumulator]:
        return {
            "Moment": Accumulator(self._momentum_acc_str),
            "MeanSquare": Accumulator(self._mean_square_acc_str),
            "MeanGrad": Accumulator(self._mean_grad_acc_str),
        }

    def _settings(self) -> dict[str, Any]:
        return {"epsilon": self._epsilon, "decay": self._rho, "momentum": self._momentum, "centered": self._centered}


class FtrlOptimizer(Optimizer):
    """Follows the regularized leader, which drives small weights to exactly zero.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        l1: The strength of the L1 penalty.
        l2: The strength of the L2 penalty.
        lr_power: The power of the sum of squared gradients that scales the rate.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    type = "ftrl"
    _squared_acc_str = "squared"
    _linear_acc_str = "linear"

    def __init__(
        self,
        learning_rate: Any,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._l1, self._l2, self._lr_power = l1, l2, lr_power
        if dialect.current().ftrl_uses_l1_for_l2 and l1 != l2:
            departures.meet("ftrl_l2", f"l1={l1} is not l2={l2}")

    def _state(self) -> dict[str, Accumulator]:
        return {
            "SquaredAccumulator": Accumulator(self._squared_acc_str),
            "LinearAccumulator": Accumulator(self._linear_acc_str),
        }

    def _settings(self) -> dict[str, Any]:
        return {
            "l1": self._l1,
            "l2": self._l1 if dialect.current().ftrl_uses_l1_for_l2 and departures.follows("ftrl_l2") else self._l2,
            "lr_power": self._lr_power,
        }
