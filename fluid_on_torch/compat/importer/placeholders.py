"""Stand-ins for what Paddle has and we don't. They can be imported, passed around and subclassed, and raise when run.

Each has `__unsupported__ = True`. None gives an answer that the real object might not: a value refuses even `==`.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NoReturn

from fluid_on_torch.core.errors import UnsupportedError, format_origin, user_origin

OUTSIDE = "it is outside what fluid_on_torch covers"


def is_placeholder(value: object) -> bool:
    """Whether a value only stands for something of Paddle's."""
    return getattr(value, "__unsupported__", False) is True


def _refuse(path: str) -> NoReturn:
    origin = user_origin(1)
    used_at = f". It was used at:\n{format_origin(origin)}" if origin else ""
    raise UnsupportedError(f"{path} is not supported: {OUTSIDE}{used_at}")


def function_placeholder(path: str) -> Callable[..., NoReturn]:
    """A function that raises."""

    def function(*args: Any, **kwargs: Any) -> NoReturn:
        _refuse(path)

    function.__module__, _, function.__name__ = path.rpartition(".")
    function.__qualname__, function.__doc__ = function.__name__, f"Not supported: {OUTSIDE}."
    function.__unsupported__ = True  # type: ignore[attr-defined]
    return function


class _PlaceholderClass(abc.ABCMeta):
    """The type of class placeholders, and so of the classes that scripts derive from them."""

    @property
    def __unsupported__(cls) -> bool:
        return "_implemented_subclasses" in vars(cls)

    def __getattr__(cls, name: str) -> ValuePlaceholder:
        if name.startswith("_") or not cls.__unsupported__:
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return ValuePlaceholder(f"{cls.__module__}.{cls.__name__}.{name}")

    def register(cls, *args: Any, **kwargs: Any) -> Any:
        """Paddle's method of this name, which ABCMeta's would hide."""
        return _refuse(f"{cls.__module__}.{cls.__name__}.register") if cls.__unsupported__ else super().register(*args)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        if type.__subclasscheck__(cls, subclass):
            return True
        return cls.__unsupported__ and issubclass(subclass, vars(cls)["_implemented_subclasses"]())


def class_placeholder(path: str, implemented_subclasses: Callable[[], tuple[type, ...]], base: type = object) -> type:
    """A class whose constructor raises. Our classes that derive from it in Paddle pass `isinstance` here too."""
    module, _, name = path.rpartition(".")
    members = {"__init__": function_placeholder(path), "_implemented_subclasses": implemented_subclasses}
    return _PlaceholderClass(name, (base,), {"__module__": module, "__doc__": f"Not supported: {OUTSIDE}.", **members})


class ValuePlaceholder:
    """Any other object. Its attributes are placeholders too, and every operation on it raises."""

    __slots__ = ("_path",)
    __unsupported__ = True
    _path: str

    def __init__(self, path: str) -> None:
        object.__setattr__(self, "_path", path)

    def __repr__(self) -> str:
        return f"<{self._path}, which is not supported>"

    def __getattr__(self, name: str) -> ValuePlaceholder:
        if name.startswith("__"):
            raise AttributeError(name)
        return ValuePlaceholder(f"{self._path}.{name}")

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (class_placeholder(self._path, tuple),)

    def _used(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(self._path)

    __call__ = __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __setitem__ = __delitem__ = _used
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __instancecheck__ = __subclasscheck__ = _used
    __str__ = __format__ = __fspath__ = __int__ = __index__ = __float__ = __enter__ = __exit__ = __setattr__ = _used
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __mod__ = _used
    __or__ = __ror__ = __and__ = __rand__ = __neg__ = _used
