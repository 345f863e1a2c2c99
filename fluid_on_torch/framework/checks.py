"""Argument checks for layers. As in Paddle they hold for static graphs; eager ops fail when they run."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike, dtype_name
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.value import Value

FLOATS = ("float16", "bfloat16", "float32", "float64")
FLOATS_32_64 = ("float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS


def convert_dtype(dtype: DTypeLike) -> str:
    """The name of an element type, such as "float32"."""
    try:
        return dtype_name(dtype)
    except (TypeError, KeyError):
        raise ValueError(f"{dtype!r} is not a data type") from None


def check_type(input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = "") -> None:
    """Raise TypeError unless `input` is an instance of `expected_type`."""
    if not mode.eager and not isinstance(input, expected_type):
        kinds = expected_type if isinstance(expected_type, tuple) else (expected_type,)
        names = " or ".join("Variable" if kind is Value else kind.__name__ for kind in kinds)
        raise TypeError(f"{op_name}: {input_name} must be a {names}, got {type(input).__name__}. {extra_message}")


def check_dtype(
    input_dtype: DTypeLike, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless the element type's name is among `expected_dtype`."""
    if not mode.eager and (name := convert_dtype(input_dtype)) not in expected_dtype:
        allowed = expected_dtype if isinstance(expected_dtype, str) else ", ".join(expected_dtype)
        raise TypeError(f"{op_name}: the dtype of {input_name} must be one of {allowed}, got {name}. {extra_message}")


def check_variable_and_dtype(
    input: Any, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless `input` is a variable of one of these element types."""
    if not mode.eager:
        if isinstance(input, list) and len(input) == 1:  # A slot takes its one variable in a list too.
            input = input[0]
        check_type(input, input_name, Value, op_name, extra_message)
        if convert_dtype(getattr(input, "_computed_dtype", input.dtype)) not in expected_dtype:
            check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)


def check_choice(layer: str, name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{layer}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def float_or_none(value: Any) -> float | None:
    """A number for an attribute. None stays, and leaves the attribute at the op's default."""
    return None if value is None else float(value)


def require(condition: Any, message: str) -> None:
    """Raise AssertionError, as Paddle does for these arguments, even under `python -O`."""
    if not condition:
        raise AssertionError(message)
