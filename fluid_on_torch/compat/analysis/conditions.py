"""Decides the tests of `if` statements, where the script's arguments or the Python version settle them."""

from __future__ import annotations

import ast
import contextlib
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch.compat.analysis.uses import Condition, Usage

_HOLDS_FLAGS = re.compile(r"_?(args|flags|opts?|options)", re.IGNORECASE)
_KNOWN = {"six.PY2": False, "six.PY3": True, "sys.version_info": tuple(sys.version_info), "sys.version_info.major": 3}
_TRUE_WORDS = ("1", "on", "t", "true", "y", "yes")
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_UNDECIDED = (ValueError, TypeError, LookupError, SyntaxError)


def flag_values(usages: Sequence[Usage], arguments: Sequence[str]) -> dict[str, Any]:
    """What the script's flags will hold. One that is declared in two ways, or assigned to, is left out."""
    values: dict[str, Any] = {}
    unsure = {name for usage in usages for name in usage.set_attributes}
    for call in (call for usage in usages for call in usage.flag_declarations):
        options = [str(node.value) for node in call.args if isinstance(node, ast.Constant)]
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if not options:
            continue
        name = next((option for option in options if option.startswith("--")), options[0]).lstrip("-").replace("-", "_")
        name = getattr(keywords.get("dest"), "value", name)
        try:
            value = _flag_value(call, options, keywords, arguments)
            if values.setdefault(name, value) != value:
                unsure.add(name)
        except _UNDECIDED:
            unsure.add(name)
    return {name: value for name, value in values.items() if name not in unsure}


def _flag_value(call: ast.Call, options: list[str], keywords: dict[Any, ast.expr], arguments: Sequence[str]) -> Any:
    if len(call.args) >= 3 and not options[0].startswith("-"):  # The usual wrapper: (name, type, default, help).
        options, keywords = [f"--{options[0]}"], {"type": call.args[1], "default": call.args[2]}
        is_plain_bool = False
    else:
        is_plain_bool = getattr(keywords.get("type"), "id", None) == "bool"
    action = getattr(keywords.get("action"), "value", None)
    words = [word for argument in arguments for word in (argument.split("=", 1) if argument[:1] == "-" else [argument])]
    position = max((index for index, word in enumerate(words) if word in options), default=None)
    if action in ("store_true", "store_false"):
        unset = ast.literal_eval(keywords["default"]) if "default" in keywords else action == "store_false"
        return unset if position is None else action == "store_true"
    if not options[0].startswith("-") or {"action", "nargs"} & keywords.keys():
        raise ValueError("neither a plain option nor a switch")
    value = ast.literal_eval(keywords.get("default", ast.Constant(None))) if position is None else words[position + 1]
    if value is None and "required" in keywords:
        raise ValueError("the run needs an argument that we were not given")
    kind = ast.unparse(keywords["type"]) if "type" in keywords else "str"
    if not isinstance(value, str) or kind == "str":
        return value
    if "bool" in kind.lower():
        return bool(value) if is_plain_bool else value.lower() in _TRUE_WORDS
    convert: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "ast.literal_eval": ast.literal_eval}
    return convert[kind](value)


class Decider:
    """Evaluates tests in one file."""

    def __init__(self, flags: dict[str, Any], is_main: bool) -> None:
        self._flags, self._is_main = flags, is_main

    def holds(self, condition: Condition) -> bool | None:
        """Whether the code behind a condition runs, or None if only the run can tell."""
        truth = None if condition.test is None else self._truth(condition.test)
        return None if truth is None else truth == condition.wanted

    def _truth(self, node: ast.expr) -> bool | None:
        match node:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return None if (truth := self._truth(operand)) is None else not truth
            case ast.BoolOp(op=op, values=values):
                truths, decisive = list(map(self._truth, values)), isinstance(op, ast.Or)
                return decisive if decisive in truths else None if None in truths else not decisive
        with contextlib.suppress(*_UNDECIDED):
            return bool(self._value(node))
        return None

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id="__name__"):
                return "__main__" if self._is_main else "an imported module"
            case ast.Attribute(value=ast.Name(id=owner), attr=name) if _HOLDS_FLAGS.fullmatch(owner):
                return self._flags[name]
            case ast.Attribute():
                return _KNOWN[ast.unparse(node)]
            case ast.Subscript(value=value, slice=index):
                return self._value(value)[self._value(index)]
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return _COMPARISONS[type(op)](self._value(left), self._value(right))
        return ast.literal_eval(node)
