"""Medians, quantiles, counts, and the reductions that skip NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import DTypeLike, VarType, var_type
from fluid_on_torch.framework.dispatch import emit
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.gather_scatter import slice, take_along_axis, where
from fluid_on_torch.framework.tensor.manipulation import concat, flatten, moveaxis, reshape, squeeze, stack, unsqueeze
from fluid_on_torch.framework.tensor.operands import frozen
from fluid_on_torch.framework.tensor.search_sort import sort
from fluid_on_torch.framework.tensor.v2_operands import Axes, apply, as_list, axis_in, converted, scalar_rank
from fluid_on_torch.framework.value import Value

__all__ = [
    "bincount", "cummax", "cummin", "cumulative_trapezoid", "diff", "histogram", "logcumsumexp", "median", "mode",
    "nanmean", "nanmedian", "nanquantile", "nansum", "quantile", "renorm", "trapezoid",
]  # fmt: skip


def _is_nan(x: Value) -> Value:
    return emit("isnan_v2", X=x)


def nansum(
    x: Value, axis: Axes = None, dtype: DTypeLike = None, keepdim: bool = False, name: str | None = None
) -> Value:
    """The sum of the elements that aren't NaN."""
    return reduce.sum(where(_is_nan(x), 0, x), axis, dtype, keepdim, name)


def nanmean(x: Value, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Value:
    """The mean of the elements that aren't NaN."""
    return nansum(x, axis, None, keepdim, name) / reduce.sum(~_is_nan(x), axis, x.dtype, keepdim)


def _quantiles(x: Value, shares: Sequence[float], axis: Axes, keepdim: bool, skips_nan: bool) -> list[Value]:
    """For each share, the value that far along the sorted elements: between two, it is interpolated."""
    if not shares or not all(0 <= share <= 1 for share in shares):
        raise ValueError(f"quantile: q must be one number or several in [0, 1], got {list(shares)}")
    rank = len(x.shape)
    axes = sorted(axis_in(x, index, "quantile") for index in as_list(axis)) or list(range(rank))
    rows = flatten(moveaxis(x, axes, list(range(-len(axes), 0))), -len(axes)) if len(axes) < rank else flatten(x)
    ordered, missing = sort(rows), _is_nan(rows)  # NaN comes last.
    last = emit("relu", X=reduce.sum(~missing, -1, "float64", True) - 1)
    results = []
    for share in shares:
        place = last * emit("fill_constant", shape=[1], dtype=VarType.FP64, str_value=repr(float(share)))
        sides = [emit(rounding, X=place) for rounding in ("floor", "ceil")]
        below, above = (take_along_axis(ordered, side.astype("int64"), -1) for side in sides)
        found = where(below == above, below, below + (above - below) * (place - sides[0]).astype(x.dtype))
        if not skips_nan:
            found = where(reduce.any(missing, -1, True), float("nan"), found)
        results.append(unsqueeze(squeeze(found, -1), axes) if keepdim and axes else squeeze(found, -1))
    return results


def _quantile(x: Value, q: Any, axis: Axes, keepdim: bool, skips_nan: bool) -> Value:
    is_double = dialect.current().quantiles_are_double
    results = _quantiles(converted(x, "float64" if is_double else None), as_list(q), axis, keepdim, skips_nan)
    return stack(results) if len(results) > 1 or (isinstance(q, (list, tuple)) and not is_double) else results[0]


def quantile(x: Value, q: Any, axis: Axes = None, keepdim: bool = False) -> Value:
    """The value below which a share `q` of the elements lie. Several shares give a new first axis."""
    return _quantile(x, q, axis, keepdim, False)


def nanquantile(x: Value, q: Any, axis: Axes = None, keepdim: bool = False) -> Value:
    """`quantile` of the elements that aren't NaN."""
    return _quantile(x, q, axis, keepdim, True)


def median(x: Value, axis: int | None = None, keepdim: bool = False, name: str | None = None) -> Value:
    """The middle element, or the mean of the middle two. It is float32 unless `x` is float64."""
    (found,) = _quantiles(x if x.dtype == VarType.FP64 else converted(x, "float32"), [0.5], axis, keepdim, False)
    return reshape(found, [1] * scalar_rank()) if axis is None and not keepdim else found


def nanmedian(x: Value, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Value:
    """`median` of the elements that aren't NaN, in the type of `x`."""
    values = x if x.is_floating_point() else x.astype("float64")
    return converted(_quantiles(values, [0.5], axis, keepdim, True)[0], x.dtype)


def mode(x: Value, axis: int = -1, keepdim: bool = False, name: str | None = None) -> tuple[Value, Value]:
    """The least of the most frequent values along an axis, and its last position."""
    values, positions = apply("mode", name=name, outputs=("Out", "Indices"), X=x, axis=axis, keepdim=keepdim)
    return values, frozen(positions)


def bincount(x: Value, weights: Value | None = None, minlength: int = 0, name: str | None = None) -> Value:
    """How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of its `weights`."""
    return emit("bincount", name=name, X=x, Weights=weights, minlength=minlength)


def histogram(input: Value, bins: int = 100, min: int = 0, max: int = 0, name: str | None = None) -> Value:
    """The counts in equal bins over [min, max]. If those two are equal, the range is that of the elements."""
    if (int(min), int(max)) != (min, max):
        raise TypeError(f"histogram: min and max must be whole numbers, got {min} and {max}")
    return emit("histogram", name=name, X=input, bins=bins, min=min, max=max)


def _running(op_type: str, x: Value, axis: int | None, dtype: DTypeLike, name: str | None) -> tuple[Value, Value]:
    x = flatten(x) if axis is None else x
    return emit(op_type, name=name, outputs=("out", "indices"), x=x, axis=axis, dtype=var_type(dtype))


def cummax(x: Value, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None) -> Any:
    """The greatest element so far, along an axis or over the flat tensor; and where it was."""
    return _running("cummax", x, axis, dtype, name)


def cummin(x: Value, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None) -> Any:
    """The least element so far, and where it was."""
    return _running("cummin", x, axis, dtype, name)


def logcumsumexp(x: Value, axis: int | None = None, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """log(cumsum(exp(x))), without overflow."""
    return emit("logcumsumexp", name=name, X=converted(x, dtype), axis=axis, flatten=axis is None)


def renorm(x: Value, p: float, axis: int, max_norm: float) -> Value:
    """`x`, with each slice along `axis` scaled down if its p-norm exceeds `max_norm`."""
    return emit("renorm", X=x, p=float(p), axis=axis_in(x, axis, "renorm"), max_norm=float(max_norm))


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    return slice(x, [axis], [0], [-1]), slice(x, [axis], [1], [2**31 - 1])


def diff(
    x: Value, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None, name: str | None = None
) -> Value:
    """Each element less the one before it, `n` times over. For bools, whether they differ."""
    if n < 1:
        raise ValueError(f"diff: n must be at least 1, got {n}")
    if n > 1 and dialect.current().diff_ignores_order:
        departures.meet("diff_order")
        n = 1 if departures.follows("diff_order") else n
    axis, parts = axis_in(x, axis, "diff"), [part for part in (prepend, x, append) if part is not None]
    x = concat(parts, axis) if len(parts) > 1 else x
    for _ in range(n):
        before, after = _neighbours(x, axis)
        x = emit("logical_xor" if x.dtype == VarType.BOOL else "elementwise_sub", name=name, X=after, Y=before)
    return x


def _trapezia(y: Value, x: Value | None, dx: Any, axis: int) -> Value:
    if x is not None and dx is not None:
        raise ValueError("trapezoid: give the points x or their distance dx, and not both")
    axis = axis_in(y, axis, "trapezoid")
    if x is not None:
        dx = diff(x, axis=axis) if x.ndim > 1 else reshape(diff(x), [-1] + [1] * (y.ndim - axis - 1))
    before, after = _neighbours(y, axis)
    return (before + after) * (1.0 if dx is None else dx) * 0.5


def trapezoid(y: Value, x: Value | None = None, dx: Any = None, axis: int = -1, name: str | None = None) -> Value:
    """The integral of `y` by the trapezoidal rule, at the points `x` or at steps of `dx`."""
    return reduce.sum(_trapezia(y, x, dx, axis), axis, name=name)


def cumulative_trapezoid(
    y: Value, x: Value | None = None, dx: Any = None, axis: int = -1, name: str | None = None
) -> Value:
    """`trapezoid` up to each point."""
    return reduce.cumsum(_trapezia(y, x, dx, axis), axis, name=name)
