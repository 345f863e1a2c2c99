"""Resizing, resampling and rearranging images."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints

IMAGE = floats(1, 2, 4, 3)
ALIGNMENTS = {
    "corners": {"align_corners": True},
    "centres": {"align_corners": False, "align_mode": 0},
    "starts": {"align_corners": False, "align_mode": 1},
}
WINDOWS = {"kernel_sizes": [2, 2], "strides": [2, 1], "dilations": [1, 2]}


def resize(method, label, x=IMAGE, suffix="", **attrs):
    return Case(method + "_interp" + suffix, label, X=x, interp_method=method, **attrs)


def aligned(method, label, x=IMAGE, suffix="", **attrs):
    return [resize(method, label + "-" + name, x, suffix, **dict(attrs, **how)) for name, how in ALIGNMENTS.items()]


def layers(fluid):
    x, L = fluid.data("x", [None, 4, 4, 6]), fluid.layers
    height, size = L.fill_constant([1], "int32", 3), L.assign(np.int32([2, 5]))
    outputs = [
        L.resize_bilinear(x, [height, 2]),
        L.resize_nearest(x, size, align_corners=False),
        L.image_resize(x, [3, 3], actual_shape=size, data_format="NHWC"),
        L.image_resize(x, scale=L.fill_constant([1], "float32", 0.6)),
        L.image_resize_short(x, 3),
        L.unfold(x, 3, 2, [1, 0]),
        L.pool2d(x, 3, "avg", 2, [1, 0, 0, 1]),
        *L.adaptive_pool2d(x, 2, require_index=True),
        L.grid_sampler(x, L.affine_grid(L.assign(np.float32([[[1, 0.2, 0], [0, 0.5, 0.1]]])), [1, 4, 4, 6])),
        L.temporal_shift(L.shuffle_channel(L.space_to_depth(x, 2), 2), 1),
        L.pixel_shuffle(x, 2),
    ]
    values = fluid.Executor(fluid.CPUPlace()).run(
        feed={"x": np.random.rand(1, 4, 4, 6).astype("f")}, fetch_list=outputs
    )
    return {out.name: value for out, value in zip(outputs, values)}


CASES = [
    *aligned("bilinear", "mixed", out_h=3, out_w=7),
    *aligned("bilinear", "one_row", out_h=1, out_w=2),
    *aligned("nearest", "mixed", out_h=3, out_w=7)[:2],
    *aligned("bicubic", "mixed", out_h=3, out_w=7)[:2],
    *aligned("bicubic", "one_row", out_h=1, out_w=4)[:2],
    *aligned("trilinear", "mixed", floats(1, 1, 2, 4, 3), out_d=3, out_h=3, out_w=4),
    resize("bilinear", "scale_nhwc", scale=1.6, data_layout="NHWC"),
    resize("nearest", "rounding", floats(1, 1, 1, 26), out_h=1, out_w=22, align_corners=False),
    resize("nearest", "bytes", ints(255, 1, 1, 2, 3, dtype="uint8"), out_h=3, out_w=5),
    *aligned("linear", "up", floats(2, 2, 4), out_w=7, api="2.6"),
    *aligned("linear", "scale", floats(2, 2, 5), "_v2", scale=[1.5], api="2.6"),
    *aligned("bilinear", "scales", IMAGE, "_v2", scale=[0.9, 1.5], api="2.6"),
    *aligned("nearest", "scales", IMAGE, "_v2", scale=[0.9, 2.5], api="2.6")[:2],
    *aligned("bicubic", "scales", IMAGE, "_v2", scale=[0.9, 1.5], api="2.6")[:2],
    resize("trilinear", "size", floats(1, 1, 2, 2, 3), "_v2", out_d=3, out_h=2, out_w=2, api="2.6"),
    resize("nearest", "volume", floats(1, 1, 2, 2, 3), "_v2", out_d=3, out_h=2, out_w=2, api="2.6"),
    Case("affine_grid", "plain", "Output", Theta=floats(2, 2, 3), output_shape=[2, 1, 3, 4]),
    Case(
        "affine_grid",
        "centres",
        "Output",
        Theta=floats(2, 2, 3),
        output_shape=[2, 1, 3, 2],
        align_corners=False,
        api="2.6",
    ),
    Case("affine_grid", "volume", "Output", Theta=floats(1, 3, 4), output_shape=[1, 1, 2, 3, 2], api="2.6"),
    Case("grid_sampler", "plain", "Output", X=IMAGE, Grid=floats(1, 4, 3, 2, low=-1.4, high=1.4)),
    *(
        Case(
            "grid_sampler",
            padding,
            "Output",
            X=IMAGE,
            Grid=floats(1, 2, 5, 2, low=-2, high=2),
            padding_mode=padding,
            align_corners=False,
            api="2.6",
        )
        for padding in ("zeros", "border", "reflection")
    ),
    Case(
        "grid_sampler",
        "halfway",
        "Output",
        (),
        X=floats(1, 1, 2, 3),
        Grid=np.float32([[[[-0.5, 0], [0.5, -1], [-1.5, 1]]]]),
        mode="nearest",
        api="2.6",
    ),
    Case("pixel_shuffle", "plain", X=floats(1, 8, 2, 1), upscale_factor=2),
    Case("pixel_shuffle", "nhwc", X=floats(1, 2, 1, 8), upscale_factor=2, data_format="NHWC", api="2.6"),
    Case("pixel_unshuffle", "nhwc", X=floats(1, 2, 4, 2), downscale_factor=2, data_format="NHWC", api="2.6"),
    Case("space_to_depth", "plain", X=floats(2, 8, 2, 4), blocksize=2),
    # Paddle permutes this gradient forwards instead of back, which is right only for as many groups as members.
    Case("shuffle_channel", "square", X=floats(2, 4, 1, 2), group=2),
    Case("shuffle_channel", "oblong", grad_of=(), X=floats(2, 6, 1, 2), group=2),
    Case("channel_shuffle", "nhwc", X=floats(2, 1, 2, 6), groups=3, data_format="NHWC", api="2.6"),
    Case("temporal_shift", "plain", X=floats(6, 5, 1, 2), seg_num=3, shift_ratio=0.3),
    Case("temporal_shift", "nhwc", X=floats(4, 1, 2, 4), seg_num=2, data_format="NHWC", api="2.6"),
    Case("unfold", "uneven", "Y", X=IMAGE, paddings=[1, 0, 0, 2], **WINDOWS),
    Case("fold", "padded", "Y", X=floats(1, 8, 9), output_sizes=[4, 3], paddings=[1, 1, 1, 1], api="2.6", **WINDOWS),
    Case("add_position_encoding", "padded", X=floats(2, 3, 6), alpha=0.5, beta=2.0, probe_lod=False),
    Case("add_position_encoding", "sequences", X=Lod(floats(5, 2), [2, 0, 3])),
    Scenario(layers),
]
