"""One pass for each kind of expression that may need a tensor's value."""

from __future__ import annotations

import ast
import copy
import itertools
from typing import Any

from fluid_on_torch.dygraph.jit.rewriting import syntax
from fluid_on_torch.dygraph.jit.rewriting.syntax import ScopePass, converter, deferred, load, located

_LIST_METHODS = {name for name in dir(list) if not name.startswith("_")}
_READ_THEIR_CALLER = {"super", "globals", "vars", "dir", "eval", "exec"}


def _can_wait(*nodes: ast.AST) -> bool:
    """Whether these mean the same inside a lambda."""
    return not any(isinstance(node, ast.NamedExpr) for node in syntax.walk_scope(nodes))


class Frames(ScopePass):
    """`super()` and `locals()` look at the frame that calls them, which may become an inner function's."""

    def __init__(self, parameters: list[str], local_names: set[str]) -> None:
        self.parameters, self.names = parameters, [*parameters, *sorted(local_names - set(parameters))]

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) and not node.args else None
        if name == "super" and self.parameters:
            node.args = [located(load(argument), node) for argument in ("__class__", self.parameters[0])]
        elif name == "locals":
            return converter("locals_", node, deferred(ast.Tuple([*map(load, self.names)], ast.Load())))
        return node


class ChainedComparisons(ScopePass):
    """`a < b < c` is `a < b and b < c`, where `b` can be computed twice."""

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        middle = syntax.walk_scope(node.comparators[:-1])
        if len(node.ops) == 1 or any(isinstance(part, (ast.Call, ast.NamedExpr)) for part in middle):
            return node
        pairs = zip(node.ops, itertools.pairwise([node.left, *node.comparators]))
        links: list[ast.expr] = [ast.Compare(copy.deepcopy(left), [op], [right]) for op, (left, right) in pairs]
        return located(ast.BoolOp(ast.And(), links), node)


class Logic(ScopePass):
    """`and`, `or`, `not`, conditional expressions and `assert`. An operand that may be skipped becomes a lambda."""

    def _test(self, node: ast.expr) -> ast.expr:
        """Where only the truth of `a or b` matters, `a` and `b` need not be alike."""
        if isinstance(node, ast.BoolOp):
            node.values = [converter("truth", value, self._test(value)) for value in node.values]
        return node

    def visit_If(self, node: ast.If | ast.While) -> Any:
        self._test(node.test)
        return self.generic_visit(node)

    visit_While = visit_If

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if not _can_wait(*node.values[1:]):
            return node
        *earlier, result = node.values
        for value in reversed(earlier):
            result = converter("and_" if isinstance(node.op, ast.And) else "or_", node, value, deferred(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return converter("not_", node, self.visit(self._test(node.operand)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.visit_If(node)  # type: ignore[arg-type]
        if not _can_wait(node.body, node.orelse):
            return node
        return converter("if_expression", node, node.test, deferred(node.body), deferred(node.orelse))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        self.visit_If(node)  # type: ignore[arg-type]
        node.test = converter("assert_", node, node.test)
        return node


class Raises(ScopePass):
    """An `if` with a branch that ends in `raise` checks its input, unless the function itself may catch that."""

    def visit_Try(self, node: ast.Try) -> ast.AST:
        return node if node.handlers else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.stmt:
        self.generic_visit(node)
        then, otherwise = (bool(side) and isinstance(side[-1], ast.Raise) for side in (node.body, node.orelse))
        if then or otherwise:
            node.test = converter("raises_if", node.test, node.test, ast.Constant(then))
        return node


class Shapes(ScopePass):
    """`x.shape` and `x.size`, whose unknown sizes are read when the Program runs."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node.func)  # `x.size()` stays a method.
        node.args, node.keywords = [*map(self.visit, node.args)], [*map(self.visit, node.keywords)]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        is_size = node.attr in ("shape", "size") and isinstance(node.ctx, ast.Load)
        return converter(node.attr, node, node.value) if is_size else node


class Lists(ScopePass):
    """What is done to a list, which may have become a tensor array."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = converter("items", node.value, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in _LIST_METHODS:
            node.func.value = converter("items", node.func.value, node.func.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add) and ast.List in (type(node.left), type(node.right)):
            return converter("concatenate", node, node.left, node.right)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add) and isinstance(node.value, ast.List) and isinstance(node.target, ast.Name):
            return syntax.assignment(node.target.id, converter("extend", node, load(node.target.id), node.value), node)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        self.generic_visit(node)
        loop, *others = node.generators
        if others or loop.ifs or not isinstance(loop.target, ast.Name) or not _can_wait(node.elt):
            return node
        return converter("comprehension", node, ast.Lambda(syntax.signature(loop.target.id), node.elt), loop.iter)

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        self.generic_visit(node)
        node.iter = converter("iterable", node.iter, node.iter)
        return node


class Calls(ScopePass):
    """What is called is converted first: the user's functions, and builtins such as `len`, `print` and `int`."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not (syntax.is_converter(node.func) or getattr(node.func, "id", None) in _READ_THEIR_CALLER):
            node.func = converter("call", node.func, node.func)
        return node


PASSES = (ChainedComparisons, Logic, Raises, Shapes, Lists, Calls)
"""In order. `Frames` comes before them and before the jumps are lowered."""
