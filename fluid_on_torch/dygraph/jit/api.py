"""The decorators that turn dygraph code into Programs, and ProgramTranslator."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.dygraph.jit.concrete_program import build, call_in_program, map_tensors
from fluid_on_torch.dygraph.jit.converters.calls import code_of, not_to_static  # noqa: F401
from fluid_on_torch.dygraph.jit.saving import load, save  # noqa: F401
from fluid_on_torch.dygraph.jit.static_function import ProgramCache, StaticFunction, Switch
from fluid_on_torch.dygraph.jit.trace import InputSpec, spec_of
from fluid_on_torch.dygraph.jit.traced_layer import TracedLayer
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, mode

__all__ = ["ProgramTranslator", "TracedLayer", "declarative", "dygraph_to_static_func"]


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = None,
    *,
    full_graph: bool | None = None,
) -> Any:
    """Make a function, a method or a Layer run as a Program, with the control flow that depends on tensors in it.

    Args:
        input_spec: An InputSpec for each tensor argument, nested as the argument is. None in a shape is any size.
        build_strategy: A hint about speed, with no effect.
        backend: None, or "CINN". That compiler is Paddle's, so asking for it warns.
        full_graph: If True, code that can't run as a Program raises. Otherwise it runs eagerly, with one warning.
    """
    if backend not in (None, "CINN"):
        raise ValueError(f"to_static: backend must be None or 'CINN', got {backend!r}")
    if backend is not None:
        warnings.warn("to_static: there is no CINN compiler here, so the Program runs without it", stacklevel=2)
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, Layer):
        function.forward = to_static(function.forward, input_spec, full_graph=full_graph)
        return function
    if isinstance(function, StaticFunction):
        strict = function._full_graph if full_graph is None else full_graph
        return StaticFunction(function.dygraph_function, input_spec or function._input_spec, strict)
    if not callable(function):
        raise TypeError(f"to_static takes a function or a Layer, got {type(function).__name__}")
    return StaticFunction(function, input_spec, bool(full_graph))


def declarative(func: Any = None, input_spec: Sequence[Any] | None = None) -> Any:
    """1.8's name for `to_static`."""
    return to_static(func, input_spec)


def dygraph_to_static_func(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let dygraph code build a Program when it is called in static mode."""

    @functools.wraps(func)
    def building(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs) if mode.eager else call_in_program(func, args, kwargs)

    return building


def _undecorated(function: Any) -> Any:
    return function.dygraph_function if isinstance(function, StaticFunction) else function


class ProgramTranslator:
    """The switch for `declarative`, and the way to the Programs of decorated code. There is only one."""

    _instance: ProgramTranslator | None = None

    def __new__(cls) -> ProgramTranslator:
        cls._instance = cls._instance or super().__new__(cls)
        return cls._instance

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        return cls()

    @classmethod
    def reset(cls) -> None:
        Switch.enabled, Switch.last_called = True, None

    def enable(self, enable_declarative: bool) -> None:
        """With False, decorated functions are as if they weren't."""
        if not isinstance(enable_declarative, bool):
            raise TypeError(f"ProgramTranslator.enable takes True or False, got {enable_declarative!r}")
        Switch.enabled = enable_declarative

    enable_declarative = enable_to_static = property(lambda self: Switch.enabled, enable)

    def get_output(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function as if it were decorated."""
        return (dygraph_func if isinstance(dygraph_func, StaticFunction) else to_static(dygraph_func))(*args, **kwargs)

    def get_func(self, dygraph_func: Callable[..., Any]) -> Callable[..., Any]:
        """The converted function, for use in static mode."""
        return dygraph_to_static_func(dygraph_func) if Switch.enabled else dygraph_func

    def get_program(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The main and startup Programs of a call, with its input and output variables."""
        if not Switch.enabled:
            return dygraph_func(*args, **kwargs)
        concrete = build(_undecorated(dygraph_func), *map_tensors(spec_of, (args, kwargs), (Value, np.ndarray)))
        return concrete.main_program, concrete.startup_program, concrete.inputs, concrete.outputs

    def get_code(self, dygraph_func: Callable[..., Any]) -> str:
        """The rewritten source of a function."""
        return code_of(_undecorated(dygraph_func))

    def get_program_cache(self) -> ProgramCache:
        """The Programs of the decorated function that was called last."""
        return ProgramCache() if Switch.last_called is None else Switch.last_called.program_cache

    def save_inference_model(
        self, dirname: str, feed: Sequence[int] | None = None, fetch: Sequence[int] | None = None
    ) -> None:
        """Save the decorated function that was called last. `feed` and `fetch` choose by position."""
        if (last := Switch.last_called) is None:
            raise AssertionError("there is nothing to save: call a @declarative function first")
        arguments, keywords = last._inputs()
        specs = map_tensors(copy.copy, (arguments, keywords), InputSpec)
        build(last.dygraph_function, *specs).save(dirname, feed or None, fetch or None)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """2.6's name for `ProgramTranslator().enable`."""
    ProgramTranslator().enable(enable_to_static_bool)
