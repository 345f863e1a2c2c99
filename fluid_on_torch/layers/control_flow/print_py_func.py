"""Layers that call back into Python while a Program runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from fluid_on_torch.framework import Value, Variable, check_type, check_variable_and_dtype, emit, mode
from fluid_on_torch.ops.effects.print_py_func import callables

__all__ = ["Print", "py_func"]


def Print(
    input: Value,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
    print_tensor_layout: bool = True,
) -> Value:
    """`input`, printed whenever it is computed ("forward"), its gradient is ("backward"), or both.

    The layout is always row-major, and is not printed.

    Args:
        first_n: How many times it prints. -1 means always.
        summarize: How many values it prints. -1 means all.
        print_phase: "forward", "backward" or "both".
    """
    check_variable_and_dtype(input, "input", ("float32", "float64", "int32", "int64", "bool"), "Print")
    if print_phase.upper() not in ("FORWARD", "BACKWARD", "BOTH"):
        raise ValueError(f"Print: print_phase must be 'forward', 'backward' or 'both', got {print_phase!r}")
    return emit(
        "print",
        layer=f"print_{input.name}",
        In=input,
        first_n=first_n,
        message=message or "",
        summarize=summarize,
        print_tensor_name=print_tensor_name,
        print_tensor_type=print_tensor_type,
        print_tensor_shape=print_tensor_shape,
        print_tensor_lod=print_tensor_lod,
        print_phase=print_phase.upper(),
    )


def _register(function: Callable[..., Any]) -> int:
    if not callable(function):
        raise TypeError(f"py_func takes a function, got {type(function).__name__}")
    takes_nothing = inspect.isfunction(function) and not inspect.signature(function).parameters
    callables.append((lambda *_: function()) if takes_nothing else function)
    return len(callables) - 1


def _listed(values: Any, argument: str) -> list[Any]:
    check_type(values, argument, (list, tuple, Variable, type(None)), "py_func")
    return list(values) if isinstance(values, (list, tuple)) else [] if values is None else [values]


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Fill the variables `out`, whose shapes the caller declares, with `func(*x)`. It gets LoDTensors.

    `backward_func(*x, *out, *out_gradients)`, less the skipped variables, returns a gradient or None for each of `x`.
    """
    if mode.eager:
        raise NotImplementedError("py_func is for static graphs: in dygraph mode, call the function")
    inputs, outputs = _listed(x, "x"), _listed(out, "out")
    skipped = [variable.name for variable in _listed(skip_vars_in_backward_input, "skip_vars_in_backward_input")]
    if strays := set(skipped) - {variable.name for variable in inputs + outputs}:
        raise ValueError(f"py_func: {strays.pop()} is to be skipped, but is neither in x nor in out")
    for variable in outputs:
        if variable._shape is None:
            raise ValueError(f"py_func: declare the shape of the output {variable.name} when you create it")
        variable.stop_gradient = variable.stop_gradient or backward_func is None
    emit(
        "py_func",
        X=inputs,
        into={"Out": outputs},
        forward_callable_id=_register(func),
        backward_callable_id=-1 if backward_func is None else _register(backward_func),
        backward_skip_vars=skipped,
    )
    return out
