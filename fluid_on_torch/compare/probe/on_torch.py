"""Attaching the probe to this library, a module at a time as the script comes to import it."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from .pinning import RANDOM_OPS
from .session import Session


def attach(session: Session, when_imported: Callable[..., None]) -> None:
    """Nothing is imported early, since the script's first import settles the dialect."""
    session.write("about", engine=f"fluid_on_torch {sys.modules['fluid_on_torch'].__version__}")

    @functools.cache
    def eager() -> Any:
        from fluid_on_torch.framework import mode

        from .eager import Eager

        return Eager(session, lambda: mode.training)

    @functools.cache
    def static() -> Any:
        from fluid_on_torch.runtime import executor, feeding

        from .static import Static

        api = types.SimpleNamespace(**vars(executor), as_numpy=feeding.as_numpy)
        return Static(session, api, lambda op: [frame[:2] for frame in op._origin])

    def on_framework(framework: Any) -> None:
        from fluid_on_torch.core import departures, dialect, seeding

        departures.listeners.append(
            lambda name, _: session.note(f"the run met a fault of Paddle's. {departures.describe(name)}")
        )
        session.pins.global_stream = seeding.has_global_stream()
        session.write("about", api=dialect.current().name, global_stream=session.pins.global_stream)
        eager().attach_tensor(framework.VarBase)
        framework.mode.set(interceptors=(functools.partial(_intercept, session, eager()),))

    callbacks = {
        "framework": on_framework,
        "runtime.executor": lambda module: static().attach(module.Executor),
        "runtime.parallel.compiled_program": lambda module: static().attach_compiled(module.CompiledProgram),
        "optimizer.base": lambda module: eager().attach_optimizer(module.Optimizer),
        "v2.optimizer.base": lambda module: eager().attach_optimizer(module.Optimizer),
    }
    for name, callback in callbacks.items():
        when_imported(f"fluid_on_torch.{name}", callback)
    when_imported("torch", lambda _: _watch_torch(session))


def _watch_torch(session: Session) -> None:
    """For a script that calls torch's `backward` itself. The hooks stay until the process ends."""
    from fluid_on_torch.compare.plain.watching import Watcher

    settings = dict(session.plain)
    limit = settings.pop("limit", session.limit)

    def on_step(loss: Any) -> None:
        session.limit = limit
        session.step([("loss", loss)])

    watcher = Watcher(session.write, on_step, session.deep_steps, **settings)
    session.hooks.enter_context(watcher.watching(at_once=False))
    session.at_end.append(watcher.finish)


def _intercept(session: Session, eager: Any, call: Any, proceed: Any) -> Any:
    from fluid_on_torch.framework.eager.codegen import listed

    op_type, outputs = call.definition.type, {}
    if op_type in RANDOM_OPS:
        call = call._replace(arguments=call.arguments | session.pins.changes(op_type, call.attrs))
    if not eager.wants_ops:
        return proceed(call)

    def run() -> list[Any]:
        outputs.update(proceed(call))
        return [tensor for given in outputs.values() for tensor in listed(given) if tensor is not None]

    eager.run_op(op_type, call.attrs, [tensor for given in call.inputs.values() for tensor in given], run)
    return outputs
