"""Control flow where Paddle 1.8 is no guide: true gradients through loops, and what Print shows."""

import numpy as np
import paddle.fluid as fluid
import pytest
from paddle.fluid import layers

from fluid_on_torch.runtime.lowering import lowering

COVERS = ["print"]


def run(fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed={name: np.array(value, "float32") for name, value in feed.items()}, fetch_list=fetches)


def source(name, shape):
    variable = fluid.data(name, shape)
    variable.stop_gradient = False
    return variable


def repeat(times, body, *values):
    count = layers.fill_constant([1], "int64", times)
    results = layers.while_loop(
        lambda i, *_: i < count, lambda i, *now: [i + 1, *body(*now)], [layers.zeros([1], "int64"), *values]
    )
    return results[1:]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("times", [0, 2])
def test_a_loop_has_the_true_gradient(times, fuse, monkeypatch):
    monkeypatch.setattr(lowering, "fusion", fuse)
    a = source("a", [1])
    (power,) = repeat(times, lambda value: [value * a], layers.assign(a))
    value, gradient = run([power, *fluid.gradients(power, a)], a=[2])
    assert (value, gradient) == (2 ** (times + 1), (times + 1) * 2**times)


def test_loop_variables_can_swap():
    first, second = repeat(3, lambda a, b: [b, a], source("a", [1]), source("b", [1]))
    assert run([first, second], a=[1], b=[2]) == [2, 1]


def test_a_sparse_gradient_stays_sparse_through_a_loop():
    ids = layers.assign(np.array([[1], [4]], "int64"))
    (total,) = repeat(2, lambda value: [value + layers.embedding(ids, [6, 2], is_sparse=True)], source("x", [2, 2]))
    ((_, gradient),) = fluid.backward.append_backward(layers.reduce_sum(total))
    assert gradient.type == fluid.core.VarDesc.VarType.SELECTED_ROWS
    assert run([gradient], x=np.ones((2, 2)))[0][:, 0].tolist() == [0, 2, 0, 0, 2, 0]


def test_a_failure_inside_a_block_names_the_inner_op():
    x = layers.data("x", [3])
    out = layers.cond(layers.reduce_sum(x) > 0, lambda: layers.fc(x, 2), lambda: layers.fc(x, 2))
    with pytest.raises(fluid.core.EnforceNotMet, match=r"^mul: (.|\n)*x: float32 \[1, 4\]"):
        run([out], x=np.ones((1, 4)))


def test_print_shows_a_value_and_its_gradient_first_n_times(capsys):
    x = source("x", [4])
    gradients = fluid.gradients(layers.mean(layers.Print(x, first_n=1, message="hello", summarize=3)), x)
    for _ in range(2):
        run(gradients, x=[1, 2, 3, 4])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith("\thello\tThe place is:CPUPlace")
    assert lines[1:5] == ["Tensor[x]", "\tshape: [4,]", "\tdtype: f", "\tdata: 1,2,3,"]
    assert lines[6:] == ["Tensor[print_x_0.tmp_0@GRAD]", "\tshape: [4,]", "\tdtype: f", "\tdata: 0.25,0.25,0.25,"]
