"""MobileNet V1 (Howard et al., 2017), V2 (Sandler et al., 2018) and V3 (Howard et al., 2019).

All take images [N, 3, H, W] to logits [N, num_classes], and `scale` multiplies their numbers of channels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fluid_on_torch.dygraph.containers import Sequential
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2.vision.models.parts import Chain, Classifier, _make_divisible, in_turn
from fluid_on_torch.v2.vision.models.weights import with_weights
from fluid_on_torch.v2.vision.ops import ConvNormActivation

_V1_STAGES = (
    ("2_1", 64, 1), ("2_2", 128, 2), ("3_1", 128, 1), ("3_2", 256, 2), ("4_1", 256, 1), ("4_2", 512, 2),
    *((f"5_{number}", 512, 1) for number in range(1, 6)), ("5_6", 1024, 2), ("6", 1024, 1),
)  # fmt: skip
"""Name, channels and stride."""
_V2_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
"""Channels, blocks and stride."""
_V3_SMALL = """3 16 16 se 2, 3 72 24 - 2, 3 88 24 - 1; 5 96 40 se 2, 5 240 40 se 1, 5 240 40 se 1, 5 120 48 se 1,
    5 144 48 se 1, 5 288 96 se 2, 5 576 96 se 1, 5 576 96 se 1"""
_V3_LARGE = """3 16 16 - 1, 3 64 24 - 2, 3 72 24 - 1, 5 72 40 se 2, 5 120 40 se 1, 5 120 40 se 1;
    3 240 80 - 2, 3 200 80 - 1, 3 184 80 - 1, 3 184 80 - 1, 3 480 112 se 1, 3 672 112 se 1, 5 672 160 se 2,
    5 960 160 se 1, 5 960 160 se 1"""
"""For each block: kernel, expanded and output channels, squeeze-and-excitation, and stride. ReLU ends at the `;`."""


class MobileNetV1(Classifier):
    """Depthwise separable convolutions."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.scale, channels = scale, int(32 * scale)
        self.conv1, self.dwsl = ConvNormActivation(3, channels, stride=2), []
        for name, width, stride in _V1_STAGES:
            depthwise = ConvNormActivation(channels, channels, 3, stride, groups=channels)
            block = Chain(
                _depthwise_conv=depthwise, _pointwise_conv=ConvNormActivation(channels, int(width * scale), 1)
            )
            self.dwsl.append(self.add_sublayer(f"conv{name}", block))
            channels = int(width * scale)
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Value) -> Value:
        return self._classified(in_turn(x, [self.conv1, *self.dwsl]), "pool2d_avg", "fc")


class _WithShortcut(Chain):
    def forward(self, x: Value) -> Value:
        return x + super().forward(x)


class InvertedResidual(Layer):
    """V2's block: widens by `expand_ratio`, filters each channel and narrows. It adds its input if that fits."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: Any = nn.BatchNorm2D) -> None:
        super().__init__()
        self.stride, self.use_res_connect, wide = stride, (inp, stride) == (oup, 1), round(inp * expand_ratio)
        unit = functools.partial(ConvNormActivation, norm_layer=norm_layer, activation_layer=nn.ReLU6)
        parts = [*([] if expand_ratio == 1 else [unit(inp, wide, 1)]), unit(wide, wide, 3, stride, groups=wide)]
        self.conv = Sequential(*parts, nn.Conv2D(wide, oup, 1, bias_attr=False), norm_layer(oup))

    def forward(self, x: Value) -> Value:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(Classifier):
    """Inverted residual blocks."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        channels, self.last_channel = _make_divisible(32 * scale), _make_divisible(1280 * max(scale, 1))
        parts: list[Layer] = [ConvNormActivation(3, channels, stride=2, activation_layer=nn.ReLU6)]
        for width, count, first_stride in _V2_STAGES:
            for stride in (first_stride, *[1] * (count - 1)):
                parts.append(InvertedResidual(channels, _make_divisible(width * scale), stride, 6 if parts[1:] else 1))
                channels = _make_divisible(width * scale)
        self.features = Sequential(
            *parts, ConvNormActivation(channels, self.last_channel, 1, activation_layer=nn.ReLU6)
        )
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.classifier = Sequential(nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes))

    def forward(self, x: Value) -> Value:
        return self._classified(self.features(x), "pool2d_avg", "classifier")


class _SqueezeExcitation(Chain):
    def __init__(self, channels: int) -> None:
        narrow = _make_divisible(channels // 4)
        first, second = nn.Conv2D(channels, narrow, 1), nn.Conv2D(narrow, channels, 1)
        pool = nn.AdaptiveAvgPool2D(1)
        super().__init__(avgpool=pool, fc1=first, activation=nn.ReLU(), fc2=second, scale_activation=nn.Hardsigmoid())

    def forward(self, x: Value) -> Value:
        return super().forward(x) * x


_v3_unit = functools.partial(
    ConvNormActivation, norm_layer=functools.partial(nn.BatchNorm2D, momentum=0.99, epsilon=1e-3)
)


def _v3_block(given: int, kernel: int, wide: int, out: int, excites: bool, stride: int, activation: Any) -> Layer:
    parts: dict[str, Layer] = {}
    if wide != given:
        parts["expand_conv"] = _v3_unit(given, wide, 1, activation_layer=activation)
    parts["bottleneck_conv"] = _v3_unit(wide, wide, kernel, stride, groups=wide, activation_layer=activation)
    if excites:
        parts["mid_se"] = _SqueezeExcitation(wide)
    parts["linear_conv"] = _v3_unit(wide, out, 1, activation_layer=None)
    return (_WithShortcut if (given, stride) == (out, 1) else Chain)(**parts)


class _MobileNetV3(Classifier):
    _table: str
    _hidden: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.scale, self.last_channel = scale, _make_divisible(self._hidden * scale)
        channels, blocks = _make_divisible(16 * scale), []
        self.conv = _v3_unit(3, channels, 3, 2, activation_layer=nn.Hardswish)
        for rows, activation in zip(self._table.split(";"), (nn.ReLU, nn.Hardswish)):
            for kernel, *widths, excites, stride in map(str.split, rows.split(",")):
                wide, out = (_make_divisible(int(width) * scale) for width in widths)
                blocks.append(_v3_block(channels, int(kernel), wide, out, excites == "se", int(stride), activation))
                channels = out
        self.blocks = Sequential(*blocks)
        self.lastconv = _v3_unit(channels, 6 * channels, 1, activation_layer=nn.Hardswish)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            hidden = nn.Linear(6 * channels, self.last_channel), nn.Hardswish(), nn.Dropout(0.2)
            self.classifier = Sequential(*hidden, nn.Linear(self.last_channel, num_classes))

    def forward(self, x: Value) -> Value:
        return self._classified(self.lastconv(self.blocks(self.conv(x))), "avgpool", "classifier")


class MobileNetV3Small(_MobileNetV3):
    """The smaller of the two searched architectures."""

    _table, _hidden = _V3_SMALL, 1024


class MobileNetV3Large(_MobileNetV3):
    """The larger of the two searched architectures."""

    _table, _hidden = _V3_LARGE, 1280


def _builder(name: str, model: type[Classifier], weights: str) -> Callable[..., Any]:
    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Any:
        return with_weights(model(scale, **kwargs), f"{weights}{float(scale)}", pretrained)  # type: ignore[arg-type]

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A `{model.__name__}`."
    return build


mobilenet_v1 = _builder("mobilenet_v1", MobileNetV1, "mobilenetv1_")
mobilenet_v2 = _builder("mobilenet_v2", MobileNetV2, "mobilenetv2_")
mobilenet_v3_small = _builder("mobilenet_v3_small", MobileNetV3Small, "mobilenet_v3_small_x")
mobilenet_v3_large = _builder("mobilenet_v3_large", MobileNetV3Large, "mobilenet_v3_large_x")
