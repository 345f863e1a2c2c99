"""`paddle.incubate.hapi` as 1.8 has it: colour jitter for BGR images [height, width, 3] of 0 to 255, and a sampler."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from fluid_on_torch.v2.io import samplers

_GREY_FROM_BGR = np.array([0.114, 0.587, 0.299], "float32")


class BrightnessTransform:
    """Scales an image by a factor drawn from [max(0, 1 - value), 1 + value]."""

    def __init__(self, value: float) -> None:
        if value < 0:
            raise ValueError(f"{type(self).__name__}: value can't be negative, got {value}")
        self.value = value

    def _base(self, image: np.ndarray) -> Any:
        """What a factor of 0 leaves."""
        return 0

    def __call__(self, img: np.ndarray) -> np.ndarray:
        if not self.value:
            return img
        image, factor = img.astype("float32"), np.random.uniform(max(0, 1 - self.value), 1 + self.value)
        return np.clip(image * factor + self._base(image) * (1 - factor), 0, 255).astype(img.dtype)


class ContrastTransform(BrightnessTransform):
    """Scales the distance from the image's mean grey by such a factor."""

    def _base(self, image: np.ndarray) -> Any:
        return (image @ _GREY_FROM_BGR).mean()


class SaturationTransform(BrightnessTransform):
    """Scales the distance from each pixel's own grey by such a factor."""

    def _base(self, image: np.ndarray) -> Any:
        return (image @ _GREY_FROM_BGR)[..., None]


class HueTransform:
    """Turns the hue by a share of the circle drawn from [-value, value]."""

    def __init__(self, value: float) -> None:
        if not 0 <= value <= 0.5:
            raise ValueError(f"HueTransform: value must lie in [0, 0.5], got {value}")
        self.value = value

    def __call__(self, img: np.ndarray) -> np.ndarray:
        import cv2  # Of the `legacy` extra.

        if not self.value:
            return img
        hsv: Any = cv2.cvtColor(img.astype("uint8"), cv2.COLOR_BGR2HSV_FULL)
        hsv[..., 0] += int(np.random.uniform(-self.value, self.value) * 255) % 256
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)


class ColorJitter:
    """The four transforms, in an order that is drawn once."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        kinds: Any = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        self.transforms = [kind(value) for kind, value in zip(kinds, (brightness, contrast, saturation, hue)) if value]
        random.shuffle(self.transforms)

    def __call__(self, img: np.ndarray) -> np.ndarray:
        for transform in self.transforms:
            img = transform(img)
        return img


class DistributedBatchSampler(samplers.DistributedBatchSampler):
    """Paddle 2's, with the arguments in their first order."""

    def __init__(self, dataset: Any, batch_size: int, shuffle: bool = False, drop_last: bool = False) -> None:
        super().__init__(dataset, batch_size, shuffle=shuffle, drop_last=drop_last)
