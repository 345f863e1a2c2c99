"""A decorated function: its Programs by signature, and the choice between running one and running eagerly."""

from __future__ import annotations

import copy
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.dygraph.base import to_variable
from fluid_on_torch.dygraph.jit.concrete_program import (
    ConcreteProgram,
    bind,
    build,
    call_in_program,
    describe_failure,
    map_tensors,
    signature_of,
)
from fluid_on_torch.dygraph.jit.converters.calls import code_of
from fluid_on_torch.dygraph.jit.state import PLAIN, rebuilt
from fluid_on_torch.dygraph.jit.trace import InputSpec, extract_vars, spec_of
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Program, Value, VarBase, Variable, mode
from fluid_on_torch.layers.utils import flatten

CACHED_PROGRAMS = 32
"""How many signatures each function keeps a Program for."""
MOST_BUILDS_IN_A_ROW = 16
"""After this many calls that each needed a new Program, such calls run eagerly."""

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class SignatureError(TypeError, ValueError):
    """The arguments don't fit the function. Python raises TypeError for that, and Paddle mostly ValueError."""


class Switch:
    """What ProgramTranslator sets and reads."""

    enabled = True
    last_called: StaticFunction | None = None


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def _key(value: Any, order: dict[int, int]) -> Any:
    """What a Program depends on in an argument. `order` tells one tensor that is given twice from two."""
    if isinstance(value, InputSpec):
        return value.shape, value.dtype, value.name, order.setdefault(id(value), len(order))
    if isinstance(value, dict):
        return type(value), tuple((name, _key(item, order)) for name, item in value.items())
    if isinstance(value, (list, tuple)):
        return type(value), tuple(_key(item, order) for item in value)
    if isinstance(value, PLAIN) or inspect.ismethod(value):
        return type(value), value
    return _Identity(value)


def _fits(spec: Any, argument: Any) -> bool:
    if isinstance(spec, dict) and isinstance(argument, dict):
        return spec.keys() == argument.keys() and all(_fits(spec[key], argument[key]) for key in spec)
    if isinstance(spec, (list, tuple)) and isinstance(argument, (list, tuple)):
        return len(spec) == len(argument) and all(map(_fits, spec, argument))
    return isinstance(spec, InputSpec) and isinstance(argument, VarBase) and spec.fits(argument)


def _specs_of(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
    specs = functools.partial(map_tensors, spec_of, kinds=(Value, np.ndarray))
    return list(map(specs, arguments)), {name: specs(argument) for name, argument in keywords.items()}


def _named(spec: Any, name: str) -> Any:
    if isinstance(spec, InputSpec):
        return InputSpec(spec.shape, spec.dtype, spec.name or name)
    if map_tensors(copy.copy, spec, InputSpec) is spec:
        return spec
    if isinstance(spec, dict):
        return rebuilt(spec, [_named(item, str(key)) for key, item in spec.items()])
    return rebuilt(spec, [_named(item, f"{name}_{index}") for index, item in enumerate(spec)])


def named_specs(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
    """New InputSpecs for tensors and specs. Those with no name take that of their argument, or their key in a dict."""
    parameters = signature_of(function).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    names += [f"feed_{index}" for index in range(len(names), len(arguments))]
    arguments, keywords = _specs_of(arguments, keywords)
    return list(map(_named, arguments, names)), {name: _named(spec, name) for name, spec in keywords.items()}


class ProgramCache:
    """The Programs of one function, or of one Layer's method, with the one that was used last at the end."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, ConcreteProgram] = {}
        self.last_call: Arguments | None = None
        self.last_outputs: list[weakref.ref[VarBase]] = []
        self.builds_in_a_row, self.has_warned = 0, False

    def __len__(self) -> int:
        return len(self._programs)

    def concrete_programs(self) -> list[ConcreteProgram]:
        return list(self._programs.values())

    def last(self) -> tuple[Hashable, ConcreteProgram]:
        """The signature and the Program that were used last."""
        if not self._programs:
            raise AssertionError("no Program has been built yet")
        return next(reversed(self._programs.items()))

    def find(self, key: Hashable) -> ConcreteProgram | None:
        found = self._programs.pop(key, None)
        return self.keep(key, found) if found is not None and found.is_current() else None

    def keep(self, key: Hashable, program: ConcreteProgram) -> ConcreteProgram:
        self._programs[key] = program
        if len(self._programs) > CACHED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program


class StaticFunction:
    """A function or method that runs as a Program. `to_static` makes it."""

    def __init__(
        self, function: Callable[..., Any], input_spec: Sequence[Any] | None = None, full_graph: bool = False
    ) -> None:
        if not isinstance(input_spec, (list, tuple, type(None))):
            raise TypeError(f"input_spec must be a list with an item for each argument, got {input_spec!r}")
        self.dygraph_function, self._input_spec, self._full_graph = function, input_spec, full_graph
        self.program_cache = ProgramCache()
        self._caches_of_layers: weakref.WeakKeyDictionary[Layer, ProgramCache] = weakref.WeakKeyDictionary()
        functools.update_wrapper(self, function, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        if instance is None:
            return self
        bound = object.__new__(type(self))
        vars(bound).update(vars(self))
        bound.dygraph_function = bound.__wrapped__ = self.dygraph_function.__get__(instance)  # type: ignore[attr-defined]
        if isinstance(instance, Layer):
            bound.program_cache = self._caches_of_layers.setdefault(instance, ProgramCache())
        return bound

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(copy.deepcopy(self.dygraph_function, memo), self._input_spec, self._full_graph)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not Switch.enabled and (mode.eager or mode.tracer is None):
            return self.dygraph_function(*args, **kwargs)
        if not mode.eager:
            return call_in_program(self.dygraph_function, args, kwargs)
        as_tensor, cache = functools.partial(to_variable, zero_copy=False), self.program_cache
        args = tuple(map_tensors(as_tensor, argument, np.ndarray) for argument in args)
        kwargs = {name: map_tensors(as_tensor, argument, np.ndarray) for name, argument in kwargs.items()}
        bound = self._bind(args, kwargs)
        specs = _specs_of(args, kwargs)
        # Autocast, tracing and comparing work on eager ops.
        result = self.dygraph_function(*args, **kwargs) if mode.interceptors else self._run(bound)
        cache.last_call, Switch.last_called = specs, self
        cache.last_outputs = [weakref.ref(tensor) for tensor in extract_vars(result)]
        return result

    def _run(self, bound: inspect.BoundArguments) -> Any:
        concrete = self._program_for_call(bound)
        reason = "each call needs another Program" if concrete is None else concrete.fault or concrete.inexact
        if concrete is not None and reason is None:
            try:
                return concrete.run(extract_vars(dict(bound.arguments)))
            except Exception as error:
                reason = describe_failure(error)
        if self._full_graph:
            raise UnsupportedError(f"{self._name} has full_graph=True, and can't run as a Program: {reason}")
        # If the fault is the code's own, this raises it as Python does.
        result = self.dygraph_function(*bound.args, **bound.kwargs)
        if not self.program_cache.has_warned:
            self.program_cache.has_warned = True
            warnings.warn(f"{self._name} runs eagerly, and not as a Program: {reason}", stacklevel=3)
        return result

    @property
    def _name(self) -> str:
        return getattr(self, "__qualname__", "the function")

    def _bind(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            self._bind_spec()
            return bind(self.dygraph_function, arguments, keywords)
        except TypeError as error:
            raise SignatureError(f"{self._name}, with its input_spec if it has one: {error}") from None

    def _bind_spec(self) -> None:
        if self._input_spec is not None:
            signature_of(self.dygraph_function).bind_partial(*self._input_spec)

    def _key(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Hashable:
        (bound := self._bind(arguments, keywords)).apply_defaults()
        owner = getattr(self.dygraph_function, "__self__", None)
        whose = owner.training if isinstance(owner, Layer) else _Identity(owner)
        return _key(dict(bound.arguments), {}), whose, mode.training

    def _program_for_call(self, bound: inspect.BoundArguments) -> ConcreteProgram | None:
        given, cache = list(bound.args), self.program_cache
        for index, (spec, argument) in enumerate(zip(self._input_spec or (), given)):
            given[index] = spec if _fits(spec, argument) else argument
        arguments, keywords = named_specs(self.dygraph_function, given, bound.kwargs)
        tensors = extract_vars([list(bound.args), bound.kwargs])
        if len({*map(id, tensors)}) < len(tensors):
            specs = [spec for spec in flatten([arguments, keywords]) if isinstance(spec, InputSpec)]
            first: dict[int, InputSpec] = {}
            shared = {id(spec): first.setdefault(id(tensor), spec) for spec, tensor in zip(specs, tensors)}
            arguments, keywords = map_tensors(lambda spec: shared[id(spec)], (arguments, keywords), InputSpec)
        if (found := cache.find(key := self._key(arguments, keywords))) is not None:
            cache.builds_in_a_row = 0
            return found
        cache.builds_in_a_row += 1
        if cache.builds_in_a_row > MOST_BUILDS_IN_A_ROW and not self._full_graph:
            return None
        return cache.keep(key, build(self.dygraph_function, arguments, keywords, tolerant=not self._full_graph))

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[ConcreteProgram, Callable[..., Any]]:
        """The Program for these InputSpecs, tensors and Python values, and a function that runs it on tensors."""
        concrete = self._concrete(*named_specs(self.dygraph_function, args, kwargs))
        return concrete, concrete.run

    def _concrete(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> ConcreteProgram:
        owner = getattr(self.dygraph_function, "__self__", None)
        if isinstance(owner, Layer) and not all(isinstance(x, VarBase) for x in owner.parameters()):
            raise RuntimeError(f"{self._name}: a Layer's Program is only available in dynamic mode, so make it there")
        found = self.program_cache.find(key := self._key(arguments, keywords))
        if found is None or found.fault:
            found = self.program_cache.keep(key, build(self.dygraph_function, arguments, keywords))
        return found

    def _known_inputs(self) -> Arguments | None:
        """The decorator's `input_spec`, else the arguments of the last call."""
        return self.program_cache.last_call if self._input_spec is None else (self._input_spec, {})

    def _inputs(self) -> Arguments:
        if (known := self._known_inputs()) is None:
            raise ValueError(
                f"the inputs of {self._name} are unknown: give input_spec, or decorate it and call it once"
            )
        return known

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The Program that was used last, else that for the decorator's `input_spec`."""
        if self.program_cache and not (last := self.program_cache.last()[1]).fault and last.is_current():
            return last
        return self._concrete(*named_specs(self.dygraph_function, *self._inputs()))

    @property
    def main_program(self) -> Program:
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Variable]:
        return self.concrete_program.inputs

    @property
    def outputs(self) -> list[Variable]:
        return self.concrete_program.outputs

    @property
    def code(self) -> str:
        """The rewritten source."""
        return code_of(self.dygraph_function)

    def get_traced_count(self) -> int:
        """How many Programs it has."""
        return len(self.program_cache)

    def rollback(self) -> Callable[..., Any]:
        """The function as it was. A Layer gets its method back."""
        if isinstance(owner := getattr(self.dygraph_function, "__self__", None), Layer):
            setattr(owner, self.dygraph_function.__name__, self.dygraph_function)
        return self.dygraph_function
