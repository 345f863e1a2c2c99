"""Pooling over regions that are not upright rectangles: bins with learnt shifts, and quadrilaterals."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import rounded
from fluid_on_torch.ops.detection.per_image import check_shape, widened
from fluid_on_torch.ops.detection.roi_pool import pixel_table, pooled_shape, region_images
from fluid_on_torch.ops.schema.attributes import Ints
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta

_NEAR = 1e-4


def _sample(table: Tensor, size: torch.Size, planes: Tensor, y: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums [..., channels] of bilinear samples [..., samples], which are moved inside their plane."""
    taps = []
    for at, length in zip((y, x), size):
        at = at.nan_to_num().clamp(0, length - 1)
        low = at.detach().floor()
        taps.append((torch.stack([low, at.detach().ceil()], -1).long(), torch.stack([1 - (at - low), at - low], -1)))
    (rows, down), (columns, across) = taps
    pixels = ((planes[..., None, None] * size[0] + rows) * size[1])[..., None] + columns[..., None, :]
    shares = ((weights[..., None] * down)[..., None] * across[..., None, :]).to(table.dtype)
    bags, shares = (part.flatten(-3).flatten(0, -2) for part in (pixels, shares))
    sums = F.embedding_bag(bags, table, mode="sum", per_sample_weights=shares)
    return sums.view(*pixels.shape[:-3], table.shape[1])


def _deformable_shape(
    Input: Meta, ROIs: Meta, output_dim: int, pooled_height: int, pooled_width: int, group_size: Ints, part_size: Ints
) -> dict[str, Meta]:
    for name, pair in (("group_size", group_size), ("part_size", part_size)):
        if len(pair) != 2 or min(pair) <= 0:
            raise ValueError(f"{name} must be two positive numbers, got {list(pair)}")
    return dict.fromkeys(("Output", "TopCount"), pooled_shape(Input, ROIs, pooled_height, pooled_width, output_dim))


@op(
    "deformable_psroi_pooling",
    outputs=("Output", "TopCount"),
    shape=_deformable_shape,
    lod=None,
    grad=("Input", "Trans"),
    grad_reads=("Input", "ROIs", "Trans", "TopCount"),
)
def deformable_psroi_pooling(
    Input: Tensor,
    ROIs: Ragged,
    Trans: Tensor,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: Ints,
    pooled_height: int,
    pooled_width: int,
    part_size: Ints,
    sample_per_part: int,
    trans_std: float,
) -> tuple[Tensor, Tensor]:
    """The mean of samples in bins that Trans [regions, 2 · classes, *part_size] shifts, and how many were inside."""
    images, groups = region_images(Input, ROIs), group_size[0] * group_size[1]
    classes = 1 if no_trans else Trans.shape[1] // 2
    if output_dim * groups > Input.shape[1] or not classes or output_dim % classes:
        raise ValueError(
            f"output_dim={output_dim} must be a multiple of the {classes} classes of Trans, and Input needs that many"
            f" channels for each of {groups} groups; it has {Input.shape[1]}"
        )
    corners = rounded(widened(ROIs.data.detach()))
    shifts = corners.new_zeros(len(images), 2, *part_size) if no_trans else Trans[: len(images)] * trans_std
    if shifts.shape[1:].numel() != 2 * classes * part_size[0] * part_size[1] or len(shifts) != len(images):
        check_shape(Trans, "Trans", len(images), 2 * classes, *part_size)
    shifts = shifts.reshape(len(images), classes, 2, *part_size)
    bins = [torch.arange(count, device=Input.device) for count in (pooled_height, pooled_width)]
    parts = [(own.to(corners.dtype) / len(own) * count).long() for own, count in zip(bins, part_size)]
    shifts = shifts[:, :, :, parts[0][:, None], parts[1]]
    samples = torch.arange(sample_per_part, device=Input.device)
    points = []
    for axis, own, sample in (
        (1, bins[0][:, None], samples.repeat_interleave(sample_per_part)),
        (0, bins[1], samples.repeat(sample_per_part)),
    ):
        start = corners[:, axis, None, None, None] * spatial_scale - 0.5
        length = ((corners[:, axis + 2, None, None, None] + 1) * spatial_scale - 0.5 - start).clamp(min=0.1)
        step = length / len(own)
        first = own * step + start + shifts[:, :, axis] * length
        points.append(first[..., None] + sample * (step / sample_per_part)[..., None])
    (y, x), (height, width) = points, Input.shape[2:]
    inside = ((y >= -0.5) & (y <= height - 0.5) & (x >= -0.5) & (x <= width - 0.5)).to(y.dtype)
    counts = inside.sum(-1, keepdim=True)
    row_group, column_group = (own * count // len(own) for own, count in zip(bins, group_size))
    planes = (images[:, None] * classes + torch.arange(classes, device=Input.device))[:, :, None, None] * groups
    planes = planes + row_group[:, None] * group_size[1] + column_group
    table = pixel_table(Input[:, : output_dim * groups].unflatten(1, (classes, -1)).flatten(0, 1), groups)
    means = _sample(table, Input.shape[2:], planes, y, x, inside / counts.clamp(min=1))
    return means.movedim(-1, 2).flatten(1, 2), counts.expand_as(means).movedim(-1, 2).flatten(1, 2).to(Input.dtype)


def _homographies(corners: Tensor, height: int, width: int) -> Tensor:
    """Matrices [n, 3, 3] from output pixels to quadrilaterals [n, 4, 2], which keep their shape if `width` allows."""
    first, second, third, fourth = corners.unbind(1)
    sides = (corners - corners.roll(-1, 1)).square().sum(2).sqrt()
    down = max(height, 2) - 1
    across = rounded((sides[:, 0] + sides[:, 2]) * down / (sides[:, 1] + sides[:, 3]))
    spans = torch.stack([across.nan_to_num(0, 0).clamp(max=width - 1).clamp(min=1), torch.full_like(across, down)], 1)

    def cross(a: Tensor, b: Tensor) -> Tensor:
        return (a[:, 0] * b[:, 1] - b[:, 0] * a[:, 1]).double()

    right, bottom, skew = second - third, fourth - third, first - second + third - fourth
    tilt = torch.stack([cross(skew, bottom), cross(right, skew)], 1) / (cross(right, bottom)[:, None] + 1e-5)
    tilt, ends = (tilt / spans).to(corners.dtype), torch.stack([second, fourth], 2)
    linear = (ends - first[:, :, None] + (tilt * spans)[:, None] * ends) / spans[:, None]
    return torch.cat([torch.cat([linear, first[:, :, None]], 2), F.pad(tilt, (0, 1), value=1)[:, None]], 1)


def _inside(corners: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Whether points [n, h, w] are on an edge of their quadrilateral, or have an odd number of edges to their right."""
    x0, y0 = corners.permute(2, 1, 0)[..., None, None]
    x1, y1 = x0.roll(-1, 0), y0.roll(-1, 0)

    def between(value: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (torch.minimum(a, b) - value < _NEAR) & (value - torch.maximum(a, b) < _NEAR)

    level, gap = (y0 - y1).abs() < _NEAR, (y - y0) * (x1 - x0) / (y1 - y0) + x0 - x
    along = ((y - y0).abs() < _NEAR) & ((y - y1).abs() < _NEAR) & between(x, x0, x1)
    on_edge = torch.where(level, along, (gap.abs() < _NEAR) & between(y, y0, y1))
    crossed = ~level & between(y, y0, y1) & (y - torch.minimum(y0, y1) >= _NEAR) & (gap > _NEAR)
    return on_edge.any(0) | (crossed.sum(0) % 2 == 1)


def _perspective_shape(X: Meta, ROIs: Meta, transformed_height: int, transformed_width: int) -> dict[str, Meta]:
    check_shape(ROIs, "ROIs", -1, 8)
    return {
        "Out": pooled_shape(X, ROIs, transformed_height, transformed_width),
        "Mask": pooled_shape(X, ROIs, transformed_height, transformed_width, 1)._replace(dtype=torch.int32),
        "TransformMatrix": Meta((ROIs.shape[0], 9)),
    }


@op(
    "roi_perspective_transform",
    outputs=("Out", "Mask", "TransformMatrix"),
    unused=("Out2InIdx", "Out2InWeights"),
    shape=_perspective_shape,
    lod="ROIs",
    grad=("X",),
)
def roi_perspective_transform(
    X: Tensor, ROIs: Ragged, *, spatial_scale: float = 1.0, transformed_height: int = 1, transformed_width: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Straighten quadrilaterals [regions, 8], given clockwise from the top left. Mask is 1 where Out has a sample."""
    images = region_images(X, ROIs, width=8)
    corners = (widened(ROIs.data.detach()) * spatial_scale).unflatten(1, (4, 2))
    matrices = _homographies(corners, transformed_height, transformed_width)
    rows, columns = (torch.arange(count, device=X.device) for count in (transformed_height, transformed_width))
    per_column, per_row, constant = matrices.permute(2, 1, 0)[..., None, None]
    u, v, w = per_column * columns + per_row * rows[:, None] + constant
    x, y = u / w, v / w
    mask = _inside(corners, x, y)
    for at, length in zip((y, x), X.shape[2:]):
        mask &= (at + 0.5 >= _NEAR) & (length - 0.5 - at >= _NEAR)
    warped = _sample(pixel_table(X), X.shape[2:], images[:, None, None], y[..., None], x[..., None], mask[..., None])
    return warped.permute(0, 3, 1, 2), mask[:, None].int(), matrices.flatten(1).to(X.dtype)
