"""What printing a Program or its parts shows: protobuf's text format, as in Paddle 1.x.

Every field has a value here, so `throw_on_error`, which asks Paddle to refuse unset ones, never has cause to.
"""

from __future__ import annotations

import textwrap
from typing import Any

from fluid_on_torch.framework import Block, Operator, Program, Variable
from fluid_on_torch.framework.proto.writing import to_message

_DETAILS = ("error_clip", "stop_gradient")
_PARAMETER_DETAILS = ("trainable", "optimize_attr", "regularizer", "do_model_average")


def _check_switches(*switches: Any) -> None:
    if not all(isinstance(switch, bool) for switch in switches):
        raise AssertionError(f"to_string takes bools for throw_on_error and with_details, got {switches}")


def _nested(field: str, text: str) -> str:
    return f"{field} {{\n{textwrap.indent(text, '  ')}}}\n"


def variable_text(variable: Variable, throw_on_error: bool, with_details: bool = False) -> str:
    """A variable's message and, `with_details`, the settings that the message lacks."""
    _check_switches(throw_on_error, with_details)
    details = (*_DETAILS, *(_PARAMETER_DETAILS if variable.is_parameter else ())) if with_details else ()
    return str(to_message(variable)) + "".join(f"{name}: {getattr(variable, name)}\n" for name in details)


def operator_text(op: Operator, throw_on_error: bool) -> str:
    """An op's message."""
    return str(to_message(op))


def block_text(block: Block, throw_on_error: bool, with_details: bool = False) -> str:
    """A block's message, optionally with its variables' details."""
    _check_switches(throw_on_error, with_details)
    if not with_details:
        return str(to_message(block))
    parts = [f"idx: {block.idx}\nparent_idx: {block.parent_idx}\n"]
    parts += [_nested("vars", variable_text(variable, throw_on_error, True)) for variable in block.vars.values()]
    parts += [_nested("ops", operator_text(op, throw_on_error)) for op in block.ops]
    return _nested("blocks", "".join(parts))


def program_text(program: Program, throw_on_error: bool, with_details: bool = False) -> str:
    """A Program's message, optionally with its variables' details."""
    _check_switches(throw_on_error, with_details)
    if with_details:
        return "".join(block_text(block, throw_on_error, True) for block in program.blocks)
    return str(to_message(program))
