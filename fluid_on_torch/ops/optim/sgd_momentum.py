"""Steps along the gradient, with or without momentum."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private
from fluid_on_torch.ops.optim.multi_tensor import (
    MASTER,
    Gradients,
    Tensors,
    are_alike,
    batches,
    check_fit,
    note_unsorted_rows,
    numbers,
)
from fluid_on_torch.ops.schema import SparseRows, update_op

_PARAM = {"Param": "ParamOut"}
_VELOCITY = {"Param": "ParamOut", "Velocity": "VelocityOut", **MASTER}


def _descend_rows(param: Any, grad: SparseRows, rate: float) -> None:
    rows = grad.rows
    if isinstance(param, SparseRows):  # A table that holds only some of its rows.
        known, order = param.rows.sort()
        if not torch.isin(rows, known).all():
            raise ValueError(f"the table has no row {rows[~torch.isin(rows, known)][0].item()}")
        param, rows = param.value, order[torch.searchsorted(known, rows)]
    else:
        check_fit(param, grad)
    value, shape = grad.value, (*rows.shape, *param.shape[1:])
    if value.shape != shape or value.dtype is not param.dtype:
        value = value.to(param.dtype).reshape(shape)
    param.index_add_(0, rows, value, alpha=-rate)


@update_op("sgd", state=_PARAM | MASTER)
def sgd(
    Param: Tensors,
    LearningRate: Tensors,
    Grad: Gradients,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    multi_precision: bool = False,
) -> None:
    """param -= rate * grad."""
    rates, masters = numbers(LearningRate, len(Param)), MasterParam if multi_precision else None
    if not masters and not SkipUpdate and rates.count(rates[0]) == len(rates) and are_alike(Param, Grad):
        torch._foreach_add_(Param, Grad, alpha=-rates[0])  # It takes any strides.
        return
    if not masters and not SkipUpdate and SparseRows in map(type, Grad):
        # Repeated rows add up by themselves, so these need no merging.
        dense = [position for position, grad in enumerate(Grad) if not isinstance(grad, SparseRows)]
        for param, grad, rate in zip(Param, Grad, rates):
            if isinstance(grad, SparseRows):
                _descend_rows(param, grad, rate)
        Param, Grad, rates = ([column[position] for position in dense] for column in (Param, Grad, rates))
    for params, grads, _, (rate,), _ in batches(Param, Grad, (), [rates], masters, SkipUpdate, by_row=True):
        torch._foreach_add_(params, grads, alpha=-rate)


@update_op("momentum", state=_VELOCITY)
def momentum(
    Param: Tensors,
    Grad: Gradients,
    Velocity: Tensors,
    LearningRate: Tensors,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> None:
    """velocity = mu * velocity + grad; param -= rate * velocity, or rate * (grad + mu * velocity) for Nesterov."""
    if regularization_method not in ("", "l2_decay"):
        raise ValueError(f"regularization_method must be '' or 'l2_decay', got {regularization_method!r}")
    note_unsorted_rows(Grad)
    decay = regularization_coeff if regularization_method else 0.0
    rates, masters = numbers(LearningRate, len(Param)), MasterParam if multi_precision else None
    for params, grads, (velocities,), (rate,), _ in batches(Param, Grad, [Velocity], [rates], masters, SkipUpdate):
        if rescale_grad != 1:
            grads = list(torch._foreach_mul(grads, rescale_grad))
        if mu == 0:  # The fused kernel would leave the velocity alone.
            torch._foreach_copy_(velocities, torch._foreach_add(grads, params, alpha=decay) if decay else grads)
            torch._foreach_add_(params, velocities, alpha=-rate)
        else:
            torch_private.fused_sgd_(
                params,
                grads,
                velocities,
                weight_decay=decay,
                momentum=mu,
                lr=rate,
                dampening=0.0,
                nesterov=use_nesterov,
                maximize=False,
                is_first_step=False,
            )


@update_op("lars_momentum", state=_VELOCITY)
def lars_momentum(
    Param: Tensors,
    Grad: Gradients,
    Velocity: Tensors,
    LearningRate: Tensors,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: float = 0.0005,
    epsilon: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
    adapt_without_decay: bool = True,
) -> None:
    """Momentum on grad + decay * param, at rate * coeff * |param| / (|grad| + decay * |param| + epsilon).

    From 2.x on, a parameter with no decay takes the plain rate: that is `adapt_without_decay=False`.
    """
    rates, masters = numbers(LearningRate, len(Param)), MasterParam if multi_precision else None
    for params, grads, (velocities,), (rate,), _ in batches(Param, Grad, [Velocity], [rates], masters, SkipUpdate):
        if rescale_grad != 1:
            grads = list(torch._foreach_mul(grads, rescale_grad))
        norms = [numbers(list(torch._foreach_norm(tensors)), len(params)) for tensors in (params, grads)]
        adapts = adapt_without_decay or lars_weight_decay > 0
        local_rates = [
            rate * lars_coeff * size / (slope + lars_weight_decay * size + epsilon)
            if adapts and size > 0 and slope > 0
            else rate
            for size, slope in zip(*norms)
        ]
        steps = torch._foreach_add(grads, params, alpha=lars_weight_decay)
        torch._foreach_mul_(steps, local_rates)
        torch._foreach_mul_(velocities, mu)
        torch._foreach_add_(velocities, steps)
        torch._foreach_sub_(params, velocities)


def _seeded_normal(seed: int) -> float:
    """The first value of the polar method on `minstd_rand`."""
    state, modulus, radius, point = seed % (2**31 - 1) or 1, 2**31 - 1, 0.0, [0.0, 0.0]
    while not 0 < radius < 1:
        point = [2 * ((state := state * 48271 % modulus) - 1) / (modulus - 1) - 1 for _ in range(2)]
        radius = point[0] ** 2 + point[1] ** 2
    return point[0] * math.sqrt(-2 * math.log(radius) / radius)


@update_op("dpsgd", state=_PARAM)
def dpsgd(
    Param: Tensors,
    Grad: Gradients,
    LearningRate: Tensors,
    SkipUpdate: Tensors | None = None,
    *,
    clip: float = 10.0,
    batch_size: float = 16.0,
    sigma: float = 1.0,
    seed: int = 0,
) -> None:
    """param -= rate * (grad cut to the norm `clip` + noise / batch_size). As in Paddle, the noise is one number."""
    rates = numbers(LearningRate, len(Param))
    for params, grads, _, (rate,), _ in batches(Param, Grad, (), [rates], None, SkipUpdate):
        for param, grad in zip(params, grads):
            noise = sigma * (_seeded_normal(seed) if seed else torch.randn(()).item())
            param.sub_(grad / (grad.norm() / clip).clamp(min=1) + noise / batch_size, alpha=rate)


def shrink_(param: Tensor, rate: float, l1: float, l2: float) -> None:
    """The proximal step: param = sign(param) * max(|param| - rate * l1, 0) / (1 + rate * l2)."""
    if l1 > 0:
        param.sub_(param.clamp(-rate * l1, rate * l1))
    param.div_(1 + rate * l2)


@update_op("proximal_gd", state=_PARAM)
def proximal_gd(Param: Tensors, Grad: Gradients, LearningRate: Tensors, *, l1: float = 0.0, l2: float = 0.0) -> None:
    """SGD, then the proximal step of the two penalties."""
    for params, grads, _, (rate,), _ in batches(Param, Grad, (), [numbers(LearningRate, len(Param))]):
        for param, grad in zip(params, grads):
            shrink_(param.sub_(grad, alpha=rate), rate, l1, l2)
