"""The gradient of an eager tensor: `stop_gradient`, `backward`, hooks, and reading and clearing it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import to_numpy
from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.eager import autograd
from fluid_on_torch.framework.eager.aliasing import alike
from fluid_on_torch.framework.eager.autograd import GradHook
from fluid_on_torch.framework.eager.state import TensorState
from fluid_on_torch.ops.math.sum import add_all

if TYPE_CHECKING:
    from fluid_on_torch.framework.eager.tensor import Gradient, VarBase


class GradientMethods(TensorState):
    """A base of VarBase."""

    _stop: bool | None = None
    """What the script set `stop_gradient` to, if it did."""
    _hook: GradHook | None = None
    _tracked: Any = None
    """The tensor that `_hook` is on."""
    _grad: Gradient | None = None
    _retains = False
    _differentiated: Tensor | None = None

    def _is_cut(self) -> bool:
        return self._hook is not None and self._hook.detached is self._data

    def _connect(self: Any) -> None:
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
        if holder is not None and holder._shared and alike(holder._data, gradient):
            holder._data.detach().add_(gradient) if add else holder._data.detach().copy_(gradient)
            return
        if holder is None:
            holder = self._grad = self._new_gradient()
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
            changed = None if gradient is None else hook(self._wrap(gradient.to_dense()))
            return None if changed is None else changed._data

        if dialect.current().retains_all_gradients:  # An output then keeps its gradient as it is before any hook.
            self._connect()
        return HookHandle(self._data.register_hook(call))

    def backward(self: Any, backward_strategy: Any = None, retain_graph: bool = False, grad_tensor: Any = None) -> None:
        """Differentiate the sum of this tensor. The first argument is 1.8's strategy, or 2.x's `grad_tensor`."""
        if not mode.eager:
            raise AssertionError("backward() works only in dygraph mode: use it inside fluid.dygraph.guard()")
        seed: Any = backward_strategy if isinstance(backward_strategy, GradientMethods) else grad_tensor
        autograd.backward([self], [seed], retain_graph)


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
