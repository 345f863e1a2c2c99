"""The function that calls a kernel on eager tensors, written out once per op type and set of outputs.

Reading the OpDef on every call would cost more than a small kernel does. For `relu` the source is, in short:

    def relu(X=None, **_others):
        _Out = _kernel(X._data)
        _out = _new(_VarBase)
        _out._data = _Out
        return _out
"""

from __future__ import annotations

import functools
import linecache
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dialect import Dialect
from fluid_on_torch.core.errors import op_failure
from fluid_on_torch.core.values import LoD, Ragged, describe, joined_lod, map_tensors
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.eager import aliasing, autograd
from fluid_on_torch.framework.eager.tensor import VarBase, output, wrap
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops.schema.attributes import AttrType, coerce
from fluid_on_torch.ops.schema.placement import placed
from fluid_on_torch.ops.schema.registry import REQUIRED, OpDef, Slot
from fluid_on_torch.ops.utils.conv_geometry import CONVOLUTIONS, channels_last

_TAKEN_BY_EMIT = ("name", "layer", "outputs", "into", "count", "stop_gradient")
_CONVERSIONS = {
    AttrType.INT: "{0} if _type({0}) is _int",
    AttrType.LONG: "{0} if _type({0}) is _int",
    AttrType.BOOL: "{0} if _type({0}) is _bool",
    AttrType.STRING: "{0} if _type({0}) is _str",
    AttrType.FLOAT: "_rounded({0}) if _type({0}) is _float",
    AttrType.INTS: "[*_map(_int, {0})] if _type({0}) is _list",
    AttrType.LONGS: "[*_map(_int, {0})] if _type({0}) is _list",
}
"""Short cuts around `coerce`, for values that have the declared type."""


def keyword(definition: OpDef, attribute: str) -> str:
    """The name under which `emit` passes an attribute."""
    declared = definition.attributes.get(attribute)
    return attribute + "_" if attribute in _TAKEN_BY_EMIT else declared.parameter if declared else attribute


def listed(value: Any) -> list[Any]:
    """What was given for a slot, as a list."""
    return list(value) if isinstance(value, (list, tuple)) else [] if value is None or value is False else [value]


def cut(value: Any) -> Any:
    """A kernel's value, out of autograd's reach."""
    if type(value) is Tensor:
        return value.detach() if value.requires_grad else value
    return map_tensors(Tensor.detach, value)


def _single(definition: OpDef, slot: str, given: Any) -> VarBase | None:
    items = _several(definition, slot, given)
    if len(items) > 1:
        raise ValueError(f"{definition.type}: {slot} takes one tensor, got {len(items)}")
    if not items and not definition.inputs[slot].optional:
        raise op_failure(definition.type, ValueError(f"the input {slot} is required"), [], ())
    return items[0] if items else None


def _several(definition: OpDef, slot: str, given: Any) -> list[VarBase]:
    items = given if type(given) is list else listed(given)
    for item in items:
        if not isinstance(item, VarBase):
            kind = f"{item.name}, a variable of a static Program" if isinstance(item, Value) else type(item).__name__
            raise TypeError(
                f"{definition.type}: in dygraph mode {slot} must come from to_variable or an op, got {kind}"
            )
    return items


def _attribute(definition: OpDef, name: str, value: Any) -> Any:
    kind = definition.attributes[name].type
    if value is None:
        raise op_failure(definition.type, ValueError(f"the attribute {name} is required"), [], ())
    try:
        return coerce(value.numpy() if isinstance(value, VarBase) else value, kind)
    except TypeError as error:
        failure: Any = TypeError(f"{definition.type}: the attribute {name} is of type {kind.name}: {error}")
        failure.failed_op = definition.type  # So that it stays a TypeError on its way out.
        raise failure from None


def _check_others(definition: OpDef, others: Mapping[str, Any]) -> None:
    """Refuse what the kernel doesn't take and Paddle would act on."""
    for name, given in others.items():
        if given is None or (type(given) is bool and name not in definition.only):
            continue
        if name in definition.only and given != definition.only[name] and (given or definition.only[name]):
            what = f"the attribute {name}={given!r} is not supported; only {definition.only[name]!r} is"
        elif any(isinstance(item, Value) for item in listed(given)):
            what = f"the input {name} is not supported"
        else:
            continue
        raise op_failure(definition.type, NotImplementedError(what), [], ())


def _failure(definition: OpDef, error: Exception, inputs: Sequence[Any]) -> Exception:
    shown = [
        f"{slot}: {describe(Ragged(item._data, item._lod))}"
        for slot, given in zip(definition.inputs, inputs)
        for item in listed(given)
    ]
    return op_failure(definition.type, error, shown, ())


def finish(value: Any, lod: LoD, inputs: Sequence[VarBase | None]) -> VarBase | None:
    """An output as an eager tensor, copied if a write to it or to an input could show in the other."""
    if not isinstance(value, Tensor):
        return None if value is None else wrap(value, lod)
    writable = dialect.current().shares_memory
    for given in inputs:
        if given is not None and isinstance(data := given._data, Tensor):
            if (writable or given._shared) and aliasing.is_alias_of(value, data):
                value = aliasing.contiguous_copy(value) if writable else value.clone()
            elif value is data:
                value = value.view_as(value)  # Each VarBase has a place of its own in the graph.
    if writable and value._is_view() and not value.is_contiguous():
        value = aliasing.contiguous_copy(value)  # `_reserve` can give a new layout only to what is no torch view.
    return output(value, lod)


def _finish_view(value: Tensor, lod: LoD, source: VarBase) -> VarBase:
    """The output of an op that is a view in this dialect."""
    if not aliasing.is_alias_of(value, source._data):  # The source has gaps, and Paddle copies too.
        return output(value, lod)
    return source._view(value.view_as(value) if value is source._data else value, lod)


def _lod_if_rows_kept(lod: LoD, value: Any) -> LoD:
    return lod if isinstance(value, Tensor) and value.shape[:1] == (lod[-1][-1],) else ()


_HELPERS = {
    "_Tensor": Tensor,
    "_VarBase": VarBase,
    "_Ragged": Ragged,
    "_new": object.__new__,
    "_reference": weakref.ref,
    "_recent": autograd.recent,
    "_sweep": autograd.sweep,
    "_recording": torch.is_grad_enabled,
    "_rounded": functools.lru_cache(1024)(functools.partial(coerce, kind=AttrType.FLOAT)),
    "_mode": mode,
    "_channels_last": channels_last,
    "_cut": cut,
    "_single": _single,
    "_several": _several,
    "_attribute": _attribute,
    "_check_others": _check_others,
    "_failure": _failure,
    "_finish": finish,
    "_output": output,
    "_finish_view": _finish_view,
    "_aliases": aliasing.aliases,
    "_copied_parts": aliasing.copied_parts,
    "_lod_if_rows_kept": _lod_if_rows_kept,
    "_joined_lod": joined_lod,
    # An attribute may have the name of a builtin.
    **{f"_{builtin.__name__}": builtin for builtin in (type, int, bool, str, float, list, map, len)},
}


def _operand(definition: OpDef, slot: Slot) -> tuple[str, str]:
    """The line that checks an input, and the expression that the kernel gets."""
    name, item = slot.name, "_item" if slot.many else slot.name
    value = f"{item}._data" if definition.differentiates(name) else f"_cut({item}._data)"
    if name == "Input" and definition.type in CONVOLUTIONS and torch.backends.mkldnn.is_available():
        value = f"({value} if data_format == 'NHWC' else _channels_last({value}))"  # As in a lowered Program.
    value = f"_Ragged({value}, {item}._lod)" if slot.ragged else value
    if slot.many:
        value = f"[{value} for _item in {name}]" + (" or None" if slot.optional else "")
        return f"{name} = _several(_definition, {name!r}, {name})", value
    doubt = f"{name} is not None and " * slot.optional + f"not isinstance({name}, _VarBase)"
    check = f"if {doubt}: {name} = _single(_definition, {name!r}, {name})"
    return check, f"None if {name} is None else {value}" if slot.optional else value


def _setting(definition: OpDef, name: str, constants: dict[str, Any]) -> str:
    """The kernel's keyword argument for an attribute, converted as a Program would store it."""
    (parameter, kind, default), given = definition.attributes[name], keyword(definition, name)
    choices = [f"_attribute(_definition, {name!r}, {given})"]
    if kind in _CONVERSIONS:
        choices.insert(0, _CONVERSIONS[kind].format(given))
    if default is not REQUIRED:
        constants[f"_default_{name}"] = None if default is None else coerce(default, kind)
        choices.insert(0, f"_default_{name} if {given} is None")
    return f"{parameter}={' else '.join(choices)}"


def _local(slot: str) -> str:
    return "_" + re.sub(r"\W", "_", slot)


def _cuts_up_x(definition: OpDef) -> bool:
    return definition.view_of == ("X",) and not definition.inputs["X"].many


def _output(definition: OpDef, name: str, rules: Dialect) -> list[str]:
    """The lines that turn the kernel's `_<name>` into `_<name>_out`."""
    if name not in definition.outputs:
        return [f"{_local(name)}_out = _VarBase()"]
    slot, value, out, lines = definition.outputs[name], _local(name), f"{_local(name)}_out", []
    slots = definition.inputs.values()
    inputs = "(" + "".join(f"{'*' * given.many}{given.name}, " for given in slots) + ")"
    lod = "()"
    if source := definition.lod_sources.get(name):
        given = definition.inputs[source.slot]
        absent = f"not {given.name}" if given.many else f"{given.name} is None"
        lod = f"{given.name}{'[0]' * given.many}._lod"
        lines.append(f"_lod = () if {absent} else {lod}" if given.many or given.optional else f"_lod = {lod}")
        if source.unless:
            attrs = ", ".join(f"{key!r}: {keyword(definition, key)}" for key in definition.attributes)
            lines.append(f"if _lod and _definition.lod_sources[{name!r}].unless({{{attrs}}}): _lod = ()")
        if source.joins_rows:
            lines.append(
                f"if _lod and not axis and AxisTensor is None: _lod = _joined_lod([_x._lod for _x in {given.name}])"
            )
        lod = f"_lod and _lod_if_rows_kept(_lod, {'_item' if slot.many else value})" if source.if_rows_kept else "_lod"
    if definition.type in rules.view_ops:
        viewed = definition.view_of[0]
        if slot.many:  # torch refuses to use one of several views after a write to another.
            return [*lines, f"{out} = [_finish_view(_item, {lod}, {viewed}) for _item in _aliases({value})]"]
        return [*lines, f"{out} = _finish_view({f'*{value}' if slot.ragged else f'{value}, {lod}'}, {viewed})"]
    if slot.many and not slot.ragged and rules.shares_memory and _cuts_up_x(definition):
        return [*lines, f"{out} = [_finish(_item, {lod}, ()) for _item in _copied_parts({value})]"]
    if slot.many and not slot.ragged and source and _cuts_up_x(definition):
        # The parts of a value that nothing writes in place need no look at their memory.
        return [
            *lines,
            f"if _lod or X._shared: {out} = [_finish(_item, {lod}, {inputs}) for _item in {value}]",
            f"else: {out} = [_finish(_item, (), (X,)) if _item is X._data else _output(_item) for _item in {value}]",
        ]
    if slot.many:
        item = "*_item" if slot.ragged else f"_item, {lod}"
        return [
            *lines,
            f"_inputs = {inputs}",
            f"{out} = None if {value} is None else [_finish({item}, _inputs) for _item in {value}]",
        ]
    if slot.ragged:
        return [f"{out} = None if {value} is None else _finish(*{value}, {inputs})"]
    careful = f"{out} = _finish({value}, {lod}, {inputs})"
    if definition.view_of and (rules.shares_memory or any(given.many for given in slots)):
        return [*lines, careful]
    doubts = [f"_type({value}) is not _Tensor", *["_lod"] * bool(source)]
    if rules.shares_memory or not definition.view_of:
        doubts.append(f"{value}._is_view()")
    for given in slots:
        doubt = f"{value} is {given.name}._data"
        if given.many:
            doubt = f"{given.name} and {value} is {given.name}[0]._data"
        elif given.name in definition.view_of:
            doubt = f"({doubt} or {given.name}._shared)"
        doubts.append(f"{given.name} is not None and {doubt}" if given.optional else doubt)
    return [
        *lines,
        f"if {' or '.join(doubts)}: {careful}",
        "else:",
        f"    {out} = _new(_VarBase)",
        f"    {out}._data = {value}",
        f"    if {value}.requires_grad:",
        f"        if not _recording(): {out}._data = {value}.detach()",
        "        else:",
        f"            _recent.append(_reference({out}))",
        f"            if _len(_recent) > {autograd.SWEEP_EVERY}: _sweep()",
    ]


def write_caller(
    definition: OpDef, outputs: str | tuple[str, ...] | None, rules: Dialect | None = None
) -> Callable[..., Any]:
    """A function from `emit`'s arguments to new eager tensors: a tuple of them if `outputs` is one."""
    rules = rules or dialect.current()
    if definition.open_schema or not all(map(str.isidentifier, definition.inputs)):
        raise op_failure(definition.type, NotImplementedError("this op needs a static Program"), [], ())
    asked = tuple(definition.outputs)[:1] if outputs is None else (outputs,) if isinstance(outputs, str) else outputs
    kernel = placed(definition, lambda: mode.device)
    constants = {"_definition": definition, "_kernel": kernel, "_wanted": frozenset(asked)}
    operands = [_operand(definition, slot) for slot in definition.inputs.values()]
    settings = [_setting(definition, name, constants) for name in definition.attributes]
    supplied = {"device": "_mode.device", "wanted": "_wanted", "scope": "None", "operator": "None"}
    arguments = [value for _, value in operands] + settings + [f"{n}={supplied[n]}" for n in definition.supplied]
    parameters = [*definition.inputs, *(keyword(definition, name) for name in definition.attributes)]
    results = "".join(f"{_local(name)}_out, " for name in asked)
    body = [
        "if _others: _check_others(_definition, _others)",
        *(check for check, _ in operands),
        *([f"{definition.view_of[0]}._reserve()"] if definition.type in rules.view_ops else []),
        "try:",
        f"    {', '.join(map(_local, definition.outputs)) or '_'} = _kernel({', '.join(arguments)})",
        "except Exception as _error:",
        f"    raise _failure(_definition, _error, [{', '.join(definition.inputs)}]) from _error",
        *(line for name in asked for line in _output(definition, name, rules)),
        f"return ({results})" if isinstance(outputs, tuple) else f"return {results[:-2]}",
    ]
    source = f"def call({''.join(f'{name}=None, ' for name in parameters)}**_others):\n    " + "\n    ".join(body)
    namespace = _HELPERS | constants
    file = f"<eager {definition.type} for {', '.join(asked)} in {rules.name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # For tracebacks.
    exec(compile(source, file, "exec"), namespace)
    return namespace["call"]  # type: ignore[return-value]
