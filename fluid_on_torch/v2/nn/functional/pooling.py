"""Pooling over one, two and three axes. The stride is by default the window's size."""

from __future__ import annotations

import math
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.v2_operands import apply, as_list, named
from fluid_on_torch.layers.nn.conv_args import Sizes
from fluid_on_torch.v2.nn.functional.convolution import FORMATS, window

__all__ = [f"{way}{kind}_pool{rank}d" for way in ("", "adaptive_") for kind in ("avg", "max") for rank in (1, 2, 3)]


def _pool(rank: int, kind: str, x: Value, return_mask: bool, name: str | None, **attrs: Any) -> Any:
    last = attrs["data_format"].endswith("C")
    if attrs.get("ceil_mode") and attrs["padding_algorithm"] == "VALID":
        raise ValueError(f"{kind}_pool{rank}d: ceil_mode must be False when padding is 'VALID'")
    x = layers.unsqueeze(x, 2 - last) if rank == 1 else x
    if return_mask or (kind == "max" and attrs.get("adaptive")):
        uneven = attrs.pop("padding_algorithm") == "SAME" or len(attrs["paddings"]) > max(rank, 2)
        if attrs.pop("data_format").endswith("C") or attrs.pop("ceil_mode", False) or uneven:
            raise NotImplementedError("return_mask needs channels first, equal padding on both sides and no ceil_mode")
        slots = ("Out", "Mask")[: 1 + return_mask]
        outs = apply(f"max_pool{max(rank, 2)}d_with_index", name=name, outputs=slots, X=x, **attrs)
    else:
        outs = [apply(f"pool{max(rank, 2)}d", name=name, X=x, pooling_type=kind, **attrs)]
    outs = [layers.squeeze(out, [2 - last]) for out in outs] if rank == 1 else outs
    return tuple(outs) if return_mask else outs[0]


def _window(rank: int, kernel_size: Sizes, stride: Sizes | None, padding: Any, data_format: str) -> dict[str, Any]:
    stride = kernel_size if stride is None else stride
    return window(f"pool{rank}d", rank, data_format, padding, ksize=kernel_size, strides=stride)


def _max_pool(rank: int) -> Any:
    def function(
        x: Value,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = FORMATS[rank][0],
        name: str | None = None,
    ) -> Any:
        attrs = _window(rank, kernel_size, stride, padding, data_format)
        return _pool(rank, "max", x, return_mask, name, ceil_mode=ceil_mode, **attrs)

    return named(function, f"max_pool{rank}d", "The maximum of each window, and with `return_mask` where it was.")


def _avg_pool(rank: int) -> Any:
    def function(
        x: Value,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = FORMATS[rank][0],
        name: str | None = None,
    ) -> Value:
        attrs = _window(rank, kernel_size, stride, padding, data_format)
        out = _pool(rank, "avg", x, False, name, ceil_mode=ceil_mode, exclusive=exclusive, **attrs)
        return out if divisor_override is None else out * (math.prod(attrs["ksize"]) / divisor_override)

    return named(
        function, f"avg_pool{rank}d", "The mean of each window. An `exclusive` one does not count the padding."
    )


def avg_pool1d(
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Value:
    """The mean of each window of signals [N, C, L]."""
    attrs = _window(1, kernel_size, stride, padding, "NCL")
    return _pool(1, "avg", x, False, name, ceil_mode=ceil_mode, exclusive=exclusive, **attrs)


def adaptive(rank: int, kind: str, x: Value, size: Any, return_mask: bool, data_format: str, name: str | None) -> Any:
    """Pool to a size, in which None keeps the input's."""
    last, wanted = data_format.endswith("C"), as_list(size) * (rank if isinstance(size, int) else 1)
    if len(x.shape) != rank + 2 or len(wanted) != rank:
        raise ValueError(f"adaptive_{kind}_pool{rank}d can't bring the shape {list(x.shape)} to the size {size}")
    sizes = [own if given is None else int(given) for given, own in zip(wanted, x.shape[2 - last :])]
    return _pool(rank, kind, x, return_mask, name, adaptive=True, **_window(rank, sizes, 1, 0, FORMATS[rank][last]))


def _adaptive_avg_pool(rank: int) -> Any:
    def function(x: Value, output_size: Any, data_format: str = FORMATS[rank][0], name: str | None = None) -> Value:
        return adaptive(rank, "avg", x, output_size, False, data_format, name)

    return named(function, f"adaptive_avg_pool{rank}d", "Means over windows that give `output_size`.")


def _adaptive_max_pool(rank: int) -> Any:
    def function(x: Value, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
        return adaptive(rank, "max", x, output_size, return_mask, FORMATS[rank][0], name)

    return named(function, f"adaptive_max_pool{rank}d", "Maxima over windows that give `output_size`.")


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
