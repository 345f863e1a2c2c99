"""Copying a function of ours into a generated file, with all that it needs of ours, so that the file stands alone."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import sys
import types
from typing import Any

import torch

from fluid_on_torch.core import departures, seeding
from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.port.exporting.naming import Names, call, literal
from fluid_on_torch.port.exporting.tidying import laid_out

_PACKAGE = __name__.partition(".")[0]
_KEPT_ANNOTATIONS = {"Tensor", "int", "float", "bool", "str", "tuple", "list", "nn", "torch"}
_SHORT_NAMES = {"torch.nn.functional": "F", "numpy": "np", "torch.nn": "nn"}
_Function = ast.FunctionDef | ast.Lambda


def _is_ours(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] == _PACKAGE


@functools.cache
def _tree(module: types.ModuleType) -> ast.Module:
    return ast.parse(inspect.getsource(module))


def _bound(node: ast.AST) -> set[str]:
    """The names that are assigned anywhere inside a node."""
    names = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.add(inner.id)
        elif isinstance(inner, ast.arg):
            names.add(inner.arg)
        elif isinstance(inner, (ast.FunctionDef, ast.ExceptHandler)) and inner is not node and inner.name:
            names.add(inner.name)
    return names


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return [statement.name]
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return []
    return [name for target in targets if target is not None for name in _bound(target)]


def _is_registration(decorator: ast.expr) -> bool:
    """Whether it is one of ours, such as `@op(...)`, rather than a cache or a property."""
    return isinstance(decorator, ast.Call) and isinstance(decorator.func, ast.Name) and decorator.func.id != "dataclass"


def _plain(annotation: ast.expr | None) -> ast.expr | None:
    """An annotation, unless it names a type that the generated file doesn't have."""
    names = {node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)} if annotation else set()
    return annotation if names <= _KEPT_ANNOTATIONS else None


class _Relocation(ast.NodeTransformer):
    """Rewrites the free names of a piece of `module` to what the bundle calls them."""

    def __init__(self, bundle: Bundle, module: types.ModuleType, closure: dict[str, Any]) -> None:
        self.bundle, self.module, self.closure = bundle, module, closure
        self.local: list[set[str]] = []

    def _is_free(self, node: ast.AST) -> bool:
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        return is_read and not any(node.id in names for names in self.local)  # type: ignore[attr-defined]

    def _global(self, module: types.ModuleType, name: str) -> ast.Name:
        found = self.bundle.member(module, name)
        return ast.Name(self.bundle.alias(found) if any(found in names for names in self.local) else found, ast.Load())

    def _in_scope(self, node: Any) -> Any:
        self.local.append(_bound(node))
        self.generic_visit(node)
        self.local.pop()
        return node

    visit_Lambda = visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _in_scope

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.decorator_list = [item for item in node.decorator_list if not _is_registration(item)]
        node.returns = _plain(node.returns)
        return self._in_scope(node)

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = _plain(node.annotation)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.annotation = _plain(node.annotation) or ast.Name("object", ast.Load())
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Global(self, node: ast.AST) -> Any:
        raise NotImplementedError("its kernel keeps state")

    visit_Import = visit_ImportFrom = visit_Global

    def visit_Call(self, node: ast.Call) -> Any:
        """Exported code gives the results that it gave here, and warns of nothing."""
        if ast.unparse(node.func) in ("departures.meet", "departures.follows"):
            return ast.Constant(departures.follows(ast.literal_eval(node.args[0])))
        return ast.Constant(False) if ast.unparse(node.func) == "departures.is_watched" else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        only_warns = all(ast.unparse(line).startswith("departures.meet(") for line in node.body)
        return None if only_warns and not node.orelse else self.generic_visit(node)

    def visit_Attribute(self, node: Any) -> Any:
        owner = vars(self.module).get(node.value.id) if self._is_free(node.value) else None
        if isinstance(owner, types.ModuleType) and _is_ours(owner.__name__):
            return self._global(owner, node.attr)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        if self._is_free(node) and node.id in self.closure:
            return ast.parse(self.bundle.add(self.closure[node.id]), mode="eval").body
        if self._is_free(node) and node.id in vars(self.module):
            return self._global(self.module, node.id)
        return node


class Bundle:
    """The helper definitions of a generated file, each after those that it needs, and their imports."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self._known: dict[Any, str] = {}
        self._imports: dict[str, str] = {}
        self._definitions: dict[tuple[str, ...], ast.stmt] = {}
        self._verbatim: dict[ast.stmt, str] = {}
        """The text, with its comments, of each definition that needed no change."""

    def _import(self, source: str | None, name: str, alias: str) -> str:
        dotted = f"{source}.{name}" if source else name
        if dotted in _SHORT_NAMES or dotted in ("torch", "torch.Tensor"):
            alias = _SHORT_NAMES.get(dotted, name)
            source, name = (None, dotted) if dotted in _SHORT_NAMES else (source, name)
        else:
            alias = self._known.get(dotted) or self._known.setdefault(dotted, self.names.exactly(alias))
        line = f"{f'from {source} ' if source else ''}import {name}{f' as {alias}' if alias != name else ''}"
        if alias not in ("torch", "Tensor", "F", "nn"):
            self._imports[alias] = line
        return alias

    def member(self, module: types.ModuleType, name: str) -> str:
        """The generated file's name for a global of one of our modules."""
        if (module, name) in self._known:
            return self._known[module, name]
        if isinstance(whole := vars(module).get(name), types.ModuleType) and _is_ours(whole.__name__):
            return self._known.setdefault((module, name), self._add_namespace(whole, name))
        for statement in _tree(module).body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                source = getattr(statement, "module", None)
                for item in (item for item in statement.names if (item.asname or item.name) == name):
                    if source and _is_ours(source):
                        return self.member(sys.modules[source], item.name)
                    return self._import(source, item.name, name)
            elif name in (defined := _defined_by(statement)):
                if vars(module)[name] is TORCH:  # Its keys are an enum of ours, and kernels use them as numbers.
                    statement = ast.parse(f"{name} = {literal(TORCH)}").body[0]
                elif vars(module)[name] is seeding.stream:  # Exported code draws from torch's generator.
                    statement = ast.parse(f"def {name}(seed, device):\n    return None").body[0]
                renamed = {own: self.names.exactly(own) for own in defined}
                self._known |= {(module, own): new for own, new in renamed.items()}
                self._define(statement, renamed, module, {})
                return renamed[name]
        raise NotImplementedError(f"its kernel needs {module.__name__}.{name}")

    def alias(self, name: str) -> str:
        """A second name for a definition, where a local variable hides the first."""
        if ("alias", name) not in self._known:
            other = self._known["alias", name] = self.names.exactly(f"_{name}")
            self._definitions[other,] = ast.parse(f"{other} = {name}").body[0]
        return self._known["alias", name]

    def _add_namespace(self, module: types.ModuleType, name: str) -> str:
        """A module that is used as a value stands for its public functions."""
        public = [x.name for x in _tree(module).body if isinstance(x, ast.FunctionDef) and not x.name.startswith("_")]
        members = {key: self.member(module, key) for key in public}
        name, kind = self.names.exactly(name), self._import("types", "SimpleNamespace", "SimpleNamespace")
        self._definitions[name,] = ast.parse(f"{name} = {call(kind, **members)}").body[0]
        return name

    def _define(self, statement: ast.stmt, names: dict[str, str], module: Any, closure: dict[str, Any]) -> None:
        original, statement = statement, _Relocation(self, module, closure).visit(copy.deepcopy(statement))
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            statement.name = names[statement.name]
        for target in getattr(statement, "targets", None) or filter(None, [getattr(statement, "target", None)]):
            for node in (node for node in ast.walk(target) if isinstance(node, ast.Name)):
                node.id = names[node.id]
        self._definitions[tuple(names.values())] = statement
        if (
            original in _tree(module).body
            and not getattr(original, "decorator_list", None)
            and ast.dump(statement) == ast.dump(original)
        ):
            lines = inspect.getsourcelines(module)[0][original.lineno - 1 : original.end_lineno]
            self._verbatim[statement] = "".join(lines).rstrip()

    def _add_nested(self, function: Any, module: types.ModuleType, hint: str) -> str:
        """A closure or a lambda becomes a function of the file, with the values that it holds written in."""
        code = function.__code__
        found = [
            node
            for node in ast.walk(_tree(module))
            if isinstance(node, _Function)
            and getattr(node, "name", "<lambda>") == code.co_name
            and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        ]
        if len(found) != 1:
            raise NotImplementedError("its kernel's source can't be told apart")
        node = copy.deepcopy(found[0])
        closure = {name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or ())}
        # A default was evaluated in the enclosing function, whose names are gone.
        defaults = function.__kwdefaults__ or {}
        for index, argument in enumerate(node.args.kwonlyargs):
            if argument.arg in defaults:
                node.args.kw_defaults[index] = ast.parse(literal(defaults[argument.arg]), mode="eval").body
        self._known[function] = name = self.names.after(hint, "helper")
        if isinstance(node, ast.Lambda):
            shell: Any = ast.parse("def function(): pass").body[0]
            shell.args, shell.body, node = node.args, [ast.Return(node.body)], shell
        self._define(node, {node.name: name}, module, closure)  # type: ignore[union-attr, arg-type]
        return name

    def add(self, value: Any, hint: str = "") -> str:
        """Source that gives `value` in the generated file: a function or class of ours or torch's, or plain data."""
        if not callable(value):
            return literal(value)
        name, owner = getattr(value, "__name__", ""), getattr(value, "__module__", None)
        if not _is_ours(owner):
            homes = {"torch": torch, "F": torch.nn.functional, "torch.linalg": torch.linalg, "Tensor": torch.Tensor}
            for prefix, home in homes.items():
                if found := next((key for key in (name, *dir(home)) if getattr(home, key, None) is value), None):
                    return f"{prefix}.{found}"
            raise NotImplementedError(f"its kernel needs {name or type(value).__name__}")
        module = sys.modules[str(owner)]
        if vars(module).get(name) is value:
            return self.member(module, name)
        if not isinstance(value, types.FunctionType):
            raise NotImplementedError(f"its kernel needs a {type(value).__name__}")
        return self._known.get(value) or self._add_nested(value, module, hint or name)

    def defined(self) -> set[str]:
        """The names of all the definitions."""
        return {name for names in self._definitions for name in names}

    def source(self, user: ast.AST) -> tuple[list[str], list[str]]:
        """The import lines and the definitions that `user` needs."""
        needed = {node.id for node in ast.walk(user) if isinstance(node, ast.Name)}
        kept: set[tuple[str, ...]] = set()
        while found := [key for key in self._definitions if key not in kept and not needed.isdisjoint(key)]:
            kept.update(found)
            needed.update(n.id for key in found for n in ast.walk(self._definitions[key]) if isinstance(n, ast.Name))
        definitions = [ast.fix_missing_locations(item) for key, item in self._definitions.items() if key in kept]
        texts = [self._verbatim.get(item) or laid_out(ast.unparse(item)) for item in definitions]
        return [line for name, line in self._imports.items() if name in needed], texts
