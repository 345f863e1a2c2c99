"""The table of ops. A kernel's signature is its op's schema.

Positional parameters are the input slots, under Paddle's names. Their annotations say how each arrives: `list[...]`
for several variables, `Ragged` to come with its LoD, and a default of None makes a slot optional. Keyword-only
parameters are the attributes, typed as in `attributes.py`; a trailing underscore escapes a Python keyword. The return
annotation describes the outputs in the same way. Four keyword-only parameters are filled by the caller instead:

- `device`: where to create tensors, for kernels that have no input to follow;
- `wanted`: the output slots that someone reads. The kernel may return None for the others;
- `scope` and `operator`: the Scope and the Operator, for ops with effects.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from fluid_on_torch.core.values import Ragged, map_tensors
from fluid_on_torch.ops.schema.attributes import BY_ANNOTATION, AttrType
from fluid_on_torch.ops.schema.shapes import Rule, unchanged

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
REQUIRED: Any = inspect.Parameter.empty
SUPPLIED = ("device", "wanted", "scope", "operator")
GRAD_SUFFIX = "_grad"
HOST_SLOTS = frozenset(
    """Shape ShapeTensor ShapeTensorList OutputShape OutSize SizeTensor Axis AxisTensor AxesTensor AxesTensorList
    StartsTensor StartsTensorList EndsTensor EndsTensorList StridesTensor StridesTensorList StepsTensorList
    SectionsTensorList Offsets OffsetsTensor ShiftsTensor Paddings ExpandTimes expand_times_tensor RepeatTimes
    repeat_times_tensor expand_shapes_tensor depth_tensor MaxLenTensor K I Rtol Atol LearningRate Beta1Pow Beta2Pow
    Beta1Tensor Beta2Tensor EpsilonTensor SkipUpdate""".split()  # noqa: SIM905
)
"""Paddle's names for the inputs that stand in for an attribute. In every op they are read as Python numbers."""


class Slot(NamedTuple):
    """An input or an output of an op."""

    name: str
    many: bool = False
    optional: bool = False
    ragged: bool = False


class Attribute(NamedTuple):
    """An attribute, and the kernel's parameter that receives it."""

    parameter: str
    type: AttrType
    default: Any


class LoDSource(NamedTuple):
    """The input slot whose LoD an output takes. With `if_rows_kept`, it does so only if the rows still fit.

    `unless` names the attribute values for which a Program shares nothing, even if the rows happen to fit.
    With `joins_rows`, an op whose `axis` is 0 gives the sequences of all the slot's variables, one after the other.
    """

    slot: str
    if_rows_kept: bool = False
    unless: Callable[[Mapping[str, Any]], bool] | None = None
    joins_rows: bool = False


def rows(slot: str) -> LoDSource:
    """Share the LoD of `slot` whenever the output has as many rows as it."""
    return LoDSource(slot, if_rows_kept=True)


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        kinds = [kind for kind in typing.get_args(hint) if kind is not types.NoneType]
        return kinds[0] if len(kinds) == 1 else hint
    return hint


def _slot(name: str, hint: Any, optional: bool) -> Slot:
    many = typing.get_origin(hint) in (list, Sequence)
    item = _without_none(typing.get_args(hint)[0]) if many else hint
    return Slot(name, many, optional, item is Ragged)


@dataclass(eq=False)
class OpDef:
    """Everything known about one op type. `op` documents the fields that kernels choose."""

    type: str
    kernel: Callable[..., Any]
    output_names: str | tuple[str, ...] = "Out"
    shape: Rule | None = None
    lod: Any = True
    grad: bool | tuple[str, ...] = True
    grad_reads: tuple[str, ...] | None = None
    sparse_grad: tuple[str, str] | None = None
    unused: tuple[str, ...] = ()
    view_of: tuple[str, ...] = ()
    host: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    may_be_unset: tuple[str, ...] = ()
    untouched: Callable[[Mapping[str, Any]], Mapping[str, str]] | None = None
    ignore: tuple[str, ...] = ()
    only: Mapping[str, Any] = field(default_factory=dict)
    random: bool = False
    effect: bool = False
    reaches: str = ""
    state: Mapping[str, str] = field(default_factory=dict)
    update_group: Callable[..., None] | None = None
    open_schema: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature() if self.open_schema else inspect.signature(self.update_group or self.kernel)

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        """The kernel's annotations, less their `| None`."""
        hints = {} if self.open_schema else typing.get_type_hints(self.update_group or self.kernel, include_extras=True)
        return {name: _without_none(hint) for name, hint in hints.items()}

    @functools.cached_property
    def inputs(self) -> dict[str, Slot]:
        """The input slots, in the kernel's order."""
        slots = (
            _slot(name, self.hints.get(name), optional=parameter.default is not REQUIRED)
            for name, parameter in self.signature.parameters.items()
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        )
        return {slot.name: slot._replace(many=False) if self.update_group else slot for slot in slots}

    @functools.cached_property
    def outputs(self) -> dict[str, Slot]:
        """The output slots that the kernel returns, in order: bare if there is one, else as a tuple."""
        names = (self.output_names,) if isinstance(self.output_names, str) else self.output_names
        returned = self.hints.get("return")
        parts = typing.get_args(returned) if len(names) > 1 else (returned,)
        if len(parts) != len(names) or ... in parts:
            parts = (parts or (None,))[:1] * len(names)
        slots = (_slot(name.rstrip("?"), _without_none(part), name.endswith("?")) for name, part in zip(names, parts))
        return {slot.name: slot for slot in slots}

    @functools.cached_property
    def all_outputs(self) -> dict[str, Slot]:
        """`outputs`, and the slots that Paddle declares but nothing here fills."""
        return self.outputs | {name.rstrip("?"): Slot(name.rstrip("?"), optional="?" in name) for name in self.unused}

    @functools.cached_property
    def attributes(self) -> dict[str, Attribute]:
        attributes = {}
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and name not in SUPPLIED:
                if (kind := BY_ANNOTATION.get(self.hints.get(name))) is None:
                    raise TypeError(f"{self.type}: the attribute {name} must be annotated with a type of attributes.py")
                attributes[name.removesuffix("_")] = Attribute(name, kind, parameter.default)
        return attributes

    @functools.cached_property
    def supplied(self) -> tuple[str, ...]:
        """Which of `device`, `wanted`, `scope` and `operator` the kernel takes."""
        return tuple(name for name in SUPPLIED if name in self.signature.parameters)

    @functools.cached_property
    def lod_sources(self) -> dict[str, LoDSource]:
        """For each output that shares an input's LoD, that input."""
        sources = self.lod
        if not isinstance(sources, dict):
            source = next(iter(self.inputs), None) if sources is True else sources
            sources = dict.fromkeys(list(self.outputs)[:1], source) if source else {}
        return {
            output: LoDSource(source) if isinstance(source, str) else source
            for output, source in sources.items()
            if not self.outputs[output].ragged
        }

    @functools.cached_property
    def host_slots(self) -> frozenset[str]:
        """The inputs that never move to the op's device. See `placement.py`."""
        return frozenset(name for name in self.inputs if name in HOST_SLOTS or name in self.host)

    def differentiates(self, slot: str) -> bool:
        """Whether gradients flow to the input `slot`."""
        return self.grad if isinstance(self.grad, bool) else slot in self.grad

    def keywords(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The kernel's keyword arguments for an op's attributes, less those that have their default."""
        for name, value in self.only.items():
            given = attrs.get(name)
            if given is not None and given != value and (given or value):
                raise NotImplementedError(f"the attribute {name}={given!r} is not supported; only {value!r} is")
        keywords = {}
        for name, (parameter, _, default) in self.attributes.items():
            given = attrs.get(name)
            if given is None and default is REQUIRED:
                raise ValueError(f"the attribute {name} is required")
            if given is not None and (type(given) is not type(default) or given != default):
                keywords[parameter] = given
        return keywords


_OPS: dict[str, OpDef] = {}


def register(definition: OpDef) -> None:
    if definition.type in _OPS:
        raise ValueError(f"the op {definition.type} is already registered, by {_OPS[definition.type].kernel}")
    _OPS[definition.type] = definition


def op(*op_types: str, outputs: str | tuple[str, ...] = "Out", **options: Any) -> Callable[[Kernel], Kernel]:
    """Register a pure kernel under one op type or several. It never writes to its inputs.

    outputs:     the slots that it returns. A trailing `?` marks one that programs may leave out.
    unused:      further output slots that only Paddle's own gradient kernels read, such as XShape.
    view_of:     the input slots whose memory an output may share. Where the dialect lists the op in `view_ops`, its
                 eager result is a view of the first. Otherwise the result is copied before a write could show in it.
    host:        the input slots, besides HOST_SLOTS, of which the kernel reads only the numbers or the shape. They
                 arrive on whichever device they are, and all the others on the op's.
    shape:       the shape rule. Without one the kernel runs on meta tensors, which is slow.
    lod:         whose LoD the first output shares: a slot, `rows(slot)` or None; or a dict of those by output.
                 By default it is the first input's. An output returned as Ragged has its own.
    grad:        the inputs that get gradients: True for all floating ones, False, or a tuple of slots.
    grad_reads:  the slots, input or output, that the grad op names. By default, all the inputs.
    sparse_grad: (slot, attribute): that input's gradient is SparseRows when the attribute is true.
    carried:     output slots whose earlier value the kernel takes, as an input of the same name.
    untouched:   gives, for an op's attributes, the outputs that merely repeat an input, and those inputs.
    may_be_unset: input slots that arrive as None if their variable has no value yet.
    ignore:      attributes that Paddle declares and that can't change the result.
    only:        attributes that Paddle declares and that we support at one value alone.
    random:      it draws from torch's generator.
    effect:      it runs whether or not anything reads its outputs.
    reaches:     what it does outside the process: "read" or "write" the file in `file_path`, or talk to "peers".
    """

    def decorate(kernel: Kernel) -> Kernel:
        for op_type in op_types:
            register(OpDef(op_type, kernel, outputs, **options))
        return kernel

    return decorate


def update_op(op_type: str, *, state: Mapping[str, str], **options: Any) -> Callable[[Kernel], Kernel]:
    """Register an optimizer step, written for a group of parameters that share their attributes.

    Each slot arrives as a list with an item per parameter, or as None. The function changes the slots in `state`
    (input slot to output slot) in place. The op's pure kernel runs it on copies, for a group of one.
    """

    def decorate(group: Kernel) -> Kernel:
        def kernel(*values: Any, **attrs: Any) -> Any:
            slots = dict(zip(definition.inputs, values))
            slots |= {name: map_tensors(torch.clone, slots.get(name)) for name in state}
            group(**{name: [value] for name, value in slots.items() if value is not None}, **attrs)
            results = tuple(slots[name] for name in state)
            return results if len(results) > 1 else results[0]

        def rule(**inputs: Any) -> dict[str, Any]:
            return {output.rstrip("?"): inputs[name] for name, output in state.items() if inputs[name]}

        kernel.__name__, rule.needs = op_type, tuple(state)  # type: ignore[attr-defined]
        outputs = {name: output.rstrip("?") for name, output in state.items()}
        settings: dict[str, Any] = {"shape": rule, "lod": None, "grad": False, "state": outputs, **options}
        definition = OpDef(op_type, kernel, tuple(state.values()), update_group=group, **settings)
        register(definition)
        return group

    return decorate


def open_op(op_type: str, handler: Callable[..., Any], **options: Any) -> None:
    """Register an op that takes any slots and attributes, and that lowering treats by itself."""
    register(OpDef(op_type, handler, (), **{"shape": unchanged, "lod": None, "open_schema": True, **options}))


def all_ops() -> Mapping[str, OpDef]:
    """Every op by type."""
    return _OPS


def find(op_type: str) -> OpDef | None:
    return _OPS.get(op_type)


def is_supported(op_type: str) -> bool:
    """Whether the op is registered, or is a derivative of one that is."""
    return find(op_type) is not None or (op_type.endswith(GRAD_SUFFIX) and is_supported(op_type[: -len(GRAD_SUFFIX)]))


def lookup(op_type: str) -> OpDef:
    definition = _OPS.get(op_type)
    if definition is None:
        raise ValueError(f'Operator "{op_type}" is not one that fluid_on_torch implements')
    return definition
