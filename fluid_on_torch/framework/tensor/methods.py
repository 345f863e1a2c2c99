"""The methods that Paddle 2 gives tensors: the tensor functions, their in-place forms, and a few of their own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, TORCH, VarType
from fluid_on_torch.core.places import CPUPlace, CUDAPlace, Place, device_of
from fluid_on_torch.framework import Value, VarBase, Variable, mode
from fluid_on_torch.framework.eager import wrap
from fluid_on_torch.framework.tensor import gather_scatter, linalg, manipulation, reduce, search_sort
from fluid_on_torch.framework.tensor import math as arithmetic
from fluid_on_torch.framework.tensor.v2_operands import converted, named
from fluid_on_torch.v2.tensor import creation

_NOT_METHODS = ("add_n", "broadcast_tensors", "concat", "einsum", "shape", "stack")
_FUNCTIONS = {
    name: getattr(module, name)
    for module in (arithmetic, gather_scatter, linalg, reduce, manipulation, search_sort)
    for name in module.__all__
    if name not in _NOT_METHODS
} | {name: getattr(creation, name) for name in ("clone", "diag", "multinomial")}
_WITH_IN_PLACE_FORM = (
    "abs add ceil clip divide exp flatten floor lerp masked_fill multiply pow reciprocal remainder reshape round rsqrt "
    "scale scatter sqrt squeeze subtract tanh unsqueeze"
)


def in_place(function: Callable[..., Value]) -> Callable[..., Value]:
    """The form of a function that leaves its result in the first argument. In a Program it only returns it."""

    @functools.wraps(function)
    def changing(x: Any, *arguments: Any, **keywords: Any) -> Value:
        result: Any = function(x, *arguments, **keywords)
        if not mode.eager:
            return result
        if not result.stop_gradient:
            if x.is_leaf and not x.stop_gradient:
                raise ValueError(
                    f"{changing.__name__} can't change {x.name}, a leaf that needs a gradient: use no_grad"
                )
            x._stop = None
        x._assign(result._data)
        return x

    return named(changing, f"{function.__name__}_", f"`{function.__name__}`, in place.")


IN_PLACE = {f"{name}_": in_place(_FUNCTIONS[name]) for name in _WITH_IN_PLACE_FORM.split()}


def _overwrite(x: VarBase, values: Value) -> VarBase:
    x.set_value(values)
    return x


def _moved(x: VarBase, place: Any) -> VarBase:
    return x if x._value().device == (device := device_of(place)) else wrap(x._value().to(device), x._lod)


def _to(x: VarBase, *arguments: Any, device: Any = None, dtype: Any = None, blocking: bool = True) -> Value:
    """`x` on a device, in a dtype, or like another tensor."""
    for argument in arguments:
        if isinstance(argument, VarBase):
            device, dtype = argument.place, argument.dtype
        elif isinstance(argument, Place) or str(argument).startswith(("cpu", "gpu")):
            device = argument
        elif not isinstance(argument, bool):
            dtype = argument
    return converted(x if device is None else _moved(x, device), dtype)


def _set_grad(x: VarBase, gradient: VarBase | None) -> None:
    x.clear_gradient(False)
    if gradient is not None:
        x._receive(gradient._data.detach(), False)


def _is_complex(x: Value) -> bool:
    return x.dtype in (VarType.COMPLEX64, VarType.COMPLEX128)


_OF_EVERY_VALUE: dict[str, Any] = {
    "T": property(lambda x: manipulation.transpose(x, list(reversed(range(x.ndim)))) if x.ndim > 1 else x),
    "__abs__": lambda x: _FUNCTIONS["abs"](x),
    "dim": lambda x: len(x.shape),
    "ndimension": lambda x: len(x.shape),
    "element_size": lambda x: TORCH[x.dtype].itemsize,
    "is_complex": _is_complex,
    "is_floating_point": lambda x: x.dtype in DIFFERENTIABLE and not _is_complex(x),
}
_OF_EAGER_TENSORS: dict[str, Any] = {
    "size": property(lambda x: math.prod(x.shape)),
    "grad": property(lambda x: x._grad_ivar(), _set_grad),
    "clear_grad": lambda x, set_to_zero=True: x.clear_gradient(set_to_zero),
    "item": lambda x, *position: x.numpy().item(*position),
    "tolist": lambda x: x._value().tolist(),
    "to": _to,
    "cpu": lambda x: _moved(x, CPUPlace()),
    "cuda": lambda x, device_id=None, blocking=True: _moved(x, CUDAPlace(device_id or 0)),
    "contiguous": lambda x: x,
    "copy_": lambda x, other, blocking=True: _overwrite(x, other),
    "fill_": lambda x, value: _overwrite(x, wrap(torch.full_like(x._value(), value))),
    "zero_": lambda x: x.fill_(0),
    "uniform_": lambda x, min=-1.0, max=1.0, seed=0: _overwrite(x, creation.uniform(x.shape, x.dtype, min, max, seed)),
    "normal_": lambda x, mean=0.0, std=1.0: _overwrite(x, creation.randn(x.shape, x.dtype) * std + mean),
}


def install() -> None:
    """Give the tensor classes the methods that they lack."""
    tables = {
        Value: _FUNCTIONS | IN_PLACE | _OF_EVERY_VALUE,
        VarBase: _OF_EAGER_TENSORS,
        Variable: {"size": reduce.numel},
    }
    for kind, methods in tables.items():
        for name, method in methods.items():
            if name not in vars(kind):
                setattr(kind, name, method)
