"""Neural network layers: properties, errors, and what Paddle can't record because it is wrong or needs a GPU."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from paddle import fluid

from fluid_on_torch.ops.schema import registry

COVERS = ["dropout_grad", "dropout_nd", "sync_batch_norm"]
L = fluid.layers


def kernel(op_type):
    return registry.lookup(op_type).kernel


def run(fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=fetches)


def watched(name, shape):
    x = fluid.data(name, shape)
    x.stop_gradient = False
    return x


def pool_by_hand(image, kind, window, strides, paddings, counts, exclusive):
    out = torch.zeros(counts)
    for cell in itertools.product(*map(range, counts)):
        starts = [index * stride - before for index, stride, before in zip(cell, strides, paddings[::2])]
        values = image[tuple(slice(max(start, 0), start + k) for start, k in zip(starts, window))]
        out[cell] = values.max() if kind == "max" else values.sum() / (values.numel() if exclusive else np.prod(window))
    return out


@pytest.mark.parametrize("rank", [2, 3])
def test_pooling_matches_its_definition_in_random_geometries(rank):
    choose = random.Random(rank)
    for _ in range(150):
        window = [choose.randint(1, 4) for _ in range(rank)]
        strides, sizes = [choose.randint(1, k) for k in window], [choose.randint(k, k + 3) for k in window]
        paddings = [side for k in window for side in choose.choice([(k // 2,) * 2, (choose.randrange(k), 0)])]
        kind, exclusive, ceil_mode = choose.choice(["max", "avg"]), choose.random() < 0.5, choose.random() < 0.5
        x, settings = torch.randn(1, 1, *sizes), {"ksize": window, "strides": strides, "paddings": paddings}
        axes = zip(sizes, window, strides, paddings[::2], paddings[1::2])
        counts = [(n + a + b - k + (stride - 1) * ceil_mode) // stride + 1 for n, k, stride, a, b in axes]
        if any((n - 1) * stride - a >= size for n, stride, a, size in zip(counts, strides, paddings[::2], sizes)):
            continue  # A window that holds nothing but padding.
        out = kernel(f"pool{rank}d")(x, pooling_type=kind, exclusive=exclusive, ceil_mode=ceil_mode, **settings)
        torch.testing.assert_close(out[0, 0], pool_by_hand(x[0, 0], kind, window, strides, paddings, counts, exclusive))


def test_transposed_convolution_is_the_adjoint_of_convolution():
    choose = random.Random(0)
    for _ in range(40):
        settings = {key: [choose.randint(1, 3) for _ in range(2)] for key in ("strides", "dilations")}
        settings |= {"paddings": [choose.randint(0, 2) for _ in range(4)], "groups": choose.randint(1, 2)}
        x = torch.randn(2, 2, choose.randint(7, 9), choose.randint(7, 9), dtype=torch.float64, requires_grad=True)
        filters = torch.randn(4, 2 // settings["groups"], 3, 2, dtype=torch.float64)
        y = kernel("conv2d")(x, filters, **settings)
        back = kernel("conv2d_transpose")(y, filters, output_size=x.shape[2:], **settings)
        torch.testing.assert_close(back, torch.autograd.grad(y, x, y)[0])


def test_deformable_convolution_without_offsets_is_convolution():
    x, filters = torch.randn(2, 4, 5, 6), torch.randn(6, 2, 3, 3)
    out = kernel("deformable_conv_v1")(
        x, torch.zeros(2, 36, 5, 6), filters, paddings=[1, 1], groups=2, deformable_groups=2
    )
    torch.testing.assert_close(out, F.conv2d(x, filters, padding=1, groups=2))


IMAGE_OPS = {
    "conv2d": lambda op, x: op(x, x.new_ones(2, 4, 2, 2), paddings=[0, 1, 1, 0]),
    "conv2d_transpose": lambda op, x: op(x, x.new_ones(4, 2, 2, 2), strides=[2, 2]),
    "pool2d": lambda op, x: op(x, pooling_type="avg", ksize=[3, 3], paddings=[2, 0, 0, 1]),
    "batch_norm": lambda op, x: op(x, *[x.new_ones(4, dtype=torch.promote_types(x.dtype, torch.float32))] * 4)[0],
    "layer_norm": lambda op, x: op(x, x.new_ones(64))[0],
    "group_norm": lambda op, x: op(x, None, x.new_ones(4), groups=2)[0],
    "instance_norm": lambda op, x: op(x)[0],
    "lrn": lambda op, x: op(x)[0],
    "dropout": lambda op, x: op(x, fix_seed=True, seed=3)[0],
    "bilinear_interp": lambda op, x: op(x, scale=1.5, align_corners=False),
    "space_to_depth": lambda op, x: op(x),
    "temporal_shift": lambda op, x: op(x, seg_num=2),
    "deformable_conv_v1": lambda op, x: op(x, x[:, :2], x.new_ones(2, 4, 1, 1)),
    "cross_entropy2": lambda op, x: op(x, torch.zeros(2, 4, 4, 1, dtype=torch.int64))[0],
    "softmax_with_cross_entropy": lambda op, x: op(x, torch.zeros(2, 1, 4, 4, dtype=torch.int64), axis=1)[1],
}


@pytest.mark.parametrize("op_type", IMAGE_OPS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_kernels_take_any_float_with_channels_last_strides(op_type, dtype):
    plain = (torch.randint(1, 16, (2, 4, 4, 4)) / 16).requires_grad_()
    other = plain.detach().to(dtype, memory_format=torch.channels_last).requires_grad_()
    expected, actual = (IMAGE_OPS[op_type](kernel(op_type), x) for x in (plain, other))
    assert actual.dtype == dtype
    weights, tolerance = torch.rand(expected.shape), max(16 * torch.finfo(dtype).eps, 1e-4)
    torch.testing.assert_close(actual.float(), expected, rtol=tolerance, atol=tolerance)
    gradients = [
        torch.autograd.grad(y, x, weights.to(y.dtype))[0].float() for x, y in ((other, actual), (plain, expected))
    ]
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("implementation", "kept"), [("downgrade_in_infer", 1), ("upscale_in_train", 1.25)])
def test_unseeded_dropout_keeps_its_share_and_its_gradient_has_the_same_mask(implementation, kept):
    x = watched("x", [None, 201])
    out = L.dropout(x, 0.2, dropout_implementation=implementation)
    fetches, ones = [out, *fluid.gradients(out, x)], np.ones((101, 201), "float32")
    (first, gradient), (second, _) = run(fetches, x=ones), run(fetches, x=ones)
    assert set(first.flat) == {0, kept}
    assert abs((first == 0).mean() - 0.2) < 0.01
    np.testing.assert_array_equal(gradient, first)
    assert abs(((first == 0) & (second == 0)).mean() - 0.04) < 0.01


def test_dropout_grad_alone_uses_the_stored_mask():
    block = fluid.default_main_program().global_block()
    inputs = {"Mask": fluid.data("mask", [3], "uint8"), "Out@GRAD": fluid.data("dy", [3])}
    attrs = {"dropout_prob": 0.5, "dropout_implementation": "upscale_in_train"}
    block.append_op(type="dropout_grad", inputs=inputs, outputs={"X@GRAD": block.create_var(name="dx")}, attrs=attrs)
    assert run(["dx"], mask=np.uint8([1, 0, 1]), dy=np.float32([1, 2, 3]))[0].tolist() == [2, 0, 6]


def test_dropout_along_axes_drops_whole_slices():
    out, _ = kernel("dropout_nd")(torch.ones(8, 8, 5), axis=[0, 1])
    assert set(out.sum(2).flatten().tolist()) == {0, 5}


def test_sync_batch_norm_in_one_process_is_batch_norm():
    x, ones = torch.randn(5, 3), torch.ones(3)
    y, mean, variance, *_ = kernel("sync_batch_norm")(x, ones, 0 * ones, 0 * ones, ones, momentum=0.0)
    torch.testing.assert_close(
        (y, mean, variance), (F.batch_norm(x, None, None, training=True), x.mean(0), x.var(0, False))
    )


def test_batch_norm_honours_a_momentum_variable():
    L.batch_norm(fluid.data("x", [None, 1]), momentum=L.fill_constant([1], "float32", 0.25), moving_mean_name="mean")
    assert run(["mean"], x=np.float32([[3], [5]]))[0] == 3


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (lambda x: L.batch_norm(x, in_place=True), lambda x: F.batch_norm(x, None, None, training=True)),
        (lambda x: L.group_norm(x, 2), lambda x: F.group_norm(x, 2)),
        (lambda x: L.shuffle_channel(x, 2), lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    ],
    ids=["in_place_batch_norm", "group_norm_without_scale", "shuffle_channel"],
)
def test_gradients_are_true_where_paddles_are_not(layer, reference, monkeypatch):
    monkeypatch.setenv("FLUID_ON_TORCH_TRUE_RESULTS", "1")
    data, weights = torch.randn(2, 6, 2, 2, requires_grad=True), torch.randn(2, 6, 2, 2)
    x = watched("x", data.shape)
    gradients = fluid.gradients(layer(x * 3) * fluid.data("weights", data.shape), x)
    (expected,) = torch.autograd.grad(reference(data * 3), data, weights)
    np.testing.assert_allclose(run(gradients, x=data.detach().numpy(), weights=weights.numpy())[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "label", "message"),
    [
        (lambda _, ids: L.embedding(ids, [5, 2]), 5, r"lookup_table: every id must lie in \[0, 5\).* got 5"),
        (lambda _, ids: fluid.embedding(ids, [5, 2], padding_idx=0), -1, "got -1"),
        (L.cross_entropy, 3, r"every label must lie in \[0, 3\) or be ignore_index \(-100\), got 3"),
        (L.softmax_with_cross_entropy, -1, "got -1"),
    ],
)
def test_an_index_out_of_range_is_named_with_the_users_line(layer, label, message):
    out = layer(fluid.data("x", [None, 3]), fluid.data("ids", [None, 1], "int64"))
    with pytest.raises(fluid.core.EnforceNotMet, match=message) as caught:
        run([out], x=np.ones((2, 3), "float32"), ids=np.int64([[0], [label]]))
    assert "test_nn.py" in str(caught.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: L.conv2d(x, 2, 9), r"a window of \[9, 9\] does not fit an input of \[5, 5\]"),
        (lambda x: L.conv2d(x, 3, 1, groups=3), "groups must divide the input's 4 channels"),
        (lambda x: L.conv2d(x, 2, 1, padding=[[0, 1], [0, 0], [1, 1], [1, 1]]), "batch and channel axes"),
        (lambda x: L.conv2d_transpose(x, 2), "give filter_size"),
        (lambda x: L.pool2d(x, 2, pool_stride=0), r"strides must be 2 positive numbers, got \[0, 0\]"),
        (lambda x: L.pool3d(x, 2), "must have 5 axes"),
        (lambda x: L.dropout(x, 1.5), r"must lie in \[0, 1\], got 1.5"),
        (lambda x: L.dropout(x, 0.5, dropout_implementation="upscale"), "got 'upscale'"),
        (lambda x: L.fc(x, 2, num_flatten_dims=0), "must be known"),
        (lambda x: L.pixel_shuffle(x, 3), "multiple of 9, got 4"),
        (lambda x: L.resize_bilinear(x, [2]), "must have 2 sizes"),
    ],
)
def test_bad_arguments_are_refused_when_the_layer_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build(fluid.data("x", [None, 4, 5, 5]))


def test_layers_run_in_dygraph_mode():
    data = torch.randn(2, 4, 4, 4)
    with fluid.dygraph.guard():
        x, label = fluid.dygraph.to_variable(data.numpy()), fluid.dygraph.to_variable(np.int64([[1], [0]]))
        np.testing.assert_allclose(L.batch_norm(x).numpy(), F.batch_norm(data, None, None, training=True), atol=1e-5)
        np.testing.assert_allclose(L.layer_norm(x).numpy(), F.layer_norm(data, (4, 4, 4)), atol=1e-5)
        np.testing.assert_allclose(L.resize_nearest(x, [2, 2], align_corners=False).numpy(), data[..., ::2, ::2])
        scores = L.fc(L.pool2d(L.group_norm(L.conv2d(L.dropout(x, 0.5), 2, 3), 2), 2), 3)
        loss, softmax = L.softmax_with_cross_entropy(scores, label, return_softmax=True)
        np.testing.assert_allclose(loss.numpy(), L.cross_entropy(softmax, label).numpy(), rtol=1e-5)
        assert L.accuracy(scores, label, k=3).numpy() == [1]
