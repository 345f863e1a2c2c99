"""Ops that join several tensors into one, or cut one into several."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.ops.schema import Ints, Meta, Shape, SparseRows, agree, axis_of, broadcast, op, rows
from fluid_on_torch.ops.schema.registry import LoDSource
from fluid_on_torch.ops.utils.int_args import given_integers, resized

_UNLESS_ROWS_ARE_CUT = rows("X")._replace(unless=lambda attrs: not attrs.get("axis"))


def _common_shape(shapes: list[Shape], rule: str) -> Shape:
    if not shapes or not all(agree(shapes[0], shape) for shape in shapes):
        raise ValueError(rule)
    return tuple(map(max, zip(*shapes)))


def _concat_shape(X: list[Meta], AxisTensor: Meta | None, axis: int) -> Shape:
    shapes = [meta.shape for meta in X]
    if AxisTensor is not None or not shapes[0]:
        return (-1,) * len(shapes[0])
    axis = axis_of(axis, len(shapes[0]))
    rule = f"the inputs must agree on every axis but {axis}, got {[list(shape) for shape in shapes]}"
    shape = list(_common_shape([resized(shape, axis, (-1,)) for shape in shapes], rule))
    if min(sizes := [own[axis] for own in shapes]) >= 0:
        shape[axis] = sum(sizes)
    return tuple(shape)


@op("concat", shape=_concat_shape, lod=LoDSource("X", joins_rows=True), grad=("X",), only={"use_quantizer": False})
def concat(X: list[Tensor], AxisTensor: Tensor | None = None, *, axis: int = 0) -> Tensor:
    """The inputs end to end along an axis."""
    return torch.cat(X, axis if AxisTensor is None else int(AxisTensor))


def _sections(size: int, sections: Ints, num: int) -> list[int]:
    if num > 0:
        if size > 0 and size % num:
            raise ValueError(f"an axis of size {size} does not divide into {num} equal parts")
        return [size // num if size >= 0 else -1] * num
    unknown, rest = list(sections).count(-1), size - sum(part for part in sections if part >= 0)
    if unknown > 1 or (size >= 0 and (rest < 0 or (rest and not unknown))):
        raise ValueError(f"the sections, one of which may be -1, must add up to {size}, got {list(sections)}")
    return [rest if part < 0 <= size else part for part in sections]


def _split_shapes(
    X: Meta, AxisTensor: Meta | None, SectionsTensorList: list[Meta] | None, sections: Ints, num: int, axis: int
) -> list[Shape]:
    count = num or len(SectionsTensorList or sections)
    if AxisTensor is not None:
        return [(-1,) * len(X.shape)] * count
    axis = axis_of(axis, len(X.shape))
    sizes = (sections or [-1] * count) if SectionsTensorList else _sections(X.shape[axis], sections, num)
    return [resized(X.shape, axis, (size,)) for size in sizes]


@op("split", view_of=("X",), shape=_split_shapes, lod=_UNLESS_ROWS_ARE_CUT, grad=("X",), grad_reads=("AxisTensor",))
def split(
    X: Tensor,
    AxisTensor: Tensor | None = None,
    SectionsTensorList: list[Tensor] | None = None,
    *,
    sections: Ints = (),
    num: int = 0,
    axis: int = 0,
) -> list[Tensor]:
    """X cut along an axis, into `num` equal parts or else into parts of the sizes `sections`."""
    axis = axis if AxisTensor is None else int(AxisTensor)
    if SectionsTensorList:
        sections, num = given_integers(sections, None, SectionsTensorList), 0
    return list(X.split_with_sizes(_sections(X.shape[axis], sections, num), axis))


def _stack_shape(X: list[Meta], axis: int) -> Shape:
    shapes = [meta.shape for meta in X]
    shape = _common_shape(shapes, f"the inputs must have one shape, got {[list(shape) for shape in shapes]}")
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], len(X), *shape[axis:])


@op("stack", outputs="Y", shape=_stack_shape, lod=rows("X"), grad_reads=())
def stack(X: list[Tensor], *, axis: int = 0) -> Tensor:
    """The inputs side by side along a new axis."""
    return torch.stack(X, axis)


def _unstack_shapes(X: Meta, axis: int, num: int) -> list[Shape]:
    axis = axis_of(axis, len(X.shape))
    if X.shape[axis] not in (-1, num):
        raise ValueError(f"num must be the size of axis {axis} of X {list(X.shape)}, got {num}")
    return [resized(X.shape, axis, ())] * num


@op(
    "unbind",
    view_of=("X",),
    shape=lambda X, axis: _unstack_shapes(X, axis, X.shape[axis]),
    lod=rows("X"),
    grad_reads=(),
)
def unbind(X: Tensor, *, axis: int = 0) -> list[Tensor]:
    """The slices of X along an axis, which they lose."""
    return list(X.unbind(axis))


@op("unstack", view_of=("X",), outputs="Y", shape=_unstack_shapes, lod=None, grad_reads=())
def unstack(X: Tensor, *, axis: int = 0, num: int) -> list[Tensor]:
    """`unbind`, into a number of slices that was fixed beforehand."""
    if X.shape[axis] != num:
        raise ValueError(f"num must be the size of axis {axis} of X {list(X.shape)}, got {num}")
    return list(X.unbind(axis))


def _columns(width: int, start_index: int, length: int) -> slice:
    start = axis_of(start_index, width)
    if start + length > width:
        raise ValueError(f"{length} columns from column {start_index} do not fit in a width of {width}")
    return slice(start, width if length < 0 else start + length)


def _partial_shape(X: list[Meta], start_index: int, length: int) -> Shape:
    rule = f"the inputs must be matrices of one shape, got {[list(meta.shape) for meta in X]}"
    height, width = _common_shape([(-1, -1), *(meta.shape for meta in X)], rule)
    return height, length if width < 0 else len(range(width)[_columns(width, start_index, length)])


def _partial_concat_shape(X: list[Meta], start_index: int, length: int) -> Shape:
    height, width = _partial_shape(X, start_index, length)
    return height, width * len(X)


@op("partial_concat", shape=_partial_concat_shape)
def partial_concat(X: list[Tensor], *, start_index: int = 0, length: int = -1) -> Tensor:
    """The same columns of each matrix, side by side."""
    columns = _columns(X[0].shape[1], start_index, length)
    return torch.cat([matrix[:, columns] for matrix in X], 1)


@op("partial_sum", shape=_partial_shape)
def partial_sum(X: list[Tensor], *, start_index: int = 0, length: int = -1) -> Tensor:
    """The sum of the same columns of each matrix."""
    columns = _columns(X[0].shape[1], start_index, length)
    return functools.reduce(torch.add, [matrix[:, columns] for matrix in X])


@op(
    "meshgrid",
    view_of=("X",),
    shape=lambda X: [tuple(meta.shape[0] if meta.shape else 1 for meta in X)] * len(X),
    lod=None,
)
def meshgrid(X: list[Tensor]) -> list[Tensor]:
    """For n vectors, n grids: in the i-th, the i-th vector runs along axis i."""
    return list(torch.meshgrid(X, indexing="ij"))


@op(
    "broadcast_tensors",
    view_of=("X",),
    shape=lambda X: [functools.reduce(broadcast, (meta.shape for meta in X))] * len(X),
    lod=None,
)
def broadcast_tensors(X: list[Tensor]) -> list[Tensor]:
    """The inputs, broadcast to one shape."""
    return list(torch.broadcast_tensors(*X))


@op("merge_selected_rows", shape=lambda X: X._replace(kind=VarType.SELECTED_ROWS), lod=None, grad=False)
def merge_selected_rows(X: SparseRows) -> SparseRows:
    """The same sparse tensor, with each row once."""
    return _sparse(X).merged()


@op(
    "get_tensor_from_selected_rows",
    view_of=("X",),
    shape=lambda X: X._replace(kind=VarType.LOD_TENSOR),
    lod=None,
    grad=False,
)
def get_tensor_from_selected_rows(X: SparseRows) -> Tensor:
    """The rows that a sparse tensor holds, as they are stored."""
    return _sparse(X).value


def _sparse(X: object) -> SparseRows:
    if not isinstance(X, SparseRows):
        raise ValueError("X must be a SelectedRows, but it is a dense tensor")
    return X
