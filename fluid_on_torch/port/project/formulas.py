"""Arithmetic on a symbol, which turns a schedule's code or ops into one Python expression."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_MOST_BRANCHES = 200


class Formula:
    """An operator or a function, applied to numbers and other Formulas. `if` takes a condition and two values."""

    decide: Callable[[Formula], bool] | None = None

    def __init__(self, head: str, *operands: Any) -> None:
        self.head, self.operands = head, operands

    def __bool__(self) -> bool:
        if Formula.decide is None:
            raise TypeError("a formula has no truth value")
        return Formula.decide(self)

    def __neg__(self) -> Any:
        return combined("mul", -1, self)

    def __floor__(self) -> Formula:
        return Formula("math.floor", self)

    def __ceil__(self) -> Formula:
        return Formula("math.ceil", self)

    def __abs__(self) -> Formula:
        return Formula("abs", self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return combined("floordiv", self, other), combined("mod", self, other)

    def __deepcopy__(self, memo: Any) -> Formula:
        return self


def combined(name: str, left: Any, right: Any) -> Any:
    """`operator.<name>` of two values, with nothing added or multiplied in vain."""
    if not isinstance(left, Formula) and not isinstance(right, Formula):
        return getattr(operator, name)(left, right)
    if (name == "add" and not isinstance(left, Formula)) or (name == "mul" and not isinstance(right, Formula)):
        left, right = right, left  # Numbers multiply from the left, and add from the right.
    if name == "mul" and not isinstance(left, Formula):
        if right.head == "*" and not isinstance(right.operands[0], Formula):
            return combined("mul", left * right.operands[0], right.operands[1])
        return right if math.isclose(left, 1, rel_tol=1e-7) else Formula("*", left, right) if left else 0
    if not isinstance(right, Formula):
        if name == "add" and left.head == "+" and not isinstance(left.operands[1], Formula):
            return combined("add", left.operands[0], left.operands[1] + right)
        if (name in ("add", "sub") and right == 0) or (name in ("truediv", "pow") and right == 1):
            return left
    return Formula((_ARITHMETIC | _COMPARISONS)[name], left, right)


def _method(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    return lambda self, other: combined(name, other, self) if reflected else combined(name, self, other)


for _name in (*_ARITHMETIC, *_COMPARISONS):
    setattr(Formula, f"__{_name}__", _method(_name, False))
    setattr(Formula, f"__r{_name}__", _method(_name, True))


def applied(source: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which for a Formula gives a call of `source`."""

    def call(*operands: Any, **keywords: Any) -> Any:
        is_symbolic = any(isinstance(operand, Formula) for operand in operands)
        return Formula(source, *operands) if is_symbolic else function(*operands, **keywords)

    return call


def either(condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, without the branches that the condition rules out."""
    if not isinstance(condition, Formula):
        return first if condition else second
    if condition.head == "not":
        return either(condition.operands[0], second, first)
    first, second = (
        x.operands[side] if getattr(x, "head", "") == "if" and text(x.operands[0]) == text(condition) else x
        for side, x in ((1, first), (2, second))
    )
    return first if text(first) == text(second) else Formula("if", condition, first, second)


def explored(function: Callable[[], Any]) -> tuple[Any, list[Formula]]:
    """What a function gives, run once for each way through its conditions on Formulas.

    A way that raises a ValueError, as a schedule does past its end, is left out. Its condition is returned too.
    """
    runs, ends = iter(range(_MOST_BRANCHES)), list[Formula]()

    def explore(choices: tuple[bool, ...]) -> Any:
        asked: list[Formula] = []

        def decide(condition: Formula) -> bool:
            asked.append(condition)
            return choices[len(asked) - 1] if len(asked) <= len(choices) else True

        if next(runs, None) is None:
            raise ValueError("it has too many branches")
        Formula.decide = decide
        try:
            result = function()
        except ValueError as error:
            result = error
        finally:
            Formula.decide = None
        for depth in reversed(range(len(choices), len(asked))):
            other = explore((*choices, *[True] * (depth - len(choices)), False))
            if isinstance(result, ValueError) or isinstance(other, ValueError):
                ends.append(asked[depth])
                result = other if isinstance(result, ValueError) else result
            else:
                result = either(asked[depth], result, other)
        return result

    if isinstance(found := explore(()), ValueError):
        raise found
    return found, ends


def scale_of(value: Any) -> float:
    """The number that a person would call the formula's base rate."""
    if not isinstance(value, Formula):
        return abs(float(value[0] if isinstance(value, list) else value))
    first, *rest = value.operands or [1]
    if value.head in ("if", "max", "min"):
        return max(map(scale_of, rest if value.head == "if" else value.operands))
    if (
        value.head == "/" and not isinstance(rest[0], Formula) and "math.cos" in text(first)
    ):  # (1 + cos) / 2 peaks at 1.
        return scale_of(first) / abs(rest[0])
    if value.head == "+":
        return sum(scale_of(x) for x in value.operands if next(numbers_in(x), 1) > 0) or 1
    return (
        math.prod(map(scale_of, value.operands))
        if value.head == "*"
        else scale_of(first)
        if value.head in ("/", "[]")
        else 1
    )


def divided(value: Any, scale: float) -> Any:
    """value / scale, worked into the formula's numbers."""
    if not isinstance(value, Formula):
        return [item / scale for item in value] if isinstance(value, list) else value / scale
    head, (first, *rest) = value.head, value.operands or [None]
    if head == "if":
        return either(first, *(divided(x, scale) for x in rest))
    if head in ("+", "max", "min"):
        return Formula(head, *(divided(x, scale) for x in value.operands))
    if head == "*":
        return combined("mul", divided(first, scale), rest[0])
    return Formula(head, divided(first, scale), *rest) if head in ("/", "[]") else combined("mul", 1 / scale, value)


def numbers_in(value: Any) -> Iterator[float]:
    """All the numbers that are written in it."""
    if isinstance(value, (Formula, list)):
        for item in value if isinstance(value, list) else value.operands:
            yield from numbers_in(item)
    else:
        yield value


def _source(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    if not isinstance(value, Formula):
        if math.isclose(value, math.pi, rel_tol=1e-7):
            return "math.pi"
        return f"({int(value) if float(value).is_integer() and abs(value) < 1e15 else float(f'{value:.7g}')!r})"
    head, parts = value.head, list(map(_source, value.operands))
    first: Any = value.operands[0] if parts else None
    if head == "*" and not isinstance(first, Formula) and 0 < first < 0.5 and abs(round(1 / first) * first - 1) < 2e-7:
        return f"({parts[1]} / {round(1 / first)})"
    if head == "*" and not isinstance(first, Formula) and first == -1:
        return f"(-{parts[1]})"
    if (
        head == "+"
        and getattr(first, "head", "") == "*"
        and not isinstance(first.operands[0], Formula)
        and first.operands[0] < 0
    ):
        return f"({parts[1]} - {_source(-first)})"
    if head in (*_ARITHMETIC.values(), *_COMPARISONS.values(), "and", "or"):
        return f"({parts[0]} {head} {parts[1]})"
    patterns = {"if": "({1} if {0} else {2})", "[]": "{0}[{1}]", "not": "(not {0})"}
    return patterns[head].format(*parts) if head in patterns else f"{head}({', '.join(parts)})" if parts else head


def text(value: Any) -> str:
    """Python source."""
    return ast.unparse(ast.parse(_source(value)))


def as_statements(value: Any) -> list[str]:
    """The body of a function that returns the value."""
    lines = []
    while getattr(value, "head", "") == "if":
        lines += [f"if {text(value.operands[0])}:", *(f"    {line}" for line in as_statements(value.operands[1]))]
        value = value.operands[2]
    return [*lines, f"return {text(value)}"]
