"""Attaching the probe to the real Paddle."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from .pinning import RANDOM_OPS
from .session import Session

_HOLDERS_OF_OPS = ("_C_ops", "_legacy_C_ops")
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def attach(session: Session, when_imported: Callable[..., None]) -> None:
    """Wait for the script to import Paddle, since it may first set variables that Paddle reads."""
    when_imported("paddle", lambda paddle: _attach(session, paddle))


def _attach(session: Session, paddle: Any) -> None:
    from .eager import Eager
    from .static import Static

    version = paddle.__version__
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    api = "1.8" if release < (2,) else "2.3" if release < (2, 5) else "2.6"
    session.pins.global_stream = release >= (2,)
    session.write("about", engine=f"Paddle {version}", api=api, global_stream=session.pins.global_stream)
    fluid = importlib.import_module("paddle.base" if hasattr(paddle, "base") else "paddle.fluid")
    static = Static(session, fluid.executor, lambda op: _origin(op, innermost_first=api == "1.8"))
    static.attach(fluid.Executor)
    static.attach_compiled(fluid.CompiledProgram)
    eager = Eager(session, lambda: getattr(fluid.framework._dygraph_tracer(), "_train_mode", True))
    if release < (2,):
        _seed_programs(fluid, session.seed)
        eager.attach_tensor(fluid.core.VarBase)
        _intercept_ops(session, fluid, eager, fluid.core.VarBase, [fluid.core.ops])
    else:
        paddle.seed(session.seed)
        eager.attach_tensor(paddle.Tensor)
        for optimizer in _with_subclasses(paddle.optimizer.Optimizer):  # Some have a `step` of their own.
            eager.attach_optimizer(optimizer)
        holders = [getattr(fluid.core, "ops", None), *(getattr(paddle, name, None) for name in _HOLDERS_OF_OPS)]
        _intercept_ops(session, fluid, eager, paddle.Tensor, [holder for holder in holders if holder])
    if hasattr(fluid, "optimizer"):
        eager.attach_optimizer(fluid.optimizer.Optimizer)
    _watch_devices(session, fluid)

    def shuffle(original: Any, *args: Any, **kwargs: Any) -> Any:
        session.unpinned(original.__name__, "Paddle seeds it from the clock")
        return original(*args, **kwargs)

    for name in ("local_shuffle", "global_shuffle"):
        session.wrap(fluid.dataset.InMemoryDataset, name, shuffle)


def _with_subclasses(base: Any) -> list[type]:
    return [base, *(found for child in base.__subclasses__() for found in _with_subclasses(child))]


def _seed_programs(fluid: Any, seed: int) -> None:
    create = fluid.Program.__init__

    def create_seeded(program: Any) -> None:
        create(program)
        program.random_seed = seed

    fluid.Program.__init__ = create_seeded
    for program in (fluid.default_main_program(), fluid.default_startup_program()):
        program.random_seed = seed


def _watch_devices(session: Session, fluid: Any) -> None:
    create = fluid.CUDAPlace.__init__

    def create_place(place: Any, *args: Any) -> None:
        session.pins.other_streams = "Paddle draws other numbers on a GPU; record on the CPU"
        create(place, *args)

    fluid.CUDAPlace.__init__ = create_place


def _origin(op: Any, innermost_first: bool) -> list[tuple[str, int]]:
    texts = op.desc.attr("op_callstack") if op.has_attr("op_callstack") else []
    frames = [(match.group(1), int(match.group(2))) for match in map(_FRAME.search, texts) if match]
    return frames if innermost_first else frames[::-1]


def _intercept_ops(session: Session, fluid: Any, eager: Any, tensor_type: type, holders: list[Any]) -> None:
    """Paddle runs an eager op through its tracer, or through a function of one of the modules `holders`."""

    def tensors(value: Any) -> Iterator[Any]:
        if isinstance(value, tensor_type):
            yield value
        elif isinstance(value, (list, tuple, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                yield from tensors(item)

    tracer = fluid.dygraph.tracer.Tracer
    trace = tracer.trace_op

    def trace_op(self: Any, type: str, inputs: Any, outputs: Any, attrs: Any, *args: Any, **kwargs: Any) -> None:
        if type in RANDOM_OPS:
            attrs = {**attrs, **session.pins.changes(type, attrs)}

        def run() -> list[Any]:
            trace(self, type, inputs, outputs, attrs, *args, **kwargs)
            return list(tensors(outputs))

        if eager.wants_ops:
            eager.run_op(type, attrs, list(tensors(inputs)), run)
        else:
            run()

    def intercepted(op_type: str, function: Any, has_names: bool) -> Any:
        def call(*args: Any) -> Any:
            start = next((index for index, item in enumerate(args) if isinstance(item, str)), len(args))
            start = start if has_names else len(args)
            attrs, results = dict(zip(args[start::2], args[start + 1 :: 2])), []
            if op_type in RANDOM_OPS and has_names:
                attrs.update(session.pins.changes(op_type, attrs))

            def run() -> list[Any]:
                results.append(function(*args[:start], *[item for pair in attrs.items() for item in pair]))
                return list(tensors(results))

            if eager.wants_ops:
                eager.run_op(op_type, attrs, list(tensors(args[:start])), run)
            else:
                run()
            return results[0]

        return call

    tracer.trace_op = trace_op
    sees_all = session.deep_steps or session.weights_path
    for holder in holders:
        for name, function in list(vars(holder).items()):
            if inspect.isbuiltin(function) and (name in RANDOM_OPS or (sees_all and not name.startswith("_"))):
                # From 2.4 on, `_C_ops` takes attributes by position, and `_legacy_C_ops` has the old form.
                is_later = holder.__name__ == "paddle._C_ops" and holder is not holders[-1]
                setattr(holder, name, intercepted(name, function, not (is_later or name.startswith("final_state_"))))
