"""Dropping the steps whose results nothing needs."""

from __future__ import annotations

from fluid_on_torch.core.seeding import has_global_stream
from fluid_on_torch.runtime.lowering.autograd import VectorJacobianProduct
from fluid_on_torch.runtime.lowering.steps import Node, Step, listed, mapped


def _drop_dead_gradients(step: Step, product: VectorJacobianProduct, live: set[Node]) -> None:
    step.outputs = {slot: mapped(lambda n: n if n in live else None, nodes) for slot, nodes in step.outputs.items()}
    outputs = [listed(operand) for operand in step.outputs.values()]
    kept = [k for k, (index, position) in enumerate(product.targets) if outputs[index][position or 0] is not None]
    product.sparse = [place for place, k in enumerate(kept) if k in product.sparse]
    product.targets = [product.targets[k] for k in kept]


def _advances_stream(step: Step) -> bool:
    """In Paddle 2 the draws of an op that nothing reads still move those of the ops after it."""
    if not (step.definition and step.definition.random and step.forward is None and has_global_stream()):
        return False
    return not step.keywords.get("is_test") and not step.keywords.get("seed")


def drop_dead_steps(steps: list[Step], keep_forwards: bool = False) -> list[Step]:
    """Keep the steps with effects and what they read. With `keep_forwards`, a gradient keeps its forward step too."""
    live: set[Node] = set()
    differentiated: set[Step] = set()
    kept = []
    for step in reversed(steps):
        needed_whole = step in differentiated
        if (
            step.effect
            or _advances_stream(step)
            or (needed_whole and keep_forwards)
            or not live.isdisjoint(step.writes())
        ):
            if isinstance(step.kernel, VectorJacobianProduct) and not needed_whole:
                _drop_dead_gradients(step, step.kernel, live)
            if step.forward is not None:
                differentiated.add(step.forward)
            live.update(step.reads())
            kept.append(step)
    return kept[::-1]
