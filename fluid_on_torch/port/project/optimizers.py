"""The optimizers that `torch.optim` has with other arithmetic, or not at all. Projects get a copy of theirs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class Stepwise(torch.optim.Optimizer):
    """An optimizer that updates one parameter at a time. `STATE` names the tensors that it keeps for each."""

    STATE: tuple[str, ...] = ()

    def __init__(self, params: Any, **defaults: Any) -> None:
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for param in (param for param in group["params"] if param.grad is not None):
                state = self.state[param]
                state.update({name: torch.zeros_like(param) for name in self.STATE if name not in state})
                state["step"] = state.get("step", torch.tensor(0.0)) + 1
                self.update(param, param.grad, group, float(state["step"]), *(state[name] for name in self.STATE))
        return loss

    update: Any


class RMSProp(Stepwise):
    """Unlike torch's, it has epsilon under the root and the learning rate inside the momentum."""

    STATE = ("moment", "mean_square", "mean_grad")

    def update(
        self, param: Tensor, grad: Tensor, group: Any, step: float, moment: Tensor, square: Tensor, mean: Tensor
    ) -> None:
        square.lerp_(grad * grad, 1 - group["decay"])
        spread = square - mean.lerp_(grad, 1 - group["decay"]) ** 2 if group["centered"] else square
        param -= moment.mul_(group["momentum"]).add_(group["lr"] * grad / (spread + group["epsilon"]).sqrt())


class DecayedAdagrad(Stepwise):
    """Adagrad, with a moving average of the squared gradients."""

    STATE = ("moment",)

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, square: Tensor) -> None:
        param -= group["lr"] * grad / (square.lerp_(grad * grad, 1 - group["decay"]).sqrt() + group["epsilon"])


class Adadelta(Stepwise):
    """With `step_from_new_mean` it works the step out again after moving its mean, as Paddle does before 2.6."""

    STATE = ("avg_squared_grad", "avg_squared_update")

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, grads: Tensor, steps: Tensor) -> None:
        scaled = grad / (grads.lerp_(grad * grad, 1 - group["rho"]) + group["epsilon"]).sqrt()
        change = scaled * (steps + group["epsilon"]).sqrt()
        steps.lerp_(change * change, 1 - group["rho"])
        param -= group["lr"] * (scaled * (steps + group["epsilon"]).sqrt() if group["step_from_new_mean"] else change)


class Adamax(Stepwise):
    """Unlike torch's, it adds epsilon to the decayed norm and not to the gradient."""

    STATE = ("moment", "inf_norm")

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, mean: Tensor, norm: Tensor) -> None:
        norm.copy_(torch.maximum(grad.abs(), group["beta2"] * norm + group["epsilon"]))
        param -= group["lr"] / (1 - group["beta1"] ** step) * mean.lerp_(grad, 1 - group["beta1"]) / norm


class LazyAdam(Stepwise):
    """Adam that leaves alone, in the groups that are `lazy`, the rows whose gradient is zero."""

    STATE = ("moment1", "moment2")

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, mean: Tensor, square: Tensor) -> None:
        rows = grad.flatten(1).any(1) if group["lazy"] else slice(None)
        mean[rows] = mean[rows].lerp(grad[rows], 1 - group["beta1"])
        square[rows] = square[rows].lerp(grad[rows] ** 2, 1 - group["beta2"])
        correction = (1 - group["beta2"] ** step) ** 0.5
        floor = group["epsilon"] * (correction if group["epsilon_after_correction"] else 1)
        rate = group["lr"] * correction / (1 - group["beta1"] ** step)
        param[rows] -= rate * mean[rows] / (square[rows].sqrt() + floor)


class Lamb(Stepwise):
    """Adam's step and the decay, scaled to the size of each parameter."""

    STATE = ("moment1", "moment2")

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, mean: Tensor, square: Tensor) -> None:
        mean, square = mean.lerp_(grad, 1 - group["beta1"]), square.lerp_(grad * grad, 1 - group["beta2"])
        if group["correct_bias"]:
            mean, square = mean / (1 - group["beta1"] ** step), square / (1 - group["beta2"] ** step)
        change = mean / (square.sqrt() + group["epsilon"]) + group["weight_decay"] * param
        adapts = (group["always_adapt"] or group["weight_decay"] > 0) and param.norm() > 0 and change.norm() > 0
        param -= group["lr"] * (param.norm() / change.norm() if adapts else 1) * change


class LarsMomentum(Stepwise):
    """Momentum, at a rate that is scaled to the size of each parameter."""

    STATE = ("velocity",)

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, velocity: Tensor) -> None:
        rate, decay, grad = group["lr"], group["lars_weight_decay"], grad * group["rescale_grad"]
        if (group["adapt_without_decay"] or decay > 0) and param.norm() > 0 and grad.norm() > 0:
            rate *= group["lars_coeff"] * param.norm() / (grad.norm() + decay * param.norm() + group["epsilon"])
        param -= velocity.mul_(group["mu"]).add_(rate * (grad + decay * param))


class Ftrl(Stepwise):
    """Follow the regularized leader."""

    STATE = ("squared_accumulator", "linear_accumulator")

    def update(self, param: Tensor, grad: Tensor, group: Any, step: float, squares: Tensor, linear: Tensor) -> None:
        before = squares ** -group["lr_power"] / group["lr"]
        after = squares.addcmul_(grad, grad) ** -group["lr_power"] / group["lr"]
        linear += grad - (after - before) * param
        shrunk = (group["l1"] * linear.sign() - linear) / (after + 2 * group["l2"])
        param.copy_(torch.where(linear.abs() > group["l1"], shrunk, 0))
