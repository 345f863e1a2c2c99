"""What the 2.x functions share: applying an op with 2.x's meaning, and reading their arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.tensor.fluid_functions import fill_constant
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.schema.dialects import dialect_attributes

Axes = int | Sequence[int] | None
Function = TypeVar("Function", bound=Callable[..., Any])


def scalar_rank() -> int:
    """How many axes a single number has."""
    return 0 if dialect.current().zero_dim_scalars else 1


def apply(op_type: str, /, **arguments: Any) -> Any:
    """`emit`, with the attributes that make the op behave as in 2.x."""
    arguments.update(dialect_attributes(op_type, dialect.current().v2_results))
    return emit(op_type, **arguments)


def named(function: Function, name: str, doc: str) -> Function:
    """A generated function, with its name and docstring."""
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def as_list(items: Any) -> list[Any]:
    """A list from None, one item, a sequence, or the integers in an eager tensor."""
    if isinstance(items, np.ndarray) or (mode.eager and isinstance(items, Value)):
        return np.asarray(items).ravel().tolist()
    return [] if items is None else list(items) if isinstance(items, (list, tuple, range)) else [items]


def axis_in(x: Value, axis: int, function: str) -> int:
    """An axis of `x`, counted from the front."""
    rank = max(len(x.shape), 1)
    if not -rank <= axis < rank:
        raise ValueError(f"{function}: axis must lie in [{-rank}, {rank}) for the shape {list(x.shape)}, got {axis}")
    return int(axis) % rank


def converted(x: Value, dtype: DTypeLike) -> Value:
    """`x` in `dtype`, which may be None or its own."""
    return x if dtype is None or var_type(dtype) == x.dtype else x.astype(dtype)


def operand(value: Any, like: Value) -> Value:
    """A tensor as it is, or a number as a tensor with the dtype of `like`."""
    return value if isinstance(value, Value) else fill_constant([1] * scalar_rank(), like.dtype, value)


def sizes_of(x: Value) -> list[Any]:
    """The sizes of `x`. One that is not known until the Program runs is a tensor."""
    if mode.eager or -1 not in x.shape:
        return list(x.shape)
    found = emit("shape", Input=x, stop_gradient=True)
    return [found[axis : axis + 1] if size < 0 else size for axis, size in enumerate(x.shape)]
