"""`framework_pb2`: the messages of Paddle 1.0 to 2.6, built at run time so that any version of protobuf serves."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from fluid_on_torch.core import dtypes

_PACKAGE = "paddle.framework.proto"
_KINDS_OF_2_X = "STRING STRINGS VOCAB FEED_LIST PSTRING SPARSE_COO SPARSE_CSR"

ATTRIBUTE_FIELDS = {
    "INT": "i",
    "FLOAT": "f",
    "STRING": "s",
    "INTS": "ints",
    "FLOATS": "floats",
    "STRINGS": "strings",
    "BOOLEAN": "b",
    "BOOLEANS": "bools",
    "BLOCK": "block_idx",
    "LONG": "l",
    "BLOCKS": "blocks_idx",
    "LONGS": "longs",
    "FLOAT64S": "float64s",
    "VAR": "var_name",
    "VARS": "vars_name",
    "FLOAT64": "float64",
    "SCALAR": "scalar",
    "SCALARS": "scalars",
}
"""The field that holds each type of attribute, in the order of the types' numbers."""


def _numbered(names: str, first: int = 0) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


_ENUMS = {
    "AttrType": _numbered(" ".join(ATTRIBUTE_FIELDS)),
    "Scalar.Type": _numbered("BOOLEAN LONG FLOAT64 COMPLEX128", 1),
    "VarType.Type": {kind.name: int(kind) for kind in dtypes.VarType} | _numbered(_KINDS_OF_2_X, 25),
    "CompatibleInfo.Type": _numbered("COMPATIBLE DEFINITELY_NOT POSSIBLE BUG_FIX PRECISION_CHANGE"),
}
# A field is "number name type [default]". After the type, ! means required and * repeated.
_MESSAGES = {
    "Version": "1 version int64",
    "Complex": "1 r double!, 2 i double!",
    "Scalar": "1 type Scalar.Type!, 2 b bool, 3 i int64, 4 r double, 5 c Complex",
    "OpDesc": "3 type string!, 1 inputs OpDesc.Var*, 2 outputs OpDesc.Var*, 4 attrs OpDesc.Attr*, 5 is_target bool",
    "OpDesc.Attr": """1 name string!, 2 type AttrType!, 3 i int32, 4 f float, 5 s string, 6 ints int32*,
        7 floats float*, 8 strings string*, 10 b bool, 11 bools bool*, 12 block_idx int32, 13 l int64,
        14 blocks_idx int32*, 15 longs int64*, 16 float64s double*, 17 var_name string, 18 vars_name string*,
        19 float64 double, 20 scalar Scalar, 21 scalars Scalar*""",
    "OpDesc.Var": "1 parameter string!, 2 arguments string*",
    "OpProto": """1 type string!, 2 inputs OpProto.Var*, 3 outputs OpProto.Var*, 4 attrs OpProto.Attr*,
        5 comment string!""",
    "OpProto.Var": "1 name string!, 2 comment string!, 3 duplicable bool, 4 intermediate bool, 5 dispensable bool",
    "OpProto.Attr": "1 name string!, 2 type AttrType!, 3 comment string!, 4 generated bool",
    "VarType": """1 type VarType.Type!, 2 selected_rows VarType.TensorDesc, 3 lod_tensor VarType.LoDTensorDesc,
        4 tensor_array VarType.LoDTensorArrayDesc, 5 reader VarType.ReaderDesc, 7 tuple VarType.Tuple""",
    "VarType.TensorDesc": "1 data_type VarType.Type!, 2 dims int64*",
    "VarType.LoDTensorDesc": "1 tensor VarType.TensorDesc!, 2 lod_level int32",
    "VarType.LoDTensorArrayDesc": "1 tensor VarType.TensorDesc!, 2 lod_level int32",
    "VarType.ReaderDesc": "1 lod_tensor VarType.LoDTensorDesc*",
    "VarType.Tuple": "1 element_type VarType.Type*",
    "VarDesc": """1 name string!, 2 type VarType!, 3 persistable bool, 4 need_check_feed bool, 5 is_parameter bool,
        6 stop_gradient bool""",
    "BlockDesc": "1 idx int32!, 2 parent_idx int32!, 3 vars VarDesc*, 4 ops OpDesc*, 5 forward_block_idx int32 -1",
    "CompatibleInfo": "1 version string!, 2 type CompatibleInfo.Type!",
    "OpCompatibleMap": "1 pair OpCompatibleMap.OpCompatiblePair*, 2 default_required_version string",
    "OpCompatibleMap.OpCompatiblePair": "1 op_name string!, 2 compatible_info CompatibleInfo!",
    "OpVersion": "1 version int32!",
    "OpVersionMap": "1 pair OpVersionMap.OpVersionPair*",
    "OpVersionMap.OpVersionPair": "1 op_name string!, 2 op_version OpVersion!",
    "ProgramDesc": """1 blocks BlockDesc*, 4 version Version, 3 op_compatible_map OpCompatibleMap,
        5 op_version_map OpVersionMap""",
}


def _add_field(message: Any, row: str) -> None:
    number, name, marked_type, *default = row.split()
    kind, label = marked_type.rstrip("!*"), {"!": "REQUIRED", "*": "REPEATED"}.get(marked_type[-1], "OPTIONAL")
    field = message.field.add(name=name, number=int(number), label=f"LABEL_{label}")
    if kind in _MESSAGES or kind in _ENUMS:
        field.type, field.type_name = field.TYPE_ENUM if kind in _ENUMS else field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    if default:
        field.default_value = default[0]


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="framework.proto", package=_PACKAGE)
    messages: dict[str, Any] = {"": file}
    for path, fields in _MESSAGES.items():
        outer, _, name = path.rpartition(".")
        messages[path] = (messages[outer].nested_type if outer else file.message_type).add(name=name)
        for row in fields.split(","):
            _add_field(messages[path], row)
    for path, values in _ENUMS.items():
        outer, _, name = path.rpartition(".")
        enum = messages[outer].enum_type.add(name=name)
        for key, number in values.items():
            enum.value.add(name=key, number=number)
    # A pool of our own, so that real Paddle's messages can live in the same process.
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    names: dict[str, Any] = {path: classes[f"{_PACKAGE}.{path}"] for path in _MESSAGES if "." not in path}
    built = names["ProgramDesc"].DESCRIPTOR.file
    attribute_type = EnumTypeWrapper(built.enum_types_by_name["AttrType"])
    return names | _ENUMS["AttrType"] | {"DESCRIPTOR": built, "AttrType": attribute_type}


_NAMES = _build()
__all__ = list(_NAMES)
globals().update(_NAMES)


def message(name: str) -> Any:
    """A new, empty message."""
    return _NAMES[name]()
