"""The ops that own a block: `while`, `conditional_block` and `recurrent`."""

from __future__ import annotations

import torch

from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import NOTHING, Ragged, describe
from fluid_on_torch.framework import Operator
from fluid_on_torch.runtime.lowering.lowering import LowerBody, RunBlockOp, block_op


def _holds(condition: Ragged) -> bool:
    if condition.data is None or condition.data.numel() != 1:
        raise ValueError(f"the condition must be one bool, got {describe(condition)}")
    return bool(condition.data)


def _written_inside(op: Operator) -> list[str]:
    block = op.attr("sub_block")
    return list(dict.fromkeys(name for inner in block.ops for name in inner._writes() if not block._is_local(name)))


@block_op("while")
def while_loop(op: Operator, lower: LowerBody) -> RunBlockOp:
    """Run the block for as long as Condition holds."""
    written, (condition,) = _written_inside(op), op.input("Condition")
    body = lower(op.attr("sub_block"), written, changing=set(written))

    def run(values: dict[str, Ragged], scope: Scope) -> None:
        if _holds(values[condition]):
            body.start(values)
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


@block_op("recurrent")
def recurrent(op: Operator, lower: LowerBody) -> RunBlockOp:
    """Run the block once for each index of the inputs' first axis, carrying `states` into `ex_states`.

    Inside the block, an input's name means one step of it, and so does an output's.
    """
    inputs, outputs, boots = op.input("inputs"), op.output("outputs"), op._inputs.get("initial_states", [])
    before, after = op._attrs.get("ex_states", []), op._attrs.get("states", [])
    shared = _written_inside(op)
    body = lower(op.attr("sub_block"), [*outputs, *after, *shared], changing={*inputs, *before, *shared})
    direction = -1 if op._attrs.get("reverse") else 1

    def run(values: dict[str, Ragged], scope: Scope) -> None:
        sequences = [values[name].data.unbind() for name in inputs]
        if len({len(steps) for steps in sequences}) != 1 or not sequences[0]:
            raise ValueError(f"the step inputs must have one length above zero, got {list(map(len, sequences))}")
        inside, results = values | {name: values[boot] for name, boot in zip(before, boots)}, []
        body.start(inside)
        for step in list(zip(*sequences))[::direction]:
            inside.update(zip(inputs, map(Ragged, step)))
            results.append(body(inside, scope))
            inside.update((old, results[-1][new]) for old, new in zip([*before, *shared], [*after, *shared]))
        values.update({name: inside[name] for name in shared})
        for name in outputs:
            values[name] = Ragged(torch.stack([result[name].data for result in results[::direction]]))

    return run
