"""One deferred op of a Program: its type, the variables in its slots, and its attributes."""

from __future__ import annotations

import enum
import functools
import itertools
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fluid_on_torch.core.dtypes import FROM_TORCH
from fluid_on_torch.core.errors import InvalidArgumentError, op_failure, user_origin
from fluid_on_torch.core.names import EMPTY, as_text
from fluid_on_torch.framework.ir import labels
from fluid_on_torch.framework.ir.descs import OpDesc
from fluid_on_torch.framework.ir.text import operator_text
from fluid_on_torch.framework.ir.variable import TENSOR_KINDS, Variable
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.schema import attributes, registry
from fluid_on_torch.ops.schema.attributes import AttrType
from fluid_on_torch.ops.schema.infer import infer
from fluid_on_torch.ops.schema.shapes import unchanged

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.block import Block

Slots = dict[str, list[str]]
_identities = itertools.count()


class OpRole(enum.IntEnum):
    """The bits of an op's `op_role` attribute: which part of a training step it belongs to."""

    Forward = 0
    Backward = 1
    Optimize = 2
    RPC = 4
    Dist = 8
    LRSched = 0x10
    Loss = 0x100


def _names(op_type: str, slot: str, arguments: Any) -> list[str]:
    names, is_absent = [], arguments is None or arguments is False
    for argument in arguments if isinstance(arguments, (list, tuple)) else [] if is_absent else [arguments]:
        if not isinstance(argument, (Value, str, bytes)):
            raise TypeError(f"{op_type}: {slot} must be a Variable or its name, got {type(argument).__name__}")
        names.append(argument.name if isinstance(argument, Value) else as_text(argument))
    return names


class Operator:
    """Made by `Block.append_op`. Without a `type` it is blank, to be filled through its `desc`.

    Edit it through its methods, which mark the Program as changed.
    """

    def __init__(
        self,
        block: Block,
        desc: Any = None,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.block = block
        self._type = type or ""
        self._inputs: Slots = {}
        self._outputs: Slots = {}
        self._attrs: dict[str, Any] = {}
        self._attr_types: dict[str, AttrType] = {}
        self._origin = user_origin()
        # Copies of an op keep its identity, by which a grad op finds its forward op again.
        self._identity = next(_identities)
        self._forward_identity: int | None = None
        if desc is not None and desc.type():
            self._copy_from(desc.op)
        elif type:
            self._build(inputs or {}, outputs or {}, attrs or {})

    def _build(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        definition = self._definition if registry.is_supported(self._type) else registry.lookup(self._type)
        if not isinstance(attrs, Mapping):
            raise TypeError(f"{self._type}: attrs must be a dict, got {type(attrs).__name__}")
        self._inputs = {slot: _names(self._type, slot, arguments) for slot, arguments in inputs.items()}
        self._outputs = {slot: _names(self._type, slot, arguments) for slot, arguments in outputs.items()}
        for name, value in (labels.current(self.block.program) | dict(attrs)).items():
            if value is not None:
                self._set_attr(name, value)
        if definition and not definition.open_schema:
            self._fit_schema(definition)
            self._infer()
        for name in self.output_arg_names:
            if (variable := self.block._find_var_recursive(name)) is not None:
                variable.op = self

    def _fit_schema(self, definition: registry.OpDef) -> None:
        """Check the slots, fill in default attributes, and drop what the op doesn't have, as Paddle does."""
        slots = {name: slot for name, slot in definition.inputs.items() if name not in definition.carried}
        strays = [name for name, names in self._inputs.items() if names and name not in slots]
        self._inputs = {name: self._inputs.get(name, []) for name in slots}
        self._outputs = {name: self._outputs[name] for name in definition.all_outputs if name in self._outputs}
        for declared, given in ((slots, self._inputs), (definition.all_outputs, self._outputs)):
            for name, names in given.items():
                if len(names) > 1 and not declared[name].many:
                    raise ValueError(f"{self._type}: {name} takes one variable, got {len(names)}")
        for name, slot in slots.items():
            if not (self._inputs[name] or slot.optional or slot.many):
                raise ValueError(f"{self._type}: the input {name} is required")
        if not self._outputs and not all(slot.optional for slot in definition.outputs.values()):
            raise ValueError(f"{self._type}: give at least one of the outputs {', '.join(definition.outputs)}")
        strays += self._foreign_attrs()
        if strays:
            warnings.warn(f"{self._type} has no {', '.join(strays)}; Paddle drops that too", stacklevel=5)
        self._fill_defaults()

    def _fill_defaults(self) -> None:
        for name, (_, kind, default) in self._definition.attributes.items() if self._definition else ():
            if name not in self._attrs and default is not None and default is not registry.REQUIRED:
                self._attrs[name], self._attr_types[name] = attributes.coerce(default, kind), kind

    def _foreign_attrs(self) -> list[str]:
        """The attributes that are set to something, and that the op's definition doesn't mention."""
        definition = self._definition
        if definition is None or definition.open_schema:
            return []
        known = (definition.attributes, attributes.HINTS, definition.ignore, definition.only)
        return [name for name, value in self._attrs.items() if value and not any(name in names for names in known)]

    def _infer(self) -> None:
        """Declare the outputs' shapes and types, if the inputs' are known."""
        definition, find = self._definition, self.block._find_var_recursive
        if definition is None or definition.shape is unchanged:
            return
        inputs: dict[str, Any] = {}
        for name, slot in definition.inputs.items():
            metas = []
            for variable in map(find, (self._outputs if name in definition.carried else self._inputs).get(name, ())):
                if variable is None or (variable._shape is None and variable.type in TENSOR_KINDS[:2]):
                    return
                metas.append(variable._meta)
            inputs[name] = metas if slot.many and (metas or not slot.optional) else metas[0] if metas else None
        try:
            inferred = infer(definition, inputs, self._attrs)
        except Exception as error:
            operands = [
                f"{slot} = {name}: {find(name).dtype.name} {list(find(name).shape)}"  # type: ignore[union-attr]
                for slot, names in self._inputs.items()
                for name in names
            ]
            raise op_failure(self._type, error, operands, self._origin) from error
        for name, metas in inferred.items():
            for variable, meta in zip(map(find, self._outputs.get(name, ())), metas):
                if variable is not None:
                    variable._shape, variable._lod_level = meta.shape, meta.lod_level
                    if meta.dtype and not variable.is_parameter:
                        variable._dtype = FROM_TORCH[meta.dtype]
                    variable._type = meta.kind or variable._type
        self.block.program._edited()

    def _copy_from(self, other: Operator) -> None:
        """Become a copy of `other`. Attributes that hold blocks keep pointing at the same ones."""
        self._type, self._origin = other._type, other._origin
        self._identity, self._forward_identity = other._identity, other._forward_identity
        self._inputs = {slot: list(names) for slot, names in other._inputs.items()}
        self._outputs = {slot: list(names) for slot, names in other._outputs.items()}
        self._attrs, self._attr_types = dict(other._attrs), dict(other._attr_types)
        self.block.program._edited()

    @property
    def _definition(self) -> registry.OpDef | None:
        return registry.find(self._type)

    @functools.cached_property
    def desc(self) -> Any:
        """This op as `core.OpDesc`."""
        return OpDesc(self)

    @property
    def type(self) -> str:
        return self._type

    @property
    def idx(self) -> int:
        return self.block.ops.index(self)

    def _slot(self, slots: Slots, name: str, declared: str) -> list[str]:
        if name not in slots and name not in getattr(self._definition, declared, ()):
            raise InvalidArgumentError(f"{self._type} has no slot {name} here; it has {', '.join(slots) or 'none'}")
        return list(slots.get(name, ()))

    def input(self, name: str) -> list[str]:
        return self._slot(self._inputs, name, "inputs")

    def output(self, name: str) -> list[str]:
        return self._slot(self._outputs, name, "all_outputs")

    @property
    def input_names(self) -> list[str]:
        return sorted(self._inputs)

    @property
    def output_names(self) -> list[str]:
        return sorted(self._outputs)

    @property
    def input_arg_names(self) -> list[str]:
        return [name for slot in sorted(self._inputs) for name in self._inputs[slot]]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for slot in sorted(self._outputs) for name in self._outputs[slot]]

    def _set_type(self, op_type: str) -> None:
        self._type = op_type
        self.block.program._edited()

    def _set_input(self, slot: str, arguments: Any) -> None:
        self._inputs[slot] = _names(self._type, slot, arguments)
        self.block.program._edited()

    def _set_output(self, slot: str, arguments: Any) -> None:
        self._outputs[slot] = _names(self._type, slot, arguments)
        self.block.program._edited()

    def _rename(self, slots: Slots, old_name: str, new_name: str) -> None:
        for table, keys in ((slots, list(slots)), (self._attrs, {"op_role_var"} & set(self._attrs))):
            for key in keys:
                table[key] = [new_name if name == old_name else name for name in table[key]]
        self.block.program._edited()

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self._rename(self._inputs, old_name, new_name)

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self._rename(self._outputs, old_name, new_name)

    @property
    def attr_names(self) -> list[str]:
        return list(self._attrs)

    def has_attr(self, name: str) -> bool:
        return name in self._attrs

    def attr(self, name: str) -> Any:
        if name not in self._attrs:
            raise InvalidArgumentError(f"{self._type} has no attribute {name}")
        value = self._attrs[name]
        return list(value) if isinstance(value, list) else value

    def attr_type(self, name: str) -> AttrType:
        self.attr(name)
        return self._attr_types[name]

    def all_attrs(self) -> dict[str, Any]:
        return {name: self.attr(name) for name in self._attrs}

    def _set_attr(self, name: str, val: Any, kind: AttrType | None = None) -> None:
        """Set an attribute, as the type that the op declares for it, else `kind`, else the value's own."""
        declared = self._definition.attributes.get(name) if self._definition else None
        if declared:
            kind = declared.type
        elif kind is None:
            kind = AttrType.STRINGS if name == "op_role_var" else attributes.type_of(val)
        try:
            self._attrs[name], self._attr_types[name] = attributes.coerce(val, kind), kind
        except TypeError as error:
            raise TypeError(f"{self._type}: the attribute {name} is of type {kind.name}: {error}") from None
        self.block.program._edited()

    _update_desc_attr = _set_attr

    def _remove_attr(self, name: str) -> None:
        self._attrs.pop(name, None)
        self.block.program._edited()

    _block_attr = _blocks_attr = attr

    def _block_attr_id(self, name: str) -> int:
        return self.attr(name).idx

    def _blocks_attr_ids(self, name: str) -> list[int]:
        return [block.idx for block in self.attr(name)]

    @property
    def _role(self) -> int:
        return self._attrs.get("op_role", OpRole.Forward)

    def _is_optimize_op(self) -> bool:
        return bool(self._role & OpRole.Optimize)

    def _is_backward_op(self) -> bool:
        return bool(self._role & OpRole.Backward)

    def _sub_blocks(self) -> list[Block]:
        """The blocks that this op runs."""
        found: list[Block] = []
        for name, kind in self._attr_types.items():
            if kind in (AttrType.BLOCK, AttrType.BLOCKS) and name in self._attrs:
                found += [self._attrs[name]] if kind == AttrType.BLOCK else self._attrs[name]
        return found

    def _reads(self) -> list[str]:
        """Every name whose value can matter to this op: its inputs, and what its blocks take from outside.

        A block may not run, and then what it writes keeps its value, so those names count too.
        """
        names = self.input_arg_names
        for slot in self._definition.carried if self._definition else ():
            names += self._outputs.get(slot, ())
        for block in self._sub_blocks():
            names += [name for op in block.ops for name in (*op._reads(), *op._writes()) if not block._is_local(name)]
        return [name for name in dict.fromkeys(names) if name != EMPTY]

    def _writes(self) -> list[str]:
        """Every name that this op can change, in its blocks too."""
        names = self.output_arg_names
        for block in self._sub_blocks():
            names += [name for op in block.ops for name in op._writes() if not block._is_local(name)]
        return [name for name in dict.fromkeys(names) if name != EMPTY]

    def _variable(self, name: str) -> Variable | None:
        return self.block._find_var_recursive(name)

    def to_string(self, throw_on_error: bool) -> str:
        return operator_text(self, throw_on_error)

    def __repr__(self) -> str:
        return self.to_string(True)
