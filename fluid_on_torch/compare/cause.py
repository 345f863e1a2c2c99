"""Finding the first op, gradient or update in which two deep recordings differ.

Ops are matched by their values rather than their names, since porting a block renames all that follows it. The limits
here tell a fault from float32 rounding, and are not the user's tolerances, which judge only the fetched values.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fluid_on_torch.compare.distance import Distance, has_nan, magnitudes, measure, squeezed
from fluid_on_torch.compare.recording import Recording, Summary

ROUNDING = {"source": 2e-6, "op": 2e-5, "gradient": 2e-4, "update": 2e-3}
"""The relative error that rounding may cause in the first step."""
LATER = 10
"""How much more it may cause once the weights have been updated."""
SPACING = 2.4e-7
"""Two float32 steps, relative to a value."""
_VANISHING = 2e-5
"""A weight's gradient this much below the largest is only rounding, as that of a bias before a batch norm is."""
_LOOK_AHEAD, _LOOK_BACK = 200, 64
_SUMS = ("elementwise_add", "elementwise_sub", "sum")
_MOST_CANCELLED = 2e-3
"""The largest relative error that is put down to a subtraction of close values."""
_ADRIFT = "its gradient is only rounding, as before a batch norm, and the optimizer magnifies that: not a fault"
_HEADLINES = {
    "input": "The inputs differ",
    "initial weight": "The initial weights differ",
    "weight": "The weights have come apart",
    "op": "The arithmetic differs in an op",
    "gradient": "The arithmetic differs in a gradient",
    "update": "The arithmetic differs in an update",
    "rate": "The learning rate differs",
}

Pair = tuple[Summary, Summary]


@dataclass(frozen=True)
class Cause:
    """The first thing that differs. `kind` is input, initial weight, weight, op, gradient, update or rate."""

    kind: str
    step: int
    name: str
    difference: str
    hints: list[str]
    site: dict[str, Any]
    """The run's `op`, its `attrs`, its script `lines` from the innermost out, and the `code` on the first."""
    baseline_site: dict[str, Any]

    @property
    def headline(self) -> str:
        return f"{_HEADLINES[self.kind]}, in step {self.step}"

    def lines(self) -> list[str]:
        """The finding, for a person."""
        found = [self.difference, *self.hints, *_where("run:     ", self.site)]
        if any(self.site.get(key) != self.baseline_site.get(key) for key in ("op", "lines", "code")):
            found += _where("baseline:", self.baseline_site)
        return found


def _where(side: str, site: dict[str, Any]) -> list[str]:
    place = " at " + ", called from ".join(site["lines"]) if site.get("lines") else ""
    head = [f"{side} {site['op']}{place}"] if site.get("op") else []
    return head + ([f"{'':{len(side)}}   {site['code']}"] if site.get("code") else [])


def _changed_attrs(expected: Summary, actual: Summary) -> list[str]:
    first, second = expected["site"], actual["site"]
    shared = first["attrs"].keys() & second["attrs"].keys() if first["op"] == second["op"] else ()
    return [name for name in sorted(shared) if first["attrs"][name] != second["attrs"][name]]


def _is_reordered(expected: Summary, actual: Summary, rtol: float, atol: float = 0.0) -> bool:
    return sorted(squeezed(expected)) == sorted(squeezed(actual)) and all(
        abs(first - second) <= atol + rtol * first for first, second in zip(magnitudes(expected), magnitudes(actual))
    )


def _source_distance(expected: Summary, actual: Summary) -> Distance:
    return measure(expected, actual, ROUNDING["source"], 0.0, as_whole=True)


def _unmatched(expected: Sequence[Summary], actual: Sequence[Summary], agree: Callable[..., bool]) -> list[Pair]:
    """Of two sets, the members whose value is not in the other, paired by name and else by order."""
    left, others = [], list(actual)
    for item in expected:
        others.sort(key=lambda other: other["name"] != item["name"])
        match = next((index for index, other in enumerate(others) if agree(item, other)), None)
        if match is None:
            left.append(item)
        else:
            del others[match]
    others = [other for other in actual if any(other is kept for kept in others)]
    named = {other["name"]: other for other in others if other["name"]}
    return [(item, named.get(item["name"], other)) for item, other in zip(left, others)]


class _Step:
    """The details of one step on both sides."""

    def __init__(self, number: int, expected: list[Summary], actual: list[Summary], slack: float) -> None:
        self.number, self.expected, self.actual, self.slack = number, expected, actual, slack
        updated = {detail["name"] + "@GRAD" for detail in expected if detail["kind"] == "update"}
        sizes = {detail["name"]: magnitudes(detail)[0] for detail in expected if detail["name"] in updated}
        self.floor = _VANISHING * max(sizes.values(), default=0.0)
        self.weight_gradients = sizes
        self.adrift = {name.removesuffix("@GRAD") for name, size in sizes.items() if size < self.floor}

    def distance(self, expected: Summary, actual: Summary) -> Distance:
        return measure(expected, actual, *self._limits(expected, actual), as_whole=True)

    def _limits(self, expected: Summary, actual: Summary) -> tuple[float, float]:
        kind = expected["kind"]
        if kind == "update":
            atol = SPACING * expected["changes"] if "changes" in expected else self.floor
        elif kind == "gradient":
            atol = self.floor if expected["name"] in self.weight_gradients else 0.0
        else:
            atol = SPACING
        if _changed_attrs(expected, actual):  # Then any change that is not plainly rounding counts.
            return ROUNDING["source"], atol if kind != "op" else 0.0
        return ROUNDING[kind] * self.slack, atol

    def agree(self, expected: Summary, actual: Summary) -> bool:
        if expected["kind"] == "update" and expected["name"] in self.adrift:
            return squeezed(expected) == squeezed(actual)  # Adam makes full-sized steps of such a gradient.
        # A torch module keeps its weights transposed.
        is_ported = expected["kind"] == "gradient" and expected["site"]["op"] != actual["site"]["op"]
        if (is_ported or expected["kind"] == "update") and _is_reordered(
            expected, actual, *self._limits(expected, actual)
        ):
            return True
        if squeezed(expected) != squeezed(actual):
            return False
        return (has_nan(expected) and has_nan(actual)) or self.distance(expected, actual).agrees

    def first_pair(self, kind: str) -> Pair | None:
        expected, actual = ([item for item in side if item["kind"] == kind] for side in (self.expected, self.actual))
        if kind == "update":  # Their order is that of the weights' names.
            return next(iter(_unmatched(expected, actual, self.agree)), None)
        earlier: list[Pair] = []
        while expected and actual:
            agreed = next((i for i, pair in enumerate(zip(expected, actual)) if not self.agree(*pair)), None)
            if agreed is None:
                return None
            earlier = [*earlier, *zip(expected[:agreed], actual)][-_LOOK_BACK:]
            expected, actual = expected[agreed:], actual[agreed:]
            if self._allow_for_cancellation(expected[0], actual[0], earlier):
                expected, actual = expected[1:], actual[1:]
                continue
            skips = self._rejoin(expected, actual)
            if actual[0]["site"]["op"] == "torch_module" and (own := _output_of(actual[0], expected)):
                if not self.agree(own, actual[0]):
                    return own, actual[0]
            elif skips is None or _is_same_work(expected[: skips[0]], actual[: skips[1]]):
                return expected[0], actual[0]
            if skips is None:
                return None
            expected, actual = expected[skips[0] :], actual[skips[1] :]
        return None

    def _allow_for_cancellation(self, expected: Summary, actual: Summary, earlier: list[Pair]) -> bool:
        """A difference of close values keeps their rounding errors, which then weigh more in all that follows."""
        is_sum = expected["kind"] == "op" and expected["site"]["op"] == actual["site"]["op"] in _SUMS
        if not is_sum or _changed_attrs(expected, actual):
            return False
        distance, inherited = self.distance(expected, actual), [self.distance(*pair).error for pair in earlier]
        if distance.relative > _MOST_CANCELLED or distance.error > 2 * max(filter(math.isfinite, inherited), default=0):
            return False
        self.slack = max(self.slack, 4 * distance.relative / ROUNDING["op"])
        return True

    def _rejoin(self, expected: list[Summary], actual: list[Summary]) -> tuple[int, int] | None:
        """The fewest ops to skip on each side after which the values agree again."""
        for total in range(1, min(_LOOK_AHEAD, len(expected) + len(actual))):
            for first in range(max(0, total - len(actual) + 1), min(total + 1, len(expected))):
                if self.agree(expected[first], actual[total - first]):
                    return first, total - first
        return None

    def explain(self, expected: Summary, actual: Summary) -> Cause:
        kind, sites = expected["kind"], (actual["site"], expected["site"])
        sources = _unmatched(
            expected.get("reads", ()), actual.get("reads", ()), lambda *pair: _source_distance(*pair).agrees
        )
        sources = [pair for pair in sources if pair[0]["kind"] == pair[1]["kind"]]
        changed = _changed_attrs(expected, actual)
        # Weights that have been updated always differ a little, which explains only as small a difference.
        error = self.distance(expected, actual).relative
        sources = [x for x in sources if x[0]["kind"] != "weight" or 30 * _source_distance(*x).relative > min(error, 1)]
        if sources and kind == "op":
            return _source_cause(self.number, *sources[0], *sites)
        hints = [f"{name} is {sites[0]['attrs'][name]!r}, expected {sites[1]['attrs'][name]!r}" for name in changed]
        hints += [f"{second['name']} {_source_distance(first, second).text}" for first, second in sources]
        if sites[0]["op"] == "torch_module":
            hints.append(
                f"it is held against the output of the ops that it replaces, the last of which is {sites[1]['op']}"
            )
        elif sites[0]["op"] != sites[1]["op"]:
            hints.append(f"the run has {sites[0]['op']} where the baseline has {sites[1]['op']}")
        name = actual["name"] or f"the {'result' if kind == 'gradient' else 'output'} of {sites[0]['op']}"
        subject = f"the change in {name}" if "changes" in actual else name
        return Cause(kind, self.number, name, f"{subject} {self.distance(expected, actual).text}", hints, *sites)


def _output_of(module: Summary, expected: list[Summary]) -> Summary | None:
    """The result of the ops that a torch module replaces: it has their name, or else their shape and nearest values."""
    named = [item for item in expected if module["name"] and item["name"] == module["name"]]
    shaped = [item for item in expected[:_LOOK_AHEAD] if squeezed(item) == squeezed(module)]
    return min(named or shaped, key=lambda item: measure(item, module, 0, 0, as_whole=True).error, default=None)


def adrift_in(baseline: Recording) -> set[str]:
    """The weights whose gradient is only rounding."""
    steps = {detail["step"] for detail in baseline.details}
    return {x for step in steps for x in _Step(step, [y for y in baseline.details if y["step"] == step], [], 1).adrift}


def _is_same_work(expected: list[Summary], actual: list[Summary]) -> bool:
    """Whether two stretches that disagree do the same job, rather than being two ways to the next value."""
    first, second = ([(item["site"]["op"], *squeezed(item)) for item in side] for side in (expected, actual))
    return not set(first).isdisjoint(second) or [key[1:] for key in first] == [key[1:] for key in second]


def _source_cause(step: int, expected: Summary, actual: Summary, *sites: dict[str, Any]) -> Cause:
    name = actual["name"] or f"a tensor given to {sites[0]['op']}"
    is_reordered = expected.get("lod") == actual.get("lod") and _is_reordered(expected, actual, ROUNDING["source"])
    hints = ["it seems to hold the same values in another order: shuffled, or transposed"] if is_reordered else []
    difference = f"{name} {_source_distance(expected, actual).text}"
    return Cause(expected.get("kind", "input"), step, name, difference, hints, *sites)


def find_cause(baseline: Recording, run: Recording, last_step: int) -> Cause | None:
    """The first difference up to `last_step`: op by op in the first steps, and in the feeds of the rest."""
    sides: list[dict[int, list[Summary]]] = [defaultdict(list), defaultdict(list)]
    idle = {detail["name"] for detail in run.details if detail.get("idle")} - {""}  # An early baseline doesn't say.
    for side, recording in zip(sides, (baseline, run)):
        for detail in recording.details:
            if not detail.get("idle") and (recording.updates or detail["name"] not in idle):
                side[detail["step"]].append(detail)
    slack, adrift = 1, set()
    for number, (expected, actual) in enumerate(zip(baseline.steps[:last_step], run.steps), 1):
        step = _Step(number, sides[0][number], sides[1][number], slack)
        # Rounding in an update can move a value that nothing depends on.
        is_harmless = slack > 1 and all(
            measure(*pair, ROUNDING["op"], 0.0).agrees for pair in zip(expected["values"], actual["values"])
        )
        for kind in ("op", "gradient", "update"):
            pair = step.first_pair(kind)
            if pair and not (kind == "op" and is_harmless and not _changed_attrs(*pair)):
                cause = step.explain(*pair)
                if cause.kind == "weight" and cause.name in adrift:
                    cause.hints.append(_ADRIFT)
                return cause
        adrift |= step.adrift
        feeds = {feed["name"]: feed for feed in actual.get("feeds", ())}
        for feed in expected.get("feeds", ()):
            if feed["name"] in feeds and not _source_distance(feed, feeds[feed["name"]]).agrees:
                sites = [{"op": "Executor.run", "lines": [side["at"]]} for side in (actual, expected)]
                return _source_cause(number, feed, feeds[feed["name"]], *sites)
        if any(detail["kind"] == "update" for detail in step.expected):
            slack = LATER
    return None
