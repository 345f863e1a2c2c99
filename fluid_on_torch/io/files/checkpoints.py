"""Checkpoints as `PREFIX.pdparams`, `.pdopt` and `.pdmodel`, and Program state as a dict of arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fluid_on_torch.core import turns
from fluid_on_torch.core.dtypes import from_numpy, to_numpy
from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.scope import global_scope
from fluid_on_torch.core.serialization import atomic, tensor_format
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.core.values import Ragged, SparseRows, describe
from fluid_on_torch.framework import Program, VarBase, Variable
from fluid_on_torch.io import pickles
from fluid_on_torch.io.files import variables
from fluid_on_torch.io.files.variables import Values, chosen, is_belong_to_optimizer, is_parameter, is_persistable

_PARAMETERS, _OPTIMIZER, _PROGRAM = ".pdparams", ".pdopt", ".pdmodel"
_STRUCTURED_NAMES = "StructuredToParameterName@@"


def _prefix(model_path: PathLike) -> str:
    stem, suffix = os.path.splitext(model_path)
    return stem if suffix in (_PARAMETERS, _OPTIMIZER, _PROGRAM) else stem + suffix


def _as_array(value: Ragged) -> np.ndarray:
    return to_numpy(value.data.dense() if isinstance(value.data, SparseRows) else value.data)


def _as_value(array: Any, name: str, source: str, taken: set[int] | None = None) -> Ragged:
    """A copy of `array`; or, with `taken` as for `pickles.unshared`, the memory of one that was just unpickled."""
    if isinstance(array, tuple) and len(array) == 2 and isinstance(array[0], str):  # A 2.x Tensor, with its name.
        array = array[1]
    try:
        if taken is not None and isinstance(array, np.ndarray):
            return Ragged(from_numpy(pickles.unshared(array, taken)))
        return Ragged(from_numpy(np.array(array.numpy() if isinstance(array, VarBase) else array, order="C")))
    except (TypeError, ValueError):
        raise FileError(f"can't load {source}: {name} is a {type(array).__name__}, not an array of numbers") from None


def save(program: Program, model_path: PathLike, protocol: int = 2) -> None:
    """Save parameters, other persistable variables and the Program as `.pdparams`, `.pdopt` and `.pdmodel` files."""
    program = variables._get_valid_program(program)
    folder, stem = os.path.split(model_path)
    if not stem:
        raise AssertionError(f"model_path must be a prefix such as 'folder/model', got {model_path!r}")
    read = {name for block in program.blocks for op in block.ops for name in op.input_arg_names}

    def array(variable: Variable) -> np.ndarray:
        if global_scope().value(variable.name) is None and not variable.is_parameter and variable.name not in read:
            return np.array([], np.float32)  # An output that was made persistable to be fetched, before any run.
        return np.asarray(_as_array(variables.current_value(variable)), order="C")

    with atomic.saving(folder) as stage, turns.of(global_scope()):
        for suffix, belongs in ((_PARAMETERS, is_parameter), (_OPTIMIZER, is_belong_to_optimizer)):
            with stage.open(stem + suffix) as file:
                saved = chosen(filter(belongs, program.list_vars()))
                pickles.dump({variable.name: array(variable) for variable in saved}, file, protocol)
        with stage.open(stem + _PROGRAM) as file:
            file.write(program.desc.serialize_to_string())


def _read_state(path: str) -> dict[str, Any]:
    state = pickles.read(path)
    if not isinstance(state, dict):
        raise FileError(f"can't load {path}: it holds a {type(state).__name__}, not arrays by name")
    return state


def _read_pickled(path: str, wanted: list[Variable]) -> Values:
    if not wanted:
        return {}
    if not atomic.locate(path).exists():
        raise AssertionError(f"there is no {path} to load {wanted[0].name} from; a clone for testing doesn't need it")
    state = _read_state(path)
    if missing := [variable.name for variable in wanted if variable.name not in state]:
        raise AssertionError(f"{path} has no {', '.join(missing)}")
    taken: set[int] = set()
    return {v.name: variables.fitted(v, _as_value(state[v.name], v.name, path, taken), path) for v in wanted}


def _file_names(folder: PathLike) -> list[str]:
    """The variables that have a file in a folder. Names with slashes are in folders below it."""
    return [name for name in atomic.Saved(folder).names() if name != "__model__"]


def _nothing_at(model_path: PathLike) -> FileError:
    return FileError(
        f"can't load {model_path}: there is no such folder or file, nor {_prefix(model_path)}{_PARAMETERS}"
    )


def _read_unpickled(program: Program, model_path: PathLike, var_list: Iterable[Variable] | None) -> Values:
    declared = {variable.name: variable for variable in program.list_vars()}
    if os.path.isdir(model_path):
        names = _file_names(model_path)
        if declared.keys().isdisjoint(names):
            raise FileError(f"can't load {model_path}: none of its files is named after a variable of the Program")
        if unused := [name for name in names if name not in declared]:
            warnings.warn(f"the Program has no use for these files in {model_path}: {', '.join(unused)}", stacklevel=3)
        if absent := sorted({parameter.name for parameter in program.all_parameters()}.difference(names)):
            warnings.warn(f"{model_path} has no file for these parameters: {', '.join(absent)}", stacklevel=3)
        return variables.read_separate(model_path, chosen(declared[name] for name in names if name in declared))
    if not atomic.locate(model_path).exists():
        raise _nothing_at(model_path)
    if var_list is None:
        raise ValueError(f"{model_path} is a combined file, which stores no names: pass its variables as var_list")
    wanted = chosen(var_list)
    if strays := [variable.name for variable in wanted if variable.name not in declared]:
        raise LookupError(f"var_list names {', '.join(strays)}, which the Program doesn't have")
    return variables.read_combined(model_path, wanted)


@atomic.consistent
def _read_values(program: Program, model_path: PathLike, executor: Any, var_list: Iterable[Variable] | None) -> Values:
    prefix = _prefix(model_path)
    if atomic.locate(prefix + _PARAMETERS).exists():
        values = _read_pickled(prefix + _PARAMETERS, chosen(filter(is_parameter, program.list_vars())))
        return values | _read_pickled(prefix + _OPTIMIZER, chosen(filter(is_belong_to_optimizer, program.list_vars())))
    if executor is None:
        raise ValueError(f"there is no {prefix}{_PARAMETERS}, and loading the files of save_vars needs an executor")
    return _read_unpickled(program, model_path, var_list)


def load(
    program: Program, model_path: PathLike, executor: Any = None, var_list: Iterable[Variable] | None = None
) -> None:
    """Load a Program's variables from what `save` wrote, or else from a folder or a combined file of `save_vars`.

    A combined file needs `var_list`, the variables that it holds.
    """
    if executor is not None and not hasattr(executor, "run"):
        raise AssertionError(f"executor must be an Executor or None, got {type(executor).__name__}")
    values = _read_values(variables._get_valid_program(program), model_path, executor, var_list and list(var_list))
    present = (getattr(global_scope().value(name), "device", None) for name in values)
    device = next(filter(None, present), None) if executor is None else None
    variables.store(values, device or variables.device_for(executor))


def _read_unnamed(folder: PathLike) -> Values:
    saved, values = atomic.Saved(folder), {}
    for name in _file_names(folder):
        with tensor_format.reading(saved.path(name)) as reader:
            values[name] = reader.lod_tensor()
    if not values:
        raise FileError(f"can't load {folder}: it holds no saved variables")
    return values


def load_program_state(model_path: PathLike, var_list: Iterable[Variable] | None = None) -> dict[str, Any]:
    """Saved values as arrays by name, from any of the formats that `load` reads. Only a combined file needs
    `var_list`. Nothing is held to a declared shape, so that a script can adapt the arrays."""
    return _read_any_state(model_path, var_list and list(var_list))


@atomic.consistent
def _read_any_state(model_path: PathLike, var_list: Iterable[Variable] | None) -> dict[str, Any]:
    prefix = _prefix(model_path)
    if atomic.locate(prefix + _PARAMETERS).exists():
        has_optimizer = atomic.locate(prefix + _OPTIMIZER).exists()
        return _read_state(prefix + _PARAMETERS) | (_read_state(prefix + _OPTIMIZER) if has_optimizer else {})
    block = Program().global_block()
    wanted = [Variable(block, variable.type, variable.name) for variable in chosen(var_list or ())]
    if Path(model_path).is_dir():
        values = _read_unnamed(model_path) if var_list is None else variables.read_separate(model_path, wanted)
    elif not atomic.locate(model_path).exists():
        raise _nothing_at(model_path)
    elif var_list is None:
        raise ValueError(f"{model_path} is a combined file, which stores no names: pass its variables as var_list")
    else:
        values = variables.read_combined(model_path, wanted)
    return {name: _as_array(value) for name, value in values.items()}


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give a Program's persistable variables the arrays of their names, which must be like their present values."""
    values: dict[str, Any] = {}
    scope = global_scope()
    for variable in filter(is_persistable, variables._get_valid_program(program).list_vars()):
        if (name := variable.name) not in state_dict:
            continue
        old, new = scope.value(name), _as_value(state_dict[name], name, "the state").data
        if old is None and not new.numel():
            values[name] = None
            continue
        if old is None:
            raise AssertionError(f"{name} has no value in this Scope: run the startup program before setting state")
        if isinstance(old, SparseRows) or old.dtype != new.dtype or (old.shape or (1,)) != (new.shape or (1,)):
            raise AssertionError(f"{name} is {describe(new)} in the state, and {describe(old)} in the Program")
        values[name] = new.reshape(old.shape).to(old.device)
    for name, value in values.items():
        scope.store(name, value)
    if unused := [str(name) for name in state_dict if name not in values and name != _STRUCTURED_NAMES]:
        warnings.warn(f"the Program has no persistable variables for this state: {', '.join(unused)}", stacklevel=2)
