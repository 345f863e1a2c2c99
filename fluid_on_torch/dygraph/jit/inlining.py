"""Copying a loaded model's ops into the Program that is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.dygraph.jit.execution import MARKERS, has_test_mode
from fluid_on_torch.framework import Block, Program, Value, VarBase, default_main_program, emit, unique_name
from fluid_on_torch.layers.control_flow.sub_blocks import sub_block


def _declare(source: Block, names: dict[str, str], prefix: str) -> None:
    block = default_main_program().current_block()
    for name, old in source.vars.items():
        is_shared = source.idx == 0 and name in names
        if not is_shared and old.type not in (VarType.FEED_MINIBATCH, VarType.FETCH_LIST):
            names[name] = f"{prefix}.{name}"
            stops = old.stop_gradient or not torch.is_grad_enabled()
            block.create_var(old.type, names[name], old._shape, old.dtype, old.lod_level, stop_gradient=stops)


def _copy_ops(source: Block, names: dict[str, str], prefix: str, is_test: bool) -> None:
    block = default_main_program().current_block()
    for old in source.ops:
        if old.type in MARKERS:
            continue
        op = block._blank_op()
        own = op._identity, op._origin
        op._copy_from(old)
        op._identity, op._origin = own
        for inner in old._sub_blocks():
            with sub_block(old.type) as op._attrs["sub_block"]:
                _declare(inner, names, prefix)
                _copy_ops(inner, names, prefix, is_test)
        # A `recurrent` op names some of its variables in attributes.
        listed = [(op._attrs, key) for key in ("ex_states", "states") if op.type == "recurrent" and op.has_attr(key)]
        for table, key in (*listed, *((slots, slot) for slots in (op._inputs, op._outputs) for slot in slots)):
            table[key] = [names.get(name, name) for name in table[key]]
        if has_test_mode(op):
            op._set_attr("is_test", is_test)
        block._place_op(len(block.ops), op)


def inline(
    program: Program, weights: Mapping[str, VarBase], feeds: Mapping[str, Value], outputs: Sequence[str], is_test: bool
) -> list[Any]:
    """Append a Program's ops under new names, and return the variables for its outputs."""
    block, prefix = default_main_program().current_block(), unique_name.generate("loaded")
    for tensor in weights.values():
        block.program.global_block()._capture(tensor)
    names = {name: tensor.name for name, tensor in weights.items()}
    _declare(program.global_block(), names, prefix)
    for name, value in feeds.items():
        emit("assign", X=value, into={"Out": block.var(names[name])}).stop_gradient = False
    _copy_ops(program.global_block(), names, prefix, is_test)
    return [block._var_recursive(names[name]) for name in outputs]
