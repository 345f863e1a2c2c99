"""`fluid.op.Operator`: one op, run directly on the variables of a Scope."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.compat.modules.op_proto import get_all_op_protos, op_proto
from fluid_on_torch.core.names import EMPTY
from fluid_on_torch.core.places import device_of
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Program, mode
from fluid_on_torch.framework.proto import schema
from fluid_on_torch.framework.proto.writing import _write_attribute
from fluid_on_torch.ops.schema.attributes import AttrType
from fluid_on_torch.runtime.executor import execute

__all__ = ["OpDescCreationMethod", "Operator", "get_all_op_protos"]


class ScopeOperator:
    """A Program of one op, all of whose variables are persistable."""

    def __init__(self, op_type: str, arguments: dict[str, Any]) -> None:
        proto, self._program = op_proto(op_type), Program()
        inputs, outputs = (
            {slot.name: arguments.pop(slot.name) for slot in slots if slot.name in arguments}
            for slots in (proto.inputs, proto.outputs)
        )
        with mode.guard(False):
            block = self._program.global_block()
            self._op = block.append_op(op_type, inputs=inputs, outputs=outputs, attrs=arguments)
            for name in {*self._op.input_arg_names, *self._op.output_arg_names} - {EMPTY}:
                block.create_var(name=name, persistable=True)

    def run(self, scope: Scope, place: Any) -> None:
        execute(self._program, {}, (), scope, device_of(place))

    def __str__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{slot}[{', '.join(names)}]" for slot, names in sorted(slots.items()) if names)
            for slots in (self._op._inputs, self._op._outputs)
        )
        return f"Op({self._op.type}), inputs:{{{inputs}}}, outputs:{{{outputs}}}."

    def type(self) -> str:
        return self._op.type

    def inputs(self) -> dict[str, list[str]]:
        return dict(self._op._inputs)

    def outputs(self) -> dict[str, list[str]]:
        return dict(self._op._outputs)

    def input_vars(self) -> list[str]:
        return self._op.input_arg_names

    def output_vars(self) -> list[str]:
        return self._op.output_arg_names


class OpDescCreationMethod:
    """Called with slots and attributes by keyword, it gives the OpDesc message of an op that has this schema."""

    def __init__(self, op_proto: Any) -> None:
        self._proto = op_proto

    def __call__(self, **arguments: Any) -> Any:
        desc = schema.message("OpDesc")
        desc.type = self._proto.type
        for slots, side in ((self._proto.inputs, desc.inputs), (self._proto.outputs, desc.outputs)):
            for slot in slots:
                names = [given] if isinstance(given := arguments.get(slot.name, []), str) else given
                if len(names) > 1 and not slot.duplicable:
                    raise ValueError(f"{desc.type}: the slot {slot.name} takes one variable, got {names}")
                side.add(parameter=slot.name, arguments=names)
        for attribute in self._proto.attrs:
            if arguments.get(attribute.name) is not None and not attribute.generated:
                _write_attribute(
                    desc.attrs.add(name=attribute.name), AttrType(attribute.type), arguments[attribute.name]
                )
        return desc


class OperatorFactory:
    """Called with an op type, and its slots (variable names) and attributes by keyword."""

    get_op_info = staticmethod(op_proto)

    def __call__(self, *args: str, **arguments: Any) -> ScopeOperator:
        types = [*args, *([arguments.pop("type")] if "type" in arguments else [])]
        if len(types) != 1:
            raise ValueError(f"Operator takes one op type, and everything else by keyword; got {types}")
        return ScopeOperator(types[0], arguments)

    def types(self) -> list[str]:
        return [proto.type for proto in get_all_op_protos()]

    def get_op_inputs(self, type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in op_proto(type).inputs]

    def get_op_outputs(self, type: str) -> list[tuple[str, bool]]:
        return [(slot.name, slot.duplicable) for slot in op_proto(type).outputs]

    def get_op_input_names(self, type: str) -> list[str]:
        return [slot.name for slot in op_proto(type).inputs]

    def get_op_output_names(self, type: str) -> list[str]:
        return [slot.name for slot in op_proto(type).outputs]

    def get_op_attr_names(self, type: str) -> list[str]:
        return [attribute.name for attribute in op_proto(type).attrs]


Operator = OperatorFactory()


def DynamicRecurrentOp(*args: Any, **kwargs: Any) -> None:
    """Paddle 1.8 still exports this name, though not the op behind it."""
    raise NotImplementedError("DynamicRecurrentOp does not run on Paddle 1.8 either: use fluid.layers.DynamicRNN")
