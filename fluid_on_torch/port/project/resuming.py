"""A later checkpoint of the script, as one that a project's `training.resume` reads."""

from __future__ import annotations

from pathlib import Path

import safetensors.torch
import torch

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.port import conversion
from fluid_on_torch.port.project import checkpoint

_COUNTERS = ("step_num", "last_epoch", "epoch_num")


def _with_optimizer(source: Path, parameters: Path | None) -> conversion.Weights:
    """The checkpoint, and the `.pdopt` that goes with it."""
    weights = conversion.read(source, parameters)
    stem = source.with_suffix("") if source.suffix in (".pdparams", ".pdmodel") else source
    beside = [*source.glob("*.pdopt")] if source.is_dir() else [Path(f"{stem}.pdopt")]
    if len(beside) == 1 and beside[0].is_file():
        state = conversion.read(beside[0])
        weights.values, weights.plain = state.values | weights.values, state.plain | weights.plain
        weights.notes = [note for note in weights.notes if ".pdopt" not in note]
    return weights


def read_like(project: Path, source: Path, parameters: Path | None = None) -> conversion.Weights:
    """The values under the project's keys and in its layout."""
    names, weights = checkpoint.read_map(project), _with_optimizer(source, parameters)
    values = {name: conversion.dense(value) for name, value in weights.values.items()}
    if isinstance(schedule := weights.plain.get("LR_Scheduler"), dict):
        values |= {f"LR_Scheduler.{key}": torch.tensor(int(schedule[key])) for key in _COUNTERS if key in schedule}
    constants = project / checkpoint.CONSTANTS_FILE
    try:
        fixed = safetensors.torch.load_file(constants) if constants.is_file() else {}
        stored, notes = checkpoint.arranged(names, values, fixed)
    except FileError:
        raise
    except (LookupError, TypeError, AttributeError, RuntimeError, safetensors.SafetensorError) as error:
        raise FileError(f"{checkpoint.NAMES_FILE} or {constants.name} in {project} is damaged: {error!r}") from None
    return conversion.Weights({key: Ragged(value) for key, value in stored.items()}, notes=[*weights.notes, *notes])
