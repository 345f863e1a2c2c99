"""What `emit` does in static mode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fluid_on_torch.framework import defaults, unique_name
from fluid_on_torch.ops.schema.registry import OpDef


def append(
    definition: OpDef,
    arguments: dict[str, Any],
    outputs: Any,
    into: Mapping[str, Any] | None,
    stop_gradient: bool,
    name: str | None,
    layer: str | None,
    count: int,
) -> Any:
    """Append the op to the current block, with new variables for its outputs."""
    op_type = definition.type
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
