"""Layer: an object that owns parameters and other Layers, and is called like a function."""

from __future__ import annotations

import copy
import itertools
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, VarType, torch_dtype
from fluid_on_torch.core.places import device_of
from fluid_on_torch.framework import Value, VarBase, mode, unique_name
from fluid_on_torch.framework.tensor.operands import activate
from fluid_on_torch.layers.layer_helper import LayerHelper, LayerHelperBase
from fluid_on_torch.layers.param_attr import ParamAttr

__all__ = ["Layer"]

Hook = Callable[..., Any]
_MEMBERS = {"_parameters": "a parameter", "_sub_layers": "a Layer", "_buffers": "a tensor"}
_WORD_STARTS = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_hook_numbers = itertools.count()


class HookRemoveHelper:
    """The handle of a registered hook."""

    def __init__(self, hooks: dict[int, Hook], hook: Hook) -> None:
        self._hooks, self._hook_id = hooks, next(_hook_numbers)
        hooks[self._hook_id] = hook

    def remove(self) -> None:
        self._hooks.pop(self._hook_id, None)


class LayerObjectHelper(LayerHelperBase):
    """A Layer's `_helper`. Unlike LayerHelper, it is given the inputs with each call."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name)

    def iter_inputs_and_params(self, inputs_in: Any, param_attr_in: Any = None) -> Iterator[tuple[Any, Any]]:
        return LayerHelper(
            self.name, name=self.name, input=inputs_in, param_attr=param_attr_in
        ).iter_inputs_and_params()

    def input_dtype(self, inputs_in: Any) -> Any:
        return LayerHelper(self.name, name=self.name, input=[] if inputs_in is None else inputs_in).input_dtype()

    def append_activation(self, input_var: Any, act: str | None = None, *hints: Any, **named_hints: Any) -> Any:
        return activate(input_var, act, self.name)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _traced(function: Hook) -> Hook:
    """A function as the tracer wants it called: with its control flow converted, while it builds a Program."""
    return function if mode.tracer is None else mode.tracer.convert(function)


class Layer:
    """Override `forward`. Parameters, buffers and Layers that are assigned to attributes are found by themselves.

    In static mode the same code builds a Program.
    """

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = VarType.FP32) -> None:
        self.training = True
        self._full_name = unique_name.generate(name_scope or _WORD_STARTS.sub("_", type(self).__name__).lower())
        self._helper = LayerObjectHelper(self._full_name)
        self._built = False
        self._dtype = dtype
        self._parameters: dict[str, Any] = OrderedDict()
        self._sub_layers: dict[str, Any] = OrderedDict()
        self._buffers: dict[str, Any] = OrderedDict()
        self._non_persistable_buffer_names_set: set[str] = set()
        self._forward_pre_hooks: dict[int, Hook] = OrderedDict()
        self._forward_post_hooks: dict[int, Hook] = OrderedDict()
        self._state_dict_hooks: dict[int, Hook] = OrderedDict()

    def full_name(self) -> str:
        """The prefix of the names of this Layer's parameters, such as `linear_0`."""
        return self._full_name

    # Calling

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        for hook in map(_traced, list(self._forward_pre_hooks.values())) if self._forward_pre_hooks else ():
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        if not self._built and (mode.tracer is None or type(self)._build_once is not Layer._build_once):
            self._build_once(*inputs, **kwargs)
            self._built = True
        outputs = (self.forward if mode.tracer is None else _traced(self.forward))(*inputs, **kwargs)
        for hook in map(_traced, list(self._forward_post_hooks.values())) if self._forward_post_hooks else ():
            if (changed := hook(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def _build_once(self, *args: Any, **kwargs: Any) -> None:
        """Override this to create parameters from the first call's arguments."""

    def _undefined_forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _undefined_forward

    def backward(self, *inputs: Any) -> None:
        raise ValueError("a Layer has no backward of its own: call backward() on the loss")

    def register_forward_pre_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. Unless it returns None, its result becomes the inputs."""
        return HookRemoveHelper(self._forward_pre_hooks, hook)

    def register_forward_post_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs, outputs)` after `forward`. Unless it returns None, its result is the output."""
        return HookRemoveHelper(self._forward_post_hooks, hook)

    def _set_training(self, training: bool) -> None:
        self.training = training
        if mode.eager:
            mode.set(training=training)
        if dialect.current().train_calls_sublayers:
            for layer in self.children():
                layer.train() if training else layer.eval()
        else:
            for layer in self.sublayers():
                layer.training = training

    def train(self) -> None:
        """Put this Layer, its sublayers and every `layers.dropout` call in training mode."""
        self._set_training(True)

    def eval(self) -> None:
        """The reverse of `train`. In 1.8 nothing at all is recorded for gradients until some Layer's `train`."""
        self._set_training(False)

    # Members

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: DTypeLike = None,
        is_bias: bool = False,
        default_initializer: Any = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to make it this Layer's."""
        attr = ParamAttr() if isinstance(attr, str) and not attr else attr
        return self._helper.create_parameter(attr, shape, dtype, is_bias, copy.copy(default_initializer))

    def create_variable(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: DTypeLike = None,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Any:
        """An empty variable for an op to fill."""
        name = f"{self._full_name}.{name}" if name else unique_name.generate(f"{self._full_name}._generated_var")
        return self._helper.create_variable(name=name, persistable=persistable, dtype=dtype, type=type)

    def _register(self, table: str, name: str, member: Any) -> Any:
        attributes = vars(self)
        if table not in attributes:
            raise ValueError(f"call super().__init__() before giving {type(self).__name__} the member {name}")
        if member is not None and self._table_for(member, table == "_buffers") != table:
            raise TypeError(f"{name} must be {_MEMBERS[table]} or None, got {type(member).__name__}")
        for other in (attributes, *(attributes[key] for key in _MEMBERS if key != table)):
            other.pop(name, None)
        attributes[table][name] = member
        return member

    @staticmethod
    def _table_for(member: Any, may_be_buffer: bool) -> str | None:
        if isinstance(member, Value):
            return "_buffers" if may_be_buffer else "_parameters" if member.is_parameter else None
        return "_sub_layers" if isinstance(member, Layer) else None

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Make `parameter` this Layer's, under `name`, and return it."""
        return self._register("_parameters", name, parameter)

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Make `sublayer` this Layer's, under `name`, and return it."""
        return self._register("_sub_layers", name, sublayer)

    def register_buffer(self, name: str, tensor: Value | None, persistable: bool = True) -> None:
        """Keep a tensor that isn't trained. If it is `persistable`, it is part of the state dict."""
        self._register("_buffers", name, tensor)
        hidden = self._non_persistable_buffer_names_set
        hidden.discard(name) if persistable else hidden.add(name)

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for table in _MEMBERS:
            if name in attributes.get(table, ()):
                return attributes[table][name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._table_for(value, False) or self._table_with(name)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif table is not None:
            self._register(table, name, value)
        elif isinstance(value, VarBase) and dialect.current().tensors_become_buffers and "_buffers" in vars(self):
            self.register_buffer(name, value, persistable=False)
        else:
            object.__setattr__(self, name, value)

    def _table_with(self, name: str) -> str | None:
        return next((table for table in _MEMBERS if name in self.__dict__.get(table, ())), None)

    def __delattr__(self, name: str) -> None:
        if table := self._table_with(name):
            del vars(self)[table][name]
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers})

    # Walking

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The direct sublayers, each once, with their names."""
        first_names = {id(layer): name for name, layer in reversed(self._sub_layers.items()) if layer is not None}
        return ((name, layer) for name, layer in self._sub_layers.items() if first_names.get(id(layer)) == name)

    def children(self) -> Iterator[Layer]:
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
    ) -> Iterator[tuple[str, Layer]]:
        """All the Layers below this one, depth first and each once, with their dotted names."""
        seen = set() if layers_set is None else layers_set
        if include_self and self not in seen:
            seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None and layer not in seen:
                yield from layer.named_sublayers(_join(prefix, name), include_self=True, layers_set=seen)

    def sublayers(self, include_sublayers: bool | None = None, include_self: bool = False) -> list[Layer]:
        """All the Layers below this one. In 2.x the first argument is `include_self`."""
        if dialect.current().sublayers_takes_include_self and include_sublayers is not None:
            include_sublayers, include_self = True, include_sublayers
        return [layer for _, layer in self.named_sublayers("", include_sublayers is not False, include_self)]

    def _named(self, table: str, prefix: str, include_sublayers: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, layer in self.named_sublayers(prefix, include_sublayers, include_self=True):
            for name, member in vars(layer)[table].items():
                if member is not None and id(member) not in seen:
                    seen.add(id(member))
                    yield _join(path, name), member

    def named_parameters(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Any]]:
        """Each parameter once, with its dotted name."""
        return self._named("_parameters", prefix, include_sublayers)

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Any]]:
        """Each buffer once, with its dotted name."""
        return self._named("_buffers", prefix, include_sublayers)

    def buffers(self, include_sublayers: bool = True) -> list[Any]:
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self, fn: Callable[[Layer], Any]) -> Layer:
        """Call `fn` on every sublayer, innermost first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def to(self, device: Any = None, dtype: DTypeLike = None, blocking: bool | None = None) -> Layer:
        """Move the parameters and buffers to a device, and convert the floating ones to `dtype`."""
        for member in (*self.parameters(), *self.buffers()):
            data = member._value().detach()
            kind = torch_dtype(dtype) if dtype is not None and data.is_floating_point() else data.dtype
            member._rebind(data.to(data.device if device is None else device_of(device), kind))
            if (gradient := member._grad_ivar()) is not None and gradient.type == VarType.LOD_TENSOR:
                gradient._data = gradient._data.to(member._data)
        return self

    def astype(self, dtype: DTypeLike = None) -> Layer:
        """`to`, for the dtype alone."""
        return self.to(dtype=dtype)

    def clear_gradients(self) -> None:
        """Clear the gradient of every trainable parameter."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient()

    # State

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Any]:
        """The parameters and persistable buffers themselves, by dotted name."""
        state: dict[str, Any] = OrderedDict() if destination is None else destination
        for name, member in (*self._parameters.items(), *self._buffers.items()):
            if member is not None and (name in self._parameters or name not in self._non_persistable_buffer_names_set):
                state[structured_name_prefix + name] = member
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                state.update(layer.state_dict(state, True, f"{structured_name_prefix}{name}."))
        for hook in self._state_dict_hooks.values() if destination is None else ():
            state = hook(state) or state
        return state

    def to_static_state_dict(self) -> dict[str, Any]:
        """`state_dict`, and the buffers that checkpoints leave out."""
        return self.state_dict() | dict(self.named_buffers())

    def register_state_dict_hook(self, hook: Hook) -> HookRemoveHelper:
        """Pass what `state_dict()` gives through `hook`, which may return another dict."""
        return HookRemoveHelper(self._state_dict_hooks, hook)

    def _restore(self, given: Mapping[str, Any], by_structure: bool, strict: bool) -> tuple[list[str], list[str]]:
        """Check everything before setting anything, so that a failure leaves the Layer as it was."""
        state = self.state_dict({}) if self._state_dict_hooks else self.state_dict()  # A hook may give copies.
        own = {name if by_structure else member.name: member for name, member in state.items()}
        faults, values = {}, {}
        for key, member in own.items():
            if key not in given:
                faults[key] = f"{key} is not in the state dict"
                continue
            values[key] = np.asarray(given[key])
            if not dialect.current().strict_state_dict and values[key].size == 1 and member.shape in ([], [1]):
                values[key] = values[key].reshape(member.shape)
            if list(values[key].shape) != member.shape:
                faults[key] = f"{key} has the shape {member.shape}, and the state dict's has {list(values[key].shape)}"
        if strict and faults:
            error = AssertionError if all(key in given for key in faults) else RuntimeError
            raise error(f"can't load into {type(self).__name__}: {'; '.join(faults.values())}")
        for key, fault in faults.items():
            warnings.warn(f"not loaded: {fault}", stacklevel=3)
            values.pop(key, None)
        for key, value in values.items():
            own[key]._check_fits(VarBase(value, zero_copy=True)._data)
        for key, value in values.items():
            own[key].set_value(value)
        return list(faults), [key for key in given if key not in own]

    def load_dict(
        self, stat_dict: Mapping[str, Any], include_sublayers: bool = True, use_structured_name: bool = True
    ) -> None:
        """Set the state from arrays or tensors, keyed by dotted name or else by the parameters' own names.

        A missing entry is an error in 1.8, and a warning in 2.x.
        """
        if unused := self._restore(stat_dict, use_structured_name, strict=dialect.current().strict_state_dict)[1]:
            warnings.warn(f"{type(self).__name__} has no use for {', '.join(unused)}", stacklevel=2)

    def set_dict(
        self, stat_dict: Mapping[str, Any], include_sublayers: bool = True, use_structured_name: bool = True
    ) -> None:
        """Another name for `load_dict`."""
        self.load_dict(stat_dict, include_sublayers, use_structured_name)

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """2.x's `load_dict`. It warns of what it can't set, and returns the missing keys and the unused ones."""
        return self._restore(state_dict, use_structured_name, strict=False)

    def extra_repr(self) -> str:
        """Override this to show settings in the Layer's `repr`."""
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"\n({name}): {layer!r}" for name, layer in self._sub_layers.items()).replace("\n", "\n  ")
        return f"{type(self).__name__}({self.extra_repr()}{lines}{chr(10) if lines else ''})"
