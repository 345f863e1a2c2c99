"""Steps that are scaled by the history of squared gradients."""

from __future__ import annotations

import torch

from fluid_on_torch.core import torch_private
from fluid_on_torch.ops.optim.multi_tensor import (
    MASTER,
    Gradients,
    Tensors,
    batches,
    blend_,
    blend_squares_,
    note_unsorted_rows,
    numbers,
    roots,
)
from fluid_on_torch.ops.optim.sgd_momentum import shrink_
from fluid_on_torch.ops.schema import update_op

_MOMENT = {"Param": "ParamOut", "Moment": "MomentOut"}


@update_op("adagrad", state=_MOMENT | MASTER)
def adagrad(
    Param: Tensors,
    Grad: Gradients,
    Moment: Tensors,
    LearningRate: Tensors,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    epsilon: float = 1e-06,
    multi_precision: bool = False,
) -> None:
    """moment += grad ** 2; param -= rate * grad / (sqrt(moment) + epsilon)."""
    rates, masters = numbers(LearningRate, len(Param)), MasterParam if multi_precision else None
    for params, grads, (sums,), (rate,), _ in batches(Param, Grad, [Moment], [rates], masters, SkipUpdate, by_row=True):
        if params[0].is_cpu:
            steps = [torch.ones(())] * len(params)
            torch_private.fused_adagrad_(
                params, grads, sums, steps, lr=rate, lr_decay=0.0, weight_decay=0.0, eps=epsilon, maximize=False
            )
        else:  # Older releases of torch fuse this on the CPU only.
            torch._foreach_addcmul_(sums, grads, grads)
            torch._foreach_addcdiv_(params, grads, roots(sums, epsilon), value=-rate)


@update_op("decayed_adagrad", state=_MOMENT)
def decayed_adagrad(
    Param: Tensors,
    Grad: Gradients,
    Moment: Tensors,
    LearningRate: Tensors,
    SkipUpdate: Tensors | None = None,
    *,
    decay: float = 0.95,
    epsilon: float = 1e-06,
) -> None:
    """Adagrad, with a moving average of grad ** 2 for its sum."""
    rates = numbers(LearningRate, len(Param))
    for params, grads, (squares,), (rate,), _ in batches(Param, Grad, [Moment], [rates], None, SkipUpdate):
        blend_squares_(squares, grads, decay)
        torch._foreach_addcdiv_(params, grads, roots(squares, epsilon), value=-rate)


@update_op("proximal_adagrad", state=_MOMENT)
def proximal_adagrad(
    Param: Tensors, Moment: Tensors, Grad: Gradients, LearningRate: Tensors, *, l1: float = 0.0, l2: float = 0.0
) -> None:
    """Adagrad with no epsilon, then the proximal step of the two penalties."""
    for params, grads, (sums,), (rate,), _ in batches(Param, Grad, [Moment], [numbers(LearningRate, len(Param))]):
        for param, grad, total in zip(params, grads, sums):
            shrink_(param.addcdiv_(grad, total.addcmul_(grad, grad).sqrt(), value=-rate), rate, l1, l2)


def _adadelta_steps(grads: Tensors, grad_squares: Tensors, step_squares: Tensors, epsilon: float) -> Tensors:
    steps = list(torch._foreach_add(step_squares, epsilon))
    torch._foreach_div_(steps, torch._foreach_add(grad_squares, epsilon))
    torch._foreach_sqrt_(steps)
    torch._foreach_mul_(steps, grads)
    return steps


@update_op(
    "adadelta",
    state={"Param": "ParamOut", "AvgSquaredGrad": "AvgSquaredGradOut", "AvgSquaredUpdate": "AvgSquaredUpdateOut"}
    | MASTER,
)
def adadelta(
    Param: Tensors,
    Grad: Gradients,
    AvgSquaredGrad: Tensors,
    AvgSquaredUpdate: Tensors,
    LearningRate: Tensors | None = None,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-06,
    multi_precision: bool = False,
    step_from_new_mean: bool = False,
) -> None:
    """step = sqrt((mean step² + epsilon) / (mean grad² + epsilon)) * grad. Only 2.6 scales it by a learning rate.

    Earlier releases, when they update in place, work the step out again after they have moved its mean.
    """
    rates, masters = numbers(LearningRate, len(Param), 1.0), MasterParam if multi_precision else None
    for batch in batches(Param, Grad, [AvgSquaredGrad, AvgSquaredUpdate], [rates], masters, SkipUpdate):
        params, grads, (grad_squares, step_squares), (rate,), _ = batch
        blend_squares_(grad_squares, grads, rho)
        steps = _adadelta_steps(grads, grad_squares, step_squares, epsilon)
        blend_squares_(step_squares, steps, rho)
        if step_from_new_mean:
            steps = _adadelta_steps(grads, grad_squares, step_squares, epsilon)
        torch._foreach_add_(params, steps, alpha=-rate)


@update_op("rmsprop", state=_MOMENT | {"MeanSquare": "MeanSquareOut", "MeanGrad": "MeanGradOut"} | MASTER)
def rmsprop(
    Param: Tensors,
    MeanSquare: Tensors,
    LearningRate: Tensors,
    Grad: Gradients,
    Moment: Tensors,
    MeanGrad: Tensors | None = None,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
    multi_precision: bool = False,
) -> None:
    """moment = momentum * moment + rate * grad / sqrt(mean grad² - (mean grad)² if centered + epsilon).

    Then param -= moment. Unlike torch, epsilon is under the root and the rate is inside the moment.
    """
    if centered and MeanGrad is None:
        raise ValueError("centered=True needs the input MeanGrad")
    note_unsorted_rows(Grad)
    states = [Moment, MeanSquare, *([MeanGrad] if centered and MeanGrad else [])]
    rates, masters = numbers(LearningRate, len(Param)), MasterParam if multi_precision else None
    for batch in batches(Param, Grad, states, [rates], masters, SkipUpdate):
        params, grads, (moments, squares, *optional), (rate,), _ = batch
        blend_squares_(squares, grads, decay)
        if optional:
            (means,) = optional
            blend_(means, grads, decay)
            spreads = torch._foreach_addcmul(squares, means, means, value=-1)
            torch._foreach_add_(spreads, epsilon)
        else:
            spreads = torch._foreach_add(squares, epsilon)
        torch._foreach_sqrt_(spreads)
        torch._foreach_mul_(moments, momentum)
        torch._foreach_addcdiv_(moments, grads, spreads, value=rate)
        torch._foreach_sub_(params, moments)


@update_op(
    "ftrl", state={"Param": "ParamOut", "SquaredAccumulator": "SquaredAccumOut", "LinearAccumulator": "LinearAccumOut"}
)
def ftrl(
    Param: Tensors,
    SquaredAccumulator: Tensors,
    LinearAccumulator: Tensors,
    Grad: Gradients,
    LearningRate: Tensors,
    SkipUpdate: Tensors | None = None,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> None:
    """Follow the regularized leader. With s = (sum of grad²) ** -lr_power / rate:

    linear += grad - (change of s) * param; param = (l1 * sign(linear) - linear) / (s + 2 * l2), or 0 within l1.
    """
    rates = numbers(LearningRate, len(Param))
    for batch in batches(Param, Grad, [SquaredAccumulator, LinearAccumulator], [rates], None, SkipUpdate, by_row=True):
        (rate,) = batch.scalars
        for param, grad, squared, linear in zip(batch.params, batch.grads, *batch.states):
            before = squared.pow(-lr_power)
            after = squared.addcmul_(grad, grad).pow(-lr_power)
            linear.add_(grad).sub_((after - before) / rate * param)
            param.copy_(torch.where(linear.abs() > l1, (l1 * linear.sign() - linear) / (after / rate + 2 * l2), 0))
