"""The variables of a Program."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, TORCH, DTypeLike, VarType, from_numpy, var_type
from fluid_on_torch.core.names import GRAD, as_text
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import describe
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.ir.descs import VarDesc
from fluid_on_torch.framework.ir.text import variable_text
from fluid_on_torch.framework.tensor.methods import TensorMethods
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.schema.shapes import Meta

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.block import Block
    from fluid_on_torch.framework.ir.operator import Operator

TENSOR_KINDS = (VarType.LOD_TENSOR, VarType.SELECTED_ROWS, VarType.LOD_TENSOR_ARRAY)


def _sizes(shape: Sequence[int | None]) -> tuple[int, ...]:
    return tuple(-1 if size is None else int(size) for size in shape)


class _AlsoEager(type):
    """In dygraph mode, scripts test eager tensors with `isinstance(x, Variable)`, and parameters likewise."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        if not mode.eager or not isinstance(instance, Value):
            return False
        return cls is Variable or (cls is Parameter and getattr(instance, "is_parameter", False))


def _declared(field: str, convert: Any) -> Any:
    """A property whose changes count as edits of the Program."""

    def change(self: Variable, value: Any) -> None:
        if self.__dict__[field] != (value := convert(value)):
            self.__dict__[field] = value
            self.block.program._edited()

    return property(lambda self: self.__dict__[field], change)


def _needs_a_value(variable: Variable, method: str) -> NoReturn:
    raise AssertionError(
        f"{method}() needs a value, and {variable.name} is a variable of a static Program: "
        "fetch it with Executor.run, or work under fluid.dygraph.guard()"
    )


def _eager_only(method: str) -> Any:
    return lambda self, *args, **kwargs: _needs_a_value(self, method)


class Variable(TensorMethods, metaclass=_AlsoEager):
    """A named value in a Block, with its declared shape (-1 where unknown), dtype and LoD level."""

    is_parameter = False
    _gradient_bounds: tuple[float, float] | None = None
    """In a sub-block, the error clip that an optimizer has put into force."""

    def __init__(
        self,
        block: Block,
        type: VarType = VarType.LOD_TENSOR,
        name: str | bytes | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: DTypeLike = None,
        lod_level: int | None = None,
        capacity: int | None = None,
        persistable: bool | None = None,
        error_clip: Any = None,
        stop_gradient: bool = False,
        is_data: bool = False,
        need_check_feed: bool = False,
        belong_to_optimizer: bool = False,
        **kwargs: Any,
    ) -> None:
        name = unique_name.generate("_generated_var") if name is None else as_text(name)
        declared = {
            "_type": VarType(type),
            "_shape": None if shape is None else _sizes(shape),
            "_dtype": None if dtype is None else var_type(dtype),
            "_lod_level": lod_level,
            "_persistable": persistable,
        }
        declared = {field: value for field, value in declared.items() if value is not None}
        if (earlier := block.vars.get(name)) is not None:
            for field, value in declared.items():
                if (old := getattr(earlier, field)) is not None and old != value:
                    raise ValueError(f"the variable {name} already exists, with the {field[1:]} {old} and not {value}")
            self.__dict__ = earlier.__dict__  # Declaring a name again gives the same variable.
        else:
            self.block, self._name = block, name
            self._shape: tuple[int, ...] | None = None
            self._dtype, self._lod_level, self._persistable = VarType.FP32, 0, False
            self.need_check_feed, self.capacity = need_check_feed, capacity
            self.op: Operator | None = None
        self.__dict__.update(declared)
        self._stop_gradient, self.is_data = stop_gradient, is_data
        self.error_clip, self.belong_to_optimizer = error_clip, belong_to_optimizer
        block.vars[name] = self
        block.program._edited()

    type = _declared("_type", VarType)
    dtype = _declared("_dtype", var_type)
    lod_level = _declared("_lod_level", int)
    persistable = _declared("_persistable", bool)
    stop_gradient = _declared("_stop_gradient", bool)

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, new_name: str) -> None:
        self.block._rename_var(self._name, new_name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape or ()

    @shape.setter
    def shape(self, shape: Sequence[int | None]) -> None:
        self._shape = _sizes(shape)
        self.block.program._edited()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def grad_name(self) -> str:
        return self._name + GRAD

    @property
    def _meta(self) -> Meta:
        return Meta(self.shape, TORCH.get(self._dtype), self._lod_level, self._type)

    @property
    def _differentiable(self) -> bool:
        return not self._stop_gradient and self._type in TENSOR_KINDS and self._dtype in DIFFERENTIABLE

    @property
    def _is_other_state(self) -> bool:
        """Whether it is saved, though it is neither a parameter nor an input: a moment, or a step counter."""
        transient = self._type in (VarType.FEED_MINIBATCH, VarType.FETCH_LIST, VarType.READER)
        return self._persistable and not (transient or self.is_parameter or self.need_check_feed)

    @functools.cached_property
    def desc(self) -> Any:
        """This variable as `core.VarDesc`."""
        return VarDesc(self)

    def _copy_to(self, block: Block) -> Variable:
        """Declare the same variable in a block of another Program."""
        copy = object.__new__(self.__class__)
        copy.__dict__ = self.__dict__ | {"block": block, "op": None}
        copy.__dict__.pop("desc", None)
        block.vars[self._name] = copy
        return copy

    def _set_error_clip(self, error_clip: Any) -> None:
        self.error_clip = error_clip

    def _set_info(self, key: str, value: Any) -> None:
        self.__dict__.setdefault("_info", {})[key] = value

    def _get_info(self, key: str) -> Any:
        return self.__dict__.get("_info", {}).get(key)

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        return variable_text(self, throw_on_error, with_details)

    def __repr__(self) -> str:
        return self.to_string(True)

    def backward(self, backward_strategy: Any = None, retain_graph: bool = False) -> None:
        """Only eager tensors can do this. A Program uses `append_backward`."""
        _needs_a_value(self, "backward")

    def get_value(self, scope: Scope | None = None) -> LoDTensor:
        """The Scope's own tensor for this variable."""
        found = (scope or global_scope()).find_var(self.name)
        if found is None:
            raise ValueError(f"{self.name} is not in this Scope: run the startup program first")
        return found.get_tensor()

    def set_value(self, value: Any, scope: Scope | None = None) -> None:
        """Replace the value with a copy of an array or a tensor of the same shape and dtype."""
        if not hasattr(value, "__array__"):
            raise TypeError(f"the value for {self.name} must be an array or a tensor, got {type(value).__name__}")
        holder, new = self.get_value(scope), from_numpy(np.array(value))
        old = holder.data
        if old is not None and (old.dtype != new.dtype or (old.shape or (1,)) != (new.shape or (1,))):
            raise ValueError(f"{self.name} is {describe(old)}, but the new value is {describe(new)}")
        holder.assign(new if old is None else new.reshape(old.shape).to(old.device))

    clear_gradient = _eager_only("clear_gradient")
    gradient = _eager_only("gradient")
    size = TensorMethods.numel

    def detach(self) -> Any:
        """The same values, with no gradient."""
        if mode.eager:
            _needs_a_value(self, "detach")
        return emit("assign", X=self, stop_gradient=True)

    # While dygraph code builds a Program, what needs a value goes to the tracer, which refuses it.

    def _read(self) -> None:
        if mode.tracer is not None:
            mode.tracer.value_is_read(self)

    def numpy(self) -> NoReturn:
        self._read()
        _needs_a_value(self, "numpy")

    def __bool__(self) -> bool:
        """True, as in Paddle, where `if variable` asks whether there is one. Our own code writes `is not None`."""
        self._read()
        return True


class TracedVariable(Variable):
    """A variable that stands for an eager tensor while dygraph code builds a Program, and so is a sequence too.

    A plain Variable is not one, since scripts tell it from a list by `Iterable` and `__len__`.
    """

    @classmethod
    def of(cls, variable: Variable) -> TracedVariable:
        """The same variable."""
        twin = object.__new__(cls)
        twin.__dict__ = variable.__dict__
        return twin

    def __str__(self) -> str:
        if mode.tracer is not None:
            mode.tracer.value_is_shown(self)
        return repr(self)

    def __format__(self, specification: str) -> str:
        return str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self.numpy()

    def __index__(self) -> int:
        self._read()
        raise TypeError(f"{self.name} is a variable of a static Program, so it has no value that could be a number")

    def __len__(self) -> int:
        if not self.shape or self.shape[0] < 0:
            self._read()
            raise TypeError(f"the size of the first axis of {self.name} is not known until the Program runs")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


class Parameter(Variable):
    """A persistable variable that optimizers train."""

    is_parameter = True

    def __init__(
        self, block: Block, shape: Sequence[int], dtype: DTypeLike, type: VarType = VarType.LOD_TENSOR, **kwargs: Any
    ) -> None:
        if shape is None or dtype is None or len(shape) == 0 or any(size is None or size < 0 for size in shape):
            raise ValueError(
                f"the parameter {kwargs.get('name')} needs a dtype and a fully known shape, got {dtype} and {shape}"
            )
        kwargs["persistable"] = True
        super().__init__(block, type, shape=shape, dtype=dtype, **kwargs)
        self.trainable = kwargs.get("trainable", True)
        self.optimize_attr = kwargs.get("optimize_attr", {"learning_rate": 1.0})
        self.regularizer = kwargs.get("regularizer")
        self.do_model_average = kwargs.get("do_model_average")
        self.need_clip = kwargs.get("need_clip", True)
        self.is_distributed = False
