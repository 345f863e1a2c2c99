"""Random transforms. Each draws from `random` or from NumPy, in Paddle's order, so seeded scripts see its images."""

from __future__ import annotations

import math
import numbers
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.framework.checks import require
from fluid_on_torch.v2 import tensor as T
from fluid_on_torch.v2.vision.image import image_size, is_tensor_image
from fluid_on_torch.v2.vision.transforms import functional as F
from fluid_on_torch.v2.vision.transforms.base import BaseTransform, Compose, Keys
from fluid_on_torch.v2.vision.transforms.geometry import pair

__all__ = [
    "BrightnessTransform", "ColorJitter", "ContrastTransform", "HueTransform", "RandomAffine", "RandomCrop",
    "RandomErasing", "RandomHorizontalFlip", "RandomPerspective", "RandomResizedCrop", "RandomRotation",
    "RandomVerticalFlip", "SaturationTransform",
]  # fmt: skip

Window = tuple[int, int, int, int]
"""Top, left, height and width."""


def _check_input(
    value: Any, name: str, center: float = 1, bound: Sequence[float] = (0, math.inf), clip_first_on_zero: bool = True
) -> Any:
    """A range, given as one or as a distance from `center`. It is None if it holds `center` alone."""
    if isinstance(value, numbers.Real):
        if value < 0:
            raise ValueError(f"{name} as one number can't be negative, got {value}")
        low, high = center - float(value), center + float(value)
        value = [max(low, 0) if clip_first_on_zero else low, high]
    elif not isinstance(value, (list, tuple)) or len(value) != 2:
        raise TypeError(f"{name} must be a number or a pair, got {value!r}")
    elif not bound[0] <= value[0] <= value[1] <= bound[1]:
        raise ValueError(f"{name} must be a rising pair within {tuple(bound)}, got {value}")
    return None if all(end == center for end in value) else value


def _angles(degrees: Any, name: str, lengths: Sequence[int] = (2,)) -> Any:
    is_number = isinstance(degrees, numbers.Real)
    if degrees < 0 if is_number else len(degrees) not in lengths:
        raise ValueError(f"{name} must be a number that isn't negative, or a range, got {degrees}")
    return (-degrees, degrees) if is_number else degrees


def _drawn_sides(area: float, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a rectangle with a share of `area` within `scale`, and first / second within `ratio`."""
    area *= np.random.uniform(scale[0], scale[1])
    aspect = math.exp(np.random.uniform(math.log(ratio[0]), math.log(ratio[1])))
    return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class _Sometimes(BaseTransform):
    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        require(0 <= prob <= 1, f"{type(self).__name__}: prob must lie in [0, 1], got {prob}")
        self.prob = prob

    def _apply_image(self, img: Any) -> Any:
        return self._changed(img) if random.random() < self.prob else img

    def _changed(self, img: Any) -> Any:
        raise NotImplementedError


class RandomHorizontalFlip(_Sometimes):
    """Swaps left and right, with the probability `prob`."""

    def _changed(self, img: Any) -> Any:
        return F.hflip(img)


class RandomVerticalFlip(_Sometimes):
    """Swaps top and bottom, with the probability `prob`."""

    def _changed(self, img: Any) -> Any:
        return F.vflip(img)


class RandomResizedCrop(BaseTransform):
    """Cuts out a random window, and resizes it to `size`.

    Args:
        scale: The range of the window's share of the area.
        ratio: The range of its width / height.
    """

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        require(scale[0] <= scale[1] and ratio[0] <= ratio[1], f"scale and ratio must rise, got {scale} and {ratio}")
        self.size, self.scale, self.ratio, self.interpolation = pair(size), scale, ratio, interpolation

    def _get_param(self, image: Any, attempts: int = 10) -> Window:
        width, height = image_size(image)
        for _ in range(attempts):
            columns, rows = _drawn_sides(width * height, self.scale, self.ratio)
            if 0 < columns <= width and 0 < rows <= height:
                return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns
        rows, columns = min(height, round(width / self.ratio[0])), min(width, round(height * self.ratio[1]))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def _apply_image(self, img: Any) -> Any:
        return F.resize(F.crop(img, *self._get_param(img)), self.size, self.interpolation)


class RandomCrop(BaseTransform):
    """Cuts out a window of `size` at a random place.

    Args:
        padding: A border to add first, as `pad` takes it, with `fill` and `padding_mode`.
        pad_if_needed: Also pads both sides of an axis that is too short, each by what it lacks.
    """

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _get_param(self, img: Any, output_size: Sequence[int]) -> Window:
        spare = [length - wanted for length, wanted in zip(image_size(img)[::-1], output_size)]
        if min(spare) < 0:
            raise ValueError(f"RandomCrop: {tuple(output_size)} doesn't fit in an image of {image_size(img)[::-1]}")
        top, left = [random.randint(0, room) for room in spare] if any(spare) else spare
        return top, left, output_size[0], output_size[1]

    def _apply_image(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        lacking = [max(wanted - length, 0) for length, wanted in zip(image_size(img), self.size[::-1])]
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self._get_param(img, self.size))


class _Jitter(BaseTransform):
    _property: str
    _limits: tuple[Any, ...] = ()

    def __init__(self, value: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        self.value = _check_input(value, self._property, *self._limits)

    def _apply_image(self, img: Any) -> Any:
        return getattr(F, f"adjust_{self._property}")(img, random.uniform(*self.value)) if self.value else img


class BrightnessTransform(_Jitter):
    """Scales the brightness by a factor within 1 ± `value`, or within a pair."""

    _property = "brightness"


class ContrastTransform(_Jitter):
    """Scales the contrast by a factor within 1 ± `value`, or within a pair."""

    _property = "contrast"


class SaturationTransform(_Jitter):
    """Scales the saturation by a factor within 1 ± `value`, or within a pair."""

    _property = "saturation"


class HueTransform(_Jitter):
    """Moves the hues by a share of the colour circle within ± `value`, or within a pair."""

    _property, _limits = "hue", (0, (-0.5, 0.5), False)


class ColorJitter(BaseTransform):
    """Changes brightness, contrast, saturation and hue, in random order. Each argument is that transform's `value`."""

    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue

    def _get_param(self, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Compose:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        steps = [kind(x, self.keys) for kind, x in zip(kinds, (brightness, contrast, saturation, hue)) if x is not None]
        random.shuffle(steps)
        return Compose(steps)

    def _apply_image(self, img: Any) -> Any:
        return self._get_param(self.brightness, self.contrast, self.saturation, self.hue)(img)


class RandomRotation(BaseTransform):
    """Turns by an angle within ± `degrees`, or within a pair. The other arguments are those of `rotate`."""

    def __init__(
        self,
        degrees: Any,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Any = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees, self.interpolation = _angles(degrees, "degrees"), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    def _get_param(self, degrees: Sequence[float]) -> float:
        return random.uniform(*degrees)

    def _apply_image(self, img: Any) -> Any:
        return F.rotate(img, self._get_param(self.degrees), self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(BaseTransform):
    """`affine`, with a random motion.

    Args:
        degrees: The largest turn, or a range.
        translate: The largest shifts, as shares of the width and of the height.
        scale: The range of the scale.
        shear: The largest shear along x, its range, or the ranges for x and y as four numbers.
    """

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: str = "nearest",
        fill: Any = 0,
        center: Any = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if not all(0 <= share <= 1 for share in translate or ()) or min(scale or [1]) <= 0:
            raise ValueError(f"translate must lie in [0, 1] and scale be positive, got {translate} and {scale}")
        self.degrees, self.translate, self.scale = _angles(degrees, "degrees"), translate, scale
        self.shear = None if shear is None else _angles(shear, "shear", (2, 4))
        self.interpolation, self.fill, self.center = interpolation, fill or 0, center

    def _apply_image(self, img: Any) -> Any:
        angle = random.uniform(*self.degrees)
        reaches = [share * length for share, length in zip(self.translate or (), image_size(img))]
        shift = [int(random.uniform(-reach, reach)) for reach in reaches] or [0, 0]
        scale = random.uniform(*self.scale) if self.scale else 1.0
        ends = self.shear or ()
        shear = [*map(random.uniform, ends[::2], ends[1::2]), 0, 0][:2]
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(_Sometimes):
    """With the probability `prob`, moves each corner inwards by up to `distortion_scale` of half the image."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        require(0 <= distortion_scale <= 1, f"distortion_scale must lie in [0, 1], got {distortion_scale}")
        self.distortion_scale, self.interpolation, self.fill = distortion_scale, interpolation, fill

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The corners, clockwise from the top left, and where they go."""

        def moved(is_far: int, length: int) -> int:
            reach = int(distortion_scale * (length // 2)) + 1
            return int(random.uniform(length - reach, length) if is_far else random.uniform(0, reach))

        corners = (0, 0), (1, 0), (1, 1), (0, 1)
        starts = [[x * (width - 1), y * (height - 1)] for x, y in corners]
        return starts, [[moved(x, width), moved(y, height)] for x, y in corners]

    def _changed(self, img: Any) -> Any:
        starts, ends = self.get_params(*image_size(img), self.distortion_scale)
        return F.perspective(img, starts, ends, self.interpolation, self.fill)


class RandomErasing(_Sometimes):
    """With the probability `prob`, overwrites a random window.

    Args:
        scale: The range of the window's share of the area.
        ratio: The range of its height / width.
        value: A number, one for each channel, or "random" for normal noise.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: the only word that value takes is 'random', got {value!r}")
        self.scale, self.ratio, self.value, self.inplace = scale, ratio, value, inplace

    def _filling(self, img: Any, rows: int, columns: int) -> Any:
        if is_tensor_image(img):
            if isinstance(self.value, str):
                return T.randn([img.shape[-3], rows, columns]).astype(img.dtype)
            return T.to_tensor(np.reshape(self.value, (-1, 1, 1)), img.dtype)
        if isinstance(self.value, str):
            return np.random.normal(size=(rows, columns, *np.shape(img)[2:])) * 255
        return np.array(self.value)

    def _changed(self, img: Any) -> Any:
        width, height = image_size(img)
        for _ in range(10):
            rows, columns = _drawn_sides(width * height, self.scale, self.ratio)
            if rows < height and columns < width:
                filling = self._filling(img, rows, columns)
                top, left = np.random.randint(height - rows + 1), np.random.randint(width - columns + 1)
                return F.erase(img, top, left, rows, columns, filling, self.inplace)
        return img
