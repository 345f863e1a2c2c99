"""`paddle.compat`: helpers that hid the differences between Python 2 and 3."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

int_type = long_type = int


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Decode bytes, or the bytes in a list, a set or a dict. Anything else is returned as it is."""

    def decode(item: Any) -> Any:
        return item.decode(encoding) if isinstance(item, bytes) else item

    if not isinstance(obj, dict):
        return _convert(obj, decode, inplace)
    decoded = {decode(key): decode(value) for key, value in obj.items()}
    if inplace:
        obj.update(decoded)
    return obj if inplace else decoded


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Encode a str, or those in a list or a set."""
    return _convert(
        obj, lambda item: item if item is None or isinstance(item, bytes) else item.encode(encoding), inplace
    )


def _convert(obj: Any, convert: Callable[[Any], Any], inplace: bool) -> Any:
    if not isinstance(obj, (list, set)):
        return convert(obj)
    items = [convert(item) for item in obj]
    if not inplace:
        return items if isinstance(obj, list) else set(items)
    obj.clear()
    (obj.extend if isinstance(obj, list) else obj.update)(items)
    return obj


def round(x: float, d: int = 0) -> float:
    """Round to `d` decimals with halves going away from zero, as Python 2 did."""
    return math.copysign(math.floor(abs(x) * 10**d + 0.5) / 10**d, x)


def floor_division(x: Any, y: Any) -> Any:
    """`x // y`."""
    return x // y


def get_exception_message(exc: BaseException) -> str:
    """The text of an exception."""
    if exc is None:
        raise AssertionError("get_exception_message: exc must be an exception, got None")
    return str(exc)
