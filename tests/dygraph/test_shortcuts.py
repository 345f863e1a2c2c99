"""The short ways from a Layer or an operator to its kernel give what the ops do, and yield to interceptors."""

import numpy as np
import paddle.fluid as fluid
import pytest

from fluid_on_torch.framework.dispatch import intercepting, mode


@pytest.mark.parametrize("shape", [(2, 3), (2, 4, 3), (3,)])
def test_shortcuts_give_the_values_and_gradients_of_the_ops(shape):
    seen = []

    def watch(call, proceed):
        seen.append(call.definition.type)
        return proceed(call)

    def run():
        x = fluid.dygraph.to_variable(np.random.RandomState(0).rand(*shape).astype("float32"))
        x.stop_gradient = False
        y = linear(x)
        left, right = fluid.layers.split(fluid.layers.sigmoid(y) * y - y / (y + y), 2, dim=-1)
        fluid.layers.reduce_sum(left + right).backward()
        return y.numpy(), y.gradient(), x.gradient(), linear.weight.gradient(), linear.bias.gradient()

    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(3, 4, bias_attr=fluid.initializer.Constant(2))
        short = [run() for _ in range(2)][1]
        with intercepting(watch):
            for ours, expected in zip(short, run()):
                np.testing.assert_allclose(ours, expected, rtol=1e-5)
    assert seen[:4] == ["matmul", "elementwise_add", "sigmoid", "elementwise_mul"]


@pytest.mark.parametrize("shape", [(5, 37), (2, 5, 37)])
def test_a_linear_layer_rounds_as_its_two_ops_do_in_both_modes(shape):
    x, weight, bias = (np.random.RandomState(0).randn(*size).astype("float32") for size in (shape, (37, 3), (3,)))

    def two_ops(x, weight, bias):
        return fluid.layers.elementwise_add(fluid.layers.matmul(x, weight), bias)

    feed = {"x": x, "weight": weight, "bias": bias}
    with mode.guard(False):
        out = two_ops(*(fluid.data(name, value.shape) for name, value in feed.items()))
        (static,) = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=[out])
    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(37, 3, *map(fluid.initializer.NumpyArrayInitializer, (weight, bias)))
        np.testing.assert_array_equal(linear(fluid.dygraph.to_variable(x)).numpy(), static)
        np.testing.assert_array_equal(two_ops(*map(fluid.dygraph.to_variable, feed.values())).numpy(), static)


def test_a_linear_layer_names_the_op_that_fails_and_records_nothing_in_eval():
    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(3, 4)
        with pytest.raises(Exception, match="matmul"):
            linear(fluid.dygraph.to_variable(np.ones((2, 5), "float32")))
        linear.eval()
        assert linear(fluid.dygraph.to_variable(np.ones((2, 3), "float32"))).stop_gradient
        linear.train()
