"""Paddle's exception types, and the script lines that errors point to."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from types import FrameType

Origin = tuple[tuple[str, int, str], ...]
"""Frames of user code as (file, line, function), innermost first."""

_OURS = (os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep, contextlib.__file__, "<")


class EnforceNotMet(Exception):
    """An op could not be built or run."""


class EOFException(Exception):
    """A started reader has no more batches."""


class InvalidArgumentError(EnforceNotMet, ValueError):
    """Bad input to an op. Paddle 1.8 raises EnforceNotMet here and 2.x ValueError, so this is both."""


class PreconditionError(InvalidArgumentError, RuntimeError):
    """Input that is well formed, but not enough for the task. Paddle 2.x raises RuntimeError for that."""


class FileError(InvalidArgumentError, RuntimeError):
    """A saved file is missing, damaged or doesn't fit. Paddle's loaders raise each of this class's bases for that."""


class UnsupportedError(EnforceNotMet, NotImplementedError):
    """Something that Paddle does and fluid_on_torch does not."""


def require_posix(what: str, advice: str) -> None:
    """Refuse, on Windows, what needs `fork` or process groups."""
    if not hasattr(os, "fork"):
        raise UnsupportedError(f"{what} needs fork, which this system lacks: {advice}")


def user_origin(depth: int = 4) -> Origin:
    """The innermost `depth` frames on the stack that are not this package's."""
    found: list[tuple[str, int, str]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(found) < depth:
        code = frame.f_code
        if not code.co_filename.startswith(_OURS) or code.co_filename.startswith(("<ipython", "<stdin", "<string")):
            found.append((code.co_filename, frame.f_lineno, code.co_name))
        frame = frame.f_back
    return tuple(found)


def format_origin(origin: Origin) -> str:
    """The frames as a traceback shows them, outermost first."""
    lines = []
    for file, line, function in reversed(origin):
        lines.append(f'  File "{file}", line {line}, in {function}')
        if source := linecache.getline(file, line).strip():
            lines.append(f"    {source}")
    return "\n".join(lines)


def op_failure(op_type: str, error: Exception, operands: list[str], origin: Origin) -> Exception:
    """Restate what a kernel or a shape rule raised, with the op, its operands and the line that built it."""
    if isinstance(error, (EOFException, MemoryError, OSError)) or hasattr(error, "failed_op"):
        return error
    cause = str(error) if isinstance(error, (ValueError, RuntimeError, EnforceNotMet)) else repr(error)
    lines = [f"{op_type}: {cause.removeprefix(op_type + ': ')}", *(f"  {operand}" for operand in operands)]
    if origin:
        lines += [f"The {op_type} op was built at:", format_origin(origin)]
    failure = (UnsupportedError if isinstance(error, NotImplementedError) else InvalidArgumentError)("\n".join(lines))
    failure.failed_op = op_type  # type: ignore[union-attr]
    return failure
