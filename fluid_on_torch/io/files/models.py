"""Inference models: a Program cut down to what its outputs need, and the values of its persistable variables."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.framework import Block, Operator, OpRole, Program, Variable, unique_name
from fluid_on_torch.io.files import variables
from fluid_on_torch.io.files.exporting import complete_for_paddle
from fluid_on_torch.io.files.importing import read_program
from fluid_on_torch.io.files.variables import Values, chosen, get_program_persistable_vars

MODEL_FILE = "__model__"


def _add_op(block: Block, index: int, op_type: str, source: str, result: str, **attrs: Any) -> None:
    """Unlike `Block.append_op`, this builds an op in dygraph mode too."""
    attrs["op_role"] = OpRole.Forward.value
    block._place_op(index, Operator(block, None, op_type, {"X": source}, {"Out": result}, attrs))


def prepend_feed_ops(
    inference_program: Program, feed_target_names: Sequence[str], feed_holder_name: str = "feed"
) -> None:
    """Mark variables as a Program's inputs, in this order."""
    block = inference_program.global_block()
    for column, name in enumerate(feed_target_names):
        if not block.has_var(name):
            raise ValueError(f"the feed {name} is not a variable that the targets need; leave it out")
        Variable(block, VarType.FEED_MINIBATCH, feed_holder_name, persistable=True)
        _add_op(block, 0, "feed", feed_holder_name, name, col=column)


def append_fetch_ops(
    inference_program: Program, fetch_target_names: Sequence[str], fetch_holder_name: str = "fetch"
) -> None:
    """Mark variables as a Program's outputs, in this order."""
    block = inference_program.global_block()
    Variable(block, VarType.FETCH_LIST, fetch_holder_name, persistable=True)
    for column, name in enumerate(fetch_target_names):
        _add_op(block, len(block.ops), "fetch", name, fetch_holder_name, col=column)


def _with_own_outputs(program: Program, targets: Sequence[Variable]) -> tuple[Program, list[str]]:
    """A copy in which each target is scaled by 1, as Paddle does: deployed code knows the outputs by those names."""
    program, names = program.clone(), []
    block = program.global_block()
    for index in reversed([index for index, op in enumerate(block.ops) if op.type in ("feed", "fetch")]):
        block._remove_op(index)
    for index, target in enumerate(targets):
        if not block.has_var(name := target.name):
            raise ValueError(f"the target {name} is not in the Program being saved; pass its own as main_program")
        if target.type == VarType.LOD_TENSOR and target.dtype != VarType.BOOL:
            while block.has_var(name):
                name = unique_name.generate(f"save_infer_model/scale_{index}.tmp")
            Variable(block, name=name, dtype=target.dtype)
            _add_op(block, len(block.ops), "scale", target.name, name, scale=1.0)
        names.append(name)
    return program, names


def for_inference(program: Program, fed: Sequence[str], targets: Sequence[Variable], prune: bool = True) -> Program:
    """A copy of `program` that computes `targets` from the `fed` variables in test mode, as Paddle would save it."""
    if any(op.type == "auc" for op in program.global_block().ops):
        warnings.warn("the Program has an auc op: zero its states before saving, or they are saved too", stacklevel=3)
    program, names = _with_own_outputs(program, targets)
    if prune:
        program = program._prune_with_input(list(fed), names)
    program = program._inference_optimize()
    prepend_feed_ops(program, fed)
    append_fetch_ops(program, names)
    complete_for_paddle(program)
    major, minor, patch = map(int, dialect.current().version.split("."))
    program.desc._set_version(major * 1_000_000 + minor * 1000 + patch)
    return program


def write_model(
    program: Program, folder: PathLike, model_name: str, parameters_name: str | None, with_values: bool = True
) -> None:
    """Save a Program and its persistable variables, all or none."""
    with atomic.saving(folder) as stage:
        with stage.open(model_name) as file:
            file.write(program.desc.serialize_to_string())
        if with_values:
            variables.write_values(stage, chosen(get_program_persistable_vars(program)), parameters_name)


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Sequence[str],
    target_vars: Variable | Sequence[Variable],
    executor: Any,
    main_program: Any = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
    clip_extra: bool = False,
) -> list[str]:
    """Save the part of a Program that computes `target_vars` from the named feeds, and return its outputs' names.

    The values go in a file each, or all in `params_filename`. Without `export_for_deployment` the Program is saved
    whole, as `__model__.main_program`. 2.x's `clip_extra` only makes the file smaller, and has no effect here.
    """
    fed = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
    targets = [target_vars] if isinstance(target_vars, Variable) else list(target_vars)
    if not all(isinstance(name, str) for name in fed):
        raise ValueError(f"feeded_var_names must be names, got {[type(name).__name__ for name in fed]}")
    if not all(isinstance(target, Variable) for target in targets) or (export_for_deployment and not targets):
        raise ValueError(f"target_vars must be Variables, got {[type(target).__name__ for target in targets]}")
    program, model_name = variables._get_valid_program(main_program), os.path.basename(model_filename or MODEL_FILE)
    if export_for_deployment:
        program = for_inference(program, fed, targets)
        names = program.desc.get_fetch_target_names()
    else:
        (program, names), model_name = _with_own_outputs(program, targets), f"{model_name}.main_program"
    parameters_name = None if params_filename is None else os.path.basename(params_filename)
    write_model(program, dirname, model_name, parameters_name, with_values=not program_only)
    return names


class Model(NamedTuple):
    """A model that has been read and checked, but whose values are in no Scope yet."""

    program: Program
    values: Values

    @classmethod
    @atomic.consistent
    def read(
        cls, model: PathLike | bytes, parameters: PathLike | bytes | None = None, *, allow_outside_files: bool = False
    ) -> Model:
        """Read a Program and a combined file, each by path or as bytes. Without `parameters`, each variable has a
        file beside the Program's."""
        program = read_program(model, allow_outside_files)
        wanted = chosen(get_program_persistable_vars(program))
        if parameters is not None:
            return cls(program, variables.read_combined(parameters, wanted))
        if isinstance(model, bytes):
            raise ValueError("a model that is given as bytes needs its parameters as bytes too")
        return cls(program, variables.read_separate(os.path.dirname(model), wanted))

    def install(self, executor: Any) -> list[Any]:
        """Put the values in the global Scope, and return the Program, its feeds' names and its output variables."""
        block, desc = self.program.global_block(), self.program.desc
        outputs = [block.var(name) for name in desc.get_fetch_target_names()]
        variables.store(self.values, variables.device_for(executor))
        return [self.program, desc.get_feed_target_names(), outputs]


def load_inference_model(
    dirname: PathLike | None,
    executor: Any,
    model_filename: Any = None,
    params_filename: Any = None,
    pserver_endpoints: Sequence[str] | None = None,
    *,
    allow_outside_files: bool = False,
) -> list[Any]:
    """Load a saved model into the global Scope, and return `[program, feed names, output variables]`.

    Without a `dirname`, `model_filename` and `params_filename` are the contents of the two files. A model whose
    `save` or `load` ops name files outside its folder is refused, unless `allow_outside_files` is set.
    """
    if dirname is None:
        if not isinstance(model_filename, bytes) or not isinstance(params_filename, bytes):
            raise ValueError("without a dirname, model_filename and params_filename must be the files' bytes")
        model = Model.read(model_filename, params_filename, allow_outside_files=allow_outside_files)
    elif not os.path.isdir(dirname):
        raise ValueError(f"can't load a model from {dirname}: there is no such folder")
    else:
        names = (model_filename or MODEL_FILE, params_filename)
        paths = [os.path.join(dirname, os.path.basename(name)) for name in names if name]
        model = Model.read(*paths, allow_outside_files=allow_outside_files)
    for op in model.program.global_block().ops if pserver_endpoints else ():
        if op.has_attr("epmap"):
            op._set_attr("epmap", pserver_endpoints)
    return model.install(executor)
