"""Layers that sum up a tensor, whole or along some axes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from fluid_on_torch.framework import Value, check_type, check_variable_and_dtype, emit
from fluid_on_torch.framework.checks import FLOATS, NUMBERS, require
from fluid_on_torch.ops.schema.dialects import in_dialect

__all__ = [
    "cumsum", "l2_normalize", "logsumexp", "mean", "reduce_all", "reduce_any", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum",
]  # fmt: skip

Axes = int | Sequence[int] | None


def _reduction(op_type: str, result: str, dtypes: Collection[str] = NUMBERS) -> Callable[..., Value]:
    def layer(input: Value, dim: Axes = None, keep_dim: bool = False, name: str | None = None) -> Value:
        check_variable_and_dtype(input, "input", dtypes, op_type)
        axes = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
        return emit(
            op_type, X=input, dim=axes or [0], keep_dim=keep_dim, reduce_all=not axes, name=name, **in_dialect(op_type)
        )

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"{result} along the axes `dim`, by default all. With `keep_dim` they stay, with size 1."
    return layer


reduce_sum = _reduction("reduce_sum", "The sum")
reduce_mean = _reduction("reduce_mean", "The mean")
reduce_max = _reduction("reduce_max", "The greatest element")
reduce_min = _reduction("reduce_min", "The least element")
reduce_prod = _reduction("reduce_prod", "The product")
reduce_all = _reduction("reduce_all", "Whether every element is true", ["bool"])
reduce_any = _reduction("reduce_any", "Whether any element is true", ["bool"])


def mean(x: Value, name: str | None = None) -> Value:
    """The mean of all elements.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.mean(paddle.to_tensor([1.0, 2.0])).tolist()
        [1.5]
    """
    check_variable_and_dtype(x, "x", FLOATS, "mean")
    return emit("mean", X=x, name=name, **in_dialect("mean"))


def logsumexp(
    x: Value, dim: Axes = None, keepdim: bool = False, out: Value | None = None, name: str | None = None
) -> Value:
    """log Σ exp(x) along the axes `dim`, by default all.

    Args:
        keepdim: Keeps the reduced axes, with size 1.
        out: An existing variable to write the result to.
    """
    require(x is not None, "logsumexp: x must be a Variable, got None")
    check_variable_and_dtype(x, "x", ["float32", "float64"], "logsumexp")
    # Paddle 1.8 has no such op, and must be able to run the models saved here.
    return emit("log", X=reduce_sum(emit("exp", X=x), dim, keepdim), name=name, into={"Out": out})


def cumsum(x: Value, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None) -> Value:
    """Running totals along an axis (by default the last), from its end if `reverse`, one step late if `exclusive`."""
    check_type(x, "x", Value, "cumsum")
    return emit("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


def l2_normalize(x: Value, axis: int | None, epsilon: float = 1e-12, name: str | None = None) -> Value:
    """x / √(Σ x² + epsilon) along an axis.

    Args:
        epsilon: A small number that keeps a division or a logarithm finite.
    """
    check_variable_and_dtype(x, "x", FLOATS, "l2_normalize")
    axis = 0 if len(x.shape) == 1 else 1 if axis is None else axis
    return emit("norm", X=x, axis=axis, epsilon=epsilon, layer="l2_normalize", name=name)
