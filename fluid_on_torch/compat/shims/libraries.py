"""What PyYAML 5, Pillow 9 and pandas 1 had."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fluid_on_torch.compat.shims.python import add_missing


def patch_yaml(yaml: Any) -> None:
    """`load` and `load_all` with no `Loader`, which meant `FullLoader`."""

    def with_default_loader(load: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(load)(lambda stream, Loader=None: load(stream, Loader or yaml.FullLoader))

    if hasattr(yaml, "FullLoader"):
        yaml.load, yaml.load_all = with_default_loader(yaml.load), with_default_loader(yaml.load_all)


def patch_distutils(util: Any) -> None:
    """`strtobool` gave 0 or 1, and in the copy that setuptools brings it gives a bool."""
    if isinstance(util.strtobool("0"), bool):
        util.strtobool = functools.wraps(original := util.strtobool)(lambda val: int(original(val)))


def patch_pillow(pillow: Any) -> None:
    """`PILLOW_VERSION`."""
    add_missing(pillow, PILLOW_VERSION=pillow.__version__)


def patch_image(image: Any) -> None:
    """The old names of three filters, and of the version."""
    add_missing(image, PILLOW_VERSION=image.__version__)
    filters = getattr(image, "Resampling", image)
    add_missing(image, ANTIALIAS=filters.LANCZOS, LINEAR=filters.BILINEAR, CUBIC=filters.BICUBIC)


def patch_image_draw(image_draw: Any) -> None:
    """`textsize`."""

    def textsize(self: Any, text: str, font: Any = None, *args: Any, **kwargs: Any) -> tuple[int, int]:
        return self.textbbox((0, 0), text, font, None, *args, **kwargs)[2:]

    add_missing(image_draw.ImageDraw, textsize=textsize)


def patch_image_font(image_font: Any) -> None:
    """`getsize`."""

    def getsize(self: Any, text: str, **kwargs: Any) -> tuple[int, int]:
        left, _, right, bottom = self.getbbox(text, **kwargs)
        return right - min(left, 0), bottom

    for owner in (image_font.ImageFont, image_font.FreeTypeFont):
        add_missing(owner, getsize=getsize)


def patch_pandas(pandas: Any) -> None:
    """`iteritems` and `DataFrame.append`."""

    def append(self: Any, other: Any, ignore_index: bool = False, **kwargs: Any) -> Any:
        items = other if isinstance(other, list) else [other]
        frames = [item if isinstance(item, pandas.DataFrame) else pandas.DataFrame([item]) for item in items]
        return pandas.concat([self, *frames] if len(self) else frames or [self], ignore_index=ignore_index, **kwargs)

    add_missing(pandas.DataFrame, append=append, iteritems=pandas.DataFrame.items)
    add_missing(pandas.Series, iteritems=pandas.Series.items)
