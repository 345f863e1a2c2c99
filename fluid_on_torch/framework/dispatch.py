"""`emit`, the one way in which an op is applied, and the per-thread stack that decides what then happens.

    emit ─ interceptors (autocast, tracing, comparing) ─ backend: static appends the op, eager runs it

A thread's interceptors are its own. Its other settings are the process's, unless it has opened a guard: so a loader's
thread follows the script into dygraph mode, while a thread that saves a model disturbs no other.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.core.flags import FLAGS
from fluid_on_torch.core.places import Place, as_place, device_of, make_current
from fluid_on_torch.ops.schema.registry import OpDef, lookup

Interceptor = Callable[[Any, Callable[[Any], dict[str, Any]]], dict[str, Any]]
"""Gets an `eager.Call` and the function that carries it out. It may pass on another call, and returns the outputs."""


class Backend(Protocol):
    """The bottom of the stack. It takes `emit`'s arguments."""

    def __call__(
        self,
        definition: OpDef,
        arguments: dict[str, Any],
        outputs: Any,
        into: Mapping[str, Any] | None,
        stop_gradient: bool,
        name: str | None,
        layer: str | None,
        count: int,
    ) -> Any: ...


class Tracer(Protocol):
    """What turns dygraph code into a Program, and so must know when that code reads a tensor's value."""

    def value_is_read(self, tensor: Any) -> None: ...

    def value_is_shown(self, tensor: Any) -> None: ...

    def convert(self, function: Any) -> Any:
        """What a Layer is to call in place of its `forward` or of a hook."""


class _ChosenByDialect:
    """The mode at the start. It is looked up on first use, since a script chooses its dialect after importing us."""

    def __get__(self, instance: Any, owner: Any) -> bool:
        owner.eager = dialect.current().starts_in_dygraph
        return owner.eager


class Mode(threading.local):
    """The class holds the process's settings, and the instance those that a thread has made its own."""

    eager: bool = _ChosenByDialect()  # type: ignore[assignment]
    """True in dygraph mode."""
    training = True
    """False once any Layer's `eval` was called, until a `train`. In 1.8 `no_grad` clears it too."""
    place: Place = as_place(None)
    device: torch.device = device_of(place)
    """Where eager ops create their tensors."""
    interceptors: tuple[Interceptor, ...] = ()
    """Outermost first. Ops that an interceptor runs are intercepted too."""
    tracer: Tracer | None = None

    def in_dygraph_mode(self) -> bool:
        """Whether layers run at once."""
        return self.eager

    def set(self, **settings: Any) -> None:
        """Change settings for the process, or for this thread while it is inside a guard of its own."""
        for name, value in settings.items():
            setattr(self if name in vars(self) else Mode, name, value)

    @contextlib.contextmanager
    def own(self, **settings: Any) -> Iterator[None]:
        """Settings for this thread alone, for the length of a block."""
        mine = vars(self)
        before = {name: mine[name] for name in settings if name in mine}
        mine.update(settings)
        try:
            yield
        finally:
            for name in settings:
                mine.pop(name, None)
            mine.update(before)

    @contextlib.contextmanager
    def shared(self, **settings: Any) -> Iterator[None]:
        """Settings for the length of a block. If it is the main thread's block, the other threads follow it."""
        if threading.current_thread() is not threading.main_thread():
            with self.own(**settings):
                yield
            return
        before = {name: getattr(self, name) for name in settings}
        self.set(**settings)
        try:
            yield
        finally:
            self.set(**before)

    def switch(self, run_at_once: bool, new_place: Any = None) -> None:
        """Enter dygraph or static mode, and move eager tensors' default place if one is given."""
        self.set(eager=run_at_once, **({} if new_place is None else self._placed(new_place)))

    @contextlib.contextmanager
    def guard(self, run_at_once: bool, new_place: Any = None, *, shared: bool = False) -> Iterator[None]:
        """`switch`, for the length of a block. With `shared` it is the script's own block, which its threads follow."""
        with (self.shared if shared else self.own)(eager=run_at_once, **self._placed(new_place)):
            yield

    def _placed(self, place: Any) -> dict[str, Any]:
        if place is None:
            return {"place": self.place, "device": self.device}
        make_current(device := device_of(place))
        return {"place": as_place(place), "device": device}


mode = Mode()
backends: dict[bool, Backend] = {}
"""By `mode.eager`. Both make tensors, whose methods emit ops, so the package's `__init__.py` joins them to this."""
callers: dict[tuple[str, Any, dialect.Dialect | None], Callable[..., Any]] = {}
"""By op type, outputs and dialect, the functions that the eager backend has written. They take `emit`'s slots."""


def direct_caller(op_type: str, outputs: Any = None) -> Callable[..., Any] | None:
    """The function that runs this op on eager tensors, if nothing now stands between `emit` and it."""
    if mode.eager and mode.training and not (mode.interceptors or FLAGS["FLAGS_check_nan_inf"]):
        return callers.get((op_type, outputs, dialect._chosen))
    return None


def in_dygraph_mode() -> bool:
    """Whether layers run at once."""
    return mode.eager


@contextlib.contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Pass every eager op that this thread runs inside the block through `interceptor`."""
    with mode.own(interceptors=(*mode.interceptors, interceptor)):
        yield


def emit(
    op_type: str,
    /,
    *,
    name: str | None = None,
    layer: str | None = None,
    outputs: str | tuple[str, ...] | None = None,
    into: Mapping[str, Any] | None = None,
    count: int = 1,
    stop_gradient: bool = False,
    **arguments: Any,
) -> Any:
    """Append an op to the current block, or run it now in dygraph mode, and return its first output.

    `arguments` are the op's input slots and attributes, under the kernel's parameter names; None leaves one out.

    name:          new variables are called `<name>.tmp_<n>`. By default a name is generated from `layer`,
                   and `layer` is by default the op type.
    outputs:       the slot to return, or a tuple of them. They are created first, and in this order.
    into:          existing variables to write, by slot. None there makes a new one.
    count:         how many variables a list output has.
    stop_gradient: cut the new variables off from the gradient.
    """
    if not (into or stop_gradient) and (call := direct_caller(op_type, outputs)):
        return call(**arguments)
    return backends[mode.eager](lookup(op_type), arguments, outputs, into, stop_gradient, name, layer, count)
