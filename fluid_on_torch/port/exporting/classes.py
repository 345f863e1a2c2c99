"""The model's classes. Modules that do the same share one, whose arguments are the sizes in which they differ."""

from __future__ import annotations

import ast
import copy
import inspect
import itertools
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from fluid_on_torch.port.exporting import loops, naming, tidying
from fluid_on_torch.port.exporting.draft import Attribute, Constructor, Draft
from fluid_on_torch.port.exporting.hierarchy import Call, Owner, label, shared_start, split_number
from fluid_on_torch.port.exporting.methods import Method, Methods

_ROUTE = re.compile(r"\bself((?:\._\d+)+)")
_SHORT = {"batch_norm": "norm", "layer_norm": "norm", "conv_transpose": "deconv", "zeros": "weight"}
_LONG_CHAIN = 4
"""Inside a block, a shorter chain of equal layers reads better with a name for each."""


@dataclass(eq=False)
class Class:
    """`attributes` has the source after `self.` for each member, such as `fc` or `layers[2]`."""

    name: str
    owners: list[Owner]
    attributes: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    constructors: list[Constructor] = field(default_factory=list)


def _height(member: Owner | Attribute) -> int:
    return 1 + max(map(_height, member.members), default=0) if isinstance(member, Owner) else 0


def _owners(owner: Owner) -> Iterator[Owner]:
    for member in owner.members:
        if isinstance(member, Owner):
            yield from _owners(member)
    yield owner


def _default(function: str, keyword: str) -> str:
    if not function.startswith("nn."):
        return "None"
    return naming.literal(inspect.signature(getattr(nn, function[3:])).parameters[keyword].default)


class Classes:
    """The classes of a tree, each after those that it uses."""

    def __init__(self, root: Call, draft: Draft, parameters: Sequence[str]) -> None:
        self.draft, self.root = draft, root.owner
        self.methods = Methods(root, draft, parameters).of
        self.of: dict[Owner, Class] = {}
        self._calls: dict[Owner, Constructor] = {}
        self.all: list[Class] = []
        for _, owners in itertools.groupby(sorted(_owners(self.root), key=_height), _height):
            groups: dict[Any, list[Owner]] = defaultdict(list)
            for owner in owners:
                groups[self._key(owner)].append(owner)
            for group in groups.values():
                self._add(group)

    def _constructor(self, member: Owner | Attribute) -> Constructor:
        return self._calls[member] if isinstance(member, Owner) else member.constructor

    def _key(self, owner: Owner) -> Any:
        made = map(self._constructor, owner.members)
        kinds = [(x.function, x.wrapper, len(x.arguments), member.name) for x, member in zip(made, owner.members)]
        return owner.title, *kinds, *(method.text for method in self.methods.get(owner, ()))

    def _add(self, owners: list[Owner]) -> None:
        title = owners[0].title
        is_model = owners[0] is self.root and title == "Model"
        new = Class(title if is_model else self.draft.names.exactly(naming.class_name(title), ""), owners)
        self.all.append(new)
        self.of |= dict.fromkeys(owners, new)
        new.attributes = self._attribute_names(owners)
        names, columns = naming.file_names(), dict[tuple[str, ...], str]()
        for position, attribute in enumerate(new.attributes):
            made = [self._constructor(owner.members[position]) for owner in owners]
            settings = {}
            for key in dict.fromkeys(key for each in made for key in (*each.arguments, *each.keywords)):
                column = tuple((x.arguments | x.keywords).get(key) or _default(x.function, key) for x in made)
                if len(set(column)) > 1 and column not in columns:
                    columns[column] = names.after(f"{attribute} {key}" if key in names.taken else key)
                settings[key] = columns.get(column, column[0])
            arguments = {key: settings.pop(key) for key in made[0].arguments}
            new.constructors.append(made[0]._replace(arguments=arguments, keywords=settings))
        new.parameters = list(columns.values())
        for index, owner in enumerate(owners):
            self._calls[owner] = Constructor(new.name, {}, {name: column[index] for column, name in columns.items()})

    def _wished_name(self, owners: list[Owner], position: int) -> str:
        """The script's attribute, or what the weights' names add to their module's, or else the kind of layer."""
        first, found = owners[0].members[position], set()
        if first.name:
            return first.name
        for owner in owners:
            labels = list(filter(None, map(label, owner.members)))
            shared = len(shared_start(labels)) if owner.parent and len(labels) > 1 else 0
            words = label(owner.members[position])
            found.add("_".join(words[shared - "".join(words[shared:]).isdigit() if shared else 0 :]))
        if len(found) == 1 and (name := min(found)) and not name.isdigit():
            return name[-60:]
        plain = {"_".join(word for word in name.split("_") if word.isalpha()) for name in found}
        if len(plain) == 1 and isinstance(first, Attribute) and first.constructor.wrapper and (name := plain.pop()):
            return name[-60:]
        kind = first.title if isinstance(first, Owner) else first.constructor.function.partition(".")[2]
        kind = naming.snake_case(re.sub(r"\dd$", "", kind))
        return _SHORT.get(kind, kind)

    def _lists(self, owner: Owner) -> list[tuple[str, list[int]]]:
        """The members that go into a ModuleList: those that the script numbers from 0, or a chain of equal blocks."""
        numbered: dict[str, dict[int, int]] = defaultdict(dict)
        for position, member in enumerate(owner.members):
            stem, number = split_number(member.name)
            if number is not None and not self._constructor(member).wrapper:
                numbered[stem][number] = position
        found = [
            (stem or "layers", [positions[number] for number in sorted(positions)])
            for stem, positions in numbered.items()
            if sorted(positions) == list(range(len(positions))) and (len(positions) > 1 or not stem)
        ]

        def title(statement: Any) -> str | None:
            route = re.fullmatch(r"self\._(\d+)", loops.callee(statement))
            member = owner.members[int(route[1])] if route else None
            return member.title if isinstance(member, Owner) and not member.name else None

        for chain in loops.chains(self.methods[owner][0].body, title) if owner in self.methods else ():
            positions = [int(loops.callee(statement).rpartition("_")[2]) for statement in chain]
            is_new = len(set(positions)) == len(positions) and all(set(positions).isdisjoint(x) for _, x in found)
            if is_new and (owner is self.root or len(chain) >= _LONG_CHAIN):
                found.append((naming.snake_case(str(title(chain[0]))) + "s", positions))
        return found

    def _attribute_names(self, owners: list[Owner]) -> list[str]:
        names, found = naming.Names([*dir(nn.Module()), "reset_parameters"]), dict[int, str]()
        for stem, positions in self._lists(owners[0]):
            name = names.keeping(stem, "layers")
            found |= {position: f"{name}[{index}]" for index, position in enumerate(positions)}
        positions = [position for position in range(len(owners[0].members)) if position not in found]
        for position in sorted(positions, key=lambda position: not owners[0].members[position].name):
            found[position] = names.keeping(self._wished_name(owners, position), "layer")
        return [found[position] for position in sorted(found)]

    def path(self, member: Owner | Attribute) -> str:
        """The source that leads from the model, `self`, to a member."""
        if member.parent is None:
            return "self"
        return f"{self.path(member.parent)}.{self.of[member.parent].attributes[member.parent.members.index(member)]}"

    def _members(self, made: Class) -> Iterator[str]:
        listed: dict[str, dict[int, str]] = defaultdict(dict)
        for attribute, constructor in zip(made.attributes, made.constructors):
            name, _, index = attribute.rstrip("]").partition("[")
            listed[name][int(index or -1)] = str(constructor)
        for name, by_index in listed.items():
            items = [by_index[index] for index in sorted(by_index)]
            if -1 in by_index:
                yield f"self.{name} = {items[0]}"
            elif len(set(items)) == 1 and len(items) > 1:
                yield f"self.{name} = nn.ModuleList({items[0]} for _ in range({len(items)}))"
            else:
                runs = [(item, len(list(same))) for item, same in itertools.groupby(items)]
                items = [item if count == 1 else f"*({item} for _ in range({count}))" for item, count in runs]
                yield f"self.{name} = nn.ModuleList([{', '.join(items)}])"

    def _method(self, owner: Owner, method: Method, heading: str | None, name: str) -> ast.Module:
        def named(route: re.Match[str]) -> str:
            member: Any = owner
            for position in route[1].split("._")[1:]:
                member = member.members[int(position)]
            return "self" + self.path(member).removeprefix(self.path(owner))

        body = ast.parse(_ROUTE.sub(named, "\n".join(map(ast.unparse, method.body)))).body
        sizes = Counter(item.partition("[")[0] for item in self.of[owner].attributes if "[" in item)
        names, hints = copy.deepcopy(self.draft.names), dict(method.hints)
        if heading is None:
            names.taken -= self.draft.inputs
            own = {code: names.after(hints.pop(code, code)) if code != "device" else code for code in method.parameters}
            body = [tidying.renamed(statement, own) for statement in body]
            typed = [f"{local}: Tensor" if code in self.draft.tensors else local for code, local in own.items()]
            heading = f"def {name}({', '.join(['self', *typed])}):"
        else:
            hints = {code: hint for code, hint in hints.items() if code not in self.draft.inputs}
        body = loops.over_steps(loops.over_lists(body, sizes, hints), hints)
        source = heading + "\n" + textwrap.indent("\n".join(map(ast.unparse, body)), "    ")
        return tidying.tidy(source, hints, self.draft.ordered, names)

    def source(self, made: Class, heading: str, docstring: str, extra: Sequence[str]) -> str:
        """The model's own class gets `heading` for its `forward`, the docstring, and `extra` as its initializers."""
        owner = made.owners[0]
        is_model = owner is self.root
        lines = ["super().__init__()", *self._members(made), *["self.reset_parameters()"] * bool(is_model and extra)]
        parts = [f'"""{docstring}"""'] if is_model else []
        if len(lines) > 1 or is_model:
            start = f"def __init__({', '.join(['self', *made.parameters])}) -> None:\n"
            parts.append(start + textwrap.indent("\n".join(lines), "    "))
        if is_model and extra:
            parts.append("def reset_parameters(self) -> None:\n" + textwrap.indent("\n".join(extra), "    "))
        for number, method in enumerate(self.methods.get(owner, ()), 1):
            name = "forward" if number == 1 else f"forward_{number}"
            parts.append(ast.unparse(self._method(owner, method, heading if is_model else None, name)))
        return tidying.laid_out(f"class {made.name}(nn.Module):\n" + textwrap.indent("\n\n".join(parts), "    "))
