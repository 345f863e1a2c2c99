"""Ways to choose the largest magnitude that an activation keeps, from samples of it."""

from __future__ import annotations

import numpy as np

from fluid_on_torch.contrib.slim.quantization.operands import is_legacy
from fluid_on_torch.ops.quantization import top_level

ALGORITHMS = ("KL", "abs_max", "min_max", "avg", "hist", "mse", "emd")
BINS = 2048


def _divergence(counts: np.ndarray, kept: int, levels: int) -> float:
    """KL(P ‖ Q): P is the first `kept` bins with the others piled on the last, and Q is them merged into `levels`."""
    clipped = np.append(counts[: kept - 1], counts[kept - 1 :].sum())
    level = np.minimum(np.arange(kept) // (kept // levels), levels - 1)
    used = clipped > 0
    shares = np.bincount(level, counts[:kept]) / np.maximum(np.bincount(level, used), 1)
    p, q = clipped[used] / clipped.sum(), shares[level[used]] / counts[:kept].sum()
    return float(p @ np.log(p / q))


def kl_threshold(counts: np.ndarray, width: float, bits: int) -> float:
    """The cut of a histogram of magnitudes that loses the least information."""
    share, levels = (0.7, 255) if is_legacy() else (0.5, top_level(bits))
    first = int((len(counts) - 1) * share)
    cuts = [kept for kept in range(max(first, levels), len(counts)) if counts[kept - 1]]
    if cuts:
        best = min(cuts, key=lambda kept: _divergence(counts, kept, levels))
    else:
        best = max(np.flatnonzero(counts[: first + 1]), default=0)
    return (best + 0.5) * width


def covering(counts: np.ndarray, share: float) -> int:
    """How many leading bins hold `share` of a histogram."""
    return min(int(np.searchsorted(np.cumsum(counts / counts.sum()), share)) + 1, len(counts))


class Range:
    """What has been seen of one variable. Show it every batch with `see`, and if `needs_counts` again with `count`."""

    def __init__(self, algorithm: str, bits: int, hist_percent: float) -> None:
        self.algorithm, self.bits, self.hist_percent = algorithm, bits, hist_percent
        self.needs_counts = algorithm in ("KL", "hist")
        self.low = self.nearest = np.inf
        self.high = self.farthest = -np.inf
        self.counts = np.zeros(BINS, np.int64)
        self.averages: list[float] = []
        self.best = np.inf, 0.0

    def see(self, values: np.ndarray) -> None:
        if not values.size:
            return
        magnitudes = np.abs(values)
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        self.nearest, self.farthest = min(self.nearest, magnitudes.min()), max(self.farthest, magnitudes.max())
        if self.algorithm == "avg":
            self.averages.append(np.atleast_1d(magnitudes).reshape(len(np.atleast_1d(values)), -1).max(1).mean())
        if self.algorithm in ("mse", "emd"):
            for scale in np.arange(0.3, 0.99, 0.02) * float(magnitudes.max() or 1e-8):
                self.best = min(self.best, (self._error(values, float(scale)), float(scale)))

    def _error(self, values: np.ndarray, scale: float) -> float:
        step = scale / top_level(self.bits)
        rounded = np.round(np.clip(values, 0, scale) / step) * step  # Paddle judges a scale by the positive side.
        if self.algorithm == "mse":
            return float(np.square(values - rounded).mean())
        return float(abs(values.mean() - rounded.mean()) + abs(values.std() - rounded.std()))

    def count(self, values: np.ndarray) -> None:
        if self.nearest < self.farthest:
            self.counts += np.histogram(np.abs(values).astype(np.float64), BINS, (self.nearest, self.farthest))[0]

    def threshold(self) -> float:
        width = (self.farthest - self.nearest) / BINS
        if self.algorithm == "KL" and width > 0:
            return float(kl_threshold(self.counts, width, self.bits))
        if self.algorithm == "hist" and width > 0:
            return float((covering(self.counts, self.hist_percent) - 0.5) * width)
        if self.averages:
            return float(np.mean(self.averages))
        return self.best[1] or float(max(self.farthest, 0))
