"""What printing a Program or its parts shows: protobuf's text format, as in Paddle 1.x.

Every field has a value here, so `throw_on_error`, which asks Paddle to refuse unset ones, never has cause to.
"""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.block import Block
    from fluid_on_torch.framework.ir.operator import Operator
    from fluid_on_torch.framework.ir.program import Program
    from fluid_on_torch.framework.ir.variable import Variable


_DETAILS = ("error_clip", "stop_gradient")
_PARAMETER_DETAILS = ("trainable", "optimize_attr", "regularizer", "do_model_average")


def _text(kind: str, part: Any) -> str:
    from fluid_on_torch.framework.proto.writing import to_message  # Importing protobuf takes a while.

    return str(to_message(kind, part))


def _check_switches(*switches: Any) -> None:
    if not all(isinstance(switch, bool) for switch in switches):
        raise AssertionError(f"to_string takes bools for throw_on_error and with_details, got {switches}")


def _nested(field: str, text: str) -> str:
    return f"{field} {{\n{textwrap.indent(text, '  ')}}}\n"


def variable_text(variable: Variable, throw_on_error: bool, with_details: bool = False) -> str:
    """A variable's message and, `with_details`, the settings that the message lacks."""
    _check_switches(throw_on_error, with_details)
    details = (*_DETAILS, *(_PARAMETER_DETAILS if variable.is_parameter else ())) if with_details else ()
    return _text("VarDesc", variable) + "".join(f"{name}: {getattr(variable, name)}\n" for name in details)


def operator_text(op: Operator, throw_on_error: bool) -> str:
    """An op's message."""
    return _text("OpDesc", op)


def block_text(block: Block, throw_on_error: bool, with_details: bool = False) -> str:
    """A block's message, optionally with its variables' details."""
    _check_switches(throw_on_error, with_details)
    if not with_details:
        return _text("BlockDesc", block)
    parts = [f"idx: {block.idx}\nparent_idx: {block.parent_idx}\n"]
    parts += [_nested("vars", variable_text(variable, throw_on_error, True)) for variable in block.vars.values()]
    parts += [_nested("ops", operator_text(op, throw_on_error)) for op in block.ops]
    return _nested("blocks", "".join(parts))


def program_text(program: Program, throw_on_error: bool, with_details: bool = False) -> str:
    """A Program's message, optionally with its variables' details."""
    _check_switches(throw_on_error, with_details)
    if with_details:
        return "".join(block_text(block, throw_on_error, True) for block in program.blocks)
    return _text("ProgramDesc", program)
