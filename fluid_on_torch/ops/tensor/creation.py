"""Ops that make a tensor from attributes, or from the shape of another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.core.transfers import to_device
from fluid_on_torch.ops.schema import (
    Floats,
    Ints,
    Long,
    Longs,
    Meta,
    Ragged,
    Shape,
    SparseRows,
    axis_of,
    like,
    op,
    product,
)
from fluid_on_torch.ops.schema.attributes import Doubles
from fluid_on_torch.ops.utils.int_args import declared_integers, given_integers

SOURCE: dict[str, Any] = {"lod": None, "grad": False}
"""The options of an op whose output owes neither a LoD nor a gradient to its inputs."""


def requested_shape(shape: Longs, ShapeTensor: Meta | None, ShapeTensorList: list[Meta] | None) -> Shape:
    """The shape rule of ops that are told their output's shape."""
    return declared_integers(shape, ShapeTensor, ShapeTensorList)


def batch_like_shape(Input: Meta, shape: Ints, input_dim_idx: int, output_dim_idx: int) -> Shape:
    """`shape`, with one size taken from Input."""
    if not (0 <= input_dim_idx < len(Input.shape) and 0 <= output_dim_idx < len(shape)):
        raise ValueError(
            f"input_dim_idx and output_dim_idx must be axes of Input {list(Input.shape)} and of shape {list(shape)}, "
            f"got {input_dim_idx} and {output_dim_idx}"
        )
    return (*shape[:output_dim_idx], Input.shape[input_dim_idx], *shape[output_dim_idx + 1 :])


def batch_like_sizes(Input: Ragged, shape: Ints, input_dim_idx: int, output_dim_idx: int) -> Shape:
    """`batch_like_shape` when the op runs. The batch size of a tensor with a LoD is its number of sequences."""
    size = len(Input.lod[-1]) - 1 if Input.lod and input_dim_idx == 0 else Input.data.shape[input_dim_idx]
    return (*shape[:output_dim_idx], size, *shape[output_dim_idx + 1 :])


def _full(shape: Any, value: float, text: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    if text:  # The attribute `value` has only 32 bits.
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    try:
        return torch.full(shape, value, dtype=dtype, device=device)
    except RuntimeError:
        if not dtype.is_floating_point:
            raise
        # A value too large for the type becomes infinity, as it does in C++.
        return torch.full(shape, value, dtype=torch.float64).to(dtype).to(device)


@op("fill_constant", shape=requested_shape, ignore=("place_type",), **SOURCE)
def fill_constant(
    ValueTensor: Tensor | None = None,
    ShapeTensor: Tensor | None = None,
    ShapeTensorList: list[Tensor] | None = None,
    *,
    dtype: int = 5,
    shape: Longs = (),
    value: float = 0.0,
    str_value: str = "",
    force_cpu: bool = False,
    device: torch.device,
) -> Tensor:
    """A tensor of one value."""
    device = torch.device("cpu") if force_cpu else device
    shape = given_integers(shape, ShapeTensor, ShapeTensorList)
    if ValueTensor is None:
        return _full(shape, value, str_value, TORCH[dtype], device)
    if ValueTensor.numel() != 1:
        raise ValueError(f"the value must be a single number, got a tensor of shape {list(ValueTensor.shape)}")
    return ValueTensor.reshape(()).to(device, TORCH[dtype]).expand(shape).clone()


def _per_sequence_shape(Input: Meta, shape: Ints, input_dim_idx: int, output_dim_idx: int) -> Shape:
    counted = Meta((-1, *Input.shape[1:])) if Input.lod_level else Input
    return batch_like_shape(counted, shape, input_dim_idx, output_dim_idx)


@op("fill_constant_batch_size_like", shape=_per_sequence_shape, host=("Input",), **SOURCE)
def fill_constant_batch_size_like(
    Input: Ragged,
    *,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: int = 5,
    value: float = 0.0,
    str_value: str = "",
    device: torch.device,
) -> Tensor:
    """A tensor of one value, with Input's batch size."""
    return _full(batch_like_sizes(Input, shape, input_dim_idx, output_dim_idx), value, str_value, TORCH[dtype], device)


@op("empty", shape=requested_shape, **SOURCE)
def empty(
    ShapeTensor: Tensor | None = None,
    ShapeTensorList: list[Tensor] | None = None,
    *,
    dtype: int = 5,
    shape: Longs = (),
    device: torch.device,
) -> Tensor:
    """A tensor whose values are not promised. They are zeros, so that runs repeat."""
    return torch.zeros(given_integers(shape, ShapeTensor, ShapeTensorList), dtype=TORCH[dtype], device=device)


@op("fill_any_like", shape=lambda X: X.shape, grad=False)
def fill_any_like(X: Tensor, *, value: float = 0.0, dtype: int = -1) -> Tensor:
    """A tensor of one value, shaped as X."""
    return torch.full_like(X, value, dtype=TORCH.get(dtype))


@op("fill_zeros_like", shape=like("X"), grad=False)
def fill_zeros_like(X: Tensor) -> Tensor:
    """Zeros, shaped as X."""
    return torch.zeros_like(X)


@op("fill_zeros_like2", shape=lambda X: X.shape, grad=False)
def fill_zeros_like2(X: Tensor, *, dtype: int = 5) -> Tensor:
    """Zeros of a given type, shaped as X."""
    return torch.zeros_like(X, dtype=TORCH[dtype])


def _from_values(values: Any, shape: Ints, dtype: int, device: torch.device) -> Tensor:
    if len(values) != math.prod(shape):
        raise ValueError(f"the shape {list(shape)} holds {math.prod(shape)} values, got {len(values)}")
    return torch.from_numpy(np.array(values)).to(device, TORCH[dtype]).reshape(shape)


@op("fill", shape=lambda shape: shape, **SOURCE)
def fill(*, value: Floats, shape: Ints, dtype: int = 5, device: torch.device) -> Tensor:
    """The listed values."""
    return _from_values(value, shape, dtype, device)


def literal_attributes(array: np.ndarray, dtype: str) -> dict[str, Any]:
    """An array as the `shape` and the values of an `assign_value` op of this dtype."""
    if "complex" in dtype:
        raise TypeError(f"an array of {dtype} can't be stored in a Program")
    stored = dtype if dtype in ("bool", "float64", "int64") else "float32" if "float" in dtype else "int32"
    return {
        "shape": list(array.shape),
        f"{stored.replace('float', 'fp')}_values": array.astype(stored).ravel(),
    }


@op("assign_value", shape=lambda shape: shape, **SOURCE)
def assign_value(
    *,
    shape: Ints,
    dtype: int,
    bool_values: Ints = (),
    fp32_values: Floats = (),
    int32_values: Ints = (),
    int64_values: Longs = (),
    fp64_values: Doubles | None = None,
    device: torch.device,
) -> Tensor:
    """The values of whichever list is filled."""
    values = max(fp32_values, fp64_values or (), int32_values, int64_values, bool_values, key=len)
    return _from_values(values, shape, dtype, device)


@op("assign", "share_data", view_of=("X",), shape=lambda X: X or {}, grad_reads=())
def assign(X: Tensor | None = None) -> Tensor:
    """X itself, whatever kind of value it is."""
    return X  # type: ignore[return-value]


@op("eye", shape=lambda num_rows, num_columns: (num_rows, num_rows if num_columns < 0 else num_columns), **SOURCE)
def eye(*, dtype: int = 5, num_rows: Long, num_columns: Long = -1, device: torch.device) -> Tensor:
    """Ones on the diagonal and zeros elsewhere."""
    return torch.eye(num_rows, num_rows if num_columns == -1 else num_columns, dtype=TORCH[dtype], device=device)


def _diag_shape(Diagonal: Meta) -> Shape:
    if len(Diagonal.shape) != 1:
        raise ValueError(f"Diagonal must have one axis, got the shape {list(Diagonal.shape)}")
    return Diagonal.shape * 2


@op("diag", shape=_diag_shape, **SOURCE)
def diag(Diagonal: Tensor) -> Tensor:
    """The [n, n] matrix that has Diagonal [n] on its diagonal."""
    return torch.diagflat(Diagonal)


def _diag_v2_shape(X: Meta, offset: int) -> Shape:
    if len(X.shape) == 2:
        length = min(X.shape[0] + min(offset, 0), X.shape[1] - max(offset, 0))
        return (-1 if -1 in X.shape else max(length, 0),)
    return (-1 if -1 in X.shape else product(X.shape) + abs(offset),) * 2


@op("diag_v2", shape=_diag_v2_shape, lod=None)
def diag_v2(X: Tensor, *, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    """A diagonal of a matrix; or, for a vector, the matrix that has it there and `padding_value` elsewhere."""
    if X.ndim == 2:
        return torch.diag(X, offset)
    size = X.numel() + abs(offset)
    return X.new_full((size, size), padding_value).diagonal_scatter(X.reshape(-1), offset)


def _diag_embed_shape(Input: Meta, offset: int, dim1: int, dim2: int) -> Shape:
    *shape, length = Input.shape
    axes = {axis_of(dim1, len(shape) + 2), axis_of(dim2, len(shape) + 2)}
    if len(axes) == 1:
        raise ValueError(f"dim1 and dim2 must be different axes, got {dim1} and {dim2}")
    for axis in sorted(axes):
        shape.insert(axis, -1 if length < 0 else length + abs(offset))
    return tuple(shape)


@op("diag_embed", shape=_diag_embed_shape, **SOURCE)
def diag_embed(Input: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Lay the last axis along the diagonals of two new axes."""
    return torch.diag_embed(Input, offset, dim1, dim2)


@op("range", shape=lambda: (-1,), host=("Start", "End", "Step"), **SOURCE)
def range_(Start: Tensor, End: Tensor, Step: Tensor, *, device: torch.device) -> Tensor:
    """Start, Start + Step, ... up to End, which is left out."""
    start, end, step = Start.item(), End.item(), Step.item()
    if step == 0 or (end - start) * step < 0:
        raise ValueError(f"the step must lead from the start {start} to the end {end}, got {step}")
    if not Start.is_floating_point():
        return torch.arange(start, end, step, dtype=Start.dtype, device=device)
    # Paddle counts and adds in the tensor's own precision, which decides whether 0.3 / 0.1 gives three values or four.
    precision = np.float64 if Start.dtype is torch.float64 else np.float32
    steps = np.full(math.ceil((precision(end) - precision(start)) / precision(step)), step, precision)
    steps[:1] = start
    return to_device(torch.from_numpy(steps.cumsum(dtype=precision)).to(Start.dtype), device)


@op("linspace", shape=lambda: (-1,), host=("Start", "Stop", "Num"), **SOURCE)
def linspace(Start: Tensor, Stop: Tensor, Num: Tensor, *, dtype: int = -1, device: torch.device) -> Tensor:
    """Num evenly spaced values from Start to Stop, both included."""
    if (count := int(Num)) < 1:
        raise ValueError(f"the number of values must be positive, got {count}")
    values = torch.linspace(Start.item(), Stop.item(), count, dtype=torch.float64)
    return to_device(values.to(TORCH.get(dtype, Start.dtype)), device)


@op("shape", shape=lambda Input: Meta((len(Input.shape),), torch.int32), host=("Input",), **SOURCE)
def shape_of(Input: Tensor) -> Tensor:
    """Input's sizes. They stay on the CPU, where the ops that take a shape read them."""
    return torch.tensor((Input.value if isinstance(Input, SparseRows) else Input).shape, dtype=torch.int32)


@op("size", shape=lambda zero_dim: Meta(() if zero_dim else (1,), torch.int64), host=("Input",), **SOURCE)
def size(Input: Tensor, *, zero_dim: bool = False) -> Tensor:
    """How many elements Input has, on the CPU as a shape is."""
    return torch.full(() if zero_dim else (1,), Input.numel(), dtype=torch.int64)


@op("is_empty", shape=lambda: Meta((1,), torch.bool), host=("X",), **SOURCE)
def is_empty(X: Tensor) -> Tensor:
    """Whether X has no elements. It stays on the CPU, where control flow reads it."""
    return torch.tensor([X.numel() == 0])
