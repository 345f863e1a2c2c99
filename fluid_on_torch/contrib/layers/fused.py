"""Layers that Paddle runs as one fused kernel."""

from __future__ import annotations

from fluid_on_torch.framework import Value, emit

__all__ = ["fused_elemwise_activation"]


def fused_elemwise_activation(
    x: Value,
    y: Value,
    functor_list: str | list[str],
    axis: int = -1,
    scale: float = 0.0,
    save_intermediate_out: bool = True,
) -> Value:
    """unary(binary(x, y)) for `["relu", "elementwise_add"]`, or binary(x, unary(y)) for the other order.

    The binary op is elementwise_add or elementwise_mul. The unary one is relu, tanh, sigmoid, or scale by `scale`.
    """
    functors = functor_list.split(",") if isinstance(functor_list, str) else functor_list
    if not isinstance(functors, list) or len(functors) != 2:
        raise ValueError(f"fused_elemwise_activation: functor_list must name two ops, got {functor_list!r}")
    attrs = {"axis": axis, "scale": scale, "save_intermediate_out": save_intermediate_out}
    return emit("fused_elemwise_activation", X=x, Y=y, functor_list=functors, **attrs)  # type: ignore[arg-type]
