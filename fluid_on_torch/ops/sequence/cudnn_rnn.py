"""Stacks of recurrent layers over padded, time-major batches. Their equations are cuDNN's, and so torch's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from fluid_on_torch.core import seeding
from fluid_on_torch.ops.nn.dropout import dropout as drop
from fluid_on_torch.ops.schema import Meta, Shape, op

_MODES: dict[str, Any] = {"LSTM": torch.lstm, "GRU": torch.gru, "RNN_TANH": torch.rnn_tanh, "RNN_RELU": torch.rnn_relu}


def _run(
    mode: str,
    x: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    layers: int,
    dropout: float,
    both_ways: bool,
) -> tuple[Tensor, list[Tensor]]:
    """`weights` has the input and hidden matrices of each layer and direction, and then their biases in that order."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, got {mode!r}")
    cells = layers * (2 if both_ways else 1)
    if len(weights) != 4 * cells:
        raise ValueError(f"{cells} cells need {4 * cells} weights and biases, got {len(weights)}")
    if x.ndim != 3 or x.shape[2] != weights[0].shape[1]:
        raise ValueError(f"Input must be [steps, batch, {weights[0].shape[1]}], got {list(x.shape)}")
    # Torch's own kernels don't check the states, and read past their end.
    expected = [(cells, x.shape[1], weights[1].shape[1])] * (2 if mode == "LSTM" else 1)
    if (given := [tuple(state.shape) for state in states]) != expected:
        raise ValueError(f"Input is [steps, batch, width], so the initial states must be {expected}, got {given}")
    if layers > 1 and 0 < dropout < 1 and seeding.stream(0, x.device):
        return _run_with_one_mask(mode, x, states, weights, lengths, layers, dropout, both_ways)
    by_cell = [weights[2 * cell + shift] for cell in range(cells) for shift in (0, 1, 2 * cells, 2 * cells + 1)]
    settings = (by_cell, True, layers, dropout, torch.is_grad_enabled() or dropout > 0, both_ways)
    if lengths is None:
        out, *last = _MODES[mode](x, states if mode == "LSTM" else states[0], *settings, False)
        return out, last
    lengths = lengths.reshape(-1).long()
    on_host = lengths.cpu()
    if len(lengths) != x.shape[1] or on_host.min() < 0 or on_host.max() > len(x):
        raise ValueError(f"SequenceLength needs {x.shape[1]} lengths from 0 to {len(x)}, got {on_host.tolist()}")
    # Torch can't pack an empty sequence: run it for a step, and drop the result.
    packed = pack_padded_sequence(x, on_host.clamp(min=1), enforce_sorted=False)
    ranked = [state[:, packed.sorted_indices] for state in states]
    rows, *last = _MODES[mode](packed.data, packed.batch_sizes, ranked if mode == "LSTM" else ranked[0], *settings)
    out, _ = pad_packed_sequence(packed._replace(data=rows), total_length=len(x))
    empty = (lengths == 0).unsqueeze(1)
    last = [torch.where(empty, state, end[:, packed.unsorted_indices]) for state, end in zip(states, last)]
    return out.masked_fill(empty, 0), last


def _run_with_one_mask(
    mode: str,
    x: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    layers: int,
    dropout: float,
    both_ways: bool,
) -> tuple[Tensor, list[Tensor]]:
    """`_run` as Paddle 2's CPU kernel draws: one dropout mask serves between all the layers."""
    directions, biases = 2 if both_ways else 1, len(weights) // 2
    ones = x.new_ones(*x.shape[:2], directions * weights[1].shape[1])
    factors, _ = drop(ones, dropout_prob=dropout, dropout_implementation="upscale_in_train")
    ends = []
    for first in range(0, layers * directions, directions):
        own = [weights[shift + 2 * first + index] for shift in (0, biases) for index in range(2 * directions)]
        starts = [state[first : first + directions] for state in states]
        x, last = _run(mode, x * factors if first else x, starts, own, lengths, 1, 0.0, both_ways)
        ends.append(last)
    return x, [torch.cat(parts) for parts in zip(*ends)]


def _output_shape(Input: Meta, hidden_size: int, is_bidirec: bool) -> Shape:
    if len(Input.shape) != 3:
        raise ValueError(f"Input must be [steps, batch, width], got {list(Input.shape)}")
    return (*Input.shape[:2], hidden_size * (2 if is_bidirec else 1))


def _rnn_shape(Input: Meta, PreState: list[Meta], hidden_size: int, is_bidirec: bool) -> dict[str, Any]:
    return {"Out": _output_shape(Input, hidden_size, is_bidirec), "State": PreState}


@op(
    "rnn",
    outputs=("Out", "State"),
    unused=("Reserve", "DropoutState?"),
    shape=_rnn_shape,
    lod=None,
    random=True,
    ignore=("input_size", "seed"),
)
def rnn(
    Input: Tensor,
    PreState: list[Tensor],
    WeightList: list[Tensor],
    SequenceLength: Tensor | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
    is_test: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """The top layer's outputs, which are zero past SequenceLength, and every layer's last states."""
    dropout = 0.0 if is_test else dropout_prob
    return _run(mode, Input, PreState, WeightList, SequenceLength, num_layers, dropout, is_bidirec)


def flat_lstm_shapes(input_size: int, hidden_size: int, layers: int, both_ways: bool) -> list[Shape]:
    """The matrices and the biases that lie end to end in the one weight of `cudnn_lstm`."""
    directions = 2 if both_ways else 1
    widths = [input_size] * directions + [directions * hidden_size] * directions * (layers - 1)
    matrices: list[Shape] = [(4 * hidden_size, columns) for width in widths for columns in (width, hidden_size)]
    return matrices + [(4 * hidden_size,)] * len(matrices)


def _cudnn_lstm_shape(Input: Meta, InitH: Meta, InitC: Meta, hidden_size: int, is_bidirec: bool) -> dict[str, Shape]:
    return {"Out": _output_shape(Input, hidden_size, is_bidirec), "last_h": InitH.shape, "last_c": InitC.shape}


@op(
    "cudnn_lstm",
    outputs=("Out", "last_h", "last_c"),
    shape=_cudnn_lstm_shape,
    lod=None,
    grad=("Input", "InitH", "InitC", "W"),
    random=True,
    ignore=("max_len", "input_size", "seed"),
)
def cudnn_lstm(
    Input: Tensor,
    InitH: Tensor,
    InitC: Tensor,
    W: Tensor,
    Cache: Tensor | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    hidden_size: int = 100,
    num_layers: int = 1,
    is_test: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`rnn` as an LSTM, with all the weights in W. Cache is where Paddle keeps cuDNN's handles."""
    shapes = flat_lstm_shapes(Input.shape[-1], hidden_size, num_layers, is_bidirec)
    parts = W.reshape(-1).split([math.prod(shape) for shape in shapes])
    weights, dropout = [part.view(shape) for part, shape in zip(parts, shapes)], 0.0 if is_test else dropout_prob
    out, (last_h, last_c) = _run("LSTM", Input, [InitH, InitC], weights, None, num_layers, dropout, is_bidirec)
    return out, last_h, last_c
