"""Ragged lists, which NumPy took as arrays of objects before 1.24."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
_TAKE_SEVERAL_ARRAYS = {"column_stack", "concatenate", "dstack", "hstack", "row_stack", "stack", "vstack"}
_HIDE_THE_REFUSAL = {"array_equal", "array_equiv"}

# These were written for today's NumPy, and rely on its refusal of ragged input.
_EXPECT_REFUSAL = {"fluid_on_torch", "matplotlib", "pandas", "scipy", "sklearn", "torch"}


def accept_ragged(numpy: Any) -> None:
    """Make every function of `numpy` that takes arrays take ragged lists. Ufuncs and methods can't be reached."""
    as_array = numpy.asarray
    for name, function in list(vars(numpy).items()):
        if name in _CONVERTERS:
            setattr(numpy, name, _converter(function))
        elif name in _HIDE_THE_REFUSAL:
            setattr(numpy, name, _converting_first(function, as_array))
        elif callable(function) and hasattr(function, "_implementation"):  # NumPy marks those that take arrays.
            setattr(numpy, name, _retrying(function, as_array, name in _TAKE_SEVERAL_ARRAYS))


def _is_refusal(error: ValueError) -> bool:
    return "inhomogeneous" in str(error) and _calling_package() not in _EXPECT_REFUSAL


def _calling_package() -> str:
    """The package that called NumPy, directly or through one of NumPy's own functions."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("numpy.", __package__)):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _as_objects(value: Any, as_array: Function) -> Any:
    """A ragged list as an array of objects, and anything else as it is."""
    if isinstance(value, (list, tuple)):
        try:
            as_array(value)
        except ValueError as error:
            if _is_refusal(error):
                return as_array(value, dtype=object)
    return value


def _converter(convert: Function) -> Function:
    @functools.wraps(convert)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        try:
            return convert(*args, **kwargs)
        except ValueError as error:
            has_dtype = any(dtype is not None for dtype in (*args[1:2], kwargs.get("dtype")))
            if has_dtype or not _is_refusal(error):
                raise
        return convert(*args[:1], **{**kwargs, "dtype": object})

    return lenient


def _converting_first(function: Function, as_array: Function) -> Function:
    @functools.wraps(function)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        return function(*(_as_objects(value, as_array) for value in args), **kwargs)

    return lenient


def _retrying(function: Function, as_array: Function, takes_several: bool) -> Function:
    def converted(value: Any) -> Any:
        if takes_several and isinstance(value, (list, tuple)):
            return [_as_objects(item, as_array) for item in value]
        return _as_objects(value, as_array)

    @functools.wraps(function)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except ValueError as error:
            if not _is_refusal(error):
                raise
        return function(*map(converted, args), **{name: converted(value) for name, value in kwargs.items()})

    lenient._implementation = function._implementation  # type: ignore[attr-defined]
    return lenient
