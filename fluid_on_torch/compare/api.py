"""Holding any Python code, such as a finished PyTorch port, against a baseline."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from fluid_on_torch.compare.comparison import ATOL, RTOL, Comparison, check_tolerances, compare_recordings
from fluid_on_torch.compare.events import Events
from fluid_on_torch.compare.plain.aligning import plain_settings
from fluid_on_torch.compare.recording import PathLike, Recording, RecordingError, Summary
from fluid_on_torch.core import departures

Run = Recording | PathLike | Iterable[Any]


def compare(
    baseline: Recording | PathLike, run: Run, *, rtol: float = RTOL, atol: float = ATOL, ignore: Collection[str] = ()
) -> Comparison:
    """Compare a run with a baseline.

    Args:
        baseline: A file that `record` wrote, or a Recording.
        run: Another such, or an iterable with an item per step. An item is a number or a tensor; a tuple or list of
            them in the baseline's order, where None or a missing end is not compared; or a dict by the baseline's
            names. If the baseline was cut off by `--steps`, no more items are taken than it has.
        rtol, atol: Each value must have |run - baseline| <= atol + rtol * |baseline|.
        ignore: Names of the baseline's values to leave out.
    """
    check_tolerances(rtol, atol)
    if not isinstance(baseline, Recording):
        baseline = Recording.load(baseline)
    if isinstance(run, (str, os.PathLike)):
        run = Recording.load(run)
    elif not isinstance(run, Recording):
        run = _watched(baseline, run)
    return compare_recordings(baseline, run, rtol, atol, [ignore] if isinstance(ignore, str) else ignore)


def _watched(baseline: Recording, run: Iterable[Any]) -> Recording:
    """Take the items. If PyTorch code computes them meanwhile, it is watched as a script would be."""
    events, hooks = Events(), contextlib.ExitStack()
    with hooks:
        if "torch" in sys.modules and isinstance(run, Iterator):
            from fluid_on_torch.compare.plain.watching import Watcher

            watcher = Watcher(events.add, lambda loss: None, baseline.deep_steps, **plain_settings(baseline))
            hooks.enter_context(watcher.watching(at_once=True))
            hooks.callback(watcher.finish)
        items = itertools.islice(run, len(baseline.steps) + (not baseline.stopped))
        steps = [{"values": _arranged(x, step)} for x, step in zip(items, itertools.chain(baseline.steps, [None]))]
    return events.recording(steps, deep_steps=baseline.deep_steps if events["detail"] else 0)


def assert_matches(
    baseline: Recording | PathLike, run: Run, *, rtol: float = RTOL, atol: float = ATOL, ignore: Collection[str] = ()
) -> Comparison:
    """`compare`, raising AssertionError with the report unless the run matches."""
    __tracebackhide__ = True
    result = compare(baseline, run, rtol=rtol, atol=atol, ignore=ignore)
    if not result.passed:
        raise AssertionError(str(result))
    return result


def save_baseline(path: PathLike, steps: Iterable[Any]) -> Recording:
    """Write a baseline from an item per step, as `compare` takes them."""
    recording = from_values(steps)
    recording.save(path)
    return recording


def from_values(steps: Iterable[Any]) -> Recording:
    """A Recording with an item per step."""
    recording = Recording([{"values": _summaries(item)} for item in steps])
    recording.notes = [f"the run met a fault of Paddle's. {departures.describe(name)}" for name in departures.met]
    if any(None in step["values"] for step in recording.steps):
        raise RecordingError("a baseline needs every value, and one is None")
    return recording


def _summaries(item: Any) -> list[Summary | None]:
    from fluid_on_torch.compare.probe.summaries import as_array, summarize

    if isinstance(item, (tuple, list)):
        item = {f"value {index}": value for index, value in enumerate(item, 1)}
    arrays = {name: as_array(x) for name, x in (item if isinstance(item, Mapping) else {"value 1": item}).items()}
    return [None if array is None else {"name": str(name), **summarize(array)} for name, array in arrays.items()]


def _arranged(item: Any, step: dict[str, Any] | None) -> list[Summary | None]:
    """The item's values, each in the place that it has in the baseline's step."""
    values = _summaries(item)
    names = [value["name"] for value in step["values"]] if step else []
    if not (step and isinstance(item, Mapping)):
        return values + [None] * (len(names) - len(values))
    if unknown := [name for name in item if name not in names]:
        raise RecordingError(f"the baseline's step has no value {unknown[0]!r}: it has {', '.join(names)}")
    by_name = dict(zip(item, values))
    return [by_name.get(name) for name in names]
