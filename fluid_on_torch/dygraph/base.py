"""Entering dygraph mode, making tensors there, and asking for gradients."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from fluid_on_torch.core import dialect, heap
from fluid_on_torch.core.dtypes import DTypeLike, dtype_name, torch_dtype
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import map_tensors
from fluid_on_torch.framework import Program, Value, VarBase, emit, in_dygraph_mode, mode, program_guard, unique_name
from fluid_on_torch.framework.complex import ComplexVariable
from fluid_on_torch.framework.eager import autograd, wrap
from fluid_on_torch.layers.tensor.creation import assign

__all__ = [
    "disable_dygraph",
    "disable_imperative",
    "enable_dygraph",
    "enable_imperative",
    "enabled",
    "grad",
    "guard",
    "no_grad",
    "to_variable",
]

Function = TypeVar("Function", bound=Callable[..., Any])
_enabled = contextlib.ExitStack()


class BackwardStrategy:
    """Paddle's choice of the order in which gradients are added. Here the order is always the same."""

    sort_sum_gradient = False


def _like(wrapper: Any, function: Function) -> Function:
    wrapper.__signature__ = inspect.signature(function)  # For `getfullargspec`, which doesn't follow wrappers.
    return functools.update_wrapper(wrapper, function)  # type: ignore[return-value]


def _only_where(eager: bool, complaint: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        def checked(*arguments: Any, **keywords: Any) -> Any:
            if mode.eager != eager:
                raise AssertionError(f"{function.__name__} {complaint}")
            return function(*arguments, **keywords)

        return _like(checked, function)

    return decorate


dygraph_only = _only_where(True, "works only in dygraph mode: call it inside fluid.dygraph.guard()")
dygraph_not_support = _only_where(False, "needs a static Program: call it outside fluid.dygraph.guard()")


def switch_to_static_graph(func: Function) -> Function:
    """Make a function build Programs, whatever mode it is called in."""
    return _like(mode.guard(False)(func), func)


@contextlib.contextmanager
def _recording(record: bool, training: bool) -> Iterator[None]:
    with mode.shared(training=training), torch.set_grad_enabled(record):
        yield


@contextlib.contextmanager
def guard(place: Any = None) -> Iterator[None]:
    """Run layers at once inside the block, with fresh Programs and names."""
    with (
        program_guard(Program(), Program()),
        unique_name.guard(),
        mode.guard(True, place, shared=True),
        _recording(True, True),
    ):
        yield


def enable_dygraph(place: Any = None) -> None:
    """Run layers at once from now on."""
    if not mode.eager and dialect.current().enable_dygraph_is_guard:
        _enabled.enter_context(guard(place))
    elif not mode.eager:
        _enabled.enter_context(unique_name.guard())  # So that a model with named parameters can be made again.
    mode.switch(True, place)


def disable_dygraph() -> None:
    """Build Programs from now on."""
    _enabled.close()
    if not dialect.current().enable_dygraph_is_guard:
        mode.switch(False)


def enable_imperative(place: Any = None) -> None:
    """Another name for `enable_dygraph`."""
    enable_dygraph(place)


disable_imperative = disable_dygraph
enabled = in_dygraph_mode


class _NoGrad:
    def __init__(self) -> None:
        self._entered: list[Any] = []

    def __enter__(self) -> None:
        self._entered.append(_recording(False, False) if dialect.current().eval_stops_recording else torch.no_grad())
        self._entered[-1].__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __call__(self, function: Function) -> Function:
        def plain(*arguments: Any, **keywords: Any) -> Any:
            with _NoGrad():
                return function(*arguments, **keywords)

        stepwise = not dialect.current().eval_stops_recording and inspect.isgeneratorfunction(function)
        return _like(torch.no_grad()(function) if stepwise else plain, function)


def no_grad(func: Function | None = None) -> Any:
    """Record nothing for gradients: as `with no_grad():`, `@no_grad` or `@no_grad()`."""
    return _NoGrad() if func is None else _NoGrad()(func)


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None, dtype: DTypeLike = None) -> Any:
    """An eager tensor from an array, a list, a number or a torch tensor, whose graph it joins.

    In 1.8 it shares a CPU array's memory unless `zero_copy` is False. In a Program it is a constant.
    """
    heap.check()
    if isinstance(value, (list, tuple, int, float, np.generic)):
        value = np.array(value, ndmin=0 if dialect.current().zero_dim_scalars else 1)
    if isinstance(value, np.ndarray) and dtype is not None:
        value = value.astype(dtype_name(dtype), copy=False)
    if isinstance(value, np.ndarray) and not mode.eager:
        # An op's attributes hold few types, and dygraph code expects the array's own.
        is_literal = mode.tracer is None or value.dtype.name in ("bool", "float32", "int32", "int64")
        return assign(value) if is_literal else emit("assign", X=VarBase(value), stop_gradient=True)
    if isinstance(value, np.ndarray) and dialect.current().complex_as_pair and value.dtype.kind == "c":
        name = name or unique_name.generate("_generated_var")
        return ComplexVariable(VarBase(value.real, name=f"{name}.real"), VarBase(value.imag, name=f"{name}.imag"))
    if isinstance(value, torch.Tensor):
        # A view, so that the hooks which bring the gradient stay off the caller's own tensor.
        value = VarBase(value.view_as(value) if dtype is None else value.to(torch_dtype(dtype)), name=name)
        value._shared = True
        value.retain_grads()
    elif isinstance(value, (np.ndarray, LoDTensor)):
        value = VarBase(
            value, zero_copy=dialect.current().to_variable_shares_array if zero_copy is None else zero_copy, name=name
        )
    elif not isinstance(value, (Value, ComplexVariable)):
        raise TypeError(f"to_variable takes an array, a list, a number or a tensor, got {type(value).__name__}")
    return value


def _tensors(given: Any, argument: str, may_be_absent: bool = False) -> list[Any]:
    items = list(given) if isinstance(given, (list, tuple, set)) else [] if given is None else [given]
    strays = [item for item in items if not isinstance(item, VarBase) and not (item is None and may_be_absent)]
    if strays or not (items or may_be_absent):
        raise AssertionError(f"grad: {argument} must be an eager tensor or a list of them, got {given!r}")
    return items


@dygraph_only
def grad(
    outputs: VarBase | Sequence[VarBase],
    inputs: VarBase | Sequence[VarBase],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
    backward_strategy: BackwardStrategy | None = None,
) -> list[VarBase | None]:
    """The gradient of the sum of `outputs`, weighted by `grad_outputs`, for each of `inputs`. Nothing is stored.

    With `create_graph` the results can be differentiated in turn.
    """
    ys, xs = _tensors(outputs, "outputs"), _tensors(inputs, "inputs")
    seeds = _tensors(grad_outputs, "grad_outputs", True) or [None] * len(ys)
    retain_graph = create_graph if retain_graph is None else retain_graph
    if len(seeds) != len(ys):
        raise AssertionError(f"grad: got {len(seeds)} grad_outputs for {len(ys)} outputs")
    if not all(isinstance(switch, bool) for switch in (retain_graph, create_graph, allow_unused)):
        raise AssertionError("grad: retain_graph, create_graph and allow_unused must each be True or False")
    if only_inputs is not True:
        raise AssertionError(f"grad: only_inputs must be True, got {only_inputs!r}")
    blocked = _tensors(no_grad_vars, "no_grad_vars", True)
    found = autograd.partial_gradients(ys, seeds, xs, blocked, retain_graph, create_graph, allow_unused)
    gradients = [None if gradient is None else wrap(gradient) for gradient in found]
    for gradient in gradients:
        if gradient is not None:
            gradient._data = map_tensors(lambda tensor: tensor.view_as(tensor), gradient._data)  # It may be a seed.
            gradient.stop_gradient = not create_graph
    return gradients


@dygraph_only
def _append_bias_in_dygraph(input: Value, bias: Value | None = None, axis: int = 1, use_mkldnn: bool = False) -> Value:
    return input if bias is None else emit("elementwise_add", X=input, Y=bias, axis=axis)


@dygraph_only
def _append_activation_in_dygraph(
    input: Value, act: str | None = None, use_cudnn: bool | None = None, use_mkldnn: bool | None = None
) -> Value:
    return input if act is None else emit(act, X=input)
