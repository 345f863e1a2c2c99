"""Layers that normalize."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DTypeLike, VarType, var_type
from fluid_on_torch.dygraph.nn.base import WIDE_FLOATS, OpLayer
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.layers.initializers import Constant, Initializer, Normal
from fluid_on_torch.layers.param_attr import ParamAttr

__all__ = ["BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "SpectralNorm"]


class _Normalization(OpLayer):
    def _scale_and_bias(self, size: int, param_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
        scale = self.create_parameter([size], param_attr, self._dtype, default_initializer=Constant(1.0))
        return scale, self.create_parameter([size], bias_attr, self._dtype, is_bias=True)

    def _frozen(self, size: int, attr: ParamAttr, initializer: Initializer) -> Any:
        attr.initializer = initializer
        parameter = self.create_parameter([size], attr, self._dtype)
        parameter.stop_gradient = True
        return parameter

    def _statistics(self, *slots: str) -> dict[str, Any]:
        """Variables for the side outputs. Paddle names them before the result."""
        new = self._helper.create_variable_for_type_inference
        return {} if mode.eager else {slot: new(self._dtype, stop_gradient=True) for slot in slots}


class BatchNorm(_Normalization):
    """Normalizes each channel over the batch, and keeps running statistics in `_mean` and `_variance`.

    `momentum` is the weight of their old value. `is_test` counts in a Program, and `eval()` in dygraph mode.

    Args:
        num_channels: The number of input channels.
        act: The name of an activation to apply to the result, such as "relu".
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
        in_place: A memory hint, with no effect.
        moving_mean_name: The name of the running mean, for loading a checkpoint.
        moving_variance_name: The name of the running variance.
        do_model_average_for_mean_and_var: Whether ModelAverage covers the running statistics too.
        use_global_stats: Uses the running statistics in training too, and leaves them unchanged.
        trainable_statistics: Uses the batch's statistics in evaluation too.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__("float32" if var_type(dtype) == VarType.FP16 else dtype, act)
        self._require("param_attr", param_attr)
        self._require("bias_attr", bias_attr)
        self.weight, self.bias = self._scale_and_bias(num_channels, param_attr, bias_attr)
        if use_global_stats and ParamAttr._to_attr(param_attr).learning_rate == 0:
            self.weight.stop_gradient = self.bias.stop_gradient = True
        settings: dict[str, Any] = {"trainable": False, "do_model_average": bool(do_model_average_for_mean_and_var)}
        self._mean = self._frozen(num_channels, ParamAttr(moving_mean_name, **settings), Constant(0.0))
        self._variance = self._frozen(num_channels, ParamAttr(moving_variance_name, **settings), Constant(1.0))
        self._momentum, self._epsilon, self._data_layout = momentum, epsilon, data_layout
        self._is_test, self._in_place = is_test, in_place
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics

    def forward(self, input: Value) -> Value:
        self._check(input)
        mean, variance = self._mean, self._variance
        into = {"MeanOut": mean, "VarianceOut": variance, **self._statistics("SavedMean", "SavedVariance")}
        out = emit(
            "batch_norm",
            name=self._full_name,
            into=into | {"Y": input} if self._in_place and not (mode.eager or mode.tracer) else into,
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            Mean=mean,
            Variance=variance,
            momentum=self._momentum,
            epsilon=self._epsilon,
            is_test=not self.training if mode.eager or mode.tracer else self._is_test,
            data_layout=self._data_layout,
            use_global_stats=self._use_global_stats,
            trainable_statistics=self._trainable_statistics,
        )
        return self._finish(out)


class InstanceNorm(_Normalization):
    """Normalizes each channel of each sample.

    Args:
        num_channels: The number of input channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
    """

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype)
        if param_attr is not False:
            self._require("bias_attr", bias_attr)
        self._epsilon = epsilon
        self.scale, self.bias = self._scale_and_bias(num_channels, param_attr, bias_attr)

    def forward(self, input: Value) -> Value:
        self._check(input, WIDE_FLOATS)
        into = self._statistics("SavedMean", "SavedVariance")
        return self._helper.emit(
            "instance_norm", into=into, X=input, Scale=self.scale, Bias=self.bias, epsilon=self._epsilon
        )


class LayerNorm(_Normalization):
    """Normalizes over the last axes, which have the sizes `normalized_shape`.

    Args:
        scale: Whether it learns a scale.
        shift: Whether it learns a shift.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The bias's ParamAttr.
        act: The name of an activation to apply to the result, such as "relu".
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self._normalized_shape, self._epsilon = np.ravel(normalized_shape).tolist(), epsilon
        if shift:
            self._require("bias_attr", bias_attr)
        if (param_attr and not scale) or (bias_attr and not shift):
            warnings.warn("LayerNorm: param_attr needs scale=True, and bias_attr needs shift=True", stacklevel=2)
        size = math.prod(self._normalized_shape)
        self.weight, self.bias = self._scale_and_bias(size, bool(scale) and param_attr, bool(shift) and bias_attr)

    def forward(self, input: Value) -> Value:
        self._check(input, WIDE_FLOATS)
        shape = list(input.shape)
        first = len(shape) - len(self._normalized_shape)
        if first < 0 or shape[first:] != self._normalized_shape:
            raise ValueError(f"LayerNorm: the input's shape must end in {self._normalized_shape}, got {shape}")
        out = emit(
            "layer_norm",
            name=self._full_name,
            into=self._statistics("Mean", "Variance"),
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            epsilon=self._epsilon,
            begin_norm_axis=first,
        )
        return self._finish(out)


class GroupNorm(_Normalization):
    """Normalizes each group of channels of each sample. It has a scale or a bias only if given an attr for it.

    Args:
        groups: The number of groups. It must divide the number of channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        param_attr: The ParamAttr of the scale, which starts as ones.
        bias_attr: The ParamAttr of the shift, which starts as zeros.
        act: The name of an activation to apply to the result, such as "relu".
        data_layout: "NCHW" for channels first, or "NHWC" for channels last.
    """

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, act)
        check_choice("GroupNorm", "data_layout", data_layout, ("NCHW",))
        self._groups, self._epsilon = groups, epsilon
        self.weight, self.bias = self._scale_and_bias(channels, param_attr or False, bias_attr or False)

    def forward(self, input: Value) -> Value:
        slots = {"into": self._statistics("Mean", "Variance"), "X": input, "Scale": self.weight, "Bias": self.bias}
        return self._finish(self._helper.emit("group_norm", epsilon=self._epsilon, groups=self._groups, **slots))


class SpectralNorm(_Normalization):
    """Divides a weight by its largest singular value, as `power_iters` steps of power iteration estimate it.

    Args:
        dim: The axis of the weight that makes the matrix's rows.
        eps: A small number that keeps a division finite.
    """

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype)
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        self.weight_u = self._frozen(weight_shape[dim], ParamAttr(), Normal(0.0, 1.0))
        self.weight_v = self._frozen(math.prod(weight_shape) // weight_shape[dim], ParamAttr(), Normal(0.0, 1.0))

    def forward(self, weight: Value) -> Value:
        self._check(weight, WIDE_FLOATS, "weight")
        attrs: dict[str, Any] = {"dim": self._dim, "power_iters": self._power_iters, "eps": self._eps}
        return self._helper.emit("spectral_norm", Weight=weight, U=self.weight_u, V=self.weight_v, **attrs)
