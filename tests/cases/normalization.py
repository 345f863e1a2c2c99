"""Normalizations, and whole layers around them."""

import numpy as np
from casebook import Case, Scenario, floats

IMAGE = floats(3, 4, 2, 3)
AFFINE = {"Scale": floats(4), "Bias": floats(4)}
SUMMARIES = {"BatchSize": floats(4, low=5, high=9), "BatchSum": floats(4), "BatchSquareSum": floats(4, low=2, high=4)}
SLOTS = np.float32([[1, 2, 0, 3], [0, 5, 0, 1], [2, -1, 0, 4]])


def train(fluid, layer, shape, **arguments):
    """Three steps of training through a layer and one of testing: results, parameters, and the variables' names."""
    x = fluid.layers.data("x", shape, append_batch_size=False)
    x.stop_gradient = False
    out = getattr(fluid.layers, layer)(fluid.layers.scale(x, 2.0), **arguments)
    program, executor = fluid.default_main_program(), fluid.Executor(fluid.CPUPlace())
    results, testing = {"names": sorted(program.global_block().vars)}, program.clone(for_test=True)
    fluid.optimizer.SGD(0.05).minimize(fluid.layers.reduce_mean(fluid.layers.sin(out + 0.5)))
    executor.run(fluid.default_startup_program())
    for step in range(3):
        feed = {"x": np.random.randn(*shape).astype("float32")}
        results["out", step], results["gradient", step] = executor.run(program, feed, [out, "x@GRAD"])
    results["test"] = executor.run(testing, feed, [out])[0]
    for parameter in program.global_block().all_parameters():
        results[parameter.name] = fluid.global_scope().find_var(parameter.name).get_tensor()
    return {str(key): value for key, value in results.items()}


def inplace_abn(fluid, act):
    """Paddle's backward pass overwrites the output, so that is compared at test time only."""
    results = train(fluid, "inplace_abn", [3, 2, 2, 2], act=act, act_alpha=0.4)
    return {key: value for key, value in results.items() if "out" not in key}


def weight_norm(fluid, dim):
    attr = fluid.WeightNormParamAttr(dim=dim, name="w")
    return {
        k: v
        for k, v in train(fluid, "conv2d", [1, 2, 3, 3], num_filters=3, filter_size=2, param_attr=attr).items()
        if k != "names"
    }


CASES = [
    Scenario(
        train, "batch_norm", layer="batch_norm", shape=[3, 2, 2, 2], momentum=0.6, act="relu", covers=["batch_norm"]
    ),
    Scenario(train, "batch_norm_nhwc", layer="batch_norm", shape=[2, 2, 2, 3], data_layout="NHWC"),
    Scenario(train, "batch_norm_rows", layer="batch_norm", shape=[4, 3], moving_mean_name="mean"),
    Scenario(train, "batch_norm_frozen", layer="batch_norm", shape=[4, 3], use_global_stats=True),
    Scenario(train, "batch_norm_one_row", layer="batch_norm", shape=[1, 3]),
    *(Scenario(inplace_abn, act, act=act, covers=["inplace_abn"]) for act in ("identity", "leaky_relu", "elu")),
    Scenario(train, "layer_norm", layer="layer_norm", shape=[2, 3, 2], shift=False),
    Scenario(train, "group_norm", layer="group_norm", shape=[2, 4, 2, 2], groups=2, param_attr="scale", bias_attr=True),
    Scenario(train, "instance_norm", layer="instance_norm", shape=[2, 2, 2, 3]),
    Scenario(train, "data_norm", layer="data_norm", shape=[3, 2], param_attr={"batch_size": 8, "batch_square": 4}),
    Scenario(train, "spectral_norm", layer="spectral_norm", shape=[3, 2, 2], dim=1, power_iters=2),
    Scenario(train, "lrn", layer="lrn", shape=[1, 4, 2, 2], n=3, alpha=0.1),
    Scenario(train, "fc", layer="fc", shape=[2, 3, 2], size=3, num_flatten_dims=2, act="tanh"),
    Scenario(
        train,
        "conv2d",
        layer="conv2d",
        shape=[1, 3, 3, 2],
        num_filters=2,
        filter_size=2,
        padding=[[0, 0], [1, 0], [0, 1], [0, 0]],
        data_format="NHWC",
    ),
    Scenario(
        train, "conv3d", layer="conv3d", shape=[1, 2, 2, 2, 2], num_filters=2, filter_size=2, padding="same", groups=2
    ),
    Scenario(
        train,
        "conv2d_transpose",
        layer="conv2d_transpose",
        shape=[1, 2, 2, 2],
        num_filters=1,
        output_size=[4, 5],
        stride=2,
        padding=[1, 0],
    ),
    Scenario(
        train,
        "conv3d_transpose",
        layer="conv3d_transpose",
        shape=[1, 2, 1, 2, 2],
        num_filters=1,
        filter_size=2,
        data_format="NDHWC",
    ),
    *(Scenario(weight_norm, str(dim), dim=dim) for dim in (None, 0, 1)),
    Case("layer_norm", "two_axes", ("Y", "Mean", "Variance"), X=floats(2, 3, 2, 2), begin_norm_axis=2, **AFFINE),
    Case("layer_norm", "bare", "Y", X=floats(3, 5), epsilon=1e-3),
    Case("layer_norm", "bias_only", "Y", X=floats(3, 4), Bias=floats(4)),
    Case("group_norm", "even", ("Y", "Mean", "Variance"), X=IMAGE, groups=2, **AFFINE),
    Case("group_norm", "uneven", "Y", X=floats(2, 5, 2, 2), groups=2, Scale=floats(5), Bias=floats(5)),
    Case("group_norm", "nhwc", "Y", X=floats(2, 2, 3, 4), groups=2, data_layout="NHWC", **AFFINE),
    Case("instance_norm", "plain", ("Y", "SavedMean", "SavedVariance"), X=IMAGE, **AFFINE),
    Case("data_norm", "plain", ("Y", "Means", "Scales"), X=floats(3, 4), **SUMMARIES),
    Case("data_norm", "slots", "Y", X=SLOTS, slot_dim=2, **SUMMARIES),
    Case(
        "data_norm",
        "scaled_slots",
        "Y",
        X=SLOTS,
        slot_dim=2,
        enable_scale_and_shift=True,
        scale_w=floats(4),
        bias=floats(4),
        **SUMMARIES,
    ),
    Case("spectral_norm", "no_iterations", Weight=floats(3, 2, 2), U=floats(3), V=floats(4), power_iters=0),
    Case("lrn", "nhwc", ("Out", "MidOut"), X=IMAGE, n=3, alpha=0.5, data_format="NHWC"),
    Case("lrn", "wide", X=IMAGE, alpha=0.5),
    Case("affine_channel", "nchw", X=IMAGE, data_layout="NCHW", **AFFINE),
    Case("affine_channel", "any_layout", X=floats(2, 3, 2, 4), **AFFINE),
]
