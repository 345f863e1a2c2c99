"""From one assignment per op to what a person would write: nothing unused, short chains joined, few names."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

from fluid_on_torch.port.exporting.naming import Names

_WIDTH, _WIDEST = 88, 116
_HEADING = re.compile(r"( *)def (\w+)\((.*)\)((?: -> [^()]*)?:)")
_OUTER_COMMA = re.compile(r", (?![^(\[]*[)\]])")
_PLAIN = re.compile(r'"[\w .]*"')
_STRING = re.compile(r"'([\w .]*)'")


def _names(node: ast.AST, context: type) -> list[ast.Name]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, context)]


def _count(node: ast.AST, context: type) -> Counter[str]:
    return Counter(name.id for name in _names(node, context))


def names_in(node: ast.AST, context: type) -> list[str]:
    """The names that are read (`ast.Load`) or assigned (`ast.Store`) in a node, from left to right."""
    if isinstance(node, ast.Name):
        return [node.id] if isinstance(node.ctx, context) else []
    return [name for child in ast.iter_child_nodes(node) for name in names_in(child, context)]


def renamed(node: Any, names: Mapping[str, str]) -> Any:
    """The node itself, with these names changed."""
    for name in _names(node, ast.expr_context):
        name.id = names.get(name.id, name.id)
    return node


def skeleton(statement: ast.stmt, kinds: Mapping[str, str], numbers: bool = True) -> str:
    """A statement's text, with `kinds` for some names and with no temporaries, and perhaps no whole numbers."""
    statement = copy.deepcopy(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            node.id = kinds.get(node.id) or (
                node.id if node.id in ("self", "torch", "F") or _is_called(node, statement) else "_"
            )
    text = ast.unparse(statement)
    return text if numbers else re.sub(r"(?<![\w.])\d+(?![\w.])", "0", text)


def _is_called(node: ast.Name, statement: ast.stmt) -> bool:
    return node.id[:2] != "_m" and any(getattr(other, "func", None) is node for other in ast.walk(statement))


def _bodies(tree: ast.AST) -> Iterator[list[Any]]:
    blocks = (getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse"))
    return (block for block in blocks if isinstance(block, list) and block)


def drop_unused(tree: ast.AST) -> None:
    """Remove the assignments whose results nothing reads."""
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
            while joined and (name := passed_on(joined[-1], statement)) and reads[name] == 1:
                value, user = joined[-1].value, statement.value
                if name in ordered and not isinstance(user, ast.Name):
                    break
                is_free = f"{name}.mean()" in ast.unparse(user) and ast.unparse(value).endswith(".unsqueeze(-1)")
                is_free |= isinstance(user, ast.Name)
                if not is_free and (
                    len(ast.unparse(value) + ast.unparse(user)) > _WIDTH or _depth(value) + _depth(user) > 3
                ):
                    break
                statement = _Substitution(name, joined.pop().value).visit(statement)
            joined.append(statement)
        body[:] = joined
        for first, second in zip(joined, joined[1:]):  # noqa: RUF007
            if name := passed_on(first, second):
                for node in (first.targets[0], *_names(second, ast.Load)):
                    node.id = scratch if node.id == name else node.id


class _Simplifying(ast.NodeTransformer):
    """Drops what a writer adds to keep Paddle's shapes, where the next op takes no notice of it."""

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("mean", "sum") and not node.args:
            while re.search(r"\.(unsqueeze\(-1\)|reshape\(1\))$", ast.unparse(node.func.value)) and isinstance(
                node.func.value, ast.Call
            ):
                node.func.value = node.func.value.func.value  # type: ignore[attr-defined]
        return node

    def visit_List(self, node: ast.List) -> Any:
        self.generic_visit(node)
        return node.elts[0].value if len(node.elts) == 1 and isinstance(node.elts[0], ast.Starred) else node


def tidy(function: str, hints: Mapping[str, str], ordered: Collection[str], names: Names) -> ast.Module:
    """A function whose temporaries are the keys of `hints`, which name them. Those in `ordered` keep their place."""
    tree = ast.parse(function)
    drop_unused(tree)
    _shorten(tree, hints, ordered, names.exactly("h" if "x" in names.taken else "x"))
    _Simplifying().visit(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and all(isinstance(statement, ast.Pass) for statement in node.orelse):
            node.orelse = []
    return renamed(tree, _final_names(tree.body[0].body, hints, names))  # type: ignore[attr-defined]


def _final_names(body: list[ast.stmt], hints: Mapping[str, str], names: Names) -> dict[str, str]:
    """A name like its hint for each temporary. One whose value is no longer needed hands its name on."""
    last_read = {name: index for index, statement in enumerate(body) for name in names_in(statement, ast.Load)}
    writes = Counter(name for statement in body for name in names_in(statement, ast.Store))
    final: dict[str, str] = {}
    holders: dict[str, list[str]] = {}
    for index, statement in enumerate(body):
        for name in (name for name in names_in(statement, ast.Store) if name in hints and name not in final):
            if name not in last_read:
                final[name] = "_"
                continue
            same = holders.setdefault(hints[name], [])
            is_plain = isinstance(statement, ast.Assign) and writes[name] == 1
            if free := next((old for old in same if is_plain and last_read[old] <= index), None):
                same.remove(free)
            final[name] = final[free] if free else names.after(hints[name])
            same += [name] * is_plain
    return final


def _double_quoted(line: str) -> str:
    """A line with the customary quotes, unless it has an unusual string."""
    changed = _STRING.sub(r'"\1"', line)
    return line if '"' in line or "'" in changed or "\\" in line else changed


def _wrapped(line: str) -> str:
    """A function's heading with the customary spaces, and with a parameter on each line if it is long."""
    if not (found := _HEADING.fullmatch(line)):
        return line
    indent, name, listed, returned = found.groups()
    parameters = [re.sub(r"^(\w+: [^=]+?) ?= ?", r"\1 = ", part) for part in _OUTER_COMMA.split(listed)]
    if len(line) + 2 * len(parameters) > _WIDEST:
        return f"{indent}def {name}(\n" + "".join(f"{indent}    {x},\n" for x in parameters) + f"{indent}){returned}"
    return f"{indent}def {name}({', '.join(parameters)}){returned}"


def _broken(line: str) -> str:
    """A long line, with the contents of its widest brackets on lines of their own."""
    if len(line) <= _WIDEST + 4 or "\n" in line or re.search(r"""["'][^"']*[][(),][^"']*["']""", _PLAIN.sub("", line)):
        return line
    indent, depth, spans, commas = re.match(" *", line)[0], 0, [], []  # type: ignore[index]
    unsplit: set[int] = set()
    for position, character in enumerate(line):
        depth += (character in "([{") - (character in ")]}")
        if depth == 1 and character in "([{":
            start = position + 1
        elif depth == 0 and character in ")]}":
            spans.append((start, position))
        elif depth == 1 and character == ",":
            commas.append(position)
        elif depth == 1 and line.startswith((" for ", "lambda "), position):
            unsplit.add(start)
    first, last = max(spans, key=lambda span: span[1] - span[0], default=(0, 0))
    if last - first < 20:
        return line
    cuts = [first - 1, *(comma for comma in commas if first < comma < last), last]
    items = [line[left + 1 : right].strip() for left, right in pairwise(cuts)]
    if len(indent) + last - first <= _WIDEST or len(items) == 1 or first in unsplit:
        inner = [_broken(f"{indent}    {line[first:last]}")]
    else:
        inner = [_broken(f"{indent}    {item},") for item in items if item]
    return "\n".join([line[:first], *inner, indent + line[last:]])


def _is_balanced(text: str) -> bool:
    return min(accumulate((character == "(") - (character == ")") for character in text)) >= 0


def _unbracketed(line: str) -> str:
    found = re.fullmatch(r"( *return )\((.*[^,])\)", line)
    is_tuple = found and len(line) < _WIDEST and isinstance(ast.parse(line.strip()).body[0].value, ast.Tuple)  # type: ignore[attr-defined]
    return found[1] + found[2] if found and is_tuple and _is_balanced(found[2]) else line


def laid_out(source: str) -> str:
    """What `ast.unparse` gave, nearer to what a formatter would."""
    lines = map(_unbracketed, source.split("\n"))
    return "\n".join(_broken(_wrapped(_double_quoted(line))) for line in lines)
