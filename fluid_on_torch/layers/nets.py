"""`fluid.nets`: small stacks of layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import FLOATS, FLOATS_32_64, check_variable_and_dtype, require
from fluid_on_torch.layers.nn.conv_args import Sizes

__all__ = ["glu", "img_conv_group", "scaled_dot_product_attention", "sequence_conv_pool", "simple_img_conv_pool"]


def simple_img_conv_pool(
    input: Value,
    num_filters: int,
    filter_size: Sizes,
    pool_size: Sizes,
    pool_stride: Sizes,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Sizes = 1,
    conv_padding: Any = 0,
    conv_dilation: Sizes = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Value:
    """conv2d, then pool2d.

    Args:
        num_filters: The number of output channels.
        filter_size: The size of the kernel: one number, or one for each spatial axis.
        pool_size: The size of a window: one number, or one for each spatial axis.
        pool_stride: The step between windows.
        pool_padding: The padding on each side of the input.
        pool_type: "max" or "avg".
        global_pooling: Makes the window the whole of each channel.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        act: The name of an activation to apply to the result, such as "relu".
        use_cudnn: A speed hint, with no effect.
    """
    geometry = (filter_size, conv_stride, conv_padding, conv_dilation, conv_groups)
    features = layers.conv2d(input, num_filters, *geometry, param_attr, bias_attr, use_cudnn, act)
    return layers.pool2d(features, pool_size, pool_type, pool_stride, pool_padding, global_pooling, use_cudnn)


def img_conv_group(
    input: Value,
    conv_num_filter: Sequence[int],
    pool_size: Sizes,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Sizes = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Value:
    """A block of VGG: convolutions, each with batch norm and dropout if asked, and one pool.

    The convolutions' settings are one value for all, or a list with one for each.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        pool_stride: The step between windows.
        pool_type: "max" or "avg".
        use_cudnn: A speed hint, with no effect.
    """
    require(isinstance(conv_num_filter, (list, tuple)), "img_conv_group: conv_num_filter must be a list")
    depth, x = len(conv_num_filter), input
    settings = [conv_filter_size, conv_padding, param_attr, conv_with_batchnorm, conv_batchnorm_drop_rate]
    settings = [setting if hasattr(setting, "__len__") else [setting] * depth for setting in settings]
    require({len(setting) for setting in settings} == {depth}, f"img_conv_group: every list must have {depth} items")
    for filters, size, padding, attr, normalized, drop_rate in zip(conv_num_filter, *settings):
        act = None if normalized else conv_act
        x = layers.conv2d(x, filters, size, padding=padding, param_attr=attr, use_cudnn=use_cudnn, act=act)
        if normalized:
            x = layers.batch_norm(x, act=conv_act)
            x = layers.dropout(x, drop_rate) if abs(drop_rate) > 1e-5 else x
    return layers.pool2d(x, pool_size, pool_type, pool_stride, use_cudnn=use_cudnn)


def sequence_conv_pool(
    input: Value,
    num_filters: int,
    filter_size: int,
    param_attr: Any = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: Any = None,
) -> Value:
    """sequence_conv, then sequence_pool: one row [num_filters] per sequence.

    Args:
        num_filters: The number of output channels.
        filter_size: How many steps each output row sees.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        act: The name of an activation to apply to the result, such as "relu".
        pool_type: "average", "sum", "sqrt", "max", "first" or "last".
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """
    check_variable_and_dtype(input, "input", FLOATS_32_64, "sequence_conv_pool")
    features = layers.sequence_conv(
        input, num_filters, filter_size, param_attr=param_attr, bias_attr=bias_attr, act=act
    )
    return layers.sequence_pool(features, pool_type)


def glu(input: Value, dim: int = -1) -> Value:
    """The gated linear unit: a * sigmoid(b), for the halves a and b of `input` along `dim`."""
    check_variable_and_dtype(input, "input", FLOATS, "glu")
    values, gates = layers.split(input, 2, dim)
    return layers.elementwise_mul(values, layers.sigmoid(gates))


def _check_attention(queries: Value, keys: Value, values: Value, num_heads: int) -> None:
    layer, operands = "scaled_dot_product_attention", {"queries": queries, "keys": keys, "values": values}
    for name, operand in operands.items():
        check_variable_and_dtype(operand, name, FLOATS_32_64, layer)
    if not queries.dtype == keys.dtype == values.dtype:
        raise TypeError(f"{layer}: the operands must have one dtype, got {[x.dtype for x in operands.values()]}")
    shapes = {name: list(operand.shape) for name, operand in operands.items()}
    if any(len(shape) != 3 for shape in shapes.values()):
        raise ValueError(f"{layer}: the operands must be [batch, length, width], got {shapes}")
    if queries.shape[2] != keys.shape[2] or keys.shape[1] != values.shape[1]:
        raise ValueError(f"{layer}: the keys must be as wide as the queries and as long as the values, got {shapes}")
    if keys.shape[2] % num_heads or values.shape[2] % num_heads:
        raise ValueError(f"{layer}: num_heads must divide the widths, got {num_heads} for {shapes}")


def scaled_dot_product_attention(
    queries: Value, keys: Value, values: Value, num_heads: int = 1, dropout_rate: float = 0.0
) -> Value:
    """softmax(Q Kᵀ / √d) V for [batch, length, width] operands. With several heads, each is projected first.

    Args:
        num_heads: The number of heads. It must divide the width.
        dropout_rate: The dropout on the attention weights.
    """
    _check_attention(queries, keys, values, num_heads)

    def split_heads(x: Value) -> Value:
        return layers.transpose(layers.reshape(x, [0, 0, num_heads, x.shape[2] // num_heads]), [0, 2, 1, 3])

    if num_heads > 1:
        projected = [layers.fc(x, x.shape[2], num_flatten_dims=2) for x in (queries, keys, values)]
        queries, keys, values = map(split_heads, projected)
    scores = layers.matmul(layers.scale(queries, keys.shape[-1] ** -0.5), keys, transpose_y=True)
    weights = layers.reshape(layers.reshape(scores, [-1, scores.shape[-1]], act="softmax"), scores.shape)
    context = layers.matmul(layers.dropout(weights, dropout_rate) if dropout_rate else weights, values)
    if num_heads == 1:
        return context
    return layers.reshape(layers.transpose(context, [0, 2, 1, 3]), [0, 0, num_heads * context.shape[3]])
