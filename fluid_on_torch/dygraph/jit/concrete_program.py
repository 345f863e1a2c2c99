"""Calling converted code on variables with no values, and running the Program that this gives."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.dygraph.jit import execution, validation
from fluid_on_torch.dygraph.jit.converters.calls import convert_call, converting
from fluid_on_torch.dygraph.jit.converters.conversion import Conversion, explain, users_line
from fluid_on_torch.dygraph.jit.converters.lists import TensorList
from fluid_on_torch.dygraph.jit.converters.numbers import Number
from fluid_on_torch.dygraph.jit.state import Place, Snapshot, copy_nest, leaves, map_nest, rebuilt
from fluid_on_torch.dygraph.jit.trace import InputSpec, Trace, extract_vars
from fluid_on_torch.framework import (
    Program,
    Value,
    VarBase,
    Variable,
    default_main_program,
    emit,
    mode,
    program_guard,
    unique_name,
)
from fluid_on_torch.framework.ir.variable import TracedVariable
from fluid_on_torch.layers.utils import flatten


def map_tensors(function: Callable[[Any], Any], argument: Any, kinds: Any) -> Any:
    """A nest with `function` of its leaves of these kinds. An argument that has none stays the same object."""
    if not any(isinstance(leaf, kinds) for leaf in leaves(argument)):
        return argument
    return map_nest(lambda leaf: function(leaf) if isinstance(leaf, kinds) else leaf, argument)


_signatures: weakref.WeakKeyDictionary[Any, dict[tuple[bool, bool], inspect.Signature]] = weakref.WeakKeyDictionary()


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """`inspect.signature`, which is too slow to ask at every call."""
    plain = getattr(function, "__func__", function)
    known = _signatures.setdefault(plain, {}) if inspect.isfunction(plain) else {}
    if (key := (plain is function, follow_wrapped)) not in known:
        known[key] = inspect.signature(function, follow_wrapped=follow_wrapped)
    return known[key]


def bind(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> inspect.BoundArguments:
    """The arguments by name. A decorator's wrapper may take others than the function that it wraps."""
    is_plain = inspect.isfunction(function) or inspect.ismethod(function)
    return signature_of(function, follow_wrapped=not is_plain).bind(*arguments, **keywords)


def _filled(nest: Any, values: Mapping[str, Any]) -> Any:
    """A nest with the tensors of a run in place of its variables."""
    if isinstance(nest, list) and len(nest) == 1 and isinstance(nest[0], TensorList):
        return list(values[nest[0].name])
    if isinstance(nest, (dict, list, tuple)):
        return rebuilt(nest, [_filled(item, values) for item in (nest.values() if isinstance(nest, dict) else nest)])
    return values[nest.name] if _is_variable(nest) else nest


def _is_variable(value: Any) -> bool:
    return isinstance(value, Value) and not isinstance(value, VarBase)


@dataclasses.dataclass(eq=False)
class ConcreteProgram(Trace):
    """The Program of a function for one signature of its inputs, and for one state of the Python around it."""

    inexact: str | None = None
    """Why calls run eagerly, though the Program can be saved."""
    result: Any = None
    """What the function returned, with its Python values."""
    writes: dict[Place, Any] = dataclasses.field(default_factory=dict)
    """What it left in attributes, globals and containers. Each run leaves the same there."""
    feeds: list[Variable] = dataclasses.field(default_factory=list)
    """The inputs, by the sorted names of the arguments."""
    state: Snapshot = dataclasses.field(default_factory=Snapshot)
    unread: set[Place] = dataclasses.field(default_factory=set)
    """The places that it writes a tensor to, and whose earlier tensors it doesn't use."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @functools.cached_property
    def _captured(self) -> list[tuple[Variable, VarBase]]:
        variables = self.main_program.global_block().vars.values()
        return [(variable, variable._captured) for variable in variables if hasattr(variable, "_captured")]

    @functools.cached_property
    def _fetches(self) -> list[str]:
        return list(dict.fromkeys(x.name for x in leaves([self.result, *self.writes.values()]) if _is_variable(x)))

    def is_current(self) -> bool:
        """Whether all that the code could read is as it was."""
        return self.state.changes().keys() <= self.unread and all(
            variable.dtype == tensor.dtype for variable, tensor in self._captured
        )

    def run(self, tensors: Sequence[VarBase]) -> Any:
        """What the function returns for these `feeds`."""
        given = {variable.name: tensor for variable, tensor in (*self._captured, *zip(self.feeds, tensors))}
        body = execution.lower(self.main_program, self._fetches, settled=[feed.name for feed in self.feeds])
        values = dict(zip(self._fetches, execution.run_whole(body, given, self._fetches)))
        for place, value in self.writes.items():
            numbers = {x.name: values[x.name].numpy() for x in leaves(value) if isinstance(x, Number)}
            numbers = {name: array.item() if array.size == 1 else array for name, array in numbers.items()}
            place.write(_filled(value, values | numbers))
        return _filled(self.result, values)

    def carried_tensors(self) -> list[str]:
        """The attributes whose tensors it reads and then replaces. A saved model can't do that."""
        used = {id(tensor) for _, tensor in self._captured}
        return [str(place.key) for place in self.writes if any(id(old) in used for old in leaves(place.read()))]


def describe_failure(error: Exception) -> str:
    """What went wrong in a build or a run, with the user's line."""
    if isinstance(error, UnsupportedError) or hasattr(error, "failed_op"):
        return str(error)
    return explain(f"{type(error).__name__}: {error}", users_line(reversed([*traceback.walk_tb(error.__traceback__)])))


def _call(concrete: ConcreteProgram, conversion: Conversion, function: Any, arguments: Any, keywords: Any) -> None:
    """Call the function, note what it does to Python's state, and undo that."""
    given = leaves([arguments, keywords])
    with conversion.watching(function, *arguments, *keywords.values()) as concrete.state:
        result = convert_call(function)(*arguments, **keywords)
        concrete.result = copy_nest(result)
        if [*map(id, given)] != [*map(id, leaves([arguments, keywords]))]:
            conversion.differs("it changes a list or a dict that it was given", ())
        concrete.writes = concrete.state.restore()
    concrete.outputs = [emit("assign", X=x) if isinstance(x, VarBase) else x for x in extract_vars(concrete.result)]
    validation.check(concrete, [concrete.result, *concrete.writes.values()], conversion)
    used = {id(tensor) for tensor in concrete.parameters}
    for place, new in concrete.writes.items():
        old = [leaf for leaf in leaves(place.read()) if isinstance(leaf, VarBase)]
        is_fresh = any(map(_is_variable, leaves(new))) and not any(isinstance(x, VarBase) for x in leaves(new))
        if old and is_fresh and used.isdisjoint(map(id, old)):
            concrete.unread.add(place)


def build(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any], tolerant: bool = False
) -> ConcreteProgram:
    """Call `function` in static mode, with a variable for each InputSpec among its arguments.

    If it is `tolerant`, a failure is kept as the result's `fault`.
    """
    concrete = ConcreteProgram(Program(), Program(), [], [])
    concrete.main_program.random_seed = default_main_program().random_seed
    block = concrete.main_program.global_block()
    declared: dict[int, Variable] = {}

    def declare(spec: InputSpec) -> Variable:
        return declared[id(spec)]

    for spec in flatten([list(arguments), dict(keywords)]):
        if isinstance(spec, InputSpec):
            if id(spec) not in declared:
                name = spec.name or f"feed_{len(declared)}"
                name += f"_{len(declared)}" * block.has_var(name)
                declared[id(spec)] = TracedVariable(block, name=name, shape=spec.shape, dtype=spec.dtype, is_data=True)
            concrete.inputs.append(declare(spec))
    arguments = [map_tensors(declare, argument, InputSpec) for argument in arguments]
    keywords = {key: map_tensors(declare, argument, InputSpec) for key, argument in keywords.items()}
    # The counters go on from where they are, so that no new variable has the name of a weight.
    names = unique_name.UniqueNameGenerator(unique_name.generator.prefix)
    names.ids.update(unique_name.generator.ids)
    try:
        concrete.feeds = extract_vars(dict(bind(function, arguments, keywords).arguments))
        with (
            mode.guard(False),
            program_guard(concrete.main_program, concrete.startup_program),
            unique_name.guard(names),
            torch.enable_grad(),
            converting() as conversion,
        ):
            _call(concrete, conversion, function, arguments, keywords)
        concrete.inexact = conversion.inexact
    except Exception as error:
        if not tolerant:
            raise
        concrete.fault = describe_failure(error)
    return concrete


def call_in_program(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call dygraph code on the variables of the Program that is being built."""

    def traced(value: Any) -> Any:
        return TracedVariable.of(value) if type(value) is Variable else value

    with converting():
        return convert_call(function)(*map(traced, arguments), **{key: traced(x) for key, x in keywords.items()})
