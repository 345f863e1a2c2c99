"""Finds the dotted names that a file uses, with its aliases followed: `L.fc` is `paddle.fluid.layers.fc`."""

from __future__ import annotations

import ast
import enum
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

_CATCHES_MISSING_NAME = {
    "AttributeError",
    "BaseException",
    "Exception",
    "ImportError",
    "ModuleNotFoundError",
    "NameError",
}
_VERSION_TEST = re.compile(
    r"version_info|__version__|(sys|paddle|python)[._]version|\bPY_?[23]|getdefaultencoding|TYPE_CHECKING",
    re.IGNORECASE,
)
_PROBED = re.compile(r"\b(?:hasattr|dir)\((\w+)")
_DECLARES_FLAG = re.compile(r"add_arg(uments?)?")
_MAIN_TEST = re.compile(r"__name__ == '__main__'|'__main__' == __name__")

LOCAL = "@"
"""Starts the name of a definition in the same file: `@Net/forward` is a method."""
INSTANCE = "()"
"""Stands for a call in a dotted name: `paddle.fluid.Executor.().run`."""

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Scopes = ChainMap[str, str | None]  # A variable's dotted name, or None if it holds anything else.


class Guard(enum.IntEnum):
    """What stands between a use and its being run."""

    NONE = 0
    CONDITION = 1  # Some `if`.
    FALLBACK = 2  # A test of versions, or a `try` that expects the name to be missing.


class Condition(NamedTuple):
    """Code runs only if `test` comes out as `wanted`. No test stands for something that only the run can tell."""

    test: ast.expr | None = None
    wanted: bool = True


class Definition(NamedTuple):
    """A function or a class."""

    is_class: bool
    is_decorated: bool
    bases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Use:
    """One mention of a name."""

    name: str  # Starts with dots if it comes from a relative import.
    line: int
    inherited: int  # How many leading parts of `name` came through an alias, rather than being written here.
    guard: Guard
    function: str | None  # The top-level function that holds it.
    is_import: bool = False
    is_free: bool = False  # Nothing in the file defines its first part: a builtin, or a name from `import *`.
    call: ast.Call | None = None
    scope: str = ""  # The function that holds it, as `Net/forward`. A class's body runs with the code around it.
    conditions: tuple[Condition, ...] = ()  # Within that scope.


@dataclass
class Usage:
    """What one file imports, uses and defines."""

    uses: list[Use] = field(default_factory=list)
    bindings: dict[str, str | None] = field(default_factory=dict)  # The file's top-level names.
    stars: list[str] = field(default_factory=list)  # The modules of its `from ... import *`.
    assigned: set[str] = field(default_factory=set)  # Dotted names that it sets, such as `paddle.extra`.
    variables: set[str] = field(default_factory=set)  # Every variable that it assigns, in any scope.
    mentioned: set[str] = field(default_factory=set)  # Every variable and attribute that it reads.
    methods: list[Use] = field(default_factory=list)  # Method calls on values that we can't name.
    definitions: dict[str, Definition] = field(default_factory=dict)  # By names such as `Net/forward`.
    flag_declarations: list[ast.Call] = field(default_factory=list)  # Calls of `add_argument` and its usual wrappers.
    set_attributes: set[str] = field(default_factory=set)  # The attributes that it assigns, on anything but `self`.
    takes_first_of_numpy: bool = False  # Whether it has `x.numpy()[0]`, which fails on a 0-d scalar.


def find_usage(tree: ast.Module) -> Usage:
    """Walk a file. A RecursionError means that it is too deeply nested."""
    walker = _Walker()
    walker.visit_all(tree.body)
    while walker.deferred:
        walker.enter(*walker.deferred.pop())
    return walker.usage


class _Walker(ast.NodeVisitor):
    """Follows statements in order. A function's body waits until the names around it are all bound."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.scopes: Scopes = ChainMap(self.usage.bindings)
        self.outside_class: Scopes | None = None
        self.guard = Guard.NONE
        self.function: str | None = None
        self.scope = self.inside = ""  # The function, and the function or class, that the walk is in.
        self.conditions: tuple[Condition, ...] = ()
        self.deferred: list[tuple[Function, Scopes, Guard, str | None, str, tuple[Condition, ...]]] = []

    def visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        pass

    def use(self, name: str, node: ast.stmt | ast.expr, inherited: int = 0, **details: object) -> Use:
        details |= {"scope": self.scope, "conditions": self.conditions}
        return Use(name, node.lineno, inherited, self.guard, self.function, **details)  # type: ignore[arg-type]

    # Imports and assignments

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.usage.uses.append(self.use(alias.name, node, is_import=True))
            root = alias.name.partition(".")[0]
            self.scopes[alias.asname or root] = alias.name if alias.asname else root

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            name = module if alias.name == "*" else f"{module}.{alias.name}" if node.module else module + alias.name
            self.usage.uses.append(self.use(name, node, is_import=True))
            if alias.name == "*":
                self.usage.stars.append(module)
            else:
                self.scopes[alias.asname or alias.name] = name

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        is_call = isinstance(node.value, ast.Call)
        alias = self.alias_of(node.value.func if isinstance(node.value, ast.Call) else node.value)
        # A variable that is given two objects could hold either.
        names = [
            t.id for t in node.targets if isinstance(t, ast.Name) and not (is_call and t.id in self.scopes.maps[0])
        ]
        self.visit_all(node.targets)
        if alias:
            self.scopes.update(dict.fromkeys(names, f"{alias}.{INSTANCE}" if is_call else alias))

    def alias_of(self, node: ast.expr) -> str | None:
        root, attributes = _split(node)
        alias = self.scopes.get(root.id) if isinstance(root, ast.Name) else None
        return alias and ".".join([alias, *attributes])

    def visit_Global(self, node: ast.Global) -> None:
        for name in node.names:
            self.usage.bindings.setdefault(name, None)

    # Names

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.read(node, [])
        else:
            self.scopes[node.id] = None
            self.usage.variables.add(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        root, attributes = _split(node)
        if isinstance(node.ctx, ast.Load):
            self.read(root, attributes)
            return
        if getattr(node.value, "id", None) != "self":
            self.usage.set_attributes.add(node.attr)
        if owner := self.read(root, attributes[:-1]):
            self.usage.assigned.add(f"{owner}.{node.attr}")

    def visit_Call(self, node: ast.Call) -> None:
        root, attributes = _split(node.func)
        self.visit_all([*node.args, *node.keywords])
        if INSTANCE in (self.read(root, attributes, node) or INSTANCE) and attributes:
            self.usage.methods.append(self.use(attributes[-1], node, call=node))
        called = attributes[-1] if attributes else getattr(root, "id", "")
        if called == "getattr" and len(node.args) == 2:
            self.read_by_getattr(*node.args)
        elif _DECLARES_FLAG.fullmatch(called):
            self.usage.flag_declarations.append(node)
        elif called == "set_defaults":
            self.usage.set_attributes.update(str(keyword.arg) for keyword in node.keywords)

    def read_by_getattr(self, owner: ast.expr, attribute: ast.expr) -> None:
        """`getattr(fluid.layers, name)`: the attribute is `?` unless it is written out."""
        root, attributes = _split(owner)
        if isinstance(root, ast.Name):
            self.read(root, [*attributes, str(attribute.value) if isinstance(attribute, ast.Constant) else "?"])

    def visit_Subscript(self, node: ast.Subscript) -> None:
        match node:
            case ast.Subscript(value=ast.Call(func=ast.Attribute(attr="numpy")), slice=ast.Constant(value=0)):
                self.usage.takes_first_of_numpy = True
        self.generic_visit(node)

    def read(self, root: ast.expr, attributes: list[str], call: ast.Call | None = None) -> str | None:
        """Record `root.a.b`, and return its dotted name if it has one."""
        self.usage.mentioned.update(attributes)
        if not isinstance(root, ast.Name):
            self.visit(root)
            return None
        self.usage.mentioned.add(root.id)
        is_free = root.id not in self.scopes
        alias = root.id if is_free else self.scopes[root.id]
        if alias is None:
            return None
        name = ".".join([alias, *attributes])
        inherited = 0 if is_free else len(alias.lstrip(".").split("."))
        self.usage.uses.append(self.use(name, root, inherited, is_free=is_free, call=call))
        return name

    # Scopes

    def visit_function(self, node: Function) -> None:
        self.visit_all([*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults])
        function, scope, conditions = self.function, self.scope, (*self.conditions, Condition())
        if not isinstance(node, ast.Lambda):
            scope, conditions = self.define(node), ()
            if len(self.scopes.maps) == 1 and not node.decorator_list:
                function = node.name
        around = self.scopes if self.outside_class is None else self.outside_class
        self.deferred.append((node, around, self.guard, function, scope, conditions))

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_function

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> str:
        name = f"{self.inside}/{node.name}".lstrip("/")
        bases = tuple(filter(None, map(self.alias_of, getattr(node, "bases", ()))))
        self.usage.definitions[name] = Definition(isinstance(node, ast.ClassDef), bool(node.decorator_list), bases)
        self.scopes[node.name] = LOCAL + name
        return name

    def enter(
        self,
        node: Function,
        around: Scopes,
        guard: Guard,
        function: str | None,
        scope: str,
        conditions: tuple[Condition, ...],
    ) -> None:
        arguments = node.args
        declared = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg]
        self.scopes = around.new_child({argument.arg: None for argument in declared if argument})
        self.guard, self.function, self.scope, self.inside, self.conditions = guard, function, scope, scope, conditions
        owner = self.usage.definitions.get(name := scope.rpartition("/")[0])
        if owner and owner.is_class and "self" in self.scopes.maps[0]:
            self.scopes["self"] = f"{LOCAL}{name}.{INSTANCE}"
        self.visit_all(node.body if isinstance(node.body, list) else [node.body])

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        scopes, outside_class, inside, self.inside = self.scopes, self.outside_class, self.inside, self.define(node)
        self.scopes, self.outside_class = scopes.new_child(), scopes if outside_class is None else outside_class
        self.visit_all(node.body)
        self.scopes, self.outside_class, self.inside = scopes, outside_class, inside

    def visit_comprehensions(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        self.scopes = self.scopes.new_child()
        for loop in node.generators:
            self.visit_all([loop.iter, loop.target, *loop.ifs])
        self.visit_all([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        self.scopes = self.scopes.parents

    visit_ListComp = visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_comprehensions

    # Guards

    @contextmanager
    def guarded(self, guard: Guard) -> Iterator[None]:
        outer, self.guard = self.guard, max(self.guard, guard)
        yield
        self.guard = outer

    def visit_if(self, condition: Condition, nodes: Iterable[ast.AST]) -> None:
        """A `return` or the like among the nodes makes the rest of the scope depend on the opposite condition."""
        nodes, outer = list(nodes), self.conditions
        self.conditions = (*outer, condition)
        self.visit_all(nodes)
        may_have_left = len(self.conditions) > len(outer) + 1
        if nodes and isinstance(nodes[-1], (ast.Return, ast.Continue, ast.Break)):
            self.conditions = (*outer, Condition(condition.test, not condition.wanted))
        else:
            self.conditions = (*outer, Condition()) if may_have_left else outer

    def visit_loop(self, node: ast.For | ast.While) -> None:
        """A loop is taken to run. Only a `return` in it bears on the code that follows."""
        outer = self.conditions
        self.visit_all([node.iter, node.target] if isinstance(node, ast.For) else [node.test])
        self.visit_all(node.body)
        may_have_left = self.conditions != outer and any(isinstance(inner, ast.Return) for inner in ast.walk(node))
        self.conditions = (*outer, Condition()) if may_have_left else outer
        self.visit_if(Condition(), node.orelse)

    visit_For = visit_While = visit_loop

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        self.visit(node.values[0])
        for count in range(1, len(node.values)):
            earlier = Condition(ast.BoolOp(node.op, node.values[:count]), isinstance(node.op, ast.And))
            self.visit_if(earlier, [node.values[count]])

    def visit_Assert(self, node: ast.Assert) -> None:
        self.visit(node.test)
        self.visit_if(Condition(), filter(None, [node.msg]))

    def visit_Match(self, node: ast.Match) -> None:
        self.visit(node.subject)
        self.visit_if(Condition(), node.cases)

    def visit_branches(self, node: ast.If | ast.IfExp) -> None:
        test = ast.unparse(node.test)
        is_probe = _VERSION_TEST.search(test) or any(map(self.scopes.get, _PROBED.findall(test)))
        guard = Guard.FALLBACK if is_probe else Guard.CONDITION
        with self.guarded(guard if is_probe else Guard.NONE):
            self.visit(node.test)
        with self.guarded(Guard.NONE if _MAIN_TEST.fullmatch(test) else guard):
            for wanted, branch in ((True, node.body), (False, node.orelse)):
                self.visit_if(Condition(node.test, wanted), branch if isinstance(branch, list) else [branch])

    visit_If = visit_IfExp = visit_branches

    def visit_Try(self, node: ast.Try) -> None:
        # A long `try` with a catch-all is a training loop that logs its errors, not a probe for a name.
        length = (node.body[-1].end_lineno or node.lineno) - node.lineno
        only_imports = all(isinstance(statement, (ast.Import, ast.ImportFrom)) for statement in node.body)
        is_probe = (length <= 5 or only_imports) and any(map(_catches_missing_name, node.handlers))
        with self.guarded(Guard.FALLBACK if is_probe else Guard.NONE):
            self.visit_all(node.body)
        with self.guarded(Guard.FALLBACK if is_probe else Guard.CONDITION):
            for handler in node.handlers:
                if handler.name:
                    self.scopes[handler.name] = None
                self.visit_if(Condition(), filter(None, [handler.type, *handler.body]))
        self.visit_all([*node.orelse, *node.finalbody])


def _catches_missing_name(handler: ast.ExceptHandler) -> bool:
    caught = [] if handler.type is None else re.findall(r"\w+", ast.unparse(handler.type))
    return not caught or not _CATCHES_MISSING_NAME.isdisjoint(caught)


def _split(node: ast.expr) -> tuple[ast.expr, list[str]]:
    """`a.b.c` as the expression `a` and `["b", "c"]`."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    return node, attributes
