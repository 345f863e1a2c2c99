"""Each forward pass changes the module and leaves the numbers alone."""

import numpy as np
import paddle.fluid as fluid
import pytest
import torch
from paddle.fluid import layers

from fluid_on_torch.ops.loss import cross_entropy
from fluid_on_torch.ops.utils import gemm
from fluid_on_torch.ops.utils.batch_norm_stats import normalize_batch
from fluid_on_torch.runtime.lowering import lowering
from fluid_on_torch.runtime.lowering.passes import onednn_graph, softmax
from fluid_on_torch.runtime.lowering.replay import inductor, region

IMAGES = np.random.RandomState(0).uniform(-1, 1, (6, 1, 12, 12)).astype("float32")


def network():
    x = fluid.nets.simple_img_conv_pool(fluid.data("x", [None, 1, 12, 12]), 4, 3, 2, 2, conv_padding=1, act="relu")
    for act, groups in (("relu6", 4), ("leaky_relu", 1), (None, 1)):
        x = layers.batch_norm(layers.conv2d(x, 4, 3, padding=1, groups=groups), act=act)
    return layers.fc([layers.fc(x, 5, act="tanh"), x], 3)


def train(monkeypatch, fuse, sizes=(6, 6, 6)):
    main, startup, scope, executor = fluid.Program(), fluid.Program(), fluid.Scope(), fluid.Executor(fluid.CPUPlace())
    startup.random_seed = 1
    monkeypatch.setattr(lowering, "fusion", fuse)
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        out = network()
        test, loss = main.clone(for_test=True), layers.mean(layers.square(out))
        fluid.optimizer.SGD(0.02).minimize(loss)
    executor.run(startup, scope=scope)
    losses = [executor.run(main, {"x": IMAGES[:size]}, [loss], scope=scope)[0] for size in sizes]
    return losses, main, lambda size: executor.run(test, {"x": IMAGES[:size]}, [out], scope=scope)[0], test, scope


def source_of(program):
    return list(program._derived.values())[-1].compiled.source


def test_training_fusions(monkeypatch):
    (fused, main, *_), (plain, *_) = train(monkeypatch, True), train(monkeypatch, False)
    np.testing.assert_allclose(fused, plain, rtol=1e-4)
    for kernel in ("dense", "summed_products", "pool_then_relu", "constant"):
        assert kernel in source_of(main)
    assert "elementwise_add" not in source_of(main)


def test_a_frozen_scope_folds_its_weights_at_any_batch_size(monkeypatch):
    _, _, predict, test, scope = train(monkeypatch, True)
    expected = [predict(size) for size in (6, 1)]
    scope._frozen = True
    for size, values in zip((6, 1), expected):
        np.testing.assert_allclose(predict(size), values, rtol=1e-4, atol=1e-5)
    assert "normalization_batch_norm" not in source_of(test)


def test_a_frozen_residual_network_is_one_graph_at_any_size(monkeypatch):
    x = fluid.data("x", [None, 4, None, None])
    outputs = []
    for act in ("relu", "relu6", "leaky_relu", "hard_swish"):
        outputs.append(branch := layers.batch_norm(layers.conv2d(x, 4, 3, padding=1), act=act, is_test=True))
        x = layers.elementwise_add(layers.conv2d(branch, 4, 1), x, act="relu")
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    images = [
        np.random.RandomState(seed).randn(1, 4, size, size).astype("float32") for seed, size in enumerate((5, 6, 7) * 4)
    ]
    expected = [executor.run(program, {"x": image.copy()}, [x, outputs[1]]) for image in images]
    monkeypatch.setattr(fluid.global_scope(), "_frozen", True)
    monkeypatch.setattr(region, "RUNS_BEFORE_RECORDING", 2)
    found = [executor.run(program, {"x": image}, [x, outputs[1]]) for image in images]
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    assert images[0].tolist() == np.random.RandomState(0).randn(1, 4, 5, 5).astype("float32").tolist()
    assert "onednn_graph" in source_of(program) or not torch.backends.mkldnn.is_available()
    assert not torch.jit.onednn_fusion_enabled()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_compile_leaves_the_predictor_the_same_graph(monkeypatch):
    x = fluid.data("x", [None, 4, 5, 5])
    for _ in range(onednn_graph.LEAST_CONVOLUTIONS):
        x = layers.conv2d(x, 4, 3, padding=1, act="relu")
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    monkeypatch.setattr(fluid.global_scope(), "_frozen", True)
    fused, build = [], onednn_graph._Graph._compiled
    monkeypatch.setattr(onednn_graph._Graph, "_compiled", lambda *args: fused.append(build(*args)) or fused[-1])
    outputs = [layers.mean(layers.square(layers.tanh(x)))]
    for compiles in (False, True):
        monkeypatch.setattr(inductor, "is_wanted", lambda compiles=compiles: compiles)
        program = program.clone()
        for _ in range(4):
            executor.run(program, {"x": np.ones((1, 4, 5, 5), "float32")}, outputs)
    without, with_compile = fused
    assert (without is None) == (with_compile is None)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("shape", [(40, 33), (2, 20, 33)])
def test_onednn_products_and_their_derivatives(shape, monkeypatch):
    monkeypatch.setattr(gemm, "LEAST_MULTIPLICATIONS", 1)
    operands = [torch.randn(size, requires_grad=True) for size in (shape, (33, 34), (34,))]

    def derivatives(onednn):
        monkeypatch.setattr(gemm, "use_onednn", onednn)
        out = gemm.affine(*operands)
        first = torch.autograd.grad((out.relu_() / 9).square().sum(), operands, create_graph=True)
        return out, first, torch.autograd.grad(sum(part.sum() for part in first), operands)

    torch.testing.assert_close(derivatives(True), derivatives(False), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(8, 3, 64, 64), (7, 2, 9, 9)])
def test_batch_norm_is_exact_with_channels_last(shape):
    x = (torch.randn(shape) * 0.3 + 1).contiguous(memory_format=torch.channels_last).requires_grad_()
    scale, weights = torch.rand(shape[1], requires_grad=True), torch.randn(shape)

    def results(dtype):
        y = normalize_batch(x.to(dtype), scale.to(dtype), None, 1e-5)[0]
        return y.float(), torch.autograd.grad((y * weights).sum(), x)

    torch.testing.assert_close(results(torch.float32), results(torch.float64), rtol=1e-5, atol=8e-6)


@pytest.mark.parametrize("sparse", [False, True])
def test_weight_decay_is_one_call(sparse):
    ids = fluid.data("ids", [None], "int64")
    table = fluid.ParamAttr("table", fluid.initializer.Constant(2))
    loss = layers.reduce_sum(fluid.embedding(ids, [3, 1], is_sparse=sparse, param_attr=table))
    fluid.optimizer.SGD(1.0, regularization=fluid.regularizer.L2Decay(0.25)).minimize(loss)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    (after,) = executor.run(feed={"ids": np.array([0, 0, 2])}, fetch_list=["table"])
    assert after.ravel().tolist() == [-0.5, 1.5, 0.5]
    assert "decayed" in source_of(fluid.default_main_program())


@pytest.mark.parametrize("target", [[[1.0], [5.0]], [[3.0]]], ids=["same_shape", "broadcast"])
def test_a_mean_squared_error_is_one_call(target):
    weight = layers.create_parameter([2, 1], "float32", "w", default_initializer=fluid.initializer.Constant(2))
    loss = layers.mean(layers.square_error_cost(weight, fluid.data("y", [None, 1])))
    fluid.optimizer.SGD(1.0).minimize(loss)
    executor, error = fluid.Executor(fluid.CPUPlace()), np.full((2, 1), 2) - np.float32(target)
    executor.run(fluid.default_startup_program())
    value, after = executor.run(feed={"y": np.float32(target)}, fetch_list=[loss, weight])
    assert value.tolist() == [np.mean(error**2)] and after.tolist() == (2 - error).tolist()
    assert "mean_squared_error" in source_of(fluid.default_main_program())


def test_the_loss_of_many_logits_has_the_same_values_and_derivatives(monkeypatch):
    logits, weights = torch.randn(2, 3, 5, requires_grad=True), torch.randn(2, 3, 1)
    labels = torch.tensor([[0, 4, -100], [2, 2, 1]]).unsqueeze(2)

    def derivatives(least):
        monkeypatch.setattr(cross_entropy, "_MANY_LOGITS", least)
        loss = cross_entropy.softmax_with_cross_entropy(logits, labels)[1]
        (plain,) = torch.autograd.grad(loss, logits, weights, retain_graph=True)
        (first,) = torch.autograd.grad(loss, logits, weights, create_graph=True)
        return loss, plain, first, torch.autograd.grad(first.square().sum(), logits)

    torch.testing.assert_close(derivatives(1), derivatives(100))


def test_a_feed_is_checked_again_whenever_it_changes():
    doubled, executor = fluid.data("x", [None, 2]) * 2, fluid.Executor(fluid.CPUPlace())
    good = np.arange(4, dtype="float32").reshape(2, 2)
    for array in (good, good + 1, good.T, good[::-1], good.astype(">f4"), good.astype(">f4"), good):
        assert executor.run(feed={"x": array}, fetch_list=[doubled])[0].tolist() == (array * 2).tolist()
    for bad in (good.astype("int32"), good.reshape(1, 4)):
        with pytest.raises(ValueError, match="the feed 'x' must have"):
            executor.run(feed={"x": bad}, fetch_list=[doubled])


def fused_and_plain(build, feed, monkeypatch):
    """Assert that two steps give the same fetches either way, and return the fused source."""
    results = []
    for fuse in (False, True):
        main, startup, scope, executor = (
            fluid.Program(),
            fluid.Program(),
            fluid.Scope(),
            fluid.Executor(fluid.CPUPlace()),
        )
        startup.random_seed = 1
        monkeypatch.setattr(lowering, "fusion", fuse)
        with fluid.program_guard(main, startup), fluid.unique_name.guard():
            fetches = build()
        executor.run(startup, scope=scope)
        results.append([x for _ in range(2) for x in executor.run(main, feed, fetches, scope=scope)])
    for plain, fused in zip(*results):
        np.testing.assert_allclose(fused, plain, rtol=1e-4, atol=1e-6)
    return source_of(main)


def trained(out):
    loss = layers.reduce_sum(layers.sin(out))
    return [loss, *(gradient for _, gradient in fluid.optimizer.SGD(0.1).minimize(loss)[1])]


WORDS = np.array([[1], [0], [1], [4], [2], [1]])


@pytest.mark.parametrize("sparse", [False, True])
def test_a_loop_works_out_each_weights_gradient_once(sparse, monkeypatch):
    def build():
        rnn, words = layers.DynamicRNN(), fluid.data("words", [None, 1], "int64", lod_level=1)
        with rnn.block():
            word = layers.embedding(rnn.step_input(words), [5, 3], is_sparse=sparse, param_attr="table")
            state = rnn.memory(shape=[3])
            new = layers.fc([word, state], 3, act="tanh", param_attr=["w", "u"], bias_attr="b")
            layers.fc(new, 3, param_attr="w", bias_attr="b")  # No gradient reaches this use.
            rnn.update_memory(state, new)
            rnn.output(new)
        tied = layers.matmul(rnn(), fluid.default_main_program().global_block().var("u"), transpose_y=True)
        return trained(tied)

    feed = {"words": fluid.create_lod_tensor(WORDS, [[3, 1, 2]], fluid.CPUPlace())}
    assert "backpropagate_uses" in fused_and_plain(build, feed, monkeypatch)


@pytest.mark.parametrize("padding", [None, 1])
@pytest.mark.parametrize("sparse", [False, True])
def test_an_unrolled_network_does_too(sparse, padding, monkeypatch):
    def build():
        words, weight = fluid.data("words", [None, 1], "int64"), layers.create_parameter([3, 3], "float32")
        x = fluid.embedding(words, [5, 3], sparse, param_attr="table")
        for _ in range(3):
            x = layers.fc(x, 3, num_flatten_dims=2, param_attr="w", bias_attr="b") + layers.matmul(x, weight)
            x += fluid.embedding(words, [5, 3], sparse, padding_idx=padding, param_attr="table")
        return trained(x * 0.01)  # Unscaled, it diverges, and the second step magnifies the rounding of the first.

    assert "backpropagate_uses" in fused_and_plain(build, {"words": WORDS}, monkeypatch)


@pytest.mark.parametrize(("masked", "trains"), [(False, True), (True, True), (True, False)])
def test_attention_is_one_call(masked, trains, monkeypatch):
    def build():
        x = fluid.data("x", [None, 1, 12, 12])
        query, key, value = (layers.matmul(x, layers.create_parameter([12, 4], "float32")) for _ in range(3))
        scores = layers.matmul(query, key, transpose_y=True, alpha=0.5)
        mask = layers.cast(x > 0.5, "float32") * -1e9
        out = layers.matmul(layers.softmax(scores + mask if masked else scores), value)
        return trained(out) if trains else [out]

    images = IMAGES.copy()
    images[0, 0, 0] = 1  # This row is masked entirely.
    assert "attention" in fused_and_plain(build, {"x": images}, monkeypatch)


def test_the_logarithm_of_a_softmax_keeps_its_floor(monkeypatch):
    def build():
        weight = layers.create_parameter([3], "float32", default_initializer=fluid.initializer.Constant(1))
        out = layers.log(layers.softmax(fluid.data("x", [None, 3]) * weight))
        return [out, *trained(out * 0.01)]

    feed = {"x": np.float32([[0, 1, 2], [0, 200, 199]])}
    monkeypatch.setattr(softmax, "LEAST_LOGITS", 6)
    assert "log_of_softmax" in fused_and_plain(build, feed, monkeypatch)


@pytest.mark.parametrize("alone", [False, True])
def test_a_loop_multiplies_its_inputs_at_once_and_lifts_what_never_changes(alone, monkeypatch):
    def build():
        rnn, words = layers.DynamicRNN(), fluid.data("words", [None, 1], "int64", lod_level=1)
        vectors, weight = layers.embedding(words, [5, 3]), layers.create_parameter([3, 3], "float32")
        with rnn.block():
            word, state = rnn.step_input(vectors), rnn.memory(shape=[3])
            new = layers.fc(word, 3) + state if alone else layers.fc([state, word], 3, act="tanh")
            rnn.update_memory(state, layers.matmul(new, layers.sin(layers.transpose(weight, [1, 0]))))
            rnn.output(new)
        return trained(rnn())

    lifted, lift = [], lowering.lift_invariants
    monkeypatch.setattr(lowering, "lift_invariants", lambda *given: lifted.append(lift(*given)) or lifted[-1])
    fused_and_plain(build, {"words": fluid.create_lod_tensor(WORDS, [[3, 1, 2]], fluid.CPUPlace())}, monkeypatch)
    assert {"products_of_items", "sin"} <= {step.kernel.__name__ for step in lifted[0][0]}
