"""Batch, layer, group and instance normalization. Variances are biased, and statistics carry no gradient."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.ops.schema import Meta, axis_of, op, product
from fluid_on_torch.ops.utils import conv_geometry
from fluid_on_torch.ops.utils.batch_norm_stats import normalize_batch

_STATISTICS = ("MeanOut", "VarianceOut", "SavedMean", "SavedVariance")
_AFFINE = ("X", "Scale", "Bias")


def _check_parameters(size: int, **parameters: Meta | None) -> None:
    for name, meta in parameters.items():
        if meta is not None and size >= 0 and product(meta.shape) not in (size, -1):
            raise ValueError(f"{name} must have {size} elements to fit the input, got the shape {list(meta.shape)}")


def _variance(inverse_deviation: Tensor, epsilon: float) -> Tensor:
    """The variance, from torch's 1 / sqrt(variance + epsilon)."""
    return inverse_deviation.detach().pow(-2).sub_(epsilon)


def _batch_norm_shape(X: Meta, Scale: Meta | None, Bias: Meta | None, Mean: Meta, data_layout: str) -> dict[str, Meta]:
    _check_parameters(conv_geometry.split_shape(X.shape, data_layout)[1], Scale=Scale, Bias=Bias, Mean=Mean)
    return {"Y": X, **dict.fromkeys(_STATISTICS, Mean)}


def _statistics_in_use(attrs: Any) -> dict[str, str]:
    frozen = attrs.get("use_global_stats") or (attrs.get("is_test") and not attrs.get("trainable_statistics"))
    return {"MeanOut": "Mean", "VarianceOut": "Variance"} if frozen else {}


_BATCH_NORM: dict[str, Any] = {
    "untouched": _statistics_in_use,
    "outputs": ("Y", *_STATISTICS),
    "unused": ("ReserveSpace?",),
    "shape": _batch_norm_shape,
    "grad": _AFFINE,
    "only": {"fuse_with_relu": False},
}


@op("batch_norm", view_of=("Mean", "Variance"), grad_reads=(*_AFFINE, "SavedMean", "SavedVariance"), **_BATCH_NORM)
def batch_norm(
    X: Tensor,
    Scale: Tensor | None,
    Bias: Tensor | None,
    Mean: Tensor,
    Variance: Tensor,
    MomentumTensor: Tensor | None = None,
    *,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    wanted: Collection[str] = _STATISTICS,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Scale * (X - mean) / sqrt(variance + epsilon) + Bias, per channel.

    Training uses the batch's statistics, and `momentum` is the weight of the old running ones. SavedVariance is
    1 / sqrt(variance + epsilon).
    """
    x = conv_geometry.to_channels_first(X, data_layout)
    if use_global_stats or (is_test and not trainable_statistics):
        y = F.batch_norm(x, Mean, Variance, Scale, Bias, False, 0.0, epsilon)
        inverse_deviation = (Variance + epsilon).rsqrt() if "SavedVariance" in wanted else Variance
        return conv_geometry.to_layout(y, data_layout), Mean, Variance, Mean, inverse_deviation
    if x.shape[1] != Mean.numel():  # The native kernel would read past the parameters' ends.
        raise ValueError(f"the input must have {Mean.numel()} channels, got the shape {list(X.shape)}")
    if x.numel() <= x.shape[1]:  # One sample has no spread, so Paddle lets it through.
        return X, Mean, Variance, torch.zeros_like(Mean), torch.zeros_like(Mean)
    y, mean, inverse_deviation = normalize_batch(x, Scale, Bias, epsilon)
    mean = mean.detach()
    if "MeanOut" in wanted or "VarianceOut" in wanted:
        kept: Any = momentum if MomentumTensor is None else MomentumTensor.to(mean.dtype)
        Mean, Variance = mean.lerp(Mean, kept), _variance(inverse_deviation, epsilon).lerp_(Variance, kept)
    return conv_geometry.to_layout(y, data_layout), Mean, Variance, mean, inverse_deviation.detach()


_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "": lambda y, _: y,
    "identity": lambda y, _: y,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
}


@op(
    "inplace_abn",
    view_of=("Mean", "Variance"),
    grad_reads=("Y", "Scale", "Bias", "SavedMean", "SavedVariance"),
    ignore=("use_sync_bn",),
    **_BATCH_NORM,
)
def activated_batch_norm(
    X: Tensor,
    Scale: Tensor,
    Bias: Tensor,
    Mean: Tensor,
    Variance: Tensor,
    MomentumTensor: Tensor | None = None,
    *,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    activation: str = "",
    alpha: float = 0.1,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """batch_norm, and then an activation with the slope or scale `alpha`."""
    if activation not in _ACTIVATIONS:
        raise ValueError(f"the activation must be identity, leaky_relu or elu, got {activation!r}")
    results = batch_norm(
        *(X, Scale, Bias, Mean, Variance, MomentumTensor),
        is_test=is_test,
        momentum=momentum,
        epsilon=epsilon,
        data_layout=data_layout,
        use_global_stats=use_global_stats,
        trainable_statistics=trainable_statistics,
    )
    return (_ACTIVATIONS[activation](results[0], alpha), *results[1:])


def _layer_norm_shape(X: Meta, Scale: Meta | None, Bias: Meta | None, begin_norm_axis: int) -> dict[str, Any]:
    axis = axis_of(begin_norm_axis, len(X.shape))
    _check_parameters(product(X.shape[axis:]), Scale=Scale, Bias=Bias)
    return {"Y": X, **dict.fromkeys(("Mean", "Variance"), (product(X.shape[:axis]),))}


@op("layer_norm", outputs=("Y", "Mean", "Variance"), shape=_layer_norm_shape, ignore=("is_test",))
def layer_norm(
    X: Tensor,
    Scale: Tensor | None = None,
    Bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    wanted: Collection[str] = (),
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Standardize X over its axes from `begin_norm_axis` on. Scale and Bias span those axes, flattened."""
    shape = X.shape[begin_norm_axis:]
    if len(shape) != 1:
        Scale, Bias = (None if vector is None else vector.reshape(shape) for vector in (Scale, Bias))
    if "Mean" not in wanted and "Variance" not in wanted:
        return F.layer_norm(X, shape, Scale, Bias, epsilon), None, None
    y, mean, inverse_deviation = torch.native_layer_norm(X, shape, Scale, Bias, epsilon)
    return y, mean.detach().flatten(), _variance(inverse_deviation, epsilon).flatten()


def _normalize_groups(x: Tensor, groups: int, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    if scale is None and bias is not None:
        scale = torch.ones_like(bias)  # torch can't differentiate a bias alone.
    return torch.group_norm(x, groups, scale, bias, epsilon)


def _group_norm_shape(X: Meta, Scale: Meta | None, Bias: Meta | None, groups: int, data_layout: str) -> dict[str, Any]:
    batch, channels, _ = conv_geometry.split_shape(X.shape, data_layout)
    if groups < 1 or 0 <= channels < groups:
        raise ValueError(f"groups must lie between 1 and the {channels} channels, got {groups}")
    _check_parameters(channels, Scale=Scale, Bias=Bias)
    return {"Y": X, "Mean": (batch, groups), "Variance": (batch, groups)}


def _about_a_fixed_mean(group: Tensor, epsilon: float) -> Tensor:
    variance, mean = torch.var_mean(group, tuple(range(1, group.ndim)), correction=0, keepdim=True)
    return (group - mean.detach()) * (variance + epsilon).rsqrt()


@op("group_norm", outputs=("Y", "Mean", "Variance"), shape=_group_norm_shape)
def group_norm(
    X: Tensor,
    Scale: Tensor | None = None,
    Bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    wanted: Collection[str] = (),
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Standardize each sample over each group of channels. If they don't divide evenly, the last group is short."""
    x = conv_geometry.to_channels_first(X, data_layout)
    size, variance, mean = -(-x.shape[1] // groups), None, None
    if X.ndim == 3:
        departures.meet("group_norm_three_axes")
    if Scale is None and x.requires_grad and x.is_cpu and departures.meet("group_norm_gradient"):
        y = torch.cat([_about_a_fixed_mean(part, epsilon) for part in x.split(size, 1)], 1)
        y = y if Bias is None else y + conv_geometry.per_channel(Bias, x.ndim)
    elif size * groups == x.shape[1]:
        y = _normalize_groups(x, groups, Scale, Bias, epsilon)
    else:
        y = torch.cat([torch.group_norm(part, 1, eps=epsilon) for part in x.split(size, 1)], 1)
        y = y if Scale is None else y * conv_geometry.per_channel(Scale, x.ndim)
        y = y if Bias is None else y + conv_geometry.per_channel(Bias, x.ndim)
    if "Mean" in wanted or "Variance" in wanted:
        moments = [torch.var_mean(part.flatten(1), 1, correction=0) for part in x.detach().split(size, 1)]
        variance, mean = (torch.stack(column, 1) for column in zip(*moments))
    return conv_geometry.to_layout(y, data_layout), mean, variance


def _instance_norm_shape(X: Meta, Scale: Meta | None, Bias: Meta | None) -> dict[str, Any]:
    _check_parameters(conv_geometry.split_shape(X.shape, "NCHW")[1], Scale=Scale, Bias=Bias)
    return {"Y": X, **dict.fromkeys(("SavedMean", "SavedVariance"), (product(X.shape[:2]),))}


@op(
    "instance_norm",
    outputs=("Y", "SavedMean", "SavedVariance"),
    shape=_instance_norm_shape,
    grad_reads=("X", "Scale", "SavedMean", "SavedVariance"),
)
def instance_norm(
    X: Tensor,
    Scale: Tensor | None = None,
    Bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    wanted: Collection[str] = (),
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Standardize each channel of each sample. SavedVariance is 1 / sqrt(variance + epsilon)."""
    y = _normalize_groups(X, X.shape[1], Scale, Bias, epsilon)
    if "SavedMean" not in wanted and "SavedVariance" not in wanted:
        return y, None, None
    variance, mean = torch.var_mean(X.detach().reshape(X.shape[0] * X.shape[1], -1), 1, correction=0)
    return y, mean, (variance + epsilon).rsqrt()
