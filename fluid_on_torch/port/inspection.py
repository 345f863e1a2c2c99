"""What a saved model or a checkpoint holds, and what of it can't run here."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from fluid_on_torch.core.dtypes import NAMES
from fluid_on_torch.core.errors import FileError, UnsupportedError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.framework import Variable
from fluid_on_torch.io.files import importing, reach
from fluid_on_torch.io.files.variables import chosen, get_program_persistable_vars
from fluid_on_torch.ops.schema import product
from fluid_on_torch.port import conversion, saved


def _described(variable: Variable) -> dict[str, Any]:
    dtype = NAMES.get(variable._dtype, "unknown")
    return {
        "name": variable.name,
        "dtype": dtype,
        "shape": list(variable._shape or ()),
        "lod": variable._lod_level or 0,
    }


def _checkpoint(path: Path, parameters: Path | None) -> dict[str, Any]:
    weights = conversion.read(path, parameters)
    if not weights.values:
        raise FileError(f"{path} holds neither a model nor any tensors")
    tensors: list[dict[str, Any]] = []
    for name, (data, lod) in weights.values.items():
        value = data.value if isinstance(data, SparseRows) else data
        dtype = str(value.dtype).removeprefix("torch.")
        tensors.append({"name": name, "dtype": dtype, "shape": list(value.shape), "lod": len(lod)})
    empty: dict[str, Any] = {
        "inputs": [],
        "outputs": [],
        "ops": {},
        "unsupported": {},
        "weights_fault": None,
        "reaches": [],
    }
    count = sum(product(item["shape"]) for item in tensors)
    return {"program": None, **empty, "parameters": tensors, "values": count, "notes": weights.notes}


def _is_checkpoint(path: Path, parameters: Path | None) -> bool:
    if path.suffix in (conversion.SAFETENSORS, *conversion.TORCH, ".pdopt") and path.is_file():
        return True
    if files := saved.find_model(path, parameters):
        return saved.starts_like_a_tensor(files.program)
    return path.exists() or Path(f"{path}.pdparams").exists()


@atomic.consistent
def inspect(path: Path, parameters: Path | None = None) -> dict[str, Any]:
    """A model's inputs, outputs, ops and parameters, with what is unsupported and what is wrong with its weights."""
    if _is_checkpoint(path, parameters):
        return _checkpoint(path, parameters)
    files = saved.require_model(path, parameters)
    program = saved.parse_program(files.program)
    importing._check_ends(program, str(files.program))
    block, unsupported, weights_fault = program.global_block(), {}, None
    try:
        importing.admit(program, str(files.program))
    except UnsupportedError as error:
        unsupported = dict(line.strip().partition(": ")[::2] for line in str(error).splitlines()[1:])
    try:
        files.values(program)
    except (FileError, ValueError) as error:
        weights_fault = str(error)
    ops = Counter(op.type for each in program.blocks for op in each.ops if op.type not in ("feed", "fetch"))
    state = [_described(variable) for variable in chosen(get_program_persistable_vars(program))]
    return {
        "program": str(files.program),
        "inputs": [_described(block.var(name)) for name in program.desc.get_feed_target_names()],
        "outputs": [_described(block.var(name)) for name in program.desc.get_fetch_target_names()],
        "ops": dict(ops.most_common()),
        "parameters": state,
        "values": sum(max(product(item["shape"]), 0) for item in state),
        "unsupported": unsupported,
        "weights_fault": weights_fault,
        "reaches": [found._asdict() for found in reach.reaches(program, files.program.parent)],
    }
