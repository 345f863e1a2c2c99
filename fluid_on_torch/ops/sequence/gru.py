"""Paddle's own GRU, over sequences and as a single step. It resets the state before the product, and torch's after."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fluid_on_torch.ops.schema import Meta, Ragged, Shape, agree, op
from fluid_on_torch.ops.sequence.rnn_steps import (
    Activation,
    accumulator,
    find_activation,
    gradient_buffer,
    state_buffer,
)
from fluid_on_torch.ops.utils.gemm import affine
from fluid_on_torch.ops.utils.segments import TimeMajor, segments_of


def _matrices(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Weight [size, 3 * size] is not one matrix: its memory holds the two gates' matrix, and then the candidate's."""
    size = weight.shape[0]
    for_gates, for_candidate = weight.reshape(3 * size, size).split([2 * size, size])
    return for_gates.reshape(size, 2 * size), for_candidate


class _Recurrence(torch.autograd.Function):
    """The gates lie as update, reset, candidate. It is arranged as the LSTM is.

    Returns the gates, the reset states and the states in time-major order, and then the states in the LoD's.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        h0: Tensor | None,
        plan: TimeMajor,
        activations: tuple[Activation, Activation],
        origin_mode: bool,
    ) -> tuple[Tensor, ...]:
        rows, size = len(x), len(weight)
        gates = x.index_select(0, plan.packed)
        if bias is not None:
            gates += bias
        states, reset_states = state_buffer(h0, "H0", plan, size, x), x.new_empty((rows, size))
        hidden = states[plan.count :]
        into_gates, into_candidate = (accumulator(matrix, plan) for matrix in _matrices(weight))
        open_gate, propose = (activation.write for activation in activations)
        now = (gates[:, : 2 * size], *gates.view(rows, 3, size).unbind(1), reset_states, hidden)
        for old, both, update, reset, candidate, reset_state, state in zip(plan.before(states), *map(plan.steps, now)):
            into_gates(both, old)
            open_gate(both, both)
            into_candidate(candidate, torch.mul(reset, old, out=reset_state))
            propose(candidate, candidate)
            start, end = (candidate, old) if origin_mode else (old, candidate)
            torch.lerp(start, end, update, out=state)
        ctx.plan, ctx.activations, ctx.origin_mode = plan, activations, origin_mode
        ctx.save_for_backward(weight, gates, states, reset_states)
        ctx.mark_non_differentiable(gates, reset_states, hidden)
        ctx.set_materialize_grads(False)
        return gates, reset_states, hidden, hidden.index_select(0, plan.unpacked)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradients[-1] is None:
            return (None,) * 7
        weight, gates, states, reset_states = ctx.saved_tensors
        plan, (gate, proposal), (rows, size) = ctx.plan, ctx.activations, reset_states.shape
        update, reset, candidate = gates.view(rows, 3, size).unbind(1)
        old = states.index_select(0, plan.previous)
        old_share, new_share = (update, 1 - update) if ctx.origin_mode else (1 - update, update)

        # First each gate's derivative: the reset gate's per unit of the reset state's gradient, and the others' per
        # unit of the new state's. The loop scales them in place.
        d_gates = torch.empty_like(gates)
        d_blocks, d_both = d_gates.view(rows, 3, size), d_gates[:, : 2 * size]
        d_update, d_reset, d_candidate = d_blocks.unbind(1)
        gate.slope(old - candidate if ctx.origin_mode else candidate - old, update, d_update)
        gate.slope(old, reset, d_reset)
        proposal.slope(new_share, candidate, d_candidate)

        d_states, d_reset_states = gradient_buffer(gradients[-1], plan), torch.zeros_like(reset_states)
        from_gates, from_candidate = (accumulator(matrix.t(), plan) for matrix in _matrices(weight))
        now = (d_states[plan.count :], d_reset_states, d_blocks[:, ::2], d_both, d_reset, d_candidate, reset, old_share)
        steps = list(zip(plan.before(d_states), *map(plan.steps, now)))
        for d_old, d_state, d_reset_state, d_outer, d_gate, d_inner, d_proposed, resets, share in reversed(steps):
            d_outer.mul_(d_state.unsqueeze(1))
            from_candidate(d_reset_state, d_proposed)
            d_inner.mul_(d_reset_state)
            from_gates(d_old.addcmul_(d_state, share).addcmul_(d_reset_state, resets), d_gate)

        for_x, for_weight, for_bias, for_h0 = ctx.needs_input_grad[:4]
        d_weight = None
        if for_weight:
            parts = affine(old.t(), d_both), affine(reset_states.t(), d_candidate)
            d_weight = torch.cat([part.reshape(-1) for part in parts]).view(weight.shape)
        return (
            d_gates.index_select(0, plan.unpacked) if for_x else None,
            d_weight,
            d_gates.sum(0) if for_bias else None,
            d_states.index_select(0, plan.rank) if for_h0 else None,
            *(None,) * 3,
        )


def _shapes(Input: Meta | Tensor, Weight: Meta | Tensor, Bias: Meta | Tensor | None) -> dict[str, Shape]:
    size = Weight.shape[0]
    for slot, given, rows in (("Input", Input, -1), ("Weight", Weight, size), ("Bias", Bias, 1)):
        if given is not None and not agree(given.shape, (rows, 3 * size)):
            raise ValueError(
                f"with {size} units, {slot} must have the shape {[rows, 3 * size]}, got {list(given.shape)}"
            )
    return {
        "Gate": (Input.shape[0], 3 * size),
        "ResetHiddenPrev": (Input.shape[0], size),
        "Hidden": (Input.shape[0], size),
    }


def _gru_shape(Input: Meta, Weight: Meta, Bias: Meta | None) -> dict[str, Shape]:
    shapes = _shapes(Input, Weight, Bias)
    return {f"Batch{slot}": shape for slot, shape in shapes.items()} | {"Hidden": shapes["Hidden"]}


@op(
    "gru",
    outputs=("BatchGate", "BatchResetHiddenPrev", "BatchHidden", "Hidden"),
    shape=_gru_shape,
    lod={"Hidden": "Input"},
    ignore=("is_test",),
)
def gru(
    Input: Ragged,
    Weight: Tensor,
    Bias: Tensor | None = None,
    H0: Tensor | None = None,
    *,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A GRU over sequences whose Input [rows, 3 * size] has been multiplied by its weights already.

    The update gate is the candidate's share of the new state or, with `origin_mode`, the old state's.
    """
    _shapes(Input.data, Weight, Bias)
    plan = segments_of(Input, "Input").time_major(is_reverse)
    activations = find_activation(gate_activation), find_activation(activation)
    bias = None if Bias is None else Bias.reshape(-1)
    return _Recurrence.apply(Input.data.to(Weight.dtype), Weight, bias, H0, plan, activations, origin_mode)


@op("gru_unit", outputs=("Gate", "ResetHiddenPrev", "Hidden"), shape=_shapes, lod=None)
def gru_unit(
    Input: Tensor,
    HiddenPrev: Tensor,
    Weight: Tensor,
    Bias: Tensor | None = None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
    wanted: frozenset[str],
) -> tuple[Tensor | None, Tensor, Tensor]:
    """One step of `gru`. As in Paddle, a gradient flows only from Hidden."""
    if Input.shape[0] != HiddenPrev.shape[0]:
        raise ValueError(f"HiddenPrev needs a row for each of Input's {len(Input)}, got {len(HiddenPrev)}")
    for_gates, for_candidate = _matrices(Weight)
    size = Weight.shape[0]
    gates, candidate = (Input if Bias is None else Input + Bias).split([2 * size, size], 1)
    gates = find_activation(gate_activation).of(torch.addmm(gates, HiddenPrev, for_gates))
    update, reset = gates.chunk(2, 1)
    reset_state = reset * HiddenPrev
    candidate = find_activation(activation).of(torch.addmm(candidate, reset_state, for_candidate))
    start, end = (candidate, HiddenPrev) if origin_mode else (HiddenPrev, candidate)
    all_gates = torch.cat([gates.detach(), candidate.detach()], 1) if "Gate" in wanted else None
    return all_gates, reset_state.detach(), torch.addcmul(start, update, end - start)
