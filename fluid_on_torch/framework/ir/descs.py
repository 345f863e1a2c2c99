"""`core.ProgramDesc` and its parts. Paddle keeps these as a second copy of the Program; here they are views of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fluid_on_torch.core.dtypes import DTypeLike, VarType, var_type
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.names import GRAD, as_text
from fluid_on_torch.framework.defaults import new_program
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.attributes import AttrType

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.block import Block
    from fluid_on_torch.framework.ir.operator import Operator
    from fluid_on_torch.framework.ir.program import Program
    from fluid_on_torch.framework.ir.variable import Variable


Name = str | bytes
PROGRAM_VERSION = 1008005
"""What Paddle 1.8.5 stamps on the models that it saves."""


def _serialized(kind: str, part: Program | Block | Operator | Variable) -> bytes:
    from fluid_on_torch.framework.proto.writing import serialize  # Importing protobuf takes a while.

    return serialize(kind, part)


class VarDesc:
    """A view of `variable`. Given a name instead, it describes a new variable of no Program."""

    VarType = VarType

    def __init__(self, variable: Variable | Name) -> None:
        self.variable: Variable = (
            new_program().blocks[0]._declare(name=variable) if isinstance(variable, Name) else variable
        )
        self.variable.desc = self

    def _set(self, field: str, value: Any) -> None:
        setattr(self.variable, field, value)
        self.variable.block.program._edited()

    def name(self) -> str:
        return self.variable.name

    def set_name(self, name: Name) -> None:
        self.variable.name = as_text(name)

    def type(self) -> Any:
        return self.variable.type

    def set_type(self, kind: Any) -> None:
        self.variable.type = kind

    def shape(self) -> list[int]:
        return list(self.variable.shape)

    get_shape = shape

    def set_shape(self, shape: Sequence[int]) -> None:
        self.variable.shape = shape

    def dtype(self) -> Any:
        return self.variable.dtype

    def set_dtype(self, dtype: DTypeLike) -> None:
        self.variable.dtype = dtype

    def lod_level(self) -> int:
        return self.variable.lod_level

    def set_lod_level(self, lod_level: int) -> None:
        self.variable.lod_level = lod_level

    def persistable(self) -> bool:
        return self.variable.persistable

    def set_persistable(self, persistable: bool) -> None:
        self.variable.persistable = persistable

    def need_check_feed(self) -> bool:
        return self.variable.need_check_feed

    def set_need_check_feed(self, need_check_feed: bool) -> None:
        self._set("need_check_feed", bool(need_check_feed))

    def stop_gradient(self) -> bool:
        return self.variable.stop_gradient

    def set_stop_gradient(self, stop_gradient: bool) -> None:
        self.variable.stop_gradient = stop_gradient

    def is_parameter(self) -> bool:
        return self.variable.is_parameter

    # A reader declares a shape, a dtype and a LoD level for each tensor of its batches.

    def shapes(self) -> list[list[int]]:
        return [list(shape) for shape in getattr(self.variable, "_shapes", ())]

    def set_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        self._set("_shapes", [tuple(map(int, shape)) for shape in shapes])

    def dtypes(self) -> list[Any]:
        return list(getattr(self.variable, "_dtypes", ()))

    def set_dtypes(self, dtypes: Sequence[DTypeLike]) -> None:
        self._set("_dtypes", [var_type(dtype) for dtype in dtypes])

    def lod_levels(self) -> list[int]:
        return list(getattr(self.variable, "_lod_levels", ()))

    def set_lod_levels(self, lod_levels: Sequence[int]) -> None:
        self._set("_lod_levels", [int(level) for level in lod_levels])

    def serialize_to_string(self) -> bytes:
        return _serialized("VarDesc", self.variable)


def _of_op(name: str) -> Any:
    """A method that is the Operator's attribute or method `name`."""

    def method(self: OpDesc, *args: Any) -> Any:
        member = getattr(self.op, name)
        return member(*args) if callable(member) else member

    return method


class OpDesc:
    """A view of `op`. Without one it describes a blank op of no Program, to be filled and copied into a block."""

    def __init__(self, op: Operator | None = None) -> None:
        self.op = new_program().blocks[0]._blank_op() if op is None else op
        self.op.desc = self

    type, set_type = _of_op("type"), _of_op("_set_type")
    input, set_input = _of_op("input"), _of_op("_set_input")
    output, set_output = _of_op("output"), _of_op("_set_output")
    input_names, input_arg_names = _of_op("input_names"), _of_op("input_arg_names")
    output_names, output_arg_names = _of_op("output_names"), _of_op("output_arg_names")
    _rename_input, _rename_output = _of_op("_rename_input"), _of_op("_rename_output")
    attr, attr_type, attr_names = _of_op("attr"), _of_op("attr_type"), _of_op("attr_names")
    has_attr, remove_attr = _of_op("has_attr"), _of_op("_remove_attr")
    _block_attr_id, _blocks_attr_ids = _of_op("_block_attr_id"), _of_op("_blocks_attr_ids")
    id = original_id = _of_op("_identity")

    def inputs(self) -> dict[str, list[str]]:
        return {slot: self.op.input(slot) for slot in self.op.input_names}

    def outputs(self) -> dict[str, list[str]]:
        return {slot: self.op.output(slot) for slot in self.op.output_names}

    def remove_input(self, slot: str) -> None:
        self.op._inputs.pop(slot, None)
        self.op.block.program._edited()

    def remove_output(self, slot: str) -> None:
        self.op._outputs.pop(slot, None)
        self.op.block.program._edited()

    def block(self) -> BlockDesc:
        return self.op.block.desc

    def copy_from(self, other: OpDesc) -> None:
        self.op._copy_from(other.op)

    def _set_attr(self, name: str, value: Any) -> None:
        self.op._set_attr(name, value.block if isinstance(value, BlockDesc) else value)

    set_block_attr = set_serialized_attr = _set_attr

    def set_blocks_attr(self, name: str, blocks: Sequence[BlockDesc]) -> None:
        self.op._set_attr(name, [desc.block for desc in blocks], AttrType.BLOCKS)

    def set_is_target(self, is_target: bool) -> None:
        vars(self.op)["_is_target"] = bool(is_target)

    def check_attrs(self) -> None:
        """Check that the op type exists, and give the attributes that are not set their defaults."""
        if not registry.is_supported(self.op.type):
            raise InvalidArgumentError(f'the op type "{self.op.type}" is not one that fluid_on_torch implements')
        self.op._fill_defaults()
        self.op.block.program._edited()

    def infer_shape(self, block: BlockDesc) -> None:
        """Declare in `block` the outputs' shapes, dtypes and kinds, which one rule gives together."""
        twin = block.block._blank_op()
        twin._copy_from(self.op)
        twin._fill_defaults()
        twin._infer()
        for name in twin.output_arg_names if twin.type.endswith(registry.GRAD_SUFFIX) else ():
            gradient, source = twin._variable(name), twin._variable(name.partition(GRAD)[0])
            if gradient is not None and source is not None and source._shape is not None:
                gradient.shape = source.shape

    infer_var_type = infer_shape

    def serialize_to_string(self) -> bytes:
        return _serialized("OpDesc", self.op)


class BlockDesc:
    """A view of `block`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        block.desc = self

    @property
    def id(self) -> int:
        return self.block.idx

    @property
    def parent(self) -> int:
        return self.block.parent_idx

    def get_forward_block_idx(self) -> int:
        return self.block.forward_block_idx

    def _set_forward_block_idx(self, idx: int) -> None:
        self.block._set_forward_block_idx(idx)
        self.block.program._edited()

    def op_size(self) -> int:
        return len(self.block.ops)

    def op(self, index: int) -> OpDesc:
        return self.block.ops[index].desc

    def _insert_op(self, index: int) -> OpDesc:
        return self.block._place_op(index, self.block._blank_op()).desc

    def append_op(self) -> OpDesc:
        return self._insert_op(len(self.block.ops))

    def _prepend_op(self) -> OpDesc:
        return self._insert_op(0)

    def _remove_op(self, start: int, end: int) -> None:
        del self.block.ops[start:end]
        self.block.program._edited()

    def var(self, name: Name) -> VarDesc:
        """The variable of this name, declared now if the block has none."""
        return self.find_var(name) or self.block._declare(name=name).desc

    def find_var(self, name: Name) -> VarDesc | None:
        return getattr(self.block.vars.get(as_text(name)), "desc", None)

    def find_var_recursive(self, name: Name) -> VarDesc | None:
        return getattr(self.block._find_var_recursive(as_text(name)), "desc", None)

    def has_var(self, name: Name) -> bool:
        return self.find_var(name) is not None

    def has_var_recursive(self, name: Name) -> bool:
        return self.find_var_recursive(name) is not None

    def all_vars(self) -> list[VarDesc]:
        return [variable.desc for variable in self.block.vars.values()]

    def _rename_var(self, name: Name, new_name: Name) -> None:
        self.block._rename_var(name, new_name)

    def _remove_var(self, name: Name) -> None:
        if self.has_var(name):
            self.block._remove_var(name)

    def serialize_to_string(self) -> bytes:
        return _serialized("BlockDesc", self.block)


class ProgramDesc:
    """A view of `program`, which is new: empty, parsed from bytes, or a copy of another description's."""

    program: Program
    _stamp: int
    _lists_required_versions = False

    def __init__(self, source: ProgramDesc | bytes | None = None) -> None:
        self.program = source.program.clone() if isinstance(source, ProgramDesc) else new_program()
        self.program.desc = self
        self._stamp = source._stamp if isinstance(source, ProgramDesc) else 0
        if source is not None and not isinstance(source, ProgramDesc):
            self.parse_from_string(source)

    @classmethod
    def of(cls, program: Program) -> ProgramDesc:
        """A view of an existing Program."""
        desc = object.__new__(cls)
        desc.program, desc._stamp = program, 0
        return desc

    def num_blocks(self) -> int:
        return len(self.program.blocks)

    def block(self, index: int) -> BlockDesc:
        return self.program.blocks[index].desc

    def append_block(self, parent: BlockDesc) -> BlockDesc:
        self.program._append_block(parent.id)
        return self.block(-1)

    def flush(self) -> None:
        """Nothing to do: there is no second copy to bring up to date."""

    def _columns(self, op_type: str) -> list[Operator]:
        return sorted((op for op in self.program.blocks[0].ops if op.type == op_type), key=lambda op: op.attr("col"))

    def get_feed_target_names(self) -> list[str]:
        return [op.output("Out")[0] for op in self._columns("feed")]

    def get_fetch_target_names(self) -> list[str]:
        return [op.input("X")[0] for op in self._columns("fetch")]

    def _version(self) -> int:
        return self._stamp

    def _set_version(self, version: int = PROGRAM_VERSION) -> None:
        self._stamp = version

    def serialize_to_string(self) -> bytes:
        return _serialized("ProgramDesc", self.program)

    def parse_from_string(self, data: bytes) -> None:
        """Replace the Program's contents with those of a serialized one."""
        from fluid_on_torch.framework.proto.reading import parse_into

        self._stamp = parse_into(self.program, data)
