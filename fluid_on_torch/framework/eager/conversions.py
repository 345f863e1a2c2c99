"""An eager tensor as a Python number, a NumPy array or text."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import NAMES, VarType, to_numpy
from fluid_on_torch.core.printing import values_as_text
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.eager.views import ViewMethods


class ConversionMethods(ViewMethods):
    """A base of VarBase."""

    def numpy(self) -> np.ndarray:
        """A copy of the values."""
        if mode.tracer is not None:
            mode.tracer.value_is_read(self)
        return np.array(to_numpy(self._value()), order="C")

    def _single(self, kind: str) -> Any:
        if mode.tracer is not None:
            mode.tracer.value_is_read(self)
        data = self._value()
        if data.numel() != 1:
            raise AssertionError(f"only a tensor with one element can become {kind}, and this is of shape {self.shape}")
        return data.item()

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        """NumPy's functions work on the values, and don't call the methods that have their names."""
        return function(*_as_arrays(arguments), **{key: _as_arrays(item) for key, item in keywords.items()})

    def __format__(self, specification: str) -> str:
        return format(self._single("a number"), specification) if specification else str(self)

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


def _as_arrays(nest: Any) -> Any:
    if isinstance(nest, (list, tuple)):
        return (tuple if isinstance(nest, tuple) else list)(map(_as_arrays, nest))
    return nest.numpy() if isinstance(nest, ConversionMethods) else nest
