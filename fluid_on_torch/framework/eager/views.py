"""Views of an eager tensor, and writes to it, by the rules of each dialect."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.core.values import LoD, describe, map_tensors
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.eager import aliasing, indexing
from fluid_on_torch.framework.eager.aliasing import alike, detached_copy
from fluid_on_torch.framework.eager.autograd import watch
from fluid_on_torch.framework.eager.gradients import GradientMethods
from fluid_on_torch.framework.value import Value

if TYPE_CHECKING:
    from fluid_on_torch.framework.eager.tensor import VarBase


class ViewMethods(GradientMethods):
    """A base of VarBase."""

    _shared = False
    """Whether others may see its memory, which is therefore written in place. In 1.8 no output is a view of it."""
    _is_view = False
    _write_back: Callable[[], None] | None = None
    """For `x[::-1]`, which torch can only copy, and for its views: what takes a write on to `x`."""

    def _reserve(self) -> None:
        """Get ready to share its memory, or to have it written in place."""
        data = self._data
        # With 2.x's rules it has memory of its own already. Views need Paddle's layout, where a reshape is free.
        is_ready = (
            self._shared or not isinstance(data, Tensor) or (dialect.current().shares_memory and data.is_contiguous())
        )
        if not is_ready:
            self._swap(detached_copy(data))
        self._shared = True

    def _view(self, data: Tensor, lod: LoD = ()) -> VarBase:
        """A tensor that shares this one's memory, which `_reserve` has made ready."""
        view = self._output(data, lod)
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
        if self._shared and not self._persistable and dialect.current().shares_memory and alike(old, value):
            self._write(lambda target: target.copy_(aliasing.apart_from(value, old)), keeps_history=False)
        elif not isinstance(value, Tensor) or (value.requires_grad and not self.is_parameter and not self._stop):
            self._data = value.clone() if self._shared and isinstance(value, Tensor) else value
            self._hook = self._tracked = None
            if dialect.current().retains_all_gradients and isinstance(value, Tensor):
                self._connect()
        elif self._persistable and alike(old, value):
            # Through `data`, since Paddle lets a weight change between a forward pass and its backward pass.
            old.data.copy_(value.detach())
        elif alike(old, value) and old.requires_grad and old.grad_fn is None:
            self._swap(detached_copy(value))
        else:
            self._rebind(detached_copy(value) if self._shared else value.detach())

    def _write(self, write: Callable[[Tensor], Any], keeps_history: bool) -> None:
        """Let `write` change the memory in place. If that is recorded, this tensor's history goes on from there."""
        self._reserve()
        target = aliasing.alias(self._data) if keeps_history else self._data.detach()
        write(target)
        if target.requires_grad and not self.is_parameter:
            self._data, self._stop, self._hook, self._tracked = target, None, None, None
            watch(self)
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
        elif alike(old, new):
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
        if not isinstance(value, (np.ndarray, ViewMethods)):
            raise AssertionError(f"set_value takes a NumPy array or an eager tensor, got {type(value).__name__}")
        old, new = self._value(), value._value() if isinstance(value, ViewMethods) else from_numpy(value)
        self._check_fits(new)
        if self._persistable or (self._shared and dialect.current().shares_memory):
            old.data.copy_(aliasing.apart_from(new.detach(), old))  # As in Paddle, this is no new version.
            if self._write_back is not None:
                self._write_back()
        else:
            if self._shared or old._use_count() > 1:  # type: ignore[attr-defined]
                departures.meet("set_value_reaches_others", self.name)
            self._swap(detached_copy(new).to(old.device))

    def detach(self) -> VarBase:
        """The same values, with no gradient. In 2.x they share this tensor's memory, and in 1.8 they don't."""
        if mode.tracer is not None:
            return emit("assign", X=self, stop_gradient=True)
        if not dialect.current().shares_memory or not isinstance(self._data, Tensor):
            return self._wrap(map_tensors(detached_copy if self._shared else Tensor.detach, self._data), self._lod)
        self._reserve()
        detached = self._view(self._data.detach(), self._lod)
        detached._persistable = self._persistable
        return detached

    @property
    def data(self) -> ViewMethods:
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
        if not isinstance(other, ViewMethods):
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
            return self._wrap(found)
        if rules.shares_memory and not is_view and found.shape == data.shape and indexing.only_slices(index):
            return self
        if is_view and is_flipped:
            flipped = self._output(found)
            flipped._shared, flipped._write_back = True, lambda: self._write_flipped(index, found)
            return flipped
        if aliasing.is_alias_of(found, data):
            return self._view(found) if is_view else self._output(aliasing.contiguous_copy(found))
        return self._output(found)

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
