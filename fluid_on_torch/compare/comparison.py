"""Holding a run against a baseline, step by step."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fluid_on_torch.compare.cause import Cause, find_cause
from fluid_on_torch.compare.distance import Distance, level, measure, ratio
from fluid_on_torch.compare.recording import PathLike, Recording, RecordingError, Summary

RTOL, ATOL = 1e-4, 1e-6


class Point(NamedTuple):
    """One value in one step. A step that the run never reached has no `actual` and no `distance`."""

    step: int
    expected: float
    actual: float | None
    distance: Distance | None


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

    @property
    def passed(self) -> bool:
        return not self.faults and self.first_parted is None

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
            return f"The runs part at step {first[0]} of {len(self.baseline.steps)}."
        if self.faults:
            return self.faults[0]
        count = len(self.baseline.steps)
        return f"All {count} steps match." if count > 1 else "The one step matches."

    def findings(self) -> list[str]:
        """What the headline leaves out."""
        if not (first := self.first_parted):
            return self.faults[1:]
        _, series, distance = first
        allowed = f", where {distance.allowed:.3g} is allowed" if math.isfinite(distance.error) else ""
        return [f"{series.title} {distance.text}{allowed}.", *self.faults]

    def cause_lines(self) -> list[str]:
        """A heading and its lines: what a deep recording shows, or how to get one."""
        if self.cause:
            aside = "" if self.first_parted else ", though the fetched values are within the tolerance"
            return [f"{self.cause.headline}{aside}:", *self.cause.lines()]
        if not self.first_parted or not self.run.command:
            return []
        if not (self.baseline.details and self.run.details):
            return ["To find the cause, make the recordings with --deep."]
        return [
            f"Op by op, the first {min(self.baseline.deep_steps, self.run.deep_steps)} steps differ only by rounding.",
            "Rounding grows with training, so try fewer --steps or a larger --rtol; or look further with --deep-steps.",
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
    result = Comparison(baseline, run, rtol, atol)
    series: dict[tuple[str, str, int], Series] = {}
    miscounted = []
    for number, step in enumerate(baseline.steps, 1):
        reached = number <= len(run.steps)
        values: list[Summary | None] = run.steps[number - 1]["values"] if reached else [None] * len(step["values"])
        if len(values) != len(step["values"]):
            miscounted.append(f"Step {number} has {len(values)} values, and the baseline's has {len(step['values'])}.")
        for index, (expected, actual) in enumerate(zip(step["values"], values)):
            if expected["name"] in ignore or (reached and actual is None):
                continue
            new = Series(expected["name"], step.get("at", ""), math.prod(expected["shape"]) == 1)
            distance = measure(expected, actual, rtol, atol) if actual else None
            point = Point(number, level(expected), level(actual) if actual else None, distance)
            series.setdefault((new.at, new.name, index), new).points.append(point)
    result.series = list(series.values())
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
    if baseline.deep_steps and run.deep_steps:
        first = result.first_parted
        result.cause = find_cause(baseline, run, first[0] if first else expected_steps)
        if result.cause and not first and result.cause.site["op"] != result.cause.baseline_site["op"]:
            result.cause = None  # Other ops that give the same values are what a port is meant to have.
    return result
