"""Attaching the probe to the real Paddle."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from .pinning import RANDOM_OPS
from .session import Session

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
    session.write("about", engine=f"Paddle {version}", api=api)
    fluid = importlib.import_module("paddle.base" if hasattr(paddle, "base") else "paddle.fluid")
    _seed_programs(fluid, session.seed)
    static = Static(session, fluid.executor, lambda op: _origin(op, innermost_first=api == "1.8"))
    static.attach(fluid.Executor)
    static.attach_compiled(fluid.CompiledProgram)
    eager = Eager(session, lambda: getattr(fluid.framework._dygraph_tracer(), "_train_mode", True))
    if api == "1.8":
        eager.attach_tensor(fluid.core.VarBase)
        eager.attach_optimizer(fluid.optimizer.Optimizer)
        _intercept_ops(session, fluid, eager)
        _watch_devices(session, fluid)
    else:
        paddle.seed(session.seed)
        eager.attach_tensor(paddle.Tensor)
        session.note(
            f"random ops and initializers can't be pinned: Paddle {version} draws other numbers than 1.8. "
            "Load the initial weights from a file, and turn dropout off"
        )
        if session.deep_steps or session.weights_path:
            session.note(f"--deep and --weights don't see dygraph code on Paddle {version}")

    def shuffle(original: Any, *args: Any, **kwargs: Any) -> Any:
        session.unpinned(original.__name__, "Paddle seeds it from the clock")
        return original(*args, **kwargs)

    for name in ("local_shuffle", "global_shuffle"):
        session.wrap(fluid.dataset.InMemoryDataset, name, shuffle)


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


def _intercept_ops(session: Session, fluid: Any, eager: Any) -> None:
    """Paddle 1.8 runs an eager op through its tracer, or through a function of `core.ops`."""

    def tensors(value: Any) -> Iterator[Any]:
        if isinstance(value, fluid.core.VarBase):
            yield value
        elif isinstance(value, (list, tuple, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                yield from tensors(item)

    tracer = fluid.dygraph.tracer.Tracer
    trace = tracer.trace_op

    def trace_op(self: Any, type: str, inputs: Any, outputs: Any, attrs: Any, stop_gradient: bool = False) -> None:
        if type in RANDOM_OPS:
            attrs = {**attrs, **session.pins.changes(type, attrs)}

        def run() -> list[Any]:
            trace(self, type, inputs, outputs, attrs, stop_gradient)
            return list(tensors(outputs))

        if eager.wants_ops:
            eager.run_op(type, attrs, list(tensors(inputs)), run)
        else:
            run()

    def intercepted(op_type: str, function: Any) -> Any:
        def call(*args: Any) -> Any:
            start = next((index for index, item in enumerate(args) if isinstance(item, str)), len(args))
            attrs, results = dict(zip(args[start::2], args[start + 1 :: 2])), []
            if op_type in RANDOM_OPS:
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
    for name, function in list(vars(fluid.core.ops).items()):
        if name in RANDOM_OPS or ((session.deep_steps or session.weights_path) and not name.startswith("_")):
            setattr(fluid.core.ops, name, intercepted(name, function))
