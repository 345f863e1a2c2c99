"""Normalization with given parameters."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor.linalg import norm
from fluid_on_torch.framework.tensor.manipulation import flatten, moveaxis, reshape, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import as_list, operand, sizes_of
from fluid_on_torch.v2.nn.functional.common import pad
from fluid_on_torch.v2.nn.functional.pooling import avg_pool2d
from fluid_on_torch.v2.tensor.creation import ones_like, zeros_like

__all__ = ["batch_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize"]


def layout_of(layer: str, data_format: str) -> str:
    """The op's name for channels first, or last, at any rank."""
    check_choice(layer, "data_format", data_format, ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"))
    return "NCHW" if data_format[1] == "C" else "NHWC"


def normalize(x: Value, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: str | None = None) -> Value:
    """x / max(its p-norm along an axis, epsilon)."""
    divisor = emit("elementwise_max", X=norm(x, p, axis, True), Y=operand(epsilon, x))
    return emit("elementwise_div", name=name, X=x, Y=divisor)


def batch_norm(
    x: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Value:
    """Normalize each channel by the batch's statistics, or by the running ones, which training updates.

    `use_global_stats` makes that choice whatever `training` is.
    """
    writes = training or use_global_stats is False or not mode.eager
    return emit(
        "batch_norm",
        name=name,
        into={"MeanOut": running_mean, "VarianceOut": running_var} if writes else None,
        X=x,
        Scale=ones_like(running_mean) if weight is None else weight,
        Bias=zeros_like(running_mean) if bias is None else bias,
        Mean=running_mean,
        Variance=running_var,
        momentum=momentum,
        epsilon=epsilon,
        is_test=not training,
        data_layout=layout_of("batch_norm", data_format),
        use_global_stats=not training if use_global_stats is None else use_global_stats,
        trainable_statistics=use_global_stats is False,
    )


def layer_norm(
    x: Value,
    normalized_shape: Any,
    weight: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Value:
    """Normalize over the last axes, which have the sizes `normalized_shape`."""
    sizes = as_list(normalized_shape)
    first = len(x.shape) - len(sizes)
    if first < 0 or any(own not in (size, -1) for own, size in zip(x.shape[first:], sizes)):
        raise ValueError(f"layer_norm: the input's shape must end in {sizes}, got {list(x.shape)}")
    return emit("layer_norm", name=name, X=x, Scale=weight, Bias=bias, epsilon=epsilon, begin_norm_axis=first)


def instance_norm(
    x: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Value:
    """Normalize each channel of each sample. Paddle keeps no running statistics for it."""
    if running_mean is not None or running_var is not None or not use_input_stats:
        raise NotImplementedError("instance_norm always uses its input's statistics: leave out the running ones")
    if layout_of("instance_norm", data_format) != "NCHW":
        raise NotImplementedError(f"instance_norm takes channels first, got the data_format {data_format}")
    return emit("instance_norm", name=name, X=x, Scale=weight, Bias=bias, epsilon=eps)


def local_response_norm(
    x: Value,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Value:
    """x / (k + alpha * the mean of x² over `size` channels)^beta. `fluid.layers.lrn` takes their sum."""
    is_last = layout_of("local_response_norm", data_format) == "NHWC"
    squares = moveaxis(x * x, -1, 1) if is_last else x * x
    padded = pad(unsqueeze(flatten(squares, 2), 1), [0, 0, size // 2, (size - 1) // 2])
    means = reshape(avg_pool2d(padded, (size, 1), 1), sizes_of(squares))
    divisor = (means * alpha + k) ** beta
    return emit("elementwise_div", name=name, X=x, Y=moveaxis(divisor, 1, -1) if is_last else divisor)
