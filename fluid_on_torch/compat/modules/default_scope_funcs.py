"""`fluid.default_scope_funcs`: a stack of nested Scopes for each thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

from fluid_on_torch.core.scope import Scope, ScopeVariable

__all__ = ["enter_local_scope", "find_var", "get_cur_scope", "leave_local_scope", "scoped_function", "var"]


class _Innermost(threading.local):
    def __init__(self) -> None:
        self.scope = Scope()


_innermost = _Innermost()


def get_cur_scope() -> Scope:
    return _innermost.scope


def enter_local_scope() -> None:
    _innermost.scope = Scope(_innermost.scope)


def leave_local_scope() -> None:
    if _innermost.scope._parent is None:
        raise RuntimeError("leave_local_scope: no local scope was entered")
    _innermost.scope = _innermost.scope._parent


def var(name: str) -> ScopeVariable:
    return _innermost.scope.var(name)


def find_var(name: str) -> ScopeVariable | None:
    return _innermost.scope.find_var(name)


def scoped_function(func: Callable[[], object]) -> None:
    """Call `func` in a local scope of its own."""
    enter_local_scope()
    try:
        func()
    finally:
        leave_local_scope()
