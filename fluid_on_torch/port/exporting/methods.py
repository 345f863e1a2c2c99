"""Each call of the tree as a method: its parameters, its statements and what it returns."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fluid_on_torch.port.exporting.draft import Attribute, Draft
from fluid_on_torch.port.exporting.hierarchy import Call, Owner
from fluid_on_torch.port.exporting.tidying import names_in, renamed


@dataclass
class Method:
    """A member of the module is `self._2` for the third one, until the class has chosen its names."""

    parameters: list[str]
    body: list[Any]
    hints: dict[str, str]
    """A name for each variable."""
    text: str
    """It is equal for methods that differ only in their variables' names."""


class Methods:
    """`of[owner]` lists the distinct ways in which a module is called. The first is its `forward`."""

    def __init__(self, root: Call, draft: Draft, parameters: Sequence[str]) -> None:
        self.draft, self._inputs = draft, set(parameters)
        self.of: dict[Owner, list[Method]] = {}
        self._members: dict[str, Owner | Attribute] = dict(draft.attributes)
        self._reads = Counter(name for statement in root.statements() for name in names_in(statement, ast.Load))
        self._inputs |= {name for statement in root.statements() for name in names_in(statement, ast.Store)}
        self._add(root, list(parameters), self._body(root))

    def _route(self, member: Any, owner: Owner) -> str | None:
        """The way from a module down to one of its members, or None if it belongs elsewhere."""
        if member is owner:
            return "self"
        above = member.parent and self._route(member.parent, owner)
        return above and f"{above}._{member.parent.members.index(member)}"

    def _body(self, call: Call) -> list[Any]:
        body = [self._calling(item) if isinstance(item, Call) else item for item in call.items]
        used = {name for statement in body for name in names_in(statement, ast.Load) if name in self._members}
        routes = {name: route for name in used if (route := self._route(self._members[name], call.owner))}
        return [renamed(copy.deepcopy(statement), routes) for statement in body]

    def _calling(self, call: Call) -> ast.stmt:
        """Make the method, and return the statement that calls it."""
        body, made = self._body(call), set[str]()
        given: dict[str, None] = {}
        for statement in body:
            inner = set() if isinstance(statement, ast.Assign) else set(names_in(statement, ast.Store))
            read = (name for name in names_in(statement, ast.Load) if name not in made and name not in inner)
            given |= dict.fromkeys(name for name in read if name in self._inputs or name in self._members)
            made.update(names_in(statement, ast.Store))
        tensor = next((name for name in given if name in self.draft.tensors), None)
        if "device" in given and tensor:
            del given["device"]
            body.insert(0, ast.parse(f"device = {tensor}.device").body[0])
        order = {name: position for position, name in enumerate(call.locals)}
        parameters = sorted(given, key=lambda name: order.get(self.draft.sources.get(name, ""), len(order)))
        inside = Counter(name for statement in call.statements() for name in names_in(statement, ast.Load))
        stored = dict.fromkeys(name for statement in call.statements() for name in names_in(statement, ast.Store))
        results = ", ".join(name for name in stored if self._reads[name] > inside[name])
        number = self._add(call, parameters, [*body, ast.parse(f"return {results}").body[0]])
        code = f"_m{id(call.owner)}"
        self._members[code] = call.owner
        method = f".forward_{number + 1}" if number else ""
        return ast.parse(f"{results} = {code}{method}({', '.join(parameters)})").body[0]

    def _hint(self, name: str, call: Call) -> str:
        if isinstance(member := self._members.get(name), (Owner, Attribute)):
            return member.name or "layer"
        return call.locals.get(self.draft.sources.get(name, "")) or self.draft.hints.get(name, name)

    def _add(self, call: Call, parameters: list[str], body: list[Any]) -> int:
        variables = dict.fromkeys([*parameters, *(name for item in body for name in names_in(item, ast.Store))])
        neutral = {name: f"_{position}" for position, name in enumerate(variables)}
        lines = (ast.unparse(renamed(copy.deepcopy(statement), neutral)) for statement in body)
        text, known = "\n".join([str(len(parameters)), *lines]), self.of.setdefault(call.owner, [])
        if all(method.text != text for method in known):
            hints = {name: self._hint(name, call) for name in variables if name != "device"}
            known.append(Method(parameters, body, hints, text))
        return [method.text for method in known].index(text)
