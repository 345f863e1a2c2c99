"""Reading the arguments that convolution, pooling and normalization layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.layers.utils import convert_to_list

Sizes = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
"""The channels-first and channels-last layouts, by the number of spatial axes."""


def check_use_cudnn(layer: str, use_cudnn: Any, error: type[Exception] = ValueError) -> None:
    """Raise `error` unless the hint is a bool."""
    if not isinstance(use_cudnn, bool):
        raise error(f"{layer}: use_cudnn must be True or False, got {use_cudnn!r}")


def channel_axis(layer: str, input: Value, layout: str, rank: int = 2) -> int:
    """The axis of `input` that holds its channels, whose number must be known."""
    check_choice(layer, "the data layout", layout, LAYOUTS[rank])
    axis = 1 if layout == LAYOUTS[rank][0] else len(input.shape) - 1
    if len(input.shape) < 2 or input.shape[axis] < 0:
        raise ValueError(f"{layer}: the number of channels must be known, got the {layout} shape {list(input.shape)}")
    return axis


def padding_attributes(layer: str, padding: Any, rank: int, layout: str) -> dict[str, Any]:
    """The attributes `paddings` and `padding_algorithm`.

    `padding` is "SAME" or "VALID"; one number; one or two per spatial axis; or a pair for every axis of the input.
    """
    if isinstance(padding, str):
        check_choice(layer, "padding", padding.upper(), ("SAME", "VALID"))
        return {"paddings": [0] * rank, "padding_algorithm": padding.upper()}
    listed = list(padding) if isinstance(padding, (list, tuple)) else []
    if len(listed) == rank + 2 and isinstance(listed[0], (list, tuple)):
        if any(listed.pop(0)) or any(listed.pop(-1 if layout.endswith("C") else 0)):
            raise ValueError(f"{layer}: the batch and channel axes can't be padded, got {padding} for {layout}")
        padding = listed = [amount for sides in listed for amount in sides]
    amounts = convert_to_list(padding, 2 * rank if len(listed) == 2 * rank else rank, f"{layer}: padding")
    symmetric = len(amounts) > rank and amounts[::2] == amounts[1::2]
    return {"paddings": amounts[::2] if symmetric else amounts, "padding_algorithm": "EXPLICIT"}
