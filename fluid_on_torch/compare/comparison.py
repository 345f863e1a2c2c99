"""Holding a run against a baseline, step by step."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fluid_on_torch.compare import envelope
from fluid_on_torch.compare.cause import Cause, adrift_in, find_cause
from fluid_on_torch.compare.distance import Distance, level, measure, ratio
from fluid_on_torch.compare.plain.aligning import aligned
from fluid_on_torch.compare.plain.cause import find_plain_cause
from fluid_on_torch.compare.recording import PathLike, Recording, RecordingError, Summary
from fluid_on_torch.compare.weights import Pair, final_distances, pair_weights, weights_of

RTOL, ATOL = 1e-4, 1e-6
_LONG_RUN = 50


class Point(NamedTuple):
    """One value in one step. A step that the run never reached has no `actual` and no `distance`."""

    step: int
    expected: float
    actual: float | None
    distance: Distance | None
    band: float | None = None
    """With an envelope, how far apart the smoothed curves may be."""


@dataclass
class Series:
    """One value through the steps that one line of the script fetched it in."""

    name: str
    at: str
    is_scalar: bool
    points: list[Point] = field(default_factory=list, repr=False)

    @property
    def title(self) -> str:
        return f"{self.name} at {self.at}" if self.at else self.name

    @property
    def compared(self) -> list[tuple[int, Distance]]:
        return [(point.step, point.distance) for point in self.points if point.distance is not None]

    @property
    def first_parted(self) -> tuple[int, Distance] | None:
        return next((item for item in self.compared if not item[1].agrees), None)

    @property
    def worst(self) -> tuple[int, Distance] | None:
        return max(self.compared, key=lambda item: ratio(item[1].error, item[1].allowed), default=None)


@dataclass
class Comparison:
    """The verdict. It is true if the run matches, and `str()` of it is the report."""

    baseline: Recording
    run: Recording
    rtol: float
    atol: float
    series: list[Series] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """What is wrong with the run as a whole: it is shorter or longer, fetches other values, or crashed."""
    cause: Cause | None = None
    weights: list[tuple[Pair, Distance]] = field(default_factory=list, repr=False)
    """The weights and buffers that were compared at the end."""
    not_compared: list[str] = field(default_factory=list)

    @property
    def weight_faults(self) -> list[str]:
        """The weight that ends furthest out of tolerance, if any does."""
        wrong = [item for item in self.weights if not item[1].agrees]
        if not wrong:
            return []
        pair, distance = max(wrong, key=lambda item: ratio(item[1].error, item[1].allowed))
        names = dict.fromkeys([pair.actual["name"], f"the baseline's {pair.expected['name']}"])
        name = ", which is ".join(names) + "," if pair.actual["name"] != pair.expected["name"] else pair.actual["name"]
        allowed = f", where {distance.allowed:.3g} is allowed" if math.isfinite(distance.error) else ""
        return [f"{len(wrong)} of {len(self.weights)} weights differ: {name} {distance.text}{allowed}."]

    @property
    def passed(self) -> bool:
        return not self.faults and self.first_parted is None and not self.weight_faults

    def __bool__(self) -> bool:
        return self.passed

    @property
    def first_parted(self) -> tuple[int, Series, Distance] | None:
        """The first step, counted from 1, and the first value in it that is out of tolerance."""
        found = [(first[0], series, first[1]) for series in self.series if (first := series.first_parted)]
        return min(found, key=lambda item: item[0], default=None)

    @property
    def headline(self) -> str:
        if first := self.first_parted:
            how = "The run leaves the envelope" if self.baseline.envelope else "The runs part"
            return f"{how} at step {first[0]} of {len(self.baseline.steps)}."
        if self.faults:
            return self.faults[0]
        if self.weight_faults:
            return "The values match, but the weights differ."
        count = len({point.step for series in self.series for point in series.points})
        if self.baseline.envelope:
            return f"All {count} steps stay within the envelope."
        return f"All {count} steps match." if count > 1 else "The one step matches."

    def findings(self) -> list[str]:
        """What the headline leaves out."""
        if not (first := self.first_parted):
            return [*self.faults[1:], *self.weight_faults]
        _, series, distance = first
        allowed = f", where {distance.allowed:.3g} is allowed" if math.isfinite(distance.error) else ""
        return [f"{series.title} {distance.text}{allowed}.", *self.faults, *self.weight_faults]

    def cause_lines(self) -> list[str]:
        """A heading and its lines: what a deep recording shows, or how to get one."""
        if self.cause:
            return [f"{self.cause.headline}:", *self.cause.lines()]
        if not self.first_parted or not (self.run.command or self.run.is_plain):
            return []
        is_late = self.first_parted[0] > _LONG_RUN // 5 and not self.baseline.envelope
        advice = ["To tell rounding that has grown from a fault, record with --envelope."] * is_late
        if not (self.baseline.details and self.run.details):
            return ["To find the cause, make the recordings with --deep.", *advice]
        return [
            f"Op by op, the first {min(self.baseline.deep_steps, self.run.deep_steps)} steps differ only by rounding.",
            "Look further with --deep-steps.",
            *advice,
        ]

    @property
    def notes(self) -> list[str]:
        notes = list(dict.fromkeys([*self.baseline.notes, *self.run.notes]))
        if self.baseline.seed != self.run.seed and self.run.command:
            notes.append(f"the baseline has the seed {self.baseline.seed}, and the run {self.run.seed}")
        return notes

    def __str__(self) -> str:
        heading, *lines = self.cause_lines() or [""]
        parts = [self.headline, *self.findings(), heading, *(f"  {line}" for line in lines)]
        parts += [f"Not compared: {'; '.join(self.not_compared)}."] * bool(self.not_compared)
        return "\n".join(filter(None, [*parts, *(f"Note: {note}." for note in self.notes)]))

    def as_dict(self) -> dict[str, Any]:
        """The result as JSON can hold it. Numbers that are not finite are the strings "nan", "inf" and "-inf"."""

        def described(found: tuple[int, Distance] | None) -> dict[str, Any] | None:
            if found is None:
                return None
            numbers = {key: getattr(found[1], key) for key in ("expected", "actual", "error", "relative", "allowed")}
            return {"step": found[0]} | {key: x if math.isfinite(x) else str(x) for key, x in numbers.items()}

        first = self.first_parted
        sides = {"baseline": self.baseline, "run": self.run}
        return {
            "version": 1,
            "passed": self.passed,
            "message": " ".join([self.headline, *self.findings()]),
            "rtol": self.rtol,
            "atol": self.atol,
            **{name: {"engine": side.engine, "steps": len(side.steps)} for name, side in sides.items()},
            "first_parted": first and {"name": first[1].name, "at": first[1].at, **(described(first[::2]) or {})},
            "values": [
                {"name": x.name, "at": x.at, "first_parted": described(x.first_parted), "worst": described(x.worst)}
                for x in self.series
            ],
            "faults": self.faults,
            "cause": self.cause and dataclasses.asdict(self.cause),
            "notes": self.notes,
            "envelope": bool(self.baseline.envelope),
            "weights": [
                {"name": x.actual["name"], "baseline_name": x.expected["name"], "agrees": distance.agrees}
                for x, distance in self.weights
            ],
            "not_compared": self.not_compared,
        }

    def write_html(self, path: PathLike) -> None:
        """Write one self-contained page, with both curves and their difference."""
        from fluid_on_torch.compare.page import write_page

        write_page(self, path)

    def write_junit(self, path: PathLike) -> None:
        """Write JUnit XML, with a test case per value."""
        from fluid_on_torch.compare.junit import write_junit

        write_junit(self, path)


def check_tolerances(rtol: float, atol: float) -> None:
    """Refuse tolerances under which nothing or everything would pass."""
    for name, value in (("rtol", rtol), ("atol", atol)):
        if not 0 <= value < math.inf:
            raise RecordingError(f"{name} must be finite and at least 0, got {value}")


def compare_recordings(
    baseline: Recording, run: Recording, rtol: float = RTOL, atol: float = ATOL, ignore: Collection[str] = ()
) -> Comparison:
    """Compare values by their place in each step. One that is None in the run is passed over."""
    check_tolerances(rtol, atol)
    names = dict.fromkeys(value["name"] for step in baseline.steps for value in step["values"])
    if unknown := [name for name in ignore if name not in names]:
        raise RecordingError(f"can't ignore {unknown[0]}: the baseline's values are {', '.join(names)}")
    if run.is_plain and run.command and not baseline.is_plain:
        run = aligned(baseline, run)
    result = Comparison(baseline, run, rtol, atol)
    drifts: dict[Any, list[tuple[Summary, Summary | None]]] = {}
    skipped: dict[str, None] = {}
    series: dict[tuple[str, str, int], Series] = {}
    miscounted = []
    for number, step in enumerate(baseline.steps, 1):
        reached = number <= len(run.steps)
        values: list[Summary | None] = run.steps[number - 1]["values"] if reached else [None] * len(step["values"])
        if len(values) != len(step["values"]):
            miscounted.append(f"Step {number} has {len(values)} values, and the baseline's has {len(step['values'])}.")
        for index, (expected, actual) in enumerate(zip(step["values"], values)):
            if expected["name"] in ignore or (reached and actual is None):
                skipped[expected["name"]] = None
                continue
            new = Series(expected["name"], step.get("at", ""), math.prod(expected["shape"]) == 1)
            distance = measure(expected, actual, rtol, atol) if actual else None
            point = Point(number, level(expected), level(actual) if actual else None, distance)
            series.setdefault((new.at, new.name, index), new).points.append(point)
            drifts.setdefault((new.at, new.name, index), []).append((expected, actual))
    for key, values_seen in drifts.items() if baseline.envelope else ():
        _widen(series[key], values_seen, rtol, atol)
    result.series = list(series.values())
    result.not_compared += [f"the values {_some(list(skipped))}"] * bool(skipped)
    expected_steps, steps = len(baseline.steps), len(run.steps)
    if run.exit_status:
        result.faults.append(f"The script failed with exit status {run.exit_status} after step {steps}.")
    if steps < expected_steps:
        result.faults.append(f"The run is shorter: it has {steps} of the baseline's {expected_steps} steps.")
    elif steps > expected_steps and not baseline.stopped:
        result.faults.append(f"The run is longer: it goes on after the baseline's last step, {expected_steps}.")
    result.faults += miscounted[:1]
    if not result.faults and not any(item.compared for item in result.series):
        result.faults.append("No value was compared.")
    pairs = _compare_weights(result)
    if baseline.deep_steps and run.deep_steps and not result.passed:
        last = first[0] if (first := result.first_parted) else expected_steps
        if run.is_plain and not baseline.is_plain:
            result.cause = find_plain_cause(baseline, run, pairs, last)
        elif run.is_plain == baseline.is_plain:
            result.cause = find_cause(baseline, run, last)
    return result


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _widen(series: Series, values: list[tuple[Summary, Summary | None]], rtol: float, atol: float) -> None:
    """Judge a series by the envelope: each step, and its smoothed curve, which shows a small steady difference."""
    bands = (envelope.band([value.get(key, 0) for value, _ in values]) for key in ("drift", "trend"))
    size, reached = envelope.window(len(values)), [point for point in series.points if point.actual is not None]
    means = (envelope.smoothed([point[side] or 0 for point in reached], size) for side in (1, 2))  # type: ignore[misc]
    for position, (point, (expected, actual), wide, narrow, *pair) in enumerate(zip(reached, values, *bands, *means)):
        if actual is None or point.distance is None or not envelope.can_drift(expected, actual):
            continue
        distance = measure(expected, actual, rtol, atol + wide)
        distance = distance._replace(allowed=math.inf) if math.isinf(wide) else distance
        first, second = ({"shape": [], "values": [mean]} for mean in pair)
        trend = measure(first, second, rtol, atol + narrow + rtol * distance.scale * (not series.is_scalar))
        if distance.agrees and not trend.agrees:
            distance = trend._replace(text=f"averaged over {min(size, position + 1)} steps {trend.text}")
        series.points[position] = point._replace(distance=distance, band=trend.allowed)


def _compare_weights(result: Comparison) -> list[Pair]:
    """The same script here must give the same values, so its weights count only with an envelope, where those can't."""
    baseline, run = result.baseline, result.run
    if not (run.is_plain or baseline.envelope) or not (baseline.updates or baseline.details or run.command):
        return []
    pairs = pair_weights(baseline, run)
    if not any("final" in weight for weight in baseline.weights):
        result.not_compared.append("the weights at the end, which a new recording with --deep would hold")
        return pairs
    result.weights = final_distances(pairs, result.rtol, result.atol, adrift := adrift_in(baseline))
    paired, compared = ({pair.expected["name"] for pair in x} for x in (pairs, [pair for pair, _ in result.weights]))
    reasons = {
        "have no partner with the same first values": [
            x["name"] for x in weights_of(baseline) if x["name"] not in paired
        ],
        "have only rounding for a gradient": sorted(adrift & paired),
        "were not seen after the baseline's last update": sorted(paired - compared - adrift),
    }
    result.not_compared += [f"the weights {_some(names)}, which {why}" for why, names in reasons.items() if names]
    return pairs
