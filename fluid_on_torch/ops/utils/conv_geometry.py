"""What convolutions, pools and other image ops share: layouts, paddings, and how many windows fit."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema.shapes import Shape

Padding = list[tuple[int, int]]
"""What comes before and after each spatial axis."""

_CHANNELS_LAST = {
    **dict.fromkeys(("NCHW", "NCDHW", "NCW", "NCL", "NC", "ANYLAYOUT", "MKLDNNLAYOUT"), False),
    **dict.fromkeys(("NHWC", "NDHWC", "NWC", "NLC"), True),
}


CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
"""The ops that run faster on an input that has been through `channels_last`."""


def channels_last(image: Tensor) -> Tensor:
    """The same [N, C, H, W] tensor with its channels adjacent in memory, as oneDNN's CPU kernels compute."""
    if image.dim() != 4 or not image.is_cpu or image.dtype is not torch.float32:
        return image
    if image.shape[1] == 1 and image.stride(1) != 1:  # Both layouts fit one channel, so the strides must say which.
        return image.squeeze(1).contiguous().unsqueeze(3).permute(0, 3, 1, 2)
    if 1 < image.shape[1] <= 4 and image.is_contiguous() and not (image.requires_grad or torch.compiler.is_compiling()):
        result = torch.empty_like(image, memory_format=torch.channels_last)
        for target, plane in zip(result.unbind(1), image.unbind(1)):  # Twice as fast as one copy with so short a loop.
            target.copy_(plane)
        return result
    return image.contiguous(memory_format=torch.channels_last)


def is_channels_last(layout: str) -> bool:
    """Whether a layout's name puts the channels on the last axis."""
    try:
        return _CHANNELS_LAST[layout.upper()]
    except KeyError:
        raise ValueError(f"the data layout must be NCHW or NHWC (NCDHW or NDHWC in 3-D), got {layout!r}") from None


def to_channels_first(x: Tensor, layout: str) -> Tensor:
    """A view of `x` as [batch, channels, *space]."""
    return x.movedim(-1, 1) if is_channels_last(layout) else x


def to_layout(x: Tensor, layout: str) -> Tensor:
    """A view of `x` [batch, channels, *space] in `layout`."""
    return x.movedim(1, -1) if is_channels_last(layout) else x


def split_shape(shape: Sequence[int], layout: str, rank: int | None = None) -> tuple[int, int, Shape]:
    """The batch size, channels and spatial sizes of a shape, which must have `rank` spatial axes if that is given."""
    if len(shape) < 2 or rank not in (None, len(shape) - 2):
        wanted = "at least 2" if rank is None else rank + 2
        raise ValueError(f"the input must have {wanted} axes, got the shape {list(shape)}")
    if is_channels_last(layout):
        return shape[0], shape[-1], tuple(shape[1:-1])
    return shape[0], shape[1], tuple(shape[2:])


def join_shape(batch: int, channels: int, sizes: Sequence[int], layout: str) -> Shape:
    """The inverse of `split_shape`."""
    return (batch, *sizes, channels) if is_channels_last(layout) else (batch, channels, *sizes)


def per_channel(vector: Tensor, rank: int) -> Tensor:
    """`vector` [channels], shaped to broadcast against a channels-first tensor of `rank` axes."""
    return vector.reshape(-1, *[1] * (rank - 2))


def check_steps(rank: int, **steps: Sequence[int]) -> None:
    """Raise unless each of these attributes has a positive number per spatial axis."""
    for name, values in steps.items():
        if len(values) != rank or min(values) < 1:
            raise ValueError(f"{name} must be {rank} positive numbers, got {list(values)}")


def resolve_padding(
    paddings: Sequence[int], algorithm: str, sizes: Sequence[int], window: Sequence[int], strides: Sequence[int]
) -> Padding:
    """The padding that the attributes mean. SAME pads so that ceil(size / stride) windows fit, the odd cell last."""
    rank = len(sizes)
    if len(paddings) not in (rank, 2 * rank):
        raise ValueError(f"paddings must be {rank} or {2 * rank} numbers, got {list(paddings)}")
    if algorithm == "SAME":
        totals = [max(k - 1 - (size - 1) % stride, 0) for size, k, stride in zip(sizes, window, strides)]
        return [(total // 2, total - total // 2) for total in totals]
    if algorithm == "VALID":
        return [(0, 0)] * rank
    if algorithm != "EXPLICIT":
        raise ValueError(f"padding_algorithm must be EXPLICIT, SAME or VALID, got {algorithm!r}")
    return list(zip(paddings, paddings) if len(paddings) == rank else zip(paddings[::2], paddings[1::2]))


def window_counts(
    sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], padding: Padding, ceil_mode: bool = False
) -> Shape:
    """How many windows fit along each axis; -1 where the size is unknown."""
    counts = []
    for size, k, stride, (before, after) in zip(sizes, window, strides, padding):
        room = size + before + after - k + (stride - 1 if ceil_mode else 0)
        if size >= 0 and room <= -stride:
            raise ValueError(f"a window of {list(window)} does not fit an input of {list(sizes)} padded by {padding}")
        # Paddle rounds towards zero, so one window may overhang a small input by less than a stride.
        counts.append(-1 if size < 0 else max(room, 0) // stride + 1)
    return tuple(counts)


def covering_padding(
    sizes: Sequence[int], window: Sequence[int], strides: Sequence[int], padding: Padding, counts: Sequence[int]
) -> Padding:
    """`padding` with each far side moved to where the last of `counts` windows ends. That may crop."""
    return [
        (before, (count - 1) * stride + k - size - before)
        for size, k, stride, (before, _), count in zip(sizes, window, strides, padding, counts)
    ]


def pad_space(x: Tensor, padding: Padding, value: float = 0.0) -> Tensor:
    """Pad the last axes of `x`, or crop them where the padding is negative."""
    return F.pad(x, [amount for sides in reversed(padding) for amount in sides], value=value)


def dilated(window: Sequence[int], dilations: Sequence[int]) -> list[int]:
    """The extent of a window whose cells are spread apart."""
    return [dilation * (k - 1) + 1 for k, dilation in zip(window, dilations)]
