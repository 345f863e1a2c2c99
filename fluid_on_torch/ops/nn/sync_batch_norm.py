"""Batch normalization over the batches of all ranks."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor

from fluid_on_torch.core.comm import process_group
from fluid_on_torch.ops.nn.norm import _AFFINE, _BATCH_NORM, _STATISTICS, batch_norm
from fluid_on_torch.ops.schema import op
from fluid_on_torch.ops.utils import conv_geometry


@op("sync_batch_norm", view_of=("Mean", "Variance"), grad_reads=(*_AFFINE, "SavedMean", "SavedVariance"), **_BATCH_NORM)
def sync_batch_norm(
    X: Tensor,
    Scale: Tensor | None,
    Bias: Tensor | None,
    Mean: Tensor,
    Variance: Tensor,
    MomentumTensor: Tensor | None = None,
    *,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    wanted: Collection[str] = _STATISTICS,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`batch_norm`, with the mean and the variance of the joint batch. The ranks' shares may differ in size."""
    frozen = use_global_stats or (is_test and not trainable_statistics)
    if frozen or process_group.current_job().size == 1:
        settings = {"momentum": momentum, "epsilon": epsilon, "data_layout": data_layout, "wanted": wanted}
        return batch_norm(X, Scale, Bias, Mean, Variance, MomentumTensor, use_global_stats=frozen, **settings)  # type: ignore[arg-type]
    x = conv_geometry.to_channels_first(X, data_layout).to(Mean.dtype)
    axes, channel = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    variance, mean = (part.double() for part in torch.var_mean(x, axes, correction=0))
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * (x.numel() // x.shape[1])
    count, total, squares = process_group.Summed.apply(moments, process_group.world())
    mean, variance = (total / count).to(x.dtype), (squares / count - (total / count).square()).to(x.dtype)
    inverse_deviation = (variance + epsilon).rsqrt()
    factor = inverse_deviation if Scale is None else inverse_deviation * Scale
    y = (x - mean.view(channel)) * factor.view(channel)
    y = conv_geometry.to_layout((y if Bias is None else y + Bias.view(channel)).to(X.dtype), data_layout)
    kept = mean.new_tensor(momentum) if MomentumTensor is None else MomentumTensor.to(mean.dtype)
    mean, variance = mean.detach(), variance.detach()
    return y, mean.lerp(Mean, kept), variance.lerp(Variance, kept), mean, inverse_deviation.detach()
