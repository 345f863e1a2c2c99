"""`while` and `conditional_block`."""

from __future__ import annotations

from fluid_on_torch.core.values import NOTHING, Ragged, describe
from fluid_on_torch.framework import Operator
from fluid_on_torch.runtime.lowering import LowerBody, RunBlockOp, block_op
from fluid_on_torch.runtime.scope import Scope


def _holds(condition: Ragged) -> bool:
    if condition.data is None or condition.data.numel() != 1:
        raise ValueError(f"the condition must be one bool, got {describe(condition)}")
    return bool(condition.data)


def _written_inside(op: Operator) -> list[str]:
    block = op.attr("sub_block")
    return list(dict.fromkeys(name for inner in block.ops for name in inner._writes() if name not in block.vars))


@block_op("while")
def while_loop(op: Operator, lower: LowerBody) -> RunBlockOp:
    """Run the block for as long as Condition holds."""
    body, (condition,) = lower(op.attr("sub_block"), _written_inside(op)), op.input("Condition")

    def run(values: dict[str, Ragged], scope: Scope) -> None:
        while _holds(values[condition]):
            values.update(body(values, scope))

    return run


@block_op("conditional_block")
def conditional_block(op: Operator, lower: LowerBody) -> RunBlockOp:
    """Run the block if Cond holds or, when it is no scalar condition, if none of Input is empty."""
    body, scalar = lower(op.attr("sub_block"), _written_inside(op)), op._attrs.get("is_scalar_condition", False)
    tested = op.input("Cond" if scalar else "Input")

    def run(values: dict[str, Ragged], scope: Scope) -> None:
        found = [values.get(name, NOTHING) for name in tested]
        if _holds(found[0]) if scalar else all(value.data is not None and value.data.numel() for value in found):
            values.update(body(values, scope))

    return run
