"""SGD and the optimizers with momentum. The formulas are with their ops, in `ops/updates`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.optimizer.base import Accumulator, Optimizer, require
from fluid_on_torch.optimizer.dgc import DGCMomentumOptimizer as DGCMomentumOptimizer  # Its path in 0.1.0.


class SGDOptimizer(Optimizer):
    """param -= rate * grad.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
    """

    type = "sgd"

    def __init__(
        self,
        learning_rate: Any,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        multi_precision: bool = False,
    ) -> None:
        require(learning_rate=learning_rate)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._multi_precision = multi_precision


class MomentumOptimizer(Optimizer):
    """velocity = momentum * velocity + grad; param -= rate * velocity.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        momentum: The share of the last step that the next one keeps.
        parameter_list: The parameters to update. Dygraph mode needs it.
        use_nesterov: Steps along grad + momentum · velocity.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.

    Example:
        >>> loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 4]), 1))
        >>> decay = fluid.regularizer.L2Decay(1e-4)
        >>> _ = fluid.optimizer.Momentum(0.1, 0.9, regularization=decay).minimize(loss)
    """

    type = "momentum"
    _velocity_acc_str = "velocity"

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        parameter_list: Iterable[Any] | None = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        require(learning_rate=learning_rate, momentum=momentum)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._use_nesterov = momentum, bool(use_nesterov)

    def _state(self) -> dict[str, Accumulator]:
        return {"Velocity": Accumulator(self._velocity_acc_str)}

    def _settings(self) -> dict[str, Any]:
        return {"mu": self._momentum, "use_nesterov": self._use_nesterov}


class LarsMomentumOptimizer(Optimizer):
    """Momentum at a rate that follows each parameter's norm over its gradient's.

    A parameter whose name contains one of `exclude_from_weight_decay` gets no decay.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        momentum: The share of the last step that the next one keeps.
        lars_coeff: The rate is scaled by lars_coeff · |param| / (|grad| + lars_weight_decay · |param|).
        parameter_list: The parameters to update. Dygraph mode needs it.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        epsilon: A small number that keeps a division or a logarithm finite.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
        rescale_grad: A factor for the gradient.
    """

    type = "lars_momentum"
    _velocity_acc_str = "velocity"

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        exclude_from_weight_decay: Sequence[str] | None = None,
        epsilon: float = 0,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
    ) -> None:
        require(learning_rate=learning_rate, momentum=momentum)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._lars_coeff, self._lars_weight_decay = momentum, lars_coeff, lars_weight_decay
        self._exclude_from_weight_decay = exclude_from_weight_decay or []
        self._epsilon, self._multi_precision, self._rescale_grad = epsilon, multi_precision, rescale_grad

    def _state(self) -> dict[str, Accumulator]:
        return {"Velocity": Accumulator(self._velocity_acc_str)}

    def _settings(self) -> dict[str, Any]:
        return {
            "mu": self._momentum,
            "lars_coeff": self._lars_coeff,
            "epsilon": self._epsilon,
            "rescale_grad": self._rescale_grad,
            "adapt_without_decay": dialect.current().lars_adapts_without_decay,
        }

    def _settings_for(self, param: Any) -> dict[str, Any]:
        excluded = any(part in param.name for part in self._exclude_from_weight_decay)
        return {"lars_weight_decay": 0.0 if excluded else self._lars_weight_decay}


class DpsgdOptimizer(Optimizer):
    """SGD on gradients that are cut to the norm `clip`, with Gaussian noise of `sigma / batch_size` added.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        parameter_list: The parameters to update. Dygraph mode needs it.
    """

    type = "dpsgd"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        clip: float = 0.9,
        batch_size: float = 0.999,
        sigma: float = 1e-8,
        parameter_list: Iterable[Any] | None = None,
    ) -> None:
        require(learning_rate=learning_rate, clip=clip, batch_size=batch_size, sigma=sigma)
        super().__init__(learning_rate, parameter_list)
        self._clip, self._batch_size, self._sigma = clip, batch_size, sigma
        self._seed: int | None = None

    def _settings(self) -> dict[str, Any]:
        return {"clip": self._clip, "batch_size": self._batch_size, "sigma": self._sigma, "seed": self._seed}
