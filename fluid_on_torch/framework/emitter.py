"""`emit`: the one way in which a layer applies an op, in a static graph or at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fluid_on_torch.framework import eager, mode, unique_name
from fluid_on_torch.framework.ir import defaults
from fluid_on_torch.ops.schema import registry


def emit(
    op_type: str,
    /,
    *,
    name: str | None = None,
    layer: str | None = None,
    outputs: str | tuple[str, ...] | None = None,
    into: Mapping[str, Any] | None = None,
    count: int = 1,
    stop_gradient: bool = False,
    **arguments: Any,
) -> Any:
    """Append an op to the current block, or run it now in dygraph mode, and return its first output.

    `arguments` are the op's input slots and attributes, under the kernel's parameter names; None leaves one out.

    name:          new variables are called `<name>.tmp_<n>`. By default a name is generated from `layer`,
                   and `layer` is by default the op type.
    outputs:       the slot to return, or a tuple of them. They are created first, and in this order.
    into:          existing variables to write, by slot. None there makes a new one.
    count:         how many variables a list output has.
    stop_gradient: cut the new variables off from the gradient.
    """
    definition = registry.lookup(op_type)
    if mode.eager:
        return eager.run(definition, arguments, outputs, into, stop_gradient)
    inputs = {slot: arguments.pop(slot) for slot in definition.inputs if slot in arguments}
    attrs = {key.removesuffix("_"): value for key, value in arguments.items()}
    asked = tuple(definition.outputs)[:1] if outputs is None else (outputs,) if isinstance(outputs, str) else outputs
    block, prefix = defaults.default_main_program().current_block(), name or unique_name.generate(layer or op_type)
    first: Any = next((value for value in inputs.values() if value is not None and value is not False), None)
    dtype = getattr(first[0] if isinstance(first, (list, tuple)) and first else first, "dtype", None)

    def new() -> Any:
        variable_name = unique_name.generate(f"{prefix}.tmp")
        return block.create_var(name=variable_name, dtype=getattr(dtype, "value", None), stop_gradient=stop_gradient)

    written = {slot: value for slot, value in (into or {}).items() if value is not None}
    for slot in (*asked, *(key for key, slot in definition.all_outputs.items() if not slot.optional)):
        if slot not in written:
            written[slot] = [new() for _ in range(count)] if definition.all_outputs[slot].many else new()
    block.append_op(type=op_type, inputs=inputs, outputs=written, attrs=attrs)
    if isinstance(outputs, tuple):
        return tuple(written[slot] for slot in asked)
    return written[asked[0]] if asked else None
