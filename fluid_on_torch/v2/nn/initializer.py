"""`paddle.nn.initializer`: fluid's initializers under 2.x's names and arguments, and two that fluid lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from fluid_on_torch.framework import Block, Value
from fluid_on_torch.layers.initializers import (
    Bilinear,
    Constant,
    ConstantInitializer,
    Initializer,
    MSRAInitializer,
    NormalInitializer,
    NumpyArrayInitializer,
    TruncatedNormalInitializer,
    UniformInitializer,
    XavierInitializer,
    calculate_gain,
    set_global_initializer,
)
from fluid_on_torch.ops.tensor.random import gaussian_random

__all__ = [
    "Assign", "Bilinear", "Constant", "ConstantInitializer", "Dirac", "Initializer", "KaimingNormal", "KaimingUniform",
    "MSRAInitializer", "Normal", "NormalInitializer", "NumpyArrayInitializer", "Orthogonal", "TruncatedNormal",
    "TruncatedNormalInitializer", "Uniform", "UniformInitializer", "XavierInitializer", "XavierNormal",
    "XavierUniform", "calculate_gain", "set_global_initializer",
]  # fmt: skip


class Assign(NumpyArrayInitializer):
    """The values of an array, a list or an eager tensor."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        super().__init__(np.asarray(value))


class Uniform(UniformInitializer):
    """Draws from [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        super().__init__(low, high)


class Normal(NormalInitializer):
    """Normal draws."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        super().__init__(mean, std)


class TruncatedNormal(TruncatedNormalInitializer):
    """Normal draws that stay within two deviations of the mean."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        super().__init__(mean, std)


class XavierNormal(XavierInitializer):
    """Normal draws with the variance 2 / (fan_in + fan_out)."""

    def __init__(self, fan_in: float | None = None, fan_out: float | None = None, name: str | None = None) -> None:
        super().__init__(False, fan_in, fan_out)


class XavierUniform(XavierInitializer):
    """Uniform draws with the variance 2 / (fan_in + fan_out)."""

    def __init__(self, fan_in: float | None = None, fan_out: float | None = None, name: str | None = None) -> None:
        super().__init__(True, fan_in, fan_out)


class KaimingNormal(MSRAInitializer):
    """Normal draws with the variance gain² / fan_in."""

    def __init__(self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu") -> None:
        super().__init__(False, fan_in, 0, negative_slope, nonlinearity)


class KaimingUniform(MSRAInitializer):
    """Uniform draws with the variance gain² / fan_in."""

    def __init__(self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu") -> None:
        super().__init__(True, fan_in, 0, negative_slope, nonlinearity)


class Orthogonal(Initializer):
    """`gain` times a random matrix [first axis, the rest] whose rows, or else columns, are orthonormal."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        if len(var.shape) < 2:
            raise ValueError(f"Orthogonal fills a variable of at least two axes, got the shape {list(var.shape)}")
        rows, columns = var.shape[0], math.prod(var.shape[1:])
        tall = [max(rows, columns), min(rows, columns)]
        q, r = torch.linalg.qr(gaussian_random(shape=tall, dtype=int(var.dtype), device=torch.device("cpu")).double())
        q = q * r.diagonal().sign() * self._gain
        return NumpyArrayInitializer((q.T if rows < columns else q).reshape(list(var.shape)).numpy())(var, block)


class Dirac(Initializer):
    """The filter that makes a convolution pass on as many channels of each group as it can."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = groups

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        return NumpyArrayInitializer(torch.nn.init.dirac_(torch.empty(list(var.shape)), self._groups).numpy())(
            var, block
        )
