"""Pooling layers. `layers/nn/conv_args.py` lists the forms that `pool_padding` takes."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import NUMBERS, check_choice, check_type, check_variable_and_dtype
from fluid_on_torch.layers.nn.conv_args import LAYOUTS, Sizes, check_use_cudnn, padding_attributes
from fluid_on_torch.layers.utils import convert_to_list

__all__ = ["adaptive_pool2d", "adaptive_pool3d", "pool2d", "pool3d"]


def _pool(rank: int, x: Value, size: Sizes, kind: str, stride: Sizes, padding: Any, **options: Any) -> Value:
    layer = f"pool{rank}d"
    check_choice(layer, "pool_type", kind, ("max", "avg"))
    if not options["global_pooling"] and size == -1:
        raise ValueError(f"{layer}: give pool_size, or set global_pooling")
    check_use_cudnn(layer, options["use_cudnn"], TypeError)
    check_choice(layer, "data_format", options["data_format"], LAYOUTS[rank])
    options |= padding_attributes(layer, padding, rank, options["data_format"])
    if options["ceil_mode"] and options["padding_algorithm"] == "VALID":
        raise ValueError(f"{layer}: ceil_mode must be False when pool_padding is 'VALID'")
    check_type(x, "input", Value, layer)
    return emit(
        layer,
        X=x,
        pooling_type=kind,
        ksize=convert_to_list(size, rank, f"{layer}: pool_size"),
        strides=convert_to_list(stride, rank, f"{layer}: pool_stride"),
        clip_divisor=dialect.current().pool_clips_divisor,
        **options,
    )


def pool2d(
    input: Value,
    pool_size: Sizes = -1,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Value:
    """The maximum or mean of each window of images [N, C, H, W]. An `exclusive` mean does not count the padding.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        pool_type: "max" or "avg".
        pool_stride: The step between windows.
        pool_padding: The padding on each side of the input.
        global_pooling: Makes the window the whole of each channel.
        use_cudnn: A speed hint, with no effect.
        ceil_mode: Keeps a last window that reaches past the end.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.pool2d(images, 2, "max", pool_stride=2).shape
        (-1, 3, 16, 16)
    """
    options = {"global_pooling": global_pooling, "ceil_mode": ceil_mode, "exclusive": exclusive, "use_cudnn": use_cudnn}
    return _pool(
        2, input, pool_size, pool_type, pool_stride, pool_padding, name=name, data_format=data_format, **options
    )


def pool3d(
    input: Value,
    pool_size: Sizes = -1,
    pool_type: str = "max",
    pool_stride: Sizes = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCDHW",
) -> Value:
    """pool2d for volumes [N, C, D, H, W].

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        pool_type: "max" or "avg".
        pool_stride: The step between windows.
        pool_padding: The padding on each side of the input.
        global_pooling: Makes the window the whole of each channel.
        use_cudnn: A speed hint, with no effect.
        ceil_mode: Keeps a last window that reaches past the end.
        exclusive: Whether a mean leaves the padding out of its count.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """
    options = {"global_pooling": global_pooling, "ceil_mode": ceil_mode, "exclusive": exclusive, "use_cudnn": use_cudnn}
    return _pool(
        3, input, pool_size, pool_type, pool_stride, pool_padding, name=name, data_format=data_format, **options
    )


def _adaptive_pool(rank: int, x: Value, size: Sizes, kind: str, require_index: bool, name: str | None) -> Any:
    layer = f"adaptive_pool{rank}d"
    check_variable_and_dtype(x, "input", NUMBERS, layer)
    check_type(kind, "pool_type", str, layer)
    check_type(size, "pool_size", (int, list, tuple), layer)
    check_type(require_index, "require_index", bool, layer)
    check_choice(layer, "pool_type", kind, ("max",) if require_index else ("max", "avg"))
    return emit(
        f"max_pool{rank}d_with_index" if kind == "max" else f"pool{rank}d",
        name=name,
        outputs=("Out", "Mask") if require_index else "Out",
        X=x,
        pooling_type=None if kind == "max" else kind,
        ksize=convert_to_list(size, rank, f"{layer}: pool_size"),
        adaptive=True,
    )


def adaptive_pool2d(
    input: Value, pool_size: Sizes, pool_type: str = "max", require_index: bool = False, name: str | None = None
) -> Any:
    """Pool images of any size to `pool_size`. With `require_index`, also return where the maxima were.

    Args:
        pool_size: The spatial size of the result.
        pool_type: "max" or "avg".

    Example:
        >>> images = fluid.data("images", [None, 3, 32, 32])
        >>> fluid.layers.adaptive_pool2d(images, 1, "avg").shape
        (-1, 3, 1, 1)
    """
    return _adaptive_pool(2, input, pool_size, pool_type, require_index, name)


def adaptive_pool3d(
    input: Value, pool_size: Sizes, pool_type: str = "max", require_index: bool = False, name: str | None = None
) -> Any:
    """adaptive_pool2d for volumes.

    Args:
        pool_size: The spatial size of the result.
        pool_type: "max" or "avg".
    """
    return _adaptive_pool(3, input, pool_size, pool_type, require_index, name)
