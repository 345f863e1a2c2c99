"""How Paddle 2's tensors print their values."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

_options: dict[str, Any] = {"max_line_width": sys.maxsize}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Choose how tensors print. None leaves a setting as it is.

    Args:
        precision: The digits after the point.
        threshold: A tensor with more elements shows only `edgeitems` at each end of an axis.
        sci_mode: Whether floats always have an exponent.
    """
    names = ("precision", "threshold", "edgeitems", "sci_mode", "max_line_width")
    given = zip(names, (precision, threshold, edgeitems, sci_mode, linewidth))
    _options.update((name, value) for name, value in given if value is not None)


def values_as_text(array: np.ndarray, indent: int) -> str:
    """The elements in brackets, for a place that is `indent` columns from the left."""
    options = dict(_options)
    if options.pop("sci_mode", False):
        options["formatter"] = {"float_kind": f"{{:.{options.get('precision', 8)}e}}".format}
    return np.array2string(array, separator=", ", prefix=" " * indent, **options)
