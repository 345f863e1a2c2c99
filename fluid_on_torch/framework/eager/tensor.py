"""The eager tensor, and the parameter made of it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, VarType, from_numpy, var_type
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.places import Place, device_of
from fluid_on_torch.core.tensors import LoDTensor, holder_of
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import LoD, SparseRows, map_tensors
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.eager import aliasing
from fluid_on_torch.framework.eager.aliasing import detached_copy
from fluid_on_torch.framework.eager.autograd import watch
from fluid_on_torch.framework.eager.conversions import ConversionMethods


class VarBase(ConversionMethods):
    """A value that exists now. `_data` is a torch tensor, SparseRows, or None until an op fills it.

    `VarBase(array)` copies an array unless `zero_copy` is set, `VarBase(torch_tensor)` shares the tensor and its graph,
    and `VarBase(dtype, dims, name, type, persistable)` declares an empty one.
    """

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
            value, self._lod = map_tensors(detached_copy, value.data), value.offsets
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
    def persistable(self) -> bool:
        return self._persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self._persistable = bool(persistable)
        if persistable:
            self._reserve()

    def _wrap(self, data: Any, lod: LoD = ()) -> VarBase:
        return wrap(data, lod)

    def _output(self, data: Tensor, lod: LoD = ()) -> VarBase:
        return output(data, lod)

    def _new_gradient(self) -> Gradient:
        return Gradient()

    def _from_array(self, array: np.ndarray) -> VarBase:
        return VarBase(array)

    def _on(self, device: torch.device) -> VarBase:
        return self if self._value().device == device else output(self._value().to(device), self._lod)

    def _copy_to(self, place: Place, blocking: bool = True) -> VarBase:
        return wrap(map_tensors(lambda tensor: detached_copy(tensor).to(device_of(place)), self._data), self._lod)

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

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[VarBase]:
        return (self[index] for index in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        """What a copy or a pickle keeps: the values and settings, without the graph and the gradient."""
        kept = {
            key: item
            for key, item in vars(self).items()
            if key not in ("_hook", "_tracked", "_grad", "_differentiated", "_write_back")
        }
        return kept | {"_data": map_tensors(detached_copy, self._data), "_stop": self.stop_gradient}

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


def wrap(data: Any, lod: LoD = ()) -> VarBase:
    """An eager tensor around a kernel's value."""
    tensor = object.__new__(VarBase)
    tensor._data = data
    if lod:
        tensor._lod = lod
    return tensor


def output(data: Tensor, lod: LoD = ()) -> VarBase:
    """An eager tensor around an op's result, which keeps its gradient if the script still holds it at `backward`."""
    if not data.requires_grad:
        return wrap(data, lod)
    if not torch.is_grad_enabled():
        return wrap(data.detach(), lod)
    watch(tensor := wrap(data, lod))
    return tensor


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
