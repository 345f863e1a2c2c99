"""Layers made from an op's schema, and the decorators that Paddle's own layers wear.

Scripts reach these as `fluid.layers.layer_function_generator`, mostly to wrap an op that has no layer.
"""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from fluid_on_torch.framework import Value
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.ops.schema import registry

__all__ = ["autodoc", "deprecated", "generate_activation_fn", "generate_layer_fn", "templatedoc"]

Function = TypeVar("Function", bound=Callable[..., Any])


def _convert_(name: str) -> str:
    """A slot's name as an argument's: `ScaleTensor` becomes `scale_tensor`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def generate_layer_fn(op_type: str) -> Callable[..., Value]:
    """A layer for an op, which returns its first output.

    It takes the input slots in order or by their snake_case names, the op's attributes, `name`, `act`, and under the
    output's own name a variable to write.
    """
    definition = registry.lookup(op_type)
    first = next(iter(definition.outputs.values()), None)
    if first is None or first.many:
        raise ValueError(f"a layer can't be generated for {op_type}, whose first output is not one variable")

    def layer(*inputs: Any, name: str | None = None, act: str | None = None, **attrs: Any) -> Value:
        helper, unnamed = LayerHelper(op_type, name=name, act=act), iter(inputs)
        slots = {
            s: attrs.pop(_convert_(s)) if _convert_(s) in attrs else next(unnamed, None) for s in definition.inputs
        }
        for slot, given in slots.items():
            items = given if isinstance(given, (list, tuple)) else [] if given is None else [given]
            if not all(isinstance(item, Value) for item in items):
                raise ValueError(f"{op_type}: {_convert_(slot)} must be a Variable, got {type(given).__name__}")
        into = {first.name: attrs.pop(_convert_(first.name), None)}
        return helper.append_activation(helper.emit(op_type, into=into, **slots, **attrs))

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = definition.kernel.__doc__ or f"Apply the op {op_type}."
    return layer


def generate_activation_fn(op_type: str) -> Callable[..., Value]:
    """A layer `(x, name=None)` for an op of one input."""
    general = generate_layer_fn(op_type)

    def layer(x: Value, name: str | None = None) -> Value:
        return general(x, name=name)

    layer.__name__, layer.__qualname__, layer.__doc__ = op_type, op_type, general.__doc__
    return layer


_scale, _elementwise_div = generate_layer_fn("scale"), generate_layer_fn("elementwise_div")


def deprecated(func_or_class: Callable[..., Any]) -> Callable[..., Any]:
    """Make each call give a DeprecationWarning."""

    @functools.wraps(func_or_class)
    def warn_and_call(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(f"{func_or_class.__name__} is deprecated", DeprecationWarning, stacklevel=2)
        return func_or_class(*args, **kwargs)

    return warn_and_call


def _summary(op_type: str) -> str:
    definition = registry.find(op_type)
    return (definition.kernel.__doc__ if definition else None) or ""


def autodoc(comment: str = "") -> Callable[[Function], Function]:
    """Document a function by the op of its name, followed by `comment`."""

    def decorate(function: Function) -> Function:
        function.__doc__ = _summary(function.__name__) + comment
        return function

    return decorate


def templatedoc(op_type: str | None = None) -> Callable[[Function], Function]:
    """Fill `${comment}` in a function's docstring with the description of an op: by default the one of its name."""

    def decorate(function: Function) -> Function:
        function.__doc__ = (function.__doc__ or "").replace("${comment}", _summary(op_type or function.__name__))
        return function

    return decorate
