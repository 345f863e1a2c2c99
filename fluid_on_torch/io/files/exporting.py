"""What real Paddle needs in a saved Program and our kernels do without."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Operator, Program, Variable
from fluid_on_torch.ops.schema import attributes
from fluid_on_torch.ops.schema.attributes import ITEM_TYPES, AttrType

_BLOCK_SLOTS = {"while": ("X", "StepScopes"), "conditional_block": ("Input", "Scope")}


class Schema(NamedTuple):
    """What Paddle 1.8.5 declares for an op."""

    inputs: frozenset[str]
    types: dict[str, AttrType]
    required: frozenset[str]


@functools.cache
def schemas() -> dict[str, Schema]:
    """Each line of the table is `op input... attribute:type...`, with `!` after an attribute that has no default."""
    table = {}
    for line in resources.files(__package__).joinpath("paddle_1_8_ops.txt").read_text("utf-8").splitlines():
        op_type, *words = line.split()
        typed = dict(word.split(":") for word in words if ":" in word)
        table[op_type] = Schema(
            frozenset(word for word in words if ":" not in word),
            {name: AttrType(int(kind.rstrip("!"))) for name, kind in typed.items()},
            frozenset(name for name, kind in typed.items() if kind.endswith("!")),
        )
    return table


def _complete_block_op(op: Operator) -> None:
    """Paddle frees a variable after the last op that lists it, and runs the block in scopes that an output holds."""
    reads_slot, scopes_slot = _BLOCK_SLOTS[op.type]
    inner = op.attr("sub_block")

    def outer(names: Iterator[str]) -> list[str]:
        return [name for name in names if name not in inner.vars and op._variable(name) is not None]

    tests_inputs = op.type == "conditional_block" and not op._attrs.get("is_scalar_condition")
    reads = [] if tests_inputs else outer(name for step in inner.ops for name in step._reads())
    writes = outer(name for step in inner.ops for name in step._writes())
    op._set_input(reads_slot, list(dict.fromkeys([*op._inputs.get(reads_slot, ()), *reads])))
    op._set_output("Out", list(dict.fromkeys([*op._outputs.get("Out", ()), *writes])))
    if not op._outputs.get(scopes_slot):
        op._set_output(scopes_slot, Variable(op.block, VarType.STEP_SCOPES, f"scopes_of_block_{inner.idx}"))
    if op.type == "while":
        op._set_attr("is_test", True)


def _stand_in(op: Operator, name: str, kind: AttrType) -> Any:
    """A value for an attribute that Paddle requires and that the kernel here doesn't read."""
    if name == "in_dtype" and (source := op._variable(op.input("X")[0])) is not None:
        return int(source.dtype)
    blank: Any = [] if kind in ITEM_TYPES else "" if kind == AttrType.STRING else 0
    return op._definition.only.get(name, blank) if op._definition else blank


def _complete_attributes(op: Operator, schema: Schema) -> Iterator[str]:
    """Give attributes Paddle's types, and drop those that it lacks. Yield any that it would be wrong to drop."""
    definition = op._definition
    unread = {"in_dtype", *definition.ignore, *definition.only} if definition else set()
    for name, kind in schema.types.items():
        if op.has_attr(name):
            with contextlib.suppress(TypeError):  # 2.x made a few attributes lists, and then its type is the right one.
                op._attrs[name], op._attr_types[name] = attributes.coerce(op._attrs[name], kind), kind
        elif name in schema.required and name in unread:
            op._set_attr(name, _stand_in(op, name, kind), kind)
    for name, (_, kind, default) in definition.attributes.items() if definition else ():
        if name not in schema.types and op.has_attr(name):
            if default is None or op._attrs[name] != attributes.coerce(default, kind):
                yield f"{op.type} with {name}={op._attrs[name]!r:.40}"
            elif dialect.current().saves_for_1_8:  # In a 2.x file, an absent attribute can mean another value.
                op._remove_attr(name)


def complete_for_paddle(program: Program) -> None:
    """Edit a Program that is about to be saved so that Paddle runs it, and warn of what 1.8.5 would get wrong."""
    unknown: list[str] = []
    for op in [op for block in program.blocks for op in block.ops]:
        op._set_attr("op_device", "")
        if op.type == "cast" and not dialect.current().saves_for_1_8:
            op._set_attr("use_mkldnn", False)  # Paddle 2.3's `jit.load` reads it to make the grad op.
        if op.type in _BLOCK_SLOTS:
            _complete_block_op(op)
        if (schema := schemas().get(op.type)) is None:
            unknown.append(op.type)
        else:
            unknown += _complete_attributes(op, schema)
            unknown += [f"{op.type} with {s}" for s, names in op._inputs.items() if names and s not in schema.inputs]
    if unknown and dialect.current().saves_for_1_8:
        listed = ", ".join(dict.fromkeys(unknown))
        warnings.warn(f"don't run this model in Paddle 1.8.5, which doesn't know {listed}", stacklevel=4)
