"""Saving dygraph code as a model, and loading it again. Decorated code itself always runs eagerly."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import textwrap
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.dygraph.base import dygraph_only, to_variable
from fluid_on_torch.dygraph.jit import trace as tracing
from fluid_on_torch.dygraph.jit.trace import InputSpec, Trace
from fluid_on_torch.dygraph.jit.translated_layer import TranslatedLayer
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.dygraph.parallel import DataParallel
from fluid_on_torch.framework import Program, Value, VarBase, mode
from fluid_on_torch.io import pickles
from fluid_on_torch.layers.utils import flatten, map_structure
from fluid_on_torch.runtime.executor import Executor

__all__ = ["ProgramTranslator", "TracedLayer", "declarative", "dygraph_to_static_func"]

MODEL_SUFFIX, PARAMETERS_SUFFIX, NOTES_SUFFIX = ".pdmodel", ".pdiparams", ".pdiparams.info"


class TracedLayer:
    """The ops of one call of a Layer, as a Program that shares the Layer's parameters. Make it with `trace`."""

    def __init__(
        self, program: Program, parameters: Sequence[VarBase], feed_names: Sequence[str], fetch_names: Sequence[str]
    ) -> None:
        block = program.global_block()
        for parameter in parameters:
            block.var(parameter.name)._captured = parameter
        self._feed_names, self._fetch_names = list(feed_names), list(fetch_names)
        self._trace = Trace(program, Program(), [*map(block.var, feed_names)], [*map(block.var, fetch_names)])
        self._executor, self._has_run = Executor(mode.place), False

    @property
    def program(self) -> Program:
        return self._trace.main_program

    @staticmethod
    @dygraph_only
    def trace(layer: Layer, inputs: Any) -> tuple[Any, TracedLayer]:
        """Call `layer` on a tensor or a list of them, and return its result and the TracedLayer."""
        if not isinstance(layer, Layer):
            raise AssertionError(f"TracedLayer.trace takes a Layer, got {type(layer).__name__}")
        result, trace = tracing.record(layer, inputs if isinstance(inputs, (list, tuple)) else [inputs])
        names = ([variable.name for variable in variables] for variables in (trace.inputs, trace.outputs))
        traced = TracedLayer(trace.main_program, trace.parameters, *names)
        traced._trace.fault = trace.fault
        return result, traced

    def set_strategy(self, build_strategy: Any = None, exec_strategy: Any = None) -> None:
        """On one place, strategies are only hints about speed."""
        if self._has_run:
            raise AssertionError("set_strategy must come before the TracedLayer's first call")

    def _switch(self, is_test: bool = True) -> None:
        for op in self.program.global_block().ops:
            if op.has_attr("is_test"):
                op._set_attr("is_test", is_test)

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        if not isinstance(inputs, (list, tuple)) or len(inputs) != len(self._feed_names):
            raise AssertionError(f"this TracedLayer takes a list of {len(self._feed_names)} inputs")
        self._has_run, scope = True, tracing.scope_with(self._trace.parameters)
        with mode.guard(False):
            return self._executor.run(self.program, dict(zip(self._feed_names, inputs)), self._fetch_names, scope=scope)

    def save_inference_model(
        self, dirname: str, feed: Sequence[int] | None = None, fetch: Sequence[int] | None = None
    ) -> None:
        """Save for `io.load_inference_model`. `feed` and `fetch` choose among the inputs and outputs by position."""
        self._trace.save(dirname, feed, fetch)


def _as_tensor(value: Any) -> Any:
    return to_variable(value, zero_copy=False) if isinstance(value, np.ndarray) else value


def _map(function: Callable[[Any], Any], argument: Any) -> Any:
    """`map_structure`, but an argument with no tensor in it stays the same object."""
    nested = isinstance(argument, (list, tuple, dict))
    if not any(isinstance(leaf, (Value, np.ndarray)) for leaf in (flatten(argument) if nested else [argument])):
        return argument
    return map_structure(function, argument)


class StaticFunction:
    """A function or method that runs eagerly, and remembers the shapes of its last call so that it can be saved."""

    def __init__(self, function: Callable[..., Any], input_spec: Sequence[Any] | None = None) -> None:
        self.dygraph_function, self._input_spec = function, input_spec
        self._owner: Any = None
        self._last_calls: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        functools.update_wrapper(self, function, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        if instance is None:
            return self
        bound = copy.copy(self)
        bound.dygraph_function = bound.__wrapped__ = self.dygraph_function.__get__(instance)  # type: ignore[attr-defined]
        bound._owner = instance if isinstance(instance, Layer) else type(instance)
        return bound

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self.dygraph_function, memo), self._input_spec)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        translator = ProgramTranslator()
        if not translator.enable_declarative:
            return self.dygraph_function(*args, **kwargs)
        if not mode.eager:
            return tracing.call_without_values(self.dygraph_function, args, kwargs)
        args, kwargs = tuple(_map(_as_tensor, x) for x in args), {key: _map(_as_tensor, x) for key, x in kwargs.items()}
        specs = [_map(tracing.spec_of, x) for x in args], {key: _map(tracing.spec_of, x) for key, x in kwargs.items()}
        result = self.dygraph_function(*args, **kwargs)
        self._last_calls[self if self._owner is None else self._owner], translator._last = specs, self
        return result

    def _specs(self, input_spec: Sequence[Any] | None = None) -> Any:
        """The arguments and keywords to trace with: these, else the decorator's, else those of the last call."""
        given = self._input_spec if input_spec is None else input_spec
        last = self._last_calls.get(self if self._owner is None else self._owner)
        if given is None and last is None:
            name = getattr(self, "__qualname__", "the function")
            raise ValueError(f"the inputs of {name} are unknown: give input_spec, or decorate it and call it once")
        return last if given is None else (map_structure(tracing.spec_of, list(given)), {})

    @property
    def concrete_program(self) -> Trace:
        return tracing.build(self.dygraph_function, *self._specs())

    @property
    def main_program(self) -> Program:
        return self.concrete_program.main_program


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = None,
    *,
    full_graph: bool | None = None,
) -> Any:
    """Mark a function, a method or a Layer as one to save. It goes on running eagerly, and takes arrays too."""
    if function is None:
        return functools.partial(to_static, input_spec=input_spec)
    if isinstance(function, Layer):
        function.forward = to_static(function.forward, input_spec)
        return function
    if isinstance(function, StaticFunction):
        return StaticFunction(function.dygraph_function, input_spec or function._input_spec)
    return StaticFunction(function, input_spec)


def declarative(func: Any = None, input_spec: Sequence[Any] | None = None) -> Any:
    """1.8's name for `to_static`."""
    return to_static(func, input_spec)


def dygraph_to_static_func(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let dygraph code build a Program when it is called in static mode."""

    @functools.wraps(func)
    def building(*args: Any, **kwargs: Any) -> Any:
        if mode.eager:
            return func(*args, **kwargs)
        return tracing.call_without_values(func, args, kwargs)

    return building


def not_to_static(func: Any = None) -> Any:
    """Paddle leaves the source of such a function alone. Here no source is ever rewritten."""
    return not_to_static if func is None else func


class ProgramTranslator:
    """The switch for `declarative`, and the way to the Programs of decorated code. There is only one."""

    _instance: ProgramTranslator | None = None
    enable_declarative = True
    _last: StaticFunction | None = None

    def __new__(cls) -> ProgramTranslator:
        cls._instance = cls._instance or super().__new__(cls)
        return cls._instance

    @classmethod
    def get_instance(cls) -> ProgramTranslator:
        return cls()

    @classmethod
    def reset(cls) -> None:
        vars(cls()).clear()

    def enable(self, enable_declarative: bool) -> None:
        """With False, decorated functions are as if they weren't."""
        if not isinstance(enable_declarative, bool):
            raise TypeError(f"ProgramTranslator.enable takes True or False, got {enable_declarative!r}")
        self.enable_declarative = enable_declarative

    def get_output(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a function as if it were decorated."""
        return to_static(dygraph_func)(*args, **kwargs)

    def get_func(self, dygraph_func: Callable[..., Any]) -> Callable[..., Any]:
        """The function, for use in static mode."""
        return dygraph_to_static_func(dygraph_func) if self.enable_declarative else dygraph_func

    def get_program(self, dygraph_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The main and startup Programs of a call, with its input and output variables."""
        if not self.enable_declarative:
            return dygraph_func(*args, **kwargs)
        trace = tracing.build(dygraph_func, *map_structure(tracing.spec_of, (args, kwargs)))
        return trace.main_program, trace.startup_program, trace.inputs, trace.outputs

    def get_code(self, dygraph_func: Callable[..., Any]) -> str:
        """The code that builds the Program, which here is the function's own."""
        return textwrap.dedent(inspect.getsource(inspect.unwrap(dygraph_func)))

    def get_program_cache(self) -> Any:
        """Refused: Programs are built when they are asked for, and none is kept."""
        raise NotImplementedError("ProgramTranslator.get_program_cache is not supported: use get_program")

    def save_inference_model(
        self, dirname: str, feed: Sequence[int] | None = None, fetch: Sequence[int] | None = None
    ) -> None:
        """Save the decorated function that was called last."""
        if self._last is None:
            raise AssertionError("there is nothing to save: call a @declarative function first")
        self._last.concrete_program.save(dirname, feed or None, fetch or None)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """2.6's name for `ProgramTranslator().enable`."""
    ProgramTranslator().enable(enable_to_static_bool)


def _name_inputs(function: Callable[..., Any], input_spec: Sequence[Any]) -> list[Any]:
    """Give each InputSpec that has no name that of its argument."""
    named = list(input_spec)
    for index, (spec, parameter) in enumerate(zip(named, inspect.signature(function).parameters.values())):
        if isinstance(spec, InputSpec) and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            named[index] = InputSpec(spec.shape, spec.dtype, spec.name or parameter.name)
    return named


@dygraph_only
def save(layer: Any, path: str | os.PathLike[str], input_spec: Sequence[Any] | None = None) -> None:
    """Write a Layer or a function as `<path>.pdmodel`, `.pdiparams` and `.pdiparams.info`, for inference."""
    folder, prefix = os.path.split(os.fspath(path))
    if not prefix:
        raise ValueError(f"jit.save: the path must end in a file prefix, got {path!r}")
    if not callable(layer):
        raise TypeError(f"jit.save takes a Layer or a function, got {type(layer).__name__}")
    layer = layer._layers if isinstance(layer, DataParallel) else layer
    forward = layer.forward if isinstance(layer, Layer) else layer
    arguments, keywords = (forward if isinstance(forward, StaticFunction) else StaticFunction(forward))._specs(
        input_spec
    )
    # Through the Layer's own call, so that its hooks are saved too.
    trace = tracing.build(layer, _name_inputs(forward, arguments), keywords)
    trace.save(folder or ".", model_filename=prefix + MODEL_SUFFIX, params_filename=prefix + PARAMETERS_SUFFIX)
    keys = {id(tensor): key for key, tensor in layer.state_dict().items()} if isinstance(layer, Layer) else {}
    notes = {
        tensor.name: {
            "structured_name": keys.get(id(tensor), tensor.name),
            "stop_gradient": tensor.stop_gradient,
            "trainable": getattr(tensor, "trainable", False),
        }
        for tensor in trace.parameters
    }
    if notes:
        pickles.write(notes, os.fspath(path) + NOTES_SUFFIX)


@dygraph_only
def load(
    path: str | os.PathLike[str], model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """The model that `save` wrote under a prefix, or that `io.save_inference_model` wrote in a folder."""
    path = os.fspath(path)
    if not os.path.exists(path + MODEL_SUFFIX):
        if not os.path.isdir(path):
            raise ValueError(f"jit.load: there is neither a file {path}{MODEL_SUFFIX} nor a folder {path}")
        return TranslatedLayer(path, model_filename, params_filename, {})
    folder, prefix = os.path.split(path)
    notes = pickles.read(path + NOTES_SUFFIX) if os.path.exists(path + NOTES_SUFFIX) else {}
    return TranslatedLayer(folder or ".", prefix + MODEL_SUFFIX, prefix + PARAMETERS_SUFFIX, notes)
