"""From a Program, or a part of one, to its message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from google.protobuf import wrappers_pb2

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework.proto import VARIABLE_ATTRIBUTE, VARIABLES_ATTRIBUTE, schema
from fluid_on_torch.ops.schema.attributes import ITEM_TYPES, AttrType

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.block import Block
    from fluid_on_torch.framework.ir.operator import Operator
    from fluid_on_torch.framework.ir.program import Program
    from fluid_on_torch.framework.ir.variable import Variable


_FIELDS = list(schema.ATTRIBUTE_FIELDS.values())
_STRING_TAG = b"\x2a"


def _write_tensor(message: Any, dtype: int, shape: Any) -> None:
    message.data_type = int(dtype)
    message.dims.extend(shape)


def _write_variable(message: Any, variable: Variable) -> None:
    message.name, message.type.type = variable.name, int(variable.type)
    if variable.type == VarType.SELECTED_ROWS:
        _write_tensor(message.type.selected_rows, variable.dtype, variable.shape)
    elif variable.type in (VarType.LOD_TENSOR, VarType.LOD_TENSOR_ARRAY):
        holder = message.type.lod_tensor if variable.type == VarType.LOD_TENSOR else message.type.tensor_array
        _write_tensor(holder.tensor, variable.dtype, variable.shape)
        holder.lod_level = variable.lod_level
    elif variable.type == VarType.READER:
        lod_levels, dtypes = variable.desc.lod_levels(), variable.desc.dtypes()
        for index, shape in enumerate(variable.desc.shapes()):
            holder = message.type.reader.lod_tensor.add(lod_level=lod_levels[index] if lod_levels else 0)
            _write_tensor(holder.tensor, dtypes[index] if dtypes else VarType.FP32, shape)
    message.persistable = bool(variable.persistable)
    if variable.need_check_feed:
        message.need_check_feed = True
    if dialect.current().saves_variable_flags:
        message.is_parameter, message.stop_gradient = variable.is_parameter, bool(variable.stop_gradient)


def _write_attribute(message: Any, kind: AttrType, value: Any) -> None:
    if kind in (AttrType.INT, AttrType.INTS):  # Python's integers can outgrow the declared type.
        fits = all(-(2**31) <= item < 2**31 for item in (value if kind == AttrType.INTS else [value]))
        kind = kind if fits else AttrType.LONGS if kind == AttrType.INTS else AttrType.LONG
    message.type = int(kind)
    if kind in ITEM_TYPES:
        getattr(message, _FIELDS[kind]).extend([block.idx for block in value] if kind == AttrType.BLOCKS else value)
    elif kind == AttrType.STRING and not value.isascii():
        # Paddle keeps arbitrary bytes in strings, which protobuf takes only from the wire.
        wire = wrappers_pb2.BytesValue(value=value.encode(errors="surrogateescape")).SerializeToString()
        message.MergeFromString(_STRING_TAG + wire[1:])
    else:
        setattr(message, _FIELDS[kind], value.idx if kind == AttrType.BLOCK else value)


def _write_operator(message: Any, op: Operator) -> None:
    message.type = op.type
    attributes = dict(op._attrs)
    for slot, names in sorted(op._inputs.items()):
        name = slot.rpartition("@")[0]
        if slot.endswith(VARIABLE_ATTRIBUTE):
            message.attrs.add(name=name, type="VAR", var_name=names[0])
        elif slot.endswith(VARIABLES_ATTRIBUTE):
            message.attrs.add(name=name, type="VARS", vars_name=names)
        else:
            message.inputs.add(parameter=slot, arguments=names)
            continue
        attributes.pop(name, None)
    for slot, names in sorted(op._outputs.items()):
        message.outputs.add(parameter=slot, arguments=names)
    for name, value in sorted(attributes.items()):
        _write_attribute(message.attrs.add(name=name), op._attr_types[name], value)
    if getattr(op, "_is_target", False):
        message.is_target = True


def _write_block(message: Any, block: Block) -> None:
    message.idx, message.parent_idx = block.idx, block.parent_idx
    if block.forward_block_idx >= 0:
        message.forward_block_idx = block.forward_block_idx
    for variable in block.vars.values():
        _write_variable(message.vars.add(), variable)
    for op in block.ops:
        _write_operator(message.ops.add(), op)


_NEW_IN_1_6 = """center_loss coalesce_tensor crop_tensor deformable_conv deformable_conv_v1 dpsgd eye fill_any_like
    filter_by_instag gather_nd hard_swish instance_norm lookup_table_v2 match_matrix_tensor multiclass_nms2 one_hot_v2
    prroi_pool scatter_nd_add sequence_pad sequence_topk_avg_pooling sequence_unpad shard_index size strided_slice
    trilinear_interp unfold unique unique_with_counts var_conv_2d"""


def _write_program(message: Any, program: Program) -> None:
    for block in program.blocks:
        _write_block(message.blocks.add(), block)
    message.version.version = program._version()
    if program.desc._lists_required_versions:
        message.op_compatible_map.default_required_version = "1.5.0"
        for op_type in sorted({op.type for block in program.blocks for op in block.ops} & set(_NEW_IN_1_6.split())):
            required = message.op_compatible_map.pair.add(op_name=op_type).compatible_info
            required.version, required.type = "1.6.0", "DEFINITELY_NOT"


_WRITERS: dict[str, Any] = {
    "ProgramDesc": _write_program,
    "BlockDesc": _write_block,
    "OpDesc": _write_operator,
    "VarDesc": _write_variable,
}


def to_message(kind: str, part: Program | Block | Operator | Variable) -> Any:
    """The protobuf message of this kind that describes `part`."""
    _WRITERS[kind](message := schema.message(kind), part)
    return message


def serialize(kind: str, part: Program | Block | Operator | Variable) -> bytes:
    """The bytes of `to_message`."""
    return to_message(kind, part).SerializeToString()
