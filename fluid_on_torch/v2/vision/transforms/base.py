"""The base of the transforms, their composition, and those that draw nothing."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.v2.vision.image import is_tensor_image
from fluid_on_torch.v2.vision.transforms import functional as F
from fluid_on_torch.v2.vision.transforms.geometry import pair, sides

__all__ = ["BaseTransform", "CenterCrop", "Compose", "Grayscale", "Normalize", "Pad", "Resize", "ToTensor", "Transpose"]

Keys = Sequence[str] | None


class Compose:
    """Applies `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return "\n".join([f"{type(self).__name__}(", *(f"    {transform}" for transform in self.transforms), ")"])


class BaseTransform:
    """Transforms an image, or the items of a tuple.

    A subclass defines `_apply_<key>` for each key. What its `_get_params(inputs)` returns is in `params` meanwhile.

    Args:
        keys: What each item is: "image", "boxes", "mask" or a key of the subclass. Further items pass unchanged.
    """

    def __init__(self, keys: Keys = None) -> None:
        self.keys, self.params = ("image",) if keys is None else keys, None
        if not isinstance(self.keys, Sequence):
            raise ValueError(f"{type(self).__name__}: keys must be a list or a tuple, got {keys!r}")
        if unknown := [key for key in self.keys if self._get_apply(key) is None]:
            raise NotImplementedError(f"{type(self).__name__} has no _apply_{unknown[0]} for the key {unknown[0]!r}")

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _get_apply(self, key: str) -> Any:
        return getattr(self, f"_apply_{key}", None)

    def __call__(self, inputs: Any) -> Any:
        items = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(items)
        methods = map(self._get_apply, self.keys)
        results = (
            *(method(item) if method else item for method, item in zip(methods, items)),
            *items[len(self.keys) :],
        )
        return results[0] if len(results) == 1 else results

    def _apply_image(self, img: Any) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} doesn't transform this kind of item; its keys are {self.keys}"
        )

    _apply_boxes = _apply_mask = _apply_image


class ToTensor(BaseTransform):
    """`to_tensor`: bytes become float32 values in [0, 1], laid out as `data_format`."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Any) -> Any:
        return F.to_tensor(img, self.data_format)


class Resize(BaseTransform):
    """Resizes to `size`: (height, width), or the length of the shorter side."""

    def __init__(self, size: Any, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """Cuts out the middle, of `size`: one length, or (height, width)."""

    def __init__(self, size: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = pair(size)

    def _apply_image(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class Normalize(BaseTransform):
    """(img - mean) / std by channel. One number stands for three channels. See `normalize`."""

    def __init__(
        self, mean: Any = 0.0, std: Any = 1.0, data_format: str = "CHW", to_rgb: bool = False, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([value] * 3 if isinstance(value, numbers.Real) else value for value in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: Any) -> Any:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    """Puts the axes in `order`, by default from [H, W, C] to [C, H, W]. A Pillow image becomes an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Any) -> Any:
        return (img if is_tensor_image(img) else np.atleast_3d(np.asarray(img))).transpose(self.order)


class Pad(BaseTransform):
    """Adds a border. The arguments are those of `pad`."""

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant", keys: Keys = None) -> None:
        super().__init__(keys)
        sides(padding)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """The luminance, in 1 or 3 channels."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Any) -> Any:
        return F.to_grayscale(img, self.num_output_channels)
