"""Op schemas in the form of Paddle's OpProto, for code that builds ops generically."""

from __future__ import annotations

import functools
from typing import NamedTuple

from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.attributes import AttrType, type_of


class SlotProto(NamedTuple):
    name: str
    duplicable: bool
    dispensable: bool
    intermediate: bool


class AttrProto(NamedTuple):
    name: str
    type: AttrType
    generated: bool = False


class OpProto(NamedTuple):
    type: str
    inputs: list[SlotProto]
    outputs: list[SlotProto]
    attrs: list[AttrProto]
    comment: str

    def IsInitialized(self) -> bool:
        """Protobuf's test that no field is missing."""
        return None not in self


@functools.cache
def op_proto(op_type: str) -> OpProto:
    """The schema of one op. Any output may be left unread, so all count as intermediate."""
    definition = registry.lookup(op_type)
    inputs = [slot for slot in definition.inputs.values() if slot.name not in definition.carried]
    return OpProto(
        op_type,
        [SlotProto(slot.name, slot.many, slot.optional, False) for slot in inputs],
        [SlotProto(slot.name, slot.many, slot.optional, True) for slot in definition.all_outputs.values()],
        [AttrProto(name, attribute.type) for name, attribute in definition.attributes.items()]
        + [AttrProto(name, type_of(value)) for name, value in definition.only.items()],
        definition.kernel.__doc__ or "",
    )


def get_all_op_protos() -> list[OpProto]:
    return [op_proto(op_type) for op_type in sorted(registry.all_ops())]


class OpProtoHolder:
    """Looks schemas up by op type."""

    get_op_proto = staticmethod(op_proto)

    @classmethod
    def instance(cls) -> OpProtoHolder:
        return cls()

    @property
    def op_proto_map(self) -> dict[str, OpProto]:
        return {proto.type: proto for proto in get_all_op_protos()}

    @staticmethod
    def generated_op_attr_names() -> set[str]:
        return {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device"}
