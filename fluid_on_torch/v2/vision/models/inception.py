"""GoogLeNet (Szegedy et al., 2014) and Inception V3 (Szegedy et al., 2015)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.dygraph.containers import LayerList
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.nn import functional as F
from fluid_on_torch.v2.vision.models.parts import Chain, Classifier, in_turn, scaled_dropout, within
from fluid_on_torch.v2.vision.models.weights import with_weights
from fluid_on_torch.v2.vision.ops import ConvNormActivation

_GOOGLENET = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
"""The paper's table 1: channels of 1 x 1, 3 x 3 reduce, 3 x 3, 5 x 5 reduce, 5 x 5 and the pool's projection."""


def _conv(channels: int, filters: int, size: int = 1, stride: int = 1) -> Chain:
    return Chain(_conv=nn.Conv2D(channels, filters, size, stride, size // 2, bias_attr=False))


class _Inception(Layer):
    def __init__(self, given: int, one: int, to_three: int, three: int, to_five: int, five: int, pooled: int) -> None:
        super().__init__()
        self._conv1, self._conv3r, self._conv3 = _conv(given, one), _conv(given, to_three), _conv(to_three, three, 3)
        self._conv5r, self._conv5 = _conv(given, to_five), _conv(to_five, five, 5)
        self._pool, self._convprj = nn.MaxPool2D(3, 1, 1), _conv(given, pooled)
        self.channels = one + three + five + pooled

    def forward(self, x: Value) -> Value:
        branches = [self._conv1], [self._conv3r, self._conv3], [self._conv5r, self._conv5], [self._pool, self._convprj]
        return F.relu(T.concat([in_turn(x, branch) for branch in branches], 1))


class GoogLeNet(Classifier):
    """Images [N, 3, 224, 224] to three sets of logits [N, num_classes]: the main ones and the two auxiliary ones."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2, channels = _conv(64, 64), _conv(64, 192, 3), 192
        for name, widths in _GOOGLENET.items():
            channels = self.add_sublayer(f"_ince{name}", _Inception(channels, *widths)).channels
        if with_pool:
            self._pool_5, self._pool_o1, self._pool_o2 = nn.AdaptiveAvgPool2D(1), nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            self._drop, self._fc_out = scaled_dropout(0.4), nn.Linear(1024, num_classes, within(math.sqrt(3 / 1024)))
            for number, width in ((1, 512), (2, 528)):
                self.add_sublayer(f"_conv_o{number}", _conv(width, 128))
                self.add_sublayer(f"_fc_o{number}", nn.Linear(1152, 1024, within(math.sqrt(3 / 2048))))
                self.add_sublayer(f"_drop_o{number}", scaled_dropout(0.7))
                self.add_sublayer(f"_out{number}", nn.Linear(1024, num_classes, within(math.sqrt(3 / 1024))))

    def forward(self, inputs: Value) -> list[Value]:
        x, seen = in_turn(inputs, [self._conv, self._pool, self._conv_1, self._conv_2]), {}
        for name in _GOOGLENET:
            seen[name] = x = getattr(self, f"_ince{name}")(self._pool(x) if name.endswith("a") else x)
        main = self._classified(x, "_pool_5", "_drop", "_fc_out")
        first, second = seen["4a"], seen["4d"]
        if self.with_pool:
            first, second = self._pool_o1(first), self._pool_o2(second)
        if self.num_classes > 0:  # Only the first auxiliary head has an activation.
            first = in_turn(T.flatten(self._conv_o1(first), 1), [self._fc_o1, F.relu, self._drop_o1, self._out1])
            second = in_turn(T.flatten(self._conv_o2(second), 1), [self._fc_o2, self._drop_o2, self._out2])
        return [main, first, second]


def googlenet(pretrained: bool = False, **kwargs: Any) -> GoogLeNet:
    """A `GoogLeNet`."""
    return with_weights(GoogLeNet(**kwargs), "googlenet", pretrained)


_ROW, _COLUMN, _HALVING = (1, 7), (7, 1), (3, 2, 0)


class _Mixed(Layer):
    """Branches side by side, and last a pool: an average with a projection to `pooled` channels, or else a maximum.

    A branch lists its convolutions as (channels, kernel[, stride, padding]). "fork" ends it in a 1 x 3 and a 3 x 1 one.
    """

    def __init__(self, given: int, pooled: int | None, **branches: Sequence[Any]) -> None:
        super().__init__()
        self._branches, self.channels = [], pooled or given
        for branch, rows in branches.items():
            width = given
            names: list[str] = []
            ends: list[list[str]] = [[]]
            for number, row in enumerate(rows, 1):
                name = f"{branch}_{number}" if len(rows) > 1 else branch
                if row == "fork":
                    for letter, kernel in (("a", (1, 3)), ("b", (3, 1))):
                        self.add_sublayer(name + letter, ConvNormActivation(width, width, kernel))
                    ends = [[name + "a"], [name + "b"]]
                else:
                    self.add_sublayer(name, ConvNormActivation(width, *row))
                    width, names = row[0], [*names, name]
            self._branches.append((names, ends))
            self.channels += width * len(ends)
        self.branch_pool = nn.AvgPool2D(3, 1, 1, exclusive=False) if pooled else nn.MaxPool2D(3, 2)
        if pooled:
            self.branch_pool_conv = ConvNormActivation(given, pooled, 1)
        self._branches.append((["branch_pool"], [["branch_pool_conv"] if pooled else []]))

    def forward(self, x: Value) -> Value:
        parts = []
        for names, ends in self._branches:
            shared = in_turn(x, (getattr(self, name) for name in names))
            parts += [in_turn(shared, (getattr(self, name) for name in end)) for end in ends]
        return T.concat(parts, 1)


def _mixed_blocks() -> list[tuple[int | None, dict[str, Any]]]:
    """The arguments of each `_Mixed`."""
    double = [(64, 1), (96, 3)]
    at_35 = {"branch1x1": [(64, 1)], "branch5x5": [(48, 1), (64, 5)], "branch3x3dbl": [*double, (96, 3)]}
    to_17 = {"branch3x3": [(384, *_HALVING)], "branch3x3dbl": [*double, (96, *_HALVING)]}
    at_17 = [
        {
            "branch1x1": [(192, 1)],
            "branch7x7": [(inner, 1), (inner, _ROW), (192, _COLUMN)],
            "branch7x7dbl": [(inner, 1), (inner, _COLUMN), (inner, _ROW), (inner, _COLUMN), (192, _ROW)],
        }
        for inner in (128, 160, 160, 192)
    ]
    to_8 = {
        "branch3x3": [(192, 1), (320, *_HALVING)],
        "branch7x7x3": [(192, 1), (192, _ROW), (192, _COLUMN), (192, *_HALVING)],
    }
    at_8 = {"branch1x1": [(320, 1)], "branch3x3": [(384, 1), "fork"], "branch3x3dbl": [(448, 1), (384, 3), "fork"]}
    pooled = 32, 64, 64, None, 192, 192, 192, 192, None, 192, 192
    return list(zip(pooled, [at_35, at_35, at_35, to_17, *at_17, to_8, at_8, at_8]))  # type: ignore[list-item]


class _Stem(Chain):
    def __init__(self) -> None:
        super().__init__(
            conv_1a_3x3=ConvNormActivation(3, 32, *_HALVING),
            conv_2a_3x3=ConvNormActivation(32, 32, padding=0),
            conv_2b_3x3=ConvNormActivation(32, 64),
            max_pool=nn.MaxPool2D(3, 2),
            conv_3b_1x1=ConvNormActivation(64, 80, 1),
            conv_4a_3x3=ConvNormActivation(80, 192, padding=0),
        )

    def forward(self, x: Value) -> Value:
        return self.max_pool(super().forward(x))


class InceptionV3(Classifier):
    """Images [N, 3, H, W], trained at 299 x 299, to logits [N, num_classes]."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.inception_stem, self.inception_block_list, channels = _Stem(), LayerList(), 192
        for pooled, branches in _mixed_blocks():
            self.inception_block_list.append(block := _Mixed(channels, pooled, **branches))
            channels = block.channels
        if with_pool:
            self.avg_pool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.dropout, self.fc = scaled_dropout(0.2), nn.Linear(channels, num_classes, within(channels**-0.5))

    def forward(self, x: Value) -> Value:
        features = in_turn(x, [self.inception_stem, *self.inception_block_list])
        return self._classified(features, "avg_pool", "dropout", "fc")


def inception_v3(pretrained: bool = False, **kwargs: Any) -> InceptionV3:
    """An `InceptionV3`."""
    return with_weights(InceptionV3(**kwargs), "inception_v3", pretrained)
