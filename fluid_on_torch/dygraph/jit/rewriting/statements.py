"""The bodies of `if`, `while` and `for` become inner functions, which share the user's variables by `nonlocal`."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from fluid_on_torch.dygraph.jit.rewriting import syntax
from fluid_on_torch.dygraph.jit.rewriting.jumps import stop_flag
from fluid_on_torch.dygraph.jit.rewriting.liveness import temporaries
from fluid_on_torch.dygraph.jit.rewriting.syntax import ScopePass, converter, deferred, load, located

_ITEM = "_jit_item"


class Declarations(ScopePass):
    """Takes out `global`, `nonlocal` and annotations, which can't move into an inner function."""

    def __init__(self) -> None:
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        self.globals.update(node.names)
        return located(ast.Pass(), node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        self.nonlocals.update(node.names)
        return located(ast.Pass(), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return located(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)


def declarations(global_names: set[str], nonlocal_names: set[str]) -> list[ast.stmt]:
    return [
        kind(sorted(names)) for kind, names in ((ast.Global, global_names), (ast.Nonlocal, nonlocal_names)) if names
    ]


class ControlFlow(ScopePass):
    """`if`, `while` and `for` become calls of `if_`, `while_` and `for_`."""

    def __init__(self, global_names: set[str]) -> None:
        self.globals, self.numbers = global_names, itertools.count()
        self.shared: set[str] = set()
        """The names that the inner functions assign."""
        self.defined: set[str] = set()

    def _function(self, role: str, body: list[ast.stmt], origin: ast.AST, *parameters: str) -> ast.FunctionDef:
        assigned = syntax.bound_names(body) - self.defined
        self.shared |= assigned - self.globals
        self.defined.add(name := f"_jit_{role}_{next(self.numbers)}")
        read = syntax.read_names(body) & self.globals
        heading = declarations(assigned & self.globals | read, assigned - self.globals)
        return syntax.definition(name, syntax.signature(*parameters), [*heading, *(body or [ast.Pass()])], origin)

    def _call(
        self, name: str, node: ast.stmt, first: Sequence[ast.expr], functions: list[ast.FunctionDef], **more: ast.expr
    ) -> list[ast.stmt]:
        if unneeded := temporaries(node):
            more["temporaries"] = ast.Tuple([ast.Constant(name) for name in unneeded], ast.Load())
        call = converter(name, node, *first, *(load(function.name) for function in functions), **more)
        return [*functions, located(ast.Expr(call), node)]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        self.generic_visit(node)
        branches = [self._function("then", node.body, node), self._function("else", node.orelse, node)]
        return self._call("if_", node, [node.test], branches)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        self.generic_visit(node)
        test = self._function("test", [ast.Return(node.test)], node)
        return self._call("while_", node, [], [test, self._function("turn", node.body, node)])

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        self.generic_visit(node)
        turn = self._function("turn", [ast.Assign([node.target], load(_ITEM)), *node.body], node, _ITEM)
        stopped = {"stopped": deferred(load(flag))} if (flag := stop_flag(node)) else {}
        return self._call("for_", node, [node.iter], [turn], **stopped)
