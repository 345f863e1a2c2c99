"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, cast

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private
from fluid_on_torch.core.values import map_tensors, tensors_in
from fluid_on_torch.ops.schema import Meta, op


def _owner_of(gradient: Tensor) -> Tensor:
    owner = gradient.detach()
    owner.grad = gradient
    return owner


class ScaledStep:
    """One step's gradients, which torch.amp's scaler unscales and checks. To that scaler, this is the optimizer.

    `gradients` are unscaled copies of those given. The scaler is on the CPU, and serves gradients on any device: it
    inverts its scale in float64, which not every device has.
    """

    def __init__(self, gradients: list[Any], scale: float) -> None:
        # Torch refuses float16 gradients, and has no CUDA kernel for bfloat16 ones.
        wide = [
            x.detach().to(torch.promote_types(x.dtype, torch.float32), copy=True, memory_format=torch.contiguous_format)
            for x in tensors_in(gradients)
        ]
        checked = wide or [torch.zeros(1)]  # Nor does it take a step with nothing to check.
        self.param_groups = [{"params": list(map(_owner_of, checked))}]
        self._scaler: Any = torch.amp.GradScaler("cpu", init_scale=scale)
        self._scaler.scale(torch.ones(()))  # It makes its state at the first loss that it sees.
        self._scaler.unscale_(cast(torch.optim.Optimizer, self))
        self._overflowed: bool | None = None
        unscaled = iter(wide)
        self.gradients = map_tensors(lambda x: next(unscaled).to(x.dtype), gradients)
        self.param_groups = []

    @property
    def overflowed(self) -> bool:
        """Whether a gradient holds inf or nan. It waits for the device, unless `unless_overflowed` has."""
        if self._overflowed is None:
            self._overflowed = torch_private.found_overflow(self._scaler, self)
        return self._overflowed

    def unless_overflowed(self, update: Callable[[], Any]) -> Any:
        """What `update` returns, or None if the scaler skips it."""
        self._overflowed = True
        return self._scaler.step(self, update)

    def step(self, update: Callable[[], Any]) -> Any:
        """What torch's scaler calls when all the gradients are finite."""
        self._overflowed = False
        return update()


@op(
    "check_finite_and_unscale",
    view_of=("X",),
    host=("Scale",),
    outputs=("Out", "FoundInfinite"),
    shape=lambda X: {"Out": X, "FoundInfinite": Meta((1,), torch.bool)},
    lod=None,
    grad=False,
)
def check_finite_and_unscale(
    X: list[Any], Scale: Tensor, *, wanted: Collection[str] = ("FoundInfinite",)
) -> tuple[list[Any], Tensor | None]:
    """Each of X divided by Scale, and on the host whether any holds inf or nan."""
    step = ScaledStep(X, float(Scale))
    return step.gradients, torch.tensor([step.overflowed]) if "FoundInfinite" in wanted else None


def _scaling_shape(X: list[Meta], PrevLossScaling: Meta, InGoodSteps: Meta, InBadSteps: Meta) -> dict[str, Any]:
    return {"Out": X, "LossScaling": PrevLossScaling, "OutGoodSteps": InGoodSteps, "OutBadSteps": InBadSteps}


@op(
    "update_loss_scaling",
    view_of=("X", "PrevLossScaling", "InGoodSteps", "InBadSteps"),
    outputs=("Out", "LossScaling", "OutGoodSteps", "OutBadSteps"),
    host=("FoundInfinite", "PrevLossScaling", "InGoodSteps", "InBadSteps", "StopUpdate"),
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
