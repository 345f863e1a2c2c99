"""Paddle's own LSTM: over sequences, with peepholes and a projection; and a single step.

The recurrence is one autograd.Function. Its loops hold only what depends on the step before, in place on time-major
buffers. Everything else, the weights' gradients included, is done for all the steps at once.

Paddle's vectorized CPU kernel, which it takes for float32 and a multiple of 8 cells, has a fault: it passes no
gradient into the cell, so that only the output gate learns. Scripts' recorded losses come from that, so by default
it is reproduced, with a warning. The attribute `true_gradient`, which Paddle lacks, gives the derivative instead.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fluid_on_torch.core import departures
from fluid_on_torch.ops.schema import Meta, Ragged, Shape, agree, like, op
from fluid_on_torch.ops.sequence.rnn_steps import (
    Activation,
    accumulator,
    find_activation,
    gradient_buffer,
    state_buffer,
)
from fluid_on_torch.ops.utils.gemm import affine
from fluid_on_torch.ops.utils.segments import TimeMajor, segments_of

TRUE_GRADIENT_VARIABLE = "FLUID_ON_TORCH_TRUE_LSTM_GRADIENT"
_LANES = 8


class _Settings(NamedTuple):
    true_gradient: bool
    gate: Activation
    cell: Activation
    candidate: Activation
    projection: Activation = find_activation("identity")
    cell_clip: float = 0.0
    projection_clip: float = 0.0


def _is_true(asked: bool, weight: Tensor, bias: Tensor, x: Tensor) -> bool:
    """Whether the gradient is the derivative, and not that of Paddle's vectorized CPU kernel."""
    if asked or weight.shape[1] // 4 % _LANES or weight.dtype is not torch.float32 or not weight.is_cpu:
        return True
    is_trained = torch.is_grad_enabled() and (weight.requires_grad or bias.requires_grad or x.requires_grad)
    return not (is_trained and departures.meet("lstm_cell_gradient"))


def _open_cells(cells: Tensor, settings: _Settings) -> Tensor | None:
    """Which of `cells` [rows, size] pass a gradient on, as a mask that broadcasts; None if all do."""
    clip = settings.cell_clip
    if settings.true_gradient:
        return cells.abs() < clip if clip > 0 else None
    # With a clip the fault is another: the first of 8 cells decides the clipping for all.
    return (cells[:, ::_LANES].abs() < clip).repeat_interleave(_LANES, 1)


def _projection_slope(states: Tensor, settings: _Settings) -> Tensor:
    free = states.abs() < (settings.projection_clip if settings.projection_clip > 0 else torch.inf)
    return settings.projection.slope(free.to(states.dtype), states, torch.empty_like(states))


def _through_output_gate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The gradients when none enters the cell. Those of the other three gates are zero, and cost no products."""
    weight, peepholes, projection, gates, states, cells, squashed, hidden = ctx.saved_tensors
    plan, size, count = ctx.plan, squashed.shape[1], ctx.plan.count
    d_leave = ctx.settings.gate.slope(squashed, gates[:, 3 * size :], torch.empty_like(squashed))
    d_states, recur = gradient_buffer(gradient, plan), accumulator(weight[:, 3 * size :].t().contiguous(), plan)
    slopes = d_leave if projection is None else _projection_slope(states[count:], ctx.settings)
    steps = zip(plan.before(d_states), *map(plan.steps, (d_states[count:], d_leave, slopes)))
    for d_old_state, d_state, d_gate, slope in [*steps][::-1]:
        recur(d_old_state, d_gate.mul_(d_state if projection is None else d_state.mul_(slope) @ projection.t()))

    def after_zeros(last: Tensor, blocks: int = 3) -> Tensor:
        return torch.nn.functional.pad(last, (blocks * size, 0))

    for_x, for_weight, for_bias, for_projection, for_h0, for_c0 = ctx.needs_input_grad[:6]
    d_bias = [after_zeros(d_leave.sum(0))] if for_bias else []
    if for_bias and len(peepholes):
        d_bias.append(after_zeros((d_leave * cells[count:]).sum(0), 2))
    return (
        after_zeros(d_leave.index_select(0, plan.unpacked)) if for_x else None,
        after_zeros(affine(states.index_select(0, plan.previous).t(), d_leave)) if for_weight else None,
        torch.cat(d_bias) if for_bias else None,
        affine(hidden.t(), d_states[count:]) if for_projection else None,
        d_states.index_select(0, plan.rank) if for_h0 else None,
        torch.zeros_like(cells[:count]) if for_c0 else None,
        *(None,) * 3,
    )


class _Recurrence(torch.autograd.Function):
    """The gates lie as candidate, input, forget, output. The bias goes on with the three gates' peepholes, if any.

    Returns the states and the cells, and then the gates, the squashed cells and the hidden rows in time-major order.
    As in Paddle, a gradient flows only from the states: the projections if there are any, or else the hidden rows.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        projection: Tensor | None,
        h0: Tensor | None,
        c0: Tensor | None,
        plan: TimeMajor,
        settings: _Settings,
        cells_wanted: bool,
    ) -> tuple[Tensor | None, ...]:
        rows, count, width, size = len(x), plan.count, weight.shape[0], weight.shape[1] // 4
        gates = x.index_select(0, plan.packed).add_(bias[: 4 * size])
        states, cells = state_buffer(h0, "H0", plan, width, x), state_buffer(c0, "C0", plan, size, x)
        squashed = x.new_empty((rows, size))
        hidden = states[count:] if projection is None else x.new_empty((rows, size))
        peepholes = bias[4 * size :].view(-1, size)
        peeps, early_peepholes, late_peephole = len(peepholes) > 0, peepholes[:2], peepholes[2:]
        blocks, recur = gates.view(rows, 4, size), accumulator(weight, plan)
        open_gate, squash, propose = settings.gate.write, settings.cell.write, settings.candidate.write
        early_gates = blocks[:, 1:3] if peeps else blocks[:, 1:]
        now = (gates, early_gates, *blocks.unbind(1), cells[count:], squashed, hidden, states[count:])
        steps = zip(plan.before(states), plan.before(cells), *map(plan.steps, now))
        for old_state, old_cell, gate, early, candidate, enter, keep, leave, cell, shown, output, state in steps:
            recur(gate, old_state)
            if peeps:
                early.addcmul_(old_cell.unsqueeze(1), early_peepholes)
            open_gate(early, early)
            torch.mul(keep, old_cell, out=cell).addcmul_(enter, propose(candidate, candidate))
            if settings.cell_clip > 0:
                cell.clamp_(-settings.cell_clip, settings.cell_clip)
            if peeps:
                open_gate(leave.addcmul_(cell, late_peephole), leave)
            torch.mul(leave, squash(cell, shown), out=output)
            if projection is not None:
                settings.projection.write(torch.mm(output, projection, out=state), state)
                if settings.projection_clip > 0:
                    state.clamp_(-settings.projection_clip, settings.projection_clip)
        ctx.plan, ctx.settings = plan, settings
        ctx.save_for_backward(weight, peepholes, projection, gates, states, cells, squashed, hidden)
        cell_rows = cells[count:].index_select(0, plan.unpacked) if cells_wanted else None
        ctx.mark_non_differentiable(gates, squashed, hidden, *(() if cell_rows is None else (cell_rows,)))
        ctx.set_materialize_grads(False)
        return states[count:].index_select(0, plan.unpacked), cell_rows, gates, squashed, hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor | None, *unused: None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * 9
        if not (ctx.settings.true_gradient or ctx.settings.cell_clip > 0):
            return _through_output_gate(ctx, gradient)
        weight, peepholes, projection, gates, states, cells, squashed, hidden = ctx.saved_tensors
        plan, settings, (rows, size), count = ctx.plan, ctx.settings, squashed.shape, ctx.plan.count
        candidate, enter, keep, leave = gates.view(rows, 4, size).unbind(1)
        old_cells, new_cells, new_states = cells.index_select(0, plan.previous), cells[count:], states[count:]

        # First each gate's derivative: the output gate's per unit of the hidden row's gradient, and the others' per
        # unit of the cell's. The loop scales them in place.
        d_gates = torch.empty_like(gates)
        d_blocks = d_gates.view(rows, 4, size)
        d_candidate, d_enter, d_keep, d_leave = d_blocks.unbind(1)
        settings.candidate.slope(enter, candidate, d_candidate)
        settings.gate.slope(candidate, enter, d_enter)
        settings.gate.slope(old_cells, keep, d_keep)
        settings.gate.slope(squashed, leave, d_leave)
        hidden_to_cell, cell_to_old = settings.cell.slope(leave, squashed, torch.empty_like(squashed)), keep
        if len(peepholes):
            hidden_to_cell.addcmul_(d_leave, peepholes[2])
            cell_to_old = torch.addcmul(keep, d_enter, peepholes[0]).addcmul_(d_keep, peepholes[1])
        if (free := _open_cells(new_cells, settings)) is not None:
            d_blocks[:, :3] *= free.unsqueeze(1)
            cell_to_old = cell_to_old * free
        projection_slope = new_states if projection is None else _projection_slope(new_states, settings)

        d_states, d_cells = gradient_buffer(gradient, plan), torch.zeros_like(cells)
        recur = accumulator(weight.t(), plan)
        now = (d_states[count:], d_cells[count:], d_gates, d_blocks[:, :3], d_leave, hidden_to_cell, cell_to_old)
        steps = zip(plan.before(d_states), plan.before(d_cells), *map(plan.steps, (*now, projection_slope)))
        for d_old_state, d_old_cell, d_state, d_cell, d_gate, d_early, d_late, to_cell, to_old, slope in [*steps][::-1]:
            d_hidden = d_state if projection is None else d_state.mul_(slope) @ projection.t()
            d_early.mul_(d_cell.addcmul_(d_hidden, to_cell).unsqueeze(1))
            d_late.mul_(d_hidden)
            torch.mul(d_cell, to_old, out=d_old_cell)
            recur(d_old_state, d_gate)

        for_x, for_weight, for_bias, for_projection, for_h0, for_c0 = ctx.needs_input_grad[:6]
        d_bias = [d_gates.sum(0)] if for_bias else []
        if for_bias and len(peepholes):
            pairs = (d_enter, old_cells), (d_keep, old_cells), (d_leave, new_cells)
            d_bias += [torch.mul(*pair, out=hidden_to_cell).sum(0) for pair in pairs]
        return (
            d_gates.index_select(0, plan.unpacked) if for_x else None,
            affine(states.index_select(0, plan.previous).t(), d_gates) if for_weight else None,
            torch.cat(d_bias) if for_bias else None,
            affine(hidden.t(), d_states[count:]) if for_projection else None,
            d_states.index_select(0, plan.rank) if for_h0 else None,
            d_cells.index_select(0, plan.rank) if for_c0 else None,
            *(None,) * 3,
        )


def _check_shapes(x: Shape, weight: Shape, bias: Shape, projection: Shape | None, use_peepholes: bool) -> int:
    """The size of the cell."""
    size = weight[-1] // 4
    width = size if projection is None else projection[-1]
    expected = {
        "Input": (x, (-1, 4 * size)),
        "Weight": (weight, (width, 4 * size)),
        "ProjWeight": (projection or (size, width), (size, width)),
        "Bias": (bias, (1, (7 if use_peepholes else 4) * size)),
    }
    for slot, (given, shape) in expected.items():
        if not agree(given, shape):
            raise ValueError(f"with {size} cells, {slot} must have the shape {list(shape)}, got {list(given)}")
    return size


def _lstm_shape(Input: Meta, Weight: Meta, Bias: Meta, use_peepholes: bool) -> dict[str, Shape]:
    cells = (Input.shape[0], _check_shapes(Input.shape, Weight.shape, Bias.shape, None, use_peepholes))
    return {"Hidden": cells, "Cell": cells, "BatchGate": Input.shape, "BatchCellPreAct": cells}


@op(
    "lstm",
    outputs=("Hidden", "Cell", "BatchGate", "BatchCellPreAct"),
    shape=_lstm_shape,
    lod={"Hidden": "Input", "Cell": "Input"},
    ignore=("is_test",),
)
def lstm(
    Input: Ragged,
    Weight: Tensor,
    Bias: Tensor,
    H0: Tensor | None = None,
    C0: Tensor | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    true_gradient: bool = False,
    wanted: frozenset[str],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """An LSTM over sequences whose Input [rows, 4 * size] has been multiplied by its weights already."""
    _check_shapes(Input.data.shape, Weight.shape, Bias.shape, None, use_peepholes)
    plan = segments_of(Input, "Input").time_major(is_reverse)
    gate, cell, candidate = map(find_activation, (gate_activation, cell_activation, candidate_activation))
    settings = _Settings(_is_true(true_gradient, Weight, Bias, Input.data), gate, cell, candidate)
    x = Input.data.to(Weight.dtype)
    return _Recurrence.apply(x, Weight, Bias.reshape(-1), None, H0, C0, plan, settings, "Cell" in wanted)[:4]


def _lstmp_shape(Input: Meta, Weight: Meta, ProjWeight: Meta, Bias: Meta, use_peepholes: bool) -> dict[str, Shape]:
    cells = (Input.shape[0], _check_shapes(Input.shape, Weight.shape, Bias.shape, ProjWeight.shape, use_peepholes))
    shapes: dict[str, Shape] = dict.fromkeys(("Cell", "BatchCellPreAct", "BatchHidden"), cells)
    return shapes | {"Projection": (Input.shape[0], ProjWeight.shape[1]), "BatchGate": Input.shape}


@op(
    "lstmp",
    outputs=("Projection", "Cell", "BatchGate", "BatchCellPreAct", "BatchHidden"),
    shape=_lstmp_shape,
    lod={"Projection": "Input", "Cell": "Input"},
)
def lstmp(
    Input: Ragged,
    Weight: Tensor,
    ProjWeight: Tensor,
    Bias: Tensor,
    H0: Tensor | None = None,
    C0: Tensor | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    true_gradient: bool = False,
    wanted: frozenset[str],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`lstm`, with each hidden row projected before it recurs."""
    _check_shapes(Input.data.shape, Weight.shape, Bias.shape, ProjWeight.shape, use_peepholes)
    plan = segments_of(Input, "Input").time_major(is_reverse)
    names = gate_activation, cell_activation, candidate_activation, proj_activation
    gate, cell, candidate, projected = map(find_activation, names)
    # Paddle squashes the projection with the cell's activation, unless its own is the identity.
    projected = projected if projected is find_activation("identity") else cell
    settings = _Settings(
        _is_true(true_gradient, Weight, Bias, Input.data), gate, cell, candidate, projected, cell_clip, proj_clip
    )
    x = Input.data.to(Weight.dtype)
    return _Recurrence.apply(x, Weight, Bias.reshape(-1), ProjWeight, H0, C0, plan, settings, "Cell" in wanted)


@op("lstm_unit", outputs=("C", "H"), shape=like("C_prev", "C", "H"), lod=None)
def lstm_unit(X: Tensor, C_prev: Tensor, *, forget_bias: float = 0.0) -> tuple[Tensor, Tensor]:
    """One step. X [batch, 4 * size] holds the input, forget and output gates and the candidate, before activation."""
    if X.shape != (C_prev.shape[0], 4 * C_prev.shape[1]):
        raise ValueError(f"X must be four times as wide as C_prev, got {list(X.shape)} and {list(C_prev.shape)}")
    enter, keep, leave, candidate = X.chunk(4, 1)
    cell = torch.addcmul((keep + forget_bias).sigmoid() * C_prev, enter.sigmoid(), candidate.tanh())
    return cell, leave.sigmoid() * cell.tanh()
