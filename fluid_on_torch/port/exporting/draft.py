"""A model's source while it is being written, and the view of one op that its writer gets."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fluid_on_torch.framework import Operator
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


class Constructor(NamedTuple):
    """The call that makes a member of a module. The positional `arguments` are by name too."""

    function: str
    arguments: dict[str, str]
    keywords: dict[str, str]
    wrapper: str = ""
    """`nn.Parameter` or `nn.Buffer`, for a bare tensor."""

    def __str__(self) -> str:
        made = naming.call(self.function, *self.arguments.values(), **self.keywords)
        return f"{self.wrapper}({made})" if self.wrapper else made


class Weight(NamedTuple):
    """Fluid's name for a weight, and a view of its value in torch's layout."""

    name: str
    tensor: Tensor


@dataclass(eq=False)
class Attribute:
    """A torch module, or a bare tensor, whose only part is "". It is called `code` until it has a place."""

    code: str
    hint: str
    constructor: Constructor
    parts: dict[str, Weight] = field(default_factory=dict)
    name: str = ""
    """Its attribute in the script, if a Layer has it."""
    parent: Any = None


def _sources(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: x if isinstance(x, str) else naming.literal(x) for key, x in values.items() if x is not None}


class Draft:
    """The lines of one long `forward` so far, and the attributes that they use."""

    def __init__(self, forward: Forward, bundle: Bundle, wished: Mapping[str, str]) -> None:
        self.forward, self.bundle, self.names, self.wished = forward, bundle, bundle.names, wished
        self.attributes: dict[str, Attribute] = {}
        self.lines: list[str] = []
        self.inputs: set[str] = set()
        self.hints: dict[str, str] = {}
        self.sources: dict[str, str] = {}
        """The Program's name for each variable of the source."""
        self.tensors: set[str] = set()
        self.ordered: set[str] = set()
        self.bundled: dict[str, None] = {}
        self.refused: dict[str, str] = {}
        self.held: dict[str, str] = {}
        """The code for each weight that has a place."""
        self._modules: dict[Any, str] = {}
        self._op: Operator | None = None
        self._ops: list[Operator | None] = []
        self._indent = "    "

    def begin(self, op: Operator | None) -> None:
        """The lines that follow are this op's, unless it is inside another's block."""
        if self._indent == "    ":
            self._op = op

    def op_on_line(self, number: int) -> Operator | None:
        """The heading is line 1."""
        return self._ops[number - 2]

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)
        self._ops.append(self._op)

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
        self.hints[name], self.sources[name] = naming.result_hint(hint), hint
        return name

    def assign(self, hint: str, expression: str) -> str:
        name = self.temporary(hint)
        self.line(f"{name} = {expression}")
        return name

    def _add(self, hint: str, constructor: Constructor, parts: dict[str, Weight]) -> str:
        code = f"_m{len(self.attributes)}"
        self.attributes[code] = Attribute(code, hint, constructor, parts)
        return code

    def code(self, term: Term) -> str:
        """The source for a value. A weight that no module holds becomes a bare parameter or buffer."""
        if term.weight is not None and term.weight not in self.held:
            value, wrapper = term.example, "nn.Parameter" if self.forward.is_trainable(term.weight) else "nn.Buffer"
            sizes = {f"size_{axis}": str(size) for axis, size in enumerate(value.shape)} or {"size": "()"}
            blank = Constructor("torch.zeros", sizes, _sources({"dtype": naming.unless(torch.float32, value.dtype)}))
            parts = {"": Weight(term.weight, value)}
            self.held[term.weight] = self._add(naming.result_hint(term.weight), blank._replace(wrapper=wrapper), parts)
        return term.code if term.weight is None else self.held[term.weight]

    def module(self, hint: str, constructor: Constructor, weights: Mapping[str, tuple[Term, Member]]) -> str | None:
        """A submodule that holds these weights, or None if one of them is computed or has another place."""
        names = [term.weight for term, _ in weights.values()]
        key = (str(constructor), *names) if names else object()
        if key not in self._modules:
            if len(set(names)) < len(names) or any(name is None or name in self.held for name in names):
                return None
            parts = {part: Weight(str(term.weight), x.arrange(term.example)) for part, (term, x) in weights.items()}
            code = self._modules[key] = self._add(naming.layer_hint(hint), constructor, parts)
            self.held |= {parts[part].name: f"{code}.{part}{member.restore}" for part, (_, member) in weights.items()}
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
        self.is_random = bool(step.definition and step.definition.random)

    def maker(self, slot: str, types: str) -> Site | None:
        """The op that gives an input, if it has one of these types and nothing else reads that result."""
        node = self.nodes(slot)[0]
        is_private = node.producer and node.producer.type in types.split() and len(self.readers[node]) == 1
        return Site(self.draft, node.producer, self.terms, self.readers) if is_private and node.producer else None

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
        made = [node for operand in self.step.outputs.values() for node in nodes_in(operand)]
        return next((node for node in made if node in self.terms), made[0])

    @property
    def follows_mode(self) -> bool:
        """Whether the op trains when the model does."""
        return self.step.op is not None and self.step.op._identity not in self.draft.forward.pinned

    def member(self, slot: str, *layout: Any) -> Member | None:
        return Member(self.nodes(slot)[0], *layout) if self.nodes(slot) else None

    def module(self, kind: str, arguments: Sequence[Any], keywords: Mapping[str, Any], **weights: Any) -> str | None:
        """The code for an `nn.<kind>` with these Members, or None if they aren't weights that it can hold."""
        given = {part: (self.terms[member.node], member) for part, member in weights.items() if member is not None}
        dtypes = {term.example.dtype for term, _ in given.values()} or {torch.float32}
        if len(dtypes) > 1:
            return None
        named = dict(zip(inspect.signature(getattr(nn, kind)).parameters, arguments))
        settings = {**keywords, "dtype": naming.unless(torch.float32, *dtypes)}
        constructor = Constructor(f"nn.{kind}", _sources(named), _sources(settings))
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
