"""Weight normalization: a weight trained as a length g and a direction v."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, emit, mode, program_guard
from fluid_on_torch.layers.param_attr import WeightNormParamAttr

if TYPE_CHECKING:
    from fluid_on_torch.layers.layer_helper import LayerHelperBase


def _norm(v: Value, dim: int | None, name: str, out: Value | None = None) -> Value:
    """The Euclidean norm over every axis but `dim`, with the rank kept."""
    axes = [axis for axis in range(len(v.shape)) if axis != dim]
    squares = emit("square", name=name, X=v)
    total = (
        emit("reduce_sum", name=name, X=squares, dim=axes, keep_dim=True, reduce_all=dim is None) if axes else squares
    )
    return emit("sqrt", name=name, into={"Out": out}, X=total)


def normalized_weight(
    helper: LayerHelperBase, attr: WeightNormParamAttr, shape: Sequence[int], dtype: VarType
) -> Value:
    """g * v / |v|, for new parameters `<name>_v` and `<name>_g`. g starts as |v|, so the weight starts as v does."""
    if mode.eager:
        raise NotImplementedError("WeightNormParamAttr works in static graphs only")
    dim, name = None if attr.dim is None else range(len(shape))[attr.dim], f"{helper.name}.weight_norm"

    def declare(suffix: str, sizes: Sequence[int], initialized: bool) -> list[Any]:
        part = copy.copy(attr)
        part.name = f"{attr.name}_{suffix}"
        return [
            program.global_block().create_parameter(shape=sizes, dtype=dtype, **part._to_kwargs(with_initializer))
            for program, with_initializer in ((helper.startup_program, initialized), (helper.main_program, False))
        ]

    first_g, g = declare("g", [size if axis == dim else 1 for axis, size in enumerate(shape)], initialized=False)
    first_v, v = declare("v", shape, initialized=True)
    with program_guard(helper.startup_program):
        _norm(first_v, dim, name, first_g)
    return emit("elementwise_mul", X=v, Y=emit("elementwise_div", X=g, Y=_norm(v, dim, name)))
