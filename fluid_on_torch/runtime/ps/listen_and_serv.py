"""Lowering of the op that is a parameter server."""

from __future__ import annotations

from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Operator
from fluid_on_torch.ops.schema import Ragged
from fluid_on_torch.runtime.lowering.lowering import LowerBody, RunBlockOp, block_op
from fluid_on_torch.runtime.ps.server import Server


@block_op("listen_and_serv")
def listen_and_serv(operator: Operator, lower: LowerBody) -> RunBlockOp:
    """Serve the Scope at `endpoint` until all `Fanin` trainers have finished, updating it with `optimize_blocks`."""

    def run(values: dict[str, Ragged], scope: Scope) -> None:
        Server(operator, scope).serve()
        values.update({name: Ragged(scope.value(name)) for name in operator._writes()})

    return run
