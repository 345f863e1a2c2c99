"""What an eager tensor holds, and the name, shape, type and place that follow from it."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import FROM_TORCH, VarType
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.core.places import Place, place_of
from fluid_on_torch.core.values import LoD, SparseRows
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.defaults import default_main_program
from fluid_on_torch.framework.eager.methods import EagerMethods

if TYPE_CHECKING:
    from fluid_on_torch.framework.eager.tensor import Gradient, VarBase


class TensorState(EagerMethods):
    """The base of VarBase's parts. They make new tensors through the three methods that VarBase fills in."""

    # Every op makes one of these, so only `_data` is stored and the rest has defaults on the class.
    __slots__ = ("__dict__", "__weakref__", "_data")

    is_parameter = False
    _data: Any
    _lod: LoD = ()
    _name: str | None = None
    _declared: tuple[Sequence[int], VarType, VarType] = ((), VarType.FP32, VarType.LOD_TENSOR)
    _persistable = False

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

    def _value(self) -> Tensor:
        """The torch tensor. Of sparse rows, only their values."""
        if self._data is None:
            raise EnforceNotMet(f"the tensor {self.name} holds no value yet")
        return self._data.value if isinstance(self._data, SparseRows) else self._data

    @abc.abstractmethod
    def _wrap(self, data: Any, lod: LoD = ()) -> VarBase: ...

    @abc.abstractmethod
    def _output(self, data: Tensor, lod: LoD = ()) -> VarBase: ...

    @abc.abstractmethod
    def _new_gradient(self) -> Gradient: ...
