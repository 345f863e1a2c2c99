"""Attribute types. A kernel declares them by its annotations, and model files store them by number."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

Long = Annotated[int, "64 bits"]
"""An int that model files store in 64 bits."""
Ints = Sequence[int]
Longs = Annotated[Sequence[int], "64 bits"]
Floats = Sequence[float]
Doubles = Annotated[Sequence[float], "64 bits"]
"""Floats that keep 64 bits. Only Paddle 2.x reads model files that hold them."""
Bools = Sequence[bool]
Strings = Sequence[str]


class AttrType(enum.IntEnum):
    """Attribute types, numbered as in Paddle's model files."""

    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    STRINGS = 5
    BOOL = 6
    BOOLS = 7
    BLOCK = 8
    LONG = 9
    BLOCKS = 10
    LONGS = 11
    FLOAT64S = 12
    FLOAT64 = 15


BY_ANNOTATION: dict[Any, AttrType] = {
    int: AttrType.INT,
    float: AttrType.FLOAT,
    str: AttrType.STRING,
    bool: AttrType.BOOL,
    Long: AttrType.LONG,
    Ints: AttrType.INTS,
    Longs: AttrType.LONGS,
    Floats: AttrType.FLOATS,
    Doubles: AttrType.FLOAT64S,
    Bools: AttrType.BOOLS,
    Strings: AttrType.STRINGS,
}
ITEM_TYPES = {
    AttrType.INTS: AttrType.INT,
    AttrType.LONGS: AttrType.LONG,
    AttrType.FLOATS: AttrType.FLOAT,
    AttrType.FLOAT64S: AttrType.FLOAT64,
    AttrType.BOOLS: AttrType.BOOL,
    AttrType.STRINGS: AttrType.STRING,
    AttrType.BLOCKS: AttrType.BLOCK,
}
_ARRAY_TYPES = {
    AttrType.INTS: "int32",
    AttrType.LONGS: "int64",
    AttrType.FLOATS: "float32",
    AttrType.FLOAT64S: "float64",
}
_FLOAT32_MAX = float(np.finfo(np.float32).max)

HINTS = frozenset(
    """op_role op_role_var op_namescope op_callstack op_device use_cudnn use_mkldnn use_gpudnn use_addto force_cpu
    workspace_size_MB exhaustive_search mkldnn_data_type with_quant_attr""".split()  # noqa: SIM905
)
"""Attributes that any op may carry and that never change its result: bookkeeping, and choices of kernel or device."""


def type_of(value: Any) -> AttrType:
    """The type for an attribute that no kernel declares."""
    if isinstance(value, (list, tuple, range, np.ndarray)):
        items = {type_of(item) for item in value} or {AttrType.INT}
        item = AttrType.FLOAT if AttrType.FLOAT in items else max(items)
        return next(plural for plural, single in ITEM_TYPES.items() if single == item)
    if isinstance(value, (bool, np.bool_)):
        return AttrType.BOOL
    if isinstance(value, numbers.Integral):
        return AttrType.INT if -(2**31) <= int(value) < 2**31 else AttrType.LONG
    if isinstance(value, (str, bytes)):
        return AttrType.STRING
    return AttrType.BLOCK if hasattr(value, "ops") else AttrType.FLOAT


def coerce(value: Any, kind: AttrType) -> Any:
    """`value` as Paddle stores an attribute of this type. Floats are rounded to 32 bits, as they are there."""
    if kind in ITEM_TYPES:
        if isinstance(value, np.ndarray):
            if value.dtype.name == _ARRAY_TYPES.get(kind):  # Pretrained weights come this way, by the million.
                return value.ravel().tolist()
            value = value.ravel().tolist()
        if not isinstance(value, (list, tuple, range)):
            raise TypeError(f"expected a list, got {value!r}")
        return [coerce(item, ITEM_TYPES[kind]) for item in value]
    if kind == AttrType.BLOCK:
        return value
    if kind == AttrType.STRING:
        if not isinstance(value, (str, bytes)):
            raise TypeError(f"expected a string, got {value!r}")
        return value if isinstance(value, str) else value.decode(errors="surrogateescape")
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, (numbers.Real, np.bool_)):
        raise TypeError(f"expected a number, got {value!r}")
    if kind in (AttrType.INT, AttrType.LONG):
        return int(value)  # type: ignore[arg-type]
    if kind == AttrType.BOOL:
        return bool(value)
    number = float(value)
    return float(np.float32(number)) if kind == AttrType.FLOAT and abs(number) <= _FLOAT32_MAX else number
