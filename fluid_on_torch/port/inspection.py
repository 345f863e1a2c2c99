"""What a saved model holds, and what of it can't run here."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from fluid_on_torch.core.dtypes import NAMES
from fluid_on_torch.core.errors import FileError, UnsupportedError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.framework import Variable
from fluid_on_torch.io.files import importing, reach
from fluid_on_torch.io.files.variables import chosen, get_program_persistable_vars
from fluid_on_torch.ops.schema import product
from fluid_on_torch.port import saved


def _described(variable: Variable) -> dict[str, Any]:
    dtype = NAMES.get(variable._dtype, "unknown")
    return {
        "name": variable.name,
        "dtype": dtype,
        "shape": list(variable._shape or ()),
        "lod": variable._lod_level or 0,
    }


@atomic.consistent
def inspect(path: Path, parameters: Path | None = None) -> dict[str, Any]:
    """A model's inputs, outputs, ops and parameters, with what is unsupported and what is wrong with its weights."""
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
