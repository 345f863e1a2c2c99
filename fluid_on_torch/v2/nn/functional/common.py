"""Products, look-ups, dropout, padding and resizing."""

from __future__ import annotations

from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, default_main_program, emit
from fluid_on_torch.framework import mode as running
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.eager.linear import fused_linear
from fluid_on_torch.framework.tensor import math, reduce
from fluid_on_torch.framework.tensor.operands import prefix_for
from fluid_on_torch.framework.tensor.v2_operands import Axes, as_list
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.nn.interpolate import _size_operands
from fluid_on_torch.layers.tensor.search_sort import one_hot_v2
from fluid_on_torch.v2.nn.functional import pooling

__all__ = [
    "cosine_similarity", "dropout", "dropout2d", "dropout3d", "embedding", "grid_sample", "interpolate",
    "label_smooth", "linear", "one_hot", "pad", "pixel_shuffle", "sequence_mask", "unfold", "upsample",
]  # fmt: skip


def linear(x: Value, weight: Value, bias: Value | None = None, name: str | None = None) -> Value:
    """x [..., in] @ weight [in, out] + bias."""
    if (fused := fused_linear(x, weight, bias)) is not None:
        return fused
    name = prefix_for("linear", name)
    out = emit("matmul_v2", name=name, X=x, Y=weight)
    return out if bias is None else emit("elementwise_add", name=name, X=out, Y=bias)


def embedding(
    x: Value, weight: Value, padding_idx: int | None = None, sparse: bool = False, name: str | None = None
) -> Value:
    """The rows `x` of `weight`, and zeros for `padding_idx`."""
    rows = weight.shape[0]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ValueError(f"embedding: padding_idx must lie in [{-rows}, {rows}), got {padding_idx}")
    padding = -1 if padding_idx is None else padding_idx % rows
    return emit("lookup_table_v2", layer="embedding", name=name, W=weight, Ids=x, padding_idx=padding, is_sparse=sparse)


def one_hot(x: Value, num_classes: int, name: str | None = None) -> Value:
    """Classes [...] as float32 vectors [..., num_classes]."""
    return one_hot_v2(x, num_classes)


def label_smooth(label: Value, prior_dist: Value | None = None, epsilon: float = 0.1, name: str | None = None) -> Value:
    """Move a share `epsilon` of each row onto a prior, uniform if absent."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon must lie in [0, 1], got {epsilon}")
    return emit("label_smooth", name=name, X=label, PriorDist=prior_dist, epsilon=float(epsilon))


def sequence_mask(x: Value, maxlen: Any = None, dtype: DTypeLike = "int64", name: str | None = None) -> Value:
    """For lengths [...], rows [..., maxlen] with that many ones."""
    return layers.sequence_mask(x, maxlen, dtype, name)


def cosine_similarity(x1: Value, x2: Value, axis: int = 1, eps: float = 1e-8) -> Value:
    """x1 · x2 / max(|x1| |x2|, eps) along an axis."""
    squares = reduce.sum(x1 * x1, axis) * reduce.sum(x2 * x2, axis)
    return reduce.sum(x1 * x2, axis) / emit("sqrt", X=math.clip(squares, eps * eps))


def dropout(
    x: Value,
    p: float = 0.5,
    axis: Axes = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Value:
    """Zero values at random, or whole slices if `axis` names the axes along which the mask varies."""
    check_choice("dropout", "mode", mode, ("upscale_in_train", "downscale_in_infer"))
    if p == 0:
        return x
    seed = default_main_program().random_seed
    return emit(
        "dropout" if axis is None else "dropout_nd",
        name=name,
        X=x,
        dropout_prob=float(p),
        is_test=not training,
        fix_seed=bool(seed),
        seed=seed,
        dropout_implementation="downgrade_in_infer" if mode == "downscale_in_infer" else mode,
        axis=[index % len(x.shape) for index in as_list(axis)] or None,
    )


def dropout2d(
    x: Value, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Value:
    """Zero whole channels of images."""
    return dropout(x, p, [0, data_format.index("C")], training, name=name)


def dropout3d(
    x: Value, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Value:
    """Zero whole channels of volumes."""
    return dropout2d(x, p, training, data_format, name)


def pad(
    x: Value, pad: Any, mode: str = "constant", value: float = 0.0, data_format: str = "NCHW", name: str | None = None
) -> Value:
    """Pad the spatial axes by [left, right, top, bottom, front, back], which starts from the last of them.

    A constant padding with a pair for every axis starts from the first axis instead.
    """
    check_choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    rank, last = len(x.shape) - 2, data_format.upper().endswith("C")
    if isinstance(pad, Value) and not running.eager:
        rest = [layers.zeros([6 - 2 * rank], pad.dtype)] * (rank < 3)
        amounts: dict[str, Any] = {"Paddings": layers.concat([pad, *rest]), "paddings": []}
    else:
        sides = as_list(pad) * (2 * rank if isinstance(pad, int) else 1)
        if mode == "constant" and len(sides) == 2 * len(x.shape):
            return emit("pad", name=name, X=x, paddings=sides, pad_value=float(value))
        if rank not in (1, 2, 3) or len(sides) != 2 * rank:
            raise ValueError(f"pad: the shape {list(x.shape)} needs two amounts for each spatial axis, got {sides}")
        amounts = {"paddings": sides + [0] * (6 - 2 * rank)}
    added = list(range(2 - last, 5 - last - rank))
    volume = layers.unsqueeze(x, added) if added else x
    layout = "NDHWC" if last else "NCDHW"
    out = emit("pad3d", name=name, X=volume, mode=mode, value=float(value), data_format=layout, **amounts)
    return layers.squeeze(out, added) if added else out


def interpolate(
    x: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Value:
    """Resize to `size` or by `scale_factor`. "area" is an adaptive mean."""
    method, rank = mode.lower(), len(x.shape) - 2
    check_choice("interpolate", "mode", method, ("nearest", "linear", "bilinear", "bicubic", "trilinear", "area"))
    check_choice("interpolate", "align_mode", align_mode, (0, 1))
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate: give either size or scale_factor, got {size} and {scale_factor}")
    if align_corners and method == "nearest":
        raise ValueError("interpolate: align_corners has no meaning for the mode 'nearest'")
    if method == "area":
        if size is None:
            raise ValueError("interpolate: the mode 'area' needs a size")
        return pooling.adaptive(rank, "avg", x, size, False, data_format, name)
    helper, target = LayerHelper(f"{method}_interp_v2", name=name), dict[str, Any](out_d=-1, out_h=-1, out_w=-1)
    if size is not None:
        target |= _size_operands(helper, size if isinstance(size, Value) and not running.eager else as_list(size), rank)
    elif isinstance(scale_factor, Value) and not running.eager:
        target["Scale"] = scale_factor
    else:
        scales = [float(scale) for scale in as_list(scale_factor)]
        if min(scales) <= 0:
            raise ValueError(f"interpolate: scale_factor must be positive, got {scale_factor}")
        target["scale"] = scales * (rank if len(scales) == 1 else 1)
    layout = "NHWC" if data_format.upper().endswith("C") else "NCHW"
    attrs = {"interp_method": method, "align_corners": align_corners, "align_mode": align_mode, "data_layout": layout}
    return helper.emit(helper.layer_type, X=x, **attrs, **target)


upsample = interpolate


def pixel_shuffle(x: Value, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Value:
    """[N, C·r², H, W] as [N, C, H·r, W·r]."""
    return emit("pixel_shuffle", name=name, X=x, upscale_factor=upscale_factor, data_format=data_format)


def grid_sample(
    x: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Value:
    """Read images at the points of `grid` [N, H, W, 2], which run from -1 to 1."""
    return emit(
        "grid_sampler", name=name, X=x, Grid=grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )


def unfold(
    x: Value, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1, name: str | None = None
) -> Value:
    """The windows of images as columns [N, C · window, count]."""
    return layers.unfold(x, kernel_sizes, strides, paddings, dilations, name)
