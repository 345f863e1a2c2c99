"""Connectionist temporal classification: its loss, and collapsing a path to its labels."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.ops.schema import Meta, Ragged, Shape, op
from fluid_on_torch.ops.sequence.layout import keep_rows, one_per_row
from fluid_on_torch.ops.utils.segments import check_range, packed_rows, segments, segments_of, segments_with


def _loss_shape(Logits: Meta, LogitsLength: Meta | None) -> Shape:
    return (Logits.shape[1] if LogitsLength else -1, 1)


@op("warpctc", outputs="Loss", unused=("WarpCTCGrad",), shape=_loss_shape, lod=None)
def warpctc(
    Logits: Ragged,
    Label: Ragged,
    LogitsLength: Tensor | None = None,
    LabelLength: Tensor | None = None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> Tensor:
    """The loss of each sequence, [sequences, 1]: 0 for one that is too short for its labels.

    With lengths, Logits is [steps, batch, classes] and Label is [batch, labels]. Else both have a LoD.
    """
    if (LogitsLength is None) != (LabelLength is None):
        raise ValueError("LogitsLength and LabelLength must be given together")
    logits = Logits.data.to(torch.promote_types(Logits.data.dtype, torch.float32))
    labels, targets = packed_rows(Label, "Label", LabelLength, "LabelLength")
    if LogitsLength is None:
        batch = segments_of(Logits, "Logits")
        scores = batch.pad(logits.flatten(1).log_softmax(1), max(batch.longest, 1)).transpose(0, 1)
    else:
        batch, scores = segments_with(LogitsLength, "LogitsLength", logits.device), logits.log_softmax(2)
    if batch.count != targets.count:
        raise ValueError(f"Logits and Label must have equally many sequences, got {batch.count} and {targets.count}")
    if not 0 <= blank < scores.shape[2]:
        raise ValueError(f"blank must lie in [0, {scores.shape[2]}), got {blank}")
    labels = one_per_row(labels, "Label").long()
    check_range(labels, scores.shape[2], "Label")
    if (labels == blank).any():
        departures.meet("warpctc_blank_label", f"The blank is {blank}")
    lengths = batch.host_lengths.tolist(), targets.host_lengths.tolist()
    loss = F.ctc_loss(scores, labels, *lengths, blank, "none", zero_infinity=True)
    if norm_by_times:  # Paddle divides the gradient by the length, but not the loss.
        loss = loss.detach() + (loss - loss.detach()) / batch.lengths.clamp(min=1)
    return loss.unsqueeze(1).to(Logits.data.dtype)


def _align_shape(Input: Meta, InputLength: Meta | None) -> dict[str, Meta]:
    if InputLength is None:
        return {"Output": Meta((-1, 1), None, 1)}
    return {"Output": Meta(Input.shape), "OutputLength": Meta((Input.shape[0], 1))}


@op("ctc_align", outputs=("Output", "OutputLength?"), shape=_align_shape, grad=False)
def ctc_align(
    Input: Ragged,
    InputLength: Tensor | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Ragged, Tensor]:
    """Merge each run of one token, and drop the blanks. If nothing is left of any sequence, Output is [[-1]]."""
    tokens, batch = packed_rows(Input, "Input", None if Input.lod else InputLength, "InputLength")
    tokens = one_per_row(tokens, "Input")
    keep = tokens != blank
    if merge_repeated:
        keep &= (tokens != tokens.roll(1)) | batch.tensor(batch.host_positions == 0)
    kept, offsets = keep_rows(tokens, batch, keep)
    left = segments(offsets, tokens.device)
    lengths = left.lengths.to(tokens.dtype, copy=True).unsqueeze(1)
    if Input.lod:
        return Ragged(kept.unsqueeze(1) if left.rows else tokens.new_full((1, 1), -1), (offsets,)), lengths
    return Ragged(left.pad(kept, Input.data.shape[1], padding_value).reshape(Input.data.shape)), lengths
