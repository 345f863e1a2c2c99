"""Batch normalization that stays exact when the channels are adjacent in memory.

For that layout torch's CPU kernel adds each channel up in one float32, so its error grows with the batch: ten times
that of the other layout at 3,000 values a channel. Here it sums many short runs side by side, and they are pooled.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.torch_private import batch_norm_with_statistics

_LEAST_VALUES, _RUNS = 512, 32


class _Pooled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, runs: int) -> Any:
        side_by_side = x.permute(0, 2, 3, 1).reshape(-1, runs * x.shape[1])
        means, variances = torch.batch_norm_update_stats(side_by_side, None, None, 0.0)
        spread, mean = torch.var_mean(means.view(runs, -1), 0, correction=0)
        variance = spread.add_(variances.view(runs, -1).mean(0))
        y = torch.native_batch_norm(x, scale, bias, mean, variance, False, 0.0, epsilon)[0]
        inverse_deviation, ctx.epsilon = variance.add_(epsilon).rsqrt_(), epsilon
        ctx.save_for_backward(x, scale, mean, inverse_deviation)
        ctx.mark_non_differentiable(mean, inverse_deviation)
        ctx.set_materialize_grads(False)
        return y, mean, inverse_deviation

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> Any:
        if gradient is None:
            return (None,) * 5
        x, scale, mean, inverse_deviation = ctx.saved_tensors
        gradient, wanted = gradient.contiguous(memory_format=torch.channels_last), list(ctx.needs_input_grad[:3])
        statistics = (None, None, mean, inverse_deviation, True, ctx.epsilon)
        return *torch.ops.aten.native_batch_norm_backward.default(gradient, x, scale, *statistics, wanted), None, None


def normalize_batch(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Any:
    """x [N, C, ...] standardized by its own statistics, scaled and shifted; the mean; 1 / sqrt(variance + epsilon)."""
    eager = type(x) is Tensor and not torch.compiler.is_compiling()
    if eager and x.is_cpu and x.dtype is torch.float32 and x.dim() == 4 and not x.is_contiguous():
        values = x.numel() // x.shape[1]
        if values >= _LEAST_VALUES and x.is_contiguous(memory_format=torch.channels_last):
            return _Pooled.apply(x, scale, bias, epsilon, math.gcd(values, _RUNS))
    if eager and not (x.is_cpu or x.is_meta):
        return batch_norm_with_statistics(x, scale, bias, epsilon)
    return torch.native_batch_norm(x, scale, bias, None, None, True, 0.0, epsilon)
