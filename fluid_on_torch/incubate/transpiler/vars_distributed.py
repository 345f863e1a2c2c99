"""Saying by hand which servers hold which rows of a variable, so that `save_persistables` can gather them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fluid_on_torch.framework import Program
from fluid_on_torch.incubate.transpiler.plan import Declared
from fluid_on_torch.incubate.transpiler.served import Holding, ServedVariables


class VarStruct(NamedTuple):
    """A variable's declaration, apart from any Program."""

    name: str
    shape: Any
    dtype: Any
    type: Any
    lod_level: int
    persistable: bool


class VarsDistributed(ServedVariables):
    """What a transpiler leaves in `program._parameters_on_pservers`, built up a piece at a time."""

    def __init__(self) -> None:
        self.servers, self.trainer, self.remote, self.keyed_tables, self.holdings = [], 0, (), [], []

    def add_distributed_var(
        self,
        origin_var: Any,
        slice_var: Any,
        is_slice: bool | None = None,
        block_id: int | None = None,
        offset: int | None = None,
        vtype: str | None = None,
        endpoint: str = "",
    ) -> None:
        """The server at `endpoint` holds `slice_var`: the part of `origin_var` that begins `offset` elements in.

        The shapes and the offset settle `is_slice` and `block_id`, and a value of any `vtype` is saved.
        """
        origin, part = (Declared(x.name, tuple(x.shape), x.dtype) for x in (origin_var, slice_var))
        self.holdings.append(Holding(origin, part, endpoint, (offset or 0) // math.prod(origin.shape[1:])))
        self.holdings.sort(key=lambda holding: holding.start)

    def _persistables(self, program: Program) -> set[str]:
        return super()._persistables(program).union(holding.origin.name for holding in self.holdings)
