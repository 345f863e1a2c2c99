"""Integer arguments, such as a shape, that an op takes from an attribute, from one tensor or from a tensor apiece."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor

from fluid_on_torch.ops.schema.shapes import Meta, Shape, axis_of


def given_integers(attribute: Sequence[int], whole: Tensor | None, items: list[Tensor] | None = None) -> Sequence[int]:
    """The numbers in `whole`, or else those in `items`, or else the attribute."""
    if whole is not None:
        return whole.reshape(-1).long().tolist()
    return [int(item) for item in items] if items else attribute


def declared_integers(attribute: Sequence[int], whole: Meta | None, items: list[Meta] | None = None) -> Shape:
    """What is known of `given_integers` before the op runs, with -1 for the rest."""
    if whole is not None:
        return (-1,) * abs(math.prod(whole.shape))
    return (-1,) * len(items) if items and len(items) != len(attribute) else tuple(attribute)


def resized(shape: Shape, axis: int, sizes: Shape) -> Shape:
    """`shape`, with the size of one axis replaced by any number of sizes."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
