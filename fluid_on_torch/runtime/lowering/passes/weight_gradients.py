"""Working out the gradient of a weight once, however often a loop or an unrolled network has used it.

Autograd would make a tensor of the weight's size for each use, and add them up. Here a product or a look-up sees a
weight that needs no gradient, and notes its operand and its result on the weight's leaf. The backward pass asks for
the gradients of those results, and one large product, or one scatter, gives the weight's. Any other use of the same
leaf goes through autograd as usual.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.framework.backward.grad_ops import READS
from fluid_on_torch.ops.utils.gemm import affine
from fluid_on_torch.runtime.lowering import primitives
from fluid_on_torch.runtime.lowering.autograd import backpropagate, finish_gradient
from fluid_on_torch.runtime.lowering.passes import fusions
from fluid_on_torch.runtime.lowering.steps import Node, Step, nodes_in

LEAST_USES = 3
MOST_ROWS = 128
"""A product of more rows gains little from being joined to others, and joining copies its operands."""
_LOOK_UPS = ("lookup_table", "lookup_table_v2")


class _Uses:
    """What was done with one weight: each operand with its result."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self.products: list[tuple[Tensor, Tensor]] = []
        self.biases: list[tuple[None, Tensor]] = []
        self.look_ups: list[tuple[Tensor, Tensor]] = []


def track_uses(value: Any) -> Any:
    """`track`, for a leaf that notes its uses."""
    leaf = primitives.track(value)
    if type(leaf) is Tensor and leaf.dtype in (torch.float32, torch.float64):
        leaf.noted_uses = _Uses(leaf)  # type: ignore[attr-defined]
    return leaf


def _recorded(result: Tensor) -> Tensor:
    return result if result.requires_grad else result.requires_grad_()


def _noting_products(kernel: Callable[..., Tensor], has_bias: bool) -> Callable[..., Tensor]:
    """For a kernel of x and a weight, or of lists of them, that gives Σ x @ weight, perhaps plus a third operand."""

    def product(x: Any, weight: Any, *bias: Tensor, **attrs: Any) -> Tensor:
        several = type(x) is list
        pairs = [*zip(x, weight)] if several else [(x, weight)]
        for operand, matrix in pairs:
            is_noted = hasattr(matrix, "noted_uses") and matrix.dim() == 2 and operand.dim() > 1
            if not is_noted or operand.numel() > MOST_ROWS * matrix.shape[0] or not operand.numel():
                return kernel(x, weight, *bias, **attrs)
        if has_bias and (bias[0].shape, bias[0].dtype) != (pairs[0][1].shape[1:], pairs[0][1].dtype):
            return kernel(x, weight, *bias, **attrs)
        of_bias = getattr(bias[0], "noted_uses", None) if has_bias else None
        detached = [matrix.noted_uses.weight for matrix in weight] if several else weight.noted_uses.weight
        result = _recorded(kernel(x, detached, *([of_bias.weight] if of_bias else bias), **attrs))
        for operand, matrix in pairs:
            matrix.noted_uses.products.append((operand, result))
        if of_bias:
            of_bias.biases.append((None, result))
        return result

    product.__name__ = kernel.__name__
    return product


def _noting_look_ups(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def look_up(table: Any, ids: Tensor, **attrs: Any) -> Tensor:
        if (uses := getattr(table, "noted_uses", None)) is None:
            return kernel(table, ids, **attrs)
        result = _recorded(kernel(uses.weight, ids, **attrs))
        uses.look_ups.append((ids, result))
        return result

    look_up.__name__ = kernel.__name__
    return look_up


def _stacked(tensors: Sequence[Tensor], *width: int) -> Tensor:
    parts = [x if x.shape[1:] == width and x.dim() else x.reshape(-1, *width) for x in tensors]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


class _Arrived:
    """The gradients of the noted results. Those of an `fc` of several inputs are joined once for all its weights."""

    def __init__(self, results: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> None:
        self._gradients = {id(result): gradient for result, gradient in zip(results, gradients) if gradient is not None}
        self._joined: dict[tuple[int, ...], Tensor] = {}

    def split(self, uses: Sequence[tuple[Any, Tensor]], width: int) -> tuple[list[Any], Any]:
        """The operands of the uses that a gradient has reached, and those gradients as [rows, width]."""
        reached = [(operand, id(result)) for operand, result in uses if id(result) in self._gradients]
        if (key := tuple(result for _, result in reached)) and key not in self._joined:
            self._joined[key] = _stacked([self._gradients[result] for result in key], width)
        return [operand for operand, _ in reached], self._joined.get(key)


def _total(uses: _Uses, arrived: _Arrived, direct: Any, is_sparse: bool) -> Any:
    """The weight's gradient. `direct` is the part that autograd has given it, if any."""
    weight, parts = uses.weight, [] if direct is None else [direct]
    width = weight.shape[-1] if weight.dim() else 1
    operands, gradients = arrived.split(uses.products, width)
    if operands:
        parts.append(affine(_stacked(operands, weight.shape[0]).t(), gradients))
    operands, gradients = arrived.split(uses.biases, width)
    if operands:
        parts.append(gradients.sum(0))
    operands, gradients = arrived.split(uses.look_ups, width)
    if operands:
        parts.append(SparseRows(_stacked(operands).long(), gradients, weight.shape[0]))
    if not parts:
        return finish_gradient(None, weight, is_sparse)
    if is_sparse and all(isinstance(part, SparseRows) for part in parts):
        rows, values, _ = zip(*parts)
        return parts[0] if len(parts) == 1 else SparseRows(torch.cat(rows), torch.cat(values), weight.shape[0])
    first, *others = (part.dense() if isinstance(part, SparseRows) else part for part in parts)
    return sum(others, first)


def backpropagate_uses(
    outputs: Sequence[Any], cotangents: Sequence[Any], inputs: Sequence[Any], *, sparse: Collection[int]
) -> list[Any]:
    """`backpropagate`, where some of the inputs have noted their uses."""
    noted = {position: leaf.noted_uses for position, leaf in enumerate(inputs) if hasattr(leaf, "noted_uses")}
    every = (use for uses in noted.values() for use in (*uses.products, *uses.biases, *uses.look_ups))
    results, count = list({id(result): result for _, result in every}.values()), len(inputs)
    optional = {*noted, *range(count, count + len(results))}
    found = backpropagate(outputs, cotangents, [*inputs, *results], sparse=sparse, optional=optional)
    arrived = _Arrived(results, found[count:])
    with torch.no_grad():
        for position, uses in noted.items():
            found[position] = _total(uses, arrived, found[position], position in sparse)
            del inputs[position].noted_uses  # The results' graph holds the leaf, so this would be a cycle.
    return found[:count]


def _is_product(step: Step) -> bool:
    if step.type in ("matmul", "matmul_v2"):
        return fusions.is_plain_matmul(step)
    return step.type == "mul" or step.kernel in (fusions.dense, fusions.summed_products, fusions.added_products)


def _weights(step: Step) -> list[Node]:
    """The operands whose uses this step could note."""
    if step.type in _LOOK_UPS:
        return [step.inputs["W"]] if step.attr("padding_idx") == -1 else []
    return [*nodes_in(step.inputs["Y"]), *nodes_in(step.inputs.get("Bias"))] if _is_product(step) else []


def _note(step: Step) -> None:
    kernel = step.kernel
    step.kernel = (
        _noting_look_ups(kernel) if step.type in _LOOK_UPS else _noting_products(kernel, "Bias" in step.inputs)
    )
    step.definition = None


def note_uses_in_body(steps: list[Step]) -> list[Step]:
    """Whether a weight from outside takes notes shows only when the block runs."""
    for step in steps:
        if (weights := _weights(step)) and not any(
            weight.producer and weight.producer.definition for weight in weights
        ):
            _note(step)
    return steps


def defer_weight_gradients(steps: list[Step]) -> list[Step]:
    """For the weights that go into a block, into several products, or into a look-up."""
    uses = Counter[Node]()
    for step in steps:
        uses.update(dict.fromkeys(nodes_in(step.inputs.get(READS)), LEAST_USES))
        uses.update(dict.fromkeys(_weights(step), LEAST_USES if step.type in _LOOK_UPS else 1))
    chosen = set[Node]()
    for step in steps:
        for leaf in step.inputs["inputs"] if step.kernel is backpropagate else []:
            if uses[leaf] >= LEAST_USES and leaf.producer.kernel is primitives.track:
                leaf.producer.kernel, step.kernel = track_uses, backpropagate_uses
                chosen.add(leaf)
    for step in steps:
        if not chosen.isdisjoint(_weights(step)):
            _note(step)
    return steps
