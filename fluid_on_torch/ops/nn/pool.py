"""Max and average pooling, plain, global and adaptive; and undoing it. Ties go to a window's first maximum."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Shape, op
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.conv_geometry import Padding

_MAX: dict[int, Callable[..., Any]] = {2: F.max_pool2d, 3: F.max_pool3d}
_AVERAGE: dict[int, Callable[..., Any]] = {2: F.avg_pool2d, 3: F.avg_pool3d}
_ADAPTIVE_MAX: dict[int, Callable[..., Any]] = {2: F.adaptive_max_pool2d, 3: F.adaptive_max_pool3d}
_ADAPTIVE_AVERAGE: dict[int, Callable[..., Any]] = {2: F.adaptive_avg_pool2d, 3: F.adaptive_avg_pool3d}


class _Plan(NamedTuple):
    """Where the windows lie. `native` is the padding and ceil_mode with which torch places them alike, if any."""

    counts: Shape
    covering: Padding
    native: tuple[Shape, bool] | None


@functools.lru_cache(maxsize=512)
def _plan(sizes: Shape, window: Shape, strides: Shape, paddings: Shape, algorithm: str, ceil_mode: bool) -> _Plan:
    conv_geometry.check_steps(len(sizes), ksize=window, strides=strides)
    padding = conv_geometry.resolve_padding(paddings, algorithm, sizes, window, strides)
    counts = conv_geometry.window_counts(sizes, window, strides, padding, ceil_mode)
    covering = conv_geometry.covering_padding(sizes, window, strides, padding, counts)
    near = tuple(before for before, _ in padding)

    def fits(round_up: bool) -> bool:
        return all(
            0 <= before <= k // 2
            and size >= k
            and (count - 1) * stride < size + before
            and count == (size + 2 * before - k + (stride - 1) * round_up) // stride + 1
            for size, k, stride, before, count in zip(sizes, window, strides, near, counts)
        )

    return _Plan(counts, covering, next(((near, round_up) for round_up in (False, True) if fits(round_up)), None))


def _bins(sizes: Shape, ksize: Ints, global_pooling: bool, adaptive: bool) -> Shape:
    """The output's size, for global or adaptive pooling. Global pooling sets `ksize` to the input's size first."""
    return tuple(sizes if global_pooling else ksize) if adaptive else (1,) * len(ksize)


def _pool_shape(
    X: Meta,
    ksize: Ints,
    strides: Ints,
    paddings: Ints,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
    padding_algorithm: str,
    data_format: str,
) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(X.shape, data_format, len(ksize))
    if global_pooling or adaptive:
        counts = _bins(sizes, ksize, global_pooling, adaptive)
    else:
        counts = _plan(sizes, tuple(ksize), tuple(strides), tuple(paddings), padding_algorithm, ceil_mode).counts
    return conv_geometry.join_shape(batch, channels, counts, data_format)


def _lowest(x: Tensor) -> float:
    return max(torch.finfo(x.dtype).min, torch.finfo(torch.float32).min)


def _max_pool(x: Tensor, window: Ints, strides: Ints, plan: _Plan) -> Tensor:
    if plan.native:
        return _MAX[len(window)](x, window, strides, plan.native[0], ceil_mode=plan.native[1])
    return _MAX[len(window)](conv_geometry.pad_space(x, plan.covering, _lowest(x)), window, strides)


def _average_pool(x: Tensor, window: Ints, strides: Ints, plan: _Plan, exclusive: bool, clip_divisor: bool) -> Tensor:
    pool = _AVERAGE[len(window)]
    if plan.native:
        return pool(
            x, window, strides, *plan.native, not exclusive, None if exclusive or clip_divisor else math.prod(window)
        )
    means = pool(conv_geometry.pad_space(x, plan.covering), window, strides)
    if not exclusive and not clip_divisor:
        return means
    margins = [0 if exclusive else before for before, _ in plan.covering]
    counted = x.new_ones(1, 1, *[size + 2 * margin for size, margin in zip(x.shape[2:], margins)])
    rest = [(before - margin, after - margin) for (before, after), margin in zip(plan.covering, margins)]
    return means / pool(conv_geometry.pad_space(counted, rest), window, strides)


def _register_pool(rank: int, layout: str) -> None:
    ones, zeros = (1,) * rank, (0,) * rank

    @op(f"pool{rank}d", shape=_pool_shape, grad_reads=("X", "Out"), ignore=("is_test",), only={"use_quantizer": False})
    def pool(
        X: Tensor,
        *,
        pooling_type: str,
        ksize: Ints,
        strides: Ints = ones,
        paddings: Ints = zeros,
        global_pooling: bool = False,
        adaptive: bool = False,
        exclusive: bool = True,
        ceil_mode: bool = False,
        padding_algorithm: str = "EXPLICIT",
        data_format: str = layout,
        clip_divisor: bool = False,
    ) -> Tensor:
        """The maximum or mean of each window; with `adaptive`, `ksize` is the output's size.

        A mean counts only real cells if `exclusive`, and otherwise the whole window, even where it overhangs the
        padding. `clip_divisor` leaves the overhang out, as Paddle 2.x does.
        """
        if pooling_type not in ("max", "avg"):
            raise ValueError(f"pooling_type must be 'max' or 'avg', got {pooling_type!r}")
        if X.ndim != rank + 2:
            raise ValueError(f"the input must have {rank + 2} axes, got the shape {list(X.shape)}")
        x = conv_geometry.to_channels_first(X, data_format)
        if global_pooling or adaptive:
            table = _ADAPTIVE_MAX if pooling_type == "max" else _ADAPTIVE_AVERAGE
            return conv_geometry.to_layout(
                table[rank](x, _bins(x.shape[2:], ksize, global_pooling, adaptive)), data_format
            )
        plan = _plan(tuple(x.shape[2:]), tuple(ksize), tuple(strides), tuple(paddings), padding_algorithm, ceil_mode)
        if pooling_type == "max":
            return conv_geometry.to_layout(_max_pool(x, ksize, strides, plan), data_format)
        return conv_geometry.to_layout(_average_pool(x, ksize, strides, plan, exclusive, clip_divisor), data_format)

    @op(
        f"max_pool{rank}d_with_index", outputs=("Out", "Mask"), shape=_indexed_shape, lod=None, ignore=("pooling_type",)
    )
    def max_pool_with_index(
        X: Tensor,
        *,
        ksize: Ints,
        strides: Ints = ones,
        paddings: Ints = zeros,
        global_pooling: bool = False,
        adaptive: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Each window's maximum, and its position in the flattened image (int32; -1 for a window of padding)."""
        sizes = conv_geometry.split_shape(X.shape, "NCHW", rank)[2]
        if global_pooling or adaptive:
            out, positions = _ADAPTIVE_MAX[rank](X, _bins(sizes, ksize, global_pooling, adaptive), True)
            return out, positions.int()
        plan = _plan(sizes, tuple(ksize), tuple(strides), tuple(paddings), "EXPLICIT", False)
        out, positions = _MAX[rank](
            conv_geometry.pad_space(X, plan.covering, _lowest(X)), ksize, strides, return_indices=True
        )
        cells = torch.arange(math.prod(sizes), dtype=torch.int32, device=X.device).reshape(sizes)
        return out, conv_geometry.pad_space(cells, plan.covering, -1).take(positions)

    @op(
        "unpool" if rank == 2 else "unpool3d",
        shape=_unpool_shape,
        lod=None,
        grad=("X",),
        only={"unpooling_type": "max", "data_format": layout},
    )
    def unpool(
        X: Tensor, Indices: Tensor, *, ksize: Ints, strides: Ints = ones, paddings: Ints = zeros, output_size: Ints = ()
    ) -> Tensor:
        """Put each value of X at the position that max pooling took it from, among zeros."""
        shape = _unpool_shape(X, ksize, strides, paddings, output_size)
        empty = X.new_zeros(shape).flatten(2)
        return empty.scatter(2, Indices.flatten(2).long(), X.flatten(2)).reshape(shape)


def _indexed_shape(
    X: Meta, ksize: Ints, strides: Ints, paddings: Ints, global_pooling: bool, adaptive: bool
) -> dict[str, Any]:
    shape = _pool_shape(X, ksize, strides, paddings, global_pooling, adaptive, False, "EXPLICIT", "NCHW")
    return {"Out": shape, "Mask": Meta(shape, torch.int32)}


def _unpool_shape(X: Meta | Tensor, ksize: Ints, strides: Ints, paddings: Ints, output_size: Ints) -> Shape:
    batch, channels, sizes = conv_geometry.split_shape(X.shape, "NCHW", len(ksize))
    natural: Sequence[int] = [
        -1 if size < 0 else (size - 1) * stride - 2 * padding + k
        for size, k, stride, padding in zip(sizes, ksize, strides, paddings)
    ]
    return (batch, channels, *(output_size if any(output_size) else natural))


_register_pool(2, "NCHW")
_register_pool(3, "NCDHW")


def _pyramid_shape(X: Meta, pyramid_height: int) -> Shape:
    batch, channels, _ = conv_geometry.split_shape(X.shape, "NCHW", 2)
    return batch, channels * (4**pyramid_height - 1) // 3


@op("spp", shape=_pyramid_shape, lod=None, grad_reads=("X", "Out"))
def spatial_pyramid_pool(X: Tensor, *, pyramid_height: int, pooling_type: str) -> Tensor:
    """Pool X [N, C, H, W] into 1, 4, 16... bins, and join the flattened results: [N, C * (4^height - 1) / 3]."""
    if pooling_type not in ("max", "avg"):
        raise ValueError(f"pooling_type must be 'max' or 'avg', got {pooling_type!r}")
    levels, sizes = [], X.shape[2:]
    for bins in (2**level for level in range(pyramid_height)):
        window = [-(-size // bins) for size in sizes]
        spare = [k * bins - size for k, size in zip(window, sizes)]
        plan = _Plan((bins, bins), [((cells + 1) // 2, cells // 2) for cells in spare], None)
        if pooling_type == "max":
            levels.append(_max_pool(X, window, window, plan))
        else:
            levels.append(_average_pool(X, window, window, plan, exclusive=True, clip_divisor=False))
    return torch.cat([level.flatten(1) for level in levels], 1)
