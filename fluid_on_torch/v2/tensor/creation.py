"""Tensors from data, from constants and from random draws. Without a dtype, floating ones get the default."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from fluid_on_torch import layers
from fluid_on_torch.core import dialect, heap
from fluid_on_torch.core.dtypes import DTypeLike, dtype_name, from_numpy, torch_dtype, var_type
from fluid_on_torch.core.places import device_of
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.dygraph.jit.converters.numbers import Number
from fluid_on_torch.framework import Value, VarBase, emit, mode
from fluid_on_torch.framework.tensor.complex_numbers import is_tensor
from fluid_on_torch.framework.tensor.linalg import diag
from fluid_on_torch.framework.tensor.math import clone, multinomial
from fluid_on_torch.framework.tensor.operands import shape_operands
from fluid_on_torch.framework.tensor.v2_operands import as_list, converted, scalar_rank, sizes_of
from fluid_on_torch.ops.tensor.creation import literal_attributes
from fluid_on_torch.v2.settings import dtype_or_default, get_default_dtype

__all__ = [
    "arange", "assign", "bernoulli", "clone", "diag", "empty", "empty_like", "eye", "full", "full_like", "is_tensor",
    "linspace", "meshgrid", "multinomial", "normal", "ones", "ones_like", "rand", "randint", "randn", "randperm",
    "standard_normal", "to_tensor", "uniform", "zeros", "zeros_like",
]  # fmt: skip


def _as_array(data: Any, dtype: DTypeLike) -> np.ndarray:
    """Python's floats take the default dtype, and an array keeps its own."""
    array = np.array(data, ndmin=scalar_rank())
    if array.dtype.kind not in "biufc":
        raise ValueError(f"to_tensor takes numbers, in lists of equal lengths, got {data!r:.80}")
    if dtype is None and not isinstance(data, (np.ndarray, np.generic)) and array.dtype.kind in "fc":
        wide = get_default_dtype() == "float64"
        dtype = get_default_dtype() if array.dtype.kind == "f" else "complex128" if wide else "complex64"
    if dtype is None or dtype_name(dtype) == "bfloat16":
        return array
    return array.astype(dtype_name(dtype), copy=False)


def to_tensor(data: Any, dtype: DTypeLike = None, place: Any = None, stop_gradient: bool = True) -> Value:
    """A new tensor with a copy of a number, a list, an array or another tensor."""
    if mode.eager:
        heap.check()
        data = data._value() if isinstance(data, VarBase) else data
        values = data.detach().clone() if isinstance(data, torch.Tensor) else from_numpy(_as_array(data, dtype))
        device = mode.device if place is None else device_of(place)
        out: Value = VarBase(to_device(values if dtype is None else values.to(torch_dtype(dtype)), device))
    elif isinstance(data, Value):
        out = converted(emit("assign", X=data), dtype)
    elif (
        isinstance(data, (list, tuple)) and (like := next((x for x in data if isinstance(x, Value)), None)) is not None
    ):
        # Such as sizes, of which some are known only when the Program runs. Those are int64 in dygraph mode.
        dtype = dtype or ("int64" if isinstance(like, Number) and not like.is_floating_point() else like.dtype)
        items = [
            converted(x, dtype) if isinstance(x, Value) else layers.fill_constant(like.shape, dtype, x) for x in data
        ]
        out = layers.stack(items)
        out = layers.reshape(out, [len(items)]) if isinstance(like, Number) and like.shape == (1,) else out
    else:
        array = _as_array(data, dtype)
        literal = literal_attributes(array, array.dtype.name)
        out = converted(emit("assign_value", layer="assign", dtype=var_type(array.dtype), **literal), dtype)
    out.stop_gradient = stop_gradient
    return out


def assign(x: Any, output: Value | None = None) -> Value:
    """A copy of a tensor, an array, a list or a number, in `output` or in a new tensor."""
    if isinstance(output, VarBase) and output._is_initialized() and dialect.current().shares_memory:
        output._reserve()  # So that the write goes into its memory, and a gradient that needs the old values fails.
        if output.persistable:
            torch.autograd.graph.increment_version(output._value())
    if isinstance(x, Value):
        return emit("assign", X=x, into={"Out": output})
    array = np.array(x, ndmin=scalar_rank())
    return layers.assign(array.astype("float32") if array.dtype == np.float64 else array, output)


def _shape(shape: Any) -> Any:
    return shape if isinstance(shape, Value) else as_list(shape)


def full(shape: Any, fill_value: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """A tensor of one value."""
    return layers.fill_constant(_shape(shape), dtype_or_default(dtype), fill_value, name=name)


def zeros(shape: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """A tensor of zeros."""
    return full(shape, 0, dtype, name)


def ones(shape: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """A tensor of ones."""
    return full(shape, 1, dtype, name)


def full_like(x: Value, fill_value: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """A tensor of one value, shaped as `x` and by default of its dtype."""
    dtype = var_type(x.dtype if dtype is None else dtype)
    if isinstance(fill_value, Value) or float(np.float32(fill_value)) != fill_value:  # The op's value has 32 bits.
        return full(sizes_of(x), fill_value, dtype, name)
    return emit("fill_any_like", name=name, stop_gradient=True, X=x, value=float(fill_value), dtype=dtype)


def zeros_like(x: Value, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """Zeros in the shape of `x`."""
    return full_like(x, 0, dtype, name)


def ones_like(x: Value, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """Ones in the shape of `x`."""
    return full_like(x, 1, dtype, name)


empty, empty_like = zeros, zeros_like


def eye(num_rows: int, num_columns: int | None = None, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """An identity matrix."""
    return layers.eye(num_rows, num_columns, None, dtype_or_default(dtype), name)


def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """start, start + step, ... below `end`. It is int64 by default, unless in 2.6 an argument is a float."""
    bounds: tuple[Any, Any, Any] = (0, start, step) if end is None else (start, end, step)
    if dtype is None:
        kinds = [dtype_name(x.dtype) if isinstance(x, Value) else np.asarray(x).dtype.name for x in bounds]
        dtype = (
            get_default_dtype()
            if dialect.current().arange_follows_floats and any("float" in kind for kind in kinds)
            else "int64"
        )
    return layers.arange(*bounds, dtype, name)


def linspace(start: Any, stop: Any, num: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """`num` evenly spaced values from `start` to `stop`."""
    return layers.linspace(start, stop, num, dtype_or_default(dtype), name)


def meshgrid(*args: Any, name: str | None = None) -> list[Value]:
    """For n vectors, given bare or in a list, n grids."""
    return layers.meshgrid(list(args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args), name)


def _draw(op_type: str, shape: Any, dtype: DTypeLike, name: str | None, **attrs: Any) -> Value:
    sizes = shape_operands(_shape(shape), op_type)
    return emit(op_type, name=name, stop_gradient=True, dtype=dtype_or_default(dtype), **sizes, **attrs)


def uniform(
    shape: Any, dtype: DTypeLike = None, min: float = -1.0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Value:
    """Draws from [min, max)."""
    return _draw("uniform_random", shape, dtype, name, min=float(min), max=float(max), seed=seed)


def rand(shape: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """Draws from [0, 1)."""
    return uniform(shape, dtype, 0.0, 1.0, name=name)


def randn(shape: Any, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """Standard normal draws."""
    return _draw("gaussian_random", shape, dtype, name)


standard_normal = randn


def gaussian(
    shape: Any, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeLike = None, name: str | None = None
) -> Value:
    """Normal draws."""
    return _draw("gaussian_random", shape, dtype, name, mean=float(mean), std=float(std), seed=seed)


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: str | None = None) -> Value:
    """Normal draws, in the shape of `mean` or `std` if one is a tensor."""
    like = next((x for x in (mean, std) if isinstance(x, Value)), None)
    if like is None:
        return gaussian(shape, mean, std, name=name)
    out = randn(sizes_of(like), like.dtype, name) * std + mean
    out.stop_gradient = True
    return out


def randint(
    low: int = 0, high: int | None = None, shape: Any = (1,), dtype: DTypeLike = None, name: str | None = None
) -> Value:
    """Integers from [low, high), or from [0, low) if `high` is None."""
    return layers.randint(low, high, _shape(shape), dtype=dtype, stop_gradient=True, name=name)


def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Value:
    """The numbers below `n`, in random order."""
    return converted(layers.randperm(n), dtype)


def bernoulli(x: Value, name: str | None = None) -> Value:
    """Ones with the probabilities `x`, and otherwise zeros."""
    return emit("bernoulli", name=name, stop_gradient=True, X=x)
