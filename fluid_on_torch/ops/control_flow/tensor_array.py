"""Tensor arrays, and choosing among values by an index."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.values import NOTHING
from fluid_on_torch.ops.schema import Meta, Ragged, TensorArray, agree, axis_of, op, unchanged

ARRAY = VarType.LOD_TENSOR_ARRAY
COUNT = Meta((1,), torch.int64)


def position(index: Tensor, slot: str = "I") -> int:
    """The one number in an index tensor."""
    if index.numel() != 1:
        raise ValueError(f"{slot} must hold one number, got the shape {list(index.shape)}")
    return int(index)


def _written_meta(X: Meta) -> Meta:
    """An array is declared as its items are."""
    return X._replace(kind=ARRAY)


@op(
    "write_to_array",
    view_of=("X", "Out"),
    shape=_written_meta,
    carried=("Out",),
    host=("Out",),
    grad=("X", "Out"),
    grad_reads=(),
)
def write_to_array(X: Ragged, I: Tensor, Out: Any = None) -> Ragged:
    """The array with X at position I. It grows as needed."""
    items, index = Out or (), position(I)
    if index < 0:
        raise ValueError(f"the position in an array can't be negative, got {index}")
    return Ragged(TensorArray((*items[:index], *[NOTHING] * (index - len(items)), X, *items[index + 1 :])))


def _item_meta(X: Meta) -> Meta | dict[str, Meta]:
    return X._replace(kind=VarType.LOD_TENSOR) if X.shape else {}


@op("read_from_array", view_of=("X",), host=("X",), shape=_item_meta, grad=("X",), grad_reads=())
def read_from_array(X: Any, I: Tensor, X_W: Any = None) -> Ragged:
    """The item at position I. X_W is for Paddle's own gradient op, and unused."""
    index = position(I)
    if not 0 <= index < len(X) or X[index].data is None:
        raise ValueError(f"nothing was written at position {index} of this array of {len(X)}")
    return X[index]


@op("lod_array_length", shape=lambda: COUNT, host=("X",), lod=None, grad=False)
def lod_array_length(X: Any) -> Tensor:
    """The number of positions in the array."""
    return torch.tensor([len(X)])


def _joined_shape(X: Meta, axis: int, use_stack: bool) -> dict[str, Any]:
    sizes = {"OutIndex": Meta((-1,), torch.int32)}
    if not X.shape:
        return sizes
    axis = axis_of(axis, len(X.shape) + use_stack)
    return {"Out": (*X.shape[:axis], -1, *X.shape[axis + (not use_stack) :]), **sizes}


@op("tensor_array_to_tensor", outputs=("Out", "OutIndex"), shape=_joined_shape, lod=None, grad_reads=())
def tensor_array_to_tensor(X: Any, *, axis: int = 0, use_stack: bool = False) -> tuple[Tensor, Tensor]:
    """The items concatenated or stacked along `axis`, and each one's size on that axis."""
    items = [item.data for item in X]
    if not items or any(item is None for item in items):
        raise ValueError(f"the array must have an item at each of its {len(items)} positions, and at least one")
    sizes = [item.shape[axis] if axis < item.ndim else 1 for item in items]
    joined = torch.stack(items, axis) if use_stack else torch.cat(items, axis)
    return joined, torch.tensor(sizes, dtype=torch.int32, device=joined.device)


def _branch(mask: Tensor, count: int) -> int:
    index = position(mask, "Mask")
    if not 0 <= index < count:
        raise ValueError(f"Mask must choose one of {count} branches, got {index}")
    return index


def _either_shape(X: list[Meta]) -> Meta:
    """Where the branches' sizes differ, the result's is unknown."""
    if any(len(meta.shape) != len(X[0].shape) for meta in X):
        return X[0]
    return X[0]._replace(
        shape=tuple(sizes[0] if agree(sizes[:1] * len(X), sizes) else -1 for sizes in zip(*(m.shape for m in X)))
    )


@op("select_input", view_of=("X",), host=("X", "Mask"), shape=_either_shape, grad=("X",), grad_reads=())
def select_input(X: list[Ragged], Mask: Tensor) -> Ragged:
    """X[Mask]. The others need have no value."""
    return X[_branch(Mask, len(X))]


@op("select_output", view_of=("X",), host=("X", "Mask"), shape=unchanged, grad=("X",), grad_reads=())
def select_output(X: Ragged, Mask: Tensor, *, operator: Any) -> list[Ragged]:
    """X in Out[Mask], and no value in the others."""
    count = len(operator.output("Out"))
    return [X if index == _branch(Mask, count) else NOTHING for index in range(count)]


@op("rnn_memory_helper", view_of=("X",), shape=lambda X: X, grad_reads=())
def rnn_memory_helper(X: Tensor, *, dtype: int = 5) -> Tensor:
    """X itself. It marks a state or an output of a `recurrent` block."""
    return X
