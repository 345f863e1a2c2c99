"""DenseNet (Huang et al., 2016)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluid_on_torch.dygraph.nn import BatchNorm
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import require
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.vision.models.parts import Chain, Classifier, in_turn, scaled_dropout, within
from fluid_on_torch.v2.vision.models.weights import with_weights

_BLOCKS = {121: (24, 16), 161: (36, 24), 169: (32, 32), 201: (48, 32), 264: (64, 48)}
"""The layers of the last two blocks. The first two always have 6 and 12."""


def _preactivated(channels: int, filters: int, size: int) -> Chain:
    norm = BatchNorm(channels, act="relu")
    return Chain(_batch_norm=norm, _conv=nn.Conv2D(channels, filters, size, padding=size // 2, bias_attr=False))


class _DenseLayer(Chain):
    def __init__(self, channels: int, wide: int, growth: int, dropout: float) -> None:
        super().__init__(bn_ac_func1=_preactivated(channels, wide, 1), bn_ac_func2=_preactivated(wide, growth, 3))
        if dropout:
            self.dropout_func = scaled_dropout(dropout)

    def forward(self, x: Value) -> Value:
        return T.concat([x, super().forward(x)], 1)


class DenseNet(Classifier):
    """Images [N, 3, H, W] to logits [N, num_classes].

    Args:
        layers: 121, 161, 169, 201 or 264.
        bn_size: How many times wider than the growth each layer's bottleneck is.
        dropout: The share of each layer's new features that training drops.
    """

    def __init__(
        self, layers: int = 121, bn_size: int = 4, dropout: float = 0.0, num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__(num_classes, with_pool)
        require(layers in _BLOCKS, f"DenseNet: layers must be one of {list(_BLOCKS)}, got {layers}")
        growth = 48 if layers == 161 else 32
        channels = 2 * growth
        stem = nn.Conv2D(3, channels, 7, 2, 3, bias_attr=False)
        self.conv1_func = Chain(_conv=stem, _batch_norm=BatchNorm(channels, act="relu"))
        self.pool2d_max = nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate((6, 12, *_BLOCKS[layers]), 2):
            block = self.add_sublayer(f"db_conv_{stage}", Chain())
            for number in range(1, count + 1):
                block.add_sublayer(f"conv{stage}_{number}", _DenseLayer(channels, bn_size * growth, growth, dropout))
                channels += growth
            if stage < 5:
                halving = Chain(conv_ac_func=_preactivated(channels, channels // 2, 1), pool2d_avg=nn.AvgPool2D(2, 2))
                self.add_sublayer(f"tr_conv{stage}_blk", halving)
                channels //= 2
        self.batch_norm = BatchNorm(channels, act="relu")
        self._trunk = list(self._sub_layers)
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.out = nn.Linear(channels, num_classes, within(channels**-0.5))

    def forward(self, input: Value) -> Value:
        return self._classified(in_turn(input, (getattr(self, name) for name in self._trunk)), "pool2d_avg", "out")


def _builder(layers: int) -> Callable[..., DenseNet]:
    def build(pretrained: bool = False, **kwargs: Any) -> DenseNet:
        return with_weights(DenseNet(layers, **kwargs), build.__name__, pretrained)

    build.__name__ = build.__qualname__ = f"densenet{layers}"
    build.__doc__ = f"A `DenseNet` of {layers} layers."
    return build


densenet121, densenet161, densenet169, densenet201, densenet264 = map(_builder, _BLOCKS)
