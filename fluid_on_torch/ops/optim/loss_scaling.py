"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.values import map_tensors, tensors_in
from fluid_on_torch.ops.schema import Meta, op


def unscale(gradients: list[Any], scale: Tensor) -> tuple[list[Any], Tensor]:
    """Copies of the gradients divided by `scale`, and whether any of them holds inf or nan, of shape [1]."""
    copies = map_tensors(lambda x: x.detach().clone(memory_format=torch.contiguous_format), gradients)
    tensors = tensors_in(copies)
    device = tensors[0].device if tensors else scale.device
    found, inverse = torch.zeros(1, device=device), scale.detach().double().reciprocal().to(device, torch.float32)
    for dtype in {tensor.dtype for tensor in tensors}:
        torch._amp_foreach_non_finite_check_and_unscale_([x for x in tensors if x.dtype == dtype], found, inverse)
    return copies, found > 0


@op(
    "check_finite_and_unscale",
    view_of=("X",),
    outputs=("Out", "FoundInfinite"),
    shape=lambda X: {"Out": X, "FoundInfinite": Meta((1,), torch.bool)},
    lod=None,
    grad=False,
)
def check_finite_and_unscale(X: list[Any], Scale: Tensor) -> tuple[list[Any], Tensor]:
    """Each of X divided by Scale, and whether any holds inf or nan."""
    return unscale(X, Scale)


def _scaling_shape(X: list[Meta], PrevLossScaling: Meta, InGoodSteps: Meta, InBadSteps: Meta) -> dict[str, Any]:
    return {"Out": X, "LossScaling": PrevLossScaling, "OutGoodSteps": InGoodSteps, "OutBadSteps": InBadSteps}


@op(
    "update_loss_scaling",
    view_of=("X", "PrevLossScaling", "InGoodSteps", "InBadSteps"),
    outputs=("Out", "LossScaling", "OutGoodSteps", "OutBadSteps"),
    shape=_scaling_shape,
    lod=None,
    grad=False,
)
def update_loss_scaling(
    X: list[Any],
    FoundInfinite: Tensor,
    PrevLossScaling: Tensor,
    InGoodSteps: Tensor,
    InBadSteps: Tensor,
    StopUpdate: Tensor | None = None,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool = False,
) -> tuple[list[Any], Tensor, Tensor, Tensor]:
    """Zero X after an overflow. A run of good steps raises the scale, and a run of bad ones lowers it, down to 1."""
    if not 0 < decr_ratio < 1 < incr_ratio:
        raise ValueError(f"decr_ratio must lie in (0, 1) and incr_ratio above 1, got {decr_ratio} and {incr_ratio}")
    overflowed, scale = bool(FoundInfinite), PrevLossScaling
    out = map_tensors(torch.zeros_like, X) if overflowed else X
    if stop_update if StopUpdate is None else bool(StopUpdate):
        return out, scale, InGoodSteps, InBadSteps
    good, bad = (0, int(InBadSteps) + 1) if overflowed else (int(InGoodSteps) + 1, 0)
    if overflowed and bad >= decr_every_n_nan_or_inf:
        scale, bad = (scale * decr_ratio).clamp(min=1), 0
    elif not overflowed and good >= incr_every_n_steps:
        scale, good = scale * incr_ratio if math.isfinite(scale * incr_ratio) else scale, 0
    return out, scale, torch.full_like(InGoodSteps, good), torch.full_like(InBadSteps, bad)
