"""The functions of `fluid.layers` on which tensors' methods stand. `layers.tensor` exports them with the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike, VarType, var_type
from fluid_on_torch.framework.checks import (
    INTEGERS,
    NUMBERS,
    check_dtype,
    check_type,
    check_variable_and_dtype,
    convert_dtype,
    require,
)
from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.tensor.operands import (
    FILLABLE,
    INTEGER,
    WIDE,
    activate,
    called,
    check_tensor,
    constant_attributes,
    emit_activated,
    frozen,
    integer_operand,
    integer_operands,
    prefix_for,
    shape_operands,
    zero_dim,
)
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.tensor.creation import literal_attributes


def assign(input: Value | np.ndarray, output: Value | None = None) -> Value:
    """A copy of a tensor or an array, in `output` or in a new variable.

    Example:
        >>> fluid.layers.assign(np.zeros([2, 3], "float32")).shape
        (2, 3)
    """
    if isinstance(input, Value):
        check_tensor(input, "input", FILLABLE, "assign")
        return emit("assign", X=input, into={"Out": output})
    strict = dialect.current().strict_arguments
    if not isinstance(input, np.ndarray if strict else (np.ndarray, np.generic, list, tuple, int, float)):
        raise TypeError(f"assign: input must be a Variable or an array, got {type(input).__name__}")
    array = np.asarray(input) if strict or zero_dim() else np.atleast_1d(input)
    if strict and array.dtype.name not in ("bool", "float32", "int32", "int64"):
        raise TypeError(f"assign: an array must be bool, float32, int32 or int64, got {array.dtype}")
    dtype = "float32" if array.dtype == np.float64 else convert_dtype(array.dtype)
    literal = literal_attributes(array, dtype)
    return emit("assign_value", layer="assign", into={"Out": output}, dtype=var_type(dtype), **literal)


def fill_constant(
    shape: Any,
    dtype: DTypeLike,
    value: float | Value,
    force_cpu: bool = False,
    out: Value | None = None,
    name: str | None = None,
) -> Value:
    """A tensor of one value. `shape` is a tensor, or a list of numbers and tensors.

    Args:
        force_cpu: Asks for the value to stay on the host.
        out: An existing variable to write the result to.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.fill_constant([2], "int64", 7).tolist()
        [7, 7]
    """
    check_type(shape, "shape", (Value, list, tuple), "fill_constant")
    if dialect.current().strict_arguments:
        check_dtype(dtype, "dtype", FILLABLE, "fill_constant")
        if not mode.eager and not isinstance(shape, Value):
            require(len(shape) > 0, "fill_constant: the shape must have at least one axis")
    if out is not None:
        check_tensor(out, "out", [convert_dtype(dtype)], "fill_constant")
    filling = {"ValueTensor": value} if isinstance(value, Value) else constant_attributes(value, dtype)
    name = prefix_for("fill_constant", name)
    filling |= shape_operands(shape, "fill_constant")
    return frozen(
        emit("fill_constant", name=name, into={"Out": out}, dtype=var_type(dtype), force_cpu=force_cpu, **filling)
    )


def zeros(shape: Any, dtype: DTypeLike, force_cpu: bool = False, name: str | None = None) -> Value:
    """A tensor of zeros.

    Args:
        force_cpu: Asks for the value to stay on the host.
    """
    return fill_constant(shape, dtype, 0.0, force_cpu, name=name)


def shape(input: Value) -> Value:
    """The sizes that `input` has when the Program runs, as an int32 vector."""
    check_tensor(input, "input", FILLABLE, "shape")
    return emit("shape", Input=input)


def rank(input: Value) -> Value:
    """The number of axes of `input`, as an int32 tensor."""
    check_type(input, "input", Value, "rank")
    return assign(np.array(len(input.shape), "int32"))


def scale(
    x: Value,
    scale: float | Value = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Value:
    """scale · x + bias, or scale · (x + bias). A `scale` that is a tensor gets no gradient.

    Args:
        bias_after_scale: Chooses the first form.
        act: The name of an activation to apply to the result, such as "relu".

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.scale(paddle.to_tensor([1.0, 2.0]), 2.0, bias=1.0).tolist()
        [3.0, 5.0]
    """
    check_variable_and_dtype(x, "x", (*NUMBERS, "int8", "int16", "uint8"), "scale")
    if mode.eager and x.dtype == VarType.FP64 and dialect.current().exact_scalars and not isinstance(scale, Value):
        scale = fill_constant([1], x.dtype, scale)  # The attribute has 32 bits.
    factor = {"ScaleTensor": scale} if isinstance(scale, Value) else {"scale": float(scale)}
    return emit_activated("scale", act, name, X=x, bias=float(bias), bias_after_scale=bias_after_scale, **factor)


def increment(x: Value, value: float = 1.0, in_place: bool = True) -> Value:
    """x + value, for an `x` of one element. By default `x` itself changes.

    Args:
        in_place: Whether `x` itself changes.
    """
    check_variable_and_dtype(x, "x", NUMBERS, "increment")
    return emit("increment", X=x, step=float(value), into={"Out": x if in_place else None})


def reshape(
    x: Value,
    shape: Any,
    actual_shape: Value | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Value:
    """`x` in another shape, where 0 keeps the size of the same axis and one -1 takes what is left.

    `shape` is a tensor, or a list of numbers and tensors. The tensor `actual_shape` overrides a list of numbers.

    Args:
        act: The name of an activation to apply to the result, such as "relu".
        inplace: A memory hint, with no effect.

    Example:
        >>> fluid.layers.reshape(fluid.data("x", [None, 12]), [0, 3, 4]).shape
        (-1, 3, 4)
    """
    if not mode.eager:
        check_tensor(x, "x", NUMBERS, "reshape")
        check_type(shape, "shape", (list, tuple, Value), "reshape")
        check_type(actual_shape, "actual_shape", (Value, type(None)), "reshape")
        if not isinstance(shape, Value):
            _check_target(x, shape)
        name = prefix_for("reshape2", name)
    operands = integer_operands(shape, "shape", "Shape", "ShapeTensor", name)
    if actual_shape is not None and list(operands) == ["shape"]:
        operands["Shape"] = frozen(actual_shape)
    if inplace and not mode.eager:
        operands["into"] = {"Out": x}
    return activate(emit("reshape2", name=name, X=x, **operands), act, name)


def _check_target(x: Value, shape: Sequence[Any]) -> None:
    sizes = [1 if isinstance(size, Value) else size for size in shape]
    require(sizes or zero_dim(), "reshape: the shape must have at least one axis")
    require(sizes.count(-1) <= 1, f"reshape: the shape may have only one -1, got {sizes}")
    require(min(sizes, default=0) >= -1, f"reshape: the only negative size is -1, got {sizes}")
    require(0 not in sizes[len(x.shape) :], f"reshape: 0 keeps an axis, and {sizes} has one beyond {list(x.shape)}")


def transpose(x: Value, perm: Sequence[int], name: str | None = None) -> Value:
    """`x` with its axes in the order `perm`.

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.transpose(images, [0, 2, 3, 1]).shape
        (-1, 32, 32, 3)
    """
    if not mode.eager:
        check_tensor(x, "x", NUMBERS, "transpose")
        check_type(perm, "perm", (list, tuple), "transpose")
        if len(perm) != len(x.shape) or max(perm, default=-1) >= len(x.shape):
            raise ValueError(f"transpose: perm must name each axis of x {list(x.shape)} once, got {list(perm)}")
    return emit("transpose2", layer="transpose", name=name, X=x, axis=perm)


def t(input: Value, name: str | None = None) -> Value:
    """The transpose of a matrix. A vector stays as it is."""
    if len(input.shape) > 2:
        raise ValueError(f"t: input may have two axes at most, got the shape {list(input.shape)}")
    check_tensor(input, "input", NUMBERS, "t")
    return input if len(input.shape) < 2 else emit("transpose2", layer="t", name=name, X=input, axis=[1, 0])


def squeeze(input: Value, axes: Sequence[int], name: str | None = None) -> Value:
    """`input` less these axes of size 1; or less all of them, if `axes` is empty.

    Example:
        >>> fluid.layers.squeeze(fluid.data("x", [None, 1, 4]), [1]).shape
        (-1, 4)
    """
    check_tensor(input, "input", ("int8", *NUMBERS), "squeeze")
    check_type(axes, "axes", (list, tuple), "squeeze")
    return emit("squeeze2", layer="squeeze", name=name, X=input, axes=axes)


def unsqueeze(input: Value, axes: Any, name: str | None = None) -> Value:
    """`input` with an axis of size 1 put in at each of `axes`, one after the other.

    Example:
        >>> fluid.layers.unsqueeze(fluid.data("x", [None, 4]), [1]).shape
        (-1, 1, 4)
    """
    if not isinstance(axes, (*INTEGER, list, tuple, Value)):
        raise TypeError(f"unsqueeze: axes must be an int, a list or a Variable, got {type(axes).__name__}")
    name = prefix_for("unsqueeze2", name)
    operands = integer_operands(
        [axes] if isinstance(axes, INTEGER) else axes, "axes", "AxesTensor", "AxesTensorList", name
    )
    if "AxesTensorList" in operands:
        del operands["axes"]  # Paddle would read the attribute first.
    return emit("unsqueeze2", name=name, X=input, **operands)


def _is_array(inputs: Sequence[Value], layer: str) -> bool:
    found = not mode.eager and inputs[0].type == VarType.LOD_TENSOR_ARRAY
    require(not found or len(inputs) == 1, f"{layer} takes one tensor array at a time, got {len(inputs)}")
    return found


def concat(input: Sequence[Value] | Value, axis: int | Value = 0, name: str | None = None) -> Value:
    """Tensors, or the items of one tensor array, end to end along an axis.

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.concat([images, images], axis=1).shape
        (-1, 6, 32, 32)
    """
    inputs: list[Any] = list(input) if isinstance(input, (list, tuple)) else [input]
    if not inputs:
        raise ValueError("concat needs at least one tensor")
    if not mode.eager:
        for index, item in enumerate(inputs):
            check_tensor(item, f"input[{index}]", NUMBERS, "concat")
        check_type(axis, "axis", (*INTEGER, Value), "concat")
        if len(dtypes := {item.dtype for item in inputs}) > 1:
            raise ValueError(f"concat: the inputs must have one dtype, got {sorted(dtypes)}")
        if _is_array(inputs, "concat"):
            return emit("tensor_array_to_tensor", layer="concat", name=name, X=inputs[0], axis=axis, use_stack=False)
    return emit("concat", name=name, X=inputs, **integer_operand(axis, "axis", "AxisTensor"))


def stack(x: Sequence[Value] | Value, axis: int | None = 0, name: str | None = None) -> Value:
    """Tensors of one shape, or the items of one tensor array, side by side along a new axis.

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.stack([images, images], axis=1).shape
        (-1, 2, 3, 32, 32)
    """
    inputs: list[Any] = list(x) if isinstance(x, (list, tuple)) else [x]
    if not inputs:
        raise ValueError("stack needs at least one tensor")
    for index, item in enumerate(inputs):
        check_type(item, f"x[{index}]", Value, "stack")
    if _is_array(inputs, "stack"):
        return emit("tensor_array_to_tensor", layer="stack", name=name, X=inputs[0], axis=axis or 0, use_stack=True)
    return emit("stack", name=name, X=inputs, axis=axis or 0)


def split(input: Value, num_or_sections: Any, dim: int | Value = -1, name: str | None = None) -> list[Value]:
    """`input` cut along `dim`: into a number of equal parts, or by a list of sizes, of which one may be -1.

    Example:
        >>> [part.shape for part in fluid.layers.split(fluid.data("x", [None, 5]), [2, -1])]
        [(-1, 2), (-1, 3)]
    """
    if not isinstance(num_or_sections, (*INTEGER, list, tuple)):
        raise TypeError(f"split: num_or_sections must be an int or a list, got {type(num_or_sections).__name__}")
    check_type(dim, "dim", (*INTEGER, Value), "split")
    name = prefix_for("split", name)
    if not mode.eager and not isinstance(dim, Value) and dim < 0:
        dim += len(input.shape)
    operands = integer_operand(dim, "axis", "AxisTensor")
    if isinstance(num_or_sections, INTEGER):
        count = int(num_or_sections)
        require(count > 0, f"split: the number of parts must be positive, got {count}")
        if not mode.eager and not isinstance(dim, Value):
            size = input.shape[dim]
            require(size < 0 or size % count == 0, f"split: a size of {size} does not divide into {count} equal parts")
        return emit("split", name=name, count=count, X=input, num=count, **operands)
    operands |= integer_operands(num_or_sections, "sections", "", "SectionsTensorList", name)
    return emit("split", name=name, count=len(num_or_sections), X=input, num=0, **operands)


def unstack(x: Value, axis: int = 0, num: int | None = None) -> list[Value]:
    """The slices of `x` along an axis, which they lose. Give their number if that size is unknown."""
    num = x.shape[axis] if num is None else num
    if num <= 0:
        raise ValueError(f"unstack: the size of axis {axis} of {list(x.shape)} is not known, so give num")
    return emit("unstack", count=num, X=x, axis=axis, num=num)


def unbind(input: Value, axis: int = 0) -> list[Value]:
    """The slices of `input` along an axis of known size, which they lose."""
    check_tensor(input, "input", WIDE, "unbind")
    if not isinstance(axis, INTEGER):
        raise TypeError(f"unbind: axis must be an int, got {type(axis).__name__}")
    if input.shape[axis] < 0:
        raise ValueError(f"unbind: the size of axis {axis} of {list(input.shape)} must be known")
    return emit("unbind", count=input.shape[axis], X=input, axis=axis)


def _window(op_type: str, input: Value, axes: Sequence[int], **bounds: Any) -> Value:
    name, flags = prefix_for(op_type), [1] * len(axes)
    operands: dict[str, Any] = {}
    for key, given in bounds.items():
        operands |= integer_operands(given, key, f"{key.capitalize()}Tensor", f"{key.capitalize()}TensorList", name)
        items = [given] * len(axes) if isinstance(given, Value) else given
        flags = [-1 if isinstance(item, Value) else flag for item, flag in zip(items, flags)]
    return emit(op_type, name=name, Input=input, axes=axes, infer_flags=flags, **operands)


def slice(input: Value, axes: Sequence[int], starts: Any, ends: Any) -> Value:
    """`input[start:end]` along each of `axes`. The bounds are a tensor, or a list of numbers and tensors.

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.slice(images, axes=[2, 3], starts=[0, 8], ends=[4, -8]).shape
        (-1, 3, 4, 16)
    """
    for name, given in {"starts": starts, "ends": ends}.items():
        if not isinstance(given, (list, tuple, Value)):
            raise ValueError(f"slice: {name} must be a list or a Variable, got {type(given).__name__}")
    return _window("slice", input, axes, starts=starts, ends=ends)


def strided_slice(input: Value, axes: Sequence[int], starts: Any, ends: Any, strides: Any) -> Value:
    """`slice` with steps. Under a negative step, the end -1 takes in the first element.

    Args:
        strides: The step along each of `axes`.
    """
    check_tensor(input, "input", WIDE, "strided_slice")
    check_type(axes, "axes", (list, tuple), "strided_slice")
    bounds = {"starts": starts, "ends": ends, "strides": strides}
    for name, given in bounds.items():
        check_type(given, name, (list, tuple, Value), "strided_slice")
        for item in [given] if isinstance(given, Value) else given:
            if isinstance(item, Value):
                check_dtype(item.dtype, name, INTEGERS, "strided_slice")
    return _window("strided_slice", input, axes, **bounds)


def _triangle(layer: str, input: Value, diagonal: int, name: str | None) -> Value:
    check_tensor(input, "input", WIDE, layer)
    if len(input.shape) < 2:
        raise ValueError(f"{layer}: input must have two axes at least, got the shape {list(input.shape)}")
    if not isinstance(diagonal, INTEGER):
        raise TypeError(f"{layer}: diagonal must be an int, got {type(diagonal).__name__}")
    into = {"Out": called(name, input.dtype)}
    return emit("tril_triu", layer=layer, into=into, X=input, diagonal=diagonal, lower=layer == "tril")


def tril(input: Value, diagonal: int = 0, name: str | None = None) -> Value:
    """Each matrix of `input` with zeros above a diagonal, counted upwards from the main one."""
    return _triangle("tril", input, diagonal, name)


def triu(input: Value, diagonal: int = 0, name: str | None = None) -> Value:
    """Each matrix of `input` with zeros below a diagonal, counted upwards from the main one."""
    return _triangle("triu", input, diagonal, name)


def gather_nd(input: Value, index: Value, name: str | None = None) -> Value:
    """The slices of `input` at the coordinates that the last axis of `index` holds."""
    return emit("gather_nd", name=name, X=input, Index=index, zero_dim=zero_dim())


def index_sample(x: Value, index: Value) -> Value:
    """out[i, j] = x[i, index[i, j]]."""
    check_tensor(x, "x", WIDE, "index_sample")
    check_tensor(index, "index", INTEGERS, "index_sample")
    return emit("index_sample", X=x, Index=index)


def scatter_nd_add(ref: Value, index: Value, updates: Value, name: str | None = None) -> Value:
    """`ref` with `updates` added at the coordinates that the last axis of `index` holds."""
    if ref.dtype != updates.dtype:
        raise ValueError(f"scatter_nd_add: ref and updates must have one dtype, got {ref.dtype} and {updates.dtype}")
    return emit("scatter_nd_add", name=name, X=ref, Index=index, Updates=updates)


def scatter_nd(index: Value, updates: Value, shape: Any, name: str | None = None) -> Value:
    """`scatter_nd_add` into zeros of this shape."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


def where(condition: Value) -> Value:
    """The coordinates [count, rank] of the elements that are true."""
    return emit("where_index", Condition=condition)


def nonzero(input: Value, as_tuple: bool = False) -> Value | tuple[Value, ...]:
    """The coordinates [count, rank] of the elements that are not zero; or a column [count, 1] for each axis."""
    found, rank = where(input), len(input.shape)
    if not as_tuple:
        return found
    return (found,) if rank == 1 else tuple(found[:, axis : axis + 1] for axis in range(rank))
