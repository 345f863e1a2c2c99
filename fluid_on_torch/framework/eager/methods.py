"""The methods of Paddle 2 that only a tensor with a value has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from fluid_on_torch.core.places import CPUPlace, CUDAPlace, Place, device_of
from fluid_on_torch.framework.dispatch import direct_caller, emit
from fluid_on_torch.framework.tensor.methods import TensorMethods
from fluid_on_torch.framework.tensor.v2_operands import converted
from fluid_on_torch.framework.value import Value


def _shortened(general: Callable[[Any, Any], Any], op_type: str) -> Callable[[Any, Any], Any]:
    """An operator that goes straight to its op for two tensors of one floating type, where no dialect has a rule."""

    def method(self: Any, other: Any) -> Any:
        x, y = self._data, getattr(other, "_data", None)
        is_plain = type(x) is type(y) is Tensor and x.dtype is y.dtype and x.dtype.is_floating_point
        if is_plain and (call := direct_caller(op_type)):
            return call(self, other)
        return general(self, other)

    return method


class EagerMethods(TensorMethods):
    """A base of VarBase."""

    __slots__ = ()

    __add__ = _shortened(Value.__add__, "elementwise_add")
    __sub__ = _shortened(Value.__sub__, "elementwise_sub")
    __mul__ = _shortened(Value.__mul__, "elementwise_mul")
    __truediv__ = _shortened(Value.__truediv__, "elementwise_div")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def grad(self) -> Any:
        """The gradient, or None if none has arrived."""
        return self._grad_ivar()

    @grad.setter
    def grad(self, gradient: Any) -> None:
        self.clear_gradient(False)
        if gradient is not None:
            self._receive(gradient._copy_to(gradient.place)._data, False)

    @property
    def inplace_version(self) -> int:
        """A number that grows with each in-place write to this tensor's memory."""
        return self._value()._version

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """2.x's name for `clear_gradient`."""
        self.clear_gradient(set_to_zero)

    def item(self, *position: int) -> Any:
        """One element as a Python number."""
        return self.numpy().item(*position)

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self._value().tolist()

    def to(self, *arguments: Any, device: Any = None, dtype: Any = None, blocking: bool = True) -> Value:
        """This tensor on a device, in a dtype, or like another tensor."""
        for argument in arguments:
            if isinstance(argument, Value):
                device, dtype = argument.place, argument.dtype
            elif isinstance(argument, Place) or str(argument).startswith(("cpu", "gpu")):
                device = argument
            elif not isinstance(argument, bool):
                dtype = argument
        return converted(self if device is None else self._on(device_of(device)), dtype)

    def cpu(self) -> Value:
        return self._on(device_of(CPUPlace()))

    def cuda(self, device_id: int | None = None, blocking: bool = True) -> Value:
        return self._on(device_of("gpu" if device_id is None else CUDAPlace(device_id)))

    def pin_memory(self, blocking: bool = True) -> Value:
        """This tensor on the host. Pinning is only a hint: transfers are staged through pinned memory anyway."""
        return self.cpu()

    def is_contiguous(self) -> bool:
        """Whether it is no view with gaps."""
        return not self._shared or self._value().is_contiguous()

    def contiguous(self) -> Value:
        """This tensor, or a copy of it if it is a view with gaps."""
        return emit("assign", X=self) if self._shared and not self._value().is_contiguous() else self

    def copy_(self, other: Value, blocking: bool = True) -> Value:
        """`set_value`. No gradient flows to `other`."""
        self.set_value(other)
        return self

    def _overwrite(self, function: str, values: Any) -> Value:
        with self._changing_in_place(function):
            self._set_elements(..., values)
        return self

    def fill_(self, value: float) -> Value:
        """Set every element to `value`."""
        return self._overwrite("fill_", value)

    def zero_(self) -> Value:
        """Set every element to zero."""
        return self._overwrite("zero_", 0)

    def uniform_(self, min: float = -1.0, max: float = 1.0, seed: int = 0) -> Value:
        """Fill with draws from [min, max)."""
        drawn = emit("uniform_random", shape=self.shape, dtype=self.dtype, min=float(min), max=float(max), seed=seed)
        return self._overwrite("uniform_", drawn)

    def normal_(self, mean: float = 0.0, std: float = 1.0) -> Value:
        """Fill with normal draws."""
        drawn = emit("gaussian_random", shape=self.shape, dtype=self.dtype)
        return self._overwrite("normal_", drawn * std + mean)
