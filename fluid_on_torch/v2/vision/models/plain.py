"""The models without shortcuts: LeNet, AlexNet, VGG and SqueezeNet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from fluid_on_torch.dygraph.containers import Sequential
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import require
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.nn import functional as F
from fluid_on_torch.v2.vision.models.parts import Chain, Classifier, in_turn, scaled_dropout, within
from fluid_on_torch.v2.vision.models.weights import with_weights


class LeNet(Classifier):
    """LeCun et al. (1998). Images [N, 1, 28, 28] to logits [N, num_classes]."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__(num_classes, False)
        convolutions = nn.Conv2D(1, 6, 3, padding=1), nn.Conv2D(6, 16, 5)
        self.features = Sequential(*(part for conv in convolutions for part in (conv, nn.ReLU(), nn.MaxPool2D(2, 2))))
        if num_classes > 0:
            self.fc = Sequential(*(nn.Linear(*sizes) for sizes in itertools.pairwise((400, 120, 84, num_classes))))

    def forward(self, inputs: Value) -> Value:
        return self._classified(self.features(inputs), "", "fc")


def _evenly(fan_in: int) -> dict[str, Any]:
    return {"weight_attr": within(fan_in**-0.5), "bias_attr": within(fan_in**-0.5)}


class AlexNet(Classifier):
    """Krizhevsky et al. (2012). Images [N, 3, 224, 224] to logits [N, num_classes]."""

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__(num_classes, False)
        rows = (3, 64, 11, 4, 2), (64, 192, 5, 1, 2), (192, 384, 3, 1, 1), (384, 256, 3, 1, 1), (256, 256, 3, 1, 1)
        for number, row in enumerate(rows, 1):
            conv = nn.Conv2D(*row, **_evenly(row[0] * row[2] ** 2))
            is_pooled = number not in (3, 4)
            layer = Chain(_conv=conv, relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2)) if is_pooled else conv
            self.add_sublayer(f"_conv{number}", layer)
        if num_classes > 0:
            self._drop1, self._fc6 = scaled_dropout(0.5), nn.Linear(9216, 4096, **_evenly(9216))
            self._drop2, self._fc7 = scaled_dropout(0.5), nn.Linear(4096, 4096, **_evenly(9216))
            self._fc8 = nn.Linear(4096, num_classes, **_evenly(9216))

    def forward(self, inputs: Value) -> Value:
        x = in_turn(inputs, [self._conv1, self._conv2, self._conv3, F.relu, self._conv4, F.relu, self._conv5])
        if self.num_classes <= 0:
            return x
        return in_turn(T.flatten(x, 1), [self._drop1, self._fc6, F.relu, self._drop2, self._fc7, F.relu, self._fc8])


def alexnet(pretrained: bool = False, **kwargs: Any) -> AlexNet:
    """An `AlexNet`."""
    return with_weights(AlexNet(**kwargs), "alexnet", pretrained)


class VGG(Classifier):
    """Simonyan and Zisserman (2014). `features` makes 512 channels of images [N, 3, H, W]: see `make_layers`."""

    def __init__(self, features: Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.features = features
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((7, 7))
        if num_classes > 0:
            hidden = [x for width in (512 * 49, 4096) for x in (nn.Linear(width, 4096), nn.ReLU(), nn.Dropout())]
            self.classifier = Sequential(*hidden, nn.Linear(4096, num_classes))

    def forward(self, x: Value) -> Value:
        return self._classified(self.features(x), "avgpool", "classifier")


def make_layers(cfg: Sequence[Any], batch_norm: bool = False) -> Sequential:
    """VGG's trunk: a 3 x 3 convolution for each number of channels in `cfg`, and a pool for each "M"."""
    widths = itertools.pairwise([3, *(item for item in cfg if item != "M")])

    def parts(item: Any) -> list[Layer]:
        if item == "M":
            return [nn.MaxPool2D(2, 2)]
        return [nn.Conv2D(*next(widths), 3, padding=1), *([nn.BatchNorm2D(item)] if batch_norm else []), nn.ReLU()]

    return Sequential(*itertools.chain.from_iterable(map(parts, cfg)))


cfgs = {
    letter: [item for width, count in zip((64, 128, 256, 512, 512), counts) for item in (*[width] * count, "M")]
    for letter, counts in zip("ABDE", [(1, 1, 2, 2, 2), (2, 2, 2, 2, 2), (2, 2, 3, 3, 3), (2, 2, 4, 4, 4)])
}
"""The paper's configurations."""


def _vgg_builder(name: str, letter: str) -> Callable[..., VGG]:
    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        return with_weights(VGG(make_layers(cfgs[letter], batch_norm), **kwargs), name + "_bn" * batch_norm, pretrained)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"A `VGG` in the configuration {letter}."
    return build


vgg11, vgg13, vgg16, vgg19 = map(_vgg_builder, ("vgg11", "vgg13", "vgg16", "vgg19"), cfgs)


class _Fire(Layer):
    """Squeezes the channels, then expands them to eight times as many: half by 1 x 1 and half by 3 x 3 filters."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        rows = (channels, squeezed, 1), (squeezed, 4 * squeezed, 1), (squeezed, 4 * squeezed, 3, 1, 1)
        self._conv, self._conv_path1, self._conv_path2 = (Chain(_conv=nn.Conv2D(*x), relu=nn.ReLU()) for x in rows)

    def forward(self, x: Value) -> Value:
        squeezed = self._conv(x)
        return T.concat([self._conv_path1(squeezed), self._conv_path2(squeezed)], 1)


class SqueezeNet(Classifier):
    """Iandola et al. (2016), in `version` "1.0" or "1.1". Images [N, 3, H, W] to scores [N, num_classes]."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        require(version in ("1.0", "1.1"), f"SqueezeNet: version must be '1.0' or '1.1', got {version!r}")
        self.version = version
        channels, size, padding = (96, 7, 0) if version == "1.0" else (64, 3, 1)
        self._conv, self._pool = nn.Conv2D(3, channels, size, 2, padding), nn.MaxPool2D(3, 2)
        for index in range(8):
            squeezed = 16 * (index // 2 + 1)
            self.add_sublayer(f"_conv{index + 1}", _Fire(channels, squeezed))
            channels = 8 * squeezed
        if num_classes > 0:
            self._drop, self._conv9 = scaled_dropout(0.5), nn.Conv2D(channels, num_classes, 1)
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Value) -> Value:
        x, pooled = F.relu(self._conv(inputs)), (1, 4, 8) if self.version == "1.0" else (1, 3, 5)
        for number in range(1, 9):
            x = getattr(self, f"_conv{number}")(self._pool(x) if number in pooled else x)
        x = self._conv9(self._drop(x)) if self.num_classes > 0 else x
        return T.flatten(self._avg_pool(F.relu(x)), 1) if self.with_pool else x


def squeezenet1_0(pretrained: bool = False, **kwargs: Any) -> SqueezeNet:
    """The paper's `SqueezeNet`."""
    return with_weights(SqueezeNet("1.0", **kwargs), "squeezenet1_0", pretrained)


def squeezenet1_1(pretrained: bool = False, **kwargs: Any) -> SqueezeNet:
    """The `SqueezeNet` that pools earlier."""
    return with_weights(SqueezeNet("1.1", **kwargs), "squeezenet1_1", pretrained)
