"""Adam and its relatives. They keep the powers of their betas as state, where torch counts steps."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private
from fluid_on_torch.ops.optim.multi_tensor import (
    MASTER,
    Gradients,
    Tensors,
    batches,
    blend_,
    blend_squares_,
    numbers,
    roots,
)
from fluid_on_torch.ops.schema import SparseRows, update_op

_MOMENTS = {"Param": "ParamOut", "Moment1": "Moment1Out", "Moment2": "Moment2Out"}
_ADAM = _MOMENTS | {"Beta1Pow": "Beta1PowOut", "Beta2Pow": "Beta2PowOut"} | MASTER
_THREADS = ("min_row_size_to_use_multithread",)


@functools.lru_cache(maxsize=64)
def _constant(value: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(value, dtype=dtype, device=device)


def _unbiased(rate: float, power: float) -> float:
    """rate / (1 - power), with a float's answer to a division by zero."""
    return rate / (1 - power) if power != 1 else math.inf * rate


def _advance(powers: Tensors, positions: Sequence[int], beta: float) -> None:
    if len(positions) < len(powers):
        powers = [powers[position] for position in positions]
    # A Python number would be wrapped again for every tensor, which takes three times as long.
    torch._foreach_mul_(powers, _constant(beta, powers[0].dtype, powers[0].device))


@update_op("adam", state=_ADAM, ignore=_THREADS)
def adam(
    Param: Tensors,
    Grad: Gradients,
    LearningRate: Tensors,
    Moment1: Tensors,
    Moment2: Tensors,
    Beta1Pow: Tensors,
    Beta2Pow: Tensors,
    Beta1Tensor: Tensors | None = None,
    Beta2Tensor: Tensors | None = None,
    EpsilonTensor: Tensors | None = None,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    lazy_mode: bool = False,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    epsilon_after_correction: bool = False,
    coeff: float = 0.0,
    lr_ratio: float = 1.0,
) -> None:
    """param -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon).

    From 2.x on epsilon is added after the bias correction, as in torch. `lazy_mode` leaves alone the rows that a
    sparse gradient lacks. `coeff` and `lr_ratio` are adamw's.
    """
    count, masters = len(Param), MasterParam if multi_precision else None
    scalars = [numbers(tensors, count) for tensors in (LearningRate, Beta1Pow, Beta2Pow)]
    scalars += [numbers(Beta1Tensor, count, beta1), numbers(Beta2Tensor, count, beta2)]
    scalars += [numbers(EpsilonTensor, count, epsilon)]
    for batch in batches(Param, Grad, [Moment1, Moment2], scalars, masters, SkipUpdate, lazy_mode):
        params, grads, (means, variances), (rate, power1, power2, decay1, decay2, floor), positions = batch
        if isinstance(Grad[positions[0]], SparseRows) and not use_global_beta_pow:
            power1, power2 = power1 * decay1, power2 * decay2  # Paddle's CPU kernel advances them first for these.
        rate, correction = rate * lr_ratio, math.sqrt(1 - power2)
        if coeff:
            torch._foreach_mul_(params, 1 - rate * coeff)
        # At so late a step torch's own bias correction is 1, so the rate can carry Paddle's.
        steps = [_constant(1e30, torch.float32, params[0].device)] * len(params)
        torch_private.fused_adam_(
            params,
            grads,
            means,
            variances,
            [],
            steps,
            lr=_unbiased(rate * correction, power1),
            beta1=decay1,
            beta2=decay2,
            weight_decay=0.0,
            eps=floor * correction if epsilon_after_correction else floor,
            amsgrad=False,
            maximize=False,
        )
        if not use_global_beta_pow:
            _advance(Beta1Pow, positions, decay1)
            _advance(Beta2Pow, positions, decay2)


@update_op("adamw", state=_ADAM, ignore=_THREADS)
def adamw(
    Param: Tensors,
    Grad: Gradients,
    LearningRate: Tensors,
    Moment1: Tensors,
    Moment2: Tensors,
    Beta1Pow: Tensors,
    Beta2Pow: Tensors,
    Beta1Tensor: Tensors | None = None,
    Beta2Tensor: Tensors | None = None,
    EpsilonTensor: Tensors | None = None,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    lazy_mode: bool = False,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    coeff: float = 0.01,
    lr_ratio: float = 1.0,
    with_decay: bool = False,
) -> None:
    """2.x's Adam at rate * lr_ratio, after param *= 1 - that rate * coeff if `with_decay`."""
    tensors: list[Any] = [Param, Grad, LearningRate, Moment1, Moment2, Beta1Pow, Beta2Pow]
    tensors += [Beta1Tensor, Beta2Tensor, EpsilonTensor, MasterParam, SkipUpdate]
    adam(
        *tensors,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        lazy_mode=lazy_mode,
        multi_precision=multi_precision,
        use_global_beta_pow=use_global_beta_pow,
        epsilon_after_correction=True,
        coeff=coeff if with_decay else 0.0,
        lr_ratio=lr_ratio,
    )


@update_op("adamax", state={"Param": "ParamOut", "Moment": "MomentOut", "InfNorm": "InfNormOut", **MASTER})
def adamax(
    Param: Tensors,
    Grad: Gradients,
    LearningRate: Tensors,
    Moment: Tensors,
    InfNorm: Tensors,
    Beta1Pow: Tensors,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    multi_precision: bool = False,
) -> None:
    """norm = max(|grad|, beta2 * norm + epsilon); param -= rate / (1 - beta1^t) * m / norm. Beta1Pow is only read."""
    scalars = [numbers(tensors, len(Param)) for tensors in (LearningRate, Beta1Pow)]
    for batch in batches(Param, Grad, [Moment, InfNorm], scalars, MasterParam if multi_precision else None, SkipUpdate):
        params, grads, (means, norms), (rate, power), _ = batch
        blend_(means, grads, beta1)
        torch._foreach_mul_(norms, beta2)
        torch._foreach_add_(norms, epsilon)
        torch._foreach_maximum_(norms, torch._foreach_abs(grads))
        torch._foreach_addcdiv_(params, means, norms, value=-_unbiased(rate, power))


@update_op("lamb", state=_MOMENTS | {"Beta1Pow": "Beta1PowOut?", "Beta2Pow": "Beta2PowOut?"} | MASTER)
def lamb(
    Param: Tensors,
    Grad: Gradients,
    LearningRate: Tensors,
    Moment1: Tensors,
    Moment2: Tensors,
    Beta1Pow: Tensors,
    Beta2Pow: Tensors,
    MasterParam: Tensors | None = None,
    SkipUpdate: Tensors | None = None,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-06,
    multi_precision: bool = False,
    always_adapt: bool = True,
    correct_bias: bool = False,
) -> None:
    """step = m / (sqrt(v) + epsilon) + weight_decay * param; param -= rate * |param| / |step| * step.

    1.8 neither corrects the bias of m and v nor advances the powers. 2.6 drops the ratio where there is no decay,
    unless `always_adapt`.
    """
    scalars = [numbers(tensors, len(Param)) for tensors in (LearningRate, Beta1Pow, Beta2Pow)]
    masters = MasterParam if multi_precision else None
    for batch in batches(Param, Grad, [Moment1, Moment2], scalars, masters, SkipUpdate):
        params, grads, (means, variances), (rate, power1, power2), positions = batch
        blend_(means, grads, beta1)
        blend_squares_(variances, grads, beta2)
        if correct_bias:
            means = list(torch._foreach_div(means, 1 - power1))
            variances = list(torch._foreach_div(variances, 1 - power2))
            _advance(Beta1Pow, positions, beta1)
            _advance(Beta2Pow, positions, beta2)
        steps = list(torch._foreach_div(means, roots(variances, epsilon)))
        torch._foreach_add_(steps, params, alpha=weight_decay)
        if always_adapt or weight_decay > 0:
            norms = [numbers(list(torch._foreach_norm(tensors)), len(params)) for tensors in (params, steps)]
            torch._foreach_mul_(steps, [size / step if size > 0 and step > 0 else 1.0 for size, step in zip(*norms)])
        torch._foreach_add_(params, steps, alpha=-rate)
