"""From the bytes of a ProgramDesc to a Program."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError

from fluid_on_torch.core.dtypes import NAMES, VarType
from fluid_on_torch.core.errors import FileError
from fluid_on_torch.framework.proto import VARIABLE_ATTRIBUTE, VARIABLES_ATTRIBUTE, schema
from fluid_on_torch.ops.schema import attributes
from fluid_on_torch.ops.schema.attributes import ITEM_TYPES, AttrType
from fluid_on_torch.ops.schema.dialects import dialect_attributes

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.block import Block
    from fluid_on_torch.framework.ir.operator import Operator
    from fluid_on_torch.framework.ir.program import Program
    from fluid_on_torch.framework.ir.variable import Variable


_TYPES = list(schema.ATTRIBUTE_FIELDS.items())
_INTEGERS = (AttrType.INT, AttrType.LONG, AttrType.INTS, AttrType.LONGS)
MAX_BYTES = 2**31 - 1
"""Protobuf's own limit for one message."""
MAX_DEPTH = 100
"""How deep blocks may lie inside one another."""
PADDLE_3 = "it is a Paddle 3 JSON program, which is not supported; export it there with FLAGS_enable_pir_api=0"


def _known(kind: int, name: str) -> VarType:
    try:
        return VarType(kind)
    except ValueError:
        label = schema.message("VarType").Type.Name(kind)
        raise FileError(f"the variable {name} is of the kind {label}, which is not supported") from None


def _check_names(*names: str | bytes) -> None:
    if not all(isinstance(name, str) for name in names):  # Protobuf hands over as bytes what it can't decode.
        raise FileError("it has a name that is not UTF-8")


def _element_type(kind: int, name: str) -> VarType:
    if _known(kind, name) not in NAMES:
        raise FileError(f"the variable {name} has elements of the kind {VarType(kind).name}")
    return VarType(kind)


def _read_variable(block: Block, message: Any) -> None:
    _check_names(message.name)
    name, described = message.name, message.type
    settings = {"name": name, "type": _known(described.type, name), "need_check_feed": message.need_check_feed}
    if name in block.vars:
        raise FileError(f"block {block.idx} declares {name} twice")
    for field in ("lod_tensor", "tensor_array", "selected_rows"):
        if described.HasField(field):
            holder = getattr(described, field)
            tensor = getattr(holder, "tensor", holder)
            settings |= {"dtype": _element_type(tensor.data_type, name), "lod_level": getattr(holder, "lod_level", 0)}
            settings["shape"] = list(tensor.dims)
    if message.is_parameter and min(settings.get("shape") or [-1]) >= 0:
        variable: Variable = block._declare(is_parameter=True, **settings, trainable=not message.stop_gradient)
    else:
        variable = block._declare(**settings, persistable=message.persistable)
    variable.stop_gradient = message.stop_gradient
    if items := described.reader.lod_tensor:
        variable.desc.set_shapes([item.tensor.dims for item in items])
        variable.desc.set_dtypes([_element_type(item.tensor.data_type, name) for item in items])
        variable.desc.set_lod_levels([item.lod_level for item in items])


def _scalar(message: Any) -> Any:
    if message.type == message.COMPLEX128:
        raise FileError("it has a complex attribute, which is not supported")
    return {message.BOOLEAN: message.b, message.LONG: message.i, message.FLOAT64: message.r}[message.type]


def _scalars_type(value: Any) -> AttrType:
    kind = attributes.type_of(value)
    return {AttrType.FLOAT: AttrType.FLOAT64, AttrType.FLOATS: AttrType.FLOAT64S}.get(kind, kind)


def _sub_block(op: Operator, index: int) -> Block:
    if not op.block.idx < index < len(op.block.program.blocks):
        raise FileError(f"a {op.type} op in block {op.block.idx} can't own block {index}")
    return op.block.program.blocks[index]


def set_attribute(op: Operator, name: str, value: Any, kind: AttrType) -> None:
    """Set an attribute as the type that the kernel declares, since types changed between releases, unless that would
    change its value: then it stays as it is, and `misfits` reports it."""
    declared = op._definition.attributes.get(name) if op._definition else None
    if declared and declared.type != kind:
        items = value if isinstance(value, list) else [value]
        try:
            converted = attributes.coerce(items, next(k for k, v in ITEM_TYPES.items() if declared.type in (k, v)))
        except (TypeError, ValueError, OverflowError):
            converted = None
        if converted is not None and (declared.type not in _INTEGERS or converted == items):
            if declared.type in ITEM_TYPES:
                value, kind = converted, declared.type
            elif len(converted) == 1:
                value, kind = converted[0], declared.type
    op._attrs[name], op._attr_types[name] = value, kind


def misfits(op: Operator) -> list[str]:
    """The attributes whose values the kernel's declared types can't hold."""
    declared = op._definition.attributes if op._definition else {}
    return [name for name in op._attrs if name in declared and op._attr_types[name] != declared[name].type]


def _read_attribute(op: Operator, message: Any) -> None:
    label, field = _TYPES[message.type]
    value = getattr(message, field)
    if label == "VAR":
        op._inputs[message.name + VARIABLE_ATTRIBUTE] = [value]
        return
    if label == "VARS":
        op._inputs[message.name + VARIABLES_ATTRIBUTE] = list(value)
        return
    if label in ("SCALAR", "SCALARS"):
        value = _scalar(value) if label == "SCALAR" else [_scalar(item) for item in value]
        kind = _scalars_type(value)
    elif label in ("BLOCK", "BLOCKS"):
        value = _sub_block(op, value) if label == "BLOCK" else [_sub_block(op, index) for index in value]
        kind = AttrType(message.type)
    else:
        kind = AttrType(message.type)
        value = list(value) if kind in ITEM_TYPES else value
        value = attributes.coerce(value, kind) if "STRING" in label else value
    set_attribute(op, message.name, value, kind)


def _read_operator(block: Block, message: Any, dialect: str) -> None:
    op = block._blank_op()
    op._type = message.type
    op._inputs = {slot.parameter: list(slot.arguments) for slot in message.inputs}
    op._outputs = {slot.parameter: list(slot.arguments) for slot in message.outputs}
    for slot in (*message.inputs, *message.outputs):
        _check_names(slot.parameter, *slot.arguments)
    _check_names(op.type, *(name for item in message.attrs for name in (item.name, item.var_name, *item.vars_name)))
    for attribute in message.attrs:
        _read_attribute(op, attribute)
    outputs = [variable for variable in map(op._variable, op.output_arg_names) if variable is not None]
    # A result's declared shape tells whether that release already gave it no axes. `dot` drops one from a batch too.
    drops_axes = op.type == "dot" or any(output._shape == () for output in outputs)
    for name, value in dialect_attributes(op.type, dialect).items():
        if not op.has_attr(name) and (name != "zero_dim" or drops_axes):
            op._set_attr(name, value)
    op._fill_defaults()
    block.ops.append(op)
    for variable in outputs:
        variable.op = op


def _dialect_of(message: Any) -> str:
    """Whose results the ops should give. Only 2.x writes an op_version_map, and its unreleased builds say version 0."""
    version = message.version.version
    if version >= 2_005_000 or (not version and message.HasField("op_version_map")):
        return "2.6"
    return "2.3" if version >= 2_000_000 else "1.8"


def _parse(data: bytes) -> Any:
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise TypeError(f"a serialized Program must be bytes, got {type(data).__name__}")
    if not data:
        raise FileError("it is empty")
    if data[:1] == b"{":
        raise FileError(PADDLE_3)
    message = schema.message("ProgramDesc")
    try:
        message.MergeFromString(bytes(data))
    except (DecodeError, UnicodeDecodeError):
        message.Clear()
    if not message.blocks or not message.IsInitialized():
        raise FileError("it is cut short, damaged, or not a serialized Program")
    return message


def _check_depth(program: Program) -> None:
    """A block is deeper than its parent and than the block of any op that owns it. Both come before it."""
    depths = [0] * len(program.blocks)
    for block in program.blocks:
        if block.idx:
            depths[block.idx] = max(depths[block.idx], depths[block.parent_idx] + 1)
        if depths[block.idx] > MAX_DEPTH:
            raise FileError(f"its blocks are nested more than {MAX_DEPTH} deep")
        for value in (value for op in block.ops for value in op._attrs.values()):
            for owned in value if isinstance(value, list) else [value]:
                if isinstance(owned, type(block)):
                    depths[owned.idx] = max(depths[owned.idx], depths[block.idx] + 1)


def parse_into(program: Program, data: bytes, name: str = "the Program") -> int:
    """Give `program` the blocks in `data`, and return the version that is stamped there. `name` is for errors."""
    earlier = program.blocks
    try:
        message = _parse(data)
        program.blocks = []
        for index, described in enumerate(message.blocks):
            if described.idx != index or (index and not 0 <= described.parent_idx < index):
                raise FileError(f"block {index} has the number {described.idx} and the parent {described.parent_idx}")
            block = program._append_block(described.parent_idx if index else -1)
            block.forward_block_idx = described.forward_block_idx if described.forward_block_idx < index else -1
            for variable in described.vars:
                _read_variable(block, variable)
        _check_depth(program)  # Before the ops, which look names up through the parents.
        for block, described in zip(program.blocks, message.blocks):
            for op in described.ops:
                _read_operator(block, op, _dialect_of(message))
        _check_depth(program)
    except (FileError, UnicodeDecodeError) as error:
        program.blocks = earlier
        raise FileError(f"can't load {name}: {error}") from None
    program.current_block_idx = 0
    program._edited()
    return message.version.version
