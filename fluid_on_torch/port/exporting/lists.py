"""Tensor arrays as Python lists, in a Program that does nothing with them that a list can't."""

from __future__ import annotations

from collections.abc import Callable

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Program
from fluid_on_torch.port.exporting.draft import Site
from fluid_on_torch.runtime.lowering.steps import Node

_KEEP_THE_NUMBER = ("cast", "reshape2", "slice", "assign")


def _origin(node: Node, through: tuple[str, ...] = ()) -> Node:
    """The value before steps that are no op, or that are of these types."""
    while (step := node.producer) is not None and (step.op is None or step.type in through):
        if not isinstance(source := step.inputs.get("X") or step.inputs.get("Input"), Node):
            break
        node = source
    return node


def _index(site: Site) -> str:
    return site.integers("", "I", "")[0]


def _write(site: Site) -> str:
    """A new list, since the old one may have other names."""
    array, count = site.nodes("Out")[0], _origin(site.nodes("I")[0], _KEEP_THE_NUMBER).producer
    if site["Out"] == "[]" and _index(site) == "0":
        return f"[{site['X']}]"
    if count is not None and count.type == "lod_array_length" and _origin(count.inputs["X"]) is _origin(array):
        return f"[*{site['Out']}, {site['X']}]"
    return f"{site.helper(with_item)}({site['Out']}, {_index(site)}, {site['X']})"


def with_item(items: list, index: int, item: object) -> list:  # type: ignore[type-arg]
    """A copy of a list with an item at an index. It grows as needed."""
    return [*items[:index], *[None] * (index - len(items)), item, *items[index + 1 :]]


def _length(site: Site) -> str:
    site.numbers = [f"len({site['X']})"]
    return f"torch.tensor([len({site['X']})], device=device)"


def _join(site: Site) -> str:
    return f"torch.{'stack' if site.attr('use_stack') else 'cat'}({site['X']}, {site.attr('axis')})"


LIST_WRITERS: dict[str, Callable[[Site], str]] = {
    "write_to_array": _write,
    "read_from_array": lambda site: f"{site['X']}[{_index(site)}]",
    "lod_array_length": _length,
    "tensor_array_to_tensor": _join,
    "assign": lambda site: site["X"],
}


def arrays_are_lists(program: Program) -> bool:
    """Whether LIST_WRITERS covers all that a Program does with arrays."""
    ops = [op for block in program.blocks for op in block.ops if not op._sub_blocks()]
    read = {name for op in ops for name in op.input_arg_names}
    for op in ops:
        variables = [op._variable(name) for name in (*op.input_arg_names, *op.output_arg_names)]
        if any(variable is not None and variable.type == VarType.LOD_TENSOR_ARRAY for variable in variables):
            has_lod = any(variable is not None and variable.lod_level for variable in variables)
            if op.type not in LIST_WRITERS or has_lod or read.intersection(op._outputs.get("OutIndex", ())):
                return False
    return not any(variable.lod_level for variable in program.list_vars())
