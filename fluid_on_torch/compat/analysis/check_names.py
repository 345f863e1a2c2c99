"""Judges uses of `paddle` against the modules that a script would really get. A problem is (kind, name, message)."""

from __future__ import annotations

import ast
import difflib
import functools
import inspect
import re
import textwrap
from types import ModuleType
from typing import Any

from fluid_on_torch.compat.analysis.uses import INSTANCE, Use
from fluid_on_torch.compat.importer.facade import exists, facade
from fluid_on_torch.compat.importer.placeholders import is_placeholder

Problem = tuple[str, str, str]

_ADD_AN_OP = {"append_op", "_insert_op", "_prepend_op"}


def name_problem(use: Use) -> Problem | None:
    """A name under `paddle` that we lack, or a call that its signature would refuse."""
    parts = use.name.split(".")
    known, value = _resolve(use.name)
    if is_placeholder(value) and not isinstance(value, ModuleType):
        name = ".".join(parts[:known])
        return None if use.is_import else ("unsupported", name, f"{name} is not supported")
    if known < len(parts) and parts[known] == INSTANCE:
        is_method_call = isinstance(value, type) and use.call and len(parts) == known + 2
        return _method_call_problem(".".join(parts[:known]), value, parts[-1], use.call) if is_method_call else None
    if known == len(parts):
        return _call_problem(use.name, value, use.call) if use.call else None
    if known < use.inherited or not isinstance(value, (ModuleType, type)):
        return None  # The first is reported where the alias was made. The second is an attribute of some object.
    owner = ".".join(parts[:known])
    if parts[known] == "?":
        return "unknown", owner, f"which name getattr() takes from {owner}"
    name = f"{owner}.{parts[known]}"
    similar = difflib.get_close_matches(parts[known], dir(value), n=1, cutoff=0.85)
    return "unsupported", name, f"{name} is not supported" + (f" (nearest: {similar[0]})" if similar else "")


def fails_only_when_run(use: Use) -> bool:
    """Whether the use merely names a placeholder, to derive from it or pass it on."""
    known, value = _resolve(use.name)
    return use.call is None and known == use.name.count(".") + 1 and is_placeholder(value)


def starred_problem(use: Use, stars: list[str]) -> Problem | None:
    """The same for a name that can only have come from `from paddle... import *`."""
    if not stars or not all(map(exists, stars)):
        return None
    root = use.name.partition(".")[0]
    for star in reversed(stars):
        if root in _exported(star):
            return name_problem(Use(f"{star}.{use.name}", use.line, 0, use.guard, use.function, call=use.call))
    return "unsupported", root, f"{root} is not defined here, and not among the names of {', '.join(stars)}"


def method_problem(use: Use) -> Problem | None:
    """An `append_op(type=...)` of an op that we lack."""
    if use.name not in _ADD_AN_OP or use.call is None:
        return None
    match [*(keyword.value for keyword in use.call.keywords if keyword.arg == "type"), *use.call.args[:1]]:
        case [ast.Constant(value=str(op_type)), *_] if not _has_op(op_type):
            return "unsupported", f"op {op_type}", f"the op {op_type!r} is not supported"
    return None


@functools.cache
def _has_op(op_type: str) -> bool:
    from fluid_on_torch.ops.schema import registry

    return registry.is_supported(op_type)


@functools.cache
def _exported(path: str) -> frozenset[str]:
    return frozenset(facade(path).__all__)


@functools.cache
def _resolve(name: str) -> tuple[int, Any]:
    """How many leading parts of `name` exist, and the value that they give."""
    parts = name.split(".")
    # `from paddle.fluid.data import data` passes through a module that a function hides from attribute access.
    known = next((count for count in range(len(parts) - 1, 1, -1) if exists(".".join(parts[:count]))), 1)
    value: Any = facade(".".join(parts[:known]))
    while known < len(parts) and isinstance(value, (ModuleType, type)) and hasattr(value, parts[known]):
        value = getattr(value, parts[known])
        known += 1
        if is_placeholder(value) and not isinstance(value, ModuleType):
            break
    return known, value


def _method_call_problem(owner: str, kind: type, method: str, call: Any) -> Problem | None:
    name, member = f"{owner}.{method}", inspect.getattr_static(kind, method, None)
    if inspect.isfunction(member):
        return _call_problem(name, member.__get__(object()), call)
    is_open = member is not None or hasattr(kind, "__getattr__") or inspect.isfunction(vars(kind).get("__new__"))
    if is_open or any(re.search(rf"\b{method}\b", _source(ancestor)) for ancestor in kind.__mro__):
        return None  # Its instances may be given the name.
    return "unsupported", name, f"{name} is not supported"


@functools.cache
def _source(value: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(value))
    except (OSError, TypeError):
        return ""


@functools.cache
def _only_refuses(function: Any) -> bool:
    """Whether all that a function of ours does is to raise."""
    try:
        statements = ast.parse(_source(function)).body
    except SyntaxError:  # A lambda in the middle of a statement.
        return False
    match statements:
        case [ast.FunctionDef(body=[ast.Raise()] | [ast.Expr(value=ast.Constant()), ast.Raise()])]:
            return True
    return False


def _call_problem(name: str, function: Any, call: ast.Call) -> Problem | None:
    plain = function.__init__ if isinstance(function, type) else getattr(function, "__func__", function)  # type: ignore[misc]
    if inspect.isfunction(plain) and _only_refuses(plain):
        return "unsupported", name, f"{name} is not supported"
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    positional = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    named = {keyword.arg: keyword for keyword in call.keywords if keyword.arg}
    is_complete = len(positional) == len(call.args) and len(named) == len(call.keywords)
    try:
        signature.bind_partial(*positional, **named)
        if is_complete:
            signature.bind(*positional, **named)
    except TypeError as error:
        return "unsupported", f"{name}()", f"{name}() would refuse this call: {error}"
    return None
