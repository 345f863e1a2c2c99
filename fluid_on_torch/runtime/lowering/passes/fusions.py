"""Forward fusions that hold in training too."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private
from fluid_on_torch.core.dtypes import torch_dtype
from fluid_on_torch.framework import Parameter
from fluid_on_torch.ops.math.elementwise import elementwise_sub
from fluid_on_torch.ops.math.sum import add_all
from fluid_on_torch.ops.utils.conv_geometry import CONVOLUTIONS, channels_last
from fluid_on_torch.ops.utils.gemm import add_product, affine, product_then_bias
from fluid_on_torch.runtime.lowering.passes.patterns import Chains, rank, replace
from fluid_on_torch.runtime.lowering.steps import Node, Step, derive

_TRANSPOSED = "conv2d_transpose"
_MEAN = 1  # The kernel is called directly, since its Python wrapper would cost more than it does.


def dense(x: Tensor, weight: Tensor, bias: Tensor, *, leading: int | None = 1) -> Tensor:
    """A product and the `elementwise_add` of a bias, as one call. The axes after the `leading` ones are flattened.

    None stands for a `matmul`. Dygraph code has that too, and gives the same bits in both modes.
    """
    x = x if leading is None or x.dim() == leading + 1 else x.flatten(leading)
    if bias.dtype is x.dtype and bias.shape == weight.shape[1:]:
        return product_then_bias(x, weight, bias) if leading is None else affine(x, weight, bias)
    return affine(x, weight) + bias


def _same_vector(bias: Node, size: int) -> bool:
    return bias.variable is not None and bias.variable.shape == (size,)


def _adds_to_columns(add: Step, last_axis: int) -> bool:
    """Whether Y goes along the last axis. Only a weight is trusted to have the rank that it declares."""
    bias, axis = add.inputs["Y"], add.attr("axis")
    if rank(bias) != 1:
        return False
    source = bias.variable
    if source.op is not None and source.op.type == "cast":  # Mixed precision puts one after each weight.
        source = source.op._variable(source.op.input("X")[0])
    return axis == -1 or (axis == last_axis and source.persistable)


def is_plain_matmul(step: Step) -> bool:
    """Whether a `matmul` or a `matmul_v2` neither transposes nor scales."""
    if step.type == "matmul_v2":
        return not (step.attr("trans_x") or step.attr("trans_y"))
    return (
        not (step.attr("transpose_X") or step.attr("transpose_Y"))
        and step.attr("alpha") == step.attr("head_number") == 1
    )


def _output_channels(conv: Step, filters: tuple[int, ...]) -> int:
    return filters[1] * conv.attr("groups") if conv.type == _TRANSPOSED else filters[0]


def _fuse_bias(chains: Chains, add: Step) -> None:
    bias, axis = add.inputs["Y"], add.attr("axis")
    if (product := chains.feeding(add, add.inputs["X"], "mul")) and rank(product.inputs["Y"]) == 2:
        leading = product.attr("x_num_col_dims")
        if _adds_to_columns(add, leading):
            replace(add, product, dense, product.inputs | {"Bias": bias}, leading=leading)
    elif (product := chains.feeding(add, add.inputs["X"], "matmul", "matmul_v2")) and is_plain_matmul(product):
        if axis == -1 and (rank(product.inputs["X"]) or 0) > 1 and rank(product.inputs["Y"]) == 2 and rank(bias) == 1:
            replace(add, product, dense, product.inputs | {"Bias": bias}, leading=None)
    elif (conv := chains.feeding(add, add.inputs["X"], *CONVOLUTIONS, _TRANSPOSED)) and not conv.inputs["Bias"]:
        filters = conv.inputs["Filter"].variable
        fits = rank(conv.inputs["Filter"]) == 4 and _same_vector(bias, _output_channels(conv, filters.shape))
        if fits and filters.dtype == bias.variable.dtype and axis == (3 if conv.attr("data_format") == "NHWC" else 1):
            replace(add, conv, conv.kernel, conv.inputs | {"Bias": bias}, **conv.keywords)
            add.definition, add.outputs = conv.definition, {"Output": add.outputs["Out"]}


def summed_products(xs: list[Tensor], weights: list[Tensor], bias: Tensor) -> Tensor:
    """An `fc` of several inputs: each product is added onto the last, with no sums of its own."""
    return added_products(xs[1:], weights[1:], dense(xs[0], weights[0], bias))


def added_products(xs: list[Tensor], weights: list[Tensor], total: Tensor) -> Tensor:
    """total + Σ x @ weight."""
    for x, weight in zip(xs, weights):
        if x.shape[0] != total.shape[0]:
            raise ValueError(f"all inputs must have {len(total)} rows, got the shape {list(x.shape)}")
        total = add_product(total, x if x.dim() == 2 else x.flatten(1), weight)
    return total


def _fuse_products(chains: Chains, add: Step) -> None:
    total = chains.feeding(add, add.inputs["X"], "sum")
    if total and _adds_to_columns(add, 1):
        found = [chains.feeding(total, part, "mul") for part in total.inputs["X"]]
        products = [p for p in found if p and rank(p.inputs["Y"]) == 2 and p.attr("x_num_col_dims") == 1]
        if len(products) == len(found):
            inputs = {slot: [product.inputs[slot] for product in products] for slot in "XY"}
            replace(add, products[0], summed_products, inputs | {"Bias": add.inputs["Y"]})


def _pool_before_relu(chains: Chains, pool: Step) -> None:
    """The two commute, gradients included, and the pooled image is the smaller one."""
    if pool.attr("pooling_type") == "max" and (relu := chains.feeding(pool, pool.inputs["X"], "relu")):
        kernel = pool.kernel

        def pool_then_relu(x: Tensor, **attrs: Any) -> Tensor:
            return kernel(x, **attrs).relu()

        replace(pool, pool, pool_then_relu, relu.inputs, **pool.keywords)


def decayed(grad: Any, weight: Tensor, *, rate: float) -> Any:
    """grad + rate * weight, with no temporary of the weight's size."""
    if isinstance(grad, Tensor) and grad.shape == weight.shape:
        return torch.add(grad, weight, alpha=rate)
    return add_all([grad, weight * rate])


def _fuse_decay(chains: Chains, total: Step) -> None:
    parts = total.inputs["X"]
    term = chains.feeding(total, parts[1], "scale") if len(parts) == 2 else None
    if term and term.inputs["ScaleTensor"] is None and not term.attr("bias"):
        weight = term.inputs["X"].variable
        if isinstance(weight, Parameter) and torch_dtype(weight.dtype).is_floating_point:
            replace(total, total, decayed, {"Grad": parts[0], "Param": term.inputs["X"]}, rate=term.attr("scale"))


def mean_squared_error(x: Tensor, y: Tensor, *, axis: int, zero_dim: bool) -> Tensor:
    """`elementwise_sub`, `square` and `mean`, as one node of autograd."""
    if x.shape == y.shape and x.dtype is y.dtype is torch.float32:
        loss = torch_private.mse_loss(x, y, _MEAN)
    else:
        loss = elementwise_sub(x, y, axis=axis).square().mean()
    return loss if zero_dim else loss.unsqueeze(0)


def _fuse_squared_error(chains: Chains, mean: Step) -> None:
    square = chains.feeding(mean, mean.inputs["X"], "square")
    if square and (error := chains.feeding(square, square.inputs["X"], "elementwise_sub")):
        replace(mean, error, mean_squared_error, error.inputs, axis=error.attr("axis"), zero_dim=mean.attr("zero_dim"))


_FUSIONS = (
    ("elementwise_add", _fuse_bias),
    ("elementwise_add", _fuse_products),
    ("mean", _fuse_squared_error),
    ("pool2d", _pool_before_relu),
    ("sum", _fuse_decay),
)


def fuse_chains(steps: list[Step]) -> list[Step]:
    chains = Chains(steps)
    for step in steps:
        for op_type, fuse in _FUSIONS:
            if step.type == op_type:
                fuse(chains, step)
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
