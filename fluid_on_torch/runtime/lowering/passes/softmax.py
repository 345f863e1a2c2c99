"""Fusions around a softmax: attention, and the logarithm of probabilities."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fluid_on_torch.ops.math.elementwise import elementwise_add
from fluid_on_torch.ops.nn.activation import SOFTMAX_FLOOR, softmax
from fluid_on_torch.runtime.lowering.passes.fusions import is_plain_matmul
from fluid_on_torch.runtime.lowering.passes.patterns import Chains, rank, replace
from fluid_on_torch.runtime.lowering.steps import Step

_PRODUCTS = ("matmul", "matmul_v2")
LEAST_LOGITS = 1024
"""On fewer, one call saves no time, and the two keep the rounding that dygraph mode has."""
_LOG_FLOOR = math.log(SOFTMAX_FLOOR)


def log_of_softmax(x: Tensor, *, axis: int) -> Tensor:
    """`softmax` and `log`. As there, the floor is raised behind autograd's back."""
    if x.numel() < LEAST_LOGITS:
        return softmax(x, axis=axis).log()
    out = torch.log_softmax(x, axis)
    values = out.data
    values.clamp_(min=values.amax(axis, keepdim=True).add_(_LOG_FLOOR))
    return out


def _fuse_logarithm(chains: Chains, log: Step) -> None:
    if probabilities := chains.feeding(log, log.inputs["X"], "softmax"):
        replace(log, probabilities, log_of_softmax, probabilities.inputs, axis=probabilities.attr("axis"))


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *, scale: float, axis: int) -> Tensor:
    """softmax(scale · query keyᵀ + mask) value. Torch's kernel never holds all the weights."""
    is_regular = query.dim() == 4 and query.shape[:2] == key.shape[:2] and key.shape == value.shape
    is_regular = is_regular and query.dtype is torch.float32 and 0 not in (*query.shape, *key.shape)
    if is_regular and mask is not None:
        # Its backward pass works the weights out again from their log-sum, which loses them in a fully masked row.
        is_trained = any(x.requires_grad for x in (query, key, value, mask))
        fits = mask.dim() == 4 and all(a in (1, b) for a, b in zip(mask.shape, (*query.shape[:3], key.shape[2])))
        is_regular = fits and mask.dtype is query.dtype and not is_trained
    if is_regular:
        return scaled_dot_product_attention(query, key, value, mask, scale=scale)
    scores = query @ key.transpose(-1, -2)
    scores = scores if scale == 1 else scores * scale
    return softmax(scores if mask is None else elementwise_add(scores, mask, axis=axis)) @ value


def _scale_of_scores(product: Step) -> float | None:
    """The factor of a product that is query keyᵀ, or None for any other."""
    if product.type == "matmul_v2":
        return 1.0 if product.attr("trans_y") and not product.attr("trans_x") else None
    is_scores = product.attr("transpose_Y") and not product.attr("transpose_X") and product.attr("head_number") == 1
    return product.attr("alpha") if is_scores else None


def _fuse_attention(chains: Chains, mix: Step) -> None:
    weights: Any = is_plain_matmul(mix) and chains.feeding(mix, mix.inputs["X"], "softmax")
    if not weights or weights.attr("axis") != -1:
        return
    reader, mask, axis = weights, None, -1
    if (masking := chains.feeding(weights, weights.inputs["X"], "elementwise_add")) and masking.attr("axis") in (-1, 0):
        reader, mask, axis = masking, masking.inputs["Y"], masking.attr("axis")
    scores = chains.feeding(reader, reader.inputs["X"], *_PRODUCTS)
    if scores and (scale := _scale_of_scores(scores)) is not None:
        inputs = {"Query": scores.inputs["X"], "Key": scores.inputs["Y"], "Value": mix.inputs["Y"]}
        if all(rank(node) == 4 for node in inputs.values()):
            replace(mix, scores, attention, inputs | {"Mask": mask}, scale=scale, axis=axis)


def fuse_softmaxes(steps: list[Step], is_body: bool) -> list[Step]:
    """Torch's attention has no second derivative, which PyTorch code may ask of a closed graph."""
    chains = Chains(steps)
    for step in steps:
        if step.type == "log":
            _fuse_logarithm(chains, step)
        elif step.type in _PRODUCTS and not is_body:
            _fuse_attention(chains, step)
    return steps
