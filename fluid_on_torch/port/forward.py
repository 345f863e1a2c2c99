"""The part of a Program that leads from some feeds to some fetches: what `to_torch` runs and `export` writes out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, VarType, from_numpy
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.tensors import LoDTensor, lod_fault
from fluid_on_torch.core.values import Ragged, describe, lod_from_lengths
from fluid_on_torch.framework import Operator, Program, Variable
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.io.files.variables import _get_valid_program, is_persistable
from fluid_on_torch.runtime.lowering.builder import check_supported

_WITH_MODES = ("dropout", "norm", "inplace_abn", "quantize", "torch_module")
"""Parts of the types of the ops whose `is_test` tells a training Program from a test one."""


def _names(role: str, items: Any, program: Program) -> list[str]:
    names: list[Any] = [getattr(x, "name", x) for x in (items if isinstance(items, (list, tuple)) else [items])]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{role} must be Variables or their names, got {type(name).__name__}")
        if not program.global_block().has_var(name):
            raise ValueError(f"{role} names {name}, which is not a variable of the Program")
    return names


def _ops(program: Program) -> Iterator[Operator]:
    return (op for block in program.blocks for op in block.ops)


def _has_mode(op: Operator) -> bool:
    return "is_test" in getattr(op._definition, "attributes", ())


class Forward:
    """A copy of the ops that compute `fetches` from `feeds`, as one Program for training and one for testing."""

    def __init__(self, program: Any, feeds: Any, fetches: Any) -> None:
        program = _get_valid_program(program)
        self.feeds, self.fetches = _names("feeds", feeds, program), _names("fetches", fetches, program)
        if not self.fetches or len(set(self.feeds)) < len(self.feeds):
            raise ValueError(f"give at least one fetch, and each feed once; got {self.feeds} and {self.fetches}")
        self.inputs: list[Variable] = [program.global_block().var(name) for name in self.feeds]
        self.training = prune.towards(prune.without_training(program), self.feeds, self.fetches)
        check_supported(_ops(self.training))
        self._check_fed()
        block = self.training.global_block()
        for name in filter(block.has_var, self.feeds):
            block.var(name).stop_gradient = False  # The caller's tensor decides.
        for op in _ops(self.training):
            if op._attrs.get("is_sparse"):
                op._set_attr("is_sparse", False)  # Most torch optimizers refuse sparse gradients.
        modal = [op for op in _ops(self.training) if _has_mode(op)]
        telling = [op for op in modal if any(part in op.type for part in _WITH_MODES)] or modal
        self.was_for_test = bool(telling) and all(op._attrs.get("is_test") for op in telling)
        for op in modal if self.was_for_test else ():
            op._set_attr("is_test", False)
        self.pinned = {op._identity for op in modal if op._attrs.get("is_test")}
        """The ops that the Program keeps in test mode while it trains."""
        self.test = prune.set_test_mode(self.training.clone())
        used = dict.fromkeys([*(name for op in block.ops for name in op._reads()), *self.fetches])
        found = (block.vars.get(name) for name in used if name not in self.feeds)
        self.state = {variable.name: variable for variable in found if variable and is_persistable(variable)}
        self.is_for_training = False
        """Set by `port`. The feeds are then data, and what test mode gives before any training decides nothing."""
        self.written = {name for op in block.ops for name in op._writes()}
        self._differentiated = {
            name
            for op in _ops(self.training)
            for slot, names in op._inputs.items()
            if op._definition is None or op._definition.differentiates(slot)
            for name in names
        }

    def _check_fed(self) -> None:
        block = self.training.global_block()
        known = {*self.feeds, *(name for op in block.ops if op.type not in ("feed", "read") for name in op._writes())}
        read = dict.fromkeys(name for op in block.ops for name in op._reads() if name not in known)
        needed = (block.vars[name] for name in read if name in block.vars)
        if missing := [v.name for v in needed if v.type == VarType.LOD_TENSOR and not v.persistable]:
            raise ValueError(f"the fetches need {', '.join(missing)}: add that to the feeds")
        if any(op.type == "read" for op in block.ops):
            raise ValueError("the fetches need variables that a reader fills: add those to the feeds")

    def effects(self) -> dict[str, str]:
        """The types of the ops that do more than compute, each with why no source can stand for it."""
        ops = (op for op in _ops(self.test) if op._definition and op._definition.effect and not op._sub_blocks())
        return {op.type: "it needs fluid or the script at run time" for op in ops}

    def is_trainable(self, name: str) -> bool:
        """Whether a variable of `state` is one for an optimizer, rather than a statistic or a frozen weight."""
        variable = self.state[name]
        learns = getattr(variable, "trainable", True) and not variable.stop_gradient
        return learns and variable.dtype in DIFFERENTIABLE and name in self._differentiated and name not in self.written

    def holders(self, scope: Scope) -> dict[str, LoDTensor]:
        """The Scope's tensors for `state`. A variable that the ops only fill may have none."""
        holders = {}
        for name in self.state:
            value = scope.value(name)
            if isinstance(value, Tensor):
                holders[name] = scope.persistent(name).get_tensor()
            elif value is not None:
                raise InvalidArgumentError(f"{name} holds {describe(value)}, and a module takes only dense tensors")
            elif name not in self.written or self.state[name].is_parameter:
                raise InvalidArgumentError(f"{name} has no value in this Scope: run the startup program or load it")
        return holders

    def given(self, arguments: Sequence[Any]) -> dict[str, Ragged]:
        """Positional arguments, by the names of the feeds."""
        if len(arguments) != len(self.feeds):
            raise TypeError(f"this model takes ({', '.join(self.feeds)}), got {len(arguments)} arguments")
        return {name: as_ragged(name, argument) for name, argument in zip(self.feeds, arguments)}


def as_ragged(name: str, argument: Any) -> Ragged:
    """A tensor, an array, a LoDTensor or `(rows, lengths, ...)`, with a list of lengths for each level."""
    if isinstance(argument, LoDTensor):
        return Ragged(argument._initialized_data(), argument.offsets)
    data, *levels = argument if isinstance(argument, tuple) and argument else (argument,)
    if not isinstance(data, (Tensor, np.ndarray)):
        raise TypeError(f"{name} must be a tensor, or (rows, lengths) for sequences, got {type(data).__name__}")
    lod = lod_from_lengths(torch.as_tensor(level).reshape(-1).tolist() for level in levels)
    if lod and (fault := lod_fault(lod, len(data))):
        raise ValueError(f"the lengths of {name} don't fit its rows: {fault}")
    return Ragged(data if isinstance(data, Tensor) else from_numpy(data), lod)
