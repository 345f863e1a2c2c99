"""The file functions of `paddle.static`, which keep a model as `PREFIX.pdmodel` and `PREFIX.pdiparams`."""

from __future__ import annotations

import os
from typing import Any

from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.framework import Program, Variable
from fluid_on_torch.io.files import checkpoints, models, variables
from fluid_on_torch.io.files.importing import read_program

__all__ = [
    "deserialize_persistables",
    "deserialize_program",
    "load_from_file",
    "load_inference_model",
    "normalize_program",
    "save",
    "save_inference_model",
    "save_to_file",
    "serialize_persistables",
    "serialize_program",
]

# Both choose how Paddle spells attributes in the file. Ours are in the older spelling, which every release reads.
_SPELLING = ("clip_extra", "legacy_format")


def _check_options(function: str, options: dict[str, Any], *known: str) -> None:
    if strays := [name for name in options if name not in known]:
        raise ValueError(f"{function} has no option {', '.join(strays)}; it takes {', '.join(known)}")


def _listed(name: str, given: Any, error: type[Exception]) -> list[Variable]:
    items = list(given) if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(item, Variable) for item in items):
        raise error(f"{name} must be a Variable or a list of them, got {[type(item).__name__ for item in items]}")
    return items


def _split_prefix(path_prefix: Any) -> tuple[str, str]:
    if not isinstance(path_prefix, (str, os.PathLike)) or not os.path.basename(path_prefix):
        raise ValueError(f"path_prefix must be a prefix such as 'folder/model', got {path_prefix!r}")
    return os.path.split(os.path.abspath(path_prefix))


def normalize_program(program: Program, feed_vars: Any, fetch_vars: Any, **kwargs: Any) -> Program:
    """A copy of `program` that computes `fetch_vars` from `feed_vars` in test mode, as it would be saved."""
    if not isinstance(program, Program):
        raise TypeError(f"normalize_program takes a Program, got {type(program).__name__}")
    _check_options("normalize_program", kwargs, "skip_prune_program")
    fed = [variable.name for variable in _listed("feed_vars", feed_vars, TypeError)]
    targets = _listed("fetch_vars", fetch_vars, TypeError)
    return models.for_inference(program, fed, targets, prune=not kwargs.get("skip_prune_program"))


def _normalized(function: str, feed_vars: Any, fetch_vars: Any, options: dict[str, Any]) -> Program:
    _check_options(function, options, "program", "skip_prune_program", *_SPELLING)
    ends = _listed("feed_vars", feed_vars, ValueError), _listed("fetch_vars", fetch_vars, ValueError)
    program = variables._get_valid_program(options.get("program"))
    return normalize_program(program, *ends, skip_prune_program=options.get("skip_prune_program"))


def serialize_program(feed_vars: Any, fetch_vars: Any, **kwargs: Any) -> bytes:
    """What `save_inference_model` writes to the `.pdmodel` file."""
    return _normalized("serialize_program", feed_vars, fetch_vars, kwargs).desc.serialize_to_string()


def serialize_persistables(feed_vars: Any, fetch_vars: Any, executor: Any, **kwargs: Any) -> bytes | None:
    """What `save_inference_model` writes to the `.pdiparams` file, or None if there are no values."""
    program = _normalized("serialize_persistables", feed_vars, fetch_vars, kwargs)
    return variables.combined_bytes(variables.chosen(variables.get_program_persistable_vars(program))) or None


def deserialize_program(data: bytes) -> Program:
    """The reverse of `serialize_program`."""
    if not isinstance(data, bytes):
        raise TypeError(f"deserialize_program takes bytes, got {type(data).__name__}")
    return read_program(data)


def deserialize_persistables(program: Program, data: bytes | None, executor: Any) -> None:
    """Load the result of `serialize_persistables` into the global Scope."""
    if not isinstance(program, Program):
        raise TypeError(f"deserialize_persistables takes a Program, got {type(program).__name__}")
    variables.load_vars(executor, None, program, predicate=variables.is_persistable, filename=data or b"")


def save_to_file(path: PathLike, content: bytes) -> None:
    """Write bytes. An earlier file stays whole until the new one is."""
    if not isinstance(content, bytes):
        raise ValueError(f"save_to_file takes bytes, got {type(content).__name__}")
    with atomic.replacing(path) as file:
        file.write(content)


def load_from_file(path: PathLike) -> bytes:
    """Read what `save_to_file` wrote."""
    return atomic.locate(path).read_bytes()


def save_inference_model(path_prefix: PathLike, feed_vars: Any, fetch_vars: Any, executor: Any, **kwargs: Any) -> None:
    """Save the part of `program` (by default the main one) that computes `fetch_vars` from `feed_vars`."""
    folder, stem = _split_prefix(path_prefix)
    names = f"{stem}.pdmodel", f"{stem}.pdiparams"
    if taken := [name for name in names if os.path.isdir(os.path.join(folder, name))]:
        raise ValueError(f"can't save to {os.path.join(folder, taken[0])}: it is a folder")
    models.write_model(_normalized("save_inference_model", feed_vars, fetch_vars, kwargs), folder, *names)


def _with_suffix(folder: PathLike, name: str, suffix: str) -> str:
    path = os.path.join(folder, name)
    return path + suffix if atomic.locate(path + suffix).exists() else path


def load_inference_model(path_prefix: PathLike | None, executor: Any, **kwargs: Any) -> list[Any]:
    """Load a saved model into the global Scope, and return `[program, feed names, output variables]`.

    With `model_filename` or `params_filename`, `path_prefix` is a folder in the 1.x layout; if it is None, they are
    the files' contents.
    """
    _check_options("load_inference_model", kwargs, "model_filename", "params_filename", "allow_outside_files")
    allowed = bool(kwargs.get("allow_outside_files"))
    model, parameters = kwargs.get("model_filename"), kwargs.get("params_filename")
    if path_prefix is None:
        return models.load_inference_model(None, executor, model, parameters, allow_outside_files=allowed)
    if model or parameters or (os.path.isdir(path_prefix) and not atomic.locate(f"{path_prefix}.pdmodel").exists()):
        model = _with_suffix(path_prefix, model or models.MODEL_FILE, ".pdmodel")
        parameters = _with_suffix(path_prefix, parameters, ".pdiparams") if parameters else None
        return models.Model.read(model, parameters, allow_outside_files=allowed).install(executor)
    folder, stem = _split_prefix(path_prefix)
    if not os.path.isdir(folder):
        raise ValueError(f"can't load a model from {folder}: there is no such folder")
    prefix = os.path.join(folder, stem)
    return models.Model.read(f"{prefix}.pdmodel", f"{prefix}.pdiparams", allow_outside_files=allowed).install(executor)


def save(program: Program, model_path: PathLike, protocol: int = 4, **configs: Any) -> None:
    """`fluid.save`, by default with the pickle protocol that suits arrays of any size."""
    _check_options("save", configs, "pickle_protocol")
    checkpoints.save(program, model_path, configs.get("pickle_protocol", protocol))
