"""Telling noise from a bug: the band in which runs stay that differ from the baseline only by rounding.

Training magnifies rounding in jumps, as when a ReLU flips, and no two runs jump at the same step. So the band at a step
is as wide as those runs were apart by twice that step.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from fluid_on_torch.compare.distance import has_nan, level, measure, squeezed
from fluid_on_torch.compare.recording import Recording, RecordingError, Summary
from fluid_on_torch.compare.weights import with_drift

RUNS = 4
NUDGE = 1e-6
"""The relative noise on the first weights of each run: several times what another order of summing gives."""
_ROOM, _HEAD_START = 4, 10
_WINDOWS, _SHORTEST_WINDOW = 15, 10


def window(length: int) -> int:
    """How many steps a smoothed curve averages."""
    return max(length // _WINDOWS, _SHORTEST_WINDOW)


def smoothed(values: Sequence[float], size: int) -> list[float]:
    """The mean of the last `size` values, at each."""
    sums = [0.0, *accumulate(values)]
    return [(sums[end] - sums[max(end - size, 0)]) / min(end, size) for end in range(1, len(sums))]


def band(drifts: Sequence[Any]) -> list[float]:
    """What is allowed at each step of a series, for how far the envelope's runs were at each."""
    widest = list(accumulate(map(float, drifts), max))
    return [_ROOM * widest[min(2 * position + _HEAD_START, len(widest) - 1)] for position in range(len(widest))]


def can_drift(expected: Summary, actual: Summary) -> bool:
    """Whether a difference may be noise. NaN and another shape never are."""
    return squeezed(expected) == squeezed(actual) and not has_nan(actual) and not has_nan(expected)


def _stored(value: float) -> Any:
    return float(f"{value:.3g}") if math.isfinite(value) else "inf"


def with_envelope(baseline: Recording, others: Sequence[Recording]) -> Recording:
    """The baseline, where each value has its `drift` and the drift of its smoothed curve, `trend`."""
    series: dict[Any, list[tuple[Summary, list[Summary]]]] = defaultdict(list)
    steps = [step | {"values": [dict(value) for value in step["values"]]} for step in baseline.steps]
    for number, step in enumerate(steps):
        theirs: list[Any] = [other.steps[number]["values"] if number < len(other.steps) else [] for other in others]
        for index, value in enumerate(step["values"]):
            if any(len(x) != len(step["values"]) or has_nan(x[index]) for x in theirs):
                raise RecordingError(
                    f"at step {number + 1}, a run that differs only by rounding has NaN, other values or no step at "
                    f"all, so there is no envelope: record at most {number} steps"
                )
            series[step.get("at"), value["name"], index].append((value, [x[index] for x in theirs]))
    for points in series.values():
        gaps = zip(*([level(other) - level(value) for other in same] for value, same in points))
        trends = zip(*(smoothed(gap, window(len(points))) for gap in gaps))
        for (value, same), trend in zip(points, trends):
            value["drift"] = _stored(max(measure(value, other, 0, 0).error for other in same))
            value["trend"] = _stored(max(map(abs, trend)))
    weights = with_drift(baseline.weights, others)
    return dataclasses.replace(baseline, steps=steps, weights=weights, envelope=len(others))
