"""Weights between Paddle's files and safetensors. Names, shapes and values stay as they are.

What safetensors has no place for goes in its metadata, as JSON under `fluid_on_torch`, so that the way back is whole.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import from_numpy, to_numpy
from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.serialization import atomic, tensor_format
from fluid_on_torch.core.values import Ragged, SparseRows
from fluid_on_torch.framework import Program
from fluid_on_torch.io import pickles
from fluid_on_torch.io.files.models import MODEL_FILE
from fluid_on_torch.io.files.variables import Values, chosen, get_program_persistable_vars
from fluid_on_torch.port import saved

VERSION = 1
SAFETENSORS = ".safetensors"
TORCH = (".pt", ".pth")
_PICKLES = (".pdparams", ".pdopt", ".pdema", ".pdstates")
_METADATA, _ROWS = "fluid_on_torch", "@ROWS"


@dataclasses.dataclass
class Weights:
    """All that a checkpoint or a model holds."""

    values: Values
    program: bytes | None = None
    files: list[str] = dataclasses.field(default_factory=list)
    """The names that the Program's file and the combined file had."""
    plain: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The entries of a pickle that are not arrays."""
    notes: list[str] = dataclasses.field(default_factory=list)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        return any(map(_holds_arrays, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def _read_pickle(path: Path) -> Weights:
    state, weights = pickles.read(path), Weights({})
    taken: set[int] = set()
    if isinstance(state, np.ndarray) or not _holds_arrays(state):
        state = {path.stem: state}

    def take(entries: Any, prefix: str) -> None:
        for key, value in entries.items() if isinstance(entries, dict) else enumerate(entries):
            if isinstance(value, tuple) and tuple(map(type, value)) == (str, np.ndarray):
                value = value[1]  # A 2.x Tensor, after its name.
            if isinstance(value, np.ndarray) and _holds_arrays(value):
                weights.values[f"{prefix}{key}"] = Ragged(from_numpy(pickles.unshared(value, taken)))
            elif _holds_arrays(value):
                weights.notes.append(f"the entries of {prefix}{key} are flattened to {prefix}{key}.NAME")
                take(value, f"{prefix}{key}.")
            else:
                weights.plain[f"{prefix}{key}"] = value

    take(state, "")
    if path.suffix == ".pdparams" and path.with_suffix(".pdopt").exists():
        weights.notes.append(f"the optimizer's state is in {path.with_suffix('.pdopt')}; convert that by itself")
    return weights


def _read_one(path: Path) -> Ragged:
    try:
        with tensor_format.reading(path) as reader:
            return reader.lod_tensor()
    except FileError as error:
        try:
            with tensor_format.reading(path) as reader:
                return reader.selected_rows()
        except FileError:
            raise error from None


def _read_folder(folder: Path) -> Weights:
    files, weights = atomic.Saved(folder), Weights({})
    if len(names := files.names()) == 1 and saved.starts_like_a_tensor(folder / names[0]):
        with contextlib.suppress(FileError):  # Sparse rows are read below, and so is a damaged file, to be refused.
            if len((combined := _read_nameless(folder / names[0])).values) > 1:
                return dataclasses.replace(combined, files=["", names[0]])
    for name in names:
        with files.path(name).open("rb") as file:  # This raises if a save has just moved it, which restarts the load.
            is_tensor = not any(file.read(4))
        if is_tensor:
            weights.values[name] = _read_one(files.path(name))
        else:
            files.disregard(name)
            weights.notes.append(f"{folder / name} is left out: it is not a saved tensor")
    return weights


def _read_nameless(path: Path) -> Weights:
    with tensor_format.reading(atomic.locate(path)) as reader:
        values = []
        while reader.left:
            values.append(reader.lod_tensor())
    if len(values) == 1:
        return Weights({path.name: values[0]})
    note = f"{path} stores no names, so its tensors are numbered; convert its model instead to get them"
    return Weights({f"tensor_{index:05}": value for index, value in enumerate(values)}, notes=[note])


def _read_safetensors(path: Path) -> Weights:
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            extra = json.loads((file.metadata() or {}).get(_METADATA, "{}"))
        if extra.get("version", VERSION) > VERSION:
            raise ValueError("a newer fluid_on_torch wrote it")
        for name, height in extra.get("heights", {}).items():
            tensors[name] = SparseRows(tensors.pop(name + _ROWS), tensors[name], height)
        lods = extra.get("lods", {})
        values = {name: Ragged(data, tuple(map(tuple, lods.get(name, ())))) for name, data in tensors.items()}
        program = base64.b64decode(extra["program"]) if extra.get("program") else None
        return Weights(values, program, extra.get("files", []), extra.get("plain", {}))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"can't load {path}: {error}") from None


def _read_torch(path: Path) -> Weights:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise FileError(f"can't load {path}, which must hold only tensors: {str(error).splitlines()[:1]}") from None
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise FileError(f"can't load {path}: it must hold a dict of tensors, as `state_dict()` gives")
    return Weights({str(name): Ragged(value.detach().clone()) for name, value in state.items()})


@atomic.consistent
def read(path: Path, parameters: Path | None = None) -> Weights:
    """Any checkpoint or model: its ops needn't be implemented here."""
    if path.suffix == SAFETENSORS:
        return _read_safetensors(path)
    if path.suffix in TORCH and zipfile.is_zipfile(path):
        return _read_torch(path)
    if path.suffix in _PICKLES:
        return _read_pickle(path)
    files = saved.find_model(path, parameters)
    if files and files.parameters and files.parameters.suffix in _PICKLES:
        return dataclasses.replace(_read_pickle(files.parameters), program=atomic.locate(files.program).read_bytes())
    if files and not saved.starts_like_a_tensor(files.program):
        names = [file.name for file in files if file is not None]
        values = files.values(saved.parse_program(files.program))
        return Weights(values, atomic.locate(files.program).read_bytes(), names)
    found = sorted(path.glob("*.pdparams")) if path.is_dir() else list(filter(Path.is_file, [Path(f"{path}.pdparams")]))
    if len(found) > 1:
        raise FileError(f"{path} holds several checkpoints, so name one: {', '.join(file.name for file in found)}")
    if found:
        return _read_pickle(found[0])
    return _read_folder(path) if path.is_dir() else _read_nameless(path)


def _as_json(value: Any) -> Any:
    if not isinstance(value, (np.generic, np.ndarray)):
        raise FileError(f"can't convert the checkpoint: it holds a {type(value).__name__}")
    return value.tolist()


def _write_safetensors(weights: Weights, path: Path) -> None:
    tensors: dict[str, Tensor] = {}
    extra: dict[str, Any] = {"version": VERSION, "files": weights.files, "plain": weights.plain}
    for name, (data, lod) in weights.values.items():
        if isinstance(data, SparseRows):
            extra.setdefault("heights", {})[name] = data.height
            tensors[name + _ROWS], data = data.rows, data.value
        if lod:
            extra.setdefault("lods", {})[name] = lod
        tensors[name] = data.contiguous()
    if weights.program is not None:
        extra["program"] = base64.b64encode(weights.program).decode()
    metadata = {"format": "pt", _METADATA: json.dumps(extra, default=_as_json)}
    with atomic.reserving(path) as staged:
        try:
            safetensors.torch.save_file(tensors, staged, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"can't save to {path}: {error}") from None


def _write_files(weights: Weights, folder: Path, program_name: str | None, combined_name: str | None) -> None:
    if weights.program is not None and program_name and combined_name:
        program = Program.parse_from_string(weights.program)
        if odd := {v.name for v in chosen(get_program_persistable_vars(program))} ^ weights.values.keys():
            raise FileError(f"a combined file must hold just the model's variables; these differ: {sorted(odd)}")
    with atomic.saving(folder) as stage:
        if weights.program is not None and program_name:
            with stage.open(program_name) as file:
                file.write(weights.program)
        if combined_name is None:
            for name, value in weights.values.items():
                with stage.open(name) as file:
                    tensor_format.write(file, value)
            return
        with stage.open(combined_name) as file:
            for name in sorted(weights.values):
                tensor_format.write(file, weights.values[name])


def dense(value: Ragged) -> Tensor:
    """The value's tensor, with zeros for the rows that a sparse one lacks."""
    return value.data.dense() if isinstance(value.data, SparseRows) else value.data


def _write_torch(weights: Weights, path: Path) -> None:
    lost = {"the Program": weights.program, "the plain entries": weights.plain}
    lost["the LoDs"] = any(lod for _, lod in weights.values.values())  # type: ignore[assignment]
    weights.notes += [f"{path} holds tensors only; safetensors would keep {what}" for what, x in lost.items() if x]
    with atomic.replacing(path) as file:
        torch.save({name: dense(value) for name, value in weights.values.items()}, file)


def _as_array(value: Ragged) -> np.ndarray:
    data = dense(value)
    return data.view(torch.uint16).numpy() if data.dtype is torch.bfloat16 else to_numpy(data)


def write(weights: Weights, path: Path, combined: bool = False) -> None:
    """Write in the format that the path's suffix names. Without one it is a folder, or with `combined` one file."""
    if path.suffix == SAFETENSORS:
        _write_safetensors(weights, path)
    elif path.suffix in TORCH:
        _write_torch(weights, path)
    elif path.suffix in _PICKLES:
        pickles.write({name: _as_array(value) for name, value in weights.values.items()} | weights.plain, path)
    elif path.suffix in (".pdmodel", ".pdiparams"):
        if weights.program is None and path.suffix == ".pdmodel":
            raise FileError(f"can't write {path}: the input holds weights and no model")
        _write_files(weights, path.parent, f"{path.stem}.pdmodel", f"{path.stem}.pdiparams")
    elif combined:
        _write_files(weights, path.parent, None, path.name)
    else:
        program_name, combined_name = [*weights.files, None, None][:2]
        _write_files(weights, path, program_name or MODEL_FILE, combined_name)
