"""Making and checking n:m masks of NumPy arrays. A matrix is padded with zeros to a multiple of m."""

from __future__ import annotations

import enum
import functools
import itertools
from typing import Any

import numpy as np

__all__ = [
    "CheckMethod",
    "MaskAlgo",
    "calculate_density",
    "check_mask_1d",
    "check_mask_2d",
    "check_sparsity",
    "create_mask",
    "get_mask_1d",
    "get_mask_2d_best",
    "get_mask_2d_greedy",
]

_LARGEST_SEARCH = 5
_TILES_AT_ONCE = 4096


class MaskAlgo(enum.Enum):
    """The ways to choose a mask."""

    MASK_1D = "get_mask_1d"
    MASK_2D_GREEDY = "get_mask_2d_greedy"
    MASK_2D_BEST = "get_mask_2d_best"


class CheckMethod(enum.Enum):
    """The ways to check one."""

    CHECK_1D = "check_mask_1d"
    CHECK_2D = "check_mask_2d"

    @staticmethod
    def get_checking_method(mask_algo: MaskAlgo) -> CheckMethod:
        """The check that the masks of `mask_algo` pass."""
        _require(mask_algo, MaskAlgo)
        return CheckMethod.CHECK_1D if mask_algo is MaskAlgo.MASK_1D else CheckMethod.CHECK_2D


def _require(value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise AssertionError(f"expected a {kind.__name__}, got {value!r}")


def calculate_density(x: Any) -> float:
    """The share of the elements that are not zero."""
    x = np.asarray(x)
    return float(np.count_nonzero(x) / x.size)


def _tiles(mat: np.ndarray, n: int, height: int, m: int) -> np.ndarray:
    """The matrix as [tiles, height, m]."""
    if mat.ndim != 2:
        raise AssertionError(f"expected a matrix, got the shape {list(mat.shape)}")
    if not 0 <= n <= m or m < 1:
        raise ValueError(f"n:m sparsity needs 0 <= n <= m, got {n}:{m}")
    padded = np.pad(mat, [(0, -mat.shape[0] % height), (0, -mat.shape[1] % m)])
    return padded.reshape(-1, height, padded.shape[1] // m, m).swapaxes(1, 2).reshape(-1, height, m)


def _joined(tiles: np.ndarray, like: np.ndarray) -> np.ndarray:
    (_, height, m), (rows, columns) = tiles.shape, like.shape
    across = -(-columns // m)
    return tiles.reshape(-1, across, height, m).swapaxes(1, 2).reshape(-1, across * m)[:rows, :columns]


def check_mask_1d(mat: np.ndarray, n: int, m: int) -> bool:
    """Whether each run of m along the rows has n zeros at least."""
    return bool((np.count_nonzero(_tiles(np.atleast_2d(mat), n, 1, m), axis=2) <= m - n).all())


def check_mask_2d(mat: np.ndarray, n: int, m: int) -> bool:
    """Whether in each m by m tile all the rows, or all the columns, have n zeros at least."""
    tiles = _tiles(mat, n, m, m)
    rows, columns = ((np.count_nonzero(tiles, axis=axis) <= m - n).all(1) for axis in (2, 1))
    return bool((rows | columns).all())


def get_mask_1d(mat: np.ndarray, n: int, m: int) -> np.ndarray:
    """Zero at the n smallest magnitudes in each run of m along the rows, and one elsewhere."""
    ranks = np.abs(_tiles(mat, n, 1, m)).argsort(kind="stable").argsort()
    return _joined(ranks >= n, mat).astype(mat.dtype)


def get_mask_2d_greedy(mat: np.ndarray, n: int, m: int) -> np.ndarray:
    """In each tile, keep weights from the largest magnitude down while their row and column have fewer than n."""
    tiles = np.abs(_tiles(mat, n, m, m))
    kept, every = np.zeros(tiles.shape), np.arange(len(tiles))
    for cells in tiles.reshape(-1, m * m).argsort(kind="stable").T[::-1]:
        rows, columns = np.divmod(cells, m)
        kept[every, rows, columns] = (kept[every, rows].sum(1) < n) & (kept[every, :, columns].sum(1) < n)
    return _joined(kept, mat)


@functools.cache
def _patterns(n: int, m: int) -> np.ndarray:
    """Every m by m mask with n ones in each row and column, flat."""
    if m > _LARGEST_SEARCH:
        raise ValueError(f"mask_2d_best tries every pattern, which needs m <= {_LARGEST_SEARCH}, got {m}")
    rows = [row for row in itertools.product((1, 0), repeat=m) if sum(row) == n]
    masks = np.array(list(itertools.product(rows, repeat=m)), float)
    return masks[(masks.sum(1) == n).all(1)].reshape(-1, m * m)


def get_mask_2d_best(mat: np.ndarray, n: int, m: int) -> np.ndarray:
    """For each tile, the pattern that keeps the largest sum. As in Paddle, that is of signed values."""
    tiles, patterns = _tiles(mat, n, m, m).reshape(-1, m * m), _patterns(n, m)
    parts = np.array_split(tiles, 1 + len(tiles) // _TILES_AT_ONCE)
    best = np.concatenate([(part @ patterns.T).argmax(1) for part in parts])
    return _joined(patterns[best].reshape(-1, m, m), mat)


def _grouped_axis_last(tensor: np.ndarray) -> np.ndarray:
    """Of a transposed filter, [width, height, in, out], the groups run along the input channels."""
    if not 1 <= tensor.ndim <= 4:
        raise ValueError(f"masks are for tensors of rank 1 to 4, got the shape {list(tensor.shape)}")
    return tensor.swapaxes(2, 3) if tensor.ndim == 4 else tensor


def create_mask(tensor: np.ndarray, func_name: MaskAlgo = MaskAlgo.MASK_1D, n: int = 2, m: int = 4) -> np.ndarray:
    """The mask of a tensor, with its shape and dtype."""
    _require(func_name, MaskAlgo)
    view = _grouped_axis_last(tensor).astype(float)
    mask = globals()[func_name.value](view.reshape(-1, view.shape[-1]), n, m)
    return _grouped_axis_last(mask.reshape(view.shape)).astype(tensor.dtype)


def check_sparsity(tensor: np.ndarray, func_name: CheckMethod = CheckMethod.CHECK_1D, n: int = 2, m: int = 4) -> bool:
    """Whether a tensor is n:m sparse."""
    _require(func_name, CheckMethod)
    view = _grouped_axis_last(tensor)
    return globals()[func_name.value](view.reshape(-1, view.shape[-1]), n, m)
