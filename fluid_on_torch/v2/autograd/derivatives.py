"""Differentiating several tensors at once, and whole matrices of derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from fluid_on_torch.dygraph.base import dygraph_only, grad
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.eager import autograd, wrap
from fluid_on_torch.framework.tensor.manipulation import reshape, stack
from fluid_on_torch.v2.tensor.creation import zeros_like

__all__ = ["backward", "hessian", "jacobian", "saved_tensors_hooks"]


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple)) else [given]


@dygraph_only
def backward(tensors: Any, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    """Differentiate the sum of several tensors, each weighted by its `grad_tensors`, where None means ones."""
    roots = _listed(tensors)
    seeds = [None] * len(roots) if grad_tensors is None else _listed(grad_tensors)
    if len(seeds) != len(roots) or len(set(map(id, roots))) != len(roots):
        raise AssertionError(f"backward needs different tensors and a gradient each, got {len(roots)} and {len(seeds)}")
    autograd.backward(roots, seeds, retain_graph)


def _gradient(y: Any, x: Any) -> Value:
    found = grad(y, x, create_graph=True, allow_unused=True)[0]
    return zeros_like(x) if found is None else found


def jacobian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    """The derivatives [outputs, inputs] of a vector by a vector, or with `batch_axis=0` those of each row by its row.

    For lists of tensors it gives tuples, first by `ys` and then by `xs`.
    """
    if batch_axis not in (None, 0):
        raise ValueError(f"jacobian: batch_axis must be None or 0, got {batch_axis}")
    if isinstance(ys, (list, tuple)):
        return tuple(jacobian(y, xs, batch_axis) for y in ys)
    if isinstance(xs, (list, tuple)):
        return tuple(jacobian(ys, x, batch_axis) for x in xs)
    flat = [-1] if batch_axis is None else [0, -1]
    outputs = reshape(ys, flat)
    return stack([reshape(_gradient(outputs[..., n], xs), flat) for n in range(outputs.shape[-1])], -2)


def hessian(ys: Value, xs: Any, batch_axis: int | None = None) -> Any:
    """The second derivatives of one number, or with `batch_axis=0` of one for each row."""
    if ys.size != (1 if batch_axis is None else len(ys)):
        raise ValueError(f"hessian needs one number, or one for each row of a batch, got the shape {ys.shape}")
    first = [_gradient(ys, x) for x in xs] if isinstance(xs, (list, tuple)) else _gradient(ys, xs)
    return jacobian(first, xs, batch_axis)


def saved_tensors_hooks(pack_hook: Callable[[Value], Any], unpack_hook: Callable[[Any], Value]) -> Any:
    """A block in which ops keep `pack_hook(x)` for their gradients, and later get `x` back from `unpack_hook`."""
    return torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: (pack_hook(wrap(tensor.detach())), tensor.shape),
        lambda packed: unpack_hook(packed[0])._value().reshape(packed[1]),
    )
