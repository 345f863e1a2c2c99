"""n:m sparsity: masks hold through training, mixed precision, and saving and loading."""

import numpy as np
import paddle.fluid as fluid
import pytest
from paddle.fluid.contrib import mixed_precision, sparsity

FEED = {"image": np.random.RandomState(0).randn(4, 4, 3, 3).astype("float32")}
WEIGHTS = ("conv2d_0.w_0", "fc_0.w_0")


def build(optimizer):
    image = fluid.layers.scale(fluid.data("image", [None, 4, 3, 3]), 1.0)
    with mixed_precision.fp16_guard():
        hidden = fluid.layers.fc(fluid.layers.conv2d(image, 4, 2, act="tanh"), 6)
    loss = fluid.layers.mean(fluid.layers.square(fluid.layers.fc(hidden, 1) - 1.0))
    optimizer.minimize(loss)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def value(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


@pytest.mark.parametrize("algorithm", sparsity.MaskAlgo)
@pytest.mark.parametrize("shape", [(3,), (5, 7), (8, 8), (2, 3, 9), (3, 2, 6, 5)], ids=str)
def test_a_mask_passes_its_check_and_the_dense_tensor_does_not(algorithm, shape):
    weights, check = np.random.RandomState(1).randn(*shape), sparsity.CheckMethod.get_checking_method(algorithm)
    assert sparsity.check_sparsity(weights * sparsity.create_mask(weights, algorithm), check)
    assert not sparsity.check_sparsity(weights, check) or (len(shape) == 1 and check is check.CHECK_2D)


@pytest.mark.parametrize("precision", [None, {}, {"use_pure_fp16": True}], ids=str)
def test_masks_survive_training_and_a_checkpoint(precision, tmp_path):
    optimizer = fluid.contrib.optimizer.Momentum(0.05, 0.9, multi_precision=True)
    if precision is not None:
        optimizer = mixed_precision.decorate(optimizer, init_loss_scaling=4.0, **precision)
    sparsity.set_excluded_layers(["fc_1"])
    optimizer = sparsity.decorate(optimizer)
    executor = build(optimizer)
    if precision is not None:
        optimizer.amp_init(fluid.CPUPlace())
    masks = sparsity.prune_model(fluid.default_main_program())
    pruned = [value(name) for name in WEIGHTS]
    executor.run(feed=FEED)
    fluid.io.save_persistables(executor, str(tmp_path))
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_persistables(executor, str(tmp_path))
        executor.run(feed=FEED)
        assert sorted(masks) == sorted(WEIGHTS) and sparsity.calculate_density(value("fc_1.w_0")) == 1
        for name, before in zip(WEIGHTS, pruned):
            assert np.array_equal(value(name) != 0, masks[name]) and not np.array_equal(value(name), before)
            assert sparsity.check_sparsity(value(name).T)


def test_masks_hold_in_dygraph_mode_and_travel_with_the_optimizers_state():
    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(8, 3)
        optimizer = sparsity.decorate(fluid.optimizer.SGD(0.1, linear.parameters()))
        dense = {name: mask.numpy() for name, mask in optimizer.state_dict().items()}
        sparsity.prune_model(linear)
        for density in (0.5, 1.0):
            loss = fluid.layers.mean(linear(fluid.dygraph.to_variable(np.ones((1, 8), "float32"))))
            loss.backward()
            optimizer.minimize(loss)
            assert sparsity.calculate_density(linear.weight) == density
            optimizer.set_state_dict(dense)


def test_pruning_without_masks_says_what_to_do_and_changes_nothing():
    build(fluid.optimizer.SGD(0.1))
    with pytest.raises(AssertionError, match="with_mask=False"):
        sparsity.prune_model()
    assert sparsity.calculate_density(value(WEIGHTS[0])) == 1
    sparsity.prune_model(with_mask=False)
    assert sparsity.calculate_density(value(WEIGHTS[0])) == 0.5


def test_a_layer_with_too_few_inputs_stays_dense():
    fluid.layers.fc(fluid.data("x", [1, 3]), 8)
    fluid.Executor().run(fluid.default_startup_program())
    with pytest.warns(UserWarning, match="fc_0.w_0 stays dense"):
        assert sparsity.prune_model(with_mask=False)["fc_0.w_0"].all()
