"""PyLayer: a function of eager tensors whose gradient the script writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import DIFFERENTIABLE
from fluid_on_torch.framework import VarBase, emit, mode
from fluid_on_torch.framework.eager.aliasing import is_alias_of
from fluid_on_torch.framework.eager.tensor import output, wrap

__all__ = ["PyLayer", "PyLayerContext"]


class PyLayerContext:
    """What one call's `forward` hands on to its `backward`. Any attribute may be set on it."""

    container: Any = None
    non_differentiable: Sequence[VarBase] = ()
    materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `saved_tensor`."""
        self.container = tensors

    def saved_tensor(self) -> Any:
        """What `save_for_backward` was given."""
        return self.container

    def mark_non_differentiable(self, *args: VarBase) -> None:
        """Say that no gradient flows through these results."""
        self.non_differentiable = args

    def mark_not_inplace(self, *args: VarBase) -> None:
        """Ask for new tensors where `forward` returns an input. That always holds here."""

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether an unused result's gradient is zeros, as by default, or None."""
        self.materialize_grads = value


def _tensors_in(items: Sequence[Any]) -> list[Any]:
    """The tensors among `items`, and those inside their lists."""
    flat = [x for item in items for x in (item if isinstance(item, (list, tuple)) else [item])]
    return [x for x in flat if isinstance(x, VarBase)]


class _Call:
    """One application of a PyLayer, as long as its part of the graph lives."""

    def __init__(self, layer: type[PyLayer], arguments: Sequence[Any]) -> None:
        self.layer, self.context = layer, PyLayerContext()
        inputs = _tensors_in(arguments)
        self.shapes = [x._value().shape for x in inputs]
        self.is_bare = [isinstance(item, VarBase) for item in arguments for _ in _tensors_in([item])]

    def gradients(self, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Run the script's `backward`, and line its results up with the inputs."""
        with mode.guard(True):  # On a GPU this is another thread. The seeds are copied, since the script may write.
            given = self.layer.backward(self.context, *(None if x is None else wrap(x.clone()) for x in seeds))
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        flat = [x for item in given for x in (item if isinstance(item, (list, tuple)) else [item])]
        if len(flat) == sum(self.is_bare):  # Paddle 2.3 doesn't look into lists.
            rest = iter(flat)
            flat = [next(rest) if is_bare else None for is_bare in self.is_bare]
        if len(flat) != len(self.shapes) or not all(x is None or isinstance(x, VarBase) for x in flat):
            raise ValueError(
                f"{self.layer.__name__}.backward must return a tensor or None for each of the {len(self.shapes)} "
                f"tensors that forward took, got {', '.join(type(x).__name__ for x in flat)}"
            )
        found = [None if x is None else x._value() for x in flat]
        return [
            x.reshape(s) if x is not None and x.numel() == 1 == s.numel() else x for x, s in zip(found, self.shapes)
        ]


class _Joined(torch.autograd.Function):
    """Joins results that exist already to the inputs, through a PyLayer's `backward`."""

    @staticmethod
    def forward(ctx: Any, call: _Call, results: list[VarBase], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.set_materialize_grads(call.context.materialize_grads)
        values = tuple(result._value().detach() for result in results)
        cut = {id(x) for x in call.context.non_differentiable}
        ctx.mark_non_differentiable(
            *(x for x, r in zip(values, results) if id(r) in cut or r.dtype not in DIFFERENTIABLE)
        )
        return values

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.call.gradients(seeds)


class PyLayer:
    """Subclass it with static methods `forward(ctx, ...)` and `backward(ctx, *gradients)`, and call `apply`.

    `backward` gets a gradient for each tensor that `forward` returned, and returns one for each tensor that it took.

    Example:
        >>> fluid.enable_dygraph()
        >>> class Reversed(paddle.autograd.PyLayer):
        ...     forward = staticmethod(lambda ctx, x: x)
        ...     backward = staticmethod(lambda ctx, gradient: -gradient)
        >>> x = paddle.to_tensor([2.0], stop_gradient=False)
        >>> Reversed.apply(x).backward()
        >>> x.grad.tolist()
        [-1.0]
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define the static method forward")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define the static method backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` with nothing recorded, and give its results the gradient `backward`."""
        if not mode.eager:
            raise AssertionError(f"{cls.__name__}.apply works only in dygraph mode: in a Program, use py_func")
        arguments = (*args, *kwargs.values())
        call, inputs = _Call(cls, arguments), [x._value() for x in _tensors_in(arguments)]
        with torch.no_grad():
            returned = cls.forward(call.context, *args, **kwargs)
            items = list(returned) if isinstance(returned, (list, tuple)) else [returned]
            results = _tensors_in(items)
            apart = [emit("assign", X=x) if any(is_alias_of(x._value(), y) for y in inputs) else x for x in results]
        if not results:
            raise ValueError(f"{cls.__name__}.forward must return a tensor, got {type(returned).__name__}")
        values = _Joined.apply(call, apart, *inputs)
        if mode.tracer is None:  # New tensors, since those that the context holds must not keep the graph alive.
            joined = iter([output(value) for value in values])
        else:  # It knows the results by their identity.
            for result, value in zip(apart, values):
                result._assign(value)
            joined = iter(apart)

        def replaced(item: Any) -> Any:
            if isinstance(item, (list, tuple)):
                return [next(joined) if isinstance(x, VarBase) else x for x in item]
            return next(joined) if isinstance(item, VarBase) else item

        items = [replaced(item) for item in items]
        return items if isinstance(returned, list) else tuple(items) if isinstance(returned, tuple) else items[0]
