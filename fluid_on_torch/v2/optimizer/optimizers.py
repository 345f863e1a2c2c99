"""The optimizers. Each takes its formula from fluid's class of the same name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fluid_on_torch import optimizer as fluid
from fluid_on_torch.core import departures, dialect
from fluid_on_torch.framework import Value
from fluid_on_torch.layers.regularizers import L2Decay
from fluid_on_torch.optimizer.base import Pairs
from fluid_on_torch.v2.optimizer.base import Optimizer, _regularizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "Momentum", "Optimizer", "RMSProp"]

Parameters = Iterable[Any] | None


def _check_ranges(owner: object, **values: Any) -> None:
    for name, value in values.items():
        limit = 1 if name.startswith("beta") else float("inf")
        if value is not None and not isinstance(value, Value) and not 0 <= value < limit:
            raise ValueError(f"{type(owner).__name__}: {name} must lie in [0, {limit}), got {value}")


class SGD(fluid.SGDOptimizer, Optimizer):
    """param -= rate * grad.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, multi_precision)


class Momentum(fluid.MomentumOptimizer, Optimizer):
    """Momentum on grad * rescale_grad. L2 decay is part of the op, so it is not rescaled.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        momentum: The share of the last step that the next one keeps.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        use_nesterov: Steps along grad + momentum · velocity.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
        rescale_grad: A factor for the gradient.
        use_multi_tensor: A speed hint, with no effect.
    """

    _group_settings = ("momentum", "use_nesterov", "rescale_grad")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Any = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, momentum, parameters, use_nesterov, weight_decay, grad_clip, name)
        self._multi_precision, self._rescale_grad = multi_precision, rescale_grad

    def _built_in_decay(self, param: Any) -> float | None:
        regularizer = getattr(param, "regularizer", None) or self.regularization
        return regularizer._regularization_coeff if isinstance(regularizer, L2Decay) else None

    def append_regularization_ops(self, parameters_and_grads: Pairs, regularization: Any = None) -> Pairs:
        others = [pair for pair in parameters_and_grads if self._built_in_decay(pair[0]) is None]
        decayed = dict(super().append_regularization_ops(others, regularization))
        return [(param, decayed.get(param, grad)) for param, grad in parameters_and_grads]

    def _settings_for(self, param: Any) -> dict[str, Any]:
        decay = self._built_in_decay(param) or 0.0
        method = "l2_decay" if decay else ""
        return {"regularization_method": method, "regularization_coeff": decay, "rescale_grad": self._rescale_grad}


class Adam(fluid.AdamOptimizer, Optimizer):
    """Adam, with epsilon added after the bias correction in every dialect.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        lazy_mode: Updates only the rows that a sparse gradient has.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
        use_multi_tensor: A speed hint, with no effect.
    """

    _group_settings: tuple[str, ...] = ("beta1", "beta2", "epsilon", "lazy_mode")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        _check_ranges(self, beta1=beta1, beta2=beta2, epsilon=epsilon)
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, name, lazy_mode)
        self._multi_precision = multi_precision

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"epsilon_after_correction": True} if self.type == "adam" else {})


class AdamW(Adam):
    """Adam after param *= 1 - rate * weight_decay, for the parameters whose names `apply_decay_param_fun` accepts.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        lr_ratio: Gets a parameter, and gives the factor for its rate.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        lazy_mode: Updates only the rows that a sparse gradient has.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
    """

    type = "adamw"
    _group_settings = (*Adam._group_settings, "weight_decay", "coeff")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        lr_ratio: Callable[[Any], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(weight_decay, (int, float)):
            raise TypeError(f"AdamW: weight_decay must be a float, got {type(weight_decay).__name__}")
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, lazy_mode, name=name)
        self._weight_decay, self._lr_ratio, self._apply_decay_param_fun = weight_decay, lr_ratio, apply_decay_param_fun
        self._multi_precision = multi_precision

    _coeff = property(lambda self: self._weight_decay, lambda self, coeff: setattr(self, "_weight_decay", coeff))

    def _groups_keep_regularizers(self) -> bool:
        return not dialect.current().adamw_group_decay_is_l2

    def _attributes_for(self, group: dict[str, Any]) -> dict[str, Any]:
        own = super()._attributes_for(group)
        coeff = own.pop("_coeff", self._weight_decay)
        if not dialect.current().adamw_group_decay_is_l2:
            return own
        if own.keys() - {"_grad_clip"} and not departures.meet("adamw_group_settings"):
            return own
        kept = {"_grad_clip": own.get("_grad_clip", self._grad_clip), "_weight_decay": coeff}
        return kept | {"regularization": _regularizer(own.get("_weight_decay"))}

    def _settings_for(self, param: Any) -> dict[str, Any]:
        return {
            "coeff": float(self._weight_decay),
            "with_decay": self._apply_decay_param_fun is None or bool(self._apply_decay_param_fun(param.name)),
            "lr_ratio": 1.0 if self._lr_ratio is None else float(self._lr_ratio(param)),
        }


class Adamax(fluid.AdamaxOptimizer, Optimizer):
    """Adam, with a decaying maximum of the gradient's size for its root mean square.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    _group_settings = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        _check_ranges(self, beta1=beta1, beta2=beta2, epsilon=epsilon)
        beta1, beta2 = float(beta1), float(beta2)  # The op takes no tensors for them.
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, name)


class Lamb(fluid.LambOptimizer, Optimizer):
    """Adam's step plus weight decay, scaled for each parameter to its own norm.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        lamb_weight_decay: The share of the parameter that is added to Adam's step.
        beta1: The decay of the gradient's moving mean.
        beta2: The decay of the moving mean of its square.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        exclude_from_weight_decay_fn: Gets a parameter, and says whether it gets no decay.
        multi_precision: Keeps a float32 master copy of each 16-bit parameter.
        always_adapt: Scales the step to the parameter's norm even where there is no decay.
    """

    _group_settings = ("beta1", "beta2", "epsilon", "lamb_weight_decay", "exclude_from_weight_decay_fn")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Any], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        coefficients = (lamb_weight_decay, beta1, beta2, epsilon)
        super().__init__(learning_rate, *coefficients, parameters, None, grad_clip, exclude_from_weight_decay_fn, name)
        self._lamb_weight_decay, self._multi_precision = lamb_weight_decay, multi_precision
        self._always_adapt = always_adapt or dialect.current().lamb_always_adapts  # The choice came later.

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"correct_bias": True, "always_adapt": self._always_adapt}

    def _settings_for(self, param: Any) -> dict[str, Any]:
        self._weight_decay = self._lamb_weight_decay
        return super()._settings_for(param)


class Adagrad(fluid.AdagradOptimizer, Optimizer):
    """Divides the step by the root of the sum of squared gradients.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        epsilon: A small number that keeps a division or a logarithm finite.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
        initial_accumulator_value: Where the sum of squared gradients starts.
    """

    _group_settings = ("epsilon",)

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, epsilon, parameters, weight_decay, grad_clip, name, initial_accumulator_value)


class Adadelta(fluid.AdadeltaOptimizer, Optimizer):
    """Scales the gradient by recent steps over recent gradients.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        epsilon: A small number that keeps a division or a logarithm finite.
        rho: The decay of the moving averages.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    _group_settings = ("epsilon", "rho")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, epsilon, rho, parameters, weight_decay, grad_clip, name)


class RMSProp(fluid.RMSPropOptimizer, Optimizer):
    """Divides the step by the recent root mean square of the gradient, or by its deviation if `centered`.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        rho: The decay of the moving averages.
        epsilon: A small number that keeps a division or a logarithm finite.
        momentum: The share of the last step that the next one keeps.
        parameters: The parameters to update, or dicts of groups with settings of their own. Dygraph mode needs it.
        weight_decay: An L2 coefficient or a regularizer, for the parameters that have none of their own.
        grad_clip: Clips the gradients before the decay is added, as GradientClipByGlobalNorm does.
    """

    _group_settings = ("rho", "epsilon", "momentum", "centered")

    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        _check_ranges(self, rho=rho, epsilon=epsilon, momentum=momentum)
        super().__init__(learning_rate, rho, epsilon, momentum, centered, parameters, weight_decay, grad_clip, name)
