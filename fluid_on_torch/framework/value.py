"""What layers take and return: a Variable of a Program, or an eager tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any


class Value:
    """The base of Variable and VarBase, which gives both their Python operators."""

    __slots__ = ()

    if TYPE_CHECKING:
        # Each subclass provides name, shape, dtype, type, lod_level, persistable and stop_gradient in its own way.
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
