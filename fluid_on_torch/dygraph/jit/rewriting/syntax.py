"""What the passes share: walking one scope, the names that it reads and binds, and making nodes."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

RUNTIME = "_jit"
"""The name under which rewritten code finds the converters."""

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)
Node = TypeVar("Node", bound=ast.AST)


def walk_scope(nodes: Iterable[ast.AST], closed: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """These nodes and all below them, without entering the kinds in `closed`."""
    for node in nodes:
        yield node
        if not isinstance(node, closed):
            yield from walk_scope(ast.iter_child_nodes(node), closed)


def read_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Every name whose value these nodes may need, in inner scopes too."""
    found = set()
    for node in walk_scope(nodes, closed=()):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
    return found


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these nodes assign or delete in their own scope."""
    found: set[Any] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, (*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)):
            found.add(getattr(node, "name", None) or getattr(node, "rest", None))
        if isinstance(node, ast.comprehension):
            found |= bound_names(node.ifs)
        elif not isinstance(node, SCOPES):
            found |= bound_names(ast.iter_child_nodes(node))
    return found - {None}


def parameter_names(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    given = function.args
    every = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
    return [parameter.arg for parameter in every if parameter is not None]


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a compound statement that is no scope of its own."""
    if isinstance(statement, SCOPES):
        return []
    owners = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [block for owner in owners for key in ("body", "orelse", "finalbody") if (block := getattr(owner, key, []))]


def located(new: Node, origin: Any) -> Node:
    """`new`, placed on the first line of `origin`."""
    ast.copy_location(new, origin)
    if origin.end_lineno != origin.lineno:
        new.end_lineno, new.end_col_offset = origin.lineno, origin.col_offset  # type: ignore[attr-defined]
    return ast.fix_missing_locations(new)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assignment(name: str, value: ast.expr | bool, origin: ast.AST) -> ast.Assign:
    value = ast.Constant(value) if isinstance(value, bool) else value
    return located(ast.Assign([ast.Name(name, ast.Store())], value), origin)


def negation(name: str) -> ast.expr:
    return ast.UnaryOp(ast.Not(), load(name))


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def deferred(expression: ast.expr) -> ast.Lambda:
    return ast.Lambda(signature(), expression)


def definition(name: str, parameters: ast.arguments, body: list[ast.stmt], origin: ast.AST) -> ast.FunctionDef:
    function: Any = ast.parse("def f(): pass").body[0]  # Its fields differ between versions of Python.
    function.name, function.args, function.body = name, parameters, body
    return located(function, origin)


def converter(name: str, origin: ast.AST, *arguments: ast.expr, **keywords: ast.expr) -> ast.Call:
    """A call of one of the converters."""
    function = ast.Attribute(load(RUNTIME), name, ast.Load())
    return located(ast.Call(function, list(arguments), [ast.keyword(*pair) for pair in keywords.items()]), origin)


def is_converter(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == RUNTIME


class ScopePass(ast.NodeTransformer):
    """A pass over one function. The functions and classes that are defined inside it are left alone."""

    def visit(self, node: ast.AST) -> Any:
        is_definition = isinstance(node, SCOPES) and not isinstance(node, ast.Lambda)
        return node if is_definition else super().visit(node)

    def run(self, function: ast.FunctionDef) -> None:
        holder = ast.Module(function.body, [])
        self.generic_visit(holder)
        function.body = holder.body
