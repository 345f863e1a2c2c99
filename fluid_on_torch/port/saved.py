"""Finding a saved model's files from one path, whichever layout Paddle wrote them in."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.framework import Program
from fluid_on_torch.io import pickles
from fluid_on_torch.io.files import checkpoints, variables
from fluid_on_torch.io.files.importing import program_bytes, read_program
from fluid_on_torch.io.files.models import MODEL_FILE
from fluid_on_torch.io.files.variables import Values, chosen, get_program_persistable_vars

_MODEL_NAMES = (MODEL_FILE, "model", "__model__.infer")
_COMBINED_NAMES = ("__params__", "params", "__variables__")
_SUFFIXES = (".pdmodel", ".pdiparams", ".pdparams", ".json")


class ModelFiles(NamedTuple):
    """A Program's file, and the one file with its values; None if each has its own beside the Program's."""

    program: Path
    parameters: Path | None

    @atomic.consistent
    def values(self, program: Program) -> Values:
        """The values of the Program's persistable variables."""
        wanted = chosen(get_program_persistable_vars(program))
        if self.parameters is None:
            return variables.read_separate(self.program.parent, wanted)
        if self.parameters.suffix != ".pdparams":
            return variables.read_combined(self.parameters, wanted)
        state, source = pickles.read(self.parameters), str(self.parameters)
        found = [variable for variable in wanted if variable.name in state]
        return {
            v.name: variables.fitted(v, checkpoints._as_value(state[v.name], v.name, source), source) for v in found
        }


def _exists(path: Path) -> bool:
    return atomic.locate(path).is_file()


def starts_like_a_tensor(path: Path) -> bool:
    """Whether a file begins with a saved tensor's version, 0, or is cut short before that."""
    if not _exists(path):
        return False
    with atomic.locate(path).open("rb") as file:
        return not any(file.read(4))


def _program_in(folder: Path) -> Path | None:
    if named := next((folder / name for name in _MODEL_NAMES if _exists(folder / name)), None):
        return named
    found = sorted(folder.glob("*.pdmodel"))
    if len(found) > 1:
        raise FileError(f"{folder} holds several models, so name one: {', '.join(path.name for path in found)}")
    return found[0] if found else None


def find_model(path: PathLike, parameters: PathLike | None = None) -> ModelFiles | None:
    """The model that a folder, a Program's file or a 2.x prefix stands for, or None if there is none."""
    path = Path(path)
    prefixed = Path(f"{path.with_suffix('') if path.suffix in _SUFFIXES else path}.pdmodel")
    if path.is_dir():
        program = _program_in(path) or (prefixed if _exists(prefixed) else None)
    elif _exists(prefixed):
        program = prefixed
    elif path.name in _COMBINED_NAMES and _exists(path):
        program, parameters = _program_in(path.parent), parameters or path
    else:
        program = path if _exists(path) and path.suffix not in (".pdiparams", ".pdparams", ".pdopt") else None
    if program is None:
        return None
    if parameters is not None:
        beside = program.parent / parameters
        return ModelFiles(program, beside if _exists(beside) else Path(parameters))
    if program.suffix == ".pdmodel":
        candidates = [program.with_suffix(".pdiparams"), program.with_suffix(".pdparams")]
    else:
        candidates = [program.with_name(name) for name in _COMBINED_NAMES]
        others = [file for file in program.parent.iterdir() if file != program and not file.name.startswith(".")]
        candidates += others if len(others) == 1 and starts_like_a_tensor(others[0]) else []
    return ModelFiles(program, next(filter(_exists, candidates), None))


def require_model(path: PathLike, parameters: PathLike | None = None) -> ModelFiles:
    """`find_model`, or an error that says what was looked for."""
    files = find_model(path, parameters)
    if files is None:
        raise FileError(
            f"there is no saved model at {os.fspath(path)}: give a folder with {MODEL_FILE}, the Program's own file, "
            "or the prefix of a .pdmodel. A checkpoint has weights and no ops, so only `convert` and `inspect` take one"
        )
    return files


def parse_program(path: Path) -> Program:
    """The Program in a file, whether or not its ops are implemented."""
    from fluid_on_torch.framework.proto.reading import parse_into

    program = Program()
    program.desc._set_version(parse_into(program, program_bytes(path), str(path)))
    return program


class InferenceModel(NamedTuple):
    """A saved model that can run here."""

    program: Program
    feeds: list[str]
    fetches: list[str]
    values: Values


@atomic.consistent
def read_model(path: PathLike, parameters: PathLike | None = None) -> InferenceModel:
    """Read and check an inference model."""
    files = require_model(path, parameters)
    program = read_program(files.program)
    feeds, fetches = program.desc.get_feed_target_names(), program.desc.get_fetch_target_names()
    if not fetches:
        raise FileError(f"{files.program} marks no outputs: save it with save_inference_model")
    return InferenceModel(program, feeds, fetches, files.values(program))
