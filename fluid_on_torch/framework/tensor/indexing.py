"""`value[index]` and `value[index] = other` as ops. `eager/indexing.py` has a shorter way for eager tensors.

Integers and slices apply first, and then lists, arrays and index tensors, which broadcast together as in NumPy.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DIFFERENTIABLE, VarType, dtype_name, var_type
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.tensor.creation import literal_attributes

_END = 2**31 - 1


@dataclass
class Plan:
    """An index, taken apart. Bounds are numbers or scalar tensors."""

    windows: dict[int, slice] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)
    new_axes: dict[int, int] = field(default_factory=dict)
    """For each None: its axis in the result, and the axis of the source that follows it."""
    arrays: dict[int, Any] = field(default_factory=dict)
    """Index tensors and masks, by the axis that they meet once all the rest is applied."""


def _is_position(item: Any) -> bool:
    """Whether an item picks one element and drops its axis. Until Paddle 2.6 a tensor of shape [1] does."""
    if not isinstance(item, Value):
        return isinstance(item, (int, np.integer))
    rank = dialect.current().position_tensor_rank
    single = len(item.shape) <= rank and all(size == 1 or (size == -1 and rank > 1) for size in item.shape)
    return single and item.dtype != VarType.BOOL


def _checked(item: Any) -> Any:
    is_array = isinstance(item, np.ndarray)
    if isinstance(item, (list, tuple, range)):
        item = np.array(item) if len(item) else np.zeros(0, "int64")
    if isinstance(item, np.ndarray):
        valid = item.dtype.kind in "biu"
        item = item.astype("int64") if item.dtype.kind in "iu" else item
    else:
        valid = item.dtype not in DIFFERENTIABLE if isinstance(item, Value) else not isinstance(item, (bool, np.bool_))
        valid &= item is None or item is ... or isinstance(item, (Value, slice, int, np.integer))
    if not valid:
        raise IndexError(f"an index is made of integers, slices, None, ..., and integer or bool tensors; got {item!r}")
    if isinstance(item, np.ndarray) and item.shape == (1,) and item.dtype != bool and is_array:
        item = item.reshape(()) if mode.eager and dialect.current().array_index_is_tensor else item
    return item[()] if isinstance(item, np.ndarray) and item.dtype != bool and not item.ndim else item


def _is_mask(item: Any) -> bool:
    return isinstance(item, (Value, np.ndarray)) and var_type(item.dtype) == VarType.BOOL


def span_of(item: Any) -> int:
    """How many axes of the source an item uses up."""
    return 0 if item is None or item is ... else len(item.shape) if _is_mask(item) else 1


def parse(shape: tuple[int, ...], index: Any) -> Plan:
    items = [_checked(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(span_of, items))
    if sum(item is ... for item in items) > 1 or (shape and spare < 0):
        raise IndexError(f"the index has more than one ..., or more axes than the shape {list(shape)}")
    plan, axis, position = Plan(), 0, 0
    for item in items:
        span = width = spare if item is ... else span_of(item)
        if item is None:
            plan.new_axes[position], width = axis, 1
        elif isinstance(item, slice):
            if any(bound is not None for bound in (item.start, item.stop, item.step)):
                plan.windows[axis] = item
        elif _is_position(item):
            size = shape[axis] if shape else -1
            if not isinstance(item, Value) and size >= 0 and not -size <= item < size:
                raise IndexError(f"the index {item} is out of range for axis {axis} of the shape {list(shape)}")
            plan.windows[axis], width = slice(item, None), 0
            plan.dropped.append(axis)
        elif item is not ...:
            plan.arrays[position] = item
        axis, position = axis + span, position + width
    if (
        mode.eager
        and dialect.current().strided_index_keeps_axes
        and all(isinstance(item, (int, slice)) for item in items)
    ):
        _keep_axes_if_strided(plan)
    return plan


def _keep_axes_if_strided(plan: Plan) -> None:
    """In Paddle 1.8's dygraph mode, integers leave their axes in place, with size 1, once any slice has a step."""
    if any(number_of(window.step) not in (None, 1) for window in plan.windows.values()):
        plan.windows |= {axis: slice(at := plan.windows[axis].start, at + 1 or None) for axis in plan.dropped}
        plan.dropped = []


def number_of(bound: Any) -> int | None:
    return None if bound is None else int(bound._data) if isinstance(bound, Value) else operator.index(bound)


class _Writer:
    """Appends ops to the current block of a variable's Program, with outputs named after the variable."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.block = variable, variable.block.program.current_block()

    def new(self, label: str) -> Any:
        name = unique_name.generate_with_ignorable_key(f"{self.variable.name}_{label}")
        return self.block.create_var(name=name, dtype=self.variable.dtype)

    def add(self, op_type: str, inputs: dict[str, Any], slot: str = "Out", out: Any = None, **attrs: Any) -> Any:
        outputs = {slot: self.new(op_type) if out is None else out}
        if op_type in ("transpose2", "unsqueeze2"):
            outputs["XShape"] = self.new("shape")
        self.block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attrs)
        return outputs[slot]

    def constant(self, value: Any, dtype: Any) -> Any:
        attrs = literal_attributes(np.atleast_1d(value), dtype_name(dtype))
        return self.add("assign_value", {}, dtype=var_type(dtype), **attrs)

    def cast(self, x: Any, dtype: VarType) -> Any:
        return x if x.dtype == dtype else self.add("cast", {"X": x}, in_dtype=x.dtype, out_dtype=dtype)

    def bounds(self, plan: Plan, steps_name: str | None, first: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The slots and attributes for a plan's windows. `first` is the end that includes the first element."""
        table = []
        for axis, window in plan.windows.items():
            start, end, step = window.start, window.stop, 1 if window.step is None else window.step
            if axis in plan.dropped:
                end = start + 1 if isinstance(start, Value) or start != -1 else _END
            elif isinstance(step, Value) and (start is None or end is None):
                raise ValueError("a slice whose step is a tensor needs both its start and its end")
            forwards = isinstance(step, Value) or step > 0
            start, end = (
                (0 if forwards else -1) if start is None else start,
                (_END if forwards else first) if end is None else end,
            )
            table.append((start, end, step))
        inputs, attrs = {}, {"axes": list(plan.windows)}
        for name, column in zip(filter(None, ("starts", "ends", steps_name)), zip(*table)):
            attrs[name] = [-1 if isinstance(item, Value) else min(operator.index(item), _END) for item in column]
            if any(isinstance(item, Value) for item in column):
                inputs[f"{name.capitalize()}TensorList"] = [
                    self.cast(item, VarType.INT32) if isinstance(item, Value) else self.constant(number, "int32")
                    for item, number in zip(column, attrs[name])
                ]
        if steps_name != "steps":
            attrs["infer_flags"] = [-1 if any(isinstance(item, Value) for item in row) else 1 for row in table]
        return inputs, attrs

    def basic(self, plan: Plan) -> Any:
        out, new_axes, zero_dim = self.variable, list(plan.new_axes), dialect.current().zero_dim_scalars
        if plan.windows:
            strided = any(isinstance(w.step, Value) or w.step not in (None, 1) for w in plan.windows.values())
            inputs, attrs = self.bounds(plan, "strides" if strided else None, first=-1)
            attrs |= {"decrease_axis": plan.dropped, "zero_dim": zero_dim or None}
            out = self.add("strided_slice" if strided else "slice", {"Input": out, **inputs}, **attrs)
            if len(plan.dropped) == len(self.variable.shape) and not zero_dim:
                new_axes = new_axes[1:]  # One axis of size 1 is there already.
        return self.add("unsqueeze2", {"X": out}, axes=new_axes) if new_axes else out

    def coordinates(self, plan: Plan) -> dict[int, Any]:
        """An int64 index tensor for each axis that the plan's arrays and masks meet."""
        found = {}
        for position, item in plan.arrays.items():
            tensor = item if isinstance(item, Value) else self.constant(item, item.dtype)
            if not _is_mask(item):
                found[position] = self.cast(tensor, VarType.INT64)
                continue
            hits = self.add("where_index", {"Condition": tensor})
            for axis in range(span_of(item)):
                column = {"axes": [1], "starts": [axis], "ends": [axis + 1], "decrease_axis": [1]}
                found[position + axis] = self.add("slice", {"Input": hits}, **column)  # type: ignore[arg-type]
        if len(found) == 1:
            return found
        outputs = [self.new("index") for _ in found]
        return dict(zip(found, self.add("broadcast_tensors", {"X": list(found.values())}, out=outputs)))

    def transposed(self, x: Any, order: list[int]) -> Any:
        return x if order == sorted(order) else self.add("transpose2", {"X": x}, axis=order)


def _orders(coordinates: dict[int, Any], rank: int) -> tuple[list[int], list[int]]:
    """The order that brings the indexed axes to the front; and the one that then puts the result's axes in place.

    As in NumPy, the index's axes take the place of the indexed ones if those are neighbours, and else come first.
    """
    axes, depth = list(coordinates), len(next(iter(coordinates.values())).shape)
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    others = list(range(depth, depth + rank - len(axes)))
    return axes + [axis for axis in range(rank) if axis not in axes], [
        *others[:before],
        *range(depth),
        *others[before:],
    ]


def _declared_shape(variable: Any) -> tuple[int, ...]:
    return (-1,) if variable.type == VarType.LOD_TENSOR_ARRAY else tuple(variable.shape)


def getitem(value: Any, index: Any) -> Any:
    """`value[index]`."""
    plan, writer = parse(_declared_shape(value), index), _Writer(value)
    out = writer.basic(plan)
    if not plan.arrays:
        return out
    coordinates = writer.coordinates(plan)
    to_front, in_place = _orders(coordinates, len(out.shape))
    stacked = writer.add("stack", {"X": list(coordinates.values())}, "Y", axis=-1)
    return writer.transposed(
        writer.add("gather_nd", {"X": writer.transposed(out, to_front), "Index": stacked}), in_place
    )


def setitem(value: Any, index: Any, other: Any) -> None:
    """`value[index] = other`, where `other` is a tensor, an array or a number."""
    plan, writer = parse(tuple(value.shape), index), _Writer(value)
    source = writer.cast(other, value.dtype) if isinstance(other, Value) else writer.constant(other, value.dtype)
    if plan.arrays:
        window, coordinates = writer.basic(plan), writer.coordinates(plan)
        to_front, in_place = _orders(coordinates, len(window.shape))
        if in_place != sorted(in_place) and len(source.shape) < len(in_place):
            source = writer.add("unsqueeze2", {"X": source}, axes=list(range(len(in_place) - len(source.shape))))
        source = writer.transposed(source, np.argsort(in_place).tolist())
        inputs = {"x": writer.transposed(window, to_front), "indices": list(coordinates.values()), "value": source}
        source = writer.transposed(writer.add("index_put", inputs, "out"), np.argsort(to_front).tolist())
    inputs, attrs = writer.bounds(plan, "steps", first=-_END)
    attrs |= {"decrease_axes": plan.dropped, "none_axes": list(plan.new_axes.values()), "dtype": value.dtype}
    writer.add("set_value", {"Input": value, "ValueTensor": source, **inputs}, out=value, **attrs)
    if not mode.eager and isinstance(other, Value) and not other.stop_gradient:
        value.stop_gradient = False
