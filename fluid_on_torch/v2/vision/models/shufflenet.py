"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.vision.models.parts import Classifier, in_turn
from fluid_on_torch.v2.vision.models.weights import with_weights
from fluid_on_torch.v2.vision.ops import ConvNormActivation

_CHANNELS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}
_ACTIVATIONS = {"relu": nn.ReLU, "swish": nn.Swish, None: None}


def channel_shuffle(x: Value, groups: int) -> Value:
    """Interleave the groups of channels."""
    grouped = T.reshape(x, [0, groups, x.shape[1] // groups, -1])
    return T.reshape(T.transpose(grouped, [0, 2, 1, 3]), [-1, *x.shape[1:]])


class _Unit(Layer):
    """Two branches, joined and shuffled. With a stride both see every channel; without one, half pass untouched."""

    def __init__(self, given: int, channels: int, stride: int, activation: Any) -> None:
        super().__init__()
        half, self._splits = channels // 2, stride == 1
        pointwise = functools.partial(ConvNormActivation, out_channels=half, kernel_size=1, activation_layer=activation)

        def depthwise(width: int) -> Layer:
            return ConvNormActivation(width, width, 3, stride, groups=width, activation_layer=None)

        if not self._splits:
            self._conv_dw_1, self._conv_linear_1 = depthwise(given), pointwise(given)
        branch = pointwise(half if self._splits else given), depthwise(half), pointwise(half)
        for kind, layer in zip(("pw", "dw", "linear"), branch):
            self.add_sublayer(f"_conv_{kind}" if self._splits else f"_conv_{kind}_2", layer)

    def forward(self, x: Value) -> Value:
        layers = list(self.children())
        left, right = T.split(x, 2, 1) if self._splits else (x, x)
        return channel_shuffle(T.concat([in_turn(left, layers[:-3]), in_turn(right, layers[-3:])], 1), 2)


class ShuffleNetV2(Classifier):
    """Images [N, 3, H, W] to logits [N, num_classes].

    Args:
        scale: The width: 0.25, 0.33, 0.5, 1.0, 1.5 or 2.0.
        act: "relu", "swish" or None.
    """

    def __init__(
        self, scale: float = 1.0, act: str | None = "relu", num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__(num_classes, with_pool)
        check_choice("ShuffleNetV2", "scale", scale, _CHANNELS)
        check_choice("ShuffleNetV2", "act", act, _ACTIVATIONS)
        self.scale, (*widths, last), channels, activation = scale, _CHANNELS[scale], 24, _ACTIVATIONS[act]
        self._conv1 = ConvNormActivation(3, channels, stride=2, activation_layer=activation)
        self._max_pool, self._block_list = nn.MaxPool2D(3, 2, 1), []
        for stage, width, count in zip((2, 3, 4), widths, (4, 8, 4)):
            for index in range(count):
                unit = _Unit(channels, width, 1 if index else 2, activation)
                self._block_list.append(self.add_sublayer(f"{stage}_{index + 1}", unit))
                channels = width
        self._last_conv = ConvNormActivation(channels, last, 1, activation_layer=activation)
        if with_pool:
            self._pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self._fc = nn.Linear(last, num_classes)

    def forward(self, inputs: Value) -> Value:
        x = in_turn(inputs, [self._conv1, self._max_pool, *self._block_list, self._last_conv])
        return self._classified(x, "_pool2d_avg", "_fc")


def _builder(suffix: str, scale: float, **settings: Any) -> Callable[..., ShuffleNetV2]:
    def build(pretrained: bool = False, **kwargs: Any) -> ShuffleNetV2:
        return with_weights(ShuffleNetV2(scale, **settings, **kwargs), build.__name__, pretrained)

    build.__name__ = build.__qualname__ = f"shufflenet_v2_{suffix}"
    build.__doc__ = f"A `ShuffleNetV2` of scale {scale}."
    return build


shufflenet_v2_x0_25, shufflenet_v2_x0_33, shufflenet_v2_x0_5 = map(_builder, ("x0_25", "x0_33", "x0_5"), _CHANNELS)
shufflenet_v2_x1_0, shufflenet_v2_x1_5, shufflenet_v2_x2_0 = map(_builder, ("x1_0", "x1_5", "x2_0"), (1.0, 1.5, 2.0))
shufflenet_v2_swish = _builder("swish", 1.0, act="swish")
