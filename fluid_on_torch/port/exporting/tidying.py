"""From one assignment per op to what a person would write: nothing unused, short chains joined, few names."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from fluid_on_torch.port.exporting.naming import Names

_WIDTH, _WIDEST = 88, 116
_HEADING = re.compile(r"( *)def (\w+)\((.*)\)((?: -> [^()]*)?:)")
_OUTER_COMMA = re.compile(r", (?![^(\[]*[)\]])")
_STRING = re.compile(r"'([\w .]*)'")


def _names(node: ast.AST, context: type) -> list[ast.Name]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, context)]


def _count(node: ast.AST, context: type) -> Counter[str]:
    return Counter(name.id for name in _names(node, context))


def _bodies(tree: ast.AST) -> Iterator[list[Any]]:
    return (node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", None), list))  # type: ignore[attr-defined]


def _drop_unused(tree: ast.AST) -> None:
    reads, dropped = _count(tree, ast.Load), True
    while dropped:
        dropped = False
        for body in _bodies(tree):
            for index in reversed(range(len(body))):
                if isinstance(body[index], ast.Assign) and not any(reads[x.id] for x in _names(body[index], ast.Store)):
                    reads.subtract(_count(body.pop(index), ast.Load))
                    dropped = True
            body[:] = body or [ast.Pass()]


class _Substitution(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.value if node.id == self.name else node


def _depth(node: ast.AST) -> int:
    return isinstance(node, (ast.Call, ast.BinOp)) + max(map(_depth, ast.iter_child_nodes(node)), default=0)


def _shorten(tree: ast.AST, hints: Mapping[str, str], ordered: Collection[str], scratch: str) -> None:
    """Where only the next statement reads a value, join the two if they are short, or else call it `scratch`."""
    reads, writes = _count(tree, ast.Load), _count(tree, ast.Store)

    def passed_on(first: Any, second: Any) -> str | None:
        if not (isinstance(first, ast.Assign) and isinstance(second, (ast.Assign, ast.Return))):
            return None
        name = getattr(first.targets[0], "id", "")
        return name if name in hints and writes[name] == 1 and _count(second, ast.Load)[name] == reads[name] else None

    for body in _bodies(tree):
        joined: list[Any] = []
        for statement in body:
            while joined and (name := passed_on(joined[-1], statement)) and reads[name] == 1 and name not in ordered:
                value, user = joined[-1].value, statement.value
                if len(ast.unparse(value) + ast.unparse(user)) > _WIDTH or _depth(value) + _depth(user) > 3:
                    break
                statement = _Substitution(name, joined.pop().value).visit(statement)
            joined.append(statement)
        body[:] = joined
        for first, second in zip(joined, joined[1:]):  # noqa: RUF007
            if name := passed_on(first, second):
                for node in (first.targets[0], *_names(second, ast.Load)):
                    node.id = scratch if node.id == name else node.id


def tidy(function: str, hints: Mapping[str, str], ordered: Collection[str], names: Names) -> ast.Module:
    """A function whose temporaries are the keys of `hints`, which name them. Those in `ordered` keep their place."""
    tree = ast.parse(function)
    _drop_unused(tree)
    _shorten(tree, hints, ordered, names.exactly("h" if "x" in names.taken else "x"))
    found = sorted(_names(tree, ast.Store), key=lambda node: (node.lineno, node.col_offset))
    reads, renamed = _count(tree, ast.Load), {}
    for name in dict.fromkeys(node.id for node in found if node.id in hints):
        renamed[name] = names.after(hints[name]) if reads[name] else "_"
    for node in _names(tree, ast.expr_context):
        node.id = renamed.get(node.id, node.id)
    return tree


def _double_quoted(line: str) -> str:
    """A line with the customary quotes, unless it has an unusual string."""
    changed = _STRING.sub(r'"\1"', line)
    return line if '"' in line or "'" in changed or "\\" in line else changed


def _wrapped(line: str) -> str:
    """A function's heading with the customary spaces, and with a parameter on each line if it is long."""
    if not (found := _HEADING.fullmatch(line)):
        return line
    indent, name, listed, returned = found.groups()
    parameters = [re.sub(r"^(\w+: [^=]+)=", r"\1 = ", part) for part in _OUTER_COMMA.split(listed)]
    if len(line) + 2 * len(parameters) > _WIDEST:
        return f"{indent}def {name}(\n" + "".join(f"{indent}    {x},\n" for x in parameters) + f"{indent}){returned}"
    return f"{indent}def {name}({', '.join(parameters)}){returned}"


def laid_out(source: str) -> str:
    """What `ast.unparse` gave, nearer to what a formatter would."""
    return "\n".join(_wrapped(_double_quoted(line)) for line in source.split("\n"))
