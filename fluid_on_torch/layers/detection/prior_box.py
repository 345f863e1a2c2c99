"""Default boxes for each cell of a feature map, and SSD's head that predicts from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.layers.detection.arguments import SEQUENCE, as_floats, check_tensors, check_types, width_and_height
from fluid_on_torch.layers.nn.conv import conv2d
from fluid_on_torch.layers.tensor.manipulation import concat, flatten, reshape, transpose

__all__ = ["anchor_generator", "density_prior_box", "multi_box_head", "prior_box"]

VARIANCE = [0.1, 0.1, 0.2, 0.2]
_UNSET_STEPS = [0.0, 0.0]
_SQUARE = [1.0]


def prior_box(
    input: Value,
    image: Value,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = _SQUARE,
    variance: Sequence[float] = VARIANCE,
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = _UNSET_STEPS,
    offset: float = 0.5,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    """SSD's normalized priors for the cells of `input`, and their variances: both [height, width, priors, 4].

    Args:
        min_sizes: The side in pixels of each square prior.
        max_sizes: For each of `min_sizes`, a size that adds a square of their geometric mean.
        aspect_ratios: The ratios of the boxes' sides.
        variance: The four numbers that scale the deltas of each box.
        flip: Adds the inverse of each aspect ratio.
        clip: Holds the priors within [0, 1].
        steps: The distance in pixels between cells. By default it is the image's size over the map's.
        offset: Where a cell's centre lies within it.
        min_max_aspect_ratios_order: Puts the large square second, as Caffe does, and not last.
    """
    check_tensors("prior_box", ("uint8", "int8", *FLOATS), input=input)
    step_w, step_h = width_and_height("prior_box", "steps", steps)
    larger = [] if max_sizes is None else as_floats(max_sizes)
    return emit(
        "prior_box",
        name=name,
        outputs=("Boxes", "Variances"),
        stop_gradient=True,
        Input=input,
        Image=image,
        min_sizes=as_floats(min_sizes),
        max_sizes=larger if larger and larger[0] > 0 else None,
        aspect_ratios=as_floats(aspect_ratios),
        variances=variance,
        flip=flip,
        clip=clip,
        step_w=step_w,
        step_h=step_h,
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )


def density_prior_box(
    input: Value,
    image: Value,
    densities: Any = None,
    fixed_sizes: Any = None,
    fixed_ratios: Any = None,
    variance: Sequence[float] = VARIANCE,
    clip: bool = False,
    steps: Sequence[float] = _UNSET_STEPS,
    offset: float = 0.5,
    flatten_to_2d: bool = False,
    name: str | None = None,
) -> tuple[Value, Value]:
    """Priors like `prior_box`'s, with each size repeated density x density times across its cell.

    Args:
        variance: The four numbers that scale the deltas of each box.
        clip: Holds the priors within [0, 1].
        steps: The distance in pixels between cells. By default it is the image's size over the map's.
        offset: Where a cell's centre lies within it.
        flatten_to_2d: Gives [priors, 4].
    """
    check_tensors("density_prior_box", FLOATS, input=input)
    check_types("density_prior_box", SEQUENCE, densities=densities, fixed_sizes=fixed_sizes, fixed_ratios=fixed_ratios)
    if len(densities) != len(fixed_sizes):
        raise ValueError(f"density_prior_box: each of the fixed_sizes {fixed_sizes} needs a density, got {densities}")
    step_w, step_h = width_and_height("density_prior_box", "steps", steps)
    return emit(
        "density_prior_box",
        name=name,
        outputs=("Boxes", "Variances"),
        stop_gradient=True,
        Input=input,
        Image=image,
        densities=[int(density) for density in densities],
        fixed_sizes=as_floats(fixed_sizes),
        fixed_ratios=as_floats(fixed_ratios),
        variances=variance,
        clip=clip,
        step_w=step_w,
        step_h=step_h,
        offset=offset,
        flatten_to_2d=flatten_to_2d,
    )


def anchor_generator(
    input: Value,
    anchor_sizes: Any = None,
    aspect_ratios: Any = None,
    variance: Sequence[float] = VARIANCE,
    stride: Sequence[float] | None = None,
    offset: float = 0.5,
    name: str | None = None,
) -> tuple[Value, Value]:
    """Faster R-CNN's anchors in pixels, and their variances: both [height, width, ratios · sizes, 4].

    Args:
        anchor_sizes: The root of each anchor's area, in pixels.
        aspect_ratios: The ratios of the boxes' sides.
        variance: The four numbers that scale the deltas of each box.
        stride: The distance in pixels between cells, as [across, down].
        offset: Where a cell's centre lies within it.
    """
    return emit(
        "anchor_generator",
        name=name,
        outputs=("Anchors", "Variances"),
        stop_gradient=True,
        Input=input,
        stride=width_and_height("anchor_generator", "stride", stride),
        anchor_sizes=as_floats(anchor_sizes),
        aspect_ratios=as_floats(aspect_ratios),
        variances=variance,
        offset=offset,
    )


def _spread_sizes(maps: int, base_size: float, min_ratio: Any, max_ratio: Any) -> tuple[list[float], list[float]]:
    """SSD's sizes: 10% of the base for the first map, then even steps between the two percentages."""
    step = int((max_ratio - min_ratio) // (maps - 2))
    ratios = range(min_ratio, max_ratio + 1, step)
    small, large = ([base_size * (ratio + extra) / 100 for ratio in ratios] for extra in (0, step))
    return [base_size * 0.1, *small], [base_size * 0.2, *large]


def multi_box_head(
    inputs: Sequence[Value],
    image: Value,
    base_size: float,
    num_classes: int,
    aspect_ratios: Any,
    min_ratio: int | None = None,
    max_ratio: int | None = None,
    min_sizes: Any = None,
    max_sizes: Any = None,
    steps: Sequence[float] | None = None,
    step_w: Sequence[float] | None = None,
    step_h: Sequence[float] | None = None,
    offset: float = 0.5,
    variance: Sequence[float] = VARIANCE,
    flip: bool = True,
    clip: bool = False,
    kernel_size: Any = 1,
    pad: Any = 0,
    stride: Any = 1,
    name: str | None = None,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value, Value, Value]:
    """SSD's head on feature maps: deltas [n, priors, 4], logits [n, priors, classes], the priors and their variances.

    As in Paddle, a single map's results are not reshaped: [n, priors · 4] and so on.

    Args:
        base_size: The image size of which `min_ratio` and `max_ratio` are percentages.
        aspect_ratios: The ratios of the boxes' sides.
        min_sizes: The side in pixels of each square prior.
        max_sizes: For each of `min_sizes`, a size that adds a square of their geometric mean.
        steps: The distance in pixels between cells. By default it is the image's size over the map's.
        offset: Where a cell's centre lies within it.
        variance: The four numbers that scale the deltas of each box.
        flip: Adds the inverse of each aspect ratio.
        clip: Holds the priors within [0, 1].
        kernel_size: The size of the kernel: one number, or one for each spatial axis.
        stride: The step between windows: one number, or one for each spatial axis.
        min_max_aspect_ratios_order: Puts the large square second, as Caffe does, and not last.
    """
    if not isinstance(inputs, SEQUENCE):
        raise ValueError(f"multi_box_head: inputs must be a list or tuple, got {type(inputs).__name__}")
    maps = len(inputs)
    if maps <= 2 and any(sizes is None or len(sizes) != maps for sizes in (min_sizes, max_sizes)):
        raise AssertionError(f"multi_box_head: {maps} inputs need {maps} min_sizes and max_sizes")
    if min_sizes is None and max_sizes is None:
        min_sizes, max_sizes = _spread_sizes(maps, base_size, min_ratio, max_ratio)
    per_map = {"aspect_ratios": aspect_ratios or None, "steps": steps, "step_w": step_w, "step_h": step_h}
    for argument, values in per_map.items():
        if values is not None and (not isinstance(values, SEQUENCE) or len(values) != maps):
            raise ValueError(f"multi_box_head: {argument} must have an item for each of {maps} inputs, got {values!r}")
    cell_sizes: list[Any] = list(zip(steps or step_w or (), steps or step_h or ())) or [_UNSET_STEPS] * maps

    def predict(features: Value, channels: int) -> Value:
        return flatten(transpose(conv2d(features, channels, kernel_size, stride, pad), [0, 2, 3, 1]))

    heads = []
    for index, features in enumerate(inputs):
        ratios = aspect_ratios[index] if aspect_ratios else []
        boxes, variances = prior_box(
            features,
            image,
            min_sizes[index],
            max_sizes[index],
            ratios,
            variance,
            flip,
            clip,
            cell_sizes[index],
            offset,
            min_max_aspect_ratios_order=min_max_aspect_ratios_order,
        )
        count = boxes.shape[2]
        heads.append((predict(features, count * 4), predict(features, count * num_classes), boxes, variances))
    if maps == 1:
        return heads[0]
    rows = [[flatten(part, axis=3) for part in head[2:]] for head in heads]
    boxes, variances = (concat(list(parts)) for parts in zip(*rows))
    boxes.stop_gradient = variances.stop_gradient = True
    deltas = reshape(concat([head[0] for head in heads], axis=1), [0, -1, 4])
    return deltas, reshape(concat([head[1] for head in heads], axis=1), [0, -1, num_classes]), boxes, variances
