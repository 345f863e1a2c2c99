"""Converting whatever converted code calls."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import random
import sys
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fluid_on_torch.dygraph.jit import state
from fluid_on_torch.dygraph.jit.converters import builtins, control_flow, lists, numbers, sequences
from fluid_on_torch.dygraph.jit.converters.conversion import Conversion, current
from fluid_on_torch.dygraph.jit.rewriting import functions
from fluid_on_torch.dygraph.jit.rewriting.syntax import RUNTIME
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, mode

_LEFT_ALONE = "_not_to_static"
_shown: dict[str, Any] = {"names": None, "code": None}
"""The stream to which each is written when a function is converted."""


def not_to_static(func: Any = None) -> Any:
    """Leave the source of a function as it is when converted code calls it."""
    if func is None:
        return not_to_static
    setattr(getattr(func, "__func__", func), _LEFT_ALONE, True)
    return func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """`not_to_static` for every function of these modules."""
    state.LIBRARIES.update(module.__name__ for module in modules)


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Above level 0, write the name of each function that is converted to stderr, or to stdout."""
    _shown["names"] = ("stdout" if also_to_stdout else "stderr") if level > 0 else None


def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    """Above level 0, write the code of each function that is converted to stderr, or to stdout."""
    _shown["code"] = ("stdout" if also_to_stdout else "stderr") if level > 0 else None


def code_of(function: Any) -> str:
    """The rewritten source of a function or a method."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, FunctionType) or (rewritten := functions.rewritten(plain)) is None:
        raise ValueError(f"{function!r} has no source to convert: it is a generator, a builtin, or was made by exec")
    return ast.unparse(rewritten.tree) + "\n"


def _convert_function(function: FunctionType) -> Any:
    if not state.is_users(function):
        # A library's decorator, such as `no_grad`, around a function of the user's.
        inner = getattr(function, "__wrapped__", None)
        names = [name for name, cell in functions.cells_of(function).items() if state.Place(cell).read() is inner]
        if not names or (converted := convert_call(inner)) is inner:
            return function
        return functions.with_code(function, function.__code__, **dict.fromkeys(names, converted))
    if functions.is_rewritten(function):
        return function
    current().meet(function)
    if hasattr(function, _LEFT_ALONE) or (rewritten := functions.rewritten(function)) is None:
        return function
    if _shown["names"]:
        print(f"to_static converts {function.__qualname__}", file=getattr(sys, _shown["names"]))
    if _shown["code"]:
        print(code_of(function), file=getattr(sys, _shown["code"]))
    return functions.with_code(function, rewritten.code, **{RUNTIME: Converters})


def _note_draw(generator: Any) -> None:
    """A Program would keep one draw for ever. The build gives its draws back, so that the eager run has them."""
    conversion = current()
    conversion.differs("it draws random numbers in Python")
    if isinstance(generator, random.Random):
        conversion.cleanup.callback(generator.setstate, generator.getstate())
    elif isinstance(generator, np.random.RandomState):
        conversion.cleanup.callback(generator.set_state, generator.get_state())
    else:
        conversion.cleanup.callback(setattr, generator.bit_generator, "state", copy.copy(generator.bit_generator.state))


def convert_call(func: Any) -> Any:
    """What to call in place of `func` while a Program is built."""
    if mode.eager:
        return func
    if mode.interceptors:
        current().differs("it turns on mixed precision")
    if isinstance(func, (type, BuiltinFunctionType, FunctionType)) and func in builtins.REPLACEMENTS:
        return builtins.REPLACEMENTS[func]
    if isinstance(func, FunctionType):
        return _convert_function(func)
    if isinstance(func, functools.partial):
        return functools.partial(convert_call(func.func), *func.args, **func.keywords)
    owner = func.__self__ if isinstance(func, (MethodType, BuiltinFunctionType)) else func
    if isinstance(owner, Layer):
        current().meet(owner)
    elif isinstance(owner, Value) and owner is not func:
        return builtins.tensor_method(owner, func.__name__) or func
    elif isinstance(owner, (random.Random, np.random.RandomState, np.random.Generator)):
        _note_draw(owner)
    if isinstance(func, MethodType):
        return MethodType(convert_call(func.__func__), owner)
    is_users_object = callable(func) and state.is_users(type(func).__call__)
    return MethodType(convert_call(type(func).__call__), func) if is_users_object else func


class Converters:
    """What rewritten code knows as `_jit`."""

    call, locals_, iterable = convert_call, builtins.locals_, sequences.iterable
    shape, size, raises_if = numbers.shape, numbers.size, control_flow.raises_if
    if_, while_, for_ = control_flow.if_, control_flow.while_, control_flow.for_
    and_, or_, not_, truth = control_flow.and_, control_flow.or_, control_flow.not_, control_flow.truth
    if_expression, assert_, comprehension = control_flow.if_expression, control_flow.assert_, control_flow.comprehension
    items, extend, concatenate = lists.items, lists.extend, lists.concatenate


@contextlib.contextmanager
def converting() -> Iterator[Conversion]:
    """While dygraph code builds a Program, convert the Layers that it calls, and refuse what needs a value."""
    if isinstance(mode.tracer, Conversion):
        yield mode.tracer
        return
    conversion = Conversion(convert_call)
    with mode.own(tracer=conversion, interceptors=()), conversion.cleanup:
        yield conversion
    if conversion.fault is not None:
        raise conversion.fault
