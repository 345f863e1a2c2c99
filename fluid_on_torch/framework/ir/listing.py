"""Programs as short listings and as Graphviz drawings, for `transpiler.details` and `fluid.debugger`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from fluid_on_torch.core.names import GRAD
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.operator import Operator
from fluid_on_torch.framework.ir.program import Program
from fluid_on_torch.framework.ir.variable import TENSOR_KINDS, Variable
from fluid_on_torch.ops.schema.attributes import AttrType


def variable_to_code(var: Variable) -> str:
    """One line that declares a variable."""
    words = ["persist"] if var.persistable else []
    words += ["trainable"] if getattr(var, "trainable", False) else []
    described = f".shape{var.shape}.astype({var.dtype})" if var.type in TENSOR_KINDS else ""
    return " ".join([*words, "parameter" if var.is_parameter else "var", var.name, f": fluid.{var.type}{described}"])


def _attribute(op: Operator, name: str) -> Any:
    if op.attr_type(name) == AttrType.BLOCK:
        return f"block[{op._block_attr_id(name)}]"
    return f"blocks{op._blocks_attr_ids(name)}" if op.attr_type(name) == AttrType.BLOCKS else op.attr(name)


def op_to_code(op: Operator, skip_op_callstack: bool = True) -> str:
    """One line that shows an op as a call."""
    inputs, outputs = (
        "{" + ", ".join(f"{slot}={names}" for slot, names in sorted(slots.items())) + "}"
        for slots in (op._inputs, op._outputs)
    )
    shown = [name for name in sorted(op.attr_names) if name != "op_callstack" or not skip_op_callstack]
    arguments = ", ".join([f"inputs={inputs}", *(f"{name} = {_attribute(op, name)}" for name in shown)])
    return f"{outputs} = {op.type}({arguments})" if op._outputs else f"{op.type}({arguments})"


def _listing(index: int, variables: Iterable[Variable], ops: Iterable[Operator], skip_op_callstack: bool) -> str:
    declarations = [f"    {variable_to_code(variable)}" for variable in sorted(variables, key=lambda v: v.name)]
    calls = [f"    {op_to_code(op, skip_op_callstack)}" for op in ops]
    return "\n".join([f"{{ // block {index}", *declarations, *([""] if declarations else []), *calls, "}"])


def block_to_code(block: Block, block_idx: int, fout: TextIO | None = None, skip_op_callstack: bool = False) -> None:
    """Print a block's variables and ops, one to a line."""
    print(_listing(block_idx, block.vars.values(), block.ops, skip_op_callstack), file=fout)


def program_to_code(prog: Program, fout: TextIO | None = None, skip_op_callstack: bool = True) -> None:
    """Print every block of a Program."""
    for block in prog.blocks:
        block_to_code(block, block.idx, fout, skip_op_callstack)


def pprint_block_codes(block_desc: Block, show_backward: bool = False) -> str:
    """A block's listing, by default without the gradients and the ops that touch them."""

    def shown(*names: str) -> bool:
        return show_backward or not any(GRAD in name for name in names)

    variables = [variable for name, variable in block_desc.vars.items() if shown(name)]
    ops = [op for op in block_desc.ops if shown(*op.input_arg_names, *op.output_arg_names)]
    return _listing(block_desc.idx, variables, ops, skip_op_callstack=True) + "\n"


def pprint_program_codes(program_desc: Program) -> str:
    """The listings of a Program's blocks, without gradients."""
    return "\n".join(pprint_block_codes(block) for block in program_desc.blocks)


def draw_block_graphviz(block: Block, highlights: Sequence[str] | None = None, path: str = "./temp.dot") -> None:
    """Write a block's data flow as a `.dot` file. Nodes whose names match a pattern in `highlights` are red."""

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def node(identifier: str, label: str, shape: str) -> str:
        color = "red" if any(re.match(pattern, label) for pattern in highlights or ()) else "black"
        return f"{quoted(identifier)} [label={quoted(label)}, shape={shape}, color={color}]"

    used = [name for op in block.ops for name in (*op.input_arg_names, *op.output_arg_names)]
    stored = {name for name, variable in block.vars.items() if variable.persistable}
    lines = [node(name, name, "cylinder" if name in stored else "ellipse") for name in dict.fromkeys(used)]
    for index, op in enumerate(block.ops):
        identifier = f"op #{index}"
        lines.append(node(identifier, op.type, "box"))
        lines += [f"{quoted(name)} -> {quoted(identifier)}" for name in op.input_arg_names]
        lines += [f"{quoted(identifier)} -> {quoted(name)}" for name in op.output_arg_names]
    with open(path, "w", encoding="utf-8") as file:
        file.write("digraph G {\n" + "".join(f"  {line};\n" for line in lines) + "}\n")
