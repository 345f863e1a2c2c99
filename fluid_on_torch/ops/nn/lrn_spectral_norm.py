"""Rescaling by stored or local statistics, and position encodings."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Meta, Ragged, like, op
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.segments import segments_of

_EMPTY_SLOT = 1e-7  # A slot whose first feature, its show count, is smaller than this did not occur.


@op("affine_channel", shape=like("X"), grad_reads=("X", "Scale"))
def affine_channel(X: Tensor, Scale: Tensor, Bias: Tensor, *, data_layout: str = "AnyLayout") -> Tensor:
    """X * Scale + Bias, with one of each per channel. As in Paddle, AnyLayout means that channels are last."""
    first = not conv_geometry.is_channels_last(data_layout) and data_layout.upper() != "ANYLAYOUT"
    channels = X.shape[1 if first else -1]
    if Scale.shape != (channels,) or Bias.shape != (channels,):
        raise ValueError(f"Scale and Bias must be [{channels}], got {list(Scale.shape)} and {list(Bias.shape)}")
    rank = X.ndim if first else 2
    return torch.addcmul(conv_geometry.per_channel(Bias, rank), X, conv_geometry.per_channel(Scale, rank))


@op(
    "lrn",
    outputs=("Out", "MidOut"),
    shape=like("X", "Out", "MidOut"),
    grad_reads=("X", "Out", "MidOut"),
    ignore=("is_test",),
)
def local_response_norm(
    X: Tensor, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "AnyLayout"
) -> tuple[Tensor, Tensor]:
    """X / MidOut^beta, for MidOut = k + alpha * the sum (torch takes the mean) of X² over n channels."""
    if n < 1 or n % 2 == 0:
        raise ValueError(f"n must be positive and odd, got {n}")
    x = conv_geometry.to_channels_first(X, data_format)
    sums = F.avg_pool2d(F.pad(x.square().flatten(2), (0, 0, n // 2, n // 2)), (n, 1), 1, divisor_override=1)
    divisor = conv_geometry.to_layout((k + alpha * sums).reshape(x.shape), data_format)
    return X * divisor.pow(-beta), divisor.detach()


class _DividedByNorm(torch.autograd.Function):
    """matrix / (uᵀ matrix v). Paddle's gradient is the derivative only where the output's gradient is uniform."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
        norm = u @ matrix @ v
        out = matrix / norm
        ctx.save_for_backward(u * out.sum(), v, norm)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        scaled_u, v, norm = ctx.saved_tensors
        return gradient * (1 - scaled_u.outer(v)) / norm, None, None


@op("spectral_norm", shape=like("Weight"), grad=("Weight",))
def spectral_norm(
    Weight: Tensor, U: Tensor, V: Tensor, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    """Weight over its largest singular value, as estimated by power iteration from U and V, which do not change."""
    if power_iters < 0:
        raise ValueError(f"power_iters can't be negative, got {power_iters}")
    moved = Weight.movedim(dim, 0)
    matrix, u, v = moved.flatten(1), U.flatten(), V.flatten()
    if matrix.shape != (len(u), len(v)):
        raise ValueError(f"U and V must have {list(matrix.shape)} elements, got {[len(u), len(v)]}")
    for _ in range(power_iters):
        v = u @ matrix.detach()
        v = v / (v.norm() + eps)
        u = matrix.detach() @ v
        u = u / (u.norm() + eps)
    return _DividedByNorm.apply(matrix, u, v).reshape(moved.shape).movedim(0, dim)


class _Summarized(torch.autograd.Function):
    """(x - means) * scales. The "gradients" of the three summaries are this batch's share of them."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, means: Tensor, scales: Tensor, present: Tensor | None, epsilon: float, *summaries: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, means, scales, present)
        ctx.epsilon = epsilon
        return (x - means) * scales

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, means, scales, present = ctx.saved_tensors
        weights = torch.ones_like(x) if present is None else present.to(x.dtype)
        count, total, squares = (part.sum(0) for part in (weights, x * weights, (x - means).square() * weights))
        divisor = 1 if present is None else count.clamp(min=1)
        shares = (count / divisor, total / divisor, squares / divisor + count * ctx.epsilon)
        return (gradient * scales, None, None, None, None, *shares)


def _data_norm_shape(X: Meta, BatchSize: Meta) -> dict[str, Meta]:
    return {"Y": X, "Means": BatchSize, "Scales": BatchSize}


@op(
    "data_norm",
    outputs=("Y", "Means", "Scales"),
    shape=_data_norm_shape,
    grad_reads=("X", "Means", "Scales", "scale_w", "bias"),
    ignore=("data_layout", "summary_decay_rate", "sync_stats"),  # Paddle's CPU kernels read none of them.
)
def data_norm(
    X: Tensor,
    BatchSize: Tensor,
    BatchSum: Tensor,
    BatchSquareSum: Tensor,
    scale_w: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-4,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """(X - BatchSum / BatchSize) * sqrt(BatchSize / BatchSquareSum), for X [N, C].

    With `slot_dim`, features come in slots of that width, and a slot that starts with zero gives zeros.
    """
    if X.ndim != 2 or X.shape[1] != BatchSize.numel():
        raise ValueError(f"the input must be [batch, {BatchSize.numel()}], got the shape {list(X.shape)}")
    means, scales = (BatchSum / BatchSize).detach(), (BatchSize / BatchSquareSum).detach().sqrt()
    present = None
    if slot_dim > 0:
        present = (X[:, ::slot_dim].abs() >= _EMPTY_SLOT).repeat_interleave(slot_dim, 1)[:, : X.shape[1]]
    y = _Summarized.apply(X, means, scales, present, epsilon, BatchSize, BatchSum, BatchSquareSum)
    if enable_scale_and_shift:
        if scale_w is None or bias is None:
            raise ValueError("enable_scale_and_shift needs the inputs scale_w and bias")
        y = y * scale_w + bias
    if present is not None:  # Without the scale and shift, Paddle passes gradients to absent slots too.
        y = y.where(present, 0 if enable_scale_and_shift else y - y.detach())
    return y, means, scales


@op("add_position_encoding", shape=like("X"), grad_reads=())
def add_position_encoding(X: Ragged, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """alpha * X + beta * [sines, cosines] of each step's position, for X [N, T, width] or sequences [rows, width]."""
    x, lod = X
    if (x.ndim, len(lod)) not in ((3, 0), (2, 1)) or x.shape[-1] % 2:
        raise ValueError(
            f"the input must be [batch, length, even width], or sequences of such rows, got {list(x.shape)}"
        )
    half, positions = x.shape[-1] // 2, torch.arange(x.shape[-2], device=x.device)
    if lod:
        positions = positions.new_tensor(segments_of(X, "X").host_positions)
    exponents = torch.linspace(0 if half > 1 else 1, 1, half, dtype=torch.float64, device=x.device)
    angles = positions[:, None] / 10000**exponents
    return torch.add(beta * torch.cat([angles.sin(), angles.cos()], 1).to(x.dtype), x, alpha=alpha)
