"""A model's source while it is being written, and the view of one op that its writer gets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fluid_on_torch.port.exporting import naming
from fluid_on_torch.port.exporting.bundling import Bundle
from fluid_on_torch.port.forward import Forward
from fluid_on_torch.runtime.lowering.steps import Node, Step, nodes_in


@dataclass
class Term:
    """A value in the source. `code` is a name or the like, and `example` what it is for the example inputs."""

    code: str
    example: Any = None
    numbers: list[str] | None = None
    """Its elements as Python numbers, if it is a few sizes or a constant."""
    weight: str | None = None
    """The variable that it is, if that is a weight. Its code is decided on first use."""
    learned: bool = False
    """Whether a gradient can flow back from it."""


class Member(NamedTuple):
    """A weight as a module holds it: the arranged tensor, and the source that gives fluid's layout back."""

    node: Node
    arrange: Callable[[Tensor], Tensor] = lambda tensor: tensor
    restore: str = ""


class Draft:
    """The lines of `__init__` and `forward` so far, and the state dict that goes with them."""

    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self.names, self.attributes = naming.file_names(), naming.Names(dir(nn.Module()))
        self.bundle = Bundle(self.names)
        self.members: list[str] = []
        self.lines: list[str] = []
        self.state: dict[str, Tensor] = {}
        self.hints: dict[str, str] = {}
        self.ordered: set[str] = set()
        self.bundled: dict[str, None] = {}
        self.refused: dict[str, str] = {}
        self.held: dict[str, str] = {}
        """The code for each weight that has a place."""
        self._modules: dict[Any, str] = {}
        self._indent = "    "

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    @contextlib.contextmanager
    def indented(self, heading: str) -> Iterator[None]:
        self.line(heading)
        self._indent += "    "
        try:
            yield
        finally:
            self._indent = self._indent[:-4]

    def temporary(self, hint: str) -> str:
        """A new local variable, which gets a name like `hint` in the end."""
        name = f"_v{len(self.hints)}"
        self.hints[name] = naming.result_hint(hint)
        return name

    def assign(self, hint: str, expression: str) -> str:
        name = self.temporary(hint)
        self.line(f"{name} = {expression}")
        return name

    def code(self, term: Term) -> str:
        """The source for a value. A weight that no module holds becomes the model's own parameter or buffer."""
        if term.weight is not None and term.weight not in self.held:
            name, value = self.attributes.after(term.weight, "weight"), term.example
            blank = naming.call("torch.zeros", tuple(value.shape), dtype=naming.unless(torch.float32, value.dtype))
            if self.forward.is_trainable(term.weight):
                self.members.append(f"self.{name} = nn.Parameter({blank})")
            else:
                self.members.append(f"self.register_buffer({name!r}, {blank})")
            self.state[name], self.held[term.weight] = value, f"self.{name}"
        return term.code if term.weight is None else self.held[term.weight]

    def module(self, hint: str, constructor: str, weights: Mapping[str, tuple[Term, Member]]) -> str | None:
        """A submodule that holds these weights, or None if one of them is computed or has another place."""
        names = [term.weight for term, _ in weights.values()]
        key = (constructor, *names) if names else object()
        if key not in self._modules:
            if len(set(names)) < len(names) or any(name is None or name in self.held for name in names):
                return None
            name = self.attributes.after(naming.layer_hint(hint), "layer")
            self._modules[key] = f"self.{name}"
            self.members.append(f"self.{name} = {constructor}")
            for part, (term, member) in weights.items():
                assert term.weight is not None
                self.state[f"{name}.{part}"] = member.arrange(term.example)
                self.held[term.weight] = f"self.{name}.{part}{member.restore}"
                if part in ("weight", "bias") and not self.forward.is_trainable(term.weight):
                    self.members.append(f"self.{name}.{part}.requires_grad_(False)")
            if "running_mean" in weights:
                self.state[f"{name}.num_batches_tracked"] = torch.tensor(0)
        return self._modules[key]


class Site:
    """One op, as its writer sees it. Indexing by a slot gives that input's source."""

    def __init__(self, draft: Draft, step: Step, terms: dict[Node, Term], readers: Mapping[Node, list[Step]]) -> None:
        self.draft, self.step, self.terms, self.readers = draft, step, terms, readers
        self.attr, self.helper = step.attr, draft.bundle.add
        self.numbers: list[str] | None = None
        """A writer sets this if the result's elements are known as Python numbers."""
        self.absorbed: Step | None = None
        """A later step whose work the writer has done too."""

    def nodes(self, slot: str) -> list[Node]:
        return nodes_in(self.step.inputs.get(slot))

    def term(self, slot: str) -> Term:
        return self.terms[self.nodes(slot)[0]]

    def __getitem__(self, slot: str) -> str:
        return self.draft.code(self.term(slot))

    def get(self, slot: str) -> str | None:
        return self[slot] if self.nodes(slot) else None

    def each(self, slot: str) -> list[str]:
        return [self.draft.code(self.terms[node]) for node in self.nodes(slot)]

    def shape(self, slot: str) -> tuple[int, ...]:
        """The example's shape. Only its rank, and a weight's sizes, hold for every input."""
        return tuple(self.term(slot).example.shape)

    def is_float(self, slot: str) -> bool:
        return self.term(slot).example.is_floating_point()

    def lengths(self, slot: str) -> list[str]:
        """The source for the lengths at each level of an input's LoD."""
        lod = self.nodes(slot)[0].lod
        return (self.terms[lod].numbers or []) if lod in self.terms else []

    def integers(self, attribute: str, whole: str, items: str) -> list[str]:
        """Numbers that the op takes from one tensor, or else from a tensor apiece, or else from an attribute."""
        found: list[str] = []
        for node in self.nodes(whole) or self.nodes(items):
            term = self.terms[node]
            elements = (f"int({self.draft.code(term)}.flatten()[{index}])" for index in range(term.example.numel()))
            found += term.numbers or elements
        return found or [naming.literal(number) for number in self.attr(attribute)]

    @property
    def result(self) -> Node:
        return next(node for operand in self.step.outputs.values() for node in nodes_in(operand))

    @property
    def follows_mode(self) -> bool:
        """Whether the op trains when the model does."""
        return self.step.op is not None and self.step.op._identity not in self.draft.forward.pinned

    def member(self, slot: str, *layout: Any) -> Member | None:
        return Member(self.nodes(slot)[0], *layout) if self.nodes(slot) else None

    def module(self, kind: str, arguments: Sequence[Any], keywords: Mapping[str, Any], **weights: Any) -> str | None:
        """`self.<name>` for an `nn.<kind>` with these Members, or None if they aren't weights that it can hold."""
        given = {part: (self.terms[member.node], member) for part, member in weights.items() if member is not None}
        dtypes = {term.example.dtype for term, _ in given.values()} or {torch.float32}
        if len(dtypes) > 1:
            return None
        constructor = naming.call(f"nn.{kind}", *arguments, **keywords, dtype=naming.unless(torch.float32, *dtypes))
        hint = next((term.weight for term, _ in given.values()), naming.result_hint(self.result.name))
        return self.draft.module(hint or "", constructor, given)

    def with_bias(self, axis: int, size: int, make: Callable[[Member | None], str | None]) -> str | None:
        """`make(bias)`, with the bias that the next op adds along `axis` if there is one, and else with None."""
        result, rank = self.result, self.terms[self.result].example.ndim
        adder, *others = self.readers[result]
        if not others and adder.type == "elementwise_add" and adder.inputs["X"] is result:
            bias = self.terms.get(adder.inputs["Y"])
            start = adder.attr("axis") % rank
            fits = bias is not None and bias.weight and bias.example.shape == (size,) and start == axis % rank
            if fits and (module := make(Member(adder.inputs["Y"]))):
                self.absorbed = adder
                return module
        return make(None)


class Writer(NamedTuple):
    """How to write an op. `write` returns the source for `outputs`, or None to leave the op to its kernel's copy."""

    write: Callable[[Site], str | None]
    inputs: frozenset[str]
    outputs: tuple[str, ...]


WRITERS: dict[str, Writer] = {}


def writes(types: str, inputs: str = "X", outputs: str = "") -> Callable[[Any], Any]:
    """Register a writer for some op types. It knows these input slots, and gives these outputs or else the first."""

    def register(write: Callable[[Site], str | None]) -> Any:
        for op_type in types.split():
            WRITERS[op_type] = Writer(write, frozenset(inputs.split()), tuple(outputs.split()))
        return write

    return register
