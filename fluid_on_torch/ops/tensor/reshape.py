"""Ops that rearrange or repeat a tensor's axes. Each has an older twin that lacks the output XShape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from fluid_on_torch.ops.schema import Ints, Meta, Shape, axis_of, op, product, rows
from fluid_on_torch.ops.schema.registry import Kernel
from fluid_on_torch.ops.utils.int_args import declared_integers, given_integers


def _twins(name: str, **options: Any) -> Callable[[Kernel], Kernel]:
    """Register a kernel as `name` and as `name2`, whose grad op reads XShape and so needn't keep X."""
    options["view_of"] = ("X",)
    newer = op(f"{name}2", unused=("XShape",), grad=("X",), grad_reads=("XShape",), **options)
    return lambda kernel: op(name, grad=("X",), **options)(newer(kernel))


def _reshaped(X: Meta, Shape: Meta | None, ShapeTensor: list[Meta] | None, shape: Ints) -> Shape:
    if ShapeTensor or (Shape is not None and not shape):
        sizes = declared_integers(shape, None if ShapeTensor else Shape, ShapeTensor)
        return tuple(X.shape[axis] if size == 0 else size for axis, size in enumerate(sizes))
    if list(shape).count(-1) > 1 or min(shape, default=0) < -1 or 0 in shape[len(X.shape) :]:
        raise ValueError(
            f"the shape may have one -1, and 0 only to keep an axis of X {list(X.shape)}, got {list(shape)}"
        )
    # The axes that are kept cancel out, so that their sizes needn't be known.
    total = product(size for axis, size in enumerate(X.shape) if axis >= len(shape) or shape[axis] != 0)
    named = product(size for size in shape if size > 0)
    if total >= 0 and Shape is None and (total % named if -1 in shape else total != named):
        raise ValueError(f"X {list(X.shape)} does not have the right number of elements for the shape {list(shape)}")
    rest = total // named if total >= 0 else -1
    return tuple(X.shape[axis] if size == 0 else rest if size < 0 else size for axis, size in enumerate(shape))


@_twins("reshape", shape=_reshaped, lod=rows("X"), only={"use_quantizer": False})
def reshape(
    X: Tensor, Shape: Tensor | None = None, ShapeTensor: list[Tensor] | None = None, *, shape: Ints = ()
) -> Tensor:
    """X in another shape, where 0 keeps the size of the same axis and -1 takes what is left."""
    if ShapeTensor or Shape is not None:
        shape = given_integers(shape, None if ShapeTensor else Shape, ShapeTensor)
    if 0 in shape:
        shape = [X.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    return X.reshape(shape)


def _transposed(X: Meta, axis: Ints) -> Shape:
    order = [axis_of(source, len(X.shape)) for source in axis] if X.shape else []
    if sorted(order) != list(range(len(X.shape))):
        raise ValueError(f"the permutation must name each axis of X {list(X.shape)} once, got {list(axis)}")
    return tuple(X.shape[source] for source in order)


@_twins("transpose", shape=_transposed, lod=None, ignore=("data_format",), only={"use_quantizer": False})
def transpose(X: Tensor, *, axis: Ints) -> Tensor:
    """X with its axes in the order `axis`."""
    return X.permute(tuple(axis))


def _squeezed(X: Meta, axes: Ints) -> Shape:
    named = {axis_of(axis, len(X.shape)) for axis in axes}
    dropped = (axis in named and size in (1, -1) if axes else size == 1 for axis, size in enumerate(X.shape))
    return tuple(size for size, drop in zip(X.shape, dropped) if not drop)


@_twins("squeeze", shape=_squeezed, lod=rows("X"))
def squeeze(X: Tensor, *, axes: Ints = ()) -> Tensor:
    """X less those of `axes` (by default, of all axes) whose size is 1."""
    return X.squeeze(tuple({axis_of(axis, X.ndim) for axis in axes})) if axes else X.squeeze()


def _unsqueezed(X: Meta, AxesTensor: Meta | None, AxesTensorList: list[Meta] | None, axes: Ints) -> Shape:
    if AxesTensorList or AxesTensor is not None:
        return (-1,) * (len(X.shape) + len(declared_integers((), AxesTensor, AxesTensorList)))
    shape = list(X.shape)
    for axis in axes:
        shape.insert(axis_of(axis, len(shape) + 1), 1)
    return tuple(shape)


@_twins("unsqueeze", shape=_unsqueezed, lod=rows("X"))
def unsqueeze(
    X: Tensor, AxesTensor: Tensor | None = None, AxesTensorList: list[Tensor] | None = None, *, axes: Ints = ()
) -> Tensor:
    """X with an axis of size 1 put in at each of `axes`, one after the other."""
    for axis in given_integers(axes, AxesTensor, AxesTensorList):
        X = X.unsqueeze(axis)
    return X


def _as_matrix(X: Meta, axis: int) -> Shape:
    if not 0 <= axis <= len(X.shape):
        raise ValueError(f"the axis must lie in [0, {len(X.shape)}] for X {list(X.shape)}, got {axis}")
    return product(X.shape[:axis]), product(X.shape[axis:])


@_twins("flatten", shape=_as_matrix, lod=rows("X"))
def flatten(X: Tensor, *, axis: int = 1) -> Tensor:
    """X as a matrix, whose rows are the axes before `axis`."""
    if axis == 0:
        return X.reshape(1, -1)
    return X.reshape(-1, 1) if axis == X.ndim else X.flatten(axis).flatten(0, axis - 1)


def _flattened(X: Meta, start_axis: int, stop_axis: int) -> Shape:
    start, stop = axis_of(start_axis, len(X.shape)), axis_of(stop_axis, len(X.shape)) + 1
    if start >= stop:
        raise ValueError(f"start_axis must not come after stop_axis, got {start_axis} and {stop_axis}")
    return (*X.shape[:start], product(X.shape[start:stop]), *X.shape[stop:])


@op(
    "flatten_contiguous_range",
    view_of=("X",),
    unused=("XShape",),
    shape=_flattened,
    lod=rows("X"),
    grad_reads=("XShape",),
)
def flatten_contiguous_range(X: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    """X with the axes from `start_axis` to `stop_axis`, both included, made into one."""
    return X.flatten(start_axis, stop_axis)


def _tiled(shape: Shape, times: Ints) -> Shape:
    if 0 in times or min(times, default=0) < -1:
        raise ValueError(f"the numbers of repeats must be positive, got {list(times)}")
    pairs = zip((1,) * (len(times) - len(shape)) + shape, (1,) * (len(shape) - len(times)) + tuple(times))
    return tuple(map(product, pairs))


def _repeat(X: Tensor, times: Ints) -> Tensor:
    """`torch.tile`. As one expansion, its gradient is a single sum."""
    times = (1,) * (X.ndim - len(times)) + tuple(times)
    sizes = (1,) * (len(times) - X.ndim) + tuple(X.shape)
    if min(times, default=1) < 1:
        raise ValueError(f"the numbers of repeats must be positive, got {list(times)}")
    spread = X.reshape([part for size in sizes for part in (1, size)])
    spread = spread.expand([part for count in times for part in (count, -1)])
    return spread.reshape([count * size for count, size in zip(times, sizes)])


def _expanded(X: Meta, ExpandTimes: Meta | None, expand_times_tensor: list[Meta] | None, expand_times: Ints) -> Shape:
    times = expand_times or (-1,) * len(X.shape)
    if len(times) != len(X.shape):
        raise ValueError(f"expand_times needs a number for each axis of X {list(X.shape)}, got {list(times)}")
    return _tiled(X.shape, times)


@op("expand", view_of=("X",), shape=_expanded, lod=rows("X"), grad=("X",))
def expand(
    X: Tensor,
    ExpandTimes: Tensor | None = None,
    expand_times_tensor: list[Tensor] | None = None,
    *,
    expand_times: Ints = (),
) -> Tensor:
    """X repeated along each axis."""
    times = given_integers(expand_times, ExpandTimes, expand_times_tensor)
    if len(times) != X.ndim:
        raise ValueError(f"expand_times needs a number for each axis of X {list(X.shape)}, got {list(times)}")
    return _repeat(X, times)


def _tile_shape(X: Meta, RepeatTimes: Meta | None, repeat_times_tensor: list[Meta] | None, repeat_times: Ints) -> Shape:
    return _tiled(X.shape, declared_integers(repeat_times, RepeatTimes, repeat_times_tensor))


@op("tile", view_of=("X",), shape=_tile_shape, lod=rows("X"), grad=("X",))
def tile(
    X: Tensor,
    RepeatTimes: Tensor | None = None,
    repeat_times_tensor: list[Tensor] | None = None,
    *,
    repeat_times: Ints = (),
) -> Tensor:
    """X repeated along each axis. The shorter of its shape and `repeat_times` gains ones in front."""
    return _repeat(X, given_integers(repeat_times, RepeatTimes, repeat_times_tensor))


@op("expand_as", view_of=("X",), shape=lambda target_tensor: target_tensor.shape, lod=None, grad=("X",))
def expand_as(X: Tensor, target_tensor: Tensor) -> Tensor:
    """X repeated until it has the target's shape."""
    if X.ndim != target_tensor.ndim or any(full % size for full, size in zip(target_tensor.shape, X.shape)):
        raise ValueError(f"the target {list(target_tensor.shape)} must be a multiple of X {list(X.shape)} on each axis")
    return _repeat(X, [full // size for full, size in zip(target_tensor.shape, X.shape)])


def _broadcast_shape(X: Meta, Shape: Meta | None, expand_shapes_tensor: list[Meta] | None, shape: Ints) -> Shape:
    sizes = declared_integers(shape, Shape, expand_shapes_tensor)
    if len(sizes) < len(X.shape):
        raise ValueError(f"the shape must have at least the axes of X {list(X.shape)}, got {list(sizes)}")
    own = (1,) * (len(sizes) - len(X.shape)) + X.shape
    if Shape is not None or expand_shapes_tensor:
        return tuple(size if size >= 0 or old == 1 else old for size, old in zip(sizes, own))
    if any(old > 1 and size not in (-1, old) for size, old in zip(sizes, own)):
        raise ValueError(f"only axes of size 1 can grow, but X is {list(X.shape)} and the shape {list(sizes)}")
    return tuple(old if size == -1 else size for size, old in zip(sizes, own))


@op("expand_v2", view_of=("X",), shape=_broadcast_shape, lod=rows("X"), grad=("X",))
def expand_v2(
    X: Tensor, Shape: Tensor | None = None, expand_shapes_tensor: list[Tensor] | None = None, *, shape: Ints = ()
) -> Tensor:
    """X broadcast to a shape, in which -1 keeps a size."""
    return X.expand(given_integers(shape, Shape, expand_shapes_tensor))


@op("expand_as_v2", view_of=("X",), shape=lambda Y, target_shape: Y.shape if Y else target_shape, lod=None, grad=("X",))
def expand_as_v2(X: Tensor, Y: Tensor | None = None, *, target_shape: Ints = ()) -> Tensor:
    """X broadcast to the shape of Y."""
    return X.expand(target_shape if Y is None else Y.shape)
