"""Scopes: where persistable variables keep their values between runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.names import as_text
from fluid_on_torch.core.tensors import LoDTensor, LoDTensorArray, SelectedRows, holder_of, value_of
from fluid_on_torch.core.values import LoD, SparseRows, TensorArray


class ScopeVariable:
    """One entry of a Scope. Its `holder` is a LoDTensor, SelectedRows, a LoDTensorArray or any other object."""

    __slots__ = ("holder", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.holder: Any = None

    def _held(self, kind: type) -> Any:
        if self.holder is None:
            self.holder = kind()
        if not isinstance(self.holder, kind):
            raise InvalidArgumentError(f"{self.name} holds a {type(self.holder).__name__}, not a {kind.__name__}")
        return self.holder

    def get_tensor(self) -> LoDTensor:
        return self._held(LoDTensor)

    def get_selected_rows(self) -> SelectedRows:
        return self._held(SelectedRows)

    def get_lod_tensor_array(self) -> LoDTensorArray:
        return self._held(LoDTensorArray)

    def get_fetch_list(self) -> list[Any]:
        return self._held(list)

    def get_int(self) -> Any:
        return self.holder

    def set_int(self, value: Any) -> None:
        self.holder = value

    get_float = get_lod_rank_table = get_reader = get_int
    set_float = set_int

    def is_int(self) -> bool:
        return isinstance(self.holder, int)

    def is_float(self) -> bool:
        return isinstance(self.holder, float)

    def store(self, value: Any, lod: LoD = ()) -> None:
        """Take a kernel's value, in the present holder if it is of the right kind, since scripts may have kept it."""
        holder = self.holder
        if isinstance(holder, LoDTensor) and hasattr(value, "dtype"):
            holder.assign(value)
            holder.offsets = lod
        elif (isinstance(value, SparseRows) and isinstance(holder, SelectedRows)) or (
            isinstance(value, TensorArray) and isinstance(holder, LoDTensorArray)
        ):
            holder.assign(value)  # type: ignore[arg-type]
        elif isinstance(holder, SelectedRows) and holder.value() is None and hasattr(value, "dtype"):
            holder.get_tensor().assign(value)  # An initializer fills the values, and leaves the rows to be named later.
        elif value is not None:
            self.holder = holder_of(value, lod)


class Scope:
    """Variables by name. A name that is not here is looked for in the parent."""

    def __init__(self, parent: Scope | None = None) -> None:
        self._variables: dict[str, ScopeVariable] = {}
        self._parent = parent
        self._children: list[Scope] = []
        self._frozen = False
        """A promise that only runs of Programs change it, and not its weights. A predictor makes it."""

    def var(self, name: str | bytes) -> ScopeVariable:
        """The variable of this name in this very Scope, created if need be."""
        name = as_text(name)
        return self._variables.get(name) or self._variables.setdefault(name, ScopeVariable(name))

    def find_var(self, name: str | bytes) -> ScopeVariable | None:
        found = self._variables.get(as_text(name))
        return self._parent.find_var(name) if found is None and self._parent is not None else found

    def value(self, name: str) -> Any:
        """What kernels get for a name, without a copy; None if it has no value."""
        found = self.find_var(name)
        return None if found is None else value_of(found.holder)

    def persistent(self, name: str) -> ScopeVariable:
        """The variable of this name in whichever Scope has it, or else a new one in the outermost."""
        return self._variables.get(name) or (self._parent.persistent(name) if self._parent else self.var(name))

    def store(self, name: str, value: Any, lod: LoD = ()) -> None:
        """Give a persistent variable a value that nobody else may write to."""
        self.persistent(name).store(value, lod)

    def local_var_names(self) -> list[str]:
        return list(self._variables)

    def erase(self, names: Sequence[str]) -> None:
        for name in names:
            self._variables.pop(name, None)

    def new_scope(self) -> Scope:
        self._children.append(Scope(self))
        return self._children[-1]

    def _kids(self) -> list[Scope]:
        return list(self._children)

    def drop_kids(self) -> None:
        self._children.clear()

    def _remove_from_pool(self) -> None:
        """Nothing to do: a Scope lives as long as something refers to it."""


g_scope = Scope()


def global_scope() -> Scope:
    """The Scope that executors use when they are given none."""
    if not isinstance(g_scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, and the one that is open was given {g_scope!r}")
    return g_scope


def _switch_scope(scope: Scope) -> Scope:
    global g_scope
    left, g_scope = g_scope, scope
    return left


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global one inside the block. As in Paddle, anything will do until something is run."""
    left = _switch_scope(scope)
    try:
        yield
    finally:
        _switch_scope(left)
