"""Pairing two runs' weights by their first values, whatever their names, and holding their last values together."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from fluid_on_torch.compare.cause import SPACING
from fluid_on_torch.compare.distance import Distance, level, magnitudes, measure, ratio
from fluid_on_torch.compare.recording import Recording, Summary

Weight = dict[str, Any]
"""Its `name`, its `initial` and `final` summaries, and in an envelope its `drift` and `size_drift`."""

_COPIED = 2e-6
_ALONG_UPDATE = 50
"""Times `rtol`. Adam's epsilon, which PyTorch adds elsewhere, scales an update a little."""
_SHARE_OF_CHANGE = 10
"""Times `rtol`. A weight may be off by this share of the way that it has moved."""
_OUTLIER, _MOST_NOISE = 20, 0.2
"""Where rounding has spread to most weights, one may be this many times further off than they are, up to this share."""
_ROOM, _ROOM_IN_SIZE = 4, 6
"""How many times further than the envelope's runs a weight may be, in its elements and in its RMS."""


class Pair(NamedTuple):
    """`is_ordered` is false if the run keeps the same values in an order that is not known."""

    expected: Weight
    actual: Weight
    is_ordered: bool
    changes: list[tuple[Summary, Summary]]
    """The updates of the deep steps, on each side."""


def _unordered(summary: Summary) -> Summary:
    """What doesn't depend on the order of the elements."""
    return summary | (
        {"values": sorted(summary["values"], key=float)} if "values" in summary else {"sketch": [0, 0, 0]}
    )


def nearest(expected: Summary, actual: Summary, rtol: float, atol: float, is_ordered: bool = True) -> Distance:
    """The distance, in the layout of the run's that fits better."""
    shape = expected["shape"] if math.prod(expected["shape"]) == math.prod(actual["shape"]) else actual["shape"]
    first, *ways = (x if is_ordered else _unordered(x) for x in (expected, actual, actual.get("transposed")) if x)
    found = (measure(first, way | {"shape": shape}, rtol, atol, as_whole=True) for way in ways)
    return min(found, key=lambda distance: distance.error)


def weights_of(recording: Recording) -> list[Weight]:
    """An early deep baseline has only the first values, with the ops that read them."""
    reads = (x for detail in recording.details if detail["kind"] == "op" for x in detail.get("reads", ()))
    found = {x["name"]: {"name": x["name"], "initial": x} for x in reads if x["kind"] == "initial weight"}
    return recording.weights or list(found.values())


def _gap(first: Summary | None, second: Summary | None) -> float:
    return nearest(first, second, 0, 0).relative if first and second else math.inf


def _changes(recording: Recording) -> dict[str, list[Summary]]:
    found: dict[str, list[Summary]] = {}
    for detail in (detail for detail in recording.details if detail["kind"] == "update"):
        found.setdefault(detail["name"], []).append(detail)
    return found


def _is_statistic(weight: Weight, changes: dict[str, Summary]) -> bool:
    return "norm" in changes.get(weight["name"], {}).get("site", {}).get("op", "").lower()


def pair_weights(baseline: Recording, run: Recording) -> list[Pair]:
    """In the baseline's order. Those that start equal, such as biases, are told apart by how they go on."""
    expected, actual = weights_of(baseline), weights_of(run)
    every = [_changes(baseline), _changes(run)]
    changes = [{name: found[0] for name, found in side.items()} for side in every]
    sized: dict[int, list[Weight]] = {}
    for weight in actual:
        sized.setdefault(math.prod(weight["initial"]["shape"]), []).append(weight)
    candidates = []
    for position, first in enumerate(expected):
        for second in sized.get(math.prod(first["initial"]["shape"]), ()):
            ways = (x for x in (True, False) if nearest(first["initial"], second["initial"], _COPIED, 0, x).agrees)
            if (is_ordered := next(ways, None)) is not None:
                gap = _gap(changes[0].get(first["name"]), changes[1].get(second["name"]))
                gap = min(gap, _gap(first.get("final"), second.get("final")))
                is_other_kind = _is_statistic(first, changes[0]) != _is_statistic(second, changes[1])
                rank = not is_ordered, first["name"] != second["name"], is_other_kind, gap
                candidates.append((rank, position, second, is_ordered))
    pairs: dict[int, Pair] = {}
    taken: set[int] = set()
    for _, position, second, is_ordered in sorted(candidates, key=lambda item: item[:2]):
        if position not in pairs and id(second) not in taken:
            updates = (side.get(x["name"], ()) for side, x in zip(every, (expected[position], second)))
            pairs[position] = Pair(expected[position], second, is_ordered, list(zip(*updates)))
            taken.add(id(second))
    return [pairs[position] for position in sorted(pairs)]


def with_drift(weights: Sequence[Weight], others: Sequence[Recording]) -> list[Weight]:
    """The weights, each with how far it ends from itself in the other runs."""
    finals = [{x["name"]: x["final"] for x in other.weights if "final" in x} for other in others]
    found = []
    for weight in weights:
        ends = [final[weight["name"]] for final in finals if weight["name"] in final and "final" in weight]
        errors = [nearest(weight["final"], end, 0, 0).error for end in ends]
        if ends and all(map(math.isfinite, errors)):
            size = max(abs(magnitudes(end)[0] - magnitudes(weight["final"])[0]) for end in ends)
            weight = weight | {"drift": float(f"{max(errors):.3g}"), "size_drift": float(f"{size:.3g}")}
        found.append(weight)
    return found


def linear_parts(summary: Summary) -> list[float]:
    """Numbers that are linear in the tensor."""
    return list(map(float, summary["values"] if "values" in summary else [level(summary), *summary["sketch"]]))


def minus(first: Summary, second: Summary) -> list[float]:
    """The linear parts of the difference."""
    return [x - y for x, y in zip(linear_parts(first), linear_parts(second))]


def multiple(values: Sequence[float], of: Sequence[float], within: float) -> float | None:
    """k, if the values are k times the others, within this share."""
    if len(values) < 2 or not (norm := math.hypot(*of)):
        return None
    factor = sum(x * y for x, y in zip(values, of)) / norm**2
    return factor if math.hypot(*(x - factor * y for x, y in zip(values, of))) < within * math.hypot(*values) else None


def _lies_along(expected: Summary, actual: Summary, directions: Sequence[Sequence[float]], within: float) -> bool:
    ways = filter(None, [actual, actual.get("transposed")])
    return any(multiple(minus(way, expected), direction, within) for way in ways for direction in directions)


def _is_systematic(pair: Pair) -> bool:
    """Whether the difference lies along the weight, as from a decay, or along its way, as from a rate."""
    final = pair.expected["final"]
    return _lies_along(final, pair.actual["final"], [linear_parts(final), minus(final, pair.expected["initial"])], 0.3)


def _steady_fault(pair: Pair, rtol: float) -> Distance | None:
    """A difference in each of the first updates, always along the weight or along the update. Noise is never so.

    It shows a small wrong decay, which a long run's noise hides by the end.
    """
    if len(pair.changes) < 2 or len(linear_parts(pair.expected["initial"])) < 4:
        return None
    for is_decay in (True, False):
        limits = (
            (rtol if is_decay else _ALONG_UPDATE * rtol, 4 * SPACING * float(x.get("changes", 0)))
            for x, _ in pair.changes
        )
        distances = [nearest(*change, *limit) for change, limit in zip(pair.changes, limits)]
        along = (
            _lies_along(x, y, [linear_parts(pair.expected["initial"] if is_decay else x)], 0.05)
            for x, y in pair.changes
        )
        if not any(distance.agrees for distance in distances) and all(along):
            return distances[0]._replace(text=f"moves otherwise from the start: its first change {distances[0].text}")
    return None


def _moved(pair: Pair) -> float:
    error = nearest(pair.expected["initial"], pair.expected["final"], 0, 0).error
    return error if math.isfinite(error) else 0.0


def _at_the_end(pair: Pair, rtol: float, floor: float, usual_drift: float) -> Distance:
    first, second = pair.expected["final"], pair.actual["final"]
    distance = nearest(first, second, rtol, floor + _ROOM * pair.expected.get("drift", 0), pair.is_ordered)
    if not distance.agrees or "size_drift" not in pair.expected:
        return distance
    sizes = [{"shape": [], "values": [magnitudes(x)[0]]} for x in (first, second)]
    drift = max(pair.expected["size_drift"], usual_drift * magnitudes(first)[0])
    in_size = measure(sizes[0], sizes[1], rtol, floor + _ROOM_IN_SIZE * drift)
    return distance if in_size.agrees else in_size._replace(text=f"has an RMS that {in_size.text}")


def final_distances(
    pairs: Sequence[Pair], rtol: float, atol: float, adrift: Collection[str]
) -> list[tuple[Pair, Distance]]:
    """The pairs that both runs kept after the same step. Those `adrift` have only rounding for a gradient."""
    pairs = [x for x in pairs if "final" in x.expected and x.expected.get("update") == x.actual.get("update")]
    # A bias that is adrift moves the running mean after it by as much.
    loose = [nearest(x.expected["final"], x.actual["final"], 0, 0).error for x in pairs if x.expected["name"] in adrift]
    pairs = [pair for pair in pairs if pair.expected["name"] not in adrift]
    drifts = [
        ratio(x.expected["size_drift"], magnitudes(x.expected["final"])[0])
        for x in pairs
        if x.expected.get("size_drift")
    ]

    def judged(share: float) -> list[tuple[Pair, Distance]]:
        floors = (
            atol + share * _moved(x) + 2 * max(loose, default=0) * x.actual["name"].endswith("running_mean")
            for x in pairs
        )
        return [(x, _at_the_end(x, rtol, floor, statistics.median(drifts or [0]))) for x, floor in zip(pairs, floors)]

    found = judged(_SHARE_OF_CHANGE * rtol)
    wrong = [pair for pair, distance in found if not distance.agrees]
    if wrong and not drifts and 2 * sum(map(_is_systematic, wrong)) <= len(wrong):
        noise = statistics.median([distance.error / _moved(pair) for pair, distance in found if _moved(pair)] or [0])
        found = judged(max(_SHARE_OF_CHANGE * rtol, min(_OUTLIER * noise, _MOST_NOISE)))
    ends = ((pair, x._replace(text=f"at the end {x.text}")) for pair, x in found)
    return [(pair, (_steady_fault(pair, rtol) or distance) if distance.agrees else distance) for pair, distance in ends]
