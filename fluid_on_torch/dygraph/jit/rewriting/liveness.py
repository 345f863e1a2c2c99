"""Which names a branch or a loop assigns only for its own use. Those need not leave its block."""

from __future__ import annotations

import ast

from fluid_on_torch.dygraph.jit.rewriting.jumps import stop_flag
from fluid_on_torch.dygraph.jit.rewriting.syntax import SCOPES, blocks_of, bound_names, read_names, walk_scope


def temporaries(statement: ast.stmt) -> list[str]:
    """The names that `mark_temporaries` found for an `if` or a loop."""
    return getattr(statement, "temporaries", [])


def _live_before(block: list[ast.stmt], live: set[str], always: set[str]) -> set[str]:
    """The names whose values on entry may be read, given those that may be read after the block."""
    for statement in reversed(block):
        needed = live
        if isinstance(statement, ast.If):
            sides = (_live_before(side, live, always) for side in (statement.body, statement.orelse))
            live = read_names([statement.test]).union(*sides)
        elif isinstance(statement, ast.While):
            needed = live | read_names([statement.test])
            live = needed = needed | _live_before(statement.body, needed, always)
            _live_before(statement.body, needed, always)
        elif isinstance(statement, ast.For):
            needed = live | read_names([statement.target]) | {stop_flag(statement) or ""}
            needed |= _live_before(statement.body, needed, always) - bound_names([statement.target])
            _live_before(statement.body, needed, always)
            live = needed | read_names([statement.iter])
        elif isinstance(statement, ast.With):
            live = live | _live_before(statement.body, live, always) | read_names(statement.items)
        elif isinstance(statement, ast.Assign):
            live = live - bound_names(statement.targets) | read_names([statement])
        else:
            live = live | read_names([statement])
            for inner in blocks_of(statement):  # An exception may leave it at any point.
                _live_before(inner, live, always | live)
        statement.temporaries = sorted(bound_names([statement]) - needed - always)  # type: ignore[attr-defined]
    return live


def mark_temporaries(function: ast.FunctionDef, outer_names: set[str]) -> None:
    """Analyse a function that has no jumps left. What an inner function reads may be read at any time."""
    inner = [node for node in walk_scope(function.body) if isinstance(node, (*SCOPES, ast.GeneratorExp))]
    _live_before(function.body, set(), outer_names | read_names(inner))
