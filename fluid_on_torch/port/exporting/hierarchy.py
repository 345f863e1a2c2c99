"""From one long `forward` to a tree of modules: which call each statement is in, and which module holds each weight."""

from __future__ import annotations

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fluid_on_torch.port.exporting import naming
from fluid_on_torch.port.exporting.draft import Attribute, Draft
from fluid_on_torch.port.exporting.outline import Outline, Path
from fluid_on_torch.port.exporting.repeats import find_repeats
from fluid_on_torch.port.exporting.tidying import names_in, skeleton


@dataclass(eq=False)
class Owner:
    """One module of the model that has a class of its own."""

    title: str
    name: str = ""
    """The attribute that holds it in the script, if it is a Layer."""
    parent: Owner | None = None
    members: list[Owner | Attribute] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


@dataclass(eq=False)
class Call:
    """A run of statements and inner calls that becomes one call of a module."""

    title: str
    path: Path | None = None
    items: list[Any] = field(default_factory=list)
    locals: dict[str, str] = field(default_factory=dict)
    owner: Owner = field(init=False)

    def statements(self) -> Iterator[ast.stmt]:
        for item in self.items:
            yield from item.statements() if isinstance(item, Call) else [item]

    def walk(self) -> Iterator[Call]:
        yield self
        for item in self.items:
            if isinstance(item, Call):
                yield from item.walk()


def shared_start(lists: Sequence[Sequence[Any]]) -> list[Any]:
    """The items that all the lists begin with."""
    return [items[0] for items in itertools.takewhile(lambda items: len(set(items)) == 1, zip(*lists))]


def label(member: Owner | Attribute) -> list[str]:
    """The words that the names of a module's weights begin with, or else those of its first weight."""
    if isinstance(member, Attribute):
        return naming.words(member.hint) if member.parts else []
    labels = list(filter(None, map(label, member.members)))
    return shared_start(labels) or next(iter(labels), [])


class _Arranger:
    def __init__(self, draft: Draft, outline: Outline) -> None:
        self.draft, self.outline = draft, outline

    def tree(self, statements: Sequence[ast.stmt]) -> Call:
        root = Call(self.outline.titles.get((), "Model"), (), locals=dict(self.outline.locals.get(0, {})))
        stack: list[tuple[int, Call]] = [(0, root)]
        for statement in statements:
            op = self.draft.op_on_line(statement.lineno)
            frames = self.outline.frames.get(op._identity, ()) if op else ()
            depth = len(shared_start([[x for x, _ in stack[1:]], [frame.call for frame in frames]]))
            del stack[depth + 1 :]
            for frame in frames[depth:]:
                call = Call(frame.title, frame.path, locals=dict(self.outline.locals.get(frame.call, {})))
                stack[-1][1].items.append(call)
                stack.append((frame.call, call))
            stack[-1][1].items.append(statement)
        return root

    def weights(self, items: Sequence[Any]) -> list[str]:
        """The attributes with weights that some statements and calls use, in order."""
        used = (
            name for statement in Call("", items=list(items)).statements() for name in names_in(statement, ast.Load)
        )
        return [name for name in dict.fromkeys(used) if getattr(self.draft.attributes.get(name), "parts", None)]

    def dissolve(self, root: Call) -> None:
        """Keep a function as a class only if it is called again, and holds more than a single layer."""
        sizes: dict[str, list[int]] = defaultdict(list)
        whole = len(self.weights(root.items))
        for call in root.walk():
            sizes[call.title] += [size] if (size := len(self.weights(call.items))) < whole else []
        for call in reversed(list(root.walk())):
            items = []
            for item in call.items:
                is_call = isinstance(item, Call)
                if is_call and not (
                    0 < len(self.weights(item.items)) < whole and sum(size > 1 for size in sizes[item.title]) > 1
                ):
                    items += item.items
                    call.locals |= {name: local for name, local in item.locals.items() if name not in call.locals}
                else:
                    items.append(item)
            call.items = items
            if len(items) == 1 and isinstance(items[0], Call) and call is not root:  # It only passes the call on.
                call.items, call.locals = items[0].items, items[0].locals

    def _signature(self, item: Any) -> str:
        if isinstance(item, Call):
            return item.title
        kinds = {name: self.draft.attributes[name].constructor.function for name in self.weights([item])}
        return skeleton(item, kinds)

    def _cost(self, rounds: list[list[Any]]) -> tuple[int, int]:
        """How many values enter a round, and then how little its weights' names share."""
        statements = list(Call("", items=rounds[-1]).statements())
        read, made = ({x for item in statements for x in names_in(item, kind)} for kind in (ast.Load, ast.Store))
        return len((read - made) & self.draft.hints.keys()), -len(self._prefix(rounds[-1]))

    def _prefix(self, items: list[Any]) -> list[str]:
        labels = [label(self.draft.attributes[name]) for name in self.weights(items)]
        return shared_start(labels)

    def with_blocks(self, items: list[Any], known: dict[str, str]) -> list[Any]:
        """The items, with each round of a repeat that has weights of its own as a call."""
        for repeat in find_repeats(list(map(self._signature, items))):
            cuts = [repeat.cut(shift) for shift in range(repeat.length % repeat.period + 1)]
            cut = min(cuts, key=lambda cut: self._cost([items[part] for part in cut]))
            weights = [self.weights(items[part]) for part in cut]
            are_own = len({name for names in weights for name in names}) == sum(map(len, weights))
            if repeat.period > 1 and len(weights[0]) > 1 and are_own:
                words = [word for word in self._prefix(items[cut[0]]) if word.isalpha()]
                title = naming.class_name("_".join(words)) if len(words) > 1 else "Block"
                blocks = [Call(title, items=items[part], locals=known) for part in cut]
                before, after = items[: cut[0].start], items[cut[-1].stop :]
                return [*self.with_blocks(before, known), *blocks, *self.with_blocks(after, known)]
        return items

    def own_by_use(self, root: Call) -> None:
        """Calls that use the same weights are one module. A weight belongs to the module that uses it first."""
        owners: dict[Any, Owner] = {}

        def visit(call: Call, parent: Owner | None) -> None:
            key = call.title, parent and frozenset(self.weights(call.items))
            if key not in owners:
                owners[key] = Owner(call.title)
                self._adopt(parent, owners[key])
            self._enter(call, owners[key])
            for item in call.items:
                if isinstance(item, Call):
                    visit(item, call.owner)
                else:
                    self._place(item, call.owner, lambda _: call.owner)

        visit(root, None)

    def own_by_path(self, root: Call) -> None:
        """Each Layer is a module, and holds what it holds in the script."""
        owners: dict[Path, Owner] = {}

        def owner_at(path: Path) -> Owner:
            if path not in owners:
                owners[path] = Owner(self.outline.titles.get(path, "Model"), path[-1] if path else "")
                self._adopt(owner_at(path[:-1]) if path else None, owners[path])
            return owners[path]

        def visit(call: Call) -> None:
            def home(attribute: Attribute) -> Owner:
                found = self.outline.homes.get(next(iter(attribute.parts.values())).name)
                if found is None:
                    return call.owner
                is_module = not attribute.constructor.wrapper
                bare = "_".join(filter(None, found[1:]))
                attribute.name = (found.leaf or naming.layer_hint(found.name)) if is_module else bare
                return owner_at(found.owner)

            self._enter(call, owner_at(call.path or ()))
            for item in call.items:
                visit(item) if isinstance(item, Call) else self._place(item, call.owner, home)

        visit(root)

    def _enter(self, call: Call, owner: Owner) -> None:
        call.owner = owner
        owner.calls.append(call)

    def _adopt(self, parent: Owner | None, member: Owner | Attribute) -> None:
        member.parent = parent
        if parent is not None:
            parent.members.append(member)

    def _place(self, statement: ast.stmt, user: Owner, home: Any) -> None:
        """Give the statement's attributes their owners. A module keeps one Dropout for each rate."""
        for node in ast.walk(statement):
            attribute = self.draft.attributes.get(node.id) if isinstance(node, ast.Name) else None
            if attribute is None or attribute.parent is not None:
                continue
            twins = (x for x in user.members if isinstance(x, Attribute) and x.constructor == attribute.constructor)
            if not attribute.parts and (twin := next(twins, None)):
                node.id = twin.code  # type: ignore[attr-defined]
            else:
                self._adopt(home(attribute) if attribute.parts else user, attribute)


def arrange(statements: Sequence[ast.stmt], draft: Draft, outline: Outline) -> Call:
    """The model's own call. Every call below it has its Owner, and so has every attribute in use."""
    arranger = _Arranger(draft, outline)
    root = arranger.tree(statements)
    if outline.titles:
        arranger.own_by_path(root)
    else:
        arranger.dissolve(root)
        root.items = arranger.with_blocks(root.items, root.locals)
        arranger.own_by_use(root)
    return root


def split_number(name: str) -> tuple[str, int | None]:
    """`("layer", 3)` for `layer_3`."""
    found = re.fullmatch(r"(.*?)_?(\d+)", name)
    return (found[1], int(found[2])) if found else (name, None)
