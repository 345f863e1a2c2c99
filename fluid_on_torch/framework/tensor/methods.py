"""The methods that Variables and eager tensors share: indexing, and Paddle 2's tensor functions."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.framework.tensor import (
    arranging,
    complex_numbers,
    decompositions,
    gather_scatter,
    in_place,
    indexing,
    linalg,
    manipulation,
    math,
    products,
    reduce,
    search_sort,
    special,
    statistics,
)
from fluid_on_torch.framework.value import Value

_MODULES = (
    arranging, complex_numbers, decompositions, gather_scatter, in_place, linalg, manipulation, math, products, reduce,
    search_sort, special, statistics,
)  # fmt: skip
_NOT_METHODS = ("einsum", "fill_diagonal", "shape")
_FUNCTIONS = {name: getattr(module, name) for module in _MODULES for name in module.__all__ if name not in _NOT_METHODS}


class TensorMethods(Value):
    """Every function that a module above lists in `__all__` is a method, whose tensor is its first argument."""

    __slots__ = ()
    vars().update(_FUNCTIONS)

    numel = reduce.numel
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __abs__ = _FUNCTIONS["abs"]

    @property
    def T(self) -> Any:
        """The tensor with its axes in reverse order."""
        return manipulation.transpose(self, list(reversed(range(self.ndim)))) if self.ndim > 1 else self

    def dim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    ndimension = dim

    def element_size(self) -> int:
        """The bytes of one element."""
        return TORCH[self.dtype].itemsize
