"""What stands in for the builtins and methods that need a tensor's value."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, VarType
from fluid_on_torch.dygraph import base
from fluid_on_torch.dygraph.jit.converters import control_flow, numbers, sequences
from fluid_on_torch.dygraph.jit.converters.conversion import current, is_symbolic, refuse
from fluid_on_torch.dygraph.jit.converters.numbers import Number
from fluid_on_torch.dygraph.jit.rewriting.functions import cells_of
from fluid_on_torch.dygraph.jit.state import UNSET, Place
from fluid_on_torch.framework import Value, VarBase, Variable
from fluid_on_torch.framework.backward.append import gradients
from fluid_on_torch.layers.control_flow.print_py_func import Print


def _cast(kind: type, dtype: VarType) -> Callable[..., Any]:
    def cast(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) != 1 or not is_symbolic(value := arguments[0]):
            return kind(*arguments, **keywords)
        is_wide = value.dtype == (VarType.INT64 if kind is int else VarType.FP64)
        return numbers.as_scalar(value, value.dtype if is_wide else dtype)

    return cast


def _bool(value: Any = False) -> Any:
    is_mask = is_symbolic(value) and any(size not in (1, -1) for size in value.shape)
    return numbers.as_number(value, VarType.BOOL) if is_mask else control_flow.truth(value)


def _print(*values: Any, **options: Any) -> None:
    """Tensors are printed whenever the Program runs, each after the text before it."""
    if not any(map(is_symbolic, values)):
        return print(*values, **options)
    last = max(index for index, value in enumerate(values) if is_symbolic(value))
    words: list[Any] = []
    for index, value in enumerate(values[: last + 1]):
        if is_symbolic(value):
            words += values[last + 1 :] if index == last else ()
            Print(value, message=" ".join(map(str, words)), print_phase="forward", print_tensor_name=False)
        words = [] if is_symbolic(value) else [*words, value]
    if options.get("file") is not None:
        current().differs("it prints a tensor to a file")


def _extreme(builtin: Any, op_type: str, beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def better(best: Any, value: Any) -> Any:
        return control_flow.if_expression(beats(value, best), lambda: value, lambda: best)

    def extreme(*arguments: Any, **options: Any) -> Any:
        values = list(sequences.iterable(arguments[0]) if len(arguments) == 1 else arguments)
        if options or not any(map(is_symbolic, values)):
            return builtin(values, **options)
        if all(isinstance(value, (Number, *numbers.PYTHON_NUMBERS)) for value in values):
            return numbers.extreme(op_type, values)
        return functools.reduce(better, values)

    return extreme


def _isinstance(value: Any, kinds: Any) -> bool:
    """A variable is also what it stands for in dygraph mode."""
    if isinstance(value, kinds) or not is_symbolic(value):
        return isinstance(value, kinds)
    if isinstance(value, Number) and numbers.is_single(value):
        return isinstance(0.0 if value.dtype in DIFFERENTIABLE else False if value.dtype == VarType.BOOL else 0, kinds)
    return issubclass(VarBase, kinds) or issubclass(Variable, kinds)


def _collection(kind: type) -> Callable[..., Any]:
    def collect(values: Any = ()) -> Any:
        turns = sequences.turns_of(values)
        return kind(values if turns is None else control_flow.comprehension(lambda item: item, turns))

    return collect


def _sqrt(value: Any) -> Any:
    return numbers.as_scalar(value, VarType.FP32) ** 0.5 if is_symbolic(value) else math.sqrt(value)


def _grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
) -> list[Any]:
    """`dygraph.grad`, as grad ops."""
    blocked = [no_grad_vars] if isinstance(no_grad_vars, Value) else no_grad_vars
    found = gradients(outputs, inputs, grad_outputs, blocked)
    if not only_inputs or (not allow_unused and any(gradient is None for gradient in found)):
        refuse("`grad` needs only_inputs=True, and allow_unused=True for an input that the outputs don't depend on")
    return [gradient if gradient is None or create_graph else gradient.detach() for gradient in found]


def locals_(names: Callable[[], Any]) -> dict[str, Any]:
    """`locals()`, from a lambda that mentions each of them."""
    values = {name: Place(cell).read() for name, cell in cells_of(names).items()}
    return {name: value for name, value in values.items() if value is not UNSET}


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    bool: _bool,
    int: _cast(int, VarType.INT32),
    float: _cast(float, VarType.FP32),
    len: sequences.len_,
    range: sequences.range_,
    enumerate: sequences.enumerate_,
    zip: sequences.zip_,
    reversed: sequences.reversed_,
    list: _collection(list),
    tuple: _collection(tuple),
    sum: control_flow.total,
    max: _extreme(max, "elementwise_max", operator.gt),
    min: _extreme(min, "elementwise_min", operator.lt),
    print: _print,
    isinstance: _isinstance,
    math.sqrt: _sqrt,
    base.grad: _grad,
}


def tensor_method(tensor: Value, name: str) -> Callable[..., Any] | None:
    """What stands in for a method of a tensor, if anything must."""
    if name in ("numpy", "item") and isinstance(tensor, Variable):
        return lambda: (numbers.as_number if name == "numpy" else numbers.as_scalar)(tensor, tensor.dtype)
    if name in ("set_value", "copy_", "fill_", "zero_", "clear_gradient", "clear_grad", "register_hook", "backward"):
        refuse(f"`{name}` works only on an eager tensor")
    return None
