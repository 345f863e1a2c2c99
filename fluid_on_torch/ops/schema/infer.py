"""Working out an op's outputs from its declared inputs: by its shape rule, or else on meta tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.schema.registry import OpDef
from fluid_on_torch.ops.schema.shapes import Meta, Rule

# Unknown sizes take each of these in turn. An output size that follows them is unknown too.
_STAND_INS = (5040, 10080)


@functools.cache
def _needs(rule: Rule) -> tuple[str, ...]:
    return getattr(rule, "needs", None) or tuple(inspect.signature(rule).parameters)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _by_rule(definition: OpDef, rule: Rule, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    known = {a.parameter: a.default for a in definition.attributes.values()} | definition.keywords(attrs) | {**inputs}
    result = rule(**{name: known[name] for name in _needs(rule)})
    return result if isinstance(result, dict) else {next(iter(definition.outputs)): result}


def _on_meta_tensors(definition: OpDef, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    def stand_in(meta: Any, unknown: int, ragged: bool) -> Any:
        if not isinstance(meta, Meta):
            return meta and [stand_in(item, unknown, ragged) for item in meta]
        tensor = torch.empty([unknown if size < 0 else size for size in meta.shape], dtype=meta.dtype, device="meta")
        return Ragged(tensor) if ragged else tensor

    def merge(first: Any, second: Any) -> Any:
        if isinstance(first, list):
            return list(map(merge, first, second))
        if isinstance(first, Ragged):
            return merge(first.data, second.data)
        return Meta(tuple(a if a == b else -1 for a, b in zip(first.shape, second.shape)), first.dtype)

    supplied = {"device": torch.device("meta"), "wanted": frozenset(definition.outputs)}
    keywords = definition.keywords(attrs) | {name: supplied[name] for name in definition.supplied}
    runs = []
    for unknown in _STAND_INS:
        operands = (stand_in(inputs[name], unknown, slot.ragged) for name, slot in definition.inputs.items())
        result = definition.kernel(*operands, **keywords)
        runs.append(result if len(definition.outputs) > 1 else (result,))
    return {name: merge(a, b) for name, a, b in zip(definition.outputs, *runs) if a is not None}


def infer(definition: OpDef, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, list[Meta]]:
    """The outputs that can be told from `inputs`, which has a Meta, a list of them or None for every slot."""
    if definition.shape is None:
        results = _on_meta_tensors(definition, inputs, attrs)
    else:
        results = _by_rule(definition, definition.shape, inputs, attrs)
    dtype = TORCH.get(attrs.get("dtype", -1)) if "dtype" in definition.attributes else None
    dtype = dtype or next((_as_list(value)[0].dtype for value in inputs.values() if value), None)
    outputs: dict[str, list[Any]] = {}
    for name, result in results.items():
        slot, source = definition.all_outputs[name], definition.lod_sources.get(name)
        shared = _as_list(inputs[source.slot])[0] if source and inputs[source.slot] else None
        if source and source.unless and source.unless(attrs):
            shared = None
        outputs[name] = []
        for item in result if slot.many else [result]:
            meta = item if isinstance(item, Meta) else Meta(item)
            shape = tuple(-1 if size is None or size < 0 else int(size) for size in meta.shape)
            lod_level = meta.lod_level if slot.ragged else 0
            if source and shared and not (source.if_rows_kept and shape[:1] != shared.shape[:1]):
                lod_level = shared.lod_level
            outputs[name].append(Meta(shape, meta.dtype or dtype, lod_level, meta.kind))
    return outputs
