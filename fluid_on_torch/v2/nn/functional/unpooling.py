"""The reverse of max pooling: each value goes back to the position in `indices`, among zeros."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor.manipulation import squeeze, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import as_list, named
from fluid_on_torch.layers.nn.conv_args import Sizes
from fluid_on_torch.v2.nn.functional.convolution import FORMATS, window

__all__ = ["max_unpool1d", "max_unpool2d", "max_unpool3d"]


def _max_unpool(rank: int) -> Any:
    label = f"max_unpool{rank}d"

    def function(
        x: Value,
        indices: Value,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        data_format: str = FORMATS[rank][0],
        output_size: Any = None,
        name: str | None = None,
    ) -> Value:
        check_choice(label, "data_format", data_format, FORMATS[rank][:1])
        attrs = window(label, rank, data_format, padding, ksize=kernel_size, strides=stride or kernel_size)
        if attrs.pop("padding_algorithm") == "SAME" or len(attrs["paddings"]) > max(rank, 2):
            raise ValueError(f"{label}: the padding must be the same on both sides, got {padding}")
        sizes = [int(size) for size in as_list(output_size)][-rank:]
        if rank == 1:
            x, indices, sizes = unsqueeze(x, 2), unsqueeze(indices, 2), sizes and [1, *sizes]
        out = emit("unpool3d" if rank == 3 else "unpool", name=name, X=x, Indices=indices, output_size=sizes, **attrs)
        return squeeze(out, 2) if rank == 1 else out

    return named(function, label, f"The reverse of `max_pool{rank}d`, by default to the least size that fits.")


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
