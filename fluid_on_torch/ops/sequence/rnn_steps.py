"""What the hand-differentiated recurrences share: in-place activations, state buffers and the per-step product."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private
from fluid_on_torch.ops.utils import gemm
from fluid_on_torch.ops.utils.segments import TimeMajor

_aten = torch.ops.aten
_MINUS_ONE = torch.tensor(-1.0, device="cpu")
_SIGMOID_RANGE = (-40.0, 13.0)  # In Paddle's recurrences a gate never quite closes, nor loses all its gradient.
_LEAST_FOR_SIGMOID = 2048


class Activation(NamedTuple):
    """`of(x)` is the function, under autograd. `write(x, out)` computes it into `out`, which may be `x`.

    `slope(factor, y, out)` writes `factor` times its derivative at the point where its value is `y`.
    """

    of: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor]
    slope: Callable[[Tensor, Tensor, Tensor], Tensor]


def _write_tanh(x: Tensor, out: Tensor) -> Tensor:
    if gemm.use_onednn and x.numel() >= _LEAST_FOR_SIGMOID and x.dtype is torch.float32 and x.is_cpu:
        # 2·sigmoid(2x) - 1 is how Paddle computes it, and takes half the time of MKL's tanh on these processors.
        return torch.add(_MINUS_ONE, torch.add(x, x, out=out).sigmoid_(), alpha=2, out=out)
    return torch.tanh(x, out=out)


ACTIVATIONS = {
    "identity": Activation(lambda x: x, lambda x, out: out.copy_(x), lambda factor, y, out: out.copy_(factor)),
    "sigmoid": Activation(
        torch.sigmoid,
        lambda x, out: torch.clamp(x, *_SIGMOID_RANGE, out=out).sigmoid_(),
        lambda factor, y, out: _aten.sigmoid_backward.grad_input(factor, y, grad_input=out),
    ),
    "tanh": Activation(
        torch.tanh, _write_tanh, lambda factor, y, out: _aten.tanh_backward.grad_input(factor, y, grad_input=out)
    ),
    "relu": Activation(
        torch.relu,
        lambda x, out: torch.clamp_min(x, 0, out=out),
        lambda factor, y, out: _aten.threshold_backward.grad_input(factor, y, 0, grad_input=out),
    ),
}
"""In the order of the numbers by which gru_unit names them."""


def find_activation(name: str | int) -> Activation:
    found = (
        ACTIVATIONS.get(name or "identity")
        if isinstance(name, str)
        else dict(enumerate(ACTIVATIONS.values())).get(name)
    )
    if found is None:
        raise ValueError(f"an activation must be one of {', '.join(ACTIVATIONS)}, got {name!r}")
    return found


def accumulator(weight: Tensor, plan: TimeMajor) -> Callable[[Tensor, Tensor], object]:
    """The function (out, x) that adds `x @ weight` to `out`, with the weight laid out once for all the steps."""
    least_rows = gemm.LEAST_MULTIPLICATIONS // max(weight.numel(), 1) + 1
    packable = gemm.use_onednn and weight.dtype is torch.float32 and weight.is_cpu and min(weight.shape) >= 32
    if not (packable and len(plan.sizes) > 8 and plan.sizes[8] >= least_rows):
        return lambda out, x: out.addmm_(x, weight)
    packed = torch_private.onednn._reorder_linear_weight(weight.t().contiguous(), plan.sizes[0])
    linear = torch_private.onednn._linear_pointwise.default

    def accumulate(out: Tensor, x: Tensor) -> Tensor:
        if x.shape[0] < least_rows:
            return out.addmm_(x, weight)
        return out.add_(linear(x, packed, None, "none", [], ""))

    return accumulate


def state_buffer(initial: Tensor | None, slot: str, plan: TimeMajor, width: int, like: Tensor) -> Tensor:
    """Room for a state of each row, after the sequences' initial states (zeros if absent) by rank."""
    states = like.new_empty((plan.count + len(plan.packed), width))
    if initial is not None and initial.shape != (plan.count, width):
        raise ValueError(f"{slot} must have a row for each sequence, {[plan.count, width]}, got {list(initial.shape)}")
    states[: plan.count] = 0 if initial is None else initial.index_select(0, plan.order)
    return states


def gradient_buffer(gradient: Tensor, plan: TimeMajor) -> Tensor:
    """The gradient of the rows' states, laid out as `state_buffer` lays them out."""
    buffer = state_buffer(None, "", plan, gradient.shape[1], gradient)
    torch.index_select(gradient, 0, plan.packed, out=buffer[plan.count :])
    return buffer
