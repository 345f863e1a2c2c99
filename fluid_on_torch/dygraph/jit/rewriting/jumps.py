"""`return`, `break` and `continue` become flags, since a Program can't jump. What they skip goes under an `if`."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from fluid_on_torch.dygraph.jit.rewriting.syntax import (
    LOOPS,
    SCOPES,
    assignment,
    blocks_of,
    bound_names,
    load,
    located,
    negation,
    walk_scope,
)

RESULT, RETURNED = "_jit_result", "_jit_returned"


def stop_flag(loop: ast.For) -> str | None:
    """The flag that ends a `for` loop early, if it had a `break`."""
    return getattr(loop, "stop_flag", None)


def _always_sets(block: list[ast.stmt], flag: str) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_sets(last.body, flag) and _always_sets(last.orelse, flag)
    return isinstance(last, ast.Assign) and flag in bound_names([last])


def _unless(flag: str, block: list[ast.stmt]) -> ast.If:
    return located(ast.If(negation(flag), block, []), block[0])


def _skip_once_set(block: list[ast.stmt], flag: str) -> None:
    """Make each statement run only while `flag` is false. An inner loop that sets it has been left by then."""
    index = next((index for index, statement in enumerate(block) if flag in bound_names([statement])), None)
    if index is None:
        return
    statement, rest = block[index], block[index + 1 :]
    del block[index + 1 :]
    if _always_sets([statement], flag):
        rest = []
    elif isinstance(statement, ast.If) and _always_sets(statement.body, flag):
        statement.orelse, rest = statement.orelse + rest, []
    elif isinstance(statement, ast.If) and _always_sets(statement.orelse, flag):
        statement.body, rest = statement.body + rest, []
    elif isinstance(statement, ast.Try) and statement.orelse:
        statement.orelse = [_unless(flag, statement.orelse)]
    for inner in [statement.orelse] if isinstance(statement, LOOPS) else blocks_of(statement):
        _skip_once_set(inner, flag)
    if rest:
        _skip_once_set(rest, flag)
        block.append(_unless(flag, rest))


def _replace_returns(block: list[ast.stmt], in_loop: bool) -> None:
    new: list[ast.stmt] = []
    for statement in block:
        if isinstance(statement, ast.Return):
            new.append(assignment(RESULT, statement.value or ast.Constant(None), statement))
            new.append(assignment(RETURNED, True, statement))
            new += [located(ast.Break(), statement)] * in_loop
            break
        for inner in blocks_of(statement):
            _replace_returns(inner, in_loop or (isinstance(statement, LOOPS) and inner is statement.body))
        new.append(statement)
        if in_loop and isinstance(statement, LOOPS) and RETURNED in bound_names([statement]):
            new.append(located(ast.If(load(RETURNED), [ast.Break()], []), statement))
    block[:] = new


def lower_returns(function: ast.FunctionDef) -> None:
    """Leave one `return`, at the end."""
    body = function.body
    branching = [node for node in walk_scope(body) if isinstance(node, (ast.If, *LOOPS))]
    if not any(isinstance(node, ast.Return) for node in walk_scope(branching)):
        return
    first, last = body[0], body[-1]
    body.append(located(ast.Return(None), last))
    _replace_returns(body, in_loop=False)
    _skip_once_set(body, RETURNED)
    function.body = [assignment(RETURNED, False, first), *body, located(ast.Return(load(RESULT)), last)]


def _jumps(block: list[ast.stmt]) -> set[type]:
    """The kinds of jump that belong to the loop with this body."""
    found: set[type] = set()
    for node in walk_scope(block, closed=(*SCOPES, *LOOPS)):
        if isinstance(node, LOOPS):
            found |= _jumps(node.orelse)
        elif isinstance(node, (ast.Break, ast.Continue)):
            found.add(type(node))
    return found


def _replace_jumps(block: list[ast.stmt], stop: str, skip: str) -> None:
    for index, statement in enumerate(block):
        if isinstance(statement, (ast.Break, ast.Continue)):
            flags = dict.fromkeys((stop, skip) if isinstance(statement, ast.Break) else (skip,))
            block[index:] = [assignment(flag, True, statement) for flag in flags]
            return
        for inner in [statement.orelse] if isinstance(statement, LOOPS) else blocks_of(statement):
            _replace_jumps(inner, stop, skip)


def _lower_loop(loop: Any, number: int) -> list[ast.stmt]:
    jumps, stop, otherwise = _jumps(loop.body), f"_jit_break_{number}", loop.orelse
    skip, loop.orelse = f"_jit_continue_{number}" if ast.Continue in jumps else stop, []
    _replace_jumps(loop.body, stop, skip)
    _skip_once_set(loop.body, skip)
    if ast.Continue in jumps:
        loop.body.insert(0, assignment(skip, False, loop))
    if ast.Break not in jumps:
        return [loop, *otherwise]
    if isinstance(loop, ast.While):
        loop.test = located(ast.BoolOp(ast.And(), [negation(stop), loop.test]), loop.test)
    else:
        loop.stop_flag = stop
    return [assignment(stop, False, loop), loop, *([_unless(stop, otherwise)] if otherwise else [])]


def lower_breaks(function: ast.FunctionDef) -> None:
    """Leave loops with no `break`, `continue` or `else`."""
    numbers = itertools.count()

    def lower(block: list[ast.stmt]) -> None:
        new: list[ast.stmt] = []
        for statement in block:
            for inner in blocks_of(statement):
                lower(inner)
            new += _lower_loop(statement, next(numbers)) if isinstance(statement, LOOPS) else [statement]
        block[:] = new

    lower(function.body)
