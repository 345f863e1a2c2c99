"""ResNet (He et al., 2015), ResNeXt (Xie et al., 2016) and Wide ResNet (Zagoruyko and Komodakis, 2016)."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from fluid_on_torch.dygraph.containers import Sequential
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2.vision.models.parts import Classifier, in_turn
from fluid_on_torch.v2.vision.models.weights import with_weights

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class _Residual(Layer):
    """relu(branch(x) + x). The branch is `conv1`, `bn1`, `conv2`, ..., and `downsample` fits x to it."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        rows = self._convolutions(planes, int(planes * base_width / 64) * groups, stride, dilation, groups)
        for number, (channels, *window) in enumerate(rows, 1):
            self.add_sublayer(f"conv{number}", nn.Conv2D(inplanes, channels, *window, bias_attr=False))  # type: ignore[misc]
            self.add_sublayer(f"bn{number}", (norm_layer or nn.BatchNorm2D)(channels))
            inplanes = channels
            if number == self._relu_after:
                self.relu = nn.ReLU()
        self.downsample, self.stride, self._depth = downsample, stride, len(rows)

    _relu_after: int
    """Where `relu` stands among the sublayers, which scripts walk in order."""

    def _convolutions(self, planes: int, width: int, stride: int, dilation: int, groups: int) -> list[tuple[Any, ...]]:
        """For each: channels, kernel size, stride, padding, dilation and groups."""
        raise NotImplementedError

    def forward(self, x: Value) -> Value:
        branch = self.bn1(self.conv1(x))
        for number in range(2, self._depth + 1):
            branch = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(self.relu(branch)))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Residual):
    """A residual block of two 3 x 3 convolutions, with `planes` channels."""

    _relu_after = 1

    def _convolutions(self, planes: int, width: int, stride: int, dilation: int, groups: int) -> list[tuple[Any, ...]]:
        if dilation > 1:
            raise NotImplementedError(f"a BasicBlock can't be dilated, got dilation={dilation}")
        return [(planes, 3, stride, 1), (planes, 3, 1, 1)]


class BottleneckBlock(_Residual):
    """A residual block that narrows to planes · groups · base_width / 64 channels, and ends with 4 · planes."""

    expansion, _relu_after = 4, 3

    def _convolutions(self, planes: int, width: int, stride: int, dilation: int, groups: int) -> list[tuple[Any, ...]]:
        return [(width, 1), (width, 3, stride, dilation, dilation, groups), (planes * self.expansion, 1)]


class ResNet(Classifier):
    """Images [N, 3, H, W] to logits [N, num_classes].

    Args:
        block: `BasicBlock` or `BottleneckBlock`.
        depth: 18, 34, 50, 101 or 152.
        width: The channels of each group in the first bottleneck.
    """

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__(num_classes, with_pool)
        check_choice("ResNet", "depth", depth, _BLOCKS)
        self.groups, self.base_width, self.inplanes, self.dilation = groups, width, 64, 1
        self._norm_layer = nn.BatchNorm2D
        self.conv1, self.bn1 = nn.Conv2D(3, 64, 7, 2, 3, bias_attr=False), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(_BLOCKS[depth]):
            self.add_sublayer(f"layer{stage + 1}", self._make_layer(block, 64 << stage, count, 2 if stage else 1))
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False) -> Sequential:
        """One stage. With `dilate`, the stride goes into the next stage's dilation instead."""
        given, channels, dilation, shortcut = self.inplanes, planes * block.expansion, self.dilation, None
        self.inplanes = channels
        if dilate:
            self.dilation, stride = dilation * stride, 1
        if (given, stride) != (channels, 1):
            shortcut = Sequential(nn.Conv2D(given, channels, 1, stride, bias_attr=False), self._norm_layer(channels))
        make = functools.partial(block, groups=self.groups, base_width=self.base_width, norm_layer=self._norm_layer)
        first = make(given, planes, stride, shortcut, dilation=dilation)
        return Sequential(first, *(make(channels, planes) for _ in range(blocks - 1)))

    def forward(self, x: Value) -> Value:
        stem = self.conv1, self.bn1, self.relu, self.maxpool
        return self._classified(
            in_turn(x, [*stem, self.layer1, self.layer2, self.layer3, self.layer4]), "avgpool", "fc"
        )


def _builder(name: str, depth: int, **settings: Any) -> Callable[..., ResNet]:
    def build(pretrained: bool = False, **kwargs: Any) -> ResNet:
        block = BasicBlock if depth < 50 else BottleneckBlock
        return with_weights(ResNet(block, depth, **kwargs | settings), name, pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A `ResNet` of depth {depth}, with any further arguments of that class."
    return build


resnet18, resnet34, resnet50, resnet101, resnet152 = (_builder(f"resnet{depth}", depth) for depth in _BLOCKS)
resnext50_32x4d, resnext50_64x4d, resnext101_32x4d, resnext101_64x4d, resnext152_32x4d, resnext152_64x4d = (
    _builder(f"resnext{depth}_{groups}x4d", depth, groups=groups, width=4)
    for depth, groups in itertools.product((50, 101, 152), (32, 64))
)
wide_resnet50_2, wide_resnet101_2 = (_builder(f"wide_resnet{depth}_2", depth, width=128) for depth in (50, 101))
