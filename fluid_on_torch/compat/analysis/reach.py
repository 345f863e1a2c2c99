"""Follows a run from its entry script through imports and calls, to tell which code it gets to.

It errs towards MAYBE: for the methods of a class in use, for a function that is passed around or decorated, and for
every definition once the run looks names up by string.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fluid_on_torch.compat.analysis.conditions import Decider, flag_values
from fluid_on_torch.compat.analysis.project import File, Project
from fluid_on_torch.compat.analysis.uses import INSTANCE, Guard, Use

_LOOK_UP_BY_STRING = {"eval", "exec", "globals", "locals", "__import__", "importlib.import_module", "sys.modules"}
_LOOK_UP_BY_STRING |= {"unittest.main", "fire.Fire"}
_MOST_ANCESTORS = 20


class Reach(enum.IntEnum):
    """Whether the run gets to some code."""

    SURE = 0
    MAYBE = 1
    NEVER = 2


class Run:
    """One script, started with `arguments`. `files` are all that it might import."""

    def __init__(self, project: Project, entry: File, files: list[File], arguments: Sequence[str]) -> None:
        self._project, self._entry = project, entry
        self._flags = flag_values([file.usage for file in files], arguments)
        self._reach: dict[tuple[File, str], Reach] = {}
        self._turns: dict[tuple[File, int], int] = {}
        self._uses: dict[tuple[File, str], list[Use]] = defaultdict(list)
        self._looks_up_by_string = False
        for file in files:
            for use in file.usage.uses:
                self._uses[file, use.scope].append(use)
        self._follow([(entry, "", Reach.SURE)])
        while self._looks_up_by_string and (unseen := list(self._unseen_definitions())):
            self._follow(unseen)

    def reach(self, file: File, use: Use | None = None) -> Reach:
        """Whether the run gets to a use, or without one whether it imports the file."""
        found = max(self._reach.get((file, scope), Reach.NEVER) for scope in ("", use.scope if use else ""))
        return max(found, self._within_scope(file, use)) if use else found

    def turn(self, file: File, line: int) -> int:
        """A number that puts the lines that are sure to run in their order."""
        return self._turns.get((file, line), self._turns.get((file, 0), 0))

    def _within_scope(self, file: File, use: Use) -> Reach:
        answers = list(map(Decider(self._flags, file is self._entry).holds, use.conditions))
        if False in answers:
            return Reach.NEVER
        return Reach.MAYBE if None in answers or use.guard is Guard.FALLBACK else Reach.SURE

    def _unseen_definitions(self) -> Iterator[tuple[File, str, Reach]]:
        for file in [file for file, scope in self._reach if not scope]:
            yield from ((file, name, Reach.MAYBE) for name in file.usage.definitions if (file, name) not in self._reach)

    def _follow(self, starts: list[tuple[File, str, Reach]]) -> None:
        """Depth first, as Python runs it."""
        stack = [iter(starts)]
        while stack:
            if (step := next(stack[-1], None)) is None:
                stack.pop()
            elif step[2] < self._reach.get(step[:2], Reach.NEVER):
                self._reach[step[:2]] = step[2]
                stack.append(self._steps(*step))

    def _steps(self, file: File, scope: str, reach: Reach) -> Iterator[tuple[File, str, Reach]]:
        """The modules and definitions that the code of one scope leads to."""
        if not scope and reach is Reach.SURE:
            self._turns[file, 0] = len(self._turns)
        for use in self._uses[file, scope]:
            if (here := max(reach, self._within_scope(file, use))) is Reach.NEVER:
                continue
            if here is Reach.SURE:
                self._turns.setdefault((file, use.line), len(self._turns))
            if use.is_import:
                modules = [path for path in self._project.find(file, use.name) if path.is_file()]
                yield from ((self._project.file(path, file), "", here) for path in modules)
            # Of two imports in two branches, only the last is followed where the name is used.
            if not use.is_import or use.conditions or use.guard is Guard.FALLBACK:
                yield from self._used(file, use, here)
        is_class = scope in file.usage.definitions and file.usage.definitions[scope].is_class
        for name, definition in file.usage.definitions.items():
            if name.rpartition("/")[0] == scope and (is_class or definition.is_decorated):
                yield file, name, Reach.MAYBE

    def _used(self, file: File, use: Use, reach: Reach) -> Iterator[tuple[File, str, Reach]]:
        found = self._project.definition(file, use.name, use.is_free)
        if found is None or not found[1]:
            is_whole_module = found is not None and not use.is_import
            self._looks_up_by_string |= is_whole_module or use.name in _LOOK_UP_BY_STRING
            return
        home, (name, *attributes) = found
        if not home.usage.definitions[name].is_class:
            yield home, name, reach if use.call and not attributes else Reach.MAYBE
            return
        methods = {(): ["__init__"], (INSTANCE,): ["__call__", "forward"]}.get(tuple(attributes), attributes[-1:])
        if use.call and len([attribute for attribute in attributes if attribute != INSTANCE]) <= 1:
            yield from [(*at, reach) for method in methods if (at := self._method(home, name, method))][:1]
        yield home, name, Reach.MAYBE

    def _method(self, file: File, owner: str, method: str) -> tuple[File, str] | None:
        """Where the project defines a method for a class."""
        classes = [(file, owner)]
        for home, name in classes:
            if f"{name}/{method}" in home.usage.definitions:
                return home, f"{name}/{method}"
            bases = (self._project.definition(home, base) for base in home.usage.definitions[name].bases)
            classes += [(base[0], base[1][0]) for base in bases if base and base[1]][: _MOST_ANCESTORS - len(classes)]
        return None
