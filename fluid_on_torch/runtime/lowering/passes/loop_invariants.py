"""Lifting out of a loop what every turn would work out alike, and the products of an array that it only reads."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.values import TensorArray
from fluid_on_torch.framework.backward.grad_ops import READS
from fluid_on_torch.ops.control_flow.tensor_array import position
from fluid_on_torch.ops.utils.gemm import affine
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.autograd import VectorJacobianProduct
from fluid_on_torch.runtime.lowering.passes import fusions
from fluid_on_torch.runtime.lowering.passes.patterns import replace
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads, listed


def products_of_items(array: TensorArray, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...] | None:
    """item @ weight + bias for each item, from one large product. None unless all are matrices that fit."""
    items, fitting = [item.data for item in array], (weight.shape[:1], weight.dtype)
    if not items or any(item is None or (item.shape[1:], item.dtype) != fitting for item in items):
        return None
    if (bias.shape, bias.dtype) != (weight.shape[1:], weight.dtype):
        return None
    return affine(torch.cat(items), weight, bias).split_with_sizes([item.shape[0] for item in items])


def product_of_item(
    products: tuple[Tensor, ...] | None, index: Tensor, item: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    return fusions.dense(item, weight, bias) if products is None else products[position(index)]


def unpacked(values: list[Any]) -> list[Any]:
    """The first step of a body that has had steps lifted out: their results."""
    return values


def _is_repeatable(step: Step) -> bool:
    """A gradient is clipped turn by turn, and a block may draw."""
    if step.effect or step.kernel in (primitives.random_state, primitives.clip_gradient):
        return False
    if isinstance(step.kernel, VectorJacobianProduct):
        return False
    return READS not in step.inputs and not (step.definition and step.definition.random)


def _batch_product(step: Step, fixed: set[Node]) -> tuple[list[Step], list[Step]]:
    """For an `fc` of an item of a fixed array: the step to lift, and the one to add to the body before `step`."""
    is_fc = step.kernel is fusions.summed_products or (step.kernel is fusions.dense and step.keywords["leading"] == 1)
    pairs: list[Any] = list(zip(listed(step.inputs["X"]), listed(step.inputs["Y"]))) if is_fc else []
    for x, weight in pairs:
        read, operands = x.producer, {"Y": weight, "Bias": step.inputs["Bias"]}
        if read and read.type == "read_from_array" and fixed.issuperset([read.inputs["X"], *operands.values()]):
            batch = Step(products_of_items, {"X": read.inputs["X"], **operands}, {"Out": Node("products")}, op=step.op)
            inputs = {"Products": batch.outputs["Out"], "I": read.inputs["I"], "X": x, **operands}
            pick = Step(product_of_item, inputs, {"Out": Node(x.name)}, op=step.op)
            pairs.remove((x, weight))
            others = {"X": [x for x, _ in pairs], "Y": [weight for _, weight in pairs]}
            replace(step, step, fusions.added_products, others | {"Total": pick.outputs["Out"]})
            return [batch.adopt_outputs()], [pick.adopt_outputs()]
    return [], []


def lift_invariants(steps: list[Step], unchanging: Collection[Node], carrier: Node) -> tuple[list[Step], list[Step]]:
    """The steps to run once, which give a list, and the body, which takes that list as the input `carrier`."""
    fixed, constants = set(unchanging), list[Step]()
    lifted, body = list[Step](), list[Step]()
    for step in steps:
        if step.kernel is primitives.constant:  # Both sides get them, so that a replay still knows them as constants.
            constants.append(step)
            fixed.update(step.writes())
        elif _is_repeatable(step) and fixed.issuperset(step.reads()):
            lifted.append(step)
            fixed.update(step.writes())
        else:
            once, each_turn = _batch_product(step, fixed)
            lifted += once
            body += [*each_turn, step]
    if not lifted:
        return [], steps
    reads = count_reads(body)
    results = [node for step in lifted for node in step.writes() if reads[node]]
    arrival = Step(unpacked, {"X": carrier}, {"Out": results}).adopt_outputs()
    return [*constants, *lifted, Step(primitives.give, {"X": results}, effect=True)], [arrival, *constants, *body]
