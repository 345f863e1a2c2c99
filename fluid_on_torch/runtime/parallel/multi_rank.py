"""What a BuildStrategy means for a Program that several ranks train."""

from __future__ import annotations

from fluid_on_torch.core.comm import process_group
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Program
from fluid_on_torch.runtime.parallel.strategies import BuildStrategy

_EXCHANGES = ("c_allreduce_buckets", "c_allreduce_sum", "send", "geo_sync")


def synchronize_batch_norms(program: Program) -> None:
    """Make every batch norm use the statistics of all ranks."""
    for op in (op for block in program.blocks for op in block.ops):
        if op.type in ("batch_norm", "batch_norm_grad"):
            op._set_type(f"sync_{op.type}")
        elif op.type == "inplace_abn":
            raise UnsupportedError("sync_batch_norm is not implemented for inplace_abn: use batch_norm")


def apply_strategy(program: Program, strategy: BuildStrategy, scope: Scope) -> None:
    """Before a data-parallel Program's first run: settle how it averages, and take the first rank's weights."""
    ops = [op for block in program.blocks for op in block.ops]
    if strategy.num_trainers > 1 and not any(op.type in _EXCHANGES for op in ops):
        raise UnsupportedError("num_trainers is above 1, but the Program exchanges no gradients: transpile it first")
    if reductions := [op for op in ops if op.type == "c_allreduce_buckets" and op._is_backward_op()]:
        if strategy.gradient_scale_strategy != BuildStrategy.GradientScaleStrategy.CoeffNumDevice:
            for op in reductions:
                op._set_attr("average", False)
        if strategy.sync_batch_norm:
            synchronize_batch_norms(program)
        names = sorted(parameter.name for parameter in program.all_parameters())
        weights = {name: value for name in names if (value := scope.value(name)) is not None}
        for own, first in zip(weights.values(), process_group.world().first_ranks_weights(weights)):
            own.copy_(first)
