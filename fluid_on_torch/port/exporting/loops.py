"""Rolling statements up into `for` loops: over the blocks of a ModuleList, and over the steps of an unrolled RNN."""

from __future__ import annotations

import ast
import copy
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fluid_on_torch.port.exporting.repeats import find_repeats
from fluid_on_torch.port.exporting.tidying import names_in, renamed, skeleton

_FEWEST_STEPS = 3
_ELEMENT = re.compile(r"self\.(\w+)\[(\d+)\]")


def _parsed(source: str) -> Any:
    return ast.parse(source).body[0]


def _reads(statements: Sequence[Any]) -> Counter[str]:
    return Counter(name for statement in statements for name in names_in(statement, ast.Load))


def callee(statement: Any) -> str:
    """The source of `f` in `y = f(a, b)`, where all are plain names; otherwise nothing."""
    is_call = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)
    plain = is_call and all(isinstance(x, ast.Name) for x in (*statement.targets, *statement.value.args))
    return ast.unparse(statement.value.func) if plain and not statement.value.keywords else ""


def _link(first: Any, second: Any) -> int | None:
    """The one argument in which two calls differ, if there the second takes what the first gave."""
    before, after = ([x.id for x in statement.value.args] for statement in (first, second))
    changed = [position for position, pair in enumerate(zip(before, after)) if pair[0] != pair[1]]
    is_passed = len(before) == len(after) and len(changed) == 1 and after[changed[0]] == first.targets[0].id
    return changed[0] if is_passed else None


def chains(body: Sequence[Any], kind: Callable[[Any], str | None]) -> Iterator[list[Any]]:
    """Runs of calls of one kind, in which each result goes to the next call."""
    chain: list[Any] = []
    for statement in [*body, None]:
        link = _link(chain[-1], statement) if chain and kind(statement) == kind(chain[-1]) else None
        if link is not None and (len(chain) == 1 or link == _link(*chain[:2])):
            chain.append(statement)
            continue
        if len(chain) > 1:
            yield chain
        chain = [statement] if kind(statement) else []


def over_lists(body: list[Any], sizes: Mapping[str, int], hints: dict[str, str]) -> list[Any]:
    """A chain through the whole of a ModuleList becomes a loop. `sizes` has the length of each list."""
    body, reads = list(body), _reads(body)
    for chain in list(chains(body, lambda item: (found := _ELEMENT.fullmatch(callee(item))) and found[1])):
        name = callee(chain[0])[len("self.") :].partition("[")[0]
        is_whole = list(map(callee, chain)) == [f"self.{name}[{index}]" for index in range(sizes[name])]
        if not is_whole or any(reads[statement.targets[0].id] > 1 for statement in chain[:-1]):
            continue
        result, link = chain[-1].targets[0].id, _link(*chain[:2]) or 0
        arguments, block = [x.id for x in chain[0].value.args], "_block"
        first, arguments[link], hints[block] = arguments[link], result, "block"
        loop = _parsed(f"for {block} in self.{name}: {result} = {block}({', '.join(arguments)})")
        start = body.index(chain[0])
        if reads[first] == 1:  # Nothing else needs the first value, so its variable goes round.
            body = [renamed(x, {result: first}) for x in [*body[:start], loop, *body[start + len(chain) :]]]
            reads[first] = reads[result] + 1
        else:
            body[start : start + len(chain)] = [_parsed(f"{result} = {first}"), loop]
    return body


def _leaves(statements: Sequence[Any]) -> list[Any]:
    """The variables that are read, and the whole numbers."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Load) * hasattr(x, "id") or _is_number(x)]


def _is_number(node: Any) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int


def _counting(values: list[int], counter: str) -> str | None:
    first, stride = values[0], values[1] - values[0]
    if values != [first + stride * step for step in range(len(values))]:
        return None
    term = counter if abs(stride) == 1 else f"{abs(stride)} * {counter}"
    return f"{first} - {term}" if stride < 0 else f"{term} + {first}" if first else term


def _collect(after: list[Any], values: list[str], name: str) -> bool:
    """Put `*name` wherever a list has these values in a row, in either order. False if there is no such list."""
    found = False
    for node in (node for statement in after for node in ast.walk(statement) if isinstance(node, ast.List)):
        items = [getattr(item, "id", None) for item in node.elts]
        for wanted, source in ((values, name), (values[::-1], f"{name}[::-1]")):
            start = items.index(wanted[0]) if wanted[0] in items else 0
            if items[start : start + len(wanted)] == wanted:
                node.elts[start : start + len(wanted)] = [ast.Starred(_parsed(source).value, ast.Load())]
                found = True
                break
    return found


def _rolled(rounds: list[list[Any]], after: list[Any], hints: dict[str, str]) -> list[Any] | None:
    """The loop, and what follows it, or None if the rounds differ by more than a counter and the values handed on."""
    stored = [[name for statement in each for name in names_in(statement, ast.Store)] for each in rounds]
    places = {name: (step, slot) for step, names in enumerate(stored) for slot, name in enumerate(names)}
    if not stored[0] or not all(isinstance(statement, ast.Assign) for statement in rounds[0]):
        return None
    body, after, counter = copy.deepcopy(rounds[-1]), copy.deepcopy(after), f"{stored[0][0]}_step"
    new, carried, changes = {counter: "step"}, dict[tuple[str, int], str](), {}
    for leaf, *column in zip(_leaves(body), *map(_leaves, rounds)):
        values = [node.value if _is_number(node) else node.id for node in column]
        found = [places.get(value) for value in values]
        slot = found[-1][1] if found[-1] else -1
        if len(set(values)) == 1 or found == [(step, slot) for step in range(len(rounds))]:
            continue
        if _is_number(leaf) and (source := _counting(values, counter)):
            changes[leaf] = source
        elif found == [None, *((step, slot) for step in range(len(rounds) - 1))]:
            changes[leaf] = carried.setdefault((values[0], slot), f"{stored[-1][slot]}_{len(carried)}")
            new[changes[leaf]] = hints.get(values[0], "state")
        else:
            return None
    body = [_Replacing(changes).visit(statement) for statement in body]
    firsts, needed = Counter(first for first, _ in carried), _reads([*body, *after])
    reused = {name: x for (x, _), name in carried.items() if x in hints and firsts[x] == 1 and not needed[x]}
    start = [f"{name} = {first}" for (first, _), name in carried.items() if name not in reused]
    end = [f"{name} = {stored[-1][slot]}" for (_, slot), name in carried.items()]
    for slot, last in enumerate(stored[-1]):
        if _collect(after, [names[slot] for names in stored], f"{last}_all"):
            start, end = [*start, f"{last}_all = []"], [f"{last}_all.append({last})", *end]
            new[f"{last}_all"] = "steps"
    if any(name in places and places[name][0] < len(rounds) - 1 for name in _reads(after)):
        return None
    hints |= new
    loop = _parsed(f"for {counter} in range({len(rounds)}): pass")
    loop.body = [*body, *map(_parsed, end)]
    finals = {stored[-1][slot]: name for (_, slot), name in carried.items()}
    rolled = [*map(_parsed, start), loop, *(renamed(statement, finals) for statement in after)]
    return [renamed(statement, reused) for statement in rolled]


class _Replacing(ast.NodeTransformer):
    def __init__(self, sources: Mapping[ast.AST, str]) -> None:
        self.sources = sources

    def visit(self, node: ast.AST) -> Any:
        return _parsed(self.sources[node]).value if node in self.sources else self.generic_visit(node)


def over_steps(body: list[Any], hints: dict[str, str]) -> list[Any]:
    """Rounds of the same statements become a loop over `range`. New variables are added to `hints`."""
    for repeat in find_repeats([skeleton(statement, {}, numbers=False) for statement in body]):
        for shift in range(repeat.period + 1) if repeat.rounds >= _FEWEST_STEPS and repeat.period > 1 else ():
            cut = repeat.cut(shift)
            if len(cut) >= _FEWEST_STEPS and (new := _rolled([body[x] for x in cut], body[cut[-1].stop :], hints)):
                return over_steps([*body[: cut[0].start], *new], hints)
    return body
