"""Finding the first call, gradient or update in which plain PyTorch leaves a deep baseline.

The two sides share no op types and no names. A call is right if its result is that of some op in the baseline, or if
something that it leads to is. Weights are paired by their first values.
"""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.compare.cause import LATER, ROUNDING, SPACING, Cause, adrift_in
from fluid_on_torch.compare.distance import magnitudes
from fluid_on_torch.compare.plain.aligning import training_steps
from fluid_on_torch.compare.recording import Recording, Summary
from fluid_on_torch.compare.weights import Pair, linear_parts, minus, multiple, nearest, weights_of

_LOOK_AHEAD, _CLOSELY = 4, 0.03
_OUTLIER = 20
"""An update that is this many times further off than most is wrong, even within what rounding may cause."""
_NO_SITE: dict[str, Any] = {"op": "", "attrs": {}}
_UNTOLD = ("is_test", "fix_seed", "seed", "data_format", "data_layout", "padding_algorithm")


def _size(summary: Summary) -> int:
    return math.prod(summary["shape"])


def _is_same(expected: Summary, actual: Summary, rtol: float) -> bool:
    return any(nearest(expected, actual, rtol, SPACING, is_ordered).agrees for is_ordered in (True, False))


def _settings(site: dict[str, Any]) -> list[str]:
    told = [f"{key}={value!r}" for key, value in site["attrs"].items() if key not in _UNTOLD and value not in ("", [])]
    return [f"the baseline's {site['op']} has {', '.join(told)}"] if told else []


def _first_wrong_call(expected: list[Summary], actual: list[Summary], rtol: float) -> tuple[Summary, Summary] | None:
    sized: dict[int, list[int]] = defaultdict(list)
    for position, op in enumerate(expected):
        sized[_size(op)].append(position)
    matches = [[x for x in sized[_size(call)] if _is_same(expected[x], call, rtol)] for call in actual]
    excused = {position for position, found in enumerate(matches) if found}
    for position in reversed(range(len(actual))):
        excused.update(actual[position]["parents"] if position in excused else ())
    suspects = [position for position, call in enumerate(actual) if position not in excused and not call.get("idle")]
    matched = {position for found in matches for position in found}
    reached: list[int] = []
    for call, found in zip(actual, matches):
        reached.append(found[0] if found else max((reached[parent] for parent in call["parents"]), default=-1))
    for position in suspects:
        call = actual[position]
        later = [expected[x] for x in sized[_size(call)] if x > reached[position] and x not in matched]
        if later:
            return min(later[:_LOOK_AHEAD], key=lambda op: nearest(op, call, 0, 0).relative), call
    return None


def _forward_cause(
    step: int, expected: list[Summary], actual: list[Summary], slack: float, strays: Sequence[Any]
) -> Cause | None:
    found = _first_wrong_call(expected, actual, ROUNDING["op"] * slack)
    if found is None:
        return None
    op, call = found
    sites = call["site"], op["site"]
    if stray := next((weight for weight in strays if weight.get("site", {}).get("op") == call["site"]["op"]), None):
        text = f"{stray['name']} starts from values that no weight of the baseline has"
        return Cause("initial weight", step, stray["name"], text, ["load what `record --weights` wrote"], *sites)
    known = [*expected, *(read for each in expected for read in each.get("reads", ()))]
    inputs = [read for read in known if read["kind"] == "input"]
    for read in call["reads"]:
        given = next((x for x in inputs if _size(x) == _size(read) and ("crc" in x) == ("crc" in read)), None)
        if given and not any(
            nearest(x, read, ROUNDING["op"] * slack, 0).agrees for x in known if _size(x) == _size(read)
        ):
            text = f"a tensor given to {call['site']['op']} {nearest(given, read, ROUNDING['source'], 0).text}"
            return Cause("input", step, given["name"], text, [], *sites)
    name = f"the output of {call['site']['op']}"
    text = f"its output {nearest(op, call, ROUNDING['op'], 0).text}"
    return Cause("op", step, name, text, _settings(op["site"]), *sites)


def _update_hints(pair: Pair, expected: Summary, actual: Summary) -> list[str]:
    """What a wrong change looks like."""
    for way in filter(None, [actual, actual.get("transposed")]):
        factor = multiple(minus(way, expected), linear_parts(pair.expected["initial"]), _CLOSELY)
        if factor and expected["site"]["op"] != "batch_norm":
            how = "less" if factor > 0 else "more"
            return [f"the difference is {factor:.3g} times the weight, as from {how} weight decay"]
        if factor := multiple(linear_parts(way), linear_parts(expected), _CLOSELY):
            return [f"it is {factor:.4g} times the baseline's change"]
    return []


def _update_cause(
    step: int, sides: Sequence[dict[Any, Summary]], pairs: Sequence[Pair], slack: float, adrift: set[str]
) -> Cause | None:
    """A gradient counts only if its update differs too, since a baseline's may have been clipped or decayed since."""
    updates: list[tuple[Pair, Summary, Summary]] = []
    for pair in pairs:
        first, second = (side.get(("update", weight["name"])) for side, weight in zip(sides, pair[:2]))
        if (
            pair.expected["name"] in adrift
            or not first
            or (slack > 1 and adrift and first["site"]["op"] == "batch_norm")
        ):
            continue
        if second is None:
            if magnitudes(first)[0] and "site" in pair.actual and any(kind == "update" for kind, _ in sides[1]):
                text = f"{pair.actual['name']} doesn't change, and the baseline's {first['name']} does"
                return Cause("update", step, pair.actual["name"], text, [], pair.actual["site"], first["site"])
            continue
        updates.append((pair, first, second))
    usual = statistics.median([nearest(x, y, 0, 0, pair.is_ordered).relative for pair, x, y in updates] or [0])
    rtol = min(max(_OUTLIER * usual, ROUNDING["op"] * slack), ROUNDING["update"] * slack)
    distances = (nearest(x, y, rtol, SPACING * float(x.get("changes", 0)), pair.is_ordered) for pair, x, y in updates)
    wrong = [(*update, distance) for update, distance in zip(updates, distances) if not distance.agrees]
    for pair, *_ in reversed(wrong):
        first, second = (
            sides[0].get(("gradient", pair.expected["name"] + "@GRAD")),
            sides[1].get(("gradient", pair.actual["name"])),
        )
        if first and second and first["site"]["op"].endswith("_grad"):
            distance = nearest(first, second, ROUNDING["update"] * slack, 0, pair.is_ordered)
            if not distance.agrees:
                text = f"the gradient of {second['name']} {distance.text}"
                return Cause("gradient", step, second["name"], text, [], second["site"], first["site"])
    if not wrong:
        return None
    pair, first, second, distance = wrong[0]
    hints = [f"it is the baseline's {first['name']}", *_update_hints(pair, first, second), *_settings(first["site"])]
    hints += [f"in all, {len(wrong)} weights change otherwise"] * (len(wrong) > 1)
    text = f"the change in {second['name']} {distance.text}"
    return Cause("update", step, second["name"], text, hints, second["site"], first["site"])


def _has_rate(expected: dict[str, Any], actual: dict[str, Any]) -> bool:
    return any(math.isclose(float(expected["rate"]), rate, rel_tol=1e-4, abs_tol=1e-12) for rate in actual["rates"])


def _details_of(baseline: Recording, update: int, step: int) -> list[Summary]:
    key, wanted = ("update", update) if baseline.updates else ("step", step)
    return [detail for detail in baseline.details if detail.get(key) == wanted]


def find_plain_cause(baseline: Recording, run: Recording, pairs: Sequence[Pair], last_step: int) -> Cause | None:
    """The first difference up to the baseline's step `last_step`: call by call at first, and then in the rate."""
    paired = {id(pair.actual) for pair in pairs}
    strays, adrift = [weight for weight in weights_of(run) if id(weight) not in paired], adrift_in(baseline)
    schedule, had_rate = next((x["site"] for x in run.updates if "site" in x), _NO_SITE), False
    for number, (update, own) in enumerate(zip(training_steps(baseline), run.updates), 1):
        step, slack = update.get("step") or 0, LATER if number > 1 else 1
        if step > last_step:
            break
        has_rates = "rate" in update and "rates" in own
        rate_text = (
            f"it is {own['rates'][-1]:.6g}, expected {float(update['rate']):.6g}" if has_rates and own["rates"] else ""
        )
        is_rate_wrong = bool(rate_text) and not _has_rate(update, own)
        wrong_rate = Cause("rate", step or number, "the learning rate", rate_text, [], schedule, _NO_SITE)
        if number <= min(baseline.deep_steps, run.deep_steps):
            expected = _details_of(baseline, number, step)
            actual = [x for x in run.details if x["step"] == number]
            ops = (
                [x for x in expected if x["kind"] == "op" and not x.get("idle")],
                [x for x in actual if x["kind"] == "op"],
            )
            if cause := _forward_cause(step or number, *ops, slack, strays if number == 1 else ()):
                return cause
            sides = [{(x["kind"], x["name"]): x for x in side} for side in (expected, actual)]
            if cause := _update_cause(step or number, sides, pairs, slack, adrift):
                return wrong_rate if is_rate_wrong and cause.kind == "update" else cause
        elif is_rate_wrong and had_rate:
            return wrong_rate
        had_rate = has_rates and not is_rate_wrong
    return None
