"""Pooling features [n, channels, h, w] over regions [r, 4] with a LoD, into [r, channels, rows, columns].

`spatial_scale` takes the regions' coordinates to the features'.
"""

from __future__ import annotations

from collections.abc import Sequence

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.layers.detection.arguments import SEQUENCE, check_tensors, check_types
from fluid_on_torch.layers.utils import convert_to_list

__all__ = ["deformable_roi_pooling", "prroi_pool", "psroi_pool", "roi_align", "roi_perspective_transform", "roi_pool"]

_ONE_GROUP = [1, 1]


def roi_pool(
    input: Value,
    rois: Value,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    rois_lod: Value | None = None,
) -> Value:
    """The maximum of each bin. `rois_lod` [n + 1] gives the images' offsets in place of a LoD.

    Args:
        rois: Regions [r, 4] as (x1, y1, x2, y2) in the image's pixels, with a LoD by image.
        pooled_height: The rows of bins. The result is [r, channels, pooled_height, pooled_width].
        spatial_scale: The size of the feature map over that of the image.
    """
    return emit(
        "roi_pool",
        X=input,
        ROIs=rois,
        RoisLod=rois_lod,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=spatial_scale,
    )


def roi_align(
    input: Value,
    rois: Value,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    name: str | None = None,
    rois_lod: Value | None = None,
) -> Value:
    """The mean of `sampling_ratio`² bilinear samples in each bin, or by default of about one for each pixel.

    Args:
        rois: Regions [r, 4] as (x1, y1, x2, y2) in the image's pixels, with a LoD by image.
        pooled_height: The rows of bins. The result is [r, channels, pooled_height, pooled_width].
        spatial_scale: The size of the feature map over that of the image.
    """
    check_tensors("roi_align", FLOATS, input=input, rois=rois)
    return emit(
        "roi_align",
        name=name,
        X=input,
        ROIs=rois,
        RoisLod=rois_lod,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
    )


def psroi_pool(
    input: Value,
    rois: Value,
    output_channels: int,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    name: str | None = None,
) -> Value:
    """The mean of each bin, over channels of its own: `input` has output_channels · rows · columns.

    Args:
        rois: Regions [r, 4] as (x1, y1, x2, y2) in the image's pixels, with a LoD by image.
        spatial_scale: The size of the feature map over that of the image.
        pooled_height: The rows of bins. The result is [r, channels, pooled_height, pooled_width].
    """
    check_types(
        "psroi_pool", int, output_channels=output_channels, pooled_height=pooled_height, pooled_width=pooled_width
    )
    check_types("psroi_pool", float, spatial_scale=spatial_scale)
    return emit(
        "psroi_pool",
        name=name,
        X=input,
        ROIs=rois,
        output_channels=output_channels,
        spatial_scale=spatial_scale,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
    )


def prroi_pool(
    input: Value,
    rois: Value,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    batch_roi_nums: Value | None = None,
    name: str | None = None,
) -> Value:
    """The exact mean of the interpolated features over each bin. `batch_roi_nums` [n] may stand in for a LoD.

    Args:
        rois: Regions [r, 4] as (x1, y1, x2, y2) in the image's pixels, with a LoD by image.
        spatial_scale: The size of the feature map over that of the image.
        pooled_height: The rows of bins. The result is [r, channels, pooled_height, pooled_width].
    """
    check_types("prroi_pool", int, pooled_height=pooled_height, pooled_width=pooled_width)
    check_types("prroi_pool", float, spatial_scale=spatial_scale)
    return emit(
        "prroi_pool",
        name=name,
        X=input,
        ROIs=rois,
        BatchRoINums=batch_roi_nums,
        spatial_scale=spatial_scale,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
    )


def deformable_roi_pooling(
    input: Value,
    rois: Value,
    trans: Value,
    no_trans: bool = False,
    spatial_scale: float = 1.0,
    group_size: Sequence[int] = _ONE_GROUP,
    pooled_height: int = 1,
    pooled_width: int = 1,
    part_size: Sequence[int] | None = None,
    sample_per_part: int = 1,
    trans_std: float = 0.1,
    position_sensitive: bool = False,
    name: str | None = None,
) -> Value:
    """The mean of samples in bins that `trans` [r, 2, *part_size] shifts, in units of `trans_std` region sizes.

    Args:
        rois: Regions [r, 4] as (x1, y1, x2, y2) in the image's pixels, with a LoD by image.
        no_trans: Leaves the bins where they are.
        spatial_scale: The size of the feature map over that of the image.
        pooled_height: The rows of bins. The result is [r, channels, pooled_height, pooled_width].
        sample_per_part: The samples along each side of a bin.
        position_sensitive: Gives each bin channels of its own.
    """
    part_size = [pooled_height, pooled_width] if part_size is None else part_size
    check_tensors("deformable_roi_pooling", FLOATS, input=input, rois=rois, trans=trans)
    check_types("deformable_roi_pooling", SEQUENCE, group_size=group_size, part_size=part_size)
    return emit(
        "deformable_psroi_pooling",
        name=name,
        Input=input,
        ROIs=rois,
        Trans=trans,
        no_trans=no_trans,
        output_dim=input.shape[1] // (pooled_height * pooled_width if position_sensitive else 1),
        spatial_scale=spatial_scale,
        group_size=convert_to_list(group_size, 2, "group_size"),
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        part_size=convert_to_list(part_size, 2, "part_size"),
        sample_per_part=sample_per_part,
        trans_std=trans_std,
    )


def roi_perspective_transform(
    input: Value,
    rois: Value,
    transformed_height: int,
    transformed_width: int,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> tuple[Value, Value, Value]:
    """Straighten quadrilaterals [r, 8]. Also a mask [r, 1, rows, columns] of the samples, and the matrices [r, 9].

    Args:
        spatial_scale: The size of the feature map over that of the image.
    """
    layer = "roi_perspective_transform"
    check_tensors(layer, ["float32"], input=input, rois=rois)
    check_types(layer, int, transformed_height=transformed_height, transformed_width=transformed_width)
    check_types(layer, float, spatial_scale=spatial_scale)
    return emit(
        layer,
        name=name,
        outputs=("Out", "Mask", "TransformMatrix"),
        X=input,
        ROIs=rois,
        transformed_height=transformed_height,
        transformed_width=transformed_width,
        spatial_scale=spatial_scale,
    )
