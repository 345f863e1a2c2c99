"""Functions that order a tensor's elements, or find positions in it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor.operands import frozen, integer_operand
from fluid_on_torch.framework.tensor.v2_operands import apply, as_list, named, scalar_rank
from fluid_on_torch.framework.value import Value

__all__ = ["argmax", "argmin", "argsort", "kthvalue", "searchsorted", "sort", "topk", "unique"]

_BOTH = ("Out", "Indices")


def _position(kind: str) -> Callable[..., Value]:
    def function(
        x: Value, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
    ) -> Value:
        attrs: dict[str, Any] = {"axis": int(axis or 0), "flatten": axis is None, "dtype": var_type(dtype)}
        keepdim = keepdim and not (axis is None and scalar_rank())  # Before 2.5, a flat position is always [1].
        return emit(
            f"arg_{kind}", name=name, stop_gradient=True, X=x, keepdims=keepdim, zero_dim=not scalar_rank(), **attrs
        )

    return named(function, f"arg{kind}", f"The first position of the {kind}imum along an axis, or in the flat tensor.")


argmax, argmin = _position("max"), _position("min")


def sort(x: Value, axis: int = -1, descending: bool = False, name: str | None = None) -> Value:
    """`x` in order along an axis."""
    return emit("argsort", name=name, X=x, axis=axis, descending=descending)


def argsort(x: Value, axis: int = -1, descending: bool = False, name: str | None = None) -> Value:
    """The positions that put `x` in order along an axis."""
    return emit("argsort", name=name, outputs="Indices", stop_gradient=True, X=x, axis=axis, descending=descending)


def topk(
    x: Value, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True, name: str | None = None
) -> tuple[Value, Value]:
    """The k largest or smallest elements along an axis, by default the last, always in order; and their positions."""
    count = integer_operand(k, "k", "K")
    values, positions = emit("top_k_v2", name=name, outputs=_BOTH, X=x, axis=axis, largest=largest, **count)
    return values, frozen(positions)


def kthvalue(
    x: Value, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> tuple[Value, Value]:
    """The k-th smallest element along an axis, by default the last, and its position."""
    return apply("kthvalue", name=name, outputs=_BOTH, X=x, k=k, axis=axis, keepdim=keepdim)


def searchsorted(
    sorted_sequence: Value, values: Value, out_int32: bool = False, right: bool = False, name: str | None = None
) -> Value:
    """Where each of `values` would go in the sequence."""
    return emit(
        "searchsorted", name=name, SortedSequence=sorted_sequence, Values=values, out_int32=out_int32, right=right
    )


def unique(
    x: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """The distinct elements or slices in order. If asked: their first places, which each element is, and counts."""
    asked = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    slots = ("Out", *(slot for slot, wanted in zip(("Indices", "Index", "Counts"), asked.values()) if wanted))
    attrs: dict[str, Any] = {"dtype": var_type(dtype), "axis": as_list(axis), "is_sorted": True, **asked}
    return emit("unique", name=name, outputs=slots if len(slots) > 1 else "Out", X=x, **attrs)
