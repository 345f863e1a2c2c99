"""What the ops of a loaded model touch outside the process. A downloaded model keeps to its own folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.framework import Operator, Program
from fluid_on_torch.ops.schema import registry

ALLOW_VARIABLE = "FLUID_ON_TORCH_ALLOW_OUTSIDE_FILES"
_VERBS = {"read": "reads", "write": "writes"}
_IN_MEMORY = {"load_combine": "model_from_memory", "save_combine": "save_to_memory"}


class Reach(NamedTuple):
    """One thing that an op touches, in words, and whether a loader refuses the model for it."""

    op: str
    what: str
    refused: bool


def _ops(program: Program, *kinds: str) -> Iterator[tuple[Operator, str]]:
    for op in (op for block in program.blocks for op in block.ops):
        definition = registry.find(op.type.partition("_grad")[0])  # A grad op may run its forward op's kernel.
        is_in_memory = op.type in _IN_MEMORY and op._attrs.get(_IN_MEMORY[op.type])
        if definition and definition.reaches in kinds and not is_in_memory:
            yield op, definition.reaches


def _is_inside(path: object, folder: Path | None) -> bool:
    if folder is None or not isinstance(path, str) or "\0" in path:
        return False
    return Path(os.path.realpath(folder)) in Path(os.path.realpath(path)).parents


def reaches(program: Program, folder: Path | None) -> list[Reach]:
    """The files and the other processes that a model in `folder` would touch. One from memory has no folder."""
    found = []
    for op, kind in _ops(program, "peers", *_VERBS):
        if kind == "peers":
            listed = (op._attrs.get(name) for name in ("epmap", "endpoints", "endpoint"))
            peers = next(filter(None, listed), "the other ranks")
            peers = ", ".join(dict.fromkeys(map(str, peers))) if isinstance(peers, list) else peers
            found.append(Reach(op.type, f"talks over the network: {peers}", False))
        else:
            is_outside = not _is_inside(path := op._attrs.get("file_path"), folder)
            what = f"{_VERBS[kind]} {path!r:.200}" + ", outside the model's folder" * is_outside
            found.append(Reach(op.type, what, is_outside))
    return list(dict.fromkeys(found))


def confine(program: Program, folder: Path | None, name: str) -> None:
    """Refuse a model whose ops touch files outside `folder`, unless the environment allows that."""
    if os.environ.get(ALLOW_VARIABLE) == "1":
        return
    if refused := [f"  {found.op} {found.what}" for found in reaches(program, folder) if found.refused]:
        advice = (
            "If you trust it, pass allow_outside_files=True to load_inference_model, call allow_outside_files() on "
            f"the predictor's configuration, or set {ALLOW_VARIABLE}=1."
        )
        raise FileError("\n".join([f"can't load {name}: its ops touch files that are not its own", *refused, advice]))
    for op, _ in _ops(program, *_VERBS):  # A relative path would lead elsewhere after a change of directory.
        op._set_attr("file_path", os.path.realpath(op._attrs["file_path"]))
