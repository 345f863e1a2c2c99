"""The two Programs that layers append to: the main one, and the startup one that initializes parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fluid_on_torch.framework.ir.program import Program


_kind: type[Program]
_main_program_: Program
_startup_program_: Program
"""A Program's parts need this module, so the package's `__init__.py` gives these their first values."""


def new_program() -> Program:
    """An empty Program, for the modules that Program itself imports."""
    return _kind()


def start_with(kind: type[Program]) -> None:
    global _kind, _main_program_, _startup_program_
    _kind, _main_program_, _startup_program_ = kind, kind(), kind()


def default_main_program() -> Program:
    return _main_program_


def default_startup_program() -> Program:
    return _startup_program_


def switch_main_program(program: Program) -> Program:
    """Make `program` the main one, and return the one before."""
    global _main_program_
    left, _main_program_ = _main_program_, program
    return left


def switch_startup_program(program: Program) -> Program:
    """Make `program` the startup one, and return the one before."""
    global _startup_program_
    left, _startup_program_ = _startup_program_, program
    return left


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Build into other Programs inside the block."""
    startup_program = _startup_program_ if startup_program is None else startup_program
    for program in (main_program, startup_program):
        if not isinstance(program, _kind):
            raise TypeError(f"program_guard takes Programs, got {type(program).__name__}")
    main, startup = switch_main_program(main_program), switch_startup_program(startup_program)
    try:
        yield
    finally:
        switch_main_program(main)
        switch_startup_program(startup)


def _get_var(name: str, program: Program | None = None) -> object:
    """A variable of the global block, by name."""
    return (program or _main_program_).global_block().var(name)
