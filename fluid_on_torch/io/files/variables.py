"""Variables' values as a file each, or as one combined file in the order of their names."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO

import torch
from torch import Tensor

from fluid_on_torch.core import turns
from fluid_on_torch.core.dtypes import TORCH, VarType, dtype_name, to_numpy
from fluid_on_torch.core.errors import FileError, InvalidArgumentError
from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.serialization import atomic, tensor_format
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.core.transfers import moved
from fluid_on_torch.core.values import Ragged, SparseRows, describe
from fluid_on_torch.framework import Block, Parameter, Program, Variable, default_main_program
from fluid_on_torch.runtime.lowering.primitives import load_lod

Predicate = Callable[[Variable], Any]
Values = dict[str, Ragged]
_HOLDERS = (VarType.FEED_MINIBATCH, VarType.FETCH_LIST, VarType.READER)
_MIXED_PRECISION = {torch.float16, torch.bfloat16, torch.float32}


def is_parameter(var: Variable) -> bool:
    """Whether the variable is a Parameter."""
    return isinstance(var, Parameter)


def is_persistable(var: Variable) -> bool:
    """Whether the variable keeps a value between runs."""
    return var.persistable and var.type not in _HOLDERS


def is_belong_to_optimizer(var: Variable) -> bool:
    """Whether the variable goes in a `.pdopt` file: it is persistable, and neither a parameter nor an input."""
    return is_persistable(var) and not is_parameter(var) and not var.need_check_feed


def get_program_parameter(program: Program) -> list[Variable]:
    """A Program's parameters."""
    return list(filter(is_parameter, program.list_vars()))


def get_program_persistable_vars(program: Program) -> list[Variable]:
    """A Program's persistable variables: its parameters, its optimizers' state, its counters."""
    return list(filter(is_persistable, program.list_vars()))


def get_parameter_value(para: Variable, executor: Any) -> Any:
    """A copy of a parameter's value, as an array."""
    if not is_parameter(para):
        raise AssertionError(f"get_parameter_value takes a Parameter, got {type(para).__name__}")
    return to_numpy(current_value(para).data).copy()


def get_parameter_value_by_name(name: str, executor: Any, program: Program | None = None) -> Any:
    """`get_parameter_value` for a name in `program`, by default the main one."""
    return get_parameter_value(_get_valid_program(program).global_block().var(name), executor)


def _clone_var_in_block_(block: Block, var: Variable) -> Variable:
    return block._clone_variable(var)


def _get_valid_program(main_program: Any) -> Program:
    """The Program that is meant by None, a Program or a CompiledProgram."""
    program = default_main_program() if main_program is None else getattr(main_program, "_program", main_program)
    if not isinstance(program, Program):
        raise TypeError(f"main_program must be a Program or one compiled from it, got {type(main_program).__name__}")
    return program


def chosen(variables: Iterable[Variable]) -> list[Variable]:
    """The variables that have something to save, once each and in the order of a combined file."""
    variables = list(variables)
    if strays := [variable for variable in variables if not isinstance(variable, Variable)]:
        raise TypeError(f"the variables to save or load must be Variables, got {type(strays[0]).__name__}")
    by_name = {variable.name: variable for variable in variables if variable.type != VarType.RAW}
    return [by_name[name] for name in sorted(by_name)]


def current_value(variable: Variable) -> Ragged:
    """A variable's value in the global Scope, without a copy."""
    value = global_scope().value(variable.name)
    if value is None:
        raise InvalidArgumentError(f"{variable.name} has no value in this Scope: run the startup program first")
    if isinstance(value, Tensor) and value.is_meta:
        raise InvalidArgumentError(f"{variable.name} is on parameter servers: save it through fleet")
    if not isinstance(value, (Tensor, SparseRows)):
        raise InvalidArgumentError(f"{variable.name} holds {describe(value)}, which can't be saved")
    return Ragged(value, load_lod(name=variable.name, scope=global_scope()))


def _write_combined(file: BinaryIO, variables: Iterable[Variable]) -> None:
    for variable in variables:
        if isinstance((value := current_value(variable)).data, SparseRows):
            raise InvalidArgumentError(f"{variable.name} holds sparse rows, which only a file of its own can store")
        tensor_format.write(file, value)


def combined_bytes(variables: list[Variable]) -> bytes:
    """What a combined file of the `chosen` variables holds."""
    with turns.of(global_scope()):
        _write_combined(memory := io.BytesIO(), variables)
    return memory.getvalue()


def write_values(stage: atomic.Stage, variables: list[Variable], filename: str | None) -> None:
    """Add the files of the `chosen` variables to a save."""
    if not variables:
        warnings.warn("there are no variables to save, so no parameter file is written", stacklevel=3)
    elif filename is not None:
        with turns.of(global_scope()), stage.open(filename) as file:
            _write_combined(file, variables)
    else:
        with turns.of(global_scope()):
            for variable in variables:
                with stage.open(variable.name) as file:
                    tensor_format.write(file, current_value(variable))


def _is_held_to_declaration(variable: Variable) -> bool:
    """Paddle holds only Parameters to their shapes. We add whatever the Program uses as it comes from the file, since
    that covers the weights of a loaded model; a variable that it first overwrites may have been declared loosely."""
    if variable.is_parameter:
        return True
    program = variable.block.program
    if "read first" not in program._derived:
        first_use: dict[str, bool] = {}
        for op in program.global_block().ops:
            for name in op.input_arg_names:
                first_use.setdefault(name, True)
            for name in op._writes():
                first_use.setdefault(name, False)
        program._derived["read first"] = {name for name, is_read in first_use.items() if is_read}
    return variable.name in program._derived["read first"] and min(variable.shape, default=-1) > 0


def fitted(variable: Variable, value: Ragged, source: str) -> Ragged:
    """`value`, from `source`, if it is of the shape and dtype that the Program declares."""
    data = value.data
    if not isinstance(data, Tensor) or not _is_held_to_declaration(variable):
        return value
    if not data.shape and variable.shape == (1,):  # From Paddle 2.5 on, scalars have no axes.
        data = data.reshape(1)
    dtypes, shapes = {data.dtype, TORCH[variable.dtype]}, {tuple(data.shape), variable.shape}
    if not variable.is_parameter:
        shapes = {tuple(size for size in shape if size != 1) for shape in shapes}
    if len(shapes) > 1 or (len(dtypes) > 1 and not dtypes <= _MIXED_PRECISION):
        declared = f"{dtype_name(variable.dtype)} {list(variable.shape)}"
        raise FileError(
            f"can't load {source}: {variable.name} is {describe(data)} there, and {declared} in the Program"
        )
    return Ragged(data, value.lod)


@atomic.consistent
def read_combined(source: PathLike | bytes, variables: list[Variable]) -> Values:
    """The values of the `chosen` variables, from a combined file or its contents."""
    if not variables:
        return {}
    with tensor_format.reading(source if isinstance(source, bytes) else atomic.locate(source)) as reader:
        return {variable.name: fitted(variable, reader.lod_tensor(), reader.name) for variable in variables}


@atomic.consistent
def read_separate(folder: PathLike, variables: list[Variable]) -> Values:
    """The values of variables, each from the file of its name."""
    saved, values = atomic.Saved(folder), {}
    for variable in variables:
        with tensor_format.reading(saved.path(atomic.inside(variable.name))) as reader:
            value = reader.selected_rows() if variable.type == VarType.SELECTED_ROWS else reader.lod_tensor()
        values[variable.name] = fitted(variable, value, reader.name)
    return values


def device_for(executor: Any) -> torch.device:
    """Where an executor keeps values."""
    return getattr(executor, "_device", CPU)


def store(values: Mapping[str, Ragged], device: torch.device, scope: Scope | None = None) -> None:
    """Put values in a Scope. Callers read and check them all first, so that a bad file changes nothing."""
    placed = {name: moved(data, device) for name, (data, _) in values.items()}
    with turns.of(scope := scope or global_scope()):
        for name, data in placed.items():
            scope.store(name, data, values[name].lod)


def save_vars(
    executor: Any,
    dirname: PathLike | None,
    main_program: Any = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> bytes | None:
    """Save `vars`, or else the Program's variables that satisfy `predicate`, in the folder `dirname`.

    They go in a file each, or all in `filename`. With neither a folder nor a file name, return the combined bytes.
    """
    program = _get_valid_program(main_program)
    variables = chosen(filter(predicate, program.list_vars()) if vars is None else vars)
    if dirname is None and filename is None:
        return combined_bytes(variables)
    if dirname is None:
        raise ValueError(f"saving to the file {filename} needs a dirname")
    if filename is not None:
        dirname, filename = os.path.split(os.path.join(dirname, filename))
    with atomic.saving(dirname) as stage:
        write_values(stage, variables, filename)
    return None


def load_vars(
    executor: Any,
    dirname: PathLike | None,
    main_program: Any = None,
    vars: Iterable[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: Any = None,
) -> None:
    """Load what `save_vars` saved. Without a `dirname`, `filename` is the combined bytes."""
    program = _get_valid_program(main_program)
    variables = chosen(filter(predicate, program.list_vars()) if vars is None else vars)
    if dirname is None and not isinstance(filename, bytes):
        raise ValueError(f"without a dirname, filename must be the saved bytes, got {type(filename).__name__}")
    if dirname is None:
        values = read_combined(filename, variables)
    elif filename is None:
        values = read_separate(dirname, variables)
    else:
        values = read_combined(os.path.join(dirname, filename), variables)
    store(values, device_for(executor))


def save_params(executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None) -> bytes | None:
    """`save_vars` for the parameters. To resume training, use `save_persistables`."""
    return save_vars(executor, dirname, main_program, predicate=is_parameter, filename=filename)


def load_params(executor: Any, dirname: Any, main_program: Any = None, filename: Any = None) -> None:
    """`load_vars` for the parameters."""
    load_vars(executor, dirname, main_program, predicate=is_parameter, filename=filename)


def _servers_of(program: Any) -> Any:
    """What knows where the values of a Program are, if some are on parameter servers."""
    return program._parameters_on_pservers if getattr(program, "_is_distributed", False) else None


def save_persistables(
    executor: Any, dirname: Any, main_program: Any = None, filename: str | None = None
) -> bytes | None:
    """`save_vars` for all that training needs to resume: parameters, optimizer state and counters."""
    if (servers := _servers_of(main_program)) is not None:
        return servers.save_persistables(executor, dirname, main_program, filename)
    return save_vars(executor, dirname, main_program, predicate=is_persistable, filename=filename)


def load_persistables(executor: Any, dirname: Any, main_program: Any = None, filename: Any = None) -> None:
    """`load_vars` for all the persistable variables."""
    if (servers := _servers_of(main_program)) is not None:
        servers.load_persistables(executor, dirname, main_program, filename)
    else:
        load_vars(executor, dirname, main_program, predicate=is_persistable, filename=filename)
