"""The eager tensor, and the parameter made of it."""

from __future__ import annotations

import contextlib
import copy
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import FROM_TORCH, NAMES, DTypeLike, VarType, from_numpy, to_numpy, var_type
from fluid_on_torch.core.errors import EnforceNotMet, InvalidArgumentError
from fluid_on_torch.core.places import Place, device_of, place_of
from fluid_on_torch.core.printing import values_as_text
from fluid_on_torch.core.tensors import LoDTensor, holder_of
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import LoD, SparseRows, describe, map_tensors
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.defaults import default_main_program
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.eager import aliasing, autograd, indexing
from fluid_on_torch.framework.eager.autograd import GradHook
from fluid_on_torch.framework.eager.methods import EagerMethods
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.math.sum import add_all


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _alike(old: Any, new: Any) -> bool:
    both = isinstance(old, Tensor) and isinstance(new, Tensor)
    return both and old.shape == new.shape and old.dtype == new.dtype and old.device == new.device


class VarBase(EagerMethods):
    """A value that exists now. `_data` is a torch tensor, SparseRows, or None until an op fills it.

    `VarBase(array)` copies an array unless `zero_copy` is set, `VarBase(torch_tensor)` shares the tensor and its graph,
    and `VarBase(dtype, dims, name, type, persistable)` declares an empty one.
    """

    # Every op makes one of these, so only `_data` is stored and the rest has defaults on the class.
    __slots__ = ("__dict__", "__weakref__", "_data")

    is_parameter = False
    _data: Any
    _lod: LoD = ()
    _name: str | None = None
    _declared: tuple[Sequence[int], VarType, VarType] = ((), VarType.FP32, VarType.LOD_TENSOR)
    _persistable = False
    _shared = False
    """Whether others may see its memory, which is therefore written in place. In 1.8 no output is a view of it."""
    _is_view = False
    _write_back: Callable[[], None] | None = None
    """For `x[::-1]`, which torch can only copy, and for its views: what takes a write on to `x`."""
    _stop: bool | None = None
    """What the script set `stop_gradient` to, if it did."""
    _hook: GradHook | None = None
    _tracked: Any = None
    """The tensor that `_hook` is on."""
    _grad: Gradient | None = None
    _retains = False
    _differentiated: Tensor | None = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._data = None
        if isinstance(arguments[0] if arguments else keywords.get("dtype"), VarType):
            self._declare(*arguments, **keywords)
        else:
            self._fill(*arguments, **keywords)

    def _declare(
        self, dtype: VarType, dims: Sequence[int], name: str | None, type: VarType, persistable: bool = False
    ) -> None:
        self._declared, self._name, self.persistable = (tuple(dims), dtype, type), name, persistable

    def _fill(
        self,
        value: Any = None,
        place: Place | None = None,
        persistable: bool = False,
        zero_copy: bool = False,
        name: str | None = None,
        stop_gradient: bool | None = None,
    ) -> None:
        if isinstance(value, LoDTensor):
            value, self._lod = map_tensors(_copy, value.data), value.offsets
        elif isinstance(value, (np.ndarray, np.generic)):
            source = from_numpy(np.asarray(value))
            value = to_device(source, mode.device if place is None else device_of(place))
            value = source.clone() if value is source and not zero_copy else value
            self._shared = value is source
        elif value is not None and not isinstance(value, (Tensor, tuple)):
            raise TypeError(f"an eager tensor is made from a NumPy array or a torch tensor, got {type(value).__name__}")
        self._data, self._name = value, name
        if persistable:
            self.persistable = True
        if stop_gradient is not None:
            self.stop_gradient = stop_gradient

    @property
    def name(self) -> str:
        if not self._name:
            self._name = unique_name.generate(dialect.current().eager_name_prefix)
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def shape(self) -> list[int]:
        try:
            return list(self._data.shape)
        except AttributeError:
            return list(self._data.value.shape if isinstance(self._data, SparseRows) else self._declared[0])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> VarType:
        try:
            return FROM_TORCH[self._data.dtype]
        except AttributeError:
            return FROM_TORCH[self._data.value.dtype] if isinstance(self._data, SparseRows) else self._declared[1]

    @property
    def type(self) -> VarType:
        if isinstance(self._data, Tensor):
            return VarType.LOD_TENSOR
        return VarType.SELECTED_ROWS if isinstance(self._data, SparseRows) else self._declared[2]

    @property
    def lod_level(self) -> int:
        return len(self._lod)

    @property
    def place(self) -> Place:
        return place_of(self._value().device)

    @property
    def block(self) -> Any:
        return default_main_program().global_block()

    @property
    def persistable(self) -> bool:
        return self._persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self._persistable = bool(persistable)
        if persistable:
            self._reserve()

    # Values

    def _value(self) -> Tensor:
        """The torch tensor. Of sparse rows, only their values."""
        if self._data is None:
            raise EnforceNotMet(f"the tensor {self.name} holds no value yet")
        return self._data.value if isinstance(self._data, SparseRows) else self._data

    def _reserve(self) -> None:
        """Get ready to share its memory, or to have it written in place."""
        data = self._data
        # With 2.x's rules it has memory of its own already. Views need Paddle's layout, where a reshape is free.
        is_ready = (
            self._shared or not isinstance(data, Tensor) or (dialect.current().shares_memory and data.is_contiguous())
        )
        if not is_ready:
            self._swap(_copy(data))
        self._shared = True

    def _view(self, data: Tensor, lod: LoD = ()) -> VarBase:
        """A tensor that shares this one's memory, which `_reserve` has made ready."""
        view = output(data, lod)
        view._shared, view._is_view = True, True
        if self._write_back is not None:
            view._write_back = self._write_back
        return view

    def _swap(self, tensor: Tensor) -> None:
        """Take other memory, and keep the place in the graph."""
        if self._is_cut():
            self._tracked.data = tensor
        if self._data.requires_grad or self._is_cut():
            self._data.data = tensor
        else:
            self._data = tensor

    def _assign(self, value: Any) -> None:
        """Take an op's result. A persistable tensor is written in place, and a leaf stays one."""
        old = self._data
        if self.is_parameter and isinstance(value, Tensor) and value.requires_grad and not self._stop:
            departures.meet("assign_to_parameter", self.name)
        if self._shared and type(old) is type(value) is Tensor and old.is_cpu is not value.is_cpu:
            value = to_device(value, old.device)  # A weight stays where it is, whatever it is set from.
        if self._shared and not self._persistable and dialect.current().shares_memory and _alike(old, value):
            self._write(lambda target: target.copy_(aliasing.apart_from(value, old)), keeps_history=False)
        elif not isinstance(value, Tensor) or (value.requires_grad and not self.is_parameter and not self._stop):
            self._data = value.clone() if self._shared and isinstance(value, Tensor) else value
            self._hook = self._tracked = None
            if dialect.current().retains_all_gradients and isinstance(value, Tensor):
                self._connect()
        elif self._persistable and _alike(old, value):
            # Through `data`, since Paddle lets a weight change between a forward pass and its backward pass.
            old.data.copy_(value.detach())
        elif _alike(old, value) and old.requires_grad and old.grad_fn is None:
            self._swap(_copy(value))
        else:
            self._rebind(_copy(value) if self._shared else value.detach())

    def _write(self, write: Callable[[Tensor], Any], keeps_history: bool) -> None:
        """Let `write` change the memory in place. If that is recorded, this tensor's history goes on from there."""
        self._reserve()
        target = aliasing.alias(self._data) if keeps_history else self._data.detach()
        write(target)
        if target.requires_grad and not self.is_parameter:
            self._data, self._stop, self._hook, self._tracked = target, None, None, None
            _watch(self)
        if self._write_back is not None:
            self._write_back()

    @contextlib.contextmanager
    def _changing_in_place(self, function: str, allowed_without_grad: bool = False) -> Iterator[None]:
        """Around an in-place function. It refuses a leaf that needs a gradient, and counts a new version."""
        rules = dialect.current()
        if self._value().requires_grad and self.is_leaf and rules.shares_memory:
            allowed = allowed_without_grad or rules.no_grad_allows_leaf_writes
            if not allowed or torch.is_grad_enabled():
                advice = (
                    "use no_grad" if allowed else f"Paddle {rules.name} refuses this under no_grad too; use set_value"
                )
                raise ValueError(f"{function} can't change {self.name}, a leaf that needs a gradient: {advice}")
        if self._value().requires_grad and torch.is_grad_enabled():
            departures.meet("in_place_gradient", function)
        version = self._value()._version
        yield
        if rules.shares_memory and self._value()._version == version:
            torch.autograd.graph.increment_version(self._value())

    def _take(self, result: VarBase) -> None:
        """Become the result of an in-place function."""
        old, new = self._data, result._data
        if type(old) is type(new) is Tensor and old.is_cpu is not new.is_cpu:
            new = to_device(new, old.device)
        if not result.stop_gradient:
            self._stop = None
        if mode.tracer is not None:  # It must see that this tensor is now the result.
            emit("assign", X=result, into={"Out": self})
        elif not dialect.current().shares_memory or not isinstance(old, Tensor):
            self._assign(new)
        elif _alike(old, new):
            self._write(lambda target: target.copy_(aliasing.apart_from(new, old)), keeps_history=False)
        elif new.requires_grad:
            self._data, self._hook, self._tracked = new, None, None
        else:
            self._stop = self.stop_gradient if self.is_leaf else None
            self._rebind(new)

    def _rebind(self, tensor: Tensor) -> None:
        self._data, self._hook, self._tracked = tensor, None, None
        if self._stop is False:
            self.stop_gradient = False

    def _check_fits(self, new: Tensor) -> None:
        if self._value().shape != new.shape or self._value().dtype != new.dtype:
            raise AssertionError(f"{self.name} is {describe(self._value())}, so it can't be set to {describe(new)}")

    def set_value(self, value: Any) -> None:
        """Overwrite the values with those of an array or a tensor of the same shape and dtype."""
        if not isinstance(value, (np.ndarray, VarBase)):
            raise AssertionError(f"set_value takes a NumPy array or an eager tensor, got {type(value).__name__}")
        old, new = self._value(), value._value() if isinstance(value, VarBase) else from_numpy(value)
        self._check_fits(new)
        if self._persistable or (self._shared and dialect.current().shares_memory):
            old.data.copy_(aliasing.apart_from(new.detach(), old))  # As in Paddle, this is no new version.
            if self._write_back is not None:
                self._write_back()
        else:
            if self._shared or old._use_count() > 1:  # type: ignore[attr-defined]
                departures.meet("set_value_reaches_others", self.name)
            self._swap(_copy(new).to(old.device))

    def numpy(self) -> np.ndarray:
        """A copy of the values."""
        if mode.tracer is not None:
            mode.tracer.value_is_read(self)
        return np.array(to_numpy(self._value()), order="C")

    def detach(self) -> VarBase:
        """The same values, with no gradient. In 2.x they share this tensor's memory, and in 1.8 they don't."""
        if mode.tracer is not None:
            return emit("assign", X=self, stop_gradient=True)
        if not dialect.current().shares_memory or not isinstance(self._data, Tensor):
            return wrap(map_tensors(_copy if self._shared else Tensor.detach, self._data), self._lod)
        self._reserve()
        detached = self._view(self._data.detach(), self._lod)
        detached._persistable = self._persistable
        return detached

    @property
    def data(self) -> VarBase:
        """In 2.6, the tensor itself. Setting it makes this tensor share another's memory and `stop_gradient`."""
        if dialect.current().has_data_property:
            return self
        if "data" not in vars(self):
            raise AttributeError(f"a tensor has no `data` in Paddle {dialect.current().name}: use detach()")
        return vars(self)["data"]

    @data.setter
    def data(self, other: VarBase) -> None:
        if not dialect.current().has_data_property:
            warnings.warn(
                f"as in Paddle {dialect.current().name}, setting `data` changes no value: use set_value", stacklevel=2
            )
            vars(self)["data"] = other
            return
        if not isinstance(other, VarBase):
            raise TypeError(f"data must be set to a tensor, got {type(other).__name__}")
        stops = self.is_parameter and other.stop_gradient and not self.stop_gradient
        learns = stops and not departures.meet("data_takes_stop_gradient", self.name)
        other._reserve()
        self._data, self._lod, self._shared, self._stop = other._data, other._lod, True, other._stop
        self._hook = self._tracked = self._grad = None
        if learns or (other._data.requires_grad and self.is_parameter):
            self._stop = False
            self._data = other._data.detach().requires_grad_()
            self._connect()

    def _from_array(self, array: np.ndarray) -> VarBase:
        return VarBase(array)

    def _on(self, device: torch.device) -> VarBase:
        return self if self._value().device == device else output(self._value().to(device), self._lod)

    def _copy_to(self, place: Place, blocking: bool = True) -> VarBase:
        return wrap(map_tensors(lambda tensor: _copy(tensor).to(device_of(place)), self._data), self._lod)

    def value(self) -> VarBase:
        """Paddle's way to the holder: `x.value().get_tensor()`."""
        return self

    def get_tensor(self) -> LoDTensor:
        """A view through which the values and the LoD can be read and set."""
        return _Holder(self)

    def get_selected_rows(self) -> Any:
        if not isinstance(self._data, SparseRows):
            raise InvalidArgumentError(f"{self.name} is dense: use get_tensor()")
        return holder_of(self._data)

    def set_scope(self, scope: Any) -> None:
        """Nothing to do: autograd keeps the values for which Paddle's `run_program` op needs a Scope."""

    def _set_grad_type(self, type: VarType) -> None:
        """Nothing to do: a gradient is sparse whenever the op that gives it makes it so."""

    def _is_initialized(self) -> bool:
        return self._data is not None

    # Gradients

    def _is_cut(self) -> bool:
        return self._hook is not None and self._hook.detached is self._data

    def _connect(self) -> None:
        """See that a gradient which reaches the torch tensor reaches this one."""
        data = self._data
        if data is not self._tracked and isinstance(data, Tensor) and data.requires_grad:
            self._hook, self._tracked = GradHook(self, data), data

    @property
    def stop_gradient(self) -> bool:
        data = self._data
        if isinstance(data, Tensor) and (data.requires_grad or data.is_floating_point() or data.is_complex()):
            return not data.requires_grad
        return self._stop is not False

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._stop, data = bool(stop), self._data
        if not isinstance(data, Tensor) or data.requires_grad != self._stop:
            return
        if stop:
            self._connect()
            self._data = self._hook.detached = data.detach()  # type: ignore[union-attr]
        elif self._is_cut():
            self._data, self._hook.detached = self._tracked, None  # type: ignore[union-attr]
        elif data.is_floating_point() or data.is_complex():
            self._data = data.detach().requires_grad_()
            self._connect()

    @property
    def is_leaf(self) -> bool:
        return self._value().grad_fn is None

    def _receive(self, gradient: Any, add: bool) -> None:
        holder = self._grad
        if holder is not None and holder._shared and _alike(holder._data, gradient):
            holder._data.detach().add_(gradient) if add else holder._data.detach().copy_(gradient)
            return
        if holder is None:
            holder = self._grad = Gradient()
            holder._name = self._name and self._name + "@GRAD"
        elif add and not holder._is_cleared():
            gradient = add_all([holder._data, gradient])
        holder._data = gradient

    def _grad_ivar(self) -> VarBase | None:
        """The gradient, or None if none has arrived. Until its `_reserve`, its memory may be another's."""
        data = self._data
        if isinstance(data, Tensor) and data.is_leaf and data.grad is not None:  # Left by torch's own backward.
            self._receive(autograd.as_value(data.grad), dialect.current().accumulates_gradients)
            data.grad = None
        return self._grad

    def _grad_name(self) -> str:
        return self.name + "@GRAD"

    def gradient(self) -> Any:
        """The gradient as an array, a sparse one as (values, rows), or None if none has arrived."""
        gradient = self._grad_ivar()
        if gradient is not None and isinstance(gradient._data, SparseRows):
            return gradient.numpy(), np.array(to_numpy(gradient._data.rows))
        return None if gradient is None else gradient.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Make a dense gradient zeros, on which optimizers still step, and drop a sparse one."""
        gradient: Any = self._grad_ivar()
        if gradient is None or (set_to_zero and gradient._is_cleared()):
            return
        if set_to_zero and isinstance(gradient._data, Tensor):
            gradient._clear()
        else:
            self._grad = None

    def retain_grads(self) -> None:
        """Keep this output's gradient, as 1.8 and 2.3 always do."""
        self._retains = True
        self._connect()

    def register_hook(self, hook: Callable[[VarBase], VarBase | None]) -> Any:
        """Call `hook` with each gradient of this tensor. A tensor that it returns takes the gradient's place."""
        if self.stop_gradient:
            raise RuntimeError(f"{self.name} has stop_gradient set, so a gradient hook would never run")

        def call(gradient: Tensor | None) -> Tensor | None:
            changed = None if gradient is None else hook(wrap(gradient.to_dense()))
            return None if changed is None else changed._data

        if dialect.current().retains_all_gradients:  # An output then keeps its gradient as it is before any hook.
            self._connect()
        return HookHandle(self._data.register_hook(call))

    def backward(self, backward_strategy: Any = None, retain_graph: bool = False, grad_tensor: Any = None) -> None:
        """Differentiate the sum of this tensor. The first argument is 1.8's strategy, or 2.x's `grad_tensor`."""
        if not mode.eager:
            raise AssertionError("backward() works only in dygraph mode: use it inside fluid.dygraph.guard()")
        seed = backward_strategy if isinstance(backward_strategy, VarBase) else grad_tensor
        autograd.backward([self], [seed], retain_graph)

    # Python's protocols

    def _single(self, kind: str) -> Any:
        if mode.tracer is not None:
            mode.tracer.value_is_read(self)
        data = self._value()
        if data.numel() != 1:
            raise AssertionError(f"only a tensor with one element can become {kind}, and this is of shape {self.shape}")
        return data.item()

    def __getitem__(self, index: Any) -> Any:
        rules = dialect.current()
        if mode.tracer is not None:
            return super().__getitem__(index)
        is_view = "slice" in rules.view_ops
        if is_view:
            self._reserve()
        data = self._data
        found, is_flipped = indexing.read(data, index)
        if not (found.ndim or rules.zero_dim_scalars):
            found = found.reshape(1)
        if not (self._shared or rules.shares_memory):
            return wrap(found)
        if rules.shares_memory and not is_view and found.shape == data.shape and indexing.only_slices(index):
            return self
        if is_view and is_flipped:
            flipped = output(found)
            flipped._shared, flipped._write_back = True, lambda: self._write_flipped(index, found)
            return flipped
        if aliasing.is_alias_of(found, data):
            return self._view(found) if is_view else output(aliasing.contiguous_copy(found))
        return output(found)

    def _write_flipped(self, index: Any, values: Tensor) -> None:
        indexing.write(self._data.detach(), index, values.detach())
        if self._write_back is not None:
            self._write_back()

    def __setitem__(self, index: Any, other: Any) -> None:
        if not dialect.current().shares_memory:
            return self._set_elements(index, other)
        with self._changing_in_place("an assignment to its elements", allowed_without_grad=True):
            self._set_elements(index, other)

    def _set_elements(self, index: Any, other: Any) -> None:
        if mode.tracer is not None:
            return super().__setitem__(index, other)
        data = self._data
        source = other._data.to(data) if isinstance(other, Value) else data.new_tensor(other)
        if dialect.current().shares_memory:
            is_lost = self._is_view and source.requires_grad and torch.is_grad_enabled()
            if is_lost and not departures.meet("write_through_view"):
                raise NotImplementedError(
                    "a gradient can't flow through the tensor that this view is of: write x[i, j] = y"
                )
            source = aliasing.apart_from(source, data)
            self._write(lambda target: indexing.write(target, index, source), keeps_history=True)
        else:
            indexing.write(changed := aliasing.contiguous_copy(data), index, source)
            self._assign(changed)

    def __bool__(self) -> bool:
        return self._single("a condition") > 0  # In Paddle a negative number is false.

    def __float__(self) -> float:
        return float(self._single("a float"))

    def __int__(self) -> int:
        return int(self._single("an int"))

    def __index__(self) -> int:
        if self._value().numel() != 1:  # NumPy asks for an index first, and goes on only after a TypeError.
            raise TypeError(f"only a tensor with one element can be an index, and this is of shape {self.shape}")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[VarBase]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        """NumPy's functions work on the values, and don't call the methods that have their names."""
        return function(*_as_arrays(arguments), **{key: _as_arrays(item) for key, item in keywords.items()})

    def __format__(self, specification: str) -> str:
        return format(self._single("a number"), specification) if specification else str(self)

    def __getstate__(self) -> dict[str, Any]:
        """What a copy or a pickle keeps: the values and settings, without the graph and the gradient."""
        kept = {
            key: item
            for key, item in vars(self).items()
            if key not in ("_hook", "_tracked", "_grad", "_differentiated", "_write_back")
        }
        return kept | {"_data": map_tensors(_copy, self._data), "_stop": self.stop_gradient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._rebind(vars(self).pop("_data"))

    def __deepcopy__(self, memo: dict[int, Any]) -> VarBase:
        twin = memo[id(self)] = object.__new__(self.__class__)
        state = self.__getstate__()
        data = state.pop("_data")
        twin.__setstate__(copy.deepcopy(state, memo) | {"_data": data})
        twin._name = unique_name.generate(f"{self.name}_deepcopy")  # Optimizers keep their state by name.
        return twin

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        if self._data is None:
            return f"name {self.name}, shape: {self.shape}, not inited"
        if not dialect.current().prints_as_tensor:
            return f"name {self.name}, dtype: {self.dtype} shape: {self.shape} {LoDTensor.of(self._value(), self._lod)}"
        values = self._value().float() if self.dtype == VarType.BF16 else self._value()
        text = values_as_text(to_numpy(values), 7)
        return (
            f"{'Parameter containing:' + chr(10) if self.is_parameter else ''}Tensor(shape={self.shape}, "
            f"dtype={NAMES[self.dtype]}, place=Place({str(values.device).replace('cuda', 'gpu')}), "
            f"stop_gradient={self.stop_gradient},\n       {text})"
        )

    def __repr__(self) -> str:
        return self.to_string()


def wrap(data: Any, lod: LoD = ()) -> VarBase:
    """An eager tensor around a kernel's value."""
    tensor = object.__new__(VarBase)
    tensor._data = data
    if lod:
        tensor._lod = lod
    return tensor


def _watch(tensor: VarBase) -> None:
    autograd.recent.append(weakref.ref(tensor))
    if len(autograd.recent) > autograd.SWEEP_EVERY:
        autograd.sweep()


def output(data: Tensor, lod: LoD = ()) -> VarBase:
    """An eager tensor around an op's result, which keeps its gradient if the script still holds it at `backward`."""
    if not data.requires_grad:
        return wrap(data, lod)
    if not torch.is_grad_enabled():
        return wrap(data.detach(), lod)
    _watch(tensor := wrap(data, lod))
    return tensor


def _as_arrays(nest: Any) -> Any:
    if isinstance(nest, (list, tuple)):
        return (tuple if isinstance(nest, tuple) else list)(map(_as_arrays, nest))
    return nest.numpy() if isinstance(nest, VarBase) else nest


class HookHandle:
    """What `register_hook` gives."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def remove(self) -> bool:
        """Take the hook off, and say whether it was still on."""
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.remove()
        return handle is not None


class Gradient(VarBase):
    """A tensor's gradient. Clearing it frees its memory, and the zeros are made only if someone reads them."""

    _zeros: tuple[torch.Size, torch.dtype, torch.device]
    _held: Any = None
    _cleared = False

    def __init__(self) -> None:
        pass

    @property
    def _data(self) -> Any:
        if self._cleared:
            shape, dtype, device = self._zeros
            self._data = torch.zeros(shape, dtype=dtype, device=device)
        return self._held

    @_data.setter
    def _data(self, data: Any) -> None:
        self._held, self._cleared, self._shared = data, False, False

    def _is_cleared(self) -> bool:
        return self._cleared

    def _reserve(self) -> None:
        if not self._shared:  # Autograd hands the same memory to several tensors.
            self._data = map_tensors(aliasing.contiguous_copy, self._data)
        self._shared = True

    def _clear(self) -> None:
        if self._shared:
            self._held.detach().zero_()
            return
        self._zeros = self._held.shape, self._held.dtype, self._held.device
        self._held, self._cleared = None, True


class _Holder(LoDTensor):
    """A VarBase as the LoDTensor that scripts expect."""

    def __init__(self, owner: VarBase) -> None:
        self.owner, self.shared, self._dims = owner, False, (0,)

    def _get(self) -> Any:
        return self.owner._data.data if isinstance(self.owner._data, Tensor) else None

    def assign(self, value: Tensor) -> None:
        self.owner._assign(value)

    data = property(_get, lambda self, data: self.owner._rebind(data))
    offsets = property(lambda self: self.owner._lod, lambda self, lod: setattr(self.owner, "_lod", lod))


class ParamBase(VarBase):
    """A parameter in dygraph mode. Updates write it in place."""

    is_parameter = True
    is_distributed = False
    _trainable = True

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, **kwargs: Any) -> None:
        if (
            shape is None
            or dtype is None
            or (dialect.current().strict_arguments and len(shape) == 0)
            or any(size < 0 for size in shape)
        ):
            raise ValueError(f"a parameter needs a dtype and a fully known shape, got {dtype} and {shape}")
        name = kwargs.get("name") or unique_name.generate("_param_base")
        super().__init__(var_type(dtype), [int(size) for size in shape], name, VarType.LOD_TENSOR, True)
        self.trainable = kwargs.get("trainable", True)
        self._stop = not self.trainable
        self.optimize_attr = kwargs.get("optimize_attr", {"learning_rate": 1.0})
        self.regularizer = kwargs.get("regularizer")
        self.do_model_average = kwargs.get("do_model_average")
        self.need_clip = kwargs.get("need_clip", True)

    @property
    def trainable(self) -> bool:
        """Whether optimizers update it. In 2.x this is the opposite of `stop_gradient`, and in 1.8 apart from it."""
        return not self.stop_gradient if dialect.current().trainable_is_stop_gradient else self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = trainable
        if dialect.current().trainable_is_stop_gradient:
            self.stop_gradient = not trainable


def declare(
    type: VarType | None = None,
    name: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike = None,
    lod_level: int | None = None,
    capacity: int | None = None,
    persistable: bool | None = None,
    **kwargs: Any,
) -> VarBase:
    """An eager tensor that an op will fill. It takes Variable's arguments, and as in Paddle reads only some."""
    kind = VarType.LOD_TENSOR if type is None else type
    dims = () if shape is None else shape
    return VarBase(VarType.FP32 if dtype is None else var_type(dtype), dims, name, kind, bool(persistable))
