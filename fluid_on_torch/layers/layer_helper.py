"""LayerHelper: what a layer uses to name things, create parameters and append ops."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, DTypeLike, VarType, var_type
from fluid_on_torch.framework import (
    Parameter,
    Program,
    Value,
    VarBase,
    default_main_program,
    default_startup_program,
    emit,
    mode,
    unique_name,
)
from fluid_on_torch.framework.tensor.operands import activate
from fluid_on_torch.layers.initializers import GLOBAL_INITIALIZERS
from fluid_on_torch.layers.param_attr import ParamAttr, WeightNormParamAttr
from fluid_on_torch.layers.weight_norm import normalized_weight
from fluid_on_torch.ops.schema.dialects import in_dialect


class LayerHelperBase:
    """Names everything that it creates after `name`."""

    global_initializers = GLOBAL_INITIALIZERS
    default_dtype = "float32"

    def __init__(self, name: str, layer_type: str) -> None:
        self.name, self.layer_type = name, layer_type

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    def emit(self, op_type: str, /, **arguments: Any) -> Any:
        """`emit`, with the outputs named after this layer."""
        return emit(op_type, name=self.name, **arguments)

    def append_op(self, *args: Any, **kwargs: Any) -> Any:
        """Append an op, which behaves as it does in the dialect's release."""
        if later := in_dialect(kwargs.get("type") or (args[0] if args else "")):
            kwargs["attrs"] = {**later, **(kwargs.get("attrs") or {})}
        return self.main_program.current_block().append_op(*args, **kwargs)

    def to_variable(self, value: Any, name: str | None = None) -> Any:
        if isinstance(value, Value):
            return value
        if isinstance(value, np.ndarray) and mode.eager:
            return VarBase(value=value, name=name)
        raise TypeError(f"{self.layer_type} takes Variables, got {type(value).__name__}")

    def create_parameter(
        self,
        attr: Any,
        shape: Sequence[int],
        dtype: DTypeLike = None,
        is_bias: bool = False,
        default_initializer: Any = None,
        stop_gradient: bool = False,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Any:
        """A parameter, with its initializer in the startup program; or None if `attr` is False."""
        attr = copy.copy(ParamAttr._to_attr(attr))
        if not attr:
            return None
        dtype = var_type(self.default_dtype if dtype is None else dtype)
        attr.name = attr.name or unique_name.generate(f"{self.name}.{'b' if is_bias else 'w'}")
        # An initializer remembers the first seed that it meets, so each parameter gets a copy.
        attr.initializer = copy.copy(attr.initializer or self.global_initializers.get(is_bias)) or default_initializer
        if attr.initializer is None and dtype not in DIFFERENTIABLE:
            raise TypeError(f"the parameter {attr.name} is {dtype.name}, so it needs an initializer of its own")
        if attr.initializer is None:
            attr._set_default_bias_initializer() if is_bias else attr._set_default_param_initializer()
        if isinstance(attr, WeightNormParamAttr):
            attr.params_with_weight_norm.append(normalized_weight(self, attr, shape, dtype))
            return attr.params_with_weight_norm[-1]
        declared = {"shape": shape, "dtype": dtype, "type": type}
        if not mode.eager:
            self.startup_program.global_block().create_parameter(**declared, **attr._to_kwargs(True))
        elif unique_name.dygraph_parameter_name_checker(attr.name):
            raise ValueError(f"the parameter name {attr.name} is taken: in dygraph mode, share the parameter itself")
        return self.main_program.global_block().create_parameter(**declared, **attr._to_kwargs(mode.eager))

    def create_variable_for_type_inference(self, dtype: DTypeLike, stop_gradient: bool = False) -> Any:
        """A temporary, whose shape the op that writes it declares."""
        name = unique_name.generate_with_ignorable_key(f"{self.name}.tmp")
        return self.create_variable(name=name, dtype=dtype, persistable=False, stop_gradient=stop_gradient)

    def create_variable(self, *args: Any, **kwargs: Any) -> Any:
        return self.main_program.current_block().create_var(*args, **kwargs)

    def create_global_variable(self, persistable: bool = False, *args: Any, **kwargs: Any) -> Any:
        return self.main_program.global_block().create_var(*args, persistable=persistable, **kwargs)

    def create_or_get_global_variable(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, bool]:
        """The variable, and whether it is new."""
        found = self.main_program.global_block().vars.get(name)
        return (self.create_global_variable(*args, name=name, **kwargs), True) if found is None else (found, False)

    def set_variable_initializer(self, var: Any, initializer: Any) -> None:
        """Have the startup program fill a persistable variable; in dygraph mode, fill it now."""
        if mode.eager:
            initializer(var, self.main_program.global_block())
        else:
            block = self.startup_program.global_block()
            block.create_var(var.type, var.name, var.shape, var.dtype, persistable=True, initializer=initializer)


class LayerHelper(LayerHelperBase):
    """Takes a layer's arguments, of which it reads `name`, `input`, `param_attr`, `bias_attr` and `act`."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        if kwargs.get("name") is None:
            kwargs["name"] = unique_name.generate(layer_type)
        self.kwargs = kwargs
        super().__init__(kwargs["name"], layer_type)

    def multiple_input(self, input_param_name: str = "input") -> list[Any]:
        given = self.kwargs.get(input_param_name, [])
        return [self.to_variable(item) for item in (given if isinstance(given, (list, tuple)) else [given])]

    def input(self, input_param_name: str = "input") -> Any:
        inputs = self.multiple_input(input_param_name)
        if len(inputs) != 1:
            raise TypeError(f"{self.layer_type} takes one {input_param_name}, got {len(inputs)}")
        return inputs[0]

    def input_dtype(self, input_param_name: str = "input") -> Any:
        dtypes = list(dict.fromkeys(item.dtype for item in self.multiple_input(input_param_name)))
        if len(dtypes) > 1:
            raise ValueError(f"{self.layer_type}: the inputs must have one dtype, got {dtypes}")
        return dtypes[0] if dtypes else None

    @property
    def param_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("param_attr"))

    @property
    def bias_attr(self) -> Any:
        return ParamAttr._to_attr(self.kwargs.get("bias_attr"))

    def multiple_param_attr(self, length: int) -> list[Any]:
        attrs = self.param_attr if isinstance(self.param_attr, list) else [self.param_attr]
        if len(attrs) not in (1, length):
            raise ValueError(f"{self.layer_type}: got {len(attrs)} param_attrs for {length} inputs")
        return attrs if len(attrs) == length else [copy.copy(attrs[0]) for _ in range(length)]

    def iter_inputs_and_params(self, input_param_name: str = "input") -> Iterator[tuple[Any, Any]]:
        inputs = self.multiple_input(input_param_name)
        return zip(inputs, self.multiple_param_attr(len(inputs)))

    def get_parameter(self, name: str) -> Parameter:
        found = self.main_program.global_block().var(name)
        if not isinstance(found, Parameter):
            raise ValueError(f"{name} is a variable, but not a parameter")
        return found

    def append_bias_op(self, input_var: Any, dim_start: int = 1, dim_end: int | None = None) -> Any:
        """Add a new bias that spans these axes of the input, unless `bias_attr` is False."""
        bias = self.create_parameter(self.bias_attr, input_var.shape[dim_start:dim_end], input_var.dtype, is_bias=True)
        return input_var if bias is None else self.emit("elementwise_add", X=input_var, Y=bias, axis=dim_start)

    def append_activation(self, input_var: Any) -> Any:
        """Apply the op that `act` names, if any."""
        return activate(input_var, self.kwargs.get("act"), self.name)

    def is_instance(self, param_name: str, cls: type) -> None:
        if not isinstance(self.kwargs.get(param_name), cls):
            raise TypeError(f"{self.layer_type}: {param_name} must be a {cls.__name__}")
