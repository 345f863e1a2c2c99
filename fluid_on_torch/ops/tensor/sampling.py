"""Ops that draw from the distributions that only Paddle 2 has. A seeded run replays its stream."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import departures, seeding
from fluid_on_torch.core.mt19937 import Stream
from fluid_on_torch.ops.schema import like, op
from fluid_on_torch.ops.tensor.random import _DRAW, _draws


@op("poisson", shape=like("X"), **_DRAW)
def poisson(X: Tensor) -> Tensor:
    """Counts with the means X."""
    if stream := seeding.stream(0, X.device):
        return X.new_tensor([stream.poisson(mean) for mean in X.flatten().tolist()]).reshape(X.shape)
    return torch.poisson(X)


def _gamma(stream: Stream, shape: float, precision: Any) -> float:
    """One draw, by the method of Marsaglia and Tsang (2000)."""
    boost = (1 - float(stream.uniform(1, precision)[0])) ** (1 / shape) if shape < 1 else 1.0
    offset = shape + (shape < 1) - 1 / 3
    while True:
        normal = float(stream.normal(1, precision)[0])
        if (cube := (1 + normal / math.sqrt(9 * offset)) ** 3) > 0:
            slack = math.log(1 - float(stream.uniform(1, precision)[0]))
            if slack < normal**2 / 2 + offset * (1 - cube + math.log(cube)):
                return boost * offset * cube


@op("dirichlet", shape=like("Alpha"), **_DRAW)
def dirichlet(Alpha: Tensor) -> Tensor:
    """Shares that add up to 1 along the last axis, with the concentrations Alpha."""
    if not (Alpha > 0).all():
        raise ValueError("the concentrations must be positive")
    if not (stream := seeding.stream(0, Alpha.device)):
        return torch.distributions.Dirichlet(Alpha).sample()
    precision = np.float64 if Alpha.dtype is torch.float64 else np.float32
    draws = Alpha.new_tensor([_gamma(stream, shape, precision) for shape in Alpha.flatten().tolist()])
    draws = draws.reshape(Alpha.shape).clamp(min=torch.finfo(Alpha.dtype).tiny)
    return draws / draws.sum(-1, keepdim=True)


class _SoftmaxGradient(torch.autograd.Function):
    """`out`, with the gradient that it would give `x` if it were softmax(x)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, out: Tensor, axis: int) -> Tensor:
        ctx.save_for_backward(out)
        ctx.axis = axis
        return out.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (out,) = ctx.saved_tensors
        return (gradient - (gradient * out).sum(ctx.axis, keepdim=True)) * out, None, None


@op("gumbel_softmax", shape=like("X"), random=True)
def gumbel_softmax(X: Tensor, *, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    """softmax((X + Gumbel noise) / temperature), or if `hard` the one-hot vector of its greatest element."""
    if temperature <= 0:
        raise ValueError(f"the temperature must be positive, got {temperature}")
    uniform = _draws("uniform", X.shape, 0, X.dtype, X.device) * (1 - 1e-5) + 1e-5
    soft = ((X - (-uniform.log()).log().to(X.dtype)) / temperature).softmax(axis)
    out = torch.zeros_like(soft).scatter(axis, soft.argmax(axis, keepdim=True), 1) if hard else soft.detach()
    if soft.requires_grad and (hard or temperature != 1) and departures.meet("gumbel_softmax_gradient"):
        return _SoftmaxGradient.apply(X, out, axis)
    return out + (soft - soft.detach())
