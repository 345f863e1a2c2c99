"""What the models share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.layers.initializers import Uniform
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2 import tensor as T


def _make_divisible(v: float, divisor: int = 8, min_value: int | None = None) -> int:
    """The nearest multiple of `divisor`, or the next one if that would lose more than a tenth."""
    nearest = max(int(v + divisor / 2) // divisor * divisor, divisor if min_value is None else min_value)
    return nearest + divisor * (nearest < 0.9 * v)


def in_turn(x: Value, layers: Iterable[Any]) -> Value:
    """Pass `x` through each of `layers`."""
    for layer in layers:
        x = layer(x)
    return x


def within(bound: float) -> Uniform:
    """Initial values from ± `bound`."""
    return Uniform(-bound, bound)


def scaled_dropout(p: float) -> Layer:
    """The dropout that the older weights were trained with, which scales at test time."""
    return nn.Dropout(p, mode="downscale_in_infer")


class Chain(Layer):
    """Named sublayers, applied in the order given."""

    def __init__(self, **layers: Layer) -> None:
        super().__init__()
        for name, layer in layers.items():
            self.add_sublayer(name, layer)

    def forward(self, x: Value) -> Value:
        return in_turn(x, self.children())


class Classifier(Layer):
    """A trunk, an optional pool, and an optional head on the flattened features."""

    def __init__(self, num_classes: int, with_pool: bool) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool

    def _classified(self, x: Value, pool: str, *head: str) -> Value:
        """The sublayers are named, since they may not exist, and scripts replace them."""
        x = getattr(self, pool)(x) if self.with_pool else x
        return in_turn(T.flatten(x, 1), (getattr(self, name) for name in head)) if self.num_classes > 0 else x
