"""What the control-flow layers share: building inside a sub-block, and stepping out of it for a moment."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Block, Value, default_main_program, mode


@contextlib.contextmanager
def sub_block(layer: str) -> Iterator[Block]:
    """Build into a new block. The op that owns it is appended after the `with`."""
    if mode.eager:
        raise RuntimeError(f"{layer} builds a static graph: in dygraph mode, use Python's own control flow")
    program = default_main_program()
    block = program._create_block()
    try:
        yield block
    finally:
        program.current_block_idx = block.parent_idx


@contextlib.contextmanager
def around(block: Block) -> Iterator[Block]:
    """Build into the parent of `block`, ahead of the op that will own it."""
    program = block.program
    left, program.current_block_idx = program.current_block_idx, block.parent_idx
    try:
        yield program.current_block()
    finally:
        program.current_block_idx = left


def crossings(block: Block) -> tuple[list[str], list[str]]:
    """The outer names that a block reads before it writes them, and those that it writes."""
    reads: dict[str, None] = {}
    writes: dict[str, None] = {}
    for op in block.ops:
        reads |= {name: None for name in op.input_arg_names if name not in writes}
        writes |= dict.fromkeys(op.output_arg_names)
    outer = {name for name in reads | writes if name not in block.vars and block._find_var_recursive(name) is not None}
    return [name for name in reads if name in outer], [name for name in writes if name in outer]


def step_scopes() -> Value:
    """The variable in which Paddle keeps a block's temporaries. Saved models need it; nothing here fills it."""
    return default_main_program().current_block().create_var(type=VarType.STEP_SCOPES)


def declare_like(value: Any, name: str | None = None) -> Any:
    """A new variable of the current block, declared as `value` is."""
    block = default_main_program().current_block()
    return block.create_var(value.type, name, value._shape, value.dtype, value.lod_level)
