"""The eager tensor, and running one op on eager tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core.dtypes import FROM_TORCH, DTypeLike, VarType, from_numpy, to_numpy, var_type
from fluid_on_torch.core.errors import op_failure
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import LoD, Ragged, describe, map_tensors
from fluid_on_torch.framework import mode, unique_name
from fluid_on_torch.framework.value import Value
from fluid_on_torch.ops import registry
from fluid_on_torch.ops.registry import OpDef


class VarBase(Value):
    """A value that exists now. It wraps a torch tensor, `_data`."""

    is_parameter = False
    type = VarType.LOD_TENSOR

    def __init__(self, value: Any = None, name: str | None = None) -> None:
        self._data: Any = from_numpy(np.array(value)).to(mode.device) if isinstance(value, np.ndarray) else value
        self._lod: LoD = ()
        self._declared: tuple[Sequence[int], VarType] = ((), VarType.FP32)
        self.name = name or unique_name.generate("generated_var")
        self.persistable = False

    @property
    def shape(self) -> list[int]:
        return list(self._declared[0] if self._data is None else self._data.shape)

    @property
    def dtype(self) -> VarType:
        return self._declared[1] if self._data is None else FROM_TORCH[self._data.dtype]

    @property
    def stop_gradient(self) -> bool:
        return self._data is None or not self._data.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if self._data is not None and self._data.is_floating_point() and stop != self.stop_gradient:
            self._data = self._data.detach().requires_grad_(not stop)

    def numpy(self) -> np.ndarray:
        return np.array(to_numpy(self._data))

    def backward(self) -> None:
        self._data.sum().backward()

    def gradient(self) -> np.ndarray | None:
        return None if self._data.grad is None else np.array(to_numpy(self._data.grad.to_dense()))

    def value(self) -> VarBase:
        return self

    def get_tensor(self) -> LoDTensor:
        return _View(self)


class _View(LoDTensor):
    def __init__(self, owner: VarBase) -> None:
        self.owner, self.shared, self._dims = owner, True, (0,)

    data = property(lambda self: self.owner._data, lambda self, data: setattr(self.owner, "_data", data))
    offsets = property(lambda self: self.owner._lod, lambda self, lod: setattr(self.owner, "_lod", lod))


class ParamBase(VarBase):
    """A parameter in dygraph mode."""

    is_parameter = True

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, **kwargs: Any) -> None:
        super().__init__(None, kwargs.get("name"))
        self._declared, self.persistable = (shape, var_type(dtype)), True
        self.trainable = kwargs.get("trainable", True)
        self.optimize_attr = kwargs.get("optimize_attr", {"learning_rate": 1.0})
        self.regularizer = kwargs.get("regularizer")


def declare(type: Any = None, name: Any = None, shape: Any = None, dtype: DTypeLike = None, **kwargs: Any) -> VarBase:
    """An eager tensor that an op will fill."""
    variable = VarBase(None, name)
    variable._declared = (shape or (), VarType.FP32 if dtype is None else var_type(dtype))
    return variable


def run(
    definition: OpDef, arguments: dict[str, Any], outputs: Any, into: Mapping[str, Any] | None, stop_gradient: bool
) -> Any:
    """What `emit` does in dygraph mode."""
    asked = tuple(definition.outputs)[:1] if outputs is None else (outputs,) if isinstance(outputs, str) else outputs
    inputs = {slot: arguments.pop(slot) for slot in definition.inputs if slot in arguments}
    attrs = {key.removesuffix("_"): value for key, value in arguments.items()}
    written = _apply(definition, inputs, dict.fromkeys(asked) | {**(into or {})}, attrs, stop_gradient)
    return tuple(written[slot] for slot in asked) if isinstance(outputs, tuple) else written[asked[0]]


def trace_op(
    op_type: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Mapping[str, Any], stop: bool = False
) -> None:
    """What `append_op` does in dygraph mode."""
    _apply(registry.lookup(op_type), inputs, outputs, attrs, stop)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [] if value is None else [value]


def _apply(
    definition: OpDef, inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Mapping[str, Any], stop: bool
) -> dict[str, Any]:
    operands = []
    for name, slot in definition.inputs.items():
        items = [Ragged(x._data, x._lod) if slot.ragged else x._data for x in _listed(inputs.get(name))]
        if stop or not definition.differentiates(name):
            items = map_tensors(torch.Tensor.detach, items)
        operands.append((items if slot.many else items[0]) if items else None)
    supplied = {"device": mode.device, "wanted": frozenset(outputs), "scope": None, "operator": None}
    try:
        keywords = definition.keywords(attrs) | {name: supplied[name] for name in definition.supplied}
        results = definition.kernel(*operands, **keywords)
    except Exception as error:
        shown = [f"{name}: {describe(x._data)}" for name in inputs for x in _listed(inputs[name])]
        raise op_failure(definition.type, error, shown, ()) from error
    written: dict[str, Any] = dict.fromkeys(outputs)
    for (name, slot), result in zip(definition.outputs.items(), results if len(definition.outputs) > 1 else [results]):
        if name in outputs and result is not None:
            values = result if slot.many else [result]
            targets = _listed(outputs[name]) or [VarBase() for _ in values]
            source = definition.lod_sources.get(name)
            shared = _listed(inputs.get(source.slot)) if source else []
            for target, value in zip(targets, values):
                target._data, target._lod = value if slot.ragged else (value, shared[0]._lod if shared else ())
            written[name] = targets if slot.many else targets[0]
    return written
