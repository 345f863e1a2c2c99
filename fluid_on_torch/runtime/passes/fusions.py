"""Forward fusions that hold in training too."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.ops.gemm import affine
from fluid_on_torch.ops.windows import CONVOLUTIONS, channels_last
from fluid_on_torch.runtime.passes.patterns import Chains, rank, replace
from fluid_on_torch.runtime.steps import Node, Step, derive


def dense(x: Tensor, weight: Tensor, bias: Tensor, *, leading: int = 1) -> Tensor:
    """`mul` and `elementwise_add` of a bias, as one product."""
    x = x if x.dim() == leading + 1 else x.flatten(leading)
    if bias.dtype is x.dtype and bias.shape == weight.shape[1:]:
        return affine(x, weight, bias)
    return affine(x, weight) + bias


def _same_vector(bias: Node, size: int) -> bool:
    return bias.variable is not None and bias.variable.shape == (size,)


def _fuse_bias(chains: Chains, add: Step) -> None:
    bias, axis = add.inputs["Y"], add.attr("axis")
    if (product := chains.feeding(add, add.inputs["X"], "mul")) and rank(product.inputs["Y"]) == 2:
        leading = product.attr("x_num_col_dims")
        if rank(bias) == 1 and axis in (-1, leading):
            replace(add, product, dense, product.inputs | {"Bias": bias}, leading=leading)
    elif (conv := chains.feeding(add, add.inputs["X"], *CONVOLUTIONS)) and conv.inputs["Bias"] is None:
        filters = conv.inputs["Filter"].variable
        fits = rank(conv.inputs["Filter"]) == 4 and _same_vector(bias, filters.shape[0])
        if fits and filters.dtype == bias.variable.dtype and axis == (3 if conv.attr("data_format") == "NHWC" else 1):
            replace(add, conv, conv.kernel, conv.inputs | {"Bias": bias}, **conv.keywords)
            add.definition, add.outputs = conv.definition, {"Output": add.outputs["Out"]}


def fuse_biases(steps: list[Step]) -> list[Step]:
    chains = Chains(steps)
    for step in steps:
        if step.type == "elementwise_add":
            _fuse_bias(chains, step)
    return steps


def prefer_channels_last(steps: list[Step]) -> list[Step]:
    """Hand convolutions that layout. Norms, pooling and activations keep it, so it is set about once per network."""
    if not torch.backends.mkldnn.is_available():
        return steps
    result = []
    for step in steps:
        if step.type in CONVOLUTIONS and step.attr("data_format") != "NHWC":
            result.append(derive(channels_last, step.inputs["Input"]))
            step.inputs["Input"] = result[-1].outputs["Out"]
        result.append(step)
    return result
