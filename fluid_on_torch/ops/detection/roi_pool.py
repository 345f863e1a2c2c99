"""Pooling features [n, channels, h, w] over regions, into [regions, channels, rows, columns].

Each bin is a weighted sum or a maximum of some pixels, which is what `embedding_bag` computes, in one call for all
bins and channels and without a copy of what it gathers.
"""

from __future__ import annotations

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import rounded
from fluid_on_torch.ops.detection.per_image import check_shape, images_of, widened
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta


def pooled_shape(features: Meta, regions: Meta, rows: int, columns: int, channels: int | None = None) -> Meta:
    """The declaration of a pooled output."""
    check_shape(features, "the features", -1, -1, -1, -1)
    if min(rows, columns) <= 0:
        raise ValueError(f"the output's height and width must be positive, got {rows} and {columns}")
    return Meta((regions.shape[0], features.shape[1] if channels is None else channels, rows, columns))


def region_images(
    features: Tensor, regions: Ragged, counts: Tensor | None = None, offsets: Tensor | None = None, width: int = 4
) -> Tensor:
    """Each region's image, by the images' counts or offsets, or else by the regions' LoD."""
    check_shape(regions.data, "ROIs", -1, width)
    if not regions.data.isfinite().all():
        raise ValueError("ROIs must be finite, but they hold an infinity or a NaN")
    return images_of(regions, "ROIs", len(features), counts if offsets is None else offsets.flatten().diff()).ids


def pixel_table(features: Tensor, groups: int = 1) -> Tensor:
    """[n, channels · groups, h, w] as rows [n · groups · h · w, channels]."""
    return features.unflatten(1, (-1, groups)).movedim(1, -1).flatten(0, -2).contiguous()


def _range(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _per_bin(length: Tensor, bins: int) -> Tensor:
    """A true division: torch multiplies by a number's reciprocal on some devices, which can move a bin's edge."""
    return length / length.new_full((1,), bins)


def _bags(rows: Tensor, columns: Tensor, planes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The pixels of each bin, given those that it covers on each axis as masks [regions, bins, size].

    Returns the pixels' rows in a table whose images start at `planes`, where each bin's begin, and the pixels'
    places in the two flattened masks. A mask's run must have no gap.
    """
    height, width = rows.shape[2], columns.shape[2]
    y_bin, x_bin = (torch.arange(mask.shape[:2].numel(), device=mask.device) for mask in (rows, columns))
    y_bin, x_bin = y_bin.view(*rows.shape[:2], 1), x_bin.view(len(columns), 1, columns.shape[1])
    top, left = rows.byte().argmax(2)[:, :, None], columns.byte().argmax(2)[:, None]
    across = columns.sum(2)[:, None]
    sizes = rows.sum(2)[:, :, None] * across
    starts, bag = sizes.flatten().cumsum(0) - sizes.flatten(), torch.repeat_interleave(sizes.flatten())

    def each(per_bin: Tensor) -> Tensor:
        return per_bin.expand_as(sizes).flatten().index_select(0, bag)

    place, run = _range(len(bag), bag) - starts.index_select(0, bag), each(across)
    down = place // run
    right = place - down * run
    pixels = each((planes * height + top) * width + left) + down * width + right
    return pixels, starts, each(y_bin * height + top) + down, each(x_bin * width + left) + right


def _weighted_sums(table: Tensor, planes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Pool with weights that are products of one for each axis, [regions, bins, size]."""
    touched = [weights.detach() != 0 for weights in (rows, columns)]
    spans = [(own.cumsum(2) > 0) & (own.flip(2).cumsum(2).flip(2) > 0) for own in touched]
    pixels, starts, y, x = _bags(spans[0], spans[1], planes)
    weights = (rows.flatten().index_select(0, y) * columns.flatten().index_select(0, x)).to(table.dtype)
    sums = F.embedding_bag(pixels, table, starts, mode="sum", per_sample_weights=weights)
    return sums.view(len(rows), rows.shape[1], columns.shape[1], table.shape[1]).permute(0, 3, 1, 2)


def _covered(starts: Tensor, ends: Tensor, size: int) -> Tensor:
    """A mask [regions, bins, size] of the pixels that each bin touches."""
    pixels = _range(size, starts)
    return (pixels >= starts.floor()[:, :, None]) & (pixels < ends.ceil()[:, :, None])


def _shape(X: Meta, ROIs: Meta, pooled_height: int, pooled_width: int, spatial_scale: float) -> Meta:
    check_shape(ROIs, "ROIs", -1, 4)
    if spatial_scale <= 0:
        raise ValueError(f"spatial_scale must be positive, got {spatial_scale}")
    return pooled_shape(X, ROIs, pooled_height, pooled_width)


def _max_shape(X: Meta, ROIs: Meta, pooled_height: int, pooled_width: int, spatial_scale: float) -> dict[str, Meta]:
    pooled = _shape(X, ROIs, pooled_height, pooled_width, spatial_scale)
    return {"Out": pooled, "Argmax": pooled._replace(dtype=torch.int64)}


@op(
    "roi_pool",
    outputs=("Out", "Argmax"),
    shape=_max_shape,
    lod=None,
    grad=("X",),
    grad_reads=("X", "ROIs", "RoisLod", "RoisNum", "Argmax"),
)
def roi_pool(
    X: Tensor,
    ROIs: Ragged,
    RoisLod: Tensor | None = None,
    RoisNum: Tensor | None = None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    wanted: Collection[str] = ("Out", "Argmax"),
) -> tuple[Tensor, Tensor | None]:
    """The maximum of each bin of whole pixels, and its place in the image; 0 and -1 for a bin outside it."""
    images = region_images(X, ROIs, RoisNum, RoisLod)
    corners = rounded(widened(ROIs.data.detach()) * spatial_scale).float()
    masks = []
    for axis, bins, size in ((1, pooled_height, X.shape[2]), (0, pooled_width, X.shape[3])):
        start = corners[:, axis, None]
        edges = _range(bins + 1, start) * _per_bin((corners[:, axis + 2, None] - start + 1).clamp(min=1), bins)
        masks.append(_covered(start + edges[:, :-1].floor(), start + edges[:, 1:].ceil(), size))
    pixels, starts, _, _ = _bags(masks[0], masks[1], images[:, None, None])
    maxima, _, sizes, places = torch.embedding_bag(pixel_table(X), pixels, starts, mode=2)
    shape = (len(images), pooled_height, pooled_width, X.shape[1])
    pooled = maxima.view(shape).permute(0, 3, 1, 2)
    if "Argmax" not in wanted:
        return pooled, None
    return pooled, torch.where(sizes[:, None] > 0, places % X.shape[2:].numel(), -1).view(shape).permute(0, 3, 1, 2)


def _sampled_weights(start: Tensor, length: Tensor, bins: int, size: int, samples: int) -> Tensor:
    """Each pixel's share [regions, bins, size] in the mean of evenly spaced, linearly interpolated samples."""
    start, step = start[:, None, None], _per_bin(length, bins)[:, None, None]
    count = torch.full_like(step, samples) if samples > 0 else step.ceil()
    number = _range(int(count.max().clamp(min=0)) if len(count) else 0, start)
    at = start + _range(bins, start)[:, None] * step + (number + 0.5) * step / count.clamp(min=1)
    share = ((number < count) & (at >= -1) & (at <= size)) / count.clamp(min=1)
    at = at.clamp(0, size - 1)
    low, beyond = at.long(), at.frac() * share
    weights = at.new_zeros(len(at), bins, size).scatter_add_(2, low, share - beyond)
    return weights.scatter_add_(2, (low + 1).clamp(max=size - 1), beyond)


@op("roi_align", shape=_shape, lod=None, grad=("X",))
def roi_align(
    X: Tensor,
    ROIs: Ragged,
    RoisLod: Tensor | None = None,
    RoisNum: Tensor | None = None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """The mean of `sampling_ratio`² bilinear samples in each bin, or by default of about one for each pixel."""
    images = region_images(X, ROIs, RoisNum, RoisLod)
    corners = widened(ROIs.data.detach()) * spatial_scale - 0.5 * aligned
    lengths = (corners[:, 2:] - corners[:, :2]).clamp(min=-torch.inf if aligned else 1)
    rows = _sampled_weights(corners[:, 1], lengths[:, 1], pooled_height, X.shape[2], sampling_ratio)
    columns = _sampled_weights(corners[:, 0], lengths[:, 0], pooled_width, X.shape[3], sampling_ratio)
    return _weighted_sums(pixel_table(X), images[:, None, None], rows, columns)


def _sensitive_shape(X: Meta, ROIs: Meta, pooled_height: int, pooled_width: int, output_channels: int) -> Meta:
    check_shape(
        X, "X, with a channel for each output and bin,", -1, output_channels * pooled_height * pooled_width, -1, -1
    )
    return pooled_shape(X, ROIs, pooled_height, pooled_width, output_channels)


@op("psroi_pool", shape=_sensitive_shape, lod=None, grad=("X",))
def psroi_pool(
    X: Tensor,
    ROIs: Ragged,
    RoisNum: Tensor | None = None,
    *,
    output_channels: int,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Tensor:
    """R-FCN's position-sensitive mean: each bin reads channels of its own."""
    images, groups = region_images(X, ROIs, RoisNum), pooled_height * pooled_width
    check_shape(X, "X", -1, output_channels * groups, -1, -1)
    corners = rounded(widened(ROIs.data.detach()))
    weights = []
    for axis, bins, size in ((1, pooled_height, X.shape[2]), (0, pooled_width, X.shape[3])):
        start, end = corners[:, axis, None] * spatial_scale, (corners[:, axis + 2, None] + 1) * spatial_scale
        edges = _range(bins + 1, start) * _per_bin((end - start).clamp(min=0.1), bins) + start
        covered = _covered(edges[:, :-1], edges[:, 1:], size).to(corners.dtype)
        weights.append(covered / covered.sum(2, keepdim=True).clamp(min=1))
    planes = images[:, None, None] * groups + _range(groups, images).view(pooled_height, pooled_width)
    return _weighted_sums(pixel_table(X, groups), planes, *weights)


def _integrated_weights(start: Tensor, end: Tensor, bins: int, size: int) -> Tensor:
    """Each pixel's share [regions, bins, size] in the mean over a bin of the linearly interpolated signal."""
    step = _per_bin((end - start).clamp(min=0), bins)[:, None, None]
    reach = (start[:, None, None] + _range(bins + 1, start)[:, None] * step - _range(size, start)).clamp(-1, 1)
    return (reach - reach * reach.abs() / 2).diff(dim=1) * ((step > 0) / torch.where(step > 0, step, 1))


@op("prroi_pool", shape=_shape, lod=None, grad=("X", "ROIs"), grad_reads=("X", "ROIs", "BatchRoINums", "Out"))
def prroi_pool(
    X: Tensor,
    ROIs: Ragged,
    BatchRoINums: Tensor | None = None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Tensor:
    """The exact mean over each bin of the bilinear interpolation, which has a gradient for the regions too."""
    images = region_images(X, ROIs, BatchRoINums)
    left, top, right, bottom = (widened(ROIs.data) * spatial_scale).unbind(1)
    rows = _integrated_weights(top, bottom, pooled_height, X.shape[2])
    columns = _integrated_weights(left, right, pooled_width, X.shape[3])
    return _weighted_sums(pixel_table(X), images[:, None, None], rows, columns)
