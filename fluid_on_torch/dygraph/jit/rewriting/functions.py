"""From a function to its syntax tree, through the passes, and back to a function."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import linecache
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from fluid_on_torch.dygraph.jit.rewriting import expressions, jumps, liveness, statements, syntax
from fluid_on_torch.dygraph.jit.rewriting.syntax import RUNTIME

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NEW_NAME = "_jit_function"


class Rewritten(NamedTuple):
    code: CodeType
    tree: ast.FunctionDef


def _rewrite(function: ast.FunctionDef) -> None:
    """Run the passes, in place."""
    nodes = list(syntax.walk_scope(function.body))
    if any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in nodes):
        return
    for inner in nodes:
        if isinstance(inner, ast.FunctionDef):
            _rewrite(inner)
    (declared := statements.Declarations()).run(function)
    parameters, outer_names = syntax.parameter_names(function), declared.globals | declared.nonlocals
    expressions.Frames(parameters, syntax.bound_names(function.body) - outer_names).run(function)
    jumps.lower_returns(function)
    jumps.lower_breaks(function)
    liveness.mark_temporaries(function, outer_names)
    for kind in expressions.PASSES:
        kind().run(function)
    (control_flow := statements.ControlFlow(declared.globals)).run(function)
    # An annotation makes a name local and gives it no value, so reading it too early fails as it did.
    local = sorted(control_flow.shared - outer_names - set(parameters))
    function.body[:0] = [
        *statements.declarations(declared.globals, declared.nonlocals),
        *(ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(...), None, 1) for name in local),
    ]


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.FunctionDef, ast.Lambda))]
    except SyntaxError:
        return []


def _defines(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    first_line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    if first_line != code.co_firstlineno or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    parameters = syntax.parameter_names(node)
    return tuple(parameters) == code.co_varnames[: len(parameters)]


def _holds_code(node: Any, code: CodeType) -> bool:
    """Tells lambdas on one line apart. Python 3.10 records no columns, and there none of them is chosen."""
    body, positions = node.body, code.co_positions() if hasattr(code, "co_positions") else ()
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in positions


def _find(code: CodeType) -> ast.FunctionDef | None:
    """A copy of the definition, without what was evaluated when it ran: decorators, defaults and annotations."""
    found = [node for node in _definitions("".join(linecache.getlines(code.co_filename))) if _defines(node, code)]
    if len(found) > 1:
        found = [node for node in found if _holds_code(node, code)]
    if len(found) != 1:
        return None
    node = copy.deepcopy(found[0])
    if isinstance(node, ast.Lambda):
        return syntax.definition("_lambda", node.args, [syntax.located(ast.Return(node.body), node.body)], node)
    return syntax.definition(node.name, node.args, node.body, node)


def _inner_code(code: CodeType, name: str) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType) and item.co_name == name)


def _named(code: CodeType, name: str) -> CodeType:
    """Give the functions that the passes made the name of the user's, which tracebacks show."""
    name = name if code.co_name.startswith(RUNTIME) else code.co_name
    constants = tuple(_named(item, name) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_name=name, co_consts=constants)


def _class_around(qualified_name: str) -> str:
    """The innermost class around a function, after which Python renames `self.__private`."""
    *outer, _ = parts = qualified_name.split(".")
    classes = [name for name, following in zip(outer, parts[1:]) if "<locals>" not in (name, following)]
    return classes[-1] if classes else "_"


@functools.lru_cache(maxsize=4096)
def _rewritten(code: CodeType, filename: str, class_name: str) -> Rewritten | None:
    if code.co_flags & _RESUMABLE or (tree := _find(code)) is None:
        return None
    _rewrite(tree)
    module: Any = ast.parse(f"class {class_name}:\n def scope({', '.join([RUNTIME, *code.co_freevars])}): pass")
    module.body[0].body[0].body = [syntax.definition(_NEW_NAME, tree.args, tree.body, tree)]
    new = compile(ast.fix_missing_locations(module), filename, "exec")
    for name in (class_name, "scope", _NEW_NAME):
        new = _inner_code(new, name)
    return Rewritten(_named(new, code.co_name), tree)


def rewritten(function: FunctionType) -> Rewritten | None:
    """The new code of a function. None for a generator, or if its source can't be found."""
    code = function.__code__
    return _rewritten(code, code.co_filename, _class_around(getattr(code, "co_qualname", function.__qualname__)))


def is_rewritten(function: FunctionType) -> bool:
    return RUNTIME in function.__code__.co_freevars


def cells_of(function: Any) -> dict[str, CellType]:
    """The variables that a function shares with those around it."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def with_code(function: FunctionType, code: CodeType, /, **values: Any) -> FunctionType:
    """A function with the globals, defaults and closure of another, apart from the free variables in `values`."""
    cells = cells_of(function) | {name: CellType(value) for name, value in values.items()}
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new
