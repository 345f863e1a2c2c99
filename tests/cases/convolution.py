"""Convolutions and pools."""

import numpy as np
from casebook import Case, floats

IMAGE, LAST, VOLUME = floats(2, 2, 5, 6), floats(2, 5, 6, 2), floats(1, 2, 4, 3, 5)
TIES = np.array([0, 1, 1, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 1, 1], "float32").reshape(1, 1, 4, 4)
BOTH = {"outputs": ("Out", "Mask")}


def conv(op, label, x, filters, **attrs):
    return Case(op, label, "Output", Input=x, Filter=floats(*filters), **attrs)


def pools(label, x=IMAGE, op="pool2d", **attrs):
    return [
        Case(op, label + "-max", X=x, pooling_type="max", **attrs),
        Case(op, label + "-mean", X=x, pooling_type="avg", **attrs),
        Case(op, label + "-inclusive_mean", X=x, pooling_type="avg", exclusive=False, **attrs),
    ]


def deformable(op, label, offset, **arguments):
    return conv(op, label, floats(2, 4, 4, 3), (2, 2, 2, 2), Offset=offset, groups=2, im2col_step=1, **arguments)


CASES = [
    conv("conv2d", "plain", IMAGE, (3, 2, 3, 2), strides=[2, 1], paddings=[1, 0]),
    conv("conv2d", "uneven_padding", IMAGE, (2, 1, 2, 2), paddings=[0, 2, 1, 0], dilations=[2, 1], groups=2),
    conv(
        "conv2d", "same_drops_dilation", IMAGE, (1, 2, 3, 3), padding_algorithm="SAME", strides=[2, 2], dilations=[2, 2]
    ),
    conv("conv2d", "valid_nhwc", LAST, (3, 2, 3, 3), padding_algorithm="VALID", paddings=[1, 1], data_format="NHWC"),
    conv("conv2d", "overhang", floats(1, 2, 2, 2), (2, 2, 3, 3), strides=[2, 2]),
    conv("depthwise_conv2d", "multiplier", IMAGE, (4, 1, 3, 3), groups=2, strides=[2, 2]),
    conv("conv3d", "plain", VOLUME, (2, 2, 2, 2, 3), paddings=[1, 0, 0, 0, 0, 1], strides=[2, 1, 2]),
    conv("conv3d", "ndhwc", floats(1, 3, 3, 4, 2), (3, 2, 2, 2, 2), data_format="NDHWC"),
    conv("conv2d_transpose", "plain", floats(2, 2, 3, 2), (2, 2, 3, 2), strides=[2, 2], paddings=[1, 0]),
    conv(
        "conv2d_transpose",
        "sized",
        floats(1, 2, 3, 2),
        (2, 1, 3, 3),
        strides=[2, 3],
        output_size=[7, 6],
        paddings=[0, 1, 2, 0],
    ),
    conv(
        "conv2d_transpose",
        "same_nhwc",
        floats(1, 3, 4, 2),
        (2, 2, 3, 3),
        strides=[2, 2],
        padding_algorithm="SAME",
        data_format="NHWC",
    ),
    conv("conv2d_transpose", "grouped", floats(1, 4, 2, 2), (4, 1, 2, 2), groups=2, dilations=[2, 1]),
    conv(
        "conv2d_transpose",
        "output_padding",
        floats(1, 2, 2, 2),
        (2, 1, 3, 3),
        strides=[2, 2],
        paddings=[1, 1],
        output_padding=[1, 0],
        api="2.6",
    ),
    conv("depthwise_conv2d_transpose", "plain", floats(1, 2, 2, 3), (2, 1, 2, 2), groups=2, strides=[2, 2], api="2.6"),
    conv("conv3d_transpose", "plain", floats(1, 2, 2, 2, 2), (2, 2, 2, 3, 2), strides=[2, 1, 1], paddings=[0, 1, 0]),
    *pools("padded", ksize=[3, 3], strides=[2, 2], paddings=[1, 1]),
    *pools("ceil", ksize=[2, 3], strides=[2, 2], ceil_mode=True),
    *pools("uneven", ksize=[3, 3], strides=[2, 2], paddings=[2, 0, 0, 1]),
    *pools("same_nhwc", LAST, ksize=[3, 3], strides=[2, 2], padding_algorithm="SAME", data_format="NHWC"),
    *pools("overhang", floats(2, 2, 1, 1), ksize=[2, 2], strides=[2, 2]),
    *pools("global", ksize=[1, 1], paddings=[1, 1], global_pooling=True)[:2],
    *pools("adaptive", ksize=[3, 4], adaptive=True)[1:2],
    *pools("ceil", VOLUME, "pool3d", ksize=[3, 2, 2], strides=[2, 2, 2], paddings=[1, 0, 0], ceil_mode=True),
    *pools("adaptive", VOLUME, "pool3d", ksize=[3, 2, 2], adaptive=True)[1:2],
    Case(
        "pool2d", "global_and_adaptive", X=IMAGE, pooling_type="avg", ksize=[2, 2], global_pooling=True, adaptive=True
    ),
    Case("pool2d", "ties", X=TIES, pooling_type="max", ksize=[2, 2]),
    Case("pool2d", "global_ties", X=TIES, pooling_type="max", ksize=[1, 1], global_pooling=True),
    *pools("clipped", ksize=[3, 3], strides=[2, 2], paddings=[1, 1], ceil_mode=True, clip_divisor=True, api="2.6")[2:],
    *pools("clipped_uneven", ksize=[3, 3], strides=[2, 2], paddings=[2, 0, 0, 1], clip_divisor=True, api="2.6")[2:],
    Case("max_pool2d_with_index", "padded", X=IMAGE, ksize=[3, 3], strides=[2, 2], paddings=[2, 1], **BOTH),
    Case("max_pool2d_with_index", "ties", X=TIES, ksize=[2, 2], **BOTH),
    Case("max_pool2d_with_index", "adaptive", X=IMAGE, ksize=[2, 4], adaptive=True, **BOTH),
    Case("max_pool3d_with_index", "plain", X=VOLUME, ksize=[2, 2, 2], strides=[2, 1, 2], **BOTH),
    Case("max_pool3d_with_index", "global", X=VOLUME, ksize=[2, 2, 2], global_pooling=True, **BOTH),
    Case(
        "unpool",
        "plain",
        X=floats(1, 1, 2, 2),
        Indices=np.int32([[[[5, 2], [8, 15]]]]),
        ksize=[2, 2],
        strides=[2, 2],
        unpooling_type="max",
    ),
    Case(
        "unpool3d",
        "sized",
        X=floats(1, 1, 1, 1, 2),
        Indices=np.int32([[[[[5, 18]]]]]),
        ksize=[2, 2, 2],
        strides=[2, 2, 2],
        output_size=[2, 2, 5],
        api="2.6",
    ),
    Case("spp", "max", X=floats(2, 2, 7, 8), pyramid_height=3, pooling_type="max"),
    Case("spp", "mean", X=floats(1, 2, 5, 3), pyramid_height=2, pooling_type="avg"),
    deformable(
        "deformable_conv", "moved", floats(2, 16, 3, 2, low=-2, high=2), Mask=floats(2, 8, 3, 2), deformable_groups=2
    ),
    deformable(
        "deformable_conv", "zero_offsets", np.zeros((2, 8, 5, 4), "float32"), Mask=floats(2, 4, 5, 4), paddings=[1, 1]
    ),
    deformable("deformable_conv_v1", "strided", floats(2, 8, 2, 1), strides=[2, 1], dilations=[1, 2]),
]
