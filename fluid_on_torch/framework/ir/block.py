"""A list of ops with the variables that they declare. Control-flow ops own nested blocks."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from fluid_on_torch.core.names import as_text
from fluid_on_torch.framework import eager
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.ir.descs import BlockDesc
from fluid_on_torch.framework.ir.operator import Operator
from fluid_on_torch.framework.ir.text import block_text
from fluid_on_torch.framework.ir.variable import Parameter, TracedVariable, Variable

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.program import Program


class Block:
    """In dygraph mode its methods make eager tensors and run ops at once, and the block stays empty."""

    def __init__(self, program: Program, idx: int, parent_idx: int = -1) -> None:
        self.program, self.idx, self.parent_idx = program, idx, parent_idx
        self.forward_block_idx = -1
        self.vars: dict[str, Variable] = OrderedDict()
        self.ops: list[Operator] = []

    @functools.cached_property
    def desc(self) -> Any:
        """This block as `core.BlockDesc`."""
        return BlockDesc(self)

    @property
    def backward_block_idx(self) -> int:
        return next((block.idx for block in self.program.blocks if block.forward_block_idx == self.idx), -1)

    def _set_forward_block_idx(self, idx: int) -> None:
        self.forward_block_idx = idx

    def _lineage(self) -> list[Block]:
        """This block and those around it, innermost first."""
        return [self, *(self.program.blocks[self.parent_idx]._lineage() if self.parent_idx >= 0 else ())]

    def _is_local(self, name: str) -> bool:
        """Whether a variable's value ends with a run of this block."""
        return name in self.vars and not self.vars[name].persistable

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        if not isinstance(name, str):
            raise TypeError(f"Block.var takes a name, got {type(name).__name__}")
        if name not in self.vars:
            raise ValueError(f"block {self.idx} has no variable {name}")
        return self.vars[name]

    def _find_var_recursive(self, name: str) -> Variable | None:
        found = self.vars.get(name)
        for outer in (self.parent_idx, self.forward_block_idx):
            if found is None and outer >= 0:
                found = self.program.blocks[outer]._find_var_recursive(name)
        return found

    def _var_recursive(self, name: str) -> Variable:
        found = self._find_var_recursive(name)
        if found is None:
            raise ValueError(f"neither block {self.idx} nor a block around it has a variable {name}")
        return found

    def iter_parameters(self) -> Iterator[Parameter]:
        return (variable for variable in self.vars.values() if isinstance(variable, Parameter))

    def all_parameters(self) -> list[Parameter]:
        return list(self.iter_parameters())

    def _declare(self, *, is_parameter: bool = False, **settings: Any) -> Variable:
        """A variable of this block, whatever the mode."""
        return (Parameter if is_parameter else Variable)(self, **settings)

    def _blank_op(self) -> Operator:
        """An op to fill in and then place in this block."""
        return Operator(self)

    def create_var(self, *args: Any, **kwargs: Any) -> Any:
        """Declare a variable with Variable's arguments, and append the op of its `initializer` if it has one."""
        kind = Variable if mode.tracer is None else TracedVariable
        variable = eager.declare(*args, **kwargs) if mode.eager else kind(self, *args, **kwargs)
        if mode.tracer is not None and not mode.eager and not torch.is_grad_enabled():
            variable.stop_gradient = True  # Dygraph code is building a Program under `no_grad`.
        if kwargs.get("initializer") is not None:
            kwargs["initializer"](variable, self)
        return variable

    def create_parameter(self, *args: Any, **kwargs: Any) -> Any:
        """Declare a parameter in the global block. One that is shared by name is initialized once."""
        parameter: Any
        if mode.eager:
            parameter, fresh = eager.ParamBase(*args, **kwargs), True
        else:
            parameter = Parameter(self.program.global_block(), *args, **kwargs)
            fresh = parameter.op is None
        if fresh and kwargs.get("initializer") is not None:
            kwargs["initializer"](parameter, self)
        parameter.stop_gradient = mode.eager and not parameter.trainable
        return parameter

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """Declare here a plain variable like one of another block."""
        return self.create_var(
            var.type,
            var.name,
            var._shape,
            var.dtype,
            var.lod_level,
            persistable=force_persistable or var.persistable,
            is_data=var.is_data,
            need_check_feed=var.need_check_feed,
        )

    def _rename_var(self, name: str | bytes, new_name: str | bytes) -> Variable:
        """Rename a variable, here and in the ops that use it."""
        name, new_name = as_text(name), as_text(new_name)
        variable = self.var(name)
        for block in self.program.blocks:
            if block._find_var_recursive(name) is variable:
                for op in block.ops:
                    op._rename_input(name, new_name)
                    op._rename_output(name, new_name)
        variable._name = new_name
        self.vars[new_name] = self.vars.pop(name)
        self.program._edited()
        return variable

    def _remove_var(self, name: str | bytes, sync: bool = True) -> None:
        del self.vars[as_text(name)]
        self.program._edited()

    def _insert_op(self, index: int, *args: Any, stop_gradient: bool = False, **kwargs: Any) -> Any:
        """Build an op from `type`, `inputs`, `outputs` and `attrs`, and put it at `index`."""
        op_type = args[0] if args else kwargs.get("type")
        if not op_type:
            raise ValueError("an op needs a `type`")
        slots = {key: kwargs.get(key) or {} for key in ("inputs", "outputs", "attrs")}
        if mode.eager:
            return eager.trace_op(op_type, slots["inputs"], slots["outputs"], slots["attrs"], stop_gradient)
        for given in (*slots["inputs"].values(), *slots["outputs"].values()):
            for value in given if isinstance(given, (list, tuple)) else [given]:
                if isinstance(value, eager.VarBase):
                    self.program.global_block()._capture(value)
        return self._place_op(index, Operator(self, None, op_type, **slots))

    def _capture(self, tensor: eager.VarBase) -> None:
        """Declare an eager tensor that a static op uses, such as a Layer's weight. `_captured` leads back to it."""
        earlier = getattr(self.vars.get(tensor.name), "_captured", None)
        if earlier is tensor:
            return
        if earlier is not None or (mode.tracer is not None and tensor.name in self.vars):  # Two guards share names.
            tensor.name = f"{tensor.name}_{len(self.vars)}"
        declared: Any = {"name": tensor.name, "shape": tensor.shape, "dtype": tensor.dtype, "persistable": True}
        if tensor.is_parameter:
            settings = {key: getattr(tensor, key) for key in ("trainable", "optimize_attr", "regularizer")}
            variable: Variable = Parameter(self, **declared, **settings)
        else:
            variable = Variable(self, **declared)
        variable.stop_gradient, variable._captured = tensor.stop_gradient, tensor

    _insert_op_without_sync = _insert_op

    def _place_op(self, index: int, op: Operator) -> Operator:
        """Put an op that is already built at `index`."""
        self.ops.insert(index, op)
        self.program._edited()
        return op

    def append_op(self, *args: Any, **kwargs: Any) -> Any:
        return self._insert_op(len(self.ops), *args, **kwargs)

    def _prepend_op(self, *args: Any, **kwargs: Any) -> Any:
        return self._insert_op(0, *args, **kwargs)

    def _remove_op(self, index: int, sync: bool = True) -> None:
        del self.ops[index]
        self.program._edited()

    def _slice_ops(self, start: int, end: int) -> list[Operator]:
        return self.ops[start:end]

    def _sync_with_cpp(self) -> None:
        """Nothing to do: `desc` is a view of this block, not a copy."""

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        return block_text(self, throw_on_error, with_details)

    def __repr__(self) -> str:
        return self.to_string(True)
