"""Layers that declare a variable: inputs, parameters, and state that lasts between runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import NAMES, DTypeLike, VarType
from fluid_on_torch.framework import Value, check_dtype, check_type, convert_dtype, default_main_program
from fluid_on_torch.layers.initializers import Constant, Initializer
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.param_attr import ParamAttr

__all__ = ["autoincreased_step_counter", "create_global_var", "create_parameter", "create_tensor", "data"]

_ELEMENT_TYPES = tuple(NAMES.values())


def _input(name: str, shape: Sequence[int | None], **declared: Any) -> Value:
    check_type(name, "name", (str, bytes), "data")
    return (
        default_main_program()
        .global_block()
        .create_var(name=name, shape=shape, persistable=False, is_data=True, **declared)
    )


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    type: VarType = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Value:
    """An input whose feeds are not checked. It gains a batch axis in front, unless a size is already unknown.

    Args:
        append_batch_size: Puts an axis of unknown size in front of `shape`.
        lod_level: How many levels of sequences the rows are grouped into.
        stop_gradient: Whether no gradient flows into the result.

    Example:
        >>> fluid.layers.data("x", [3, 4]).shape
        (-1, 3, 4)
    """
    check_type(shape, "shape", (list, tuple), "data")
    if append_batch_size and all(size is not None and size >= 0 for size in shape):
        shape = [-1, *shape]
    return _input(name, shape, dtype=dtype, lod_level=lod_level, type=type, stop_gradient=stop_gradient)


def checked_data(name: str, shape: Sequence[int | None], dtype: DTypeLike = "float32", lod_level: int = 0) -> Value:
    """`fluid.data`: an input whose feeds must have this dtype and shape, where None or -1 is any size.

    Args:
        lod_level: How many levels of sequences the rows are grouped into.

    Example:
        >>> fluid.data("words", [None, 1], "int64", lod_level=1).lod_level
        1
    """
    check_type(shape, "shape", (list, tuple), "data")
    return _input(name, shape, dtype=dtype, lod_level=lod_level, stop_gradient=True, need_check_feed=True)


def create_tensor(dtype: DTypeLike, name: str | None = None, persistable: bool = False) -> Value:
    """A variable with no shape or value, for a later op to write.

    Args:
        persistable: Whether the value stays in the Scope between runs, and is saved.
    """
    check_dtype(dtype, "dtype", _ELEMENT_TYPES, "create_tensor")
    helper = LayerHelper("create_tensor", name=name)
    return helper.create_variable(name=helper.name, dtype=dtype, persistable=persistable)


def _check_declaration(shape: Any, dtype: DTypeLike, layer: str) -> None:
    check_type(shape, "shape", (list, tuple, np.ndarray), layer)
    for size in shape:
        check_type(size, "each size of the shape", (int, np.integer), layer)
    if dialect.current().complex_as_pair and "complex" in convert_dtype(dtype):
        raise ValueError(f"{layer}: Paddle 1.8 has no variables of {convert_dtype(dtype)}")
    check_dtype(dtype, "dtype", _ELEMENT_TYPES, layer)


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttr | None = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Value:
    """A trainable variable. By default a bias starts as zeros, and anything else from Xavier.

    Args:
        attr: The ParamAttr, or just a name or an initializer.
        is_bias: Whether it is named and initialized as a bias.
        default_initializer: Gives the first value, unless the attr has an initializer.

    Example:
        >>> fluid.layers.create_parameter([3, 4], "float32", name="w").name
        'w'
    """
    _check_declaration(shape, dtype, "create_parameter")
    check_type(attr, "attr", (ParamAttr, type(None)), "create_parameter")
    check_type(default_initializer, "default_initializer", (Initializer, type(None)), "create_parameter")
    attr = ParamAttr(name=name) if attr is None else attr
    return LayerHelper("create_parameter", name=name).create_parameter(attr, shape, dtype, is_bias, default_initializer)


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Value:
    """A variable of the global block, which the startup program fills with `value`.

    Args:
        persistable: Whether the value stays in the Scope between runs, and is saved.
        force_cpu: Asks for the value to stay on the host.
    """
    _check_declaration(shape, dtype, "create_global_var")
    helper = LayerHelper("global_var", name=name)
    variable = helper.create_global_variable(persistable, name=name, shape=shape, dtype=dtype, stop_gradient=True)
    helper.set_variable_initializer(variable, Constant(float(value), force_cpu))
    return variable


def autoincreased_step_counter(counter_name: str | None = None, begin: int = 1, step: int = 1) -> Value:
    """An int64 counter, shared by name, that starts at `begin - 1` and gains `step` at the start of each run.

    Args:
        begin: The number of the first step.
    """
    helper = LayerHelper("global_step_counter")
    counter, is_new = helper.create_or_get_global_variable(
        counter_name or "@STEP_COUNTER@", dtype="int64", shape=[1], persistable=True, belong_to_optimizer=True
    )
    if is_new:
        helper.set_variable_initializer(counter, Constant(begin - 1, force_cpu=True))
        helper.main_program.global_block()._prepend_op(
            type="increment", inputs={"X": counter}, outputs={"Out": counter}, attrs={"step": float(step)}
        )
        counter.stop_gradient = True
    return counter
