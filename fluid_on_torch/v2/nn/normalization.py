"""Layers that normalize. False for an attr leaves its parameter out."""

from __future__ import annotations

import copy
import math
from typing import Any

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.dygraph.parallel import ParallelEnv
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.tensor.v2_operands import as_list
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.param_attr import ParamAttr
from fluid_on_torch.v2.nn.functional.normalization import batch_norm, layer_norm, layout_of
from fluid_on_torch.v2.settings import get_default_dtype

__all__ = [
    "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "InstanceNorm1D", "InstanceNorm2D", "InstanceNorm3D",
    "LayerNorm", "SyncBatchNorm",
]  # fmt: skip


class _Normalization(Layer):
    _ranks: tuple[int, ...] = (2, 3, 4, 5)

    def __init__(self, epsilon: float) -> None:
        super().__init__(dtype=get_default_dtype())
        self._epsilon = epsilon

    def _vector(self, size: int, attr: Any, fill: float, is_bias: bool = False, stays_frozen: bool = False) -> Any:
        """A parameter. Where 2.6 leaves one out, 2.3 may keep a constant, which is then in its checkpoints."""
        if attr is False and stays_frozen and dialect.current().norm_keeps_frozen_weights:
            attr = ParamAttr(trainable=False)
        vector = self.create_parameter([size], attr, self._dtype, is_bias, Constant(fill))
        if vector is not None and not vector.trainable:
            vector.stop_gradient = True
        return vector

    def _scale_and_shift(self, size: int, weight_attr: Any, bias_attr: Any, freezes_by_rate: bool) -> list[Any]:
        """The two parameters of a batch or a group norm."""
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        vectors = [self._vector(size, weight_attr, 1.0, False, True), self._vector(size, bias_attr, 0.0, True, True)]
        for vector, attr in zip(vectors, (weight_attr, bias_attr)):
            if freezes_by_rate and isinstance(attr, ParamAttr):
                if attr.learning_rate == 0:
                    vector.stop_gradient = True
                elif not attr.trainable and mode.eager and departures.meet("norm_ignores_trainable"):
                    vector.stop_gradient = False
        return vectors

    def _check_data_format(self, data_format: str) -> None:
        """A hook for subclasses. The layers here check the format when they are made."""

    def _check_input_dim(self, x: Value) -> None:
        if len(x.shape) not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: the input must have {ranks} axes, got the shape {list(x.shape)}")


class _BatchNormBase(_Normalization):
    """Keeps running statistics in `_mean` and `_variance`. `momentum` is the weight of their old value."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon)
        self._dtype = "float64" if self._dtype == "float64" else "float32"
        self._num_features, self._momentum, self._use_global_stats = num_features, momentum, use_global_stats
        self._data_format = layout_of(type(self).__name__, data_format)
        self._name, by_rate = name, dialect.current().batch_norm_freezes_by_rate
        self.weight, self.bias = self._scale_and_shift(num_features, weight_attr, bias_attr, by_rate)
        for statistic, fill in (("_mean", 0.0), ("_variance", 1.0)):
            attr = ParamAttr(name and name + statistic, Constant(fill), trainable=False)
            setattr(self, statistic, self._vector(num_features, attr, fill))

    def forward(self, input: Value) -> Value:
        self._check_data_format(self._data_format)
        self._check_input_dim(input)
        settings = self.training, self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return batch_norm(input, self._mean, self._variance, self.weight, self.bias, *settings)

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"


class BatchNorm1D(_BatchNormBase):
    """Normalizes each channel of [N, C] or [N, C, L] over the batch.

    Args:
        num_features: The number of channels.
        momentum: The share of the old running value that each step keeps.
        epsilon: A small number that keeps a division or a logarithm finite.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
        use_global_stats: Uses the running statistics in training too, and leaves them unchanged.
    """

    _ranks = (2, 3)


class BatchNorm2D(_BatchNormBase):
    """Normalizes each channel of images over the batch.

    Args:
        num_features: The number of channels.
        momentum: The share of the old running value that each step keeps.
        epsilon: A small number that keeps a division or a logarithm finite.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
        use_global_stats: Uses the running statistics in training too, and leaves them unchanged.
    """

    _ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Normalizes each channel of volumes over the batch.

    Args:
        num_features: The number of channels.
        momentum: The share of the old running value that each step keeps.
        epsilon: A small number that keeps a division or a logarithm finite.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
        use_global_stats: Uses the running statistics in training too, and leaves them unchanged.
    """

    _ranks = (5,)


class SyncBatchNorm(_BatchNormBase):
    """Batch normalization at any rank. It trains on the statistics of the batches of all processes.

    Args:
        num_features: The number of channels.
        momentum: The share of the old running value that each step keeps.
        epsilon: A small number that keeps a division or a logarithm finite.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)

    def forward(self, x: Value) -> Value:
        if not self.training or self._use_global_stats or ParallelEnv().nranks == 1:
            return super().forward(x)
        slots: Any = {"X": x, "Scale": self.weight, "Bias": self.bias, "Mean": self._mean, "Variance": self._variance}
        settings: Any = {"momentum": self._momentum, "epsilon": self._epsilon, "data_layout": self._data_format}
        return emit("sync_batch_norm", into={"MeanOut": self._mean, "VarianceOut": self._variance}, **slots, **settings)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """`layer`, with a SyncBatchNorm over the same parameters for each batch normalization in it."""
        if isinstance(layer, _BatchNormBase):
            layer = copy.copy(layer)
            layer.__class__ = cls
        for name, child in list(layer.named_children()):
            layer.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return layer


class LayerNorm(_Normalization):
    """Normalizes over the last axes, which have the sizes `normalized_shape`.

    Args:
        epsilon: A small number that keeps a division or a logarithm finite.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
    """

    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon)
        self._normalized_shape, self._weight_attr, self._bias_attr = as_list(normalized_shape), weight_attr, bias_attr
        self.weight = self._vector(math.prod(self._normalized_shape), weight_attr, 1.0)
        self.bias = self._vector(math.prod(self._normalized_shape), bias_attr, 0.0, is_bias=True)

    def forward(self, input: Value) -> Value:
        return layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class GroupNorm(_Normalization):
    """Normalizes each group of channels of each sample.

    Args:
        num_groups: The number of groups. It must divide the number of channels.
        num_channels: The number of input channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon)
        self._num_groups, self._data_format = num_groups, layout_of("GroupNorm", data_format)
        self._num_channels = num_channels
        self.weight, self.bias = self._scale_and_shift(num_channels, weight_attr, bias_attr, True)

    def forward(self, input: Value) -> Value:
        attrs: dict[str, Any] = {"groups": self._num_groups, "epsilon": self._epsilon, "data_layout": self._data_format}
        return emit("group_norm", name=self._full_name, X=input, Scale=self.weight, Bias=self.bias, **attrs)


class _InstanceNormBase(_Normalization):
    """It keeps no running statistics, so as in Paddle `momentum` has nothing to do."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(epsilon)
        if layout_of(type(self).__name__, data_format) != "NCHW":
            raise NotImplementedError(f"{type(self).__name__} takes channels first, got the data_format {data_format}")
        self._num_features, self._weight_attr, self._bias_attr = num_features, weight_attr, bias_attr
        self.scale = self._vector(num_features, weight_attr, 1.0)
        self.bias = self._vector(num_features, bias_attr, 0.0, is_bias=True)

    def forward(self, input: Value) -> Value:
        self._check_input_dim(input)
        return emit("instance_norm", X=input, Scale=self.scale, Bias=self.bias, epsilon=self._epsilon)


class InstanceNorm1D(_InstanceNormBase):
    """Normalizes each channel of each signal.

    Args:
        num_features: The number of channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        momentum: The share of the old running value that each step keeps.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    """Normalizes each channel of each image.

    Args:
        num_features: The number of channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        momentum: The share of the old running value that each step keeps.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    """Normalizes each channel of each volume.

    Args:
        num_features: The number of channels.
        epsilon: A small number that keeps a division or a logarithm finite.
        momentum: The share of the old running value that each step keeps.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    _ranks = (5,)
