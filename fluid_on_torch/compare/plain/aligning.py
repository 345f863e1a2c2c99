"""A plain script gives one loss for each `backward`. A baseline's steps may hold more, and may skip or add some."""

from __future__ import annotations

import dataclasses
from typing import Any

from fluid_on_torch.compare.distance import level, squeezed
from fluid_on_torch.compare.recording import Recording, Summary


def training_steps(baseline: Recording) -> list[dict[str, Any]]:
    """The baseline's `updates`. In an early one, they are the steps on the line of the first that has a gradient."""
    if baseline.updates:
        return baseline.updates
    first = next((detail["step"] for detail in baseline.details if detail["kind"] == "gradient"), 1)
    at = baseline.steps[min(first, len(baseline.steps)) - 1].get("at")
    return [{"step": number} for number, step in enumerate(baseline.steps, 1) if step.get("at") == at]


def plain_settings(baseline: Recording) -> dict[str, Any]:
    """What a Watcher needs: each training step's dropout seeds if any are known, and when the weights were kept."""
    seeds, current = [], []  # type: ignore[var-annotated]
    for update in baseline.updates:
        seeds.append(current := update.get("dropout", current))
    kept = next((weight["update"] for weight in baseline.weights if "update" in weight), None)
    return {"dropout": seeds if any(seeds) else None, "last_update": kept}


def _nearest(values: list[Summary], loss: Summary) -> int:
    fitting = [index for index, value in enumerate(values) if squeezed(value) == squeezed(loss)]
    return min(fitting, key=lambda index: abs(level(values[index]) - level(loss)), default=0)


def aligned(baseline: Recording, run: Recording) -> Recording:
    """The run with a step for each of the baseline's, and None for each value that it doesn't have."""
    updates = training_steps(baseline)
    losses = {x["step"]: (x, step["values"][0]) for x, step in zip(updates, run.steps) if x.get("step")}
    end = next((x["step"] - 1 for x in updates[len(run.steps) :] if x.get("step")), len(baseline.steps))
    steps, guess = [], None
    for number, step in enumerate(baseline.steps[:end], 1):
        values: list[Summary | None] = [None] * len(step["values"])
        if number in losses and values:
            update, loss = losses[number]
            guess = _nearest(step["values"], loss) if guess is None else guess
            if (place := update.get("loss", guess)) is not None and place < len(values):
                values[place] = loss
        steps.append({"values": values})
    return dataclasses.replace(run, steps=steps + run.steps[len(updates) :][: not baseline.stopped])
