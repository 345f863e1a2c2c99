"""How far apart two summaries are."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluid_on_torch.compare.recording import Summary


class Distance(NamedTuple):
    """The number in which two tensors are furthest apart, for what is allowed there."""

    expected: float
    actual: float
    error: float
    scale: float
    """What `rtol` multiplies: an element's own magnitude, or a large tensor's RMS."""
    allowed: float
    text: str

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowed

    @property
    def relative(self) -> float:
        return ratio(self.error, self.scale)


def ratio(error: float, scale: float) -> float:
    """error / scale, where no error is 0 at any scale."""
    return 0.0 if not error else error / scale if scale else math.inf


def squeezed(summary: Summary) -> list[int]:
    """The shape without its axes of size one, since a scalar is [1] in Paddle and [] in PyTorch."""
    return [size for size in summary["shape"] if size != 1]


def level(summary: Summary) -> float:
    """The one number to plot: the mean."""
    if "values" in summary:
        return sum(map(float, summary["values"])) / max(len(summary["values"]), 1)
    return math.nan if summary.get("nan") else float(summary["mean"])


def magnitudes(summary: Summary) -> tuple[float, float]:
    """The RMS and the peak of the finite elements, which don't depend on their order."""
    if "values" not in summary:
        return float(summary["rms"]), float(summary["peak"])
    values = [value for value in map(float, summary["values"]) if math.isfinite(value)] or [0.0]
    return math.hypot(*values) / math.sqrt(len(values)), max(map(abs, values))


def has_nan(summary: Summary) -> bool:
    """Whether any element is NaN."""
    return bool(summary.get("nan")) or any(math.isnan(float(value)) for value in summary.get("values", ()))


def measure(expected: Summary, actual: Summary, rtol: float, atol: float, as_whole: bool = False) -> Distance:
    """Hold `actual` to |difference| <= atol + rtol * scale. Integers must be equal, and NaN equals nothing.

    With `as_whole`, even a small tensor's elements are measured against its RMS.
    """

    def unequal(text: str) -> Distance:
        return Distance(level(expected), level(actual), math.inf, 1.0, 0.0, text)

    def pair(label: str, first: float, second: float, scale: float) -> Distance:
        error = 0.0 if first == second else abs(first - second)
        scale = scale if math.isfinite(scale) else 0.0
        return Distance(first, second, error, scale, atol + rtol * scale, label)

    if squeezed(expected) != squeezed(actual):
        return unequal(f"has the shape {actual['shape']}, expected {expected['shape']}")
    if has_nan(expected) or has_nan(actual):
        return unequal("is NaN" if has_nan(actual) else "is NaN in the baseline")
    if expected.get("infinite") != actual.get("infinite"):
        return unequal("is infinite in other places")
    if expected.get("lod") != actual.get("lod"):
        return unequal("has other sequence lengths")
    if "crc" in expected and "crc" in actual and expected["crc"] != actual["crc"]:
        if "values" not in expected:
            return unequal("holds other integers")
        return unequal(f"is {[int(x) for x in actual['values']]}, expected {[int(x) for x in expected['values']]}")
    rms, peak = magnitudes(expected)
    if "values" in expected:
        values = list(zip(map(float, expected["values"]), map(float, actual["values"]))) or [(0.0, 0.0)]
        pairs = [
            pair(f"at element {index} " * (len(values) > 1), first, second, rms if as_whole else abs(first))
            for index, (first, second) in enumerate(values)
        ]
    else:
        statistics = [(expected[key], actual[key]) for key in ("mean", "rms")]
        statistics += zip(expected["sketch"], actual["sketch"])
        pairs = [pair("", float(first), float(second), rms) for first, second in statistics]
        pairs.append(pair("", peak, float(actual["peak"]), peak))
    worst = max(pairs, key=lambda item: (ratio(item.error, item.allowed), item.error))
    if worst.agrees:
        return worst
    if "values" in expected:
        text = f"{worst.text}is {worst.actual:.7g}, expected {worst.expected:.7g}: off by {worst.error:.3g}"
        share = ratio(worst.error, abs(worst.expected))
    else:
        text = f"{expected['shape']} has the RMS {float(actual['rms']):.7g}, expected {rms:.7g}: "
        text += f"its elements are off by about {worst.error:.2g}"
        share = worst.relative
    return worst._replace(text=text + (f" ({100 * share:.3g}%)" if math.isfinite(share) else ""))
