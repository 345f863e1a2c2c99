"""A few numbers that stand for a tensor of any size."""

from __future__ import annotations

import functools
import math
import zlib
from typing import Any

import numpy as np

KEPT_WHOLE = 8
"""Tensors with up to this many elements are stored as they are."""
_PERIOD = 65521
_PROJECTIONS = 3


@functools.lru_cache(None)
def _directions() -> np.ndarray:
    """Weights with mean 0 and variance 1. NumPy keeps RandomState's stream the same in every release."""
    return (np.random.RandomState(0).random_sample((_PROJECTIONS, _PERIOD)) * 2 - 1) * math.sqrt(3)


def _sketch(flat: np.ndarray) -> np.ndarray:
    """Random projections, scaled so that those of two tensors differ by about the RMS of the tensors' difference."""
    whole = flat.size - flat.size % _PERIOD
    result = (_directions()[:, : flat.size - whole] * flat[whole:]).sum(1)
    if whole:
        result += (_directions() * flat[:whole].reshape(-1, _PERIOD).sum(0)).sum(1)
    return result / math.sqrt(flat.size)


def number(value: float, digits: int = 8) -> Any:
    """A float as JSON can hold it: rounded, or the text "nan", "inf" or "-inf"."""
    return float(f"{value:.{digits}g}") if math.isfinite(value) else str(float(value))


def checksum(integers: Any) -> int:
    """The CRC-32 of some integers, whatever their dtype."""
    return zlib.crc32(np.asarray(integers).astype("<i8").tobytes())


def as_array(value: Any) -> np.ndarray | None:
    """A copy of an array, a number or any framework's tensor, or None if it holds nothing."""
    if hasattr(value, "requires_grad") and hasattr(value, "cpu") and not hasattr(value, "stop_gradient"):
        value = value.detach().cpu()
        return np.array((value.float() if "bfloat16" in str(value.dtype) else value).numpy())
    if value is None or (hasattr(value, "_is_initialized") and not value._is_initialized()):
        return None
    if hasattr(value, "numpy"):
        return np.array(value.numpy())
    return np.array(value.__array__() if hasattr(value, "__array__") else value)


def summarize(array: np.ndarray) -> dict[str, Any]:
    """The shape, and either the elements or their mean, RMS, peak and sketch."""
    if array.dtype.kind not in "biufc":
        raise TypeError(f"only numbers can be recorded, got an array of {array.dtype}")
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    summary: dict[str, Any] = {"shape": list(array.shape)}
    if array.dtype.kind != "f":
        summary["crc"] = checksum(array)
    flat = array.astype(np.float64).ravel()
    if flat.size <= KEPT_WHOLE:
        summary["values"] = [number(value, 9 if array.dtype == np.float32 else 17) for value in flat]
        return summary
    finite = np.isfinite(flat)
    if not finite.all():
        if np.isnan(flat).any():
            summary["nan"] = int(np.isnan(flat).sum())
        summary["infinite"] = checksum(np.sign(np.where(np.isinf(flat), flat, 0)))
        flat = np.where(finite, flat, 0)
    peak = np.abs(flat).max()
    summary["mean"], summary["peak"] = number(flat.mean()), number(peak)
    summary["rms"] = number(peak * math.sqrt(np.square(flat / (peak or 1)).mean()))
    summary["sketch"] = [number(value) for value in _sketch(flat)]
    return summary
