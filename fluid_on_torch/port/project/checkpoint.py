"""A project's map of names, and fluid's values in the project's layout.

`names.json` has, for each key of the model, the `names` that fluid's checkpoints may hold it under, its `shape` there,
and the `size` and `stride` of the view that gives torch's layout. The optimizer's `state` takes the same view.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.port.exporting.source import Source
from fluid_on_torch.port.project import optimizing
from fluid_on_torch.port.project.capture import Capture
from fluid_on_torch.port.project.optimizing import Plan

FORMAT, VERSION = "fluid-on-torch names", 1
NAMES_FILE, CHECKPOINT_FILE, CONSTANTS_FILE = "names.json", "checkpoint.safetensors", "constants.safetensors"
_LATE = 1e6
"""The step for a power of beta that has run down to zero, where the bias correction is 1 in any case."""


def name_map(capture: Capture, model: Source, plan: Plan, aliases: Mapping[str, list[str]]) -> dict[str, Any]:
    """What `names.json` holds."""
    weights = {}
    for name, key in model.keys.items():
        view, rule = model.state[key], capture.rules.get(name)
        entry: dict[str, Any] = {"names": [name, *aliases.get(name, ())], "shape": list(capture.start[name].shape)}
        entry |= {"size": list(view.shape), "stride": list(view.stride())}
        if rule:
            entry["state"] = {part: rule.state[slot] for slot, part in plan.state.items()}
            if power := next((slot for slot in ("Beta2Pow", "Beta1Pow") if slot in rule.state), None):
                beta = optimizing.attribute(rule, power[:5].lower())
                entry["step"] = {"power": rule.state[power], "of": beta, "plus": optimizing.is_ahead(rule) - 1}
        weights[key] = entry
    schedule = {"counters": capture.schedule.counters, "begin": capture.schedule.begin}
    counts = plan.optimizer != "SGD"
    return {"format": FORMAT, "version": VERSION, "schedule": schedule, "counts_steps": counts, "weights": weights}


def as_json(names: Mapping[str, Any]) -> str:
    """A line for each weight."""
    rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in names["weights"].items())
    return (
        json.dumps({key: x for key, x in names.items() if key != "weights"})[:-1] + f', "weights": {{\n{rows}\n}}}}\n'
    )


def read_map(directory: Path) -> dict[str, Any]:
    """The map of a project that `port` wrote."""
    path = directory / NAMES_FILE
    if not path.is_file():
        raise FileError(f"{directory} has no {NAMES_FILE}: name a folder that `port` wrote")
    try:
        names = json.loads(path.read_bytes())
    except ValueError as error:
        raise FileError(f"{path} is damaged: {error}") from None
    if not isinstance(names, dict) or names.get("format") != FORMAT:
        raise FileError(f"{path} is not a map of names that `port` wrote")
    if names.get("version") != VERSION:
        raise FileError(f"{path} has format version {names.get('version')}, and this release reads {VERSION}")
    return names


def _viewed(name: str, value: Tensor, entry: Mapping[str, Any]) -> Tensor:
    if [size for size in value.shape if size != 1] != [size for size in entry["shape"] if size != 1]:
        raise FileError(f"{name} has the shape {list(value.shape)}, and the project's model needs {entry['shape']}")
    view = value.contiguous().as_strided(entry["size"], entry["stride"])
    return view.clone(memory_format=torch.contiguous_format)


def arranged(
    names: Mapping[str, Any], values: Mapping[str, Tensor], fixed: Mapping[str, Tensor] = {}
) -> tuple[dict[str, Tensor], list[str]]:
    """The project's checkpoint from fluid's values, and notes on what they lack. `fixed` has constants, by key."""
    schedule, notes, stateless, missing = names["schedule"], [], [], []
    counter = next((name for name in schedule["counters"] if name in values), None)
    step = int(values[counter]) - schedule["begin"] if counter else 0
    stored = {"step": torch.tensor(step)}
    for key, entry in names["weights"].items():
        if name := next((name for name in entry["names"] if name in values), None):
            stored[f"model/{key}"] = _viewed(name, values[name], entry)
        elif key in fixed and "state" not in entry:
            stored[f"model/{key}"] = fixed[key]
        else:
            missing.append(entry["names"][0])
        if key.endswith(".running_mean"):
            stored[f"model/{key.removesuffix('running_mean')}num_batches_tracked"] = torch.tensor(step)
        state, power = entry.get("state", {}), entry.get("step")
        if any(name not in values for name in (*state.values(), *([power["power"]] if power else ()))):
            stateless.append(key)
            continue
        stored |= {f"optimizer/{key}/{part}": _viewed(name, values[name], entry) for part, name in state.items()}
        if state and names["counts_steps"]:
            left = float(values[power["power"]]) if power else 1
            count = round(math.log(left, power["of"])) + power["plus"] if power and left * power["of"] > 0 else _LATE
            stored[f"optimizer/{key}/step"] = torch.tensor(float(count if power else step))
    if missing:
        raise FileError(f"the checkpoint lacks {len(missing)} of the model's weights: {', '.join(missing[:5])}")
    if stateless:
        notes.append(f"the checkpoint has no optimizer state for {len(stateless)} weights, so theirs starts afresh")
    if schedule["counters"] and not counter:
        notes.append("the checkpoint has no count of steps, so the schedule starts afresh")
    return stored, notes
