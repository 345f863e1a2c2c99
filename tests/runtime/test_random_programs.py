"""No pass changes what a Program computes, and what Paddle would get wrong doesn't pass in silence."""

import random

import numpy as np
import paddle.fluid as fluid
import pytest
import random_programs
from paddle.fluid import layers

from fluid_on_torch.runtime.lowering import lowering


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(1000, 1020))
def test_fusion_changes_no_number(seed, monkeypatch):
    fused = random_programs.run(fluid, seed)
    monkeypatch.setattr(lowering, "fusion", False)
    for label, expected in random_programs.run(fluid, seed).items():
        np.testing.assert_allclose(fused[label], expected, rtol=1e-3, atol=1e-4, err_msg=label)


def test_a_gradient_that_passes_an_overwrite_warns():
    x = fluid.data("x", [1])
    x.stop_gradient = False
    target = layers.scale(x, 2.0)
    layers.assign(layers.scale(x, 30.0), target)
    with pytest.warns(UserWarning, match=f"{target.name} is overwritten"):
        gradients = fluid.gradients(target * 1, x)
    assert fluid.Executor(fluid.CPUPlace()).run(feed={"x": np.ones(1, "float32")}, fetch_list=gradients) == [32]


def test_a_stopped_loss_warns():
    loss = layers.mean(layers.fc(fluid.data("x", [None, 2]), 1))
    loss.stop_gradient = True
    with pytest.warns(UserWarning, match="no gradient flows back"):
        assert fluid.backward.append_backward(loss) == []


def test_a_backward_pass_over_updated_weights_is_refused_on_several_places():
    loss = layers.mean(layers.fc(layers.fc(fluid.data("x", [None, 2]), 2), 1))
    for name in ("fc_1.w_0", "fc_0.w_0"):
        fluid.optimizer.SGD(0.1).minimize(loss, parameter_list=[name])
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    with pytest.raises(NotImplementedError, match="Give each optimizer a Program"):
        fluid.Executor(fluid.CPUPlace()).run(program, {"x": np.ones((4, 2), "float32")}, [loss])


COPIES = [
    layers.assign,
    lambda x: layers.cast(x, "float32"),
    lambda x: layers.dropout(x, 0.0),
    lambda x: layers.sums([x]),
    lambda x: layers.reshape(x, [1, 2]),
    layers.tanh,
]


@pytest.mark.parametrize("seed", range(10))
def test_fusion_changes_no_gradient_of_an_intermediate(seed, monkeypatch):
    draw, values = random.Random(seed), [layers.create_parameter([1, 2], "float32")]
    for _ in range(8):
        first, second = draw.choice(values), draw.choice(values)
        values.append(draw.choice(COPIES)(first) if draw.random() < 0.7 else first * second)
    fluid.backward.append_backward(layers.reduce_sum(layers.sums([x * draw.random() for x in values])))
    executor, fetches = fluid.Executor(fluid.CPUPlace()), [x.grad_name for x in values]
    executor.run(fluid.default_startup_program())
    fused = executor.run(fetch_list=fetches)
    monkeypatch.setattr(lowering, "fusion", False)
    np.testing.assert_allclose(fused, executor.run(fetch_list=fetches), rtol=1e-5)
