"""Deep gradient compression: each rank sends only the largest entries of its accumulated gradient."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.schema import op


@op(
    "dgc",
    outputs=("U_out", "V_out", "Grad_out"),
    shape=lambda U, V, Grad: {"U_out": U, "V_out": V, "Grad_out": Grad},
    lod=None,
    grad=False,
)
def dgc(
    U: Tensor,
    V: Tensor,
    Grad: Tensor,
    Param: Tensor,
    current_step: Tensor,
    *,
    m: float = 0.9,
    use_nesterov: bool = True,
    sparsity: Sequence[float] = (),
    rampup_begin_step: float = 0.0,
    rampup_step: float = 0.0,
    regular_coeff: float = 0.0,
    regular_type: int = 0,
    max_norm: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The velocity U, the unsent sum V, and what this rank sends, as a dense tensor.

    Before `rampup_begin_step` it sends the gradient, with L1 (`regular_type` 1) or L2 (2) decay. From then on the
    gradient is first cut to `max_norm`, if that is set; U = m * U + gradient and V += U; and the largest entries of V
    are sent, and cleared in both. The share that stays goes through `sparsity` in `rampup_step` steps.
    """
    step = int(current_step.item()) - int(rampup_begin_step)
    if step >= 0 and max_norm:
        Grad = Grad * (max_norm / Grad.norm().clamp(min=max_norm))
    if regular_type:
        Grad = Grad + regular_coeff * (Param.sign() if regular_type == 1 else Param)
    if step < 0:
        return U.clone(), V.clone(), Grad.clone()
    velocity = m * (U + Grad) if use_nesterov else m * U + Grad
    total = V + velocity + Grad if use_nesterov else V + velocity
    kept = sparsity[min(int(step * len(sparsity) / rampup_step), len(sparsity) - 1)]
    count = int(np.float32(total.numel()) * (np.float32(1) - np.float32(kept)))  # Paddle counts in 32 bits.
    is_sent = torch.zeros_like(total, dtype=torch.bool, memory_format=torch.contiguous_format)
    is_sent.view(-1)[total.abs().flatten().topk(count, sorted=False).indices] = True
    return velocity.masked_fill(is_sent, 0), total.masked_fill(is_sent, 0), total.masked_fill(~is_sent, 0)


@op(
    "dgc_momentum",
    outputs=("ParamOut", "VelocityOut", "Grad_out"),
    shape=lambda Param, Velocity, Grad: {"ParamOut": Param, "VelocityOut": Velocity, "Grad_out": Grad},
    lod=None,
    grad=False,
)
def dgc_momentum(
    Param: Tensor,
    Grad: Tensor,
    Velocity: Tensor,
    LearningRate: Tensor,
    current_step: Tensor,
    nranks: Tensor | None = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    rampup_begin_step: float = -1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """A step of momentum before `rampup_begin_step`. From then on a plain one, since `dgc` has added the momentum.

    `nranks` divides a gradient that is the ranks' sum.
    """
    Grad = Grad / (1 if nranks is None else nranks)
    if int(current_step.item()) >= int(rampup_begin_step):
        return Param - LearningRate * Grad, Velocity.clone(), Grad
    velocity = mu * Velocity + Grad
    return Param - LearningRate * (Grad + mu * velocity if use_nesterov else velocity), velocity, Grad
