"""The sizes and matrices that the three kinds of image share. A matrix takes a result's pixel to its source."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np


def pair(size: Any) -> Any:
    """One number as two."""
    return (int(float(size)),) * 2 if isinstance(size, numbers.Real) else size


def sides(padding: Any) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, from one number, from one for each axis, or from all four."""
    if not isinstance(padding, (numbers.Real, list, tuple)):
        raise TypeError(f"padding must be a number, a list or a tuple, got {type(padding).__name__}")
    if len(amounts := pair(padding)) not in (2, 4):
        raise ValueError(f"padding takes 1, 2 or 4 numbers, got {padding}")
    left, top, right, bottom = (*amounts, *amounts)[:4]
    return left, top, right, bottom


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def affine_matrix(
    center: Sequence[float], angle: float, translate: Sequence[float] = (0, 0), scale: float = 1, shear: Any = (0, 0)
) -> np.ndarray:
    """Undoes a shear, then a clockwise turn and a scaling about `center`, and then a shift. Angles are in degrees."""
    turn, (across, down) = math.radians(angle), map(math.radians, shear)
    cos, sin = math.cos(turn), math.sin(turn)
    linear = np.eye(3)
    linear[:2, :2] = (
        np.array([[1, math.tan(across)], [0, 1]]) @ [[1, 0], [math.tan(down), 1]] @ [[cos, sin], [-sin, cos]]
    )
    linear[:2] /= scale
    return _shift(*center) @ linear @ _shift(-center[0] - translate[0], -center[1] - translate[1])


def perspective_matrix(startpoints: Any, endpoints: Any) -> np.ndarray:
    """Takes each of four `endpoints` to its start point."""
    rows = []
    for (x, y), (u, v) in zip(endpoints, startpoints, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    solution = np.linalg.lstsq(np.array(rows, float), np.array(startpoints, float).ravel(), rcond=None)[0]
    return np.append(solution, 1).reshape(3, 3)


def extent(matrix: np.ndarray, xs: Sequence[float], ys: Sequence[float]) -> tuple[int, int]:
    """The whole width and height that the corners of a rectangle span after `matrix`."""
    corners = np.array([(x, y, 1) for x in xs for y in ys], matrix.dtype) @ matrix[:2].T
    width, height = np.ceil(corners.max(0)) - np.floor(corners.min(0))
    return int(width), int(height)
