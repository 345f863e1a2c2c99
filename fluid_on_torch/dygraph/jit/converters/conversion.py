"""The tracer while converted code builds a Program."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NoReturn

from fluid_on_torch.core.errors import Origin, UnsupportedError, format_origin
from fluid_on_torch.dygraph.jit.state import Snapshot, is_library
from fluid_on_torch.framework import Value, VarBase, default_main_program, mode


def is_symbolic(value: Any) -> bool:
    """Whether this is a tensor whose value is known only when the Program runs."""
    return isinstance(value, Value) and not mode.eager


def users_line(frames: Iterable[tuple[FrameType, int]]) -> Origin:
    """The first of these frames that is in no library."""
    for frame, line in frames:
        if not is_library(frame.f_globals.get("__name__")):
            return ((frame.f_code.co_filename, line, frame.f_code.co_name),)
    return ()


def explain(reason: str, origin: Origin | None = None) -> str:
    """A reason, and the user's line that it is about."""
    line = format_origin(users_line(traceback.walk_stack(sys._getframe())) if origin is None else origin[:1])
    return f"{reason}. The line is:\n{line}" if line else reason


class Conversion:
    """What is known of one build, beside its Program."""

    def __init__(self, convert: Callable[[Any], Any] = lambda function: function) -> None:
        self._convert = convert
        self.fault: Exception | None = None
        """Why there is no Program. It is kept here, since the user's code may catch the exception."""
        self.inexact: str | None = None
        """Why the Program, which can be saved, wouldn't do all that the Python does at each call."""
        self.cleanup = contextlib.ExitStack()
        self._met: dict[int, Any] = {}
        self._snapshots: list[Snapshot] = []

    def convert(self, function: Any) -> Any:
        return self._convert(function)

    def value_is_read(self, tensor: Value) -> None:
        if not isinstance(tensor, VarBase):
            refuse("it reads a tensor's value in Python, and a Program holds only ops")
        self.differs("it reads the value of a stored tensor in Python")

    def value_is_shown(self, tensor: Value) -> None:
        self.differs("it puts a tensor's value into a string")

    def differs(self, reason: str, origin: Origin | None = None) -> None:
        self.inexact = self.inexact or explain(reason, origin)

    def meet(self, callee: Any) -> None:
        """Watch what a function or a Layer can reach, from before it runs."""
        self._met[id(callee)] = callee
        for snapshot in self._snapshots:
            snapshot.add(callee)

    @contextlib.contextmanager
    def watching(self, *roots: Any) -> Iterator[Snapshot]:
        """Notice changes to Python's state. An exception that leaves the block undoes them, and fails the build."""
        self._snapshots.append(snapshot := Snapshot([*roots, *self._met.values()]))
        try:
            yield snapshot
        except Exception as error:
            snapshot.restore()
            self.fault = self.fault or error
            raise
        finally:
            self._snapshots.pop().close()

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back the ops and blocks that are built from now on."""
        program = default_main_program()
        block, fault = program.current_block(), self.fault
        ops, blocks = len(block.ops), len(program.blocks)

        def undo() -> None:
            del block.ops[ops:], program.blocks[blocks:]
            program._edited()
            self.fault = fault

        return undo


def current() -> Conversion:
    return mode.tracer if isinstance(mode.tracer, Conversion) else Conversion()


def refuse(reason: str, origin: Origin | None = None) -> NoReturn:
    """Fail the build, at the user's line."""
    error, conversion = UnsupportedError(explain(f"this code can't become a Program: {reason}", origin)), current()
    conversion.fault = conversion.fault or error
    raise error
