"""Lists whose length depends on a tensor.

Such a list stays the same Python object, so that every name for it follows, and its one item is then a TensorList.
`concat` and `stack` take that as it is. Rewritten code reaches it through `items`.
"""

from __future__ import annotations

import functools
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.dygraph.jit.converters import numbers
from fluid_on_torch.dygraph.jit.converters.conversion import is_symbolic, refuse
from fluid_on_torch.dygraph.jit.converters.kinds import Mismatch, TensorKind, common_kind
from fluid_on_torch.dygraph.jit.converters.numbers import Number, as_number, as_tensor
from fluid_on_torch.framework import Variable, emit, mode
from fluid_on_torch.layers.control_flow.tensor_array import ARRAY, create_array
from fluid_on_torch.layers.control_flow.while_loop import While


def _position(index: Any) -> Any:
    tensor = as_tensor(index, VarType.INT64, (1,))
    return tensor if tuple(tensor.shape) == (1,) else emit("reshape2", X=tensor, shape=[1])


class TensorList(Variable):
    """A tensor array, with the kind that its items have at one point of the code."""

    __slots__ = ("kind",)
    kind: TensorKind

    @classmethod
    def of(cls, array: Variable, kind: TensorKind) -> TensorList:
        twin = object.__new__(cls)
        twin.__dict__, twin.kind = array.__dict__, kind
        kind.describe(array)
        return twin

    @classmethod
    def holding(cls, values: list[Any], kind: TensorKind) -> TensorList:
        array = cls.of(create_array(kind.dtype), kind)
        if not dialect.current().saves_for_1_8:  # Paddle 2.6's executor keeps an array's length from run to run.
            emit("assign", X=cls.of(create_array(kind.dtype), kind), into={"Out": array})
        for index, value in enumerate(values):
            array.write(index, value)
        return array

    def length(self) -> Number:
        count = emit("lod_array_length", X=self, stop_gradient=True)
        return Number.of(as_tensor(count if numbers.scalar_shape() else count[0], VarType.INT32))

    def read(self, index: Any) -> Any:
        return self.kind.describe(emit("read_from_array", X=self, I=_position(index)))

    def write(self, index: Any, value: Any) -> None:
        emit("write_to_array", X=self.kind.tensor(value), I=_position(index), into={"Out": self})
        self.kind.describe(self)

    def add_span(self, source: TensorList, start: Any, stop: Any) -> None:
        """Append the items of another array from `start` up to `stop`."""
        index, end = emit("assign", X=_position(start)), _position(stop)
        going = emit("less_than", X=index, Y=end)
        with While(going).block():
            self.write(self.length(), source.read(index))
            emit("increment", X=index, step=1.0, into={"Out": index})
            emit("less_than", X=index, Y=end, into={"Out": going})


def array_in(value: Any) -> TensorList | None:
    """The tensor array that a list has become, or that `create_array` made."""
    if isinstance(value, Variable):
        is_array = value.type == ARRAY
        return TensorList.of(value, TensorKind(value.dtype, value.shape or (-1,))) if is_array else None
    if not isinstance(value, (list, tuple)) or not any(
        isinstance(item, TensorList) for item in (*value[:1], *value[-1:])
    ):
        return None
    if len(value) > 1:
        refuse("a list whose length depends on a tensor was joined to another: use append or extend")
    return TensorList.of(value[0], value[0].kind)


def kind_of_items(values: list[Any]) -> TensorKind:
    """The kind that covers some tensors, numbers, kinds and the items of TensorLists."""
    kinds = [value.kind if isinstance(value, TensorList) else value for value in values]
    return common_kind(*[functools.reduce(common_kind, kinds)] * 2)


def _kind_or_refuse(values: list[Any]) -> TensorKind:
    try:
        return kind_of_items(values)
    except Mismatch as mismatch:
        refuse(f"a list that depends on a tensor must hold tensors of one type, and it has {mismatch}")


class ListView:
    """A list or a tuple, as rewritten code indexes it and calls its methods."""

    def __init__(self, values: Any) -> None:
        self._values, self._array = values, array_in(values)

    def _as_array(self, *more: Any) -> TensorList:
        """The items as an array that can take `more` too."""
        if self._array is None:
            return TensorList.holding(self._values, _kind_or_refuse([*self._values, *more]))
        is_blank = isinstance(self._values, Variable) and self._array.op is None
        return TensorList.of(self._array, _kind_or_refuse([*[self._array] * (not (is_blank and more)), *more]))

    def _become(self, array: TensorList) -> None:
        if isinstance(self._values, list):
            self._values[:] = [array]
        elif array.name != self._values.name:
            emit("assign", X=array, into={"Out": self._values})

    def _from_start(self, index: Any, array: TensorList) -> Any:
        if is_symbolic(index):
            index = as_number(index, VarType.INT64)
            return index + (index < 0) * array.length()
        return array.length() + index if index < 0 else index

    def _bound(self, index: Any, default: Any, array: TensorList) -> Any:
        if index is None:
            return default
        inside = numbers.extreme("elementwise_min", [self._from_start(index, array), array.length()])
        return numbers.extreme("elementwise_max", [inside, 0])

    def _is_python(self, index: Any) -> bool:
        parts = (index.start, index.stop, index.step) if isinstance(index, slice) else (index,)
        return self._array is None and not any(map(is_symbolic, parts))

    def __getitem__(self, index: Any) -> Any:
        if self._is_python(index):
            return self._values[index]
        array = self._as_array()
        if not isinstance(index, slice):
            return array.read(self._from_start(index, array))
        if index.step is not None:
            refuse("a list that depends on a tensor can't be sliced with a step")
        part = TensorList.holding([], array.kind)
        part.add_span(array, self._bound(index.start, 0, array), self._bound(index.stop, array.length(), array))
        return [part]

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_python(index):
            self._values[index] = value
        elif isinstance(index, slice):
            refuse("a list that depends on a tensor can't be assigned by slices")
        else:
            (array := self._as_array(value)).write(self._from_start(index, array), value)
            self._become(array)

    def __delitem__(self, index: Any) -> None:
        if self._is_python(index):
            del self._values[index]
        else:
            self.pop(index)

    def pop(self, index: Any = -1) -> Any:
        if self._is_python(index):
            return self._values.pop(index)
        array = self._as_array()
        index, rest = self._from_start(index, array), TensorList.holding([], array.kind)
        item = array.read(index)
        rest.add_span(array, 0, index)
        rest.add_span(array, index + 1, array.length())
        self._become(rest)
        return item

    def append(self, value: Any) -> None:
        self.extend([value])

    def extend(self, values: Any) -> None:
        source = array_in(values)
        if self._array is None and source is None:
            self._values.extend(values)
            return
        added = list(values) if source is None else [source]
        array = self._as_array(*added)
        for value in added:
            array.write(array.length(), value) if source is None else array.add_span(source, 0, source.length())
        self._become(array)

    def copy(self) -> Any:
        return self._values.copy() if self._array is None else self[:]

    def __getattr__(self, name: str) -> Any:
        if self._array is not None and name != "clear":
            refuse(f"a list whose length depends on a tensor has no `{name}`")
        return getattr(self._values, name)


def items(value: Any) -> Any:
    """What to index, or call a list's method on, in place of `value`."""
    is_list = type(value) in (list, tuple, numbers.Shape) or (isinstance(value, Variable) and value.type == ARRAY)
    return ListView(value) if is_list and not mode.eager else value


def extend(values: Any, more: list[Any]) -> Any:
    """`values += [...]`."""
    if array_in(values) is None:
        values += more
    else:
        ListView(values).extend(more)
    return values


def concatenate(first: Any, second: Any) -> Any:
    """`first + second`, of which one is written as a list."""
    if array_in(first) is None and array_in(second) is None:
        return first + second
    ListView(joined := ListView(first).copy()).extend(second)
    return joined
