"""Running an op at once, and the one point at which tools see every such op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fluid_on_torch.core import dialect, torch_private
from fluid_on_torch.core.errors import op_failure
from fluid_on_torch.core.flags import FLAGS
from fluid_on_torch.core.values import tensors_in
from fluid_on_torch.framework.dispatch import Interceptor, callers, mode
from fluid_on_torch.framework.eager.codegen import cut, keyword, listed, write_caller
from fluid_on_torch.framework.eager.tensor import VarBase
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.schema.attributes import coerce
from fluid_on_torch.ops.schema.placement import placed_update
from fluid_on_torch.ops.schema.registry import OpDef

Outputs = dict[str, Any]
"""By slot: an eager tensor, a list of them, or None."""


class Call(NamedTuple):
    """An op that is about to run."""

    definition: OpDef
    arguments: dict[str, Any]
    """Its inputs and attributes, as `emit` takes them."""
    outputs: Outputs
    """The slots that the caller wants, each with the tensors to write or None for new ones."""

    @property
    def inputs(self) -> dict[str, list[VarBase]]:
        """The slots that have tensors."""
        return {slot: given for slot in self.definition.inputs if (given := listed(self.arguments.get(slot)))}

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were given, under Paddle's names."""
        given = self.arguments.items()
        return {key.removesuffix("_"): x for key, x in given if key not in self.definition.inputs and x is not None}


def recording() -> bool:
    """Whether ops are now recorded for gradients."""
    return torch.is_grad_enabled() and (mode.training or not dialect.current().eval_stops_recording)


def _caller(definition: OpDef, outputs: Any, rules: dialect.Dialect) -> Callable[..., Any]:
    if (found := callers.get(key := (definition.type, outputs, rules))) is None:
        found = callers[key] = write_caller(definition, outputs, rules)
    return found


def run(
    definition: OpDef,
    arguments: dict[str, Any],
    outputs: Any,
    into: Mapping[str, Any] | None,
    stop_gradient: bool,
    name: str | None = None,
    layer: str | None = None,
    count: int = 1,
) -> Any:
    """What `emit` does in dygraph mode, where results need no names and kernels know how many they give."""
    rules = dialect.current()
    if not (into or mode.interceptors or FLAGS["FLAGS_check_nan_inf"]):
        if not (stop_gradient or (rules.eval_stops_recording and not mode.training)):
            return _caller(definition, outputs, rules)(**arguments)
        return _unrecorded(_caller(definition, outputs, rules), **arguments)
    asked = tuple(definition.outputs)[:1] if outputs is None else (outputs,) if isinstance(outputs, str) else outputs
    written = _dispatch(Call(definition, arguments, dict.fromkeys(asked) | dict(into or {})), stop_gradient)
    if isinstance(outputs, tuple):
        return tuple(written[slot] for slot in asked)
    return written[asked[0]] if asked else None


def trace_op(
    type: str,
    inputs: Mapping[str, Any] | None,
    outputs: Mapping[str, Any] | None,
    attrs: Mapping[str, Any] | None,
    stop_gradient: bool | None = False,
) -> None:
    """What `append_op` does in dygraph mode."""
    definition = registry.lookup(type)
    arguments = {keyword(definition, name): value for name, value in (attrs or {}).items()} | dict(inputs or {})
    wanted = {slot: given for slot, given in (outputs or {}).items() if slot in definition.outputs and listed(given)}
    if "output_count" in definition.attributes:  # Only the list of outputs tells such an op how many to make.
        arguments["output_count"] = sum(len(listed(given)) for given in wanted.values())
    _dispatch(Call(definition, arguments, wanted), bool(stop_gradient))


def _unrecorded(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    before = torch.is_grad_enabled()
    torch_private.set_grad_enabled(False)
    try:
        return function(*arguments, **keywords)
    finally:
        torch_private.set_grad_enabled(before)


def _dispatch(call: Call, stop_gradient: bool) -> Outputs:
    proceed: Callable[[Call], Outputs] = _carry_out
    for interceptor in reversed(mode.interceptors):
        proceed = functools.partial(_through, interceptor, proceed)
    return (
        _unrecorded(proceed, call)
        if stop_gradient or (not mode.training and dialect.current().eval_stops_recording)
        else proceed(call)
    )


def _through(interceptor: Interceptor, proceed: Callable[[Call], Outputs], call: Call) -> Outputs:
    return interceptor(call, proceed)


def _carry_out(call: Call) -> Outputs:
    definition, arguments, targets = call
    if definition.update_group is not None and _updates_itself(call):
        _update_in_place(call)
        written = dict(targets)
    else:
        if definition.carried:
            earlier = {slot: listed(targets.get(slot)) for slot in definition.carried}
            arguments = {slot: [x for x in earlier[slot] if x._data is not None] for slot in earlier} | arguments
        results = _caller(definition, tuple(targets), dialect.current())(**arguments)
        written = {slot: _deliver(definition, slot, targets[slot], new) for slot, new in zip(targets, results)}
    if FLAGS["FLAGS_check_nan_inf"]:
        for slot, given in written.items():
            if not all(torch.isfinite(tensor).all() for tensor in tensors_in([x._data for x in listed(given)])):
                raise op_failure(definition.type, ValueError(f"the output {slot} holds `nan` or `inf`"), [], ())
    return written


def _deliver(definition: OpDef, slot: str, given: Any, results: Any) -> Any:
    """Move the new tensors of a slot into those that the caller gave, if it gave any."""
    if given is None:
        return results
    targets, results = listed(given), listed(results)
    if results and len(results) != len(targets):
        cause = ValueError(f"the output {slot} has {len(results)} tensors, and {len(targets)} were given to hold them")
        raise op_failure(definition.type, cause, [], ())
    for target, result in zip(targets, results):
        if not isinstance(target, VarBase):
            raise TypeError(f"{definition.type}: in dygraph mode {slot} must be an eager tensor, got {target!r}")
        if result is not None and result._data is not None:
            target._assign(result._data)
            target._lod = result._lod
    return given


def _updates_itself(call: Call) -> bool:
    inputs, written = call.inputs, call.definition.state
    pairs = [(inputs[slot][0], listed(call.outputs.get(written[slot]))) for slot in written if slot in inputs]
    return all(len(targets) == 1 and targets[0] is source for source, targets in pairs)


def _writable(tensor: VarBase) -> Any:
    if not tensor._shared:
        tensor._reserve()
    # Through `data`, since Paddle lets a weight change between a forward pass and its backward pass.
    return tensor._data.data if isinstance(tensor._data, Tensor) else tensor._data


def _update_in_place(call: Call) -> None:
    definition, attrs = call.definition, call.attrs
    slots = {
        slot: [_writable(given[0]) if slot in definition.state else cut(given[0]._data)]
        for slot, given in call.inputs.items()
    }
    try:
        for name, (_, kind, default) in definition.attributes.items():
            if (value := attrs.get(name, default)) is not None and value is not registry.REQUIRED:
                attrs[name] = coerce(value, kind)
        placed_update(definition)(**slots, **definition.keywords(attrs))
    except Exception as error:
        raise op_failure(definition.type, error, [], ()) from error
